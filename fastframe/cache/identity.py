"""What tells one entry from another: the files, their state, and everything that was asked of them."""

from __future__ import annotations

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
FORMAT = 1


def _digest(value: Any) -> str:
    """Equal pickles mean equal requests. Unlike its text, a filter's pickle is the whole expression."""
    content = io.BytesIO()
    pickler = pickle.Pickler(content, protocol=5)
    pickler.fast = True  # No memo, which would depend on which equal strings are one object.
    pickler.dump(value)
    return hashlib.sha256(content.getbuffer()).hexdigest()


@dataclass(frozen=True)
class Identity:
    #: Its paths hold in any working directory.
    request: Request
    stamps: list[Stamp]

    @property
    def size(self) -> int:
        return sum(stamp.size for stamp in self.stamps)

    @property
    def is_repeatable(self) -> bool:
        """A function's name does not tell what it does."""
        return not any(map(callable, self.request.reading.values()))

    def name(self) -> str:
        request, like = self.request, self.request.like
        asked: Any = uuid.uuid4()
        if self.is_repeatable:
            # Credentials do not change the data.
            reading = sorted(item for item in request.reading.items() if item[0] != "storage_options")
            asked = (request.source, request.fields, request.label, reading)
            if like is not None:
                forms = saving.dump(
                    (like.features, like.label), lambda values: as_stream(values).to_pybytes()
                )
                asked += (forms, like.types)
        files = _digest([stamp.path for stamp in self.stamps])
        rest = _digest((FORMAT, __version__, pa.__version__, user(), asked))
        return f"fastframe-{files[:16]}-{_digest(self.stamps)[:16]}-{rest[:32]}"

    def wait_for_the_clock(self) -> None:
        """A write within the same tick as the last one would leave a file's times as they are."""
        changed = max(stamp.changed for stamp in self.stamps)
        tick = 0.02 if changed % 10**9 else 2.0
        if 0 <= (age := time.time() - changed / 1e9) < tick:
            time.sleep(tick - age)

    def require_unchanged(self, when: str) -> None:
        if (now := source_stamps(self.request.source, **self.request.reading) or []) != self.stamps:
            path = min(stamp.path for stamp in set(now) ^ set(self.stamps) or self.stamps)
            raise DataError(
                f"the source has changed {when}", place=Place(os.fspath(path)), remedy="Open it again"
            )

    def reopen(self) -> Source:
        self.require_unchanged("since it was opened")
        return self.request.open()


def identify(request: Request) -> Identity | None:
    """`None` unless the source is named files. It reads none of them."""
    stamps = source_stamps(request.source, **request.reading)
    return Identity(replace(request, source=anchored(request.source)), stamps) if stamps else None
