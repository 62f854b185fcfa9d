import hashlib
import tracemalloc

import numpy as np
import pytest
import torch
from order.cases import SAMPLERS, flat, ids, numbered
from scipy import stats

import fastframe as ff


def order(size, seed, epoch=0):
    sampler = ff.BatchSampler(range(size), size, shuffle=True, seed=seed)
    sampler.set_epoch(epoch)
    return np.array(next(iter(sampler)))


def digest(rows):
    return hashlib.sha256(repr(rows).encode()).hexdigest()[:12]


def assert_uniform(counts):
    """Too even is as wrong as too uneven."""
    assert 1e-5 < stats.chisquare(np.ravel(counts)).pvalue < 1 - 1e-5


def test_the_order_for_a_seed_never_changes():
    assert order(10, seed=0).tolist() == [4, 1, 7, 5, 6, 2, 9, 3, 8, 0]
    assert order(10, seed=0, epoch=1).tolist() == [4, 8, 6, 1, 9, 0, 5, 7, 3, 2]
    assert order(5000, seed=7)[:6].tolist() == [1134, 1598, 1118, 1055, 2598, 3994]
    assert digest(order(100_003, seed=-1, epoch=3).tolist()) == "64074336498c"


def test_the_order_of_every_sampler_never_changes():
    data = numbered(5000)
    assert {kind: digest(list(make(data, seed=1))) for kind, make in SAMPLERS.items()} == {
        "in order": "6d6cbd8a9703",
        "shuffled": "66f83d339b85",
        "weighted": "f19ef0e78c12",
        "balanced": "2fe0de087c38",
        "by length": "f8e0e6b3c18e",
        "by tokens": "f1c48b3fb499",
        "longest first": "608ffbe2e282",
    }


@pytest.mark.parametrize(
    "size", [2**power + step for power in (1, 2, 8, 12, 13, 16, 17) for step in (-1, 0, 1)]
)
def test_an_epoch_is_a_permutation(size):
    assert np.array_equal(np.sort(order(size, seed=size)), np.arange(size))


@pytest.mark.parametrize("size", [3, 4, 5])
def test_all_small_permutations_are_equally_likely(size):
    sampler = ff.BatchSampler(range(size), size, shuffle=True, seed=0)
    _, counts = np.unique([next(iter(sampler)) for _ in range(2000)], axis=0, return_counts=True)
    assert len(counts) == np.prod(range(1, size + 1))
    assert_uniform(counts)


@pytest.mark.parametrize("size", [2**power + step for power in (12, 13, 16, 31) for step in (-1, 0, 1)])
def test_any_row_is_as_likely_at_a_position_and_says_nothing_of_the_next(size):
    sampler = ff.BatchSampler(range(size), 2, shuffle=True, seed=size, distributed=(0, 1))
    first, second = np.array([next(iter(sampler)) for _ in range(320)]).T
    assert_uniform(np.bincount(first * 4 // size * 4 + second * 4 // size, minlength=16))
    assert_uniform(np.bincount(first % 4 * 4 + second % 4, minlength=16))


@pytest.mark.parametrize("size", [2**power + step for power in (12, 13, 16, 17) for step in (-1, 0, 1)])
def test_one_epoch_shows_no_pattern(size):
    rows, positions = order(size, seed=3), np.arange(size)
    pairs = [(positions, rows), (rows, order(size, seed=3, epoch=1)), (rows, order(size, seed=4))]
    # Powers of two apart, positions share a line of the grid that the shuffle works on.
    pairs += [(rows, np.roll(rows, lag)) for lag in (1, 2, 64, 128, 256)]
    for left, right in pairs:
        for cells in (left * 16 // size * 16 + right * 16 // size, left % 16 * 16 + right % 16):
            assert 1e-5 < stats.chi2_contingency(np.bincount(cells).reshape(16, 16)).pvalue < 1 - 1e-5


def test_seed_and_epoch_do_not_stand_in_for_each_other():
    assert order(50, seed=0, epoch=1).tolist() != order(50, seed=1, epoch=0).tolist()


def test_without_a_seed_torch_decides():
    def first_epoch(seed):
        torch.manual_seed(seed)
        return ids(ff.Loader(numbered(30), 8, shuffle=True))

    assert first_epoch(1) == first_epoch(1) != first_epoch(2)


def test_the_order_does_not_depend_on_the_batch_size():
    data = numbered(5000)
    assert len({tuple(flat(ids(ff.Loader(data, size, True, seed=2)))) for size in (7, 64, 5000)}) == 1


@pytest.mark.parametrize("options", [{}, {"drop_last": True}, {"distributed": (5, 8)}])
def test_a_billion_rows_start_and_resume_in_little_memory(options):
    order(5000, seed=0)  # loads the backend
    tracemalloc.start()
    try:
        loader = ff.Loader(range(10**9), 100, shuffle=True, seed=0, **options)
        first = next(iter(loader))
        assert len(loader.sampler) == 100 * len(loader)
        loader.load_state_dict(loader.state_dict() | {"position": 10**9 - 800})
        last = list(iter(loader))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 20e6
    assert len(set(first.tolist())) == 100 and first.max() > 9e8
    assert len(last) == (1 if "distributed" in options else 8)
