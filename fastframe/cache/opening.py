"""Opens a request in memory or through the cache. Whatever is wrong with an entry, it is built again."""

from __future__ import annotations

import contextlib
import errno
import os
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fastframe.building.request import Request
from fastframe.building.whole import Built, build
from fastframe.building.workspace import Workspace
from fastframe.cache import manifest
from fastframe.cache.folder import Entry, default_folder, entries, make_room
from fastframe.cache.identity import Identity, identify
from fastframe.cache.warming import warm
from fastframe.cache.workspace import CacheUnusable, DiskWorkspace, Mapped, on_cache_disk
from fastframe.notices import notify
from fastframe.store.store import Store

AUTO_BYTES = 100_000_000
# Of the memory that is available: what a small file may expand to before it goes to the cache after all, and
# what a dataset may take if it cannot.
_AUTO_SHARE = 0.5
_MOST_SHARE = 0.9


@dataclass(frozen=True)
class _Cached:
    identity: Identity
    entry: Entry

    def _load(self) -> Built | None:
        with contextlib.suppress(OSError), self.entry.open_for_reading() as data:
            if self.entry.is_ours() and (document := manifest.read(self.entry, data)) is not None:
                mapped = Mapped(data)
                warm(data, mapped.memory)
                self.entry.mark_used()
                return self._restored(document, mapped)
        return None

    def _restored(self, document: dict[str, Any], mapped: Mapped) -> Built:
        built = manifest.restore(document, mapped, self.identity.request.like)
        if self.identity.is_repeatable:
            built.store.reopen = self.store
        source = self.identity.reopen if document["has_unused"] else None
        return replace(built, source=source, warnings=document["warnings"])

    def _build(self, request: Request) -> Built:
        identity, entry = self.identity, self.entry
        identity.wait_for_the_clock()
        with contextlib.ExitStack() as files, contextlib.ExitStack() as on_failure:
            on_failure.callback(entry.discard)
            workspace = DiskWorkspace(entry, files)
            with on_cache_disk():
                make_room(entry)
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", UserWarning)
                built = build(request, workspace)
            identity.require_unchanged("while it was being read")
            document = manifest.describe(built, workspace, with_encoding=request.like is None)
            document["files"] = [stamp.path for stamp in identity.stamps]
            document["warnings"] = [str(one.message) for one in caught if one.category is UserWarning]
            with on_cache_disk(), entry.open_for_reading() as data:
                built = self._restored(document, Mapped(data))
                if identity.is_repeatable:
                    manifest.commit(entry, workspace.data, document)
                    on_failure.pop_all()
                make_room(entry)
        return built

    def open(self, request: Request) -> Built:
        """One process builds, and the others wait for it."""
        if built := self._load():
            return built
        with contextlib.ExitStack() as held:
            with on_cache_disk():
                held.enter_context(self.entry.lock())
            try:
                return self._load() or self._build(request)
            except CacheUnusable as error:
                others = (
                    entries(self.entry.path.parent) if error.errno in (errno.ENOSPC, errno.EDQUOT) else []
                )
                if not sum(entry.evict() for entry in others):
                    raise
            return self._build(request)

    def open_or_do_without(self, request: Request) -> Built:
        try:
            return self.open(request)
        except CacheUnusable as error:
            notify(
                f"fastframe cannot write its cache in {str(self.entry.path.parent)!r} ({error.strerror}), "
                "so the dataset is held in memory. Choose another folder with cache= or FASTFRAME_CACHE."
            )
        return build(request, Workspace(_MOST_SHARE))

    def store(self) -> Store:
        """For another process, which maps the same file, or builds it again if it is gone."""
        if (built := self._load()) is None:
            self.identity.require_unchanged("since it was opened")
            built = self.open_or_do_without(self.identity.request)
        return built.store


def open_request(request: Request, cache: Any) -> Built:
    if not isinstance(cache, (bool, str, os.PathLike)) or cache == "":
        raise TypeError(f"cache must be 'auto', True, False or a folder, not {cache!r}")
    identity = None if cache is False else identify(request)
    if identity is None:
        return build(request, Workspace(_MOST_SHARE))
    if cache == "auto" and identity.size < AUTO_BYTES:
        with contextlib.suppress(MemoryError):
            return build(request, Workspace(_AUTO_SHARE))
    folder = default_folder() if cache in ("auto", True) else Path(cache).expanduser().absolute()
    built = _Cached(identity, Entry(folder / identity.name())).open_or_do_without(request)
    for message in built.warnings:
        notify(message)
    return built
