"""Reads a few steps ahead on threads."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import pyarrow as pa

from fastframe.parallel import thread_count
from fastframe.sources import pieces
from fastframe.sources.pieces import Tables

Item = TypeVar("Item")
Result = TypeVar("Result")

#: What the streams that are read ahead may hold between their steps.
_OPEN_STREAMS_BYTES = 96 << 20


@contextmanager
def _threads(count: int) -> Iterator[ThreadPoolExecutor]:
    """The threads end with the block, so a later fork is safe."""
    pool = ThreadPoolExecutor(count, thread_name_prefix="fastframe-read")
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def map_ahead(function: Callable[[Item], Result], items: Iterable[Item]) -> Generator[Result, None, None]:
    """`map` on threads, taking only a few items ahead."""
    items = iter(items)
    first = list(itertools.islice(items, 2))
    if len(first) < 2:
        yield from map(function, first)
        return
    with _threads(thread_count()) as pool:
        running = deque(pool.submit(function, first.pop(0)) for _ in range(2))
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > thread_count() + 2:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def chain_ahead(streams: Iterable[Tables], stream_bytes: int = 1, least_threads: int = 1) -> Tables:
    """The tables of one stream after another. The next few streams are each read one step ahead."""
    streams = iter(streams)
    threads = max(thread_count(), least_threads)
    most = max(min(threads + 1, _OPEN_STREAMS_BYTES // max(stream_bytes, 1)), 1)
    running: deque[tuple[Tables, Future[tuple[list[pa.Table], bool]]]] = deque()
    try:
        with _threads(threads) as pool:
            while True:
                for stream in itertools.islice(streams, most - len(running)):
                    running.append((stream, pool.submit(_step, stream)))
                if not running:
                    return
                stream = running[0][0]
                tables, ended = running[0][1].result()
                if ended:
                    running.popleft()
                else:
                    running[0] = stream, pool.submit(_step, stream)
                while tables:
                    yield tables.pop(0)
    finally:
        for stream, _ in running:
            stream.close()


def _step(stream: Tables) -> tuple[list[pa.Table], bool]:
    """Some tables, and whether they are the last."""
    tables, size = [], 0
    for table in stream:
        tables.append(table)
        size += table.get_total_buffer_size()
        if size >= pieces.TABLE_BYTES * 3 // 4:
            return tables, False
    return tables, True
