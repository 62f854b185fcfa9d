"""A progress bar for long work: on a terminal or in a notebook, on rank 0, and otherwise nothing."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator

import torch.distributed as dist
from torch.utils.data import get_worker_info

DELAY_SECONDS = 2.0


def _is_rank_zero() -> bool:
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank() == 0
    # Datasets often open before the process group does. Lightning's own launcher sets no RANK.
    names = ["RANK"] if "RANK" in os.environ else ["LOCAL_RANK", "NODE_RANK", "SLURM_PROCID"]
    return all(os.environ.get(name, "0") == "0" for name in names)


def _is_watched() -> bool:
    if not _is_rank_zero() or get_worker_info() is not None:
        return False
    with contextlib.suppress(AttributeError, ValueError):  # It may be absent, replaced or closed.
        return type(sys.stderr).__module__.startswith("ipykernel.") or sys.stderr.isatty()
    return False


@contextlib.contextmanager
def progress(title: str, unit: str, total: int | None = None) -> Iterator[Callable[[int], object]]:
    """Gives a function that counts units done. With no unit, only the time shows.

    The bar appears only once the work has taken a while.
    """
    if not _is_watched():
        yield lambda count: None
        return
    from tqdm import tqdm

    class Bar(tqdm):
        # By default tqdm leaves a thread behind, and its lock fixes multiprocessing's start method.
        monitor_interval = 0

    Bar.set_lock(threading.RLock())
    shape = None if unit else "{desc} [{elapsed}]"
    with Bar(
        desc=title,
        total=total,
        unit=unit,
        unit_scale=True,
        delay=DELAY_SECONDS,
        leave=False,
        miniters=0,
        bar_format=shape,
    ) as bar:
        yield bar.update
