"""Text to dates and times."""

from __future__ import annotations

import re
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from fastframe.errors import DataError, TextInNumbers, show
from fastframe.sources.csv.cells import DATE
from fastframe.sources.csv.numbers import first_cell, try_cast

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


def read_dates(cells: pa.ChunkedArray, first: str) -> pa.ChunkedArray:
    """Dates in whichever usual spelling fits every cell, starting from those that fit the `first`."""
    for iso_type in _ISO_TYPES:
        if (dates := try_cast(cells, iso_type)) is not None:
            return dates
    return read_formatted(cells, _formats_of(first) or ["%Y-%m-%d"])


def _formats_of(cell: str) -> list[str]:
    parts = re.fullmatch(rf"({DATE})(?:(,? |T)(.+))?", cell)
    if not parts:
        return []
    date, joint, time = parts.groups()
    times = [joint + form for form in _TIME_FORMATS if fits_format(time, form)] if time else [""]
    return [form + rest for form in _DATE_FORMATS if fits_format(date, form) for rest in times]


def read_formatted(cells: pa.ChunkedArray, formats: list[str]) -> pa.ChunkedArray:
    """Raises unless some format fits every cell, and all that do agree."""
    distinct = pc.unique(cells).drop_null()
    codes = pc.index_in(cells, distinct)
    readings = {form: _parse(distinct, form).take(codes) for form in formats}
    form = min(readings, key=lambda form: readings[form].null_count)
    dates = readings[form]
    if dates.null_count > cells.null_count:
        raise TextInNumbers(
            f"this is not a date in the form {show(form)}",
            **first_cell(cells, pc.and_(dates.is_null(), cells.is_valid())),
            remedy="Pass date_format=, or list the value in na_values= if it marks a missing date.",
        )
    for other, rival in readings.items():
        if rival.null_count == dates.null_count and not rival.equals(dates):
            raise DataError(
                "the day or the month may come first in these dates",
                **first_cell(cells, pc.not_equal(dates, rival)),
                remedy=f"Pass date_format={show(form)} or date_format={show(other)}.",
            )
    return dates


def _parse(cells: pa.Array, form: str) -> pa.Array:
    # Arrow's strptime has no fractions of a second and differs by platform. pandas is slow to import.
    import pandas as pd

    moments = pd.to_datetime(cells.to_numpy(zero_copy_only=False), format=form, errors="coerce", utc=True)
    has_time = re.search("%[HIcX]|^ISO8601$|^mixed$", form)
    kind = pa.timestamp("us", "UTC" if "%z" in form else None) if has_time else pa.date32()
    return pa.array(moments).cast(kind, safe=False)
