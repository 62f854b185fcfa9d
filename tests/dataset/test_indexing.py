"""Rows, batches, `collate`, transforms, copies and `repr`."""

import copy
import pickle
from collections import UserDict, namedtuple
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
import torch
from dataset.tables import SIZE, expected_batch, expected_row, open_dataset
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same
from torch import tensor

import fastframe as ff


@pytest.fixture(scope="module")
def dataset():
    return open_dataset()


@pytest.mark.parametrize("index", [7, 7 - SIZE, np.int8(7), np.uint64(7), np.array(7), tensor(7)])
def test_any_integer_gives_a_plain_unpadded_row(dataset, index):
    assert_same(dataset[index], expected_row(7))


@pytest.mark.parametrize(
    "index, rows",
    [
        (slice(2, 5), [2, 3, 4]),
        (slice(None, None, -10), [22, 12, 2]),
        (slice(21, 99), [21, 22]),
        (range(2), [0, 1]),
        ([np.int64(3), -1], [3, 22]),
        ([tensor(3), tensor(1)], [3, 1]),
        (np.uint8([5]), [5]),
        (np.arange(6)[::3], [0, 3]),
        (tensor([4, 4], dtype=torch.int32), [4, 4]),
        (pd.Series([2, 1], index=[1, 0]), [2, 1]),
        (torch.arange(SIZE) > 20, [21, 22]),
        ([row == 1 for row in range(SIZE)], [1]),
    ],
)
def test_several_rows_give_a_batch(dataset, index, rows):
    assert_same(dataset[index], expected_batch(rows))


@given(st.lists(st.integers(0, SIZE - 1), min_size=1))
def test_collating_rows_gives_their_batch(dataset, rows):
    assert_same(dataset[rows], expected_batch(rows))
    assert_same(dataset.collate([dataset[row] for row in rows]), expected_batch(rows))


@pytest.mark.parametrize(
    "index", [SIZE, -SIZE - 1, 2**70, [0, SIZE], [2**70], np.uint64([2**63]), tensor([-99]), [True, False]]
)
def test_rows_out_of_range(dataset, index):
    with pytest.raises(IndexError, match=f"{SIZE} rows"):
        dataset[index]


@pytest.mark.parametrize("index", [1.0, None, [0.5], tensor([0.0]), [[0, 1]], np.eye(2, dtype=int), (0, 1)])
def test_what_is_not_rows_is_refused(dataset, index):
    with pytest.raises(TypeError, match="rows"):
        dataset[index]


@pytest.mark.parametrize("index", ["id", ["id", "x"]])
def test_a_column_name_as_an_index_points_to_fields(dataset, index):
    with pytest.raises(TypeError, match="pass fields"):
        dataset[index]


def test_iteration_gives_every_row(dataset):
    assert_same(list(dataset), [expected_row(row) for row in range(SIZE)])
    assert [int(row) for row in ff.Dataset({"a": range(1000)}, "a")] == list(range(1000))


def test_rows_are_addressed_by_position_whatever_the_index():
    assert_same(ff.Dataset(pd.DataFrame({"a": [5, 6]}, index=[1, 0]))[0], {"a": tensor(5)})


def test_collate_tolerates_removed_and_added_keys(dataset):
    rows = [{"padded": dataset[row]["padded"], "weight": 2} for row in (1, 2)]
    assert_same(dataset.collate(rows), {"padded": tensor([[1, -1], [2, 2]]), "weight": tensor([2, 2])})


def test_collate_refuses_what_is_not_a_list_of_rows(dataset):
    with pytest.raises(ValueError, match="no rows"):
        dataset.collate([])
    with pytest.raises(TypeError, match="list of rows"):
        dataset.collate(dataset[:2])


Pair = namedtuple("Pair", "x words")


@pytest.mark.parametrize(
    "transform, row",
    [
        (lambda batch: batch["x"] * 2, tensor([4.0, 2])),
        (lambda batch: [len(words) for words in batch["words"]], 3),
        (lambda batch: [batch["id"], batch["tokens"]], [tensor(2), tensor([2, 2])]),
        (lambda batch: Pair(batch["x"], batch["words"]), Pair(tensor([2.0, 1]), ["w"] * 3)),
        (lambda batch: UserDict(id=batch["id"], size=len(batch["id"])), {"id": tensor(2), "size": 1}),
    ],
)
def test_a_row_is_row_0_of_a_transformed_batch_of_one(transform, row):
    dataset = open_dataset(transform=transform)
    assert_same(dataset[2], row)
    assert_same(list(dataset)[2], row)


def test_a_transform_sees_whole_batches_and_is_not_part_of_the_schema(dataset):
    summed = dataset.with_transform(lambda batch: batch["id"].sum())
    assert summed[[3, 4]] == summed.subset([4, 3])[:] == 7
    assert summed.schema == dataset.schema
    for plain in (dataset, summed.with_transform(None)):
        assert_same(plain[[3, 4]], expected_batch([3, 4]))


def test_collate_stacks_text_that_a_transform_made_numbers():
    dataset = ff.Dataset(
        {"text": ["a", "bcd"]},
        transform=lambda batch: {"text": tensor([len(text) for text in batch["text"]])},
    )
    assert_same(dataset.collate(list(dataset)), {"text": tensor([1, 3])})


def test_editing_a_row_or_a_batch_leaves_the_dataset_alone(dataset):
    row, batch = dataset[3], dataset[:]
    for part in (row["x"], row["tokens"], batch["x"], batch["tokens"].values, batch["tokens"].offsets):
        part.zero_()
    row["words"].clear()
    batch["words"][3].clear()
    assert_same(dataset[:], expected_batch(range(SIZE)))


def test_editing_the_source_leaves_the_dataset_alone():
    dense, cells = np.ones((2, 2), np.float32), [np.ones(1, np.float32), np.ones(2, np.float32)]
    frame = pd.DataFrame({"a": np.ones(2, np.float32), "cells": cells, "text": ["a", "b"]})
    datasets = [ff.Dataset({"dense": dense}), ff.Dataset(frame)]
    before = [one[:] for one in datasets]
    dense[:] = cells[1][:] = 0
    frame.loc[0, ["a", "text"]] = [0, "z"]
    assert_same([one[:] for one in datasets], before)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda one: pickle.loads(pickle.dumps(one))])
def test_a_used_dataset_can_be_copied(dataset, duplicate):
    part = dataset.subset([5, 1])
    assert_same(part[:], expected_batch([5, 1]))
    assert_same(duplicate(part)[:], expected_batch([5, 1]))


def test_repr_shows_the_size_and_each_part_of_a_batch(dataset):
    title, *lines = repr(dataset).splitlines()
    assert title.startswith(f"Dataset: {SIZE} rows, ")
    assert lines == [
        "  source: list of dicts",
        "  batch['id']: int64 [batch]",
        "  batch['x']: float32 [batch, 2]",
        "  batch['words']: list",
        "  batch['tokens']: Ragged int64 [batch, any]",
        "  batch['padded']: int64 [batch, longest]",
    ]


def test_repr_of_a_wide_table_is_short():
    assert repr(ff.Dataset({str(name): [1] for name in range(100)})).endswith("...: 60 more")


def test_names_stay_text_in_both_reprs(tmp_path):
    name = "<img src=x onerror=alert(1)>"
    path = tmp_path / "<b>\x1b[2J\n.csv"
    path.write_text(f"{name},\x1b[0mb\n1,2\n")
    dataset, tags, texts = ff.Dataset(path), set(), []
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(dataset._repr_html_())
    assert tags == {"table", "caption", "tr", "th", "td"}
    assert f"batch[{name!r}]" in texts
    assert [line.isprintable() for line in repr(dataset).split("\n")] == [True] * 4
