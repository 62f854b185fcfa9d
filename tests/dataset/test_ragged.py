import copy
import io
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same
from torch import tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils import _pytree

import fastframe as ff

LISTS = st.lists(st.integers(0, 9), max_size=3)
ROWS = [[1, 2, 3], [], [4]]


def ragged(rows):
    return ff.Dataset({"c": rows}, ff.Sequence("c"))[:]


def padded(rows, depth, value):
    """Plain Python's version of `to_padded`."""
    widths, level = [], rows
    for _ in range(depth):
        widths.append(max(map(len, level), default=0))
        level = [item for cell in level for item in cell]

    def pad(cell, widths):
        if not widths:
            return value if cell is None else cell
        return [pad(item, widths[1:]) for item in (cell or []) + [None] * (widths[0] - len(cell or []))]

    return [pad(row, widths) for row in rows]


def test_members():
    batch = ragged(ROWS)
    assert_same((batch.values, batch.offsets), (tensor([1, 2, 3, 4]), tensor([0, 3, 3, 4])))
    assert_same(batch.lengths, tensor([3, 0, 1]))
    assert (len(batch), batch.max_length, type(batch.max_length)) == (3, 3, int)
    assert (batch.dtype, batch.device) == (torch.int64, torch.device("cpu"))
    assert batch.tolist() == [cell.tolist() for cell in batch] == ROWS
    assert batch.to_padded().tolist() == [[1, 2, 3], [0, 0, 0], [4, 0, 0]]
    assert repr(batch) == "Ragged(values=tensor([1, 2, 3, 4]), offsets=tensor([0, 3, 3, 4]))"


@pytest.mark.parametrize("index", [0, -1, np.int32(1), tensor(2)])
def test_an_integer_gives_a_cell(index):
    assert ragged(ROWS)[index].tolist() == ROWS[index]


@pytest.mark.parametrize(
    "index, rows",
    [
        (slice(1, None), [1, 2]),
        (slice(2, 1), []),
        (slice(None, None, -2), [2, 0]),
        ([], []),
        ([-1, 0, 0], [2, 0, 0]),
        (np.array([1]), [1]),
        (tensor([True, False, True]), [0, 2]),
    ],
)
@pytest.mark.parametrize(
    "cells",
    [ROWS, [[[1], [2, 3]], [], [[4, 5]]], [np.uint16(row) for row in ROWS]],
    ids=["flat", "deep", "uint16"],
)
def test_several_rows_give_a_ragged(cells, index, rows):
    dataset = ff.Dataset({"c": cells}, "c")
    assert_same(dataset[:][index], dataset[rows])


@pytest.mark.parametrize("index", [3, -4, [3]])
def test_a_row_out_of_range(index):
    with pytest.raises(IndexError):
        ragged(ROWS)[index]


@pytest.mark.parametrize("shape", [(1, None), (None, 80), (2, None), (2, None, 3), (2, 3, None)])
def test_array_cells_keep_their_shape(shape):
    axis = shape.index(None)
    cells = [torch.rand([size or length for size in shape]) for length in (4, 1, 6)]
    dataset = ff.Dataset({"c": [cell.numpy() for cell in cells]}, "c")
    batch = dataset[:]
    assert batch.values.is_contiguous()
    assert batch.lengths.tolist() == [4, 1, 6]
    assert batch.tolist() == [cell.tolist() for cell in cells]
    for rows in (list(batch), [batch[0], batch[1], batch[2]], list(dataset), batch.to_nested().unbind()):
        assert_same(list(rows), cells)
    expected = pad_sequence([cell.movedim(axis, 0) for cell in cells], True, -1).movedim(1, axis + 1)
    assert_same(batch.to_padded(-1), expected)
    assert_same(ff.Dataset({"c": cells}, ff.Sequence("c", pad=-1))[:], expected)
    assert_same(dataset.collate(list(dataset)), batch)


@pytest.mark.parametrize("depth", [1, 2, 3])
@given(data=st.data())
def test_any_depth_matches_plain_python(depth, data):
    cell, uneven = LISTS, [[1], [2, 3]]
    for _ in range(depth - 1):
        cell, uneven = st.lists(cell, max_size=3), [uneven, [*uneven, []]]
    cells = data.draw(st.lists(cell, max_size=4)) + uneven
    rows = data.draw(st.lists(st.integers(0, len(cells) - 1), min_size=1, max_size=5))
    dataset, expected = ff.Dataset({"c": cells}, "c"), [cells[row] for row in rows]
    batch = dataset[rows]
    assert batch.tolist() == [cell.tolist() for cell in batch] == expected
    assert batch.max_length == max(map(len, expected))
    assert batch.to_padded(-1).tolist() == padded(expected, depth, -1)
    assert_same(dataset.collate([dataset[row] for row in rows]), batch)


@pytest.mark.parametrize("value, dtype", [(-100, np.uint8), (0.5, np.int64), (np.nan, np.int64), (2, bool)])
def test_padding_that_the_type_cannot_hold_is_refused(value, dtype):
    with pytest.raises(ValueError, match="cannot be held"):
        ragged([np.array(row, dtype) for row in ROWS]).to_padded(value)


def test_to_converts_the_values_and_moves_both():
    batch = ragged(ROWS)
    assert_same(batch.to(torch.float16), ff.Ragged(batch.values.half(), batch.offsets))
    assert_same(batch.cpu(), batch)
    moved = batch.to("meta", non_blocking=True)
    assert moved.values.is_meta and moved.offsets.is_meta
    assert moved.max_length == 3
    assert moved.to_padded().shape == (3, 3)


def test_pinning_pins_every_tensor(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor.to("meta"))
    pinned = ragged([[[1], [2, 3]], []]).pin_memory()
    assert [leaf.is_meta for leaf in _pytree.tree_leaves(pinned)] == [True] * 3


def test_a_nested_tensor_shares_the_values_and_has_one_uneven_axis():
    batch = ragged(ROWS)
    assert batch.to_nested().values().data_ptr() == batch.values.data_ptr()
    with pytest.raises(ValueError, match="to_padded"):
        ragged([[[1], [2, 3]], []]).to_nested()


def test_it_feeds_an_embedding_bag_and_carries_gradients():
    batch, weights = ragged(ROWS), torch.arange(5.0, requires_grad=True)
    bags = torch.nn.functional.embedding_bag(
        batch.values, weights[:, None], batch.offsets, mode="sum", include_last_offset=True
    )
    assert bags.tolist() == [[6], [0], [4]]
    ff.Ragged(weights[batch.values], batch.offsets)[[2, 2, 0]].to_padded().sum().backward()
    assert weights.grad.tolist() == [0, 1, 1, 1, 2]


def saved_and_loaded(batch):
    file = io.BytesIO()
    torch.save(batch, file)
    file.seek(0)
    with torch.serialization.safe_globals([ff.Ragged]):
        return torch.load(file, weights_only=True)


@pytest.mark.parametrize(
    "duplicate",
    [
        ff.Ragged.clone,
        copy.deepcopy,
        saved_and_loaded,
        lambda batch: pickle.loads(pickle.dumps(batch)),
        lambda batch: _pytree.tree_map(torch.clone, batch),
    ],
)
@pytest.mark.parametrize("cells", [ROWS, [[[1], [2, 3]], []], [np.ones((2, 1)), np.ones((2, 3))]])
def test_copies_are_equal_and_independent(duplicate, cells):
    batch = ragged(cells)
    other = duplicate(batch)
    assert_same(other, batch)
    _pytree.tree_leaves(other)[0].zero_()
    assert batch.tolist() == ragged(cells).tolist() == duplicate(batch).tolist()


@pytest.mark.parametrize(
    "values, offsets, error",
    [
        ([1, 2], tensor([0, 2]), TypeError),
        (torch.ones(2), tensor([0, 2], dtype=torch.int32), ValueError),
        (torch.ones(2), tensor([1, 2]), ValueError),
        (torch.ones(2), tensor([0, 3]), ValueError),
        (torch.ones(2), tensor([0, 2, 1, 2]), ValueError),
        (tensor(1), tensor([0, 1]), ValueError),
    ],
)
def test_the_constructor_checks_its_parts(values, offsets, error):
    with pytest.raises(error):
        ff.Ragged(values, offsets)


def test_the_constructor_makes_the_values_contiguous():
    assert ff.Ragged(torch.ones(4)[::2], tensor([0, 2])).values.is_contiguous()
