"""Reads the rows of each window, and keeps its place in the sections that the next one goes on with."""

from __future__ import annotations

import threading
from collections.abc import Sequence

import pyarrow as pa

from fastframe.fields.cursor import Cursor
from fastframe.order.windows import Span
from fastframe.parallel import threaded_map
from fastframe.sources import Section


class Stopped(Exception):
    """Nobody is waiting for the window any more."""


class WindowReader:
    def __init__(self, sections: Sequence[Section], table_bytes: int, stop: threading.Event) -> None:
        self._sections, self._table_bytes, self._stop = sections, table_bytes, stop
        self._open: dict[int, Cursor] = {}

    def _read(self, span: Span, cursor: Cursor | None) -> tuple[list[pa.Table], Cursor]:
        section, first, end = self._sections[span.section], int(span.rows[0]), int(span.rows[-1]) + 1
        cursor = cursor or Cursor(section.tables(self._table_bytes))
        tables = []
        try:
            while (start := cursor.position) < end:
                if self._stop.is_set():
                    raise Stopped
                table = cursor.next((first if start < first else end) - start)
                if start >= first and not isinstance(span.rows, range):
                    low, high = span.rows.searchsorted([start, cursor.position])
                    table = table.take(span.rows[low:high].astype("int64") - start)
                tables += [table] if start >= first else []
            if end == section.rows:
                cursor.finish()
        except BaseException:
            cursor.close()
            raise
        if not span.continues:
            cursor.close()
        return tables, cursor

    def read(self, spans: Sequence[Span]) -> pa.Table:
        # Only the first span of a lane can find its cursor.
        cursors = [self._open.pop(span.lane, None) for span in spans]
        size = sum(self._sections[span.section].nbytes for span in spans)
        results = threaded_map(lambda at: self._read(spans[at], cursors[at]), range(len(spans)), size)
        for span, (_, cursor) in zip(spans, results, strict=True):
            if span.continues:
                self._open[span.lane] = cursor
        return pa.concat_tables(table for tables, _ in results for table in tables)

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()
