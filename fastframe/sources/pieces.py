"""Streams of tables, cut and chained to a size."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from contextlib import closing
from typing import TypeAlias

import pyarrow as pa

Tables: TypeAlias = Generator[pa.Table, None, None]

#: The decoded size that readers aim for. A scan's tables are up to about three times as large.
TABLE_BYTES = 16 << 20
#: In tables of that size: a larger one is cut.
LARGEST_UNCUT = 2.5
# Each column of each table costs some Python, so a table of many columns is larger.
_USUAL_COLUMNS = 1024
_MOST_GROWTH = 4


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
