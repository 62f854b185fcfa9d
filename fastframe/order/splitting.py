"""Dividing rows into parts."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence

import numpy as np

from fastframe.order.shuffle import Purpose, permutation

# Its multiples spread evenly between 0 and 1.
_GOLDEN_STEP = (math.sqrt(5) - 1) / 2


def part_sizes(parts: Sequence[float], rows: int) -> list[int]:
    """Counts as they are; fractions rounded as `torch.utils.data.random_split` rounds them."""
    if not all(part >= 0 for part in parts):
        raise ValueError(f"the parts of a split must be 0 or more: {list(parts)}")
    if all(isinstance(part, numbers.Integral) for part in parts):
        if sum(parts) != rows:
            raise ValueError(f"the counts add up to {sum(parts)}, but there are {rows} rows")
        return [int(part) for part in parts]
    if not math.isclose(sum(parts), 1):
        raise ValueError(f"the fractions must add up to 1, as in split(0.8, 0.2), not to {sum(parts):g}")
    sizes = [math.floor(rows * part) for part in parts]
    wanted = [at for at, part in enumerate(parts) if part]
    for extra in range(rows - sum(sizes)):
        sizes[wanted[extra % len(wanted)]] += 1
    return sizes


def _order(count: int, seed: int | None) -> np.ndarray:
    return np.arange(count) if seed is None else permutation(count, seed, 0, Purpose.SPLIT)


def _by_stratum(order: np.ndarray, strata: np.ndarray, seed: int | None) -> np.ndarray:
    """`order`, with each stratum together. The strata are shuffled, so that rounding favours none."""
    ranks = _order(int(strata.max(initial=0)) + 1, seed)
    return order[ranks.astype(np.min_scalar_type(len(ranks)))[strata[order]].argsort(kind="stable")]


def _runs(strata: np.ndarray) -> np.ndarray:
    """Numbers the runs of equal values from 0."""
    return np.cumsum(np.diff(strata, prepend=strata[:1]) != 0)


def _deal_rows(order: np.ndarray, strata: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """Each part takes evenly spaced places of those left, and so its share of every stratum."""
    dealt, left = np.empty(len(order), np.int64), np.arange(len(order))
    for part, size in enumerate(sizes):
        taken = np.diff((np.arange(len(left) + 1) * size + len(left) // 2) // max(len(left), 1)) > 0
        dealt[left[taken]], left = part, left[~taken]
    # Within a stratum the parts then follow each other, so that an unshuffled split does not interleave.
    homes = np.empty_like(dealt)
    homes[order] = np.sort(_runs(strata[order]) * len(sizes) + dealt) % len(sizes)
    return homes


def _commonest(groups: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Each group's most frequent stratum."""
    width = int(strata.max()) + 1
    pairs, counts = np.unique(groups * width + strata, return_counts=True)
    pairs = pairs[np.lexsort((-counts, pairs // width))]
    return pairs[np.flatnonzero(np.diff(pairs // width, prepend=-1))] % width


def _deal_groups(
    groups: np.ndarray, strata: np.ndarray | None, sizes: Sequence[int], seed: int | None
) -> np.ndarray:
    _, firsts, groups, weights = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    order = firsts.argsort()[_order(len(weights), seed)]
    kinds = np.zeros(len(weights), np.int64) if strata is None else _commonest(groups, strata)
    order = _by_stratum(order, kinds, seed)
    # A group goes to the part in which its middle falls, along the rows of its stratum. That point moves
    # from one stratum to the next, or else strata of few groups would all round towards the largest part.
    point = (0.5 + _GOLDEN_STEP * _runs(kinds[order])) % 1
    ends, totals = np.cumsum(weights[order]), np.bincount(kinds, weights)
    run_starts = np.maximum.accumulate(np.where(np.diff(kinds[order], prepend=-1), ends - weights[order], 0))
    middles = (ends - weights[order] * point - run_starts) / totals[kinds[order]]
    homes = np.empty(len(weights), np.int64)
    homes[order] = np.searchsorted(np.cumsum(sizes) / len(groups), middles)
    # Large groups can step over a small part. It then gets the smallest group that another can spare.
    for part in np.flatnonzero((np.bincount(homes, minlength=len(sizes)) == 0) & (np.array(sizes) > 0)):
        spare = np.flatnonzero(np.bincount(homes)[homes] > 1)
        if not len(spare):
            raise ValueError(f"there are only {len(weights)} groups, too few for {len(sizes)} parts")
        homes[spare[weights[spare].argmin()]] = part
    return homes[groups]


def split_rows(
    sizes: Sequence[int], seed: int | None, strata: np.ndarray | None, groups: np.ndarray | None
) -> list[np.ndarray]:
    """The rows of each part, shuffled unless `seed` is `None`. With `groups`, sizes are approximate."""
    order = _order(sum(sizes), seed)
    if groups is not None:
        homes = _deal_groups(groups, strata, sizes, seed)
    elif strata is not None:
        homes = _deal_rows(_by_stratum(order, strata, seed), strata, sizes)
    else:
        return np.split(order, np.cumsum(sizes)[:-1])
    return [order[homes[order] == part] for part in range(len(sizes))]
