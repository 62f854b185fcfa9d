"""The rows of a source for which an expression is true."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing
from functools import partial

import numpy as np
import pyarrow as pa

from fastframe import compute as pc
from fastframe.errors import DataError, Place
from fastframe.sources.arrays import numpy_to_arrow
from fastframe.sources.base import Retyped, Source, Want, drain, settled
from fastframe.sources.bounds import blocks_that_may_match
from fastframe.sources.names import match_column
from fastframe.sources.pieces import Tables
from fastframe.sources.sections import Section

_ROW = "\0row"
_UNKNOWN_FIELD = re.compile(r"No match for FieldRef\.Name\((.*?)\) in ", re.DOTALL)


class _Condition:
    """An expression, and for each name in it the column that it means."""

    def __init__(self, expression: pc.Expression, source: Source) -> None:
        self.expression = expression
        self._place = source.locate(None)
        # pyarrow does not list an expression's fields, but it prints them. One too many does no harm.
        self._fields: dict[str, str] = {}
        text = str(expression)
        for name in source.names:
            if name in text and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text):
                self._fields[name] = name
        self._first = source.names[:1]

    @property
    def columns(self) -> dict[str, Want]:
        return dict.fromkeys(self._fields.values() or self._first, Want.NATURAL)

    def add_field(self, error: DataError, source: Source) -> bool:
        """Look for the column behind a name that is not spelt exactly, if that was the trouble."""
        unknown = _UNKNOWN_FIELD.match(str(error.__cause__))
        if unknown is None or unknown[1] in self._fields:
            return False
        self._fields[unknown[1]] = match_column(source, unknown[1])
        return True

    def narrowed(self, source: Source) -> Source:
        """Less the blocks whose metadata shows that none of their rows is kept."""
        bounds = {name: own for name in self._fields if (own := source.bounds(name))}
        if not bounds or (types := source.stored_types(dict.fromkeys(bounds, Want.NATURAL))) is None:
            return source
        try:
            kept = blocks_that_may_match(self.expression, pa.schema(zip(bounds, types, strict=True)), bounds)
        except pa.ArrowException:  # A name is not spelt exactly, or reading will find the fault.
            return source
        count = len(next(iter(bounds.values())))
        # One block is read in any case, so that a filter that cannot be applied is reported as such.
        return source.keeping([block in (kept or {0}) for block in range(count)])

    def kept_rows(self, table: pa.Table) -> np.ndarray:
        fields = {field: table[name] for field, name in self._fields.items()}
        numbered = pa.table({**fields, _ROW: numpy_to_arrow(np.arange(table.num_rows))})
        try:
            return numbered.filter(self.expression)[_ROW].to_numpy()
        except pa.ArrowException as error:
            raise _CannotApply(
                f"the filter {self.expression} cannot be applied ({str(error).splitlines()[0]})",
                place=self._place,
                remedy="Compare each column with a value of its own type, such as datetime.date(2024, 3, 25) "
                "for a date or a timestamp, and name a struct's child as pc.field('parent.child')",
            ) from error


class _CannotApply(DataError):
    pass


class Filtered(Source):
    def __init__(self, source: Source, expression: pc.Expression) -> None:
        if not isinstance(expression, pc.Expression):
            raise TypeError(
                "filter= takes a pyarrow.compute expression, such as pc.field('year') >= 2020, "
                f"not a {type(expression).__name__}"
            )
        self._condition = _Condition(expression, source)
        self._source = self._condition.narrowed(source)
        self.names, self.typed, self.bounded = source.names, source.typed, source.bounded
        self.positional, self.single_column = source.positional, source.single_column
        #: From the last whole pass: for the rows of the source up to each piece's end, how many are kept.
        self._kept_before: dict[int, int] = {}

    def read(self, columns: Mapping[str, Want]) -> pa.Table:
        if self.bounded and columns and (tables := settled(list, self, columns)):
            return pa.concat_tables(tables)
        return pa.concat_tables(_select(table, rows, columns) for table, rows in self._pass(columns, True))

    def pieces(self, columns: Mapping[str, Want]) -> Tables:
        if not self.bounded:
            yield from super().pieces(columns)
            return
        kept_before, seen, kept = {0: 0}, 0, 0
        with closing(self._pass(columns)) as tested:
            for table, rows in tested:
                seen, kept = seen + table.num_rows, kept + len(rows)
                kept_before[seen] = kept
                yield _select(table, rows, columns)
        self._kept_before = kept_before

    def sections(self, columns: Mapping[str, Want]) -> list[Section]:
        if not self.bounded:
            return super().sections(columns)
        if not self._kept_before:
            settled(_exhaust, self, self._condition.columns if self.typed else columns)
        asked, apart = self._to_read(columns)
        own = self._source.sections(asked)
        tested = self._source.sections(apart) if apart else [None] * len(own)
        sections, seen = [], 0
        for section, beside in zip(own, tested, strict=True):
            rows = self._kept_before[seen + section.rows] - self._kept_before[seen]
            seen += section.rows
            read = partial(_read_section, section, beside, self._condition, list(columns))
            if rows:
                sections.append(Section(rows, section.nbytes * rows // section.rows, read, section.file))
        return sections

    def _to_read(self, columns: Mapping[str, Want]) -> tuple[dict[str, Want], dict[str, Want] | None]:
        """One read where possible, since a lazy frame may order its rows differently each time.

        The filter sees natural forms, so it needs its own where a CSV column is asked for in another.
        """
        tested = self._condition.columns
        if self.typed or all(columns.get(name, Want.NATURAL) is Want.NATURAL for name in tested):
            return {**tested, **columns}, None
        return dict(columns), tested

    def _pass(
        self, columns: Mapping[str, Want], whole: bool = False
    ) -> Generator[tuple[pa.Table, np.ndarray], None, None]:
        """The source's tables, each with the rows to keep."""

        def tables(asked: Mapping[str, Want]) -> Tables:
            yield from [self._source.read(asked)] if whole else self._source.pieces(asked)

        asked, apart = self._to_read(columns)
        with closing(tables(asked)) as own, closing(tables(apart or {})) as beside:
            try:
                yield from _tested(own, beside if apart else None, self._condition)
                return
            except _CannotApply as error:
                if not self._condition.add_field(error, self._source):
                    # The types that it met may not be the final ones.
                    if all([drain(own), drain(beside if apart else ())]):
                        raise
                    raise Retyped from None
            except Retyped:
                drain(own)
                drain(beside if apart else ())
                raise
        yield from self._pass(columns, whole)

    def is_complete(self, name: str) -> bool:
        return self._source.is_complete(name)

    def hold(self) -> None:
        self._source.hold()

    def locate(self, row: int | None) -> Place:
        if row is None:
            return self._source.locate(None)
        if not self._kept_before and self.bounded:
            drain(self._source.pieces(self._condition.columns))
        seen, remaining = 0, row
        with closing(self._pass({}, not self.bounded)) as tested:
            for table, rows in tested:
                if remaining < len(rows):
                    return self._source.locate(seen + int(rows[remaining]))
                seen, remaining = seen + table.num_rows, remaining - len(rows)
        return self._source.locate(None)

    def describe(self) -> str:
        return f"{self._source.describe()}, where {' '.join(str(self._condition.expression).split())}"


def _exhaust(tables: Iterable[pa.Table]) -> None:
    deque(tables, 0)


def _tested(
    tables: Iterable[pa.Table], beside: Iterable[pa.Table] | None, condition: _Condition
) -> Iterator[tuple[pa.Table, np.ndarray]]:
    """`beside` has the filter's columns for the same rows, in tables that may end elsewhere."""
    if beside is None:
        yield from ((table, condition.kept_rows(table)) for table in tables)
        return
    others = iter(beside)
    held: list[pa.Table] = []
    for table in tables:
        while (not held or sum(map(len, held)) < len(table)) and (more := next(others, None)) is not None:
            held.append(more)
        if not held:
            break
        joined = pa.concat_tables(held)
        held = [joined.slice(len(table))]
        yield table, condition.kept_rows(joined.slice(0, len(table)))
    _exhaust(others)


def _select(table: pa.Table, rows: np.ndarray, columns: Iterable[str]) -> pa.Table:
    keep = np.zeros(table.num_rows, bool)
    keep[rows] = True
    table = table.select(list(columns))
    return table if len(rows) == len(keep) else table.filter(numpy_to_arrow(keep))


def _read_section(
    section: Section, beside: Section | None, condition: _Condition, columns: list[str], most_bytes: int
) -> Iterator[pa.Table]:
    tested = _tested(section.tables(most_bytes), beside.tables(most_bytes) if beside else None, condition)
    return (_select(table, rows, columns) for table, rows in tested)
