"""The values in Hive's `key=value` folder names, as a typed column."""

from __future__ import annotations

import re

import pyarrow as pa

from fastframe.sources.base import Want

_INTEGER = r"-?(0|[1-9][0-9]*)"
# Tried in order. A value is a float only if it is short enough to be exact, and `1e5` may be a code.
_NATURAL = [
    (_INTEGER, pa.int64()),
    (_INTEGER, pa.uint64()),
    (rf"{_INTEGER}\.[0-9]+([eE][-+]?[0-9]+)?|-?(0|[1-9][0-9]{{0,14}})", pa.float64()),
    (r"[Tt]rue|[Ff]alse", pa.bool_()),
    (r"\d{4}-\d\d-\d\d", pa.date32()),
    (r"\d{4}-\d\d-\d\d[ T][0-9:.]+", pa.timestamp("us")),
]
_NUMBERS = [(r"-?[0-9]+", pa.int64()), *_NATURAL, (r"[-+.0-9eE]+", pa.float64())]


def partition_values(texts: list[str | None], want: Want) -> pa.Array:
    """One value for each file, in the first type that fits them all; else as text."""
    values = pa.array(texts, pa.large_string())
    distinct = {text for text in texts if text is not None}
    for pattern, kind in {Want.NATURAL: _NATURAL, Want.NUMBERS: _NUMBERS, Want.TEXT: []}[want]:
        if all(re.fullmatch(pattern, text) for text in distinct):
            try:
                typed = values.cast(kind)
            except pa.ArrowInvalid:
                continue
            # Versions 1.1 and 1.10 are different partitions, but the same number.
            if want is Want.NUMBERS or len(typed.drop_null().unique()) == len(distinct):
                return typed
    return values
