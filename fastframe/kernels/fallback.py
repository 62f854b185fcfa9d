"""The numba backend: the interface of the C++ extension, over `numba_kernels`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from fastframe.kernels import numba_kernels
from fastframe.kernels.contract import SHUFFLE_KEYS, Move, Status
from fastframe.kernels.fallback_pool import Pool as Pool
from fastframe.kernels.fallback_quotes import is_tidy as is_tidy
from fastframe.kernels.numba_kernels import Matrix

_LARGEST_SHUFFLE = 1 << 60


def _require(condition: object, message: str) -> None:
    """Numba checks no bounds, so the buffers get the checks that the extension makes."""
    if not condition:
        raise ValueError(message)


def _matrix(array: np.ndarray) -> Matrix:
    _require(array.flags.c_contiguous or array[:1].flags.c_contiguous, "each row must be contiguous")
    return array.ctypes.data, len(array), array.itemsize * math.prod(array.shape[1:]), array.strides[0]


def _matrices(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.array([_matrix(array) for array in arrays], np.int64).reshape(-1, 4)


def _read_only(array: np.ndarray) -> np.ndarray:
    """Arrow's buffers come both ways, and numba would compile a kernel once for each."""
    view = array.view()
    view.flags.writeable = False
    return view


def interleave(columns: Sequence[np.ndarray], out: np.ndarray) -> None:
    sources, target = _matrices(columns), _matrix(out)
    _require(out.flags.writeable, "the output is read-only")
    _require((sources[:, 1] == len(out)).all(), "the columns differ in length")
    _require(sources[:, 2].sum() <= target[2], "the columns are wider than the output")
    numba_kernels.interleave(sources, target)


def permute(size: int, keys: np.ndarray, start: int, out: np.ndarray) -> None:
    _require(len(keys) == SHUFFLE_KEYS, "a shuffle has eight keys")
    inside = 0 < size <= _LARGEST_SHUFFLE and 0 <= start <= size - len(out)
    _require(inside, "the positions lie outside the shuffle")
    numba_kernels.permute(size, keys, start, out)


def hash_strings(data: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> int:
    _require(len(out) == len(offsets) - 1, "expected one hash for each string")
    return numba_kernels.hash_strings(_read_only(data), _read_only(offsets), out)


def number_strings(
    data: np.ndarray,
    offsets: np.ndarray,
    slots: np.ndarray,
    distinct_data: np.ndarray,
    distinct_offsets: np.ndarray,
    found: int,
    out: np.ndarray,
) -> tuple[int, int]:
    _require(len(out) == len(offsets) - 1, "expected one int32 for each string")
    return numba_kernels.number_strings(
        _read_only(data), _read_only(offsets), slots, distinct_data, distinct_offsets, found, out
    )


def parse_numbers(*_: object) -> int:
    """pyarrow's parser is the fallback already, and needs no compiling."""
    return Status.DECLINED


class Job:
    def __init__(self) -> None:
        self._calls: list[tuple[Callable[..., int], tuple[object, ...]]] = []
        # The kernels see only addresses.
        self._alive: list[np.ndarray] = []

    def unpack(
        self,
        records: np.ndarray,
        rows: np.ndarray,
        moves: np.ndarray,
        table: np.ndarray,
        outs: Sequence[np.ndarray],
    ) -> None:
        self._alive += [records, *outs]
        moves = moves.reshape(-1, len(Move._fields))
        self._calls.append((numba_kernels.unpack, (_matrix(records), rows, moves, table, _matrices(outs))))

    def copy_spans(
        self,
        values: np.ndarray,
        starts: np.ndarray,
        counts: np.ndarray,
        targets: np.ndarray,
        op: int,
        fill: int,
        out: np.ndarray,
    ) -> None:
        _require(len(starts) == len(counts) == len(targets), "starts, counts and targets differ in length")
        _require(values.flags.c_contiguous and out.flags.c_contiguous, "expected a contiguous array")
        self._alive += [values, out]
        arguments = (_matrix(values), starts, counts, targets, int(op), np.uint64(fill), _matrix(out))
        self._calls.append((numba_kernels.copy_spans, arguments))

    def run(self) -> int:
        for kernel, arguments in self._calls:
            if status := kernel(*arguments):
                return status
        return Status.OK
