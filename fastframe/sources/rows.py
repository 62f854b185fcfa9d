"""Lists of rows: dicts, tuples, or the cells of one column."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from operator import itemgetter, methodcaller
from typing import Any

import pyarrow as pa

from fastframe.errors import DataError, Place
from fastframe.sources.base import Source
from fastframe.sources.cells import SCALAR_TYPES, cells_to_arrow, struct_child
from fastframe.sources.columns import open_one_column
from fastframe.sources.leaves import Leaf, LeafSource, make_leaf
from fastframe.sources.limits import MAX_GAPS_PER_VALUE, MAX_STRUCT_KEYS
from fastframe.sources.values import leaf_keys


class Rows(LeafSource):
    """`keys` pick each column's cells out of a row. Nothing is picked until it is read."""

    def __init__(
        self, rows: Sequence[Any], keys: Sequence[Any], names: Sequence[Any], description: str
    ) -> None:
        self._rows, self._keys = rows, keys
        self._are_dicts = isinstance(rows[0], Mapping) if rows else True
        super().__init__(self._find_leaves(names), description)

    def _find_leaves(self, names: Sequence[Any]) -> Iterator[Leaf]:
        for position, (name, key) in enumerate(zip(names, self._keys, strict=True)):
            first = self._rows[0].get(key) if self._are_dicts else self._rows[0][key]
            if type(first) in SCALAR_TYPES and first == first:
                yield Leaf(str(name), position, ())
            else:
                yield from (
                    make_leaf(name, position, keys)
                    for keys in leaf_keys(_Cells(self._rows, self._picker(key)))
                )

    def hold(self) -> None:
        self._rows = list(self._rows)

    def _picker(self, key: Any) -> Callable[[Any], Any]:
        return methodcaller("get", key) if self._are_dicts else itemgetter(key)

    def _table(self, leaves: list[Leaf]) -> pa.Table:
        columns = []
        for leaf, cells in zip(
            leaves, self._pick([self._keys[leaf.position] for leaf in leaves]), strict=True
        ):
            for key in leaf.keys:
                cells = struct_child(cells, key)
            columns.append(cells_to_arrow(cells, leaf.name))
        try:
            return pa.Table.from_arrays(columns, [leaf.name for leaf in leaves])
        except UnicodeEncodeError as error:
            raise DataError(
                "the column's name is not valid Unicode", column=error.object, remedy="Rename the column"
            ) from None

    def _pick(self, keys: list[Any]) -> Iterator[list[Any]]:
        """Each key's cells. Going through the rows once, and not once a column, keeps them in the cache."""
        rows = self._rows
        # A subclass may make up a value for a key that it lacks.
        if len(keys) > 1 and (not self._are_dicts or set(map(type, rows)) == {dict}):
            with suppress(KeyError):
                cells = list(chain.from_iterable(map(itemgetter(*keys), rows)))
                return (cells[at :: len(keys)] for at in range(len(keys)))
        return (list(map(self._picker(key), rows)) for key in keys)


class _Cells:
    """One column of the rows, picked out only when it is iterated."""

    def __init__(self, rows: Sequence[Any], pick: Callable[[Any], Any]) -> None:
        self._rows = rows
        self._pick = pick

    def __iter__(self) -> Iterator[Any]:
        return map(self._pick, self._rows)


def open_dict_rows(rows: Sequence[Mapping[Any, Any]]) -> Rows:
    keys = list(rows[0] if rows else ())
    if len(rows) > 1 and len(set().union(*rows)) > len(keys):
        keys = list(dict.fromkeys(chain.from_iterable(rows)))
        if len(keys) > MAX_STRUCT_KEYS:
            check_gaps(len(keys), len(rows), sum(map(len, rows)))
    return Rows(rows, keys, keys, "list of dicts")


def check_gaps(keys: int, rows: int, values: int) -> None:
    """For rows with more than `MAX_STRUCT_KEYS` keys."""
    if keys * rows > MAX_GAPS_PER_VALUE * values:
        raise DataError(
            f"the rows have {keys:,} different keys, and few of them in common",
            remedy="Give every row the same keys: hold such names and their values in two lists",
        )


def open_rows(rows: Sequence[Any]) -> Source:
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
    source = Rows(rows, positions, getattr(first, "_fields", positions), "list of tuples")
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
