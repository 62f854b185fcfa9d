"""Uses a slab's memory again once nothing refers to it.

The C library hands large blocks back to the system, and fresh pages cost as much as filling them does.
"""

from __future__ import annotations

import math
import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from fastframe.dtypes import TO_NUMPY
from fastframe.store.slab import Slab

_LEAST_BYTES = 2 << 20
_MOST_BLOCKS = 64


class _Lease(NamedTuple):
    #: Every tensor that is cut from the block keeps this array alive.
    user: weakref.ref[np.ndarray]
    block: np.ndarray


class Recycler:
    """For one pass, on one thread."""

    def __init__(self) -> None:
        self._leases: deque[_Lease] = deque(maxlen=_MOST_BLOCKS)

    def slab(self, rows: np.ndarray, bounds: Sequence[int]) -> Slab:
        return _RecycledSlab(rows, bounds, self)

    def _block(self, size: int) -> np.ndarray:
        for at, (user, block) in enumerate(self._leases):
            if user() is None and size <= len(block) <= 2 * size:
                del self._leases[at]
                return block
        self._leases = deque((lease for lease in self._leases if lease.user() is not None), _MOST_BLOCKS)
        # Ragged batches differ in size.
        return np.empty(size + size // 4, np.uint8)

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        count = math.prod(shape)
        if count * dtype.itemsize < _LEAST_BYTES:
            return np.empty(shape, dtype)
        block = self._block(count * dtype.itemsize)
        # Through a memoryview, or NumPy would make the block itself the base of every slice.
        user = np.frombuffer(block.data, dtype, count)
        self._leases.append(_Lease(weakref.ref(user), block))
        return user.reshape(shape)


class _RecycledSlab(Slab):
    def __init__(self, rows: np.ndarray, bounds: Sequence[int], recycler: Recycler) -> None:
        super().__init__(rows, bounds)
        self._recycler = recycler

    def allocate(self, shape: tuple[int, ...], dtype: torch.dtype) -> Any:
        return self._recycler.allocate(shape, TO_NUMPY[dtype])
