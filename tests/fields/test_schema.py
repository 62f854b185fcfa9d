import copy
import datetime as dt
import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from support import assert_same

import fastframe as ff

#: Written by the first release. Every later one must open it, so never write it again.
SAVED = Path(__file__).with_name("schema_v1.json")

CATEGORIES = {
    "text": ["é\n", "b", "b"],
    "bytes": [b"\xff", b"a", None],
    "bool": [True, False, True],
    "int64": [-5, 2**62, -5],
    "uint64": [2**63, 1, 1],
    "float32": np.array([0.1, 2, 2], np.float32),
    "float64": [0.1, float("inf"), None],
    "days": [dt.date(2024, 1, day) for day in (2, 1, 2)],
    "local": [dt.datetime(2024, 1, 1, hour) for hour in (2, 1, 2)],
    "utc": [dt.datetime(2024, 1, 1, hour, tzinfo=dt.timezone.utc) for hour in (2, 1, 2)],
    "duration": [dt.timedelta(days) for days in (2, 1, 2)],
    "time": [dt.time(hour) for hour in (2, 1, 2)],
}
TABLE = CATEGORIES | {
    "n": [1.0, None, 5.0],
    "pair": [[0, 2], [1, 4], [2, 10]],
    "tokens": [[1, 2, 3], [4], []],
    "nested": [[[1], [2, 3]], [[4]], []],
    "tags": ["p q", "q", None],
    "y": ["no", "yes", "no"],
}
FIELDS = {
    "ids": ff.Categorical(list(CATEGORIES)),
    "joined": [
        ff.Numeric("n", fill="median", scale="minmax"),
        ff.Mask("n"),
        ff.Categorical("text", min_count=2, one_hot=True),
        ff.Label("tags", sep=" ", one_hot=True),
    ],
    "scaled": (ff.Numeric("n", scale="standard", dtype=torch.float16), ff.Numeric("pair", scale="minmax")),
    "logged": ff.Numeric("n", fill=0, scale="log1p"),
    "hashed": ff.Categorical("text", buckets=100),
    "padded": ff.Sequence("tokens", dtype=torch.int32, max_length=2, pad=-1, side="left", multiple_of=3),
    "mask": ff.Mask("tokens"),
    "flat": ff.Sequence("nested", flatten=True),
    7: ("nested", "text", "int64", ff.Categorical("tags", sep=" ")),
}


def plain(batch):
    if isinstance(batch, dict):
        return {key: plain(part) for key, part in batch.items()}
    return tuple(map(plain, batch)) if isinstance(batch, tuple) else getattr(batch, "tolist", lambda: batch)()


@pytest.fixture(scope="module")
def dataset():
    return ff.Dataset(TABLE, FIELDS, label=ff.Label("y", classes=["yes", "no"]))


def test_the_first_releases_schema_opens_and_encodes_as_it_did(dataset):
    schema = ff.Schema.load(SAVED)
    x, y = plain(schema.encode(TABLE))
    assert y == [1, 0, 1]
    assert x == {
        "ids": [
            [2, 2, 2, 1, 2, 1, 1] + [2] * 5,
            [1, 1, 1, 2, 1, 2, 2] + [1] * 5,
            [1, 0, 2, 1, 1, 2, 0] + [2] * 5,
        ],
        "joined": [[0, 1, 1, 0, 1, 1], [0.5, 0, 0, 1, 0, 1], [1, 1, 0, 1, 0, 0]],
        "scaled": (pytest.approx([-1, np.nan, 1], nan_ok=True), [[0, 0], [0.5, 0.25], [1, 1]]),
        "logged": pytest.approx(np.log([2, 1, 6]).tolist()),
        "hashed": [91, 45, 45],
        "padded": [[-1, 1, 2], [-1, -1, 4], [-1, -1, -1]],
        "mask": [[False, True, True], [False, False, True], [False, False, False]],
        "flat": [[1, 2, 3], [4], []],
        7: (TABLE["nested"], TABLE["text"], TABLE["int64"], [[1, 2], [2], []]),
    }
    assert_same(schema.encode(TABLE), dataset[:])


def test_a_schema_survives_saving_and_pickling(dataset, tmp_path):
    dataset.schema.save(tmp_path / "schema.json")
    assert os.listdir(tmp_path) == ["schema.json"]
    dataset.schema.encode(TABLE)
    for schema in (ff.Schema.load(tmp_path / "schema.json"), pickle.loads(pickle.dumps(dataset.schema))):
        assert schema == dataset.schema
        assert schema.source_types == dataset.schema.source_types
        assert_same(ff.Dataset(TABLE, like=schema)[:], dataset[:])
        for name in CATEGORIES.keys() - {"float32"}:
            assert schema.classes(name) == [None, *sorted(set(CATEGORIES[name]) - {None})]


def test_a_failed_save_leaves_the_old_file(dataset, tmp_path, monkeypatch):
    def disk_full(_):
        raise OSError("no space left")

    path = tmp_path / "schema.json"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="no space"):
        dataset.schema.save(path)
    assert (os.listdir(tmp_path), path.read_text()) == (["schema.json"], "old")


def test_a_newer_version_is_refused(tmp_path):
    (tmp_path / "s.json").write_text('{"format": "fastframe.schema", "version": 2, "new": []}')
    with pytest.raises(ff.DataError, match=r"s\.json.*version 2, newer.*Upgrade"):
        ff.Schema.load(tmp_path / "s.json")


@pytest.mark.parametrize(
    "content", [b"", b"[]", b"{}", b"[" * 100_000, pickle.dumps({}), "cut"], ids=range(6)
)
def test_other_files_are_refused(tmp_path, content):
    (tmp_path / "s.json").write_bytes(SAVED.read_bytes()[:-9] if content == "cut" else content)
    with pytest.raises(ff.DataError, match="not a fastframe schema, or it is damaged"):
        ff.Schema.load(tmp_path / "s.json")


def places(node, path=()):
    for key, child in (
        node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    ):
        yield (*path, key)
        yield from places(child, (*path, key))


@pytest.mark.one_backend
def test_a_damaged_entry_gives_a_data_error_or_a_batch(tmp_path):
    document, random, refused = json.loads(SAVED.read_bytes()), np.random.default_rng(0), 0
    paths = list(places(document))
    for *above, key in paths:
        parent = damaged = copy.deepcopy(document)
        for step in above:
            parent = parent[step]
        parent[key] = [None, "text", -1, 0, 1.5, [], {}][random.integers(7)]
        (tmp_path / "s.json").write_text(json.dumps(damaged))
        try:
            ff.Schema.load(tmp_path / "s.json").encode(TABLE)
        except ff.DataError:
            refused += 1
    assert refused > 0.8 * len(paths)


def test_cardinality_classes_and_outputs(dataset):
    schema = dataset.schema
    assert (schema.cardinality("Y"), schema.cardinality(["bool", "days"])) == (2, [3, 3])
    assert schema.classes("y") == ["yes", "no"]
    assert schema.outputs["batch[0]['padded']"] == "int32 [batch, longest]"
    assert schema.source_types["n"] == "double"
    with pytest.raises(ff.DataError, match="no Label or Categorical"):
        schema.classes("n")
    hashed = ff.Dataset(TABLE, ff.Categorical("text", buckets=9)).schema
    assert hashed.cardinality("text") == 10
    with pytest.raises(ValueError, match="keep no values"):
        hashed.classes("text")


@pytest.mark.parametrize("scale", [None, "standard", "minmax", "log1p"])
def test_decode_gives_the_original_units(scale):
    source = {"a": [0, 1, 2], "y": [-3.0, 0.0, 250.0]}
    dataset = ff.Dataset(source, label=ff.Numeric("y", scale=scale))
    for shape in [(3,), (3, 1)]:
        decoded = dataset.schema.decode("y", dataset[:][1].view(shape))
        np.testing.assert_allclose(decoded, np.reshape(source["y"], shape), atol=1e-4)


def test_decode_of_several_targets():
    dataset = ff.Dataset({"a": [1, 3], "b": [10, 50]}, ff.Numeric(..., scale="standard"))
    assert dataset.schema.decode(["a", "b"], dataset[:]).tolist() == [[1, 10], [3, 50]]
    with pytest.raises(ValueError, match="do not fit"):
        dataset.schema.decode(["a"], dataset[:])


def test_decode_of_ids(dataset):
    assert dataset.schema.decode("y", torch.tensor([[0], [1]])) == [["yes"], ["no"]]
    assert dataset.schema.decode("y", torch.tensor(1)) == "no"
    with pytest.raises(ff.DataError, match="value -100.*padding"):
        dataset.schema.decode("y", torch.tensor([-100]))
    with pytest.raises(TypeError, match="argmax"):
        dataset.schema.decode("y", torch.rand(2, 2))


def test_repr_shows_rows_fields_and_memory_and_escapes_html():
    dataset = ff.Dataset({"<b>": np.zeros((1500, 2))})
    assert "1,500 rows, 12.0 kB" in repr(dataset)
    assert "batch['<b>']: float32 [batch, 2]" in repr(dataset)
    assert "<b>" not in dataset._repr_html_()
    assert "&lt;b&gt;" in dataset._repr_html_()


@pytest.mark.parametrize("ids", [ff.Categorical("tags", sep=" "), ff.Label("tags", sep=" ")])
def test_the_mask_of_a_sequence_of_ids_is_saved_and_cached(tmp_path, ids):
    (path := tmp_path / "tags.csv").write_text("tags,y\np q,0\nq,1\n")
    dataset = ff.Dataset(path, (ff.Sequence(ids, pad=0), ff.Mask("tags")), cache=tmp_path / "cache")
    assert dataset[:][1].tolist() == [[True, True], [True, False]]
    dataset.schema.save(tmp_path / "schema.json")
    loaded = ff.Schema.load(tmp_path / "schema.json")
    assert loaded == dataset.schema
    assert_same(loaded.encode(path), dataset[:])


def test_decode_of_multi_hot_rows():
    tags = [["a", "c"], [], ["b"]]
    dataset = ff.Dataset({"tags": tags}, ff.Label("tags", one_hot=True))
    hot, decode = dataset[:], dataset.schema.decode
    assert decode("tags", hot) == decode("tags", hot > 0.5) == tags
    assert decode("tags", hot[0]) == ["a", "c"]
    assert decode("tags", torch.tensor([1, 0, 1])) == ["b", "a", "b"]
    assert decode("tags", torch.tensor([[2, 0, 1]])) == [["c", "a", "b"]]
    with pytest.raises(TypeError, match="threshold"):
        decode("tags", hot.sigmoid())
    with pytest.raises(TypeError, match=r"tensor\.bool"):
        decode("tags", hot.long())


def test_saving_names_a_folder_that_is_missing(dataset, tmp_path):
    with pytest.raises(FileNotFoundError) as caught:
        dataset.schema.save(tmp_path / "model" / "schema.json")
    assert Path(caught.value.filename).name == "model"
