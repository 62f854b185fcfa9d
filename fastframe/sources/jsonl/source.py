"""JSON Lines: one object a line, with the meaning that the list of all its objects has."""

from __future__ import annotations

import io
import os
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import islice, repeat
from operator import attrgetter
from typing import Any

import pyarrow as pa

from fastframe.errors import DataError, Place
from fastframe.parallel import thread_count
from fastframe.sources.ahead import map_ahead
from fastframe.sources.base import Want, drain
from fastframe.sources.file import File
from fastframe.sources.jsonl import survey
from fastframe.sources.jsonl.blocks import Block, Text, cut_blocks, numbered_lines, read_again
from fastframe.sources.jsonl.layout import MOST_CELLS
from fastframe.sources.jsonl.parse import arrow_rows, python_rows
from fastframe.sources.leaves import Leaf, LeafSource
from fastframe.sources.pieces import Tables
from fastframe.sources.sections import Section

_PYTHON_BYTES = 128 << 10
#: Each column of each table has a fixed cost.
_PYTHON_COLUMN_BYTES = 2 << 10


class JsonLinesFile(LeafSource):
    bounded = True

    def __init__(self, file: File) -> None:
        self._source, self._stamp = file, _stamp(file)
        try:
            found = survey.Survey(file)
        except DataError as error:
            error.place = error.place if error.file else Place(file.name)
            raise
        super().__init__(found.layout.leaves, f"JSON Lines file {file.name}", file.name)
        self._layout, self._size, self._densities = found.layout, found.size, found.densities
        self._blocks = found.blocks
        self._kept = found.kept
        # Each block that is read ahead is there as text and as a table.
        self.ahead_bytes = 2 * sum(block.size for block in self._blocks[-thread_count() - 3 :])

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_kept": {}}

    def be_one_of(self, files: int) -> None:
        size = sum(table.get_total_buffer_size() for table in self._kept.values())
        if size * files > survey.KEPT_BYTES:
            self._kept = {}

    def hold(self) -> None:
        self._kept = {}

    def stored_types(self, columns: Mapping[str, Want]) -> list[pa.DataType]:
        leaves = list(map(self._leaf, columns))
        try:
            return self._layout.types(leaves)
        except DataError as error:
            error.place = self.locate(None)
            raise

    def _table(self, leaves: list[Leaf]) -> pa.Table:
        return pa.concat_tables(self._tables(leaves, self._blocks, threaded=True))

    def pieces(self, columns: Mapping[str, Want]) -> Tables:
        return self._tables(list(map(self._leaf, columns)), self._blocks, threaded=True)

    def sections(self, columns: Mapping[str, Want]) -> list[Section]:
        read = partial(self._section, list(map(self._leaf, columns)))
        density = sum(self._densities.get(name, 1 / len(columns)) for name in columns)
        runs = [self._blocks] if self._source.compressed else [[block] for block in self._blocks]
        sections = []
        for run in runs:
            rows, size = sum(block.rows for block in run), sum(block.size for block in run)
            sections.append(Section(rows, max(int(density * size), rows), partial(read, run), self._file))
        return [section for section in sections if section.rows]

    def _section(self, leaves: list[Leaf], blocks: list[Block], most_bytes: int) -> Iterable[pa.Table]:
        tables = self._tables(leaves, blocks, threaded=False)
        # A reader may rest for long within a section, and should hold neither the text nor the file.
        return list(tables) if len(blocks) == 1 and blocks[0].rows * len(leaves) <= MOST_CELLS else tables

    def _tables(self, leaves: list[Leaf], blocks: Sequence[Block], threaded: bool) -> Tables:
        kept = self._kept if self._kept and _stamp(self._source) == self._stamp else {}
        names = [leaf.name for leaf in leaves]
        missing = [block for block in blocks if block not in kept]
        with closing(self._parsed(leaves, missing, threaded)) as parsed:
            for block in blocks:
                rows = 0
                while rows < block.rows:
                    table = kept[block].select(names) if block in kept else next(parsed)
                    rows += table.num_rows
                    yield table
            if missing:
                drain(parsed)  # Blank lines may end the file, and what follows them is checked too.

    def _parsed(self, leaves: list[Leaf], blocks: Sequence[Block], threaded: bool) -> Tables:
        schema = self._layout.parser_schema(leaves)

        def parse(text: Text) -> tuple[Text, pa.Array | None]:
            return text, arrow_rows(*text, schema, skip_others=True)

        with closing(read_again(self._source, blocks, self._size)) as texts:
            parts = (
                part
                for block, data in texts
                for part in _parts(block, data, block.size * MOST_CELLS // max(block.rows * len(leaves), 1))
            )
            results = map_ahead(parse, parts) if threaded and schema else (parse(part) for part in parts)
            with closing(results):
                for text, rows in results:
                    if rows is None:
                        yield from self._in_python(*text, leaves)
                    else:
                        yield self._layout.from_arrow(rows, leaves)

    def _in_python(self, block: Block, data: bytes, leaves: list[Leaf]) -> Iterator[pa.Table]:
        """Python's objects are many times larger than their text, so few are made at a time."""
        for part, text in _parts(block, data, _PYTHON_BYTES + _PYTHON_COLUMN_BYTES * len(leaves)):
            try:
                table = self._layout.from_python(python_rows(part, text, self._source.name), leaves)
            except DataError as error:
                if error.file is None:
                    error.place = self.locate(None if error.row is None else part.row + error.row)
                raise
            yield table

    def locate(self, row: int | None) -> Place:
        line = None
        if row is not None and (after := bisect_right(self._blocks, row, key=attrgetter("row"))):
            ((block, data),) = read_again(self._source, self._blocks[after - 1 : after], self._size)
            line = next(islice(numbered_lines(block, data), row - block.row, None), (None,))[0]
        return Place(self._file, row, line)


def _parts(block: Block, data: bytes, size: int) -> Iterator[Text]:
    """The block's rows, in parts of about this size."""
    sizes = repeat(max(size, 1))
    parts = (
        [(block, data)] if size >= block.size else cut_blocks(io.BytesIO(data), sizes, block.row, block.line)
    )
    return (part for part in parts if part[0].rows)


def _stamp(file: File) -> tuple[int, int, int] | None:
    """While it stays the same, tables that were kept stand for the file."""
    with suppress(OSError):
        if file.path is not None:
            status = os.stat(file.path)
            return status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None
