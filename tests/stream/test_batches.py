"""A Stream gives what a Dataset gives."""

import datetime
import decimal
import pickle

import numpy as np
import pyarrow as pa
import pytest
import torch
from stream.cases import numbered, write
from support import assert_same
from torch.utils.data import DataLoader

import fastframe as ff

ROWS = 60


def cells(function, kind=None):
    return pa.array([function(row) for row in range(ROWS)], kind)


# Gaps, large values and new words come late, where no first look finds them.
FLAT = {
    "id": cells(int),
    "x": cells(lambda row: None if row % 11 == 10 else row * 0.25),
    "wide": cells(lambda row: row << (40 if row > 50 else 0)),
    "late_gap": cells(lambda row: None if row == 57 else row),
    "flag": cells(lambda row: row % 3 == 0),
    "when": cells(lambda row: datetime.datetime(2024, 1, 1) + datetime.timedelta(hours=row)),
    "word": cells(lambda row: None if row == 41 else f"w{(60 - row) // 7}"),
    "kind": cells(lambda row: "cba"[row // 20]),
    "tags": cells(lambda row: "|".join("pqrst"[row % 4 : row % 4 + 1 + row // 40])),
    "zip": cells(lambda row: f"{row % 9:03}"),
    "spelt": cells(lambda row: str(list(range(row % 4)))),
}
NESTED = {
    "tokens": cells(lambda row: None if row == 33 else list(range(row, row + row % 5))),
    "even": cells(lambda row: [row, -row]),
    "late_uneven": cells(lambda row: [row] * (3 if row == 58 else 2)),
    "deep": cells(lambda row: [[0.5] * at for at in range(row % 3)], pa.list_(pa.list_(pa.float32()))),
    "frames": cells(lambda row: [[row, 1.0]] * (row % 3 + 1)),
    "words": cells(lambda row: [f"w{row // 9}"] * (row % 3)),
    "point": cells(lambda row: {"a": row, "b": str(row)}),
    "blob": cells(lambda row: bytes([row])),
    "price": cells(lambda row: decimal.Decimal(row) / 4),
    "category": cells(lambda row: f"c{row // 8}").dictionary_encode(),
    "small": cells(lambda row: [row] * (row % 2), pa.list_(pa.int8())),
}
FLAT_FIELDS = {
    **{name: name for name in FLAT},
    "matrix": ["id", "x", ff.Categorical("kind", one_hot=True)],
    "standard": ff.Numeric(["x", "late_gap"], fill="mean", scale="standard"),
    "minmax": ff.Numeric("x", fill="median", scale="minmax"),
    "log": ff.Numeric("wide", scale="log1p", dtype=torch.bfloat16),
    "filled": ff.Numeric("late_gap", dtype=torch.int32, fill=-1),
    "ids": ff.Categorical(["word", "wide"]),
    "common": ff.Categorical("word", min_count=7),
    "hashed": ff.Categorical("word", buckets=5),
    "label": ff.Label("kind"),
    "multi_hot": ff.Label("tags", sep="|", one_hot=True),
    "split": ff.Categorical("tags", sep="|"),
    "parsed": ff.Sequence("spelt"),
    "mask": ff.Mask("x"),
}
NESTED_FIELDS = {
    **{name: name for name in [*NESTED, "point.a", "point.b"] if name != "point"},
    "padded": ff.Sequence("tokens", pad=-1, max_length=3, side="left", multiple_of=2),
    "attention": ff.Mask("tokens"),
    "flattened": ff.Sequence("frames", flatten=True),
    "word_ids": ff.Sequence(ff.Categorical("words"), pad=0),
    "scaled_cells": ff.Numeric("even", scale="standard"),
    "category_ids": ff.Categorical("category"),
}


def assert_close(actual, expected):
    """Statistics that are summed piece by piece may differ in their last bit."""
    for key in {"standard", "scaled_cells"} & set(expected):
        torch.testing.assert_close(actual.pop(key), expected.pop(key))
    assert_same(actual, expected)


@pytest.mark.parametrize("files", [1, 3])
@pytest.mark.parametrize("suffix", ["parquet", "csv", "arrow"])
def test_every_field_gives_the_batches_of_a_dataset(suffix, files, tmp_path):
    is_flat = suffix == "csv"
    table = pa.table(FLAT if is_flat else FLAT | NESTED)
    fields = FLAT_FIELDS | ({"zip_number": ff.Numeric("zip")} if is_flat else NESTED_FIELDS)
    size = ROWS // files
    paths = [write(tmp_path / f"{at}.{suffix}", table.slice(at * size, size), 13) for at in range(files)]
    dataset, stream = ff.Dataset(paths, fields), ff.Stream(paths, fields, buffer="40kB")
    assert len(stream) == ROWS and stream.schema.outputs == dataset.schema.outputs
    for ours, theirs in zip(ff.Loader(stream, 8), ff.Loader(dataset, 8), strict=True):
        assert_close(ours, theirs)
    # All are kept first, so none may share the memory that a later window uses again.
    for shuffled in (stream, ff.Stream(paths, like=dataset, buffer="40kB")):
        batches = list(ff.Loader(shuffled, 8, shuffle=True, seed=0))
        assert sorted(torch.cat([batch["id"] for batch in batches]).tolist()) == list(range(ROWS))
        for batch in batches:
            assert_close(batch, dataset[batch["id"]])


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "table.parquet", pa.table(FLAT | NESTED), 13)


def test_rows_and_stock_batches_are_those_of_a_dataset(path):
    fields = {"id": "id", "word": "word", "tokens": "tokens"}
    fields["padded"] = ff.Sequence("late_uneven", pad=0)
    dataset, stream = ff.Dataset(path, fields), ff.Stream(path, fields, buffer=4000)
    assert_same(list(stream), [dataset[row] for row in range(ROWS)])
    for options in ({}, {"collate_fn": stream.collate}, {"drop_last": True}):
        assert_same(list(DataLoader(stream, 7, **options)), list(DataLoader(dataset, 7, **options)))
    for loader in (DataLoader, ff.Loader):
        assert_same(list(loader(stream, 7, collate_fn=list)), list(loader(dataset, 7, collate_fn=list)))
    assert_same(list(ff.Loader(pickle.loads(pickle.dumps(stream)), 7)), list(ff.Loader(dataset, 7)))


def test_label_filter_and_transform(path):
    options = {"label": "kind", "filter": pa.compute.field("id") > 20, "transform": lambda xy: xy[::-1]}
    dataset, stream = ff.Dataset(path, ["x"], **options), ff.Stream(path, ["x"], buffer=900, **options)
    assert len(stream) == 39
    assert_same(list(ff.Loader(stream, 4)), list(ff.Loader(dataset, 4)))
    assert_same(next(iter(stream.with_transform(None))), dataset.with_transform(None)[0])


def test_lists_far_longer_than_the_first_rows_come_in_the_same_order(tmp_path, monkeypatch):
    tokens = [[row] * (1 if row < 50 else 500) for row in range(200)]
    path = write(tmp_path / "t.parquet", pa.table({"id": range(200), "tokens": tokens}), 200)
    stream, dataset = ff.Stream(path, buffer="20kB"), ff.Dataset(path)
    roomy = list(ff.Loader(stream, 8, shuffle=True, seed=0))
    monkeypatch.setattr("fastframe.streaming.budget._SPARE_WINDOW_BYTES", 30_000)
    assert_same(list(ff.Loader(stream, 8, shuffle=True, seed=0)), roomy)
    assert_same(roomy, [dataset[batch["id"]] for batch in roomy])


def test_a_bad_value_is_blamed_on_its_own_file_and_row(tmp_path):
    values = np.arange(100.0)
    values[73] = 0.5
    for at in range(2):
        write(tmp_path / f"{at}.parquet", pa.table({"x": values[50 * at : 50 * at + 50]}), 10)
    stream = ff.Stream(tmp_path, ff.Numeric("x", dtype=torch.int64), buffer=2000)
    with pytest.raises(ff.DataError, match="fraction") as caught:
        list(ff.Loader(stream, 4, shuffle=True, seed=0))
    assert (caught.value.file, caught.value.row) == (str(tmp_path / "1.parquet"), 23)


def test_what_a_stream_cannot_do_is_a_clear_error(tmp_path):
    stream = numbered(tmp_path, [5])
    with pytest.raises(TypeError, match="use ff.Dataset"):
        stream[0]
    with pytest.raises(ValueError, match="sampler"):
        ff.Loader(stream, sampler=range(5))
    with pytest.raises(ValueError, match="buffer must be"):
        numbered(tmp_path, [5], buffer="lots")
    with pytest.raises(ff.DataError, match="no rows"):
        numbered(tmp_path, [0])


def test_a_subclass_that_changes_the_rows_is_honoured(tmp_path):
    class Doubled(ff.Stream):
        def __iter__(self):
            return (2 * row for row in super().__iter__())

    stream = Doubled({"id": [1, 2, 3]}, "id")
    for loader in (DataLoader, ff.Loader):
        assert [batch.tolist() for batch in loader(stream, 2)] == [[2, 4], [6]]
    with pytest.raises(ValueError, match="own __iter__"):
        ff.Loader(stream, shuffle=True)
