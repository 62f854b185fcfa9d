"""Small files that decode to ten times the buffer, which is well above the buffer and the overhead."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from stream.cases import linux_only
from support import run_python

pytestmark = [pytest.mark.one_backend, linux_only]

BUFFER, OVERHEAD = 50_000_000, 300_000_000
DECODED = 10 * BUFFER


def repeated(table, times):
    return pa.concat_tables([table] * times)


def text(lengths, codes):
    cells = pa.DictionaryArray.from_arrays(codes, ["x" * length for length in lengths])
    return pa.table({"id": np.zeros(len(codes), int), "text": cells})


def numbers():
    return repeated(pa.table(dict.fromkeys(["id", *"abcdefghi"], np.arange(62_500) % 2 << 40)), 100)


def lists():
    cells = pa.ListArray.from_arrays(np.arange(101) * 1250, np.full(125_000, 1 << 40))
    return repeated(pa.table({"id": np.zeros(100, int), "cells": cells}), 500)


#: The table, its row groups, and the percentage of the epoch to take.
CASES = {
    "many row groups": (numbers, 100, 100),
    "lists in one row group": (lists, 1, 100),
    # It looks as if it fits in one window, which is then decoded again for each part that does fit.
    "long text after short": (lambda: text([1, DECODED // 10_000], (np.arange(11_000) >= 1000) * 1), 1, 2),
}


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("memory")
    for name, (make, groups, _) in CASES.items():
        table = make()
        # Without Arrow's schema, a dictionary is read as plain text.
        pq.write_table(table, folder / f"{name}.parquet", len(table) // groups, store_schema=False)
    steps = json.dumps({name: case[2] for name, case in CASES.items()})
    return json.loads(run_python(Path(__file__).with_name("memory_job.py"), BUFFER, steps, cwd=folder))


@pytest.mark.parametrize("case", CASES)
def test_an_epoch_stays_within_the_buffer_and_the_overhead(measured, case):
    (rows, added), (make, _, percent) = measured[case], CASES[case]
    assert rows == len(make()) * percent // 100 and added < BUFFER + OVERHEAD
