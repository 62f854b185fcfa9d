"""Whether memory may be handed out as a tensor, which is always writable."""

from __future__ import annotations

import bisect

import numpy as np

_MAPS = "/proc/self/maps"


def is_private_and_writable(array: np.ndarray) -> bool | None:
    """Whether a write can neither crash nor reach a file, or `None` if the system does not say.

    Unless NumPy allocated it, only the pages' protection tells: Arrow calls pandas' memory immutable, and an
    `np.memmap` mutable.
    """
    if _is_numpys_own(array):
        return True
    reach = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    start = array.ctypes.data + sum(step for step in reach if step < 0)
    stop = array.ctypes.data + sum(step for step in reach if step > 0) + array.itemsize
    try:
        with open(_MAPS, "rb") as maps:
            lines = maps.read().splitlines()
    except OSError:
        return None
    return _covers(lines, start, stop)


def _is_numpys_own(array: np.ndarray) -> bool:
    owner: object = array
    while (base := getattr(owner, "base", None)) is not None:
        owner = base
    return isinstance(owner, np.ndarray) and owner.flags.owndata


def _covers(lines: list[bytes], start: int, stop: int) -> bool:
    first = bisect.bisect_right(lines, start, key=lambda line: int(line[: line.index(b"-")], 16)) - 1
    for line in lines[max(first, 0) :]:
        span, protection = line.split(maxsplit=2)[:2]
        low, high = (int(address, 16) for address in span.split(b"-"))
        if not low <= start < high or protection[:2] != b"rw" or protection[3:] != b"p":
            return False
        if high >= stop:
            return True
        start = high
    return False
