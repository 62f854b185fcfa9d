"""Reads the columns that fields need."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from typing import NamedTuple

from fastframe.errors import DataError, NumbersAsObjects
from fastframe.fields.blame import Blame
from fastframe.fields.casting import require_numbers
from fastframe.fields.form import Columns
from fastframe.fields.kinds import kind_of
from fastframe.sources import Source, Want
from fastframe.sources.cursor import Cursor
from fastframe.sources.pieces import Tables

_FIRST_BYTES = 1 << 18


@contextlib.contextmanager
def locating(source: Source) -> Iterator[None]:
    """Restates an error's row as a place in the source."""
    try:
        yield
    except DataError as error:
        if isinstance(error, NumbersAsObjects) and source.bounded and error.column in source.names:
            _raise_at_first_word(source, error.column)
        if error.file is None and error.line is None:
            error.place = source.locate(error.row)
        raise


def _raise_at_first_word(source: Source, name: str) -> None:
    start = 0
    with locating(source), contextlib.closing(source.scan({name: Want.NATURAL})) as tables:
        for table in tables:
            with contextlib.suppress(NumbersAsObjects), Blame(name, start.__add__):
                require_numbers(table[0])
            start += len(table)


class Wants(NamedTuple):
    """How to read each column."""

    first: dict[str, Want]
    #: Those that are needed as numbers too, which in a file of text takes a second reading.
    again: dict[str, Want]

    @classmethod
    def of(cls, wants: Iterable[tuple[str, Want]]) -> Wants:
        plain: dict[str, Want] = {}
        numeric: dict[str, Want] = {}
        for name, want in wants:
            if want is Want.NUMBERS:
                numeric[name] = want
            elif plain.get(name) is not Want.NATURAL:
                plain[name] = want
        return cls({**numeric, **plain}, {name: want for name, want in numeric.items() if name in plain})

    def only(self, names: set[str]) -> Wants:
        return Wants(*({name: want for name, want in wants.items() if name in names} for wants in self))


def no_rows(source: Source) -> DataError:
    remedy = "Check the source and any filter. A filter finds gaps with is_null() or is_valid(), not None"
    return DataError("the table has no rows", place=source.locate(None), remedy=remedy)


def whole(source: Source, asked: Mapping[str, Want]) -> Tables:
    yield source.read(asked)


def columns_from(
    read: Callable[[Mapping[str, Want]], Tables], typed: bool, wants: Wants
) -> Generator[Columns, None, None]:
    """One for each table that `read` gives."""
    with contextlib.ExitStack() as streams:
        numbers: Cursor | None = None
        for table in streams.enter_context(contextlib.closing(read(wants.first))):
            natural = dict(zip(wants.first, table.columns, strict=True))
            again = {
                name: want for name, want in wants.again.items() if kind_of(natural[name].type) == "text"
            }
            if typed or not again:
                yield Columns(table.num_rows, natural, natural)
                continue
            numbers = numbers or streams.enter_context(contextlib.closing(Cursor(read(again))))
            parsed = dict(zip(again, numbers.take(table.num_rows).columns, strict=True))
            yield Columns(table.num_rows, natural, natural | parsed)
        if numbers is not None:
            numbers.finish()


def read_columns(source: Source, wants: Wants, allow_empty: bool = False) -> Columns:
    (columns,) = columns_from(functools.partial(whole, source), source.typed, wants)
    if not columns.rows and not allow_empty:
        raise no_rows(source)
    return columns


def first_columns(source: Source, wants: Wants) -> Columns:
    """Some rows from the start of a source whose types are stored."""
    if not (sections := source.sections(wants.first)):
        raise no_rows(source)
    with contextlib.closing(
        columns_from(lambda asked: sections[0].tables(_FIRST_BYTES), True, wants)
    ) as pieces:
        return next(pieces)
