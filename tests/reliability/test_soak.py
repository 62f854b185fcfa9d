"""Thousands of epochs and abandoned loops leave nothing behind."""

import contextlib
import gc
import sys
import threading
from itertools import islice

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import SCALE

import fastframe as ff
from fastframe.loading import loader as loading

pytestmark = pytest.mark.one_backend

ROWS = 512
FIELDS = ("row", "wide", "tokens", "text")


def usage():
    gc.collect()
    process = psutil.Process()
    return {
        "resident bytes": process.memory_info().rss,
        "Arrow bytes": pa.total_allocated_bytes(),
        "Python blocks": sys.getallocatedblocks(),
        "Python threads": threading.active_count(),
        "threads": process.num_threads(),
        "descriptors": process.num_handles() if psutil.WINDOWS else process.num_fds(),
    }


def train(opened, rounds):
    """Each round is an epoch, a loop that is left, and a loop that raises."""
    for turn in range(rounds):
        if turn % 25 == 0:
            loader = ff.Loader(opened(), 128, shuffle=True)
        assert sum(int(batch[0].sum()) for batch in loader) == sum(range(ROWS))
        assert len(list(islice(loader, 2))) == 2
        with contextlib.suppress(KeyError):
            for _ in loader:
                raise KeyError


@pytest.mark.parametrize(("kind", "rounds"), [("memory", 400), ("cache", 400), ("stream", 200)])
def test_usage_stays_flat(kind, rounds, tmp_path, monkeypatch):
    # A small table takes the threads of a large one, with a slab of over 100 kB for each batch.
    monkeypatch.setattr(loading, "_INLINE_BYTES", 0)
    monkeypatch.setattr(loading, "_SLAB_BYTES", 1)
    monkeypatch.setattr(loading, "thread_count", lambda: 2)
    table = {
        "row": np.arange(ROWS),
        "wide": pa.FixedSizeListArray.from_arrays(np.zeros(ROWS * 256, np.float32), 256),
        "tokens": [[row] * (row % 5) for row in range(ROWS)],
        "text": list(map(str, range(ROWS))),
    }
    pq.write_table(pa.table(table), path := tmp_path / "table.parquet", row_group_size=ROWS // 2)

    def opened():
        return (
            ff.Stream(path, FIELDS) if kind == "stream" else ff.Dataset(path, FIELDS, cache=kind == "cache")
        )

    rounds = int(rounds * SCALE)
    train(opened, rounds // 4)
    # The interpreter's own caches grow now and then. A leak would show each time.
    for _ in range(4):
        before = usage()
        train(opened, rounds)
        growth = {name: value - before[name] for name, value in usage().items()}
        print(kind, f"{3 * rounds} loops", growth)
        if growth["Python blocks"] < rounds:
            break
    # One object for each round would pass the limit on blocks, and one slab that on resident memory.
    assert growth.pop("Python blocks") < rounds
    assert growth.pop("resident bytes") < 16e6
    assert growth.pop("threads") <= pa.cpu_count()  # Arrow starts its pool's threads as it needs them.
    assert max(growth.values()) <= 0
