"""Epochs from the cache, and the memory that opening and iterating take."""

from __future__ import annotations

import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import fastframe as ff
from benchmarks import workloads
from benchmarks.epochs import CLICK_FIELDS
from benchmarks.harness import Bench, drain, memory
from benchmarks.opening import BATCH_SIZE
from fastframe.dataset import view_of

_ALLOWED_BYTES = 700e6


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Memory that this process has freed would hide some of what the function takes."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _peaks(path: Path, cache: Any) -> str:
    before = memory("VmRSS")
    dataset = ff.Dataset(path, CLICK_FIELDS, cache=cache)
    opening, store = memory("VmHWM") - before, view_of(dataset).store.nbytes
    loader = ff.Loader(dataset, BATCH_SIZE, shuffle=True)
    drain(loader)
    after_one = memory("VmRSS")
    drain(map(drain, [loader] * 10))
    return (
        f"a store of {store / 1e6:.0f} MB, a peak of {opening / 1e6:.0f} MB "
        f"(target: under {(1.3 * store + 300e6) / 1e6:.0f} MB); "
        f"ten more epochs add {(memory('VmRSS') - after_one) / 1e6:.0f} MB"
    )


def _beyond_memory(paths: list[Path], cache: Path) -> str:
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (int(memory("VmData") + _ALLOWED_BYTES),) * 2)
    start = time.perf_counter()
    dataset = ff.Dataset(paths, CLICK_FIELDS, cache=cache)
    opened = time.perf_counter()
    rows = sum(len(batch[2]) for batch in ff.Loader(dataset, BATCH_SIZE, shuffle=True))
    return (
        f"a store of {view_of(dataset).store.nbytes / 1e9:.1f} GB opens in {opened - start:.0f} s, and an "
        f"epoch of {rows:,} rows takes {time.perf_counter() - opened:.1f} s from the system's file cache"
    )


def run(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, table = Path(name), workloads.clicks(bench.scale)
        csv = workloads.written(table, folder / "clicks.csv")
        parquet, cache = workloads.written(table, folder / "clicks.parquet"), folder / "cache"
        if sys.platform == "linux":
            for kind, path in ("CSV", csv), ("Parquet", parquet):
                for how, option in ("no cache", False), ("building the cache", cache):
                    bench.note(f"opening clicks {kind}, {how}", in_new_process(_peaks, path, option))
            job = f"a process that may allocate {_ALLOWED_BYTES / 1e6:.0f} MB"
            # The limit counts address space, and Arrow's own allocator reserves a gigabyte at once.
            with mock.patch.dict(os.environ, ARROW_DEFAULT_MEMORY_POOL="system"):
                bench.note(job, in_new_process(_beyond_memory, [parquet] * 22, cache))
        cached, held = (
            partial(drain, ff.Loader(ff.Dataset(parquet, CLICK_FIELDS, cache=option), BATCH_SIZE, True))
            for option in (cache, False)
        )
        job = "clicks from a warm cache, batch 1,024"
        bench.race(job, cached, {"fastframe in memory": held}, len(table), target=0.9)
