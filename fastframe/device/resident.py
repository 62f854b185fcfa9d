"""A dataset's finished values on a device, and the gather over them.

The host still works out which rows and spans a batch has. That keeps the order and the shapes identical to
the host's, and means that no size is ever read back from the device.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from fastframe.device import cuda
from fastframe.device.transfer import separate
from fastframe.dtypes import FROM_NUMPY, TO_NUMPY, signed_view
from fastframe.fields.encoding import Encoding
from fastframe.store.lists import Lists, offsets_of
from fastframe.store.plan import Plan, Planner
from fastframe.store.readers import ListReader, Reader
from fastframe.store.slab import Slab
from fastframe.store.store import Store, block_ranges


class _Measurer(Planner):
    """Notes the values that readers copy from, in the order in which they ask."""

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self.pools: list[tuple[np.ndarray, torch.dtype, np.ndarray | None]] = []

    def lists(self, reader: ListReader) -> ListReader:
        self.pools.append((reader.lists.values, reader.dtype, reader.table))
        return reader

    def pool(self, values: np.ndarray, dtype: torch.dtype) -> Any:
        self.pools.append((values, dtype, None))
        return values


class Resident:
    def __init__(self, encoding: Encoding, store: Store, device: torch.device) -> None:
        self.device, self._encoding, self._store = device, encoding, store
        measurer = _Measurer(store)
        host = encoding.plan(measurer)
        needed = sum(
            store.rows * math.prod(shape) * dtype.itemsize
            for shape, dtype, scratch in host.outputs
            if not scratch
        )
        needed += sum(values.size * dtype.itemsize for values, dtype, _ in measurer.pools)
        connection = cuda.connect(device)
        if connection is not None and needed > (free := connection.free_bytes()):
            raise torch.cuda.OutOfMemoryError(
                f"the dataset needs {needed / 1e6:,.1f} MB on {device}, which has {free / 1e6:,.1f} MB free. "
                "Leave it on the host, and pass device= to ff.Loader"
            )
        self.dense = self._upload_dense(host)
        self.pools = [self._upload_pool(*pool) for pool in measurer.pools]

    def _upload_dense(self, host: Plan) -> list[torch.Tensor | None]:
        rows = self._store.rows
        tensors = [
            None if scratch else torch.empty((rows, *shape), dtype=dtype, device=self.device)
            for shape, dtype, scratch in host.outputs
        ]
        for start, stop in block_ranges(rows, int(host.row_bytes)):
            slab = Slab(np.arange(start, stop), (0, stop - start))
            host.fill_dense(slab)
            slab.finish(slab.job.run())
            for tensor, values in zip(tensors, slab.dense, strict=True):
                if tensor is not None:
                    tensor[start:stop] = torch.from_numpy(values).view(tensor.dtype)
        return tensors

    def _upload_pool(self, values: np.ndarray, dtype: torch.dtype, table: np.ndarray | None) -> torch.Tensor:
        tensor = torch.empty(values.shape, dtype=dtype, device=self.device)
        for start, stop in block_ranges(len(values), 8 * math.prod(values.shape[1:])):
            block = values[start:stop] if table is None else table.take(values[start:stop])
            tensor[start:stop] = torch.from_numpy(block.astype(TO_NUMPY[dtype])).view(dtype)
        return tensor

    def plan(self, padded: bool) -> Plan:
        return self._encoding.plan(_ResidentPlanner(self._store, self), padded)


class _ResidentPlanner(Planner):
    def __init__(self, store: Store, resident: Resident) -> None:
        super().__init__(store)
        self._resident, self._pools = resident, iter(resident.pools)

    def lists(self, reader: ListReader) -> ListReader:
        values: Any = next(self._pools)
        padding = reader.padding
        if padding is not None and reader.table is not None:
            padding = padding.writing(padding.value, reader.dtype)
        return super().lists(
            replace(reader, lists=Lists(reader.lists.levels, values), padding=padding, table=None)
        )

    def pool(self, values: np.ndarray, dtype: torch.dtype) -> Any:
        return next(self._pools)

    def plan(self, root: Reader) -> Plan:
        return _ResidentPlan(self, root, self._resident)


class _ResidentPlan(Plan):
    def __init__(self, planner: Planner, root: Reader, resident: Resident) -> None:
        super().__init__(planner, root)
        self.device, self._resident = resident.device, resident

    def slab(self, rows: np.ndarray, bounds: Sequence[int]) -> Slab:
        return _DeviceSlab(rows, bounds, self._resident.device)

    def fill_dense(self, slab: Slab) -> None:
        rows: Any = slab.deliver(slab.rows) if self._resident.dense else None
        slab.dense = [
            None if values is None else signed_view(values).index_select(0, rows).view(values.dtype)
            for values in self._resident.dense
        ]


class _DeviceSlab(Slab):
    """Its work is queued on the consumer's stream as it is asked for, so its job stays empty."""

    def __init__(self, rows: np.ndarray, bounds: Sequence[int], device: torch.device) -> None:
        super().__init__(rows, bounds)
        self._device, self._cuda = device, cuda.connect(device)

    def allocate(self, shape: tuple[int, ...], dtype: torch.dtype) -> Any:
        return torch.empty(tuple(map(int, shape)), dtype=dtype, device=self._device)

    def deliver(self, array: np.ndarray) -> Any:
        tensor = torch.from_numpy(array)
        return tensor.to(self._device) if self._cuda is None else self._cuda.send(tensor)

    def copy_spans(
        self, values: Any, starts: np.ndarray, counts: np.ndarray, targets: np.ndarray, fill: int, out: Any
    ) -> None:
        offsets = offsets_of(counts)
        total = int(offsets[-1])
        values, out = signed_view(values), signed_view(out)
        repeats, reads, writes = self.deliver(
            np.stack([counts, starts - offsets[:-1], targets - offsets[:-1]])
        )
        span = torch.repeat_interleave(repeats, output_size=total)
        steps = torch.arange(total, device=self._device)
        if total == len(out):
            torch.index_select(values, 0, steps + reads[span], out=out)
            return
        word = np.array([fill], np.uint64).view(f"i{out.element_size()}")
        out.view(FROM_NUMPY[word.dtype]).fill_(int(word[0]))
        out.index_copy_(0, steps + writes[span], values.index_select(0, steps + reads[span]))

    def overwrite(self, buffer: Any, positions: np.ndarray, value: int) -> None:
        buffer.index_fill_(0, self.deliver(positions), value)

    def cut(self, buffer: Any, dtype: torch.dtype, bounds: Sequence[int]) -> Iterator[torch.Tensor]:
        return separate(buffer, bounds)
