"""Slabs gathered on background threads, ahead of the loop that consumes them.

All Python runs on the consumer's thread: it lays out each slab and queues its job, and the pool's threads run
only kernels. So nothing competes for the GIL, and there is no Python thread to stop at exit.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastframe import kernels
from fastframe.kernels.contract import Status
from fastframe.loading.schedule import Run
from fastframe.store.plan import Plan
from fastframe.store.readers import Cut
from fastframe.store.slab import Slab

NewSlab = Callable[[np.ndarray, Sequence[int]], Slab]

# However large the batches are, no more than this is gathered ahead, or one slab if that is more.
_AHEAD_BYTES = 256 << 20
# More of these than keep the threads busy would push each other out of the processor's cache.
_LARGE_SLAB_BYTES = 4 << 20


@dataclass
class _Pending:
    slab: Slab
    cut: Cut
    #: Its job's, once that has run.
    status: int | None = None


def _is_full(queue: deque[_Pending], row_bytes: float, threads: int) -> bool:
    if len(queue) < 2:
        return False
    slab_bytes = len(queue[-1].slab.rows) * row_bytes
    most = threads + 2 if slab_bytes > _LARGE_SLAB_BYTES else 2 * threads + 3
    return len(queue) >= most or len(queue) * slab_bytes > _AHEAD_BYTES


def inline(plan: Plan, runs: Iterator[Run], new_slab: NewSlab) -> Generator[Iterator[Any], None, None]:
    """The batches of each run, gathered when they are asked for."""
    for rows, bounds in runs:
        slab = new_slab(rows, bounds)
        cut = plan.begin(slab)
        slab.finish(slab.job.run())
        yield cut()


def threaded(
    plan: Plan, runs: Iterator[Run], new_slab: NewSlab, threads: int
) -> Generator[Iterator[Any], None, None]:
    """As `inline`, with `threads` more threads working ahead. Closing the generator joins them."""
    pool = kernels.load().Pool(threads)
    queue: deque[_Pending] = deque()
    failure: Exception | None = None
    try:
        while True:
            while failure is None and not _is_full(queue, plan.row_bytes, threads):
                try:
                    slab = new_slab(*next(runs))
                    queue.append(_Pending(slab, plan.begin(slab)))
                    pool.submit(slab.job)
                except Exception as error:
                    # The end of the runs too. Either way, the batches before it come first.
                    failure = error
            if not queue:
                break
            # Finishing starts a slab's copy to the device, so finish all that are ready, not just the first.
            for pending in queue:
                if pending.status is None:
                    if pending is not queue[0] and not pool.is_done(pending.slab.job):
                        break
                    pending.status = pool.wait(pending.slab.job)
                    if pending.status == Status.OK:
                        pending.slab.finish(pending.status)
            # A slab that failed raises only in its turn.
            kernels.check(queue[0].status or Status.OK)
            yield queue.popleft().cut()
        if failure is not None and not isinstance(failure, StopIteration):
            raise failure
    finally:
        # A stored exception refers to this frame, which would keep the slabs until the next collection.
        failure = None
        pool.close()
