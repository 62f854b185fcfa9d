"""Python cells as an Arrow array.

pyarrow's own inference changes values (a datetime after a date loses its time, an integer after a
datetime becomes one) and refuses n-d arrays. So the kinds of cell are settled here, a level of nesting
at a time, and pyarrow converts only scalars of one kind.
"""

from __future__ import annotations

import datetime
import decimal
import functools
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from fastframe.sources.arrays import has_arrow_type, large_lists, numpy_to_arrow, tensor_to_numpy
from fastframe.sources.limits import MAX_STRUCT_KEYS, check_nesting
from fastframe.sources.objects import objects_to_arrow

# The first match counts: bool and timedelta64 are integers by class, and datetime is a date.
_KINDS: dict[str, Any] = {
    "none": type(None),
    "bool": (bool, np.bool_),
    "numpy time": (np.datetime64, np.timedelta64),
    "int": (int, np.integer),
    "float": (float, np.floating),
    "text": str,
    "bytes": (bytes, bytearray),
    "list": (list, tuple, range),
    "array": (np.ndarray, torch.Tensor),
    "dict": Mapping,
    "decimal": decimal.Decimal,
    "datetime": datetime.datetime,
    "date": datetime.date,
    "time": datetime.time,
    "timedelta": datetime.timedelta,
}
_PLAIN_TYPES = {"bool": pa.bool_(), "text": pa.large_string(), "bytes": pa.large_binary()}
SCALAR_TYPES = {float: pa.float64(), int: pa.int64(), str: pa.large_string(), bool: pa.bool_()}
_INFERRED = ({"decimal"}, {"decimal", "int"}, {"datetime"}, {"date"}, {"time"}, {"timedelta"})


class _NoArrowForm(Exception):
    pass


@functools.lru_cache(maxsize=256)
def _kind(cls: type) -> str:
    if cls.__name__ in ("NAType", "NaTType", "MaskedConstant"):
        return "missing"
    return next((kind for kind, classes in _KINDS.items() if issubclass(cls, classes)), "object")


def _is_missing(cell: Any) -> bool:
    kind = _kind(type(cell))  # type: ignore[arg-type]
    return kind in ("none", "missing") or (kind == "float" and cell != cell)


def struct_keys(cells: Iterable[Any]) -> list[str]:
    """The keys of cells that are records. For other cells it is empty, and only the first is looked at."""
    keys: dict[Any, Any] = {}
    for cell in cells:
        if _kind(type(cell)) == "dict":  # type: ignore[arg-type]
            keys.update(cell)
        elif not _is_missing(cell):
            return []
    return list(keys) if len(keys) <= MAX_STRUCT_KEYS and all(isinstance(key, str) for key in keys) else []


def struct_child(cells: Iterable[Any], key: str) -> list[Any]:
    return [cell.get(key) if hasattr(cell, "get") else None for cell in cells]


def plain_scalars(cells: Sequence[Any]) -> pa.Array | None:
    """A short cut for the commonest column: one built-in type of scalar, with or without `None`."""
    if not cells or (kind := SCALAR_TYPES.get(type(cells[0]))) is None:
        return None
    if not set(map(type, cells)) <= {type(cells[0]), type(None)}:
        return None
    try:
        return pa.array(cells, kind)
    except (pa.ArrowException, OverflowError, UnicodeError, TypeError):
        return None


def cells_to_arrow(cells: Iterable[Any], column: str) -> pa.Array:
    """One column of Python cells, with no value changed. Cells with no Arrow form are kept as objects."""
    listed = cells if isinstance(cells, list) else list(cells)
    if (scalars := plain_scalars(listed)) is not None:
        return scalars
    if keys := struct_keys(listed):
        check_nesting(column.count("."), column)
        children = [cells_to_arrow(struct_child(listed, key), f"{column}.{key}") for key in keys]
        return pa.StructArray.from_arrays(children, keys, mask=pa.array(map(_is_missing, listed), pa.bool_()))
    try:
        return _convert(listed, column, 0)
    except (_NoArrowForm, pa.ArrowException, OverflowError, UnicodeError, TypeError):
        return objects_to_arrow((None if _is_missing(cell) else cell for cell in listed), column)


def _classify(cells: Sequence[Any]) -> tuple[set[type], set[str]]:
    classes = set(map(type, cells)) - {type(None)}
    return classes, set(map(_kind, classes))


def _convert(cells: Sequence[Any], column: str, depth: int) -> pa.Array:
    check_nesting(depth, column)
    classes, kinds = _classify(cells)
    if "array" in kinds:
        cells = [cell if type(cell) is np.ndarray and cell.ndim else _unwrap(cell) for cell in cells]
        classes, kinds = _classify(cells)
    if "missing" in kinds or ("float" in kinds and len(kinds) > 1):
        cells = [None if _is_missing(cell) else cell for cell in cells]
        classes, kinds = _classify(cells)

    if not kinds:
        return pa.nulls(len(cells))
    if kinds <= {"list", "array"}:
        return _lists(cells, "array" in kinds, column, depth)
    if len(kinds) == 1 and (plain := _PLAIN_TYPES.get(next(iter(kinds)))):
        return pa.array(cells, plain)
    if kinds <= {"bool", "int", "float"}:
        return _numbers(cells, classes, kinds)
    if kinds == {"numpy time"} and len(classes) == 1:
        return numpy_to_arrow(np.array(cells, classes.pop()))
    if kinds in _INFERRED:
        return pa.array(cells, from_pandas=True)
    raise _NoArrowForm


def _unwrap(cell: Any) -> Any:
    """A tensor as an array, and an array with no dimensions as a scalar."""
    if isinstance(cell, torch.Tensor):
        cell = tensor_to_numpy(cell)
    return cell[()] if isinstance(cell, np.ndarray) and cell.ndim == 0 else cell


def _numbers(cells: Sequence[Any], classes: set[type], kinds: set[str]) -> pa.Array:
    if classes == {float}:
        return pa.array(cells, pa.float64())
    if len(classes) == 1 and issubclass(only := next(iter(classes)), np.generic):
        return pa.array(cells, pa.from_numpy_dtype(only))
    if not classes <= {int, float}:
        cells = [
            cell if cell is None else float(cell) if isinstance(cell, _KINDS["float"]) else int(cell)
            for cell in cells
        ]
    if "float" in kinds:
        floats = [cell if cell is None else float(cell) for cell in cells]
        if floats != list(cells):  # Python compares an int with a float exactly.
            raise _NoArrowForm
        return pa.array(floats, pa.float64())
    try:
        return pa.array(cells, pa.int64())
    except OverflowError:
        return pa.array(cells, pa.uint64())


def _lists(cells: Sequence[Any], has_arrays: bool, column: str, depth: int) -> pa.Array:
    lengths = np.array([-1 if cell is None else len(cell) for cell in cells], np.int64)
    missing = lengths < 0
    lengths[missing] = 0
    # An empty cell says nothing about the type: np.array([]) is float64, whatever it stands among.
    filled = [cells[row] for row in np.flatnonzero(lengths).tolist()]
    if has_arrays and not filled:
        filled = [cell for cell in cells if isinstance(cell, np.ndarray)]
    values = _join_arrays(filled) if has_arrays else None
    if values is None:
        values = _convert(list(chain.from_iterable(filled)), column, depth + 1)
    return large_lists(values, lengths, missing)


def _join_arrays(cells: list[Any]) -> pa.Array | None:
    """The rows of all the arrays, one after another; `None` unless NumPy can join them exactly."""
    classes = set(map(type, cells))
    if not all(issubclass(cls, np.ndarray) for cls in classes):
        return None
    dtypes, ndims = {cell.dtype for cell in cells}, {cell.ndim for cell in cells}
    if len(ndims) > 1 or not all(map(has_arrow_type, dtypes)) or not _promote_exactly(dtypes):
        return None
    join = np.ma.concatenate if np.ma.MaskedArray in classes else np.concatenate
    if ndims == {1}:
        return numpy_to_arrow(join(cells))
    values = numpy_to_arrow(join([np.ravel(cell) for cell in cells]))
    shapes = np.array([cell.shape for cell in cells], np.int64)
    for axis in range(shapes.shape[1] - 1, 0, -1):
        values = large_lists(values, np.repeat(shapes[:, axis], shapes[:, :axis].prod(axis=1)))
    return values


def _promote_exactly(dtypes: set[np.dtype]) -> bool:
    if len({dtype.kind for dtype in dtypes}) == 1:
        return True
    if any(dtype.kind in "Mm" for dtype in dtypes):
        return False
    return np.result_type(*dtypes).kind != "f" or dtypes.isdisjoint([np.dtype("i8"), np.dtype("u8")])
