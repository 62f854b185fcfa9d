"""A column's cells in the type that all of them agree on."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from fastframe.errors import TextInNumbers
from fastframe.sources.base import Want
from fastframe.sources.csv.cells import MISSING_MARKS, Kind, kind_of, present
from fastframe.sources.csv.dates import fits_format, read_dates, read_formatted
from fastframe.sources.csv.layout import Layout
from fastframe.sources.csv.numbers import first_cell, is_large, not_a_number, plain_numbers, read_numbers
from fastframe.sources.csv.options import Options

_INTEGERS = re.compile(r"[-\d]+")
_FLOATS = {mark: re.compile(rf"[-+\deE]*\{mark}[-+\deE{mark}]*") for mark in ".,"}


@dataclass(frozen=True)
class Column:
    """`from_text` defines the result. `expected_type` and `from_parsed` are a short cut to the same one."""

    name: str
    want: Want
    layout: Layout
    options: Options

    @property
    def position(self) -> int:
        return self.layout.positions[self.name]

    def expected_type(self) -> pa.DataType:
        """The type for the parser to try: a number's where the sample has only plain numbers, else text."""
        cells = present(self.layout.sample[self.position][:100])
        if self.want is Want.TEXT or not cells or self.options.na_values_of(self.name):
            return pa.string()
        if self._date_format(cells[0]):
            return pa.string()
        joined = "".join(cells)
        if _INTEGERS.fullmatch(joined):
            return pa.int64()
        floats = _FLOATS.get(self._usual_decimal or "")
        return pa.float64() if floats and floats.fullmatch(joined) else pa.string()

    @property
    def _usual_decimal(self) -> str | None:
        """Semicolons hint at a decimal comma, so with them 1.234 needs evidence. Elsewhere it does not."""
        return self.layout.decimal or (None if self.layout.dialect.sep == ";" else ".")

    def from_parsed(self, chunks: list[pa.Array]) -> pa.ChunkedArray | None:
        """The column from chunks of numbers and of text, or `None` if all its text must be seen."""
        texts = [chunk for chunk in chunks if chunk.type == pa.string()]
        if len(texts) == len(chunks):
            return self.from_text(pa.chunked_array(texts, pa.string()))
        if texts:
            rest = _without(pa.chunked_array(texts), MISSING_MARKS)
            converted = plain_numbers(rest, self.want is Want.NATURAL) if self._usual_decimal == "." else None
            if converted is None or converted.type == pa.uint64():
                return None
            chunks = _put_in_place_of_text(chunks, converted)
        if any(chunk.type == pa.float64() for chunk in chunks):
            column = pa.chunked_array(
                [chunk.cast(pa.float64(), safe=False) for chunk in chunks] if texts else chunks
            )
            return None if is_large(column) else column
        return pa.chunked_array(chunks)

    def from_text(self, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        listed = self.options.na_values_of(self.name)
        cells = _without(cells, ("", *listed))
        if self.want is Want.TEXT:
            return cells
        if (
            self.want is Want.NATURAL
            and not self.options.date_format_of(self.name)
            and self._starts_with_word(cells)
        ):
            return cells
        try:
            values = self._values(_without(pc.utf8_trim_whitespace(cells), MISSING_MARKS))
        except TextInNumbers:
            if self.want is Want.NUMBERS or self._has_own_date_format:
                raise
            return cells
        if values.null_count == len(values) > cells.null_count and self.want is Want.NATURAL:
            return cells
        return _without_numbers(values, listed)

    def _starts_with_word(self, cells: pa.ChunkedArray) -> bool:
        """Spares a column of text any look at the rest of its cells."""
        marks = (self.options.thousands or "") + (self.options.decimal or "")
        digits_only = str.maketrans("", "", marks)
        start = cells.slice(0, 8).drop_null().to_pylist()
        return any(kind_of(cell) is Kind.TEXT is kind_of(cell.translate(digits_only)) for cell in start)

    @property
    def _has_own_date_format(self) -> bool:
        return isinstance(self.options.date_format, Mapping) and bool(self.options.date_format_of(self.name))

    def _date_format(self, first: str) -> str | None:
        """One format for the whole file applies only to the columns that look like it."""
        form = self.options.date_format_of(self.name)
        return form if form and (self._has_own_date_format or fits_format(first, form)) else None

    def _values(self, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        if cells.null_count == len(cells):
            return cells.cast(pa.int64())
        first = next(chunk for chunk in cells.chunks if chunk.null_count < len(chunk)).drop_null()[0].as_py()
        if form := self._date_format(first):
            return read_formatted(cells, [form])
        if kind_of(first) is Kind.DATE and not re.fullmatch(r"\d+(\.\d{3})+", first):
            return read_dates(cells, first)
        if kind_of(first) is Kind.BOOL:
            return _read_booleans(cells)
        options, codes_are_text = self.options, self.want is Want.NATURAL
        if self._usual_decimal == "." and (numbers := plain_numbers(cells, codes_are_text)) is not None:
            return numbers
        return read_numbers(
            cells,
            decimal=self.layout.decimal,
            forced=bool(options.decimal or options.thousands in (".", ",")),
            thousands=options.thousands,
            codes_are_text=codes_are_text,
        )


def _read_booleans(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    lower = pc.ascii_lower(cells)
    others = _without(lower, ("true", "false"))
    if others.null_count < len(others):
        raise not_a_number(**first_cell(cells, others.is_valid()))
    return pc.equal(lower, "true")


def _without(cells: pa.ChunkedArray, marks: tuple[str, ...]) -> pa.ChunkedArray:
    """Nulls in place of these cells."""
    if marks == ("",) and pc.min(pc.binary_length(cells)).as_py():
        return cells
    marked = pc.is_in(cells, pa.array(marks, pa.string()))
    return pc.if_else(marked, None, cells) if pc.any(marked).as_py() else cells


def _without_numbers(values: pa.ChunkedArray, listed: list[str]) -> pa.ChunkedArray:
    """`na_values=[-999]` covers -999.0 too."""
    numbers = [float(mark) for mark in listed if re.fullmatch(r"-?\d{1,15}(\.\d*)?", mark)]
    if not numbers or not (pa.types.is_floating(values.type) or pa.types.is_integer(values.type)):
        return values
    return pc.if_else(pc.is_in(values.cast(pa.float64(), safe=False), pa.array(numbers)), None, values)


def _put_in_place_of_text(chunks: list[pa.Array], numbers: pa.ChunkedArray) -> list[pa.Array]:
    merged: list[pa.Array] = []
    for chunk in chunks:
        if chunk.type == pa.string():
            merged += numbers.slice(0, len(chunk)).chunks
            numbers = numbers.slice(len(chunk))
        else:
            merged.append(chunk)
    return merged
