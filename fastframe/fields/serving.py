"""A few served rows as `Columns`, without opening a source.

For one row, nearly all the time would go to making and checking an Arrow array for each column. Here a
field's numbers make one array, and known values are looked up as they are. The forms that encode them are
the usual ones.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from fastframe.fields.coding import FEW_VALUES
from fastframe.fields.conforming import TIMES, Trained, conform
from fastframe.fields.form import Columns
from fastframe.fields.kinds import NUMERIC, kind_of
from fastframe.sources import cells_to_arrow
from fastframe.sources.columns import pandas_columns
from fastframe.sources.values import is_a

Uses = Mapping[tuple[str, bool], Trained]

# Past this, a frame's own arrays are quicker than Python cells.
_FEW_FRAME_ROWS = 16
_PLAIN_NUMBERS = {int, float, bool, type(None)}
# `tolist` changes nothing about these.
_PLAIN_DTYPES = {np.dtype(name) for name in ("int64", "float64", "bool", "object")}


@dataclass(frozen=True)
class _OnDemand(Mapping[str, pa.ChunkedArray]):
    """The columns that are read as numbers, or the others."""

    cells: Mapping[str, list[Any]]
    uses: Uses
    numeric: bool

    def __getitem__(self, name: str) -> pa.ChunkedArray:
        trained = self.uses[name, self.numeric]
        return conform(pa.chunked_array([cells_to_arrow(self.cells[name], name)]), trained)

    def __iter__(self) -> Iterator[str]:
        return (name for name, numeric in self.uses if numeric == self.numeric)

    def __len__(self) -> int:
        return sum(1 for _ in self)


@dataclass(frozen=True)
class _Served(Columns):
    cells: Mapping[str, list[Any]] = field(default_factory=dict)
    uses: Uses = field(default_factory=dict)

    def few_cells(self, name: str) -> list[Any] | None:
        return self.cells[name]

    def few_numbers(self, names: Sequence[str]) -> pa.ChunkedArray | None:
        if any(self.uses[name, True].kind in TIMES for name in names):
            return None
        values = [cell for row in zip(*map(self.cells.__getitem__, names), strict=True) for cell in row]
        if not _PLAIN_NUMBERS.issuperset(map(type, values)):
            return None
        array = cells_to_arrow(values, names[0])
        return pa.chunked_array([array]) if kind_of(array.type) in NUMERIC else None


def _frame_cells(frame: Any, uses: Uses) -> dict[str, list[Any]] | None:
    arrays = dict(zip(frame.columns.tolist(), pandas_columns(frame), strict=True))
    if len(arrays) < frame.shape[1]:
        return None
    cells = {}
    for name, _ in uses:
        array = arrays[name]
        if isinstance(array, np.ndarray) and array.dtype in _PLAIN_DTYPES:
            cells[name] = array.tolist()
        elif array.dtype.type is str:
            cells[name] = list(array)
        else:
            return None
    return cells


def few_rows(source: Any, uses: Uses) -> Columns | None:
    """`None` unless this is a short list of dicts or a short pandas frame, with each column's exact name."""
    cells = None
    try:
        if type(source) is list and 0 < len(source) <= FEW_VALUES and set(map(type, source)) == {dict}:
            cells = {name: [row[name] for row in source] for name, _ in uses}
        elif is_a(source, "pandas", "DataFrame") and 0 < len(source) <= _FEW_FRAME_ROWS:
            cells = _frame_cells(source, uses)
    except KeyError:
        return None
    if cells is None:
        return None
    natural, numbers = _OnDemand(cells, uses, False), _OnDemand(cells, uses, True)
    return _Served(len(source), natural, numbers, False, cells, uses)
