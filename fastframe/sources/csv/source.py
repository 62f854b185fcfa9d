"""One CSV file as a source."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pyarrow as pa

from fastframe.errors import DataError, Place
from fastframe.notices import notify
from fastframe.sources.base import Retyped, Source, Want, drain
from fastframe.sources.csv.blocks import read_blocks
from fastframe.sources.csv.columns import Column, Form
from fastframe.sources.csv.dialect import Row
from fastframe.sources.csv.layout import detect_layout
from fastframe.sources.csv.options import Options
from fastframe.sources.csv.parse import screen
from fastframe.sources.csv.reader import Converted, Reader, read_span
from fastframe.sources.csv.text import START, Position, Span, Text
from fastframe.sources.csv.totals import (
    Sums,
    is_labelled,
    last_rows,
    number_positions,
    refuse_notes,
    summary_of,
)
from fastframe.sources.file import File
from fastframe.sources.pieces import Tables
from fastframe.sources.sections import Section


@dataclass
class _Tally:
    """What a pass finds, whichever columns it reads."""

    rows: int = 0
    bad_lines: int = 0
    first_bad_line: int | None = None
    empty_rows: int = 0
    #: Where reading can start, and the rows before each such place.
    starts: list[tuple[Position, int]] = field(default_factory=lambda: [(START, 0)])

    def add(self, converted: Converted) -> None:
        parsed = converted.parsed
        self.rows += parsed.rows
        if parsed.bad_lines and not self.bad_lines:
            self.first_bad_line = parsed.bad_lines[0]
        self.bad_lines += len(parsed.bad_lines)
        self.empty_rows += parsed.empty_rows
        if converted.block.end:
            self.starts.append((converted.block.end, self.rows))


class CsvFile(Source):
    """Opening reads only a sample. Each read or scan goes through the file again."""

    typed = False
    bounded = True

    def __init__(self, file: File, **options: Any) -> None:
        self._text = Text(file, Options(**options))
        self._layout = detect_layout(self._text)
        self.names = list(self._layout.positions)
        self._tally = _Tally()
        self._size = 0
        #: The columns that have seen the whole file, and their decoded sizes.
        self._learnt: dict[tuple[str, Want], Column] = {}
        self._sizes: dict[tuple[str, Want], int] = {}

    def read(self, columns: Mapping[str, Want]) -> pa.Table:
        """Unlike a scan it still has the early blocks, so it can widen integers without a second pass."""
        if not columns:
            return self.read({self.names[0]: Want.TEXT}).select([])
        asked = self._columns(columns)
        chunks: list[list[tuple[pa.Array | None, Form | None]]] = [[] for _ in asked]
        for converted in self._pass(asked):
            for own, column, array in zip(chunks, asked, converted.arrays, strict=True):
                own.append((array, column.form))
        arrays = {}
        for own, column in zip(chunks, asked, strict=True):
            promoted = [column.promote(*own.pop(0)) for _ in range(len(own))]
            if column.form and all(array is not None for array in promoted):
                arrays[column.name] = pa.chunked_array(promoted, column.form.type)
        if again := self._columns({name: want for name, want in columns.items() if name not in arrays}):
            blocks = [converted.arrays for converted in self._pass(again)]
            for column, own in zip(again, zip(*blocks, strict=True), strict=True):
                arrays[column.name] = pa.chunked_array(own)
        self._warn_of_bad_lines()
        return pa.Table.from_arrays([arrays[name] for name in columns], list(columns))

    def pieces(self, columns: Mapping[str, Want]) -> Tables:
        asked = self._columns(columns)
        first, stable = None, True
        for converted in self._pass(asked):
            forms = [column.form for column in asked]
            first = first or forms
            stable = stable and None not in forms and forms == first
            if stable:
                yield pa.Table.from_arrays(converted.arrays, list(columns))
        if not stable:
            raise Retyped
        self._warn_of_bad_lines()

    def sections(self, columns: Mapping[str, Want]) -> list[Section]:
        if not columns.items() <= self._learnt.keys():
            drain(self._pass(self._columns(columns)))
            self._warn_of_bad_lines()
        text = replace(self._text, file=self._text.file.of_size(self._size))
        read = partial(read_span, text, self._layout, self._columns(columns))
        row_bytes = sum(self._sizes[key] for key in columns.items()) / max(self._tally.rows, 1)
        starts, sections = self._tally.starts, []
        for (start, first), (stop, last) in zip(starts, [*starts[1:], (None, self._tally.rows)], strict=True):
            span = Span(start, stop.offset if stop else None) if text.can_seek else None
            if rows := last - first:
                sections.append(Section(rows, round(rows * row_bytes), partial(read, span), text.file.name))
        return sections

    def locate(self, row: int | None) -> Place:
        if row is not None:
            start, before = [pair for pair in self._tally.starts if pair[1] <= max(row, 0)][-1]
            span = Span(start, None) if self._text.can_seek else None
            for block in read_blocks(self._text, self._layout, span):
                lines = screen(block.trimmed(), self._text, self._layout).lines
                if row < before + len(lines):
                    return Place(self._text.file.name, row, self._text.place(int(lines[row - before])).line)
                before += len(lines)
        return Place(self._text.file.name, row)

    def describe(self) -> str:
        facts = self._layout.describe(self._text)
        for count, what in ((self._tally.bad_lines, "bad line"), (self._tally.empty_rows, "empty row")):
            if count:
                facts.append(f"{count} {what}{'s' * (count > 1)} skipped")
        return f"CSV ({', '.join(facts)})"

    def _columns(self, columns: Mapping[str, Want]) -> list[Column]:
        return [self._learnt.get(key) or self._new_column(*key) for key in columns.items()]

    def _new_column(self, name: str, want: Want, hurried: bool = True) -> Column:
        return Column(name, want, self._layout, self._text.options, hurried)

    def _convert(self, columns: list[Column]) -> Generator[Converted, None, None]:
        reader = Reader(self._text, self._layout, columns, set(self._learnt.values()))
        return reader.convert(read_blocks(self._text, self._layout))

    def _pass(self, columns: list[Column]) -> Iterator[Converted]:
        """Go through the file. If this ends without an error, every column has been learnt."""
        with self._text.file.open() as stream:
            size = 0 if self._text.file.compressed else stream.size()
        tally, sizes, last_block = _Tally(), [0] * len(columns), None
        hopeless: list[Column] = []
        with closing(self._convert(columns)) as blocks:
            for converted in blocks:
                # Not before the next block: in the last one, the cause may be a row of totals.
                self._raise_problems(hopeless)
                hopeless = [column for column in columns if column.problem and column.hopeless]
                tally.add(converted)
                last_block = converted.block
                for at, survey in enumerate(converted.surveys):
                    sizes[at] += survey.cells.get_total_buffer_size()
                yield converted
        self._tally, self._size = tally, size
        fresh = [column for column in columns if (column.name, column.want) not in self._learnt]
        if fresh and last_block and self._text.options.skiprows is None:
            rows = last_rows(last_block)
            refuse_notes(rows, self._text, self._layout)
            if summary := summary_of(rows):
                self._refuse_totals(rows[-1], summary)
        self._raise_problems(columns)
        if doubtful := [column for column in columns if column.form is None]:
            drain(self._pass([self._new_column(column.name, column.want, False) for column in doubtful]))
        for column, size in zip(columns, sizes, strict=True):
            self._learnt.setdefault((column.name, column.want), column)
            self._sizes[column.name, column.want] = size

    def _raise_problems(self, columns: list[Column]) -> None:
        for column in columns:
            if column.problem:
                column.problem.place = self.locate(column.problem.row)
                raise column.problem

    def _warn_of_bad_lines(self) -> None:
        first = self._tally.first_bad_line
        if first is not None and self._text.options.on_bad_lines == "warn":
            problem = f"left out {self._tally.bad_lines} bad lines, of which this is the first"
            notify(str(DataError(problem, place=self._text.place(first))))

    def _refuse_totals(self, last: Row, summary: str) -> None:
        """A totals row spoils every column, so the evidence may come from ones that were not asked for."""
        positions = number_positions(last)
        names = [name for name, at in self._layout.positions.items() if at in positions]
        if not names or self._tally.rows < 3:
            return
        columns = [self._new_column(name, Want.NUMBERS) for name in names]
        sums = [Sums() for _ in columns]
        for converted in self._convert(columns):
            for own, survey in zip(sums, converted.surveys, strict=True):
                own.add(survey)
        totals = [own.total(column.form, summary) for column, own in zip(columns, sums, strict=True)]
        # Without a label, one column that adds up may be chance.
        if any(totals) and (all(totals) or is_labelled(last)):
            column, total = next(pair for pair in zip(columns, totals, strict=True) if pair[1])
            place = self.locate(self._tally.rows - 1)
            skip = f"skiprows=[{(place.line or 1) - 1}]"
            raise DataError(
                f"the last row holds the {summary} of the others",
                place=place,
                column=column.name,
                value=total,
                remedy=f"Pass {skip} to leave it out, or skiprows=[] to keep it.",
            )
