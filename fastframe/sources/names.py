"""Finding the column that a user means."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from weakref import WeakKeyDictionary

from fastframe.errors import DataError, show
from fastframe.sources.base import Source

_LISTED = 8


def fold(name: str) -> str:
    return name.strip().casefold()


def listing(names: list[str], most: int = _LISTED) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(show, names[:most])) + more


def suggestion(name: str, known: Iterable[str]) -> str | None:
    by_fold = {fold(other): other for other in known}
    close = difflib.get_close_matches(fold(name), by_fold, n=1)
    return f"Did you mean {show(by_fold[close[0]])}?" if close else None


class NameIndex:
    """Names, looked up exactly or else without regard to case and outer spaces."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self._by_fold: dict[str, list[str]] = {}
        for name in names:
            self.add(name)

    def add(self, name: str) -> None:
        self._by_fold.setdefault(fold(name), []).append(name)

    def matches(self, name: str) -> list[str]:
        alike = self._by_fold.get(fold(name), [])
        return [name] if name in alike else alike


_indexes: WeakKeyDictionary[Source, NameIndex] = WeakKeyDictionary()


def match_column(source: Source, name: object) -> str:
    """The entry of `source.names` that `name` means."""
    asked = str(name)
    index = _indexes.get(source)
    if index is None:
        index = _indexes[source] = NameIndex(source.names)
    matches = index.matches(asked)
    if len(matches) == 1:
        return matches[0]

    children = [other for other in source.names if fold(other).startswith(fold(asked) + ".")]
    if matches:
        problem, remedy = "several columns have nearly this name", f"Write one of {listing(matches)} exactly"
    elif children:
        problem, remedy = "a struct is read by its children", f"Ask for {listing(children)}"
    else:
        problem = "there is no such column"
        remedy = suggestion(asked, source.names) or f"The columns are {listing(source.names) or 'none'}"
    raise DataError(problem, place=source.locate(None), column=asked, remedy=remedy)
