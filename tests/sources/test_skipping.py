"""A filter skips row groups and partitions, and keeps the rows that it would keep without."""

import datetime
import io
import math
import random
import struct

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

import fastframe as ff
from fastframe.sources import Want, open_source

pytestmark = pytest.mark.one_backend

ROUNDS = 80
NOON = datetime.datetime(2020, 1, 1, 12, tzinfo=datetime.timezone.utc)
POOLS = {
    "i": (pa.int8(), [-128, -1, 0, 1, 127]),
    "u": (pa.uint64(), [0, 1, 2**63, 2**64 - 1]),
    "f": (pa.float32(), [-math.inf, -0.0, 0.0, 0.1, 1.0, math.nan, math.nan]),
    "d": (pa.float64(), [-1.5, -0.0, 0.0, 0.1, math.inf, math.nan, math.nan]),
    "b": (pa.bool_(), [False, True]),
    "s": (pa.string(), ["", "a", "ab", "z", "é"]),
    "day": (pa.date32(), [-1, 0, 20_000, 10**7]),
    "t": (pa.timestamp("ns", "Asia/Tokyo"), [-1, 0, 1, 1001, NOON]),
    "w": (pa.timestamp("s"), [-1, 0, 1, 10**12]),
}


def written(table, **writing):
    pq.write_table(table, sink := io.BytesIO(), **writing)
    return sink.getvalue()


def condition(pick, depth=0):
    if depth < 2 and pick.random() < 0.5:
        left, right = condition(pick, depth + 1), condition(pick, depth + 1)
        return pick.choice([left & right, left | right, ~left, ~left & right])
    name = pick.choice(list(POOLS))
    field, (kind, pool) = pc.field(name), POOLS[name]
    value = pa.scalar(pick.choice(pool), kind)
    if name in ("i", "f", "d") and pick.random() < 0.3:
        field, value = pick.choice([field, field * 2.0]), pick.choice([0, 0.1, 0.5])
    among = field.isin(pa.array(pick.sample([*pool, None], 2), kind))
    tests = [field.is_null(), field.is_valid(), field.is_null(nan_is_null=True), among]
    return pick.choice([field == value, field != value, field < value, field >= value, pick.choice(tests)])


def test_skipping_changes_no_row():
    pick, skipped = random.Random(0), 0
    columns = {
        name: pa.array(
            [one for _ in range(20) for one in pick.choices(pick.sample([*pool, None], 2), k=3)], kind
        )
        for name, (kind, pool) in POOLS.items()
    }
    content = written(pa.table({"row": range(60), **columns}), row_group_size=3)
    whole = pq.read_table(io.BytesIO(content))
    for _ in range(ROUNDS):
        expression = condition(pick)
        source = open_source(io.BytesIO(content), filter=expression)
        rows = source.read({"row": Want.NATURAL})["row"].to_pylist()
        assert rows == whole.filter(expression)["row"].to_pylist(), expression
        assert not rows or source.locate(len(rows) - 1).row == rows[-1]
        skipped += 20 - source._source.blocks
    assert skipped > 4 * ROUNDS


def test_rejected_row_groups_are_not_read():
    words = pa.array([b"\xff", b"\xff", b"a", b"b"]).view(pa.string())
    content = written(pa.table({"n": range(4), "w": words}), row_group_size=2)
    assert ff.Dataset(io.BytesIO(content), "w", filter=pc.field("n") > 2)[:] == ["b"]
    assert list(ff.Stream(io.BytesIO(content), "w", filter=pc.field("n") > 1)) == ["a", "b"]
    with pytest.raises(ff.DataError, match="cannot be applied"):
        ff.Dataset(io.BytesIO(content), "n", filter=(pc.field("n") > 9) & (pc.field("n") == "a"))


@pytest.mark.parametrize("write", [pq.write_table, feather.write_feather])
def test_skipped_partitions_still_give_their_columns_and_types(tmp_path, write):
    unreadable = pa.array([b"\xff"]).view(pa.string())
    for key, table in {
        "01": {"v": [0.5], "w": unreadable, "only": [1]},
        "2": {"v": [2, 3], "w": ["a", None]},
        "__HIVE_DEFAULT_PARTITION__": {"v": [4], "w": ["c"]},
    }.items():
        (tmp_path / f"k={key}").mkdir()
        write(pa.table(table), tmp_path / f"k={key}" / "0")
    source = open_source(tmp_path, filter=pc.field("k") == "2")
    table = source.read(dict.fromkeys(source.names, Want.NATURAL))
    assert table.to_pydict() == {"v": [2, 3], "w": ["a", None], "only": [None, None], "k": ["2", "2"]}
    assert table["v"].type == pa.float64()
    assert list(ff.Stream(tmp_path, "w", filter=pc.field("k").is_null())) == ["c"]
    with pytest.raises(ff.DataError, match="k=2.*row 1"):
        ff.Dataset(tmp_path, ff.Label("w"), filter=pc.field("k") == "2")


@pytest.mark.parametrize("most_parsed", [0, 100])
def test_null_counts(tmp_path, monkeypatch, most_parsed):
    monkeypatch.setattr("fastframe.sources.parquet._MOST_PARSED_CHUNKS", most_parsed)
    table = pa.table({"full": [1, 2], "gap": [1, None], "s": [{"a": 1}, None], "once": [1, 2]})
    (tmp_path / "k=1").mkdir()
    pq.write_table(table, tmp_path / "k=1/0.parquet", row_group_size=1)
    pq.write_table(table.drop_columns("once"), tmp_path / "k=1/1.parquet")
    source = open_source(tmp_path)
    assert list(filter(source.is_complete, source.names)) == ["full", "k"]
    assert ff.as_tensor(tmp_path, "full", filter=pc.field("gap") == 1).tolist() == [1, 1]
    assert not open_source(io.BytesIO(written(table, write_statistics=False))).is_complete("gap")


def test_a_damaged_footer_does_not_end_the_process():
    content = written(pa.table({"a": [1, None], "s": ["x", "y"]}), store_schema=False)
    (footer_bytes,) = struct.unpack("<i", content[-8:-4])
    refused = 0
    for at in range(len(content) - 8 - footer_bytes, len(content) - 8):
        damaged = content[:at] + bytes([content[at] ^ 2]) + content[at + 1 :]
        try:
            source = open_source(io.BytesIO(damaged))
        except ff.DataError:
            refused += 1
        else:
            assert all(len(source.bounds(name)) == source.blocks for name in source.names)
    assert 0 < refused < footer_bytes


@pytest.mark.parametrize(
    ("values", "expression"),
    [
        (pa.array([5, 6, 0.1, 0.1], pa.float32()), pc.field("x").isin([0.1, 5.0])),
        (
            pa.array([5, 6, 0.1, 0.1]),
            pc.field("x").cast("float32", safe=False) >= pa.scalar(0.1, pa.float32()),
        ),
        (pa.array([5, 6, 0, 1]), ~(pc.field("x") < float("nan"))),
    ],
    ids=["a set of doubles", "a cast that rounds", "NaN"],
)
def test_no_row_is_lost_where_arrow_misjudges_a_range(values, expression, tmp_path):
    table = pa.table({"x": values})
    pq.write_table(table, tmp_path / "x.parquet", row_group_size=2)
    kept = open_source(tmp_path / "x.parquet", filter=expression).read({"x": Want.NATURAL})
    assert kept["x"].to_pylist() == table.filter(expression)["x"].to_pylist()
