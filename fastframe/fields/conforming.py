"""Gives new data the column types of the training data, whatever its own few rows suggest."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from fastframe import compute as pc
from fastframe.errors import DataError, Place, TextInNumbers
from fastframe.fields.blame import Blame
from fastframe.fields.casting import is_missing
from fastframe.fields.coding import Coding
from fastframe.fields.distinct import factorize
from fastframe.fields.form import Columns
from fastframe.fields.kinds import NUMERIC, decoded, value_kind
from fastframe.fields.list_text import parse_lists, require_short_integers
from fastframe.fields.reading import Wants
from fastframe.fields.vocabulary import Vocabulary, as_type
from fastframe.sources import Source, Want, match_column
from fastframe.sources.csv.cells import MISSING_MARKS
from fastframe.sources.objects import OBJECT

_NUMBER_TYPES = (pa.int64(), pa.uint64(), pa.float64())
_PARSED_AS = {"instant": (pa.timestamp("us"),), "bool": (pa.bool_(), *_NUMBER_TYPES)}
TIMES = ("instant", "duration")


class Trained(NamedTuple):
    """One use of a column in training."""

    name: str
    kind: str
    #: Whether it is read as numbers.
    numeric: bool
    is_label: bool
    #: How its values become ids, if they do.
    coding: Coding | None
    is_float16: bool

    @property
    def want(self) -> Want:
        if self.numeric:
            return Want.TEXT if self.kind == "list" else Want.NUMBERS
        return Want.TEXT if self.kind in ("text", "list") else Want.NATURAL


def _without_marks(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Trimmed text, missing where a CSV's cell would be in a column of numbers."""
    text = pc.utf8_trim_whitespace(decoded(column))
    return pc.if_else(pc.is_in(text, pa.array(MISSING_MARKS, text.type)), None, text)


def _parsed(column: pa.ChunkedArray, trained: str) -> pa.ChunkedArray:
    text = _without_marks(column)
    targets = _PARSED_AS.get(trained, _NUMBER_TYPES)
    if trained == "integer":
        text = pc.replace_substring_regex(text, r"^\+?(-?\d+)(\.0*)?$", r"\1")
    for target in targets:
        if trained == "integer" and target == pa.float64():
            require_short_integers(text)
        with contextlib.suppress(pa.ArrowInvalid):
            return text.cast(target)
    values = text.cast(pa.large_string()).combine_chunks()
    parsed = as_type(values, targets[-1])
    row = pc.index(pc.xor(values.is_null(), parsed.is_null()), True).as_py()
    if row < 0:
        return pa.chunked_array([parsed])
    problem = f"this is text, and the column held values of kind {trained!r} in training"
    remedy = "Write times in ISO 8601, as in 2024-03-25" if trained == "instant" else "Correct the value"
    raise TextInNumbers(problem, place=Place(row=row), value=column[row].as_py(), remedy=remedy)


def _mixed_as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Rows of JSON may have 7 in one and "7" in the next. Other objects stay as they are."""
    cells = column.to_pylist()
    if not all(cell is None or isinstance(cell, (str, int, float)) for cell in cells):
        return column
    cells = [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in cells]
    return pa.chunked_array([[cell if cell is None else str(cell) for cell in cells]], pa.large_string())


def _spelt(column: pa.ChunkedArray, vocabulary: Vocabulary | None) -> pa.ChunkedArray:
    codes, distinct = factorize(column)
    if distinct.type == pa.bool_():
        words = pa.array(map(str, distinct.to_pylist()), pa.large_string())
    else:
        words = as_type(distinct, pa.large_string()) if vocabulary is None else vocabulary.spell(distinct)
    return pa.chunked_array([pa.concat_arrays([pa.nulls(1, words.type), words]).take(codes)])


def _as_numbers(column: pa.ChunkedArray, trained: Trained) -> pa.ChunkedArray:
    kind = value_kind(column.type)
    if kind == "text":
        return parse_lists(column, trained.name) if trained.kind == "list" else _parsed(column, trained.kind)
    if kind in TIMES and trained.kind not in (kind, "null") and column.null_count < len(column):
        row = pc.index(column.is_valid(), True).as_py()
        problem = f"this is a time, and the column held values of kind {trained.kind!r} in training"
        raise DataError(problem, place=Place(row=row), value=column[row].as_py(), remedy="Correct the value")
    return column


def conform(column: pa.ChunkedArray, trained: Trained) -> pa.ChunkedArray:
    if column.type.id == OBJECT.id and column.type == OBJECT and trained.kind != "other":
        column = _mixed_as_text(column)
    kind = value_kind(column.type)
    if trained.kind in TIMES and kind in ("integer", "float") and not (gaps := is_missing(column)).all():
        row = int(gaps.argmin())
        problem = "this is a number of unknown unit, and the column held times in training"
        remedy = "Pass a datetime or a timedelta, or for a date ISO 8601 text"
        raise DataError(problem, place=Place(row=row), value=column[row].as_py(), remedy=remedy)
    if trained.numeric:
        return _as_numbers(column, trained)
    if kind == "float" and trained.is_float16 and trained.coding:
        return decoded(column).cast(pa.float16())  # A served 0.1 is the value that 0.1 was stored as.
    if kind == trained.kind:
        return column
    if kind == "text" and trained.kind == "instant":
        return _parsed(column, trained.kind)  # A date in another spelling must not pass for an unseen one.
    if kind == "text" and trained.kind in NUMERIC - {"null"}:
        column = _without_marks(column)
    if kind in ("float", "text") and is_missing(column).all():
        return pa.chunked_array([pa.nulls(len(column))])
    if trained.kind == "text" and kind in ("integer", "float", "decimal", "bool"):
        return _spelt(column, trained.coding.vocabulary if trained.coding else None)
    if trained.kind == "list" and kind == "text" and not (trained.coding and trained.coding.sep):
        return parse_lists(column, trained.name)
    return column


def _match(source: Source, trained: Trained) -> str:
    try:
        return match_column(source, trained.name)
    except DataError as error:
        # A struct that is missing in every row shows no children, and stands for them all.
        for parent in source.names:
            if trained.name.startswith(f"{parent}."):
                column = source.read({parent: Want.NATURAL})[0]
                if source.typed and column.null_count == len(column):
                    return parent
        if trained.is_label:
            error.remedy = f"Pass label=False if the data has no label. {error.remedy}"
        raise


class Likeness(NamedTuple):
    """How a source's columns stand for those of the training data."""

    wants: Wants
    #: Each use, and the source's name for its column. With none, the source is the training data.
    matched: Sequence[tuple[str, Trained]] = ()

    @classmethod
    def of(cls, source: Source, uses: Iterable[Trained]) -> Likeness:
        matched = [(_match(source, trained), trained) for trained in uses]
        return cls(Wants.of((found, trained.want) for found, trained in matched), matched)

    def conformed(self, columns: Columns, refittable: bool) -> Columns:
        """The columns under their training names."""
        if not self.matched:
            return replace(columns, refittable=refittable)
        natural: dict[str, pa.ChunkedArray] = {}
        numbers: dict[str, pa.ChunkedArray] = {}
        for found, trained in self.matched:
            read, kept = (columns.numbers, numbers) if trained.numeric else (columns.natural, natural)
            with Blame(trained.name):
                kept[trained.name] = conform(read[found], trained)
        return Columns(columns.rows, natural, numbers, refittable)
