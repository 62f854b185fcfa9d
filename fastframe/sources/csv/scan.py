"""Where the quoted cells, padding and rows of some whole lines are, found with array operations.

Quotes follow pyarrow's parser: one opens a cell only at the cell's start, and two inside it stand for one.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastframe import kernels
from fastframe.sources.csv.options import WHITESPACE
from fastframe.sources.csv.text import CR, LF, Position, as_array, count_lines, mark_line_ends

SPACE, TAB, ZERO = b" \t0"
#: Stands in for a separator that is not one byte, and for none at all.
UNIT_SEPARATOR = "\x1f"
_NOWHERE = np.empty(0, np.intp)
_TAIL_BYTES = 1 << 16


@dataclass(frozen=True)
class Dialect:
    sep: str
    #: Empty where quotes are ordinary characters.
    quote: str = '"'
    #: Whether a quote inside a cell is written `\"`, as Spark does.
    backslash: bool = False

    @cached_property
    def delimiter(self) -> str:
        """The one byte that separates the cells of a `Block.trimmed()`."""
        if self.sep == WHITESPACE:
            return " "
        return self.sep if len(self.sep.encode()) == 1 else UNIT_SEPARATOR

    @cached_property
    def is_edge(self) -> np.ndarray:
        """For each byte value, whether it ends a cell."""
        table = np.zeros(256, bool)
        table[[LF, CR, ord(self.delimiter)]] = True
        table[TAB] |= self.sep == WHITESPACE
        return table

    def respell(self, data: bytes) -> bytes:
        """Rewrite what pyarrow has no option for."""
        if self.sep not in (self.delimiter, WHITESPACE):
            data = data.replace(self.sep.encode(), UNIT_SEPARATOR.encode())
        if self.backslash:
            data = b"\\\\".join(part.replace(b'\\"', b'""') for part in data.split(b"\\\\"))
        return data


@dataclass(frozen=True)
class Rows:
    """For each row of a block: its bytes, with the line end, its first line and its number of cells."""

    starts: np.ndarray
    stops: np.ndarray
    lines: np.ndarray
    widths: np.ndarray
    #: The bytes that are neither separators nor the line end.
    content: np.ndarray


@dataclass(frozen=True)
class Block:
    """Whole lines, starting at a row's start."""

    data: bytes
    line: int
    dialect: Dialect
    #: `opens` and `closes`. `None` where the quoted lines are tidy, so that they are seldom needed.
    listed: tuple[np.ndarray, np.ndarray] | None
    #: Where the next row starts in the file, if reading can begin there.
    end: Position | None = None

    @classmethod
    def scan(cls, data: bytes, line: int, dialect: Dialect) -> Block:
        if not dialect.quote or dialect.quote.encode() not in data:
            return cls(data, line, dialect, (_NOWHERE, _NOWHERE))
        marks = ord(dialect.delimiter), ord(dialect.quote)
        if dialect.sep != WHITESPACE and kernels.load().is_tidy(as_array(data), *marks):
            return cls(data, line, dialect, None)
        return cls(data, line, dialect, _quoted_cells(data, dialect))

    @cached_property
    def _cells(self) -> tuple[np.ndarray, np.ndarray]:
        return self.listed or _quoted_cells(self.data, self.dialect)

    @property
    def opens(self) -> np.ndarray:
        """Each quoted cell is `data[open:close]`."""
        return self._cells[0]

    @property
    def closes(self) -> np.ndarray:
        """A last cell that never closes has no entry."""
        return self._cells[1]

    @property
    def has_quotes(self) -> bool:
        return self.listed is None or len(self.opens) > 0

    @property
    def ends_in_quote(self) -> bool:
        return self.listed is not None and len(self.opens) > len(self.closes)

    def line_count(self) -> int:
        return self.end.line - self.line if self.end else count_lines(self.data)

    def stray_quote(self) -> int | None:
        """Where the first cell starts whose closing quote is followed by more text."""
        if self.listed is None:
            return None
        proper = _meets_edge(as_array(self.data), self.closes, 1, self.dialect)
        return None if proper.all() else int(self.opens[proper.argmin()])

    def unquoted(self, positions: np.ndarray) -> np.ndarray:
        """Those of the positions that lie outside every quoted cell."""
        if not len(self.opens):
            return positions
        latest_close = np.concatenate([[0], self.closes, [len(self.data) + 1]])
        return positions[latest_close.take(self.opens.searchsorted(positions)) <= positions]

    def head(self, size: int, end: Position | None) -> Block:
        listed = self.listed
        if listed is not None:
            cells = self.opens.searchsorted(size)
            listed = self.opens[:cells], self.closes[:cells]
        return Block(self.data[:size], self.line, self.dialect, listed, end)

    def tail(self, rows: int) -> Block:
        """The last rows. Where it can, it looks for them only near the end."""
        data = self.data
        start = data.rfind(b"\n", 0, max(len(data) - _TAIL_BYTES, 0)) + 1
        # Among tidy lines, an even number of quotes follows the start of a row.
        is_row = not self.has_quotes or (
            self.listed is None and data.count(self.dialect.quote.encode(), start) % 2 == 0
        )
        last = self._from(start) if start and is_row else self
        if len(stops := last.row_stops()) <= rows and last is not self:
            last, stops = self, self.row_stops()
        return last._from(int(stops[:-rows].max(initial=0)))

    def _from(self, start: int) -> Block:
        return Block.scan(self.data[start:], self.line + count_lines(self.data[:start]), self.dialect)

    def row_stops(self) -> np.ndarray:
        return self.unquoted(np.flatnonzero(mark_line_ends(self.data))) + 1

    def separators(self) -> np.ndarray:
        return self.unquoted(np.flatnonzero(as_array(self.data) == ord(self.dialect.delimiter)))

    def rows(self) -> Rows:
        array = as_array(self.data)
        line_ends = np.flatnonzero(mark_line_ends(self.data))
        stops = self.unquoted(line_ends) + 1
        sizes = np.diff(stops, prepend=0)
        separators = np.diff(self.separators().searchsorted(stops), prepend=0)
        crlf = (sizes > 1) & (array[stops - 1] == LF) & (array[np.maximum(stops - 2, 0)] == CR)
        starts = stops - sizes
        lines = self.line + line_ends.searchsorted(starts)
        return Rows(starts, stops, lines, separators + 1, sizes - 1 - crlf - separators)

    def _edges(self) -> np.ndarray:
        """True at each separator and line end, quoted or not."""
        array = as_array(self.data)
        edges = array == ord(self.dialect.delimiter)
        for line_end in (LF, CR):
            if line_end in self.data:
                edges |= array == line_end
        return edges

    def leading_zeros(self) -> np.ndarray:
        """Where a cell starts with 0 and then a digit or a letter, and maybe some other places."""
        array = as_array(self.data)
        starts = self._edges()
        if self.has_quotes:
            starts |= array == ord(self.dialect.quote)
        found = array[:-1] == ZERO
        found[1:] &= starts[:-2]
        found &= array[1:] >= ZERO
        return np.flatnonzero(found)

    def trimmed(self) -> Block:
        """Without the spaces around cells, and with one space between aligned columns."""
        if self.dialect.sep == WHITESPACE:
            return self._unaligned()
        if self.listed is None or self.dialect.sep == " " or b" " not in self.data:
            return self
        array = as_array(self.data)
        spaces = array == SPACE
        edges = self._edges()
        padding = edges[:-2] | edges[2:]
        padding &= spaces[1:-1]
        if not spaces[0] and not len(self.unquoted(np.flatnonzero(padding) + 1)):
            return self
        positions = self.unquoted(np.flatnonzero(spaces))
        starts, stops = _runs(positions)
        return self._without(array, positions[np.repeat(edges[starts - 1] | edges[stops], stops - starts)])

    def _unaligned(self) -> Block:
        array = as_array(self.data).copy()
        positions = self.unquoted(np.flatnonzero((array == SPACE) | (array == TAB)))
        if not len(positions):
            return self
        array[positions] = SPACE
        starts, stops = _runs(positions)
        between_cells = ~(self.dialect.is_edge[array[starts - 1]] | self.dialect.is_edge[array[stops]])
        return self._without(array, np.delete(positions, (np.cumsum(stops - starts) - 1)[between_cells]))

    def _without(self, array: np.ndarray, positions: np.ndarray) -> Block:
        opens, closes = (ends - positions.searchsorted(ends) for ends in (self.opens, self.closes))
        return Block(
            np.delete(array, positions).tobytes(), self.line, self.dialect, (opens, closes), self.end
        )


def _quoted_cells(data: bytes, dialect: Dialect) -> tuple[np.ndarray, np.ndarray]:
    array = as_array(data)
    quotes = np.flatnonzero(array == ord(dialect.quote))
    # Most often they simply come in pairs around cells, which is much quicker to confirm.
    opens, closes = quotes[::2].copy(), quotes[1::2] + 1
    doubled = np.flatnonzero(opens[1:] == closes[: len(opens) - 1])
    if len(doubled):
        opens, closes = np.delete(opens, doubled + 1), np.delete(closes, doubled)
    if dialect.is_edge.take(array.take(opens - 1)).all():
        return opens, closes
    starts, stops = _runs(quotes)
    odd = ((stops - starts) & 1).astype(bool)
    at_cell_start = _meets_edge(array, starts - 1, -1, dialect)
    # An even run of quotes changes nothing. An odd one at a cell's start flips the state, and an odd
    # one elsewhere always leaves us outside: it either closes a cell or is an ordinary character.
    flips = np.cumsum(odd & at_cell_start)
    inside_after = ((flips - np.maximum.accumulate(flips * (odd & ~at_cell_start))) & 1).astype(bool)
    inside_before = np.concatenate([[False], inside_after[:-1]])
    opening = at_cell_start & ~inside_before
    return starts[opening], stops[(inside_before | opening) & ~inside_after]


def _runs(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The starts and stops of the runs of consecutive positions."""
    breaks = np.flatnonzero(np.diff(positions) != 1)
    return positions[np.concatenate([[0], breaks + 1])], positions[np.concatenate([breaks, [-1]])] + 1


def _meets_edge(array: np.ndarray, positions: np.ndarray, step: int, dialect: Dialect) -> np.ndarray:
    """Whether only spaces lie between each position and a cell's edge. Position -1 is a line end."""
    found = array.take(positions)
    if dialect.delimiter != " ":
        padded = np.flatnonzero(found == SPACE)
        found[padded] = array[positions[padded] + step]
        padded = padded[found[padded] == SPACE]
        if len(padded):
            solid = np.flatnonzero(array != SPACE)
            found[padded] = array[solid[solid.searchsorted(positions[padded]) - (step < 0)]]
    return dialect.is_edge.take(found)
