"""All that the commands print goes through here, so that no control character reaches the terminal."""

from __future__ import annotations

import sys
import unicodedata
from collections.abc import Container, Sequence

# A wider cell shifts its own row alone.
_WIDEST_COLUMN = 40


def printable(text: str) -> str:
    """With Python's escapes for controls, line ends, direction marks and undecodable bytes."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def say(*lines: str) -> None:
    for line in lines:
        print(printable(line), flush=True)


def complain(severity: str, message: str) -> None:
    if sys.stderr is not None:
        print(printable(f"fastframe: {severity}: {message}"), file=sys.stderr)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    spaced = (letter for letter in text if not unicodedata.combining(letter))
    return sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in spaced)


def say_table(rows: Sequence[Sequence[str]], right: Container[int] = ()) -> None:
    """`right` holds the positions that align right."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [min(max(map(_width, column)), _WIDEST_COLUMN) for column in zip(*cells, strict=True)]
    for row in cells:
        gaps = (" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True))
        padded = (gap + row[at] if at in right else row[at] + gap for at, gap in enumerate(gaps))
        say("  ".join(padded).rstrip())
