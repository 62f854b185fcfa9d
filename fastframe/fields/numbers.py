"""Numeric columns, with their fills and scales."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np
import pyarrow as pa
import torch

from fastframe.dtypes import FROM_NUMPY, TO_NUMPY, name_of, to_tensor
from fastframe.errors import DataError, Place
from fastframe.fields.blame import Blame
from fastframe.fields.casting import cast, integer_range, refuse, shared_numpy, to_numpy
from fastframe.fields.cells import Cells
from fastframe.fields.dense import Part, cast_into
from fastframe.fields.form import Columns
from fastframe.fields.kinds import is_plain_number
from fastframe.fields.short_columns import are_short, convert_together
from fastframe.fields.statistics import Scaling, Statistics
from fastframe.fields.tallies import Tallies, Tally
from fastframe.parallel import threaded_map
from fastframe.store.plan import Planner
from fastframe.store.store import Lane, Store, narrowest


def _log1p(values: np.ndarray) -> np.ndarray:
    return np.copysign(np.log1p(np.abs(values)), values)


def _expm1(values: np.ndarray) -> np.ndarray:
    return np.copysign(np.expm1(np.abs(values)), values)


def narrowed(leaves: list[pa.ChunkedArray], dtype: torch.dtype, extra: Iterable[float] = ()) -> torch.dtype:
    """The smallest dtype in which to store these values, and `extra`, for batches of `dtype`."""
    if dtype.is_floating_point or dtype.itemsize < 4:
        return dtype
    # A range costs so little for each value that threads pay only for many more of them.
    ranges = threaded_map(integer_range, leaves, sum(map(len, leaves)) // 8)
    ends = [end for span in ranges if span is not None for end in span] + [int(value) for value in extra]
    return dtype if None in ranges else FROM_NUMPY[narrowest(min(ends), max(ends), TO_NUMPY[dtype])]


def _fits_float32(leaf: pa.ChunkedArray) -> bool:
    span = integer_range(leaf)
    return leaf.type in (pa.float16(), pa.float32()) if span is None else max(map(abs, span)) <= 2**24


@dataclass(frozen=True)
class _NumberTally:
    key: int
    statistics: Statistics
    is_logarithmic: bool

    def add(self, store: Store, rows: np.ndarray | None) -> None:
        for block in store.blocks(self.key, rows):
            self.statistics.add(_expm1(block) if self.is_logarithmic else block)


@dataclass(frozen=True)
class Numbers(Part):
    key: int
    columns: tuple[str, ...]
    #: Each column's cell shape. Cells are flattened side by side.
    shapes: tuple[tuple[int, ...], ...]
    dtype: torch.dtype
    fill: float | str | None = None
    scale: str | None = None
    #: The user did not choose the dtype, so integers must not be rounded to reach it.
    exact: bool = False
    scaling: Scaling | None = None

    @property
    def width(self) -> int:
        return self.edges[-1]

    @functools.cached_property
    def edges(self) -> list[int]:
        """Column `i` takes positions `edges[i]` to `edges[i + 1]`."""
        return [0, *accumulate(map(math.prod, self.shapes))]

    @property
    def _statistic(self) -> str | None:
        return self.fill if isinstance(self.fill, str) else None

    @property
    def _constant(self) -> float | None:
        return None if isinstance(self.fill, str) else self.fill

    @property
    def needs_fit(self) -> bool:
        return self._statistic is not None or self.scale in ("standard", "minmax")

    def _column_at(self, position: int) -> str:
        return self.columns[int(np.searchsorted(self.edges, position, side="right")) - 1]

    def uses(self) -> Iterator[tuple[str, bool]]:
        return ((name, True) for name in self.columns)

    def position_of(self, column: str) -> int | None:
        at = self.columns.index(column) if column in self.columns else None
        return None if at is None or self.shapes[at] else self.edges[at]

    def may_merge(self, stored: np.ndarray, position: int) -> bool:
        if self.needs_fit or self.exact or not self.dtype.is_floating_point:
            return False
        if stored.dtype.kind != "f":
            stored = to_tensor(stored, self.dtype).float().numpy()
        largest = float(np.abs(stored[~np.isnan(stored)]).max(initial=0))
        if self.scale == "log1p":
            largest *= math.exp(min(largest, 700))
        return largest >= 2 / torch.finfo(self.dtype).eps

    def _storage(self, columns: Columns, leaves: list[pa.ChunkedArray], joined: torch.dtype) -> torch.dtype:
        extra = [] if self._constant is None else [self._constant]
        if not self.needs_fit:
            return narrowed(leaves, joined, extra) if columns.refittable and joined is self.dtype else joined
        # Scaling needs the source's precision: times near 1.7e9 are 128 apart in float32.
        lossless = (
            columns.refittable
            and self.scale != "log1p"
            and all(abs(value) <= 2**24 and value == int(value) for value in extra)
            and all(map(_fits_float32, leaves))
        )
        return torch.float32 if lossless else torch.float64

    def _convert(self, leaf: pa.ChunkedArray, storage: torch.dtype) -> np.ndarray:
        if self.needs_fit:
            if not self.dtype.is_floating_point:
                to_numpy(leaf, self.dtype, 0)  # for its errors alone
            values = to_numpy(leaf, storage, self._constant, exact=not self.dtype.is_floating_point)
            if np.count_nonzero(infinite := np.isinf(values)):
                remedy = "Replace infinities with NaN, or drop their rows with filter="
                refuse(infinite, values, "a fitted fill or scale needs finite values", remedy)
            return _log1p(values) if self.scale == "log1p" else values
        if self.scale == "log1p":
            values = cast(_log1p(to_numpy(leaf, torch.float64, self._constant)), self.dtype)
        elif not storage.is_floating_point and storage.itemsize < self.dtype.itemsize:
            # The storage was chosen to hold these values, so they need no second check.
            plain = shared_numpy(leaf)
            return (
                to_numpy(leaf, storage, self._constant) if plain is None else plain.astype(TO_NUMPY[storage])
            )
        else:
            values = to_numpy(leaf, self.dtype, self._constant, self.exact)
        if storage is self.dtype:
            return values
        return cast(
            to_tensor(values, self.dtype).float().numpy() if self.dtype is torch.bfloat16 else values, storage
        )

    def stored(self, columns: Columns, joined: torch.dtype) -> Lane:
        are_single = not any(self.shapes)
        if are_single and (served := columns.few_numbers(self.columns)) is not None:
            storage = self._storage(columns, [served], joined)
            matrix = self._convert(served, storage).reshape(columns.rows, self.width)
            return Lane(TO_NUMPY[storage], self.width, lambda start, stop: [matrix[start:stop]])
        leaves = [
            _values_of(columns.numbers[name], name, shape)
            for name, shape in zip(self.columns, self.shapes, strict=True)
        ]
        storage = self._storage(columns, leaves, joined)

        def block(start: int, stop: int) -> list[np.ndarray]:
            if are_single and are_short(leaves, stop - start):
                # The loop below finds the column and the row of an error.
                with contextlib.suppress(DataError):
                    return convert_together(leaves, start, stop, lambda leaf: self._convert(leaf, storage))
            arrays = []
            for name, shape, leaf in zip(self.columns, self.shapes, leaves, strict=True):
                size = math.prod(shape)
                with Blame(name, functools.partial(_row_of, start, size)):
                    values = self._convert(leaf.slice(start * size, (stop - start) * size), storage)
                arrays.append(values.reshape(stop - start, size))
            return arrays

        chunks = columns.numbers[self.columns[0]].chunks
        return Lane(TO_NUMPY[storage], self.width, block, breaks=list(accumulate(map(len, chunks))))

    def tally(self) -> Tally | None:
        if not self.needs_fit:
            return None
        return _NumberTally(
            self.key, Statistics(self.width, self._statistic, self.scale), self.scale == "log1p"
        )

    def fit(self, tallies: Tallies) -> Part:
        if self.key not in tallies:
            return self
        scaling = tallies[self.key].statistics.scaling()
        for position, (fill, shift, spread) in enumerate(
            zip(scaling.fill, scaling.shift, scaling.spread, strict=True)
        ):
            if not math.isfinite(shift + spread + (fill if self._statistic else 0)):
                problem, remedy = "the values are too large to fit a fill or scale", "Use scale='log1p'"
            elif not self.dtype.is_floating_point and not fill.is_integer():
                problem = f"the {self.fill} is {fill}, which {name_of(self.dtype)} cannot hold"
                remedy = "Use a floating-point dtype, or a number as the fill"
            else:
                continue
            raise DataError(problem, column=self._column_at(position), remedy=remedy)
        return replace(self, scaling=scaling)

    @functools.cached_property
    def _constants(self) -> np.ndarray:
        """A row each of shifts, factors and scaled fills."""
        assert self.scaling is not None
        fill, shift, factor = (
            np.array(self.scaling.fill),
            np.array(self.scaling.shift),
            1 / np.array(self.scaling.spread),
        )
        return np.stack([shift, factor, _log1p(fill) if self.scale == "log1p" else (fill - shift) * factor])

    def verify(self, store: Store, joined: torch.dtype) -> None:
        if self.scaling is None or not joined.is_floating_point:
            return
        narrowest_float = self.dtype if self.dtype.is_floating_point else joined
        shift, factor, _ = self._constants
        done = 0
        for block in store.blocks(self.key, None):
            with np.errstate(over="ignore", invalid="ignore"):
                beyond = np.abs((block - shift) * factor) > torch.finfo(narrowest_float).max
            if np.count_nonzero(beyond):
                row, position = divmod(int(beyond.argmax()), self.width)
                raise DataError(
                    f"the value would be infinite in {name_of(narrowest_float)}",
                    place=Place(row=done + row),
                    column=self._column_at(position),
                    value=block[row, position].item(),
                    remedy="Use a wider dtype, or scale='log1p'",
                )
            done += len(block)

    def place(self, planner: Planner, out: int, position: int) -> None:
        if self.scaling is None:
            planner.copy(self.key, out, position)
        elif planner.outputs[out].dtype is self.dtype and self.dtype in (torch.float32, torch.float64):
            planner.scale(self.key, out, position, self._constants)
        else:
            scratch = planner.output((self.width,), torch.float64, scratch=True)
            planner.scale(self.key, scratch, 0, self._constants)
            cast_into(planner, scratch, self.dtype, out, position)

    def unscale(self, column: str, values: torch.Tensor) -> torch.Tensor:
        """One column's values in their original units, as float64 on the CPU."""
        values = values.cpu().double()
        if self.scale == "log1p":
            return values.sign() * values.abs().expm1()
        if self.scaling is None:
            return values
        at = self.columns.index(column)
        shift, spread = (
            torch.tensor(part[self.edges[at] : self.edges[at + 1]], dtype=torch.float64).view(self.shapes[at])
            for part in (self.scaling.shift, self.scaling.spread)
        )
        return values * spread + shift


def _values_of(column: pa.ChunkedArray, name: str, shape: tuple[int, ...]) -> pa.ChunkedArray:
    if not shape and is_plain_number(column.type):
        return column
    with Blame(name):
        cells = Cells(column)
        cells.require(shape)
    return cells.values


def _row_of(start: int, size: int, position: int) -> int:
    return start + position // size
