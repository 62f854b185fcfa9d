"""Every interface, on shapes from tiny to huge, beside the plain pandas or NumPy way of doing the same."""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, TensorDataset

import fastframe as ff
from benchmarks import peers, workloads
from benchmarks.harness import Bench, Took, drain

BATCH_SIZE = 256
_LEAST_SECONDS = 0.02


def _repeated(job: Callable[[], Any]) -> Took:
    """A short job runs many times, so that the clock and a cold cache do not decide."""
    start, count = time.perf_counter(), 0
    while (seconds := time.perf_counter() - start) < _LEAST_SECONDS or not count:
        job()
        count += 1
    return Took(seconds / count)


def _race(
    bench: Bench, job: str, ours: Callable[[], Any], name: str, plain: Callable[[], Any], rows: int
) -> None:
    bench.race(job, partial(_repeated, ours), {name: partial(_repeated, plain)}, rows, target=1)


def _same(ours: Any, theirs: Any) -> None:
    torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=1e-5, equal_nan=True)


def _numbers(rows: int, columns: int) -> pd.DataFrame:
    """Floats with a few gaps, every third column integers, and a label."""
    random = np.random.default_rng(5)
    data = {
        f"x{at}": random.integers(0, 1000, rows)
        if at % 3 == 2
        else np.where(random.random(rows) < 0.01, np.nan, random.standard_normal(rows))
        for at in range(columns)
    }
    return pd.DataFrame(data | {"y": random.integers(0, 5, rows)})


def _plain_tensors(frame: pd.DataFrame) -> tuple[torch.Tensor, torch.Tensor]:
    features = np.ascontiguousarray(frame.drop(columns="y").to_numpy(np.float32))
    return torch.tensor(features), torch.tensor(frame["y"].to_numpy())


def _plain_epoch(*tensors: torch.Tensor) -> Iterator[Any]:
    for rows in torch.randperm(len(tensors[0])).split(BATCH_SIZE):
        yield [tensor[rows] for tensor in tensors]


def _numeric_table(bench: Bench, folder: Path, rows: int, columns: int) -> None:
    frame, shape = _numbers(rows, columns), f"{rows:,} x {columns:,}"
    path, fields = folder / "table.parquet", {"fields": ff.Numeric(...), "label": "y"}
    frame.to_parquet(path)
    dataset, (x, y) = ff.Dataset(frame, **fields), _plain_tensors(frame)
    _same(dataset[:], (x, y))
    _same(ff.as_tensor(frame, dtype=torch.float32)[:, :-1], x)

    def race(
        job: str, ours: Callable[[], Any], name: str, plain: Callable[[], Any], done: int = rows
    ) -> None:
        _race(bench, f"{shape}, {job}", ours, name, plain, done)

    race(
        "as_tensor of a frame",
        lambda: ff.as_tensor(frame, dtype=torch.float32),
        "to_numpy, row-major",
        lambda: torch.from_numpy(np.require(frame.to_numpy(np.float32), requirements="CW")),
    )
    race(
        "frame to the end of one epoch",
        lambda: drain(ff.Loader(ff.Dataset(frame, **fields), BATCH_SIZE, True)),
        "to_numpy and indexing",
        lambda: drain(_plain_epoch(*_plain_tensors(frame))),
    )
    for job, opened in (("Dataset", partial(ff.Dataset, cache=False)), ("Stream", ff.Stream)):
        race(
            f"Parquet to the end of one epoch, {job}",
            lambda opened=opened: drain(ff.Loader(opened(path, **fields), BATCH_SIZE, True)),
            "read_parquet and indexing",
            lambda: drain(_plain_epoch(*_plain_tensors(pd.read_parquet(path)))),
        )
    loader = ff.Loader(dataset, BATCH_SIZE, True)
    race("an epoch", lambda: drain(loader), "tensor indexing", lambda: drain(_plain_epoch(x, y)))
    few, picked = min(rows, 20 * BATCH_SIZE), np.random.default_rng(0).integers(0, rows, BATCH_SIZE)
    stock = [DataLoader(one, BATCH_SIZE) for one in (dataset, TensorDataset(x, y))]
    race(
        "stock DataLoader",
        lambda: drain(islice(stock[0], 20)),
        "TensorDataset",
        lambda: drain(islice(stock[1], 20)),
        few,
    )
    race("ds[i]", lambda: dataset[7], "iloc", lambda: torch.tensor(frame.iloc[7].to_numpy(np.float32)), 1)
    race(
        "ds[rows]",
        lambda: dataset[picked],
        "iloc",
        lambda: torch.tensor(frame.iloc[picked].to_numpy(np.float32)),
        BATCH_SIZE,
    )


def _sources(bench: Bench) -> None:
    frame = _numbers(max(int(200_000 * bench.scale), 10), 20)
    sources: dict[str, tuple[Any, Callable[[Any], pd.DataFrame]]] = {
        "Arrow table": (pa.table(frame), pa.Table.to_pandas),
        "dict of arrays": ({name: column.to_numpy() for name, column in frame.items()}, pd.DataFrame),
        "list of dicts": (frame.to_dict("records"), pd.DataFrame),
        "frame of object dtype": (frame.astype(object), pd.DataFrame.infer_objects),
    }
    if peers.installed("polars"):
        import polars

        sources["Polars frame"] = polars.from_pandas(frame), polars.DataFrame.to_pandas
    for name, (source, to_frame) in sources.items():
        ours = partial(ff.Dataset, source, ff.Numeric(...), label="y")
        _same(ours()[:], _plain_tensors(to_frame(source)))
        plain = partial(lambda convert, given: _plain_tensors(convert(given)), to_frame, source)
        _race(bench, f"opening: {name}", ours, "pandas", plain, len(frame))


def _cells(bench: Bench) -> None:
    """Object columns of a pandas frame."""
    random, rows = np.random.default_rng(6), max(int(50_000 * bench.scale), 10)
    lengths = random.integers(1, 60, rows).tolist()
    columns = {
        "lists": [random.integers(0, 30_000, length).tolist() for length in lengths],
        "arrays": [random.random(length, np.float32) for length in lengths],
        "2-D arrays": [random.random((length, 8), np.float32) for length in lengths],
        "nested lists": [[[1.0, 2.0, 3.0]] * (length // 4 + 1) for length in lengths],
    }
    for name, cells in columns.items():
        frame = pd.DataFrame({"cells": pd.Series(cells, dtype=object)})

        def ours(frame: pd.DataFrame = frame, shuffle: bool = True) -> Any:
            return ff.Loader(ff.Dataset(frame, ff.Sequence("cells", pad=0)), BATCH_SIZE, shuffle)

        def plain(frame: pd.DataFrame = frame, shuffle: bool = True) -> Iterator[torch.Tensor]:
            tensors = [torch.as_tensor(cell) for cell in frame["cells"]]
            for picked in (torch.randperm if shuffle else torch.arange)(rows).split(BATCH_SIZE):
                yield pad_sequence([tensors[row] for row in picked.tolist()], batch_first=True)

        _same(next(iter(ours(shuffle=False))), next(plain(shuffle=False)))
        job = f"cells that are {name}, to the end of one epoch"
        _race(
            bench,
            job,
            lambda ours=ours: drain(ours()),
            "pad_sequence",
            lambda plain=plain: drain(plain()),
            rows,
        )

    texts = pd.DataFrame({"text": [f"line {row} " * (length // 6 + 1) for row, length in enumerate(lengths)]})
    loader = ff.Loader(ff.Dataset(texts, "text"), BATCH_SIZE, True)

    def plain_texts() -> None:
        drain(
            texts["text"].iloc[picked].tolist()
            for picked in np.array_split(random.permutation(rows), len(loader))
        )

    _race(bench, "text, an epoch", lambda: drain(loader), "iloc", plain_texts, rows)


def _flights(bench: Bench) -> None:
    """A real table, with gaps and text."""
    frame = workloads.flights()
    if frame is None:
        return
    numbers = ["month", "day", "dep_time", "dep_delay", "air_time", "distance", "hour"]
    words = ["carrier", "tailnum", "origin", "dest"]
    fields = ff.Numeric(numbers, fill="median", scale="standard"), ff.Categorical(words)

    def plain(part: pd.DataFrame) -> tuple[torch.Tensor, torch.Tensor]:
        filled = part[numbers].fillna(part[numbers].median())
        scaled = ((filled - filled.mean()) / filled.std(ddof=0)).to_numpy(np.float32)
        ids = np.stack([pd.factorize(part[name], sort=True)[0] + 1 for name in words], axis=1)
        return torch.tensor(np.ascontiguousarray(scaled)), torch.tensor(ids)

    dataset = ff.Dataset(frame, fields)
    _same(dataset[:], plain(frame))
    _race(
        bench,
        "flights, fit and one epoch",
        lambda: drain(ff.Loader(ff.Dataset(frame, fields), BATCH_SIZE, True)),
        "pandas",
        lambda: drain(_plain_epoch(*plain(frame))),
        len(frame),
    )
    _race(
        bench,
        "flights, encode",
        lambda: dataset.schema.encode(frame),
        "pandas",
        lambda: plain(frame),
        len(frame),
    )


def _trainer(bench: Bench, folder: Path) -> None:
    """The loader that Hugging Face's `Trainer` builds, with no model time."""
    if not (peers.installed("transformers") and peers.installed("accelerate")):
        return
    from transformers import Trainer, TrainingArguments

    class Model(torch.nn.Linear):
        def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
            return input_ids

    table = workloads.tokens(bench.scale / 10)
    dataset = ff.Dataset(table, {"input_ids": ff.Sequence("input_ids", pad=0)})
    rows = [{"input_ids": torch.tensor(cell)} for cell in table["input_ids"].to_pylist()]

    def pad(batch: list[dict[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
        return {"input_ids": pad_sequence([row["input_ids"] for row in batch], batch_first=True)}

    arguments = TrainingArguments(str(folder), per_device_train_batch_size=32, use_cpu=True, report_to=[])
    ours, plain = (
        partial(drain, Trainer(Model(1, 1), arguments, collate, data).get_train_dataloader())
        for data, collate in ((dataset, dataset.collate), (rows, pad))
    )
    _race(bench, "tokens under Trainer, batch 32", ours, "a list of tensors", plain, len(rows))


def _importing(bench: Bench, folder: Path) -> None:
    # Not `timeit`, which turns the garbage collector off.
    code = "import torch, time; t = time.perf_counter(); import fastframe; print(time.perf_counter() - t)"
    # The first run compiles the bytecode, as an install does.
    command = [sys.executable, "-E", "-X", f"pycache_prefix={folder}", "-c", code]
    seconds = [float(subprocess.check_output(command)) for _ in range(bench.rounds + 1)]
    bench.note("import fastframe, after torch", f"{np.median(seconds[1:]) * 1000:.0f} ms (target 100)")


def run(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as name:
        for rows, columns in ((1000, 10), (300_000, 47), (20_000_000, 1), (20_000_000, 5), (4000, 5000)):
            _numeric_table(bench, Path(name), max(int(rows * bench.scale), min(rows, 1000)), columns)
        _sources(bench)
        _cells(bench)
        _flights(bench)
        _trainer(bench, Path(name))
        _importing(bench, Path(name))
