"""What `label=` says about a target with gaps, and alone about features that make no sound matrix."""

from __future__ import annotations

import contextlib
import math

import pyarrow as pa
import torch

from fastframe.errors import DataError, TextInNumbers
from fastframe.fields.casting import integer_range, is_missing, rounded_in, shared_numpy, to_numpy
from fastframe.fields.cells import Cells
from fastframe.fields.dense import Dense
from fastframe.fields.encoding import Encoding
from fastframe.fields.form import Columns
from fastframe.fields.kinds import decoded, kind_of, leaf_type, value_kind
from fastframe.fields.numbers import Numbers
from fastframe.fields.settle import numeric_shape
from fastframe.notices import notify
from fastframe.parallel import threaded_map
from fastframe.sources import Retyped, Source, Want
from fastframe.sources.names import listing


def _odd_columns(source: Source, names: tuple[str, ...]) -> dict[str, str]:
    """The kind of each that has no dense numeric form."""
    odd: dict[str, str] = {}
    shapes: dict[str, tuple[int, ...]] = {}
    for table in source.scan(dict.fromkeys(names, Want.NATURAL)):
        for name, column in zip(names, table.columns, strict=True):
            with contextlib.suppress(DataError):
                if shapes.setdefault(name, shape := numeric_shape(column, name)) == shape:
                    continue
            odd[name] = value_kind(column.type)
    return odd


def suggest_fields(source: Source, features: tuple[str, ...], error: DataError) -> None:
    """Give the error a `fields` that works for this table, if it is about a feature that is not numbers."""
    if error.column not in features or not (source.typed or isinstance(error, TextInNumbers)):
        return
    try:
        odd = _odd_columns(source, features)
    except Retyped:
        odd = _odd_columns(source, features)
    if error.column not in odd:
        return
    text = [name for name in features if odd.get(name) == "text"]
    fields = ["ff.Numeric(...)"] if len(odd) < len(features) else []
    fields += [f"ff.Categorical({text!r})"] if text else []
    fields += [repr(name) for name in features if odd.get(name, "text") != "text"]
    spelt = fields[0] if len(fields) == 1 else f"({', '.join(fields)})"
    error.remedy = f"With label= alone, all other columns make one matrix of numbers. Pass fields={spelt}"


def has_gaps(column: pa.ChunkedArray) -> bool:
    values = Cells(column).values
    if values.null_count or value_kind(values.type) != "float":
        return bool(values.null_count)
    plain = shared_numpy(values)
    # The least of values that include NaN is NaN.
    return bool(is_missing(values).any() if plain is None else math.isnan(plain.min()))


def rounds_in_float32(column: pa.ChunkedArray) -> bool:
    if value_kind(leaf_type(column.type)) not in ("integer", "instant", "duration"):
        return False
    values = decoded(Cells(column).values)
    low, high = integer_range(values) or (-(2**63), 0)
    if max(-low, high) <= 2**24:
        return False
    return bool(
        rounded_in(to_numpy(values, torch.int64 if low < 0 else torch.uint64, fill=0), torch.float32).any()
    )


def spell_names(names: list[str]) -> str:
    return listing(names, most=12)


def _unfilled_target(encoding: Encoding) -> str | None:
    """The label's column, if it is one number. Among several targets, gaps are usually meant."""
    match encoding.label:
        case Dense(parts=(Numbers(columns=(name,), shapes=((),), fill=None),)):
            return name
    return None


class FeatureCheck:
    """Looks for gaps and rounded integers in each piece, and then warns once."""

    def __init__(self, features: tuple[str, ...]) -> None:
        self._features = set(features)
        self._found: dict[str, tuple[bool, bool]] = {}
        self._target_with_gaps: str | None = None

    def add(self, encoding: Encoding, columns: Columns) -> None:
        target = _unfilled_target(encoding)
        if target is not None and target in columns.numbers and has_gaps(columns.numbers[target]):
            self._target_with_gaps = target

        def survey(name: str) -> tuple[bool, bool]:
            column, (gaps, rounds) = columns.numbers[name], self._found.get(name, (False, False))
            return gaps or has_gaps(column), rounds or (name in self._features and rounds_in_float32(column))

        if self._features:
            names = [
                name
                for name, column in columns.numbers.items()
                if name in self._features or kind_of(column.type) != "text"
            ]
            self._found.update(
                zip(names, threaded_map(survey, names, columns.rows * len(names)), strict=True)
            )

    def warn(self) -> None:
        notes = []
        if (target := self._target_with_gaps) is not None:
            notes.append(
                f"The label {target!r} has gaps, which are NaN in the batches and in a loss; leave their "
                f"rows out with filter=~pyarrow.compute.field({target!r}).is_null(nan_is_null=True)."
            )
        if gaps := [name for name, found in self._found.items() if found[0] and name != target]:
            notes.append(
                f"Gaps in {spell_names(gaps)} are NaN in the batches; "
                "fill them with ff.Numeric(..., fill='median')."
            )
        if rounded := [name for name, found in self._found.items() if found[1]]:
            notes.append(
                f"float32 rounds the integers in {spell_names(rounded)}; use ff.Categorical for ids, or "
                "ff.Numeric(..., scale='standard') or dtype=torch.float64 for quantities."
            )
        if notes:
            notify(" ".join(notes))
