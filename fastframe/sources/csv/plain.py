"""The quick way through a block whose asked cells are all plain numbers. pyarrow's parser defines it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from fastframe import kernels
from fastframe.sources.csv.cells import MISSING_MARKS
from fastframe.sources.csv.scan import Block
from fastframe.sources.csv.text import as_array

#: Columns by their position in a row.
Cells: TypeAlias = dict[int, pa.Array]

_IS_FLOAT = {pa.int64().id: 0, pa.float64().id: 1}
_MARKS = np.array([int.from_bytes(b"\1" + mark.encode(), "big") for mark in MISSING_MARKS], np.int64)
# The cells listed at a time should stay in the first cache, yet fill a few cache lines of each column.
_LISTED_CELLS, _LISTED_ROWS = 4096, 32


def read_plain(block: Block, width: int, point: str, types: Mapping[int, pa.DataType]) -> Cells | None:
    """The columns at these positions, or `None` if the block holds anything unusual."""
    columns = [(position, _IS_FLOAT.get(kind.id)) for position, kind in types.items()]
    if len(block.opens) or any(is_float is None for _, is_float in columns):
        return None
    count, rows = len(columns), block.line_count()
    if rows * width > len(block.data):
        return None
    memory = pa.allocate_buffer(8 * count * rows)
    present = np.full((count, -(-rows // 8)), 0xFF, np.uint8)
    gaps = np.zeros(count, np.int64)
    if kernels.load().parse_numbers(
        as_array(block.data),
        width,
        ord(block.dialect.delimiter),
        ord(point),
        np.array(columns, np.int64),
        _MARKS,
        np.empty(_LISTED_CELLS + min(rows, _LISTED_ROWS) * width, np.uint32),
        np.frombuffer(memory, np.int64).reshape(count, rows),
        present,
        gaps,
    ):
        return None
    return {
        position: pa.Array.from_buffers(
            kind,
            rows,
            [pa.py_buffer(present[at]) if nulls else None, memory.slice(8 * at * rows, 8 * rows)],
            nulls,
        )
        for at, ((position, kind), nulls) in enumerate(zip(types.items(), gaps.tolist(), strict=True))
    }
