"""The ways to get an epoch of batches onto a device without fastframe, each set up as an expert would."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import torch
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset, TensorDataset

from benchmarks import peers

#: Starts an epoch. A batch is a tensor or a sequence of them.
Feed = Callable[[], Iterable[Any]]


@dataclass(frozen=True)
class Setting:
    device: torch.device
    workers: int

    @property
    def pins(self) -> bool:
        return self.device.type == "cuda"

    def synchronize(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)

    def moved(self, batches: Iterable[Any]) -> Iterator[Any]:
        def move(tensor: torch.Tensor) -> torch.Tensor:
            return (tensor.pin_memory() if self.pins else tensor).to(self.device, non_blocking=True)

        for batch in batches:
            yield move(batch) if isinstance(batch, torch.Tensor) else tuple(map(move, batch))


class Order:
    """A new shuffle for each epoch, made where it is needed, or else always the same rows."""

    def __init__(self, size: int, fixed: torch.Tensor | None = None) -> None:
        self.size, self.fixed = size, fixed

    def on(self, device: torch.device | str) -> torch.Tensor:
        return torch.randperm(self.size, device=device) if self.fixed is None else self.fixed.to(device)

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[int]:
        return iter(self.on("cpu").tolist())


@dataclass(frozen=True)
class Peers:
    #: Their data stays on the host.
    copying: dict[str, Feed]
    resident: dict[str, Feed]


def _copying(
    loops: dict[str, peers.Epoch],
    rows: Dataset[Any],
    collate: Any,
    batch_size: int,
    order: Order,
    setting: Setting,
) -> dict[str, Feed]:
    stock = DataLoader(
        rows,
        batch_size,
        sampler=order,
        collate_fn=collate,
        num_workers=setting.workers,
        persistent_workers=setting.workers > 0,
        pin_memory=setting.pins,
    )
    feeds = {name: lambda loop=loop: setting.moved(loop(order.on("cpu"))) for name, loop in loops.items()}
    return feeds | {f"DataLoader, {setting.workers} workers": lambda: setting.moved(stock)}


def dense_peers(
    groups: peers.Groups, table: pa.Table, batch_size: int, order: Order, setting: Setting
) -> Peers:
    tensors = peers.stacked(table, groups)
    on_device = [tensor.to(setting.device) for tensor in tensors]

    def resident() -> Iterator[Any]:
        for rows in order.on(setting.device).split(batch_size):
            yield tuple([tensor.index_select(0, rows) for tensor in on_device])

    loops = peers.expert_loops(tensors, batch_size)
    copying = _copying(loops, TensorDataset(*tensors), None, batch_size, order, setting)
    return Peers(copying, {"resident loop, index_select": resident})


class _Cells(Dataset[torch.Tensor]):
    def __init__(self, column: pa.ChunkedArray) -> None:
        lists = column.chunk(0)
        self.values = torch.tensor(lists.flatten().to_numpy())
        self.offsets = torch.tensor(lists.offsets.to_numpy()) - lists.offsets[0].as_py()
        self._edges = self.offsets.numpy()

    def __len__(self) -> int:
        return len(self._edges) - 1

    def __getitem__(self, row: int) -> torch.Tensor:
        return self.values[self._edges[row] : self._edges[row + 1]]


def _packed(cells: Sequence[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.cat(list(cells)), torch.tensor([0, *map(len, cells)]).cumsum(0)


def _padded(cells: list[torch.Tensor]) -> torch.Tensor:
    return pad_sequence(cells, batch_first=True)


def list_peers(padded: bool, table: pa.Table, batch_size: int, order: Order, setting: Setting) -> Peers:
    rows, device = _Cells(table[0]), setting.device
    host_lengths = rows.offsets.diff()
    values, starts, lengths = (part.to(device) for part in (rows.values, rows.offsets, host_lengths))
    cells = () if padded else values.split(host_lengths.tolist())

    def batches() -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Rows on the host too, so that no size has to be read back."""
        epoch = order.on("cpu")
        return zip(epoch.split(batch_size), epoch.to(device).split(batch_size), strict=True)

    def by_mask() -> Iterator[Any]:
        for on_host, chosen in batches():
            steps = torch.arange(int(host_lengths[on_host].max()), device=device)
            is_value = steps < lengths[chosen, None]
            yield values[(starts[chosen, None] + steps) * is_value] * is_value

    def by_index() -> Iterator[Any]:
        for on_host, chosen in batches():
            total, counts = int(host_lengths[on_host].sum()), lengths[chosen]
            offsets = pad(counts.cumsum(0), (1, 0))
            shifts = (starts[chosen] - offsets[:-1]).repeat_interleave(counts, output_size=total)
            yield values[shifts + torch.arange(total, device=device)], offsets

    def by_cat() -> Iterator[Any]:
        for on_host, chosen in batches():
            yield torch.cat([cells[row] for row in on_host.tolist()]), pad(lengths[chosen].cumsum(0), (1, 0))

    # Sliced tables keep their parent's values, and the loops expect a column's own.
    loops = peers.list_loops(pa.chunked_array([pa.concat_arrays(table[0].chunks)]), batch_size, padded)
    copying = _copying(loops, rows, _padded if padded else _packed, batch_size, order, setting)
    if padded:
        return Peers(copying, {"resident loop, index and mask": by_mask})
    return Peers(copying, {"resident loop, index": by_index, "resident loop, torch.cat": by_cat})


def bare_copy(size: int, setting: Setting) -> Feed:
    """This many bytes from pinned memory, in large pieces, with no gathering."""
    step = min(size, 64 << 20)
    source = torch.ones(step, dtype=torch.uint8, pin_memory=setting.pins)
    return lambda: (
        source[: size - start].to(setting.device, non_blocking=True, copy=True)
        for start in range(0, size, step)
    )
