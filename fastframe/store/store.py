"""The store: one record per row for everything of fixed width, beside lists and Python objects.

A shuffled read is bound by cache misses, so a row's fixed-width values lie together, and integers are
narrowed. Values are kept as they were before any fit, so that splits can share one store.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, SupportsIndex, TypeAlias

import numpy as np
import pyarrow as pa

from fastframe import kernels
from fastframe.kernels import Op
from fastframe.parallel import threaded_map
from fastframe.store.lists import Lists
from fastframe.store.objects import Taker

_CACHE_LINE = 64
# A block of converted columns should still be in the cache when it is interleaved, yet be long enough
# that Python's cost for each column does not show.
_BLOCK_BYTES = 8 << 20
_LEAST_BLOCK_ROWS = 4096

_WIDENINGS: dict[tuple[np.dtype, int], Op] = {
    (np.dtype("uint8"), 4): Op.U8_TO_32,
    (np.dtype("uint8"), 8): Op.U8_TO_64,
    (np.dtype("uint16"), 4): Op.U16_TO_32,
    (np.dtype("uint16"), 8): Op.U16_TO_64,
    (np.dtype("int32"), 8): Op.I32_TO_64,
}
_RANGES = {dtype: np.iinfo(dtype) for dtype, _ in _WIDENINGS}


def narrowest(low: int, high: int, dtype: np.dtype) -> np.dtype:
    """The smallest type that holds this range and that the gather can widen to the integer `dtype`."""
    if low >= 0 or dtype.kind == "i":
        for narrow, limits in _RANGES.items():
            if (narrow, dtype.itemsize) in _WIDENINGS and limits.min <= low and high <= limits.max:
                return narrow
    return dtype


def widening(stored: np.dtype, itemsize: int) -> Op:
    return Op.COPY if stored.itemsize == itemsize else _WIDENINGS[stored, itemsize]


@dataclass(frozen=True)
class Lane:
    """Fixed-width values on their way into records."""

    dtype: np.dtype
    width: int
    #: For rows `start` to `stop`: arrays of `dtype` whose widths add up to `width`.
    block: Callable[[int, int], list[np.ndarray]]
    #: Where the values are codes: for each position, the sorted values that codes 1, 2, ... stand for.
    dictionaries: tuple[pa.Array, ...] = ()
    #: Rows at which the source's chunks end. A block that lies within one needs no copy.
    breaks: Sequence[int] = ()

    def as_dtype(self, dtype: np.dtype) -> Lane:
        def block(start: int, stop: int) -> list[np.ndarray]:
            return [values.astype(dtype) for values in self.block(start, stop)]

        return self if dtype == self.dtype else replace(self, dtype=dtype, block=block)


@dataclass(frozen=True)
class Slot:
    """Where a lane lies in each record."""

    offset: int
    dtype: np.dtype
    width: int
    dictionaries: tuple[pa.Array, ...]

    def view(self, records: np.ndarray) -> np.ndarray:
        return records[:, self.offset : self.offset + self.width * self.dtype.itemsize].view(self.dtype)


#: A bare array is a pool: values that rows refer to by position.
Stored: TypeAlias = Lane | Lists | pa.ChunkedArray | np.ndarray


def block_ranges(rows: int, row_bytes: int) -> list[tuple[int, int]]:
    least = min(_LEAST_BLOCK_ROWS, 8 * _BLOCK_BYTES // max(row_bytes, 1))
    step = max(_BLOCK_BYTES // max(row_bytes, 1), least, 1)
    return [(start, min(start + step, rows)) for start in range(0, rows, step)]


def fill_rows(lanes: list[Lane], out: np.ndarray) -> None:
    """Write the lanes side by side into the rows of `out`."""

    def fill_block(span: tuple[int, int]) -> None:
        columns = [column for lane in lanes for column in lane.block(*span)]
        kernels.load().interleave(columns, out[span[0] : span[1]])

    if not out.size:
        return
    ends = next((lane.breaks for lane in lanes if lane.breaks), [len(out)])
    ends = ends if len(ends) * _LEAST_BLOCK_ROWS // 4 <= len(out) else [len(out)]
    spans = [
        (first + start, first + stop)
        for first, end in pairwise([0, *ends])
        for start, stop in block_ranges(end - first, out.nbytes // len(out))
    ]
    threaded_map(fill_block, spans, out.size)


def lay_out(lanes: Mapping[int, Lane]) -> tuple[dict[int, Slot], int]:
    """The slots, and a width of record that crosses as few cache lines as a little padding allows."""
    slots, width = {}, 0
    for key, lane in lanes.items():
        slots[key] = Slot(width, lane.dtype, lane.width, lane.dictionaries)
        width += lane.width * lane.dtype.itemsize
    padding = next((-width % size for size in (64, 32, 16, 8) if -width % size <= width // 8), 0)
    return slots, width + padding


def lane_of(records: np.ndarray, slot: Slot, rows: np.ndarray | None = None) -> Lane:
    """A slot's values in these rows, or in all."""
    values = slot.view(records)

    def block(start: int, stop: int) -> list[np.ndarray]:
        return [values[start:stop] if rows is None else values[rows[start:stop]]]

    return Lane(slot.dtype, slot.width, block, slot.dictionaries)


def aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Zeroed, since padding is pickled and cached with the rest."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


class Store:
    """Owns all its memory, and is never written to once built. Contents are addressed by integer keys."""

    #: Where the memory is a mapped file: gives the same store in another process.
    reopen: Callable[[], Store] | None = None
    #: The mapped store whose lists' values are this one's pools.
    lender: Store | None = None

    def __init__(self, rows: int, contents: Mapping[int, Stored]) -> None:
        self.rows = rows
        self.lists = {key: item for key, item in contents.items() if isinstance(item, Lists)}
        self.objects = {key: item for key, item in contents.items() if isinstance(item, pa.ChunkedArray)}
        self.pools = {key: item for key, item in contents.items() if isinstance(item, np.ndarray)}
        lanes = {key: item for key, item in contents.items() if isinstance(item, Lane)}
        self.slots, width = lay_out(lanes)
        self.records = aligned_zeros((rows, width), np.dtype("uint8"))
        fill_rows(list(lanes.values()), self.records)

    @classmethod
    def laid_out(
        cls,
        records: np.ndarray,
        slots: dict[int, Slot],
        lists: Mapping[int, Lists],
        objects: Mapping[int, pa.ChunkedArray] | None = None,
        pools: Mapping[int, np.ndarray] | None = None,
    ) -> Store:
        store = cls(0, {**lists, **(objects or {}), **(pools or {})})
        store.rows, store.records, store.slots = len(records), records, slots
        return store

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if self.reopen is not None:
            return self.reopen, ()
        if self.lender is None:
            return super().__reduce_ex__(protocol)
        keys = {id(lists.values): key for key, lists in self.lender.lists.items()}
        pools = {key: keys.get(id(pool), pool) for key, pool in self.pools.items()}
        return _borrowing, (
            Store.laid_out(self.records, self.slots, self.lists, self.objects),
            self.lender,
            pools,
        )

    def contents(self, rows: np.ndarray | None) -> dict[int, Stored]:
        """What a store of these rows, or of all, would be made of."""
        contents: dict[int, Stored] = {
            key: lane_of(self.records, slot, rows) for key, slot in self.slots.items()
        }
        for key, lists in self.lists.items():
            contents[key] = lists if rows is None else lists.take(rows)
        for key, cells in self.objects.items():
            contents[key] = cells if rows is None else pa.chunked_array([Taker(cells).array(rows)])
        return contents | self.pools

    def dictionaries(self, key: int) -> tuple[pa.Array, ...]:
        """One for each position that holds codes."""
        if key in self.slots:
            return self.slots[key].dictionaries
        return () if self.lists[key].dictionary is None else (self.lists[key].dictionary,)

    def without_dictionaries(self, keys: Container[int]) -> Store:
        slots = {
            key: replace(one, dictionaries=()) if key in keys else one for key, one in self.slots.items()
        }
        lists = {
            key: replace(one, dictionary=None) if key in keys else one for key, one in self.lists.items()
        }
        return Store.laid_out(self.records, slots, lists, self.objects, self.pools)

    @property
    def nbytes(self) -> int:
        dictionaries = [dictionary for slot in self.slots.values() for dictionary in slot.dictionaries]
        return sum(
            part.nbytes
            for part in (
                self.records,
                *self.lists.values(),
                *self.objects.values(),
                *self.pools.values(),
                *dictionaries,
            )
        )

    def view(self, key: int) -> np.ndarray:
        """A lane's values where they lie, `[rows, width]`."""
        return self.slots[key].view(self.records)

    def blocks(self, key: int, rows: np.ndarray | None) -> Iterator[np.ndarray]:
        """One pass over a lane's values in these rows, or in all of them."""
        values = self.view(key)
        for start, stop in block_ranges(self.rows if rows is None else len(rows), 8 * values.shape[1]):
            yield values[start:stop] if rows is None else values[rows[start:stop]]


def _borrowing(store: Store, lender: Store, pools: Mapping[int, int | np.ndarray]) -> Store:
    """An integer among `pools` is the key of a list of the lender's."""
    store.lender = lender
    store.pools = {
        key: lender.lists[pool].values if isinstance(pool, int) else pool for key, pool in pools.items()
    }
    return store
