"""From URIs to the objects that they name."""

from __future__ import annotations

import errno
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from fastframe.sources.folders import (
    WILDCARD,
    is_marker,
    may_hold_data,
    natural_order,
    of_one_format,
    partition,
)
from fastframe.sources.remote.address import parse
from fastframe.sources.remote.objects import RemoteObject
from fastframe.sources.remote.service import Service, concurrently


class Listed(NamedTuple):
    object: RemoteObject
    partition: dict[str, str | None]


Listings = dict[str, list[Listed]]
_latest: ContextVar[Listings | None] = ContextVar("latest listings", default=None)


@contextmanager
def listing_once() -> Iterator[None]:
    """Within it, a source that is opened after it was stamped has the very objects that were stamped."""
    token = _latest.set({})
    try:
        yield
    finally:
        _latest.reset(token)


def list_objects(uris: Sequence[str], chosen: str | None, options: Any, fresh: bool) -> Listings:
    """For each URI, its objects in natural order. `chosen` is the format asked for, if any."""
    if options is not None and not isinstance(options, Mapping):
        raise TypeError(f"storage_options= takes a dict, not a {type(options).__name__}")
    latest = _latest.get()
    if latest and not fresh:
        return latest
    services: dict[Any, Service] = {}
    searches = []
    for uri in dict.fromkeys(uris):
        address = parse(uri)
        server = uri if "::" in uri else (*address.public.split("/")[:3], address.login, address.query)
        if server not in services:
            services[server] = Service(uri, options or {})
        searches.append(_Search(services[server], uri, chosen))
    listings = dict(zip(dict.fromkeys(uris), concurrently(_Search.run, searches), strict=True))
    if latest is not None and fresh:
        latest.update(listings)
    return listings


def _matches(pattern: Sequence[str], parts: Sequence[str]) -> Iterator[int]:
    """Each number of leading parts that the pattern matches."""
    if not pattern:
        yield 0
    elif pattern[0] == "**":
        for skipped in range(len(parts) + 1):
            yield from (skipped + more for more in _matches(pattern[1:], parts[skipped:]))
    elif parts and fnmatchcase(parts[0], pattern[0]):
        yield from (1 + more for more in _matches(pattern[1:], parts[1:]))


class _Search:
    def __init__(self, service: Service, uri: str, chosen: str | None) -> None:
        self._service, self._chosen, self._name = service, chosen, parse(uri).public
        self._path = service.ask(self._name, lambda client: client.path_of(uri))
        parts = self._path.split("/")
        fixed = next((at for at, part in enumerate(parts) if WILDCARD.search(part)), len(parts))
        self._root, self._pattern = "/".join(parts[:fixed]), parts[fixed:]

    def run(self) -> list[Listed]:
        if self._service.ask(self._name, lambda client: client.is_file(self._path)):
            return [Listed(RemoteObject(self._service, self._path, self._name), {})]
        found = self._data(self._candidates())
        if not found and self._pattern:  # A folder may have brackets in its name.
            self._root, self._pattern = self._path, []
            with suppress(FileNotFoundError):
                found = self._data(self._candidates())
        if not found:
            raise FileNotFoundError(errno.ENOENT, "No data files found", self._name)
        return [self._listed(path) for path in sorted(found, key=natural_order)]

    def _below_root(self, path: str) -> list[str]:
        return path[len(self._root) :].removeprefix("/").split("/")

    def _name_of(self, parts: Sequence[str]) -> str:
        # In a chain, the path is in the first link that has one.
        name = next(link for link in self._name.split("::") if "://" in link)
        root = name.rstrip("/").rsplit("/", len(self._pattern))[0]
        return self._name.replace(name, "/".join([root, *parts]), 1)

    def _listed(self, path: str) -> Listed:
        parts = self._below_root(path)
        return Listed(RemoteObject(self._service, path, self._name_of(parts)), partition(parts[:-1]))

    def _entries(self, folder: str, recursive: bool) -> dict[str, bool]:
        entries = self._service.ask(self._name, lambda client: client.entries(folder, recursive))
        return {
            path: is_file for path, is_file in entries.items() if not path.endswith("/") and path != folder
        }

    def _files_below(self, folder: str) -> list[str]:
        return [path for path, is_file in self._entries(folder, True).items() if is_file]

    def _candidates(self) -> list[str]:
        """One listing, unless the first wildcard rules out folders, which may be vast."""
        first, *rest = self._pattern or ["**"]
        if first == "**" or (rest and (first == "*" or first.endswith("=*"))):
            return self._files_below(self._root)
        entries = self._entries(self._root, False)
        matched = [path for path in entries if fnmatchcase(self._below_root(path)[0], first)]
        below = concurrently(self._files_below, [path for path in matched if not entries[path]])
        return [path for path in matched if entries[path]] + [path for paths in below for path in paths]

    def _data(self, paths: list[str]) -> set[str]:
        """As on a disk, a folder that the pattern matches gives all of its data."""
        wants_markers = any(map(is_marker, self._pattern))
        data, folders = set(), defaultdict(list)
        for path in paths:
            parts = self._below_root(path)
            for depth in set(_matches(self._pattern, parts)):
                if not wants_markers and any(map(is_marker, parts[:depth])):
                    continue
                if depth == len(parts):
                    data.add(path)
                    continue
                folder = self._name_of(parts[:depth])
                if all(may_hold_data(part, folder) for part in parts[depth:]):
                    folders[folder].append(path)
        return data.union(*(of_one_format(own, folder, self._chosen) for folder, own in folders.items()))
