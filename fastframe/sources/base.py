"""What every source offers to the rest of the package."""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

import numpy as np
import pyarrow as pa

from fastframe.errors import Place
from fastframe.sources.bounds import Bounds
from fastframe.sources.pieces import TABLE_BYTES, Tables, regrouped
from fastframe.sources.sections import Section, slices

Result = TypeVar("Result")


class Want(enum.Enum):
    """How to read a column. It matters only where the file stores no types."""

    #: Whatever all the cells agree on. Zero-padded digits are text.
    NATURAL = enum.auto()
    #: Numbers (or booleans or times), zero-padded ones too. A word raises `TextInNumbers`.
    NUMBERS = enum.auto()
    #: Each cell as it is written.
    TEXT = enum.auto()


class Retyped(Exception):
    """Later data changed how the tables given so far should have been read. The next scan is final."""


class Source(ABC):
    """A table whose column names are known and whose cells are read on request."""

    #: Unique, in the source's order. A struct appears as its leaves, `parent.child`.
    names: list[str]
    #: False where types are inferred from text, as in a CSV.
    typed: bool = True
    #: True where the rows were given as tuples, so that a batch is a tuple too.
    positional: bool = False
    #: True where the source is one column by nature, such as a series or an array.
    single_column: bool = False
    #: True where `pieces` holds only a little of the source at a time.
    bounded: bool = False
    #: How many blocks of rows `bounds` describes, where it can.
    blocks: int | None = None
    #: Roughly what `pieces` holds by reading ahead on threads of its own.
    ahead_bytes: int = 0

    @abstractmethod
    def read(self, columns: Mapping[str, Want]) -> pa.Table:
        """These columns, named exactly as in `names`, in the order asked. It may be called again.

        No other column is read or converted. The table may be chunked and sliced, and may share the
        source's memory. Array cells are nested lists, or a `fixed_shape_tensor`.
        """

    def scan(self, columns: Mapping[str, Want]) -> Tables:
        """The rows of `read`, for one column or more, in non-empty tables of one schema and a bounded size.

        It raises `Retyped`, after learning from the whole source, if tables that it gave prove wrong.
        """
        given = False
        try:
            for table in regrouped(self.pieces(columns)):
                given = True
                yield table
        except Retyped:
            if given:
                raise
        else:
            return
        yield from regrouped(self.pieces(columns))

    def pieces(self, columns: Mapping[str, Want]) -> Tables:
        """What `scan` is made from: tables of any size, of which none straddles two sections."""
        for section in slices(self.read(columns)):
            yield from section.tables(TABLE_BYTES)

    def sections(self, columns: Mapping[str, Want]) -> list[Section]:
        """The rows of `read`, as non-empty parts. It scans the source unless metadata tells them."""
        return slices(self.read(columns))

    def stored_types(self, columns: Mapping[str, Want]) -> list[pa.DataType] | None:
        """The types that `read` gives, where metadata tells them."""
        return None

    def is_complete(self, name: str) -> bool:
        """True where metadata shows that no cell of the column is null."""
        return False

    def bounds(self, name: str) -> list[Bounds] | None:
        """What metadata says of a column in each block of rows, if `keeping` can leave blocks out."""
        return None

    def keeping(self, blocks: Sequence[bool]) -> Source:
        """The same columns and types, for these blocks alone. Errors still name the original rows."""
        raise NotImplementedError

    def be_one_of(self, files: int) -> None:
        """Hold no more than this many open files together can afford."""
        return

    def hold(self) -> None:
        """Before it is kept for a later read, whose rows must match those that were read so far."""
        return

    def locate(self, row: int | None) -> Place:
        """Where a row of the last read or scan came from; for `None`, the source as a whole."""
        return Place(row=row)

    @abstractmethod
    def describe(self) -> str:
        """One line for `repr`: what this is, and what was detected or skipped in reading it."""

    def view(self, columns: Sequence[str]) -> np.ndarray | None:
        """The source's own memory as an array, where Arrow could not share it and NumPy can.

        The shape is `[rows, ...]` for one column and `[rows, columns]` for several.
        """
        return None


def settled(consume: Callable[[Tables], Result], source: Source, columns: Mapping[str, Want]) -> Result:
    """`consume` of the source's pieces, a second time if the first pass was retyped."""
    try:
        return consume(source.pieces(columns))
    except Retyped:
        pass
    return consume(source.pieces(columns))


def drain(tables: Iterable[object]) -> bool:
    """Finish a pass for what it learns. False if it was retyped."""
    try:
        for _ in tables:
            pass
    except Retyped:
        return False
    return True
