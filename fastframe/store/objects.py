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


def join_chunks(chunks: Sequence[pa.Array]) -> pa.Array:
    """One array that owns its memory."""
    chunks = [chunk.cast(_widened(chunk.type)) for chunk in chunks]
    if len({chunk.type for chunk in chunks}) > 1:
        chunks = [
            chunk.dictionary_decode() if pa.types.is_dictionary(chunk.type) else chunk for chunk in chunks
        ]
        tables = [pa.table([chunk], ["cells"]) for chunk in chunks]
        chunks = pa.concat_tables(tables, promote_options="permissive")[0].chunks
    return pa.concat_arrays(chunks)


def take_objects(array: pa.Array, rows: np.ndarray) -> list[Any]:
    # `pa.array` would import pandas.
    taken = array.take(pa.Array.from_buffers(pa.int64(), len(rows), [None, pa.py_buffer(rows)]))
    return (taken.dictionary_decode() if isinstance(taken, pa.DictionaryArray) else taken).to_pylist()
