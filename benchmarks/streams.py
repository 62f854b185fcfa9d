"""Whole epochs that are streamed from a file: their speed, their memory and how well they are mixed."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

import fastframe as ff
from benchmarks import peers, workloads
from benchmarks.epochs import CLICK_FIELDS, CLICK_GROUPS, require_equal
from benchmarks.harness import Bench, drain
from benchmarks.opening import BATCH_SIZE, GROUP_ROWS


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
        path, rows = folder / "clicks.parquet", len(table)
        pq.write_table(table, path, row_group_size=GROUP_ROWS)
        del table
        _streamed(bench, path, rows)
        _mixing(bench, folder)
