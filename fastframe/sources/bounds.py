"""What metadata says of a column in one block of rows, and which blocks a filter therefore rejects whole."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from fastframe import compute as pc

# Each column that may be null or NaN multiplies the cases that a block is tested for.
_MOST_CASES = 12


class Bounds(NamedTuple):
    #: The least and greatest value that is not NaN. `None` if it is not known.
    extremes: tuple[pa.Scalar, pa.Scalar] | None = None
    may_have_nulls: bool = True
    may_have_values: bool = True

    @classmethod
    def of_constant(cls, value: pa.Scalar) -> Bounds:
        return cls((value, value), False) if value.is_valid else cls(None, True, False)


def _suits_ranges(expression: pc.Expression, kind: pa.DataType) -> bool:
    """Against a range, Arrow ignores what a cast rounds, takes NaN for a number and leaves a set uncast."""
    text = str(expression)
    is_exact = pa.types.is_integer(kind) or kind in (pa.string(), pa.large_string())
    sets_fit = is_exact or text.count("is_in(") == text.count(f"value_set={kind}:")
    return sets_fit and not re.search(r"\bcast\(|\bnan\b", text)


def _cases(name: str, kind: pa.DataType, bounds: Bounds, with_ranges: bool) -> list[pc.Expression]:
    """Facts of which one holds in each row. It is empty if nothing is known.

    They are kept apart because Arrow reasons as if there were no NaN, which statistics leave out.
    """
    field = pc.field(name)
    if not bounds.may_have_values:
        return [field.is_null()]
    if bounds.extremes is None or bounds.extremes[0].type != kind:
        return []
    low, high = bounds.extremes
    if not with_ranges and (low != high or pa.types.is_floating(kind)):
        return []
    cases = [field.is_null()] * bounds.may_have_nulls
    if pa.types.is_floating(kind):
        return [*cases, field == pa.scalar(math.nan, kind), (field >= low) & (field <= high)]
    return [*cases, field == low if low == high else (field >= low) & (field <= high)]


def blocks_that_may_match(
    expression: pc.Expression, schema: pa.Schema, columns: Mapping[str, Sequence[Bounds]]
) -> set[int]:
    """`columns` has, for each field of the schema, its bounds in each block."""
    import pyarrow.dataset as ds
    from pyarrow.fs import LocalFileSystem

    labels, facts = [], []
    with_ranges = {field.name: _suits_ranges(expression, field.type) for field in schema}
    for block, own in enumerate(zip(*columns.values(), strict=True)):
        cases = [pc.scalar(True)]
        for name, bounds in zip(columns, own, strict=True):
            more = _cases(name, schema.field(name).type, bounds, with_ranges[name])
            if more and len(cases) * len(more) <= _MOST_CASES:
                cases = [case & fact for case in cases for fact in more]
        labels += [str(block)] * len(cases)
        facts += cases
    # Arrow tests an expression against facts only for the files of a dataset. It opens none of them.
    files = ds.FileSystemDataset.from_paths(labels, schema, ds.IpcFileFormat(), LocalFileSystem(), facts)
    return {int(fragment.path) for fragment in files.get_fragments(expression)}
