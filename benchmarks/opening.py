"""From a file to its first shuffled batch, and whole epochs that are streamed from a file."""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import torch

import fastframe as ff
from benchmarks import peers, workloads
from benchmarks.epochs import CLICK_FIELDS, CLICK_GROUPS, require_equal
from benchmarks.harness import Bench, Took, drain

BATCH_SIZE = 1024
_GROUP_ROWS = 131_072
_DTYPES = dict.fromkeys(workloads.DENSE, "float32") | dict.fromkeys([*workloads.IDS, "label"], "int64")

_REOPEN = """
import sys, time
import fastframe as ff, torch
dense, ids = ([f"{letter}{at}" for at in range(count)] for letter, count in (("d", 13), ("c", 26)))
start = time.perf_counter()
dataset = ff.Dataset(sys.argv[1], (dense, ff.Numeric(ids, dtype=torch.int64), "label"), cache=sys.argv[2])
next(iter(ff.Loader(dataset, 1024, shuffle=True)))
print(time.perf_counter() - start)
"""


def _by_polars(path: Path) -> list[torch.Tensor]:
    import polars as pl

    schema = {name: pl.Float32 if dtype == "float32" else pl.Int64 for name, dtype in _DTYPES.items()}
    frame = pl.read_csv(path, schema=schema) if path.suffix == ".csv" else pl.read_parquet(path)
    return [
        torch.from_numpy(
            frame[group].to_numpy(writable=True)
            if isinstance(group, str)
            else frame.select(group).to_numpy(order="c", writable=True)
        )
        for group in CLICK_GROUPS
    ]


def _by_pandas(path: Path) -> list[torch.Tensor]:
    frame = pd.read_csv(path, dtype=_DTYPES) if path.suffix == ".csv" else pd.read_parquet(path)
    return [torch.from_numpy(np.array(frame[group], order="C")) for group in CLICK_GROUPS]


def _first_batch(read: Callable[[Path], list[torch.Tensor]], path: Path) -> Any:
    tensors = read(path)
    rows = torch.randperm(len(tensors[0]))[:BATCH_SIZE]
    return [tensor.index_select(0, rows) for tensor in tensors]


def _our_first_batch(path: Path, cache: Any) -> Any:
    return next(iter(ff.Loader(ff.Dataset(path, CLICK_FIELDS, cache=cache), BATCH_SIZE, shuffle=True)))


def _first_open(bench: Bench, path: Path, rows: int, target: float) -> dict[str, Any]:
    readers = {"pandas": _by_pandas} | ({"Polars": _by_polars} if peers.installed("polars") else {})
    ours = ff.Dataset(path, CLICK_FIELDS, cache=False)[:]
    for read in readers.values():
        require_equal(ours, tuple(read(path)))
    del ours
    others = {f"{name} to tensors": partial(_first_batch, read, path) for name, read in readers.items()}
    kind, cache = "CSV" if path.suffix == ".csv" else "Parquet", path.parent / "cache"

    def building_the_cache() -> None:
        shutil.rmtree(cache, ignore_errors=True)
        _our_first_batch(path, cache)

    job = f"clicks {kind} to first batch"
    bench.race(f"{job}, no cache", partial(_our_first_batch, path, False), others, rows, target=target)
    bench.race(f"{job}, building the cache", building_the_cache, others, rows)
    return others


def _reopen(path: Path) -> Took:
    """In a new process, after its imports."""
    command = [sys.executable, "-c", _REOPEN, str(path), str(path.parent / "cache")]
    return Took(float(subprocess.run(command, check=True, capture_output=True).stdout))


def _by_row_groups(path: Path) -> Iterator[Any]:
    file = pq.ParquetFile(path)
    for group in torch.randperm(file.num_row_groups).tolist():
        tensors = peers.stacked(file.read_row_group(group), CLICK_GROUPS)
        for rows in torch.randperm(len(tensors[0])).split(BATCH_SIZE):
            yield tuple([tensor.index_select(0, rows) for tensor in tensors])


def _streamed(bench: Bench, path: Path, rows: int) -> None:
    def ours() -> ff.Loader:
        return ff.Loader(ff.Stream(path, CLICK_FIELDS), BATCH_SIZE, shuffle=True)

    sums = [sum(batch[1].sum(0) for batch in batches) for batches in (ours(), _by_row_groups(path))]
    require_equal(*sums)
    others = {"row groups, np.stack, index_select": lambda: drain(_by_row_groups(path))}
    bench.race("clicks Parquet, streamed and shuffled", lambda: drain(ours()), others, rows, target=4)


def _mixing(bench: Bench, folder: Path) -> None:
    """How far a batch's classes are from the whole's, for a file that is sorted by class."""
    rows, classes, path = int(4_000_000 * bench.scale), 10, folder / "sorted.parquet"
    labels, group_rows = np.arange(rows) * classes // rows, rows // 100
    pq.write_table(pa.table({"label": labels}), path, row_group_size=group_rows)
    random = np.random.default_rng(0)
    stream = ff.Stream(path, "label", buffer=labels.nbytes // 2)
    orders = {
        "Stream with a buffer of half the data": torch.cat(list(ff.Loader(stream, BATCH_SIZE, True, seed=0))),
        "a true shuffle": random.permutation(labels),
        "shuffled row groups": random.permutation(labels[: 100 * group_rows].reshape(100, -1)).ravel(),
    }
    figures = []
    for name, order in orders.items():
        batches = np.asarray(order)[: len(order) // BATCH_SIZE * BATCH_SIZE].reshape(-1, BATCH_SIZE)
        shares = np.stack([(batches == label).mean(axis=1) for label in range(classes)])
        figures.append(f"{name} {np.abs(shares - 1 / classes).sum(axis=0).mean() / 2:.3f}")
    bench.note("sorted file, total variation between a batch's classes and all", "; ".join(figures))


def run(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, table = Path(name), workloads.clicks(bench.scale)
        csv, parquet, rows = folder / "clicks.csv", folder / "clicks.parquet", len(table)
        pyarrow.csv.write_csv(table, csv)
        pq.write_table(table, parquet, row_group_size=_GROUP_ROWS)
        del table
        others = _first_open(bench, csv, rows, target=2)
        bench.race("clicks CSV again, from the cache", partial(_reopen, csv), others, rows, target=20)
        _first_open(bench, parquet, rows, target=1.5)
        _streamed(bench, parquet, rows)
        _mixing(bench, folder)
