"""Lists that were saved as text."""

from __future__ import annotations

import ast
import contextlib
import json
import re
from decimal import Decimal

import numpy as np
import pyarrow as pa
import torch

from fastframe import compute as pc
from fastframe.errors import DataError, Place
from fastframe.fields.blame import Blame
from fastframe.fields.casting import to_numpy
from fastframe.fields.kinds import decoded, kind_of, leaf_type
from fastframe.sources import cells_to_arrow
from fastframe.store.lists import offsets_of

_NUMBER = r"(?:[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|[-+]?(?i:nan|inf|infinity)|None|null)"
_ITEMS = rf"\s*(?:{_NUMBER}(?:(?:\s*,\s*|\s+){_NUMBER})*\s*,?\s*)?"
# As Python, JSON, NumPy and PostgreSQL print them, or with spaces and no brackets.
_FLAT_NUMBERS = (
    rf"^\s*(?:\[{_ITEMS}\]|\({_ITEMS}\)|\{{{_ITEMS}\}}|(?:{_NUMBER}\s*)?|{_NUMBER}(?:\s+{_NUMBER})+\s*)$"
)
_WORD = r"""(?:'[^'\\\x00]*'|"[^"\\\x00]*")"""
_FLAT_WORDS = rf"^\s*(?:\[\s*(?:{_WORD}(?:(?:\s*,\s*|\s+){_WORD})*\s*,?\s*)?\]\s*)?$"
_TOKEN = re.compile(r"""b?'(?:[^'\\]|\\.)*'|b?"(?:[^"\\]|\\.)*"|[^\s\[\](),'"]+|\S""", re.DOTALL)
# As `ast.literal_eval` takes them. It must refuse the dots that stand for the middle of a long array.
_SPELLINGS = {"nan": "None", "null": "None", "inf": "1e999", "-inf": "-1e999", "...": "?"}


def _as_text(column: pa.ChunkedArray) -> pa.Array:
    return decoded(column).cast(pa.large_string()).combine_chunks()


def _without_blanks(lists: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """The offsets and the trimmed items of lists of text, less the blank items."""
    items = pc.utf8_trim_whitespace(lists.flatten())
    kept = pc.not_equal(items, "")
    lengths = to_numpy(pa.chunked_array([pc.list_value_length(lists)]), torch.int64, fill=0)
    offsets = offsets_of(to_numpy(pa.chunked_array([kept]), torch.int64))[offsets_of(lengths)]
    return offsets, items.filter(kept)


def _as_lists(offsets: np.ndarray, items: pa.Array) -> pa.ChunkedArray:
    return pa.chunked_array([pa.LargeListArray.from_arrays(offsets, items)])


def split_text(column: pa.ChunkedArray, sep: str) -> pa.ChunkedArray:
    """A cell that is a printed list, such as `['a', 'b']`, gives its items without brackets and quotes."""
    text = _as_text(column)
    if sep.strip() != "," or not pc.any(opens := pc.starts_with(text, "[")).as_py():
        return _as_lists(*_without_blanks(pc.split_pattern(text, sep)))
    are_numbers = pc.and_(opens, pc.match_substring_regex(text, _FLAT_NUMBERS))
    are_words = pc.and_(opens, pc.match_substring_regex(text, _FLAT_WORDS))
    numbers = pc.ascii_split_whitespace(pc.replace_substring_regex(text, r"[\[\],]", " "))
    words = _parse_words(pc.if_else(are_words, text, None)).chunk(0)
    others = pc.if_else(are_numbers, numbers, pc.split_pattern(text, sep))
    return _as_lists(*_without_blanks(pc.if_else(are_words, words, others.cast(words.type))))


def require_short_integers(words: pa.Array | pa.ChunkedArray) -> None:
    """For numbers in text that are about to become float64."""
    long = pc.match_substring_regex(words, r"^[-+]?0*[1-9]\d{15,}$")
    for position in pc.indices_nonzero(long).to_pylist():
        if float(word := words[position].as_py()) != Decimal(word):
            problem = "the other numbers of this column need float64, which would round this integer"
            raise DataError(
                problem, place=Place(row=position), value=word, remedy="Write them all as integers"
            )


def _parse_numbers(words: pa.Array) -> pa.Array:
    words = pc.if_else(
        pc.is_in(words, pa.array(["None", "null"], words.type)), None, pc.utf8_ltrim(words, "+")
    )
    for whole in (pa.int64(), pa.uint64()):
        # A cast that fails is slow, so try the start first.
        with contextlib.suppress(pa.ArrowInvalid):
            words[:1000].cast(whole)
            return words.cast(whole)
    require_short_integers(words)
    return words.cast(pa.float64())


def _parse_words(text: pa.Array) -> pa.ChunkedArray:
    """Each item is ended by a NUL, and what follows the last one is dropped."""
    ended = pc.replace_substring_regex(text, r"""[^'"]*(?:'([^']*)'|"([^"]*)")""", "\\1\\2\0")
    pieces = pc.split_pattern(ended.fill_null(""), "\0")
    ends = offsets_of(to_numpy(pa.chunked_array([pc.list_value_length(pieces)]), torch.int64))
    kept = np.ones(ends[-1], bool)
    kept[ends[1:] - 1] = False
    return _as_lists(ends - np.arange(len(ends)), pieces.flatten().filter(kept))


def _as_python(text: str) -> str:
    """NumPy prints no commas, and Python would join its neighbouring strings into one."""
    tokens: list[str] = []
    for token in _TOKEN.findall(text):
        if tokens and tokens[-1] not in "[(," and token not in "]),":
            tokens.append(",")
        tokens.append(_SPELLINGS.get(token, token))
    return "".join(tokens)


def _parse_literal(row: int, text: str | None) -> object:
    if text is None or not text.strip():
        return None
    problem = "this text is not a list"
    remedy = "Write lists as [1, 2, 3], or split text with ff.Categorical(column, sep=...)"
    with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        try:
            cell = json.loads(text)
        except ValueError:
            cell = ast.literal_eval(_as_python(text))
        if isinstance(cell, (list, tuple)):
            return cell
    if "..." in text:
        problem = "this list was cut short when it was printed"
        remedy = "Write the file again from whole lists, or as Parquet"
    raise DataError(problem, place=Place(row=row), value=text, remedy=remedy)


def _all_match(text: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(text, pattern), min_count=0).as_py())


def parse_lists(column: pa.ChunkedArray, name: str) -> pa.ChunkedArray:
    """Cells such as `[1, 2, 3]`, `[[1], [2, 3]]` or `['a', 'b']`. A blank cell is an empty list."""
    text = _as_text(column)
    if _all_match(text, _FLAT_NUMBERS):
        spaced = pc.replace_substring(pc.utf8_trim(pc.utf8_trim_whitespace(text), "[](){}"), ",", " ")
        offsets, words = _without_blanks(pc.ascii_split_whitespace(spaced))
        with Blame(name, lambda position: int(offsets.searchsorted(position, "right")) - 1):
            return _as_lists(offsets, _parse_numbers(words))
    if _all_match(text, _FLAT_WORDS):
        return _parse_words(text)
    # Nesting and escapes need a real parser, which runs once for each row. It tries first the cell that
    # the pattern refused, so that an error names that one.
    cells = text.to_pylist()
    odd = pc.index(pc.match_substring_regex(text, _FLAT_NUMBERS), False).as_py()
    _parse_literal(odd, cells[odd])
    lists = cells_to_arrow([_parse_literal(row, cell) for row, cell in enumerate(cells)], name)
    if kind_of(leaf_type(lists.type)) == "other":
        raise DataError("the lists mix values of several kinds", remedy="Keep to numbers, or to text")
    return pa.chunked_array([lists])
