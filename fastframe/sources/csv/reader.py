"""Blocks to converted columns."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from contextlib import closing
from typing import NamedTuple

import pyarrow as pa

from fastframe.sources.ahead import map_ahead
from fastframe.sources.base import Want
from fastframe.sources.csv.blocks import read_blocks
from fastframe.sources.csv.columns import Column, Survey
from fastframe.sources.csv.layout import Layout
from fastframe.sources.csv.parse import Parsed, Parser
from fastframe.sources.csv.scan import Block
from fastframe.sources.csv.text import Span, Text
from fastframe.sources.pieces import Tables
from fastframe.sources.sections import file_changed


class Converted(NamedTuple):
    block: Block
    parsed: Parsed
    surveys: list[Survey]
    #: Each in its column's present form, if the column has one.
    arrays: list[pa.Array | None]


class Reader:
    """Teaches its columns as it goes. Those in `final` have seen the whole file, and never change."""

    def __init__(self, text: Text, layout: Layout, columns: list[Column], final: set[Column]) -> None:
        self._text, self._layout, self._columns, self._final = text, layout, columns, final
        natural = {column.position for column in columns if column.want is Want.NATURAL}
        self._parser = Parser(
            text, layout, {column.position: column.parse_type for column in columns}, natural
        )

    def convert(self, blocks: Iterable[Block], threaded: bool = True) -> Generator[Converted, None, None]:
        rows = 0
        results = map_ahead(self._survey, blocks) if threaded else (self._survey(block) for block in blocks)
        with closing(results):
            for block, parsed, found in results:
                arrays = [self._take(*pair, rows) for pair in zip(self._columns, found, strict=True)]
                again = [
                    at for at, array in enumerate(arrays) if array is None and self._lacks(at, found[at])
                ]
                if again:
                    texts = self._as_text(block, parsed, again)
                    for at, cells in zip(again, texts, strict=True):
                        found[at] = self._columns[at].survey(cells, self._columns[at] not in self._final)
                        arrays[at] = self._take(self._columns[at], found[at], rows)
                        if arrays[at] is None and self._columns[at] in self._final:
                            raise file_changed(self._text.file.name)
                rows += parsed.rows
                yield Converted(block, parsed, [survey for survey in found if survey], arrays)

    def _survey(self, block: Block) -> tuple[Block, Parsed, list[Survey | None]]:
        parsed = self._parser(block)
        pairs = zip(self._columns, parsed.columns, strict=True)
        return (
            block,
            parsed,
            [one.survey(cells, False, parsed.facts.get(one.position)) for one, cells in pairs],
        )

    def _take(self, column: Column, survey: Survey | None, first_row: int) -> pa.Array | None:
        if survey is None:
            return None
        if column.tells_more(survey):
            if column not in self._final:
                column.learn(survey, first_row)
                self._parser.expect(column.position, column.parse_type)
            elif column.is_contradicted_by(survey):
                raise file_changed(self._text.file.name)
        return column.convert(survey)

    def _lacks(self, at: int, survey: Survey | None) -> bool:
        return survey is None or self._columns[at].form is not None

    def _as_text(self, block: Block, parsed: Parsed, again: list[int]) -> list[pa.Array]:
        if all(parsed.columns[at].type == pa.string() for at in again):
            return [parsed.columns[at] for at in again]
        types = {self._columns[at].position: pa.string() for at in again}
        for position, kind in types.items():
            self._parser.expect(position, kind)
        return Parser(self._text, self._layout, types, set())(block).columns


def read_span(
    text: Text, layout: Layout, columns: list[Column], span: Span | None, most_bytes: int
) -> Tables:
    """The tables of a section, from columns that have seen the whole file."""
    names = [column.name for column in columns]
    reader = Reader(text, layout, columns, set(columns))
    for converted in reader.convert(read_blocks(text, layout, span), threaded=span is None):
        yield pa.Table.from_arrays(converted.arrays, names)
