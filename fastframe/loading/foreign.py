"""The batches of a sampler that is not ours."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sized
from itertools import accumulate, chain, islice
from typing import Any

import numpy as np
import torch

from fastframe.loading import ranks
from fastframe.loading.schedule import Pass, Run, Schedule
from fastframe.loading.unwrapping import fingerprint
from fastframe.order.shuffle import mixed_seed
from fastframe.rows import as_rows


class _ForeignPass(Pass):
    def __init__(self, epoch: int, batches: Iterable[Any], skipped: int, size: int) -> None:
        super().__init__(epoch)
        self._batches, self._skipped, self._size = batches, skipped, size

    @property
    def position(self) -> int:
        return self._skipped + self.received

    def lists(self) -> Iterator[Any]:
        return islice(self._batches, self._skipped, None)

    def runs(self, rows: int, batches: int) -> Iterator[Run]:
        held: list[np.ndarray] = []
        count = 0
        try:
            for batch in self.lists():
                held.append(as_rows(batch, self._size))
                count += len(held[-1])
                if count >= rows or len(held) == batches:
                    yield _joined(held)
                    held, count = [], 0
        except Exception:
            # The batches before a failure still reach the user.
            if held:
                yield _joined(held)
            raise
        if held:
            yield _joined(held)


def _joined(batches: list[np.ndarray]) -> Run:
    return np.concatenate(batches), [0, *accumulate(map(len, batches))]


def _seeded(batches: Iterable[Any], seed: int) -> Iterator[Any]:
    """Torch's random samplers draw a whole epoch's order from the global generator, for their first index."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        # A generator, because Lightning's wrapper starts over whenever its iterator is passed to `iter`.
        rest = (batch for batch in batches)
        first = list(islice(rest, 1))
    yield from chain(first, rest)


class ForeignSchedule(Schedule):
    """A position counts batches. Resuming skips their indices, so the sampler must repeat its order."""

    def __init__(self, dataset: Any, batches: Any, sampler: Any, seed: int | None) -> None:
        super().__init__()
        self.seed = ranks.draw_seed() if seed is None else ranks.checked_seed(seed)
        self._fingerprint: str | None = None
        self._dataset, self._batches = dataset, batches
        self._samplers = [
            one for one in (batches, getattr(batches, "sampler", sampler)) if hasattr(one, "set_epoch")
        ]

    @property
    def _end(self) -> int | None:
        try:
            return len(self._batches)
        except TypeError:
            return None

    @property
    def _size(self) -> int:
        return len(self._dataset) if isinstance(self._dataset, Sized) else 0

    def _identity(self) -> dict[str, Any]:
        if self._fingerprint is None:
            self._fingerprint = fingerprint(self._dataset)
        return {"kind": "custom sampler", "rows": self._size, "batches": self._end, "data": self._fingerprint}

    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch)
        for sampler in self._samplers:
            sampler.set_epoch(epoch)

    def _restore(self, seed: int, epoch: int, position: int) -> None:
        self.set_epoch(epoch)
        super()._restore(seed, epoch, position)

    def _start(self, epoch: int, position: int) -> Pass:
        # Frameworks call `set_epoch` on the sampler itself, so its own count decides.
        own = next((int(one.epoch) for one in self._samplers if hasattr(one, "epoch")), None)
        if own is not None:
            return _ForeignPass(own, self._batches, position if own == epoch else 0, self._size)
        return _ForeignPass(epoch, _seeded(self._batches, mixed_seed(self.seed, epoch)), position, self._size)
