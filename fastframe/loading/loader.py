"""The loader."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Generator, Iterator, Mapping
from functools import partial
from itertools import chain, islice
from typing import Any

import torch
from torch.utils import _pytree
from torch.utils.data import DataLoader, IterableDataset

from fastframe.dataset import Dataset, collates_plainly, overrides_rows, transform_of, view_of
from fastframe.device import cuda
from fastframe.device.transfer import Transfers
from fastframe.loading import frameworks, prefetch, ranks
from fastframe.loading.foreign import ForeignSchedule
from fastframe.loading.ordered import OrderedSampler
from fastframe.loading.samplers import BatchSampler
from fastframe.loading.schedule import Pass, Schedule
from fastframe.loading.streamed import OrderedRows, StreamPass, StreamSchedule
from fastframe.loading.unwrapping import Unwrapped, Unwrapper
from fastframe.parallel import thread_count
from fastframe.store.recycling import Recycler
from fastframe.stream import Stream, collates_stream, is_plain

# On the host a slab should stay in the cache. For a GPU it should repay the cost of the CUDA calls.
_SLAB_BYTES = 2 << 20
_GPU_SLAB_BYTES = 8 << 20
_RESIDENT_SLAB_BYTES = 32 << 20
_SLAB_BATCHES = 256
# Threads would only compete with the model over an epoch this small.
_INLINE_BYTES = 4 << 20

# Not `in_order`: a position means nothing once batches overtake each other.
_WORKER_OPTIONS = (
    "num_workers",
    "collate_fn",
    "pin_memory",
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
    "generator",
    "prefetch_factor",
    "persistent_workers",
    "pin_memory_device",
)


def _map_tensors(function: Any, batch: Any) -> Any:
    """Over anything with a `to`, such as a tensor, a `Ragged` or a tokenizer's output."""

    def movable(node: Any) -> bool:
        return hasattr(node, "to")

    return _pytree.tree_map(lambda node: function(node) if movable(node) else node, batch, is_leaf=movable)


def _pinned(node: Any) -> Any:
    return node.pin_memory() if hasattr(node, "pin_memory") else node


def _require_dataset(dataset: Any) -> None:
    library = type(dataset).__module__.partition(".")[0]
    is_table = library in ("pandas", "polars", "pyarrow", "dask") and hasattr(dataset, "columns")
    if is_table or isinstance(dataset, (str, os.PathLike)):
        raise TypeError(
            f"a Loader takes a dataset, not a {type(dataset).__name__}: use ff.Loader(ff.Dataset(...))"
        )


class _Feed:
    """Gives a stock loader the indices of the current pass."""

    current: Pass | None = None

    def __iter__(self) -> Iterator[Any]:
        assert self.current is not None
        yield from self.current.lists()


class Loader(DataLoader[Any]):
    """A `DataLoader` that gathers whole batches on threads, ahead of the loop, and needs no workers.

    With `device`, batches arrive there. The order depends only on `seed` and the epoch; without `seed`,
    `torch.manual_seed` decides it. `distributed` is `True`, a process group or `(rank, world_size)`, and
    `batch_size` is then per rank. All other arguments are those of `DataLoader`. Workers start only
    where there is Python to run for each row: a `collate_fn`, a subclass's `__getitem__`, or other datasets.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        *,
        device: Any = None,
        seed: int | None = None,
        distributed: Any = False,
        **kwargs: Any,
    ) -> None:
        _require_dataset(dataset)
        # Frameworks rebuild a loader from the public attributes that are named like its arguments.
        self.device = None if device is None else cuda.resolve(device)
        self.seed, self.distributed = seed, distributed
        self._unwrapper, self._feed = Unwrapper(), _Feed()
        self._stock: DataLoader[Any] | None = None
        is_sampled = kwargs.get("sampler") is not None or kwargs.get("batch_sampler") is not None
        is_own_order = not is_sampled and not isinstance(dataset, IterableDataset)
        self._gives_rows = is_own_order and batch_size is None
        is_sharding = ranks.is_sharding(distributed)
        if seed is None and shuffle and kwargs.get("generator") is not None:
            seed = ranks.draw_seed(kwargs["generator"])
            seed = ranks.agree_on(seed, distributed) if is_sharding else seed
        if isinstance(dataset, (Stream, OrderedRows)) and batch_size and kwargs.get("collate_fn") is None:
            # Accelerate and subclasses hand over single rows, which torch cannot make ragged or padded.
            kwargs["collate_fn"] = dataset.collate
        if isinstance(dataset, Stream) and not is_plain(dataset) and (shuffle or is_sharding):
            raise ValueError(
                f"{type(dataset).__name__} has its own __iter__, so its rows cannot be shuffled or sharded. "
                "Change the rows with transform= or collate_fn= instead"
            )
        is_streamed = is_plain(dataset) or isinstance(dataset, OrderedRows)
        set_up = (
            self._over_stream if is_streamed else self._in_own_order if is_own_order else self._as_sampled
        )
        self._schedule: Schedule = set_up(dataset, batch_size, shuffle, seed, kwargs)

    def _over_stream(
        self,
        dataset: Any,
        batch_size: int | None,
        shuffle: bool | None,
        seed: int | None,
        kwargs: dict[str, Any],
    ) -> Schedule:
        stream = dataset
        if isinstance(dataset, OrderedRows):
            stream = dataset.schedule.stream
            if shuffle is None and dataset.schedule.is_shuffled:
                shuffle, seed = True, dataset.schedule.seed if seed is None else seed
        super().__init__(dataset, batch_size, **kwargs)
        schedule = StreamSchedule(
            stream, batch_size or 1, bool(shuffle), seed, self.drop_last, self.distributed
        )
        is_ordered = shuffle or ranks.is_sharding(self.distributed)
        vars(self)["dataset"] = OrderedRows(schedule) if is_ordered else stream
        # Lightning sets the epoch here.
        vars(self.sampler)["set_epoch"] = schedule.set_epoch
        return schedule

    def _in_own_order(
        self,
        dataset: Any,
        batch_size: int | None,
        shuffle: bool | None,
        seed: int | None,
        kwargs: dict[str, Any],
    ) -> Schedule:
        ours = BatchSampler(
            dataset,
            1 if batch_size is None else batch_size,
            shuffle=bool(shuffle),
            seed=seed,
            drop_last=kwargs.get("drop_last", False),
            distributed=self.distributed,
        )
        super().__init__(dataset, batch_size, **{**kwargs, "sampler": ours.sampler})
        if ranks.is_sharding(self.distributed) and batch_size is not None:
            # Frameworks can rebuild torch's batch sampler, but it cannot rebalance the last steps.
            vars(self)["batch_sampler"] = ours
        elif batch_size is not None:
            # `Trainer` looks for it here when it resumes.
            vars(self.batch_sampler)["set_epoch"] = ours.set_epoch
        return ours

    def _as_sampled(
        self,
        dataset: Any,
        batch_size: int | None,
        shuffle: bool | None,
        seed: int | None,
        kwargs: dict[str, Any],
    ) -> Schedule:
        """The order is that of the user's sampler, or of another library's iterable."""
        sampler, batches = kwargs.get("sampler"), kwargs.get("batch_sampler")
        # With `batch_size=None`, a sampler of batches goes in as `sampler`.
        slot = "sampler" if batch_size is None and batches is None else "batch_sampler"
        ours = kwargs[slot] if isinstance(kwargs.get(slot), OrderedSampler) else None
        if ours is not None:
            ours.attach(dataset, seed)
        elif isinstance(sampler, OrderedSampler):
            raise ValueError(f"an ff.{type(sampler).__name__} gives whole batches; pass it as batch_sampler=")
        is_sharding = ranks.is_sharding(self.distributed)
        if is_sharding and ours is not None and not ours.is_distributed:
            ours = kwargs[slot] = ours.sharded(self.distributed)
        # To predict, Lightning wraps our sharded sampler and passes `distributed` once more.
        elif is_sharding and (ours is not None or not getattr(batches, "is_distributed", False)):
            raise ValueError(
                "the rows would be sharded twice, or not at all: distributed= goes with shuffle=, or "
                "with an ff.BatchSampler or ff.LengthSampler that is not distributed itself"
            )
        super().__init__(dataset, batch_size, shuffle, **kwargs)
        if ours is None:
            indices = self.sampler if self.batch_sampler is None else self.batch_sampler
            return ForeignSchedule(dataset, indices, self.sampler, seed)
        if slot == "batch_sampler":
            vars(self)["sampler"] = ours.sampler
        return ours

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch."""
        self._schedule.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """A few plain values that say which batch the loop would receive next."""
        return self._schedule.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from a state, with any world size."""
        self._schedule.load_state_dict(state)
        frameworks.tell_lightning(self, self._schedule.steps_left)

    def __len__(self) -> int:
        return len(self._schedule) if isinstance(self._schedule, StreamSchedule) else super().__len__()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_stock": None, "_feed": _Feed()}

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        # A generator, so that nothing starts and no epoch is claimed before the first batch is asked for.
        current = self._schedule.begin()
        if isinstance(current, StreamPass):
            slabs = self._streamed(current)
        elif (found := self._gatherable()) is not None:
            slabs = self._gathered(found, current)
        else:
            slabs = self._through_torch(current)
        with contextlib.closing(slabs):
            for batches in slabs:
                for batch in batches:
                    current.received += 1
                    yield batch
        self._schedule.finish(current)

    def _gatherable(self) -> Unwrapped | None:
        """The dataset, if its batches can be made without Python for each row."""
        found = None if self.batch_sampler is None else self._unwrapper(self.dataset)
        if (
            found is None
            or overrides_rows(found.dataset)
            or type(found.dataset).__getitems__ is not Dataset.__getitems__
        ):
            return None
        return found if collates_plainly(found.dataset, self.collate_fn) else None

    def _moved(self, batch: Any) -> Any:
        device = self.device
        if device is None:
            return batch
        # Elsewhere a non-blocking copy could outlive its source.
        options = {"non_blocking": True} if device.type == "cuda" else {}
        return _map_tensors(lambda node: node.to(device, **options), batch)

    def _through_torch(self, current: Pass) -> Generator[Iterator[Any], None, None]:
        if isinstance(self.dataset, IterableDataset):
            yield map(self._moved, islice(super().__iter__(), current.position, None))
            return
        if self._stock is None or not self.persistent_workers:
            options = {name: getattr(self, name) for name in _WORKER_OPTIONS if hasattr(self, name)}
            self._feed = _Feed()
            if self.batch_sampler is None:
                feed = _Singles(self._feed) if self._gives_rows else self._feed
                options |= {"batch_size": None, "sampler": feed}
            else:
                options["batch_sampler"] = self._feed
            self._stock = DataLoader(self.dataset, **options)
        self._feed.current = current
        yield map(self._moved, self._stock)

    def _streamed(self, current: StreamPass) -> Generator[Iterator[Any], None, None]:
        is_gathered = self.batch_sampler is not None and collates_stream(current.stream, self.collate_fn)
        with contextlib.closing(current.windows()) as windows:
            for dataset, part in windows:
                if is_gathered:
                    yield from self._gathered(Unwrapped(dataset, None), part)
                else:
                    rows = map(dataset.__getitems__, part.lists())
                    given = chain.from_iterable(rows) if self.batch_sampler is None else rows
                    batches = map(self.collate_fn, given)
                    if self.pin_memory and torch.cuda.is_available():
                        batches = map(partial(_map_tensors, _pinned), batches)
                    yield map(self._moved, batches)
                del dataset, part

    def _gathered(self, found: Unwrapped, current: Pass) -> Generator[Iterator[Any], None, None]:
        gather, transform = view_of(found.dataset).gather, transform_of(found.dataset)
        plan = gather.plan(True)
        connection = None if self.device is None or plan.device is not None else cuda.connect(self.device)
        if plan.device is not None:
            new_slab, slab_bytes = plan.slab, _RESIDENT_SLAB_BYTES
        elif connection is not None:
            new_slab, slab_bytes = Transfers(connection).slab, _GPU_SLAB_BYTES
        else:
            new_slab, slab_bytes = Recycler().slab, _SLAB_BYTES
        runs = (
            (gather.locate(found.locate(rows)), bounds)
            for rows, bounds in current.runs(int(slab_bytes / max(plan.row_bytes, 1)), _SLAB_BATCHES)
        )
        is_small = len(found.dataset if found.rows is None else found.rows) * plan.row_bytes < _INLINE_BYTES
        if plan.device is not None or is_small or (thread_count() == 1 and connection is None):
            slabs = prefetch.inline(plan, runs, new_slab)
        else:
            slabs = prefetch.threaded(plan, runs, new_slab, max(thread_count() - 1, 1))
        has_arrived = (
            self.device is None
            or connection is not None
            or self.device == (plan.device or torch.device("cpu"))
        )
        pins = self.pin_memory and self.device is None and plan.device is None and torch.cuda.is_available()
        with contextlib.closing(slabs):
            for batches in slabs:
                if pins:
                    batches = (_map_tensors(_pinned, batch) for batch in batches)
                elif not has_arrived:
                    batches = map(self._moved, batches)
                yield batches if transform is None else map(transform, batches)


class _Singles:
    """Batches of one row as bare indices, for `batch_size=None`."""

    def __init__(self, feed: _Feed) -> None:
        self._feed = feed

    def __iter__(self) -> Iterator[int]:
        return (row for (row,) in self._feed)
