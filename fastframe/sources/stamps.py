"""The state of a source's files, learnt without reading them."""

from __future__ import annotations

import os
import stat
from operator import attrgetter
from typing import Any, NamedTuple

from fastframe.sources.formats import FORMATS, check_format
from fastframe.sources.paths import entries_of, find_paths, is_named
from fastframe.sources.remote.address import is_remote
from fastframe.sources.remote.listing import list_objects
from fastframe.sources.remote.objects import RemoteObject
from fastframe.sources.remote.service import concurrently


class Stamp(NamedTuple):
    """Any write to a file changes its stamp."""

    #: Absolute, or a URI without its credentials.
    path: str
    size: int
    #: In nanoseconds since 1970. Unlike the second, the first can be set to any value.
    modified: int
    changed: int
    #: For a remote object: its store, and its ETag or the like. The times are 0 where it has one.
    tag: str = ""


def _remote_stamp(remote: RemoteObject) -> Stamp:
    size, tag, modified = remote.version
    return Stamp(remote.name, size or 0, modified, modified, f"{remote.service.place} {tag}")


def source_stamps(source: Any, **reading: Any) -> list[Stamp] | None:
    """One for each file that `open_source` would read. `None` unless all are named, and none is a pipe."""
    if not is_named(source):
        return None
    chosen = None if reading.get("format") is None else FORMATS[check_format(reading["format"])]
    uris = list(filter(is_remote, entries_of(source)))
    listings = list_objects(uris, chosen, reading.get("storage_options"), fresh=True) if uris else {}
    objects = [one.object for listing in listings.values() for one in listing]
    # A store that gives neither a tag nor a time could change unseen.
    if not all(one.tag or one.modified for one in concurrently(attrgetter("version"), objects)):
        return None
    stamps = []
    for entry in entries_of(source):
        if is_remote(entry):
            stamps += [_remote_stamp(one.object) for one in listings[entry]]
            continue
        for path in find_paths(entry, chosen)[1]:
            if not stat.S_ISREG((status := os.stat(path)).st_mode):
                return None
            stamps.append(
                Stamp(os.path.abspath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            )
    return stamps


def anchored(source: Any) -> list[str]:
    """Names for the same files that hold in any working directory."""
    names = map(os.fsdecode, entries_of(source))
    return [name if "://" in name else os.path.abspath(os.path.expanduser(name)) for name in names]
