"""Parts of a source that can be read on their own."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

import pyarrow as pa

from fastframe.errors import DataError, Place
from fastframe.sources.pieces import Tables, cut, decoded_bytes

_SLICE_BYTES = 4 << 20


@dataclass(frozen=True)
class Section:
    """Consecutive rows. A section holds no open file, so it may be pickled and shared among threads."""

    rows: int
    #: An estimate of the decoded size.
    nbytes: int
    #: Gives the rows as tables. Its argument is the size to aim for.
    read: Callable[[int], Iterable[pa.Table]] = field(repr=False)
    file: str | None = None

    def tables(self, most_bytes: int) -> Tables:
        """The rows in order, in non-empty tables of about `most_bytes` or less."""
        remaining = self.rows
        for table in self.read(most_bytes):
            remaining -= table.num_rows
            if remaining < 0:
                break
            yield from cut(table, most_bytes)
        if remaining:
            raise file_changed(self.file)


def file_changed(name: str | None) -> DataError:
    return DataError(
        "the file has changed since it was opened",
        place=Place(name),
        remedy="Open it again once it is no longer being written",
    )


def slices(table: pa.Table) -> list[Section]:
    """The sections of a table in memory. They share it, because a pickled slice holds all of its parent."""
    sections, start = [], 0
    for part in cut(table, _SLICE_BYTES):
        sections.append(Section(len(part), decoded_bytes(part), partial(_slice, table, start, len(part))))
        start += len(part)
    return sections


def _slice(table: pa.Table, start: int, rows: int, most_bytes: int) -> list[pa.Table]:
    return [table.slice(start, rows)]
