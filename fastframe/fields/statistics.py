"""Fills and scales, fitted in one pass over blocks of values."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

# Medians are exact while a field has no more values than this, or each column no more than the least.
MEDIAN_VALUES = 1 << 25
LEAST_MEDIAN_VALUES = 1 << 16

_EPSILON = np.finfo(np.float64).eps


@dataclass(frozen=True)
class Scaling:
    """For each position: a gap becomes `fill`, and then `x` becomes `(x - shift) / spread`."""

    fill: tuple[float, ...]
    shift: tuple[float, ...]
    spread: tuple[float, ...]


class _Moments:
    """Merged by the pairwise formula, which keeps its precision at large offsets."""

    def __init__(self, width: int) -> None:
        self.count, self.mean, self.squares = np.zeros((3, width))
        self.low, self.high = np.full((2, width), np.nan)

    def merge(
        self,
        count: np.ndarray,
        mean: np.ndarray,
        squares: np.ndarray | float,
        low: np.ndarray,
        high: np.ndarray,
    ) -> None:
        share = count / np.maximum(self.count + count, 1)
        step = np.where(count > 0, mean - self.mean, 0)
        self.squares = self.squares + squares + self.count * share * step * step
        self.mean, self.count = self.mean + step * share, self.count + count
        self.low = np.where(count > 0, np.fmin(self.low, low), self.low)
        self.high = np.where(count > 0, np.fmax(self.high, high), self.high)

    def add(self, columns: np.ndarray) -> None:
        low, high = np.fmin.reduce(columns, axis=1), np.fmax.reduce(columns, axis=1)
        missing = np.isnan(columns)
        count = columns.shape[1] - np.count_nonzero(missing, axis=1)
        # Measured from the least value, so that a constant column has exactly that mean.
        offsets = columns - low[:, None]
        offsets[missing] = 0
        centre = offsets.sum(axis=1) / np.maximum(count, 1)
        offsets -= centre[:, None]
        offsets[missing] = 0
        self.merge(count, low + centre, np.einsum("ij,ij->i", offsets, offsets), low, high)


class _Sample:
    """Every value up to a limit. Past it, each is kept with one probability, which halves as needed."""

    def __init__(self, limit: int) -> None:
        self._limit, self._rate, self._size = limit, 1.0, 0
        self._pieces = [np.empty(0)]
        self._bits: np.random.PCG64 | None = None

    def _thinned(self, values: np.ndarray, rate: float) -> np.ndarray:
        # NumPy promises the same raw bits in every release.
        self._bits = self._bits or np.random.PCG64(0)
        return values[self._bits.random_raw(len(values)) < np.uint64(rate * 2**64)]

    def add(self, values: np.ndarray) -> None:
        values = values[~np.isnan(values)]
        self._pieces.append(values if self._rate == 1 else self._thinned(values, self._rate))
        self._size += len(self._pieces[-1])
        while self._size > self._limit:
            self._pieces = [self._thinned(np.concatenate(self._pieces), 0.5)]
            self._rate, self._size = self._rate / 2, len(self._pieces[0])

    def median(self) -> float:
        return float(np.median(np.concatenate(self._pieces), overwrite_input=True)) if self._size else 0.0


class Statistics:
    """As scikit-learn's imputer followed by its scaler. A position with no values is filled with 0."""

    def __init__(self, width: int, fill: str | None, scale: str | None) -> None:
        self._width, self._fill, self._scale = width, fill, scale
        self._moments, self._rows = _Moments(width), 0
        limit = max(MEDIAN_VALUES // max(width, 1), LEAST_MEDIAN_VALUES)
        self._samples = [_Sample(limit) for _ in range(width)] if fill == "median" else []

    def add(self, block: np.ndarray) -> None:
        columns = np.ascontiguousarray(block.T, np.float64)
        self._rows += len(block)
        with np.errstate(over="ignore", invalid="ignore"):
            self._moments.add(columns)
        for sample, values in zip(self._samples, columns, strict=False):
            sample.add(values)

    def scaling(self) -> Scaling:
        """Once, after the last block."""
        moments, fills = self._moments, np.full(self._width, np.nan)
        shift, spread = np.zeros(self._width), np.ones(self._width)
        with np.errstate(over="ignore", invalid="ignore"):
            if self._fill is not None:
                medians = [sample.median() for sample in self._samples]
                fills = np.array(medians) if self._fill == "median" else moments.mean
                moments.merge(self._rows - moments.count, fills, 0.0, fills, fills)
            if self._scale == "standard":
                count = np.maximum(moments.count, 1)
                deviation = np.sqrt(moments.squares / count)
                # A spread within the rounding error of the sum counts as none.
                is_constant = deviation <= count * np.abs(moments.mean) * _EPSILON
                shift, spread = moments.mean, np.where(is_constant, 1, deviation)
            elif self._scale == "minmax":
                extent = np.nan_to_num(moments.high - moments.low, posinf=np.inf)
                shift, spread = np.nan_to_num(moments.low), np.where(extent < 10 * _EPSILON, 1, extent)
        return Scaling(tuple(fills.tolist()), tuple(shift.tolist()), tuple(spread.tolist()))
