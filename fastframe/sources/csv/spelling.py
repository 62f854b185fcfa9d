"""The ways in which a column may write its values, and what is noted about it block by block."""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from fastframe import compute as pc
from fastframe.errors import DataError, Place, TextInNumbers


class Cell(NamedTuple):
    row: int
    value: str

    def error(self, kind: type[DataError], problem: str, remedy: str) -> DataError:
        return kind(problem, place=Place(row=self.row), value=self.value, remedy=remedy)


#: For a fact that no message quotes.
SOMEWHERE = Cell(0, "")


class Fact(enum.IntEnum):
    """What holds for some cell of a column, when it is read in one spelling."""

    MISFIT = enum.auto()
    #: Its block was not read in this spelling, because a likelier one fitted.
    UNTRIED = enum.auto()
    NEGATIVE = enum.auto()
    #: An integer that float64 would round.
    LARGE = enum.auto()
    #: An integer that only uint64 holds.
    UNSIGNED = enum.auto()
    #: An integer that does not fit in 64 bits beside the others.
    HUGE = enum.auto()
    FLOAT = enum.auto()
    POINT = enum.auto()
    #: Such as 12e34. Programs write one digit before an exponent.
    LIKE_AN_ID = enum.auto()
    OVERFLOW = enum.auto()


Facts = dict[Fact, Cell]


class Reading(NamedTuple):
    #: `None` if a cell does not fit.
    values: pa.Array | None
    facts: Facts


def first_cell(cells: pa.Array, where: pa.Array) -> Cell | None:
    row = pc.index(where, True).as_py()
    return None if row < 0 else Cell(row, cells[row].as_py())


def misfit(cell: Cell = SOMEWHERE) -> Reading:
    return Reading(None, {Fact.MISFIT: cell})


def try_cast(cells: pa.Array, to: pa.DataType) -> pa.Array | None:
    try:
        # A failing cast is slow, as Arrow words an error for each cell, so a few cells go first.
        cells.slice(0, 32).cast(to)
        return cells.cast(to)
    except pa.ArrowInvalid:
        return None


class Spelling(ABC):
    """Subclasses are frozen dataclasses, so that spellings can be keys."""

    #: If it fits every cell, it does not matter whether a later spelling fits too.
    decisive: bool = True

    @abstractmethod
    def read(self, cells: pa.Array) -> Reading:
        """The cells are trimmed, and null where they are missing."""

    @abstractmethod
    def settle(self, facts: Mapping[Fact, Cell]) -> pa.DataType:
        """The type of a column that fits. It may raise `TextInNumbers`."""

    def refusal(self, cell: Cell) -> DataError:
        return cell.error(
            TextInNumbers,
            "this is text, where a number is needed",
            "If it marks a missing value, list it in na_values=; if it is a number, see decimal= and "
            "thousands=. For a column of text, use ff.Categorical or leave it out.",
        )

    def ambiguity(self, cell: Cell, other: Spelling) -> DataError:
        return cell.error(
            DataError,
            "this mark may separate thousands or decimals",
            'Say which, with thousands="," or decimal="," (or thousands="." or decimal=".").',
        )


@dataclass(frozen=True)
class Booleans(Spelling):
    def read(self, cells: pa.Array) -> Reading:
        lower = pc.ascii_lower(cells)
        true = pc.equal(lower, "true")
        other = first_cell(cells, pc.invert(pc.or_(true, pc.equal(lower, "false"))))
        return misfit(other) if other else Reading(true, {})

    def settle(self, facts: Mapping[Fact, Cell]) -> pa.DataType:
        return pa.bool_()
