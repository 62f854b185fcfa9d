"""The error for bad data, and the one place that words it."""

from __future__ import annotations

import reprlib
from dataclasses import dataclass, replace
from typing import Any

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = _brief.maxlong = 80

NO_VALUE: Any = ...


def show(value: object) -> str:
    """A user's value for a message: short, with control characters escaped."""
    return _brief.repr(value)


@dataclass(frozen=True)
class Place:
    """Where a cell is. Rows count from 0, and the lines of a text file from 1."""

    file: str | None = None
    row: int | None = None
    line: int | None = None


class DataError(ValueError):
    """Data that cannot be read or converted as asked.

    The message is built from the attributes: `file`, `row`, `line`, `column` and `remedy` are `None`
    where they do not apply.
    """

    def __init__(
        self,
        problem: str,
        *,
        place: Place | None = None,
        column: str | None = None,
        value: object = NO_VALUE,
        remedy: str | None = None,
    ) -> None:
        super().__init__(problem)
        self.problem = problem
        self.place = place or Place()
        self.column = column
        self.value = value
        self.remedy = remedy

    @property
    def file(self) -> str | None:
        return self.place.file

    @property
    def row(self) -> int | None:
        return self.place.row

    @property
    def line(self) -> int | None:
        return self.place.line

    def move_to_row(self, row: int) -> None:
        """Restate the position, for callers that know which row a value belongs to."""
        self.place = replace(self.place, row=row)

    def __str__(self) -> str:
        where = []
        if self.file is not None:
            where.append(self.file if self.file.isprintable() else repr(self.file))
        if self.line is not None:
            where.append(f"line {self.line}")
        elif self.row is not None:
            where.append(f"row {self.row}")
        if self.column is not None:
            where.append(f"column {show(self.column)}")
        if self.value is not NO_VALUE:
            where.append(f"value {show(self.value)}")
        message = f"{', '.join(where)}: {self.problem}" if where else self.problem
        return f"{message}. {self.remedy}" if self.remedy else message


class TextInNumbers(DataError):
    """Numbers were asked of a column that holds text."""


class NumbersAsObjects(TextInNumbers):
    """These cells are all numbers, yet of no numeric type. The cause may lie in other rows."""
