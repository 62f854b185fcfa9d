import numpy as np
import pandas as pd
import pytest
import torch
from order.cases import flat
from scipy import stats
from torch.utils.data import Subset

import fastframe as ff


def draws(sampler, epochs=1):
    return np.concatenate([flat(sampler) for _ in range(epochs)])


@pytest.mark.parametrize("container", [list, np.array, torch.tensor, pd.Series])
def test_rows_are_drawn_in_proportion(container):
    weights = np.tile([0, 1, 5, 0, 0, 0, 0, 0, 0.25, 40, 2, 0], 10)
    sampler = ff.BatchSampler(range(120), 32, weights=container(weights.tolist()), seed=0)
    counts = np.bincount(draws(sampler, 200), minlength=120)
    assert counts.sum() == 200 * 120 and not counts[weights == 0].any()
    assert stats.chisquare(counts[weights > 0], weights[weights > 0] / weights.sum() * 24_000).pvalue > 1e-4


@pytest.mark.parametrize("scale", [1e-320, 1e307])
def test_the_scale_of_weights_does_not_matter(scale):
    plain, scaled = (ff.BatchSampler(range(64), 8, weights=[0, one] * 32, seed=0) for one in (1, scale))
    assert list(plain) == list(scaled)


@pytest.mark.one_backend
def test_rows_beyond_float32s_integers_are_drawn_fairly():
    size = 2**24 + 1000
    weights = np.ones(size, np.float32)
    weights[2**24 :] = 2**24 / 1000
    rows = np.array(next(iter(ff.BatchSampler(range(size), 100_000, weights=weights, seed=0))))
    assert (rows >= 2**24).mean() == pytest.approx(0.5, abs=0.01)
    assert stats.chisquare(np.bincount(rows[rows >= 2**24] - 2**24, minlength=1000)).pvalue > 1e-4
    assert stats.chisquare(np.bincount(rows[rows < 2**24] % 64)).pvalue > 1e-4


KINDS = np.array(["a"] * 900 + ["b"] * 90 + ["c"] * 10)
TABLE = {"x": np.arange(1000.0), "kind": KINDS}


@pytest.mark.parametrize(
    ("arguments", "key"),
    [
        ({}, "kind"),
        ({"label": "kind"}, "kind"),
        ({"label": "kind"}, 1),
        ({"fields": {"x": "x", "y": ff.Categorical("kind")}}, "y"),
        ({"fields": ["x"]}, "kind"),
        ({}, KINDS),
    ],
)
def test_balance_draws_classes_equally(arguments, key):
    sampler = ff.BatchSampler(ff.Dataset(TABLE, **arguments), 50, balance=key, seed=0)
    assert (
        stats.chisquare(np.unique(KINDS[draws(sampler, 5)], return_counts=True)[1], [5000 / 3] * 3).pvalue
        > 1e-4
    )


@pytest.mark.parametrize("subset", [ff.Dataset.subset, Subset])
def test_balance_counts_only_the_rows_of_a_subset(subset):
    rows = list(range(989, 700, -1))
    sampler = ff.BatchSampler(subset(ff.Dataset(TABLE), rows), 50, balance="kind", seed=0)
    assert (KINDS[rows][draws(sampler, 20)] == "b").mean() == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": [1, -2, 1]}, r"(?s)row 1.*negative"),
        ({"weights": [1, 1, float("nan")]}, r"(?s)row 2.*finite"),
        ({"weights": [float("inf"), 1, 1]}, r"(?s)row 0.*finite"),
        ({"weights": [0, 0, 0]}, "all weights are zero"),
        ({"weights": [1, 2]}, "each of 3 rows"),
        ({"weights": "y"}, "one number for each"),
        ({"weights": [1, 1, 1], "balance": "y"}, "not both"),
        ({"balance": "z"}, "no such column|'z'"),
    ],
)
def test_bad_weights_raise_when_the_sampler_is_built(options, message):
    with pytest.raises(ValueError, match=message):
        ff.BatchSampler(ff.Dataset({"y": [0, 1, 1]}), 2, **options)
