"""One store from pieces that hold the same keys.

Each piece is narrowed for its own values and coded by its own dictionaries, so the common layout is known
only after the last. Records are written one after another in the hope that it is theirs. Those for which it
is not are then rewritten where they lie, last first, since a layout only ever widens.
"""

from __future__ import annotations

import functools
from collections.abc import Container, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from fastframe.building.workspace import Extent, Workspace
from fastframe.fields.coding import is_identity
from fastframe.fields.union import Union
from fastframe.store.lists import Lists
from fastframe.store.objects import as_column
from fastframe.store.store import Lane, Slot, Store, Stored, fill_rows, lane_of, lay_out, narrowest

_INT64 = np.dtype("int64")


@dataclass(frozen=True)
class _Records:
    first_row: int
    first_byte: int
    shape: tuple[int, int]
    slots: dict[int, Slot]
    #: For each coded key and position: from the piece's codes to the numbers that its `Union` gave.
    numbers: dict[int, list[np.ndarray]]

    @property
    def nbytes(self) -> int:
        return sum(table.nbytes for tables in self.numbers.values() for table in tables)


@dataclass(frozen=True)
class _Piece:
    records: _Records
    lists: dict[int, Lists]
    #: For each list: where its offsets start at each depth, and then where its values do.
    starts: dict[int, list[int]]
    objects: dict[int, list[pa.Array]]

    @property
    def nbytes(self) -> int:
        chunks = (chunk for chunks in self.objects.values() for chunk in chunks)
        return self.records.nbytes + sum(part.nbytes for part in (*self.lists.values(), *chunks))


def _recoded(lane: Lane, tables: list[np.ndarray]) -> Lane:
    def block(start: int, stop: int) -> list[np.ndarray]:
        return list(map(np.take, tables, lane.block(start, stop)[0].T))

    return Lane(tables[0].dtype, lane.width, block)


class Joiner:
    def __init__(self, workspace: Workspace) -> None:
        workspace.clear()
        self._workspace, self._rows, self._bytes, self._pieces = workspace, 0, 0, 0
        self._pools: dict[int, np.ndarray] = {}
        self._dtypes: dict[int, np.dtype] = {}
        self._widths: dict[int, int] = {}
        self._cells: dict[int, tuple[int, ...]] = {}
        self._ends: dict[int, list[int]] = {}
        self._unions: dict[int, list[Union]] = {}
        self._ranks: dict[int, tuple[np.ndarray, ...]] = {}

    def _widen(self, key: int, dtype: np.dtype) -> np.dtype:
        if dtype.itemsize > self._dtypes.setdefault(key, dtype).itemsize:
            self._dtypes[key] = dtype
        return self._dtypes[key]

    def add(self, rows: int, contents: Mapping[int, Stored]) -> None:
        lanes, lists, starts, objects, numbers = {}, {}, {}, {}, {}
        for key, item in contents.items():
            dictionaries: tuple[pa.Array, ...] = ()
            if isinstance(item, Lane):
                lanes[key] = replace(item.as_dtype(self._widen(key, item.dtype)), dictionaries=())
                dictionaries, self._widths[key] = item.dictionaries, item.width
            elif isinstance(item, Lists):
                lists[key], starts[key] = replace(item, dictionary=None), self._extend(key, item)
                dictionaries = () if item.dictionary is None else (item.dictionary,)
            elif isinstance(item, pa.ChunkedArray):
                objects[key] = item.chunks
            elif self._pools.setdefault(key, item) is not item:
                raise ValueError("packs of different datasets cannot be added; add the datasets, then pack")
            if dictionaries:
                unions = self._unions.setdefault(key, [Union() for _ in dictionaries])
                numbers[key] = list(map(Union.add, unions, dictionaries))
        slots, width = lay_out(lanes)
        records = _Records(self._rows, self._bytes, (rows, width), slots, numbers)
        self._workspace.fill_records(
            self._bytes, records.shape, functools.partial(fill_rows, [*lanes.values()])
        )
        self._workspace.park(_Piece(records, lists, starts, objects))
        self._rows, self._bytes, self._pieces = (
            self._rows + rows,
            self._bytes + rows * width,
            self._pieces + 1,
        )

    def _extend(self, key: int, lists: Lists) -> list[int]:
        self._widen(key, lists.values.dtype)
        self._cells[key] = lists.values.shape[1:]
        counts = [*(len(level) - 1 for level in lists.levels), len(lists.values)]
        starts = self._ends.get(key, [0] * len(counts))
        self._ends[key] = [start + count for start, count in zip(starts, counts, strict=True)]
        return starts

    def finish(self, class_keys: Container[int] = ()) -> Store:
        """Under `class_keys` nothing is missing, and codes count from 0."""
        workspace, dictionaries = self._workspace, {}
        for key, unions in self._unions.items():
            self._ranks[key], dictionaries[key] = zip(*map(Union.sorted, unions), strict=True)
            highest = max(map(len, dictionaries[key])) - (key in class_keys)
            if highest > np.iinfo(self._dtypes[key]).max:
                self._dtypes[key] = narrowest(0, highest, _INT64)
        slots, width = lay_out(
            {
                key: Lane(self._dtypes[key], size, lambda start, stop: [], dictionaries.get(key, ()))
                for key, size in self._widths.items()
            }
        )
        # The lists of a lone piece are the whole already.
        is_lone = self._pieces == 1 and workspace.is_memory
        records, *arrays = workspace.allocate((self._rows, width), [] if is_lone else self._extents())
        lists = {} if is_lone else self._empty_lists(arrays)
        for piece in workspace.unpark():
            tables = self._tables(piece.records, class_keys)
            self._rewrite(piece.records, slots, width, tables)
            for key, own in piece.lists.items():
                if is_lone:
                    lists[key] = own
                else:
                    self._write_lists(lists[key], own, piece.starts[key], tables.get(key))
            for key, chunks in piece.objects.items():
                for chunk in reversed(chunks):
                    workspace.keep(key, chunk)
        lists = {key: replace(one, dictionary=dictionaries.get(key, [None])[0]) for key, one in lists.items()}
        objects = {key: as_column(chunks) for key, chunks in workspace.kept().items()}
        return Store.laid_out(records, slots, lists, objects, self._pools)

    def _extents(self) -> list[Extent]:
        extents = []
        for key, (*counts, total) in self._ends.items():
            extents += [Extent((count + 1,), _INT64) for count in counts]
            extents.append(Extent((total, *self._cells[key]), self._dtypes[key]))
        return extents

    def _empty_lists(self, arrays: list[np.ndarray]) -> dict[int, Lists]:
        rest = iter(arrays)
        return {
            key: Lists(tuple(next(rest) for _ in ends[1:]), next(rest)) for key, ends in self._ends.items()
        }

    def _tables(self, records: _Records, class_keys: Container[int]) -> dict[int, list[np.ndarray]]:
        """From a piece's codes to the whole's, for each key where they differ."""
        tables = {}
        for key, ranks in self._ranks.items():
            codes = [
                one[1:] - 1 if key in class_keys else one for one in map(np.take, ranks, records.numbers[key])
            ]
            if not all(map(is_identity, codes)):
                tables[key] = [one.astype(self._dtypes[key]) for one in codes]
        return tables

    def _rewrite(
        self, old: _Records, slots: dict[int, Slot], width: int, tables: dict[int, list[np.ndarray]]
    ) -> None:
        is_same = all(key not in tables and slot.dtype == old.slots[key].dtype for key, slot in slots.items())
        if is_same and old.first_byte == old.first_row * width:
            return
        records, lanes = self._workspace.read_records(old.first_byte, old.shape), []
        for key, slot in slots.items():
            lane = lane_of(records, old.slots[key])
            lanes.append(_recoded(lane, tables[key]) if key in tables else lane.as_dtype(slot.dtype))
        self._workspace.fill_records(
            old.first_row * width, (len(records), width), functools.partial(fill_rows, lanes)
        )

    def _write_lists(
        self, whole: Lists, own: Lists, starts: list[int], tables: list[np.ndarray] | None
    ) -> None:
        for depth, level in enumerate(own.levels):
            self._workspace.write(
                whole.levels[depth][starts[depth] :][: len(level)], level + starts[depth + 1]
            )
        values = own.values if tables is None else tables[0].take(own.values)
        self._workspace.write(whole.values[starts[-1] :][: len(values)], values)
