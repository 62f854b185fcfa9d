import json
import os
import pickle

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastframe as ff
from fastframe.cache import manifest
from fastframe.cache.folder import entries

pytestmark = pytest.mark.one_backend


def test_bytes_that_a_file_calls_objects_are_never_unpickled(tmp_path):
    claim = {"ARROW:extension:name": "fastframe.object", "ARROW:extension:metadata": ""}
    kind = pa.large_list(pa.struct([pa.field("blob", pa.large_binary(), metadata=claim)]))
    cells = [[{"blob": pickle.dumps("unpickled")}]]
    pq.write_table(pa.table({"c": pa.array(cells, kind)}), tmp_path / "claims.parquet")
    assert ff.Dataset(tmp_path / "claims.parquet", "c", cache=tmp_path / "cache")[:] == cells


@pytest.mark.parametrize("cells", [[1, "a"], [[1, "a"], []], [[{"a": 1}], [{"a": "b"}]]], ids=ascii)
def test_real_objects_come_back(cells, tmp_path):
    path = tmp_path / "mixed.jsonl"
    path.write_text("".join(json.dumps({"c": cell}) + "\n" for cell in cells))
    for _ in range(2):
        assert ff.Dataset(path, "c", cache=tmp_path / "cache")[:] == cells


@pytest.mark.skipif(not hasattr(os, "getuid"), reason="files have no owner's id")
def test_data_of_another_user_is_not_read(tmp_path, monkeypatch):
    (tmp_path / "a.csv").write_text("a\n1\n")
    ff.Dataset(tmp_path / "a.csv", cache=tmp_path / "cache")
    (entry,) = entries(tmp_path / "cache")
    with open(entry.data, "rb") as data:
        assert manifest.read(entry, data) is not None
        monkeypatch.setattr(manifest, "user", lambda: os.getuid() + 1)
        assert manifest.read(entry, data) is None
