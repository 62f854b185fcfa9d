"""A plan: everything that turns rows of one store into batches of one shape."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from fastframe.dtypes import TO_NUMPY
from fastframe.kernels import Move, Op
from fastframe.store.readers import Cut, ListReader, Reader
from fastframe.store.slab import Slab
from fastframe.store.store import Store, widening

_SCALINGS = {
    (4, 4): Op.SCALE_32_TO_32,
    (8, 4): Op.SCALE_64_TO_32,
    (4, 8): Op.SCALE_32_TO_64,
    (8, 8): Op.SCALE_64_TO_64,
}


class Output(NamedTuple):
    """A buffer with one row of this shape for each row of a slab."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    #: Only a step reads it, so it is not part of the batch.
    scratch: bool


class Planner:
    """Collects what fields ask of a store. Positions count elements within a row of an output."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.outputs: list[Output] = []
        self.moves: list[Move] = []
        self.table = [np.empty(0, np.int64)]
        self.steps: list[Callable[[Slab], None]] = []
        #: A typical row's size in the readers that hold their own values.
        self.list_bytes = 0.0
        self._table_size = 0

    def output(self, shape: tuple[int, ...], dtype: torch.dtype, scratch: bool = False) -> int:
        self.outputs.append(Output(shape, dtype, scratch))
        return len(self.outputs) - 1

    def lists(self, reader: ListReader) -> ListReader:
        """The reader to use in place of this one."""
        self.list_bytes += reader.row_bytes
        return reader

    def pool(self, values: np.ndarray, dtype: torch.dtype) -> Any:
        """What to copy spans from in place of these values, to make batches of `dtype`."""
        return values

    def plan(self, root: Reader) -> Plan:
        return Plan(self, root)

    def _constants(self, words: np.ndarray) -> int:
        self.table.append(words)
        self._table_size += len(words)
        return self._table_size - len(words)

    def copy(self, key: int, out: int, position: int) -> None:
        """The lane as it is, with narrowed integers widened."""
        slot, size = self.store.slots[key], self.outputs[out].dtype.itemsize
        op = widening(slot.dtype, size)
        if slot.width:
            self.moves.append(
                Move(op, slot.offset, slot.width * (size if op is Op.COPY else 1), out, position * size)
            )

    def scale(self, key: int, out: int, position: int, constants: np.ndarray) -> None:
        """The lane of floats, through `constants`: a row each of shifts, factors and fills."""
        slot, size = self.store.slots[key], self.outputs[out].dtype.itemsize
        table = self._constants(constants.ravel().view(np.int64))
        if slot.width:
            op = _SCALINGS[slot.dtype.itemsize, size]
            self.moves.append(Move(op, slot.offset, slot.width, out, position * size, table))

    def remap(self, out: int, position: int, tables: Sequence[np.ndarray]) -> None:
        """Replace codes that `copy` put here by their entries in `tables`, one table a position."""
        dtype = self.outputs[out].dtype
        words = [
            table.astype(TO_NUMPY[dtype]).view(f"i{dtype.itemsize}").astype(np.int64) for table in tables
        ]
        pairs = np.array([(self._constants(table), len(table)) for table in words], np.int64)
        op = Op.REMAP_32 if dtype.itemsize == 4 else Op.REMAP_64
        self.moves.append(
            Move(op, 0, len(tables), out, position * dtype.itemsize, self._constants(pairs.ravel()))
        )


class Plan:
    #: Where it gathers, if not on the host.
    device: torch.device | None = None

    def __init__(self, planner: Planner, root: Reader) -> None:
        self.root = root
        self.outputs = planner.outputs
        self._records = planner.store.records
        self._moves = np.array(planner.moves, np.int64).reshape(-1, len(Move._fields))
        self._table = np.concatenate(planner.table)
        self._steps = planner.steps
        #: A typical row's size in a batch.
        self.row_bytes = (
            sum(math.prod(shape) * dtype.itemsize for shape, dtype, _ in self.outputs)
            + planner.list_bytes
            + sum(array.nbytes / max(len(array), 1) + 64 for array in planner.store.objects.values())
        )

    def slab(self, rows: np.ndarray, bounds: Sequence[int]) -> Slab:
        """An empty slab in the memory where this plan gathers."""
        return Slab(rows, bounds)

    def fill_dense(self, slab: Slab) -> None:
        count = len(slab.rows)
        slab.dense = [
            np.empty((count, *shape), TO_NUMPY[dtype]) if scratch else slab.allocate((count, *shape), dtype)
            for shape, dtype, scratch in self.outputs
        ]
        slab.job.unpack(self._records, slab.rows, self._moves, self._table, slab.dense)
        for step in self._steps:
            step(slab)

    def begin(self, slab: Slab) -> Cut:
        """Allocate the slab's buffers and record its job. Its rows must be in range."""
        self.fill_dense(slab)
        return self.root.begin(slab)

    def batches(self, rows: np.ndarray, bounds: Sequence[int]) -> Iterator[Any]:
        """Gather on this thread."""
        slab = self.slab(rows, bounds)
        cut = self.begin(slab)
        slab.finish(slab.job.run())
        return cut()

    def batch(self, rows: np.ndarray) -> Any:
        return next(self.batches(rows, (0, len(rows))))
