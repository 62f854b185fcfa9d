import gzip
import io
import os
import pickle
import threading

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch
from pyarrow import feather

import fastframe as ff
from fastframe.sources import Want, open_source

pytestmark = pytest.mark.one_backend

FRAME = pd.DataFrame({"id": np.arange(20_000), "x": np.random.default_rng(0).integers(0, 2**20, 20_000) / 4})


def encoded(name):
    if name.endswith(".gz"):
        return gzip.compress(encoded(name[:-3]), 1)
    sink = io.BytesIO()
    {
        "csv": lambda: FRAME.to_csv(sink, index=False),
        "jsonl": lambda: FRAME.to_json(sink, orient="records", lines=True),
        "feather": lambda: feather.write_feather(FRAME, sink, chunksize=8000),
    }.get(name.rpartition(".")[2], lambda: FRAME.to_parquet(sink, row_group_size=8000))()
    return sink.getvalue()


def epoch(dataset, **loading):
    return torch.cat(list(ff.Loader(dataset, 4096, **loading)))


def table_of(source, **reading):
    opened = open_source(source, **reading)
    return opened.read(dict.fromkeys(opened.names, Want.NATURAL))


@pytest.mark.parametrize("name", ["t.parquet", "t.csv", "t.csv.gz", "t.jsonl", "t.feather", "no suffix"])
def test_every_format_through_every_interface(s3, name):
    uri, expected = s3.put(name, encoded(name)), torch.tensor(FRAME.to_numpy("float32"))
    reading = {"storage_options": s3.options}
    assert torch.equal(ff.as_tensor(uri, dtype=torch.float32, **reading), expected)
    assert torch.equal(ff.Dataset(uri, ["id", "x"], cache=True, **reading)[:], expected)
    assert torch.equal(epoch(pickle.loads(pickle.dumps(ff.Stream(uri, ["id", "x"], **reading)))), expected)


@pytest.mark.parametrize("name", ["t.parquet", "t.csv.gz"])
@pytest.mark.parametrize("client", ["s3fs", "web", "web without ranges", "memory", "zip"])
def test_fsspec(s3, client, name):
    uri, options = s3.put(name, encoded(name)), None
    if client == "s3fs":
        options = {**s3.options, "config_kwargs": {"read_timeout": 20}}
    elif client == "memory":
        fsspec.filesystem("memory").pipe(uri := f"memory://{s3.bucket}/{name}", encoded(name))
    elif client == "zip":
        archive = fsspec.filesystem("zip", mode="w", fo=f"memory://{s3.bucket}.zip")
        archive.pipe_file(f"in/{name}", encoded(name))
        archive.close()
        uri = f"zip://in/t.*::memory://{s3.bucket}.zip"
    else:
        uri = f"{s3.url}/{s3.bucket}/{name}?download=1"
        s3.spoil = lambda request: "no ranges" if "without" in client else None
    assert ff.Dataset(uri, "id", cache=True, storage_options=options)[:].tolist() == FRAME["id"].tolist()


def test_nested_columns_and_row_groups_too_large_to_hold(s3, monkeypatch):
    table = pa.table(
        {"l": [[at] * (at % 3) for at in range(3000)], "s": [{"a": str(at)} for at in range(3000)]}
    )
    uri = s3.put("t.parquet", table.append_column("x", [FRAME["x"][:3000]]), row_group_size=2000)
    monkeypatch.setattr("fastframe.sources.pieces.TABLE_BYTES", 2000)
    monkeypatch.setattr("fastframe.sources.parquet._PAGE_BYTES", 5000)
    source = open_source(uri, storage_options=s3.options)
    read = pa.concat_tables(source.scan(dict.fromkeys(source.names, Want.NATURAL)))
    assert read.to_pydict() == {**table.flatten().to_pydict(), "x": FRAME["x"][:3000].tolist()}
    s3.spoil = lambda request: 403 if request.is_read else None
    with pytest.raises(ff.DataError, match="t.parquet: it cannot be fetched"):
        source.read({"l": Want.NATURAL})


def test_the_options_of_pandas_and_of_pyarrow(s3, monkeypatch):
    uri, host = s3.put("t.parquet", pa.table({"a": [1]})), s3.url.removeprefix("http://")
    login, region = uri.replace("//", "//mine:a%2Fb@"), {"region_name": "eu-west-1"}
    boto = {"aws_access_key_id": "mine", "aws_secret_access_key": "b", "endpoint_url": s3.url, **region}
    arrow = {"endpoint_override": host, "scheme": "http", "region": "eu-west-1"}
    for source, options in [
        (uri, {"key": "mine", "secret": "b", "token": None, "endpoint_url": s3.url, "client_kwargs": region}),
        (uri, {"anon": False, "client_kwargs": boto}),
        (uri, {"access_key": "mine", "secret_key": "b", **arrow}),
        (f"{login}?endpoint_override={host}&scheme=http&region=eu-west-1", None),
    ]:
        assert ff.as_tensor(source, storage_options=options).tolist() == [[1]]
        assert "Credential=mine/" in s3.requests[-1].authorization
        assert "/eu-west-1/" in s3.requests[-1].authorization
    assert ff.as_tensor(uri, storage_options={**s3.options, "anon": True}).tolist() == [[1]]
    assert not s3.requests[-1].authorization
    with pytest.raises(ff.DataError, match="secrett"):
        ff.as_tensor(uri, storage_options={**s3.options, "secrett": "b"})
    with pytest.raises(TypeError, match="applies to remote URIs"):
        ff.as_tensor({"a": [1]}, storage_options=s3.options)
    with pytest.raises(TypeError, match="takes a dict"):
        ff.as_tensor(uri, storage_options="anon")


def test_with_no_endpoint_the_region_is_that_of_the_bucket(s3, monkeypatch):
    from pyarrow import fs

    uri, real, asked = s3.put("t.parquet", pa.table({"a": [1]})), fs.S3FileSystem, {}
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setattr(fs, "resolve_s3_region", {s3.bucket: "sa-east-1"}.get)

    def on_loopback(**options):
        asked.update(options)
        return real(endpoint_override=s3.url, region="us-east-1", anonymous=True)

    monkeypatch.setattr(fs, "S3FileSystem", on_loopback)
    assert ff.as_tensor(uri).tolist() == [[1]]
    assert (asked["region"], asked["endpoint_override"]) == ("sa-east-1", None)


@pytest.mark.parametrize("extra", [{}, {"config_kwargs": {}}], ids=["pyarrow", "s3fs"])
def test_folders_and_globs_mean_what_they_do_on_a_disk(s3, tmp_path, extra):
    names = ["y=2/part-10.csv", "y=2/part-2.csv", "y=10/m=a b/0.csv", "y=2/_SUCCESS", "_temporary/0.csv"]
    for number, name in enumerate(
        f"t/{name}" for name in [*names, "y=2/.0.csv.crc", "top.csv", "a[1]/0.csv"]
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"n\n{number}\n")
        s3.put(name, (tmp_path / name).read_bytes())
    s3.put("t/y=2/", b"")
    s3.put("t2/0.csv", b"n\n-1\n")
    reading = {"storage_options": s3.options | extra}
    # Each connection through s3fs takes half a second.
    for pattern in ["t", "t/y=1*"] + ["t/*.csv", "t/y=*/*.csv", "t/**/?.csv", "t/_temp*/*", "t/a[1]"] * (
        not extra
    ):
        assert table_of(f"{s3.root}/{pattern}", **reading) == table_of(f"{tmp_path}/{pattern}"), pattern
    if extra:
        return
    mixed = [f"{s3.root}/t2/", tmp_path / "t/top.csv", f"{s3.root}/t/y=2/part-2.csv", f"{s3.root}/t2/"]
    assert ff.as_tensor(mixed, "n", **reading).tolist() == [-1, 6, 1, -1]
    for missing in ["t/no.csv", "t/*.parquet", "no/*"]:
        with pytest.raises(FileNotFoundError, match=f"{s3.root}/{missing[:2]}"):
            table_of(f"{s3.root}/{missing}", **reading)
    s3.put("t/_delta_log/0.json", b"{}")
    with pytest.raises(ff.DataError, match="Delta table"):
        table_of(f"{s3.root}/t", **reading)


def test_only_what_is_needed_is_fetched(s3):
    values = np.random.default_rng(0).random((20, 80_000))
    table = pa.table({"id": np.arange(80_000), **{f"c{at}": column for at, column in enumerate(values)}})
    uri = s3.put("t.parquet", table, row_group_size=20_000, use_dictionary=False, compression="none")
    column, footer, reading = 8 * 80_000, 80_000, {"storage_options": s3.options}
    assert np.array_equal(ff.as_tensor(uri, ["c3", "c17"], **reading), values[[3, 17]].T)
    assert 2 * column < s3.bytes_read() < 2 * column + footer
    dataset = ff.Dataset(uri, ["c3"], filter=pc.field("id") >= 70_000, **reading)
    assert np.array_equal(dataset[:][:, 0], values[3, 70_000:].astype("float32"))
    assert s3.bytes_read() < 2 * column / 4 + footer
    stream = ff.Stream(uri, "id", **reading)
    s3.bytes_read()
    assert len(epoch(stream, distributed=(1, 4))) == 20_000
    assert s3.bytes_read() < column / 2


def test_null_counts_spare_a_stream_the_search_for_gaps(s3):
    def reads(**writing):
        uri = s3.put("t.parquet", pa.table({"id": range(40)}), row_group_size=1, **writing)
        s3.bytes_read()
        assert len(ff.Stream(uri, "id", storage_options=s3.options)) == 40
        return sum(request.is_read for request in s3.requests)

    assert reads() < 20 < 40 < reads(write_statistics=False)


def test_many_objects_are_listed_once_and_opened_together(s3):
    for day in range(12):
        s3.put(f"t/day={day}/0.parquet", pa.table({"v": [day]}))
    together, seen = threading.Barrier(12, timeout=20), set()

    def wait_for_all(request):
        if request.is_read and request.key not in seen:
            seen.add(request.key)
            together.wait()

    s3.spoil = wait_for_all
    dataset = ff.Dataset(f"{s3.root}/t/", "v", filter=pc.field("day") == 7, storage_options=s3.options)
    assert dataset[:].tolist() == [7]
    assert not together.broken
    listings = [one for one in s3.requests if "list-type" in one.query and "max-keys=1&" not in one.query]
    assert len(listings) == 1
    assert sum(request.is_read for request in s3.requests) == 12 + 1
    s3.spoil = lambda request: None
    source = open_source(f"{s3.root}/t/", storage_options=s3.options)
    seen.clear()
    s3.spoil = wait_for_all
    assert pa.concat_tables(source.scan({"v": Want.NATURAL}))["v"].to_pylist() == list(range(12))
    assert not together.broken


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("extra", [{}, {"config_kwargs": {}}], ids=["pyarrow", "s3fs"])
def test_forked_workers_make_their_own_connections(s3, extra):
    stream = ff.Stream(s3.put("t.parquet", encoded("t.parquet")), "id", storage_options=s3.options | extra)
    loader = torch.utils.data.DataLoader(
        stream, 1000, num_workers=2, multiprocessing_context="fork", timeout=60
    )
    assert sorted(torch.cat(list(loader)).tolist()) == epoch(stream).tolist() == FRAME["id"].tolist()
