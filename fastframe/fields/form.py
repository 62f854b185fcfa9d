"""What every form does, and the two that need no conversion."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch.utils.data import default_collate

from fastframe import compute as pc
from fastframe.fields.casting import to_numpy
from fastframe.fields.kinds import decoded, kind_of
from fastframe.fields.tallies import Tallies, Tally
from fastframe.store.lists import Lists
from fastframe.store.objects import Taker, owned
from fastframe.store.plan import Planner
from fastframe.store.readers import GroupReader, ObjectReader, Reader
from fastframe.store.store import Store, Stored


@dataclass(frozen=True)
class Columns:
    """What was read from a source."""

    rows: int
    natural: Mapping[str, pa.ChunkedArray]
    #: A CSV's `007` is text in `natural` and a number here, so a column may be in both.
    numbers: Mapping[str, pa.ChunkedArray]
    #: False where the store serves one batch, so that it can hold finished ids.
    refittable: bool = True

    def few_cells(self, name: str) -> list[Any] | None:
        """The column as Python cells, where a few rows were served that way."""
        return None

    def few_numbers(self, names: Sequence[str]) -> pa.ChunkedArray | None:
        """The columns' values in one array, row after row, where a few rows of plain numbers were served."""
        return None


class Form(ABC):
    """One node of a batch. Forms are immutable; `key` attributes name their data in the store."""

    @abstractmethod
    def uses(self) -> Iterator[tuple[str, bool]]:
        """Each column that it reads, and whether as numbers."""

    @abstractmethod
    def stored(self, columns: Columns) -> Iterator[tuple[int, Stored]]:
        """Its data, by key."""

    def tally(self) -> Tally | None:
        """What gathers its statistics or vocabulary, if it has any of its own."""
        return None

    def fit(self, tallies: Tallies) -> Form:
        """The form with the statistics and vocabularies that the tallies gathered."""
        return self

    def verify(self, store: Store) -> None:
        """Raise if the fit cannot be applied to some stored row."""
        return

    @abstractmethod
    def reader(self, planner: Planner, padded: bool) -> Reader:
        """How to gather it. Without `padded`, sequences come as they are."""

    @abstractmethod
    def collate(self, cells: Sequence[Any]) -> Any:
        """Its part of a batch, from its part of each row."""

    @abstractmethod
    def describe(self) -> str:
        """Its dtype and shape in a batch."""

    def lengths(self, store: Store) -> np.ndarray | None:
        """Each row's length as it counts towards a batch's width, if its cells have one."""
        return None

    def sequences(self, store: Store) -> Lists | None:
        """Each row's values as they come in a batch, if its cells are flat lists of integers."""
        return None

    def values(self, store: Store, column: str) -> pa.ChunkedArray | None:
        """Something that tells the column's values apart, if it stores one such for each row."""
        return None

    def leaves(self, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Form]]:
        """Each form that is not a group, with the keys and positions that lead to it."""
        yield path, self


@dataclass(frozen=True)
class Objects(Form):
    """A Python list."""

    key: int
    column: str

    def uses(self) -> Iterator[tuple[str, bool]]:
        yield self.column, False

    def stored(self, columns: Columns) -> Iterator[tuple[int, Stored]]:
        yield self.key, owned(columns.natural[self.column])

    def reader(self, planner: Planner, padded: bool) -> Reader:
        return ObjectReader(Taker(planner.store.objects[self.key]))

    def collate(self, cells: Sequence[Any]) -> Any:
        return list(cells)

    def describe(self) -> str:
        return "list"

    def lengths(self, store: Store) -> np.ndarray | None:
        cells = decoded(store.objects[self.key])
        measure = {"text": pc.utf8_length, "bytes": pc.binary_length, "list": pc.list_value_length}.get(
            kind_of(cells.type)
        )
        return None if measure is None else to_numpy(measure(cells), torch.int64, fill=0)

    def values(self, store: Store, column: str) -> pa.ChunkedArray | None:
        return store.objects[self.key] if column == self.column else None


@dataclass(frozen=True)
class Group(Form):
    """A tuple, or with `keys` a dict."""

    children: tuple[Form, ...]
    keys: tuple[Any, ...] | None = None

    def _items(self) -> Iterator[tuple[Any, Form]]:
        return zip(self.keys or range(len(self.children)), self.children, strict=True)

    def uses(self) -> Iterator[tuple[str, bool]]:
        for child in self.children:
            yield from child.uses()

    def stored(self, columns: Columns) -> Iterator[tuple[int, Stored]]:
        for child in self.children:
            yield from child.stored(columns)

    def fit(self, tallies: Tallies) -> Form:
        return replace(self, children=tuple(child.fit(tallies) for child in self.children))

    def verify(self, store: Store) -> None:
        for child in self.children:
            child.verify(store)

    def reader(self, planner: Planner, padded: bool) -> Reader:
        return GroupReader([child.reader(planner, padded) for child in self.children], self.keys)

    def collate(self, cells: Sequence[Any]) -> Any:
        """Rows may have lost or gained keys, as `Trainer` and subclasses make them."""
        first = cells[0]
        if self.keys is not None and isinstance(first, Mapping):
            forms = dict(self._items())
            parts = {key: [cell[key] for cell in cells] for key in first}
            return {
                key: forms[key].collate(part) if key in forms else default_collate(part)
                for key, part in parts.items()
            }
        if self.keys is None and type(first) in (tuple, list) and len(first) >= len(self.children):
            parts_in_order = list(zip(*cells, strict=True))
            known = [child.collate(part) for child, part in zip(self.children, parts_in_order, strict=False)]
            return (*known, *(default_collate(list(part)) for part in parts_in_order[len(known) :]))
        return default_collate(list(cells))

    def describe(self) -> str:
        return "tuple" if self.keys is None else "dict"

    def leaves(self, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Form]]:
        for key, child in self._items():
            yield from child.leaves((*path, key))
