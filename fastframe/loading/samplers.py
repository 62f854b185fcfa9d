"""The batch samplers."""

from __future__ import annotations

import hashlib
import operator
from typing import Any

import numpy as np
import torch
from torch.utils.data import Sampler

from fastframe.dataset import view_of
from fastframe.errors import DataError, Place
from fastframe.loading.ordered import OrderedSampler
from fastframe.loading.unwrapping import Unwrapped, Unwrapper
from fastframe.order.lengths import LengthPlan
from fastframe.order.shuffle import Shuffle, Weights
from fastframe.order.steps import EvenSteps, PlannedSteps, RowsAt, Steps


def _positive(name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < 1:
        raise ValueError(f"{name} must be a positive integer, not {value!r}")
    return operator.index(value)


def _ours(dataset: Any, purpose: str) -> Unwrapped:
    if (found := Unwrapper()(dataset)) is None:
        raise TypeError(f"{purpose} needs an ff.Dataset or a Subset of one, not a {type(dataset).__name__}")
    return found


def _digest(values: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(values, "<f8").data).hexdigest()[:16]


class BatchSampler(OrderedSampler):
    """Batches of `batch_size` rows on each rank, for `batch_sampler=` in either loader.

    `weights` for each row, or `balance` by a column, draws an epoch of `len(dataset)` rows with replacement.
    Without `seed`, `torch.manual_seed` decides the order. `distributed` is `True`, a process group or
    `(rank, world_size)`.
    """

    batch_size: int

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        *,
        shuffle: bool = False,
        weights: Any = None,
        balance: Any = None,
        seed: int | None = None,
        drop_last: bool = False,
        distributed: Any = False,
    ) -> None:
        if isinstance(dataset, Sampler):
            self._copy_original(dataset, drop_last)
            return
        self.batch_size = _positive("batch_size", batch_size)
        if balance is not None:
            if weights is not None:
                raise ValueError("give weights or balance, not both")
            weights = _balancing_weights(dataset, balance)
        self._follows_size = weights is None
        self._weights, self._kind = None, {"kind": "shuffled" if shuffle else "in order"}
        if weights is not None:
            weights = _checked_weights(weights, len(dataset))
            self._weights, self._kind = Weights(weights), {"kind": "weighted", "weights": _digest(weights)}
        super().__init__(dataset, bool(shuffle) or weights is not None, seed, drop_last, distributed)

    def _describe(self) -> dict[str, Any]:
        return self._kind

    def _steps(self, position: int, epoch: int | None) -> Steps:
        return EvenSteps(position, self._size, self.batch_size, self._shard, self.drop_last)

    def _rows_at(self, epoch: int) -> RowsAt:
        weights, seed = self._weights, self.seed
        if weights is not None:
            return lambda start, stop: weights.draw(seed, epoch, start, stop)
        return Shuffle(self._size, seed, epoch) if self._is_random else np.arange


def _balancing_weights(dataset: Any, key: Any) -> np.ndarray:
    found = _ours(dataset, "balance")
    view = view_of(found.dataset)
    codes = (view if found.rows is None else view.subset(found.rows)).codes(key)
    return 1 / np.bincount(codes)[codes]


def _checked_weights(weights: Any, size: int) -> np.ndarray:
    if isinstance(weights, str):
        raise ValueError(f"weights needs one number for each row, not the name {weights!r}; or use balance=")
    values = np.asarray(
        weights.detach().cpu().double() if isinstance(weights, torch.Tensor) else weights, np.float64
    )
    if values.shape != (size,):
        raise ValueError(f"weights needs one number for each of {size} rows, not shape {list(values.shape)}")
    if (bad := ~np.isfinite(values) | (values < 0)).any():
        row = int(bad.argmax())
        raise DataError(
            "weights must be finite and not negative",
            place=Place(row=row),
            value=float(values[row]),
            remedy="Use 0 to leave a row out",
        )
    if not values.any():
        raise ValueError("all weights are zero, so there is nothing to draw")
    return values


class LengthSampler(OrderedSampler):
    """Rows of like length together, by `batch_size`, or by `max_tokens` for rows times longest row.

    `key` is a key or position of the batch, or a column's name. It has a default only because Lightning
    calls the class without it. The other arguments are as in `BatchSampler`.
    """

    _density = 4

    def __init__(
        self,
        dataset: Any,
        key: Any = None,
        *,
        batch_size: int | None = None,
        max_tokens: int | None = None,
        shuffle: bool = True,
        seed: int | None = None,
        drop_last: bool = False,
        distributed: Any = False,
    ) -> None:
        if isinstance(dataset, Sampler):
            self._copy_original(dataset, drop_last)
            return
        if key is None:
            raise TypeError("a LengthSampler needs a key: the field whose lengths it goes by")
        if (batch_size is None) == (max_tokens is None):
            raise ValueError("give either batch_size or max_tokens")
        self.batch_size = None if batch_size is None else _positive("batch_size", batch_size)
        self.max_tokens = None if max_tokens is None else _positive("max_tokens", max_tokens)
        found = _ours(dataset, "a LengthSampler")
        self._lengths = lengths = found.select(view_of(found.dataset).lengths(key))
        if self.max_tokens is not None and lengths.max(initial=0) > self.max_tokens:
            row = int(lengths.argmax())
            raise DataError(
                f"this row takes {lengths[row]} tokens, more than max_tokens={self.max_tokens}",
                place=Place(row=row),
                column=str(key),
                remedy="Raise max_tokens, or cut rows with ff.Sequence(column, max_length=...)",
            )
        self._lengths_digest = ""
        super().__init__(dataset, bool(shuffle), seed, drop_last, distributed)

    def _plan_batches(self) -> None:
        self._plan = LengthPlan(self._lengths, self.batch_size, self.max_tokens, self.drop_last)

    def _describe(self) -> dict[str, Any]:
        self._lengths_digest = self._lengths_digest or _digest(self._lengths)
        return {
            "kind": "shuffled by length" if self._is_random else "by length",
            "batch_size": self.batch_size,
            "max_tokens": self.max_tokens,
            "planned_rows": int(self._plan.sizes.sum()),
            "lengths": self._lengths_digest,
        }

    def _steps(self, position: int, epoch: int | None) -> Steps:
        edges = (
            self._plan.edges(self.seed, epoch)
            if self._is_random and epoch is not None
            else self._plan.edges()
        )
        return PlannedSteps(position, self._size, edges, self._shard, self.drop_last)

    def _rows_at(self, epoch: int) -> RowsAt:
        rows = self._plan.rows(self.seed if self._is_random else None, epoch)
        return lambda start, stop: rows[start:stop]
