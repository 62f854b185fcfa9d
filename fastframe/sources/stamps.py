"""The state of a source's files, learnt without reading them."""

from __future__ import annotations

import os
import stat
from typing import Any, NamedTuple

from fastframe.sources.formats import FORMATS, check_format
from fastframe.sources.paths import find_paths


class Stamp(NamedTuple):
    """Any write to a file changes its stamp."""

    #: Absolute.
    path: str
    size: int
    #: In nanoseconds since 1970. Unlike the second, the first can be set to any value.
    modified: int
    changed: int


def _entries(source: Any) -> Any:
    return source if isinstance(source, (list, tuple)) else [source]


def source_stamps(source: Any, **reading: Any) -> list[Stamp] | None:
    """One for each file that `open_source` would read. `None` unless all are named, and none is a pipe."""
    if not all(isinstance(entry, (str, os.PathLike)) for entry in _entries(source)):
        return None
    chosen = None if reading.get("format") is None else FORMATS[check_format(reading["format"])]
    stamps = []
    for entry in _entries(source):
        for path in find_paths(entry, chosen)[1]:
            if not stat.S_ISREG((status := os.stat(path)).st_mode):
                return None
            stamps.append(
                Stamp(os.path.abspath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            )
    return stamps


def anchored(source: Any) -> list[str]:
    """Names for the same files that hold in any working directory."""
    names = map(os.fsdecode, _entries(source))
    return [name if "://" in name else os.path.abspath(os.path.expanduser(name)) for name in names]
