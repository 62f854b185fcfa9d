"""Runs the suites that are named, or all of them."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import json
import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

import psutil

import fastframe as ff
from benchmarks import report
from benchmarks.harness import Bench
from benchmarks.peers import installed

SUITES = {
    "epochs": "Epochs",
    "opening": "Opening a file",
    "streams": "Streams",
    "large": "The cache, and memory",
    "fields": "Fields",
    "order": "Samplers and packing",
    "backends": "The numba backend",
    "breadth": "Beside plain pandas and NumPy",
}
_PACKAGES = ("torch", "numpy", "pandas", "pyarrow", "numba", "polars", "tensordict", "datasets", "ray")
_PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"


def _machine() -> str:
    processor = platform.machine()
    with contextlib.suppress(OSError, TypeError):
        processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    versions = ", ".join(f"{name} {version(name)}" for name in _PACKAGES if installed(name))
    return (
        f"{processor}, {os.cpu_count()} cores, {psutil.virtual_memory().total / 1e9:.0f} GB, "
        f"{platform.system()}. The {ff.backend()} backend, Python {platform.python_version()}, {versions}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(SUITES))
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the rows of each workload")
    parser.add_argument("--rounds", type=int, default=5, help="timed runs of each contender")
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    parser.add_argument("--docs", action="store_true", help="rewrite the results in docs/benchmarks.md")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(sorted(unknown))}")
    print(_machine())
    bench = Bench(arguments.scale, arguments.rounds)
    for suite in arguments.suites or SUITES:
        importlib.import_module(f"benchmarks.{suite}").run(bench)
        for result in bench.results:
            result.setdefault("suite", suite)
    if arguments.json:
        arguments.json.write_text(json.dumps(bench.results, indent=1))
    if arguments.docs:
        report.write(_PAGE, _machine(), bench.results, SUITES)


if __name__ == "__main__":
    main()
