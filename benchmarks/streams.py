"""Whole epochs that are streamed from a file: their speed, their memory and how well they are mixed.

Ray Data starts a cluster, so it races only with BENCHMARK_RAY=1. `tests/stream/isolated.sh` runs a command
where that cluster can reach no network.
"""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

import fastframe as ff
from benchmarks import peers, workloads
from benchmarks.epochs import CLICK_FIELDS, CLICK_GROUPS, require_equal
from benchmarks.harness import Bench, Contender, drain, memory, spell
from benchmarks.large import in_new_process
from benchmarks.opening import BATCH_SIZE
from benchmarks.workloads import GROUP_ROWS

# Hugging Face shuffles row by row in Python, and is timed on this many batches.
_SLOW_BATCHES = 100
_MANY_FILES = 8
_BUFFER_BYTES = 200_000_000


def _by_row_groups(path: Path) -> Iterator[Any]:
    file = pq.ParquetFile(path)
    for group in torch.randperm(file.num_row_groups).tolist():
        tensors = peers.stacked(file.read_row_group(group), CLICK_GROUPS)
        for rows in torch.randperm(len(tensors[0])).split(BATCH_SIZE):
            yield tuple([tensor.index_select(0, rows) for tensor in tensors])


def _by_hugging_face(path: Path) -> Iterator[Any]:
    import datasets

    rows = datasets.IterableDataset.from_parquet(str(path), cache_dir=str(path.parent / "datasets"))
    tables = rows.shuffle(seed=0, buffer_size=10 * BATCH_SIZE).with_format("arrow").iter(BATCH_SIZE)
    return (peers.stacked(table, CLICK_GROUPS) for table in tables)


def _by_ray(path: Path) -> Iterator[Any]:
    import ray

    blocks = ray.data.read_parquet(str(path)).randomize_block_order()
    tables = blocks.iter_batches(
        batch_size=BATCH_SIZE, batch_format="pyarrow", local_shuffle_buffer_size=GROUP_ROWS
    )
    return (peers.stacked(table, CLICK_GROUPS) for table in tables)


def _ours(path: Path | list[Path]) -> ff.Loader:
    return ff.Loader(ff.Stream(path, CLICK_FIELDS), BATCH_SIZE, shuffle=True)


def _id_sums(batches: Iterable[Any]) -> torch.Tensor:
    return sum(batch[1].sum(0) for batch in batches)


def _streamed(bench: Bench, path: Path, rows: int) -> None:
    def race(against: str, name: str, peer: Contender, target: float) -> None:
        job = f"clicks Parquet, streamed and shuffled{against}"
        bench.race(job, lambda: drain(_ours(path)), {name: peer}, rows, target=target)

    def some_of_hugging_face() -> int:
        return sum(len(batch[2]) for batch in islice(_by_hugging_face(path), _SLOW_BATCHES))

    require_equal(_id_sums(_ours(path)), _id_sums(_by_row_groups(path)))
    race("", "row groups, np.stack, index_select", lambda: drain(_by_row_groups(path)), 4)
    # One file does not repay the first touch of the buffer's pages.
    bench.race(
        f"clicks Parquet, streamed and shuffled, {_MANY_FILES} files",
        lambda: drain(_ours([path] * _MANY_FILES)),
        {
            "row groups, np.stack, index_select": lambda: drain(
                map(drain, map(_by_row_groups, [path] * _MANY_FILES))
            )
        },
        rows * _MANY_FILES,
    )
    if peers.installed("datasets"):
        race(", against Hugging Face", "datasets, streaming Arrow", some_of_hugging_face, 10)
    if os.environ.get("BENCHMARK_RAY") == "1":
        import ray

        with ray.init(include_dashboard=False, logging_level="ERROR"):
            require_equal(_id_sums(_ours(path)), _id_sums(_by_ray(path)))
            race(", against Ray", "Ray Data, local shuffle", lambda: drain(_by_ray(path)), 10)


def _rows_and_peak(paths: list[Path], buffer: int) -> tuple[int, float]:
    before = memory("VmRSS")
    loader = ff.Loader(ff.Stream(paths, CLICK_FIELDS, buffer=buffer), BATCH_SIZE, shuffle=True)
    return sum(len(batch[2]) for batch in loader), memory("VmHWM") - before


def _memory(bench: Bench, path: Path, rows: int, nbytes: int) -> None:
    """In a new process, after its imports, on enough links to the file to be ten times the buffer."""
    buffer = int(_BUFFER_BYTES * bench.scale)
    links = [path.with_name(f"link-{at}.parquet") for at in range(-(-10 * buffer // nbytes))]
    for link in links:
        os.link(path, link)
    seen, peak = in_new_process(_rows_and_peak, links, buffer)
    assert seen == rows * len(links)
    verdict = "met" if peak <= buffer + 300e6 else "MISSED"
    bench.note(
        f"peak memory of a stream of {spell(nbytes * len(links))}B with a buffer of {spell(buffer)}B",
        f"{spell(peak)}B (target the buffer and 300 MB: {verdict})",
    )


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
        path, rows, nbytes = workloads.written(table, folder / "clicks.parquet"), len(table), table.nbytes
        del table
        _streamed(bench, path, rows)
        if sys.platform == "linux":
            _memory(bench, path, rows, nbytes)
        _mixing(bench, folder)
