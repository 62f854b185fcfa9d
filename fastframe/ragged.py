"""Rows of uneven length."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch.utils import _pytree

from fastframe.dtypes import name_of, signed_view


class Ragged:
    """Rows of uneven length, packed end to end: row `i` is `values[offsets[i]:offsets[i + 1]]`.

    `values` is one contiguous tensor, or another `Ragged` where cells are uneven at several depths.
    `offsets` is int64, has `len + 1` entries and starts at 0.

    The uneven axis always comes first in `values`. `axis` is its position in a cell: cells of shape
    `[2, T]` have `axis` 1 and `values` of shape `[total, 2]`.
    """

    __slots__ = ("_max_length", "axis", "offsets", "values")

    values: torch.Tensor | Ragged
    offsets: torch.Tensor
    axis: int
    _max_length: int | None

    def __init__(self, values: torch.Tensor | Ragged, offsets: torch.Tensor, axis: int = 0) -> None:
        if not isinstance(values, (torch.Tensor, Ragged)) or not isinstance(offsets, torch.Tensor):
            raise TypeError("values must be a tensor or a Ragged, and offsets a tensor")
        if offsets.dtype != torch.int64 or offsets.dim() != 1 or len(offsets) == 0:
            raise ValueError("offsets must be a 1-D int64 tensor with one entry more than there are rows")
        if not 0 <= axis < (values.dim() if isinstance(values, torch.Tensor) else 1):
            raise ValueError(f"the cells have no axis {axis}")
        # Reading the offsets would stall an accelerator, and break a compiled graph.
        readable = offsets.is_cpu and not torch.compiler.is_compiling()
        if readable and (offsets[0] != 0 or offsets[-1] != len(values) or (offsets.diff() < 0).any()):
            raise ValueError(f"offsets must rise from 0 to the number of values, {len(values)}")
        self.values = values if isinstance(values, Ragged) else values.contiguous()
        self.offsets, self.axis, self._max_length = offsets, axis, None

    @property
    def lengths(self) -> torch.Tensor:
        return self.offsets.diff()

    @property
    def max_length(self) -> int:
        """The longest row's length. A batch knows it already, so reading it never waits for a device."""
        if self._max_length is None:
            self._max_length = int(self.lengths.max()) if len(self) else 0
        return self._max_length

    @property
    def dtype(self) -> torch.dtype:
        return self.values.dtype

    @property
    def device(self) -> torch.device:
        return self.offsets.device

    def __len__(self) -> int:
        return self.offsets.shape[0] - 1

    def __getitem__(self, index: Any) -> Any:
        """A view of one cell in its own shape, or of a run of rows; or a copy of the rows in a list or mask.

        A cell is a tensor, unless it is itself uneven: then it is a `Ragged`.
        """
        if isinstance(index, slice):
            start, stop, step = index.indices(len(self))
            if step != 1:
                return self._take(list(range(start, stop, step)))
            offsets = self.offsets[start : max(start, stop) + 1]
            first, last = int(offsets[0]), int(offsets[-1])
            return assemble(self.values[first:last], offsets - first, self.axis)
        if isinstance(index, list) or getattr(index, "ndim", 0) == 1:
            return self._take(index)
        row = operator.index(index)
        if not -len(self) <= row < len(self):
            raise IndexError(f"row {row} is out of range for a Ragged of {len(self)} rows")
        row %= len(self)
        return self._cell(*self.offsets[row : row + 2].tolist())

    def __iter__(self) -> Iterator[Any]:
        return (self._cell(start, stop) for start, stop in pairwise(self.offsets.tolist()))

    def _take(self, rows: Any) -> Ragged:
        starts, lengths = self.offsets[:-1][rows], self.lengths[rows]
        offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
        shifts = (starts - offsets[:-1]).repeat_interleave(lengths)
        positions = torch.arange(len(shifts), device=self.device) + shifts
        if isinstance(self.values, Ragged):
            return assemble(self.values._take(positions), offsets)
        values = signed_view(self.values)[positions]
        return assemble(values if values.dtype is self.dtype else values.view(self.dtype), offsets, self.axis)

    def _cell(self, start: int, stop: int) -> torch.Tensor | Ragged:
        cell = self.values[start:stop]
        if isinstance(cell, Ragged):
            return cell._as_box()
        return cell.movedim(0, self.axis) if self.axis else cell

    def _as_box(self) -> torch.Tensor | Ragged:
        values = self.values._as_box() if isinstance(self.values, Ragged) else self.values
        if isinstance(values, Ragged) or len(values) != len(self) * self.max_length:
            return self
        return values.view(len(self), self.max_length, *values.shape[1:]).movedim(1, self.axis + 1)

    def tolist(self) -> list[Any]:
        if self.axis:
            return [cell.tolist() for cell in self]
        values = self.values.tolist()
        return [values[start:stop] for start, stop in pairwise(self.offsets.tolist())]

    def to(self, *args: Any, **kwargs: Any) -> Ragged:
        """As `Tensor.to`. A dtype applies to the values only."""
        values = self.values.to(*args, **kwargs)
        non_blocking = kwargs.get("non_blocking", any(argument is True for argument in args[1:3]))
        offsets = self.offsets.to(values.device, non_blocking=non_blocking)
        return assemble(values, offsets, self.axis, self._max_length)

    def cpu(self) -> Ragged:
        return self.to("cpu")

    def cuda(self, device: Any = None, non_blocking: bool = False) -> Ragged:
        return self.to("cuda" if device is None else device, non_blocking=non_blocking)

    def clone(self) -> Ragged:
        return assemble(self.values.clone(), self.offsets.clone(), self.axis, self._max_length)

    def pin_memory(self) -> Ragged:
        return assemble(self.values.pin_memory(), self.offsets.pin_memory(), self.axis, self._max_length)

    def is_pinned(self) -> bool:
        return self.values.is_pinned() and self.offsets.is_pinned()

    def record_stream(self, stream: Any) -> None:
        self.values.record_stream(stream)
        self.offsets.record_stream(stream)

    def to_padded(self, value: float = 0) -> torch.Tensor:
        """A new tensor `[rows, *cell]`, with each uneven axis as long as its longest."""
        if not self.dtype.is_floating_point:
            limits = None if self.dtype is torch.bool else torch.iinfo(self.dtype)
            low, high = (0, 1) if limits is None else (limits.min, limits.max)
            # Torch would turn -100 into 156 in uint8, and 0.5 into 0.
            if not low <= value <= high or value != int(value):
                raise ValueError(
                    f"{value!r} cannot be held in {name_of(self.dtype)}; convert with to() first"
                )
        return pad(self, value)

    def to_nested(self) -> torch.Tensor:
        """A jagged nested tensor that shares the values."""
        if isinstance(self.values, Ragged):
            raise ValueError(
                "a nested tensor has one uneven axis, and these cells have several; use to_padded()"
            )
        nested = torch.nested.nested_tensor_from_jagged(self.values, self.offsets, max_seqlen=self.max_length)
        for axis in range(1, self.axis + 1):
            nested = nested.transpose(axis, axis + 1)
        return nested

    def __repr__(self) -> str:
        axis = f", axis={self.axis}" if self.axis else ""
        return f"Ragged(values={self.values!r}, offsets={self.offsets!r}{axis})"


def assemble(
    values: torch.Tensor | Ragged, offsets: torch.Tensor, axis: int = 0, max_length: int | None = None
) -> Ragged:
    """A `Ragged` from parts that are known to agree."""
    ragged = object.__new__(Ragged)
    ragged.values, ragged.offsets, ragged.axis, ragged._max_length = values, offsets, axis, max_length
    return ragged


def from_cells(cells: Sequence[Any], depth: int = 1, axis: int = 0) -> Ragged:
    """Pack a copy of one or more cells that are uneven at `depth` levels."""
    if axis:
        cells = [cell.movedim(axis, 0) for cell in cells]
    lengths = [len(cell) for cell in cells]
    values: torch.Tensor | Ragged
    if depth == 1:
        values = torch.cat(list(cells))
    elif items := [item for cell in cells for item in cell]:
        values = from_cells(items, depth - 1)
    else:
        values = cells[0].flatten(0, depth - 1)
        for _ in range(depth - 1):
            values = assemble(values, torch.zeros(1, dtype=torch.int64, device=values.device))
    offsets = torch.tensor([0, *accumulate(lengths)], device=values.device)
    return assemble(values, offsets, axis, max(lengths))


def pad(ragged: Ragged, value: float, left: bool = False, multiple_of: int = 1) -> torch.Tensor:
    """`to_padded`, with the side and the rounding of the outermost uneven axis."""
    values = pad(ragged.values, value) if isinstance(ragged.values, Ragged) else ragged.values
    width = -(-ragged.max_length // multiple_of) * multiple_of
    padded = values.new_full((len(ragged), width, *values.shape[1:]), value)
    rows = torch.repeat_interleave(ragged.lengths, output_size=len(values))
    origins = ragged.offsets[1:] - width if left else ragged.offsets
    positions = torch.arange(len(values), device=values.device) - origins[rows]
    signed_view(padded)[rows, positions] = signed_view(values)
    return padded.movedim(1, ragged.axis + 1).contiguous()


def _keyed(ragged: Ragged) -> tuple[list[tuple[Any, Any]], int]:
    key: Callable[[str], Any] = _pytree.GetAttrKey
    return [(key("values"), ragged.values), (key("offsets"), ragged.offsets)], ragged.axis


def _unflatten(children: Any, axis: int) -> Ragged:
    values, offsets = children
    return assemble(values, offsets, axis)


_pytree.register_pytree_node(
    Ragged,
    lambda ragged: ([ragged.values, ragged.offsets], ragged.axis),
    _unflatten,
    serialized_type_name="fastframe.Ragged",
    flatten_with_keys_fn=_keyed,
)
