"""Which row of a sample holds the column names, if any does."""

from __future__ import annotations

import enum
import itertools
import re
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from fastframe.errors import DataError, Place
from fastframe.sources.csv.cells import Kind, is_value, kind_of, present, usual_kind
from fastframe.sources.csv.dialect import Row, Sample
from fastframe.sources.csv.text import Text

#: So many columns are evidence enough.
_COLUMNS = 64
_TITLE_ROWS = 100
_RULE = re.compile(r"[-=+:]*")
_UNTYPED = (Kind.TEXT, Kind.MISSING)


class Verdict(enum.Enum):
    #: Unlike the values below it.
    NAMES = enum.auto()
    #: Text over text, with nothing to say that it is data.
    LIKELY_NAMES = enum.auto()
    DATA = enum.auto()
    UNCLEAR = enum.auto()


class Head(NamedTuple):
    names: Row | None
    #: The rows of data.
    rows: list[Row]
    #: The dashes under the names, as database shells and Markdown write them.
    rule: Row | None = None


def find_header(sample: Sample, text: Text) -> Head:
    rows, header = sample.rows, text.options.header
    if header is None:
        return Head(None, rows)
    if header != "infer":
        if header >= len(rows):
            problem = f"header={header}, but only {len(rows)} rows were found at the start of the file"
            raise DataError(
                problem, place=Place(text.file.name), remedy="Rows count from 0; see also skiprows=."
            )
        return Head(rows[header], rows[header + 1 :])
    width = sample.width if sample.is_table else 1
    if not isinstance(text.options.skiprows, range):
        rows = _below_titles(_below_comments(rows, width), width)
        rows = _below_notes(rows, width)
    if not rows:
        return Head(None, rows)
    first, below = rows[0], rows[1:]
    if below and all(map(_RULE.fullmatch, below[0].cells)) and "---" in "\0".join(below[0].cells):
        return Head(first, below[1:], rule=below[0])
    verdict = _judge(first.cells, below, width)
    if verdict is Verdict.UNCLEAR:
        raise DataError(
            "the first row may be data or column names",
            place=text.place(first.line),
            value=first.cells,
            remedy="Pass header=0 if it holds names, and header=None or names=[...] if it is data.",
        )
    if verdict is Verdict.DATA:
        return Head(None, rows)
    _refuse_units(first, below, width, text)
    return Head(first, below)


def _columns(rows: Sequence[Row], width: int) -> list[tuple[str, ...]]:
    cells = [row.cells[:_COLUMNS] for row in rows if len(row.cells) == width]
    return list(zip(*cells, strict=True)) or [()] * min(width, _COLUMNS)


def _below_comments(rows: list[Row], width: int) -> list[Row]:
    """Comments are skipped, but for a last one that names the columns, as `numpy.savetxt` writes it."""

    def is_remark(row: Row) -> bool:
        return row.is_comment and (row.cells[0].startswith(("# ", "##")) or len(row.cells) != width)

    count = sum(1 for _ in itertools.takewhile(is_remark, rows))
    rest = rows[count:]
    if not count or not rest:
        return rows
    verdict = _judge(rest[0].cells, rest[1:], width)
    line, (marked, *others) = rows[count - 1]
    names = others if marked == "#" else [marked.lstrip("# "), *others]
    if verdict is Verdict.DATA and len(names) == width and _judge(names, rest, width) is Verdict.NAMES:
        return [Row(line, names), *rest]
    # A name such as "# of rooms" over text is no comment.
    return rows[count - 1 :] if verdict is not Verdict.NAMES and len(others) + 1 == width > 1 else rest


def _below_titles(rows: list[Row], width: int) -> list[Row]:
    """Lines are skipped only above a row that is plainly a header, and only if none of them is data."""
    if not rows:
        return rows
    if width == 1:
        titled = len(rows) > 2 and " " in rows[0].cells[0] and rows[1].line > rows[0].line + 1
        return rows[1:] if titled and _judge(rows[1].cells, rows[2:], 1) is Verdict.NAMES else rows
    used = max(len(row.cells) - row.cells.count("") for row in rows[:_TITLE_ROWS])
    start = 0
    seen_full_row = False
    for index, row in enumerate(rows[:_TITLE_ROWS]):
        filled = sum(map(bool, row.cells[1:])) + 1
        if abs(len(row.cells) - width) > 1 or filled < min(used, width):
            continue
        after_gap = index > 0 and row.line > rows[index - 1].line + 1
        if index > 0 and (after_gap or not seen_full_row):
            verdict = _judge(row.cells, rows[index + 1 :], width)
            alone = (
                after_gap and not seen_full_row and not any(any(title.cells[1:]) for title in rows[:index])
            )
            if verdict is Verdict.NAMES or (verdict is Verdict.LIKELY_NAMES and alone):
                start = index
                break
        if any(map(is_value, row.cells[:_COLUMNS])) and (seen_full_row or width > 2):
            break
        seen_full_row = True
    if start:
        kinds = [usual_kind(column) for column in _columns(rows[start + 1 :], width)]
        if any(len(row.cells) == width and _fits(row, kinds) for row in rows[:start]):
            return rows
    return rows[start:]


def _below_notes(rows: list[Row], width: int) -> list[Row]:
    """Lines of prose above a table that has no header."""

    def is_note(row: Row) -> bool:
        text = row.cells[0]
        return text.startswith(("%", "@")) or (len(row.cells) == 1 and " " in text and not is_value(text))

    rest = list(itertools.dropwhile(lambda row: len(row.cells) < width - 1 and is_note(row), rows))
    is_table = width > 2 and len(rest) > 2 and all(len(row.cells) == width for row in rest)
    return rest if is_table and any(map(is_value, rest[-1].cells[:_COLUMNS])) else rows


def _fits(row: Row, kinds: list[Kind]) -> bool:
    """Whether the row has values where the table has them."""
    pairs = [
        (kind_of(cell), kind) for cell, kind in zip(row.cells, kinds, strict=False) if kind not in _UNTYPED
    ]
    return any(own is kind for own, kind in pairs) and all(own in (kind, Kind.MISSING) for own, kind in pairs)


def _judge(cells: list[str], below: list[Row], width: int) -> Verdict:
    if len(cells) == width - 1 and any(row.cells[-1] for row in below):
        cells = ["", *cells]
    columns = list(zip(cells, _columns(below, width), strict=False))
    words, marks = 0, 0
    alike: list[tuple[str, Sequence[str]]] = []
    for top, column in columns:
        own = kind_of(top)
        kind = usual_kind(column)
        if own in _UNTYPED and kind in _UNTYPED:
            continue
        if own is Kind.MISSING:
            marks += 1
        elif own is kind or kind in _UNTYPED:
            alike.append((top, column))
        else:
            words += 1
    has_index = cells[0] == "" and len(set(columns[0][1])) == len(columns[0][1]) and all(columns[0][1])
    if not alike:
        if words or (has_index and marks == 1):
            return Verdict.NAMES
        return Verdict.DATA if marks else _judge_text(columns)
    if words >= max(len(alike), 2):
        return Verdict.NAMES
    verdict = _judge_numbers(alike, has_index or words > 0)
    if words:
        return Verdict.UNCLEAR if verdict is Verdict.DATA else verdict
    # A lone 0 beside text is too little to go by.
    lone = len(alike) == 1 < len(columns) and not has_index
    return Verdict.UNCLEAR if lone and verdict is Verdict.NAMES else verdict


def _judge_numbers(columns: list[tuple[str, Sequence[str]]], beside_name: bool) -> Verdict:
    """Numbers are names when they count columns, years or the like, and the cells below are unlike them."""
    try:
        tops = [float(top) for top, _ in columns]
    except ValueError:
        return Verdict.DATA
    steps = {round(after - before, 6) for before, after in itertools.pairwise(tops)}
    if beside_name and len(tops) > 3 and min(steps) > 0:
        return Verdict.NAMES
    otherwise = Verdict.UNCLEAR if _is_an_axis(tops, steps, columns) else Verdict.DATA
    if len(steps) > 1 or 0 in steps or not all(top.isdigit() for top, _ in columns):
        return otherwise
    below = [cells for _, column in columns if (cells := present(column[:50]))]
    positions = tops == list(range(len(tops)))
    years = all(_is_year(top) for top, _ in columns) and not all(_is_year(cells[0]) for cells in below)
    if (beside_name and (positions or years)) or (years and len(tops) > 1):
        return Verdict.NAMES
    fractional = [not any(cell.lstrip("-").isdigit() for cell in cells) for cells in below]
    if positions:
        return Verdict.NAMES if any(fractional) else Verdict.UNCLEAR if len(tops) > 1 else Verdict.DATA
    return Verdict.UNCLEAR if len(tops) > 2 and fractional and all(fractional) else otherwise


def _is_an_axis(tops: list[float], steps: set[float], columns: list[tuple[str, Sequence[str]]]) -> bool:
    """Whether the first row rises or falls throughout, as wavelengths do, while no row below it does."""
    if len(tops) < (4 if len(steps) == 1 else 8) or min(steps) <= 0 <= max(steps):
        return False
    try:
        rows = [list(map(float, row)) for row in zip(*(column[:20] for _, column in columns), strict=True)]
    except ValueError:
        return False
    return len(rows) > 2 and not any(row == sorted(set(row), reverse=tops[0] > tops[1]) for row in rows)


def _is_year(cell: str) -> bool:
    return re.fullmatch(r"(1[7-9]|2[01])\d\d", cell) is not None


def _judge_text(columns: Sequence[tuple[str, Sequence[str]]]) -> Verdict:
    """A name does not recur in its column, and is seldom a sentence above sentences."""
    tops = tuple(top for top, _ in columns)
    if len(tops) > 1 and tops in zip(*(column for _, column in columns), strict=True):
        return Verdict.UNCLEAR  # Data repeats, and so does the header of files joined end to end.
    verdict = Verdict.LIKELY_NAMES
    for top, column in columns:
        if not top or not column:
            continue
        # File names and ids recur but for their digits.
        shape, *shapes = (re.sub(r"\d+", "0", cell[:200]) for cell in (top, *column[:200]))
        recurrences = shapes.count(shape)
        if recurrences > 1 or (recurrences and len(shapes) < 20):
            return Verdict.DATA
        is_sentence = top.count(" ") >= 3 and not top.endswith(("?", ":", ")"))
        if recurrences or (is_sentence and statistics.median(cell.count(" ") for cell in column) >= 2):
            verdict = Verdict.UNCLEAR
    return verdict


def _refuse_units(header: Row, below: list[Row], width: int, text: Text) -> None:
    if len(below) < 2 or any(map(is_value, below[0].cells[:_COLUMNS])):
        return
    line, cells = below[0]
    words = [
        (name, cell)
        for name, cell, column in zip(header.cells, cells, _columns(below[1:], width), strict=False)
        if kind_of(cell) is Kind.TEXT and present(column) and all(map(is_value, present(column[:50])))
    ]
    # A dash stands for "no unit", unless the other rows use it for a gap.
    if set(cells) == {"-"} and width > 1 and not any("-" in row.cells for row in below[1:]):
        words = list(zip(header.cells, cells, strict=False))
    if not words:
        return
    name, word = words[0]
    # One word among ordinary cells is more likely a bad value, which is reported if its column is used.
    if len(words) > 1 or len(present(cells)) == 1 < width or word.startswith(("(", "[")):
        place = text.place(line)
        skip = f"skiprows=[{(place.line or 1) - 1}]"
        raise DataError(
            "this row has words where the rows below have values, so it may hold units or more names",
            place=place,
            column=name,
            value=word,
            remedy=f"Pass {skip} to leave it out, or header=0 to keep it as data.",
        )
