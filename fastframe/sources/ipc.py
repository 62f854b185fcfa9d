"""Arrow IPC: the file format (which is Feather), the stream format, and the first version of Feather."""

from __future__ import annotations

import copy
import itertools
import mmap
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from fastframe.sources import pieces
from fastframe.sources.base import Want, drain
from fastframe.sources.binary import opened
from fastframe.sources.bounds import Bounds
from fastframe.sources.file import File
from fastframe.sources.leaves import FileSchema, Leaf, LeafSource, descend, leaf_table
from fastframe.sources.normalise import is_nested
from fastframe.sources.pieces import Tables
from fastframe.sources.sections import Section, file_changed

_MESSAGE = b"\xff\xff\xff\xff"
_END_OF_STREAM = _MESSAGE + bytes(4)
#: pyarrow reads a batch whole, so a file whose batches are larger than this is mapped and copied in slices.
LARGE_BATCH_BYTES = 64 << 20


class IpcFile(LeafSource):
    bounded = True
    blocks = 1

    def __init__(self, file: File) -> None:
        with opened(file, "Arrow") as stream:
            self._source = file.of_size(stream.size())
            self._magic = stream.read(4)
            # A stream that is cut between two batches would otherwise read as a shorter one.
            if self._magic == _MESSAGE and stream.read_at(8, max(stream.size() - 8, 0)) != _END_OF_STREAM:
                raise ValueError("the stream has no end marker")
            self._schema = FileSchema.of(self._reader(stream, []).schema)
            super().__init__(self._schema.leaves, f"Arrow file {file.name}", file.name)
        #: From the last whole scan: each batch's number or offset, and its rows.
        self._batches: list[tuple[int, int]] = []
        #: By column, its decoded size.
        self._sizes: dict[str, int] = {}

    def _reader(self, stream: pa.NativeFile, positions: list[int]) -> Any:
        stream.seek(0)
        if self._magic == b"FEA1":
            from pyarrow import feather

            return feather.read_table(stream, positions or None).to_reader()
        open_ipc = pa.ipc.open_file if self._magic == b"ARRO" else pa.ipc.open_stream
        return open_ipc(stream, options=pa.ipc.IpcReadOptions(included_fields=positions))

    def stored_types(self, columns: Mapping[str, Want]) -> list[pa.DataType]:
        return [self._schema.read_type(self._leaf(name)) for name in columns]

    def bounds(self, name: str) -> list[Bounds]:
        return [Bounds()] * self.blocks

    def keeping(self, blocks: Sequence[bool]) -> IpcFile:
        kept = copy.copy(self)
        kept.blocks, kept._batches, kept._sizes = sum(blocks), [], {}
        return kept

    def _table(self, leaves: list[Leaf]) -> pa.Table:
        with opened(self._source, "Arrow") as stream:
            return _checked(self._reader(stream, _positions(leaves)).read_all(), leaves)

    def pieces(self, columns: Mapping[str, Want]) -> Tables:
        batches: dict[int, int] = {}
        sizes = dict.fromkeys(columns, 0)
        for place, table in self._placed([self._leaf(name) for name in columns], None, pieces.TABLE_BYTES):
            batches[place] = batches.get(place, 0) + table.num_rows
            for name, column in zip(columns, table.itercolumns(), strict=True):
                sizes[name] += column.get_total_buffer_size()
            yield table
        self._batches = [(place, rows) for place, rows in batches.items() if rows]
        self._sizes |= sizes

    def sections(self, columns: Mapping[str, Want]) -> list[Section]:
        if not columns.keys() <= self._sizes.keys():
            drain(self.pieces(columns))
        read = partial(self._tables, [self._leaf(name) for name in columns])
        total, nbytes = sum(rows for _, rows in self._batches), sum(self._sizes[name] for name in columns)
        # A stream may replace a dictionary anywhere, so its batches depend on all that went before.
        in_order = self._magic == _MESSAGE and "dictionary<" in str(self._schema.arrow.types)
        whole = total and (self._source.compressed or in_order or self._magic == b"FEA1")
        batches = [(None, total)] if whole else self._batches
        return [Section(rows, nbytes * rows // total, partial(read, at), self._file) for at, rows in batches]

    def _tables(self, leaves: list[Leaf], only: int | None, most_bytes: int) -> Iterator[pa.Table]:
        return (table for _, table in self._placed(leaves, only, most_bytes))

    def _placed(
        self, leaves: list[Leaf], only: int | None, most_bytes: int
    ) -> Iterator[tuple[int, pa.Table]]:
        """The tables of one batch or of all, each with its batch's number or offset."""
        if not self.blocks:
            return
        positions = _positions(leaves)
        with opened(self._source, "Arrow") as stream:
            if not self._has_large_batches(stream):
                for place, table in self._walk(stream, positions, only):
                    yield place, _checked(table, leaves)
                return
            with open(self._source.path or "", "rb") as file:  # Older pyarrow has no working fileno().
                mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            # Every column is asked for, since pyarrow copies a selection out of the map.
            for place, whole in self._walk(pa.BufferReader(pa.py_buffer(mapped)), [], only):
                table = whole.select(positions)
                # Slicing a nested column follows its offsets. Others are checked a slice at a time.
                for column in table.columns:
                    column.validate(full=is_nested(column.type))
                for part in pieces.cut(table, most_bytes):
                    # Touching the map of a file that has been cut short would kill the process.
                    if mapped.size() != len(mapped):
                        raise file_changed(self._file)
                    copies = [_copy(column) for column in part.columns]
                    copied = _checked(pa.Table.from_arrays(copies, part.column_names), leaves)
                    mapped.madvise(mmap.MADV_DONTNEED)
                    yield place, copied

    def _has_large_batches(self, stream: pa.NativeFile) -> bool:
        on_disk = self._source.path and not self._source.compressed and hasattr(mmap, "MADV_DONTNEED")
        if not on_disk or stream.size() < LARGE_BATCH_BYTES or self._magic == b"FEA1":
            return False
        if self._magic == b"ARRO":
            return stream.size() >= LARGE_BATCH_BYTES * self._reader(stream, []).num_record_batches
        with pa.memory_map(self._source.path) as mapped:
            messages = itertools.islice(pa.ipc.MessageReader.open_stream(mapped), 8)
            return any(message.body.size >= LARGE_BATCH_BYTES for message in messages if message.body)

    def _walk(
        self, stream: pa.NativeFile, positions: list[int], only: int | None
    ) -> Iterator[tuple[int, pa.Table]]:
        reader = self._reader(stream, positions)
        if self._magic == b"ARRO":
            for number in range(reader.num_record_batches) if only is None else [only]:
                yield number, pa.Table.from_batches([reader.get_batch(number)])
            return
        if only is not None:
            stream.seek(only)
        offset = stream.tell()
        for batch in itertools.islice(reader, None if only is None else 1):
            yield offset, pa.Table.from_batches([batch])
            offset = stream.tell()


def _copy(column: pa.ChunkedArray) -> pa.Array:
    if not is_nested(column.type):
        column.validate(full=True)
    return pa.concat_arrays(column.chunks)


def _positions(leaves: list[Leaf]) -> list[int]:
    return sorted({leaf.position for leaf in leaves})


def _checked(table: pa.Table, leaves: list[Leaf]) -> pa.Table:
    # The reader trusts the file's offsets, and a damaged one would point outside the buffers.
    table.validate(full=True)
    columns = dict(zip(_positions(leaves), table.columns, strict=True))
    return leaf_table((descend(columns[leaf.position], leaf.keys) for leaf in leaves), leaves)
