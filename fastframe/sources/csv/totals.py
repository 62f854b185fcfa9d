"""Recognising a last row that sums the others."""

from __future__ import annotations

import math
import re

import pyarrow as pa
import pyarrow.compute as pc

from fastframe.sources.csv.cells import Kind, kind_of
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


def ends_with_its_sum(column: pa.ChunkedArray) -> bool:
    if len(column) < 3 or not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        return False
    numbers = column.cast(pa.float64(), safe=False)
    last, others = numbers[-1].as_py(), pc.sum(numbers[:-1]).as_py()
    # Spreadsheets add before they round for display.
    tolerance = 1e-3 if pa.types.is_floating(column.type) else 1e-12
    return bool(last and others) and math.isclose(last, others, rel_tol=tolerance)
