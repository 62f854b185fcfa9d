"""Batching by length, packing and weighted draws: how well, how fast to plan, and how fast to read."""

from __future__ import annotations

import time
import tracemalloc
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch.utils.data import WeightedRandomSampler

import fastframe as ff
from benchmarks import peers, workloads
from benchmarks.harness import Bench, Contender, drain

KEY = "input_ids"
BATCH_SIZE = 256
PACK_LENGTH = 2048
#: About as many tokens as a batch of `BATCH_SIZE` rows has.
BATCH_TOKENS = 32_768


def _quality(bench: Bench, dataset: ff.Dataset, lengths: np.ndarray) -> None:
    samplers = {
        "shuffled, batch 256": ff.BatchSampler(dataset, BATCH_SIZE, shuffle=True, seed=0),
        "by length, batch 256": ff.LengthSampler(dataset, KEY, batch_size=BATCH_SIZE, seed=0),
        "by length, 32,768 tokens": ff.LengthSampler(dataset, KEY, max_tokens=BATCH_TOKENS, seed=0),
    }
    for name, sampler in samplers.items():
        cells = sum(len(rows) * lengths[rows].max() for rows in sampler)
        target = " (target: under 5%)" if isinstance(sampler, ff.LengthSampler) else ""
        bench.note(f"tokens, padding, {name}", f"{1 - lengths.sum() / cells:.2%}{target}")
    for length in (1024, PACK_LENGTH):
        fill = lengths.sum() / (length * len(dataset.pack(KEY, length)))
        bench.note(f"tokens, packs of {length:,}", f"{fill:.3%} full (target: over 99%)")


def _epochs(bench: Bench, table: pa.Table, tokens: int) -> None:
    """All give int64 ids. A packed batch also has labels and positions, so three times the bytes."""
    ragged = ff.Dataset(table, {KEY: ff.Sequence(KEY, dtype=torch.int64)})
    padded = ff.Dataset(table, {KEY: ff.Sequence(KEY, dtype=torch.int64, pad=0)})
    by_length = partial(ff.LengthSampler, padded, KEY, seed=0)
    loaders = {
        "by length, batch 256": ff.Loader(padded, batch_sampler=by_length(batch_size=BATCH_SIZE)),
        "by length, 32,768 tokens": ff.Loader(padded, batch_sampler=by_length(max_tokens=BATCH_TOKENS)),
        "packs of 2,048, batch 16": ff.Loader(
            ragged.pack(KEY, PACK_LENGTH), BATCH_TOKENS // PACK_LENGTH, shuffle=True
        ),
    }
    plain = {"fastframe, ragged, batch 256": partial(drain, ff.Loader(ragged, BATCH_SIZE, shuffle=True))}
    for name, loader in loaders.items():
        bench.race(f"tokens, {name}", partial(drain, loader), plain, tokens, "tokens", target=0.7)


def _with_lengths(lengths: np.ndarray, dtype: Any) -> pa.Table:
    offsets = np.append(0, np.cumsum(lengths))
    return pa.table({KEY: pa.LargeListArray.from_arrays(offsets, np.ones(offsets[-1], dtype))})


def _length_grouped(lengths: np.ndarray) -> Contender:
    from transformers.trainer_pt_utils import LengthGroupedSampler

    listed = lengths.tolist()

    def plan() -> int:
        next(iter(LengthGroupedSampler(BATCH_SIZE, lengths=listed)))
        return len(listed)

    return plan


def _trl_best_fit(lengths: np.ndarray) -> Contender:
    import datasets
    from trl import pack_dataset

    datasets.disable_progress_bars()
    rows = datasets.Dataset(_with_lengths(lengths, np.int32))

    def plan() -> int:
        pack_dataset(rows, PACK_LENGTH, strategy="bfd")
        return len(rows)

    return plan


def _race_or_time(bench: Bench, job: str, ours: Contender, others: dict[str, Contender], rows: int) -> None:
    start = time.perf_counter()
    ours()
    bench.note(f"{job}, {rows:,} rows", f"{time.perf_counter() - start:.2f} s")
    if others:
        bench.race(job, ours, others, rows, target=10)


def _planning(bench: Bench) -> None:
    """The peers get fewer rows, since they would take minutes. That favours them: more stays in the cache."""
    lengths = workloads.token_lengths(int(10_000_000 * bench.scale))
    # Planning never reads the tokens, so a byte each will do.
    dataset = ff.Dataset(_with_lengths(lengths, np.uint8))
    grouping, packing = {}, {}
    if peers.installed("transformers"):
        grouping["LengthGroupedSampler, 1/10 of rows"] = _length_grouped(lengths[::10])
    if peers.installed("trl"):
        packing["TRL best-fit, 1/100 of rows"] = _trl_best_fit(lengths[::100])

    def group() -> None:
        next(iter(ff.LengthSampler(dataset, KEY, batch_size=BATCH_SIZE)))

    _race_or_time(bench, "planning batches by length", group, grouping, len(lengths))
    _race_or_time(bench, "planning packs", partial(dataset.pack, KEY, PACK_LENGTH), packing, len(lengths))


def _weights(bench: Bench) -> None:
    rows = int(2_000_000 * bench.scale)
    weights = np.random.default_rng(0).lognormal(size=rows)
    bench.race(
        "weighted draws, as lists of indices",
        lambda: drain(ff.BatchSampler(range(rows), 1024, weights=weights)),
        {"WeightedRandomSampler": lambda: drain(WeightedRandomSampler(torch.from_numpy(weights), rows))},
        rows,
    )


def _billion_rows(bench: Bench) -> None:
    dataset = ff.Dataset({"flag": np.ones(int(1e9 * bench.scale), np.uint8)})
    tracemalloc.start()
    start = time.perf_counter()
    next(iter(ff.Loader(dataset, 1024, shuffle=True)))
    seconds, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    bench.note(
        f"first shuffled batch of {len(dataset):,} rows", f"{seconds * 1e3:.0f} ms, {peak / 1e6:.0f} MB"
    )


def _tokens(bench: Bench) -> None:
    table = workloads.tokens(bench.scale)
    lengths = workloads.token_lengths(len(table))
    _quality(bench, ff.Dataset(table), lengths)
    _epochs(bench, table, int(lengths.sum()))


def run(bench: Bench) -> None:
    for workload in (_tokens, _planning, _weights, _billion_rows):
        workload(bench)
