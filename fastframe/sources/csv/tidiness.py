"""Whether quoted lines need no more care, found with one bit for each byte.

Listing every quote takes as long as parsing the lines does, and most files never need the list.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fastframe.sources.csv.text import CR, LF, SLICE_BYTES, SPACE, as_array

_ONE, _LAST = np.uint64(1), np.uint64(63)


def _bits(data: bytes, kinds: Sequence[bytes]) -> np.ndarray:
    """For each kind, words whose bits are set at any of its bytes."""
    array, packed = as_array(data), np.zeros((len(kinds), -(-len(data) // 64) * 8), np.uint8)
    for start in range(0, len(data), SLICE_BYTES):
        part = array[start : start + SLICE_BYTES]
        for row, (first, *others) in zip(packed, kinds, strict=True):
            found = part == first
            for value in others:
                found |= part == value
            bits = np.packbits(found, bitorder="little")
            row[start // 8 :][: len(bits)] = bits
    return packed.view("<u8")


def _after(bits: np.ndarray) -> np.ndarray:
    """The bytes that follow these, and the first."""
    moved = bits << _ONE
    moved[1:] |= bits[:-1] >> _LAST
    moved[0] |= _ONE
    return moved


def _before(bits: np.ndarray) -> np.ndarray:
    moved = bits >> _ONE
    moved[:-1] |= bits[1:] << _LAST
    return moved


def _inside(quotes: np.ndarray) -> np.ndarray:
    """Where an odd number of quotes has been seen, counting the byte itself."""
    odd = quotes.copy()
    for step in (1, 2, 4, 8, 16, 32):
        odd ^= odd << np.uint64(step)
    odd[1:] ^= -np.bitwise_xor.accumulate(odd[:-1] >> _LAST)
    return odd


def is_tidy(data: bytes, delimiter: str, quote: str) -> bool:
    """Every quote opens a cell, closes one or is doubled inside one, and no cell has spaces around it."""
    line_ends = bytes([LF, CR] if CR in data else [LF])
    quotes, edges, spaces = _bits(data, [quote.encode(), delimiter.encode() + line_ends, bytes([SPACE])])
    inside, bounds = _inside(quotes), edges | quotes
    outside = ~inside
    return not (
        inside[-1] >> _LAST
        or (quotes & inside & ~_after(bounds)).any()
        or (quotes & outside & ~_before(bounds)).any()
        or (spaces & outside & (_after(edges) | _before(edges))).any()
    )
