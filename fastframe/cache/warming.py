"""Brings a cold file into memory in order, which is a thousand times quicker than by shuffled rows."""

from __future__ import annotations

import contextlib
import mmap
import os
from typing import IO

from fastframe.machine import available_memory
from fastframe.progress import progress

_PROBES = 32
_BLOCK_BYTES = 4 << 20


def _is_in_memory(file: IO[bytes], size: int) -> bool:
    """Only Linux can tell. Elsewhere the answer is no, which at worst costs a read from memory."""
    if hasattr(os, "RWF_NOWAIT"):
        with contextlib.suppress(OSError):
            offsets = range(0, size, size // _PROBES + 1)
            return all(os.preadv(file.fileno(), [bytearray(1)], at, os.RWF_NOWAIT) for at in offsets)
    return False


def warm(file: IO[bytes], memory: mmap.mmap) -> None:
    size = len(memory)
    if size < _BLOCK_BYTES or _is_in_memory(file, size):
        return
    if size > available_memory():
        # Reading ahead of a shuffled row would only push out pages that are needed.
        if hasattr(mmap, "MADV_RANDOM"):
            memory.madvise(mmap.MADV_RANDOM)
        return
    with progress("Loading the cache", "B", size) as advance:
        while block := file.read(_BLOCK_BYTES):
            advance(len(block))
