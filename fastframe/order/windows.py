"""The order of a source that can be read only a section at a time, each from its start.

Each rank is dealt a run of whole sections, cut only at its two ends, so it reads about its own share. It
sorts them into lanes, one for each region of the source, and fills each window from all lanes at once. A
window is then shuffled in memory. Saved states rely on every step of this, so it must not change.
"""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from fastframe.order.shuffle import Purpose, permutation
from fastframe.order.steps import EvenSteps, Shard

# A source with fewer sections is read from several places in each, though that decodes some rows twice.
_FEW_SECTIONS = 8


class Scattered:
    """Ascending rows with gaps, at a bit each: after a resume, every rank holds those of all ranks."""

    def __init__(self, rows: np.ndarray) -> None:
        self.start, self.stop, self._count = int(rows[0]), int(rows[-1]) + 1, len(rows)
        is_in = np.zeros(self.stop - self.start, bool)
        is_in[rows - self.start] = True
        self._bits = np.packbits(is_in)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, part: slice) -> Scattered:
        return Scattered(self.array()[part])

    def array(self) -> np.ndarray:
        return np.flatnonzero(np.unpackbits(self._bits).view(bool)) + self.start


class Span(NamedTuple):
    section: int
    rows: range | Scattered
    #: A span in the next window goes on from this one, and need not be read from the section's start.
    continues: bool = False
    #: In such a later span, where the earlier one stopped.
    follows: int = 0


class Deal(NamedTuple):
    """How an epoch's rows were dealt, and how many steps were then taken."""

    world_size: int
    batch_size: int
    drop_last: bool
    steps: int = 0

    def over(self, rows: int, rank: int = 0) -> EvenSteps:
        return EvenSteps(0, rows, self.batch_size, Shard(rank, self.world_size), self.drop_last)


@dataclass(frozen=True)
class Window:
    spans: list[Span]
    first_step: int
    #: Of its batches, among its shuffled rows.
    bounds: np.ndarray
    seed: int | None

    @property
    def last_step(self) -> int:
        return self.first_step + len(self.bounds) - 1

    def order(self) -> np.ndarray:
        size = count_rows(self.spans)
        return np.arange(size) if self.seed is None else permutation(size, self.seed, 0, Purpose.WINDOW)


def _take(spans: deque[Span], count: int) -> list[Span]:
    taken = []
    while count and spans:
        span = spans.popleft()
        if len(span.rows) > count:
            rest, span = span.rows[count:], span._replace(rows=span.rows[:count], continues=True)
            spans.appendleft(Span(span.section, rest, follows=span.rows.stop))
        taken.append(span)
        count -= len(span.rows)
    return taken


def count_rows(spans: Iterable[Span]) -> int:
    return sum(len(span.rows) for span in spans)


@dataclass(frozen=True)
class Windows:
    """One epoch. With no `seed`, rows come in the source's order."""

    section_rows: Sequence[int]
    row_bytes: Sequence[float]
    window_bytes: int
    #: How many sections may be open at once.
    readers: int
    seed: int | None
    epoch: int

    @property
    def lanes(self) -> int:
        return 1 if self.seed is None else self.readers

    def _shuffled(self, spans: list[Span], *place: int) -> list[Span]:
        if self.seed is None:
            return spans
        return [spans[at] for at in permutation(len(spans), self._seed(*place), 0, Purpose.SECTIONS).tolist()]

    def _seed(self, *place: int) -> int:
        """A seed of its own for each place in the plan."""
        seed = self.seed or 0
        for number in (self.epoch, *place):
            seed = seed << 64 | number % 2**64
        return seed

    def _shares(self, spans: list[Span], deal: Deal, turn: int) -> list[list[Span]]:
        steps = deal.over(count_rows(spans))
        even = max(steps.count - 2, 0)
        last = np.diff(steps.edges(even, steps.count)).reshape(-1, deal.world_size).sum(axis=0)
        left = deque(self._shuffled(spans, turn))
        shares = [_take(left, even * deal.batch_size + rows) for rows in last.tolist()]
        # What drop_last leaves out is then a random part of the last window, not always the same rows.
        shares[-1] += left
        return shares

    def _lanes(self, share: list[Span], turn: int, shard: Shard) -> list[deque[Span]]:
        spans, total = sorted(share, key=lambda span: (span.section, span.rows.start)), count_rows(share)
        count, rank = self.lanes, shard.rank
        if len(self.section_rows) < _FEW_SECTIONS and self._bytes(spans) > self.window_bytes:
            # The ranks start at different places too.
            count = min(count, max(-(-_FEW_SECTIONS // shard.world_size), len(spans)))
            left = deque(spans)
            if count > len(spans):
                spans = [span for _ in range(count) for span in _take(left, -(-total // count))]
        regions: list[list[Span]] = [[] for _ in range(count)]
        before = 0
        for span in spans:
            lane = (2 * before + len(span.rows)) * count // (2 * total)
            regions[lane].append(Span(span.section, span.rows))
            before += len(span.rows)
        return [deque(self._shuffled(one, turn, rank, lane)) for lane, one in enumerate(regions) if one]

    def _bytes(self, spans: list[Span]) -> float:
        return sum(len(span.rows) * self.row_bytes[span.section] for span in spans)

    def _windows(self, share: list[Span], steps: EvenSteps, batch_size: int, turn: int) -> Iterator[Window]:
        if not steps.count:
            return
        rank, lanes = steps.shard.rank, self._lanes(share, turn, steps.shard)
        left = [count_rows(lane) for lane in lanes]
        usual = max(int(self.window_bytes / max(self._bytes(share), 1) * sum(left) / batch_size), 1)
        first = 0
        while first < steps.count:
            # Equal windows, since a last small one would be mixed with nothing.
            count = -(-(steps.count - first) // -(-(steps.count - first) // usual))
            while True:
                bounds = _bounds(steps, batch_size, first, first + count)
                rows = sum(left) if first + count == steps.count else int(bounds[-1])
                ends = [rows * end // sum(left) for end in accumulate(left, initial=0)]
                rest = [lane.copy() for lane in lanes]
                sizes = [stop - start for start, stop in pairwise(ends)]
                spans = [span for lane, size in zip(rest, sizes, strict=True) for span in _take(lane, size)]
                # Some sections may have far longer rows than the rest.
                if count == 1 or self._bytes(spans) <= 1.25 * self.window_bytes:
                    break
                count //= 2
            lanes, left = rest, list(map(operator.sub, left, sizes))
            yield Window(spans, first, bounds, None if self.seed is None else self._seed(turn, rank, first))
            first += count

    def _unseen(self, spans: list[Span], deal: Deal, turn: int) -> list[Span]:
        """What all ranks together had not handed over."""
        unseen: list[Span] = []
        rows = count_rows(spans)
        for rank, share in enumerate(self._shares(spans, deal, turn)):
            for window in self._windows(share, deal.over(rows, rank), deal.batch_size, turn):
                done = deal.steps - window.first_step
                if done <= 0:
                    unseen += window.spans
                elif done < len(window.bounds) - 1 or window.bounds[-1] < count_rows(window.spans):
                    unseen += picked(window.spans, window.order()[window.bounds[: done + 1][-1] :])
        return _merged(unseen)

    def _whole(self) -> list[Span]:
        return [Span(section, range(rows)) for section, rows in enumerate(self.section_rows)]

    def plan(self, deals: Sequence[Deal], rank: int) -> Iterator[Window]:
        """What is left of this rank's windows under the last deal, of the rows that the others left."""
        *earlier, deal = deals
        spans = self._whole()
        for turn, past in enumerate(earlier):
            spans = self._unseen(spans, past, turn)
        share = self._shares(spans, deal, len(earlier))[rank]
        for window in self._windows(share, deal.over(count_rows(spans), rank), deal.batch_size, len(earlier)):
            if window.last_step > deal.steps:
                yield replace(window, bounds=window.bounds[max(deal.steps - window.first_step, 0) :])

    def for_worker(self, worker: Shard, batch_size: int) -> Iterator[Window]:
        """A worker's part of all rows, in whole batches but for the very last."""
        left = deque(self._shuffled(self._whole(), 0))
        each, extra = divmod(-(-count_rows(left) // batch_size), worker.world_size)
        _take(left, (each * worker.rank + min(worker.rank, extra)) * batch_size)
        share = _take(left, (each + (worker.rank < extra)) * batch_size)
        # As the turn, the worker's number gives it shuffles of its own.
        return self._windows(
            share, Deal(1, batch_size, False).over(count_rows(share)), batch_size, worker.rank
        )


def _bounds(steps: EvenSteps, batch_size: int, first: int, last: int) -> np.ndarray:
    """Of one rank's batches. Only the last two steps can be short, so other ranks' edges are not needed."""
    even = min(max(steps.count - 2, first), last)
    sizes = np.diff(steps.edges(even, last))[steps.shard.rank :: steps.shard.world_size]
    bounds = np.arange(0, (last - first + 1) * batch_size, batch_size)
    bounds[even - first + 1 :] = bounds[even - first] + np.cumsum(sizes)
    return bounds


def picked(spans: Sequence[Span], positions: np.ndarray) -> list[Span]:
    """The rows at these positions of the spans, in the spans' order."""
    is_picked, start, found = np.zeros(count_rows(spans), bool), 0, []
    is_picked[positions] = True
    for span in spans:
        rows = as_array(span.rows)[is_picked[start : start + len(span.rows)]]
        start += len(span.rows)
        found += [Span(span.section, Scattered(rows))] if len(rows) else []
    return found


def _merged(spans: list[Span]) -> list[Span]:
    """In the source's order, with the neighbouring runs of a section as one."""
    merged: list[Span] = []
    for section, rows, *_ in sorted(spans, key=lambda span: (span.section, span.rows.start)):
        last = merged[-1].rows if merged and merged[-1].section == section else None
        if isinstance(last, range) and isinstance(rows, range) and last.stop == rows.start:
            merged[-1] = Span(section, range(last.start, rows.stop))
        else:
            merged.append(Span(section, rows))
    return merged


def as_array(rows: range | Scattered) -> np.ndarray:
    return np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows.array()
