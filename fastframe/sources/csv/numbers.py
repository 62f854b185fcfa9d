"""Text to numbers, without changing a value."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fastframe import compute as pc
from fastframe.errors import TextInNumbers
from fastframe.sources.csv.spelling import (
    SOMEWHERE,
    Cell,
    Fact,
    Facts,
    Reading,
    Spelling,
    first_cell,
    misfit,
    try_cast,
)

#: float64 holds every integer below this.
EXACT_LIMIT = 2**53
_FLOAT64 = pa.float64()
_INTEGER = r"[-+]?\d+"
_FRACTIONS = {Fact.FLOAT: SOMEWHERE, Fact.POINT: SOMEWHERE}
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


def _matches(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def _any(mask: pa.Array) -> bool:
    return bool(pc.any(mask).as_py())


def _any_contains(cells: pa.Array, characters: bytes) -> bool:
    """A quick test that may also see the bytes under nulls or beyond a slice."""
    data = cells.buffers()[2]
    text = b"" if data is None else data.to_pybytes()
    return any(character in text for character in characters)


def is_zero_padded(cells: pa.Array) -> bool:
    return _any(pc.match_substring_regex(cells.filter(pc.starts_with(cells, "0")), r"^0\d"))


def facts_of(columns: np.ndarray) -> list[Facts | None]:
    """For each row of int64, or of float64 with decimal points. `None` if a float may have been rounded."""
    if columns.dtype.kind == "i" and not (np.bitwise_or.reduce(columns, axis=1) // EXACT_LIMIT).any():
        return [{}] * len(columns)
    facts: list[Facts | None] = []
    for low, high in zip(columns.min(1, initial=0).tolist(), columns.max(1, initial=0).tolist(), strict=True):
        is_exact = low > -EXACT_LIMIT and high < EXACT_LIMIT
        if isinstance(low, float):
            facts.append(_FRACTIONS if is_exact else None)
        else:
            signs = {Fact.NEGATIVE: SOMEWHERE} if low < 0 else {}
            facts.append(signs if is_exact else signs | {Fact.LARGE: SOMEWHERE})
    return facts


def parsed_numbers(numbers: pa.Array) -> Reading | None:
    # NumPy is much faster than Arrow's min_max. Arrow's conversions leave zeros under nulls.
    dtype = "f8" if numbers.type == _FLOAT64 else "i8"
    (facts,) = facts_of(
        np.frombuffer(numbers.buffers()[1] or b"", dtype, len(numbers), 8 * numbers.offset)[None]
    )
    return None if facts is None else Reading(numbers, facts)


def plain_numbers(cells: pa.Array) -> Reading | None:
    """int64, uint64 or float64, or `None` unless every cell is a number as programs write them."""
    # Arrow would read 0x1F as 31.
    if _any_contains(cells, b"xX") and _any(pc.match_substring(cells, "x", ignore_case=True)):
        return None
    if (integers := try_cast(cells, pa.int64())) is not None:
        return parsed_numbers(integers)
    if (integers := try_cast(cells, pa.uint64())) is not None:
        largest = first_cell(cells, pc.equal(integers, pc.max(integers)))
        return Reading(integers, _found(LARGE=SOMEWHERE, UNSIGNED=largest))
    floats = try_cast(cells, _FLOAT64)
    if floats is None:
        return None
    has_point = _any_contains(cells, b".") and _any(pc.match_substring(cells, "."))
    if not has_point and pc.all(_matches(cells, _INTEGER)).as_py():
        if _any(pc.starts_with(cells, "+")):
            return plain_numbers(pc.utf8_ltrim(cells, "+"))
        sizes = pc.abs(floats)
        facts = _found(HUGE=first_cell(cells, pc.equal(sizes, pc.max(sizes))))
    elif has_point:
        facts = dict(_FRACTIONS)
    else:
        facts = _found(FLOAT=SOMEWHERE, LIKE_AN_ID=first_cell(cells, _matches(cells, r"\d\d+[eE]\d+")))
    if parsed_numbers(floats) is None:
        overflows = pc.and_(pc.is_inf(floats), pc.match_substring_regex(cells, r"\d"))
        rounds = pc.and_(pc.greater_equal(pc.abs(floats), float(EXACT_LIMIT)), _matches(cells, _INTEGER))
        facts |= _found(OVERFLOW=first_cell(cells, overflows), LARGE=first_cell(cells, rounds))
    return Reading(floats, facts)


def _found(**cells: Cell | None) -> Facts:
    return {Fact[name]: cell for name, cell in cells.items() if cell}


def _one_of(characters: str) -> str:
    return "[" + "".join(rf"\x{{{ord(character):x}}}" for character in characters) + "]"


@dataclass(frozen=True)
class Numbers(Spelling):
    decimal: str
    #: The marks between groups of digits.
    groups: str
    codes_are_text: bool
    decisive: bool = True

    def read(self, cells: pa.Array) -> Reading:
        point, group = _one_of(self.decimal), _one_of(self.groups)
        # Indian numbers have groups of two, but with dots those would be addresses or versions.
        inner = r"\d{3}" if "." in self.groups else r"\d\d\d?"
        whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group}{inner})*{group}\d{{3}})"
        finite = rf"(?:{whole}(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?"
        fits = _matches(cells, rf"[-+\x{{2212}}]?(?:{finite}|(?i:inf|infinity))")
        if other := first_cell(cells, pc.invert(fits)):
            return misfit(other)
        for old, new in [*((mark, "") for mark in self.groups), (self.decimal, "."), ("\u2212", "-")]:
            if old != new and _any_contains(cells, old.encode()[:1]):
                cells = pc.replace_substring(cells, old, new)
        return plain_numbers(cells) or misfit()

    def settle(self, facts: Mapping[Fact, Cell]) -> pa.DataType:
        if Fact.FLOAT in facts:
            kind, losses = _FLOAT64, [Fact.OVERFLOW]
            if self.codes_are_text:
                losses += [Fact.LARGE] if Fact.POINT in facts else [Fact.LARGE, Fact.LIKE_AN_ID]
        else:
            kind = pa.uint64() if Fact.UNSIGNED in facts else pa.int64()
            losses = [Fact.HUGE, Fact.UNSIGNED] if Fact.NEGATIVE in facts else [Fact.HUGE]
        if lost := next((facts[fact] for fact in losses if fact in facts), None):
            raise lost.error(
                TextInNumbers,
                "this does not fit in a 64-bit number, so it may be an id",
                "Use the column as text or with ff.Categorical, or leave it out.",
            )
        return kind


@functools.lru_cache
def number_spellings(
    decimal: str | None, forced: bool, thousands: str | None, codes_are_text: bool
) -> tuple[Numbers, ...]:
    """`decimal` comes first and settles cells that can be read both ways. If `forced`, it stands alone."""
    marks = [decimal] if decimal and forced else sorted(_OTHER_MARK, key=lambda mark: mark != decimal)
    return tuple(
        Numbers(mark, thousands or _OTHER_MARK.get(mark, "") + _GROUPING, codes_are_text, mark == decimal)
        for mark in marks
    )
