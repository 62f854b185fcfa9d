"""Turns the windows of an order into stores, one window ahead, on a background thread."""

from __future__ import annotations

import contextlib
import hashlib
import math
import threading
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastframe.fields.conforming import Likeness
from fastframe.fields.encoding import Encoding
from fastframe.order.windows import Span, Window, Windows, count_rows, picked
from fastframe.parallel import threaded_map
from fastframe.sources import Source
from fastframe.sources.cursor import Cursor
from fastframe.store.store import Store, aligned_zeros
from fastframe.streaming import budget
from fastframe.streaming.budget import Budget, Probe
from fastframe.streaming.packer import Packer, TooLarge
from fastframe.streaming.reader import Parts, SpanReader
from fastframe.view import View

_PROBED_ROWS = 32
_THREAD_NAME = "fastframe"


class Loaded(NamedTuple):
    """Some batches. The store's memory is used again, so nothing may read it once the next is asked for."""

    store: Store
    #: The store's rows.
    order: np.ndarray
    #: Of the batches, in `order`.
    bounds: np.ndarray


class Feed:
    def __init__(
        self, source: Source, is_named: bool, encoding: Encoding, likeness: Likeness, buffer: int
    ) -> None:
        self.source, self.encoding = source, encoding
        self.parts = Parts(source, likeness.wants, is_named)
        self.packer = Packer(source, self.parts, encoding, likeness)
        sections = self.parts.sections
        self.rows = sum(section.rows for section in sections)
        columns = len(likeness.wants.first)
        probed = budget.probed(len(sections))
        # A probe may hold all of its section, so large ones take turns.
        size = sum(sections[at].nbytes for at in probed)
        probes = threaded_map(lambda at: self._probe(at, columns), probed, size if size <= buffer // 2 else 0)
        #: The first few rows.
        self.head = probes[0].store
        # Taken now, so that a state can still be saved once the source has failed.
        marks = [View(probe.store, encoding).fingerprint(np.arange(probe.store.rows)) for probe in probes]
        self.fingerprint = hashlib.sha256("".join(marks).encode()).hexdigest()[:16]
        self.budget = Budget(buffer, sections, columns, probes)
        # Arrow keeps what this thread has freed, and other threads do the reading.
        pa.default_memory_pool().release_unused()

    def _probe(self, at: int, columns: int) -> Probe:
        section = self.parts.sections[at]
        # Even with thousands of columns, one table should hold a probe's rows.
        table_bytes = max(budget.LEAST_TABLE_BYTES, 9 * _PROBED_ROWS * columns)
        with contextlib.closing(Cursor(self.parts.tables(at, table_bytes))) as cursor:
            table = cursor.take(min(section.rows, _PROBED_ROWS))
        store = self.packer.sample(Span(at, range(len(table))), table)
        return Probe(section, store, table.get_total_buffer_size())

    def load(self, order: Windows, windows: Iterator[Window]) -> Generator[Loaded, None, None]:
        """Closing the generator stops the reading and joins its threads."""
        stop = threading.Event()
        reading = _Reading(self, order, stop).all(windows)
        thread = ThreadPoolExecutor(1, thread_name_prefix=_THREAD_NAME)
        ahead = thread.submit(next, reading, None)
        try:
            while (loaded := ahead.result()) is not None:
                ahead = thread.submit(next, reading, None)
                yield loaded
                del loaded
        finally:
            stop.set()
            ahead.add_done_callback(lambda _: reading.close())
            # The garbage collector may close this on one of the very threads that it would wait for.
            thread.shutdown(wait=not threading.current_thread().name.startswith(_THREAD_NAME))
            # A failure in the future refers to this frame, and so would keep the windows.
            del ahead


class _Reading:
    """One pass. Two blocks of records take turns, since fresh pages cost as much as packing them does."""

    def __init__(self, feed: Feed, order: Windows, stop: threading.Event) -> None:
        self._feed, self._order = feed, order
        self._reader = SpanReader(feed.parts, budget.table_bytes(order), order.readers, stop)
        self._blocks = [feed.head.records[:0]] * 2

    def all(self, windows: Iterator[Window]) -> Generator[Loaded, None, None]:
        with contextlib.closing(self._reader):
            for window in windows:
                yield from self._load(window.spans, window.order(), window.bounds)

    def _records(self, rows: int) -> np.ndarray:
        if len(self._blocks[0]) < rows:
            like = self._feed.head.records
            self._blocks[0] = like  # The old block goes first.
            self._blocks[0] = aligned_zeros((rows + rows // 8, like.shape[1]), like.dtype)
        return self._blocks[0][:rows]

    def _load(self, spans: Sequence[Span], order: np.ndarray, bounds: np.ndarray) -> Iterator[Loaded]:
        batches = len(bounds) - 1
        most = budget.most_list_bytes(self._order) if batches > 1 else math.inf
        feed = self._feed
        store = feed.packer.pack(spans, self._reader, self._records(count_rows(spans)), feed.head, most)
        if not isinstance(store, TooLarge):
            self._blocks.reverse()
            yield Loaded(store, order, bounds)
            return
        # The same batches in the same order, at the price of decoding the window once for each part.
        step = max(int(batches * 0.9 * most / store.nbytes), 1)
        for first in range(0, batches, step):
            edges = bounds[first : first + step + 1]
            rows = order[edges[0] : edges[-1]]
            yield from self._load(picked(spans, rows), rows.argsort().argsort(), edges - edges[0])
