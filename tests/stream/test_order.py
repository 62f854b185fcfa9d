"""Shuffling, sharding and workers."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from order.cases import flat
from stream.cases import listed, numbered, write
from torch.utils.data import DataLoader

import fastframe as ff

pytestmark = pytest.mark.one_backend

GROUPS = {"uneven": [50, 7, 1], "single rows": [1] * 58, "one group": [58], "with empty": [0, 30, 0, 28]}
EVERY_ROW = list(range(58))


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("buffer", [1, 1500, "1GB"])
@pytest.mark.parametrize("groups", GROUPS)
def test_ranks_take_equal_steps_over_each_row_once(groups, buffer, shuffle, tmp_path):
    stream = numbered(tmp_path, GROUPS[groups], buffer=buffer)
    for world in (1, 2, 3):
        for drop_last in (False, True):
            options = {"seed": 3, "drop_last": drop_last}
            loaders = [
                ff.Loader(stream, 8, shuffle, distributed=(at, world), **options) for at in range(world)
            ]
            ranks = list(map(listed, loaders))
            steps = 58 // (8 * world) if drop_last else -(-58 // (8 * world))
            assert {*map(len, ranks), *map(len, loaders)} == {steps}
            sizes, rows = {*map(len, flat(ranks))}, flat(flat(ranks))
            assert len(set(rows)) == len(rows) == (steps * 8 * world if drop_last else 58)
            assert sizes == {8} if drop_last else sizes <= set(range(1, 9))
            assert (rows == sorted(rows)) != shuffle


def test_the_order_depends_on_the_seed_and_the_epoch_alone(tmp_path, monkeypatch):
    stream = numbered(tmp_path, [10] * 10, buffer=1500)
    loader = ff.Loader(stream, 8, shuffle=True, seed=0)
    first, second = listed(loader), listed(loader)
    assert first != second != listed(ff.Loader(stream, 8, shuffle=True, seed=1)) != first
    monkeypatch.setattr("fastframe.parallel.cores", lambda: 7)
    again = ff.Loader(numbered(tmp_path, [10] * 10, buffer=1500), 8, shuffle=True, seed=0)
    again.set_epoch(1)
    assert listed(again) == second


def test_each_epoch_deals_and_drops_other_rows(tmp_path):
    stream = numbered(tmp_path, [10] * 10 + [3], buffer=1500)
    loaders = [ff.Loader(stream, 8, True, seed=0, distributed=(at, 2), drop_last=True) for at in range(2)]
    epochs = [[set(flat(listed(loader))) for loader in loaders] for _ in range(12)]
    assert set.union(*(first for first, _ in epochs)) == set(range(103))
    assert not set.intersection(*(set(range(103)) - first - second for first, second in epochs))


def test_rows_that_cannot_be_spread_are_refused(tmp_path):
    for rows in (2, 7):
        with pytest.raises(ValueError, match="drop_last"):
            ff.Loader(numbered(tmp_path, [rows]), 1, distributed=(0, 3))


def distance(batches, classes):
    """The mean total variation between a batch's classes and a uniform choice."""
    shares = np.array([np.bincount(batch, minlength=classes) / len(batch) for batch in batches])
    return np.abs(shares - 1 / classes).sum(axis=1).mean() / 2


@pytest.mark.parametrize("groups", [100, 1])
def test_a_sorted_source_is_mixed_nearly_as_well_as_by_a_true_shuffle(groups, tmp_path):
    labels = np.arange(51_200) * 8 // 51_200
    path = write(tmp_path / "sorted.parquet", pa.table({"label": labels}), len(labels) // groups)
    stream = ff.Stream(path, "label", buffer=labels.nbytes)
    ideal = distance(np.random.default_rng(0).permutation(labels).reshape(-1, 256), 8)
    assert distance(list(ff.Loader(stream, 256, shuffle=True, seed=0)), 8) < 1.5 * ideal
    ranks = [ff.Loader(stream, 128, shuffle=True, seed=0, distributed=(at, 2)) for at in range(2)]
    assert distance(list(map(torch.cat, zip(*ranks, strict=True))), 8) < 2 * ideal


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize(
    ("groups", "workers", "start"),
    [("uneven", 2, "spawn"), ("uneven", 3, "fork"), ("single rows", 2, "fork")],
)
def test_workers_of_a_stock_loader_give_each_row_once(groups, workers, start, tmp_path):
    if start not in torch.multiprocessing.get_all_start_methods():
        pytest.skip(f"there is no {start}")
    stream = numbered(tmp_path, GROUPS[groups], buffer=1500)
    loader = DataLoader(
        stream, 8, num_workers=workers, multiprocessing_context=start, persistent_workers=True
    )
    for _ in range(2):
        batches = listed(loader)
        assert len(batches) == len(loader) == 8 and sorted(flat(batches)) == EVERY_ROW


@pytest.mark.parametrize("options", [{"batch_size": None}, {"batch_size": 64}, {"collate_fn": torch.stack}])
def test_workers_with_single_rows_or_none(options, tmp_path):
    loader = DataLoader(numbered(tmp_path, GROUPS["uneven"]), num_workers=2, **options)
    assert sorted(torch.hstack(list(loader)).tolist()) == EVERY_ROW


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(("world", "drop_last"), [(1, False), (1, True), (3, False), (3, True)])
def test_a_stock_loader_over_a_loaders_dataset_gives_its_batches(world, drop_last, workers, tmp_path):
    """That is how Accelerate prepares a loader, and how Trainer resumes one."""
    stream = numbered(tmp_path, [41, 7, 1], buffer=1500)
    ours = ff.Loader(stream, 8, True, seed=0, distributed=(world - 1, world), drop_last=drop_last)
    stock = DataLoader(
        ours.dataset, 8, drop_last=drop_last, num_workers=workers, persistent_workers=workers > 0
    )
    for _ in range(2):
        assert listed(stock) == listed(ours)
