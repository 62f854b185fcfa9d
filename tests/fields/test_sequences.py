import json

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same

import fastframe as ff

OPTIONS = st.fixed_dictionaries(
    {
        "max_length": st.none() | st.integers(1, 5),
        "pad": st.sampled_from([0, -100]),
        "side": st.sampled_from(["left", "right"]),
        "multiple_of": st.integers(1, 4),
    }
)


def padded(rows, max_length, pad, side, multiple_of):
    rows = [(row or [])[:max_length] for row in rows]
    width = -(-max(map(len, rows)) // multiple_of) * multiple_of
    gaps = [[pad] * (width - len(row)) for row in rows]
    return [gap + row if side == "left" else row + gap for gap, row in zip(gaps, rows, strict=True)]


def rows_of(items):
    return st.lists(st.none() | st.lists(items, max_size=7), min_size=2, max_size=8)


@given(rows_of(st.integers(-5, 70_000)), OPTIONS)
def test_truncation_padding_and_the_mask(rows, options):
    source = {"s": pa.array(rows, pa.list_(pa.int32()))}
    dataset = ff.Dataset(source, (ff.Mask("s"), ff.Sequence("s", **options)))
    for part in (slice(None), slice(1, 2)):
        mask, values = dataset[part]
        assert (values.dtype, values.tolist()) == (torch.int64, padded(rows[part], **options))
        ones = [[True] * len(row or []) for row in rows[part]]
        assert (mask.dtype, mask.tolist()) == (torch.bool, padded(ones, **options | {"pad": False}))
        assert_same(dataset.schema.encode([{"s": row} for row in rows[part]]), (mask, values))
    assert_same(dataset.collate(list(dataset)), dataset[:])


@given(rows_of(st.sampled_from("pqrstu")), OPTIONS, st.sampled_from([torch.int32, torch.int64]))
def test_padded_ids_come_from_the_first_parts_kept_tokens(rows, options, dtype):
    dataset = ff.Dataset({"s": rows}, ff.Sequence(ff.Categorical("s", sep=" "), dtype=dtype, **options))
    _, test = dataset.split([0], range(1, len(rows)))
    known = sorted(set((rows[0] or [])[: options["max_length"]]))
    ids = [[known.index(word) + 1 if word in known else 0 for word in row or []] for row in rows[1:]]
    assert (test[:].dtype, test[:].tolist()) == (dtype, padded(ids, **options))


def test_a_sequence_is_ragged_even_where_rows_agree():
    dataset = ff.Dataset({"s": np.ones((2, 3), np.int16)}, ff.Sequence("s"))
    assert (type(dataset[:]), dataset[:].values.dtype) == (ff.Ragged, torch.int16)
    assert dataset.schema.encode([{"s": [1]}]).tolist() == [[1]]


@pytest.mark.parametrize(
    ("shapes", "batch_shape"),
    [([(1, 2), (1, 5)], (2, 1, 4)), ([(2, 3), (5, 3)], (2, 4, 3)), ([(2, 2), (2, 5)], (2, 2, 4))],
)
def test_array_cells_are_cut_and_padded_along_their_uneven_axis(shapes, batch_shape):
    cells = [np.arange(1.0, np.prod(shape) + 1).reshape(shape) for shape in shapes]
    fields = (ff.Sequence("s", max_length=4, pad=0), ff.Mask("s"), ff.Sequence("s", flatten=True))
    values, mask, flat = ff.Dataset({"s": cells}, fields)[:]
    expected = np.zeros(batch_shape)
    for target, cell in zip(expected, cells, strict=True):
        target[: len(cell), : cell.shape[1]] = cell[:4, :4]
    assert values.tolist() == expected.tolist()
    assert mask.tolist() == [[True, True, False, False], [True] * 4]
    assert flat.tolist() == [cell.ravel().tolist() for cell in cells]


def test_lists_of_uneven_lists():
    cells = [[[1], [2, 3]], [], [[4, 5, 6]]]
    fields = (
        ff.Sequence("s", pad=0),
        ff.Mask("s"),
        ff.Sequence("s", max_length=1),
        ff.Sequence("s", flatten=True),
    )
    values, mask, cut, flat = ff.Dataset({"s": cells}, fields)[:]
    assert values.tolist() == [[[1, 0, 0], [2, 3, 0]], [[0] * 3] * 2, [[4, 5, 6], [0] * 3]]
    assert_same(mask, values > 0)
    assert (cut.tolist(), flat.tolist()) == ([[[1]], [], [[4, 5, 6]]], [[1, 2, 3], [], [4, 5, 6]])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["[1, 2, 3]", "[]", None, " "], [[1, 2, 3], [], [], []]),
        (["(1,)", "{2,3}", "[ 4  -5\n 6]", "7 8", "9"], [[1], [2, 3], [4, -5, 6], [7, 8], [9]]),
        (["[1.5, 1e3, -inf]", "[1. 2.]"], [[1.5, 1000, -np.inf], [1, 2]]),
        ([f"[{2**63 + 1}]"], [[2**63 + 1]]),
        (["[[1, 2], [3]]", "[[4]]"], [[[1, 2], [3]], [[4]]]),
        (["[[1 -2]\n [3  4]]"], [[[1, -2], [3, 4]]]),
        (["[True, False]", "[ True False]", "[true]"], [[True, False], [True, False], [True]]),
    ],
)
def test_numbers_in_text_cells(cells, expected):
    assert ff.Dataset({"s": cells}, ff.Sequence("s"))[:].tolist() == expected


@pytest.mark.parametrize("write", [repr, json.dumps, lambda row: str(np.array(row, object))])
@given(
    rows=st.sampled_from(["ab ,[]'é", "a'\"\\\n😀/"]).flatmap(
        lambda letters: rows_of(st.text(letters, max_size=3))
    )
)
def test_words_in_text_cells(write, rows):
    dataset = ff.Dataset(
        {"s": [row if row is None else write(row) for row in rows]}, ff.Sequence(ff.Label("s"))
    )
    assert dataset.schema.decode("s", dataset[:]) == [row or [] for row in rows]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("[1, 2", "not a list"),
        ("some words", "not a list"),
        ("[len('x')]", "not a list"),
        ("[" * 5000, "not a list"),
        (f"[0.5, {2**60 + 1}]", "would round"),
        ("[1 2 ... 8 9]", "cut short"),
        ("[1, 2, ..., 8, 9]", "cut short"),
    ],
)
def test_text_that_is_no_list_is_refused(cell, message):
    with pytest.raises(ff.DataError, match=f"row 1, column 's'.*{message}"):
        ff.Dataset({"s": ["7 8", cell]}, ff.Sequence("s"))


def test_an_error_in_a_list_names_its_row():
    with pytest.raises(ff.DataError, match="row 2, column 's'.*not a list of numbers"):
        ff.Dataset({"s": [[1], None, [2, "x"]]}, ff.Sequence("s"))
    with pytest.raises(ff.DataError, match="row 2, column 's', value 300"):
        ff.Dataset({"s": [[1, 2], [], [3, 300]]}, ff.Sequence("s", dtype=torch.uint8))
    with pytest.raises(ff.DataError, match="row 1, column 's', value 'r'"):
        ff.Dataset({"s": [["p", "p"], ["p", "r"]]}, ff.Label("s", classes=["p"]))


def test_a_mask_without_a_sequence_marks_cells():
    source = {"n": [1.0, np.nan, None], "t": ["", None, "NA"], "s": [[], None, [1]]}
    assert ff.Dataset(source, ff.Mask(...))[:].tolist() == [[1, 1, 1], [0, 0, 0], [0, 1, 1]]


def test_pad_is_a_value_and_not_a_switch():
    with pytest.raises(TypeError, match="the value to pad with"):
        ff.Dataset({"ids": [[5, 6], [7]]}, ff.Sequence("ids", pad=True))
    flags = ff.Dataset({"flags": [[False, False], [False]]}, ff.Sequence("flags", pad=True))
    assert flags[:].tolist() == [[False, False], [False, True]]
