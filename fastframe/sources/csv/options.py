"""The reading options of a CSV, checked once."""

from __future__ import annotations

import codecs
import csv
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any

from fastframe.errors import show

#: The `sep` of columns that are aligned with spaces or tabs.
WHITESPACE = r"\s+"


@dataclass
class Options:
    """pandas' names and meanings. `None` leaves a choice to detection, except that it is "no header"."""

    sep: str | None = None
    header: Any = "infer"
    names: Any = None
    skiprows: Any = None
    encoding: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    quotechar: str | None = None
    quoting: int | None = None
    na_values: Any = None
    date_format: Any = None
    on_bad_lines: str = "error"

    def __post_init__(self) -> None:
        self._check_characters()
        self._require(
            "header", self.header in ("infer", None) or _is_count(self.header), "a row number or None"
        )
        self._require("quoting", self.quoting in (None, 0, 1, 2, csv.QUOTE_NONE), "from 0 to 3")
        self._require(
            "on_bad_lines", self.on_bad_lines in ("error", "warn", "skip"), '"error", "warn" or "skip"'
        )
        self._require(
            "date_format", isinstance(self.date_format, str | Mapping | None), "a format or a dict of them"
        )
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            self._require("encoding", False, "the name of a text encoding")
        self.encoding = codecs.lookup(self.encoding or "utf-8").name
        if self.names is not None:
            self._require("names", _is_collection(self.names), "a list")
            self.names = [str(name) for name in self.names]
            self._require("names", 0 < len(self.names) == len(set(self.names)), "one or more unique names")
            if self.header == "infer":
                self.header = None
        if _is_collection(self.skiprows):
            self.skiprows = frozenset(map(operator.index, self.skiprows))
        elif not (self.skiprows is None or callable(self.skiprows)):
            self._require("skiprows", _is_count(self.skiprows), "a count, a list of lines or a function")
            self.skiprows = range(self.skiprows)

    def _check_characters(self) -> None:
        for name in ("decimal", "thousands", "quotechar"):
            mark = getattr(self, name)
            self._require(name, mark is None or (isinstance(mark, str) and len(mark) == 1), "one character")
        self._require("quotechar", (self.quotechar or "").isascii(), "an ASCII character")
        self._require("thousands", not self.thousands or self.thousands != self.decimal, "unlike decimal")
        if self.sep is None:
            return
        self._require("sep", isinstance(self.sep, str) and self.sep != "", "text")
        self.sep = {r"\t": "\t", r"\|": "|", " +": WHITESPACE}.get(self.sep, self.sep.strip(" ") or " ")
        is_pattern = len(self.sep) > 1 and not set(self.sep).isdisjoint("\\[*+?")
        self._require(
            "sep",
            self.sep == WHITESPACE or not (is_pattern or set(self.sep) & {"\n", "\r", self.quotechar or '"'}),
            r'literal text with no quote or line end, or r"\s+"',
        )

    def _require(self, name: str, holds: bool, expected: str) -> None:
        if not holds:
            raise ValueError(f"{name} must be {expected}, not {show(getattr(self, name))}")

    @property
    def skips_line(self) -> Callable[[int], bool] | None:
        """Whether `skiprows` leaves out a line, counted from 0. `None` if it leaves out nothing."""
        if callable(self.skiprows):
            return self.skiprows
        return self.skiprows.__contains__ if self.skiprows else None

    def na_values_of(self, column: str) -> list[str]:
        given = _of_column(self.na_values, column)
        if given is None:
            return []
        return [str(value) for value in (given if _is_collection(given) else [given])]

    def date_format_of(self, column: str) -> str | None:
        return _of_column(self.date_format, column)


def _of_column(option: Any, column: str) -> Any:
    if isinstance(option, Mapping):
        return next((value for key, value in option.items() if str(key) == column), None)
    return option


def _is_count(value: Any) -> bool:
    return hasattr(value, "__index__") and not isinstance(value, bool) and value >= 0


def _is_collection(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


CSV_OPTIONS = frozenset(field.name for field in fields(Options))
