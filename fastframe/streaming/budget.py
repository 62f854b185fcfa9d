"""How a buffer is spent. All of this decides the order, so saved states rely on it."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastframe.order.windows import Windows
from fastframe.sources import Section
from fastframe.store.store import Store

# The buffer holds the window in use, the next, that one's lists while they are joined, and the readers.
_WINDOWS_IN_BUFFER = 4
_UNSHUFFLED_BYTES = 64_000_000
# A reader holds a page and a dictionary of each column, both as they were stored and decoded.
_COLUMN_READER_BYTES = 2_000_000
_SPARE_READER_BYTES = 64_000_000
_MOST_LANES = 64
_PROBED_SECTIONS = 4

# These change only the speed and the memory.
LEAST_TABLE_BYTES = 1 << 18
_MOST_TABLE_BYTES = 40 << 20
_SPARE_WINDOW_BYTES = 8 << 20


class Probe(NamedTuple):
    """The first rows of a section."""

    section: Section
    store: Store
    #: What its reader decoded to give them. Some formats decode a whole section at once.
    held_bytes: int


def probed(sections: int) -> list[int]:
    """Evenly spaced, from the first to the last."""
    return sorted({at * (sections - 1) // (_PROBED_SECTIONS - 1) for at in range(_PROBED_SECTIONS)})


def _coarse(size: float) -> float:
    """Rounded up to three bits, so that a small change in an estimate seldom changes the order."""
    fraction, exponent = math.frexp(size)
    return math.ldexp(math.ceil(fraction * 8), exponent - 3)


def _source_row_bytes(section: Section) -> float:
    return max(section.nbytes, 1) / section.rows


def _swell(probe: Probe) -> float:
    """A footer can understate text and lists a thousandfold, and it counts columns that nobody asked for."""
    store = probe.store
    return (store.nbytes - store.records.nbytes) / store.rows / _source_row_bytes(probe.section)


class Budget:
    def __init__(
        self, buffer: int, sections: Sequence[Section], columns: int, probes: Sequence[Probe]
    ) -> None:
        self.buffer = buffer
        self._section_rows = [section.rows for section in sections]
        # A row's place in its window's order takes eight bytes too.
        fixed = sum(slot.width * slot.dtype.itemsize for slot in probes[0].store.slots.values()) + 8
        swell = _coarse(max(map(_swell, probes)))
        self._row_bytes = [fixed + _coarse(swell * _source_row_bytes(section)) for section in sections]
        largest = max(section.nbytes for section in sections)
        is_whole = any(probe.held_bytes > max(probe.section.nbytes // 2, 1 << 20) for probe in probes)
        reader_bytes = largest if is_whole else min(2 * largest, _COLUMN_READER_BYTES * columns)
        lanes = (buffer // _WINDOWS_IN_BUFFER + _SPARE_READER_BYTES) / _coarse(max(reader_bytes, 1))
        self._lanes = max(1, min(int(lanes), _MOST_LANES))
        facts = np.array([*self._section_rows, *self._row_bytes, self._lanes, buffer], "<f8")
        #: Of all that the order depends on, besides the seed and the epoch.
        self.digest = hashlib.sha256(facts.tobytes()).hexdigest()[:16]

    def windows(self, seed: int | None, epoch: int, sharers: int = 1) -> Windows:
        """For one of the processes that share the buffer."""
        size = self.buffer // _WINDOWS_IN_BUFFER // sharers
        size = min(size, _UNSHUFFLED_BYTES) if seed is None else size
        return Windows(self._section_rows, self._row_bytes, size, max(self._lanes // sharers, 1), seed, epoch)


def table_bytes(windows: Windows) -> int:
    """Each lane keeps the rest of its last table."""
    return min(max(windows.window_bytes // (2 * windows.lanes), LEAST_TABLE_BYTES), _MOST_TABLE_BYTES)


def most_list_bytes(windows: Windows) -> float:
    """A window whose lists and objects prove larger is read again, in parts."""
    return 1.25 * windows.window_bytes + _SPARE_WINDOW_BYTES
