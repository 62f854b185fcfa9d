"""The rows of spans, with a place kept in each section that the next window goes on with."""

from __future__ import annotations

import contextlib
import os
import platform
import threading
from collections.abc import Iterable, Iterator, Mapping

import pyarrow as pa

from fastframe.errors import DataError
from fastframe.fields.form import Columns
from fastframe.fields.reading import Wants, columns_from, no_rows
from fastframe.order.windows import Span, as_array
from fastframe.sources import Section, Source, Want
from fastframe.sources.cursor import Cursor
from fastframe.sources.pieces import Tables
from fastframe.sources.sections import file_changed

# Python joins the threads of executors before it runs `atexit`, and this is the only hook ahead of that.
_exiting = threading.Event()
threading._register_atexit(_exiting.set)  # type: ignore[attr-defined]


class Stopped(Exception):
    """Nobody is waiting for the window any more."""


def _stamp(path: str) -> tuple[int, int] | None:
    with contextlib.suppress(OSError, ValueError):
        status = os.stat(path)
        return status.st_size, status.st_mtime_ns
    return None


class Parts:
    """A source's sections, for the columns that the fields need."""

    def __init__(self, source: Source, wants: Wants, is_named: bool) -> None:
        self._source, self._wants = source, wants
        self._sections: dict[tuple[tuple[str, Want], ...], list[Section]] = {}
        self.sections = self._sections_of(wants.first)
        if not self.sections:
            raise no_rows(source)
        self._again = [] if source.typed else list(wants.again)
        names = {section.file for section in self.sections if section.file and is_named}
        self._stamps = {name: (os.path.abspath(name), _stamp(name)) for name in names}
        self._machine = platform.node()

    def _sections_of(self, asked: Mapping[str, Want]) -> list[Section]:
        key = tuple(asked.items())
        if key not in self._sections:
            self._sections[key] = self._source.sections(asked)
        return self._sections[key]

    def tables(self, section: int, most_bytes: int) -> Tables:
        """Columns of text that are needed as numbers too come a second time, at the end."""

        def read(asked: Mapping[str, Want]) -> Tables:
            return self._sections_of(asked)[section].tables(most_bytes)

        if not self._again:
            yield from read(self._wants.first)
            return
        with contextlib.closing(columns_from(read, False, self._wants)) as pieces:
            for piece in pieces:
                arrays = [*piece.natural.values(), *(piece.numbers[name] for name in self._again)]
                yield pa.Table.from_arrays(arrays, [*piece.natural, *self._again])

    def columns(self, table: pa.Table) -> Columns:
        arrays = iter(table.columns)
        natural = dict(zip(self._wants.first, arrays, strict=False))
        return Columns(len(table), natural, natural | dict(zip(self._again, arrays, strict=True)))

    def require_unchanged(self, section: int) -> None:
        """A source notices only another size, and only when it opens the file."""
        name = self.sections[section].file
        path, stamp = self._stamps.get(name or "", ("", None))
        # Another machine may have its own copy.
        if stamp is not None and _stamp(path) != stamp and platform.node() == self._machine:
            raise file_changed(name)


class SpanReader:
    """Different spans may be read on different threads."""

    def __init__(self, parts: Parts, table_bytes: int, readers: int, stop: threading.Event) -> None:
        self._parts, self._table_bytes, self._stop = parts, table_bytes, stop
        #: Held by each thread while it reads, so that more cores take no more memory.
        self.turn = threading.Semaphore(readers)
        self._open: dict[tuple[int, int], Cursor] = {}

    def tables(self, spans: Iterable[Span]) -> Tables:
        for span in spans:
            cursor = self._open.pop((span.section, span.follows), None)
            cursor = cursor or Cursor(self._parts.tables(span.section, self._table_bytes))
            try:
                yield from self._rows(span, cursor)
            except BaseException as error:
                cursor.close()
                if isinstance(error, DataError):
                    self._parts.require_unchanged(span.section)
                raise
            if span.continues:
                self._open[span.section, span.rows.stop] = cursor
            else:
                cursor.close()
            self._parts.require_unchanged(span.section)

    def _rows(self, span: Span, cursor: Cursor) -> Iterator[pa.Table]:
        first, end = span.rows.start, span.rows.stop
        picked = None if isinstance(span.rows, range) else as_array(span.rows)
        while (start := cursor.position) < end:
            if self._stop.is_set() or _exiting.is_set():
                raise Stopped
            table = cursor.next((first if start < first else end) - start)
            if picked is not None:
                low, high = picked.searchsorted([start, cursor.position])
                table = table.take(picked[low:high] - start)
            if start >= first and len(table):
                yield table
        if end == self._parts.sections[span.section].rows:
            cursor.finish()

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()
