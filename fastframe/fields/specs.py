"""The fields that users write. They hold arguments only."""

from __future__ import annotations

import numbers
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import torch

from fastframe.dtypes import require_supported

STATISTICS = ("mean", "median")
SCALES = ("standard", "minmax", "log1p")
# Every id then fits in int32.
MAX_BUCKETS = 2**31 - 1


def _require_count(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise ValueError(f"{name} must be a positive integer, not {value!r}")


def _require_separator(sep: object) -> None:
    if sep is not None and (not isinstance(sep, str) or not sep):
        raise ValueError(f"sep must be a non-empty string, not {sep!r}")


@dataclass(frozen=True)
class Numeric:
    """Numbers: `[batch]` for a name, `[batch, n]` for a list of names or `...`.

    `...` means every column that no other field uses, less `exclude`. A list column gives a dense tensor.
    `fill` replaces gaps with a value, the `"mean"` or the `"median"`. `scale` then applies: `"standard"`,
    `"minmax"`, or `"log1p"`, which keeps the sign.
    """

    columns: Any
    _: KW_ONLY
    dtype: torch.dtype = torch.float32
    fill: float | str | None = None
    scale: str | None = None
    exclude: Any = ()

    def __post_init__(self) -> None:
        require_supported(self.dtype)
        is_statistic = isinstance(self.fill, str) and self.fill in STATISTICS
        if not (self.fill is None or isinstance(self.fill, numbers.Real) or is_statistic):
            raise ValueError(f"fill must be a number, 'mean' or 'median', not {self.fill!r}")
        if self.scale is not None and self.scale not in SCALES:
            raise ValueError(f"scale must be 'standard', 'minmax' or 'log1p', not {self.scale!r}")
        if self.scale and not self.dtype.is_floating_point:
            raise ValueError(f"scale needs a floating-point dtype, not {self.dtype}")


@dataclass(frozen=True)
class Categorical:
    """int64 ids for an embedding. 0 is missing, rare or unseen; known values count from 1 in sorted order.

    Values seen fewer than `min_count` times are rare. `buckets` hashes values to ids 1 to `buckets`
    instead. Lists, or text split at `sep`, give a `Ragged`. `one_hot` gives float32, one position per id.
    """

    columns: Any
    _: KW_ONLY
    min_count: int = 1
    buckets: int | None = None
    one_hot: bool = False
    sep: str | None = None
    exclude: Any = ()

    def __post_init__(self) -> None:
        _require_count("min_count", self.min_count)
        _require_separator(self.sep)
        if self.buckets is not None:
            _require_count("buckets", self.buckets)
            if self.buckets > MAX_BUCKETS:
                raise ValueError(f"buckets can be at most {MAX_BUCKETS:,}, not {self.buckets:,}")
            if self.min_count != 1:
                raise ValueError("buckets keeps no counts, so it cannot be combined with min_count")


@dataclass(frozen=True)
class Label:
    """int64 class ids from 0, in sorted order or that of `classes`. A missing or unseen class raises.

    Lists, or text split at `sep`, give a `Ragged`. `one_hot` gives float32, one position per class.
    """

    column: Any
    _: KW_ONLY
    classes: Iterable[Any] | None = None
    one_hot: bool = False
    sep: str | None = None

    def __post_init__(self) -> None:
        _require_separator(self.sep)
        if isinstance(self.classes, (str, bytes, set, frozenset, numbers.Number)):
            raise TypeError("classes must be a list of the class values, in the order of their ids")
        if self.classes is not None:
            listed = self.classes.tolist() if hasattr(self.classes, "tolist") else self.classes
            object.__setattr__(self, "classes", tuple(listed))


@dataclass(frozen=True)
class Sequence:
    """A `Ragged`, or with `pad` a tensor padded to the batch's longest row.

    `max_length` keeps each row's start. `side` is where the padding goes, and the width rounds up to
    `multiple_of`. `flatten` makes each cell 1-D. Text cells such as `[1, 2, 3]` are parsed. `column` may be
    a `Categorical` or `Label` of lists.
    """

    column: Any
    _: KW_ONLY
    dtype: torch.dtype | None = None
    max_length: int | None = None
    pad: float | None = None
    side: str = "right"
    multiple_of: int = 1
    flatten: bool = False

    def __post_init__(self) -> None:
        if self.dtype is not None:
            require_supported(self.dtype)
        if self.max_length is not None:
            _require_count("max_length", self.max_length)
        _require_count("multiple_of", self.multiple_of)
        if self.side not in ("left", "right"):
            raise ValueError(f"side must be 'left' or 'right', not {self.side!r}")
        if self.pad is None and (self.side != "right" or self.multiple_of != 1):
            raise ValueError("side and multiple_of describe padding, so they need pad=")
        if self.pad is not None and not isinstance(self.pad, numbers.Real):
            raise TypeError(f"pad must be a number, not {self.pad!r}")
        if isinstance(self.column, (Categorical, Label)):
            if self.column.one_hot:
                raise ValueError("a Sequence holds ids, so its column cannot be one_hot")
            if self.dtype not in (None, torch.int32, torch.int64):
                raise ValueError(f"ids are torch.int64 or torch.int32, not {self.dtype}")


@dataclass(frozen=True)
class Mask:
    """True where a cell is not missing, or where a position of the column's `Sequence` is not padding."""

    column: Any
    _: KW_ONLY
    exclude: Any = ()
