"""Prints the rows of a shuffled epoch of each file, and the memory that opening and reading it added."""

import json
import multiprocessing
import os
import re
import sys
from itertools import islice
from pathlib import Path

import fastframe as ff


def status(name):
    return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def epoch(name, percent):
    before = status("VmRSS")
    stream = ff.Stream(f"{name}.parquet", buffer=sys.argv[1])
    batches = islice(ff.Loader(stream, len(stream) // 500, shuffle=True, seed=0), 5 * percent)
    return name, (sum(len(batch["id"]) for batch in batches), status("VmHWM") - before)


if __name__ == "__main__":
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        print(json.dumps(dict(pool.starmap(epoch, json.loads(sys.argv[2]).items(), 1))))
