"""Parquet files. Opening one reads its footer, and `read` decodes the columns asked for."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fastframe.errors import DataError
from fastframe.sources.binary import opened
from fastframe.sources.file import File
from fastframe.sources.leaves import Leaf, LeafSource, descend, schema_leaves
from fastframe.sources.normalise import Column

# From Julian day 0 to the year 10000, in microseconds since 1970.
_INT96_RANGE = (-2_440_588 * 86_400 * 10**6, 2_932_898 * 86_400 * 10**6)
_SMALL_BATCH = 256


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
        flat = not any(
            field.type.num_fields or isinstance(field.type, pa.BaseExtensionType) for field in fields
        )
        with opened(self._source, "Parquet") as stream:
            # pyarrow gives each column one thread, so a few columns, or a heavy one, go by row group.
            if not groups or (flat and (len(groups) == 1 or len(leaves) >= 2 * pa.cpu_count())):
                table = self._reader(stream).read(names)
            else:
                with ThreadPoolExecutor(pa.cpu_count()) as pool:
                    table = pa.concat_tables(pool.map(partial(self._read_group, stream, names), groups))
            columns = [
                descend(table[field.name], leaf.keys) for field, leaf in zip(fields, leaves, strict=True)
            ]
        for name, column in zip(names, columns, strict=True):
            if pa.types.is_timestamp(column.type) and name in self._int96_columns:
                _check_int96(column, name)
        return columns

    def _read_group(self, stream: pa.NativeFile, names: list[str], group: int) -> pa.Table:
        use_threads = len(names) > 1 and self._metadata.num_row_groups < pa.cpu_count()
        try:
            return self._reader(stream).read_row_group(group, names, use_threads)
        except (pa.ArrowNotImplementedError, pa.ArrowCapacityError, OSError):
            # A nested column past 2**31 values or bytes can be read only in pieces. Damage fails again.
            return pa.Table.from_batches(self._reader(stream).iter_batches(_SMALL_BATCH, [group], names))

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
