import datetime as dt
import pickle
import threading
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from sources.reading import read_table

from fastframe.errors import DataError
from fastframe.sources import cells_to_arrow
from fastframe.sources.objects import OBJECT

NAN = float("nan")
DAY = dt.datetime(2020, 1, 2, 3)


def lists_of(kind, depth=1):
    return lists_of(pa.large_list(kind), depth - 1) if depth else kind


@pytest.mark.parametrize(
    ("cells", "kind", "expected"),
    [
        ([2**60 + 1, None, NAN, pd.NA], pa.int64(), [2**60 + 1, None, None, None]),
        ([5, 2**63 + 7], pa.uint64(), None),
        ([np.uint64(2**63), 1], pa.uint64(), None),
        ([1, 2.5, None], pa.float64(), None),
        ([True, 2], pa.int64(), [1, 2]),
        ([True, np.False_, NAN], pa.bool_(), [True, False, None]),
        ([np.float32(1.5), None], pa.float32(), None),
        ([np.float16(1.5)], pa.float16(), None),
        ([torch.tensor(3), np.array(4), 5], pa.int64(), [3, 4, 5]),
        (["NA", NAN, np.str_("b")], pa.large_string(), ["NA", None, "b"]),
        ([b"\xff"], pa.large_binary(), None),
        ([DAY, pd.NaT, pd.Timestamp(DAY)], pa.timestamp("us"), [DAY, None, DAY]),
        ([np.datetime64(DAY, "h"), None], pa.timestamp("us"), [DAY, None]),
        ([Decimal("1.5"), 2], pa.decimal128(2, 1), None),
        ([None, pd.NA], pa.null(), [None, None]),
        ([(1, 2), [], NAN, [3, None]], lists_of(pa.int64()), [[1, 2], [], None, [3, None]]),
        ([[["a"], []], None], lists_of(pa.large_string(), 2), None),
        ([np.array(["a", "b"])], lists_of(pa.large_string()), [["a", "b"]]),
        ([np.array([]), np.array([1], "i2"), []], lists_of(pa.int16()), [[], [1], []]),
        ([np.array([2**60 + 1]), [2]], lists_of(pa.int64()), [[2**60 + 1], [2]]),
        ([np.array([2**63], "u8"), np.array([1])], lists_of(pa.uint64()), [[2**63], [1]]),
        ([np.array([1], "i2"), np.array([0.5], "f4")], lists_of(pa.float32()), [[1], [0.5]]),
        ([[np.ones(2, "f4")], []], lists_of(pa.float32(), 2), [[[1, 1]], []]),
        ([np.zeros((0, 3), "f4")], lists_of(pa.float32(), 2), [[]]),
        ([np.ma.array([1, 2], mask=[0, 1]), np.array([3])], lists_of(pa.int64()), [[1, None], [3]]),
        ([torch.ones(1, 2, dtype=torch.bfloat16, requires_grad=True)], lists_of(pa.float32(), 2), [[[1, 1]]]),
        ([{"a": 1}, None, {}], pa.struct({"a": pa.int64()}), [{"a": 1}, None, {"a": None}]),
    ],
)
def test_cells_keep_their_values(cells, kind, expected):
    array = cells_to_arrow(cells, "c")
    array.validate(full=True)
    assert array.type == kind
    assert array.to_pylist() == (expected or cells)


@pytest.mark.parametrize(
    "cells",
    [
        [1, "a", None],
        ["a", b"a"],
        [Path("a.wav"), None],
        [2**70],
        [-1, 2**63],
        [2**60 + 1, 0.5],
        [DAY.date(), DAY],
        [DAY, 3],
        [[1], [[2]]],
        [(1, "a")],
        [{1, 2}],
        [{3: 0.5}],
        [[{"role": "user"}, {"tool": 1}]],
        ["\ud800"],
        [1j],
    ],
    ids=ascii,
)
def test_cells_with_no_arrow_form_come_back_as_they_were(cells):
    array = cells_to_arrow(cells, "c")
    assert array.type in {OBJECT}
    assert repr(array.to_pylist()) == repr(cells)
    assert pickle.loads(pickle.dumps(pa.chunked_array([array]).take([0]))).to_pylist() == cells[:1]


@settings(max_examples=60, deadline=None)
@given(st.data(), st.integers(1, 4), st.sampled_from(["?", "u1", "i2", ">i4", "u8", "f2", "f4"]))
def test_uneven_arrays_match_numpy(data, ndim, dtype):
    shapes = hnp.array_shapes(min_dims=ndim, max_dims=ndim, min_side=0, max_side=3)
    arrays = hnp.arrays(dtype, shapes, elements={"allow_nan": False}).map(np.transpose)
    cells = [data.draw(arrays), *data.draw(st.lists(st.none() | arrays, max_size=4))]
    array = cells_to_arrow(cells, "c")
    array.validate(full=True)
    assert array.type == lists_of(pa.from_numpy_dtype(np.dtype(dtype)), ndim)
    assert array.to_pylist() == [None if cell is None else cell.tolist() for cell in cells]


def test_a_cell_that_cannot_be_carried_is_named():
    with pytest.raises(DataError, match="row 1, column 'c'.*cannot be pickled"):
        cells_to_arrow([None, threading.Lock()], "c")


def test_endless_nesting_is_refused():
    inner, record = [], {}
    inner.append(inner)
    record["a"] = record
    for cell in (inner, record):
        with pytest.raises(DataError, match="nested more than 64"):
            read_table({"c": [cell]})


def test_a_file_that_names_the_object_type_is_not_unpickled(tmp_path):
    table = pa.table({"c": cells_to_arrow([Path("a")], "c")})
    with pa.ipc.new_file(tmp_path / "t.arrow", table.schema) as writer:
        writer.write(table)
    assert read_table(tmp_path / "t.arrow")["c"].type == pa.large_binary()
