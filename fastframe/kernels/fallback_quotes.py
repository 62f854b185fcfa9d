"""The twin of `quotes.cpp`. NumPy is quick at bits, and needs no compiling."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

# The masks of a slice this long stay in the processor's own cache.
SLICE_BYTES = 192 << 10
_ONE, _LAST = np.uint64(1), np.uint64(63)


def _bits(text: np.ndarray, kinds: Sequence[bytes]) -> np.ndarray:
    """For each kind, words whose bits are set at any of its bytes."""
    packed = np.zeros((len(kinds), (len(text) // 64 + 1) * 8), np.uint8)
    for start in range(0, len(text), SLICE_BYTES):
        part = text[start : start + SLICE_BYTES]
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


def is_tidy(text: np.ndarray, separator: int, quote: int) -> bool:
    quotes, edges, spaces = _bits(text, [bytes([quote]), bytes([separator]) + b"\r\n", b" "])
    inside, bounds = _inside(quotes), edges | quotes
    outside = ~inside
    return not (
        inside[-1] >> _LAST
        or (quotes & inside & ~_after(bounds)).any()
        or (quotes & outside & ~_before(bounds)).any()
        or (spaces & outside & (_after(edges) | _before(edges))).any()
    )
