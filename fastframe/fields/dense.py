"""A dense tensor, made of parts that lie side by side."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch.utils.data import default_collate

from fastframe.dtypes import TO_NUMPY, name_of, to_tensor
from fastframe.fields.casting import cast, is_missing
from fastframe.fields.form import Columns, Form
from fastframe.fields.tallies import Tallies, Tally
from fastframe.store.lists import Lists
from fastframe.store.plan import Planner
from fastframe.store.readers import DenseReader, Reader
from fastframe.store.slab import Slab
from fastframe.store.store import Lane, Store, Stored


class Part(ABC):
    """Adjacent positions of a dense tensor that come from one field."""

    key: int

    @property
    @abstractmethod
    def width(self) -> int: ...

    @abstractmethod
    def uses(self) -> Iterator[tuple[str, bool]]: ...

    @abstractmethod
    def stored(self, columns: Columns, joined: torch.dtype) -> Stored:
        """Its data, for a tensor of dtype `joined`."""

    def tally(self) -> Tally | None:
        return None

    def fit(self, tallies: Tallies) -> Part:
        return self

    def verify(self, store: Store, joined: torch.dtype) -> None:
        return

    def place(self, planner: Planner, out: int, position: int) -> None:
        planner.copy(self.key, out, position)

    def position_of(self, column: str) -> int | None:
        """Where its lane holds the column's one value for each row."""
        return None

    def may_merge(self, stored: np.ndarray, position: int) -> bool:
        """Whether different ids or times may have become one of these values, from that position."""
        return False


def cast_into(planner: Planner, scratch: int, dtype: torch.dtype, out: int, position: int) -> None:
    """For dtypes that no kernel writes: copy a scratch output into place afterwards, through `dtype`."""
    joined = planner.outputs[out].dtype

    def step(slab: Slab) -> None:
        values = torch.from_numpy(slab.dense[scratch])
        target = to_tensor(slab.dense[out], joined)
        if values.numel():
            target = target.view(len(values), -1)[:, position : position + values.shape[1]]
            slab.finishers.append(lambda: target.copy_(values.to(dtype)))

    planner.steps.append(step)


@dataclass(frozen=True)
class Presence(Part):
    """True where a cell is not missing."""

    key: int
    columns: tuple[str, ...]

    @property
    def width(self) -> int:
        return len(self.columns)

    def uses(self) -> Iterator[tuple[str, bool]]:
        return ((name, False) for name in self.columns)

    def stored(self, columns: Columns, joined: torch.dtype) -> Stored:
        # Where a column is also read as numbers, its gaps are those that the numbers have.
        read = [
            (columns.numbers if name in columns.numbers else columns.natural)[name] for name in self.columns
        ]

        def block(start: int, stop: int) -> list[np.ndarray]:
            return [cast(~is_missing(column[start:stop]), joined) for column in read]

        return Lane(TO_NUMPY[joined], self.width, block)


@dataclass(frozen=True)
class Dense(Form):
    parts: tuple[Part, ...]
    dtype: torch.dtype
    #: A row's shape. `None` is one axis as wide as the parts, which a fit may change.
    cell: tuple[int, ...] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return (sum(part.width for part in self.parts),) if self.cell is None else self.cell

    def uses(self) -> Iterator[tuple[str, bool]]:
        for part in self.parts:
            yield from part.uses()

    def stored(self, columns: Columns) -> Iterator[tuple[int, Stored]]:
        return ((part.key, part.stored(columns, self.dtype)) for part in self.parts)

    def fit(self, tallies: Tallies) -> Form:
        return replace(self, parts=tuple(part.fit(tallies) for part in self.parts))

    def verify(self, store: Store) -> None:
        for part in self.parts:
            part.verify(store, self.dtype)

    def reader(self, planner: Planner, padded: bool) -> Reader:
        out, position = planner.output(self.shape, self.dtype), 0
        for part in self.parts:
            part.place(planner, out, position)
            position += part.width
        return DenseReader(out, self.dtype)

    def collate(self, cells: Sequence[Any]) -> Any:
        return default_collate(list(cells))

    def describe(self) -> str:
        return f"{name_of(self.dtype)} [{', '.join(['batch', *map(str, self.shape)])}]"

    def lengths(self, store: Store) -> np.ndarray | None:
        return np.full(store.rows, next((size for size in self.cell if size != 1), 1)) if self.cell else None

    def sequences(self, store: Store) -> Lists | None:
        if not self.cell or len(self.cell) > 1 or self.dtype.is_floating_point:
            return None
        return Lists((np.arange(store.rows + 1) * self.cell[0],), store.view(self.parts[0].key).flatten())

    def values(self, store: Store, column: str) -> pa.ChunkedArray | None:
        for part in self.parts:
            if (position := part.position_of(column)) is not None:
                stored = store.view(part.key)[:, position].copy()
                if not part.may_merge(stored, position):
                    return pa.chunked_array([pa.array(stored)])
        return None
