"""A whole table as one tensor."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from fastframe import ragged
from fastframe.building.advice import rounds_in_float32, spell_names
from fastframe.device import cuda
from fastframe.dtypes import FROM_NUMPY, TO_NUMPY, name_of, promote, require_supported, to_tensor
from fastframe.errors import DataError, TextInNumbers, show
from fastframe.fields.blame import Blame
from fastframe.fields.casting import exceeds_int64, require_numbers, shared_numpy, stored_dtype
from fastframe.fields.cells import Cells, uneven_axis
from fastframe.fields.form import Columns
from fastframe.fields.kinds import decoded, is_plain_number, value_kind
from fastframe.fields.numbers import Numbers
from fastframe.fields.reading import Wants, locating, read_columns
from fastframe.fields.resolve import is_name, match_names
from fastframe.fields.settle import numeric_shape
from fastframe.fields.uneven import copy_values
from fastframe.notices import notify
from fastframe.ragged import Ragged
from fastframe.sources import Source, Want, open_source
from fastframe.store.store import fill_rows
from fastframe.writability import is_private_and_writable


def as_tensor(
    source: Any,
    columns: Any = None,
    *,
    dtype: torch.dtype | None = None,
    device: Any = None,
    copy: bool | None = None,
    **reading: Any,
) -> Any:
    """`[rows, columns]` for a table, `[rows, ...]` for one column, or a `Ragged` for lists of uneven length.

    The stored type is kept and mixed columns promote. A CSV gives int64 if every cell is an integer, and
    float32 otherwise. Gaps are NaN. The result shares the source's memory, and keeps it alive, where the
    layout allows and a write would be safe. `copy=True` never shares; `copy=False` shares or raises.
    """
    if dtype is not None:
        require_supported(dtype)
    target = torch.device("cpu") if device is None else cuda.resolve(device)
    opened = open_source(source, **reading)
    takes_all = columns is None or columns is ...
    if not (takes_all or is_name(columns) or isinstance(columns, Iterable)):
        raise TypeError(f"columns must be a column's name or a list of names, not {show(columns)}")
    names = tuple(opened.names) if takes_all else match_names(opened, columns)
    if not names:
        raise DataError(
            "there are no columns to convert", place=opened.locate(None), remedy="Name at least one"
        )
    single = opened.single_column if takes_all else is_name(columns)
    sharing = _Sharing(copy, opened, target)
    result = sharing.own_view(names, single, dtype)
    if result is None:
        table = read_columns(opened, Wants.of((name, Want.NUMBERS) for name in names))
        with locating(opened):
            result = _convert(table, names, single, dtype, sharing)
    return result if target.type == "cpu" else result.to(target)


class _Sharing:
    """Decides whether an array becomes the result, and says why not where `copy=False` demands it."""

    def __init__(self, copy: bool | None, source: Source, device: torch.device) -> None:
        self._copy, self.source = None if copy is None else bool(copy), source
        if device.type != "cpu":
            self.give_up(f"the data is on the CPU, not on {device}")
        elif not source.typed or source.locate(None).file is not None:
            self.give_up("a file must be read, since a write must not alter it")

    def give_up(self, reason: str) -> None:
        if self._copy is False:
            raise DataError(f"the memory cannot be shared: {reason}", remedy="Leave out copy=False")

    def _obstacle(self, array: np.ndarray, dtype: torch.dtype) -> str | None:
        if FROM_NUMPY.get(array.dtype) is not dtype:
            return f"it holds {array.dtype}, and the result is {name_of(dtype)}"
        if not array.flags.aligned or any(stride < 0 or stride % array.itemsize for stride in array.strides):
            return "its values are not aligned, or run backwards"
        if array.size and _may_overlap(array):
            return "one value stands for many"
        if array.size and not is_private_and_writable(array):
            return "it is not known to be private and writable, so a write could crash or alter a file"
        return None

    def share(self, array: np.ndarray, dtype: torch.dtype) -> np.ndarray | None:
        obstacle = "a copy was asked for" if self._copy else self._obstacle(array, dtype)
        if obstacle is not None:
            self.give_up(obstacle)
            return None
        return np.asarray(_Writable(array))

    def require_original(self, name: str, array: np.ndarray) -> None:
        """A source may have copied the column to read it. If so, a second read lands elsewhere."""
        if self._copy is False and array.size:
            again = shared_numpy(Cells(self.source.read({name: Want.NUMBERS})[0]).values)
            if again is None or not np.may_share_memory(again, array):
                self.give_up("the values had to be converted, computed or rearranged to be read")

    def own_view(
        self, names: tuple[str, ...], single: bool, dtype: torch.dtype | None
    ) -> torch.Tensor | None:
        """The source's own array, for layouts that Arrow cannot express."""
        array = None if self._copy else self.source.view(names)
        if array is None or not array.size or array.dtype not in FROM_NUMPY:
            return None
        if len(names) == 1 and not single:
            array = array[:, None] if array.ndim == 1 else array
        shared = self.share(array, dtype or FROM_NUMPY[array.dtype])
        return None if shared is None else torch.from_numpy(shared)


def _may_overlap(array: np.ndarray) -> bool:
    """As in a broadcast or a sliding window, where an in-place operation would apply twice."""
    extent = array.itemsize
    for stride, size in sorted(zip(array.strides, array.shape, strict=True)):
        if size > 1 and stride < extent:
            return True
        extent += stride * (size - 1)
    return False


class _Writable:
    """Lends an array's memory without the read-only flag that pandas and Arrow set, and keeps it alive."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = array
        self.__array_interface__ = {**array.__array_interface__, "data": (array.ctypes.data, False)}


def _common_dtype(leaves: dict[str, pa.ChunkedArray], typed: bool) -> torch.dtype:
    dtypes = {name: stored_dtype(leaf) for name, leaf in leaves.items()}
    common = functools.reduce(promote, dtypes.values())
    if torch.uint64 in dtypes.values() and common is torch.int64:
        common = torch.uint64 if any(exceeds_int64(decoded(leaf)) for leaf in leaves.values()) else common
    if not common.is_floating_point or (typed and common is torch.float64):
        return common
    rounded = [name for name, leaf in leaves.items() if rounds_in_float32(leaf)]
    if not typed:
        if rounded:
            notify(f"float32 rounds the integers in {spell_names(rounded)}; pass dtype=torch.float64.")
        return torch.float32
    # Torch's promotion ignores the width of integers, so widen it where it would round them.
    wide = [
        name
        for name, leaf in leaves.items()
        if value_kind(leaf.type) != "float" and dtypes[name].itemsize > 1
    ]
    return torch.float64 if rounded else torch.float32 if wide else common


def _convert(
    table: Columns, names: tuple[str, ...], single: bool, dtype: torch.dtype | None, sharing: _Sharing
) -> Any:
    cells = {name: Cells(table.numbers[name]) for name in names}
    try:
        for name, one in cells.items():
            if not is_plain_number(one.values.type):
                with Blame(name, one.row_of):
                    require_numbers(one.values)
        shapes = tuple(numeric_shape(table.numbers[name], name) for name in names) if len(names) > 1 else ()
    except DataError as error:
        error.remedy = (
            "Name the numeric columns in columns=, or encode this one with ff.Dataset and ff.Categorical"
            if isinstance(error, TextInNumbers)
            else "Leave the column out, or ask for it alone to get a Ragged"
        )
        raise
    exact = dtype is None
    dtype = dtype or _common_dtype({name: one.values for name, one in cells.items()}, sharing.source.typed)
    first = cells[names[0]]
    if len(names) > 1:
        sharing.give_up("the columns lie apart, and a matrix needs them in one block")
        numbers = Numbers(0, names, shapes, dtype, exact=exact)
        matrix = np.empty((table.rows, numbers.width), TO_NUMPY[dtype])
        fill_rows([numbers.stored(replace(table, refittable=False), dtype)], matrix)
        return to_tensor(matrix, dtype)

    shared = shared_numpy(first.values)
    if shared is None:
        sharing.give_up("the column has gaps or several chunks, or its type has no tensor layout")
    else:
        sharing.require_original(names[0], shared)
    values = None if shared is None else sharing.share(shared, dtype)
    if values is None:
        with Blame(names[0], first.row_of):
            values = copy_values(first.values, dtype, exact)
    shape = first.shape()
    if None not in shape:
        cell = first.dense_shape()
        return to_tensor(values.reshape(table.rows, *(cell if cell or single else (1,))), dtype)
    lists = first.lists(shape, values)
    if values.size and not np.may_share_memory(lists.values, values):
        sharing.give_up("the uneven axis of the cells is not their first")
    result: torch.Tensor | Ragged = to_tensor(lists.values, dtype)
    for offsets in reversed(lists.levels):
        result = ragged.assemble(result, torch.from_numpy(offsets), uneven_axis(shape))
    return result
