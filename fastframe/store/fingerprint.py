"""Bytes that stand for the content of some rows. Saved states hold their digest, so they must not change."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastframe.store.lists import take_spans
from fastframe.store.objects import Taker
from fastframe.store.store import Store

# Enough of a row to tell it from another, however long the row is.
_VALUES = 64


def _canonical(values: np.ndarray) -> bytes:
    """The same for any width of storage, and for floats that differ in their last bits."""
    if values.dtype.kind != "f":
        return values.astype("<i8").tobytes()
    with np.errstate(over="ignore"):
        return np.nan_to_num(values.astype("<f4")).tobytes()


def feed_sample(digest: Any, store: Store, rows: np.ndarray) -> None:
    for key in sorted(store.slots):
        values = store.view(key)
        digest.update(_canonical(values[:, :: -(-values.shape[1] // _VALUES) or 1][rows]))
    for key in sorted(store.lists):
        lists = store.lists[key]
        _, starts, counts = lists.spans(rows)
        digest.update(_canonical(counts))
        digest.update(
            _canonical(
                take_spans(lists.values, starts, np.minimum(counts, 1 if lists.values.ndim > 1 else _VALUES))
            )
        )
    for key in sorted(store.objects):
        texts = [cell[:_VALUES] for cell in Taker(store.objects[key]).objects(rows) if isinstance(cell, str)]
        digest.update("\0".join(texts).encode())
