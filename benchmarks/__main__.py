"""Runs the suites that are named, or all of them."""

from __future__ import annotations

import argparse
import importlib
import json
import os
import platform
from pathlib import Path

import torch

import fastframe as ff
from benchmarks.harness import Bench

SUITES = ("epochs", "opening", "streams", "fields", "order", "breadth")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(SUITES))
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the rows of each workload")
    parser.add_argument("--rounds", type=int, default=5, help="timed runs of each contender")
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(sorted(unknown))}")
    print(f"{platform.machine()}, {os.cpu_count()} cores, torch {torch.__version__}, {ff.backend()} backend")
    bench = Bench(arguments.scale, arguments.rounds)
    for suite in arguments.suites or SUITES:
        importlib.import_module(f"benchmarks.{suite}").run(bench)
    if arguments.json:
        arguments.json.write_text(json.dumps(bench.results, indent=1))


if __name__ == "__main__":
    main()
