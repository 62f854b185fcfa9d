"""The usual ways to make batches without fastframe, from values that are already encoded.

A batch is a list of parts: a tensor, a `(values, offsets)` pair for rows of uneven length, or a Python list.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.utils.data import DataLoader, Dataset, TensorDataset, default_collate

from fastframe.dtypes import signed_view
from fastframe.ragged import Ragged

#: The batches for an order of rows.
Epoch = Callable[[torch.Tensor], Iterable[Sequence[Any]]]

#: Loaders that take a row at a time would need minutes for one huge batch, and gain nothing from it.
MOST_ROWS_ONE_BY_ONE = 4096


class _Cells(list[torch.Tensor]):
    """A tensor for each row."""


def _held(part: Any) -> Any:
    if isinstance(part, Ragged) and isinstance(part.values, torch.Tensor):
        return _Cells(signed_view(part.values).split(part.lengths.tolist()))
    return signed_view(part) if isinstance(part, torch.Tensor) else part


def _packed(cells: Sequence[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    lengths = np.array([0, *(cell.shape[0] for cell in cells)], np.int64)
    return torch.cat(list(cells)), torch.from_numpy(lengths.cumsum())


def _from_list(part: list[Any], rows: torch.Tensor) -> Any:
    cells = [part[row] for row in rows.tolist()]
    return _packed(cells) if isinstance(part, _Cells) else cells


def _by_torch(part: torch.Tensor) -> Callable[[torch.Tensor], torch.Tensor]:
    return partial(torch.index_select, part, 0)


def _by_numpy(part: torch.Tensor) -> Callable[[torch.Tensor], torch.Tensor]:
    array = part.numpy()
    return lambda rows: torch.from_numpy(array.take(rows.numpy(), 0))


def _loop(parts: list[Any], batch_size: int, gatherer: Callable[[torch.Tensor], Any]) -> Epoch:
    gathers = [gatherer(one) if isinstance(one, torch.Tensor) else partial(_from_list, one) for one in parts]

    def epoch(order: torch.Tensor) -> Iterator[list[Any]]:
        for rows in order.split(batch_size):
            yield [gather(rows) for gather in gathers]

    return epoch


class _Frames(Dataset[Any]):
    """A frame or a series for each part, read with `iloc`."""

    def __init__(self, parts: list[Any]) -> None:
        self._parts = parts
        self._frames = [
            pd.DataFrame(part.reshape(len(part), part[0].numel()).numpy())
            if isinstance(part, torch.Tensor)
            else pd.Series(np.fromiter(part, object, len(part)), dtype=object)
            for part in parts
        ]
        self._shapes = [part.shape[1:] if isinstance(part, torch.Tensor) else None for part in parts]

    def __getitem__(self, row: int) -> list[Any]:
        return [
            frame.iloc[row] if shape is None else torch.tensor(frame.iloc[row].to_numpy()).view(shape)
            for frame, shape in zip(self._frames, self._shapes, strict=True)
        ]

    def collate(self, rows: list[list[Any]]) -> list[Any]:
        joins = (
            torch.stack if isinstance(part, torch.Tensor) else _packed if isinstance(part, _Cells) else list
            for part in self._parts
        )
        return [join(cells) for join, cells in zip(joins, zip(*rows, strict=True), strict=True)]


def _one_by_one(dataset: Dataset[Any], batch_size: int, collate: Callable[[Any], Any]) -> Epoch:
    size = min(batch_size, MOST_ROWS_ONE_BY_ONE)
    return lambda order: DataLoader(dataset, size, sampler=order.numpy(), collate_fn=collate)


def alternatives(whole: Sequence[Any], batch_size: int) -> dict[str, Epoch | str]:
    """Each way to batch these parts of all the rows, or the reason why it does not apply."""
    parts = list(map(_held, whole))
    if any(isinstance(part, Ragged) for part in parts):
        reason = "cells are uneven at several depths"
        return dict.fromkeys(["expert loop", "TensorDataset", "pandas Dataset"], reason)
    are_dense = [isinstance(part, torch.Tensor) for part in parts]
    found: dict[str, Epoch | str] = {}
    if any(are_dense):
        found["expert loop, index_select"] = _loop(parts, batch_size, _by_torch)
        found["expert loop, np.take"] = _loop(parts, batch_size, _by_numpy)
    else:
        found["expert loop"] = _loop(parts, batch_size, _by_torch)
    found["TensorDataset"] = (
        _one_by_one(TensorDataset(*parts), batch_size, default_collate)
        if all(are_dense)
        else "it holds only tensors of one shape"
    )
    frames = _Frames(parts)
    found["pandas Dataset"] = _one_by_one(frames, batch_size, frames.collate)
    return found
