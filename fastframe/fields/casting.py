"""From Arrow values to NumPy numbers, refusing any cast that would lose data.

Errors give the value's position as their row.
"""

from __future__ import annotations

from typing import NoReturn

import numpy as np
import pyarrow as pa
import torch

from fastframe import compute as pc
from fastframe.dtypes import FROM_NUMPY, TO_NUMPY, name_of
from fastframe.errors import DataError, NumbersAsObjects, Place, TextInNumbers
from fastframe.fields.kinds import NUMERIC, decoded, kind_of, numpy_name, value_kind

NUMBER_TEXT = r"^\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*$"

_PLAIN_CELLS = (int, float, np.number, np.bool_, type(None))
_INT64_MAX = 2**63 - 1
_MICROSECONDS = {"s": 10**6, "ms": 1000, "us": 1}


def refuse(bad: np.ndarray, values: np.ndarray, problem: str, remedy: str) -> NoReturn:
    position = int(bad.argmax())
    raise DataError(problem, place=Place(row=position), value=values.flat[position].item(), remedy=remedy)


def _first_non_number(column: pa.ChunkedArray) -> int:
    """Among numbers, or text that spells them, the cell to blame is the odd one out."""
    if value_kind(column.type) == "text":
        odd = pc.invert(pc.match_substring_regex(decoded(column), NUMBER_TEXT))
        position = pc.index(odd, True).as_py()
    else:
        cells = (cell.as_py() for cell in column)
        position = next((at for at, cell in enumerate(cells) if not isinstance(cell, _PLAIN_CELLS)), -1)
    return position if position >= 0 else pc.index(column.is_valid(), True).as_py()


def require_numbers(column: pa.ChunkedArray) -> None:
    kind = value_kind(column.type)
    if kind in NUMERIC or column.null_count == len(column):
        return
    position = _first_non_number(column)
    value = column[position].as_py()
    problem = "this is text, where numbers are needed"
    remedy = "Correct the value, or give the column a field of its own: ff.Categorical, ff.Label or its name"
    if isinstance(value, _PLAIN_CELLS):
        problem = "no 64-bit type holds all the numbers of this column exactly"
        remedy = "Convert the column to floats, or to text"
        raise NumbersAsObjects(problem, place=Place(row=position), value=value, remedy=remedy)
    if not isinstance(value, str):
        problem = "this value has no tensor form"
    raise TextInNumbers(problem, place=Place(row=position), value=value, remedy=remedy)


def _bits(bitmap: pa.Buffer, chunk: pa.Array) -> np.ndarray:
    first, skip = divmod(chunk.offset, 8)
    packed = np.frombuffer(bitmap, np.uint8)[first:]
    return np.unpackbits(packed, count=skip + len(chunk), bitorder="little")[skip:].view(bool)


def _view(chunk: pa.Array, dtype: str) -> np.ndarray:
    return np.frombuffer(chunk.buffers()[1], dtype, len(chunk), chunk.offset * int(dtype[1]))


def _microseconds(chunk: pa.Array, missing: np.ndarray | None) -> np.ndarray:
    ticks = _view(chunk, f"i{chunk.type.bit_width // 8}")
    unit = getattr(chunk.type, "unit", "ms")
    if unit == "ns":
        return ticks // 1000
    factor = 86_400 * 10**6 if pa.types.is_date32(chunk.type) else _MICROSECONDS[unit]
    if factor == 1:
        return ticks
    ticks = (ticks if missing is None else np.where(missing, 0, ticks)).astype(np.int64)
    if (far := np.abs(ticks) > _INT64_MAX // factor).any():
        refuse(far, ticks, "this time does not fit in int64 microseconds", "Filter out the row")
    return ticks * factor


def _whole_decimals(chunk: pa.Array) -> pa.Array:
    for whole in (pa.int64(), pa.uint64()):
        try:
            return chunk.cast(whole)
        except pa.ArrowInvalid:
            continue
    return chunk.cast(pa.float64())


def _raw(chunk: pa.Array, integers: bool) -> tuple[np.ndarray, np.ndarray | None]:
    """The values, shared where possible, and which are missing. A missing one holds anything."""
    kind = kind_of(chunk.type)
    if kind not in NUMERIC or kind == "null":
        return np.zeros(len(chunk), bool), np.ones(len(chunk), bool)
    missing = ~_bits(chunk.buffers()[0], chunk) if chunk.null_count else None
    if kind == "bool":
        return _bits(chunk.buffers()[1], chunk), missing
    if kind in ("instant", "duration"):
        return _microseconds(chunk, missing), missing
    if kind == "decimal":
        chunk = _whole_decimals(chunk) if integers else chunk.cast(pa.float64())
    return _view(chunk, numpy_name(chunk.type)), missing


def _to_integers(values: np.ndarray, dtype: torch.dtype) -> np.ndarray:
    target = TO_NUMPY[dtype]
    if np.can_cast(values.dtype, target) or not values.size:
        return values.astype(target)
    low, high = (0, 1) if dtype is torch.bool else (np.iinfo(target).min, np.iinfo(target).max)
    if values.dtype.kind == "f" and (fractional := values != np.trunc(values)).any():
        refuse(fractional, values, f"{name_of(dtype)} would drop the fraction", "Use a floating-point dtype")
    # Python compares integers and floats exactly, and NumPy does not.
    for position in (values.argmin(), values.argmax()):
        if not low <= values.flat[position].item() <= high:
            problem = f"the value does not fit in {name_of(dtype)}"
            # So that the first such row is named, however the column is cut into pieces.
            with np.errstate(invalid="ignore"):
                beyond = (values.astype(target) != values) | (values == values.flat[position])
            refuse(beyond, values, problem, "Use a wider dtype")
    return values.astype(target)


def _to_floats(values: np.ndarray, dtype: torch.dtype) -> np.ndarray:
    if dtype is torch.bfloat16:
        rounded = torch.from_numpy(np.array(_to_floats(values, torch.float32))).bfloat16()
        result, infinite = rounded.view(torch.int16).numpy(), rounded.isinf().numpy()
    else:
        overflows = []
        with np.errstate(all="ignore", over="call", call=lambda *_: overflows.append(True)):
            result = values.astype(TO_NUMPY[dtype], copy=False)
        if not overflows:
            return result
        infinite = np.isinf(result)
    if (lost := infinite & np.isfinite(values)).any():
        remedy = "Use a wider dtype, as in ff.Numeric(column, dtype=torch.float64)"
        refuse(lost, values, f"the value would be infinite in {name_of(dtype)}", remedy)
    return result


def cast(values: np.ndarray, dtype: torch.dtype) -> np.ndarray:
    """The same array if it has this dtype already, else a copy."""
    if FROM_NUMPY[values.dtype] is dtype:
        return values
    return _to_floats(values, dtype) if dtype.is_floating_point else _to_integers(values, dtype)


def cast_constant(value: float, dtype: torch.dtype, name: str) -> np.ndarray:
    """A user's `fill` or `pad`, as an array of one element."""
    try:
        if not -(2**63) <= value < 2**64:
            # As a float, an integer just below the range would round into it.
            return cast(np.array([float(value) if dtype.is_floating_point else np.inf]), dtype)
        return cast(np.array([value]), dtype)
    except (DataError, OverflowError):
        raise ValueError(
            f"{name}={value!r} cannot be held in {name_of(dtype)}; choose another, or set dtype="
        ) from None


def rounded_in(values: np.ndarray, dtype: torch.dtype) -> np.ndarray:
    """Which of these integers the float type cannot hold."""
    floats = values.astype(TO_NUMPY[dtype])
    # The largest integers round up to a float that cannot be cast back.
    overflowed = floats >= float(np.iinfo(values.dtype).max + 1)
    return overflowed | (np.where(overflowed, 0, floats).astype(values.dtype) != values)


def _chunk_to_numpy(chunk: pa.Array, dtype: torch.dtype, fill: float | None, exact: bool) -> np.ndarray:
    values, missing = _raw(chunk, not dtype.is_floating_point)
    if values.dtype.kind == "f" and (fill is not None or not dtype.is_floating_point):
        missing = np.isnan(values) if missing is None else missing | np.isnan(values)
        missing = missing if missing.any() else None
    if missing is not None:
        if fill is None and not dtype.is_floating_point:
            raise DataError(
                f"the value is missing, and {name_of(dtype)} has no NaN",
                place=Place(row=int(missing.argmax())),
                remedy="Use a floating-point dtype, or ff.Numeric(column, fill=...)",
            )
        values = np.where(missing, values.dtype.type(0), values)
    if (
        exact
        and dtype is torch.float64
        and values.dtype.kind in "iu"
        and (bad := rounded_in(values, dtype)).any()
    ):
        problem = "the column needs float64, for its gaps or its neighbours, which would round this integer"
        remedy = "Keep it exact with ff.Numeric(column, dtype=torch.int64, fill=-1), and ff.Mask(column)"
        refuse(bad, values, problem, remedy)
    result = cast(values, dtype)
    if missing is not None:
        result[missing] = cast_constant(np.nan if fill is None else fill, dtype, "fill")[0]
    return result


def to_numpy(
    column: pa.ChunkedArray, dtype: torch.dtype, fill: float | None = None, exact: bool = False
) -> np.ndarray:
    """The values in `dtype`. One chunk that needs no change is shared, and must not be written to.

    Gaps become `fill`, or NaN. With `exact`, integers that float64 would round are refused.
    """
    require_numbers(column)
    pieces: list[np.ndarray] = []
    for chunk in decoded(column).chunks:
        try:
            if len(chunk):
                pieces.append(_chunk_to_numpy(chunk, dtype, fill, exact))
        except DataError as error:
            error.move_to_row(sum(map(len, pieces)) + (error.row or 0))
            raise
    return pieces[0] if len(pieces) == 1 else np.concatenate([np.empty(0, TO_NUMPY[dtype]), *pieces])


def shared_numpy(column: pa.ChunkedArray) -> np.ndarray | None:
    """The column's own memory, if it is one run of numbers with no gaps. It must not be written to."""
    chunks = [chunk for chunk in column.chunks if len(chunk)]
    if len(chunks) != 1 or column.null_count:
        return None
    if kind_of(column.type) in ("instant", "duration") and getattr(column.type, "unit", None) == "us":
        return _view(chunks[0], "i8")
    return _view(chunks[0], numpy_name(column.type)) if kind_of(column.type) in ("integer", "float") else None


def is_missing(column: pa.ChunkedArray) -> np.ndarray:
    """Null or NaN."""
    return to_numpy(pc.is_null(decoded(column), nan_is_null=True), torch.bool)


def integer_range(column: pa.ChunkedArray) -> tuple[int, int] | None:
    """The least and greatest value of a column of integers."""
    if kind_of(column.type) not in ("integer", "bool"):
        return None
    extremes = pc.min_max(column)
    return int(extremes["min"].as_py() or 0), int(extremes["max"].as_py() or 0)


def exceeds_int64(column: pa.ChunkedArray) -> bool:
    return column.type == pa.uint64() and (integer_range(column) or (0, 0))[1] > _INT64_MAX


def stored_dtype(column: pa.ChunkedArray) -> torch.dtype:
    """The dtype that changes no value."""
    column = decoded(column)
    kind = kind_of(column.type)
    if kind == "float":
        return FROM_NUMPY[np.dtype(numpy_name(column.type))]
    if kind not in ("bool", "integer", "instant", "duration") or column.null_count:
        return torch.float64
    if kind == "integer":
        return FROM_NUMPY[np.dtype(numpy_name(column.type))]
    return torch.bool if kind == "bool" else torch.int64


def natural_dtype(column: pa.ChunkedArray, in_list: bool) -> torch.dtype:
    """The dtype of a bare column in a batch."""
    dtype = stored_dtype(column)
    if value_kind(column.type) in ("float", "decimal", "null"):
        return dtype if dtype is torch.float16 else torch.float32
    if dtype in (torch.bool, torch.float64) or (in_list and dtype.itemsize <= 2):
        return dtype
    return torch.uint64 if dtype is torch.uint64 and exceeds_int64(decoded(column)) else torch.int64
