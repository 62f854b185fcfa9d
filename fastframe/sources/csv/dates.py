"""Text to dates and times."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

import pyarrow as pa

from fastframe import compute as pc
from fastframe.errors import DataError, TextInNumbers, show
from fastframe.sources.csv.cells import DATE
from fastframe.sources.csv.spelling import Cell, Fact, Reading, Spelling, first_cell, misfit, try_cast

#: The latest misfit is the one reported, and a format has more to say about it than Arrow's cast.
_NEVER_QUOTED = Cell(-(2**62), "")
_ISO_TYPES = (pa.date32(), *(pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")))
#: With dots the day is always first, and a short year would take version numbers for dates.
_DATE_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y"),
    *(
        mark.join([*order, year])
        for mark in "/-"
        for year in ("%Y", "%y")
        for order in (("%d", "%m"), ("%m", "%d"))
    ),
    "%y-%m-%d",
    *(
        form.replace("%b", month)
        for month in ("%b", "%B")
        for form in ("%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%b %d %Y")
    ),
)
_TIME_FORMATS = (
    *(clock + zone for clock in ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f") for zone in ("", "%z", " %z", " UTC")),
    *("%I:%M %p", "%I:%M:%S %p"),
)


def fits_format(cell: str, form: str) -> bool:
    try:
        moment = datetime.strptime(cell, form)
    except (ValueError, re.error):
        return False
    # strptime would take 1234 for %Y%m%d.
    return not cell.isdigit() or len(moment.strftime(form)) == len(cell)


@dataclass(frozen=True)
class IsoDates(Spelling):
    type: pa.DataType

    def read(self, cells: pa.Array) -> Reading:
        dates = try_cast(cells, self.type)
        return misfit(_NEVER_QUOTED) if dates is None else Reading(dates, {})

    def settle(self, facts: Mapping[Fact, Cell]) -> pa.DataType:
        return self.type


@dataclass(frozen=True)
class Dates(Spelling):
    form: str
    decisive = False

    @property
    def type(self) -> pa.DataType:
        has_time = re.search("%[HIcX]|^ISO8601$|^mixed$", self.form)
        return pa.timestamp("us", "UTC" if "%z" in self.form else None) if has_time else pa.date32()

    def read(self, cells: pa.Array) -> Reading:
        # Arrow's strptime has no fractions of a second and differs by platform. pandas is slow to import.
        import pandas as pd

        encoded = cells.dictionary_encode()
        distinct = encoded.dictionary.to_numpy(zero_copy_only=False)
        moments = pd.to_datetime(distinct, format=self.form, errors="coerce", utc=True)
        dates = pa.array(moments).cast(self.type, safe=False).take(encoded.indices)
        other = first_cell(cells, pc.and_(dates.is_null(), cells.is_valid()))
        return misfit(other) if other else Reading(dates, {})

    def settle(self, facts: Mapping[Fact, Cell]) -> pa.DataType:
        return self.type

    def refusal(self, cell: Cell) -> DataError:
        return cell.error(
            TextInNumbers,
            f"this is not a date in the form {show(self.form)}",
            "Pass date_format=, or list the value in na_values= if it marks a missing date.",
        )

    def ambiguity(self, cell: Cell, other: Spelling) -> DataError:
        assert isinstance(other, Dates)
        return cell.error(
            DataError,
            "the day, month or year may come first in these dates",
            f"Pass date_format={show(self.form)} or date_format={show(other.form)}.",
        )


def date_spellings(first: str) -> list[Spelling]:
    """The usual spellings that fit the first value."""
    iso = [IsoDates(kind) for kind in _ISO_TYPES] if re.match(r"\d{4}-\d\d-\d\d", first) else []
    return [*iso, *map(Dates, _formats_of(first) or ["%Y-%m-%d"])]


def _formats_of(cell: str) -> list[str]:
    parts = re.fullmatch(rf"({DATE})(?:(,? |T)(.+))?", cell)
    if not parts:
        return []
    date, joint, time = parts.groups()
    times = [joint + form for form in _TIME_FORMATS if fits_format(time, form)] if time else [""]
    return [form + rest for form in _DATE_FORMATS if fits_format(date, form) for rest in times]
