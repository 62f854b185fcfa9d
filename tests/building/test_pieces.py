"""A source that is read in many pieces gives the dataset that its whole table gives."""

import datetime
import decimal
import json
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import torch
from support import assert_same

import fastframe as ff
from fastframe.building.joining import Joiner
from fastframe.sources import pieces
from fastframe.sources.csv import blocks

ROWS = 600
LATE = 550


def column(early, late=None, kind=None):
    return pa.array([(early if row < LATE or late is None else late)(row) for row in range(ROWS)], kind)


def gaps(early):
    return column(early, lambda row: None if row % 7 == 0 else early(row))


COLUMNS = {
    "row": column(int),
    "real": gaps(lambda row: row / 8),
    "widening": column(lambda row: row % 9, lambda row: -(2**40) * row),
    "negative": column(lambda row: 200 * row, lambda row: -row),
    "gap": gaps(int),
    "flag": column(lambda row: row % 2 == 0),
    "flag_gap": gaps(lambda row: row % 2 == 0),
    "unsigned": column(int, lambda row: 2**63 + row, pa.uint64()),
    "time": gaps(lambda row: datetime.datetime(2020, 1, 1) + datetime.timedelta(hours=row)),
    "price": column(lambda row: decimal.Decimal(row % 5), lambda row: decimal.Decimal(row) / 4),
    "text": gaps(lambda row: f"é{row % 11}"),
    "many": column(lambda row: f"v{row * 7919 % 401}"),
    "class": column(lambda row: "mnop"[row % 4], lambda row: "az"[row % 2]),
    "starts_empty": column(lambda row: None, lambda row: f"t{row % 3}"),
    "starts_empty_number": column(lambda row: None, int),
    "coded": column(lambda row: f"c{row // 50}").dictionary_encode(),
    "bytes": column(lambda row: bytes([row % 256])),
    "tags": column(lambda row: "m|n"[: 1 + 2 * (row % 2)], lambda row: "a|z|m"),
    "words": column(lambda row: ["m", "n"], lambda row: ["a"] * (row % 3)),
    "vector": column(lambda row: [row, 1.5]),
    "ragged": column(lambda row: [row % 5, 1], lambda row: [70_000 + row] * (row % 4)),
    "list_gap": column(lambda row: [row, 1], lambda row: [None, row]),
    "lost_list": gaps(lambda row: [row, 1]),
    "starts_with_no_items": column(lambda row: [], lambda row: [[row, 1]]),
    "frames": column(lambda row: [[0.5, row]] * (1 + row % 3), lambda row: [[0.5] * (row % 3)]),
    "list_text": column(lambda row: f"[{row}, 2]", lambda row: f"[{row}.5]"),
    "struct": column(lambda row: {"a": row, "b": str(row)}, lambda row: None),
    "map": column(lambda row: [("k", row)], kind=pa.map_(pa.string(), pa.int64())),
}
TABLE = pa.table(COLUMNS)
CLASSES = ["many", "text", "row", "real", "flag_gap", "unsigned", "time", "price", "coded", "bytes"]
FIELDS = {
    "natural": None,
    "only objects": ("text", "words"),
    "only lists": "ragged",
    "numeric": (
        ff.Numeric(["real", "gap", "time"], fill="median", scale="standard"),
        ff.Numeric(["starts_empty_number", "vector"], fill="mean", scale="minmax"),
        ff.Numeric("widening", dtype=torch.int64),
        ff.Numeric(["gap", "price"], fill=-1, scale="log1p"),
    ),
    "categorical": (
        ff.Categorical([*CLASSES, "starts_empty", "starts_empty_number"]),
        ff.Categorical("many", min_count=2),
        ff.Categorical(["class", "tags"], one_hot=True),
        ff.Categorical("words"),
        ff.Categorical("tags", sep="|", one_hot=True),
    ),
    "hashed": ff.Categorical([*CLASSES, "starts_empty", "starts_empty_number"], buckets=50),
    "labels": (
        ff.Label("class"),
        ff.Label("many"),
        ff.Label("flag", one_hot=True),
        ff.Label("class", classes=list("zponma")),
        ff.Label("tags", sep="|"),
        ff.Label("words", one_hot=True),
    ),
    "sequences": {
        "padded": ff.Sequence("ragged", pad=-1, side="left", multiple_of=4),
        "mask": ff.Mask("ragged"),
        "cut": ff.Sequence("vector", max_length=1),
        "flat": ff.Sequence("frames", flatten=True),
        "deep": ff.Sequence("frames"),
        "gaps": ff.Sequence("list_gap"),
        "late": ff.Sequence("starts_with_no_items"),
        "parsed": ff.Sequence("list_text"),
        "ids": ff.Sequence(ff.Categorical("words"), pad=0),
        "present": ff.Mask(["gap", "text"]),
    },
    "joined": [ff.Numeric("row"), ff.Categorical("class"), ff.Mask("gap")],
}
#: For the fields that read many columns, so that they too come in about ten pieces.
PIECE_BYTES = {"natural": 20_000, "numeric": 4000, "categorical": 10_000, "hashed": 8000, "sequences": 8000}


@pytest.fixture
def in_pieces(monkeypatch):
    """Opens in memory, into the cache and from the cache."""

    def opened(*arguments, caches=(False, True, True), least_pieces=4, piece_bytes=800, **options):
        sizes, add = [], Joiner.add
        with monkeypatch.context() as patch:
            patch.setattr(pieces, "TABLE_BYTES", piece_bytes)
            patch.setattr(blocks, "BLOCK_BYTES", 700)
            patch.setattr(blocks, "BYTES_PER_COLUMN", 1)
            patch.setattr(
                Joiner, "add", lambda self, rows, *rest: (sizes.append(rows), add(self, rows, *rest))
            )
            datasets = [ff.Dataset(*arguments, cache=cache, **options) for cache in caches]
        assert len(sizes) >= least_pieces * len(set(caches))
        assert ["in the cache" in repr(one) for one in datasets] == list(caches)
        return datasets

    return opened


@pytest.fixture(scope="module")
def parquet(tmp_path_factory):
    path = tmp_path_factory.mktemp("pieces") / "table.parquet"
    pq.write_table(TABLE, path, row_group_size=100)
    return path


def assert_equal(actual, expected):
    order = np.random.default_rng(0).permutation(len(expected))
    assert len(actual) == len(expected)
    assert_same(actual[order], expected[order])
    assert_same(actual[-1], expected[-1])


@pytest.mark.parametrize("name", FIELDS)
def test_every_field_and_its_splits(name, parquet, in_pieces):
    whole = ff.Dataset(TABLE, FIELDS[name])
    parts = whole.split(0.5, 0.5, shuffle=False)
    state = ff.Loader(whole, 64, shuffle=True, seed=1).state_dict()
    for dataset in in_pieces(parquet, FIELDS[name], piece_bytes=PIECE_BYTES.get(name, 800)):
        assert_equal(dataset, whole)
        for actual, expected in zip(dataset.split(0.5, 0.5, shuffle=False), parts, strict=True):
            assert_equal(actual, expected)
        assert_equal(dataset + whole, whole + whole)
        assert ff.Loader(dataset, 64, shuffle=True, seed=1).state_dict() == state
        assert_same(dataset.schema.encode(TABLE.slice(LATE)), whole[LATE:])


@pytest.mark.parametrize("name", ["natural", "numeric", "categorical", "sequences"])
def test_like(name, parquet, in_pieces):
    fields = FIELDS[name] or tuple(ff.Dataset(TABLE).schema.source_types)
    train = ff.Dataset(TABLE.slice(500), fields, label=ff.Label("flag"))
    for label in (None, False):
        whole = ff.Dataset(TABLE, like=train, label=label)
        for dataset in in_pieces(parquet, like=train, label=label, piece_bytes=PIECE_BYTES[name]):
            assert_equal(dataset, whole)


@pytest.mark.parametrize("field", ["cells", ff.Sequence("cells")])
def test_nested_lists_that_are_all_empty(field):
    table = pa.table({"cells": pa.array([[], []], pa.list_(pa.list_(pa.int64())))})
    assert ff.Dataset(table, field)[:].tolist() == [[], []]


def test_groups_by_an_unused_column_and_packs(parquet, in_pieces):
    fields = {"ids": ff.Sequence("ragged"), "row": "row"}
    whole = ff.Dataset(TABLE, fields)
    for dataset in in_pieces(parquet, fields):
        assert_equal(dataset.split(0.7, 0.3, group="many")[1], whole.split(0.7, 0.3, group="many")[1])
        assert_equal(dataset.pack("ids", 16), whole.pack("ids", 16))


def test_a_loader_resumes_on_the_other_kind_of_store(parquet, in_pieces):
    memory, cached = (
        ff.Loader(one, 64, shuffle=True, seed=3) for one in in_pieces(parquet, ("row", "text"))[::2]
    )
    batches = iter(memory)
    next(batches)
    cached.load_state_dict(memory.state_dict())
    assert_same(list(cached), list(batches))


def test_arrow_files_of_different_types(tmp_path, in_pieces):
    early = {"n": pa.array(range(200), pa.int16()), "t": pa.nulls(200), "c": ["b"] * 200}
    late = {"n": [0.5] * 200, "t": ["x"] * 200, "c": pa.array(["a"] * 200).dictionary_encode()}
    for name, table in ("1.arrow", early), ("2.arrow", late):
        pyarrow.feather.write_feather(pa.table(table), tmp_path / name, chunksize=50)
    joined = {
        "n": [*map(float, range(200)), *late["n"]],
        "t": [None] * 200 + late["t"],
        "c": ["b"] * 200 + ["a"] * 200,
    }
    fields = ("n", "t", "c", ff.Categorical(["n", "t", "c"]))
    for dataset in in_pieces(tmp_path, fields):
        assert_equal(dataset, ff.Dataset(joined, fields))


def test_python_objects(tmp_path, in_pieces):
    rows = [{"any": [1, "a", {"b": [2]}, None][row % 4], "items": [row, "a"]} for row in range(20)]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for dataset in in_pieces(tmp_path / "rows.jsonl", least_pieces=1):
        assert dataset[:] == {name: [row[name] for row in rows] for name in rows[0]}


def write_csv(path, early, late):
    path.write_text("row,cell\n" + "".join(f"{row},{early if row < LATE else late}\n" for row in range(ROWS)))
    return path


@pytest.mark.parametrize(
    ("early", "late"),
    [
        ("1", "1.5"),
        ("1", "x"),
        ("1", ""),
        ("", "7"),
        ("", "x"),
        ("1", "007"),
        ("true", "2"),
        ("2020-01-02", "x"),
    ],
)
def test_a_late_change_of_type_in_a_csv(early, late, tmp_path, in_pieces):
    path = write_csv(tmp_path / "late.csv", early, late)
    fields = ("row", "cell", ff.Categorical("cell"), ff.Categorical("cell", buckets=9), ff.Mask("cell"))
    whole = ff.Dataset(path, fields, cache=False)
    for dataset in in_pieces(path, fields):
        assert_equal(dataset, whole)


def test_a_missing_label_that_proves_to_be_a_class(tmp_path, in_pieces):
    path = tmp_path / "labels.csv"
    path.write_text("row,cell\n0,NA\n" + "1,2\n" * ROWS + "2,EU\n")
    for dataset in in_pieces(path, "row", label=ff.Label("cell")):
        assert dataset.schema.classes("cell") == ["2", "EU", "NA"]


def messages_of(opening):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        opening()
    assert {one.filename for one in caught} == {__file__}
    return [str(one.message) for one in caught]


@pytest.mark.parametrize("late", ["", str(2**24 + 1)])
def test_every_open_warns_once_about_features(late, tmp_path, in_pieces):
    path = write_csv(tmp_path / "late.csv", "1", late)
    (expected,) = messages_of(lambda: ff.Dataset(path, label="row", cache=False))
    assert messages_of(lambda: in_pieces(path, label="row")) == [expected] * 3


@pytest.mark.parametrize("cache", [False, True])
@pytest.mark.parametrize(
    ("field", "row"),
    [
        (ff.Label("text"), 553),
        (ff.Label("class", classes=list("mnop")), LATE),
        (ff.Numeric("widening", dtype=torch.int32), LATE),
        (ff.Numeric("ragged"), 551),
        (ff.Numeric("lost_list"), 553),
        (ff.Sequence("ragged", dtype=torch.int16), LATE),
        (ff.Sequence("list_text", dtype=torch.int64), LATE),
    ],
)
def test_an_error_names_the_row_of_the_source(field, row, cache, parquet, in_pieces):
    with pytest.raises(ff.DataError) as whole:
        ff.Dataset(TABLE, field)
    with pytest.raises(ff.DataError) as raised:
        in_pieces(parquet, field, caches=[cache])
    assert (raised.value.file, raised.value.row) == (str(parquet), row)
    assert (raised.value.column, raised.value.problem) == (whole.value.column, whole.value.problem)


@pytest.mark.parametrize("cache", [False, True])
def test_an_error_names_the_line_of_a_csv(cache, tmp_path, in_pieces):
    with pytest.raises(ff.DataError, match=f"line {LATE + 2}, column 'cell', value 'x'.*ff.Categorical"):
        in_pieces(write_csv(tmp_path / "late.csv", "1", "x"), label="row", caches=[cache])
