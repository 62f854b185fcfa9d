"""Cells of uneven length, as offsets into one array of values."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from fastframe import kernels


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=offsets[1:])
    return offsets


def take_spans(values: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A copy of the spans of `values`, end to end."""
    targets = offsets_of(counts)
    out = np.empty((targets[-1], *values.shape[1:]), values.dtype)
    job = kernels.load().Job()
    job.copy_spans(values, starts, counts, targets[:-1], kernels.Op.COPY, 0, out)
    kernels.check(job.run())
    return out


@dataclass(frozen=True)
class Lists:
    #: int64 offsets for each uneven depth, outermost first. The last level indexes `values`.
    levels: tuple[np.ndarray, ...]
    #: `[total, *fixed axes]`, contiguous.
    values: np.ndarray
    #: Where the values are codes: the sorted values that codes 1, 2, ... stand for. 0 is missing.
    dictionary: pa.Array | None = None

    @property
    def nbytes(self) -> int:
        dictionary = 0 if self.dictionary is None else self.dictionary.nbytes
        return self.values.nbytes + sum(level.nbytes for level in self.levels) + dictionary

    def spans(
        self, rows: np.ndarray, limit: int | None = None
    ) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
        """For these rows: the lengths at each depth, and each row's start and count in `values`."""
        starts = self.levels[0].take(rows)
        counts = self.levels[0][1:].take(rows) - starts
        if limit is not None:
            counts = np.minimum(counts, limit)
        lengths = [counts]
        for level in self.levels[1:]:
            lengths.append(take_spans(level[1:], starts, counts) - take_spans(level[:-1], starts, counts))
            starts, counts = level[starts], level[starts + counts] - level[starts]
        return lengths, starts, counts

    def take(self, rows: np.ndarray, limit: int | None = None) -> Lists:
        """A copy of these rows, each cut to `limit` items."""
        lengths, starts, counts = self.spans(rows, limit)
        return replace(
            self, levels=tuple(map(offsets_of, lengths)), values=take_spans(self.values, starts, counts)
        )
