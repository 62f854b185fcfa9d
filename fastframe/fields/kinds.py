"""Arrow's many types, sorted into the few kinds that fields tell apart."""

from __future__ import annotations

import functools

import pyarrow as pa
from pyarrow import types

NUMERIC = frozenset({"bool", "integer", "float", "decimal", "instant", "duration", "null"})

_TESTS = {
    "bool": [types.is_boolean],
    "integer": [types.is_integer],
    "float": [types.is_floating],
    "decimal": [types.is_decimal],
    "instant": [types.is_timestamp, types.is_date],
    "duration": [types.is_duration],
    "time": [types.is_time],
    "null": [types.is_null],
    "text": [types.is_string, types.is_large_string],
    "bytes": [types.is_binary, types.is_large_binary, types.is_fixed_size_binary],
    "list": [types.is_list, types.is_large_list, types.is_fixed_size_list],
    "dictionary": [types.is_dictionary],
}
_BY_ID: dict[int, str] = {}


def kind_of(arrow_type: pa.DataType) -> str:
    """One of the keys above, or `"other"`."""
    if arrow_type.id not in _BY_ID:
        matches = (kind for kind, tests in _TESTS.items() if any(test(arrow_type) for test in tests))
        _BY_ID[arrow_type.id] = next(matches, "other")
    return _BY_ID[arrow_type.id]


def is_plain_number(arrow_type: pa.DataType) -> bool:
    return kind_of(arrow_type) in ("float", "integer", "bool")


def value_kind(arrow_type: pa.DataType) -> str:
    """The kind of the values, whether or not they are dictionary-encoded."""
    kind = kind_of(arrow_type)
    return kind_of(arrow_type.value_type) if kind == "dictionary" else kind


def leaf_type(arrow_type: pa.DataType) -> pa.DataType:
    while kind_of(arrow_type) == "list":
        arrow_type = arrow_type.value_type
    return arrow_type


def decoded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return column.cast(column.type.value_type) if kind_of(column.type) == "dictionary" else column


@functools.cache
def numpy_name(arrow_type: pa.DataType) -> str:
    """For an integer or float type. Arrow's own `to_pandas_dtype` would import pandas."""
    family = "f" if types.is_floating(arrow_type) else "i" if types.is_signed_integer(arrow_type) else "u"
    return f"{family}{arrow_type.bit_width // 8}"
