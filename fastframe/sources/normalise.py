"""Arrow's many layouts, reduced to the few that the rest of the package handles."""

from __future__ import annotations

import math
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from fastframe import compute as pc
from fastframe.sources.arrays import fixed_lists, large_lists, numpy_to_arrow
from fastframe.sources.limits import check_nesting

Column: TypeAlias = pa.Array | pa.ChunkedArray

_CASTS = {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}
_LIST_VIEWS = (pa.ListViewType, pa.LargeListViewType)
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_UNWRAPPED = ("arrow.fixed_shape_tensor", "arrow.bool8", "arrow.json", "pandas.period", "datasets.")


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, _LISTS) and not isinstance(kind, pa.MapType)


def is_nested(kind: pa.DataType) -> bool:
    return bool(getattr(kind, "storage_type", kind).num_fields)


def _is_normal(kind: pa.DataType, depth: int = 0) -> bool:
    if type(kind) is pa.DataType:
        return kind.id not in _CASTS
    check_nesting(depth)
    if isinstance(kind, pa.BaseExtensionType):
        return not kind.extension_name.startswith(_UNWRAPPED)
    if is_list(kind) or isinstance(kind, pa.DictionaryType):
        return _is_normal(kind.value_type, depth + 1)
    if isinstance(kind, pa.StructType):
        return all(_is_normal(field.type, depth + 1) for field in kind)
    return not isinstance(kind, (*_LIST_VIEWS, pa.RunEndEncodedType))


def normalise(column: Column) -> Column:
    """The same cells, with no view, run-end or tensor type at any depth. Other columns pass untouched."""
    kind = column.type
    if _is_normal(kind):
        return column
    if isinstance(column, pa.ChunkedArray):
        return pa.chunked_array([normalise(chunk) for chunk in column.chunks or [pa.nulls(0, kind)]])
    if kind.id in _CASTS:
        return column.cast(_CASTS[kind.id])
    if isinstance(kind, pa.FixedShapeTensorType):
        return _tensor_to_lists(column)
    if isinstance(kind, pa.BaseExtensionType):
        storage = normalise(column.storage)
        return storage.cast(pa.bool_()) if kind.extension_name == "arrow.bool8" else storage
    if isinstance(kind, pa.DictionaryType):
        return pa.DictionaryArray.from_arrays(column.indices, normalise(column.dictionary))
    if isinstance(kind, pa.RunEndEncodedType):
        rows = np.arange(column.offset, column.offset + len(column))
        runs = np.searchsorted(column.run_ends.to_numpy(), rows, side="right")
        return take(normalise(column.values), numpy_to_arrow(runs))
    if isinstance(kind, pa.StructType):
        children = [normalise(child) for child in column.flatten()]
        return pa.StructArray.from_arrays(children, [field.name for field in kind], mask=column.is_null())
    if isinstance(kind, pa.FixedSizeListType):
        return fixed_lists(normalise(_fixed_values(column)), (len(column), kind.list_size), _missing(column))
    # Rebuilt from lengths, because pyarrow's cast of a list view gives an invalid array.
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    return large_lists(normalise(column.flatten()), lengths, _missing(column))


def _missing(array: pa.Array) -> np.ndarray | None:
    return array.is_null().to_numpy(zero_copy_only=False) if array.null_count else None


def _fixed_values(array: pa.FixedSizeListArray) -> pa.Array:
    """The values of these rows. `flatten()` would drop those under a null row."""
    size = array.type.list_size
    return array.values.slice(array.offset * size, len(array) * size)


def _tensor_to_lists(array: pa.ExtensionArray) -> pa.Array:
    values, shape, permutation = _fixed_values(array.storage), array.type.shape, array.type.permutation
    if permutation and permutation != sorted(permutation):
        size = math.prod(shape)
        within_row = np.arange(size).reshape(shape).transpose(permutation)
        values = values.take(numpy_to_arrow(np.add.outer(np.arange(len(array)) * size, within_row).ravel()))
        shape = within_row.shape
    return fixed_lists(normalise(values), (len(array), *(shape or [1])), _missing(array))


def _widened(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.FixedSizeListType):
        return pa.list_(_widened(kind.value_type), kind.list_size)
    if is_list(kind):
        return pa.large_list(_widened(kind.value_type))
    if isinstance(kind, pa.StructType):
        return pa.struct([field.with_type(_widened(field.type)) for field in kind])
    return {pa.string().id: pa.large_string(), pa.binary().id: pa.large_binary()}.get(kind.id, kind)


def take(column: Column, rows: Column) -> Column:
    """Rows of a normalised column. Arrow joins the chunks to do it, so offsets must be 64-bit first."""
    return column.cast(_widened(column.type)).take(rows)
