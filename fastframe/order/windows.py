"""The order of a source that can be read only a section at a time, each from its start.

Each rank is dealt a run of whole sections, cut only at its two ends, so it reads about its own share. It
sorts them into lanes, one for each region of the source, and fills each window from all lanes at once. A
window is then shuffled in memory. Saved states rely on every step of this, so it must not change.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastframe.order.shuffle import Purpose, permutation
from fastframe.order.steps import EvenSteps, Shard

# A source with fewer sections is read from several places in each, though that decodes some rows twice.
_FEW_SECTIONS = 4
_LANES_OF_FEW = 8


class Span(NamedTuple):
    section: int
    #: Ascending rows of the section. They have gaps only after a resume on another world size.
    rows: range | np.ndarray
    #: A lane's next span in the same section can go on from this one, with no need to read from the start.
    lane: int = 0
    continues: bool = False


class Deal(NamedTuple):
    """How an epoch's rows were dealt, and how many steps were then taken."""

    world_size: int
    batch_size: int
    drop_last: bool
    steps: int = 0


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
        size = sum(len(span.rows) for span in self.spans)
        return np.arange(size) if self.seed is None else permutation(size, self.seed, 0, Purpose.WINDOW)


def _take(spans: deque[Span], count: int) -> list[Span]:
    taken = []
    while count and spans:
        span = spans.popleft()
        if len(span.rows) > count:
            spans.appendleft(span._replace(rows=span.rows[count:]))
            span = span._replace(rows=span.rows[:count], continues=True)
        taken.append(span)
        count -= len(span.rows)
    return taken


def _count(spans: Sequence[Span]) -> int:
    return sum(len(span.rows) for span in spans)


@dataclass(frozen=True)
class Windows:
    """One epoch. With no `seed`, rows come in the source's order."""

    section_rows: Sequence[int]
    row_bytes: Sequence[float]
    window_bytes: int
    lanes: int
    seed: int | None
    epoch: int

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
        steps = EvenSteps(0, _count(spans), deal.batch_size, Shard(0, deal.world_size), deal.drop_last)
        even = max(steps.count - 2, 0)
        last = np.diff(steps.edges(even, steps.count)).reshape(-1, deal.world_size).sum(axis=0)
        left = deque(self._shuffled(spans, turn))
        shares = [_take(left, even * deal.batch_size + rows) for rows in last.tolist()]
        # What drop_last leaves out is then a random part of the last window, not always the same rows.
        shares[-1] += left
        return [[span._replace(continues=False) for span in share] for share in shares]

    def _lanes(self, share: list[Span], turn: int, rank: int) -> list[deque[Span]]:
        spans, total = sorted(share, key=lambda span: (span.section, span.rows[0])), _count(share)
        count = 1 if self.seed is None else self.lanes
        if len(self.section_rows) < _FEW_SECTIONS and self._bytes(spans) > self.window_bytes:
            count = min(count, _LANES_OF_FEW)
            left = deque(spans)
            spans = [span for _ in range(count) for span in _take(left, -(-total // count))]
        regions: list[list[Span]] = [[] for _ in range(count)]
        before = 0
        for span in spans:
            lane = (2 * before + len(span.rows)) * count // (2 * total)
            regions[lane].append(span._replace(lane=lane, continues=False))
            before += len(span.rows)
        return [deque(self._shuffled(one, turn, rank, lane)) for lane, one in enumerate(regions) if one]

    def _bytes(self, spans: list[Span]) -> float:
        return sum(len(span.rows) * self.row_bytes[span.section] for span in spans)

    def _windows(self, share: list[Span], steps: EvenSteps, batch_size: int, turn: int) -> Iterator[Window]:
        if not steps.count:
            return
        rank, world_size = steps.shard
        lanes = self._lanes(share, turn, rank)
        left = [_count(lane) for lane in lanes]
        usual = max(int(self.window_bytes / max(self._bytes(share), 1) * sum(left) / batch_size), 1)
        first = 0
        while first < steps.count:
            # Equal windows, since a last small one would be mixed with nothing.
            count = -(-(steps.count - first) // -(-(steps.count - first) // usual))
            while True:
                bounds = np.append(0, np.cumsum(np.diff(steps.edges(first, first + count))[rank::world_size]))
                rows = sum(left) if first + count == steps.count else int(bounds[-1])
                ends = [rows * end // sum(left) for end in np.cumsum([0, *left]).tolist()]
                rest = [lane.copy() for lane in lanes]
                spans = [
                    span for lane, size in zip(rest, np.diff(ends), strict=True) for span in _take(lane, size)
                ]
                # Some sections may have far longer rows than the rest.
                if count == 1 or self._bytes(spans) <= 1.25 * self.window_bytes:
                    break
                count //= 2
            lanes, left = rest, (left - np.diff(ends)).tolist()
            yield Window(spans, first, bounds, None if self.seed is None else self._seed(turn, rank, first))
            first += count

    def _unseen(self, spans: list[Span], deal: Deal, turn: int) -> list[Span]:
        """What all ranks together had not handed over."""
        unseen: list[Span] = []
        for rank, share in enumerate(self._shares(spans, deal, turn)):
            steps = EvenSteps(0, _count(spans), deal.batch_size, Shard(rank, deal.world_size), deal.drop_last)
            for window in self._windows(share, steps, deal.batch_size, turn):
                done = deal.steps - window.first_step
                if done <= 0:
                    unseen += window.spans
                elif done < len(window.bounds) - 1 or window.bounds[-1] < _count(window.spans):
                    unseen += _without(window.spans, window.order()[: window.bounds[: done + 1][-1]])
        return _merged(unseen)

    def plan(self, earlier: Sequence[Deal], deal: Deal, rank: int) -> tuple[EvenSteps, Iterator[Window]]:
        """This rank's steps and windows, from the start of `deal`, over the rows that `earlier` ones left."""
        spans = [Span(section, range(rows)) for section, rows in enumerate(self.section_rows)]
        for turn, past in enumerate(earlier):
            spans = self._unseen(spans, past, turn)
        steps = EvenSteps(0, _count(spans), deal.batch_size, Shard(rank, deal.world_size), deal.drop_last)
        share = self._shares(spans, deal, len(earlier))[rank]
        return steps, self._windows(share, steps, deal.batch_size, len(earlier))

    def alone(self, reader: Shard, batch_size: int) -> Iterator[Window]:
        """One reader's share, for readers that need not keep step. Only its last batch may be short."""
        spans = [Span(section, range(rows)) for section, rows in enumerate(self.section_rows)]
        readers = min(reader.world_size, _count(spans))
        share = self._shares(spans, Deal(readers, 2, False), 0)[reader.rank] if reader.rank < readers else []
        return self._windows(share, EvenSteps(0, _count(share), batch_size, Shard(), False), batch_size, 0)


def _without(spans: list[Span], seen: np.ndarray) -> Iterator[Span]:
    is_left, start = np.ones(_count(spans), bool), 0
    is_left[seen] = False
    for span in spans:
        rows = as_array(span.rows)[is_left[start : start + len(span.rows)]]
        start += len(span.rows)
        if len(rows):
            yield Span(span.section, rows.astype(np.min_scalar_type(rows[-1])))


def _merged(spans: list[Span]) -> list[Span]:
    """In the source's order, with the neighbouring runs of a section as one."""
    merged: list[Span] = []
    for section, rows, *_ in sorted(spans, key=lambda span: (span.section, span.rows[0])):
        last = merged[-1].rows if merged and merged[-1].section == section else None
        if isinstance(last, range) and isinstance(rows, range) and last.stop == rows.start:
            merged[-1] = Span(section, range(last.start, rows.stop))
        else:
            merged.append(Span(section, rows))
    return merged


def as_array(rows: range | np.ndarray) -> np.ndarray:
    return np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows.astype(np.int64)
