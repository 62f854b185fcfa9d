"""The bar shows where someone is watching, and nowhere else."""

import io
import multiprocessing
import os
import struct
import sys
import threading
import time

import pytest
import torch
import torch.distributed as dist
from cache.cases import after_reading, exit_code, forked, linux_only, open_numbers

import fastframe as ff
from fastframe import progress

pytestmark = linux_only


@pytest.fixture(autouse=True)
def no_delay_and_no_rank(monkeypatch):
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    for name in ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID"):
        monkeypatch.delenv(name, raising=False)


def on_a_terminal(action):
    import fcntl
    import termios

    screen, terminal = os.openpty()

    def run():
        with open(terminal, "w") as sys.stderr:
            action()
            print("end", file=sys.stderr)

    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    process = forked(run)
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as file:
        while not shown.endswith(b"end\r\n"):
            shown += file.read(4096)
    assert exit_code(process) == 0
    return shown.decode().removesuffix("end\r\n")


def test_a_terminal_sees_each_step_and_is_left_clean(source):
    shown = on_a_terminal(lambda: open_numbers(source))
    assert "Reading" in shown and "Writing the cache" in shown
    assert "Waiting" not in shown and "\n" not in shown
    assert shown.endswith(" \r")


def test_a_stream_shows_its_scan(source):
    assert "Reading" in on_a_terminal(lambda: ff.Stream(source, ff.Categorical("n")))


def test_quick_work_shows_nothing(source, monkeypatch):
    monkeypatch.setattr(progress, "DELAY_SECONDS", 60)
    assert on_a_terminal(lambda: open_numbers(source)) == ""


def test_a_process_that_waits_says_so(source, monkeypatch):
    context = multiprocessing.get_context("fork")
    started, finish = context.Event(), context.Event()
    after_reading(monkeypatch, lambda: (started.set(), finish.wait(60), time.sleep(0.6)))
    builder = forked(open_numbers, source)
    assert started.wait(60)
    assert "Waiting for another process" in on_a_terminal(lambda: (finish.set(), open_numbers(source)))
    assert exit_code(builder) == 0


@pytest.mark.parametrize(
    ("environment", "is_shown"),
    [
        ({"RANK": "0", "SLURM_PROCID": "1"}, True),
        ({"RANK": "8", "LOCAL_RANK": "0"}, False),
        ({"LOCAL_RANK": "1"}, False),
        ({"LOCAL_RANK": "0", "NODE_RANK": "1"}, False),
        ({"SLURM_PROCID": "3"}, False),
    ],
)
def test_ranks_by_their_launcher(environment, is_shown, source, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert bool(on_a_terminal(lambda: open_numbers(source))) == is_shown


@pytest.mark.parametrize("rank", [0, 1])
def test_ranks_by_their_process_group(rank, source, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")

    def member(rank):
        dist.init_process_group("gloo", (tmp_path / "group").as_uri(), rank=rank, world_size=2)
        open_numbers(source, cache=False)
        dist.barrier()

    other = forked(member, 1 - rank)
    assert bool(on_a_terminal(lambda: member(rank))) == (rank == 0)
    assert exit_code(other) == 0


def test_a_worker_is_silent(source):
    def load():
        multiprocessing.current_process().daemon = False
        loader = torch.utils.data.DataLoader(
            [0], num_workers=1, collate_fn=lambda _: len(open_numbers(source))
        )
        assert len(list(loader)) == 1

    assert on_a_terminal(load) == ""


def test_a_pipe_or_a_missing_stream_gets_nothing(source, capfd, monkeypatch):
    open_numbers(source)
    assert capfd.readouterr() == ("", "")
    (closed := io.StringIO()).close()
    for stream in (None, closed, object()):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stderr", stream)
            assert len(open_numbers(source, cache=False))


def test_a_notebook_sees_it_and_nothing_is_left_behind(source, monkeypatch):
    from tqdm import tqdm

    def state():
        return set(threading.enumerate()), multiprocessing.get_start_method(allow_none=True), dict(vars(tqdm))

    before = state()
    monkeypatch.setattr(
        sys, "stderr", type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})()
    )
    open_numbers(source)
    assert "Reading" in sys.stderr.getvalue()
    assert state() == before
