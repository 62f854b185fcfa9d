"""Known values, and how values of another file or another type are matched to them."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from fastframe import kernels
from fastframe.fields.casting import to_numpy
from fastframe.fields.distinct import as_bytes
from fastframe.fields.kinds import kind_of

_INTEGER = r"^\s*[-+]?\d+(\.0*)?\s*$"
_NUMBER = r"^\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*$"


def _cast_each(values: pa.Array, target: pa.DataType) -> pa.Array:
    """A cast in which a value that does not survive becomes null."""
    try:
        return values.cast(target)
    except pa.ArrowNotImplementedError:
        return pa.nulls(len(values), target)
    except pa.ArrowInvalid:
        if len(values) == 1:
            return pa.nulls(1, target)
    half = len(values) // 2
    return pa.concat_arrays([_cast_each(values[:half], target), _cast_each(values[half:], target)])


def as_type(values: pa.Array, target: pa.DataType) -> pa.Array:
    """The values as a vocabulary of this type would hold them: 7, 7.0 and "7" match. Others are null."""
    source, kind = kind_of(values.type), kind_of(target)
    if source == "text" and kind in ("integer", "float"):
        numeric = pc.match_substring_regex(values, _INTEGER if kind == "integer" else _NUMBER)
        values = pc.utf8_ltrim(pc.utf8_trim_whitespace(pc.if_else(numeric, values, None)), "+")
        if kind == "integer":
            values = pc.replace_substring_regex(values, r"\.0*$", "")
    elif source == "float" and kind in ("integer", "text"):
        whole = pc.if_else(pc.equal(values, pc.floor(values)), values, None)
        if kind == "integer":
            values = whole
        else:
            return pc.coalesce(_cast_each(whole, pa.int64()).cast(target), values.cast(target))
    elif source in ("integer", "float") and kind == "bool":
        values = pc.if_else(pc.is_in(values, pa.array([0, 1], values.type)), values, None)
    return _cast_each(values, target)


def _hash(values: pa.Array) -> np.ndarray:
    hashes = np.empty(len(values), np.int64)
    if len(values):
        kernels.check(kernels.load().hash_strings(*as_bytes(values), hashes))
    return hashes.view(np.uint64)


def bucket_of(values: pa.Array, buckets: int) -> np.ndarray:
    """Ids from 1 for distinct values. Each is hashed as text, so that 7, 7.0 and "7" share a bucket."""
    text = values if kind_of(values.type) in ("text", "bytes") else as_type(values, pa.large_string())
    return (_hash(text) % np.uint64(buckets)).astype(np.int64) + 1


class Vocabulary:
    """Distinct values in a fixed order."""

    def __init__(self, values: pa.Array) -> None:
        self.values = values

    def __len__(self) -> int:
        return len(self.values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and bool(self.values.equals(other.values))

    def __reduce__(self) -> tuple[Any, ...]:
        return Vocabulary, (self.values,)

    def find(self, values: pa.Array) -> np.ndarray:
        """Each value's position, or -1."""
        if values is self.values:
            return np.arange(len(values))
        positions = pc.index_in(as_type(values, self.values.type), self.values)
        return to_numpy(pa.chunked_array([positions]), torch.int64, fill=-1)

    def find_few(self, column: pa.ChunkedArray) -> list[int] | None:
        """`find` for a served row, where building Arrow's hash table would cost far more than the search.

        It gives `None` unless the column needs no conversion.
        """
        if self._kind not in ("text", "integer", "float", "bool") or kind_of(column.type) not in (
            self._kind,
            "null",
        ):
            return None
        positions = self._positions
        return [positions.get(value, -1) for value in column.to_pylist()]

    @functools.cached_property
    def _kind(self) -> str:
        return kind_of(self.values.type)

    @functools.cached_property
    def _positions(self) -> dict[Any, int]:
        return dict(zip(self.values.to_pylist(), range(len(self)), strict=True))
