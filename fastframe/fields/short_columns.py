"""Converts many short columns at a time, where Python's cost for each would outweigh its values."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from fastframe.fields.kinds import is_plain_number

_LONGEST_CHUNK = 8192
# Joined columns should stay in the cache until they are converted.
_JOINED_VALUES = 1 << 16


def are_short(columns: Sequence[pa.ChunkedArray], rows: int) -> bool:
    """Whether a block of this many rows is short, or made of short chunks."""
    return len(columns) > 2 and min(rows, len(columns[0]) / max(columns[0].num_chunks, 1)) <= _LONGEST_CHUNK


def convert_together(
    columns: Sequence[pa.ChunkedArray],
    start: int,
    stop: int,
    convert: Callable[[pa.ChunkedArray], np.ndarray],
) -> list[np.ndarray]:
    """`[rows, 1]` for each column. `convert` must treat each value alone, and its errors name no place."""
    rows = stop - start
    alike: dict[int, list[int]] = {}
    for at, column in enumerate(columns):
        # An id does not tell two time units, say, apart.
        alike.setdefault(column.type.id if is_plain_number(column.type) else -1 - at, []).append(at)
    converted: dict[int, np.ndarray] = {}
    step = max(_JOINED_VALUES // rows, 1)
    for positions in alike.values():
        for first in range(0, len(positions), step):
            some = positions[first : first + step]
            chunks = [chunk for at in some for chunk in columns[at].slice(start, rows).chunks]
            joined = [pa.concat_arrays(chunks)] if is_plain_number(chunks[0].type) else chunks
            values = convert(pa.chunked_array(joined)).reshape(len(some), rows, 1)
            converted.update(zip(some, values, strict=True))
    return [converted[at] for at in range(len(columns))]
