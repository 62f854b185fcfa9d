"""Builds a store in a file, so that memory holds only a piece at a time."""

from __future__ import annotations

import contextlib
import json
import math
import mmap
import os
import pickle
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Any

import numpy as np
import pyarrow as pa

from fastframe.building.workspace import Extent, Workspace
from fastframe.cache.folder import Entry
from fastframe.progress import progress
from fastframe.sources.objects import OBJECT, ObjectType

_ALIGNMENT = 64
_SYNC_BYTES = 16 << 20


class CacheUnusable(OSError):
    """The cache's disk failed, as opposed to the source."""


@contextlib.contextmanager
def on_cache_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CacheUnusable(error.errno, error.strerror or str(error)) from error


class Mapped:
    """A data file's arrays, each known by its offset. Read-only, so that all processes share the pages."""

    def __init__(self, file: IO[bytes]) -> None:
        self.memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._bytes = np.frombuffer(self.memory, np.uint8)
        self._arrow: dict[int, pa.Array] = {}

    def numpy(self, offset: int, shape: Sequence[int], dtype: Any) -> np.ndarray:
        return np.ndarray(shape, dtype, self._bytes, offset)

    def offset_of(self, array: np.ndarray) -> int:
        return array.ctypes.data - self._bytes.ctypes.data if array.size else 0

    def arrow(self, offset: int) -> pa.Array:
        if offset not in self._arrow:
            stream = pa.ipc.open_stream(pa.py_buffer(self.memory).slice(offset))
            array = stream.read_next_batch().column(0)
            kind = _with_objects(array.type, json.loads(stream.schema.metadata[b"objects"]))
            self._arrow[offset] = array if kind == array.type else array.view(kind)
        return self._arrow[offset]


def _children(kind: pa.DataType) -> list[pa.Field]:
    if pa.types.is_large_list(kind):
        return [kind.value_field]
    return list(kind) if pa.types.is_struct(kind) else []


def _object_places(kind: pa.DataType) -> Any:
    """True for Python objects, and otherwise the same for each child."""
    return isinstance(kind, ObjectType) or [_object_places(child.type) for child in _children(kind)]


def _with_objects(kind: pa.DataType, places: Any) -> pa.DataType:
    """Arrow reads Python objects back as bytes, since their type is not registered.

    A field's own metadata must not tell them: it may come from the source, whose bytes would be unpickled.
    """
    if places is True:
        return OBJECT
    pairs = zip(_children(kind), places, strict=True)
    children = [child.with_type(_with_objects(child.type, own)) for child, own in pairs]
    if not children:
        return kind
    return pa.struct(children) if pa.types.is_struct(kind) else pa.large_list(children[0])


def as_stream(array: pa.Array) -> pa.Buffer:
    metadata = {"objects": json.dumps(_object_places(array.type))}
    sink, batch = pa.BufferOutputStream(), pa.RecordBatch.from_arrays([array], ["values"], metadata=metadata)
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


def _close(file: IO[bytes]) -> None:
    # All is flushed as it is written, so this can only repeat a write that has already failed.
    with contextlib.suppress(OSError):
        file.close()


class _Syncer:
    """Has the disk save what is written while the next pieces are read, so that the last sync is short."""

    def __init__(self, file: IO[bytes], files: contextlib.ExitStack) -> None:
        self._file, self._unsaved = file, 0
        self._thread = files.enter_context(ThreadPoolExecutor(1, thread_name_prefix="fastframe-sync"))
        self._running: Future[None] | None = None

    def wrote(self, size: int) -> None:
        self._unsaved += size
        if self._unsaved >= _SYNC_BYTES and (self._running is None or self._running.done()):
            self.wait()
            self._running, self._unsaved = self._thread.submit(os.fsync, self._file.fileno()), 0

    def wait(self) -> None:
        """The system reports a failed write to one sync only, so none may go unheard."""
        if self._running is not None:
            self._running.result()


class DiskWorkspace(Workspace):
    """It writes with system calls: through a map, a full disk would kill the process."""

    is_memory = False
    mapped: Mapped

    def __init__(self, entry: Entry, files: contextlib.ExitStack) -> None:
        with on_cache_disk():
            self.data = entry.create()
            files.callback(_close, self.data)
            # It has no name, so a kill removes it.
            self._waiting = tempfile.TemporaryFile(dir=entry.path)  # noqa: SIM115
            files.callback(_close, self._waiting)
        self.syncer = _Syncer(self.data, files)
        super().__init__()

    def clear(self) -> None:
        super().clear()
        self._end = 0
        self._scratch = np.empty(0, np.uint8)
        with on_cache_disk():
            self.data.truncate(0)
            self._waiting.truncate(0)

    def _reserve(self, size: int) -> int:
        offset, self._end = self._end, self._end + size + -size % _ALIGNMENT
        return offset

    def _write_at(self, offset: int, content: Any) -> None:
        with on_cache_disk():
            self.data.seek(offset)
            size = self.data.write(content)
            self.data.flush()
            self.syncer.wrote(size)

    def fill_records(self, start: int, shape: tuple[int, int], fill: Callable[[np.ndarray], None]) -> None:
        """They lie at the start of the file."""
        if len(self._scratch) < (size := shape[0] * shape[1]):
            self._scratch = np.zeros(size, np.uint8)
        fill(self._scratch[:size].reshape(shape))
        self._write_at(start, self._scratch[:size].data)

    def read_records(self, start: int, shape: tuple[int, int]) -> np.ndarray:
        with on_cache_disk():
            self.data.seek(start)
            return np.frombuffer(self.data.read(shape[0] * shape[1]), np.uint8).reshape(shape)

    def park(self, piece: Any) -> None:
        with on_cache_disk():
            self._parked.append(self._waiting.seek(0, os.SEEK_END))
            pickle.dump(piece, self._waiting, protocol=5)
            self._waiting.flush()

    def unpark(self) -> Iterator[Any]:
        with progress("Writing the cache", " pieces", len(self._parked)) as advance:
            for start in super().unpark():
                with on_cache_disk():
                    self._waiting.seek(start)
                    piece = pickle.load(self._waiting)
                    self._waiting.truncate(start)
                yield piece
                advance(1)

    def append(self, array: pa.Array) -> int:
        stream = as_stream(array)
        offset = self._reserve(stream.size)
        self._write_at(offset, stream)
        return offset

    def keep(self, key: int, chunk: pa.Array) -> None:
        self.chunks.setdefault(key, []).insert(0, self.append(chunk))

    def kept(self) -> dict[int, list[pa.Array]]:
        with on_cache_disk():
            mapped = Mapped(self.data)
        return {key: list(map(mapped.arrow, offsets)) for key, offsets in self.chunks.items()}

    def allocate(self, records: tuple[int, int], extents: Sequence[Extent]) -> list[np.ndarray]:
        extents, self._end = [Extent(records, np.dtype("uint8")), *extents], 0
        offsets = [self._reserve(math.prod(shape) * dtype.itemsize) for shape, dtype in extents]
        with on_cache_disk():
            self.data.truncate(self._reserve(_ALIGNMENT) + _ALIGNMENT)  # An empty file cannot be mapped.
            self.mapped = Mapped(self.data)
        return [self.mapped.numpy(offset, *extent) for offset, extent in zip(offsets, extents, strict=True)]

    def write(self, target: np.ndarray, values: np.ndarray) -> None:
        if target.size:
            self._write_at(self.mapped.offset_of(target), np.ascontiguousarray(values, target.dtype).data)
