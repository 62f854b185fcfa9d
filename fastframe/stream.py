"""The iterable dataset."""

from __future__ import annotations

import contextlib
import copy
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, pairwise
from typing import Any

import torch.utils.data

from fastframe import bridge
from fastframe.building.request import checked_request
from fastframe.building.scanning import fit_by_scanning
from fastframe.collation import for_changed_rows
from fastframe.dataset import Dataset, Transform, collates_plainly, dataset_over, rows_of
from fastframe.fields.schema import Schema
from fastframe.order.steps import Shard
from fastframe.order.windows import Window, Windows
from fastframe.sizes import parse_size, spell_size
from fastframe.sources.paths import is_named
from fastframe.store.store import Store
from fastframe.streaming.feed import Feed
from fastframe.streaming.trainer import trainer_order
from fastframe.summary import Summarised
from fastframe.view import View


class Stream(Summarised, torch.utils.data.IterableDataset[Any]):
    """A table that is read anew each epoch, within `buffer` bytes and a fixed overhead.

    The other arguments are those of `Dataset`. `ff.Loader` gives it batches, shuffling, sharding and resume.
    On its own it gives rows in the source's order, and each worker of a `DataLoader` reads its own share.
    """

    def __init__(
        self,
        source: Any,
        fields: Any = None,
        *,
        label: Any = None,
        like: Dataset | Stream | Schema | None = None,
        transform: Transform | None = None,
        buffer: int | str = "1GB",
        **reading: Any,
    ) -> None:
        size = parse_size(buffer, "buffer")
        request = checked_request(source, fields, label, like, reading)
        opened = request.open()
        encoding, likeness = fit_by_scanning(request, opened)
        self._feed = Feed(opened, is_named(source), encoding, likeness, size)
        #: In a worker: the seed and the next epoch of the `Trainer` that started it.
        self._trained: tuple[int | None, int] | None = None
        #: Its first rows. Each window is a dataset like this one.
        self._head = dataset_over(View(self._feed.head, encoding), transform)

    @property
    def schema(self) -> Schema:
        """The source types, shapes, dtypes, classes, vocabularies and statistics."""
        return self._head.schema

    def __len__(self) -> int:
        return self._feed.rows

    def __iter__(self) -> Iterator[Any]:
        info = torch.utils.data.get_worker_info()
        seed, epoch = (info and self._trained) or trainer_order() or (None, 0)
        if info is not None:
            self._trained = seed, epoch + 1
        worker = Shard() if info is None else Shard(info.id, info.num_workers)
        order = self._feed.budget.windows(seed, epoch, worker.world_size)
        face = self if is_plain(self) else None
        return each_row(self, face, order, lambda size: order.for_worker(worker, size or 1))

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker cannot see who started it.
        return {**vars(self), "_trained": trainer_order()}

    def __getitem__(self, index: Any) -> Any:
        raise TypeError("a Stream has no rows by position; iterate over it, or use ff.Dataset")

    def collate(self, rows: Sequence[Any]) -> Any:
        """The batch for a list of rows, with ragged and padded fields. Keys may have been removed."""
        if is_plain(self) or isinstance(rows, Mapping) or not len(rows):
            return self._head.collate(rows)
        return for_changed_rows(self._feed.encoding.root).collate(rows)

    def with_transform(self, transform: Transform | None) -> Stream:
        """The same data with another transform, or none."""
        derived = copy.copy(self)
        derived._head = self._head.with_transform(transform)
        return derived

    def _summary(self) -> tuple[str, str, dict[str, str]]:
        facts = f"{len(self):,} rows, a buffer of {spell_size(self._feed.budget.buffer)}"
        return facts, self._feed.source.describe(), self.schema.outputs


def feed_of(stream: Stream) -> Feed:
    return stream._feed


def window_of(stream: Stream, store: Store) -> Dataset:
    return stream._head._over(View(store, stream._feed.encoding))


def is_plain(dataset: Any) -> bool:
    """A stream whose rows no subclass changes."""
    return isinstance(dataset, Stream) and type(dataset).__iter__ is Stream.__iter__


def collates_stream(stream: Stream, collate_fn: Any) -> bool:
    """Whether the collator would only make the stream's own batch of its rows."""
    if getattr(collate_fn, "__func__", None) is Stream.collate:
        collate_fn = collate_fn.__self__._head.collate
    return collates_plainly(stream._head, collate_fn)


def each_row(
    stream: Stream,
    face: object,
    order: Windows,
    plan: Callable[[int], Iterator[Window]],
    is_rebalanced: bool = False,
) -> Iterator[Any]:
    """The rows of the windows that `plan` gives for a stock loader's batch size, or 0 if none is known.

    `face` is the dataset as that loader holds it. With `is_rebalanced`, a short batch need not be the last.
    """

    def groups() -> Iterator[Iterable[Any]]:
        call = bridge.trace_iteration(face, sys._getframe(1))
        is_collated, size = collates_stream(stream, call.collate_fn), len(call.indices)
        with contextlib.closing(stream._feed.load(order, plan(size))) as loaded:
            for store, rows, bounds in loaded:
                dataset = window_of(stream, store)
                if not is_collated:
                    yield rows_of(dataset, rows[: bounds[-1]])
                for start, stop in pairwise(map(int, bounds) if is_collated else ()):
                    # The loader counts the rows, and the collator looks only at the first.
                    yield call.finish(dataset[rows[start:stop]]) * (size if is_rebalanced else stop - start)
                del dataset, store, rows

    return chain.from_iterable(groups())
