"""Batches of rows of like length.

Lengths fall into bands about 3% wide, and rows are shuffled within a band, so batches differ from epoch to
epoch. Batch sizes depend only on the bands, so their number does not.
"""

from __future__ import annotations

import numpy as np

from fastframe.order.grouping import group_by
from fastframe.order.shuffle import Purpose, Shuffle, permutation, shuffle_groups
from fastframe.store.lists import offsets_of, take_spans

_BANDS_PER_DOUBLING = 32


def _bands(lengths: np.ndarray) -> np.ndarray:
    """0 is the longest band."""
    # Exact in floating point, unlike a logarithm, so every machine finds the same bands.
    fraction, exponent = np.frexp(np.maximum(lengths, 1))
    bands = exponent * _BANDS_PER_DOUBLING + (fraction * 2 * _BANDS_PER_DOUBLING).astype(np.int32)
    # Without the gaps among short lengths, the bands usually fit in a byte, which halves the sorting.
    return np.unique(-bands, return_inverse=True)[1].astype(np.uint16)


class LengthPlan:
    def __init__(
        self, lengths: np.ndarray, batch_size: int | None, max_tokens: int | None, drop_last: bool
    ) -> None:
        longest = int(lengths.max(initial=0))
        # Many rows share few lengths, so a table is far quicker.
        bands = _bands(np.arange(longest + 1)).take(lengths) if longest < len(lengths) else _bands(lengths)
        self._rows, counts = group_by(bands)
        self._band_sizes = counts[counts > 0]
        if batch_size is None:
            assert max_tokens is not None
            widths = np.ones(len(counts), np.int64)
            np.maximum.at(widths, bands, lengths)
            self.sizes = self._sizes_within(widths[counts > 0], max_tokens)
        else:
            full, left = divmod(len(lengths), batch_size)
            self.sizes = np.array([batch_size, left]).repeat([full, bool(left) and not drop_last])
        # Accelerate loses batches unless a short one comes last.
        self._movable = len(self.sizes) if batch_size is None else len(lengths) // batch_size

    def _sizes_within(self, widths: np.ndarray, max_tokens: int) -> np.ndarray:
        runs, done = [np.empty(0, np.int64)], 0
        for end, width in zip(np.cumsum(self._band_sizes).tolist(), widths.tolist(), strict=True):
            if done < end:
                size = max_tokens // width
                runs.append(np.full(-(-(end - done) // size), size))
                done += size * len(runs[-1])
        sizes = np.concatenate(runs)
        sizes[-1:] -= done - len(self._rows)
        return sizes

    def _batch_order(self, seed: int, epoch: int) -> np.ndarray:
        moved = permutation(self._movable, seed, epoch, Purpose.BATCHES)
        return np.append(moved, np.arange(self._movable, len(self.sizes)))

    def edges(self, seed: int | None = None, epoch: int = 0) -> np.ndarray:
        """The positions that bound an epoch's batches. With no seed, the longest rows come first."""
        return offsets_of(self.sizes if seed is None else self.sizes[self._batch_order(seed, epoch)])

    def rows(self, seed: int | None, epoch: int) -> np.ndarray:
        """The rows at those positions."""
        if seed is None:
            return self._rows
        rows = shuffle_groups(self._rows, self._band_sizes, seed, epoch)
        if dropped := len(rows) - int(self.sizes.sum()):
            rows = np.delete(rows, Shuffle(len(rows), seed, epoch)(0, dropped))
        batches = self._batch_order(seed, epoch)
        return take_spans(rows, self.edges()[batches], self.sizes[batches])
