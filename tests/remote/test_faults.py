import io
import itertools
import pickle
import time
import traceback
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import fastframe as ff
from fastframe.sources import public_name

pytestmark = pytest.mark.one_backend

ROWS = 30_000


def numbers(name, first=0):
    """Of one size and one layout, whatever `first` is."""
    values = 100_000 + first + np.arange(ROWS)
    if name.endswith("csv"):
        return "\n".join(map(str, ["v", *values])).encode()
    writing = {"row_group_size": ROWS // 3, "use_dictionary": False, "compression": "none"}
    pq.write_table(pa.table({"v": values}), sink := io.BytesIO(), **writing)
    return sink.getvalue()


def source(s3, client, name):
    uri = s3.put(name, numbers(name))
    if client == "web":
        return f"{s3.url}/{s3.bucket}/{name}?X-Amz-Signature=private0123&Expires=1", {}
    once = {"config_kwargs": {"retries": {"total_max_attempts": 1}}}
    return uri, {"storage_options": s3.options | (once if client == "s3fs" else {})}


def epoch(stream):
    return (torch.cat(list(ff.Loader(stream, 4096))) - 100_000).tolist()


@pytest.mark.parametrize("name", ["t.parquet", "t.csv"])
@pytest.mark.parametrize("client", ["pyarrow", "web"])
def test_passing_faults_are_retried(s3, client, name):
    uri, reading = source(s3, client, name)
    faults, tries = itertools.cycle([503, "cut", "slow", "cut", 500]), Counter()

    def spoil_each_first_try(request):
        tries[key := (request.method, request.range)] += 1
        fault = next(faults) if tries[key] == 1 else None
        return time.sleep(0.05) if fault == "slow" else fault

    s3.spoil = spoil_each_first_try
    stream = ff.Stream(uri, "v", **reading)
    tries.clear()
    assert epoch(stream) == list(range(ROWS))
    assert max(tries.values()) > 1


@pytest.mark.parametrize("fault", [403, 500, "cut"])
@pytest.mark.parametrize(
    ("client", "name"), [("pyarrow", "t.parquet"), ("pyarrow", "t.csv"), ("web", "t.csv")]
)
def test_a_lasting_fault_ends_the_epoch_with_an_error(s3, client, name, fault):
    uri, reading = source(s3, client, name)
    stream = ff.Stream(uri, "v", **reading)
    s3.spoil = lambda request: fault if request.is_read else None
    with pytest.raises(ff.DataError, match="cannot be fetched") as caught:
        epoch(stream)
    assert caught.value.file.endswith(f"{s3.bucket}/{name}")
    s3.spoil = lambda request: None
    assert epoch(stream) == list(range(ROWS))


def test_a_listing_that_fails_is_not_an_empty_one(s3):
    for name in ["t/a1/0.csv", "t/a2/0.csv"]:
        s3.put(name, b"v\n1\n")
    s3.spoil = lambda request: 403 if "a2" in request.query else None
    with pytest.raises(ff.DataError, match="cannot be fetched"):
        ff.Dataset(f"{s3.root}/t/a*/*.csv", storage_options=s3.options)


@pytest.mark.parametrize("client", ["pyarrow", "s3fs", "web"])
def test_the_cache_sees_a_write_of_the_same_size_and_second(s3, client):
    uri, reading = source(s3, client, "t.parquet")
    assert ff.Dataset(uri, "v", cache=True, **reading)[0] == 100_000
    assert s3.bytes_read()
    dataset = ff.Dataset(uri, "v", cache=True, **reading)
    assert pickle.loads(pickle.dumps(dataset))[0] == 100_000
    assert not s3.bytes_read()
    s3.put("t.parquet", numbers("t.parquet", 5))
    assert ff.Dataset(uri, "v", cache=True, **reading)[0] == 100_005


@pytest.mark.parametrize("name", ["t.parquet", "t.csv"])
def test_an_object_replaced_in_mid_read_is_never_mixed(s3, name):
    uri, reading = source(s3, "pyarrow", name)

    def replace_at_the_third_read(first):
        reads = itertools.count(1)
        s3.spoil = lambda one: (
            s3.put(name, numbers(name, first)) if one.is_read and next(reads) == 3 else None
        )

    replace_at_the_third_read(1)
    with pytest.raises(ff.DataError, match=f"{name}.*has changed"):
        ff.as_tensor(uri, **reading)
    replace_at_the_third_read(2)
    assert (ff.Dataset(uri, "v", cache=True, **reading)[:] - 100_002).tolist() == list(range(ROWS))
    stream = ff.Stream(uri, "v", **reading)
    for change in (lambda: s3.put(name, numbers(name, 3)), lambda: s3.delete(name)):
        change()
        with pytest.raises(ff.DataError, match=f"{name}.*has changed"):
            next(iter(ff.Loader(stream, 10)))


def chain(error):
    while error is not None:
        yield from traceback.format_exception(type(error), error, None)
        yield repr(error) + repr(vars(error))
        error = error.__cause__ or error.__context__


@pytest.mark.parametrize("client", ["pyarrow", "s3fs", "web", "login"])
def test_credentials_are_never_shown_or_saved(s3, cache_folder, client):
    uri, reading = source(s3, client, "t.parquet")
    if client == "login":
        uri = uri.replace("//", "//PRIVATEKEY:private/pass@word@")
        reading = {"storage_options": {"endpoint_url": s3.url, "region": "us-east-1"}}
    dataset, stream = ff.Dataset(uri, "v", cache=True, **reading), ff.Stream(uri, "v", **reading)
    shown = [repr(dataset), repr(stream), repr(dataset.schema), repr(ff.Loader(stream).state_dict())]
    shown += [f"{path} {path.read_bytes()}" for path in cache_folder.rglob("*") if path.is_file()]
    s3.put("bad.parquet", b"not a table")
    for other in ("bad.parquet", "missing.parquet"):
        with pytest.raises((ff.DataError, FileNotFoundError), match=other) as caught:
            ff.Dataset(uri.replace("t.parquet", other), **reading)
        shown += chain(caught.value)
    s3.spoil = lambda request: 403 if request.is_read else None
    with pytest.raises(ff.DataError, match="t.parquet") as caught:
        epoch(stream)
    assert "private" not in " ".join([*shown, *chain(caught.value)]).lower()


@pytest.mark.parametrize(
    ("uri", "name"),
    [
        ("s3://key:a/b@c@bucket/x?region=y", "s3://bucket/x"),
        ("s3://bucket/part-?.csv", None),
        ("s3://bucket/time=10:30/a@b.csv", None),
        ("https://token@host/x.csv?signature", "https://host/x.csv"),
        ("https://host:8080/a@b.csv", None),
        ("abfs://container@account.dfs.core.windows.net/x", None),
        ("zip://a.csv::ftp://me:secret@host/x.zip", "zip://a.csv::ftp://host/x.zip"),
        ("folder/a:b@c?d=e", None),
    ],
)
def test_public_names(uri, name):
    assert public_name(uri) == (name or uri)
