"""One store from several that hold the same keys.

Each was narrowed for its own values and coded by its own dictionaries, so the common layout is known only
after the last. Until then they wait in a workspace.
"""

from __future__ import annotations

from collections.abc import Container, Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fastframe.building.workspace import Extent, Workspace
from fastframe.fields.union import Union
from fastframe.store.lists import Lists
from fastframe.store.objects import as_column
from fastframe.store.store import Lane, Slot, Store, narrowest

_INT64 = np.dtype("int64")


@dataclass(frozen=True)
class _Piece:
    #: With no objects and no dictionaries.
    store: Store
    first_row: int
    #: For each list: where its offsets start at each depth, and then where its values do.
    starts: dict[int, list[int]]
    #: For each coded key and position: from the piece's codes to the numbers that its `Union` gave.
    numbers: dict[int, list[np.ndarray]]

    @property
    def nbytes(self) -> int:
        return self.store.nbytes + sum(table.nbytes for tables in self.numbers.values() for table in tables)


def _wider(known: np.dtype | None, dtype: np.dtype) -> np.dtype:
    return dtype if known is None or dtype.itemsize > known.itemsize else known


class Joiner:
    def __init__(self, workspace: Workspace) -> None:
        workspace.clear()
        self._workspace, self._rows = workspace, 0
        #: Held back, since one store alone needs no joining.
        self._only: Store | None = None
        self._pools: dict[int, np.ndarray] | None = None
        self._dtypes: dict[int, np.dtype] = {}
        self._widths: dict[int, int] = {}
        self._cells: dict[int, tuple[int, ...]] = {}
        self._ends: dict[int, list[int]] = {}
        self._unions: dict[int, list[Union]] = {}

    def add(self, store: Store) -> None:
        if self._pools is None:
            self._pools = store.pools
            if self._workspace.is_memory:
                self._only = store
                return
        if any(pool is not self._pools[key] for key, pool in store.pools.items()):
            raise ValueError("packs of different datasets cannot be added; add the datasets first, then pack")
        if self._only is not None:
            self._park(self._only)
            self._only = None
        self._park(store)

    def _park(self, store: Store) -> None:
        coded = {key: found for key in (*store.slots, *store.lists) if (found := store.dictionaries(key))}
        starts = {}
        for key, slot in store.slots.items():
            self._dtypes[key], self._widths[key] = _wider(self._dtypes.get(key), slot.dtype), slot.width
        for key, lists in store.lists.items():
            self._dtypes[key] = _wider(self._dtypes.get(key), lists.values.dtype)
            self._cells[key] = lists.values.shape[1:]
            counts = [*(len(level) - 1 for level in lists.levels), len(lists.values)]
            starts[key] = self._ends.get(key, [0] * len(counts))
            self._ends[key] = [start + count for start, count in zip(starts[key], counts, strict=True)]
        for key, objects in store.objects.items():
            for chunk in objects.chunks:
                self._workspace.keep(key, chunk)
        numbers = {}
        for key, dictionaries in coded.items():
            unions = self._unions.setdefault(key, [Union() for _ in dictionaries])
            numbers[key] = list(map(Union.add, unions, dictionaries))
        bare = Store.laid_out(store.records, store.slots, store.lists).without_dictionaries(coded)
        self._workspace.park(_Piece(bare, self._rows, starts, numbers))
        self._rows += store.rows

    def finish(self, class_keys: Container[int] = ()) -> Store:
        """Under `class_keys` nothing is missing, and codes count from 0."""
        if self._only is not None:
            return self._only
        ranks: dict[int, tuple[np.ndarray, ...]] = {}
        dictionaries: dict[int, tuple[pa.Array, ...]] = {}
        for key, unions in self._unions.items():
            ranks[key], dictionaries[key] = zip(*map(Union.sorted, unions), strict=True)
            needed = narrowest(0, max(map(len, dictionaries[key])) - (key in class_keys), _INT64)
            self._dtypes[key] = _wider(self._dtypes[key], needed)
        whole = self._allocate(dictionaries)
        for piece in self._workspace.unpark():
            tables = {}
            for key in ranks:
                codes = map(np.take, ranks[key], piece.numbers[key])
                tables[key] = [
                    (one[1:] - 1 if key in class_keys else one).astype(self._dtypes[key]) for one in codes
                ]
            self._write_records(whole, piece, tables)
            self._write_lists(whole, piece, tables)
        return whole

    def _allocate(self, dictionaries: dict[int, tuple[pa.Array, ...]]) -> Store:
        lanes = {
            key: Lane(self._dtypes[key], width, lambda start, stop: [], dictionaries.get(key, ()))
            for key, width in self._widths.items()
        }
        empty = Store(0, lanes)
        extents = [Extent((self._rows, empty.records.shape[1]), empty.records.dtype)]
        for key, (*counts, total) in self._ends.items():
            extents += [Extent((count + 1,), _INT64) for count in counts]
            extents.append(Extent((total, *self._cells[key]), self._dtypes[key]))
        arrays = iter(self._workspace.allocate(extents))
        records = next(arrays)
        lists = {
            key: Lists(tuple(next(arrays) for _ in ends[1:]), next(arrays), *dictionaries.get(key, ()))
            for key, ends in self._ends.items()
        }
        objects = {key: as_column(chunks) for key, chunks in self._workspace.kept().items()}
        return Store.laid_out(records, empty.slots, lists, objects, self._pools)

    def _write_records(self, whole: Store, piece: _Piece, tables: dict[int, list[np.ndarray]]) -> None:
        def lane(key: int, slot: Slot) -> Lane:
            values = store.view(key)

            def block(start: int, stop: int) -> list[np.ndarray]:
                if key in tables:
                    return list(map(np.take, tables[key], values[start:stop].T))
                return [values[start:stop].astype(slot.dtype, copy=False)]

            return Lane(slot.dtype, slot.width, block)

        store = converted = piece.store
        if any(key in tables or slot.dtype != store.slots[key].dtype for key, slot in whole.slots.items()):
            converted = Store(store.rows, {key: lane(key, slot) for key, slot in whole.slots.items()})
        self._workspace.write(whole.records[piece.first_row :][: store.rows], converted.records)

    def _write_lists(self, whole: Store, piece: _Piece, tables: dict[int, list[np.ndarray]]) -> None:
        for key, lists in piece.store.lists.items():
            target, starts = whole.lists[key], piece.starts[key]
            for depth, level in enumerate(lists.levels):
                place = target.levels[depth][starts[depth] :][: len(level)]
                self._workspace.write(place, level + starts[depth + 1])
            values = tables[key][0].take(lists.values) if key in tables else lists.values
            self._workspace.write(target.values[starts[-1] :][: len(values)], values)


def join(stores: Iterable[Store]) -> Store:
    joiner = Joiner(Workspace())
    for store in stores:
        joiner.add(store)
    return joiner.finish()
