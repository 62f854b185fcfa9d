"""What tells one entry from another: the files, their state, and everything that was asked of them."""

from __future__ import annotations

import contextlib
import copy
import functools
import hashlib
import io
import os
import pickle
import time
import uuid
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from fastframe.building.request import Request
from fastframe.cache.folder import user
from fastframe.cache.workspace import as_stream
from fastframe.errors import DataError, Place
from fastframe.fields import saving
from fastframe.sources import Source, Stamp, anchored, source_stamps
from fastframe.version import __version__

# Raise it when a change makes an entry mean something else.
FORMAT = 2

_UNPICKLABLE = (pickle.PicklingError, TypeError, AttributeError, pa.ArrowException)


class SourceChanged(DataError):
    pass


class _Canonical(pickle.Pickler):
    def persistent_id(self, value: Any) -> Any:
        # The order of a set differs from one process to the next.
        return " ".join(sorted(map(_digest, value))) if isinstance(value, (set, frozenset)) else None


def _digest(value: Any) -> str:
    """Equal pickles mean equal requests. Unlike its text, a filter's pickle is the whole expression."""
    content = io.BytesIO()
    pickler = _Canonical(content, protocol=5)
    pickler.fast = True  # No memo, which would depend on which equal strings are one object.
    pickler.dump(value)
    return hashlib.sha256(content.getbuffer()).hexdigest()


def _asked(request: Request) -> str | None:
    """`None` if nothing could tell it from another request: a function's name does not say what it does."""
    # Credentials do not change the data.
    reading = sorted(item for item in request.reading.items() if item[0] != "storage_options")
    if any(callable(value) for _, value in reading):
        return None
    asked: tuple[Any, ...] = (request.source, request.fields, request.label, reading)
    with contextlib.suppress(*_UNPICKLABLE):
        if (like := request.like) is not None:
            forms = (like.features, like.label)
            asked += (saving.dump(forms, _values_digest), sorted(like.types.items()))
        return _digest(asked)
    return None


def _values_digest(values: pa.Array) -> str:
    return hashlib.sha256(as_stream(values)).hexdigest()


def _inodes(stamps: list[Stamp]) -> list[int]:
    """A link or folder may be swapped for one whose files were written in the same tick of the clock."""
    return [os.stat(stamp.path).st_ino for stamp in stamps if os.path.isabs(stamp.path)]


@dataclass(frozen=True)
class Identity:
    #: Its paths hold in any working directory.
    request: Request
    stamps: list[Stamp]
    inodes: list[int]

    @property
    def size(self) -> int:
        return sum(stamp.size for stamp in self.stamps)

    @functools.cached_property
    def _asked(self) -> str | None:
        return _asked(self.request)

    @property
    def is_repeatable(self) -> bool:
        return self._asked is not None

    def prefix(self) -> str:
        """The start of the name of every entry for these files in this state."""
        files, state = _digest([stamp.path for stamp in self.stamps]), _digest((self.stamps, self.inodes))
        return f"fastframe-{files[:16]}-{state[:16]}-"

    def name(self) -> str:
        asked = self._asked or uuid.uuid4().hex
        return self.prefix() + _digest((FORMAT, __version__, pa.__version__, user(), asked))[:32]

    def wait_for_the_clock(self) -> None:
        """A write within the same tick as the last one would leave a file's times as they are."""
        changed = max(stamp.changed for stamp in self.stamps)
        tick = 0.02 if changed % 10**9 else 2.0
        if 0 <= (age := time.time() - changed / 1e9) < tick:
            time.sleep(tick - age)

    def changed_file(self) -> str | None:
        """One that was altered, added or removed since."""
        try:
            now = source_stamps(self.request.source, **self.request.reading) or []
            if now == self.stamps and _inodes(now) == self.inodes:
                return None
        except FileNotFoundError as error:
            return str(error.filename or self.stamps[0].path)
        return min(stamp.path for stamp in set(now) ^ set(self.stamps) or self.stamps)

    def require_unchanged(self, when: str) -> None:
        if (path := self.changed_file()) is not None:
            raise SourceChanged(
                f"the source has changed {when}", place=Place(path), remedy="Open it again once it is written"
            )

    def reopen(self) -> Source:
        self.require_unchanged("since it was opened")
        return self.request.open()


def identify(request: Request) -> Identity | None:
    """`None` unless the source is named files. It reads none of them."""
    if not (stamps := source_stamps(request.source, **request.reading)):
        return None
    # A later rebuild must not see what the user has done to a list of columns in the meantime.
    with contextlib.suppress(*_UNPICKLABLE):
        options = {
            name: value for name, value in request.reading.items() if isinstance(value, (list, dict, set))
        }
        options.pop("storage_options", None)
        fields, label, options = copy.deepcopy((request.fields, request.label, options))
        request = replace(request, fields=fields, label=label, reading=request.reading | options)
    return Identity(replace(request, source=anchored(request.source)), stamps, _inodes(stamps))
