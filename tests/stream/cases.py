"""Files of numbered rows, and ways to watch them being read."""

import sys
import threading

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import fastframe as ff

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it reads the kernel's counters")


def write(path, table, groups):
    """`groups` is the rows in each row group or record batch, or a list of them."""
    sizes = [groups] * -(-len(table) // groups) if isinstance(groups, int) else groups
    if path.suffix == ".csv":
        pyarrow.csv.write_csv(table, path)
        return path
    with (pq.ParquetWriter if path.suffix == ".parquet" else pa.ipc.new_file)(path, table.schema) as writer:
        for stop, size in zip(np.cumsum(sizes), sizes, strict=True):
            writer.write_table(table.slice(stop - size, size))
    return path


def numbered(folder, groups, **options):
    """A stream whose batches are the rows' numbers. A row takes 16 bytes, and a window `buffer / 4`."""
    path = write(folder / "numbered.parquet", pa.table({"id": np.arange(sum(groups))}), groups)
    return ff.Stream(path, "id", **options)


def listed(batches):
    return [batch.tolist() for batch in batches]


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("fastframe")]
