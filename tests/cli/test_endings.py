import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT

pytestmark = pytest.mark.one_backend

posix = pytest.mark.skipif(sys.platform == "win32", reason="it needs signals")


@pytest.mark.parametrize(
    ("line", "status", "expected"),
    [
        ("", 2, "COMMAND"),
        ("inspect", 2, "SOURCE"),
        ("inspect t.csv --\x1b[2J", 2, r"\x1b[2J"),
        ("inspect t.csv --header x", 2, "--header"),
        ("inspect t.csv --skiprows 1,2", 2, "--skiprows"),
        ("inspect t.csv --names [a", 2, "--names"),
        ("inspect t.csv --filter a", 2, "--filter"),
        ("inspect t.csv --filter 'a > 1 and b < 2'", 2, "a --filter of its own"),
        ("bench t.csv --batch-size 0", 2, "--batch-size"),
        ("bench t.csv --seconds nan", 2, "--seconds"),
        ("inspect 'no\x1b[2J sep=1.csv'", 1, r"no\x1b[2J sep=1.csv"),
        ("inspect empty.csv", 1, "empty"),
        ("inspect t.csv --format parquet", 1, "t.csv"),
        ("inspect t.csv --format xml", 1, "--format xml"),
        ("inspect t.csv --format arrow --sep ,", 1, "--sep applies to CSV"),
        ("inspect t.csv --on-bad-lines drop", 1, "--on-bad-lines must be"),
        ("inspect t.csv --names p", 1, "--names has 1"),
        ("inspect t.csv --label ' sep=1'", 1, "column ' sep=1'"),
        ("inspect t.csv --columns a --label a", 1, "no column is left"),
        ("inspect t.csv --filter 'a > 5'", 1, "no rows"),
        ("inspect t.csv --filter 'a > x'", 1, "cannot be applied"),
        ("bench t.csv --filter 'a > 5'", 1, "no rows"),
        ("bench t.csv --device cuda:99", 1, "--device cuda:99"),
        ("bench t.csv --device abacus", 1, "--device abacus"),
        ("cache --folder t.csv", 1, "no such folder"),
    ],
)
def test_an_error_is_one_line(cli, line, status, expected):
    Path("t.csv").write_text("a,b\n1,2\n")
    Path("empty.csv").touch()
    run = cli(line)
    assert expected in run.error() and run.status == status and run.out == ""


@pytest.mark.filterwarnings("default")
def test_a_warning_is_one_line(cli):
    Path("t.csv").write_text("a,b\n1,2\n1,2,3\n3,4\n")
    run = cli("inspect t.csv --on-bad-lines warn")
    (line,) = run.err.splitlines()
    assert line.startswith("fastframe: warning: t.csv, line 3") and run.status == 0


def start(*arguments, stdout=subprocess.PIPE, **environment):
    return subprocess.Popen(
        [sys.executable, "-m", "fastframe", *map(str, arguments)],
        stdout=stdout,
        stderr=subprocess.PIPE,
        text=True,
        cwd=ROOT,
        env={**os.environ, **environment},
        # A job that a shell put in the background would pass on that it ignores SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


@posix
def test_a_closed_pipe_ends_it_quietly(tmp_path):
    (path := tmp_path / "t.csv").write_text("a,b\n1,2\n")
    reading, writing = os.pipe()
    os.close(reading)
    with start("inspect", path, stdout=writing) as process:
        os.close(writing)
        assert (process.communicate(timeout=60)[1], process.returncode) == ("", 141)


@posix
def test_ctrl_c_ends_it_with_one_line_and_any_encoding_will_do(tmp_path):
    (path := tmp_path / "年.csv").write_text("a,b\n1,2\n")
    with start("bench", path, "--seconds", 30, PYTHONIOENCODING="ascii") as process:
        assert process.stdout.readline().endswith("\\u5e74.csv\n")
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[1] == "fastframe: error: interrupted\n"
    assert process.returncode == 130
