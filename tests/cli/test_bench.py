import signal
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from support import assert_same

import fastframe as ff
from fastframe.cli import sampling
from fastframe.cli.alternatives import alternatives
from fastframe.sources.csv.source import CsvFile

pytestmark = pytest.mark.one_backend

PEERS = ["DataLoader of ff.Dataset", "expert loop, index_select", "expert loop, np.take", "pandas Dataset"]


def number(text):
    return float(text.replace(",", "").removesuffix("x"))


def test_it_compares_rates_on_the_columns_that_make_tensors(cli):
    Path("t.csv").write_text("x,note,y\n" + "".join(f"{row},n{row},{'ab'[row % 2]}\n" for row in range(50)))
    run = cli("bench t.csv --label y --batch-size 8 --seconds 0.01")
    assert "all 50 rows in memory, shuffled batches of 8 on cpu" in run.out
    assert "Left out 'note'" in run.out
    ours = number(run.row("ff.Loader")[0])
    for name in [*PEERS, "TensorDataset"]:
        rate, ratio = map(number, run.row(name))
        assert ratio == pytest.approx(ours / rate, rel=0.02, abs=0.01)


def test_ragged_rows_on_another_device(cli):
    pq.write_table(pa.table({"tokens": [[1], [2, 3], []], "y": [0, 1, 0]}), "t.parquet")
    run = cli("bench t.parquet --device meta --seconds 0.01")
    assert all(number(run.row(name)[0]) > 0 for name in ["ff.Loader", "ff.Loader, resident", *PEERS])
    assert "TensorDataset does not apply" in run.out


def test_it_loads_only_the_start_of_a_large_file(cli, monkeypatch):
    pq.write_table(pa.table({"x": np.arange(100_000)}), "t.parquet", row_group_size=10_000)
    assert "the first 15,000 rows" in cli("bench t.parquet --rows 15000 --seconds 0.001 --batch-size 8").out
    monkeypatch.setattr(sampling, "MOST_BYTES", 1)
    assert "the first" in cli("bench t.parquet --seconds 0.001 --batch-size 8").out


@pytest.mark.parametrize("on_interrupt", [signal.default_int_handler, signal.SIG_IGN])
def test_it_does_not_wait_for_a_source_that_goes_silent(cli, monkeypatch, request, on_interrupt):
    before = signal.signal(signal.SIGINT, on_interrupt)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    pieces = CsvFile.pieces

    def stalling(self, columns):
        yield from pieces(self, columns)
        for _ in range(3000):
            time.sleep(0.01)

    monkeypatch.setattr(CsvFile, "pieces", stalling)
    monkeypatch.setattr(sampling, "SECONDS", 0.01)
    Path("t.csv").write_text("a,b\n1,2\n3,4\n")
    assert "the first 2 rows" in cli("bench t.csv --seconds 0.001").out
    assert signal.getsignal(signal.SIGINT) is on_interrupt


@pytest.mark.parametrize(("names", "count"), [("matrix flag", 4), ("matrix tokens text", 3), ("tokens", 2)])
def test_the_alternatives_give_the_same_batches(names, count):
    table = {
        "matrix": np.arange(30.0).reshape(5, 2, 3),
        "flag": [True, False, True, True, False],
        "tokens": [[1], [2, 3], [], [4, 5, 6], [7]],
        "text": ["a", None, "c", "d", "e"],
    }
    dataset, order = ff.Dataset(table, tuple(names.split())), torch.tensor([3, 0, 4, 2, 1])
    expected = [
        [(part.values, part.offsets) if isinstance(part, ff.Ragged) else part for part in dataset[rows]]
        for rows in order.split(2)
    ]
    epochs = [epoch for epoch in alternatives(dataset[:], 2).values() if callable(epoch)]
    assert len(epochs) == count
    for epoch in epochs:
        assert_same(list(epoch(order)), expected)
