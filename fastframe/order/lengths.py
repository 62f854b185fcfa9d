"""Batches of rows of like length.

Lengths fall into bands about 3% wide, and rows are shuffled within a band, so batches differ from epoch to
epoch. Batch sizes depend only on the bands, so their number does not.
"""

from __future__ import annotations

import numpy as np

from fastframe.order.shuffle import Purpose, permutation

_BANDS_PER_DOUBLING = 32


class LengthPlan:
    def __init__(
        self, lengths: np.ndarray, batch_size: int | None, max_tokens: int | None, drop_last: bool
    ) -> None:
        # Exact in floating point, unlike a logarithm, so every machine finds the same bands.
        fraction, exponent = np.frexp(np.maximum(lengths, 1))
        bands = exponent * _BANDS_PER_DOUBLING + (fraction * 2 * _BANDS_PER_DOUBLING).astype(np.int32)
        #: 0 is the longest band.
        self._bands = (bands.max(initial=0) - bands).astype(np.uint16)
        if batch_size is None:
            assert max_tokens is not None
            self.sizes = self._sizes_within(lengths, max_tokens)
        else:
            full, left = divmod(len(lengths), batch_size)
            self.sizes = np.array([batch_size, left]).repeat([full, bool(left) and not drop_last])
        # Accelerate loses batches unless a short one comes last.
        self._movable = len(self.sizes) if batch_size is None else len(lengths) // batch_size

    def _sizes_within(self, lengths: np.ndarray, max_tokens: int) -> np.ndarray:
        ends = np.cumsum(np.bincount(self._bands))
        longest = np.ones(len(ends), np.int64)
        np.maximum.at(longest, self._bands, lengths)
        runs, done = [np.empty(0, np.int64)], 0
        for end, width in zip(ends.tolist(), longest.tolist(), strict=True):
            if done < end:
                size = max_tokens // width
                runs.append(np.full(-(-(end - done) // size), size))
                done += size * len(runs[-1])
        sizes = np.concatenate(runs)
        sizes[-1:] -= done - len(lengths)
        return sizes

    def epoch(self, seed: int | None, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows, and the edges of the batches among them. With no seed, the longest come first."""
        count, edges = int(self.sizes.sum()), np.append(0, np.cumsum(self.sizes))
        if seed is None:
            return self._bands[:count].argsort(kind="stable"), edges
        rows = permutation(len(self._bands), seed, epoch)[:count]
        rows = rows[self._bands.take(rows).argsort(kind="stable")]
        batches = np.append(
            permutation(self._movable, seed, epoch, Purpose.BATCHES),
            np.arange(self._movable, len(self.sizes)),
        )
        sizes = self.sizes[batches]
        moved = np.append(0, np.cumsum(sizes))
        return rows[np.arange(count) + (edges[batches] - moved[:-1]).repeat(sizes)], moved
