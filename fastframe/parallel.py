"""How many threads to use, and a map over them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from fastframe.machine import cores

T = TypeVar("T")
R = TypeVar("R")

# Memory bandwidth is spent well before this many threads are.
_MOST_THREADS = 8
# Below this, starting threads costs more than they save.
_LEAST_CELLS = 1 << 20


def thread_count() -> int:
    return min(cores(), _MOST_THREADS)


def threaded_map(function: Callable[[T], R], items: Sequence[T], cells: int) -> list[R]:
    """`function` of each item, on threads if `cells` values in all make it worthwhile.

    The error of the earliest item is the one raised, and no thread outlives the call.
    """
    if cells < _LEAST_CELLS or len(items) < 2 or thread_count() < 2:
        return [function(item) for item in items]
    with ThreadPoolExecutor(thread_count(), thread_name_prefix="fastframe") as pool:
        return list(pool.map(function, items))
