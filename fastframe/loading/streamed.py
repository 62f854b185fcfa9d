"""The epochs and the state of a loader over a `Stream`."""

from __future__ import annotations

import contextlib
import copy
import itertools
from collections.abc import Generator, Iterator, Mapping
from typing import Any

import numpy as np
from torch.utils.data import IterableDataset

from fastframe.dataset import Dataset
from fastframe.loading import frameworks, ranks
from fastframe.loading.schedule import Pass, Run, Schedule
from fastframe.loading.unwrapping import fingerprint
from fastframe.order.steps import EvenSteps
from fastframe.order.windows import Deal, Window
from fastframe.stream import Stream, each_row, feed_of, head_of, window_of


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


class StreamPass(Pass):
    def __init__(self, schedule: StreamSchedule, epoch: int, deals: list[Deal]) -> None:
        super().__init__(epoch)
        self.stream, self._is_shuffled = schedule.stream, schedule.is_shuffled
        *self._earlier, self._deal = deals
        self._steps, self._windows = schedule.plan(epoch, deals)

    @property
    def position(self) -> int:
        return len(self.stream) - self._steps.end + self._steps.position(self._deal.steps + self.received)

    @property
    def deals(self) -> list[Deal]:
        steps = self._deal.steps + self.received
        return self._earlier + ([self._deal._replace(steps=steps)] if steps else [])

    def runs(self, rows: int, batches: int) -> Iterator[Run]:
        raise TypeError("a stream's rows have no positions outside a window")

    def windows(self) -> Generator[tuple[Dataset, Pass], None, None]:
        """What is left of each. Those that are over are not read."""
        done = self._deal.steps
        left = itertools.dropwhile(lambda one: one.last_step <= done, self._windows)
        with contextlib.closing(feed_of(self.stream).load(left, self._is_shuffled)) as loaded:
            for window, store, order in loaded:
                bounds = window.bounds[max(done - window.first_step, 0) :]
                yield window_of(self.stream, store), _WindowPass(self.epoch, order, bounds)
                del store, order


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
        self._batch_size, self._drop_last = batch_size, drop_last
        self._distributed = distributed
        self._seed_is_shared = seed is not None or not shuffle
        self.seed = ranks.checked_seed(seed) if seed is not None else ranks.draw_seed() if shuffle else 0
        self._deals: list[Deal] = []
        self._find_shard()

    def _find_shard(self) -> None:
        # Lightning starts the process group after the user has made the loader.
        self._awaits_group = self._distributed is True and not ranks.has_group()
        self.shard = ranks.find_shard(self._distributed)
        ranks.require_rows_for(self.shard, len(self.stream))
        self._length = EvenSteps(0, len(self.stream), self._batch_size, self.shard, self._drop_last).count
        if ranks.is_sharding(self._distributed):
            self.share_seed(self._distributed)

    def share_seed(self, distributed: Any) -> None:
        if not self._seed_is_shared:
            self.seed, self._seed_is_shared = ranks.agree_on(self.seed, distributed), True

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
            "buffer": feed.buffer,
            "sections": feed.layout(),
            "data": fingerprint(head_of(self.stream)),
        }

    def plan(self, epoch: int, deals: list[Deal]) -> tuple[EvenSteps, Iterator[Window]]:
        windows = feed_of(self.stream).windows(self.seed if self.is_shuffled else None, epoch)
        return windows.plan(deals[:-1], deals[-1], self.shard.rank % deals[-1].world_size)

    def _continued(self, deals: list[Deal], position: int) -> list[Deal]:
        deal = Deal(self.shard.world_size, self._batch_size, self._drop_last)
        if not position:
            return [deal]
        return deals if position == self._end or deals[-1]._replace(steps=0) == deal else [*deals, deal]

    def _start(self, epoch: int, position: int) -> Pass:
        self.catch_up()
        if self._awaits_group:
            ranks.require_known_rank()
        return StreamPass(self, epoch, self._continued(self._deals, position))

    def state_dict(self) -> dict[str, Any]:
        deals = self._deals if self._position else []
        deals = self._pass.deals if isinstance(self._pass, StreamPass) else deals
        return {**super().state_dict(), "deals": [list(deal) for deal in deals]}

    def _restore_from(self, state: Mapping[str, Any]) -> None:
        self.catch_up()
        deals, epoch, position = (
            _checked_deals(state.get("deals"), self._end),
            state["epoch"],
            state["position"],
        )
        trial = copy.copy(self)
        trial.seed = state["seed"]
        if position != (StreamPass(trial, epoch, deals).position if deals else 0):
            raise ValueError("the state is damaged: its position does not follow from its deals")
        trial.plan(epoch, self._continued(deals, position))  # too few rows may be left for this many ranks
        super()._restore_from(state)
        self._deals, self._seed_is_shared = deals, True


def _checked_deals(listed: Any, rows: int) -> list[Deal]:
    def is_deal(entry: Any) -> bool:
        if not isinstance(entry, list) or [type(item) for item in entry] != [int, int, bool, int]:
            return False
        return 0 < entry[0] <= rows and 0 < entry[1] < 2**40 and 0 < entry[3] <= rows

    if not isinstance(listed, list) or not all(map(is_deal, listed)):
        raise ValueError("the state is damaged: it does not say how the stream's rows were dealt")
    return [Deal(*entry) for entry in listed]


class OrderedRows(IterableDataset[Any]):
    """A loader's `dataset` where it shuffles or shards a stream.

    Accelerate makes a stock loader of the dataset alone, which must then still give shuffled rows.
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
            self.schedule.share_seed(True)
        self._epoch = epoch

    def __iter__(self) -> Iterator[Any]:
        schedule = self.schedule
        return each_row(
            schedule.stream,
            self,
            schedule.seed if schedule.is_shuffled else None,
            self._epoch,
            schedule.shard,
        )
