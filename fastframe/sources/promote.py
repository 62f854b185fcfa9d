"""One type for a column that several files store differently."""

from __future__ import annotations

import pyarrow as pa

from fastframe import compute as pc
from fastframe.sources.normalise import is_list
from fastframe.sources.objects import OBJECT, objects_to_arrow


def common_type(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    """A type for the cells of both; an `ArrowException` if there is none. The cast checks each value."""
    if a == b or pa.types.is_null(b):
        return a
    if pa.types.is_null(a):
        return b
    if OBJECT in (a, b):
        return OBJECT
    if pa.types.is_dictionary(a) and pa.types.is_dictionary(b) and a.value_type == b.value_type:
        return pa.dictionary(pa.int32(), a.value_type)
    if pa.types.is_dictionary(a) or pa.types.is_dictionary(b):
        return common_type(*(kind.value_type if pa.types.is_dictionary(kind) else kind for kind in (a, b)))
    if is_list(a) and is_list(b):
        values = common_type(a.value_type, b.value_type)
        size = getattr(a, "list_size", None)
        same_size = size is not None and size == getattr(b, "list_size", None)
        return pa.list_(values, size) if same_size else pa.large_list(values)
    for one, other in ((a, b), (b, a)):
        if one == pa.uint64() and pa.types.is_signed_integer(other):
            return one
        if pa.types.is_floating(one) and (pa.types.is_integer(other) or pa.types.is_decimal(other)):
            return pa.float64()
        if pa.types.is_timestamp(one) and pa.types.is_date(other):
            return one
    if pa.types.is_timestamp(a) and pa.types.is_timestamp(b) and a.tz and b.tz:
        a, b = pa.timestamp(a.unit, "UTC"), pa.timestamp(b.unit, "UTC")
    schemas = [pa.schema([("cell", kind)]) for kind in (a, b)]
    return pa.unify_schemas(schemas, promote_options="permissive").field(0).type


def stored_type(column: pa.ChunkedArray) -> pa.DataType:
    """A column with no values has whatever type its writer guessed, so that type does not count."""
    return pa.null() if column.null_count == len(column) else column.type


def candidates(kind: pa.DataType) -> list[pa.DataType]:
    """Whether signed and unsigned 64-bit integers fit in the one or the other depends on their values."""
    if is_list(kind):
        return [kind, *map(pa.large_list, candidates(kind.value_type)[1:])]
    return [kind, pa.int64()] if kind == pa.uint64() else [kind]


def cast_exactly(column: pa.ChunkedArray, kind: pa.DataType, name: str) -> list[pa.Array]:
    """The column's chunks as `kind`; an `ArrowException` if a value would change."""
    if column.type == kind:
        return column.chunks
    if column.null_count == len(column):
        return [pa.nulls(len(column), kind)]
    if kind == OBJECT:
        return [objects_to_arrow(column.to_pylist(), name)]
    return pc.cast(column, kind, safe=True).chunks
