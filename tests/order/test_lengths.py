from itertools import permutations

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from order.cases import flat, numbered
from support import assert_same
from torch.utils.data import DataLoader, Subset

import fastframe as ff

LENGTHS = np.random.default_rng(0).lognormal(4.5, 0.83, 20_000).clip(1, 1024).astype(int)


def with_lengths(lengths, **options):
    offsets = np.append(0, np.cumsum(lengths, dtype=np.int64))
    cells = pa.LargeListArray.from_arrays(offsets, np.ones(offsets[-1], np.uint8))
    return ff.Dataset({"tokens": cells}, {"x": ff.Sequence("tokens", pad=0, **options)})


@pytest.fixture(scope="module")
def tokens():
    return with_lengths(LENGTHS)


@pytest.mark.parametrize("options", [{"batch_size": 32}, {"max_tokens": 4096}])
def test_padding_is_small_and_batches_differ_between_epochs(tokens, options):
    sampler = ff.LengthSampler(tokens, "x", seed=0, **options)
    first, second = list(sampler), list(sampler)
    assert len(first) == len(second) == len(sampler)
    assert sorted(flat(first)) == sorted(flat(second)) == list(range(len(LENGTHS)))
    widths = [LENGTHS[batch].max() for batch in first]
    assert LENGTHS.sum() > 0.95 * np.dot(widths, list(map(len, first)))
    assert len(set(map(frozenset, first)) & set(map(frozenset, second))) < 0.02 * len(first)
    assert abs(np.corrcoef(widths, range(len(widths)))[0, 1]) < 0.15


def test_the_budget_is_well_used(tokens):
    assert LENGTHS.sum() > 0.9 * 4096 * len(ff.LengthSampler(tokens, "x", max_tokens=4096))


@given(st.lists(st.integers(0, 150), min_size=1, max_size=60), st.integers(0, 400), st.sampled_from([1, 8]))
def test_no_padded_batch_exceeds_the_budget(lengths, spare, multiple_of):
    data = with_lengths(lengths, multiple_of=multiple_of)
    budget = max(-(-max(lengths) // multiple_of) * multiple_of + spare, 1)
    sampler = ff.LengthSampler(data, "tokens", max_tokens=budget, seed=0)
    batches = [batch["x"] for batch in ff.Loader(data, batch_sampler=sampler)]
    assert len(batches) == len(sampler) and all(len(batch) and batch.numel() <= budget for batch in batches)
    assert sorted(flat(batch.sum(1).tolist() for batch in batches)) == sorted(lengths)


def test_without_shuffling_the_longest_come_first_every_epoch():
    sampler = ff.LengthSampler(with_lengths([2, 9, 4, 7, 1]), "x", batch_size=2, shuffle=False)
    assert list(sampler) == list(sampler) == [[1, 3], [2, 0], [4]]


def test_drop_last_does_not_always_drop_the_shortest():
    sampler = ff.LengthSampler(with_lengths(range(1, 8)), "x", batch_size=3, drop_last=True, seed=0)
    assert len({28 - sum(row + 1 for row in flat(sampler)) for _ in range(60)}) == 7


def test_a_row_counts_as_long_as_it_is_after_max_length():
    assert len(ff.LengthSampler(with_lengths([50, 60, 3, 4], max_length=5), "x", max_tokens=20)) == 1


@pytest.mark.parametrize("subset", [ff.Dataset.subset, Subset])
def test_a_subset_has_its_own_lengths(subset):
    data = subset(with_lengths([99, 1, 5, 2, 6]), [4, 3, 2, 1])
    assert list(ff.LengthSampler(data, "x", max_tokens=12, shuffle=False)) == [[0, 2], [1, 3]]


def test_text_goes_by_its_characters_and_a_tuple_by_position():
    data = ff.Dataset([(0, "a"), (1, "éééé"), (2, "bbbbb"), (3, None)])
    assert list(ff.LengthSampler(data, 1, batch_size=2, shuffle=False)) == [[2, 1], [0, 3]]


def test_both_loaders_give_the_same_batches():
    data = numbered(50)
    ours, stock = (
        list(loader(data, batch_sampler=ff.LengthSampler(data, "input_ids", max_tokens=30, seed=1)))
        for loader in (ff.Loader, DataLoader)
    )
    assert_same(ours, stock)


@pytest.mark.parametrize("options", [{"batch_size": 2}, {"max_tokens": 20}])
def test_no_rows_give_no_batches(options):
    sampler = ff.LengthSampler(numbered(5).subset([]), "input_ids", **options)
    assert len(sampler) == 0 and list(sampler) == []


def test_a_row_above_the_budget_raises_when_the_sampler_is_built():
    with pytest.raises(ff.DataError, match=r"(?s)row 1.*90 tokens.*max_tokens=64.*max_length"):
        ff.LengthSampler(with_lengths([3, 90, 4]), "x", max_tokens=64)


@pytest.mark.parametrize(
    ("key", "options", "message"),
    [
        ("input_ids", {}, "either"),
        ("input_ids", {"batch_size": 2, "max_tokens": 20}, "either"),
        ("input_ids", {"batch_size": 0}, "positive integer"),
        ("input_ids", {"max_tokens": 20.5}, "positive integer"),
        ("id", {"batch_size": 2}, "no field of sequences"),
        ("tokens", {"batch_size": 2}, "input_ids"),
    ],
)
def test_bad_arguments_raise(key, options, message):
    with pytest.raises(ValueError, match=message):
        ff.LengthSampler(numbered(5), key, **options)


@pytest.mark.parametrize("size", [2, 3, 4])
def test_rows_of_one_length_come_in_every_order(size):
    sampler = ff.LengthSampler(with_lengths([5] * size), "x", batch_size=size, seed=0)
    assert {tuple(flat(sampler)) for _ in range(300)} == set(permutations(range(size)))


def test_many_rows_are_sorted_like_few():
    lengths = np.random.default_rng(1).integers(1, 60, 150_000)
    sampler = ff.LengthSampler(with_lengths(lengths), "x", batch_size=1000, shuffle=False)
    assert flat(sampler) == np.argsort(-lengths, kind="stable").tolist()
