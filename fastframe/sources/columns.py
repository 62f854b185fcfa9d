"""Sources that hold their columns in memory: dicts, arrays, series and eager frames."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from fastframe.errors import DataError, show
from fastframe.sources.arrays import borrow, has_numpy_view, side_by_side, tensor_to_numpy
from fastframe.sources.leaves import Leaf, LeafSource, leaf_table, make_leaf
from fastframe.sources.values import is_a, leaf_keys, leaf_to_arrow

_SAMPLED_VALUES = 256


class Columns(LeafSource):
    """`owner` stays alive for as long as anything shares the columns' memory."""

    def __init__(
        self, names: Iterable[object], columns: Sequence[Any], description: str, owner: object = None
    ) -> None:
        self._columns = columns
        self._owner = owner
        self._samples: dict[int, np.ndarray | None] = {}
        leaves = (
            make_leaf(name, position, keys)
            for position, name in enumerate(names)
            for keys in leaf_keys(columns[position])
        )
        super().__init__(leaves, description)

    def hold(self) -> None:
        """Lists are copied. An array may be huge or mapped, so a sample shows whether it was reordered."""
        self._columns = [list(values) if isinstance(values, list) else values for values in self._columns]
        self._samples = dict(enumerate(map(_sample, self._columns)))

    def _require_unchanged(self, leaf: Leaf) -> None:
        before, now = self._samples[leaf.position], _sample(self._columns[leaf.position])
        if before is not None and (now is None or before.tobytes() != now.tobytes()):
            raise DataError(
                "the array has changed since the dataset was opened",
                column=leaf.name,
                remedy="Open it again, or pass one value for each of the dataset's rows",
            )

    def _table(self, leaves: list[Leaf]) -> pa.Table:
        for leaf in leaves if self._samples else ():
            self._require_unchanged(leaf)
        columns = (
            leaf_to_arrow(self._columns[leaf.position], leaf.keys, leaf.name, self._owner) for leaf in leaves
        )
        return leaf_table(columns, leaves)

    def view(self, columns: Sequence[str]) -> np.ndarray | None:
        arrays: list[np.ndarray] = []
        for name in columns:
            array = _numbers_in_place(self._columns[self._leaf(name).position])
            if array is None or (arrays and array.dtype != arrays[0].dtype):
                return None
            arrays.append(array)
        if len(arrays) > 1:
            return side_by_side(arrays, self._owner)
        return borrow(arrays[0], self._owner) if arrays else None


def _numbers_in_place(values: object) -> np.ndarray | None:
    """The column's own memory, if torch can use it as it lies."""
    if isinstance(values, torch.Tensor) and not values.is_nested and has_numpy_view(values):
        values = tensor_to_numpy(values)
    if not isinstance(values, np.ndarray) or np.ma.is_masked(values):
        return None
    dtype = values.dtype
    usable = dtype.kind in "biuf" and dtype.itemsize <= 8 and dtype.isnative and values.flags.aligned
    strided = all(stride >= 0 and stride % dtype.itemsize == 0 for stride in values.strides)
    return np.asarray(values) if usable and strided else None


def _sample(values: object) -> np.ndarray | None:
    array = values if isinstance(values, np.ndarray) else _numbers_in_place(values)
    if array is None or array.ndim != 1:
        return None
    # A copy of objects keeps them alive, so that their addresses can be compared.
    return np.array(array[:: len(array) // _SAMPLED_VALUES + 1])


def pandas_columns(frame: Any) -> list[Any]:
    """Each column's NumPy or extension array. The public way builds a series, which is slow."""
    return [frame._get_column_array(position) for position in range(frame.shape[1])]


def open_pandas(frame: Any) -> Columns:
    # While this copy lives, pandas copies the user's frame before it writes to it.
    held = frame.copy(deep=False)
    return Columns(held.columns.tolist(), pandas_columns(held), "pandas frame", held)


def open_polars(frame: Any) -> Columns:
    return Columns(frame.columns, frame.clone().get_columns(), "Polars frame")


def open_dict(columns: Mapping[Any, Any], description: str = "dict of columns") -> Columns:
    names, arrays, owners = [], [], []
    for name, values in _flat_items(columns):
        if is_a(values, "pandas", "Series", "Index"):
            owners.append(values.to_frame())
            (values,) = pandas_columns(owners[-1])
        elif is_a(values, "pandas", "DataFrame") or is_a(values, "polars", "DataFrame"):
            owners.append(values[:])
            values = values.to_numpy()
        elif is_a(values, "polars", "Series"):
            values = values.clone()
        elif not isinstance(values, pa.Array) and hasattr(values, "__arrow_c_array__"):
            values = pa.array(values)
        names.append(name)
        arrays.append(values)
    lengths = [_length(values, name) for name, values in zip(names, arrays, strict=True)]
    for name, length in zip(names, lengths, strict=True):
        if length != lengths[0]:
            raise DataError(
                f"there are {length:,} rows, but {show(names[0])} has {lengths[0]:,}",
                column=name,
                remedy="Give every column the same length",
            )
    return Columns(names, arrays, description, owners or None)


def open_one_column(values: Any, name: object = None, description: str | None = None) -> Columns:
    source = open_dict({"0" if name in (None, "") else name: values}, description or type(values).__name__)
    source.single_column = len(source.names) == 1
    return source


def _flat_items(columns: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, values in columns.items():
        if isinstance(values, Mapping):
            yield from _flat_items(values, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", values


def _length(values: Any, name: str) -> int:
    if isinstance(values, torch.Tensor) and values.ndim:
        return values.size(0)
    ordered = hasattr(values, "__len__") and hasattr(values, "__getitem__")
    if not ordered or isinstance(values, (str, bytes)) or getattr(values, "ndim", 1) == 0:
        raise DataError(
            "a column must be an array, a tensor or a list, with one cell per row",
            column=name,
            value=values,
            remedy="For a single row, pass a list of one dict",
        )
    return len(values)
