"""What our batch samplers share: a seed, a shard, and the faces that frameworks look for."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

from torch.utils.data import DistributedSampler, RandomSampler, Sampler, SequentialSampler

from fastframe.loading import frameworks, ranks
from fastframe.loading.schedule import Pass, Run, Schedule
from fastframe.loading.unwrapping import fingerprint
from fastframe.order.steps import RowsAt, Steps


class _PlannedPass(Pass):
    def __init__(self, epoch: int, rows_at: RowsAt, steps: Steps, batch_cost: float) -> None:
        super().__init__(epoch)
        self._rows_at, self._steps, self._batch_cost = rows_at, steps, batch_cost

    @property
    def position(self) -> int:
        return self._steps.position(self.received)

    def runs(self, rows: int, batches: int) -> Iterator[Run]:
        stride, count = max(1, min(int(rows / self._batch_cost), batches)), self._steps.count
        return (
            self._steps.take(self._rows_at, first, min(first + stride, count))
            for first in range(0, count, stride)
        )


class OrderedSampler(Schedule, Sampler[list[int]]):
    """Batches whose order depends only on the seed and the epoch."""

    batch_size: int | None
    #: False where something was computed for each row, so that the dataset must keep its size.
    _follows_size = False
    #: How many times more rows fit in a slab than of rows at random, which need far more padding.
    _density = 1

    def __init__(
        self, dataset: Any, is_random: bool, seed: int | None, drop_last: bool, distributed: Any
    ) -> None:
        Schedule.__init__(self)
        self._dataset, self._size, self._is_random = dataset, len(dataset), is_random
        self._fingerprint: str | None = None
        self._delegate: OrderedSampler | None = None
        self.drop_last = bool(drop_last)
        self._seed_was_given = seed is not None
        self._choose_seed(seed, is_random)
        self._plan_batches()
        self._shard_by(distributed)

    @abstractmethod
    def _steps(self, position: int, epoch: int | None) -> Steps:
        """With no epoch, steps that are good only for counting."""

    @abstractmethod
    def _rows_at(self, epoch: int) -> RowsAt: ...

    @abstractmethod
    def _describe(self) -> dict[str, Any]: ...

    def _plan_batches(self) -> None:
        """Work out whatever depends on `drop_last`, but not on the epoch or the rank."""

    def _shard_by(self, distributed: Any) -> None:
        self.is_distributed = ranks.is_sharding(distributed)
        # Lightning starts the process group after the user has made the loader.
        self._awaits_group = distributed is True and not ranks.has_group()
        self._shard = ranks.find_shard(distributed)
        self._count()
        if self.is_distributed:
            self._share_seed(distributed)

    def attach(self, dataset: Any, seed: int | None) -> None:
        """To a loader of this dataset, which may have been given the seed."""
        if len(dataset) != len(self._dataset):
            raise ValueError(
                f"the sampler was built for a dataset of {len(self._dataset)} rows, but the loader's has "
                f"{len(dataset)}"
            )
        if seed is None:
            return
        seed = ranks.checked_seed(seed)
        if self._seed_was_given and seed != self.seed:
            raise ValueError(f"the loader has seed={seed} and its sampler seed={self.seed}; give only one")
        self.seed, self._seed_is_shared = seed, True

    def _count(self) -> None:
        ranks.require_rows_for(self._shard, self._size)
        self._length = self._steps(0, None).count

    def _catch_up(self) -> None:
        """With a process group that has started since, and a dataset that has changed its size."""
        if self._awaits_group and ranks.has_group():
            self._shard_by(True)
        if (size := len(self._dataset)) != self._size:
            if not self._follows_size:
                raise ValueError(
                    f"the sampler was built for {self._size} rows, but the dataset now has {size}"
                )
            self._size, self._fingerprint = size, None
            self._count()

    def sharded(self, distributed: Any) -> OrderedSampler:
        """A copy for one rank. The epoch and the state can still be reached through this sampler."""
        self._delegate = None
        delegate = copy.copy(self)
        delegate._shard_by(distributed)
        self._delegate = delegate
        return delegate

    def _copy_original(self, injected: Sampler[Any], drop_last: bool) -> None:
        """Lightning calls the class again with a sampler for the dataset, and without most arguments."""
        original = frameworks.rebuilt_by_lightning()
        if not isinstance(original, type(self)):
            raise TypeError(f"a {type(self).__name__} takes a dataset, not a {type(injected).__name__}")
        vars(self).update(original.__getstate__(), _delegate=None, drop_last=drop_last)
        self._plan_batches()
        if isinstance(injected, DistributedSampler) and not self.is_distributed:
            self._shard_by((injected.rank, injected.num_replicas))
        self._count()

    @property
    def sampler(self) -> _Rows:
        """The same rows one by one. Frameworks set the epoch here, and tell the kind of order by its type."""
        return (ShardedRows if self.is_distributed else ShuffledRows if self._is_random else RowsInOrder)(
            self
        )

    @sampler.setter
    def sampler(self, replacement: Any) -> None:
        """Accelerate swaps in a sampler that repeats its order for an epoch. This one does so already."""

    @property
    def _end(self) -> int:
        return self._size

    def _identity(self) -> dict[str, Any]:
        self._catch_up()
        if self._fingerprint is None:
            self._fingerprint = fingerprint(self._dataset)
        return {**self._describe(), "rows": self._size, "data": self._fingerprint}

    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch)
        if self._delegate is not None:
            self._delegate.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        if self._delegate is not None and self._pass is None:
            return self._delegate.state_dict()
        return super().state_dict()

    def _restore(self, seed: int, epoch: int, position: int) -> None:
        if self._delegate is not None:
            self._delegate._restore(seed, epoch, position)
        previous, self.seed = self.seed, seed
        try:
            self._steps(position, epoch)  # too few rows may be left for this many ranks
        finally:
            self.seed = previous
        super()._restore(seed, epoch, position)
        self._seed_is_shared = True

    def steps_left(self) -> int | None:
        return self._steps(self._position, self._epoch).count if self._position else None

    def begin(self) -> Pass:
        self._catch_up()
        if self._awaits_group:
            ranks.require_known_rank()
        prepared = frameworks.prepared_by_accelerate(self)
        if (prepared.shards or prepared.dispatches) and self._shard.world_size > 1:
            raise frameworks.sharded_twice()
        if prepared.shards or frameworks.listed_by_lightning():
            self._share_seed(True)
        if prepared.epoch is not None and not self._epoch_was_picked and not self._position:
            self.set_epoch(prepared.epoch)
        return super().begin()

    def _start(self, epoch: int, position: int) -> Pass:
        mean_size = self.batch_size or max(self._size / max(self._length * self._shard.world_size, 1), 1)
        return _PlannedPass(
            epoch, self._rows_at(epoch), self._steps(position, epoch), mean_size / self._density
        )

    def __len__(self) -> int:
        """The batches that this rank takes in a whole epoch."""
        self._catch_up()
        return self._length

    def __iter__(self) -> Iterator[list[int]]:
        return _Batches(self)


class _Batches(Iterator[list[int]]):
    """Claims its epoch at the first batch.

    torchdata saves an iterator beside its sampler, and expects the restored one to finish the same pass even
    if nothing is left of it.
    """

    def __init__(self, sampler: OrderedSampler) -> None:
        self._sampler = sampler
        self._has_begun = False
        self._pass: Pass | None = None

    def __next__(self) -> list[int]:
        if self._pass is None:
            if self._has_begun:
                self._sampler.set_epoch(self._sampler._epoch)
            self._pass, self._has_begun = self._sampler.begin(), True
            self._lists = self._pass.lists()
        batch = next(self._lists)
        self._pass.received += 1
        return batch

    def state_dict(self) -> dict[str, bool]:
        return {"has_begun": self._has_begun}

    def load_state_dict(self, state: Mapping[str, bool]) -> None:
        self._has_begun = state["has_begun"]


class _Rows:
    def __init__(self, batches: OrderedSampler) -> None:
        self.batches = batches
        self.data_source = self.dataset = batches._dataset

    def __iter__(self) -> Iterator[int]:
        return chain.from_iterable(self.batches)

    def __len__(self) -> int:
        batches = self.batches
        batches._catch_up()
        return batches._steps(0, batches._epoch if batches.is_distributed else None).rows()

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
