"""Columns with no tensor form, kept in Arrow so that forked workers share them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa


def _widened(kind: pa.DataType) -> pa.DataType:
    """The same type with offsets and indices that cannot overflow when chunks are joined."""
    if pa.types.is_string(kind):
        return pa.large_string()
    if pa.types.is_binary(kind):
        return pa.large_binary()
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.large_list(_widened(kind.value_type))
    if pa.types.is_dictionary(kind):
        return pa.dictionary(pa.int32(), _widened(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_widened(field.type)) for field in kind])
    return kind


def owned(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A copy in one chunk."""
    return pa.chunked_array([pa.concat_arrays([chunk.cast(_widened(chunk.type)) for chunk in column.chunks])])


def as_column(chunks: Sequence[pa.Array]) -> pa.ChunkedArray:
    """Chunks from different sources may differ in type."""
    if len({chunk.type for chunk in chunks}) == 1:
        return pa.chunked_array(chunks)
    plain = [chunk.dictionary_decode() if pa.types.is_dictionary(chunk.type) else chunk for chunk in chunks]
    tables = [pa.table([chunk], ["cells"]) for chunk in plain]
    return pa.concat_tables(tables, promote_options="permissive")[0]


def _take(chunk: pa.Array, rows: np.ndarray) -> pa.Array:
    # `pa.array` would import pandas.
    return chunk.take(pa.Array.from_buffers(pa.int64(), len(rows), [None, pa.py_buffer(rows)]))


def _listed(taken: pa.Array) -> list[Any]:
    if isinstance(taken, pa.DictionaryArray):
        taken = taken.dictionary_decode()
    return taken.to_pylist()


class Taker:
    """Arrow's own `take` would first join all the chunks."""

    def __init__(self, column: pa.ChunkedArray) -> None:
        self._chunks = column.chunks
        self._starts = np.cumsum([0, *map(len, self._chunks)])

    def array(self, rows: np.ndarray) -> pa.Array:
        if len(self._chunks) == 1 or not len(rows):
            return _take(self._chunks[0], rows)
        order = rows.argsort()
        ordered = rows[order]
        cuts = ordered.searchsorted(self._starts)
        parts = [
            _take(self._chunks[at], ordered[cuts[at] : cuts[at + 1]] - self._starts[at])
            for at in np.flatnonzero(np.diff(cuts)).tolist()
        ]
        if isinstance(parts[0], pa.DictionaryArray):
            parts = [part.dictionary_decode() for part in parts]
        return _take(pa.concat_arrays(parts), order.argsort())

    def objects(self, rows: np.ndarray) -> list[Any]:
        return _listed(self.array(rows))
