"""The batch samplers."""

from __future__ import annotations

import hashlib
import operator
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DistributedSampler, RandomSampler, Sampler, SequentialSampler

from fastframe.dataset import view_of
from fastframe.errors import DataError, Place
from fastframe.loading import ranks
from fastframe.loading.schedule import Pass, Run, Schedule
from fastframe.loading.unwrapping import Unwrapped, Unwrapper
from fastframe.order.lengths import LengthPlan
from fastframe.order.shuffle import Shuffle, Weights
from fastframe.order.steps import EvenSteps, PlannedSteps, RowsAt, Steps

# How many evenly spaced rows tell one dataset from another in a saved state.
_SAMPLED_ROWS = 4096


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


class _PlannedPass(Pass):
    def __init__(self, epoch: int, rows_at: RowsAt, steps: Steps, mean_size: float) -> None:
        super().__init__(epoch)
        self._rows_at, self._steps, self._mean_size = rows_at, steps, mean_size

    @property
    def position(self) -> int:
        return self._steps.position(self.received)

    def runs(self, rows: int, batches: int) -> Iterator[Run]:
        stride, count = max(1, min(int(rows / self._mean_size), batches)), self._steps.count
        return (
            self._steps.take(self._rows_at, first, min(first + stride, count))
            for first in range(0, count, stride)
        )


class OrderedSampler(Schedule, Sampler[list[int]]):
    """Batches whose order depends only on the seed and the epoch."""

    batch_size: int | None

    def __init__(
        self, dataset: Any, is_random: bool, seed: int | None, drop_last: bool, distributed: Any
    ) -> None:
        Schedule.__init__(self)
        self._dataset, self._size, self._is_random = dataset, len(dataset), is_random
        self._fingerprint: str | None = None
        self.drop_last = bool(drop_last)
        self._seed_is_shared = seed is not None or not is_random
        self.seed = operator.index(seed or 0) if self._seed_is_shared else ranks.draw_seed()
        self.shard_by(distributed)

    def shard_by(self, distributed: Any) -> None:
        self._shard = ranks.find_shard(distributed)
        self._follows_world = distributed is True
        self.is_distributed = distributed is not False and distributed is not None
        if self.is_distributed and not self._seed_is_shared:
            self.seed, self._seed_is_shared = ranks.agree_on(self.seed, distributed), True
        kind = ShardedRows if self.is_distributed else ShuffledRows if self._is_random else RowsInOrder
        #: The same rows one by one. Frameworks set the epoch here, and tell the kind of order by its type.
        self.sampler = kind(self)
        self._length = self._steps(0, None).count
        if not self._length and self._size and self._shard.world_size > self._size:
            raise ValueError(
                f"there are more ranks ({self._shard.world_size}) than rows ({self._size}), so "
                "drop_last leaves nothing"
            )

    @abstractmethod
    def _steps(self, position: int, epoch: int | None) -> Steps:
        """With no epoch, steps that are good only for counting."""

    @abstractmethod
    def _rows_at(self, epoch: int) -> RowsAt: ...

    @abstractmethod
    def _describe(self) -> dict[str, Any]: ...

    @property
    def _end(self) -> int:
        return self._size

    def _identity(self) -> dict[str, Any]:
        if self._fingerprint is None:
            rows = np.arange(0, self._size, -(-self._size // _SAMPLED_ROWS) or 1)
            found = Unwrapper()(self._dataset)
            self._fingerprint = (
                "" if found is None else view_of(found.dataset).fingerprint(found.locate(rows))
            )
        return {**self._describe(), "rows": self._size, "data": self._fingerprint}

    def _restore(self, seed: int, epoch: int, position: int) -> None:
        previous, self.seed = self.seed, seed
        try:
            self._steps(position, epoch)  # too few rows may be left for this many ranks
        finally:
            self.seed = previous
        super()._restore(seed, epoch, position)
        self._seed_is_shared = True

    def _start(self, epoch: int, position: int) -> Pass:
        if self._follows_world and self._shard.world_size == 1 < ranks.world_size():
            raise ranks.too_early()
        if ranks.accelerate_shards():
            if self._shard.world_size > 1:
                raise ValueError(
                    "the rows would be sharded twice: drop distributed=, or do not pass the loader to "
                    "prepare()"
                )
            if not self._seed_is_shared:
                self.seed, self._seed_is_shared = ranks.agree_on(self.seed, True), True
        mean_size = self.batch_size or max(self._size / max(self._length * self._shard.world_size, 1), 1)
        return _PlannedPass(epoch, self._rows_at(epoch), self._steps(position, epoch), mean_size)

    def __len__(self) -> int:
        """The batches that this rank takes in a whole epoch."""
        return self._length

    def __iter__(self) -> Iterator[list[int]]:
        current = self.begin()
        for batch in current.lists():
            current.received += 1
            yield batch

    def row_count(self) -> int:
        steps, (rank, world_size) = self._steps(0, self._epoch), self._shard
        if not self.is_distributed and not self.drop_last:
            return self._size
        return int(np.diff(steps.edges(0, steps.count))[rank::world_size].sum())


class _Rows:
    def __init__(self, batches: OrderedSampler) -> None:
        self.batches = batches
        self.data_source = self.dataset = batches._dataset

    def __iter__(self) -> Iterator[int]:
        for batch in self.batches:
            yield from batch

    def __len__(self) -> int:
        return self.batches.row_count()

    def set_epoch(self, epoch: int) -> None:
        self.batches.set_epoch(epoch)


class RowsInOrder(_Rows, SequentialSampler):
    pass


class ShuffledRows(_Rows, RandomSampler):
    replacement, generator, _num_samples = False, None, None


class ShardedRows(_Rows, DistributedSampler[int]):
    """Lightning leaves a loader alone if its sampler has this type."""

    def __init__(self, batches: OrderedSampler) -> None:
        super().__init__(batches)
        self.rank, self.num_replicas = batches._shard
        self.shuffle, self.drop_last, self.seed = batches._is_random, batches.drop_last, batches.seed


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
        # Lightning rebuilds a batch sampler with a sampler in place of the dataset.
        if isinstance(dataset, (_Rows, SequentialSampler)):
            distributed = dataset.batches._shard if isinstance(dataset, ShardedRows) else distributed
            dataset = dataset.data_source
        elif isinstance(dataset, Sampler):
            raise TypeError(
                f"a BatchSampler takes a dataset, not a {type(dataset).__name__}. With Lightning on "
                "several devices, give "
                "it distributed=True, and use ff.Loader or Trainer(use_distributed_sampler=False)"
            )
        self.batch_size = _positive("batch_size", batch_size)
        if balance is not None:
            if weights is not None:
                raise ValueError("give weights or balance, not both")
            found = _ours(dataset, "balance")
            view = view_of(found.dataset)
            by_name = isinstance(balance, (str, int))
            codes = (
                found.select(view.codes(balance))
                if by_name
                else view.subset(found.locate(np.arange(len(dataset)))).codes(balance)
            )
            weights = 1 / np.bincount(codes)[codes]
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


def _checked_weights(weights: Any, size: int) -> np.ndarray:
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

    `key` is a key or position of the batch, or a column's name. The other arguments are as in `BatchSampler`.
    """

    def __init__(
        self,
        dataset: Any,
        key: Any,
        *,
        batch_size: int | None = None,
        max_tokens: int | None = None,
        shuffle: bool = True,
        seed: int | None = None,
        drop_last: bool = False,
        distributed: Any = False,
    ) -> None:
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
        self._plan = LengthPlan(lengths, self.batch_size, self.max_tokens, bool(drop_last))
        self._latest: tuple[tuple[int, int], np.ndarray, np.ndarray] | None = None
        self._lengths_digest = ""
        super().__init__(dataset, bool(shuffle), seed, drop_last, distributed)

    def _describe(self) -> dict[str, Any]:
        self._lengths_digest = self._lengths_digest or _digest(self._lengths)
        return {
            "kind": "shuffled by length" if self._is_random else "by length",
            "batch_size": self.batch_size,
            "max_tokens": self.max_tokens,
            "planned_rows": int(self._plan.sizes.sum()),
            "lengths": self._lengths_digest,
        }

    def _planned(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        key = (self.seed, epoch if self._is_random else 0)
        if self._latest is None or self._latest[0] != key:
            self._latest = (key, *self._plan.epoch(self.seed if self._is_random else None, epoch))
        return self._latest[1:]

    def _steps(self, position: int, epoch: int | None) -> Steps:
        edges = np.append(0, np.cumsum(self._plan.sizes)) if epoch is None else self._planned(epoch)[1]
        return PlannedSteps(position, self._size, edges, self._shard, self.drop_last)

    def _rows_at(self, epoch: int) -> RowsAt:
        rows = self._planned(epoch)[0]
        return lambda start, stop: rows[start:stop]
