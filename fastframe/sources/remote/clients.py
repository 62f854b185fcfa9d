"""The requests that reading needs, from a `pyarrow.fs` or an fsspec file system."""

from __future__ import annotations

import time
from collections.abc import Callable
from datetime import datetime
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

import pyarrow as pa

from fastframe.sources.remote.address import parse

Result = TypeVar("Result")

_TAGS = ("ETag", "etag", "generation", "blob_id", "sha", "CRC", "Content-MD5", "Digest")
_TIMES = ("mtime", "Last-Modified", "LastModified", "last_modified", "updated", "modify", "created")
_PAUSES = (0.1, 0.4, 1.5, 4.0)
_WEB_TRANSIENT = (408, 429, 500, 502, 503, 504)


class Version(NamedTuple):
    """Unless `tag` or `modified` is known, an object can change and keep its version."""

    #: `None` if a web server does not say.
    size: int | None
    #: Differs whenever the content does.
    tag: str
    #: In nanoseconds since 1970, and only where there is no tag.
    modified: int


class Client(Protocol):
    def path_of(self, uri: str) -> str:
        """What the other methods call it."""

    def is_file(self, path: str) -> bool: ...

    def entries(self, folder: str, recursive: bool) -> dict[str, bool]:
        """For each path, whether it is a file."""

    def version(self, path: str) -> Version:
        """As it is now, and never from a cache."""

    def read(self, path: str, start: int, stop: int | None) -> bytes: ...


def _nanoseconds(moment: Any) -> int:
    if isinstance(moment, str):
        try:
            moment = parsedate_to_datetime(moment)
        except ValueError:
            return 0
    return int((moment.timestamp() if isinstance(moment, datetime) else moment or 0) * 1e9)


def _version(size: int | None, facts: dict[str, Any]) -> Version:
    tag = next((str(facts[name]) for name in _TAGS if facts.get(name)), "")
    moment = next(filter(None, map(facts.get, _TIMES)), None)
    return Version(size, tag, 0 if tag else _nanoseconds(moment))


class ArrowClient:
    def __init__(self, filesystem: Any) -> None:
        self._filesystem = filesystem
        #: Opening costs a request, and an open object holds no connection.
        self._open: dict[str, pa.NativeFile] = {}

    def path_of(self, uri: str) -> str:
        if self._filesystem.type_name in ("s3", "gcs"):
            return parse(uri).public.partition("://")[2].rstrip("/")
        return str(self._filesystem.from_uri(uri)[1]).rstrip("/")

    def is_file(self, path: str) -> bool:
        return bool(self._filesystem.get_file_info(path).is_file)

    def entries(self, folder: str, recursive: bool) -> dict[str, bool]:
        from pyarrow.fs import FileSelector

        found = self._filesystem.get_file_info(FileSelector(folder, recursive=recursive))
        return {entry.path: entry.is_file for entry in found}

    def version(self, path: str) -> Version:
        file = self._filesystem.open_input_file(path)
        facts = {name: value.decode(errors="replace") for name, value in file.metadata().items()}
        if (version := _version(file.size(), facts)).tag:
            self._open[path] = file
            return version
        return version._replace(modified=self._filesystem.get_file_info(path).mtime_ns or 0)

    def read(self, path: str, start: int, stop: int | None) -> bytes:
        file = self._open.get(path) or self._filesystem.open_input_file(path)
        read = partial(file.read_at, (file.size() if stop is None else stop) - start, start)
        # pyarrow retries all but this: the store's error is longer than the bytes that were asked for.
        return bytes(_retried(read, lambda error: "flush response stream" in str(error)))


class FsspecClient:
    def __init__(self, filesystem: Any) -> None:
        self._filesystem = filesystem

    def path_of(self, uri: str) -> str:
        from fsspec.core import strip_protocol

        # In a chain such as `simplecache::s3://bucket/key`, the first link with a path names the file.
        return str(strip_protocol(next(link for link in uri.split("::") if "://" in link)))

    def _info(self, path: str) -> dict[str, Any]:
        self._filesystem.invalidate_cache()
        return dict(self._filesystem.info(path))

    def is_file(self, path: str) -> bool:
        try:
            return bool(self._info(path)["type"] != "directory")
        except FileNotFoundError:
            return False

    def entries(self, folder: str, recursive: bool) -> dict[str, bool]:
        self._filesystem.invalidate_cache()
        if recursive:
            # By default, a folder that cannot be listed is passed over.
            found = self._filesystem.find(folder, detail=True, **self._strictly()).values()
        else:
            found = self._filesystem.ls(folder, detail=True)
        return {entry["name"]: entry["type"] != "directory" for entry in found}

    def _strictly(self) -> dict[str, str]:
        from fsspec import AbstractFileSystem

        return {"on_error": "raise"} if type(self._filesystem).find is AbstractFileSystem.find else {}

    def version(self, path: str) -> Version:
        info = self._info(path)
        return _version(info.get("size"), info)

    def read(self, path: str, start: int, stop: int | None) -> bytes:
        return bytes(self._filesystem.cat_file(path, start=start or (None if stop is None else 0), end=stop))


class WebClient(FsspecClient):
    """fsspec retries no web request, and takes every failure of `info` for a missing file."""

    def path_of(self, uri: str) -> str:
        return uri

    def is_file(self, path: str) -> bool:
        return True

    def version(self, path: str) -> Version:
        info = _retried(lambda: self._info(path), _may_pass)
        return _version(info.get("size") if info.get("partial", True) else None, info)

    def _info(self, path: str) -> dict[str, Any]:
        try:
            return super()._info(path)
        except FileNotFoundError as error:
            if error.__cause__ is None or getattr(error.__cause__, "status", None) == 404:
                raise
            raise error.__cause__ from None

    def read(self, path: str, start: int, stop: int | None) -> bytes:
        return _retried(partial(super().read, path, start, stop), _may_pass)


def _may_pass(error: Exception) -> bool:
    return not isinstance(error, FileNotFoundError) and getattr(error, "status", 500) in _WEB_TRANSIENT


def _retried(request: Callable[[], Result], may_pass: Callable[[Exception], bool]) -> Result:
    for pause in _PAUSES:
        try:
            return request()
        except Exception as error:
            if not may_pass(error):
                raise
        time.sleep(pause)
    return request()
