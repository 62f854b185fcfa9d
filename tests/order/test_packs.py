import pickle
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from order.cases import flat, numbered
from support import assert_same
from torch.utils.data import DataLoader

import fastframe as ff


def tokens(rows, kind="int32", **columns):
    return ff.Dataset(pa.table({"input_ids": pa.array(rows, pa.list_(pa.type_for_alias(kind))), **columns}))


def sequences(batch, key="input_ids"):
    return [batch[key][0, start:stop].tolist() for start, stop in pairwise(batch["cu_seq_lens_q"].tolist())]


def contents(packs):
    return [sequences(batch) for batch in ff.Loader(packs)]


def best_fit_decreasing(sizes, length):
    packs = []
    for size in sorted(sizes, reverse=True):
        if fits := [pack for pack in packs if sum(pack) + size <= length]:
            max(fits, key=sum).append(size)
        else:
            packs.append([size])
    return packs


@given(
    st.lists(st.integers(0, 30), min_size=1, max_size=40),
    st.integers(1, 24),
    st.sampled_from(["split", "truncate", "drop"]),
)
def test_packs_hold_what_plain_best_fit_holds(lengths, length, overflow):
    rows = [list(range(100 * row, 100 * row + size)) for row, size in enumerate(lengths)]
    expected = {
        "split": [row[start : start + length] for row in rows for start in range(0, len(row), length)],
        "truncate": [row[:length] for row in rows if row],
        "drop": [row for row in rows if 0 < len(row) <= length],
    }[overflow]
    packs = contents(tokens(rows).pack("input_ids", length, overflow=overflow))
    assert sorted(flat(packs)) == sorted(expected)
    reference = best_fit_decreasing(map(len, expected), length)
    assert sorted(len(flat(pack)) for pack in packs) == sorted(map(sum, reference))


def test_a_batch_has_the_form_that_models_take():
    batch = next(iter(ff.Loader(tokens([[1, 2, 3], [4, 5], [6, 7, 8, 9]]).pack("input_ids", 5), 2)))
    boundaries = torch.tensor([0, 4, 7, 9], dtype=torch.int32)
    expected = {
        "input_ids": torch.tensor([[6, 7, 8, 9, 1, 2, 3, 4, 5]]),
        "labels": torch.tensor([[-100, 7, 8, 9, -100, 2, 3, -100, 5]]),
        "position_ids": torch.tensor([[0, 1, 2, 3, 0, 1, 2, 0, 1]]),
        "cu_seq_lens_q": boundaries,
        "cu_seq_lens_k": boundaries,
        "max_length_q": 4,
        "max_length_k": 4,
        "use_cache": False,
    }
    assert_same(batch, expected)


@pytest.mark.parametrize(("column", "labels"), [("labels", None), ("answer", "answer")])
def test_prompt_masks_are_kept_across_a_split(column, labels):
    masks = [[-100, -100, 3], [-100, -100, -100, -100, -100, 9, 10]]
    data = tokens([[1, 2, 3], [4, 5, 6, 7, 8, 9, 10]], **{column: masks})
    batch = data.pack("input_ids", 4, labels=labels)[:]
    assert sorted(zip(sequences(batch), sequences(batch, "labels"), strict=True)) == [
        ([1, 2, 3], [-100, -100, 3]),
        ([4, 5, 6, 7], [-100] * 4),
        ([8, 9, 10], [-100, 9, 10]),
    ]


@pytest.mark.parametrize("kind", ["int8", "uint8", "int16", "uint16", "uint32", "int64"])
def test_ids_of_any_width_come_as_int64(kind):
    largest = min(np.iinfo(kind).max, 2**40)
    batch = tokens([[largest, 0], [1]], kind).pack("input_ids", 3)[:]
    assert_same(batch["input_ids"], torch.tensor([[largest, 0, 1]]))
    assert_same(batch["labels"], torch.tensor([[-100, 0, -100]]))


def test_every_way_to_a_batch_agrees():
    packs = numbered(200).pack("input_ids", 16)
    expected = [packs[start : start + 3] for start in range(0, len(packs), 3)]
    assert_same(list(ff.Loader(packs, 3)), expected)
    assert_same(list(DataLoader(packs, 3)), expected)
    assert_same(list(DataLoader(packs, 3, collate_fn=lambda rows: packs.collate(rows))), expected)
    assert_same(list(ff.Loader(pickle.loads(pickle.dumps(packs)), 3)), expected)
    assert_same(packs.collate([packs[row] for row in range(3)]), expected[0])
    assert sequences(packs[[]]) == []


def test_threads_gather_the_same_packs_and_they_are_full():
    lengths = np.random.default_rng(0).lognormal(4.5, 0.83, 8000).clip(1, 1024).astype(int)
    offsets = np.append(0, np.cumsum(lengths))
    packs = tokens(pa.ListArray.from_arrays(offsets, np.arange(offsets[-1], dtype=np.int32))).pack(
        "input_ids", 2048
    )
    assert offsets[-1] > 0.99 * 2048 * len(packs)
    sampler = ff.BatchSampler(packs, 4, shuffle=True, seed=0)
    assert_same(list(ff.Loader(packs, 4, shuffle=True, seed=0)), [packs[rows] for rows in sampler])


def test_packs_are_split_and_joined_like_other_rows():
    packs = numbered(30).pack("input_ids", 16)
    first, second = packs.split(0.5, 0.5, shuffle=False)
    assert contents(first + second) == contents(packs)


def test_only_empty_sequences_give_no_packs():
    assert contents(tokens([[], [], []]).pack("input_ids", 5)) == []
    assert contents(tokens([[1]]).subset([]).pack("input_ids", 5)) == []


def test_a_sequence_over_twice_the_length_is_split():
    assert contents(tokens([list(range(13))]).pack("input_ids", 5)) == [
        [[0, 1, 2, 3, 4]],
        [[5, 6, 7, 8, 9]],
        [[10, 11, 12]],
    ]


def test_a_filtered_sliced_or_chosen_view_packs_its_own_rows():
    table = pa.table({"input_ids": [[1], [2, 3, 4, 5], [6, 7]], "row": [0, 1, 2]})
    views = (
        ff.Dataset(table, filter=pc.field("row") > 0),
        ff.Dataset(table[1:]),
        ff.Dataset(table).subset([1, 2]),
    )
    for view in views:
        assert contents(view.pack("input_ids", 5)) == [[[2, 3, 4, 5]], [[6, 7]]]


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("input_ids", 0), {}, "positive"),
        (("input_ids", 4), {"overflow": "wrap"}, "'split', 'truncate' or 'drop'"),
        (("score", 4), {}, "lists of integers"),
        (("input_ids", 4), {"labels": "short"}, r"(?s)row 1.*3 ids but 2 labels"),
    ],
)
def test_bad_arguments_raise(arguments, options, message):
    data = tokens([[1], [2, 3, 4]], score=[[0.5], [1.0, 2.0]], short=[[1], [2, 3]])
    with pytest.raises(ValueError, match=message):
        data.pack(*arguments, **options)
