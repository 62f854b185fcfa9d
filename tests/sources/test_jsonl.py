import gzip
import io
import json

import pytest
from sources.reading import read_cells

from fastframe.errors import DataError
from fastframe.sources import jsonl, open_source


@pytest.fixture(autouse=True, params=["small file", "large file"])
def file_size(request, monkeypatch):
    """In a large file, only the first line here is the sample."""
    if request.param == "large file":
        monkeypatch.setattr(jsonl, "SAMPLE_BYTES", 1)


@pytest.mark.parametrize(
    "cells",
    [
        [1, 2**60 + 1, None],
        [5, 2**63 + 7],
        [2**63 + 7, -1],
        [1, 10**30],
        [0.5, 2**60 + 1],
        [[0.5], [2**60 + 1]],
        [0.1, 1e-320, 1.7976931348623157e308, 0.30000000000000004],
        ["2020-01-01", "2020-01-02T03:04:05", "007", "é\n"],
        [1, 0.5],
        [None, "late"],
        [1, "a"],
        ["a", 1],
        [1, "2"],
        [0.5, "NaN"],
        ["a", True],
        [[], [None, 1]],
        [[], [None, None]],
        [[1], [None, 2], None],
        [[[1], []], [[2, 3]]],
        [[1], 2],
        [[{"a": 1}], [{"b": 2}]],
    ],
    ids=ascii,
)
def test_no_value_changes(cells):
    content = "".join(json.dumps({"c": cell}) + "\n" for cell in cells).encode()
    assert read_cells(io.BytesIO(content)) == {"c": cells}


def test_keys_are_united():
    content = b'{"a": 1, "s": {"x": 1}}\n{"s": {"y": 2}, "b": 3}\n{}'
    expected = {"a": [1, None, None], "s.x": [1, None, None], "s.y": [None, 2, None], "b": [None, 3, None]}
    assert read_cells(io.BytesIO(content)) == expected


def test_rows_are_found_past_blank_lines():
    content = b'\xef\xbb\xbf{"a": 1}\r\n\r\n  \r\n{"a": 2}\r\n'
    assert read_cells(io.BytesIO(content)) == {"a": [1, 2]}
    for stored in (content, gzip.compress(content)):
        assert open_source(io.BytesIO(stored)).locate(1).line == 4


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"a": "cut', "not valid JSON"),
        (b'[{"a": "x"}]', "not a JSON object"),
        (b"null", "not a JSON object"),
        (b'{"a": "\xe9"}', "not UTF-8"),
        (b'{"a": ' + b"[" * 200_000, "nested more than"),
    ],
    ids=range(5),
)
def test_a_bad_line_is_named(line, message):
    with pytest.raises(DataError, match=f"line 3.*{message}"):
        read_cells(io.BytesIO(b'{"a": "x"}\n\n' + line + b"\n"))
