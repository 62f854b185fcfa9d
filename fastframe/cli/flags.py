"""The reading options as flags, and the library's messages reworded to name those flags."""

from __future__ import annotations

import argparse
import ast
import contextlib
import csv
import re
import shlex
from collections.abc import Callable
from typing import Any, NamedTuple

from fastframe.cli.conditions import parse_condition


def _literal(text: str, kind: type) -> Any:
    with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        if isinstance(value := ast.literal_eval(text), kind):
            return value
    # The text is not repeated, since it may hold credentials.
    raise argparse.ArgumentTypeError(f"expected a Python {kind.__name__}")


def _header(text: str) -> int | None:
    if text.lower() == "none":
        return None
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a row number or None, not {text!r}")
    return int(text)


def _skiprows(text: str) -> int | range | list[int]:
    if span := re.fullmatch(r"range\((\d+), *(\d+)\)", text):
        return range(int(span[1]), int(span[2]))
    if not re.fullmatch(r"\d+|\[ *(\d+ *(, *\d+ *)*)?\]", text):
        raise argparse.ArgumentTypeError(f"expected a count, '[1, 5]' or 'range(8, 12)', not {text!r}")
    return list(map(int, re.findall(r"\d+", text))) if text.startswith("[") else int(text)


def comma_separated(text: str) -> list[Any]:
    if text.startswith("["):
        return _literal(text, list)
    try:
        return next(csv.reader([text])) or [""]
    except csv.Error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list such as a,b,c") from error


def _dict(text: str) -> dict[Any, Any]:
    return _literal(text, dict)


def _or_by_column(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    return lambda text: _dict(text) if text.startswith("{") else parse(text)


class _Flag(NamedTuple):
    parse: Callable[[str], Any]
    metavar: str
    help: str


_FLAGS = {
    "format": _Flag(str, "NAME", "csv, tsv, parquet, arrow or jsonl"),
    "storage_options": _Flag(_dict, "DICT", "for a remote store, as a Python dict"),
    "sep": _Flag(str, "TEXT", r"the separator; '\t' is a tab, and '\s+' aligned columns"),
    "header": _Flag(_header, "ROW", "the row of names, from 0, or None"),
    "names": _Flag(comma_separated, "A,B", "a name for every column"),
    "skiprows": _Flag(_skiprows, "LINES", "a count, or lines from 0 as '[1, 5]' or 'range(8, 12)'"),
    "encoding": _Flag(str, "NAME", "the text encoding, if not UTF-8"),
    "decimal": _Flag(str, "MARK", "the decimal mark"),
    "thousands": _Flag(str, "MARK", "the mark between thousands"),
    "quotechar": _Flag(str, "MARK", "the quote"),
    "quoting": _Flag(int, "N", "3 makes the quote an ordinary character"),
    "na_values": _Flag(_or_by_column(comma_separated), "A,B", "more marks for missing values"),
    "date_format": _Flag(_or_by_column(str), "FORMAT", "a strptime format"),
    "on_bad_lines": _Flag(str, "ACTION", "error, warn or skip"),
}
_OPTIONS = "|".join([*_FLAGS, "filter"])
_MENTION = re.compile(
    rf"""(?<![^\s(])({_OPTIONS})=(?:"([^"]*)"|'([^']*)'|\[\.\.\.\]|(\[[\d, ]*\]|range\(.*?\)|None|\d+))?"""
    rf"|^({_OPTIONS})(?= must be )"
)


def _flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def add_reading_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading options", "Each overrides what would be detected.")
    group.add_argument(
        "--filter",
        type=parse_condition,
        action="append",
        default=[],
        metavar="TEST",
        help="keep the rows that pass a test such as 'year >= 2020'; it may be repeated",
    )
    for option, flag in _FLAGS.items():
        group.add_argument(
            _flag(option), type=flag.parse, default=argparse.SUPPRESS, metavar=flag.metavar, help=flag.help
        )


def given_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """All but the filter."""
    return {option: getattr(arguments, option) for option in _FLAGS if option in arguments}


def naming_flags(message: str) -> str:
    """`skiprows=[1]` becomes `--skiprows '[1]'`."""

    def reworded(mention: re.Match[str]) -> str:
        value = mention[2] or mention[3] or mention[4]
        return _flag(mention[1] or mention[5]) + (f" {shlex.quote(value)}" if value else "")

    return _MENTION.sub(reworded, message)
