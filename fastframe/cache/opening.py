"""Opens a request in memory or through the cache. Whatever is wrong with an entry, it is built again."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from fastframe.building.request import Request
from fastframe.building.whole import Built, build
from fastframe.building.workspace import Workspace
from fastframe.cache import manifest
from fastframe.cache.folder import Entry, default_folder, entries, hold_for_reading, make_room
from fastframe.cache.identity import Identity, SourceChanged, identify
from fastframe.cache.warming import warm
from fastframe.cache.workspace import CacheUnusable, DiskWorkspace, Mapped, on_cache_disk
from fastframe.errors import DataError
from fastframe.machine import local_ranks
from fastframe.notices import notify, recording
from fastframe.sources import listing_once
from fastframe.store.store import Store

AUTO_BYTES = 100_000_000
#: What a small file may expand to before it goes to the cache after all.
AUTO_STORE_BYTES = 1_000_000_000
# Of the memory that is available: the same limit, and what a dataset may take if it has no cache.
_AUTO_SHARE = 0.4
_MOST_SHARE = 0.9
_ATTEMPTS = 3


class _SmallWorkspace(Workspace):
    def _count(self, size: int) -> None:
        super()._count(size)
        if self._used > AUTO_STORE_BYTES:
            raise MemoryError


class _Cached:
    def __init__(self, identity: Identity, folder: Path) -> None:
        self._identity, self._entry = identity, Entry(folder / identity.name())

    def load(self) -> Built | None:
        entry = self._entry
        if entry.is_ours():
            with contextlib.suppress(OSError), open(entry.data, "rb") as data:
                hold_for_reading(data)
                if (document := manifest.read(entry, data)) is not None:
                    entry.mark_used()
                    return replace(self._mapped(document, data), warnings=document["warnings"])
        return None

    def _mapped(self, document: dict[str, Any], data: IO[bytes]) -> Built:
        mapped = Mapped(data)
        warm(data, mapped.memory)
        built = manifest.restore(document, mapped, self._identity.request.like)
        built.store.reopen = functools.partial(reopen_store, self._identity, self._entry.path.parent)
        return replace(built, source=self._identity.reopen if document["has_unused"] else None)

    def _fill(self, request: Request, workspace: DiskWorkspace) -> Built:
        self._identity.wait_for_the_clock()
        try:
            built = build(request, workspace)
        except DataError:
            # A file that is half written looks damaged.
            self._identity.require_unchanged("while it was being read")
            raise
        self._identity.require_unchanged("while it was being read")
        return built

    def _build(self, request: Request) -> Built:
        identity, entry = self._identity, self._entry
        with contextlib.ExitStack() as files, contextlib.ExitStack() as unless_kept:
            unless_kept.callback(entry.discard)
            workspace = DiskWorkspace(entry, files)
            with on_cache_disk():
                make_room(entry)
            with recording() as warnings:
                built = self._fill(request, workspace)
            with on_cache_disk():
                workspace.syncer.wait()
            if not (identity.is_repeatable and manifest.can_describe(built.encoding)):
                return built
            document = manifest.describe(built, workspace, with_encoding=request.like is None)
            document |= {"files": [stamp.path for stamp in identity.stamps], "warnings": warnings}
            # Through its own descriptor, since the folder may have been emptied and filled again by now.
            hold_for_reading(workspace.data)
            with on_cache_disk():
                manifest.commit(entry, workspace.data, document)
                unless_kept.pop_all()
                make_room(entry)
                return self._mapped(document, workspace.data)

    def _build_once(self, request: Request) -> Built:
        """One process builds, and the others wait for it."""
        with contextlib.ExitStack() as held:
            with on_cache_disk():
                held.enter_context(self._entry.lock())
            try:
                return self.load() or self._build(request)
            except CacheUnusable as error:
                is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
                if not is_full or not sum(entry.evict() for entry in entries(self._entry.path.parent)):
                    raise
            return self._build(request)

    def open(self, request: Request) -> Built:
        try:
            return self.load() or self._build_once(request)
        except CacheUnusable as error:
            notify(
                f"fastframe cannot write its cache in {str(self._entry.path.parent)!r} ({error.strerror}), "
                "so the dataset is held in memory. Choose another folder with cache= or FASTFRAME_CACHE."
            )
        return _in_memory(request, self._identity, Workspace(_MOST_SHARE))


def reopen_store(identity: Identity, folder: Path) -> Store:
    """For another process, which maps the same file, or builds it again if it is gone."""
    cached = _Cached(identity, folder)
    if (built := cached.load()) is None:
        identity.require_unchanged("since it was opened")
        built = cached.open(identity.request)
    return built.store


def _in_memory(request: Request, identity: Identity | None, workspace: Workspace) -> Built:
    """A column that is read later, to group a split, must come from the same files as the rest."""
    built = build(request, workspace)
    return built if identity is None or built.source is None else replace(built, source=identity.reopen)


def _open_small(request: Request, identity: Identity, folder: Path) -> Built | None:
    """In memory, unless it proves large. Then the next open need not find that out again."""
    with contextlib.suppress(OSError):
        prefix = identity.prefix()
        is_known = any(name.startswith(prefix) for name in os.listdir(folder))
        if is_known and (built := _Cached(identity, folder).load()):
            return built
    with contextlib.suppress(MemoryError):
        return _in_memory(request, identity, _SmallWorkspace(_AUTO_SHARE / local_ranks()))
    return None


@listing_once()
def _open(request: Request, cache: Any) -> Built:
    identity = identify(request)
    if identity is None or cache is False:
        return _in_memory(request, identity, Workspace(_MOST_SHARE))
    folder = default_folder() if cache in ("auto", True) else Path(cache).expanduser().absolute()
    built = _open_small(request, identity, folder) if cache == "auto" and identity.size < AUTO_BYTES else None
    return built or _Cached(identity, folder).open(request)


def open_request(request: Request, cache: Any) -> Built:
    if not isinstance(cache, (bool, str, os.PathLike)) or cache == "":
        raise TypeError(f"cache must be 'auto', True, False or a folder, not {cache!r}")
    for _ in range(_ATTEMPTS - 1):
        with contextlib.suppress(SourceChanged):
            built = _open(request, cache)
            break
    else:
        built = _open(request, cache)
    for message in built.warnings:
        notify(message)
    return built
