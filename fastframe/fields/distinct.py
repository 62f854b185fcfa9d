"""A column's distinct values in sorted order, and each row's position among them."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import torch

from fastframe import compute as pc
from fastframe import kernels
from fastframe.errors import DataError
from fastframe.fields.casting import exceeds_int64, integer_range, is_missing, to_numpy
from fastframe.fields.kinds import kind_of
from fastframe.sources.arrays import numpy_to_arrow

# The hash table grows between blocks, so this is also how far ahead of need it grows.
_BLOCK_ROWS = 1 << 15


def _comparable(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The column in the one type that stands for its kind, so that equal values have equal bytes."""
    kind = kind_of(column.type)
    if kind in ("text", "null"):
        return column.cast(pa.large_string())
    if kind == "bytes":
        return column.cast(pa.large_binary())
    if kind == "integer":
        return column if exceeds_int64(column) else column.cast(pa.int64())
    if kind == "decimal":
        with contextlib.suppress(pa.ArrowInvalid):
            return column.cast(pa.int64())
        if column.type.scale <= 0:
            return column.cast(pa.large_string())
    if kind in ("float", "decimal"):
        # float32 stays, so that a served 0.1 can be rounded to the value that was trained on.
        floats = pa.float32() if kind == "float" and column.type != pa.float64() else pa.float64()
        column = pc.add(column.cast(floats), pa.scalar(0, floats))  # -0.0 becomes 0.0
        return pc.if_else(pc.is_nan(column), None, column)
    if pa.types.is_date(column.type):
        return column.cast(pa.date32(), safe=False)
    if kind == "instant":
        return column.cast(pa.timestamp("us", column.type.tz and "UTC"), safe=False)
    if kind in ("duration", "time"):
        return column.cast(pa.duration("us") if kind == "duration" else pa.time64("us"), safe=False)
    if kind == "bool":
        return column
    raise DataError("values of mixed or nested types cannot be classes", remedy="Convert the column to text")


def as_bytes(values: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The data and offsets of large strings, or of fixed-width values that are not bits."""
    if kind_of(values.type) in ("text", "bytes"):
        offsets = np.frombuffer(values.buffers()[1], np.int64, len(values) + 1, 8 * values.offset)
        return np.frombuffer(values.buffers()[2] or b"", np.uint8), offsets
    width = values.type.bit_width // 8
    offsets = np.arange(values.offset, values.offset + len(values) + 1) * width
    return np.frombuffer(values.buffers()[1], np.uint8), offsets


def _grown(array: np.ndarray, size: int) -> np.ndarray:
    if size <= len(array):
        return array
    larger = np.empty(2 * size, array.dtype)
    larger[: len(array)] = array
    return larger


class Numbering:
    """Numbers values from 1 in order of first appearance. They are of one comparable type, and not null."""

    def __init__(self, arrow_type: pa.DataType) -> None:
        self.type = arrow_type
        self._hashed_type = pa.uint8() if arrow_type == pa.bool_() else arrow_type
        self._slots = np.zeros((0, 2), np.int64)
        self.data, self.offsets, self.found = np.empty(0, np.uint8), np.zeros(1, np.int64), 0

    def number(self, column: pa.ChunkedArray) -> np.ndarray:
        numbers = np.empty(len(column), np.int32)
        for rows, block in _blocks(column.cast(self._hashed_type)):
            self._add(*as_bytes(block), numbers[rows])
        return numbers

    def seen(self) -> pa.Array:
        buffers = [pa.py_buffer(self.offsets)] if kind_of(self.type) in ("text", "bytes") else []
        seen = pa.Array.from_buffers(self._hashed_type, self.found, [None, *buffers, pa.py_buffer(self.data)])
        return seen.cast(self.type)

    def sorted(self) -> tuple[np.ndarray, pa.Array]:
        """Each number's rank from 1, and the sorted values. Nothing can be numbered afterwards."""
        self._slots = self._slots[:0].copy()  # The table is the largest thing here, and the sort needs room.
        seen = self.seen()
        order = _sort_order(seen)
        ranks = np.zeros(len(order) + 1, np.int32)
        ranks[order + 1] = np.arange(1, len(order) + 1)
        return ranks, seen.take(numpy_to_arrow(order))

    def _add(self, data: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
        most = self.found + len(out) + 1
        if 3 * most > 2 * len(self._slots):
            self._slots = np.zeros((1 << (3 * most).bit_length(), 2), np.int64)
            known, ends, count = self.data, self.offsets[: self.found + 1], self.found
            self.data, self.offsets, self.found = np.empty_like(known), np.zeros_like(self.offsets), 0
            self._number(known, ends, np.empty(count, np.int32))
        self.offsets = _grown(self.offsets, most)
        self.data = _grown(self.data, self.offsets[self.found] + offsets[-1] - offsets[0])
        self._number(data, offsets, out)

    def _number(self, data: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
        status, self.found = kernels.load().number_strings(
            data, offsets, self._slots, self.data, self.offsets, self.found, out
        )
        kernels.check(status)


def _blocks(column: pa.ChunkedArray) -> Iterator[tuple[slice, pa.Array]]:
    done = 0
    for chunk in column.chunks:
        for start in range(0, len(chunk), _BLOCK_ROWS):
            block = chunk.slice(start, _BLOCK_ROWS)
            yield slice(done, done + len(block)), block
            done += len(block)


def _argsort(keys: np.ndarray) -> np.ndarray:
    """For uint64. NumPy sorts 16-bit keys by radix, and two such passes over the top bits do most of it."""
    keys = keys - keys.min()
    dropped = max(int(keys.max()).bit_length() - 32, 0)
    low, high = ((keys >> np.uint64(dropped + shift)).astype(np.uint16) for shift in (0, 16))
    order = low.argsort(kind="stable")
    order = order.take(high.take(order).argsort(kind="stable"))
    # A stable sort has little to do on keys that are nearly in order.
    return order.take(keys.take(order).argsort(kind="stable")) if dropped else order


def _arrow_order(values: pa.Array) -> np.ndarray:
    return to_numpy(pa.chunked_array([pc.sort_indices(values)]), torch.int64)


def _string_order(values: pa.Array) -> np.ndarray:
    """Sorts by the first eight bytes in which strings differ, as one integer, and leaves Arrow the ties."""
    extremes = pc.min_max(values.view(pa.large_binary())).as_py()
    shared = len(os.path.commonprefix(list(extremes.values())))  # noqa: RUF071 - these are not paths
    data, offsets = as_bytes(values)
    padded = np.concatenate([data[: offsets[-1]], np.zeros(8, np.uint8)])
    words = np.ndarray(len(padded) - 7, ">u8", padded, strides=1)[offsets[:-1] + shared].astype(np.uint64)
    spare = (8 * (8 - np.minimum(np.diff(offsets) - shared, 8))).astype(np.uint64)
    keys = words >> spare << spare
    order = _argsort(keys)
    equal = np.diff(keys.take(order)) == 0
    if equal.any():
        tied = np.append(equal, False) | np.append(False, equal)
        unsorted = order[tied]
        order[tied] = unsorted.take(_arrow_order(values.take(numpy_to_arrow(unsorted))))
    return order


def _sort_order(values: pa.Array) -> np.ndarray:
    if len(values) < 2:
        return np.arange(len(values))
    if values.type == pa.int64():
        return _argsort(as_bytes(values)[0][: 8 * len(values)].view(np.uint64) ^ np.uint64(1 << 63))
    return _string_order(values) if kind_of(values.type) in ("text", "bytes") else _arrow_order(values)


def _by_hashing(column: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    numbering = Numbering(column.type)
    codes = numbering.number(column)
    ranks, distinct = numbering.sorted()
    for start in range(0, len(codes), _BLOCK_ROWS):
        codes[start : start + _BLOCK_ROWS] = ranks.take(codes[start : start + _BLOCK_ROWS])
    return codes, distinct


def _by_position(column: pa.ChunkedArray, low: int, high: int) -> tuple[np.ndarray, pa.Array]:
    """For integers in a short range, each value is its own slot."""
    present, codes = np.zeros(high - low + 1, bool), np.empty(len(column), np.int32)
    blocks = [(rows, to_numpy(pa.chunked_array([block]), torch.int64)) for rows, block in _blocks(column)]
    for _, values in blocks:
        present[values - low] = True
    seen = np.flatnonzero(present)
    ranks = np.empty(len(present), np.int32)
    ranks[seen] = np.arange(1, len(seen) + 1)
    for rows, values in blocks:
        ranks.take(values - low, out=codes[rows], mode="clip")
    return codes, numpy_to_arrow(seen + low).cast(column.type)


def _through_dictionary(column: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    column = column.cast(pa.dictionary(pa.int32(), column.type.value_type)).unify_dictionaries()
    codes, used = factorize(pa.chunked_array([chunk.indices for chunk in column.chunks], pa.int32()))
    entries = [chunk.dictionary.take(used) for chunk in column.chunks[:1]]
    ranks, distinct = factorize(pa.chunked_array(entries, column.type.value_type))
    return np.append(np.int32(0), ranks).take(codes), distinct


def factorize(column: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """int32 codes, and the sorted distinct values that codes 1, 2, ... stand for. 0 is null or NaN."""
    if kind_of(column.type) == "dictionary":
        return _through_dictionary(column)
    column = _comparable(column)
    if column.null_count:
        codes = np.zeros(len(column), np.int32)
        codes[~is_missing(column)], distinct = factorize(column.drop_null())
        return codes, distinct
    span = integer_range(column) if column.type != pa.uint64() else None
    if span is not None and span[1] - span[0] <= 4 * len(column) + 1024:
        return _by_position(column, *span)
    return _by_hashing(column)
