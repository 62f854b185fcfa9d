"""Slabs that are gathered straight into pinned memory and copied to a GPU ahead of their use."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from fastframe.device.cuda import Cuda
from fastframe.dtypes import FROM_NUMPY
from fastframe.store.slab import Slab

#: Copies that may be under way at once. This is what bounds pinned memory when the bus is the bottleneck.
COPIES_IN_FLIGHT = 4


def separate(buffer: torch.Tensor, bounds: Sequence[int]) -> Iterator[torch.Tensor]:
    """The pieces of a device buffer as tensors of their own, copied by one kernel.

    Views would share a version counter and a storage; see `Slab.cut`.
    """
    if len(bounds) == 2:
        return iter((buffer,))
    sizes = [stop - start for start, stop in pairwise(bounds)]
    cell = buffer.shape[1:]
    pieces = [buffer.new_empty((size, *cell)) for size in sizes]
    if buffer.numel():
        torch.split_with_sizes_copy(buffer, sizes, out=pieces)
    return iter(pieces)


class Transfers:
    """One pass's copies to one GPU."""

    def __init__(self, cuda: Cuda) -> None:
        self.cuda = cuda
        self._events: deque[Any] = deque()

    def slab(self, rows: np.ndarray, bounds: Sequence[int]) -> Slab:
        return _PinnedSlab(rows, bounds, self)

    def start(self, tensors: Sequence[torch.Tensor]) -> tuple[list[torch.Tensor], Any]:
        if len(self._events) == COPIES_IN_FLIGHT:
            # The side stream never waits for the model, so neither does this.
            oldest = self._events.popleft()
            if not oldest.query():
                oldest.synchronize()
        copies, event = self.cuda.copy_ahead(tensors)
        self._events.append(event)
        return copies, event


class _PinnedSlab(Slab):
    def __init__(self, rows: np.ndarray, bounds: Sequence[int], transfers: Transfers) -> None:
        super().__init__(rows, bounds)
        self._transfers = transfers
        # Copies start from the tensors: through a NumPy view, the allocator would lose track of them.
        self._pinned: list[tuple[np.ndarray, torch.Tensor]] = []
        self._on_device: dict[int, torch.Tensor] = {}
        self._event: Any = None

    def allocate(self, shape: tuple[int, ...], dtype: torch.dtype) -> Any:
        tensor = self._transfers.cuda.pinned(tuple(map(int, shape)), dtype)
        array = (tensor.view(torch.int16) if dtype is torch.bfloat16 else tensor).numpy()
        self._pinned.append((array, tensor))
        return array

    def deliver(self, array: np.ndarray) -> Any:
        buffer = self.allocate(array.shape, FROM_NUMPY[array.dtype])
        buffer[:] = array
        return buffer

    def finish(self, status: int) -> None:
        super().finish(status)
        copies, self._event = self._transfers.start([tensor for _, tensor in self._pinned])
        self._on_device = {id(array): copy for (array, _), copy in zip(self._pinned, copies, strict=True)}

    def cut(self, buffer: Any, dtype: torch.dtype, bounds: Sequence[int]) -> Iterator[torch.Tensor]:
        if self._event is not None:
            self._transfers.cuda.wait(self._event)
            self._transfers.cuda.protect(list(self._on_device.values()))
            self._event = None
        return separate(self._on_device.pop(id(buffer)), bounds)
