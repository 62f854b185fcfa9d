"""Fitting and encoding, against pandas and scikit-learn. Each race first checks that the outputs agree."""

from __future__ import annotations

import multiprocessing
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder, StandardScaler

import fastframe as ff
from benchmarks.harness import Bench, drain
from benchmarks.workloads import DENSE, IDS, clicks

_CHECKED_ROWS = 50_000
_CALLS = 100


def scattered(ids: np.ndarray) -> np.ndarray:
    """Distinct ids stay distinct, but fill the range of 32 bits."""
    return ids * 0x9E3779B1 % 2**32


def as_hex(ids: np.ndarray) -> pa.Array:
    """Eight hexadecimal digits, as in click logs."""
    digits = scattered(ids).astype(">u4").tobytes().hex().encode()
    buffers = [None, pa.py_buffer(np.arange(len(ids) + 1) * 8), pa.py_buffer(digits)]
    return pa.Array.from_buffers(pa.large_string(), len(ids), buffers)


def race_categories(bench: Bench, kind: str, frame: pd.DataFrame) -> None:
    def ours() -> ff.Dataset:
        return ff.Dataset(frame, ff.Categorical(IDS))

    def factorize() -> list[np.ndarray]:
        return [pd.factorize(frame[name], sort=True)[0] for name in IDS]

    expected = np.stack([codes[:_CHECKED_ROWS] for codes in factorize()], axis=1)
    np.testing.assert_array_equal(ours()[:_CHECKED_ROWS].numpy(), expected + 1)
    peers = {"pandas.factorize(sort=True)": factorize}
    bench.race(f"fit and encode 26 columns of {kind}", ours, peers, len(frame), target=2)


def categories(bench: Bench) -> None:
    table = clicks(bench.scale)
    kinds: dict[str, Callable[[np.ndarray], Any]] = {
        "integers": np.asarray,
        "scattered integers": scattered,
        "text": as_hex,
        "text with a prefix": lambda ids: pc.utf8_replace_slice(as_hex(ids), 0, 0, "customer-"),
    }
    for kind, convert in kinds.items():
        frame = pa.table({name: convert(table[name].to_numpy()) for name in IDS}).to_pandas()
        race_categories(bench, kind, frame)


def race_scales(bench: Bench, job: str, table: pa.Table, others: dict[str, Any]) -> None:
    plain = ff.Dataset(table, {"x": ff.Numeric(DENSE), **others}, label="label")
    scaled = ff.Dataset(
        table, {"x": ff.Numeric(DENSE, fill="mean", scale="standard"), **others}, label="label"
    )
    reference = make_pipeline(SimpleImputer(), StandardScaler())
    expected = reference.fit_transform(plain[:][0]["x"].double().numpy())
    np.testing.assert_allclose(scaled[:_CHECKED_ROWS][0]["x"], expected[:_CHECKED_ROWS], atol=1e-5)

    def epoch(dataset: ff.Dataset) -> Callable[[], None]:
        loader = ff.Loader(dataset, 1024, shuffle=True)
        return lambda: drain(loader)

    bench.race(job, epoch(scaled), {"fastframe, plain": epoch(plain)}, len(table), target=0.8)


def scales(bench: Bench) -> None:
    table, random = clicks(bench.scale), np.random.default_rng(5)
    gaps = {name: pa.array(table[name].to_numpy(), mask=random.random(len(table)) < 0.1) for name in DENSE}
    table = pa.table({name: gaps.get(name, table[name]) for name in table.column_names})
    race_scales(bench, "clicks with fills and scales, batch 1,024", table, {"ids": ff.Categorical(IDS)})
    race_scales(bench, "its 13 floats alone with fills and scales, batch 1,024", table, {})


def race_serving(
    bench: Bench, columns: str, schema: ff.Schema, transformer: ColumnTransformer, row: dict[str, Any]
) -> None:
    def repeated(function: Callable[[Any], Any], source: Any) -> Callable[[], None]:
        return lambda: drain(map(function, [source] * _CALLS))

    # The peer always gets a frame that is already built.
    frame = pd.DataFrame([row])
    peers = {"ColumnTransformer": repeated(transformer.transform, frame)}
    for kind, source in {"a dict": [row], "a frame": frame}.items():
        job = f"schema.encode of one row of {columns}, from {kind}"
        bench.race(job, repeated(schema.encode, source), peers, _CALLS, target=5)


def serving(bench: Bench) -> None:
    random, rows = np.random.default_rng(6), 10_000
    numbers = {f"n{i}": random.normal(i, 1 + i, rows) for i in range(20)}
    words = {f"w{i}": as_hex(random.integers(0, 50, rows)).to_pylist() for i in range(20)}
    frame = pd.DataFrame(numbers | words)
    fields = (ff.Numeric(list(numbers), fill="median", scale="standard"), ff.Categorical(list(words)))
    schema = ff.Dataset(frame, fields).schema
    transformer = ColumnTransformer(
        [
            ("numbers", make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), list(numbers)),
            ("words", OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1), list(words)),
        ]
    ).fit(frame)
    served = frame.iloc[0].to_dict() | {"n3": float("nan"), "w3": "unseen"}
    values, ids = schema.encode([served])
    expected = transformer.transform(pd.DataFrame([served]))
    np.testing.assert_allclose(np.hstack([values, ids - 1]), expected, atol=1e-5)
    race_serving(bench, "20 numbers and 20 words", schema, transformer, served)

    # A lone scaler is the least that scikit-learn can be asked to do.
    frame = pd.DataFrame(random.normal(size=(rows, 40))).add_prefix("n")
    schema = ff.Dataset(frame, ff.Numeric(..., scale="standard")).schema
    transformer = ColumnTransformer([("numbers", StandardScaler(), list(frame))]).fit(frame)
    np.testing.assert_allclose(schema.encode(frame[:1]), transformer.transform(frame[:1]), atol=1e-5)
    race_serving(bench, "40 numbers", schema, transformer, frame.iloc[0].to_dict())


def _status(name: str) -> int:
    return 1024 * int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _bytes_a_value(count: int, text: bool) -> float:
    ids = np.random.default_rng(7).permutation(count)
    table = pa.table({"id": as_hex(ids) if text else scattered(ids)})
    ff.Dataset(table[:10], ff.Categorical("id"))[:]
    Path("/proc/self/clear_refs").write_text("5")
    before = _status("VmRSS")
    dataset = ff.Dataset(table, ff.Categorical("id"))
    dataset[:1024]
    assert dataset.schema.cardinality("id") == count + 1
    return (_status("VmHWM") - before) / count


def memory(bench: Bench) -> None:
    """Each size gets a new process, since freed memory that an allocator keeps would hide the peak."""
    if not Path("/proc/self/clear_refs").exists():
        return
    counts = [int(count * bench.scale) for count in (2_500_000, 10_000_000)]
    for kind in ("integer", "text"):
        figures = []
        for count in counts:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                figures.append(
                    f"{pool.submit(_bytes_a_value, count, kind == 'text').result():.0f} at {count:,}"
                )
        bench.note(f"peak bytes for each distinct {kind} value", ", ".join(figures))


def run(bench: Bench) -> None:
    for suite in (categories, scales, serving, memory):
        suite(bench)
