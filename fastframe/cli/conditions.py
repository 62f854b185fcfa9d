"""The tests that `--filter` takes. They are parsed, and never evaluated as code."""

from __future__ import annotations

import argparse
import contextlib
import datetime
import math
import operator
import re
from dataclasses import dataclass
from typing import Any

import pyarrow.compute as pc

_COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
}
_TEST = re.compile(rf"""\s*("[^"]*"|'[^']*'|.+?)\s*({"|".join(_COMPARISONS)}|=)\s*([^=<>\s].*?)\s*""", re.S)
_WORDS = {"None": None, "True": True, "False": False, "true": True, "false": False}


@dataclass(frozen=True)
class Condition:
    column: str
    sign: str
    value: Any

    @property
    def expression(self) -> pc.Expression:
        if self.value is not None:
            return _COMPARISONS[self.sign](pc.field(self.column), self.value)
        is_missing = pc.field(self.column).is_null(nan_is_null=True)
        return is_missing if self.sign == "==" else ~is_missing

    @property
    def code(self) -> str:
        field = f"pc.field({self.column!r})"
        if self.value is not None:
            return f"({field} {self.sign} {self.value!r})"
        return f"{'' if self.sign == '==' else '~'}{field}.is_null(nan_is_null=True)"


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def _value(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    with contextlib.suppress(ValueError):
        if -(2**63) <= int(text) < 2**63:
            return int(text)
    with contextlib.suppress(ValueError):
        if math.isfinite(float(text)):
            return float(text)
    with contextlib.suppress(ValueError):
        return datetime.date.fromisoformat(text)
    with contextlib.suppress(ValueError):
        return datetime.datetime.fromisoformat(text)
    return _unquoted(text)


def parse_condition(text: str) -> Condition:
    if not (test := _TEST.fullmatch(text)):
        raise argparse.ArgumentTypeError(f"expected a test such as 'year >= 2020', not {text!r}")
    condition = Condition(_unquoted(test[1]), "==" if test[2] == "=" else test[2], _value(test[3]))
    if condition.value is None and condition.sign not in ("==", "!="):
        raise argparse.ArgumentTypeError("None goes with == or != alone")
    if _unquoted(test[3]) == test[3] and re.search(r"[=<>]", test[3]):
        raise argparse.ArgumentTypeError("give each test a --filter of its own, or quote the value")
    return condition
