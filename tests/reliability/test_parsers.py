"""Damaged text gives what an independent reading gives, or a clear error."""

import ast
import csv
import io
import json
import math
from decimal import Decimal

import numpy as np
import pytest
from reliability.fuzzing import campaign, mutated
from support import assert_same

import fastframe as ff
from fastframe.sizes import parse_size
from fastframe.sources.csv import blocks
from fastframe.sources.jsonl import survey as jsonl_survey

pytestmark = [pytest.mark.one_backend, pytest.mark.filterwarnings("ignore::UserWarning")]


def outcome(source, fields=None, **options):
    """All rows as a batch, or `None` if they are refused."""
    try:
        return ff.Dataset(source, fields, cache=False, **options)[:]
    except ff.DataError as error:
        assert error.problem and error.remedy, str(error)
        return None


def plain(batch):
    return batch.tolist() if hasattr(batch, "tolist") else batch


CSV_CELLS = (
    ["1", "-20", "300", ""],
    ["0.5", "1e-3", "NA", "-7.25"],
    ["1,5", "1.234,5", "0,25"],
    ["red", "é ü", "a,b;c", 'say "x"', "two\nlines", "it's"],
    ["2024-03-25", "2020-02-29 10:30:00", ""],
    ["25/03/2024", "1/12/2023"],
    ["true", "FALSE"],
    ["007", "18446744073709551615"],
)
CSV_WORDS = [
    *(bytes([byte]) for byte in b",;\t|\"' \n\r#\\.-+e09:/\0\x01\x1a\xff\xc3"),
    *(b"\r\n", b'""', b"::", b"\xef\xbb\xbf", b"\xff\xfe", b"sep=", b"Total", b"\n\n", b"---", b"9" * 25),
]


def test_csv(tmp_path, monkeypatch):
    path = tmp_path / "table.csv"

    def check(generator):
        text, rows = io.StringIO(), generator.choice([2, 6, 30])
        writer = csv.writer(
            text,
            delimiter=generator.choice(",,;\t|"),
            lineterminator=generator.choice(["\n", "\r\n"]),
            quoting=generator.choice([csv.QUOTE_MINIMAL, csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        )
        kinds = generator.sample(CSV_CELLS, generator.randint(1, 3))
        writer.writerow(["key", *"abc"[: len(kinds)]])
        keys, ends = [f"k{row}x" for row in range(rows)], [0]
        for key in keys:
            writer.writerow([key, *map(generator.choice, kinds)])
            ends.append(len(text.getvalue().encode()))
        content, intact = text.getvalue().encode(), generator.choice([0, rows // 2])
        content = content[: ends[intact]] + mutated(content[ends[intact] :], generator, CSV_WORDS)
        path.write_bytes(content)
        whole = outcome(path)
        with monkeypatch.context() as patch:
            patch.setattr(blocks, "BLOCK_BYTES", generator.randint(len(content) // 4 + 1, len(content) + 1))
            patch.setattr(blocks, "BYTES_PER_COLUMN", 1)
            in_blocks = outcome(path)
        assert (whole is None) == (in_blocks is None), content
        if whole is None:
            return "refused"
        assert_same(in_blocks, whole)
        # No row may vanish, whatever became of its cells.
        shown = repr({name: plain(cells) for name, cells in whole.items()})
        assert all(key in shown for key in keys[:intact]), (content, whole)
        assert not intact or all(key in shown for key in keys if f"\n{key}".encode() in content), content
        return "read"

    assert campaign(150, check) == {"read", "refused"}


LIST_WORDS = [
    *"[](){},'\" \t\n\0\\.-+eE019_xjé٣\xa0",
    "nan",
    "None",
    "inf",
    "True",
    "...",
    "9" * 20,
    "[" * 300,
]


def python_numbers(text, parse=ast.literal_eval):
    """What Python reads, if that is a flat list of numbers."""
    try:
        cell = parse(text.strip())
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return None
    return cell if type(cell) is list and all(type(item) in (int, float) for item in cell) else None


@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")
def test_lists_in_text():
    def check(generator):
        pool = generator.choice([[0, 7, -35, 2**40], [0.5, -2.0, 1e-3], ["a", "b c", "it's", "é,]"]])
        cell = generator.choices(pool, k=generator.randint(1, 4))
        is_words, is_nested = isinstance(pool[0], str), generator.random() < 0.2
        cell = [cell, cell] if is_nested and not is_words else cell
        text = generator.choice([repr, json.dumps, lambda cell: str(np.array(cell))])(cell)
        field = ff.Sequence(ff.Categorical("cell") if is_words else "cell")
        dataset = ff.Dataset({"cell": [text]}, field)
        found = dataset.schema.decode("cell", dataset[0]) if is_words else dataset[0].tolist()
        assert found == cell if is_words else np.allclose(found, cell, rtol=1e-6, atol=0), text
        text = mutated(text, generator, LIST_WORDS)
        if (batch := outcome({"cell": [text]}, field)) is None:
            expected = python_numbers(text, json.loads)
            assert is_words or expected is None or max(map(abs, expected)) >= 2**53, text
            return "refused"
        if not is_words and (expected := python_numbers(text)) is not None:
            assert batch.tolist() == [pytest.approx(expected, rel=1e-6, abs=1e-37)], text
        return "read"

    assert campaign(300, check) == {"read", "refused"}


JSON_CELLS = (
    [1, -7, 2**53 + 1, None],
    [0.5, 3, 1e30],
    ["a", "é\n", "2024-03-25", None],
    [True, False],
    [[1, 2], [], None],
    [{"x": 1, "y": "b"}, {"x": None}],
)
JSON_WORDS = [
    *(bytes([byte]) for byte in b'{}[]",: \n\r\\.-e09\0\xff'),
    *(
        b"null",
        b"NaN",
        b"Inf",
        b"true",
        b"\\ud800",
        b"\nnull\n",
        b"{}",
        b'"a":1,',
        b"9" * 25,
        b"e999",
        b"[" * 3000,
    ),
]


def python_rows(content):
    """The objects, wherever the lines end, and whether each has one line."""
    rows, are_lines = [], True
    try:
        rest = content.decode().lstrip(" \r\n")
        while rest:
            row, end = json.JSONDecoder().raw_decode(rest)
            are_lines &= "\n" not in rest[:end] and rest[end:].lstrip(" \r")[:1] in ("\n", "")
            rows, rest = [*rows, row], rest[end:].lstrip(" \r\n")
    except (ValueError, RecursionError):
        return None, False
    return rows if rows and all(isinstance(row, dict) for row in rows) else None, are_lines


def test_json_lines(tmp_path, monkeypatch):
    path = tmp_path / "table.jsonl"

    def check(generator):
        kinds = dict(zip("ab", generator.sample(JSON_CELLS, 2), strict=True))
        rows = [{name: generator.choice(cells) for name, cells in kinds.items()} for _ in range(8)]
        content = mutated("\n".join(map(json.dumps, rows)).encode(), generator, JSON_WORDS)
        path.write_bytes(content)
        # With a short sample, Arrow's parser reads the file.
        monkeypatch.setattr(jsonl_survey, "SAMPLE_BYTES", generator.choice([60, 60, 1 << 18]))
        rows, are_lines = python_rows(content)
        batch, expected = outcome(path), rows and outcome(rows)
        if batch is None:
            assert expected is None or not are_lines, content[:500]
            return "refused"
        assert expected is not None and are_lines, content[:500]
        assert repr({name: plain(cells) for name, cells in batch.items()}) == repr(
            {name: plain(cells) for name, cells in expected.items()}
        ), content
        return "read"

    assert campaign(400, check) == {"read", "refused"}


UNITS = {"": 1, "kB": 10**3, "MB": 10**6, "GB": 10**9, "TB": 10**12, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}


def test_sizes():
    def check(generator):
        number, unit = Decimal(generator.randint(100, 10**5)) / 100, generator.choice(list(UNITS))
        text = f"{number}{generator.choice(['', ' '])}{generator.choice([str, str.lower, str.upper])(unit)}"
        assert parse_size(text, "size") == math.floor(number * UNITS[unit]), text
        odd = [None, True, -1, 0.5, math.nan, math.inf, 10**400, b"1", [1], "9" * 5000]
        damaged = mutated(text, generator, [*"0.,-+e_ kKıİibB٣²\n\0", "inf"])
        try:
            size = parse_size(generator.choice([damaged, damaged, generator.choice(odd)]), "size")
        except ValueError as error:
            assert str(error).startswith("size must be")
            return "refused"
        assert type(size) is int and size >= 1
        return "read"

    assert campaign(2000, check) == {"read", "refused"}
