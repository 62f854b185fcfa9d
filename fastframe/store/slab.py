"""A slab: the rows of one or more batches, gathered in one native call and then cut apart."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from fastframe import kernels
from fastframe.dtypes import TO_NUMPY
from fastframe.store.store import widening


class Slab:
    """Batch `i` is rows `bounds[i]` to `bounds[i + 1]`. Subclasses decide where the memory is."""

    def __init__(self, rows: np.ndarray, bounds: Sequence[int]) -> None:
        self.rows = rows
        self.bounds = bounds
        self.job = kernels.load().Job()
        #: One buffer for each of the plan's per-row outputs.
        self.dense: list[Any] = []
        #: Work on the buffers that must wait for the job.
        self.finishers: list[Callable[[], object]] = []

    def allocate(self, shape: tuple[int, ...], dtype: torch.dtype) -> Any:
        """A buffer that will be cut into batches."""
        return np.empty(shape, TO_NUMPY[dtype])

    def deliver(self, array: np.ndarray) -> Any:
        """A buffer that holds this new int64 array."""
        return array

    def copy_spans(
        self, values: Any, starts: np.ndarray, counts: np.ndarray, targets: np.ndarray, fill: int, out: Any
    ) -> None:
        self.job.copy_spans(values, starts, counts, targets, widening(values.dtype, out.itemsize), fill, out)

    def overwrite(self, buffer: Any, positions: np.ndarray, value: int) -> None:
        """Set these positions of a flat buffer, once it is filled."""
        self.finishers.append(lambda: buffer.put(positions, value))

    def finish(self, status: int) -> None:
        """Complete the buffers, once the job has run."""
        kernels.check(status)
        for finisher in self.finishers:
            finisher()

    def cut(self, buffer: Any, dtype: torch.dtype, bounds: Sequence[int]) -> Iterator[torch.Tensor]:
        """The buffer's pieces, as tensors that are independent of each other.

        Torch's own views would share a version counter, so that editing one batch broke another's
        backward pass, and `torch.save` would write the whole slab.
        """
        pieces = (buffer,) if len(bounds) == 2 else map(buffer.__getitem__, map(slice, bounds, bounds[1:]))
        tensors = map(torch.from_numpy, pieces)
        return (tensor.view(dtype) for tensor in tensors) if dtype is torch.bfloat16 else tensors
