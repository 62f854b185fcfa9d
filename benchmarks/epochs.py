"""Whole shuffled epochs over data that is already open, the permutation and the first batch included."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import fastframe as ff
from benchmarks import peers, workloads
from benchmarks.harness import Bench, Contender, drain

CLICK_GROUPS = (workloads.DENSE, workloads.IDS, "label")
CLICK_FIELDS = (workloads.DENSE, ff.Numeric(workloads.IDS, dtype=torch.int64), "label")


def require_equal(ours: Any, theirs: Any) -> None:
    ours = (ours.values, ours.offsets) if isinstance(ours, ff.Ragged) else ours
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def _shuffled(epoch: peers.Epoch, rows: int) -> None:
    drain(epoch(torch.randperm(rows)))


def _bare_copy(size: int) -> Contender:
    """Reads this many bytes in order, on all cores, into a buffer that stays in the cache."""
    pieces = torch.ones(size // 4).split(1 << 20)
    target = torch.empty(1 << 20)
    return lambda: drain(target[: len(piece)].copy_(piece) for piece in pieces)


def race_loops(
    bench: Bench,
    job: str,
    dataset: ff.Dataset,
    batch_size: int,
    loops: Mapping[str, peers.Epoch],
    target: float | None,
    size: int | None = None,
) -> None:
    def loader() -> ff.Loader:
        return ff.Loader(dataset, batch_size, shuffle=True, seed=0)

    order = torch.tensor(list(loader().sampler))
    for loop in loops.values():
        for ours, theirs in islice(zip(loader(), loop(order), strict=True), 200):
            require_equal(ours, theirs)
    bench.race(
        f"{job}, batch {batch_size:,}",
        partial(drain, loader()),
        {name: partial(_shuffled, loop, len(dataset)) for name, loop in loops.items()},
        len(dataset),
        target=target,
        limit=None if size is None else _bare_copy(size),
    )


class _NoData:
    """Leaves a stock loader nothing to do but draw its indices."""

    def __init__(self, rows: int) -> None:
        self._rows = rows

    def __len__(self) -> int:
        return self._rows

    def __getitems__(self, indices: list[int]) -> list[int]:
        return indices


def _some_batches(loader: DataLoader[Any], batches: int) -> int:
    return sum(1 for _ in islice(loader, batches)) * loader.batch_size


def _stock_loader(bench: Bench, table: pa.Table, dataset: ff.Dataset, tensors: list[torch.Tensor]) -> None:
    """The slow peers get a sample of the rows, since an epoch would take minutes."""
    few = min(len(table), 20_480)
    sample = [tensor[:few] for tensor in tensors]
    makers = {
        "TensorDataset": partial(DataLoader, TensorDataset(*sample)),
        "pandas iloc dataset": partial(DataLoader, peers.IlocDataset(table[:few], CLICK_GROUPS)),
    }
    if peers.installed("datasets"):
        makers["Hugging Face datasets"] = partial(peers.datasets_loader, sample)
    if peers.installed("tensordict"):
        makers["tensordict"] = partial(peers.tensordict_loader, tensors)
    if peers.installed("polars"):
        makers["Polars dataset"] = partial(peers.polars_loader, table[:few], CLICK_GROUPS)
    contenders: dict[str, Contender] = {}
    for name, make in makers.items():
        batch = next(iter(make(batch_size=1024)))
        parts = tuple(batch) if isinstance(batch, list) else tuple(batch.values())
        require_equal(next(iter(DataLoader(dataset, 1024))), parts)
        loader = make(batch_size=1024, shuffle=True)
        contenders[name] = (
            partial(drain, loader) if name == "tensordict" else partial(_some_batches, loader, 4)
        )
    ours = partial(drain, DataLoader(dataset, 1024, shuffle=True))
    limit = partial(drain, DataLoader(_NoData(len(table)), 1024, shuffle=True, collate_fn=len))
    bench.race("clicks, stock DataLoader, batch 1,024", ours, contenders, len(table), target=3, limit=limit)


def _training(bench: Bench, dataset: ff.Dataset, tensors: list[torch.Tensor]) -> None:
    """Background threads compete with a model on the CPU, so time them together."""
    rows = len(dataset) // 4
    model = nn.Sequential(nn.Linear(len(workloads.DENSE), 64), nn.ReLU(), nn.Linear(64, 2))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    def train(batches: Iterable[Any]) -> None:
        for dense, _, label in batches:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(dense), label).backward()
            optimizer.step()

    loops = peers.expert_loops([tensor[:rows] for tensor in tensors], 1024)
    bench.race(
        "clicks, training a small MLP on the CPU, batch 1,024",
        partial(train, ff.Loader(dataset.subset(slice(rows)), 1024, shuffle=True)),
        {name: lambda loop=loop: train(loop(torch.randperm(rows))) for name, loop in loops.items()},
        rows,
        target=1,
    )


def _clicks(bench: Bench) -> None:
    table = workloads.clicks(bench.scale)
    dataset, tensors = ff.Dataset(table, CLICK_FIELDS), peers.stacked(table, CLICK_GROUPS)
    for batch_size, target in ((64, 2), (1024, 3), (16_384, 2)):
        loops = peers.expert_loops(tensors, batch_size)
        race_loops(bench, "clicks", dataset, batch_size, loops, target, table.nbytes)
    _stock_loader(bench, table, dataset, tensors)
    _training(bench, dataset, tensors)


def _wide(bench: Bench) -> None:
    table = workloads.wide(bench.scale)
    dataset, tensors = ff.Dataset(table, label="label"), peers.stacked(table, (workloads.WIDE, "label"))
    for batch_size, target in ((64, 2), (1024, 1.1)):
        loops = peers.expert_loops(tensors, batch_size)
        race_loops(bench, "wide", dataset, batch_size, loops, target, table.nbytes)


def _tokens(bench: Bench) -> None:
    table = workloads.tokens(bench.scale)
    for form, pad in (("packed", None), ("padded", 0)):
        dataset = ff.Dataset(table, ff.Sequence("input_ids", dtype=torch.int32, pad=pad))
        loops = peers.list_loops(table["input_ids"], 256, padded=pad is not None)
        race_loops(bench, f"tokens, {form}", dataset, 256, loops, 8, table.nbytes)


def _audio(bench: Bench) -> None:
    table = workloads.audio(bench.scale)
    loops = peers.list_loops(table["audio"], 16, padded=False)
    race_loops(bench, "audio, packed", ff.Dataset(table, ff.Sequence("audio")), 16, loops, 1.1, table.nbytes)


def run(bench: Bench) -> None:
    for workload in (_clicks, _wide, _tokens, _audio):
        workload(bench)
