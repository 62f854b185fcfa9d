"""Recognising last rows that are not data: totals, averages and notes."""

from __future__ import annotations

import itertools
import math
import re
from collections import defaultdict

import pyarrow as pa

from fastframe import compute as pc
from fastframe.errors import DataError
from fastframe.sources.csv.cells import Kind, kind_of
from fastframe.sources.csv.columns import Form, Survey
from fastframe.sources.csv.dialect import Row, split_rows
from fastframe.sources.csv.layout import Layout
from fastframe.sources.csv.scan import Block
from fastframe.sources.csv.text import Text

_TOTAL = re.compile(
    r"\b(?:(?:sub)?total[es]?|totaal|sum|summe|suma|somme|gesamt|all)\b|合计|总计|合計|итого", re.I
)
_AVERAGE = re.compile(r"(?:average|avg|mean|mittelwert|moyenne|promedio|平均)\W*", re.I)
_NOTE = re.compile(r"(?:sources?|notes?|quelle|fuente)\s*:|[*©] ", re.I)
_LAST_ROWS = 12


def last_rows(block: Block) -> list[Row]:
    tail = block.tail(_LAST_ROWS).trimmed()
    return split_rows(tail, tail.rows(), _LAST_ROWS)


def refuse_notes(rows: list[Row], text: Text, layout: Layout) -> None:
    """Spreadsheets pad a footnote with separators, which makes it a row of gaps."""
    if layout.width == 1:
        return
    tail = list(itertools.takewhile(lambda row: not any(row.cells[1:]), reversed(rows)))[::-1]
    start = next((at for at, row in enumerate(tail) if _starts_notes(row, layout)), len(tail))
    notes = [row for row in tail[start:] if row.cells[0]]
    if (
        notes
        and layout.first_cells(1)
        and all(row.cells[0].count(" ") > 1 or _NOTE.match(row.cells[0]) for row in notes)
    ):
        first, last = (text.place(row.line).line or 1 for row in (tail[start], notes[-1]))
        raise DataError(
            "the table seems to end with notes",
            place=text.place(notes[0].line),
            value=notes[0].cells[0],
            remedy=f"Pass skiprows=range({first - 1}, {last}) to drop them, or skiprows=[] to keep them.",
        )


def _starts_notes(row: Row, layout: Layout) -> bool:
    return bool(_NOTE.match(row.cells[0])) if row.cells[0] else len(row.cells) == layout.width


def _label(row: Row) -> str:
    return next(filter(None, row.cells), "")[:30]


def is_labelled(row: Row) -> bool:
    return bool(_TOTAL.search(_label(row)) or _AVERAGE.fullmatch(_label(row)))


def summary_of(rows: list[Row]) -> str | None:
    """What the last row may hold, going by its label, or by its lack of one below rows that have one."""
    *others, last = (row.cells for row in rows)
    if _AVERAGE.fullmatch(_label(rows[-1])):
        return "averages"
    unlabelled = not last[0] and all(cells[0] for cells in others if any(cells))
    return "totals" if unlabelled or is_labelled(rows[-1]) else None


def number_positions(row: Row) -> set[int]:
    return {position for position, cell in enumerate(row.cells) if kind_of(cell) is Kind.NUMBER}


class Sums:
    """A column's sum and last cell in each spelling, gathered a block at a time."""

    def __init__(self) -> None:
        self._sums: defaultdict[int, float] = defaultdict(float)
        self._count = self._nonzero = 0
        self._last: dict[int, float | None] = {}

    def add(self, survey: Survey) -> None:
        if len(survey.cells):
            self._last = {}
        count = nonzero = 0
        for spelling, (values, _) in survey.readings.items():
            if values is not None and len(values) and _is_number(values.type):
                self._sums[spelling] += pc.sum(values.cast(pa.float64(), safe=False)).as_py() or 0
                self._last[spelling] = values[-1].as_py()
                count, nonzero = len(values) - values.null_count, pc.sum(values.cast(pa.bool_())).as_py() or 0
        self._count += count
        self._nonzero += nonzero

    def total(self, form: Form | None, summary: str) -> float | None:
        """The last cell, if it is the sum or the mean of the others."""
        if form is None or form.spelling is None or not (last := self._last.get(form.spelling)):
            return None
        if self._nonzero < 3:
            return None  # A sparse column often has two equal cells and no other.
        # Spreadsheets add before they round for display.
        tolerance = 1e-3 if pa.types.is_floating(form.type) else 1e-12
        expected = self._sums[form.spelling] - last
        if summary == "averages":
            expected, tolerance = expected / max(self._count - 1, 1), 1e-2
        return last if math.isclose(last, expected, rel_tol=tolerance) else None


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)
