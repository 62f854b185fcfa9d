"""The numba backend: the interface of the C++ extension, over `numba_kernels`."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from fastframe.kernels import numba_kernels
from fastframe.kernels.contract import Move, Status
from fastframe.kernels.numba_kernels import Matrix

permute = numba_kernels.permute
hash_strings = numba_kernels.hash_strings
number_strings = numba_kernels.number_strings


def _matrix(array: np.ndarray) -> Matrix:
    return array.ctypes.data, len(array), array.itemsize * math.prod(array.shape[1:]), array.strides[0]


def _matrices(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.array([_matrix(array) for array in arrays], np.int64).reshape(-1, 4)


def interleave(columns: Sequence[np.ndarray], out: np.ndarray) -> None:
    sources, target = _matrices(columns), _matrix(out)
    if (sources[:, 1] != len(out)).any() or sources[:, 2].sum() > target[2]:
        raise ValueError("the columns do not fit the output")
    numba_kernels.interleave(sources, target)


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
        self._alive += [values, out]
        arguments = (_matrix(values), starts, counts, targets, int(op), np.uint64(fill), _matrix(out))
        self._calls.append((numba_kernels.copy_spans, arguments))

    def run(self) -> int:
        for kernel, arguments in self._calls:
            if status := kernel(*arguments):
                return status
        return Status.OK


class Pool:
    def __init__(self, threads: int) -> None:
        self._executor = ThreadPoolExecutor(threads, thread_name_prefix="fastframe")
        self._futures: dict[Job, Future[int]] = {}
        self._owner = os.getpid()

    def submit(self, job: Job) -> None:
        self._futures[job] = self._executor.submit(job.run)

    def is_done(self, job: Job) -> bool:
        return self._futures[job].done()

    def wait(self, job: Job) -> int:
        if self._owner != os.getpid():
            raise ValueError("the pool belongs to the parent process")
        for queued, future in self._futures.items():
            if self._futures[job].done():
                break
            if future.cancel():
                self._futures[queued] = Future()
                self._futures[queued].set_result(queued.run())
        return self._futures.pop(job).result()

    def close(self) -> None:
        if self._owner == os.getpid():
            self._executor.shutdown(cancel_futures=True)
        self._futures.clear()
