"""What tests in several folders share."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import torch

import fastframe as ff

ROOT = Path(__file__).parent.parent
#: Multiplies the cases of the fuzzers, the epochs of the soak, and the size of the largest data.
SCALE = float(os.environ.get("FASTFRAME_TEST_SCALE", "1"))


def assert_same(actual, expected):
    """Two batches have the same structure, dtypes, shapes and values."""
    assert type(actual) is type(expected)
    if isinstance(expected, torch.Tensor):
        torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
    elif isinstance(expected, ff.Ragged):
        assert_same((actual.values, actual.offsets), (expected.values, expected.offsets))
        assert actual.max_length == expected.max_length
    elif isinstance(expected, dict):
        assert_same(list(actual.items()), list(expected.items()))
    elif isinstance(expected, (tuple, list)):
        for left, right in zip(actual, expected, strict=True):
            assert_same(left, right)
    else:
        assert actual == expected


def run_python(*arguments, cwd=None, timeout=120, **environment):
    """The output of a new interpreter, which must succeed."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        timeout=timeout,
        env={**os.environ, **environment},
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_code(code, **options):
    return run_python("-c", textwrap.dedent(code), **options)
