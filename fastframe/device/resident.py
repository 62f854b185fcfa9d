"""A dataset's finished values on a device, and the gather over them.

The host still works out which rows and spans a batch has. That keeps the order and the shapes identical to
the host's, and means that no size is ever read back from the device.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from fastframe.device import cuda
from fastframe.device.transfer import Transfers, separate
from fastframe.dtypes import FROM_NUMPY, TO_NUMPY, signed_view, to_tensor
from fastframe.fields.encoding import Encoding
from fastframe.store.lists import Lists, offsets_of
from fastframe.store.plan import Plan, Planner
from fastframe.store.readers import ListReader, Reader
from fastframe.store.slab import Slab
from fastframe.store.store import Store, block_ranges

#: From this mean length, a slice for each span costs the host less than an index for each item costs a GPU.
LONG_SPAN = 1 << 15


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


def _allocate(layouts: list[tuple[tuple[int, ...], torch.dtype]], device: torch.device) -> list[torch.Tensor]:
    """All of the tensors or none, so that a dataset that does not fit fails before any work."""
    needed = sum(math.prod(shape) * dtype.itemsize for shape, dtype in layouts)
    tensors = (torch.empty(shape, dtype=dtype, device=device) for shape, dtype in layouts)
    if (connection := cuda.connect(device)) is None:
        return list(tensors)
    if needed <= (free := connection.free_bytes()):
        # Free memory may be in fragments, or beyond this process's share.
        with contextlib.suppress(torch.cuda.OutOfMemoryError):
            return list(tensors)
    obstacle = "" if needed > free else ", but torch could not allocate that much"
    raise torch.cuda.OutOfMemoryError(
        f"the dataset needs {needed / 1e6:,.1f} MB on {device}, which has {free / 1e6:,.1f} MB free"
        f"{obstacle}. Leave it on the host, and pass device= to ff.Loader"
    )


def _upload_pool(tensor: torch.Tensor, values: np.ndarray, table: np.ndarray | None) -> None:
    for start, stop in block_ranges(len(values), 8 * math.prod(values.shape[1:])):
        block = values[start:stop] if table is None else table.take(values[start:stop])
        tensor[start:stop] = to_tensor(block.astype(TO_NUMPY[tensor.dtype]), tensor.dtype)


class Resident:
    """Holds one tensor for each dense output, and one for each pool of list values."""

    def __init__(self, encoding: Encoding, store: Store, device: torch.device) -> None:
        self.device, self._encoding, self._store = device, encoding, store
        connection = cuda.connect(device)
        self._transfers = None if connection is None else Transfers(connection)
        measurer = _Measurer(store)
        host = encoding.plan(measurer)
        kept = [at for at, output in enumerate(host.outputs) if not output.scratch]
        self._tensors = _allocate(
            [((store.rows, *host.outputs[at].shape), host.outputs[at].dtype) for at in kept]
            + [(values.shape, dtype) for values, dtype, _ in measurer.pools],
            device,
        )
        #: By position among the plan's outputs.
        self.dense = dict(zip(kept, self._tensors, strict=False))
        self.pools = self._tensors[len(kept) :]
        self._upload_dense(host)
        for tensor, (values, _, table) in zip(self.pools, measurer.pools, strict=True):
            _upload_pool(tensor, values, table)

    def _upload_dense(self, host: Plan) -> None:
        for start, stop in block_ranges(self._store.rows, int(host.row_bytes)):
            slab = Slab(np.arange(start, stop), (0, stop - start))
            host.fill_dense(slab)
            slab.finish(slab.job.run())
            for at, tensor in self.dense.items():
                tensor[start:stop] = to_tensor(slab.dense[at], tensor.dtype)

    def slab(self, rows: np.ndarray, bounds: Sequence[int]) -> Slab:
        if self._transfers is None:
            return _DeviceSlab(
                rows, bounds, self.device, lambda array: torch.from_numpy(array).to(self.device)
            )
        # The dataset may be dropped while a stream other than the one that uploaded it is still gathering.
        self._transfers.cuda.protect(self._tensors)
        return _DeviceSlab(rows, bounds, self.device, self._transfers.send)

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
        return self._resident.slab(rows, bounds)

    def fill_dense(self, slab: Slab) -> None:
        slab.dense = [None] * len(self.outputs)
        if self._resident.dense:
            rows = slab.deliver(slab.rows)
            for at, values in self._resident.dense.items():
                slab.dense[at] = signed_view(values).index_select(0, rows).view(values.dtype)


def _jumps(firsts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """From the last position of each span to the first of the next."""
    jumps = firsts.copy()
    jumps[1:] -= (firsts + counts - 1)[:-1]
    return jumps


class _DeviceSlab(Slab):
    """Its work is queued on the consumer's stream as it is asked for, so its job stays empty."""

    def __init__(
        self,
        rows: np.ndarray,
        bounds: Sequence[int],
        device: torch.device,
        send: Callable[[np.ndarray], torch.Tensor],
    ) -> None:
        super().__init__(rows, bounds)
        self._device, self._send = device, send

    def allocate(self, shape: tuple[int, ...], dtype: torch.dtype) -> Any:
        return torch.empty(tuple(map(int, shape)), dtype=dtype, device=self._device)

    def deliver(self, array: np.ndarray) -> Any:
        return self._send(array)

    def copy_spans(
        self, values: Any, starts: np.ndarray, counts: np.ndarray, targets: np.ndarray, fill: int, out: Any
    ) -> None:
        if not out.numel():
            return
        # Only bits move, and every device can index and fill signed integers.
        fill_words = np.array([fill], np.uint64).view(f"i{out.element_size()}")
        values, out = (tensor.view(FROM_NUMPY[fill_words.dtype]) for tensor in (values, out))
        used = counts > 0
        spans = starts[used], counts[used], targets[used]
        copy = self._join_slices if counts.sum() >= LONG_SPAN * len(spans[0]) else self._index_items
        copy(values, *spans, int(fill_words[0]), out)

    def _join_slices(
        self, values: Any, starts: np.ndarray, counts: np.ndarray, targets: np.ndarray, fill: int, out: Any
    ) -> None:
        gaps = (np.append(targets, len(out)) - np.append(0, targets + counts)).tolist()
        padding = out.new_full((max(gaps), *out.shape[1:]), fill)
        pieces = [padding[: gaps[0]]] if gaps[0] else []
        for start, stop, gap in zip(starts.tolist(), (starts + counts).tolist(), gaps[1:], strict=True):
            pieces.append(values[start:stop])
            if gap:
                pieces.append(padding[:gap])
        torch.cat(pieces, out=out)

    def _index_items(
        self, values: Any, starts: np.ndarray, counts: np.ndarray, targets: np.ndarray, fill: int, out: Any
    ) -> None:
        offsets = offsets_of(counts)
        total = int(offsets[-1])
        is_packed = total == len(out)
        sides = (starts,) if is_packed else (starts, targets)
        firsts, *jumps = self.deliver(np.stack([offsets[:-1], *(_jumps(side, counts) for side in sides)]))

        def positions(jumps: torch.Tensor) -> torch.Tensor:
            """A running sum that steps by one within a span. It needs no memory but its result."""
            steps = torch.ones(total, dtype=torch.int64, device=self._device)
            return steps.index_copy_(0, firsts, jumps).cumsum_(0)

        if is_packed:
            torch.index_select(values, 0, positions(jumps[0]), out=out)
        else:
            items = values.index_select(0, positions(jumps[0]))
            out.fill_(fill).index_copy_(0, positions(jumps[1]), items)

    def overwrite(self, buffer: Any, positions: np.ndarray, value: int) -> None:
        buffer.index_fill_(0, self.deliver(positions), value)

    def cut(self, buffer: Any, dtype: torch.dtype, bounds: Sequence[int]) -> Iterator[torch.Tensor]:
        return separate(buffer, bounds)
