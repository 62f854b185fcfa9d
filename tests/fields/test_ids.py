import datetime as dt
from collections import Counter
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import LabelEncoder, MultiLabelBinarizer, OneHotEncoder
from support import assert_same

import fastframe as ff

VALUES = [
    st.integers(-3, 3),
    st.integers(-(2**63), 2**63 - 1),
    st.integers(2**63 - 2, 2**63 + 2),
    st.floats(allow_nan=False),
    st.booleans(),
    st.text(st.characters(codec="utf-8"), max_size=12),
    st.text("ab\0", max_size=3).map("a shared start".__add__),
    st.lists(st.sampled_from(["eight by", "tes", "\0"]), max_size=3).map("".join),
    st.binary(max_size=10),
    st.dates(),
    st.datetimes(),
    st.times(),
]


@st.composite
def columns(draw):
    pool = draw(st.lists(draw(st.sampled_from(VALUES)), min_size=1, max_size=8))
    return draw(st.lists(st.sampled_from([*pool, None]), min_size=2, max_size=30))


def ids_by_counting(fitted_on, cells, min_count=1):
    known = sorted(
        cell for cell, count in Counter(fitted_on).items() if cell is not None and count >= min_count
    )
    return [None, *known], [known.index(cell) + 1 if cell in known else 0 for cell in cells]


@pytest.mark.parametrize("min_count", [1, 2])
@given(cells=columns())
def test_ids_count_from_one_in_sorted_order_of_the_first_part(cells, min_count):
    cut = len(cells) // 2
    field = ff.Categorical("c", min_count=min_count)
    dataset = ff.Dataset({"c": cells}, field)
    assert (dataset.schema.classes("c"), dataset[:].tolist()) == ids_by_counting(cells, cells, min_count)
    train, test = dataset.split(cut, len(cells) - cut, shuffle=False)
    classes, ids = ids_by_counting(cells[:cut], cells, min_count)
    assert (test.schema.classes("c"), (train + test)[:].tolist()) == (classes, ids)
    assert train.schema.encode([{"c": cell} for cell in cells]).tolist() == ids
    assert train.schema.decode("c", torch.tensor(ids)) == [classes[at] for at in ids]
    alone = ff.Dataset({"c": cells[:cut]}, field)
    assert (alone + ff.Dataset({"c": cells[cut:]}, like=alone))[:].tolist() == ids


@pytest.mark.parametrize(
    "convert",
    [
        lambda ids: ids,
        lambda ids: ids * 40_503 - 10**9,
        lambda ids: ids * -0x61C8864680B583EB,
        lambda ids: ids / 8,
        lambda ids: pa.array(ids).cast(pa.string()),
        lambda ids: pa.array([f"customer-{one}" for one in ids.tolist()]).dictionary_encode(),
    ],
)
def test_many_values_equal_pandas_factorize(convert):
    values = pa.array(convert(np.random.default_rng(0).integers(0, 60_000, 80_000)))
    column = pa.chunked_array([values[:3], values[3:3], values[3:]])
    expected = pd.factorize(np.array(column.to_pylist()), sort=True)[0] + 1
    dataset = ff.Dataset({"c": column}, ff.Categorical("c"))
    np.testing.assert_array_equal(dataset[:], expected)
    served = [{"c": cell} for cell in [*column[:5].to_pylist(), None, "unseen"]]
    assert dataset.schema.encode(served).tolist() == [*expected[:5], 0, 0]
    assert dataset.schema.encode(served[:6]).tolist() == [*expected[:5], 0]
    np.testing.assert_array_equal(dataset.schema.encode({"c": column[::-1]}), expected[::-1])


@pytest.mark.parametrize("convert", [int, str])
def test_served_values_that_a_large_vocabulary_lacks_are_unseen(convert):
    dataset = ff.Dataset({"c": [convert(2 * one) for one in range(20_000)]}, ff.Categorical("c"))
    ids = dataset.schema.encode([{"c": convert(one)} for one in range(200)])
    assert_same((ids[::2], ids[1::2]), (dataset[:100], torch.zeros(100, dtype=torch.int64)))


def test_a_pandas_categorical_gives_ids_by_value():
    column = pd.Categorical(["z", None, "b"], categories=["z", "unused", "b"])
    assert ff.Dataset({"c": column}, ff.Categorical("c"))[:].tolist() == [2, 0, 1]


def test_nan_is_missing_and_zero_has_no_sign():
    assert ff.Dataset({"c": [0.0, -0.0, np.nan, -np.inf]}, ff.Categorical("c"))[:].tolist() == [2, 2, 0, 1]


def test_one_hot_equals_scikit_learns_with_a_position_for_id_zero():
    frame = pd.DataFrame(np.random.default_rng(0).choice(list("pqrs"), (40, 2)), columns=["a", "b"])
    dataset = ff.Dataset(frame, ff.Categorical(["a", "b"], one_hot=True))
    expected = np.insert(OneHotEncoder(sparse_output=False).fit_transform(frame), [0, 4], 0, axis=1)
    assert_same(dataset[:], torch.tensor(expected).float())
    assert dataset.schema.encode([{"a": "new", "b": None}]).nonzero()[:, 1].tolist() == [0, 5]


def test_one_hot_has_a_limit():
    with pytest.raises(ff.DataError, match="1,000,001 wide"):
        ff.Dataset({"c": [1]}, ff.Categorical("c", buckets=1_000_000, one_hot=True))


def buckets_of(cells, buckets=1_000_000):
    return ff.Dataset({"c": cells}, ff.Categorical("c", buckets=buckets))[:].tolist()


def test_bucket_ids_never_change():
    """Trained embeddings depend on these."""
    text = ["", "a", "12345678", "a longer piece of text", "Zürich", None]
    assert buckets_of(text) == [198486, 806685, 40053, 37070, 752626, 0]
    assert buckets_of([0, 7, -7, 2**62]) == [126083, 389976, 400827, 544477]
    others = [0.1, 1e300, True, b"\xff", dt.date(2024, 2, 29), dt.datetime(2024, 2, 29, 1, 2, 3)]
    assert [buckets_of([cell])[0] for cell in others] == [54150, 159848, 685790, 475629, 299936, 250527]


def test_buckets_run_from_one_and_fill_evenly():
    counts = np.bincount(buckets_of(np.arange(16_000) * 1024, buckets=16))
    assert (counts[0], len(counts)) == (0, 17)
    assert abs(counts[1:] - 1000).max() < 120


def test_a_number_has_one_bucket_whatever_its_type():
    assert len({buckets_of([cell])[0] for cell in (7, 7.0, "7", np.uint8(7), Decimal(7))}) == 1


@given(st.lists(st.sampled_from(["cat", "Dog", "émeu", "10", "9"]), min_size=1))
def test_labels_equal_scikit_learns(cells):
    dataset, encoder = ff.Dataset({"x": range(len(cells)), "y": cells}, label="y"), LabelEncoder().fit(cells)
    assert dataset[:][1].tolist() == encoder.transform(cells).tolist()
    assert dataset.schema.classes("y") == encoder.classes_.tolist()
    assert dataset.schema.decode("y", dataset[:][1]) == cells


def test_listed_classes_keep_their_order():
    source, classes = {"y": ["low", "high"]}, np.array(["low", "mid", "high"])
    assert ff.Dataset(source, ff.Label("y", classes=classes))[:].tolist() == [0, 2]
    assert_same(ff.Dataset(source, ff.Label("y", classes=classes, one_hot=True))[:], torch.eye(3)[[0, 2]])


def test_text_among_several_labels_is_classes():
    _, (kind, size) = ff.Dataset({"x": [1, 2], "k": ["q", "p"], "s": [5, 6]}, label=("k", "s"))[:]
    assert (kind.tolist(), size.tolist()) == ([1, 0], [5, 6])


@pytest.mark.parametrize(
    ("cell", "message"), [("", "line 3.*missing"), ("r", "line 3.*value 'r'.*2 classes")]
)
def test_a_missing_or_unseen_class_raises(tmp_path, cell, message):
    (tmp_path / "t.csv").write_text(f"x,y\n1,p\n2,{cell}\n")
    with pytest.raises(ff.DataError, match=message):
        ff.Dataset(tmp_path / "t.csv", label=ff.Label("y", classes=["p", "q"]))


@given(st.lists(st.lists(st.sampled_from("pqrs"), max_size=4), min_size=2).filter(lambda rows: rows[0]))
def test_lists_and_split_text_give_ragged_or_multi_hot_ids(rows):
    binarizer = MultiLabelBinarizer().fit(rows)
    hot, classes = binarizer.transform(rows), binarizer.classes_.tolist()
    for cells, sep in [(rows, None), ([" | ".join(row) or None for row in rows], "|")]:
        fields = tuple(
            field("t", sep=sep, one_hot=one_hot)
            for field in (ff.Label, ff.Categorical)
            for one_hot in (False, True)
        )
        dataset = ff.Dataset({"t": cells}, fields)
        labels, label_hot, ids, id_hot = dataset[:]
        assert labels.tolist() == [[classes.index(tag) for tag in row] for row in rows]
        assert ids.tolist() == [[classes.index(tag) + 1 for tag in row] for row in rows]
        assert (label_hot.tolist(), id_hot.tolist()) == (hot.tolist(), np.insert(hot, 0, 0, axis=1).tolist())
        train, _ = dataset.split([0], range(1, len(rows)))
        assert train[:][3].shape == (1, len(set(rows[0])) + 1)
        assert_same(dataset.schema.encode([{"t": cells[-1]}]), dataset[-1:])


def test_values_of_mixed_types_are_refused():
    with pytest.raises(ff.DataError, match="column 'c'.*Convert the column to text"):
        ff.Dataset({"c": [1, "one"]}, ff.Categorical("c"))


@pytest.mark.parametrize("sep", [",", ", "])
def test_printed_lists_are_split_into_their_items(sep):
    cells = ["['a', 'b, c']", '["a"]', "[]", None, "[1, 20]", "a, [deleted]", "[deleted]", "[x], [y]"]
    dataset = ff.Dataset({"tags": cells}, ff.Label("tags", sep=sep))
    expected = [["a", "b, c"], ["a"], [], [], ["1", "20"], ["a", "[deleted]"], ["[deleted]"], ["[x]", "[y]"]]
    assert dataset.schema.decode("tags", dataset[:]) == expected
