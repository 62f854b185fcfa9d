"""What every source offers to the rest of the package."""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from fastframe.errors import Place


class Want(enum.Enum):
    """How to read a column. It matters only where the file stores no types."""

    #: Whatever all the cells agree on. Zero-padded digits are text.
    NATURAL = enum.auto()
    #: Numbers (or booleans or times), zero-padded ones too. A word raises `TextInNumbers`.
    NUMBERS = enum.auto()
    #: Each cell as it is written.
    TEXT = enum.auto()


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

    @abstractmethod
    def read(self, columns: Mapping[str, Want]) -> pa.Table:
        """These columns, named exactly as in `names`, in the order asked. It may be called again.

        No other column is read or converted. The table may be chunked and sliced, and may share the
        source's memory. Array cells are nested lists, or a `fixed_shape_tensor`.
        """

    def locate(self, row: int | None) -> Place:
        """Where a row of the last table read came from; for `None`, the source as a whole."""
        return Place(row=row)

    @abstractmethod
    def describe(self) -> str:
        """One line for `repr`: what this is, and what was detected or skipped in reading it."""

    def view(self, columns: Sequence[str]) -> np.ndarray | None:
        """The source's own memory as an array, where Arrow could not share it and NumPy can.

        The shape is `[rows, ...]` for one column and `[rows, columns]` for several.
        """
        return None
