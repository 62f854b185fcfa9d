"""Prints the peak memory of opening 400 MB files, each in a new process, and fails above the limit.

It is a script because it takes a minute or two. It needs Linux.
"""

import io
import re
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import fastframe as ff
from fastframe.dataset import view_of

IDS = [f"c{at}" for at in range(10)]
FIELDS = {"plain": None, "fitted": (ff.Numeric(..., fill="mean", scale="standard"), ff.Categorical(IDS))}


def write_files(folder):
    generator, rows = np.random.default_rng(0), 800_000
    columns = {f"f{at}": generator.random(rows, np.float32) for at in range(20)}
    columns |= {name: generator.integers(0, 10 ** (1 + at % 5), rows) for at, name in enumerate(IDS)}
    table = pa.table(columns | {"y": generator.integers(0, 2, rows)})
    pq.write_table(pa.concat_tables([table] * 4), folder / "table.parquet", row_group_size=rows)
    pyarrow.csv.write_csv(table[: rows // 4], text := io.BytesIO())
    header, body = text.getvalue().split(b"\n", 1)
    with open(folder / "table.csv", "wb") as file:
        file.writelines([header, b"\n", *[body] * 8])


def megabytes(name):
    return int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def is_within_limit(path, fields, place):
    with tempfile.TemporaryDirectory() as folder:
        before = megabytes("VmRSS")
        dataset = ff.Dataset(path, FIELDS[fields], label="y", cache=place == "cache" and folder)
        peak, store = megabytes("VmHWM") - before, view_of(dataset).store.records.nbytes / 1e6
    limit = 1.3 * store + 300
    print(f"{Path(path).name}, {fields}, {place}: store {store:.0f}, peak {peak:.0f}, limit {limit:.0f} MB")
    return peak <= limit


if __name__ == "__main__":
    if sys.argv[1:]:
        sys.exit(not is_within_limit(*sys.argv[1:]))
    with tempfile.TemporaryDirectory() as folder:
        write_files(Path(folder))
        cases = product(sorted(Path(folder).iterdir()), FIELDS, ["memory", "cache"])
        codes = [subprocess.call([sys.executable, __file__, *case]) for case in cases]
    sys.exit(any(codes))
