"""What one cell looks like. These are hints from a sample: whole columns are checked when they are read."""

from __future__ import annotations

import enum
import itertools
import re
from collections import Counter
from collections.abc import Iterable

#: Missing values, in a column whose other cells are not text.
MISSING_MARKS = (
    *(
        "",
        "?",
        "-",
        "--",
        ".",
        "..",
        ":",
        "\\N",
        "NA",
        "na",
        "N/A",
        "n/a",
        "N/a",
        "n.a.",
        "#N/A",
        "#NA",
        "<NA>",
    ),
    *("NaN", "nan", "NAN", "-NaN", "-nan", "NaT", "NULL", "null", "Null", "None"),
)
_MISSING = frozenset(MISSING_MARKS)

DATE = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d\d?[- ][A-Za-z]{3,9}[- ]\d{2,4}|[A-Za-z]{3,9} \d\d?,? \d{4}"


class Kind(enum.IntEnum):
    MISSING = enum.auto()
    DATE = enum.auto()
    NUMBER = enum.auto()
    BOOL = enum.auto()
    TEXT = enum.auto()


_KINDS = re.compile(
    rf"(?P<DATE>(?:{DATE})(?:(?:,? |T)\d\d?:\d\d.{{0,24}})?)"
    r"|(?P<NUMBER>[-+\u2212]?(?:[.,]?\d[\d.,'\xa0\u202f\u2009]*(?:e[-+]?\d+)?|inf(?:inity)?))"
    r"|(?P<BOOL>true|false)",
    re.IGNORECASE | re.ASCII,
)
_KIND_OF_GROUP: dict[int | None, Kind] = {group: Kind[name] for name, group in _KINDS.groupindex.items()}


def kind_of(cell: str) -> Kind:
    cell = cell.strip()
    if cell in _MISSING:
        return Kind.MISSING
    match = _KINDS.fullmatch(cell)
    return _KIND_OF_GROUP[match.lastindex] if match else Kind.TEXT


def is_value(cell: str) -> bool:
    """Whether the cell is a number, a date or a boolean."""
    return kind_of(cell) not in (Kind.MISSING, Kind.TEXT)


def present(cells: Iterable[str]) -> list[str]:
    return list(itertools.filterfalse(_MISSING.__contains__, cells))


def usual_kind(cells: Iterable[str]) -> Kind:
    """The kind of most of the first cells that are not missing, so that a stray word does not decide."""
    kinds: Counter[Kind] = Counter()
    for kind in itertools.islice((kind_of(cell) for cell in cells if cell not in _MISSING), 12):
        kinds[kind] += 1
        if kinds[kind] == 3 and len(kinds) == 1:
            break
    return max(kinds, key=lambda kind: (kinds[kind], kind is not Kind.TEXT), default=Kind.MISSING)
