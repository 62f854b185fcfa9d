"""The cluster examples, each of which checks that its ranks saw every row once and learnt."""

import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from order.cases import torchrun
from support import ROOT

pytestmark = pytest.mark.one_backend

EXAMPLES = ROOT / "examples" / "cluster"
ISOLATED = ["sh", Path(__file__).with_name("isolated.sh")]


def test_torchrun(tmp_path):
    done = torchrun(2, EXAMPLES / "with_torchrun.py", tmp_path)
    assert done.returncode == 0, done.stderr
    assert "epoch 1: 20000 rows" in done.stdout


def test_ray(tmp_path):
    if importlib.util.find_spec("ray") is None:
        pytest.skip("Ray is not installed")
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"], capture_output=True).returncode:
        pytest.skip("there is no network namespace to run Ray in")
    command = [*ISOLATED, "timeout", "230", sys.executable, EXAMPLES / "with_ray.py", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "epoch 1: 20000 rows" in done.stdout
