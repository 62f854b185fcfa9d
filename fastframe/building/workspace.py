"""Where a store grows: its records in their final place, and the rest of each piece until the end."""

from __future__ import annotations

import contextlib
import mmap
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastframe.machine import available_memory
from fastframe.sizes import spell_size
from fastframe.store.store import aligned_zeros

# Asking the system costs more than a small table does.
_ALWAYS_AVAILABLE = 32 << 20
_HUGE_PAGE = 2 << 20
_BYTE = np.dtype("uint8")


class Extent(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype


def _grown(memory: np.ndarray | mmap.mmap, used: int, size: int) -> np.ndarray | mmap.mmap:
    """Pages that are not yet written cost nothing, and Linux moves the others without a copy."""
    if not used:
        return aligned_zeros((size,), _BYTE)
    size += size // 4
    size += -size % _HUGE_PAGE
    try:
        if isinstance(memory, mmap.mmap) and sys.platform == "linux":
            with contextlib.suppress(BufferError):
                memory.resize(size)
                return memory
        larger = mmap.mmap(-1, size) if sys.platform == "win32" else mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"there is no memory for {spell_size(size)} of records") from error
    with contextlib.suppress(AttributeError, OSError):
        larger.madvise(mmap.MADV_HUGEPAGE)
    np.frombuffer(larger, _BYTE, used)[:] = np.frombuffer(memory, _BYTE, used)
    return larger


class Workspace:
    """In memory, using at most `share` of what is available. The cache has one on disk."""

    is_memory = True

    def __init__(self, share: float | None = None) -> None:
        self._share = share
        self.clear()

    def clear(self) -> None:
        self._parked: list[Any] = []
        self.chunks: dict[int, list[Any]] = {}
        self._used, self._limit = 0, 0.0
        self._records: np.ndarray | mmap.mmap = np.empty(0, _BYTE)
        self._records_end = 0

    def _count(self, size: int) -> None:
        self._used += size
        if self._share is not None and self._used > _ALWAYS_AVAILABLE:
            self._limit = self._limit or self._share * (available_memory() + self._used)
            if self._used > self._limit:
                raise MemoryError(
                    f"the dataset needs more than the {spell_size(self._limit)} of memory that is available. "
                    "Give cache= a folder on a disk with room for it, or use ff.Stream"
                )

    def _records_at(self, start: int, shape: tuple[int, int]) -> np.ndarray:
        return np.frombuffer(self._records, _BYTE, shape[0] * shape[1], start).reshape(shape)

    def _reserve_records(self, size: int) -> None:
        self._count(max(size - self._records_end, 0))
        if size > len(self._records):
            self._records = _grown(self._records, self._records_end, size)
        self._records_end = max(self._records_end, size)

    def fill_records(self, start: int, shape: tuple[int, int], fill: Callable[[np.ndarray], None]) -> None:
        """Have `fill` write the records that begin at this byte."""
        self._reserve_records(start + shape[0] * shape[1])
        fill(self._records_at(start, shape))

    def read_records(self, start: int, shape: tuple[int, int]) -> np.ndarray:
        """A copy."""
        return self._records_at(start, shape).copy()

    def park(self, piece: Any) -> None:
        self._count(piece.nbytes)
        self._parked.append(piece)

    def unpark(self) -> Iterator[Any]:
        """Last first, so that each one's room is given back as the whole grows."""
        while self._parked:
            yield self._parked.pop()

    def keep(self, key: int, chunk: pa.Array) -> None:
        """Hold a chunk of a column of objects. It comes before those kept so far."""
        self.chunks.setdefault(key, []).insert(0, chunk)

    def kept(self) -> dict[int, list[pa.Array]]:
        return self.chunks

    def allocate(self, records: tuple[int, int], extents: Sequence[Extent]) -> list[np.ndarray]:
        """The records, and then arrays of zeros that are to be filled only through `write`."""
        self._reserve_records(records[0] * records[1])
        return [self._records_at(0, records), *(aligned_zeros(*extent) for extent in extents)]

    def write(self, target: np.ndarray, values: np.ndarray) -> None:
        target[...] = values
