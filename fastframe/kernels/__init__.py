"""The choice of backend, and the one place that turns a kernel's status into an error."""

from __future__ import annotations

import functools
import importlib
import os
import warnings
from typing import cast

from fastframe.kernels.contract import SHUFFLE_KEYS, Job, Kernels, Move, Op, Pool, Status

__all__ = ["SHUFFLE_KEYS", "Job", "Move", "Op", "Pool", "backend", "check", "load"]

_MODULES = {"native": "fastframe.kernels._native", "numba": "fastframe.kernels.fallback"}


@functools.cache
def backend() -> str:
    """Which kernels run: `"native"` or `"numba"`. The variable `FASTFRAME_BACKEND` forces one."""
    forced = os.environ.get("FASTFRAME_BACKEND")
    if forced and forced not in _MODULES:
        raise ValueError(f"FASTFRAME_BACKEND is {forced!r}; it must be 'native' or 'numba'")
    name = forced or "native"
    try:
        importlib.import_module(_MODULES[name])
    except ImportError as error:
        if forced:
            raise ImportError(
                f"FASTFRAME_BACKEND is {name!r}, but that backend is missing: {error}"
            ) from error
        warnings.warn(
            f"fastframe's C++ extension is not available ({error}), so it runs on numba. Install a C++17 "
            "compiler and reinstall for full speed, or set FASTFRAME_BACKEND=numba to hide this.",
            stacklevel=2,
        )
        return "numba"
    return name


@functools.cache
def load() -> Kernels:
    return cast(Kernels, importlib.import_module(_MODULES[backend()]))


def check(status: int) -> None:
    if status == Status.BAD_ROW:
        raise IndexError("a row is out of range")
    if status:
        raise RuntimeError(f"the dataset's buffers are inconsistent ({Status(status).name})")
