"""Cells of uneven length: a `Ragged`, a padded tensor, or the mask of that padding."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch.utils.data import default_collate

from fastframe import ragged
from fastframe.dtypes import TO_NUMPY, name_of
from fastframe.errors import DataError, Place
from fastframe.fields.blame import Blame
from fastframe.fields.casting import to_numpy
from fastframe.fields.cells import Cells, Shape, uneven_axis
from fastframe.fields.coding import Coding, is_identity
from fastframe.fields.form import Columns, Form
from fastframe.fields.ids import coded_lists
from fastframe.fields.kinds import NUMERIC, kind_of, leaf_type, value_kind
from fastframe.fields.list_text import parse_lists
from fastframe.fields.numbers import narrowed
from fastframe.fields.tallies import Tallies, Tally, code_tally
from fastframe.parallel import threaded_map
from fastframe.sources import cells_to_arrow
from fastframe.store.lists import Lists
from fastframe.store.plan import Planner
from fastframe.store.readers import ListReader, Padding, Reader
from fastframe.store.store import Store, Stored

_BLOCK_VALUES = 1 << 18


def _refuse_objects(column: pa.ChunkedArray) -> None:
    """Blames the first cell that is no list of numbers by itself."""
    for row, cell in enumerate(scalar.as_py() for scalar in column):
        alone = cells_to_arrow([cell], "").type
        if cell is not None and (kind_of(alone) != "list" or kind_of(leaf_type(alone)) not in NUMERIC):
            problem = "this is not a list of numbers"
            raise DataError(problem, place=Place(row=row), value=cell, remedy="Correct the value")
    raise DataError("the lists differ in depth, or no one type holds their numbers", remedy="Make them alike")


def sequence_cells(column: pa.ChunkedArray, name: str, coding: Coding | None) -> Cells:
    with Blame(name):
        if coding is not None:
            column = coding.listed(column)
        elif value_kind(column.type) == "text":
            column = parse_lists(column, name)
        elif kind_of(column.type) == "other":
            _refuse_objects(column)
        cells = Cells(column)
        cells.require_lists()
    return cells


def copy_values(values: pa.ChunkedArray, dtype: torch.dtype, exact: bool) -> np.ndarray:
    """A new array, converted in blocks so that no second copy is held."""
    out = np.empty(len(values), TO_NUMPY[dtype])

    def convert(start: int) -> None:
        with Blame(None, start.__add__):
            out[start : start + _BLOCK_VALUES] = to_numpy(
                values.slice(start, _BLOCK_VALUES), dtype, exact=exact
            )

    threaded_map(convert, range(0, len(values), _BLOCK_VALUES), len(values))
    return out


@dataclass(frozen=True)
class Uneven(Form):
    key: int
    column: str
    #: The cell's shape in a batch.
    shape: Shape
    dtype: torch.dtype
    #: Where the values are ids.
    coding: Coding | None = None
    exact: bool = False
    flatten: bool = False
    max_length: int | None = None
    pad: float | None = None
    left: bool = False
    multiple_of: int = 1

    def uses(self) -> Iterator[tuple[str, bool]]:
        yield self.column, False

    def stored(self, columns: Columns) -> Iterator[tuple[int, Stored]]:
        yield (
            self.key,
            self.pack(
                sequence_cells(columns.natural[self.column], self.column, self.coding), columns.refittable
            ),
        )

    def pack(self, cells: Cells, refittable: bool) -> Lists:
        dictionary = None
        if not self.flatten:
            with Blame(self.column):
                cells.require(self.shape)
        if self.coding is not None:
            values, dictionary = coded_lists(self.coding, cells, refittable)
            values = values.astype(TO_NUMPY[self.dtype]) if values.itemsize > self.dtype.itemsize else values
        else:
            with Blame(self.column, cells.row_of):
                values = copy_values(cells.values, narrowed([cells.values], self.dtype), self.exact)
        lists = Lists(cells.flat_levels(), values) if self.flatten else cells.lists(self.shape, values)
        lists = replace(lists, dictionary=dictionary)
        too_long = self.max_length is not None and np.diff(lists.levels[0]).max(initial=0) > self.max_length
        return lists.take(np.arange(cells.rows), self.max_length) if too_long else lists

    def tally(self) -> Tally | None:
        return None if self.coding is None else code_tally(self.key, [self.coding])

    def fit(self, tallies: Tallies) -> Form:
        return replace(self, coding=tallies[self.key].fitted()[0]) if self.key in tallies else self

    def reader(self, planner: Planner, padded: bool) -> Reader:
        lists, table, padding = planner.store.lists[self.key], None, None
        if self.coding is not None and lists.dictionary is not None:
            table = self.coding.table(lists.dictionary)
            table = None if is_identity(table) else table
        if padded and self.pad is not None:
            written = self.pad
            if table is not None:
                # The kernel pads with one more code, which the table turns into the value.
                written, table = len(table), np.append(table, int(self.pad))
            padding = Padding(self.pad, self.left, self.multiple_of).writing(written, self.dtype)
        return planner.lists(ListReader(lists, self.dtype, uneven_axis(self.shape), padding, table))

    def collate(self, cells: Sequence[Any]) -> Any:
        # A subclass or a transform may have made something else of the cells.
        tensors = [cell for cell in cells if isinstance(cell, torch.Tensor)]
        if not isinstance(cells[0], (torch.Tensor, ragged.Ragged)) or any(
            cell.dim() != len(self.shape) for cell in tensors
        ):
            return default_collate(list(cells))
        batch = ragged.from_cells(cells, self.shape.count(None), uneven_axis(self.shape))
        return batch if self.pad is None else ragged.pad(batch, self.pad, self.left, self.multiple_of)

    def describe(self) -> str:
        sizes = [
            str(size) if size is not None else "any" if self.pad is None else "longest" for size in self.shape
        ]
        return (
            f"{'Ragged ' if self.pad is None else ''}{name_of(self.dtype)} [{', '.join(['batch', *sizes])}]"
        )

    def lengths(self, store: Store) -> np.ndarray | None:
        return -(-np.diff(store.lists[self.key].levels[0]) // self.multiple_of) * self.multiple_of

    def sequences(self, store: Store) -> Lists | None:
        if self.shape != (None,):
            return None
        lists = store.lists[self.key]
        if self.coding is not None and lists.dictionary is not None:
            return Lists(
                lists.levels, self.coding.table(lists.dictionary).astype(np.int32).take(lists.values)
            )
        # A column of empty lists has no type of its own.
        return lists if not self.dtype.is_floating_point or not len(lists.values) else None


@dataclass(frozen=True)
class PaddingMask(Form):
    """True at the positions of `sequence`, along its uneven axes, that are not padding."""

    key: int
    sequence: Uneven

    @property
    def _ones(self) -> Uneven:
        shape = (None,) * self.sequence.shape.count(None)
        return replace(self.sequence, key=self.key, shape=shape, dtype=torch.bool, coding=None, pad=False)

    def uses(self) -> Iterator[tuple[str, bool]]:
        return self.sequence.uses()

    def stored(self, columns: Columns) -> Iterator[tuple[int, Stored]]:
        """Only the lengths are kept, with values of no width."""
        sequence = self.sequence
        cells = sequence_cells(columns.natural[sequence.column], sequence.column, sequence.coding)
        if sequence.flatten:
            levels = cells.flat_levels()
        else:
            with Blame(sequence.column):
                cells.require(sequence.shape)
            levels = cells.levels(sequence.shape)
        lists = Lists(levels, np.empty((levels[-1][-1], 0), bool))
        yield self.key, lists.take(np.arange(cells.rows), sequence.max_length)

    def reader(self, planner: Planner, padded: bool) -> Reader:
        lists = planner.store.lists[self.key]
        ends = lists.levels[0]
        for level in lists.levels[1:]:
            ends = level[ends]
        ones = np.ones(np.diff(ends).max(initial=0), bool)
        padding = Padding(False, self.sequence.left, self.sequence.multiple_of) if padded else None
        return planner.lists(ListReader(Lists(lists.levels, ones), torch.bool, padding=padding, repeats=True))

    def collate(self, cells: Sequence[Any]) -> Any:
        return self._ones.collate(cells)

    def describe(self) -> str:
        return self._ones.describe()

    def lengths(self, store: Store) -> np.ndarray | None:
        return self._ones.lengths(store)
