"""The epochs and the state of a loader over a `Stream`."""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Iterator, Mapping
from typing import Any

import numpy as np
from torch.utils.data import IterableDataset, get_worker_info

from fastframe.dataset import Dataset
from fastframe.loading import frameworks, ranks
from fastframe.loading.schedule import Pass, Run, Schedule
from fastframe.order.windows import Deal, Window
from fastframe.stream import Stream, each_row, feed_of, window_of
from fastframe.streaming.trainer import trainer_order

_MOST_RANKS = 1 << 20


class _WindowPass(Pass):
    def __init__(self, epoch: int, order: np.ndarray, bounds: np.ndarray) -> None:
        super().__init__(epoch)
        self._order, self._bounds = order, bounds

    @property
    def position(self) -> int:
        return int(self._bounds[self.received])

    def runs(self, rows: int, batches: int) -> Iterator[Run]:
        bounds = self._bounds
        stride = max(1, min(rows // int(bounds[1] - bounds[0]), batches))
        for first in range(0, len(bounds) - 1, stride):
            edges = bounds[first : first + stride + 1]
            yield self._order[edges[0] : edges[-1]], (edges - edges[0]).tolist()


def _position(deals: list[Deal], rows: int) -> int:
    """The rows that all ranks together have taken. It raises if some deal is impossible."""
    left = rows
    for deal in deals:
        left -= deal.over(left).position(deal.steps)
    return rows - left


class StreamPass(Pass):
    def __init__(self, schedule: StreamSchedule, epoch: int, deals: list[Deal]) -> None:
        super().__init__(epoch)
        self.stream, self._seed = schedule.stream, schedule.order_seed
        self._deals, self._rank = deals, schedule.shard.rank
        self._is_over = _position(deals, len(self.stream)) == len(self.stream)

    @property
    def position(self) -> int:
        return _position(self.deals, len(self.stream))

    @property
    def deals(self) -> list[Deal]:
        *earlier, deal = self._deals
        steps = deal.steps + self.received
        # With `drop_last`, a deal can end the epoch with no step at all.
        return [*earlier, deal._replace(steps=steps)] if steps or self._is_over else earlier

    def runs(self, rows: int, batches: int) -> Iterator[Run]:
        raise TypeError("a stream's rows have no positions outside a window")

    def windows(self) -> Generator[tuple[Dataset, Pass], None, None]:
        """What is left of each. Those that are over are not read."""
        if self._is_over:
            return
        feed = feed_of(self.stream)
        order = feed.budget.windows(self._seed, self.epoch)
        with contextlib.closing(feed.load(order, order.plan(self._deals, self._rank))) as loaded:
            for store, rows, bounds in loaded:
                yield window_of(self.stream, store), _WindowPass(self.epoch, rows, bounds)
                del store, rows


class StreamSchedule(Schedule):
    """Beside the position, its state lists how the epoch has been dealt, once for each world size."""

    def __init__(
        self,
        stream: Stream,
        batch_size: int,
        shuffle: bool,
        seed: int | None,
        drop_last: bool,
        distributed: Any,
    ) -> None:
        super().__init__()
        self.stream, self.is_shuffled = stream, shuffle
        self._batch_size, self._drop_last = batch_size, bool(drop_last)
        self._distributed = distributed
        self._choose_seed(seed, shuffle)
        self._deals: list[Deal] = []
        self._find_shard()

    def _find_shard(self) -> None:
        # Lightning starts the process group after the user has made the loader.
        self._awaits_group = self._distributed is True and not ranks.has_group()
        self.shard = ranks.find_shard(self._distributed)
        ranks.require_rows_for(self.shard, len(self.stream))
        self.deal = Deal(self.shard.world_size, self._batch_size, self._drop_last)
        self._length = self.deal.over(len(self.stream)).count
        if ranks.is_sharding(self._distributed):
            self._share_seed(self._distributed)

    def catch_up(self) -> None:
        if self._awaits_group and ranks.has_group():
            self._find_shard()

    def __len__(self) -> int:
        self.catch_up()
        return self._length

    @property
    def _end(self) -> int:
        return len(self.stream)

    def _identity(self) -> dict[str, Any]:
        feed = feed_of(self.stream)
        return {
            "kind": "streamed and shuffled" if self.is_shuffled else "streamed in order",
            "rows": feed.rows,
            "buffer": feed.budget.buffer,
            "sections": feed.budget.digest,
            "data": feed.fingerprint,
        }

    @property
    def order_seed(self) -> int | None:
        return self.seed if self.is_shuffled else None

    def _continued(self, deals: list[Deal], position: int) -> list[Deal]:
        deal = self.deal
        if not position:
            return [deal]
        return deals if position == self._end or deals[-1]._replace(steps=0) == deal else [*deals, deal]

    def _start(self, epoch: int, position: int) -> Pass:
        self.catch_up()
        if self._awaits_group:
            ranks.require_known_rank()
        return StreamPass(self, epoch, self._continued(self._deals, position))

    def steps_left(self) -> int | None:
        if not 0 < self._position < self._end:
            return None
        *earlier, deal = self._continued(self._deals, self._position)
        return deal.over(self._end - _position(earlier, self._end)).count - deal.steps

    def state_dict(self) -> dict[str, Any]:
        deals = self._deals if self._position else []
        deals = self._pass.deals if isinstance(self._pass, StreamPass) else deals
        return {**super().state_dict(), "deals": [list(deal) for deal in deals]}

    def _restore_from(self, state: Mapping[str, Any]) -> None:
        self.catch_up()
        deals = _checked_deals(state.get("deals"), state["position"], self._end)
        # Too few rows may be left for this many ranks.
        _position(self._continued(deals, state["position"]), self._end)
        super()._restore_from(state)
        self._deals, self._seed_is_shared = deals, True


def _checked_deals(listed: Any, position: int, rows: int) -> list[Deal]:
    damaged = ValueError("the state is damaged: its deals do not lead to its position")
    if not isinstance(listed, list):
        raise damaged
    left = rows
    for entry in listed:
        if not isinstance(entry, (list, tuple)) or list(map(type, entry)) != [int, int, bool, int]:
            raise damaged
        deal = Deal(*entry)
        if not (left and 0 < deal.world_size <= min(rows, _MOST_RANKS) and 0 < deal.batch_size < 2**40):
            raise damaged
        try:
            steps = deal.over(left)
        except ValueError:
            raise damaged from None
        if not min(steps.count, 1) <= deal.steps <= steps.count:
            raise damaged
        left -= steps.position(deal.steps)
    if rows - left != position:
        raise damaged
    return [Deal(*entry) for entry in listed]


class OrderedRows(IterableDataset[Any]):
    """A loader's `dataset` where it shuffles or shards a stream.

    Accelerate makes a stock loader of the dataset alone, which must then still give the same batches.
    """

    def __init__(self, schedule: StreamSchedule) -> None:
        self.schedule, self._epoch = schedule, 0

    def __getattr__(self, name: str) -> Any:
        if name == "schedule" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.schedule.stream, name)

    def __len__(self) -> int:
        return len(self.schedule.stream)

    def set_epoch(self, epoch: int) -> None:
        if frameworks.accelerate_processes() > 1:
            if self.schedule.shard.world_size > 1:
                raise frameworks.sharded_twice()
            self.schedule._share_seed(True)
        self._epoch = epoch

    def _next_epoch(self) -> int:
        """The loader that a `Trainer` resumes with has no `set_epoch`."""
        _, epoch = trainer_order() or (None, self._epoch)
        # A persistent worker sees for ever the stack that it was forked from.
        return epoch if get_worker_info() is None else max(epoch, self._epoch)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_epoch": self._next_epoch()}

    def __iter__(self) -> Iterator[Any]:
        schedule, epoch, info = self.schedule, self._next_epoch(), get_worker_info()
        # A persistent worker's copy never hears of `set_epoch`.
        self._epoch = epoch + 1
        # Only one reader can give the loader's own order, in which a `Trainer` skips what it has seen.
        if info is not None and info.id:
            return iter(())
        order = feed_of(schedule.stream).budget.windows(schedule.order_seed, epoch)

        def plan(batch_size: int) -> Iterator[Window]:
            deal = schedule.deal._replace(batch_size=batch_size or schedule.deal.batch_size)
            return order.plan([deal], schedule.shard.rank)

        return each_row(schedule.stream, self, order, plan, is_rebalanced=schedule.shard.world_size > 1)
