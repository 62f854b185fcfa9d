"""Permutations and draws that are computed by position, so that no whole epoch is ever held."""

from __future__ import annotations

import enum
import hashlib

import numpy as np

from fastframe import kernels

# A Feistel network mixes a small range badly, so small ranges are sorted by random keys instead.
_LARGEST_SORTED = 4096


class Purpose(enum.IntEnum):
    """Keeps the random streams of one seed and epoch apart."""

    ROWS = 0
    BATCHES = 1
    DRAWS = 2
    SPLIT = 3
    GROUPS = 4
    SECTIONS = 5
    WINDOW = 6


def _keys(seed: int, epoch: int, purpose: Purpose) -> np.ndarray:
    digest = hashlib.sha256(f"{seed} {epoch} {purpose.value}".encode()).digest()
    return np.frombuffer(digest, "<u4").astype(np.int64)


def mixed_seed(seed: int, epoch: int) -> int:
    """A 64-bit seed for a generator that is not ours."""
    return _word(_keys(seed, epoch, Purpose.ROWS))


def _word(keys: np.ndarray) -> int:
    return int(keys[0]) << 32 | int(keys[1])


def _random_words(keys: np.ndarray, start: int, stop: int) -> np.ndarray:
    """SplitMix64 at these positions. No two positions give the same word."""
    words = np.arange(start, stop, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    words += np.uint64(_word(keys))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words ^= words >> np.uint64(shift)
        words *= np.uint64(factor)
    return words ^ words >> np.uint64(31)


class Shuffle:
    """A permutation of `range(size)`."""

    def __init__(self, size: int, seed: int, epoch: int = 0, purpose: Purpose = Purpose.ROWS) -> None:
        self._size, self._keys = size, _keys(seed, epoch, purpose)
        self._whole = _random_words(self._keys, 0, size).argsort() if size <= _LARGEST_SORTED else None

    def __call__(self, start: int, stop: int) -> np.ndarray:
        if self._whole is not None:
            return self._whole[start:stop]
        rows = np.empty(stop - start, np.int64)
        kernels.load().permute(self._size, self._keys, start, rows)
        return rows


def permutation(size: int, seed: int, epoch: int = 0, purpose: Purpose = Purpose.ROWS) -> np.ndarray:
    return Shuffle(size, seed, epoch, purpose)(0, size)


def shuffle_groups(values: np.ndarray, sizes: np.ndarray, seed: int, epoch: int) -> np.ndarray:
    """A copy in which each of the consecutive groups of these sizes is shuffled within itself."""
    words = _random_words(_keys(seed, epoch, Purpose.GROUPS), 0, len(sizes) * kernels.SHUFFLE_KEYS)
    keys = (words >> np.uint64(32)).astype(np.int64).reshape(-1, kernels.SHUFFLE_KEYS)
    shuffled, picks, start = np.empty_like(values), np.empty(sizes.max(initial=0), np.int64), 0
    for size, group_keys in zip(sizes.tolist(), keys, strict=True):
        kernels.load().permute(size, group_keys, 0, picks[:size])
        values[start : start + size].take(picks[:size], out=shuffled[start : start + size], mode="clip")
        start += size
    return shuffled


class Weights:
    """Draws with replacement. The sums are float64, so rows past 2^24 are drawn as fairly as any."""

    def __init__(self, weights: np.ndarray) -> None:
        ends = np.cumsum(weights / weights.max())
        self._ends = ends / ends[-1] * len(ends)
        # A binary search misses the cache at every level, so start from a table of whole units.
        self._guide = np.cumsum(np.bincount(np.ceil(self._ends).astype(np.int64), minlength=len(ends)))

    def draw(self, seed: int, epoch: int, start: int, stop: int) -> np.ndarray:
        words = _random_words(_keys(seed, epoch, Purpose.DRAWS), start, stop)
        points = (words >> np.uint64(12)).astype(np.float64) * (len(self._ends) / 2**52)
        rows = self._guide.take(points.astype(np.int64))
        for _ in range(3):
            rows += self._ends.take(rows) <= points
        far = np.flatnonzero(self._ends.take(rows) <= points)
        rows[far] = np.searchsorted(self._ends, points[far], side="right")
        return rows
