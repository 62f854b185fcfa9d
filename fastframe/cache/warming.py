"""Brings a cold file into memory in order, which is far quicker than by shuffled rows."""

from __future__ import annotations

import ctypes
import mmap
import sys
from typing import IO

import numpy as np

from fastframe.machine import physical_room
from fastframe.progress import progress

_PROBES = 32
_BLOCK_BYTES = 4 << 20


def _is_in_memory(memory: mmap.mmap) -> bool:
    """By a sample of its pages. Windows cannot tell, which at worst costs a read from memory."""
    if sys.platform == "win32":
        return False
    mincore, state = ctypes.CDLL(None).mincore, ctypes.c_ubyte()
    start, pages = np.frombuffer(memory, np.uint8).ctypes.data, len(memory) // mmap.PAGESIZE
    for page in range(0, pages, pages // _PROBES + 1):
        address = ctypes.c_void_p(start + page * mmap.PAGESIZE)
        if mincore(address, ctypes.c_size_t(1), ctypes.byref(state)) or not state.value & 1:
            return False
    return True


def warm(file: IO[bytes], memory: mmap.mmap) -> None:
    size = len(memory)
    if size < _BLOCK_BYTES or _is_in_memory(memory):
        return
    if size > physical_room():
        # Reading ahead of a shuffled row would only push out pages that are needed.
        if hasattr(mmap, "MADV_RANDOM"):
            memory.madvise(mmap.MADV_RANDOM)
        return
    with progress("Loading the cache", "B", size) as advance:
        file.seek(0)
        while block := file.read(_BLOCK_BYTES):
            advance(len(block))
