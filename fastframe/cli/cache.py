"""`fastframe cache`: lists and clears the cache's entries."""

from __future__ import annotations

import argparse
import contextlib
import time
from pathlib import Path, PurePath

from fastframe.cache import manifest
from fastframe.cache.folder import Entry, default_folder, entries
from fastframe.cli.terminal import counted, say, say_table
from fastframe.sizes import spell_size
from fastframe.sources.remote.address import is_remote, public_name


def _files(entry: Entry) -> list[str]:
    """None if the entry is unfinished or damaged."""
    with contextlib.suppress(OSError):
        return (manifest.read(entry) or {}).get("files", [])
    return []


def _row(entry: Entry) -> tuple[str, str, str]:
    files = _files(entry)
    source = files[0] if files else "(unfinished or damaged)"
    source += f" and {len(files) - 1:,} more" if len(files) > 1 else ""
    used = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.last_used)) if entry.last_used else "never"
    return spell_size(entry.size), used, source


def _total(sizes: list[int]) -> str:
    return f"{counted(len(sizes), 'entry', 'entries')}, {spell_size(sum(sizes))}"


def _location(name: str) -> PurePath:
    return PurePath(public_name(name)) if is_remote(name) else Path(name).expanduser().resolve()


def _is_made_from(entry: Entry, paths: list[PurePath]) -> bool:
    return any(_location(file).is_relative_to(path) for file in _files(entry) for path in paths)


def _clear(found: list[Entry], folder: Path) -> None:
    sizes = [entry.size for entry in found]
    removed = [size for entry, size in zip(found, sizes, strict=True) if entry.evict()]
    say(f"Removed {_total(removed)}, from {folder}")
    if kept := len(found) - len(removed):
        raise OSError(f"{counted(kept, 'entry is', 'entries are')} in use or cannot be removed")


def cache(arguments: argparse.Namespace) -> None:
    folder = default_folder() if arguments.folder is None else Path(arguments.folder).expanduser()
    if arguments.folder is not None and not folder.is_dir():
        raise OSError(f"--folder {folder}: there is no such folder")
    found = entries(folder)[::-1]
    if paths := list(map(_location, arguments.paths)):
        found = [entry for entry in found if _is_made_from(entry, paths)]
    if arguments.action == "clear":
        _clear(found, folder)
        return
    say(f"{folder}: {_total([entry.size for entry in found])}")
    if found:
        say("")
        say_table([("size", "last used", "source"), *map(_row, found)], right=[0])
