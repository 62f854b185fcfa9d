"""Slabs that are gathered straight into pinned memory and copied to a GPU ahead of their use."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from fastframe.device.cuda import Cuda
from fastframe.dtypes import FROM_NUMPY
from fastframe.store.slab import Slab

#: Bytes that may be on their way at once. This bounds pinned memory when the bus is the bottleneck. It is
#: enough for a full queue of slabs that are ready together, so that the host is not held in any other case.
BYTES_IN_FLIGHT = 128 << 20
# Small copies count as this much, which bounds their number too.
_LEAST_BYTES = 1 << 20


def separate(buffer: torch.Tensor, bounds: Sequence[int]) -> Iterator[torch.Tensor]:
    """The pieces of a contiguous device buffer as tensors of their own.

    Views would share a version counter and a storage; see `Slab.cut`. With `out=`, CUDA copies all the
    pieces in one kernel, which sees only bytes and so takes any dtype.
    """
    if len(bounds) == 2:
        return iter((buffer,))
    sizes = [stop - start for start, stop in pairwise(bounds)]
    # `empty_like` takes half as long as calls that parse a shape, and most slabs have one size of batch.
    templates = {size: buffer[:size] for size in set(sizes)}
    pieces = list(map(torch.empty_like, map(templates.__getitem__, sizes)))
    # Given no bytes at all, that kernel's launcher divides by zero.
    if buffer.numel():
        torch.split_with_sizes_copy(buffer, sizes, out=pieces)
    return iter(pieces)


class Transfers:
    """A series of copies to one GPU, of which only so many bytes are under way."""

    def __init__(self, cuda: Cuda) -> None:
        self.cuda = cuda
        self._under_way: deque[tuple[Any, int]] = deque()
        self._bytes = 0
        # Several threads may read one resident dataset.
        self._lock = threading.Lock()

    def slab(self, rows: np.ndarray, bounds: Sequence[int]) -> Slab:
        return _PinnedSlab(rows, bounds, self)

    def start(self, tensors: Sequence[torch.Tensor]) -> tuple[list[torch.Tensor], Any]:
        """The copies of pinned tensors, and an event. Both must go through `receive` before any use."""
        size = max(sum(tensor.nbytes for tensor in tensors), _LEAST_BYTES)
        with self._lock:
            while self._bytes > BYTES_IN_FLIGHT:
                oldest, its_size = self._under_way.popleft()
                self._bytes -= its_size
                if not self.cuda.has_passed(oldest):
                    # The side stream never waits for the model, so neither does this.
                    self.cuda.hold_host(oldest)
            copies, event = self.cuda.copy_ahead(tensors)
            self._under_way.append((event, size))
            self._bytes += size
        return copies, event

    def receive(self, copies: Iterable[torch.Tensor], event: Any) -> None:
        """Hand copies over to the consumer's stream."""
        self.cuda.wait(event)
        self.cuda.protect(copies)

    def send(self, array: np.ndarray) -> torch.Tensor:
        """A copy for the consumer's stream. On that stream, it would hold pinned memory behind the model."""
        pinned = self.cuda.pinned(array.shape, FROM_NUMPY[array.dtype])
        pinned.numpy()[:] = array
        copies, event = self.start([pinned])
        self.receive(copies, event)
        return copies[0]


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
            self._transfers.receive(self._on_device.values(), self._event)
            self._event = None
        return separate(self._on_device.pop(id(buffer)), bounds)
