"""Streams of tables: sizing them, and reading a few ahead on threads."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import TypeAlias, TypeVar

import pyarrow as pa

from fastframe.parallel import thread_count

Item = TypeVar("Item")
Result = TypeVar("Result")
Tables: TypeAlias = Generator[pa.Table, None, None]

#: The decoded size that readers aim for. A scan's tables are up to about three times as large.
TABLE_BYTES = 16 << 20
#: In tables of that size: a larger one is cut.
LARGEST_UNCUT = 2.5
# Each column of each table costs some Python, so a table of many columns is larger.
_USUAL_COLUMNS = 1024
_MOST_GROWTH = 4
#: What the streams that are read ahead may hold between their steps.
_OPEN_STREAMS_BYTES = 96 << 20


def table_bytes(columns: int) -> int:
    return int(TABLE_BYTES * min(max(columns / _USUAL_COLUMNS, 1), _MOST_GROWTH))


def decoded_bytes(table: pa.Table) -> int:
    """The size of the rows, without the dictionary that even an empty slice refers to."""
    return table.nbytes - table.slice(0, 0).nbytes


def cut(table: pa.Table, most_bytes: int) -> Tables:
    """Non-empty slices of about `most_bytes` or less, or of one row."""
    rows = table.num_rows
    size = decoded_bytes(table) if rows > 1 and table.get_total_buffer_size() > 1.25 * most_bytes else 0
    if size > 1.25 * most_bytes:
        step = -(-rows // -(-size // most_bytes))
        for start in range(0, rows, step):
            yield from cut(table.slice(start, step), most_bytes)
    elif rows:
        yield table


def regrouped(tables: Iterable[pa.Table]) -> Tables:
    """The same rows, with large tables cut and small ones chained. Nothing is copied."""
    held: list[pa.Table] = []
    size = 0
    for table in tables:
        aim = table_bytes(table.num_columns)
        for part in cut(table, 2 * aim):
            held.append(part)
            # Counting whole buffers is much the quicker. At worst, a slice is passed on alone.
            size += part.get_total_buffer_size()
            if size >= aim:
                yield pa.concat_tables(held)
                held, size = [], 0
    if held:
        yield pa.concat_tables(held)


def chained(tables: Tables, most_bytes: int) -> Tables:
    """Small tables chained up to `most_bytes`. Unlike `regrouped`, it leaves a larger one whole and alone."""
    held: list[pa.Table] = []
    size = 0
    with closing(tables):
        for table in tables:
            own = table.get_total_buffer_size()
            if held and size + own > most_bytes:
                yield pa.concat_tables(held)
                held, size = [], 0
            held.append(table)
            size += own
            if size > most_bytes:
                yield table
                held, size = [], 0
    if held:
        yield pa.concat_tables(held)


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
        if size >= TABLE_BYTES * 3 // 4:
            return tables, False
    return tables, True
