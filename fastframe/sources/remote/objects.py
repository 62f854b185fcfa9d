"""One version of one object, read by ranges.

The version is checked after every fetch and before its bytes are used, so no row comes from another one.
"""

from __future__ import annotations

import io
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from fastframe.errors import DataError, Place
from fastframe.sources.file import Range
from fastframe.sources.remote.clients import Client, Version
from fastframe.sources.remote.service import Service, concurrently
from fastframe.sources.sections import file_changed

#: Bytes, and where they start.
Block = tuple[int, bytes]

# What pyarrow reads of a Parquet file's end, in the hope that it holds the footer.
_END_BYTES = 64 << 10
_LEAST_BYTES = 4 << 10
_MOST_AHEAD = 16 << 20
#: One connection is far slower than the network, so a large range is fetched in parts.
_PART_BYTES = 4 << 20
#: A gap this small costs less than another request.
_GAP_BYTES = 8 << 10


def _merged(ranges: Iterable[Range]) -> list[Range]:
    merged: list[Range] = []
    for start, stop in sorted(ranges):
        if merged and start <= merged[-1][1] + _GAP_BYTES:
            merged[-1] = merged[-1][0], max(merged[-1][1], stop)
        elif start < stop:
            merged.append((start, stop))
    return merged


class RemoteObject:
    def __init__(self, service: Service, path: str, name: str) -> None:
        self.service, self._path, self.name = service, path, name
        self._version: Version | None = None
        self._ends: list[Block] = []
        #: All of it, from a server that cannot give less.
        self._whole: bytes | None = None

    def _current_version(self) -> Version:
        return self.service.ask(self.name, lambda client: client.version(self._path))

    @property
    def version(self) -> Version:
        """The first that was seen. Before Python 3.12, `cached_property` has one lock for all objects."""
        self._version = self._version or self._current_version()
        return self._version

    @property
    def size(self) -> int:
        if self.version.size is not None:
            return self.version.size
        if self._whole is None:
            self._whole = self.service.ask(self.name, lambda client: client.read(self._path, 0, None))
        return len(self._whole)

    def _require_unchanged(self) -> None:
        try:
            is_same = self._current_version() == self.version
        except FileNotFoundError:
            is_same = False
        if not is_same:
            raise file_changed(self.name)

    def _part(self, part: Range) -> bytes:
        def read(client: Client) -> bytes:
            return client.read(self._path, *part)

        data = self.service.ask(self.name, read)
        if len(data) == part[1] - part[0]:
            return data
        if len(data) != self.size:
            raise DataError(
                f"the store sent {len(data):,} bytes in place of {part[1] - part[0]:,}",
                place=Place(self.name),
                remedy="Try again, or download the file first",
            )
        self._whole = data
        return data[slice(*part)]

    def fetch(self, ranges: Iterable[Range]) -> list[Block]:
        size = self.size
        if self._whole is not None:
            return [(0, self._whole)]
        ranges = _merged((max(start, 0), min(stop, size)) for start, stop in ranges)
        parts = [
            [(at, min(at + _PART_BYTES, stop)) for at in range(start, stop, _PART_BYTES)]
            for start, stop in ranges
        ]
        try:
            fetched = iter(concurrently(self._part, [part for own in parts for part in own]))
        except (DataError, FileNotFoundError):
            self._require_unchanged()
            raise
        self._require_unchanged()
        return [(own[0][0], b"".join(next(fetched) for _ in own)) for own in parts]

    @contextmanager
    def opening(self) -> Iterator[None]:
        """Its two ends are fetched together and held, since finding a format opens it several times."""
        size = self.size
        self._ends = self.fetch([(0, _LEAST_BYTES), (size - _END_BYTES, size)]) if size else []
        try:
            yield
        finally:
            self._ends = []

    def open(self, ranges: Sequence[Range] = ()) -> pa.NativeFile:
        """`ranges` are those that will be read. They are fetched at once."""
        return pa.PythonFile(_Reader(self, self.fetch(ranges) if ranges else self._ends), "r")


class _Reader(io.RawIOBase):
    def __init__(self, source: RemoteObject, held: list[Block]) -> None:
        self._source, self._held = source, held
        self._starts = [start for start, _ in held]
        self._latest: Block = (0, b"")
        self._position = 0
        #: The bytes read one after another, up to here. As many again are fetched ahead.
        self._run: Range = (0, 0)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._source.size)[whence]
        return self._position

    def _from_memory(self, start: int, stop: int) -> bytes:
        at = bisect_right(self._starts, start)
        for first, data in (self._latest, *self._held[at - 1 : at]):
            if first <= start < first + len(data):
                return data[start - first : stop - first]
        return b""

    def read(self, size: int = -1) -> bytes:
        start, end = self._position, self._source.size
        stop = end if size < 0 else min(start + size, end)
        run_start = self._run[0] if self._run[1] == start else start
        data = self._from_memory(start, stop)
        if (reached := start + len(data)) < stop:
            ahead = min(start - run_start, _MOST_AHEAD)
            (self._latest,) = self._source.fetch([(reached, max(stop + ahead, reached + _LEAST_BYTES))])
            data += self._from_memory(reached, stop)
        self._position = start + len(data)
        self._run = run_start, self._position
        return data

    def close(self) -> None:
        self._held, self._latest = [], (0, b"")
        super().close()
