"""From what a user names (a path, glob, folder, URI or open file) to the files themselves."""

from __future__ import annotations

import errno
import glob
import os
import re
from collections.abc import Iterator
from functools import partial
from pathlib import PurePath
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import pyarrow as pa

from fastframe.errors import DataError, Place, show
from fastframe.sources.file import File
from fastframe.sources.formats import format_by_name
from fastframe.sources.values import is_a

_URI = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)(?:::.*)?://")
_WILDCARD = re.compile(r"[*?\[]")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_NOTES = re.compile(r"(README|LICEN[CS]E)(\.md|\.txt)?")
# Entries that show that a folder's files do not add up to one table.
_NOT_ONE_TABLE = {
    "_delta_log": (
        "this is a Delta table, whose folder also holds deleted rows",
        "Open it with a Delta reader, and pass its Arrow table or dataset",
    ),
    "dataset_dict.json": (
        "this is a Hugging Face DatasetDict, whose folder holds several splits",
        "Open it with datasets.load_from_disk(), and pass one split",
    ),
}


class Found(NamedTuple):
    file: File
    #: The `key=value` folders on the way to it.
    partition: dict[str, str | None]


def names_files(source: object) -> bool:
    if is_a(source, "pyarrow.parquet", "ParquetFile", "ParquetDataset"):  # Their read() gives a table.
        return False
    return isinstance(source, (str, os.PathLike)) or callable(getattr(source, "read", None))


def find_files(source: Any, chosen: str | None) -> list[Found]:
    """The files in natural order. `chosen` is the format asked for, if any."""
    if not isinstance(source, (str, os.PathLike)):
        name = getattr(source, "name", None)
        return [Found(_in_memory(source, name if isinstance(name, str) else "<open file>"), {})]
    root, paths = find_paths(source, chosen)
    return [Found(_on_disk(path), {} if root is None else _partition(path, root)) for path in paths]


def find_paths(source: str | os.PathLike[str], chosen: str | None) -> tuple[str | None, list[str]]:
    """The folder that was searched, if one was, and the paths. No file is opened."""
    path = _local_path(os.fsdecode(source))
    if os.path.isdir(path):
        root, paths = path, _data_in_folder(path, chosen)
    elif os.path.exists(path):
        return None, [path]
    elif wildcard := _WILDCARD.search(path):
        root = os.path.dirname(path[: wildcard.start()]) or os.curdir
        paths = _data_in_glob(path, root, chosen)
    else:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    if not paths:
        raise FileNotFoundError(errno.ENOENT, "No data files found", path)
    return root, sorted(set(paths), key=_natural_order)


def _local_path(path: str) -> str:
    uri = _URI.match(path)
    if uri is None:
        return os.path.expanduser(path)
    parts = urlsplit(path, allow_fragments=False)
    if parts.scheme != "file" or parts.netloc not in ("", "localhost"):
        # Only the scheme is shown, since a URI may hold a password.
        raise DataError(
            f"only local files can be read, and this is a remote {show(uri[1])} URI",
            remedy="Download the data first, or pass an open binary file",
        )
    from urllib.request import url2pathname  # Slow to import, and rarely needed.

    return url2pathname(parts.path) + (f"?{parts.query}" if parts.query else "")


def _is_marker(name: str) -> bool:
    """Spark's `_SUCCESS`, `_temporary` and `.crc` files, and the like. `_key=1` is a partition."""
    hidden = name.startswith(".") or (name.startswith("_") and "=" not in name)
    return hidden or name.endswith("$folder$") or _NOTES.fullmatch(name) is not None


def _walk(folder: str) -> Iterator[str]:
    for name in os.listdir(folder):
        path = os.path.join(folder, name)
        if name in _NOT_ONE_TABLE:
            problem, remedy = _NOT_ONE_TABLE[name]
            raise DataError(problem, place=Place(folder), remedy=remedy)
        if not _is_marker(name):
            yield from _walk(path) if os.path.isdir(path) else [path]


def _data_in_folder(folder: str, chosen: str | None) -> list[str]:
    formats = {path: format_by_name(path) for path in _walk(folder)}
    known = sorted({format for format in formats.values() if format})
    if chosen in known:
        known = [chosen]
    elif chosen or not known:
        return list(formats)
    if len(known) > 1:
        raise DataError(
            f"the folder holds files of several formats ({', '.join(known)})",
            place=Place(folder),
            remedy="Choose one with format=, or with a glob such as '**/*.parquet'",
        )
    # Hive and Spark write parts with no suffix, and those must not be lost.
    return [path for path, format in formats.items() if format in known or "." not in os.path.basename(path)]


def _data_in_glob(pattern: str, root: str, chosen: str | None) -> list[str]:
    wants_markers = any(map(_is_marker, PurePath(os.path.relpath(pattern, root)).parts))
    paths = []
    for path in glob.glob(pattern, recursive=True):
        if wants_markers or not any(map(_is_marker, PurePath(os.path.relpath(path, root)).parts)):
            paths += _data_in_folder(path, chosen) if os.path.isdir(path) else [path]
    return paths


def _natural_order(path: str) -> tuple[list[Any], str]:
    """`part-2` comes before `part-10`."""
    pieces = re.split(r"([0-9]+)", path)
    return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)], path


def _partition(path: str, root: str) -> dict[str, str | None]:
    folders = PurePath(os.path.relpath(path, root)).parts[:-1]
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs}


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
