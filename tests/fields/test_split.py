import tracemalloc

import numpy as np
import pyarrow.compute as pc
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import KFold
from sklearn.preprocessing import StandardScaler
from support import assert_same

import fastframe as ff

FRACTIONS = st.sampled_from([(0.8, 0.2), (0.5, 0.5), (0.6, 0.2, 0.2), (0.29, 0.71)])
SCALED = ff.Numeric("x", scale="standard", dtype=torch.float64)


def numbered(rows, **columns):
    return ff.Dataset({"row": np.arange(rows), **columns}, "row")


def rows_in(parts):
    return [part[:].tolist() for part in parts]


@given(st.integers(5, 120), FRACTIONS, st.integers(0, 99))
def test_fractions_give_the_sizes_of_random_split(rows, fractions, seed):
    parts = rows_in(numbered(rows).split(*fractions, seed=seed))
    assert list(map(len, parts)) == list(map(len, torch.utils.data.random_split(range(rows), fractions)))
    assert sorted(np.concatenate(parts)) == list(range(rows))


def test_only_the_seed_decides_the_rows():
    dataset = numbered(50)
    first = rows_in(dataset.split(40, 10))
    torch.manual_seed(1)
    assert first == rows_in(dataset.split(0.8, 0.2)) != rows_in(dataset.split(40, 10, seed=1))
    assert rows_in(dataset.split(48, 2, shuffle=False)) == [list(range(48)), [48, 49]]


@given(st.lists(st.integers(1, 40), min_size=1, max_size=9), FRACTIONS, st.integers(0, 99))
def test_stratified_parts_keep_each_class_in_proportion(counts, fractions, seed):
    kinds = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(counts) + 1), [5, *counts]))
    dataset = numbered(len(kinds), kind=kinds.astype(str))
    parts = rows_in(dataset.split(*fractions, stratify="kind", seed=seed))
    assert list(map(len, parts)) == list(map(len, dataset.split(*fractions)))
    assert sorted(np.concatenate(parts)) == list(range(len(kinds)))
    for part in parts:
        share = np.bincount(kinds) * len(part) / len(kinds)
        assert abs(np.bincount(kinds[part], minlength=len(share)) - share).max() < len(parts) - 1 + 1e-9


def test_an_unshuffled_stratified_split_takes_the_start_of_each_class():
    parts = numbered(8).split(0.5, 0.5, stratify=list("abababab"), shuffle=False)
    assert rows_in(parts) == [[0, 1, 2, 3], [4, 5, 6, 7]]


@given(st.lists(st.integers(2, 30), min_size=3, max_size=40), FRACTIONS, st.integers(0, 99), st.booleans())
def test_no_group_is_in_two_parts(counts, fractions, seed, stratified):
    groups = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(counts)), counts))
    dataset = numbered(len(groups), user=groups)
    parts = rows_in(
        dataset.split(*fractions, group="user", seed=seed, stratify=groups % 3 if stratified else None)
    )
    assert sorted(np.concatenate(parts)) == list(range(len(groups)))
    assert all(parts)
    assert sum(len(set(groups[part])) for part in parts) == len(counts)


@pytest.mark.parametrize("groups_a_class", [1, 2, 50])
def test_grouped_and_stratified_parts_have_nearly_the_sizes_asked(groups_a_class):
    groups = np.arange(1000) // 5
    kinds = groups // groups_a_class
    _, test = rows_in(numbered(1000).split(0.8, 0.2, group=groups, stratify=kinds))
    assert abs(len(test) - 200) <= 20
    assert abs(np.bincount(kinds[test]) - groups_a_class).max() <= 5


@pytest.mark.parametrize(
    "field", ["user", ff.Categorical("user", min_count=99), ff.Categorical("user", buckets=30)]
)
def test_a_feature_can_be_the_group(field):
    users = 10**8 + np.arange(1000) // 10
    dataset = ff.Dataset({"row": np.arange(1000), "user": users}, ("row", field))
    train, test = dataset.split(0.8, 0.2, group="user")
    assert abs(len(test) - 200) <= 50
    assert set(users[train[:][0]]).isdisjoint(users[test[:][0]])


@pytest.mark.parametrize("cache", [False, True])
@pytest.mark.parametrize("by", ["group", "stratify"])
@pytest.mark.parametrize(
    "field", [ff.Numeric("user"), ff.Numeric("user", scale="log1p"), ff.Categorical("user", buckets=3)]
)
def test_a_field_that_merges_ids_splits_as_the_source_does(field, by, cache, tmp_path):
    users = 10**9 + np.arange(200) // 5
    path = tmp_path / "users.csv"
    path.write_text("row,user\n" + "".join(f"{row},{user}\n" for row, user in enumerate(users)))
    dataset = ff.Dataset(path, ("row", field), cache=cache and tmp_path / "cache")
    named, listed = (dataset.split(0.8, 0.2, **{by: key})[1][:][0].tolist() for key in ("user", users))
    assert named == listed


@pytest.mark.parametrize("cache", [False, "auto"])
def test_groups_are_not_taken_from_a_file_that_was_written_again(cache, tmp_path):
    path = tmp_path / "users.csv"
    path.write_text("x,user\n1,a\n2,a\n3,b\n4,b\n")
    dataset = ff.Dataset(path, "x", cache=cache)
    path.write_text("x,user\n10,a\n3,b\n2,a\n4,b\n")
    with pytest.raises(ff.DataError, match="has changed"):
        dataset.split(0.5, 0.5, group="user")


def test_rounded_ids_whose_source_is_gone_are_refused():
    dataset = ff.Dataset({"user": 10**9 + np.arange(20)}, ff.Numeric("user"))
    with pytest.raises(ff.DataError, match="rounded"):
        dataset.split(0.5, 0.5, group="user")


def test_each_fold_has_its_own_fit_and_keeps_its_order():
    x = np.random.default_rng(0).normal(5, 3, (30, 1))
    dataset = ff.Dataset({"x": x}, SCALED)
    before = dataset[:]
    for fold in KFold(3, shuffle=True, random_state=0).split(x):
        scaler = StandardScaler().fit(x[fold[0]])
        for part, rows in zip(dataset.split(fold[0], fold[1][::-1]), (fold[0], fold[1][::-1]), strict=True):
            np.testing.assert_allclose(part[:], scaler.transform(x[rows]))
    assert_same(dataset[:], before)


def test_nothing_of_a_later_part_reaches_the_first():
    fields = (
        ff.Numeric("x", fill="median", scale="minmax"),
        ff.Categorical("c", min_count=2),
        ff.Categorical("c", one_hot=True),
        ff.Categorical("t", sep=" "),
    )
    first = {"x": [1, None, 4], "c": ["p", "q", "q"], "t": ["u v", "v", "w"]}
    later = {"x": [-50, 99], "c": ["p", "a"], "t": ["a u", "b"]}
    train, test = ff.Dataset({name: first[name] + later[name] for name in first}, fields).split(
        3, 2, shuffle=False
    )
    alone = ff.Dataset(first, fields)
    assert train.schema == test.schema == alone.schema
    assert_same((train[:], test[:]), (alone[:], ff.Dataset(later, like=alone)[:]))


def test_label_classes_come_from_all_rows():
    train, test = ff.Dataset({"y": list("bca")}, ff.Label("y")).split(2, 1, shuffle=False)
    assert rows_in([train, test]) == [[1, 2], [0]]


def test_a_borrowed_fit_is_kept_and_an_own_fit_is_redone():
    source = {"x": np.arange(12.0) ** 2}
    dataset = ff.Dataset(source, SCALED)
    train, rest = dataset.split(8, 4, shuffle=False)
    for borrower in (rest, ff.Dataset(source, like=train)):
        assert borrower.split(0.5, 0.5)[0].schema == train.schema
    assert train.split(4, 4, shuffle=False)[1].schema == ff.Dataset({"x": source["x"][:4]}, SCALED).schema
    assert_same(dataset.subset([5, 1, 1])[:], dataset[[5, 1, 1]])


def test_a_split_copies_no_data():
    dataset = ff.Dataset({"x": np.ones((2000, 500), np.float32)}, SCALED)
    tracemalloc.start()
    parts = dataset.split(0.8, 0.2)
    joined = parts[0] + parts[1].subset(range(100))
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert len(joined) == 1700
    assert held < 400_000


def test_sums_need_equal_schemas():
    first = ff.Dataset({"x": [1, 2]}, SCALED)
    assert (first + ff.Dataset({"x": [2.5]}, like=first))[:].tolist() == [-1, 1, 2]
    with pytest.raises(ff.DataError, match="like="):
        first + ff.Dataset({"x": [1, 3]}, SCALED)


def test_parts_keep_the_transform():
    train, _ = numbered(4).with_transform(torch.neg).split(3, 1, shuffle=False)
    assert rows_in([train, train.with_transform(None)]) == [[0, -1, -2], [0, 1, 2]]


@pytest.mark.parametrize(
    ("parts", "options", "message"),
    [
        ((0.8,), {}, "two or more"),
        ((0.8, 0.3), {}, "add up to 1"),
        ((5, 4), {}, "add up to 9"),
        ((11, -1), {}, "0 or more"),
        ((0.99, 0.01), {}, "too few"),
        ((0, 10), {}, "first part is empty"),
        (([0, 1], [1, 2]), {}, "row 1 is in two parts"),
        (([0], [1]), {"group": "row"}, "fractions or counts"),
        ((5, 5), {"group": [1] * 10}, "too few"),
        ((5, 5), {"stratify": [1, 2]}, "each of 10 rows"),
        ((5, 5), {"stratify": "nothing"}, "no such column"),
    ],
)
def test_bad_splits_are_refused(parts, options, message):
    with pytest.raises(ValueError, match=message):
        numbered(10).split(*parts, **options)


@pytest.mark.parametrize("reading", [{}, {"filter": pc.field("x") >= 0}])
@pytest.mark.parametrize("as_rows", [False, True])
def test_groups_survive_a_list_that_is_shuffled_after_opening(as_rows, reading):
    users = [row // 10 for row in range(1000)]
    rows = [{"x": row, "user": user} for row, user in enumerate(users)]
    dataset = ff.Dataset(rows if as_rows else {"x": list(range(1000)), "user": users}, "x", **reading)
    np.random.default_rng(0).shuffle(rows if as_rows else users)
    train, test = (set((part[:] // 10).tolist()) for part in dataset.split(0.5, 0.5, group="user"))
    assert len(train) == len(test) == 50 and not train & test


@pytest.mark.parametrize(
    "column", [np.asarray, torch.from_numpy, lambda ids: ids.astype(str), lambda ids: ids.astype(object)]
)
def test_an_array_that_is_reordered_after_opening_is_refused_as_groups(column):
    users = column(np.arange(10_000) // 10)
    dataset = ff.Dataset({"x": np.arange(10_000), "user": users}, "x")
    assert list(map(len, dataset.split(0.5, 0.5, group="user"))) == [5000, 5000]
    users[:] = users[np.random.default_rng(0).permutation(10_000)]
    with pytest.raises(ff.DataError, match="'user': the array has changed"):
        dataset.split(0.5, 0.5, group="user")
