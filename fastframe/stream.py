"""The iterable dataset."""

from __future__ import annotations

import contextlib
import copy
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from typing import Any

import torch.utils.data

from fastframe import bridge
from fastframe.building.request import checked_request
from fastframe.building.scanning import fit_by_scanning
from fastframe.dataset import Dataset, Transform, collates_plainly, dataset_over, rows_of
from fastframe.fields.schema import Schema
from fastframe.order.steps import Shard
from fastframe.sizes import parse_size, spell_size
from fastframe.store.store import Store
from fastframe.streaming.feed import Feed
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
        self._feed = Feed(opened, encoding, likeness, size)
        #: Its first rows. Each window is a dataset like this one.
        self._head = dataset_over(View(self._feed.head(), encoding), transform)

    @property
    def schema(self) -> Schema:
        """The source types, shapes, dtypes, classes, vocabularies and statistics."""
        return self._head.schema

    def __len__(self) -> int:
        return self._feed.rows

    def __iter__(self) -> Iterator[Any]:
        return each_row(self, self if is_plain(self) else None, None, 0, Shard())

    def __getitem__(self, index: Any) -> Any:
        raise TypeError("a Stream has no rows by position; iterate over it, or use ff.Dataset")

    def collate(self, rows: Sequence[Any]) -> Any:
        """The batch for a list of rows, with ragged and padded fields. Keys may have been removed."""
        return self._head.collate(rows)

    def with_transform(self, transform: Transform | None) -> Stream:
        """The same data with another transform, or none."""
        derived = copy.copy(self)
        derived._head = self._head.with_transform(transform)
        return derived

    def _summary(self) -> tuple[str, str, dict[str, str]]:
        facts = f"{len(self):,} rows, a buffer of {spell_size(self._feed.buffer)}"
        return facts, self._feed.source.describe(), self.schema.outputs


def feed_of(stream: Stream) -> Feed:
    return stream._feed


def head_of(stream: Stream) -> Dataset:
    return stream._head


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


def each_row(stream: Stream, face: object, seed: int | None, epoch: int, shard: Shard) -> Iterator[Any]:
    """This worker's share of this rank's rows. `face` is the dataset as a stock loader would hold it."""
    worker, feed = torch.utils.data.get_worker_info(), stream._feed
    at, workers = (0, 1) if worker is None else (worker.id, worker.num_workers)
    reader = Shard(shard.rank * workers + at, shard.world_size * workers)

    def groups() -> Iterator[Iterable[Any]]:
        call = bridge.trace_iteration(face, sys._getframe(1))
        is_collated = collates_stream(stream, call.collate_fn)
        windows = feed.windows(seed, epoch).alone(reader, len(call.indices) if is_collated else 1)
        with contextlib.closing(feed.load(windows, seed is not None)) as loaded:
            for window, store, order in loaded:
                dataset = window_of(stream, store)
                if not is_collated:
                    yield rows_of(dataset, order)
                for start, stop in pairwise(window.bounds.tolist() if is_collated else ()):
                    # The loader counts the rows, and the collator looks only at the first.
                    yield call.finish(dataset[order[start:stop]]) * (stop - start)
                del dataset, store, order

    return chain.from_iterable(groups())
