"""One CSV file as a source."""

from __future__ import annotations

import itertools
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import pyarrow as pa

from fastframe.errors import DataError, Place
from fastframe.sources.base import Source, Want
from fastframe.sources.csv.blocks import read_blocks
from fastframe.sources.csv.columns import Column
from fastframe.sources.csv.layout import detect_layout
from fastframe.sources.csv.options import Options
from fastframe.sources.csv.parse import Parser, screen
from fastframe.sources.csv.scan import Block
from fastframe.sources.csv.text import Text
from fastframe.sources.csv.totals import ends_with_its_sum, labelled_totals
from fastframe.sources.file import File

Item = TypeVar("Item")
Result = TypeVar("Result")


class CsvFile(Source):
    """Opening reads only a sample. Each `read` goes through the file again."""

    typed = False

    def __init__(self, file: File, **options: Any) -> None:
        self._text = Text(file, Options(**options))
        self._layout = detect_layout(self._text)
        self.names = list(self._layout.positions)
        self._bad_lines: list[int] = []
        self._empty_rows = 0

    def read(self, columns: Mapping[str, Want]) -> pa.Table:
        if not columns:
            return self.read({self.names[0]: Want.TEXT}).select([])
        asked = [self._column(name, want) for name, want in columns.items()]
        chunks, last_block = self._parse(asked, [column.expected_type() for column in asked])
        if last_block and self._text.options.skiprows is None:
            self._refuse_totals(last_block, rows=sum(map(len, chunks[0])))
        arrays = self._convert(asked, chunks)
        if doubtful := [column for column in asked if arrays[column.name] is None]:
            arrays |= self._convert(doubtful, self._parse_text(doubtful))
        if self._bad_lines and self._text.options.on_bad_lines == "warn":
            problem = f"left out {len(self._bad_lines)} bad lines, of which this is the first"
            warnings.warn(str(DataError(problem, place=self._text.place(self._bad_lines[0]))), stacklevel=2)
        return pa.Table.from_arrays(list(arrays.values()), names=list(arrays))

    def locate(self, row: int | None) -> Place:
        if row is not None:
            remaining = row
            for block in read_blocks(self._text, self._layout):
                lines = screen(block.trimmed(), self._text, self._layout).lines
                if remaining < len(lines):
                    return Place(self._text.file.name, row, self._text.place(int(lines[remaining])).line)
                remaining -= len(lines)
        return Place(self._text.file.name, row)

    def describe(self) -> str:
        facts = self._layout.describe(self._text)
        for count, what in ((len(self._bad_lines), "bad line"), (self._empty_rows, "empty row")):
            if count:
                facts.append(f"{count} {what}{'s' * (count > 1)} skipped")
        return f"CSV ({', '.join(facts)})"

    def _column(self, name: str, want: Want) -> Column:
        return Column(name, want, self._layout, self._text.options)

    def _parse(
        self, columns: list[Column], types: list[pa.DataType]
    ) -> tuple[list[list[pa.Array]], Block | None]:
        """Each column's chunks, and the last block."""
        parser = Parser(
            self._text,
            self._layout,
            {column.position: kind for column, kind in zip(columns, types, strict=True)},
            {column.position for column in columns if column.want is Want.NATURAL},
        )
        last_block = None

        def blocks() -> Iterator[Block]:
            nonlocal last_block
            for last_block in read_blocks(self._text, self._layout):  # noqa: UP028
                yield last_block

        parsed = list(_map_on_threads(parser, blocks()))
        self._bad_lines = [line for part in parsed for line in part.bad_lines]
        self._empty_rows = sum(part.empty_rows for part in parsed)
        return [[part.columns[index] for part in parsed] for index in range(len(columns))], last_block

    def _parse_text(self, columns: list[Column]) -> list[list[pa.Array]]:
        return self._parse(columns, [pa.string()] * len(columns))[0]

    def _convert(
        self, columns: list[Column], chunks: list[list[pa.Array]]
    ) -> dict[str, pa.ChunkedArray | None]:
        def convert(index: int) -> pa.ChunkedArray | None:
            own, chunks[index] = chunks[index], []
            try:
                return columns[index].from_parsed(own)
            except DataError as error:
                error.column = columns[index].name
                raise

        # Threads pay only for long columns.
        mapper = _map_on_threads if sum(map(len, chunks[0])) > 50_000 else map
        try:
            arrays = list(mapper(convert, range(len(columns))))
        except DataError as error:
            error.place = self.locate(error.row)
            raise
        return {column.name: array for column, array in zip(columns, arrays, strict=True)}

    def _refuse_totals(self, last_block: Block, rows: int) -> None:
        """A totals row spoils every column, so the evidence may come from ones that were not asked for."""
        positions = set(labelled_totals(last_block))
        columns = [
            self._column(name, Want.NUMBERS) for name, at in self._layout.positions.items() if at in positions
        ]
        if not columns:
            return
        for column, chunks in zip(columns, self._parse_text(columns), strict=True):
            try:
                numbers = column.from_text(pa.chunked_array(chunks))
            except DataError:
                continue
            if ends_with_its_sum(numbers):
                place = self.locate(rows - 1)
                skip = f"skiprows=[{(place.line or 1) - 1}]"
                raise DataError(
                    "the last row holds the totals of the others",
                    place=place,
                    column=column.name,
                    value=numbers[-1].as_py(),
                    remedy=f"Pass {skip} to leave it out, or skiprows=[] to keep it.",
                )


def _map_on_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map`, taking only a few items ahead. The threads end with it, so a later fork is safe."""
    items = iter(items)
    first = list(itertools.islice(items, 2))
    if len(first) < 2:
        yield from map(function, first)
        return
    threads = pa.cpu_count()
    running: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in itertools.chain(first, items):
            running.append(pool.submit(function, item))
            if len(running) > 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
