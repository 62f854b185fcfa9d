"""Turns the windows of an order into stores, one window ahead, on a background thread."""

from __future__ import annotations

import contextlib
import hashlib
import math
import threading
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from fastframe.fields.blame import Blame
from fastframe.fields.conforming import Likeness
from fastframe.fields.encoding import Encoding
from fastframe.fields.numbers import Numbers
from fastframe.fields.reading import columns_from, locating, no_rows
from fastframe.fields.uneven import Uneven
from fastframe.order.windows import Span, Window, Windows, as_array
from fastframe.sources import Section, Source, Want
from fastframe.sources.pieces import Tables, decoded_bytes
from fastframe.store.store import Store
from fastframe.streaming.reader import WindowReader

# These decide the order, so saved states rely on them.
# The buffer holds the window in use, the next as read and as packed, and the readers of the lanes.
_WINDOWS_IN_BUFFER = 4
_UNSHUFFLED_BYTES = 64_000_000
# A reader holds a page and a dictionary of each column, and a descriptor.
_COLUMN_READER_BYTES = 1_000_000
_SPARE_READER_BYTES = 128_000_000
_MOST_LANES = 64
_HEAD_ROWS = 64
_PROBED_SECTIONS = 4

_LEAST_TABLE_BYTES = 1 << 18
_MOST_TABLE_BYTES = 16 << 20

#: A window, its store, and the order of the store's rows.
Loaded = tuple[Window, Store, np.ndarray]


def _packed_bytes(encoding: Encoding, row_bytes: float) -> float:
    """A row may be larger in the store than in the source: int8 as float32, or short lists as int64."""
    fixed, growth = 0, 1
    for part in encoding.parts():
        if isinstance(part, Numbers):
            fixed += part.width * (part.dtype.itemsize if part.scaling is None else 8)
        elif isinstance(part, Uneven):
            growth = max(growth, part.dtype.itemsize // 4)
        else:
            fixed += 8 * sum(1 for _ in part.uses())
    # Its place in the window's order takes eight bytes too.
    return max(row_bytes * growth, fixed) + 8


def _swell(sections: Sequence[Section]) -> int:
    """A footer can understate text and lists a thousandfold, so decode the first rows of a few sections."""
    swell = 1.0
    for section in sections[:: -(-len(sections) // _PROBED_SECTIONS)]:
        with contextlib.closing(section.tables(_LEAST_TABLE_BYTES)) as tables:
            table = next(tables)
        if all(pa.types.is_primitive(kind) for kind in table.schema.types):
            break
        swell = max(swell, decoded_bytes(table) / len(table) * section.rows / max(section.nbytes, 1))
    # Coarse, so that another release of Arrow gives the same order.
    return 1 << round(math.log2(swell))


class Feed:
    def __init__(self, source: Source, encoding: Encoding, likeness: Likeness, buffer: int) -> None:
        self.source, self.encoding, self.buffer, self._likeness = source, encoding, buffer, likeness
        self._sections: dict[tuple[tuple[str, Want], ...], list[Section]] = {}
        sections = self._sections_of(likeness.wants.first)
        if not sections:
            raise no_rows(source)
        self.section_rows = [section.rows for section in sections]
        self.rows = sum(self.section_rows)
        self._starts = np.cumsum([0, *self.section_rows])
        swell = _swell(sections) if source.typed else 1
        self._row_bytes = [_packed_bytes(encoding, swell * one.nbytes / one.rows) for one in sections]
        reader_bytes = min(
            max(section.nbytes for section in sections), _COLUMN_READER_BYTES * len(likeness.wants.first)
        )
        lanes = (buffer // _WINDOWS_IN_BUFFER + _SPARE_READER_BYTES) // max(reader_bytes, 1)
        self._lanes = max(1, min(lanes, _MOST_LANES))

    def _sections_of(self, asked: Mapping[str, Want]) -> list[Section]:
        key = tuple(asked.items())
        if key not in self._sections:
            self._sections[key] = self.source.sections(asked)
        return self._sections[key]

    def layout(self) -> str:
        """A digest of all that the order depends on, besides the seed and the epoch."""
        facts = np.array([*self.section_rows, *self._row_bytes, self._lanes, self.buffer], "<f8")
        return hashlib.sha256(facts.tobytes()).hexdigest()[:16]

    def windows(self, seed: int | None, epoch: int) -> Windows:
        size = self.buffer // _WINDOWS_IN_BUFFER
        size = min(size, _UNSHUFFLED_BYTES) if seed is None else size
        return Windows(self.section_rows, self._row_bytes, size, self._lanes, seed, epoch)

    def head(self) -> Store:
        """The first few rows."""
        with contextlib.closing(_Packer(self, _LEAST_TABLE_BYTES)) as packer:
            return packer.pack([Span(0, range(min(self.section_rows[0], _HEAD_ROWS)))])

    def load(self, windows: Iterator[Window], is_shuffled: bool) -> Generator[Loaded, None, None]:
        """Closing the generator stops the reading and joins its threads."""
        share = self.buffer // _WINDOWS_IN_BUFFER // (2 * self._lanes if is_shuffled else 2)
        packer = _Packer(self, min(max(share, _LEAST_TABLE_BYTES), _MOST_TABLE_BYTES))

        def load_next() -> Loaded | None:
            window = next(windows, None)
            return None if window is None else (window, packer.pack(window.spans), window.order())

        with contextlib.closing(packer), ThreadPoolExecutor(1, thread_name_prefix="fastframe") as thread:
            try:
                ahead: Future[Loaded | None] = thread.submit(load_next)
                while (loaded := ahead.result()) is not None:
                    ahead = thread.submit(load_next)
                    yield loaded
                    del loaded
            finally:
                packer.stop.set()

    def source_row(self, spans: Sequence[Span], row: int) -> int:
        return int(np.concatenate([as_array(span.rows) + self._starts[span.section] for span in spans])[row])


class _Packer:
    """One pass's readers."""

    def __init__(self, feed: Feed, table_bytes: int) -> None:
        self._feed, self._table_bytes = feed, table_bytes
        self._readers: dict[int, WindowReader] = {}
        self.stop = threading.Event()

    def pack(self, spans: Sequence[Span]) -> Store:
        feed = self._feed

        def read(asked: Mapping[str, Want]) -> Tables:
            sections = feed._sections_of(asked)
            reader = self._readers.setdefault(
                id(sections), WindowReader(sections, self._table_bytes, self.stop)
            )
            table: pa.Table = reader.read(spans)
            yield table

        columns = next(columns_from(read, feed.source.typed, feed._likeness.wants))
        with locating(feed.source), Blame(None, lambda row: feed.source_row(spans, row)):
            return feed.encoding.store(feed._likeness.conformed(columns, refittable=False))

    def close(self) -> None:
        for reader in self._readers.values():
            reader.close()
