"""Sorting rows by a small key."""

from __future__ import annotations

import numpy as np

from fastframe.store.lists import offsets_of, take_spans

_BLOCK = 1 << 16


def group_by(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The stable order of these small unsigned integers, and how often each occurs.

    A radix sort of the whole misses the cache for every row, so blocks are sorted and then interleaved.
    """
    width = int(keys.max(initial=0)) + 1
    keys, step = keys.astype(np.min_scalar_type(width - 1), copy=False), max(_BLOCK, 16 * width)
    order, counts = np.empty(len(keys), np.int64), np.empty((-(-len(keys) // step), width), np.int64)
    for index, start in enumerate(range(0, len(keys), step)):
        block = keys[start : start + step]
        np.add(block.argsort(kind="stable"), start, out=order[start : start + step])
        counts[index] = np.bincount(block, minlength=width)
    starts = offsets_of(counts.ravel())[:-1].reshape(counts.shape)
    return take_spans(order, starts.T.ravel(), counts.T.ravel()), counts.sum(axis=0)
