"""Processes and threads share one entry, which one of them builds."""

import copy
import multiprocessing
import os
import pickle
import shutil
import signal
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from cache.cases import (
    ROWS,
    after_reading,
    assert_numbers,
    entries,
    exit_code,
    forked,
    is_cached,
    linux_only,
    open_numbers,
    write_numbers,
)
from support import ROOT, assert_same, run_code

import fastframe as ff

pytestmark = linux_only


def test_one_of_several_processes_builds(source, builds, monkeypatch):
    after_reading(monkeypatch, lambda: time.sleep(0.4))
    barrier = multiprocessing.get_context("fork").Barrier(4)

    def rank():
        barrier.wait()
        assert_numbers(dataset := open_numbers(source))
        assert is_cached(dataset)

    assert list(map(exit_code, [forked(rank) for _ in range(4)])) == [0] * 4
    assert builds() == 1


def test_a_waiting_process_takes_over_from_a_killed_one(source, builds, monkeypatch):
    started = multiprocessing.get_context("fork").Event()

    def die():
        after_reading(
            monkeypatch, lambda: (started.set(), time.sleep(0.3), os.kill(os.getpid(), signal.SIGKILL))
        )
        open_numbers(source)

    builder = forked(die)
    assert started.wait(60)
    assert_numbers(open_numbers(source))
    assert (exit_code(builder), builds()) == (-signal.SIGKILL, 2)


def test_processes_that_keep_evicting_each_other(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTFRAME_CACHE_SIZE", "1")
    source = write_numbers(tmp_path / "few.parquet", 40)

    def churn(first):
        warnings.simplefilter("error", UserWarning)
        for turn in range(first, first + 15):
            assert_numbers(open_numbers(source, "abc"[turn % 3]), 40)

    assert list(map(exit_code, [forked(churn, first) for first in range(4)])) == [0] * 4


def test_threads_build_once_and_leave_warnings_alone(source, builds):
    before = warnings.filters, warnings.showwarning
    with ThreadPoolExecutor(4) as pool:
        for dataset in pool.map(open_numbers, [source] * 4, "abab"):
            assert_numbers(dataset)
    assert builds() == 2
    assert warnings.filters is before[0] and warnings.showwarning is before[1]


def derived(source):
    dataset = ff.Dataset(source, {"ids": ff.Sequence("tokens"), "labels": ff.Sequence("tokens")}, cache=True)
    part = dataset.subset(range(50))
    packs = part.pack("ids", 8)
    return [dataset, part, part + part, packs, packs + dataset.subset([70]).pack("ids", 8)]


def test_a_pickle_holds_no_rows(source, builds):
    for dataset in derived(source):
        assert len(pickle.dumps(dataset)) < ROWS // 2
        assert_same(pickle.loads(pickle.dumps(dataset))[::7], dataset[::7])
        assert_same(copy.deepcopy(dataset)[::7], dataset[::7])
    assert builds() == 1


def test_a_pickle_outlives_its_entry_but_not_its_source(source, cache_folder):
    saved = pickle.dumps(open_numbers(source))
    shutil.rmtree(cache_folder)
    assert_numbers(pickle.loads(saved))
    write_numbers(source, 40)
    assert_numbers(pickle.loads(saved))
    shutil.rmtree(cache_folder)
    with pytest.raises(ff.DataError, match="changed since it was opened"):
        pickle.loads(saved)


class Witness(torch.utils.data.Dataset):
    """Gives a row of each dataset, and the data files that the worker has mapped."""

    def __init__(self, datasets):
        self.datasets = datasets

    def __len__(self):
        return 1

    def __getitem__(self, row):
        lines = Path("/proc/self/maps").read_text().splitlines()
        return [one[row] for one in self.datasets], {line.split()[-1] for line in lines}


@pytest.mark.one_backend
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_map_the_same_file(method, source, cache_folder, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests")
    datasets = derived(source)
    data = entries(cache_folder)[0] / "data"
    written = data.stat().st_ctime_ns
    ((rows, files),) = torch.utils.data.DataLoader(
        Witness(datasets), None, num_workers=1, multiprocessing_context=method
    )
    assert_same(rows, [one[0] for one in datasets])
    assert str(data) in files
    assert (entries(cache_folder), data.stat().st_ctime_ns) == ([data.parent], written)


@pytest.mark.one_backend
def test_a_new_interpreter_finds_the_entry_without_pandas(tmp_path, cache_folder):
    (path := tmp_path / "a.csv").write_text(
        "n,text,y\n" + "".join(f"{n},t{n % 9},y{n % 2}\n" for n in range(50))
    )
    opening = f"""ff.Dataset(
        {str(path)!r}, (ff.Numeric("n", scale="standard"), "text", ff.Categorical(["n", "text"]),
        ff.Categorical("n", min_count=2)), label="y", na_values=set("abcdefgh"), cache=True)"""
    batch = next(iter(ff.Loader(eval(opening), 4, shuffle=True, seed=0)))
    printed = run_code(
        f"import sys, fastframe as ff\nprint(next(iter(ff.Loader({opening}, 4, shuffle=True, seed=0))))\n"
        "print('pandas' in sys.modules)"
    )
    assert printed == f"{batch}\nFalse\n"
    assert len(entries(cache_folder)) == 1


def test_opens_leak_no_descriptor(tmp_path):
    source = write_numbers(tmp_path / "few.parquet", 40)
    open_numbers(source)
    before = len(os.listdir("/proc/self/fd"))
    for turn in range(200):
        open_numbers(source, turn if turn % 20 == 0 else "n")[0]
    assert len(os.listdir("/proc/self/fd")) <= before
