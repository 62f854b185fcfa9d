"""The cache's folder: its entries, who may use them, and their eviction.

An entry is a folder with a `data` file and a `manifest`, which is written last. Whoever builds or removes an
entry holds its lock file. Whoever maps its data holds a shared lock on that, for as long as the map lives.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from fastframe.progress import progress
from fastframe.sizes import parse_size

_MOST_BYTES = 100 * 10**9
_WAIT_SECONDS = 0.25
# Which files, which state of them, and how they are read.
_NAME = re.compile(r"fastframe-([0-9a-f]{16})-([0-9a-f]{16})-[0-9a-f]{32}")


def default_folder() -> Path:
    if chosen := os.environ.get("FASTFRAME_CACHE"):
        return Path(chosen).expanduser().absolute()
    from platformdirs import user_cache_path

    return user_cache_path("fastframe", appauthor=False)


def user() -> int:
    return os.getuid() if hasattr(os, "getuid") else 0


def create_private(path: Path) -> IO[bytes]:
    return open(path, "x+b", opener=lambda name, flags: os.open(name, flags, 0o600))


def _lock_data(file: IO[bytes], exclusive: bool) -> None:
    # Windows needs none: it refuses to remove a file that is open.
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if exclusive else fcntl.LOCK_SH)


def hold_for_reading(data: IO[bytes]) -> None:
    """Until the file and every map of it are closed."""
    with contextlib.suppress(OSError):  # Some network file systems have no locks.
        _lock_data(data, exclusive=False)


@dataclass(frozen=True)
class Entry:
    path: Path

    @property
    def data(self) -> Path:
        return self.path / "data"

    @property
    def manifest(self) -> Path:
        return self.path / "manifest"

    @property
    def size(self) -> int:
        with contextlib.suppress(OSError):
            return self.data.stat().st_size
        return 0

    @property
    def last_used(self) -> float:
        """0 if it was never finished."""
        with contextlib.suppress(OSError):
            return self.manifest.stat().st_mtime
        return 0

    def is_ours(self) -> bool:
        with contextlib.suppress(OSError):
            return self.path.lstat().st_uid == user() and not self.path.is_symlink()
        return False

    @contextlib.contextmanager
    def lock(self, wait: bool = True) -> Iterator[None]:
        from filelock import FileLock, Timeout

        self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        lock = FileLock(f"{self.path}.lock", mode=0o600)

        def acquire(seconds: float) -> bool:
            try:
                lock.acquire(timeout=seconds)
            except NotImplementedError as error:
                raise OSError("its file system has no locks") from error
            except Timeout:
                if not wait:
                    raise
            return lock.is_locked

        if not acquire(0):
            with progress("Waiting for another process to build the cache", "") as advance:
                while not acquire(_WAIT_SECONDS):
                    advance(1)
        try:
            yield
        finally:
            if not self.is_ours():
                with contextlib.suppress(OSError):
                    os.unlink(lock.lock_file)
            lock.release()

    def mark_used(self) -> None:
        with contextlib.suppress(OSError):
            os.utime(self.manifest, ns=(time.time_ns(),) * 2)

    def create(self) -> IO[bytes]:
        """For the holder of the lock: a new data file, in place of whatever the entry held."""
        self.discard()
        self.path.mkdir(0o700, exist_ok=self.is_ours())
        self.path.chmod(0o700)
        return create_private(self.data)

    def discard(self) -> None:
        """For the holder of the lock. Unlinking, unlike truncating, does no harm to a map."""
        if self.is_ours():
            with contextlib.suppress(OSError):
                self.manifest.unlink(missing_ok=True)
                self.data.unlink(missing_ok=True)
                self.path.rmdir()

    def evict(self) -> bool:
        """Remove it, unless it is being built or read."""
        try:
            with self.lock(wait=False), contextlib.ExitStack() as held:
                if self.data.exists() and sys.platform != "win32":
                    _lock_data(held.enter_context(open(self.data, "r+b")), exclusive=True)
                self.data.unlink(missing_ok=True)
                self.discard()
        except OSError:
            return False
        return True

    def outdates(self, other: Entry) -> bool:
        """Whether the other was made of the same files in another state."""
        mine, theirs = self.path.name.split("-"), other.path.name.split("-")
        return mine[1] == theirs[1] and mine[2] != theirs[2]


def entries(folder: Path) -> list[Entry]:
    """This user's, the least recently used first. Nothing else in the folder is ever touched."""
    found = [Entry(path) for path in folder.glob("fastframe-*") if _NAME.fullmatch(path.name)]
    return sorted(filter(Entry.is_ours, found), key=lambda entry: entry.last_used)


def size_limit(folder: Path, used: int) -> int:
    if chosen := os.environ.get("FASTFRAME_CACHE_SIZE"):
        return parse_size(chosen, "FASTFRAME_CACHE_SIZE")
    return min(_MOST_BYTES, (shutil.disk_usage(folder).free + used) // 2)


def make_room(new: Entry) -> None:
    """Evict what is unfinished or outdated, then the oldest until the cache is within its limit."""
    others = [entry for entry in entries(new.path.parent) if entry != new]
    kept = [entry for entry in others if not ((not entry.last_used or new.outdates(entry)) and entry.evict())]
    used = new.size + sum(entry.size for entry in kept)
    limit = size_limit(new.path.parent, used)
    for entry in kept:
        size = entry.size
        if used > limit and entry.evict():
            used -= size
