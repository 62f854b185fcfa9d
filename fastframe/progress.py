"""A progress bar for long work: on a terminal or in a notebook, on rank 0, and otherwise nothing."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator

import torch.distributed as dist

DELAY_SECONDS = 2.0


def _is_watched() -> bool:
    has_group = dist.is_available() and dist.is_initialized()
    if dist.get_rank() if has_group else os.environ.get("RANK", "0") != "0":
        return False
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextlib.contextmanager
def progress(title: str, unit: str, total: int | None = None) -> Iterator[Callable[[int], object]]:
    """Gives a function that counts units done. The bar appears only once the work has taken a while."""
    if not _is_watched():
        yield lambda count: None
        return
    from tqdm import tqdm

    class Bar(tqdm):
        # By default tqdm leaves a thread behind, and its lock fixes multiprocessing's start method.
        monitor_interval = 0

    Bar.set_lock(threading.RLock())
    with Bar(desc=title, total=total, unit=unit, unit_scale=True, delay=DELAY_SECONDS, leave=False) as bar:
        yield bar.update
