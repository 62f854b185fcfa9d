"""Who owns a batch, and how a loop ends, on the inline and the threaded path."""

import gc
import io
import sys
import threading
import tracemalloc

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pytest
import torch
from support import ROOT, assert_same, run_code
from torch.utils.data import DataLoader

import fastframe as ff

# Below 4 MB an epoch is gathered inline.
SMALL, LARGE = 2000, 60_000


def open_dataset(rows):
    ids = np.arange(rows)
    tokens = pa.LargeListArray.from_arrays(np.append(0, np.cumsum(ids % 3)), ids.repeat(ids % 3))
    return ff.Dataset({"x": np.float32(ids[:, None] + np.arange(32)), "tokens": tokens, "id": ids})


def assert_right(batch):
    ids = batch["id"]
    assert torch.equal(batch["x"], (ids[:, None] + torch.arange(32)).float())
    assert torch.equal(batch["tokens"].lengths, ids % 3)
    assert torch.equal(batch["tokens"].values, ids.repeat_interleave(ids % 3))


@pytest.fixture(scope="module", params=[SMALL, LARGE], ids=["inline", "threaded"])
def dataset(request):
    return open_dataset(request.param)


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    """So that the threaded path is taken on any machine."""
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1}, raising=False)
    monkeypatch.delenv("LOCAL_WORLD_SIZE", raising=False)


def threads():
    return {thread.id for thread in psutil.Process().threads()}


def assert_gone(started):
    # The system may list a thread for a moment after it was joined.
    for _ in range(200):
        if not started & threads():
            return
        threading.Event().wait(0.01)
    pytest.fail("a thread is still running")


def order(loader):
    return torch.cat([batch["id"] for batch in loader]).tolist()


def test_kept_batches_stay_right_and_hold_every_row_once(dataset):
    loader = ff.Loader(dataset, 333, shuffle=True)
    batches = list(loader)
    assert isinstance(loader, DataLoader)
    assert len(batches) == len(loader) == -(-len(dataset) // 333)
    for batch in batches:
        assert_right(batch)
    assert sorted(order(batches)) == list(range(len(dataset))) != order(batches)


def test_unshuffled_batches_are_those_of_a_stock_loader(dataset):
    assert_same(list(ff.Loader(dataset, 900, drop_last=True)), list(DataLoader(dataset, 900, drop_last=True)))


def test_the_order_depends_on_the_seed_and_the_epoch(dataset):
    loader, twin, other = (ff.Loader(dataset, 500, shuffle=True, seed=seed) for seed in (1, 1, 2))
    first, second = order(loader), order(loader)
    twin.set_epoch(1)
    assert order(twin) == second != first != order(other)


def test_a_batch_may_be_changed_in_place(dataset):
    loader = ff.Loader(dataset, 500, shuffle=True)
    for _ in range(2):
        for batch in loader:
            assert_right(batch)
            for part in (batch["x"], batch["id"], batch["tokens"].values, batch["tokens"].offsets):
                part.fill_(-1)


def test_writing_to_batches_leaves_a_mapped_file_and_a_frame_alone(tmp_path):
    frame, path = pd.DataFrame({"a": np.arange(9, dtype=np.float32)}), tmp_path / "data.arrow"
    frame.to_feather(path, compression="uncompressed")
    for source in (frame, path, pa.ipc.open_file(pa.memory_map(str(path))).read_all()):
        loader = ff.Loader(ff.Dataset(source, "a"), 9)
        assert [batch.mul_(2).sum() for _ in range(2) for batch in loader] == [72, 72]
    assert frame["a"].sum() == pd.read_feather(path)["a"].sum() == 36


def test_changing_one_batch_does_not_break_the_backward_pass_of_another(dataset):
    batches, weight = iter(ff.Loader(dataset, 8)), torch.ones(32, requires_grad=True)
    x = next(batches)["x"]
    loss = (x * weight).sum()
    next(batches)["x"].zero_()
    loss.backward()
    assert_same(weight.grad, x.sum(0))


def test_saving_a_batch_writes_only_that_batch(dataset):
    file = io.BytesIO()
    torch.save(next(iter(ff.Loader(dataset, 8))), file)
    assert file.tell() < 8000


def test_keeping_the_labels_does_not_keep_the_features(dataset):
    loader = ff.Loader(dataset, 500)
    next(iter(loader))
    tracemalloc.start()
    try:
        labels = [batch["id"] for batch in loader]
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert 8 <= held / sum(map(len, labels)) < 64


def test_a_transform_runs_on_the_consuming_thread(dataset):
    loader = ff.Loader(dataset.with_transform(lambda _: threading.get_ident()), 500)
    assert set(loader) == {threading.get_ident()}


def test_two_loops_over_one_dataset_do_not_disturb_each_other(dataset):
    for pair in zip(ff.Loader(dataset, 500, shuffle=True), ff.Loader(dataset, 500), strict=True):
        for batch in pair:
            assert_right(batch)


def test_an_error_of_a_sampler_comes_after_the_batches_before_it(dataset):
    batches = iter(ff.Loader(dataset, batch_sampler=[[0], [1], [len(dataset)], [2]]))
    assert order([next(batches), next(batches)]) == [0, 1]
    with pytest.raises(IndexError, match="out of range"):
        next(batches)


class Overstated(ff.Dataset):
    def __len__(self):
        return super().__len__() + 1


def test_an_error_ahead_waits_for_the_batches_before_it(monkeypatch):
    dataset = Overstated({"x": np.ones((LARGE, 32), np.float32)}, "x")

    def batches_given():
        count = 0
        with pytest.raises(IndexError, match="out of range"):
            for count, _ in enumerate(ff.Loader(dataset, 1000), 1):
                threading.Event().wait(0.1 * (count == 1))  # The thread reaches the bad row meanwhile.
        return count

    threaded = batches_given()
    monkeypatch.setattr("fastframe.loading.loader.thread_count", lambda: 1)
    assert threaded == batches_given() > 0


def test_an_error_on_a_prefetch_thread_reaches_the_loop():
    # Only the kernel sees that the last row is not there.
    dataset, seen = Overstated({"x": np.ones((LARGE, 32), np.float32)}, "x"), 0
    before = threads()
    with pytest.raises(IndexError, match="out of range"):
        for batch in ff.Loader(dataset, 1000):
            seen += len(batch)
            started = threads() - before
    assert 0 < seen <= LARGE
    assert started
    assert_gone(started)


@pytest.mark.parametrize("ending", [None, RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize("place", ["loop", "transform"])
def test_leaving_early_leaves_no_thread(ending, place):
    started = set()

    def leave(where):
        started.update(threads() - before)
        if ending and where == place:
            raise ending

    def train():
        for _ in loader:
            leave("loop")
            break

    loader = ff.Loader(open_dataset(LARGE).with_transform(lambda _: leave("transform")), 100)
    before = threads()
    gc.disable()
    try:
        if ending:
            with pytest.raises(ending):
                train()
        else:
            train()
        assert started
        assert_gone(started)
    finally:
        gc.enable()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_at_any_moment_leaves_no_thread():
    loader, countdown = ff.Loader(open_dataset(LARGE), LARGE // 2), 0
    order(loader)

    def interrupt(frame, event, _):
        nonlocal countdown
        countdown -= 1
        if not countdown:
            raise KeyboardInterrupt

    before, interrupted = threads(), 0
    for moment in range(1, 600, 3):
        countdown = moment
        try:
            # A profiler is called around every call, which is where signals are handled too.
            sys.setprofile(interrupt)
            list(loader)
        except KeyboardInterrupt:
            interrupted += 1
        finally:
            sys.setprofile(None)
    gc.collect()
    assert interrupted > 50
    assert_gone(threads() - before)


def test_ctrl_c_fork_and_exit_do_not_hang():
    output = run_code(
        """
        import os, signal, sys, threading
        import numpy as np
        from torch.utils.data import DataLoader
        import fastframe as ff

        os.sched_getaffinity = lambda _: {0, 1}
        signal.signal(signal.SIGINT, signal.default_int_handler)
        dataset = ff.Dataset({"x": np.ones((60_000, 32), "f4")}, "x")

        def train(started):
            while True:
                for _ in ff.Loader(dataset, 4096, shuffle=True):
                    started.set()

        started = threading.Event()
        interrupter = threading.Thread(target=lambda: started.wait() and os.kill(os.getpid(), signal.SIGINT))
        interrupter.start()
        try:
            train(started)
        except KeyboardInterrupt:
            interrupter.join()
            print("interrupted", flush=True)

        half_used = iter(ff.Loader(dataset, 64, shuffle=True))
        next(half_used)
        if not os.fork():
            print("child", sum(map(len, ff.Loader(dataset, 4096))))
            sys.exit()
        print("status", os.wait()[1])

        with_worker = iter(DataLoader(dataset, 1024, num_workers=1, multiprocessing_context="fork"))
        next(with_worker)

        def stall():
            # It waits, because torch itself aborts if a daemon thread frees a tensor during exit.
            for _ in ff.Loader(dataset, 64):
                started.set()
                threading.Event().wait()

        started.clear()
        threading.Thread(target=stall, daemon=True).start()
        started.wait()
        """,
        cwd=ROOT,
        timeout=90,
    )
    assert output.splitlines() == ["interrupted", "child 60000", "status 0"]


def test_large_batches_use_memory_again_but_never_that_of_a_kept_one():
    values = np.arange(24 * 600_000, dtype=np.float32).reshape(24, -1)
    dataset = ff.Dataset({"x": values}, "x")
    kept, addresses = {}, set()
    for row, batch in enumerate(ff.Loader(dataset, 1)):
        assert np.array_equal(batch[0], values[row])
        addresses.add(batch.data_ptr())
        if row % 6 == 0:
            kept[row] = batch[0, 5:].numpy()[:10]
    assert all(np.array_equal(part, values[row, 5:15]) for row, part in kept.items())
    assert len(addresses) < len(values)
