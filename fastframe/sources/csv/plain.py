"""The quick way through a block of unquoted text and plain numbers. pyarrow's parser defines it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from fastframe import kernels
from fastframe.sources.csv.cells import MISSING_MARKS
from fastframe.sources.csv.numbers import facts_of
from fastframe.sources.csv.scan import Block
from fastframe.sources.csv.spelling import Facts
from fastframe.sources.csv.text import as_array
from fastframe.store.lists import offsets_of, take_spans

#: Columns by their position in a row.
Cells: TypeAlias = dict[int, pa.Array]

#: In the order in which the kernel numbers them.
_KINDS = (pa.int64().id, pa.float64().id, pa.string().id)
_MARKS = np.array([int.from_bytes(b"\1" + mark.encode(), "big") for mark in MISSING_MARKS], np.int64)
# The cells listed at a time should stay in the first cache, yet fill a few cache lines of each column.
_LISTED_CELLS, _LISTED_ROWS = 4096, 32


class Plain(NamedTuple):
    cells: Cells
    #: By position too. Finding them for all columns at once spares several calls for each.
    facts: dict[int, Facts | None]


def read_plain(block: Block, width: int, point: str, types: Mapping[int, pa.DataType]) -> Plain | None:
    """The columns at these positions, or `None` if the block holds anything unusual."""
    if block.has_quotes:
        return None
    integers, floats, texts = ([at for at, kind in types.items() if kind.id == own] for own in _KINDS)
    numbers, count, rows = integers + floats, len(types), block.line_count()
    kinds = np.arange(len(_KINDS)).repeat([len(integers), len(floats), len(texts)])
    if rows * width > len(block.data):
        return None
    memory = pa.allocate_buffer(8 * count * rows)
    values = np.frombuffer(memory, np.int64).reshape(count, rows)
    present = np.full((count, -(-rows // 8)), 0xFF, np.uint8)
    gaps = np.zeros(count, np.int64)
    if kernels.load().parse_numbers(
        as_array(block.data),
        width,
        ord(block.dialect.delimiter),
        ord(point),
        np.column_stack([numbers + texts, kinds]).astype(np.int64),
        _MARKS,
        np.empty(_LISTED_CELLS + min(rows, _LISTED_ROWS) * width, np.uint32),
        values,
        present,
        gaps,
    ):
        return None
    cells: Cells = dict.fromkeys(types)
    for at, (position, nulls) in enumerate(zip(numbers, gaps.tolist(), strict=False)):
        buffers = [pa.py_buffer(present[at]) if nulls else None, memory.slice(8 * at * rows, 8 * rows)]
        cells[position] = pa.Array.from_buffers(types[position], rows, buffers, nulls)
    for position, spans in zip(texts, values[len(numbers) :], strict=True):
        cells[position] = _texts(block.data, spans.view(np.uint32).reshape(rows, 2))
    facts = facts_of(values[: len(integers)]) + facts_of(
        values[len(integers) : len(numbers)].view(np.float64)
    )
    return Plain(cells, dict(zip(numbers, facts, strict=True)))


def _texts(data: bytes, spans: np.ndarray) -> pa.Array:
    starts, lengths = spans.T.astype(np.int64, order="C")
    offsets = offsets_of(lengths).astype(np.int32)
    joined = take_spans(as_array(data), starts, lengths)
    return pa.Array.from_buffers(pa.string(), len(spans), [None, pa.py_buffer(offsets), pa.py_buffer(joined)])
