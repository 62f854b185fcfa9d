"""Epochs, passes and the saved state: what every source of batches for a loader has in common."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from fastframe.loading import ranks

STATE_VERSION = 1

#: The rows of some batches, and the bounds of the batches among them.
Run = tuple[np.ndarray, list[int]]


class Pass(ABC):
    """One iteration over what is left of an epoch."""

    def __init__(self, epoch: int) -> None:
        self.epoch = epoch
        #: Batches that the user has been given. Whoever hands them over counts them.
        self.received = 0

    @property
    @abstractmethod
    def position(self) -> int: ...

    @abstractmethod
    def runs(self, rows: int, batches: int) -> Iterator[Run]:
        """Whole batches, about this many rows and at most this many batches at a time."""

    def lists(self) -> Iterator[list[int]]:
        for rows, bounds in self.runs(1 << 14, 1 << 10):
            listed = rows.tolist()
            yield from (listed[start:stop] for start, stop in pairwise(bounds))


class Schedule(ABC):
    """A pass claims the next epoch at its first batch, and `set_epoch` picks another."""

    seed: int

    def __init__(self) -> None:
        self._epoch = 0
        #: From a loaded state. It belongs to `_epoch`.
        self._position = 0
        self._epoch_was_picked = False
        self._pass: Pass | None = None

    @property
    @abstractmethod
    def _end(self) -> int | None:
        """The position at which an epoch is over."""

    @abstractmethod
    def _identity(self) -> dict[str, Any]:
        """What must be the same for a position to mean the same."""

    @abstractmethod
    def _start(self, epoch: int, position: int) -> Pass: ...

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_pass": None}

    def _choose_seed(self, seed: int | None, is_random: bool) -> None:
        self._seed_is_shared = seed is not None or not is_random
        self.seed = ranks.checked_seed(seed) if seed is not None else ranks.draw_seed() if is_random else 0

    def _share_seed(self, distributed: Any) -> None:
        """A seed that was drawn differs from rank to rank."""
        if not self._seed_is_shared:
            self.seed, self._seed_is_shared = ranks.agree_on(self.seed, distributed), True

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch. A position loaded for the same epoch is kept."""
        epoch = operator.index(epoch)
        if epoch != self._epoch:
            self._epoch, self._position = epoch, 0
        self._epoch_was_picked, self._pass = True, None

    def begin(self) -> Pass:
        if self._position and self._position == self._end and not self._epoch_was_picked:
            self._epoch, self._position = self._epoch + 1, 0
        self._pass = self._start(self._epoch, self._position)
        self._epoch, self._position, self._epoch_was_picked = self._epoch + 1, 0, False
        return self._pass

    def finish(self, current: Pass) -> None:
        """The pass ran out. Where epochs have no known length, nothing else tells that this one is over."""
        if self._pass is current and self._end is None:
            self._pass = None

    def steps_left(self) -> int | None:
        """Of an epoch that a state was loaded in the middle of, where that is known."""
        return None

    def state_dict(self) -> dict[str, Any]:
        """A few plain values that say which batch comes next, at any world size."""
        current = self._pass
        epoch, position = (
            (self._epoch, self._position) if current is None else (current.epoch, current.position)
        )
        return {
            "version": STATE_VERSION,
            "order": self._identity(),
            "seed": self.seed,
            "epoch": epoch,
            "position": position,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume at the first batch that had not been received, with the state's seed."""
        keys = ("version", "seed", "epoch", "position")
        version = state.get("version") if isinstance(state, Mapping) else None
        if isinstance(version, int) and version > STATE_VERSION:
            raise ValueError(
                f"the state has version {version}, and this release reads {STATE_VERSION}. Upgrade fastframe"
            )
        if version is None or not all(type(state.get(key)) is int for key in keys) or "order" not in state:
            raise ValueError("this is not the state of a fastframe loader or sampler")
        if state["order"] != (identity := self._identity()):
            raise ValueError(
                f"the state is for other data or another order. It was saved from {state['order']}, "
                f"and this is {identity}"
            )
        if state["position"] < 0 or (self._end is not None and state["position"] > self._end):
            raise ValueError(
                f"the state's position, {state['position']}, lies outside an epoch of {self._end}"
            )
        self._restore_from(state)

    def _restore_from(self, state: Mapping[str, Any]) -> None:
        self._restore(state["seed"], state["epoch"], state["position"])

    def _restore(self, seed: int, epoch: int, position: int) -> None:
        self.seed, self._epoch, self._position = seed, epoch, position
        self._epoch_was_picked, self._pass = False, None
