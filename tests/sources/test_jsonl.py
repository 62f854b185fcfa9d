import gzip
import io
import json
import math
import os
import pickle
import random

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from sources.reading import read_cells, read_table

import fastframe as ff
from fastframe.errors import DataError
from fastframe.sources import Want, open_source
from fastframe.sources import cells as python_cells
from fastframe.sources import rows as python_rows
from fastframe.sources.jsonl import shape as jsonl_shape
from fastframe.sources.jsonl import source as jsonl
from fastframe.sources.jsonl import survey as jsonl_survey
from fastframe.sources.jsonl.blocks import read_again


def set_sizes(monkeypatch, block, kept):
    monkeypatch.setattr(jsonl_survey, "SAMPLE_BYTES", block // 4)
    monkeypatch.setattr(jsonl_survey, "BLOCK_BYTES", block)
    monkeypatch.setattr(jsonl_survey, "KEPT_BYTES", kept)


def lines_of(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


@pytest.fixture(params=["small file", "medium file", "large file"])
def file_size(request, monkeypatch):
    """Past a small file, nearly every line here is a block. A large file's tables are not kept."""
    if request.param != "small file":
        set_sizes(monkeypatch, 4, 1 << 20 if request.param == "medium file" else 0)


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
def test_no_value_changes(file_size, cells):
    content = lines_of({"c": cell} for cell in cells)
    assert read_cells(io.BytesIO(content)) == {"c": cells}


def test_keys_are_united(file_size):
    content = b'{"a": 1, "s": {"x": 1}}\n{"s": {"y": 2}, "b": 3}\n{}'
    expected = {"a": [1, None, None], "s.x": [1, None, None], "s.y": [None, 2, None], "b": [None, 3, None]}
    assert read_cells(io.BytesIO(content)) == expected


def test_rows_are_found_past_blank_lines(file_size):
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
def test_a_bad_line_is_named(file_size, line, message):
    with pytest.raises(DataError, match=f"line 3.*{message}"):
        read_cells(io.BytesIO(b'{"a": "x"}\n\n' + line + b"\n"))


@pytest.mark.parametrize(
    "lines",
    [
        b'{"a": [1]} {"a": [2]}',
        b'{"a": [1]}\r{"a": [2]}',
        b'{"a":\n[1]}',
        b'{"a": [1]} null',
        # As many objects as lines.
        b'{"a": [1]} {"a":\n[2]}',
        b'{"s": {"x": 1}\n} {"a": [2]}',
    ],
)
def test_each_object_has_a_line_of_its_own_in_any_size_of_file(monkeypatch, lines):
    content = lines_of([{"a": [0], "s": {"x": 0}}] * 40) + lines + b'\n{"a": [3]}\n'
    with pytest.raises(DataError, match="line 41.*not valid JSON") as small:
        open_source(io.BytesIO(content))
    set_sizes(monkeypatch, 2000, 0)
    with pytest.raises(DataError) as large:
        open_source(io.BytesIO(content))
    assert str(large.value) == str(small.value)


INTEGERS = [0, 7, -3, 2**53 + 1, 2**60, 2**63 - 1, 2**63, 2**64 - 1, 2**64, -(2**63), -(2**70), 10**400]
FLOATS = [0.5, 2.0, -0.0, 1e300, math.inf, math.nan]
OTHERS = [None, True, "", "é\n", "2020-01-01", "\ud800", [], {}]


def cell_maker(generator, depth=0):
    """Mostly one kind of value, so that pyarrow takes some blocks, and now and then another."""
    form = generator.choice(["scalar"] * 3 + ["list", "object"] * (depth < 2))
    if form == "scalar":
        usual = generator.choice([[1, 5], [0.5, 1.5], [0.5, 1], ["a"], [None], [False], [math.nan], [2**63]])
        rare = generator.sample(generator.choice([INTEGERS, FLOATS, OTHERS, [1, *FLOATS]]), 2)
        return lambda: generator.choice(rare if generator.random() < 0.08 else usual)
    one, other = cell_maker(generator, depth + 1), cell_maker(generator, depth + 1)
    rare = generator.choice([None, None, math.nan, 1, [], {}])

    def make():
        if generator.random() < 0.05:
            return rare
        if form == "list":
            return [one() for _ in range(generator.randrange(3))]
        return {"y": other(), "x": one()} if generator.random() < 0.1 else {"x": one()}

    return make


def random_file(generator):
    """The rows, their text, and the number of each one's line."""
    makers = {key: cell_maker(generator) for key in generator.sample("abc", generator.randint(1, 2))}
    chances = [1, generator.choice([0.9, 0.1])]
    rows = [
        {
            key: make()
            for (key, make), chance in zip(makers.items(), chances, strict=False)
            if generator.random() < chance
        }
        for _ in range(generator.randint(1, 24))
    ]
    end, text, numbers = generator.choice(["\n", "\r\n"]), "", []
    for row in rows:
        text += generator.choice([""] * 12 + [end, " " + end, " "])
        numbers.append(text.count("\n") + 1)
        text += json.dumps(row) + end
    mark = generator.choice(["", "\ufeff"]) * text.startswith("{")
    return rows, (mark + generator.choice([text, text.rstrip(), text + end * 40])).encode(), numbers


def spelt(table):
    """Unlike the cells themselves, this tells 1 from 1.0 and matches NaN with NaN."""
    return table.schema, repr(table.to_pydict())


@pytest.mark.one_backend
def test_blocks_mean_what_the_list_of_all_rows_does(monkeypatch):
    for seed in range(100):
        generator = random.Random(seed)
        rows, content, numbers = random_file(generator)
        expected = read_table(rows)
        for block, kept in [
            (1 << 20, 1 << 20),
            (generator.choice([4, 40, 160]), generator.choice([0, 1 << 20])),
        ]:
            set_sizes(monkeypatch, block, kept)
            monkeypatch.setattr(jsonl, "MOST_CELLS", generator.choice([2, 1000, 1000]))
            source = open_source(io.BytesIO(gzip.compress(content) if seed % 4 == 0 else content))
            columns = dict.fromkeys(source.names, Want.NATURAL)
            assert spelt(source.read(columns)) == spelt(expected), seed
            assert source.stored_types(columns) == expected.schema.types, seed
            name = generator.choice(source.names)
            sections = pickle.loads(pickle.dumps(source.sections({name: Want.NATURAL})))
            tables = [table for section in sections for table in section.tables(1000)]
            assert spelt(pa.concat_tables(tables)) == spelt(expected.select([name])), seed
            row = generator.randrange(len(rows))
            assert source.locate(row).line == numbers[row], seed


@pytest.mark.parametrize(
    "cells", ["0.5 1.5 2 NaN", "0.5 1.5 2.0 NaN", "NaN 1 2", "NaN 0.5 1.5 2", "0.5 -0 -0.0", "1 -1 2e0"]
)
def test_what_pyarrow_cannot_tell_apart(file_size, cells):
    lines = [f'{{"c": {cell}}}' for cell in cells.split()]
    expected = read_table(list(map(json.loads, lines)))
    assert spelt(read_table(io.BytesIO("\n".join(lines).encode()))) == spelt(expected)


def test_a_line_far_longer_than_a_block(monkeypatch):
    set_sizes(monkeypatch, 40, 0)
    cells = [[1], [2], list(range(30_000)), [3]]
    assert read_cells(io.BytesIO(lines_of({"c": cell} for cell in cells))) == {"c": cells}


def test_limits_are_those_of_the_whole_file(file_size, monkeypatch):
    for module in (python_cells, python_rows, jsonl_shape, jsonl_survey):
        monkeypatch.setattr(module, "MAX_STRUCT_KEYS", 3)
    monkeypatch.setattr(python_rows, "MAX_GAPS_PER_VALUE", 2)
    lookups = [{key: 1} for key in "abcdab"]
    assert read_cells(io.BytesIO(lines_of({"c": cell} for cell in lookups))) == {"c": lookups}
    with pytest.raises(DataError, match="<open file>: the rows have 4 different keys"):
        open_source(io.BytesIO(lines_of(lookups)))
    assert open_source(io.BytesIO(lines_of([dict.fromkeys("abc")] * 9 + lookups))).names == list("abcd")

    deep = json.loads("[" * 200 + "]" * 200)
    content = lines_of([{"a": 1, "deep": []}, {"a": 2, "deep": deep}])
    assert read_cells(io.BytesIO(content), ["a"]) == {"a": [1, 2]}
    with pytest.raises(DataError, match="<open file>, column 'deep': cells are nested"):
        read_cells(io.BytesIO(content))


ROWS = [{"id": row, "ids": [row] * (row % 4), "x": row if row < 250 else row + 0.5} for row in range(300)]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("change", ["edited", "longer", "shorter", "removed"])
@pytest.mark.parametrize("kept", [0, 1 << 20])
def test_a_changed_file_is_refused(tmp_path, monkeypatch, pack, change, kept):
    set_sizes(monkeypatch, 4000, kept)
    path, content = tmp_path / "t.jsonl", lines_of(ROWS)
    path.write_bytes(pack(content))
    os.utime(path, (0, 0))
    source, columns = open_source(path), {"id": Want.NATURAL}
    sections = source.sections(columns)
    if change == "removed":
        path.unlink()
    elif change == "shorter":
        path.write_bytes(pack(content)[:-30])
    else:
        path.write_bytes(pack(content * 2 if change == "longer" else content.replace(b"299", b"298")))
    with pytest.raises(DataError, match="has changed"):
        source.read(columns)
    with pytest.raises(DataError, match="has changed"):
        list(sections[-1].tables(1000))


def test_only_what_is_small_is_held(tmp_path, monkeypatch):
    set_sizes(monkeypatch, 4000, 60_000)
    parsed = []
    monkeypatch.setattr(jsonl, "read_again", lambda *given: parsed.append(given) or read_again(*given))
    paths = [tmp_path / f"{at}.jsonl" for at in range(10)]
    for path in paths:
        path.write_bytes(lines_of({"text": f"row number {row}"} for row in range(500)))
    source, columns = open_source(paths[0]), {"text": Want.NATURAL}
    assert len(source.read(columns)) == 500 and not parsed
    assert b"row number" not in pickle.dumps(source.sections(columns))
    assert len(read_table(paths)) == 5000 and len(parsed) == 10


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_streams_and_the_cache(tmp_path, monkeypatch, pack):
    set_sizes(monkeypatch, 2000, 0)
    paths = [tmp_path / "1.jsonl", tmp_path / "2.jsonl"]
    paths[0].write_bytes(pack(lines_of(ROWS[:100])))
    paths[1].write_bytes(pack(lines_of(ROWS[100:])))
    assert open_source(paths).bounded

    def rows_of(batches):
        columns = ([cells.tolist() for cells in batch.values()] for batch in batches)
        return [dict(zip(ROWS[0], row, strict=True)) for own in columns for row in zip(*own, strict=True)]

    for _ in range(2):
        assert rows_of([ff.Dataset(paths, cache=tmp_path / "cache")[:]]) == ROWS
    stream = pickle.loads(pickle.dumps(ff.Stream(paths, buffer="20kB")))
    shuffled = rows_of(ff.Loader(stream, 32, shuffle=True, seed=0))
    assert shuffled != ROWS and sorted(shuffled, key=lambda row: row["id"]) == ROWS
    assert rows_of(ff.Loader(ff.Stream(paths, filter=pc.field("id") >= 90), 32)) == ROWS[90:]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_waits_for_no_thread_of_its_parent():
    with jsonl_survey._TURNS, jsonl_survey._TURNS:
        if not (child := os.fork()):
            os._exit(0 if jsonl_survey._TURNS.acquire(blocking=False) else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_examples_are_the_same_in_every_process():
    """A NaN's hash is its address, and the examples count towards a section's size."""
    shapes = [jsonl_shape.Shape(frozenset([float("nan"), "", 2])) for _ in range(200)]
    assert len({repr(shape.examples()) for shape in shapes}) == 1


@pytest.mark.parametrize("opened", [ff.Dataset, ff.Stream])
@pytest.mark.parametrize(
    ("last", "message"),
    [("oops", "line 301, column 'x', value 'oops': this is text"), (2**70 + 1, "no 64-bit type holds")],
)
def test_a_late_word_among_numbers_is_the_one_to_blame(opened, last, message, tmp_path, monkeypatch):
    set_sizes(monkeypatch, 400, 0)
    monkeypatch.setattr("fastframe.sources.pieces.TABLE_BYTES", 500)
    (tmp_path / "t.jsonl").write_bytes(lines_of([{"x": 1}] * 300 + [{"x": last}]))
    with pytest.raises(DataError, match=message):
        opened(tmp_path / "t.jsonl", ff.Numeric("x"))
