"""Lists of rows: dicts, tuples, or the cells of one column."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from operator import itemgetter, methodcaller
from typing import Any

from fastframe.errors import DataError, Place
from fastframe.sources.columns import Columns, open_one_column


class _Cells:
    """One column of the rows, picked out only when it is iterated."""

    def __init__(self, rows: Sequence[Any], pick: Any) -> None:
        self._rows = rows
        self._pick = pick

    def __iter__(self) -> Iterator[Any]:
        return map(self._pick, self._rows)


def open_dict_rows(rows: Sequence[Mapping[Any, Any]]) -> Columns:
    keys = dict.fromkeys(chain.from_iterable(rows))
    return Columns(keys, [_Cells(rows, methodcaller("get", key)) for key in keys], "list of dicts")


def open_rows(rows: Sequence[Any]) -> Columns:
    if not rows:
        raise DataError("the list is empty, so it has no columns", remedy="Pass at least one row or path")
    first = rows[0]
    if isinstance(first, Mapping):
        _check_all(rows, (Mapping,), "a dict")
        return open_dict_rows(rows)
    if not isinstance(first, (tuple, list)):
        if isinstance(rows, tuple):
            raise TypeError("a tuple of columns is not a source. Name them in a dict: {'x': x, 'y': y}")
        if hasattr(first, "columns"):
            raise TypeError("a list of tables is not a source. Concatenate them first")
        return open_one_column(rows)

    _check_all(rows, (tuple, list), "a tuple")
    if len(set(map(len, rows))) > 1:
        row = next(row for row, cells in enumerate(rows) if len(cells) != len(first))
        raise DataError(
            f"this row has {len(rows[row])} cells, but the first has {len(first)}",
            place=Place(row=row),
            value=rows[row],
            remedy="If each row is one list cell, pass {'name': rows}",
        )
    positions = range(len(first))
    columns = [_Cells(rows, itemgetter(position)) for position in positions]
    source = Columns(getattr(first, "_fields", positions), columns, "list of tuples")
    source.positional = True
    return source


def _check_all(rows: Sequence[Any], classes: tuple[type, ...], word: str) -> None:
    if not all(issubclass(cls, classes) for cls in set(map(type, rows))):
        row = next(row for row, cells in enumerate(rows) if not isinstance(cells, classes))
        raise DataError(
            f"the first row is {word}, but this one is not",
            place=Place(row=row),
            value=rows[row],
            remedy="Give every row the same form",
        )
