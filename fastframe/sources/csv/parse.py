"""Blocks to Arrow tables, with pyarrow's parser."""

from __future__ import annotations

import functools
import re
from codecs import BOM_UTF8
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from fastframe import compute as pc
from fastframe.errors import DataError
from fastframe.sources.csv.cells import MISSING_MARKS
from fastframe.sources.csv.layout import Layout
from fastframe.sources.csv.plain import Cells, read_plain
from fastframe.sources.csv.scan import Block, Dialect, Rows
from fastframe.sources.csv.spelling import Facts
from fastframe.sources.csv.text import Text, as_array

_STRING, _INT64 = pa.string(), pa.int64()
_MANY_COLUMNS = 256


@dataclass(frozen=True)
class Screened:
    """A block's rows, less those that are empty or bad."""

    data: bytes
    #: The line on which each remaining row starts.
    lines: np.ndarray
    bad_lines: list[int]
    empty_rows: int


def screen(block: Block, text: Text, layout: Layout) -> Screened:
    """A row with the wrong number of cells raises, unless `on_bad_lines` lets it go."""
    rows = block.rows()
    empty = rows.content == 0
    misfit = rows.widths != layout.width
    misfit[repeats := _header_rows(block, rows, layout)] = True
    bad = misfit & ~empty
    if bad.any() and text.options.on_bad_lines == "error":
        row = bad.argmax()
        problem = f"the number of cells is {rows.widths[row]} in this row, but {layout.width} in the first"
        raise DataError(
            "this row repeats the header, as if files were joined" if row in repeats else problem,
            place=text.place(int(rows.lines[row])),
            value=block.data[rows.starts[row] : rows.stops[row]].decode().rstrip("\r\n"),
            remedy='Mend the row, or pass on_bad_lines="skip" to leave out such rows. If the table itself is '
            "misread, pass sep=, quotechar= or skiprows=.",
        )
    dropped = misfit if layout.keeps_empty_rows else misfit | empty
    data = block.data
    if dropped.any():
        data = as_array(data)[np.repeat(~dropped, rows.stops - rows.starts)].tobytes()
    spacers = np.count_nonzero(dropped & empty & (rows.widths > 1))
    return Screened(data, rows.lines[~dropped], rows.lines[bad].tolist(), int(spacers))


def _header_rows(block: Block, rows: Rows, layout: Layout) -> list[int]:
    header, data = layout.header_text, block.data
    if not header or header not in data:
        return []
    # Each of the files may have had a byte-order mark, and a line end has one byte or two.
    alike = np.flatnonzero(np.isin(rows.stops - rows.starts - len(header), (1, 2, 4, 5))).tolist()
    texts = (data[rows.starts[row] : rows.stops[row]].rstrip(b"\r\n") for row in alike)
    return [row for row, text in zip(alike, texts, strict=True) if text.removeprefix(BOM_UTF8) == header]


@dataclass(frozen=True)
class Parsed:
    #: The asked columns in order, each as its expected type or as text.
    columns: list[pa.Array]
    bad_lines: list[int] = field(default_factory=list)
    empty_rows: int = 0
    #: By position, where they are known already.
    facts: Mapping[int, Facts | None] = field(default_factory=dict)

    @property
    def rows(self) -> int:
        return len(self.columns[0])


class Parser:
    """Parses blocks, on any thread. It converts numbers itself only where that cannot change a value."""

    def __init__(
        self, text: Text, layout: Layout, types: Mapping[int, pa.DataType], may_be_codes: set[int]
    ) -> None:
        """`types` has the expected type at each position to read. Zero-padding matters in `may_be_codes`."""
        self._text, self._layout = text, layout
        self._types, self._may_be_codes = dict(types), may_be_codes
        self._spare = dict.fromkeys(layout.spare_positions, _STRING)
        self._point = "," if layout.decimal == "," else "."

    def expect(self, position: int, kind: pa.DataType) -> None:
        self._types[position] = kind

    def __call__(self, block: Block) -> Parsed:
        block = block.trimmed()
        plain = read_plain(block, self._layout.width, self._point, self._types | self._spare)
        try:
            cells, facts = plain or (self._parse(block.data, self._safe_types(block)), {})
            if not self._may_have_empty_rows(cells) and not self._may_have_header(cells, block):
                return Parsed(self._columns(cells, block), facts=facts)
        except pa.ArrowInvalid:
            cells = None
        rows = screen(block, self._text, self._layout)
        if cells is None or len(next(iter(cells.values()))) != len(rows.lines):
            types = self._safe_types(Block.scan(rows.data, 0, block.dialect))
            cells = self._parse_or_keep_text(rows.data, types)
        return Parsed(self._columns(cells, block), rows.bad_lines, rows.empty_rows)

    def _safe_types(self, block: Block) -> dict[int, pa.DataType]:
        """Arrow would read 0x1F and 007 as integers, so columns that may have those stay text for now.

        The answer holds only if every row has the right number of cells, which the parser then checks.
        """
        types = dict(self._types)
        integers = {position for position, kind in types.items() if kind == _INT64}
        codes = {position for position in self._may_be_codes if types[position] != _STRING}
        if not codes and not (integers and (b"x" in block.data or b"X" in block.data)):
            return types
        zeros = block.leading_zeros()
        following = as_array(block.data)[zeros + 1]
        for positions, found in (
            (integers, zeros[following | 0x20 == ord("x")]),
            (codes, zeros[following <= ord("9")]),
        ):
            if positions and len(found):
                types |= dict.fromkeys(positions & self._positions_at(block, found), _STRING)
        return types

    def _positions_at(self, block: Block, places: np.ndarray) -> set[int]:
        """The columns where these bytes may lie: counting separators cannot tell the last from the first."""
        last = self._layout.width - 1
        positions = np.unique(block.separators().searchsorted(places) % max(last, 1)).tolist()
        return {*positions, *[last] * (0 in positions)}

    def _may_have_empty_rows(self, cells: Cells) -> bool:
        return not self._layout.keeps_empty_rows and all(map(_has_gaps, cells.values()))

    def _may_have_header(self, cells: Cells, block: Block) -> bool:
        """A column that parsed as numbers spares the search, unless its name is a number too."""
        header = self._layout.header_text
        worded = (cells[at] for at in self._layout.worded_positions if at in cells)
        return bool(header and all(column.type == _STRING for column in worded) and header in block.data)

    def _parse_or_keep_text(self, data: bytes, types: dict[int, pa.DataType]) -> Cells:
        try:
            return self._parse(data, types)
        except pa.ArrowInvalid as error:
            # Later blocks then need no second attempt for this column. Only speed depends on the wording.
            if (failed := re.search(r"column #(\d+)", str(error))) and int(failed[1]) in types:
                self._types[int(failed[1])] = _STRING
            return self._parse(data, dict.fromkeys(types, _STRING))

    def _parse(self, data: bytes, types: dict[int, pa.DataType]) -> Cells:
        return read_by_arrow(data, self._layout.dialect, self._layout.width, self._point, types | self._spare)

    def _columns(self, cells: Cells, block: Block) -> list[pa.Array]:
        for position in self._spare:
            filled = np.flatnonzero(pc.binary_length(cells[position]).to_numpy())
            if len(filled):
                raise DataError(
                    f"cell {position + 1} has a value, but no name and no value in the first rows",
                    place=self._text.place(int(screen(block, self._text, self._layout).lines[filled[0]])),
                    value=cells[position][filled[0]].as_py(),
                    remedy="Name every column with names=[...], and header=0 if the file has a header.",
                )
        return list(cells.values())[: len(self._types)]


def read_by_arrow(
    data: bytes, dialect: Dialect, width: int, point: str, types: Mapping[int, pa.DataType]
) -> Cells:
    if not data:
        return {position: pa.array([], kind) for position, kind in types.items()}
    named = {str(position): kind for position, kind in types.items()}
    # Arrow drops a byte-order mark at the start of what it is given, though here that is data.
    table = arrow_csv.read_csv(
        pa.BufferReader(BOM_UTF8 + data if data.startswith(BOM_UTF8) else data),
        arrow_csv.ReadOptions(
            use_threads=False, block_size=len(data) + 4, column_names=list(map(str, range(width)))
        ),
        arrow_csv.ParseOptions(
            delimiter=dialect.delimiter,
            quote_char=dialect.quote or False,
            newlines_in_values=True,
            ignore_empty_lines=width > 1,
        ),
        arrow_csv.ConvertOptions(
            check_utf8=False,
            column_types=named,
            include_columns=list(named),
            null_values=_marks_in(data) if len(types) > _MANY_COLUMNS else MISSING_MARKS,
            decimal_point=point,
        ),
    )
    return {
        position: column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        for position, column in zip(types, table.columns, strict=True)
    }


def _marks_in(data: bytes) -> list[str]:
    """The marks whose characters occur. pyarrow builds 15 KB of tables a column for the full list."""
    occurs = functools.cache(data.__contains__)
    return [mark for mark in MISSING_MARKS if all(map(occurs, mark.encode()))]


def _has_gaps(column: pa.Array) -> bool:
    if column.type == pa.string():
        return pc.min(pc.binary_length(column)).as_py() == 0
    return column.null_count > 0
