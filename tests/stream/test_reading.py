"""What is read and when, and what happens when the reading stops or fails."""

import gc
import multiprocessing
import os
import threading
import time
from itertools import islice

import numpy as np
import psutil
import pyarrow as pa
import pytest
from stream.cases import linux_only, numbered, our_threads, write
from torch.utils.data import DataLoader, get_worker_info

import fastframe as ff
from fastframe.sources import Section

pytestmark = pytest.mark.one_backend


def bytes_read():
    return psutil.Process().io_counters().read_chars


def cost(batches):
    before = bytes_read()
    list(batches)
    return bytes_read() - before


@pytest.fixture(scope="module", params=["parquet", "arrow", "csv"])
def noise(request, tmp_path_factory):
    """A stream of 12 files, and their size."""
    folder, random = tmp_path_factory.mktemp("noise"), np.random.default_rng(0)
    for at in range(12):
        write(folder / f"{at}.{request.param}", pa.table({"x": random.random(40_000)}), 20_000)
    stream = ff.Stream(folder, "x", buffer="3MB")
    next(iter(ff.Loader(stream, 1000, shuffle=True)))  # Imports are read too.
    return stream, sum(path.stat().st_size for path in folder.iterdir())


@linux_only
@pytest.mark.parametrize("shuffle", [False, True])
def test_each_rank_reads_about_its_share(noise, shuffle):
    stream, size = noise
    for world in (1, 3):
        for rank in range(world):
            loader = ff.Loader(stream, 1000, shuffle, seed=0, distributed=(rank, world))
            assert 0.8 < cost(loader) / (size / world) < 1.35


@linux_only
def test_each_worker_reads_about_its_share(noise):
    stream, size = noise
    before = []
    counted = stream.with_transform(lambda _: (get_worker_info().id, bytes_read() - before[0]))
    last = dict(
        DataLoader(counted, 1000, num_workers=2, worker_init_fn=lambda _: before.append(bytes_read()))
    )
    assert len(last) == 2 and all(0.8 < read / (size / 2) < 1.35 for read in last.values())


@linux_only
def test_a_resume_does_not_read_the_epoch_again(tmp_path):
    path = write(tmp_path / "x.parquet", pa.table({"x": np.random.default_rng(0).random(640_000)}), 1000)
    first, second = (ff.Loader(ff.Stream(path, "x", buffer="3MB"), 1000, True) for _ in range(2))
    list(islice(first, 576))
    second.load_state_dict(first.state_dict())
    assert cost(second) < 0.4 * path.stat().st_size


@linux_only
def test_opening_reads_only_what_it_must_fit(tmp_path):
    random = np.random.default_rng(0)
    table = pa.table({"x": random.random(400_000), "y": random.integers(0, 3, 400_000)})
    path = write(tmp_path / "x.parquet", table, 10_000)

    def share(*fields, **options):
        return cost(ff.Stream(path, *fields, **options) for _ in "1") / path.stat().st_size

    scaled = ff.Numeric("x", scale="standard")
    like = ff.Stream(path, scaled, label=ff.Label("y"))
    assert share(["x"], label=ff.Label("y")) < 0.3 and share(like=like) < 0.3 and share(scaled) > 0.9


def before_each_section(monkeypatch, hook):
    real = Section.tables

    def tables(self, most_bytes):
        hook()
        yield from real(self, most_bytes)

    monkeypatch.setattr(Section, "tables", tables)


def test_the_next_window_is_read_while_the_loop_is_busy_and_no_more(tmp_path, monkeypatch):
    stream, started = numbered(tmp_path, [10] * 10, buffer=4 * 16 * 20), threading.Semaphore(0)
    before_each_section(monkeypatch, started.release)
    batches = iter(ff.Loader(stream, 10))
    next(batches)
    assert all(started.acquire(timeout=20) for _ in range(4)) and not started.acquire(timeout=0.1)


@pytest.mark.parametrize("loader", [ff.Loader, DataLoader])
def test_an_abandoned_loop_leaves_no_thread_or_file(loader, tmp_path):
    stream = numbered(tmp_path, [100] * 10, buffer=2000)
    gc.disable()
    try:
        for _ in loader(stream, 4, shuffle=loader is ff.Loader):
            assert our_threads()
            break
        assert not our_threads()
        assert not [file for file in psutil.Process().open_files() if file.path.startswith(str(tmp_path))]
    finally:
        gc.enable()


@linux_only
def test_an_exit_does_not_wait_for_the_window_ahead(tmp_path, monkeypatch):
    stream, context = numbered(tmp_path, [1] * 200, buffer=4 * 16 * 100), multiprocessing.get_context("fork")
    started, kept = context.Value("i", 0), []

    def slow_after_the_first_window():
        started.value += 1
        time.sleep(0.1 * (started.value > 100))

    def take_one_batch():
        kept.append(iter(ff.Loader(stream, 10)))
        next(kept[0])

    before_each_section(monkeypatch, slow_after_the_first_window)
    process = context.Process(target=take_one_batch)
    process.start()
    process.join()
    assert process.exitcode == 0 and 100 <= started.value < 150


def rewritten(path):
    status = path.stat()
    write(path, pa.table({"id": np.arange(1000, 1100)[::-1]}), 25)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns + 1_000_000))


CHANGES = {
    "deleted": os.unlink,
    "cut short": lambda path: os.truncate(path, path.stat().st_size // 2),
    "emptied": lambda path: os.truncate(path, 0),
    "grown": lambda path: write(path, pa.table({"id": np.arange(1000, 1200)}), 25),
    "rewritten": rewritten,
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("suffix", ["parquet", "arrow", "csv"])
def test_a_file_that_changes_is_an_error(suffix, change, tmp_path):
    paths = [write(tmp_path / f"{at}.{suffix}", pa.table({"id": np.arange(1000, 1100)}), 25) for at in "012"]
    batches = iter(ff.Loader(ff.Stream(paths, "id", buffer=2000), 10))
    next(batches)
    CHANGES[change](paths[2])
    with pytest.raises((ff.DataError, FileNotFoundError), match=f"2.{suffix}"):
        list(batches)
    assert not our_threads()


@pytest.mark.parametrize("failure", [OSError, StopIteration])
def test_a_failed_read_is_raised_and_the_epoch_can_be_resumed(failure, tmp_path, monkeypatch):
    loader, calls = ff.Loader(numbered(tmp_path, [2] * 200, buffer=5000), 5, True, seed=0), []

    def fail_once():
        calls.append(None)
        if len(calls) == 150:
            raise failure

    before_each_section(monkeypatch, fail_once)
    rows = []
    with pytest.raises((OSError, RuntimeError)):
        for batch in loader:
            rows += batch.tolist()
    assert 0 < len(rows) < 400 and not our_threads()
    loader.load_state_dict(loader.state_dict())
    assert sorted(rows + [row for batch in loader for row in batch.tolist()]) == list(range(400))
