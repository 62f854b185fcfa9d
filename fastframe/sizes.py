"""Numbers of bytes, as people write them."""

from __future__ import annotations

import numbers
import re
from decimal import Decimal
from typing import Any

_PREFIXES = "kMGT"
_SIZE = re.compile(r"\s*(\d+\.?\d*)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def parse_size(size: int | float | str, name: str) -> int:
    """`"1MB"` is 10^6 bytes, and `"1MiB"` is 2^20."""
    count: Any = 0
    if isinstance(size, str) and (match := _SIZE.fullmatch(size)):
        power = _PREFIXES.lower().index(match[2].lower()) + 1 if match[2] else 0
        count = Decimal(match[1]) * (1024 if match[3] else 1000) ** power
    elif isinstance(size, numbers.Real) and not isinstance(size, bool):
        count = size
    if not 1 <= count < float("inf"):
        raise ValueError(f"{name} must be a positive number of bytes, or text such as '500MB', not {size!r}")
    return int(count)


def spell_size(count: float) -> str:
    for power in range(len(_PREFIXES), 0, -1):
        if count >= 1000**power:
            return f"{count / 1000**power:.1f} {_PREFIXES[power - 1]}B"
    return f"{count:.0f} bytes"
