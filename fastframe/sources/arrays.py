"""NumPy arrays and tensors as Arrow arrays, over the same memory where the layout allows."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import torch

from fastframe.store.lists import offsets_of

_NUMPY_FLOATS = (torch.float16, torch.float32, torch.float64)


def has_numpy_view(tensor: torch.Tensor) -> bool:
    plain = tensor.device.type == "cpu" and tensor.layout == torch.strided
    lazy = tensor.is_conj() or tensor.is_neg()
    return plain and not lazy and (not tensor.is_floating_point() or tensor.dtype in _NUMPY_FLOATS)


def tensor_to_numpy(tensor: torch.Tensor) -> np.ndarray:
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if tensor.is_floating_point() and tensor.dtype not in _NUMPY_FLOATS:
        tensor = tensor.float()
    return tensor.numpy(force=True)


def has_arrow_type(dtype: np.dtype) -> bool:
    return dtype.kind in "biufMm" and dtype.itemsize <= 8


class _Borrowed:
    """Memory that NumPy can view, and that keeps `owner` alive for as long as it does."""

    def __init__(self, array: np.ndarray, owner: object, **layout: tuple[int, ...]) -> None:
        self.__array_interface__ = {**array.__array_interface__, **layout}
        self.base = array
        self._owner = owner


def borrow(array: np.ndarray, owner: object) -> np.ndarray:
    return array if owner is None else np.asarray(_Borrowed(array, owner))


def side_by_side(columns: Sequence[np.ndarray], owner: object) -> np.ndarray | None:
    """A `[rows, columns]` view, if the columns are evenly spaced in one allocation."""
    first = columns[0]
    layouts = {(column.dtype, column.shape, column.strides, id(_allocation(column))) for column in columns}
    steps = set(np.diff([column.ctypes.data for column in columns]).tolist())
    if first.ndim != 1 or len(layouts) > 1 or len(steps) > 1 or min(steps) <= 0:
        return None
    shape, strides = (len(first), len(columns)), (first.strides[0], min(steps))
    return np.asarray(_Borrowed(first, owner, shape=shape, strides=strides))


def _allocation(array: np.ndarray) -> np.ndarray:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _bitmap(bits: np.ndarray) -> pa.Buffer:
    return pa.py_buffer(np.packbits(bits, bitorder="little"))


def _validity(missing: np.ndarray | None) -> pa.Buffer | None:
    return _bitmap(~missing) if missing is not None and missing.any() else None


def numpy_to_arrow(array: np.ndarray, owner: object = None) -> pa.Array:
    """An array of numbers, bools or times; further dimensions become fixed-size lists."""
    missing = np.ma.getmaskarray(array).ravel() if isinstance(array, np.ma.MaskedArray) else None
    values = np.asarray(array)
    if not (values.flags.c_contiguous and values.flags.aligned and values.dtype.isnative):
        values, owner = values.astype(values.dtype.newbyteorder("="), order="C"), None
    values = values.reshape(-1)
    if values.dtype.kind in "Mm":
        if np.datetime_data(values.dtype) not in (("s", 1), ("ms", 1), ("us", 1), ("ns", 1)):
            values = values.astype(f"{values.dtype.kind}8[us]")
        missing = np.isnat(values) if missing is None else missing | np.isnat(values)
    # Built from buffers, because pa.array() would import pandas and would not keep the owner.
    if values.dtype.kind == "b":
        data = _bitmap(values)
    else:
        data = pa.foreign_buffer(values.ctypes.data, values.nbytes, (values, owner))
    flat = pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [_validity(missing), data])
    return fixed_lists(flat, array.shape)


def fixed_lists(flat: pa.Array, shape: Sequence[int], missing: np.ndarray | None = None) -> pa.Array:
    """Values in row-major order as `shape[0]` rows of nested fixed-size lists."""
    for axis in range(len(shape) - 1, 0, -1):
        validity = _validity(missing) if axis == 1 else None
        lists = pa.list_(flat.type, shape[axis])
        flat = pa.Array.from_buffers(lists, math.prod(shape[:axis]), [validity], children=[flat])
    return flat


def large_lists(values: pa.Array, lengths: np.ndarray, missing: np.ndarray | None = None) -> pa.Array:
    buffers = [_validity(missing), pa.py_buffer(offsets_of(lengths))]
    return pa.Array.from_buffers(pa.large_list(values.type), len(lengths), buffers, children=[values])
