"""The separator and the quoting of a file, chosen by how well they fit its first rows."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from fastframe.errors import DataError, Place
from fastframe.sources.csv.cells import Kind, is_value, kind_of, usual_kind
from fastframe.sources.csv.options import WHITESPACE, Options
from fastframe.sources.csv.scan import UNIT_SEPARATOR, Block, Dialect, Rows
from fastframe.sources.csv.text import Text, as_array, count_lines
from fastframe.sources.limits import MAX_COLUMNS

_SAMPLE_BYTES = 32 << 10
_SAMPLE_ROWS = 1000
_SEPARATORS = (",", "\t", ";", "|", "::", "\x01")
#: These are common inside cells, so they count only between names over values.
_RARE_SEPARATORS = ("~", "^", ":")


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith(("#", "```"))


@dataclass(frozen=True)
class Sample:
    """The start of a file, as one dialect reads it."""

    block: Block
    #: Whether this is the whole file.
    complete: bool

    @property
    def dialect(self) -> Dialect:
        return self.block.dialect

    @cached_property
    def _bounds(self) -> Rows:
        return self.block.rows()

    @cached_property
    def rows(self) -> list[Row]:
        """The rows that hold anything."""
        return [row for row in split_rows(self.block, self._bounds, _SAMPLE_ROWS) if any(row.cells)]

    def line_after(self, row: Row) -> int:
        later = self._bounds.lines[self._bounds.lines > row.line]
        if len(later):
            return int(later[0])
        return self.block.line + count_lines(self.block.data[: self._bounds.stops[-1]])

    def line_wider_than(self, width: int) -> int | None:
        """The first such line, if it is no lone one: a long text may have as many spaces."""
        wide = self._bounds.widths > width
        is_table = self.dialect.sep != WHITESPACE or len(set(self._bounds.widths[wide].tolist())) < wide.sum()
        return int(self._bounds.lines[wide.argmax()]) if wide.any() and is_table else None

    def text_of(self, row: Row) -> bytes:
        at = self._bounds.lines.searchsorted(row.line)
        return self.block.data[self._bounds.starts[at] : self._bounds.stops[at]].rstrip(b"\r\n")

    @cached_property
    def _widths(self) -> list[int]:
        return [len(row.cells) for row in self.rows if not row.is_comment] or [
            len(row.cells) for row in self.rows
        ]

    @cached_property
    def width(self) -> int:
        """The commonest number of cells, of the rows that have several."""
        counts = Counter(width for width in self._widths if width > 1)
        return max(counts, key=counts.__getitem__, default=1)

    @cached_property
    def agreement(self) -> float:
        """The share of rows that have `width` cells."""
        return self._widths.count(self.width) / max(len(self._widths), 1)

    @property
    def _last_cells(self) -> list[str]:
        return [cell for row in self.rows[-5:] for cell in row.cells[:50]]

    @property
    def value_share(self) -> float:
        return sum(map(is_value, self._last_cells)) / len(self._last_cells)

    @property
    def is_table(self) -> bool:
        """Whether the separator makes columns, and is not just a character in a column of text."""
        if self.width == 1:
            return False
        if self.dialect.sep == WHITESPACE:
            has_numbers = Kind.NUMBER in map(kind_of, self._last_cells)
            return has_numbers and self.agreement > 0.5 and (self._widths[0] == self.width or self._has_names)
        if self._widths[0] > 1 or self.agreement > 0.5:
            return True
        # A short table below many lines of notes.
        return self._widths[-2:] == [self.width] * 2 and self.value_share > 0

    @property
    def has_names_over_values(self) -> bool:
        if self.width == 1 or self.agreement < 1 or len(self.rows) < 2:
            return False
        names, *below = (row.cells for row in self.rows[:20])
        has_values = [any(map(is_value, cells)) for cells in below]
        return (
            all(has_values) and all(kind_of(name) is Kind.TEXT for name in names) and names[0] != below[0][0]
        )

    @property
    def _has_names(self) -> bool:
        """Whether names head columns of values, below a title or beside row labels."""
        first = next(row for row in self.rows if len(row.cells) >= self.width - 1)
        return self.width > 2 and self.value_share > 0.5 and not any(map(is_value, first.cells))


def split_rows(block: Block, bounds: Rows, limit: int) -> list[Row]:
    """The cells of the first rows of a trimmed block."""
    quote = block.dialect.quote
    marked = as_array(block.data).copy()
    # UTF-8 never has this byte, so it tells separators from the same character inside quotes.
    marked[block.separators()] = 0xFF
    data = marked.tobytes()
    rows = []
    for line, start, stop in zip(bounds.lines[:limit].tolist(), bounds.starts, bounds.stops, strict=False):
        row = data[start:stop].rstrip(b"\r\n").decode(errors="surrogateescape")
        cells = row.split("\udcff")
        if quote and quote in row:
            cells = [cell[1:-1].replace(quote * 2, quote) if cell[:1] == quote else cell for cell in cells]
        rows.append(Row(line, cells))
    return rows


def take_sample(text: Text) -> Sample:
    data, complete = _read_start(text)
    if b"\0" in data[:2]:
        raise text.not_text(0)
    options, line = text.options, 0
    if declared := re.match(rb'"?sep=([!#-~\t])"?[,;\t]*(\r\n|\r|\n)', data, re.IGNORECASE):
        data, line = data[declared.end() :], 1
    sep = options.sep or (declared[1].decode() if declared else None)

    def read_with(sep: str) -> Sample:
        sample = _with_best_quoting(data, line, complete, sep, options)
        if len(data) > MAX_COLUMNS and (too_wide := sample.line_wider_than(MAX_COLUMNS)) is not None:
            problem = f"the table is wider than the limit of {MAX_COLUMNS:,} columns"
            raise DataError(
                problem, place=text.place(too_wide), remedy="Store wide rows as lists in Parquet."
            )
        return sample

    sample = read_with(sep) if sep else _with_best_separator(data, read_with, options)
    if not sample.rows and not sample.block.ends_in_quote and not options.names:
        raise DataError(
            "the file is empty" if complete else "the file starts with nothing but empty lines",
            place=Place(text.file.name),
            remedy="A table needs at least a header: check the export, and skiprows= if you passed it.",
        )
    return sample


def _read_start(text: Text) -> tuple[bytes, bool]:
    """Enough lines to judge by, even if they are long, and whether they are the whole file."""
    chunks: list[bytes] = []
    size = 0
    header = text.options.header if text.options.header not in ("infer", None) else 0
    for line, chunk, *_ in text.chunks(_SAMPLE_BYTES):
        if size >= _SAMPLE_BYTES // 2 and line >= header + (20 if size < 32 * _SAMPLE_BYTES else 3):
            return b"".join(chunks), False
        chunks.append(chunk)
        size += len(chunk)
    return b"".join(chunks), True


def _with_best_separator(data: bytes, read_with: Callable[[str], Sample], options: Options) -> Sample:
    commas_in_numbers = "," in (options.decimal, options.thousands)
    samples = [read_with(sep) for sep in _SEPARATORS if sep.encode() in data]
    tables = [sample for sample in samples if sample.is_table]
    if commas_in_numbers and tables and tables[0].dialect.sep == "," and len(tables[0].rows[0].cells) == 1:
        del tables[0]
    only_tabs = all(sample.dialect.sep == "\t" for sample in tables)
    if (b" " in data and not tables) or (only_tabs and (b"  " in data or b"\t\t" in data)):
        aligned = read_with(WHITESPACE)
        # Where every row has the same tabs, two in a row enclose an empty cell.
        loses_cells = tables and tables[0].agreement == 1 and aligned.width <= tables[0].width
        if aligned.is_table and (not tables or aligned.agreement == 1) and not loses_cells:
            tables.append(aligned)
    if not tables:
        rare = (read_with(sep) for sep in _RARE_SEPARATORS if sep.encode() in data)
        tables = [sample for sample in rare if sample.has_names_over_values]
    if len(tables) == 1:
        return tables[0]
    if tables:
        return max(tables, key=lambda sample: (sample.agreement, sample.value_share))
    # One column. A comma belongs to a line of text, but among numbers it is more likely a fault.
    lines = read_with(UNIT_SEPARATOR)
    is_text = usual_kind(row.cells[0] for row in lines.rows[1:]) is Kind.TEXT
    return lines if is_text or commas_in_numbers else read_with(",")


def _with_best_quoting(data: bytes, line: int, complete: bool, sep: str, options: Options) -> Sample:
    def read_as(dialect: Dialect) -> Sample:
        return Sample(Block.scan(dialect.respell(data), line, dialect).trimmed(), complete)

    def is_sound(sample: Sample) -> bool:
        return sample.block.stray_quote() is None and not (complete and sample.block.ends_in_quote)

    bare = Dialect(sep, quote="")
    if options.quoting == csv.QUOTE_NONE or (sep != WHITESPACE and len(sep) > 1):
        return read_as(bare)
    usual = read_as(Dialect(sep, options.quotechar or '"'))
    if options.quotechar or options.quoting is not None:
        return usual
    if not usual.block.has_quotes and b"'" in data:
        single = read_as(Dialect(sep, "'"))
        if 2 * len(single.block.opens) > len(usual.rows) and is_sound(single):
            return single
    if is_sound(usual):
        return usual
    if b'\\"' in data and is_sound(escaped := read_as(replace(usual.dialect, backslash=True))):
        return escaped
    # Writers of commas and semicolons quote, so there a bad quote is damage, which reading will report.
    # So is a last quote left open after others that closed.
    truncated = usual.block.stray_quote() is None and len(usual.block.closes) > 0
    return usual if sep in ",;" or truncated else read_as(bare)
