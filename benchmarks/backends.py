"""The numba kernels beside the native ones, once compiled."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import torch

import fastframe as ff
from benchmarks import workloads
from benchmarks.epochs import CLICK_FIELDS
from benchmarks.harness import Bench, drain
from fastframe import kernels


def _on(backend: str, job: Callable[[], Any]) -> None:
    """A user's process keeps one backend. Here they take turns, so that they share the noise."""
    choices = (kernels.backend, kernels.load)
    with mock.patch.dict(os.environ, FASTFRAME_BACKEND=backend):
        drain(choice.cache_clear() for choice in choices)
        job()
    drain(choice.cache_clear() for choice in choices)


def _race(bench: Bench, name: str, job: Callable[[], Any], rows: int) -> None:
    native = {"the native backend": partial(_on, "native", job)}
    bench.race(f"numba: {name}", partial(_on, "numba", job), native, rows, target=0.7)


def run(bench: Bench) -> None:
    if ff.backend() != "native":
        return
    for workload, fields, sizes in (
        (workloads.clicks, CLICK_FIELDS, (64, 1024)),
        (workloads.wide, (workloads.WIDE, "label"), (1024,)),
        (workloads.tokens, ff.Sequence("input_ids", dtype=torch.int32), (256,)),
        (workloads.audio, ff.Sequence("audio"), (16,)),
    ):
        table = workload(bench.scale)
        opening = partial(ff.Dataset, table, fields)
        _race(bench, f"{workload.__name__}, opening an Arrow table", opening, len(table))
        for size in sizes:
            epoch = partial(drain, ff.Loader(opening(), size, shuffle=True))
            _race(bench, f"{workload.__name__}, batch {size:,}", epoch, len(table))
