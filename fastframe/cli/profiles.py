"""What each column holds, learnt a piece at a time in memory that does not grow with the rows."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from fastframe.errors import DataError
from fastframe.fields.casting import require_numbers, to_numpy
from fastframe.fields.cells import Cells
from fastframe.fields.kinds import NUMERIC, decoded, leaf_type, value_kind
from fastframe.fields.uneven import sequence_cells
from fastframe.progress import progress

MOST_DISTINCT = 1000
_MOST_DISTINCT_BYTES = 1 << 18
_PROBE_ROWS = 4 * MOST_DISTINCT
_FLAT_LIST = r"^\s*\[[-+.,\deE\s]*\]\s*$"


@dataclass
class Span:
    """The least and the greatest of some numbers, or `None` while there are none."""

    low: Any = None
    high: Any = None

    def add(self, numbers: np.ndarray) -> None:
        if len(numbers):
            low, high = numbers.min().item(), numbers.max().item()
            self.low = low if self.low is None else min(self.low, low)
            self.high = high if self.high is None else max(self.high, high)

    @property
    def magnitude(self) -> float:
        return 0 if self.low is None else max(abs(self.low), abs(self.high))


@dataclass
class Values:
    """A column's values, taken out of their lists. Times are in microseconds, and NaN is a gap."""

    gaps: int = 0
    finite: Span = field(default_factory=Span)
    infinite: Span = field(default_factory=Span)
    #: Of the outermost lists.
    lengths: Span = field(default_factory=Span)
    has_fractions: bool = False

    @property
    def ends(self) -> list[Any]:
        """The least and the greatest, or nothing."""
        ends = [
            end for span in (self.finite, self.infinite) for end in (span.low, span.high) if end is not None
        ]
        return ends and [min(ends), max(ends)]

    def add(self, cells: Cells) -> None:
        values, kind = decoded(cells.values), value_kind(cells.values.type)
        self.gaps += values.null_count
        if cells.lengths:
            self.lengths.add(cells.lengths[0])
        if kind not in NUMERIC or values.null_count == len(values):
            return
        has_fractions = kind in ("float", "decimal")
        dtype = torch.uint64 if values.type == pa.uint64() else torch.int64
        numbers = to_numpy(
            values.drop_null() if values.null_count else values, torch.float64 if has_fractions else dtype
        )
        self.has_fractions |= has_fractions
        if has_fractions and not (is_finite := np.isfinite(numbers)).all():
            odd, numbers = numbers[~is_finite], numbers[is_finite]
            self.gaps += int(np.isnan(odd).sum())
            self.infinite.add(odd[np.isinf(odd)])
        self.finite.add(numbers)


class Profile:
    def __init__(self, name: str, arrow_type: pa.DataType) -> None:
        self.name, self.type, self.kind = name, arrow_type, value_kind(arrow_type)
        self.leaf_kind = value_kind(leaf_type(arrow_type))
        self.rows = self._nulls = 0
        self.values = Values()
        #: Why the values cannot go into a batch.
        self.problem: str | None = None
        #: `None` unless the column is text or bytes with few different values.
        self.distinct: set[Any] | None = set() if self.kind in ("text", "bytes") else None
        #: `None` unless every cell is text such as `[1, 2]`.
        self.spelt_lists = Values() if self.kind == "text" else None

    @property
    def gaps(self) -> int:
        return self._nulls if self.kind == "list" or self.problem else self.values.gaps

    def add(self, column: pa.ChunkedArray) -> None:
        self.rows += len(column)
        self._nulls += column.null_count
        try:
            self.values.add(Cells(column))
        except DataError as error:
            self.problem = error.problem
        # The first rows rule out most columns, which spares a look at the rest.
        for part in (column.slice(0, _PROBE_ROWS), column.slice(_PROBE_ROWS)):
            if part.null_count < len(part):
                self._count_distinct(part)
                self._parse_lists(part)

    def _count_distinct(self, column: pa.ChunkedArray) -> None:
        if self.distinct is None:
            return
        found = pc.unique(decoded(column)).drop_null()
        if len(found) <= MOST_DISTINCT and found.nbytes <= _MOST_DISTINCT_BYTES:
            self.distinct.update(found.to_pylist())
            if len(self.distinct) <= MOST_DISTINCT and sum(map(len, self.distinct)) <= _MOST_DISTINCT_BYTES:
                return
        self.distinct = None

    def _parse_lists(self, column: pa.ChunkedArray) -> None:
        lists, self.spelt_lists = self.spelt_lists, None
        if lists is None or not pc.all(pc.match_substring_regex(decoded(column), _FLAT_LIST)).as_py():
            return
        try:
            cells = sequence_cells(column, self.name, None)
            require_numbers(cells.values)
            lists.add(cells)
        except DataError:
            return
        self.spelt_lists = lists


def profiles_of(tables: Iterable[pa.Table]) -> list[Profile]:
    """Empty if there are no rows."""
    profiles: list[Profile] = []
    with progress("Reading", " rows") as advance:
        for table in tables:
            profiles = profiles or [Profile(column.name, column.type) for column in table.schema]
            for profile, column in zip(profiles, table.columns, strict=True):
                profile.add(column)
            advance(table.num_rows)
    return profiles
