"""Recognising a last row that sums the others."""

from __future__ import annotations

import math
import re
from collections import defaultdict

import pyarrow as pa
import pyarrow.compute as pc

from fastframe.sources.csv.cells import Kind, kind_of
from fastframe.sources.csv.columns import Form, Survey
from fastframe.sources.csv.dialect import split_rows
from fastframe.sources.csv.scan import Block

_LABEL = re.compile(
    r"\b(?:(?:sub)?total[es]?|totaal|sum|summe|suma|somme|gesamt|all)\b|合计|总计|合計|итого", re.I
)


def labelled_totals(block: Block) -> list[int]:
    """Where the numbers of a block's last row are, if its first word says that they are totals."""
    start = int(block.row_stops()[:-1].max(initial=0))
    if not _LABEL.search(block.data[start:].decode()):
        return []
    last = Block.scan(block.data[start:], 0, block.dialect).trimmed()
    cells = split_rows(last, last.rows(), 1)[0].cells
    if not _LABEL.search(next(filter(None, cells))[:30]):
        return []
    return [position for position, cell in enumerate(cells) if kind_of(cell) is Kind.NUMBER]


class Sums:
    """A column's sum and last cell in each spelling, gathered a block at a time."""

    def __init__(self) -> None:
        self._sums: defaultdict[int, float] = defaultdict(float)
        self._last: dict[int, float | None] = {}

    def add(self, survey: Survey) -> None:
        if len(survey.cells):
            self._last = {}
        for spelling, (values, _) in survey.readings.items():
            if values is not None and len(values) and _is_number(values.type):
                self._sums[spelling] += pc.sum(values.cast(pa.float64(), safe=False)).as_py() or 0
                self._last[spelling] = values[-1].as_py()

    def total(self, form: Form | None) -> float | None:
        """The last cell, if it is the sum of the others."""
        if form is None or form.spelling is None or not (last := self._last.get(form.spelling)):
            return None
        # Spreadsheets add before they round for display.
        tolerance = 1e-3 if pa.types.is_floating(form.type) else 1e-12
        return last if math.isclose(last, self._sums[form.spelling] - last, rel_tol=tolerance) else None


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)
