"""Parquet files. Opening one reads its footer, and only the columns asked for are decoded."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import compress
from typing import Any

import pyarrow as pa

from fastframe import compute as pc
from fastframe.errors import DataError, Place
from fastframe.parallel import thread_count, threaded_map
from fastframe.sources import pieces
from fastframe.sources.ahead import chain_ahead
from fastframe.sources.base import Want
from fastframe.sources.binary import opened, seekable
from fastframe.sources.bounds import Bounds
from fastframe.sources.file import File
from fastframe.sources.footer import Footer
from fastframe.sources.leaves import FileSchema, Leaf, LeafSource, descend, leaf_table
from fastframe.sources.normalise import Column, is_nested
from fastframe.sources.pieces import Tables
from fastframe.sources.sections import Section

# From Julian day 0 to the year 10000, in microseconds since 1970.
_INT96_RANGE = (-2_440_588 * 86_400 * 10**6, 2_932_898 * 86_400 * 10**6)
_PROBE_ROWS = 16
#: Up to this many rows, looking into a row group's dictionaries costs more than it can save.
_FEW_ROWS = 1024
#: Without a buffer, pyarrow loads each column of a row group whole.
_BUFFER_BYTES = 1 << 16
#: In tables of the size asked for: how much of a remote row group is held at once.
_MOST_FETCHED = 4
#: The usual size of a page. A reader holds one for each column in any case.
_PAGE_BYTES = 1 << 20
#: In all the footers of a source. Each takes a kilobyte.
_MOST_PARSED_CHUNKS = 50_000
#: Typical, from the size of pages to that of their values.
_DECODED_GROWTH = 3
_VALUE_BYTES = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4}


def _reader(stream: pa.NativeFile, **options: Any) -> Any:
    import pyarrow.parquet as pq

    return pq.ParquetFile(
        stream,
        pre_buffer=False,
        coerce_int96_timestamp_unit="us",  # Nanoseconds wrap round outside the years 1677 to 2262.
        page_checksum_verification=True,
        **options,
    )


class ParquetFile(LeafSource):
    bounded = True

    def __init__(self, file: File) -> None:
        with opened(file, "Parquet") as stream:
            reader = _reader(stream)
            self._footer, self._schema = Footer(reader.metadata), FileSchema.of(reader.schema_arrow)
            super().__init__(self._schema.leaves, f"Parquet file {file.name}", file.name)
            self._source = file.of_size(stream.size())
        #: The row groups that are read.
        self._groups: Sequence[int] = range(len(self._footer.rows))
        self.blocks = len(self._groups)
        self.ahead_bytes = _DECODED_GROWTH * sum(self._footer.bytes[: thread_count() + 1]) * (self.blocks > 1)

    def be_one_of(self, files: int) -> None:
        if self._footer.chunks * files > _MOST_PARSED_CHUNKS:
            self._footer.compact()

    def _reader(self, stream: pa.NativeFile, **options: Any) -> Any:
        return _reader(stream, metadata=self._footer.metadata, **options)

    def stored_types(self, columns: Mapping[str, Want]) -> list[pa.DataType]:
        return [self._schema.read_type(self._leaf(name)) for name in columns]

    def is_complete(self, name: str) -> bool:
        return not self._leaf(name).keys and self._footer.is_complete(name)

    def bounds(self, name: str) -> list[Bounds]:
        leaf = self._leaf(name)
        kind = self._schema.read_type(leaf)
        return [Bounds() if leaf.keys else self._footer.bounds(name, group, kind) for group in self._groups]

    def keeping(self, blocks: Sequence[bool]) -> ParquetFile:
        kept = copy.copy(self)
        kept._groups = list(compress(self._groups, blocks))
        kept.blocks = len(kept._groups)
        return kept

    def locate(self, row: int | None) -> Place:
        if row is not None:
            start, kept = 0, set(self._groups)
            for group, rows in enumerate(self._footer.rows):
                row += rows if group not in kept and start <= row else 0
                start += rows
        return super().locate(row)

    def _table(self, leaves: list[Leaf]) -> pa.Table:
        groups = self._groups
        kinds = [self._schema.stored_type(leaf) for leaf in leaves if leaf.position not in self._schema.plain]
        flat = not any(map(is_nested, kinds))
        file = seekable(self._source)
        with opened(file, "Parquet") as stream:
            # pyarrow gives each column one thread, so a few columns, or a heavy one, go by row group.
            by_column = flat and (len(groups) == 1 or len(leaves) >= 2 * thread_count())
            if groups and by_column and not file.open_ranges:
                names = [leaf.name for leaf in leaves]
                return self._checked(self._reader(stream).read_row_groups(groups, names), leaves)
            size = stream.size()
        # In batches, because pyarrow cannot decode a nested column past 2**31 values or bytes at once.
        read = partial(self._group_tables, file, leaves, most_bytes=pieces.TABLE_BYTES, wary=False)
        tables = [
            table for own in threaded_map(lambda group: list(read(group)), groups, size) for table in own
        ]
        if not tables:
            return leaf_table(
                (pa.chunked_array([], self._schema.stored_type(leaf)) for leaf in leaves), leaves
            )
        return pa.concat_tables(tables)

    def pieces(self, columns: Mapping[str, Want]) -> Tables:
        leaves, most_bytes = [self._leaf(name) for name in columns], pieces.table_bytes(len(columns))
        row_bytes, varying = self._row_size(leaves)
        rows = max((self._footer.rows[group] for group in self._groups), default=0)
        # Decoding a row group in one go, with no buffer and no threads of pyarrow's, takes a third less work.
        fits = not varying and rows * row_bytes <= pieces.LARGEST_UNCUT * most_bytes
        return self._tables(leaves, int(pieces.LARGEST_UNCUT * most_bytes) if fits else most_bytes)

    def sections(self, columns: Mapping[str, Want]) -> list[Section]:
        leaves = [self._leaf(name) for name in columns]
        row_bytes, varying = self._row_size(leaves)
        sections = []
        for group in self._groups:
            rows = self._footer.rows[group]
            nbytes = row_bytes * rows + self._footer.bytes[group] * bool(varying)
            read = partial(self._group_tables, self._source, leaves, group)
            sections += [Section(rows, nbytes, read, self._file)] if rows > 0 else []
        if self._source.compressed and sections:
            rows, nbytes = sum(one.rows for one in sections), sum(one.nbytes for one in sections)
            return [Section(rows, nbytes, partial(self._tables, leaves), self._file)]
        return sections

    def _tables(self, leaves: list[Leaf], most_bytes: int) -> Tables:
        file = seekable(self._source)
        groups = (self._group_tables(file, leaves, group, most_bytes) for group in self._groups)
        largest = max((self._footer.bytes[group] for group in self._groups), default=0)
        # An open row group holds a page and a dictionary of each column.
        held = min(largest, 2 * _PAGE_BYTES * len(leaves))
        yield from next(groups) if len(self._groups) == 1 else chain_ahead(groups, held)

    def _prepared(self, file: File, names: list[str], group: int, most_bytes: int) -> tuple[File, int]:
        """The file, and the size of each column's buffer; 0 reads each column of the row group whole."""
        size = self._footer.bytes[group]
        if file.open_ranges is None:
            return file, _BUFFER_BYTES * (size > most_bytes)
        # A request takes as long as a megabyte does, so they are few, and made together if there is room.
        ranges = self._footer.ranges(names, group)
        if len(ranges) == len(names):
            size = sum(stop - start for start, stop in ranges)
        each = max(_MOST_FETCHED * most_bytes // len(names), _PAGE_BYTES)
        if is_large := size > each * len(names):
            ranges = [(start, min(stop, start + each)) for start, stop in ranges]
        return replace(file, open=partial(file.open_ranges, ranges)), each * is_large

    def _row_size(self, leaves: list[Leaf]) -> tuple[int, list[Leaf]]:
        """The bytes that every row has, and the leaves whose cells vary in size."""
        sizes = self._schema.cell_bytes
        return sum([sizes[leaf] or 8 for leaf in leaves]), [leaf for leaf in leaves if not sizes[leaf]]

    def _group_tables(
        self, file: File, leaves: list[Leaf], group: int, most_bytes: int, wary: bool = True
    ) -> Tables:
        """A row group in batches. `wary` is for callers that must not get one far above `most_bytes`."""
        names = [leaf.name for leaf in leaves]
        row_bytes, varying = self._row_size(leaves)
        rows = self._footer.rows[group]
        file, buffer_bytes = self._prepared(file, names, group, most_bytes)
        with opened(file, "Parquet") as stream:
            reader = self._reader(stream, buffer_size=buffer_bytes * wary)
            many = len(self._groups) >= thread_count()
            use_threads = len(names) > 1 and (not many or (wary and rows * row_bytes > most_bytes))
            # A remote file is a Python object, which pyarrow's threads must not touch as Python exits.
            use_threads = use_threads and not file.open_ranges
            batch_rows = _PROBE_ROWS if varying else _even_share(rows, most_bytes / row_bytes)
            expected = None
            for batch in reader.iter_batches(batch_rows, [group], names, use_threads):
                if varying and batch.num_rows:
                    if expected is None:
                        expected = row_bytes + self._varying_bytes(stream, varying, group, wary)
                    seen = pieces.decoded_bytes(batch) / batch.num_rows
                    reader.reader.set_batch_size(math.ceil(most_bytes / max(expected, seen)))
                yield self._checked(pa.Table.from_batches([batch]), leaves)

    def _varying_bytes(self, stream: pa.NativeFile, leaves: list[Leaf], group: int, wary: bool) -> float:
        """What a row may decode to, by the footer and the dictionaries, where a long value is stored once.

        Asking pyarrow about a column chunk aborts the process if the footer is damaged, so this is called
        only after the reader has accepted the same chunks.
        """
        metadata = self._footer.metadata.row_group(group)
        total = 0.0
        for position in self._chunk_positions(leaves):
            chunk = metadata.column(position)
            value_bytes = _VALUE_BYTES.get(chunk.physical_type, 8)
            if wary and chunk.physical_type == "BYTE_ARRAY" and chunk.num_values > _FEW_ROWS:
                # Few batches consist of nothing but the longest value.
                value_bytes += self._longest_in_dictionary(stream, group, position, chunk) // 2
            total += max(chunk.num_values * value_bytes, chunk.total_uncompressed_size)
        return total / max(metadata.num_rows, 1)

    def _chunk_positions(self, leaves: list[Leaf]) -> Iterator[int]:
        return (position for leaf in leaves for position in self._chunks_by_name.get(leaf.name, ()))

    @cached_property
    def _chunks_by_name(self) -> dict[str, list[int]]:
        """The column chunks under each column, and under each child of a struct."""
        chunks: dict[str, list[int]] = {}
        for position, column in enumerate(self._footer.metadata.schema):
            parts = column.path.split(".")
            for depth in range(len(parts)):
                chunks.setdefault(".".join(parts[: depth + 1]), []).append(position)
        return chunks

    def _longest_in_dictionary(self, stream: pa.NativeFile, group: int, position: int, chunk: Any) -> int:
        encodings = " ".join(chunk.encodings)
        if "DICTIONARY" not in encodings or "DELTA" in encodings:
            return 0
        reader = self._reader(stream, read_dictionary=[position], buffer_size=_BUFFER_BYTES).reader
        values = next(reader.iter_batches(1, [group], [position], False)).column(0)
        while values.type.num_fields or isinstance(values, pa.ExtensionArray):
            inner = "storage" if isinstance(values, pa.ExtensionArray) else "values"
            values = values.field(0) if isinstance(values, pa.StructArray) else getattr(values, inner)
        if not isinstance(values, pa.DictionaryArray):
            return 0
        return pc.max(pc.binary_length(values.dictionary)).as_py() or 0

    def _checked(self, table: pa.Table, leaves: list[Leaf]) -> pa.Table:
        names = [leaf.name for leaf in leaves]
        if all(leaf.position in self._schema.plain for leaf in leaves) and table.schema.names == names:
            return pa.Table.from_arrays(table.columns, names)
        columns = []
        for leaf in leaves:
            column = descend(table[self._schema.arrow.field(leaf.position).name], leaf.keys)
            if "string" in str(column.type):
                column.validate(full=True)  # The reader does not check that text is UTF-8.
            if pa.types.is_timestamp(column.type) and leaf.name in self._int96_columns:
                _check_int96(column, leaf.name)
            columns.append(column)
        return leaf_table(columns, leaves)

    @cached_property
    def _int96_columns(self) -> set[str]:
        return {column.path for column in self._footer.metadata.schema if column.physical_type == "INT96"}


def _even_share(rows: int, most_rows: float) -> int:
    return max(math.ceil(rows / max(math.ceil(rows / max(most_rows, 1)), 1)), 1)


def _check_int96(column: Column, name: str) -> None:
    extremes = pc.min_max(column.cast(pa.int64())).as_py()
    if (extremes["min"] or 0) < _INT96_RANGE[0] or (extremes["max"] or 0) > _INT96_RANGE[1]:
        raise DataError(
            "an INT96 timestamp lies beyond the year 9999, where it cannot be decoded reliably",
            column=name,
            remedy="Leave the column out, or write it as TIMESTAMP_MICROS",
        )
