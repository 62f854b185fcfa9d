"""Row numbers from whatever a user indexes with, and rows from a batch."""

from __future__ import annotations

import numbers
import operator
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from fastframe.errors import show
from fastframe.ragged import Ragged


def _out_of_range(row: int, size: int) -> IndexError:
    return IndexError(f"row {row} is out of range for a dataset of {size} rows")


def _not_rows(index: Any) -> TypeError:
    first = index[0] if isinstance(index, list) else index
    hint = ". To choose columns, pass fields when opening the dataset" if isinstance(first, str) else ""
    return TypeError(f"rows are chosen by integers, a slice or a 1-D mask, not by {show(index)}{hint}")


def single_row(index: Any, size: int) -> int | None:
    """The row, if the index is an integer of any type or a 0-d array or tensor."""
    if isinstance(index, tuple):
        raise TypeError(f"a dataset has one axis, so index it with a list of rows, not with {show(index)}")
    if getattr(index, "ndim", 0) or not hasattr(index, "__index__"):
        return None
    row = operator.index(index)
    if not -size <= row < size:
        raise _out_of_range(row, size)
    return row % size


def _list_as_array(index: list[Any], size: int) -> np.ndarray:
    rows = np.empty(len(index), np.int64)
    try:
        # Quicker than NumPy's or `array`'s conversion, and a stock loader pays it for each batch.
        struct.pack_into(f"{len(index)}q", rows.data, 0, *index)
    except (struct.error, TypeError):
        if all(isinstance(row, numbers.Integral) for row in index):
            raise _out_of_range(max(index, key=abs), size) from None
        raise _not_rows(index) from None
    return rows


def _as_array(index: Any, size: int) -> np.ndarray:
    if isinstance(index, slice):
        return np.arange(*index.indices(size))
    if type(index) is list and not (index and isinstance(index[0], (bool, np.bool_, torch.Tensor))):
        return _list_as_array(index, size)
    rows = index.cpu().numpy() if isinstance(index, torch.Tensor) else np.asarray(index)
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iub"):
        raise _not_rows(index)
    if rows.dtype.kind == "b":
        if len(rows) != size:
            raise IndexError(f"a mask of {len(rows)} entries cannot choose from a dataset of {size} rows")
        return np.flatnonzero(rows)
    if rows.dtype.kind == "u" and rows.max(initial=0) >= max(size, 1):
        raise _out_of_range(rows.max(), size)
    return rows.astype(np.int64)


def as_rows(index: Any, size: int) -> np.ndarray:
    """A new int64 array of rows in range. Negative ones count from the end."""
    rows = _as_array(index, size)
    # Seen as unsigned, a negative row is huge, so one comparison clears the usual case.
    if len(rows) and np.maximum.reduce(rows.view(np.uint64)) >= size:
        if (outside := (rows < -size) | (rows >= size)).any():
            raise _out_of_range(rows[outside][0], size)
        return rows % size
    return rows


def split_batch(batch: Any) -> list[Any]:
    """The rows of a batch that no transform has touched."""
    if isinstance(batch, torch.Tensor):
        return list(batch.unbind())
    if isinstance(batch, tuple):
        return list(zip(*map(split_batch, batch), strict=True))
    if isinstance(batch, dict):
        return [
            dict(zip(batch, row, strict=True)) for row in zip(*map(split_batch, batch.values()), strict=True)
        ]
    return list(batch)


def only_row(batch: Any) -> Any:
    """Row 0 of a batch of one, whatever a transform has made of it."""
    if isinstance(batch, Mapping):
        return {key: only_row(value) for key, value in batch.items()}
    if isinstance(batch, tuple):
        items = map(only_row, batch)
        return type(batch)(*items) if hasattr(batch, "_fields") else tuple(items)
    if isinstance(batch, list):
        return batch[0] if len(batch) == 1 else [only_row(item) for item in batch]
    has_rows = isinstance(batch, Ragged) or getattr(batch, "ndim", 0) > 0
    return batch[0] if has_rows else batch
