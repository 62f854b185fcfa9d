import datetime
import decimal
import json
import math
import re
import shlex
import sys
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather as feather
import pyarrow.parquet as pq
import pytest
import torch
from support import ROOT

import fastframe as ff
from fastframe.sources.csv.options import CSV_OPTIONS

pytestmark = pytest.mark.one_backend

PUBLIC = ROOT.parent / "shared" / "data"
NEEDED = {"latin1.csv": {"encoding": "latin-1"}, "extra_field.csv": {"on_bad_lines": "skip"}}


def rows_in_batches(dataset):
    first = (next(iter(batch.values())) for batch in ff.Loader(dataset, 4096, shuffle=True))
    return sum(map(len, first))


def test_it_shows_the_reading_the_rows_and_each_column(cli):
    Path("t.csv").write_text(
        "Sales\nage;price;city;day\n31;2,5;Oslo;2024-01-31\nNA;-1,25;Lima;2023-05-01\n45;3,0;Oslo;\n28;;Lima;\n"
    )
    run = cli("inspect t.csv")
    assert "sep=';', header on line 2, decimal=','" in run.out
    assert "4 rows, 4 columns" in run.out
    assert run.row("age") == ["int64", "1", "28 to 45"]
    assert run.row("price") == ["float64", "1", "-1.25 to 3"]
    assert run.row("city") == ["text", "0", "2 distinct: 'Lima', 'Oslo'"]
    assert run.row("day") == ["date", "2", "2023-05-01 to 2024-01-31"]
    batch = run.dataset()[:]
    assert batch["numbers"].tolist() == [[31, 2.5], [31, -1.25], [45, 3], [28, 2.5]]
    assert batch["categories"].tolist() == [[2], [1], [2], [1]]


def test_the_figures_cover_every_piece_and_a_late_change_of_type(cli):
    rows = 250_000
    numbers = np.random.default_rng(0).integers(-(10**6), 10**6, rows)
    frame = pd.DataFrame({"n": numbers, "gappy": pd.array(numbers, "Int64"), "note": "x" * 70})
    frame.loc[::1000, "gappy"] = None
    frame.to_csv("t.csv", index=False)
    with open("t.csv", "a") as file:
        file.write("word,0.5,y\n")
    run = cli("inspect t.csv")
    assert f"{rows + 1:,} rows" in run.out
    assert run.row("n") == ["text", "0", "many distinct"]
    assert run.row("gappy") == ["float64", "250", f"{frame.gappy.min():.6g} to {frame.gappy.max():.6g}"]
    assert run.row("note")[2].startswith("2 distinct")
    assert len(run.dataset()) == rows + 1


def test_memory_does_not_grow_with_the_file(cli):
    group = pa.table({"a": np.zeros(1 << 20), "b": np.ones(1 << 20, np.int64)})
    with pq.ParquetWriter("t.parquet", group.schema) as writer:
        for _ in range(48):
            writer.write_table(group)
    usual, cores = pa.default_memory_pool(), pa.cpu_count()
    POOLS.append(pool := pa.proxy_memory_pool(usual))
    pa.set_memory_pool(pool)
    try:
        run = cli("inspect t.parquet")
    finally:
        pa.set_memory_pool(usual)
    assert f"{48 << 20:,} rows" in run.out
    assert group.nbytes // 2 < pool.max_memory() < min(8 + 2 * cores, 40) * group.nbytes


# A pool must outlive the buffers that came from it.
POOLS = []


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="the public test files are not here")
@pytest.mark.parametrize("path", sorted(p for p in PUBLIC.rglob("*") if p.is_file()), ids=lambda p: p.name)
def test_the_call_works_for_every_public_file_that_opens(cli, path):
    options = NEEDED.get(path.name, {})
    run = cli("inspect", path, *(f"--{name.replace('_', '-')}={value}" for name, value in options.items()))
    if run.status:
        assert path.name in run.error()
        with pytest.raises(ff.DataError):
            ff.Dataset(path, **options)
    else:
        rows = int(re.search(r"^([\d,]+) rows?, ", run.out, re.MULTILINE)[1].replace(",", ""))
        assert rows_in_batches(run.dataset()) == rows


AWKWARD = {
    "huge": [1e300, 1.0, None, 2.0],
    "infinite": [math.inf, None, -math.inf, math.nan],
    "half": pa.array(np.array([1, 2, np.nan, 4], np.float16)),
    "id with gaps": [2**62 + 1, None, 3, 4],
    "unsigned with gaps": pa.array([2**64 - 1, None, 3, 4], pa.uint64()),
    "unsigned": pa.array([2**64 - 1, 2, 3, 4], pa.uint64()),
    "bool": [True, None, False, True],
    "decimal": [decimal.Decimal("1.25"), None, decimal.Decimal(10**30), decimal.Decimal(2)],
    "wide decimal": pa.array([decimal.Decimal(10**60)] * 4, pa.decimal256(70, 2)),
    "far date": [datetime.date(9999, 12, 31), None, datetime.date(1, 1, 1), None],
    "too far": pa.array([2**62, 1, 2, 3], pa.timestamp("s")),
    "zoned": pa.array([1, None, 2, 3], pa.timestamp("ns", "Asia/Tokyo")),
    "duration": [datetime.timedelta(days=1), None, datetime.timedelta(0), None],
    "time": [datetime.time(1, 2), None, datetime.time(3), None],
    "interval": pa.array([(1, 2, 3)] * 4, pa.month_day_nano_interval()),
    "nothing": pa.nulls(4),
    "no text": pa.nulls(4, pa.string()),
    "bytes": [b"\xff\x1b[2J", b"", None, b""],
    "uuid": pa.array([uuid.UUID(int=1).bytes] * 4, pa.uuid()),
    "category": pa.array(["a", "a", None, "a"]).dictionary_encode(),
    "numbered category": pa.array([5, 2**40, None, 5]).dictionary_encode(),
    "view": pa.array(["a", "b", "a", "b"], pa.string_view()),
    "huge lists": [[1e300], [], None, [1.0, None]],
    "id lists": [[2**62 + 1, None], [1], [], None],
    "even lists": [[1, 2]] * 4,
    "empty lists": pa.array([[]] * 4, pa.list_(pa.int8())),
    "deep lists": [[[1], [2, 3]], [], None, [[], None]],
    "text lists": [["a"], [], None, ["b", None]],
    "date lists": [[datetime.date(9999, 1, 1), None], [], None, []],
    "tensors": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((4, 2, 3), np.float32)),
    "struct": [{"a": 1, "b": {"c": "x"}}, None, {"a": None, "b": None}, {"a": 2, "b": {"c": "x"}}],
    "map": pa.array([[("k", 1)], [], None, []], pa.map_(pa.string(), pa.int8())),
    "lists as text": ["[1, 2]", "[]", None, "[0.5 1e300]"],
    "not quite lists": ["[1, 2]", "[1, ..., 5]", "[e]", "[--]"],
}


@pytest.mark.parametrize("name", AWKWARD)
@pytest.mark.filterwarnings("ignore:The label .* has gaps")
def test_the_call_works_for_awkward_types(cli, name):
    feather.write_feather(pa.table({name: AWKWARD[name], "x": [1, 2, 3, 4]}), "t.arrow")
    run = cli("inspect t.arrow")
    dataset = run.dataset()
    assert rows_in_batches(dataset) == 4
    is_used = any(column.startswith(name) for column in dataset.schema.source_types)
    assert is_used == (name not in ("too far", "nothing", "no text")) != (f"Left out {name!r}" in run.out)

    labelled = cli("inspect t.arrow --label", name)
    if labelled.status:
        assert name in labelled.error()
    else:
        assert len(labelled.dataset()[:][1]) == 4
    assert cli("bench t.arrow --seconds 0.001 --columns", f"x,{name}".replace("struct", "struct.a")).err == ""


def test_the_call_changes_no_large_value(cli):
    names = ["huge", "id with gaps", "unsigned"]
    pq.write_table(pa.table({name: AWKWARD[name] for name in names}), "t.parquet")
    batch = cli("inspect t.parquet").dataset()[:]
    assert [batch[name].tolist()[0] for name in names] == [1e300, 2**62 + 1, 2**64 - 1]


def test_the_call_works_for_python_objects(cli):
    rows = [{"mixed": 1, "large": 10**30, "dicts": [{"a": 1}]}, {"mixed": "a", "large": 1, "dicts": []}]
    Path("t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert cli("inspect t.jsonl").dataset()[:] == {key: [row[key] for row in rows] for key in rows[0]}


NAMES = [
    "",
    " ",
    "a",
    "A",
    "numbers",
    'it\'s "x"',
    "\\",
    "\x1b]0;t\x07",
    "\x9b2J",
    "a\r\nb",
    "\u202eabc",
    "年齢",
]


@pytest.mark.parametrize("values", [[1, 2], ["\x1b[2J"] * 2, ["\x00\x7f", "\x85"]])
def test_the_call_works_for_awkward_names(cli, values):
    path = "it's [1].parquet" if sys.platform == "win32" else "it's\x1b[31m\n\"[1].parquet"
    pq.write_table(pa.table({**dict.fromkeys(NAMES, values), "n": [1, 2]}), path)
    assert set(cli("inspect", path).dataset().schema.source_types) == {*NAMES, "n"}
    assert cli("bench --seconds 0.001", path).status == 0


def test_a_repeated_name_is_left_out_of_a_wide_matrix(cli):
    names = [*map(str, range(30)), "twice", "twice", "y"]
    pq.write_table(pa.table([[at, at] for at in range(len(names))], names), "t.parquet")
    run = cli("inspect t.parquet --label Y")
    assert "Left out 'twice'" in run.out and "ff.Numeric(..., exclude=['twice'])" in run.out
    features, label = run.dataset()[0]
    assert features["numbers"].tolist() == list(range(30)) and label == 32


@pytest.mark.parametrize(
    ("content", "flags", "expected"),
    [
        (b"a;b\n1;2\n", "--sep ';'", [[1, 2]]),
        (b"a\tb\n1\t2\n", r"--sep '\t' --format csv", [[1, 2]]),
        (b"0,1\n1,2\n", "--header None", [[0, 1], [1, 2]]),
        (b"0,1\n1,2\n", "--header 0 --names 'p,\"q,r\"'", [[1, 2]]),
        (b"x\na,b\n1,2\n", "--skiprows 1", [[1, 2]]),
        (b"a,b\n1,2\n3,4\n5,6\n", "--skiprows '[1, 3]'", [[3, 4]]),
        (b"a,b\n1,2\n3,4\n5,6\n", "--skiprows 'range(1, 3)'", [[5, 6]]),
        (b"\xe9,b\n1,2\n", "--encoding latin-1", [[1, 2]]),
        (b"a;b\n1.234;2,5\n", "--thousands . --decimal ,", [[1234, 2.5]]),
        (b"a,b\n~1~,2\n", "--quotechar '~' --quoting 0", [[1, 2]]),
        (b"a,b\n1,-999\nnil,4\n", "--na-values=-999,nil", [[1, 4], [1, 4]]),
        (b"a,b\n9,9\n1,4\n", "--na-values \"{'a': [9]}\"", [[1, 9], [1, 4]]),
        (b"a,b\n1,2\n1,2,3\n3,4\n", "--on-bad-lines skip", [[1, 2], [3, 4]]),
        (b"a,b,c\n1,2,3\n", "--columns C,a", [[3, 1]]),
        (b"a,c\n1,x\n2,y\n3,x\n", "--filter 'a >= 2' --filter c=x", [[3]]),
        (b"a,c\n1,7\n2,07x\n", "--filter \"c == '7'\"", [[1]]),
        (b"a,c\n1,\n2,y\n", "--filter 'c != None'", [[2]]),
        (b"a,d\n1,01/02/2024\n2,02/01/2024\n", "--date-format %d/%m/%Y --filter 'd>2024-01-15'", [[1]]),
    ],
)
def test_the_call_carries_the_flags(cli, content, flags, expected):
    Path("t.txt").write_bytes(content)
    assert cli(f"inspect t.txt {flags}").dataset()[:]["numbers"].tolist() == expected


def test_every_reading_option_is_a_flag(cli):
    usage = cli("inspect --help").out
    for option in [*CSV_OPTIONS, "filter", "format", "storage_options"]:
        assert f"--{option.replace('_', '-')} " in usage


@pytest.mark.parametrize(
    "content",
    [
        b"a,b\n1,2\n1,2,3\n3,4\n",
        b"a,b\n\xe9,1\n",
        b"0,1,2\n4,5,6\n7,8,9\n",
        b"a,d\n1,01/02/2024\n2,02/01/2024\n",
        b'a,b\n"1,234",1\n"2,345",2\n',
        b"item,n\na,1\nb,2\nc,4\nTotal,7\n",
        b"a,b\n1,2\n3,4\n\nSource: x,\n",
    ],
)
def test_the_flag_that_an_error_names_settles_it(cli, content):
    Path("t.csv").write_bytes(content)
    error = cli("inspect t.csv").error()
    assert not re.search(r"\w=", error)
    flag = re.search(r"--[a-z-]+ ('[^']*'|\S+)", error)[0]
    assert len(cli("inspect t.csv", *shlex.split(flag)).dataset()) > 0


def test_several_files_and_a_label(cli):
    Path("a.csv").write_text("x,y\n1,no\n2,\n")
    Path("b.csv").write_text("y,x\nyes,3\n")
    assert '--filter "y != None"' in cli("inspect a.csv b.csv --label y").error()
    features, label = cli("inspect a.csv b.csv --label y --filter 'y != None'").dataset()[:]
    assert features["numbers"].tolist() == [[1], [3]] and torch.equal(label, torch.tensor([0, 1]))


def test_the_session_in_the_manual_is_what_it_prints(cli):
    page = (ROOT / "docs" / "command-line.md").read_text(encoding="utf-8")
    name, content, line, output = re.search(
        r"\$ cat (\S+)\n(.*?)\$ fastframe (.*?)\n(.*?)```", page, re.S
    ).groups()
    Path(name).write_text(content)
    assert cli(line).out == output
