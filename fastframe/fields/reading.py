"""Reads the columns that fields need, and gives new data the column types of the training data."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from fastframe.errors import DataError, Place, TextInNumbers
from fastframe.fields.casting import is_missing
from fastframe.fields.distinct import factorize
from fastframe.fields.form import Columns, Form
from fastframe.fields.kinds import decoded, kind_of, value_kind
from fastframe.fields.vocabulary import as_type
from fastframe.sources import Source, Want, match_column

_PARSED_AS = {
    "instant": [pa.timestamp("us"), pa.timestamp("us", "UTC")],
    "bool": [pa.bool_()],
}
_PARSED_AS_NUMBERS = [pa.int64(), pa.uint64(), pa.float64()]


@contextlib.contextmanager
def locating(source: Source) -> Iterator[None]:
    """Restates an error's row as a place in the source."""
    try:
        yield
    except DataError as error:
        if error.file is None and error.line is None:
            error.place = source.locate(error.row)
        raise


def read_columns(source: Source, wants: Iterable[tuple[str, Want]]) -> Columns:
    first: dict[str, Want] = {}
    numeric: dict[str, Want] = {}
    for name, want in wants:
        if want is Want.NUMBERS:
            numeric[name] = want
        elif first.get(name) is not Want.NATURAL:
            first[name] = want
    asked = {**numeric, **first}
    table = source.read(asked)
    if not table.num_rows:
        raise DataError(
            "the table has no rows", place=source.locate(None), remedy="Check the source and any filter"
        )
    natural = dict(zip(asked, table.columns, strict=True))
    again = {
        name: want
        for name, want in numeric.items()
        if name in first and kind_of(natural[name].type) == "text"
    }
    if source.typed or not again:
        return Columns(table.num_rows, natural, natural)
    return Columns(
        table.num_rows, natural, {**natural, **dict(zip(again, source.read(again).columns, strict=True))}
    )


def _parsed(column: pa.ChunkedArray, name: str, trained: str) -> pa.ChunkedArray:
    text = pc.utf8_trim_whitespace(decoded(column))
    text = pc.if_else(pc.equal(text, ""), None, text)
    targets = _PARSED_AS.get(trained, _PARSED_AS_NUMBERS)
    for target in targets:
        with contextlib.suppress(pa.ArrowInvalid):
            return text.cast(target)
    values = text.cast(pa.large_string()).combine_chunks()
    row = max(pc.index(pc.xor(values.is_null(), as_type(values, targets[-1]).is_null()), True).as_py(), 0)
    problem = f"this is text, and the column held values of kind {trained!r} in training"
    raise TextInNumbers(
        problem, place=Place(row=row), column=name, value=column[row].as_py(), remedy="Correct the value"
    )


def _conformed(column: pa.ChunkedArray, name: str, trained: str, numeric: bool) -> pa.ChunkedArray:
    """A few rows may suggest another type than the training data did."""
    kind = value_kind(column.type)
    if numeric:
        return _parsed(column, name, trained) if kind == "text" else column
    if kind == trained:
        return column
    if kind in ("float", "text") and is_missing(column).all():
        return pa.chunked_array([pa.nulls(len(column))])
    if trained == "text" and kind in ("integer", "float", "decimal"):
        codes, distinct = factorize(column)
        words = pa.concat_arrays([pa.nulls(1, pa.large_string()), as_type(distinct, pa.large_string())])
        return pa.chunked_array([words.take(codes)])
    return column


def read_like(source: Source, form: Form, kinds: Mapping[str, str], refittable: bool) -> Columns:
    """The form's columns under their training names. `kinds` gives each one's kind in training."""
    uses = [(name, match_column(source, name), numeric) for name, numeric in form.uses()]
    columns = read_columns(
        source,
        [
            (found, Want.NUMBERS if numeric else Want.TEXT if kinds[name] == "text" else Want.NATURAL)
            for name, found, numeric in uses
        ],
    )
    natural, numbers = {}, {}
    with locating(source):
        for name, found, numeric in uses:
            if numeric:
                numbers[name] = _conformed(columns.numbers[found], name, kinds[name], numeric)
            else:
                natural[name] = _conformed(columns.natural[found], name, kinds[name], numeric)
    return Columns(columns.rows, natural, numbers, refittable)
