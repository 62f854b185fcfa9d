"""A column taken apart into the lengths of its lists and their values."""

from __future__ import annotations

import math

import numpy as np
import pyarrow as pa
import torch

from fastframe import compute as pc
from fastframe.errors import DataError, Place
from fastframe.fields.casting import to_numpy
from fastframe.fields.kinds import kind_of
from fastframe.store.lists import Lists, offsets_of, take_spans

#: A cell's shape, with `None` on each uneven axis. If there are several, they are the leading axes.
Shape = tuple[int | None, ...]


def _spell(shape: Shape) -> str:
    return "[" + ", ".join("any" if size is None else str(size) for size in shape) + "]"


def uneven_axis(shape: Shape) -> int:
    return shape.index(None)


class Cells:
    """A missing list counts as an empty one. A column without lists has no `lengths`."""

    def __init__(self, column: pa.ChunkedArray) -> None:
        self.rows = len(column)
        #: For each depth, the length of every list there.
        self.lengths: list[np.ndarray] = []
        self._sizes: list[int | None] = []
        while kind_of(column.type) == "list":
            size = None if column.null_count else getattr(column.type, "list_size", None)
            if size is None:
                lengths = to_numpy(pc.list_value_length(column), torch.int64, fill=0)
                even = len(lengths) and not column.null_count and lengths.min() == lengths.max()
                size = int(lengths[0]) if even else None
            else:
                lengths = np.broadcast_to(np.int64(size), len(column))
            self.lengths.append(lengths)
            self._sizes.append(size)
            column = pc.list_flatten(column)
        self.values = column

    def row_of(self, position: int, depth: int | None = None) -> int:
        """The row that holds a value, or a list at `depth`."""
        for lengths in reversed(self.lengths[:depth]):
            position = int(np.searchsorted(np.cumsum(lengths), position, side="right"))
        return position

    def shape(self) -> Shape:
        uneven = [axis for axis, size in enumerate(self._sizes) if size is None]
        # Lists that are all empty say nothing of the axes within them.
        is_array = len(uneven) == 1 and 0 not in self._sizes[: uneven[0]]
        if not uneven or (is_array and self._unlike_siblings(uneven[0]) is None):
            return tuple(self._sizes)
        return (None,) * (uneven[-1] + 1) + tuple(self._sizes[uneven[-1] + 1 :])

    def sequence_shape(self) -> Shape:
        """The shape, with an uneven axis even where all cells agree: the first that is not of size 1."""
        shape = self.shape()
        if None in shape:
            return shape
        axis = next((axis for axis, size in enumerate(shape) if size != 1), 0)
        return (*shape[:axis], None, *shape[axis + 1 :])

    def dense_shape(self) -> tuple[int, ...]:
        """The first cell's shape, which all must have."""
        shape = tuple(int(lengths[0]) if len(lengths) else 0 for lengths in self.lengths)
        self.require(shape)
        return shape

    def _unlike_siblings(self, axis: int) -> int | None:
        """The first row whose lists at `axis` differ in length, so that it is no array."""
        if axis == 0 or not len(self.lengths[axis]):
            return None
        by_row = self.lengths[axis].reshape(self.rows, -1)
        unlike = (by_row != by_row[:, :1]).any(axis=1)
        return int(unlike.argmax()) if unlike.any() else None

    def _refuse(self, row: int | None, found: str, shape: Shape) -> DataError:
        remedy = None if None in shape else "Cells of uneven shape need ff.Sequence(column), or the bare name"
        expected = f"cells of shape {_spell(shape)}" if shape else "single values"
        return DataError(f"expected {expected}, but found {found}", place=Place(row=row), remedy=remedy)

    def require(self, shape: Shape) -> None:
        # Nothing shows how deep a missing or empty list would have been.
        while len(self.lengths) < len(shape) and self.values.null_count == len(self.values):
            self.lengths.append(np.zeros(len(self.values), np.int64))
            self._sizes.append(None)
            self.values = self.values.slice(0, 0)
        if len(self.lengths) != len(shape):
            raise self._refuse(
                None, f"lists {len(self.lengths)} deep" if self.lengths else "single values", shape
            )
        for axis, (lengths, size) in enumerate(zip(self.lengths, shape, strict=True)):
            if size is not None and size != self._sizes[axis] and (wrong := lengths != size).any():
                position = int(wrong.argmax())
                raise self._refuse(self.row_of(position, axis), f"a length of {lengths[position]}", shape)
        if shape.count(None) == 1 and (row := self._unlike_siblings(uneven_axis(shape))) is not None:
            raise self._refuse(row, "lists of several lengths in one cell", shape)

    def require_lists(self) -> None:
        if not self.lengths:
            self.require((None,))

    def flat_levels(self) -> tuple[np.ndarray, ...]:
        """Offsets that make one list of each cell's values."""
        offsets = offsets_of(self.lengths[0])
        for size, lengths in zip(self._sizes[1:], self.lengths[1:], strict=True):
            offsets = offsets_of(lengths)[offsets] if size is None else offsets * size
        return (offsets,)

    def levels(self, shape: Shape) -> tuple[np.ndarray, ...]:
        """Offsets for each uneven axis. The shape must hold."""
        axis, depth = uneven_axis(shape), shape.count(None)
        channels = math.prod(size or 0 for size in shape[:axis])
        return tuple(offsets_of(lengths[::channels]) for lengths in self.lengths[axis : axis + depth])

    def lists(self, shape: Shape, values: np.ndarray) -> Lists:
        """`values`, which stand for `self.values`, laid out as in a `Ragged`. The shape must hold."""
        axis, levels = uneven_axis(shape), self.levels(shape)
        fixed = [size for size in shape if size is not None]
        channels, total = math.prod(fixed[:axis]), levels[-1][-1]
        if channels > 1:
            starts, lengths = offsets_of(self.lengths[axis]), np.diff(levels[0])
            steps = values.reshape(starts[-1], *fixed[axis:])
            values = np.empty((total, channels, *fixed[axis:]), values.dtype)
            for channel in range(channels):
                values[:, channel] = take_spans(steps, starts[channel:-1:channels].copy(), lengths)
        return Lists(levels, values.reshape(total, *fixed))
