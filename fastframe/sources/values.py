"""One column in memory, whichever library holds it: its leaves, and each leaf as Arrow."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from fastframe.sources.arrays import fixed_lists, has_arrow_type, numpy_to_arrow, tensor_to_numpy
from fastframe.sources.cells import cells_to_arrow, struct_child, struct_keys
from fastframe.sources.leaves import Keys, descend, type_keys
from fastframe.sources.limits import check_nesting
from fastframe.sources.normalise import Column
from fastframe.sources.objects import OBJECT, objects_to_arrow


def is_a(value: object, module: str, *classes: str) -> bool:
    """`isinstance` without the import: a library that is not loaded has made no objects."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, name, ()) for name in classes))


def _is_pandas_array(values: object) -> bool:
    return is_a(values, "pandas.api.extensions", "ExtensionArray")


def leaf_keys(values: Any, above: Keys = ()) -> Iterable[Keys]:
    """The keys of each leaf. Nothing is converted to find them."""
    if isinstance(values, (np.ndarray, torch.Tensor)):
        if values.ndim != 1 or values.dtype != object:
            return [above]
    elif isinstance(values, (pa.Array, pa.ChunkedArray)):
        return type_keys(values.type)
    elif hasattr(values, "dtype"):
        if is_a(values, "polars", "Series"):
            return polars_keys(values.dtype)
        return type_keys(getattr(values.dtype, "pyarrow_dtype", pa.null()))
    check_nesting(len(above))
    nested = (leaf_keys(struct_child(values, key), (*above, key)) for key in struct_keys(values))
    return [keys for child in nested for keys in child] or [above]


def polars_keys(dtype: Any) -> list[Keys]:
    fields = getattr(dtype, "fields", None) or []
    return [(field.name, *keys) for field in fields for keys in polars_keys(field.dtype)] or [()]


def leaf_to_arrow(values: Any, keys: Keys, name: str, owner: object = None) -> Column:
    """One leaf. Where it shares a NumPy array's memory, it keeps `owner` alive too."""
    if isinstance(values, torch.Tensor):
        values = values.unbind() if values.is_nested else tensor_to_numpy(values)
    if isinstance(values, np.ndarray):
        if not keys:
            return _from_numpy(values, name, owner)
    elif isinstance(values, (pa.Array, pa.ChunkedArray)):
        return descend(values, keys)
    elif hasattr(values, "dtype"):
        if is_a(values, "polars", "Series"):
            return _from_polars(values, keys, name)
        if _is_pandas_array(values):
            return descend(_from_pandas(values, name, owner), keys)
    for key in keys:
        values = struct_child(values, key)
    return cells_to_arrow(values, name)


def _from_numpy(array: np.ndarray, name: str, owner: object) -> pa.Array:
    if has_arrow_type(array.dtype):
        return numpy_to_arrow(array, owner)
    flat = cells_to_arrow(array.ravel().tolist(), name)
    if array.ndim > 1 and flat.type == OBJECT:
        return objects_to_arrow(array, name)
    return fixed_lists(flat, array.shape)


def _from_polars(series: Any, keys: Keys, name: str) -> Column:
    for key in keys:
        series = series.struct[key]
    if series.dtype != sys.modules["polars"].Object:  # Those would be exported as raw pointers.
        try:
            return pa.chunked_array(series)
        except pa.ArrowException:
            pass  # A type that only Polars has, such as Int128.
    return cells_to_arrow(series.to_list(), name)


def _from_pandas(values: Any, name: str, owner: object) -> Column:
    pd = sys.modules["pandas"]
    if isinstance(values, pd.Categorical):
        return _from_categorical(values, name)
    if isinstance(values, (pd.arrays.IntegerArray, pd.arrays.FloatingArray)):
        return numpy_to_arrow(np.ma.MaskedArray(values._data, values.isna()), owner)
    if isinstance(values.dtype, pd.DatetimeTZDtype):
        instants = numpy_to_arrow(np.asarray(values.tz_convert(None)), owner)
        return instants.view(pa.timestamp(values.unit, "UTC"))
    if isinstance(values, (pd.arrays.ArrowExtensionArray, pd.arrays.BooleanArray)):
        return values.__arrow_array__()
    return _from_numpy(np.asarray(values), name, owner)


def _from_categorical(values: Any, name: str) -> Column:
    categories = values.categories
    if is_a(categories, "pandas", "IntervalIndex", "PeriodIndex"):
        # The bins of pd.cut are names of classes, and as text they can be sorted and saved.
        categories = categories.map(str)
    dictionary = _from_pandas(categories.array, name, None)
    if isinstance(dictionary, pa.ChunkedArray):
        dictionary = dictionary.combine_chunks()
    codes = numpy_to_arrow(np.ma.masked_less(values.codes, 0, copy=True))
    if dictionary.type == OBJECT:
        return dictionary.take(codes)
    return pa.DictionaryArray.from_arrays(codes, dictionary)
