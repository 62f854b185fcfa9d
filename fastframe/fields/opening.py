"""From a source and the user's fields to a fitted encoding and its store."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import torch

from fastframe.errors import DataError, TextInNumbers
from fastframe.fields.casting import integer_range, is_missing, rounded_in, to_numpy
from fastframe.fields.cells import Cells
from fastframe.fields.encoding import ColumnType, Encoding
from fastframe.fields.form import Columns
from fastframe.fields.kinds import decoded, kind_of, leaf_type, value_kind
from fastframe.fields.reading import locating, read_columns
from fastframe.fields.resolve import names_of, resolve, wants
from fastframe.fields.settle import Settler, numeric_shape
from fastframe.parallel import threaded_map
from fastframe.sources import Source, Want
from fastframe.store.store import Store

_NAMES_SHOWN = 12


def _suggest_fields(source: Source, names: tuple[str, ...], error: DataError) -> None:
    """Give the error a `fields` that works for this table, if some features are not plain numbers."""
    text: list[str] = []
    others: list[str] = []
    for name, column in read_columns(source, [(name, Want.NATURAL) for name in names]).natural.items():
        try:
            numeric_shape(column, name)
        except DataError:
            (text if value_kind(column.type) == "text" else others).append(name)
    fields = ["ff.Numeric(...)"] if len(text) + len(others) < len(names) else []
    fields += [f"ff.Categorical({text!r})"] if text else []
    fields += map(repr, others)
    if text or others:
        spelt = fields[0] if len(fields) == 1 else f"({', '.join(fields)})"
        error.remedy = f"With label= alone, all other columns make one matrix of numbers. Pass fields={spelt}"


def has_gaps(column: pa.ChunkedArray) -> bool:
    values = Cells(column).values
    return bool(values.null_count or (value_kind(values.type) == "float" and is_missing(values).any()))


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
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(map(repr, names[:_NAMES_SHOWN])) + more


def _warn_about_features(columns: Columns, features: tuple[str, ...]) -> None:
    def survey(name: str) -> tuple[bool, bool]:
        column = columns.numbers[name]
        return has_gaps(column), name in chosen and rounds_in_float32(column)

    chosen = set(features)
    names = [
        name for name, column in columns.numbers.items() if name in chosen or kind_of(column.type) != "text"
    ]
    found = dict(zip(names, threaded_map(survey, names, columns.rows * len(names)), strict=True))
    notes = []
    if gaps := [name for name in names if found[name][0]]:
        notes.append(
            f"Gaps in {spell_names(gaps)} are NaN in the batches; "
            "fill them with ff.Numeric(..., fill='median')."
        )
    if rounded := [name for name in names if found[name][1]]:
        notes.append(
            f"float32 rounds the integers in {spell_names(rounded)}; use ff.Categorical for ids, or "
            "ff.Numeric(..., scale='standard') or dtype=torch.float64 for quantities."
        )
    if notes:
        warnings.warn(" ".join(notes), stacklevel=4)


def _types(columns: Mapping[str, pa.ChunkedArray]) -> dict[str, ColumnType]:
    return {name: ColumnType(str(column.type), value_kind(column.type)) for name, column in columns.items()}


def open_fields(source: Source, fields: Any, label: Any) -> tuple[Encoding, Store]:
    if not source.names:
        raise DataError("the table has no columns", place=source.locate(None), remedy="Check the source")
    features, target = trees = resolve(source, fields, label)
    implied = names_of(features) if fields is None and label is not None else ()
    try:
        columns = read_columns(source, wants(trees))
        with locating(source):
            settler = Settler(columns, trees)
            encoding = Encoding(
                settler.form(features),
                None if target is None else settler.label(target),
                _types(columns.natural),
            )
    except DataError as error:
        if error.column in implied and (source.typed or isinstance(error, TextInNumbers)):
            _suggest_fields(source, implied, error)
        raise
    with locating(source):
        store = Store(columns.rows, dict(encoding.root.stored(columns)))
        encoding = encoding.fit(store, None)
    if implied:
        _warn_about_features(columns, implied)
    return encoding, store
