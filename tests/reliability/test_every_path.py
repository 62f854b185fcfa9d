"""Values that loaders tend to spoil arrive intact, however they are held and batched."""

import csv
import datetime
import decimal
import sys

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import torch
from torch.utils.data import DataLoader

import fastframe as ff

DAY = 86_400 * 10**6
OPENERS = {
    "memory": lambda *arguments: ff.Dataset(*arguments, cache=False),
    "cache": lambda *arguments: ff.Dataset(*arguments, cache=True),
    "stream": ff.Stream,
}
EVERY_PATH = pytest.mark.parametrize("opener", OPENERS.values(), ids=OPENERS)

#: A column, whose first row is sliced off; its field; and the dtype and cells that must come of it.
CASES = {
    "double": (
        [0, 0.1, 1e200, -1e-200],
        ff.Numeric("double", dtype=torch.float64),
        torch.float64,
        [0.1, 1e200, -1e-200],
    ),
    "half": (np.float16([0, 0.5, 1, 2]), "half", torch.float16, [0.5, 1, 2]),
    "gap": (
        [0, 2**60 + 1, None, 3],
        ff.Numeric("gap", dtype=torch.int64, fill=-1),
        torch.int64,
        [2**60 + 1, -1, 3],
    ),
    "unsigned": (np.uint64([0, 5, 2**63 + 7, 6]), "unsigned", torch.uint64, [5, 2**63 + 7, 6]),
    "date": ([datetime.date(1970, 1, day) for day in (9, 1, 2, 3)], "date", torch.int64, [0, DAY, 2 * DAY]),
    "instant": (np.array([9, 1, -2, 3], "M8[ms]"), "instant", torch.int64, [1000, -2000, 3000]),
    "duration": (np.array([9, 1, -2, 3], "m8[ms]"), "duration", torch.int64, [1000, -2000, 3000]),
    "price": (list(map(decimal.Decimal, ["9", "1.25", "2", "-3"])), "price", torch.float32, [1.25, 2, -3]),
    "text": (["x", "null", "NA", None], "text", None, ["null", "NA", None]),
    "words": ([["x"], [*"ab"], [*"cdef"], []], "words", None, [[*"ab"], [*"cdef"], []]),
    "uneven": ([[7], [1, 2, 3], [], [4]], "uneven", torch.int64, [[1, 2, 3], [], [4]]),
    "late": ([[7], None, [8, 9], [10, 11]], "late", torch.int64, [[], [8, 9], [10, 11]]),
    "fixed": (
        pa.FixedSizeListArray.from_arrays(np.arange(8), 2),
        "fixed",
        torch.int64,
        [[2, 3], [4, 5], [6, 7]],
    ),
}
FIELDS = {name: field for name, (_, field, _, _) in CASES.items()}


@pytest.fixture(params=["parquet", "arrow"])
def path(request, tmp_path):
    table = pa.table({name: case[0] for name, case in CASES.items()})[1:]
    path = tmp_path / f"table.{request.param}"
    if request.param == "parquet":
        pq.write_table(table, path, row_group_size=2)
    else:
        pyarrow.feather.write_feather(table, path, compression="uncompressed", chunksize=2)
    return path


def cells_of(parts):
    return [cell for part in parts for cell in (part if isinstance(part, list) else part.tolist())]


def assert_intact(batches):
    for name, (_, _, dtype, cells) in CASES.items():
        parts = [batch[name] for batch in batches]
        assert cells_of(parts) == cells, name
        assert {(type(part), getattr(part, "dtype", None)) for part in parts} == {(type(parts[0]), dtype)}, (
            name
        )


@EVERY_PATH
def test_types_and_cells_do_not_depend_on_the_batch(opener, path):
    dataset = opener(path, FIELDS)
    for size in (1, 2, 3):
        assert_intact(list(ff.Loader(dataset, size)))
        assert_intact(list(DataLoader(dataset, size)))


@EVERY_PATH
def test_writing_to_batches_changes_no_file_and_no_later_epoch(opener, path):
    content, dataset = path.read_bytes(), opener(path, FIELDS)
    for batch in [*ff.Loader(dataset, 3), *DataLoader(dataset, 1), next(iter(dataset))]:
        for part in batch.values():
            if isinstance(part, (torch.Tensor, ff.Ragged)):
                (part.values if isinstance(part, ff.Ragged) else part).zero_()
    assert_intact(list(ff.Loader(dataset, 3)))
    assert_intact(list(ff.Loader(opener(path, FIELDS), 3)))
    assert path.read_bytes() == content


@EVERY_PATH
@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_fork_in_the_middle_of_a_loop(opener, path):
    dataset = opener(path, FIELDS)
    half_used = iter(ff.Loader(dataset, 1))
    first = next(half_used)
    assert_intact(list(DataLoader(dataset, 2, num_workers=1, multiprocessing_context="fork", timeout=60)))
    assert_intact([first, *half_used])


@EVERY_PATH
@pytest.mark.one_backend
def test_a_csv_whose_last_block_changes_its_types(opener, tmp_path, monkeypatch):
    monkeypatch.setattr("fastframe.sources.csv.blocks.BLOCK_BYTES", 1 << 14)
    rows = [(5, 1, None, "two\r\nlines")] * 4000 + [(2**63 + 7, 0.5, "word", "None")]
    with open(path := tmp_path / "late.csv", "w", newline="") as file:
        csv.writer(file).writerows([("id", "number", "late", "text"), *rows])
    batches = list(ff.Loader(opener(path), 1500))
    assert (
        list(zip(*(cells_of(batch[name] for batch in batches) for name in batches[0]), strict=True)) == rows
    )
