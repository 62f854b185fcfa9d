"""Where the pieces of a store wait, and where the whole is then laid out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastframe.machine import available_memory
from fastframe.sizes import spell_size
from fastframe.store.store import aligned_zeros

# Asking the system costs more than a small table does.
_ALWAYS_AVAILABLE = 256 << 20


class Extent(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype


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

    def _count(self, size: int) -> None:
        self._used += size
        if self._share is not None and self._used > _ALWAYS_AVAILABLE:
            self._limit = self._limit or self._share * (available_memory() + self._used)
            if self._used > self._limit:
                raise MemoryError(
                    f"the dataset needs more than the {spell_size(self._limit)} of memory that is available. "
                    "Give cache= a folder on a disk with room for it, or use ff.Stream"
                )

    def park(self, piece: Any) -> None:
        self._count(piece.nbytes)
        self._parked.append(piece)

    def unpark(self) -> Iterator[Any]:
        """Last first, so that each one's room is given back as the whole grows."""
        while self._parked:
            yield self._parked.pop()

    def keep(self, key: int, chunk: pa.Array) -> None:
        """Hold the next chunk of a column of objects, which needs no joining."""
        self._count(chunk.nbytes)
        self.chunks.setdefault(key, []).append(chunk)

    def kept(self) -> dict[int, list[pa.Array]]:
        return self.chunks

    def allocate(self, extents: Sequence[Extent]) -> list[np.ndarray]:
        """Arrays of zeros, to be filled only through `write`."""
        return [aligned_zeros(*extent) for extent in extents]

    def write(self, target: np.ndarray, values: np.ndarray) -> None:
        target[...] = values
