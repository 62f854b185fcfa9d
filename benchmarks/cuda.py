"""Batches on a GPU: how fast they arrive, and how long a training step waits for them."""

from __future__ import annotations

import argparse
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch

import fastframe as ff
from benchmarks import cuda_models as models
from benchmarks import workloads
from benchmarks.cuda_feeds import Feed, Order, Peers, Setting, bare_copy, dense_peers, list_peers
from benchmarks.epochs import CLICK_FIELDS, CLICK_GROUPS
from benchmarks.harness import LIMIT, Bench, drain
from fastframe.device.cuda import resolve


@dataclass(frozen=True)
class Workload:
    table: Callable[[float], pa.Table]
    fields: Any
    batch_size: int
    peers: Callable[[pa.Table, int, Order, Setting], Peers]
    model: Callable[[], torch.nn.Module]
    #: The most steps in an epoch of training.
    steps: int = 1000


_CLICKS = partial(Workload, workloads.clicks, CLICK_FIELDS, peers=partial(dense_peers, CLICK_GROUPS))
_TOKENS = partial(ff.Sequence, "input_ids", dtype=torch.int32)
_WIDE = (workloads.WIDE, "label")
_PACKED, _PADDED = partial(list_peers, False), partial(list_peers, True)

WORKLOADS = {
    "clicks": _CLICKS(1024, model=models.ClickModel),
    "clicks-large": _CLICKS(16_384, model=models.ClickModel),
    "wide": Workload(workloads.wide, _WIDE, 1024, partial(dense_peers, _WIDE), models.WideModel),
    "tokens-packed": Workload(workloads.tokens, _TOKENS(), 256, _PACKED, models.BagModel),
    "tokens-padded": Workload(workloads.tokens, _TOKENS(pad=0), 256, _PADDED, models.TextModel, steps=100),
    "audio": Workload(workloads.audio, ff.Sequence("audio"), 16, _PACKED, models.AudioModel),
}


def _tensors(batch: Any) -> tuple[torch.Tensor, ...]:
    if isinstance(batch, ff.Ragged):
        return batch.values, batch.offsets
    return (batch,) if isinstance(batch, torch.Tensor) else tuple(batch)


def _verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


class Trial:
    """One table on one device, with fastframe's loaders and their peers."""

    def __init__(self, workload: Workload, table: pa.Table, setting: Setting) -> None:
        self.setting, self.rows = setting, len(table)
        dataset = ff.Dataset(table, workload.fields)
        loader = partial(ff.Loader, batch_size=workload.batch_size, shuffle=True, seed=0)
        self.copying = loader(dataset, device=setting.device)
        self.resident = loader(dataset.to(setting.device))
        #: At first it is fixed, to that of the loaders' epoch 0.
        self.order = Order(self.rows, torch.tensor(list(loader(dataset).sampler)))
        self.peers = workload.peers(table, workload.batch_size, self.order, setting)
        self._host = partial(loader, dataset)

    def same_epoch(self) -> dict[str, Feed]:
        """Every way to get the batches of epoch 0."""

        def first_epoch(loader: ff.Loader) -> ff.Loader:
            loader.set_epoch(0)
            return loader

        ours = {"fastframe": self.copying, "fastframe, resident": self.resident}
        feeds = {name: partial(first_epoch, loader) for name, loader in ours.items()}
        return feeds | self.peers.copying | self.peers.resident

    def require_equal_batches(self) -> None:
        expected = [_tensors(batch) for batch in islice(self._host(), 50)]
        for feed in self.same_epoch().values():
            batches = [tuple(part.cpu() for part in _tensors(batch)) for batch in islice(feed(), 50)]
            torch.testing.assert_close(batches, expected, rtol=0, atol=0)

    def epoch_bytes(self) -> int:
        return sum(part.nbytes for batch in self._host() for part in _tensors(batch))


def throughput(bench: Bench, job: str, trial: Trial) -> None:
    """Whole shuffled epochs, until the last batch is on the device."""

    def epoch(feed: Feed) -> None:
        drain(feed())
        trial.setting.synchronize()

    def race(title: str, ours: ff.Loader, peers: dict[str, Feed], **options: Any) -> dict[str, Any]:
        contenders = {name: partial(epoch, feed) for name, feed in peers.items()}
        bench.race(f"{job}, {title}", partial(epoch, lambda: ours), contenders, trial.rows, **options)
        result = bench.results[-1]
        lines = (
            f"\n  {name:<36}{rate * size / trial.rows / 1e9:>15.2f} GB/s"
            for name, rate in result["rates"].items()
        )
        bench.note(f"{job}, {title}, bandwidth", "".join(lines))
        return result

    trial.require_equal_batches()
    trial.order.fixed, size = None, trial.epoch_bytes()
    limit = partial(epoch, bare_copy(size, trial.setting))
    result = race("copied", trial.copying, trial.peers.copying, limit=limit)
    ratio, share = result["ratio"], result["rates"]["fastframe"] / result["rates"][LIMIT]
    bench.note(
        f"{job}, copied, against the targets",
        f"{ratio:.2f}x the fastest peer and {share:.0%} of a bare pinned copy "
        f"(target 2x or 80%: {_verdict(ratio >= 2 or share >= 0.8)})",
    )
    race("resident", trial.resident, trial.peers.resident, target=1)


def waiting(bench: Bench, job: str, trial: Trial, model: torch.nn.Module) -> None:
    """What an epoch of training loses, against the same batches already on the device.

    Timing `next()` instead would count time in which the device is busy, and miss a late copy.
    """
    optimizer = torch.optim.SGD(model.to(trial.setting.device).parameters(), 1e-3)

    def train(feed: Feed) -> None:
        for batch in feed():
            optimizer.zero_grad()
            model(*_tensors(batch)).backward()
            optimizer.step()
        trial.setting.synchronize()

    feeds = trial.same_epoch()
    ready = list(feeds["fastframe"]())
    contenders = {name: partial(train, feed) for name, feed in feeds.items()}
    title = f"{job}, training {type(model).__name__}"
    bench.race(
        title, contenders.pop("fastframe"), contenders, trial.rows, limit=partial(train, lambda: ready)
    )
    rates = bench.results[-1]["rates"]
    shares = {name: 1 - rates[name] / rates[LIMIT] for name in feeds}
    step = 1e3 * trial.rows / rates[LIMIT] / len(ready)
    bench.note(
        f"{title}, time spent waiting",
        f"a step takes {step:.2f} ms (target under 2%: {_verdict(shares['fastframe'] < 0.02)})"
        + "".join(f"\n  {name:<36}{share:>20.1%}" for name, share in shares.items()),
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cuda", description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--device", default="cuda", help="cpu runs the script, but its figures mean nothing")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the rows of each workload")
    parser.add_argument("--rounds", type=int, default=3, help="timed runs of each contender")
    parser.add_argument("--workers", type=int, default=min(os.cpu_count() or 1, 8), help="of the DataLoader")
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    arguments = parser.parse_args(argv)
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    try:
        setting = Setting(resolve(arguments.device), arguments.workers)
    except RuntimeError as error:
        parser.error(str(error))
    if setting.device.type not in ("cuda", "cpu"):
        parser.error("--device must be a CUDA GPU or cpu")
    bench = Bench(arguments.scale, arguments.rounds)
    card = torch.cuda.get_device_name(setting.device) if setting.pins else "no GPU"
    bench.note(
        "machine", f"{card}, {os.cpu_count()} cores, torch {torch.__version__}, {ff.backend()} backend"
    )
    for name in arguments.workloads or WORKLOADS:
        workload = WORKLOADS[name]
        job, table = f"{name}, batch {workload.batch_size:,}", workload.table(bench.scale)
        throughput(bench, job, Trial(workload, table, setting))
        training = table[: workload.steps * workload.batch_size]
        waiting(bench, job, Trial(workload, training, setting), workload.model())
        if arguments.json:
            arguments.json.write_text(json.dumps(bench.results, indent=1))


if __name__ == "__main__":
    main()
