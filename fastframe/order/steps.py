"""How an epoch's one global sequence of rows is dealt out to ranks, from any position in it.

A position counts the rows that all ranks together have taken, so it means the same at any world size.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

#: The rows at positions `start` to `stop` of an epoch.
RowsAt = Callable[[int, int], np.ndarray]


class Shard(NamedTuple):
    rank: int = 0
    world_size: int = 1


def _too_few(rows: int, world_size: int) -> ValueError:
    return ValueError(
        f"{rows} rows cannot be dealt to {world_size} ranks so that each takes the same number of steps, "
        "with no empty batch and each row once. Pass drop_last=True, or use larger batches or fewer ranks"
    )


class Steps(ABC):
    """The rest of an epoch. Global batch `step * world_size + rank` belongs to that rank at that step."""

    count: int

    def __init__(self, shard: Shard, end: int) -> None:
        self.shard, self.end = shard, end

    @abstractmethod
    def edges(self, first: int, last: int) -> np.ndarray:
        """The positions that bound the global batches of steps `first` to `last`."""

    @abstractmethod
    def rows(self) -> int:
        """How many rows this rank takes."""

    def position(self, steps: int) -> int:
        """After this many steps. Rows that are dropped count as taken by the last one."""
        return self.end if steps >= self.count else int(self.edges(steps, steps)[0])

    def take(self, rows_at: RowsAt, first: int, last: int) -> tuple[np.ndarray, list[int]]:
        """This rank's rows for these steps, and the bounds of its batches among them."""
        edges = self.edges(first, last)
        rank, world_size = self.shard
        if world_size == 1:
            return rows_at(int(edges[0]), int(edges[-1])), (edges - edges[0]).tolist()
        starts, stops = edges[rank:-1:world_size], edges[rank + 1 :: world_size]
        bounds = np.append(0, np.cumsum(stops - starts))
        if edges[-1] - edges[0] > 512 * len(starts):
            return np.concatenate(list(map(rows_at, starts.tolist(), stops.tolist()))), bounds.tolist()
        # For small batches, computing every rank's rows costs less than a call for each batch.
        picks = np.arange(bounds[-1]) + (starts - edges[0] - bounds[:-1]).repeat(stops - starts)
        return rows_at(int(edges[0]), int(edges[-1])).take(picks), bounds.tolist()


class EvenSteps(Steps):
    """Batches of one size. The rows left over are spread evenly over the last step, or the last two."""

    def __init__(self, start: int, end: int, batch_size: int, shard: Shard, drop_last: bool) -> None:
        super().__init__(shard, end)
        self._start, self._batch_size = start, batch_size
        world_size = shard.world_size
        self._full, left = divmod(end - start, batch_size * world_size)
        tail = [] if drop_last or not left else [left]
        if tail and left < world_size:
            if batch_size == 1 or not self._full:
                raise _too_few(end - start, world_size)
            self._full, left = self._full - 1, left + batch_size * world_size
            tail = [left - left // 2, left // 2]
        self._tail_sizes = [
            rows // world_size + (rank < rows % world_size) for rows in tail for rank in range(world_size)
        ]
        self.count = self._full + len(tail)

    def rows(self) -> int:
        return self._full * self._batch_size + sum(self._tail_sizes[self.shard.rank :: self.shard.world_size])

    def edges(self, first: int, last: int) -> np.ndarray:
        world_size = self.shard.world_size
        batches = np.arange(first * world_size, last * world_size + 1)
        if last <= self._full:
            return self._start + batches * self._batch_size
        full = np.minimum(batches, self._full * world_size)
        return self._start + full * self._batch_size + np.cumsum([0, *self._tail_sizes])[batches - full]


class PlannedSteps(Steps):
    """Batches with given edges. The last ones are halved until their number divides by the world size.

    Cuts are chosen in an order that does not depend on `start`, so a resumed epoch makes the same ones.
    """

    def __init__(self, start: int, end: int, edges: np.ndarray, shard: Shard, drop_last: bool) -> None:
        super().__init__(shard, end)
        cuts = [np.array([start]), edges[edges > start]]
        lacking = 0 if drop_last else -len(cuts[1]) % shard.world_size
        while lacking:
            middles = ((edges[:-1] + edges[1:]) // 2)[np.diff(edges) > 1]
            if not (np.diff(edges[edges >= start], prepend=start) > 1).any():
                raise _too_few(end - start, shard.world_size)
            cuts.append(middles[middles > start][-lacking:])
            lacking -= len(cuts[-1])
            edges = np.union1d(edges, middles) if lacking else edges
        self._edges = np.sort(np.concatenate(cuts))
        self.count = (len(self._edges) - 1) // shard.world_size

    def rows(self) -> int:
        return int(np.diff(self.edges(0, self.count))[self.shard.rank :: self.shard.world_size].sum())

    def edges(self, first: int, last: int) -> np.ndarray:
        return self._edges[first * self.shard.world_size : last * self.shard.world_size + 1]
