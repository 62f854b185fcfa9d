"""From a file to its first shuffled batch."""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import torch

import fastframe as ff
from benchmarks import peers, workloads
from benchmarks.epochs import CLICK_FIELDS, CLICK_GROUPS, require_equal
from benchmarks.harness import Bench, Took

BATCH_SIZE = 1024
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

    def building_the_cache() -> Took:
        shutil.rmtree(cache, ignore_errors=True)
        start = time.perf_counter()
        _our_first_batch(path, cache)
        return Took(time.perf_counter() - start)

    job = f"clicks {kind} to first batch"
    bench.race(f"{job}, no cache", partial(_our_first_batch, path, False), others, rows, target=target)
    bench.race(f"{job}, building the cache", building_the_cache, others, rows)
    return others


def _text_and_quotes(bench: Bench, path: Path) -> None:
    """Numbers beside quoted categories and free text, which has commas and quotes of its own."""
    random, rows = np.random.default_rng(0), int(1_000_000 * bench.scale)
    numbers = {name: random.normal(100, 30, rows).round(2) for name in ("price", "weight", "distance")}
    towns = np.array([f"Town {at}, County {at % 40}" for at in range(2000)])
    notes = np.array([f'Parcel {at} is marked "fragile", so leave it with a neighbour' for at in range(500)])
    texts = {"town": random.choice(towns, rows), "note": random.choice(notes, rows)}
    workloads.written(pa.table(numbers | texts), path)
    fields = (list(numbers), ff.Categorical(list(texts)))

    def by_pandas(path: Path) -> list[torch.Tensor]:
        frame = pd.read_csv(path)
        codes = np.stack([pd.factorize(frame[name], sort=True)[0] + 1 for name in texts], axis=1)
        return [torch.from_numpy(np.array(frame[list(numbers)], np.float32, order="C")), torch.tensor(codes)]

    def ours() -> Any:
        return next(iter(ff.Loader(ff.Dataset(path, fields, cache=False), BATCH_SIZE, shuffle=True)))

    require_equal(ff.Dataset(path, fields, cache=False)[:], tuple(by_pandas(path)))
    others = {"pandas to tensors": partial(_first_batch, by_pandas, path)}
    bench.race("CSV with text and quotes to first batch, no cache", ours, others, rows, target=1)


def _json_lines(bench: Bench, path: Path, share: float) -> None:
    table = workloads.tokens(bench.scale * share)
    table.to_pandas().to_json(path, orient="records", lines=True)

    def by_arrow() -> torch.Tensor:
        cells = pyarrow.json.read_json(path)["input_ids"].combine_chunks()
        return torch.tensor(cells.take(torch.randperm(len(cells))[:BATCH_SIZE].numpy()).values.to_numpy())

    def ours() -> Any:
        return next(iter(ff.Loader(ff.Dataset(path, "input_ids", cache=False), BATCH_SIZE, shuffle=True)))

    expected = torch.tensor(table["input_ids"].combine_chunks().values.to_numpy()).long()
    require_equal(ff.Dataset(path, "input_ids", cache=False)[:].values, expected)
    job = f"tokens as {path.stat().st_size / 1e6:.0f} MB of JSON Lines to first batch, no cache"
    bench.race(job, ours, {"pyarrow and take": by_arrow}, len(table))


def _reopen(path: Path) -> Took:
    """In a new process, after its imports."""
    command = [sys.executable, "-c", _REOPEN, str(path), str(path.parent / "cache")]
    return Took(float(subprocess.run(command, check=True, capture_output=True).stdout))


def run(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, table = Path(name), workloads.clicks(bench.scale)
        csv = workloads.written(table, folder / "clicks.csv")
        parquet, rows = workloads.written(table, folder / "clicks.parquet"), len(table)
        del table
        others = _first_open(bench, csv, rows, target=2)
        bench.race("clicks CSV again, from the cache", partial(_reopen, csv), others, rows, target=20)
        _text_and_quotes(bench, folder / "parcels.csv")
        _first_open(bench, parquet, rows, target=1.5)
        for share in (0.1, 0.5):
            _json_lines(bench, folder / "tokens.jsonl", share)
