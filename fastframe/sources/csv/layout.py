"""Everything about a file's shape that is settled before its rows are read."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from fastframe.errors import DataError, show
from fastframe.sources.csv.cells import Kind, kind_of, present
from fastframe.sources.csv.dialect import Row, take_sample
from fastframe.sources.csv.header import find_header
from fastframe.sources.csv.numbers import find_decimal
from fastframe.sources.csv.options import WHITESPACE
from fastframe.sources.csv.scan import UNIT_SEPARATOR, Dialect
from fastframe.sources.csv.text import Text


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    #: The number of cells in every row.
    width: int
    #: Each column's place in a row. A saved index and the cells after a trailing separator have no column.
    positions: dict[str, int]
    header_line: int | None
    #: The header as a trimmed block has it, where it is words that no row of data would repeat.
    header_text: bytes | None
    #: Where the header has words, among its first cells.
    worded_positions: list[int]
    first_line: int
    #: The first values at each position, joined so that thousands of open files take little memory.
    sample: Sequence[str]
    #: The decimal mark that the options or the sample show, if they show one.
    decimal: str | None
    #: Whether an empty row between others is a row of gaps, and not mere spacing.
    keeps_empty_rows: bool

    @property
    def spare_positions(self) -> range:
        """The cells after a trailing separator."""
        return range(next(reversed(self.positions.values())) + 1, self.width)

    def first_cells(self, position: int) -> list[str]:
        return self.sample[position].split("\0") if self.sample[position] else []

    def describe(self, text: Text) -> list[str]:
        sep, quote = self.dialect.sep, self.dialect.quote
        facts = [{WHITESPACE: "aligned columns", UNIT_SEPARATOR: "one column"}.get(sep, f"sep={show(sep)}")]
        if quote != '"':
            facts.append(f"quotechar={show(quote)}" if quote else "no quoting")
        if self.dialect.backslash:
            facts.append("quotes escaped by backslash")
        if self.header_line is None:
            start = f", data from line {text.place(self.first_line).line}" if self.first_line else ""
            facts.append(f"no header{start}")
        else:
            facts.append(f"header on line {text.place(self.header_line).line}")
        if 0 not in self.positions.values():
            facts.append("saved index left out")
        if self.decimal not in (None, "."):
            facts.append(f"decimal={show(self.decimal)}")
        if text.options.encoding != "utf-8":
            facts.append(f"encoding={show(text.options.encoding)}")
        return facts


def detect_layout(text: Text) -> Layout:
    options = text.options
    sample = take_sample(text)
    header, rows, rule = find_header(sample, text)
    if header:
        names, first_line = _names_over(header, rows), sample.line_after(rule or header)
    else:
        width = len(rows[0].cells) if rows else len(options.names or [""])
        names, first_line = [""] * width, rows[0].line if rows else sample.block.line
        if width == 1 and all(row.line >= first_line for row in sample.rows):
            first_line = sample.block.line  # Blank lines above the first value are gaps too.
    width = len(names)
    columns = list(zip(*(row.cells for row in rows if len(row.cells) == width), strict=True)) or [()] * width

    stop = width
    while stop > max(len(options.names or ()), 1) and not names[stop - 1] and not any(columns[stop - 1]):
        stop -= 1
    start = 0
    while header and start < stop - 1 and _is_index_name(names[start], start):
        start += 1
    if options.names:
        start = 0 if len(options.names) == stop else start
        if len(options.names) != stop - start:
            raise DataError(
                f"names= has {len(options.names)} names, but the rows have {stop} cells",
                place=text.place((header or rows[0]).line),
                remedy="Give one name for each column, or pass sep= or skiprows= if the rows are misread.",
            )
        labels = options.names
    elif header:
        labels = _unique([name or f"Unnamed: {at}" for at, name in enumerate(names)][start:stop])
    else:
        labels = [str(at) for at in range(stop)]

    worded = [at for at, name in enumerate(names[:64]) if kind_of(name) is Kind.TEXT]
    return Layout(
        dialect=sample.dialect,
        width=width,
        positions=dict(zip(labels, range(start, stop), strict=True)),
        header_line=header.line if header else None,
        header_text=sample.text_of(header) if header and len(worded) > 1 else None,
        worded_positions=worded,
        first_line=first_line,
        sample=["\0".join(present(map(str.strip, column))[:100]) for column in columns],
        decimal=options.decimal or find_decimal(columns, options.thousands),
        keeps_empty_rows=width == 1 or any("" in column for column in columns[start:stop]),
    )


def _names_over(header: Row, rows: list[Row]) -> list[str]:
    """The header's cells, lined up with the rows'."""
    names = [" ".join(cell.splitlines()).strip() for cell in header.cells]
    widths = {len(row.cells) for row in rows}
    if len(widths) != 1:
        return names
    (width,) = widths
    if width < len(names):
        return names if any(names[width:]) else names[:width]
    if not any(any(row.cells[len(names) :]) for row in rows):
        return names + [""] * (width - len(names))
    # R writes no name for its row labels, which are distinct. Stray separators seldom leave that pattern.
    labels = [row.cells[0] for row in rows]
    counted = labels == [str(number + 1) for number in range(len(rows))]
    named = len(set(labels)) == len(labels) and not any(label[:1].isdigit() for label in labels)
    return ["", *names] if width == len(names) + 1 > 2 and len(rows) > 1 and (counted or named) else names


def _is_index_name(name: str, position: int) -> bool:
    """pandas writes no name for its index, and "Unnamed: 0" for one that it once read as a column."""
    return (position == 0 and not name) or re.fullmatch(r"Unnamed: 0(\.\d+)*", name) is not None


def _unique(names: list[str]) -> list[str]:
    """Repeats become `a.1`, `a.2` and so on."""
    taken = set(names)
    repeats: dict[str, int] = {}
    unique = []
    for name in names:
        label = name
        while name in repeats and label in taken:
            repeats[name] += 1
            label = f"{name}.{repeats[name]}"
        repeats.setdefault(name, 0)
        taken.add(label)
        unique.append(label)
    return unique
