"""Ids and their one-hot forms, as parts of a dense tensor."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import torch

from fastframe.dtypes import name_of
from fastframe.errors import DataError
from fastframe.fields.blame import Blame
from fastframe.fields.casting import cast
from fastframe.fields.cells import Cells
from fastframe.fields.coding import Coding, is_identity
from fastframe.fields.dense import Part, cast_into
from fastframe.fields.form import Columns
from fastframe.fields.tallies import Tallies, Tally, code_tally
from fastframe.parallel import threaded_map
from fastframe.store.lists import Lists, take_spans
from fastframe.store.plan import Planner
from fastframe.store.slab import Slab
from fastframe.store.store import Lane, Store, Stored, narrowest

MAX_ONE_HOT = 1_000_000

_INT64 = np.dtype("int64")


def narrow_codes(codings: tuple[Coding, ...], dictionaries: list[pa.Array | None]) -> np.dtype:
    pairs = zip(codings, dictionaries, strict=True)
    return narrowest(
        0, max(coding.cardinality if known is None else len(known) for coding, known in pairs), _INT64
    )


def coded_lists(coding: Coding, cells: Cells, refittable: bool) -> tuple[np.ndarray, pa.Array | None]:
    with Blame(coding.column, cells.row_of):
        codes, dictionary = coding.codes(cells.values, refittable)
    return codes.astype(narrow_codes((coding,), [dictionary])), dictionary


def _require_narrow(coding: Coding) -> None:
    if coding.cardinality > MAX_ONE_HOT:
        raise DataError(
            f"one_hot would be {coding.cardinality:,} wide, and the limit is {MAX_ONE_HOT:,}",
            column=coding.column,
            remedy="Use ids with an embedding, or min_count= or buckets=",
        )


def _set_ones(target: np.ndarray, dtype: torch.dtype, rows: np.ndarray, positions: np.ndarray) -> None:
    target[:] = 0
    target[rows, positions] = cast(np.ones(1), dtype)[0]


@dataclass(frozen=True)
class Ids(Part):
    """One id from each column, or with `one_hot` a run of positions from each."""

    key: int
    codings: tuple[Coding, ...]
    one_hot: bool = False

    @property
    def width(self) -> int:
        return sum(coding.cardinality for coding in self.codings) if self.one_hot else len(self.codings)

    def uses(self) -> Iterator[tuple[str, bool]]:
        return ((coding.column, False) for coding in self.codings)

    def position_of(self, column: str) -> int | None:
        return next((at for at, coding in enumerate(self.codings) if coding.column == column), None)

    def may_merge(self, stored: np.ndarray, position: int) -> bool:
        return self.codings[position].buckets is not None

    def stored(self, columns: Columns, joined: torch.dtype) -> Stored:
        def encode(coding: Coding) -> tuple[np.ndarray, pa.Array | None]:
            cells = columns.few_cells(coding.column)
            if cells is not None and (ids := coding.few_ids(cells)) is not None:
                return ids, None
            with Blame(coding.column):
                return coding.codes(columns.natural[coding.column], columns.refittable)

        codes, dictionaries = map(
            list, zip(*threaded_map(encode, self.codings, columns.rows * len(self.codings)), strict=True)
        )
        dtype = narrow_codes(self.codings, dictionaries) if columns.refittable else _INT64
        return Lane(
            dtype,
            len(codes),
            lambda start, stop: [column[start:stop].astype(dtype, copy=False) for column in codes],
            tuple(dictionary for dictionary in dictionaries if dictionary is not None),
        )

    def tally(self) -> Tally | None:
        return code_tally(self.key, self.codings)

    def fit(self, tallies: Tallies) -> Part:
        return replace(self, codings=tallies[self.key].fitted()) if self.key in tallies else self

    def verify(self, store: Store, joined: torch.dtype) -> None:
        for coding in self.codings:
            if self.one_hot:
                _require_narrow(coding)
            elif joined.is_floating_point and coding.cardinality - 1 > 2 / torch.finfo(joined).eps:
                problem = f"{name_of(joined)} cannot tell {coding.cardinality:,} ids apart"
                raise DataError(problem, column=coding.column, remedy="Give the ids a tensor of their own")

    def _place_ids(self, planner: Planner, out: int, position: int) -> None:
        planner.copy(self.key, out, position)
        tables = list(map(Coding.table, self.codings, planner.store.slots[self.key].dictionaries))
        if not all(map(is_identity, tables)) or planner.outputs[out].dtype.is_floating_point:
            planner.remap(out, position, tables)

    def place(self, planner: Planner, out: int, position: int) -> None:
        joined, slot = planner.outputs[out].dtype, planner.store.slots[self.key]
        # The kernel writes floats only by looking them up.
        in_table = joined in (torch.float32, torch.float64) and bool(slot.dictionaries)
        if not self.one_hot and (joined is torch.int64 or in_table):
            self._place_ids(planner, out, position)
            return
        scratch = planner.output((len(self.codings),), torch.int64, scratch=True)
        self._place_ids(planner, scratch, 0)
        if not self.one_hot:
            cast_into(planner, scratch, joined, out, position)
            return
        starts, width = np.cumsum([0, *(coding.cardinality for coding in self.codings[:-1])]), self.width

        def step(slab: Slab) -> None:
            ids, target = slab.dense[scratch], slab.dense[out][:, position : position + width]
            slab.finishers.append(
                lambda: _set_ones(target, joined, np.arange(len(ids))[:, None], ids + starts)
            )

        planner.steps.append(step)


@dataclass(frozen=True)
class MultiHot(Part):
    """A one at each id in a cell's list."""

    key: int
    coding: Coding

    @property
    def width(self) -> int:
        return self.coding.cardinality

    def uses(self) -> Iterator[tuple[str, bool]]:
        yield self.coding.column, False

    def stored(self, columns: Columns, joined: torch.dtype) -> Stored:
        with Blame(self.coding.column):
            cells = Cells(self.coding.listed(columns.natural[self.coding.column]))
            cells.require_lists()
        codes, dictionary = coded_lists(self.coding, cells, columns.refittable)
        return Lists(cells.flat_levels(), codes, dictionary)

    def tally(self) -> Tally | None:
        return code_tally(self.key, [self.coding])

    def fit(self, tallies: Tallies) -> Part:
        return replace(self, coding=tallies[self.key].fitted()[0]) if self.key in tallies else self

    def verify(self, store: Store, joined: torch.dtype) -> None:
        _require_narrow(self.coding)

    def place(self, planner: Planner, out: int, position: int) -> None:
        lists, joined, width = planner.store.lists[self.key], planner.outputs[out].dtype, self.width
        table = None if lists.dictionary is None else self.coding.table(lists.dictionary)

        def step(slab: Slab) -> None:
            _, starts, counts = lists.spans(slab.rows)
            codes = take_spans(lists.values, starts, counts)
            target = slab.dense[out][:, position : position + width]
            _set_ones(
                target,
                joined,
                np.arange(len(counts)).repeat(counts),
                codes if table is None else table[codes],
            )

        planner.steps.append(step)
