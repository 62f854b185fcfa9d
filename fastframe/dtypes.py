"""Torch dtypes, and the NumPy arrays that hold them."""

from __future__ import annotations

import numpy as np
import torch

_NAMES = ("bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64")
_NAMES_OF_FLOATS = ("float16", "float32", "float64")

TO_NUMPY: dict[torch.dtype, np.dtype] = {
    getattr(torch, name): np.dtype(name) for name in _NAMES + _NAMES_OF_FLOATS
}
FROM_NUMPY = {holder: dtype for dtype, holder in TO_NUMPY.items()}
# NumPy has no bfloat16, so its bits travel as integers.
TO_NUMPY[torch.bfloat16] = np.dtype("int16")

_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def require_supported(dtype: object) -> None:
    if not isinstance(dtype, torch.dtype) or dtype not in TO_NUMPY:
        raise TypeError(
            f"dtype must be a torch bool, integer or float type, such as torch.float32, not {dtype!r}"
        )


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def to_tensor(array: np.ndarray, dtype: torch.dtype) -> torch.Tensor:
    """A tensor that shares the array's memory."""
    tensor = torch.from_numpy(array)
    return tensor.view(dtype) if dtype is torch.bfloat16 else tensor


def signed_view(tensor: torch.Tensor) -> torch.Tensor:
    """The same bits in a type that torch can index, which the wide unsigned ones are not."""
    return tensor.view(_SIGNED[tensor.dtype]) if tensor.dtype in _SIGNED else tensor


def promote(left: torch.dtype, right: torch.dtype) -> torch.dtype:
    """Torch's type promotion, extended to the wide unsigned types that it refuses."""
    if left.is_floating_point or right.is_floating_point:
        return torch.promote_types(left, right)
    common = np.promote_types(TO_NUMPY[left], TO_NUMPY[right])
    return FROM_NUMPY[common] if common.kind != "f" else torch.int64
