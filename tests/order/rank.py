"""Runs a script as one rank, and fails if it leaves gloo's threads running.

Those abort about one exit in fifty. This makes a script that risks it fail every time.
"""

import contextlib
import runpy
import sys
import time
from pathlib import Path


def gloo_threads():
    names = []
    for task in Path("/proc/self/task").glob("*"):
        with contextlib.suppress(OSError):
            names.append((task / "comm").read_text().strip())
    return [name for name in names if "gloo" in name]


if __name__ == "__main__":
    del sys.argv[0]
    sys.path[0] = str(Path(sys.argv[0]).parent)
    runpy.run_path(sys.argv[0], run_name="__main__")
    # A thread that has been joined stays listed for a moment.
    deadline = time.monotonic() + 5
    while left := gloo_threads():
        assert time.monotonic() < deadline, f"still running: {left}"
        time.sleep(0.01)
