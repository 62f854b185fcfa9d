"""Reads the columns that fields need."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

from fastframe.errors import DataError
from fastframe.fields.form import Columns
from fastframe.fields.kinds import kind_of
from fastframe.sources import Source, Want


@contextlib.contextmanager
def locating(source: Source) -> Iterator[None]:
    """Restates an error's row as a place in the source."""
    try:
        yield
    except DataError as error:
        if error.file is None and error.line is None:
            error.place = source.locate(error.row)
        raise


def read_columns(source: Source, wants: Iterable[tuple[str, Want]], allow_empty: bool = False) -> Columns:
    first: dict[str, Want] = {}
    numeric: dict[str, Want] = {}
    for name, want in wants:
        if want is Want.NUMBERS:
            numeric[name] = want
        elif first.get(name) is not Want.NATURAL:
            first[name] = want
    asked = {**numeric, **first}
    table = source.read(asked)
    if not table.num_rows and not allow_empty:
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
