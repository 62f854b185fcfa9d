"""Text to numbers, without changing a value."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastframe.errors import DataError, Place, TextInNumbers

#: float64 holds every integer below this.
EXACT_LIMIT = 2**53
_OTHER_MARK = {".": ",", ",": "."}
_GROUPING = "'\xa0\u202f\u2009"
#: Lines of numbers. A fraction shows its mark unless it could also be a group of thousands.
_SHOWS_DECIMAL = {
    mark: re.compile(
        rf"^-?(?:[\d{other}{_GROUPING}]*\d\{mark}(?:\d\d?|\d{{4,}})|(?:0|\d{{4,}})\{mark}\d+)$", re.M
    )
    for mark, other in _OTHER_MARK.items()
}


def find_decimal(columns: Sequence[Sequence[str]], thousands: str | None) -> str | None:
    """The decimal mark, if the sample's columns of numbers show one and not the other."""
    if thousands in _OTHER_MARK:
        return _OTHER_MARK[thousands]
    texts = ("\n".join(column[:100]) for column in columns)
    numeric = "\n".join(text for text in texts if re.match(r"\s*-?\d", text) and " " not in text)
    shown = [mark for mark, pattern in _SHOWS_DECIMAL.items() if mark in numeric and pattern.search(numeric)]
    return shown[0] if len(shown) == 1 else None


def first_cell(cells: pa.ChunkedArray, where: pa.ChunkedArray) -> dict:
    """The place and value, for a `DataError`, of the first cell where a mask is true."""
    row = pc.index(where, True).as_py()
    return {"place": Place(row=row), "value": cells[row].as_py()}


def _matches(cells: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def _any(mask: pa.ChunkedArray) -> bool:
    return bool(pc.any(mask).as_py())


def try_cast(cells: pa.ChunkedArray, to: pa.DataType) -> pa.ChunkedArray | None:
    try:
        # A failing cast is slow, as Arrow words an error for each cell, so a few cells go first.
        cells.slice(0, 32).cast(to)
        return cells.cast(to)
    except pa.ArrowInvalid:
        return None


def is_large(numbers: pa.ChunkedArray) -> bool:
    """Whether float64 may have rounded an integer here, or overflowed."""
    # NumPy is ten times as fast as Arrow's min_max. Arrow's conversions leave zeros under nulls.
    arrays = (
        np.frombuffer(chunk.buffers()[1], np.float64, len(chunk), 8 * chunk.offset)
        for chunk in numbers.chunks
        if len(chunk)
    )
    return any((np.abs(array) >= EXACT_LIMIT).any() for array in arrays)


def _any_contains(cells: pa.ChunkedArray, characters: bytes) -> bool:
    """A quick test that may also see the bytes under nulls or beyond a slice."""
    texts = (chunk.buffers()[2].to_pybytes() for chunk in cells.chunks if chunk.buffers()[2] is not None)
    return any(character in text for text in texts for character in characters)


def _is_zero_padded(cells: pa.ChunkedArray) -> bool:
    return _any(pc.match_substring_regex(cells.filter(pc.starts_with(cells, "0")), r"^0\d"))


def plain_numbers(cells: pa.ChunkedArray, codes_are_text: bool) -> pa.ChunkedArray | None:
    """int64, uint64 or float64, or `None` unless every cell is a number as programs write them."""
    # Arrow would read 0x1F as 31.
    if _any_contains(cells, b"xX") and _any(pc.match_substring(cells, "x", ignore_case=True)):
        return None
    if codes_are_text and _is_zero_padded(cells):
        return None
    for integer_type in (pa.int64(), pa.uint64()):
        if (integers := try_cast(cells, integer_type)) is not None:
            return integers
    floats = try_cast(cells, pa.float64())
    if floats is None:
        return None
    has_point = _any_contains(cells, b".") and _any(pc.match_substring(cells, "."))
    if not has_point and pc.all(_matches(cells, r"[-+]?\d+")).as_py():
        signed = pc.starts_with(cells, "+")
        return plain_numbers(pc.utf8_ltrim(cells, "+"), codes_are_text) if _any(signed) else None
    # Programs write one digit before an exponent, so 12e34 among integers is an id.
    if codes_are_text and not has_point and _any(_matches(cells, r"\d\d+[eE]\d+")):
        return None
    if is_large(floats):
        overflows = pc.and_(pc.is_inf(floats), pc.match_substring_regex(cells, r"\d"))
        rounds = pc.and_(pc.greater_equal(pc.abs(floats), float(EXACT_LIMIT)), _matches(cells, r"[-+]?\d+"))
        if _any(overflows) or (codes_are_text and _any(rounds)):
            return None
    return floats


def _one_of(characters: str) -> str:
    return "[" + "".join(rf"\x{{{ord(character):x}}}" for character in characters) + "]"


def _pattern(decimal: str, groups: str) -> str:
    point, group = _one_of(decimal), _one_of(groups)
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group}\d\d\d?)*{group}\d{{3}})"
    return rf"[-+\x{{2212}}]?(?:(?:{whole}(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?|(?i:inf|infinity))"


def read_numbers(
    cells: pa.ChunkedArray, *, decimal: str | None, forced: bool, thousands: str | None, codes_are_text: bool
) -> pa.ChunkedArray:
    """Numbers with either decimal mark and any grouping. Raises `TextInNumbers` at the first other cell.

    `decimal` settles cells that can be read both ways, and if `forced` it is the only mark.
    """
    readings = []
    misfits = []
    for mark in [decimal] if decimal and forced else sorted(_OTHER_MARK, key=lambda mark: mark != decimal):
        groups = thousands or _OTHER_MARK.get(mark, "") + _GROUPING
        misfit = pc.invert(_matches(cells, _pattern(mark, groups)))
        if _any(misfit):
            misfits.append(first_cell(cells, misfit))
            continue
        readings.append(_respell(cells, mark, groups))
        if mark == decimal:
            break
    if not readings:
        raise not_a_number(**max(misfits, key=lambda cell: cell["place"].row))
    if len(readings) == 2 and _any(differs := pc.not_equal(*readings)):
        raise DataError(
            "this mark may separate thousands or decimals",
            **first_cell(cells, differs),
            remedy='Say which, with thousands="," or decimal="," (or thousands="." or decimal=".").',
        )
    if (numbers := plain_numbers(readings[0], codes_are_text)) is not None:
        return numbers
    raise TextInNumbers(
        "this does not fit in a 64-bit number, so it may be an id",
        **first_cell(cells, _beyond_64_bits(readings[0])),
        remedy="Use the column as text or with ff.Categorical, or leave it out.",
    )


def _beyond_64_bits(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    sizes = pc.abs(pc.if_else(_matches(cells, r".*\d.*"), cells, None).cast(pa.float64()))
    return pc.equal(sizes, pc.max(sizes))


def _respell(cells: pa.ChunkedArray, decimal: str, groups: str) -> pa.ChunkedArray:
    for old, new in [*((mark, "") for mark in groups), (decimal, "."), ("\u2212", "-")]:
        if old != new and _any_contains(cells, old.encode()[:1]):
            cells = pc.replace_substring(cells, old, new)
    return cells


def not_a_number(place: Place, value: str) -> TextInNumbers:
    return TextInNumbers(
        "this is text, where a number is needed",
        place=place,
        value=value,
        remedy="If it marks a missing value, list it in na_values=; if it is a number, see decimal= and "
        "thousands=. For a column of text, use ff.Categorical or leave it out.",
    )
