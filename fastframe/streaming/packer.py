"""Packs each table into its window as soon as it is decoded, so that no window is ever held as Arrow."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastframe.building.joining import Joiner
from fastframe.building.workspace import Workspace
from fastframe.fields.blame import Blame
from fastframe.fields.conforming import Likeness
from fastframe.fields.encoding import Encoding
from fastframe.fields.reading import locating
from fastframe.order.windows import Span, as_array, count_rows
from fastframe.parallel import threaded_map
from fastframe.sources import Source
from fastframe.sources.pieces import chained
from fastframe.store.store import Lane, Store, fill_rows
from fastframe.streaming.reader import Parts, SpanReader

# Smaller tables are chained, since packing costs some Python for each column however few the rows.
_CHAINED_BYTES = 1 << 20
_TASK_BYTES = 4 << 20


class TooLarge(NamedTuple):
    """The lists and objects of a window that was not kept."""

    nbytes: int


class Packer:
    """Stores that are not refittable all have one layout of records, whatever their values."""

    def __init__(self, source: Source, parts: Parts, encoding: Encoding, likeness: Likeness) -> None:
        self._source, self._parts, self._encoding, self._likeness = source, parts, encoding, likeness
        self._starts = np.cumsum([0, *(section.rows for section in parts.sections)])

    def _source_row(self, spans: Sequence[Span], row: int) -> int:
        return int(np.concatenate([as_array(span.rows) + self._starts[span.section] for span in spans])[row])

    @contextlib.contextmanager
    def _blaming(self, spans: Sequence[Span], start: int) -> Iterator[None]:
        with locating(self._source), Blame(None, lambda row: self._source_row(spans, start + row)):
            yield

    def sample(self, span: Span, table: pa.Table) -> Store:
        """The span's rows, which are those of the table, with records of their own."""
        with self._blaming([span], 0):
            columns = self._likeness.conformed(self._parts.columns(table), refittable=False)
            return self._encoding.store(columns)

    def _pack_table(self, table: pa.Table, records: np.ndarray, like: Store) -> Store:
        """Fills the records, and returns the lists and objects."""
        columns = self._likeness.conformed(self._parts.columns(table), refittable=False)
        contents = dict(self._encoding.root.stored(columns))
        lanes = [item for item in contents.values() if isinstance(item, Lane)]
        assert [lane.dtype for lane in lanes] == [slot.dtype for slot in like.slots.values()]
        fill_rows(lanes, records)
        rest = Store(len(table), {key: item for key, item in contents.items() if key not in like.slots})
        self._encoding.root.verify(Store.laid_out(records, like.slots, rest.lists, rest.objects))
        return rest

    def _tasks(self, spans: Sequence[Span]) -> list[list[Span]]:
        tasks: list[list[Span]] = []
        size = float(_TASK_BYTES)
        for span in spans:
            if size >= _TASK_BYTES:
                tasks.append([])
                size = 0
            section = self._parts.sections[span.section]
            tasks[-1].append(span)
            size += section.nbytes * len(span.rows) / section.rows
        return tasks

    def pack(
        self, spans: Sequence[Span], reader: SpanReader, records: np.ndarray, like: Store, most_bytes: float
    ) -> Store | TooLarge:
        """A store over `records`, laid out as `like`, unless its lists and objects pass `most_bytes`."""
        tasks = self._tasks(spans)
        starts = [0, *accumulate(map(count_rows, tasks))]
        pieces: list[list[Store]] = [[] for _ in tasks]
        sizes = [0] * len(tasks)

        def run(at: int) -> None:
            start = starts[at]
            with reader.turn, contextlib.closing(chained(reader.tables(tasks[at]), _CHAINED_BYTES)) as tables:
                for table in tables:
                    with self._blaming(spans, start):
                        piece = self._pack_table(table, records[start : start + len(table)], like)
                    start += len(table)
                    sizes[at] += piece.nbytes
                    # The rest is still read, to learn its size and to keep each lane's place.
                    if sum(sizes) <= most_bytes:
                        pieces[at].append(piece)

        threaded_map(run, range(len(tasks)), len(tasks) * _TASK_BYTES)
        if sum(sizes) > most_bytes:
            return TooLarge(sum(sizes))
        joiner = Joiner(Workspace())
        for own in pieces:
            while own:
                joiner.add(own[0].rows, own.pop(0).contents(None))
        rest = joiner.finish()
        return Store.laid_out(records, like.slots, rest.lists, rest.objects)
