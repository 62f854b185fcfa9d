"""What the cache's tests share."""

import multiprocessing
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastframe as ff
from fastframe.cache import opening

ROWS = 20_000

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, /proc and resource limits")


def write_numbers(path, rows=ROWS):
    numbers = np.arange(rows)
    tokens = pa.ListArray.from_arrays(np.arange(0, 2 * rows + 1, 2), numbers.repeat(2))
    table = pa.table({"n": numbers, "text": pa.array(numbers).cast(pa.string()), "tokens": tokens})
    pq.write_table(table, path, row_group_size=rows // 4)
    return path


def open_numbers(path, key="n", cache=True):
    """Each key makes another entry of the same size."""
    fields = {key: "n", "text": "text", "id": ff.Categorical("n"), "tokens": ff.Sequence("tokens")}
    return ff.Dataset(path, fields, cache=cache)


def assert_numbers(dataset, rows=ROWS):
    numbers, text, ids, tokens = dataset[:].values()
    assert numbers.tolist() == (ids - 1).tolist() == tokens.values[::2].tolist() == list(range(rows))
    assert text == list(map(str, range(rows)))


def is_cached(dataset):
    return "in the cache" in repr(dataset)


def entries(folder):
    return sorted(path for path in folder.glob("fastframe-*") if path.is_dir())


def after_reading(monkeypatch, action):
    """Act in the middle of each build: the data is written, and the manifest is not."""
    build = opening.build
    monkeypatch.setattr(opening, "build", lambda *arguments: (build(*arguments), action())[0])


def forked(function, *arguments):
    process = multiprocessing.get_context("fork").Process(target=function, args=arguments, daemon=True)
    process.start()
    return process


def exit_code(process):
    process.join(60)
    return process.exitcode
