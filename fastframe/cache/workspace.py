"""Builds a store in a file, so that memory holds only a piece at a time."""

from __future__ import annotations

import contextlib
import math
import mmap
import os
import pickle
import tempfile
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa

from fastframe.building.workspace import Extent, Workspace
from fastframe.cache.folder import Entry, create_private

_ALIGNMENT = 64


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
            self._arrow[offset] = stream.read_next_batch().column(0)
        return self._arrow[offset]


def as_stream(array: pa.Array) -> pa.Buffer:
    sink, batch = pa.BufferOutputStream(), pa.RecordBatch.from_arrays([array], ["values"])
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


class DiskWorkspace(Workspace):
    """It writes with system calls: through a map, a full disk would kill the process."""

    is_memory = False
    mapped: Mapped

    def __init__(self, entry: Entry, files: contextlib.ExitStack) -> None:
        with on_cache_disk():
            entry.discard()
            entry.path.mkdir(0o700)
            self.data = files.enter_context(create_private(entry.data))
            # It has no name, so nothing else can write what is unpickled from it, and a kill removes it.
            self._waiting = files.enter_context(tempfile.TemporaryFile(dir=entry.path))  # noqa: SIM115
        super().__init__()

    def clear(self) -> None:
        super().clear()
        self._end = _ALIGNMENT
        with on_cache_disk():
            self.data.truncate(0)
            self._waiting.truncate(0)

    def _reserve(self, size: int) -> int:
        offset, self._end = self._end, self._end + size + -size % _ALIGNMENT
        return offset

    def _write_at(self, offset: int, content: Any) -> None:
        with on_cache_disk():
            self.data.seek(offset)
            self.data.write(content)
            self.data.flush()

    def park(self, piece: Any) -> None:
        with on_cache_disk():
            self._parked.append(self._waiting.seek(0, os.SEEK_END))
            pickle.dump(piece, self._waiting, protocol=5)
            self._waiting.flush()

    def unpark(self) -> Iterator[Any]:
        for start in super().unpark():
            with on_cache_disk():
                self._waiting.seek(start)
                piece = pickle.load(self._waiting)
                self._waiting.truncate(start)
            yield piece

    def append(self, array: pa.Array) -> int:
        stream = as_stream(array)
        offset = self._reserve(stream.size)
        self._write_at(offset, stream)
        return offset

    def keep(self, key: int, chunk: pa.Array) -> None:
        self.chunks.setdefault(key, []).append(self.append(chunk))

    def kept(self) -> dict[int, list[pa.Array]]:
        return {key: list(map(self.mapped.arrow, offsets)) for key, offsets in self.chunks.items()}

    def allocate(self, extents: Sequence[Extent]) -> list[np.ndarray]:
        offsets = [self._reserve(math.prod(shape) * dtype.itemsize) for shape, dtype in extents]
        with on_cache_disk():
            self.data.truncate(self._end)
            self.mapped = Mapped(self.data)
        return [self.mapped.numpy(offset, *extent) for offset, extent in zip(offsets, extents, strict=True)]

    def write(self, target: np.ndarray, values: np.ndarray) -> None:
        if target.size:
            self._write_at(self.mapped.offset_of(target), np.ascontiguousarray(values, target.dtype).data)
