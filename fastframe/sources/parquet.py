"""Parquet files. Opening one reads its footer, and `read` decodes the columns asked for."""

from __future__ import annotations

import math
from functools import cached_property, partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fastframe.errors import DataError
from fastframe.parallel import thread_count, threaded_map
from fastframe.sources.binary import opened
from fastframe.sources.file import File
from fastframe.sources.leaves import Leaf, LeafSource, descend, schema_leaves
from fastframe.sources.normalise import Column

# From Julian day 0 to the year 10000, in microseconds since 1970.
_INT96_RANGE = (-2_440_588 * 86_400 * 10**6, 2_932_898 * 86_400 * 10**6)
_BATCH_BYTES = 1 << 24
_LEAST_ROW_BYTES = 256
_PROBE_ROWS = 16


class ParquetFile(LeafSource):
    def __init__(self, file: File) -> None:
        self._source = file
        self._metadata: Any = None
        with opened(file, "Parquet") as stream:
            reader = self._reader(stream)
            self._metadata, self._schema = reader.metadata, reader.schema_arrow
            super().__init__(schema_leaves(self._schema), f"Parquet file {file.name}", file.name)

    def _reader(self, stream: pa.NativeFile) -> Any:
        import pyarrow.parquet as pq

        return pq.ParquetFile(
            stream,
            metadata=self._metadata,
            pre_buffer=False,  # It pays only on remote stores.
            coerce_int96_timestamp_unit="us",  # Nanoseconds wrap round outside the years 1677 to 2262.
            page_checksum_verification=True,
        )

    def _fetch(self, leaves: list[Leaf]) -> list[Column]:
        fields = [self._schema.field(leaf.position) for leaf in leaves]
        names = [leaf.name for leaf in leaves]
        groups = range(self._metadata.num_row_groups)
        flat = not any(getattr(field.type, "storage_type", field.type).num_fields for field in fields)
        with opened(self._source, "Parquet") as stream:
            # pyarrow gives each column one thread, so a few columns, or a heavy one, go by row group.
            if not groups or (flat and (len(groups) == 1 or len(leaves) >= 2 * thread_count())):
                table = self._reader(stream).read(names)
            else:
                row_bytes = 0 if flat else self._row_bytes(stream, names)
                read_group = partial(self._read_group, stream, names, row_bytes)
                table = pa.concat_tables(threaded_map(read_group, groups, stream.size()))
            columns = [descend(table[f.name], leaf.keys) for f, leaf in zip(fields, leaves, strict=True)]
            for column in columns:
                if "string" in str(column.type):
                    column.validate(full=True)  # The reader does not check that text is UTF-8.
        for name, column in zip(names, columns, strict=True):
            if pa.types.is_timestamp(column.type) and name in self._int96_columns:
                _check_int96(column, name)
        return columns

    def _row_bytes(self, stream: pa.NativeFile, names: list[str]) -> float:
        """The decoded size of the first rows. The footer has a count of values, but asking pyarrow for
        it aborts the process if the footer is damaged."""
        first = next(self._reader(stream).iter_batches(_PROBE_ROWS, None, names, False), None)
        return first.get_total_buffer_size() / first.num_rows if first else 0

    def _read_group(self, stream: pa.NativeFile, names: list[str], row_bytes: float, group: int) -> pa.Table:
        """In batches, because pyarrow cannot decode a nested column past 2**31 values or bytes at once."""
        reader, metadata = self._reader(stream), self._metadata.row_group(group)
        row_bytes = max(row_bytes, metadata.total_byte_size / max(metadata.num_rows, 1), _LEAST_ROW_BYTES)
        use_threads = len(names) > 1 and self._metadata.num_row_groups < thread_count()
        batches = list(reader.iter_batches(math.ceil(_BATCH_BYTES / row_bytes), [group], names, use_threads))
        return pa.Table.from_batches(batches) if batches else reader.read_row_group(group, names)

    @cached_property
    def _int96_columns(self) -> set[str]:
        return {column.path for column in self._metadata.schema if column.physical_type == "INT96"}


def _check_int96(column: Column, name: str) -> None:
    extremes = pc.min_max(column.cast(pa.int64())).as_py()
    if (extremes["min"] or 0) < _INT96_RANGE[0] or (extremes["max"] or 0) > _INT96_RANGE[1]:
        raise DataError(
            "an INT96 timestamp lies beyond the year 9999, where it cannot be decoded reliably",
            column=name,
            remedy="Leave the column out, or write it as TIMESTAMP_MICROS",
        )
