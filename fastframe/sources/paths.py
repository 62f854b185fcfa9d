"""From what a user names (a path, glob, folder, URI or open file) to the files themselves."""

from __future__ import annotations

import errno
import glob
import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import PurePath
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import pyarrow as pa

from fastframe.errors import DataError, Place
from fastframe.sources.file import File
from fastframe.sources.folders import (
    WILDCARD,
    is_marker,
    may_hold_data,
    natural_order,
    of_one_format,
    partition,
)
from fastframe.sources.remote.address import is_remote
from fastframe.sources.remote.listing import list_objects
from fastframe.sources.remote.objects import RemoteObject
from fastframe.sources.values import is_a


class Found(NamedTuple):
    file: File
    #: The `key=value` folders on the way to it.
    partition: dict[str, str | None]
    remote: RemoteObject | None = None


def entries_of(source: Any) -> Sequence[Any]:
    return source if isinstance(source, (list, tuple)) else [source]


def is_named(source: Any) -> bool:
    """Whether it is all paths and URIs, with no open file or table."""
    return all(isinstance(entry, (str, os.PathLike)) for entry in entries_of(source))


def names_files(source: object) -> bool:
    if is_a(source, "pyarrow.parquet", "ParquetFile", "ParquetDataset"):  # Their read() gives a table.
        return False
    return isinstance(source, (str, os.PathLike)) or callable(getattr(source, "read", None))


def find_files(entries: Sequence[Any], chosen: str | None, storage_options: Any) -> list[Found]:
    """Each entry's files in natural order. `chosen` is the format asked for, if any."""
    uris = list(filter(is_remote, entries))
    listings = list_objects(uris, chosen, storage_options, fresh=False) if uris else {}
    found = []
    for entry in entries:
        if is_remote(entry):
            for remote, values in listings[entry]:
                found.append(Found(File(remote.name, remote.open, open_ranges=remote.open), values, remote))
        elif isinstance(entry, (str, os.PathLike)):
            root, paths = find_paths(entry, chosen)
            found += [Found(_on_disk(path), {} if root is None else _partition(path, root)) for path in paths]
        else:
            name = getattr(entry, "name", None)
            found.append(Found(_in_memory(entry, name if isinstance(name, str) else "<open file>"), {}))
    return found


def find_paths(source: str | os.PathLike[str], chosen: str | None) -> tuple[str | None, list[str]]:
    """The folder that was searched, if one was, and the paths. No file is opened."""
    path = _local_path(os.fsdecode(source))
    if os.path.isdir(path):
        root, paths = path, _data_in_folder(path, chosen)
    elif os.path.exists(path):
        return None, [path]
    elif wildcard := WILDCARD.search(path):
        root = os.path.dirname(path[: wildcard.start()]) or os.curdir
        paths = _data_in_glob(path, root, chosen)
    else:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    if not paths:
        raise FileNotFoundError(errno.ENOENT, "No data files found", path)
    return root, sorted(set(paths), key=natural_order)


def _local_path(path: str) -> str:
    if not path.lower().startswith("file://"):
        return os.path.expanduser(path)
    parts = urlsplit(path, allow_fragments=False)
    if parts.netloc not in ("", "localhost"):
        raise DataError("a file:// URI cannot name another machine", remedy="Write it as file:///path")
    from urllib.request import url2pathname  # Slow to import, and rarely needed.

    return url2pathname(parts.path) + (f"?{parts.query}" if parts.query else "")


def _walk(folder: str) -> Iterator[str]:
    for name in os.listdir(folder):
        path = os.path.join(folder, name)
        if may_hold_data(name, folder):
            yield from _walk(path) if os.path.isdir(path) else [path]


def _data_in_folder(folder: str, chosen: str | None) -> list[str]:
    return of_one_format(_walk(folder), folder, chosen)


def _data_in_glob(pattern: str, root: str, chosen: str | None) -> list[str]:
    wants_markers = any(map(is_marker, PurePath(os.path.relpath(pattern, root)).parts))
    paths = []
    for path in glob.glob(pattern, recursive=True):
        if wants_markers or not any(map(is_marker, PurePath(os.path.relpath(path, root)).parts)):
            paths += _data_in_folder(path, chosen) if os.path.isdir(path) else [path]
    return paths


def _partition(path: str, root: str) -> dict[str, str | None]:
    return partition(PurePath(os.path.relpath(path, root)).parts[:-1]) if "=" in path else {}


def _on_disk(path: str) -> File:
    if not os.path.isfile(path):  # A pipe can be read only once.
        with open(path, "rb") as pipe:
            return _in_memory(pipe, path)
    absolute = os.path.abspath(path)
    # Never a memory map: truncating the file would then kill the process.
    return File(path, partial(pa.OSFile, absolute), absolute)


def _in_memory(stream: Any, name: str) -> File:
    """The rest of a stream, so that it does not matter whether it can seek, or when it is closed."""
    if isinstance(stream.read(0), str):
        raise TypeError(f"{name} is open as text. Open it in binary mode, 'rb', or pass its path")
    content = stream.read()
    if not content:
        raise DataError(
            "there is nothing left to read", place=Place(name), remedy="If it was just written, call seek(0)"
        )
    return File(name, partial(pa.BufferReader, content))
