"""The shape of a batch, the natural form of each column, and `label=`."""

import datetime as dt
import io
import warnings
from decimal import Decimal
from math import nan
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from support import assert_same
from torch import tensor

import fastframe as ff

DAY = 86_400 * 10**6
TABLE = {"a": [0.5, 1.5], "b": [2, 3], "y": [1, 0]}
A, B, Y = tensor([0.5, 1.5]), tensor([2, 3]), tensor([1, 0])
AB = tensor([[0.5, 2], [1.5, 3]])


def typed(values, name):
    return tensor(values, dtype=getattr(torch, name))


def ragged(values, offsets, dtype="int64"):
    return ff.Ragged(values if isinstance(values, ff.Ragged) else typed(values, dtype), tensor(offsets))


@pytest.mark.parametrize(
    "fields, label, expected",
    [
        (None, None, {"a": A, "b": B, "y": Y}),
        (None, "y", (AB, Y)),
        ("a", None, A),
        ("a", "y", (A, Y)),
        ({"b": "b"}, "y", ({"b": B}, Y)),
        (["a", "b"], None, AB),
        (["b"], None, tensor([[2.0], [3]])),
        (["a", ff.Numeric("b", dtype=torch.float64)], None, AB.double()),
        ((["a", "b"], "y"), None, (AB, Y)),
        ({"x": ["a", "b"], "y": "y"}, None, {"x": AB, "y": Y}),
        ({"in": ("a", {"b": "B "})}, None, {"in": (A, {"b": B})}),
        (ff.Numeric(..., exclude="a"), "y", (tensor([[2.0], [3]]), Y)),
        (None, ["b", "y"], (A[:, None], tensor([[2.0, 1], [3, 0]]))),
    ],
)
def test_a_batch_has_the_shape_of_the_fields(fields, label, expected):
    assert_same(ff.Dataset(TABLE, fields, label=label)[:], expected)


def test_a_list_of_tuples_gives_tuples():
    assert_same(ff.Dataset([([1, 3], "a"), ([2, 4], "b")])[:], (tensor([[1, 3], [2, 4]]), ["a", "b"]))


NATURAL = {
    "float64": (np.array([0.1, nan]), tensor([0.1, nan])),
    "float16": (np.float16([0.5, 2]), typed([0.5, 2], "float16")),
    "null float": (pa.array([None, 1.5]), tensor([nan, 1.5])),
    "decimal": ([Decimal("1.25"), None], tensor([1.25, nan])),
    "int8": (np.int8([-128, 127]), tensor([-128, 127])),
    "uint32": (np.uint32([0, 2**32 - 1]), tensor([0, 2**32 - 1])),
    "int64": ([-(2**63), 2**63 - 1], tensor([-(2**63), 2**63 - 1])),
    "small uint64": (np.uint64([0, 5]), tensor([0, 5])),
    "large uint64": ([5, 2**63 + 7], typed([5, 2**63 + 7], "uint64")),
    "bool": ([True, False], tensor([True, False])),
    "integer gap": ([2**53, None], typed([2**53, nan], "float64")),
    "bool gap": ([True, None], typed([1, nan], "float64")),
    "timestamp": (np.array([1000, -DAY * 1000], "M8[ns]"), tensor([1, -DAY])),
    "zoned": (pd.to_datetime(["1970-01-02T01:00+01:00"] * 2), tensor([DAY, DAY])),
    "date": ([dt.date(1970, 1, 3), dt.date(1969, 12, 31)], tensor([2 * DAY, -DAY])),
    "duration gap": ([dt.timedelta(days=1), None], typed([DAY, nan], "float64")),
    "text": (["null", None], ["null", None]),
    "bytes": ([b"\0", None], [b"\0", None]),
    "categorical": (pd.Categorical(["b", None]), ["b", None]),
    "numeric categorical": (pd.Categorical([7, 3]), [7, 3]),
    "lists of text": ([["a", "b"], ["c", "d", "e", "f"]], [["a", "b"], ["c", "d", "e", "f"]]),
    "objects": ([Path("a"), None], [Path("a"), None]),
    "mixed": ([1, "a"], [1, "a"]),
    "time": ([dt.time(1), None], [dt.time(1), None]),
    "even lists": ([[1, 2], [3, 4]], tensor([[1, 2], [3, 4]])),
    "images": (np.ones((2, 3, 2), np.uint8), torch.ones(2, 3, 2, dtype=torch.uint8)),
    "int32 cells": (np.int32([[1], [2]]), tensor([[1], [2]])),
    "float64 cells": ([np.ones((1, 2)), np.zeros((1, 2))], tensor([[[1.0, 1]], [[0, 0]]])),
    "gap in a list": ([[1, None], [3, 4]], typed([[1, nan], [3, 4]], "float64")),
    "uneven": ([[1, 2], [3]], ragged([1, 2, 3], [0, 2, 3])),
    "uneven int16": ([np.int16([-1]), np.int16([])], ragged([-1], [0, 1, 1], "int16")),
    "missing list": ([None, [0.5]], ragged([0.5], [0, 0, 1], "float32")),
    "missing fixed list": (pa.array([None, [1, 2]], pa.list_(pa.int64(), 2)), ragged([1, 2], [0, 0, 2])),
    "two depths": ([[[1], [2, 3]], [[4]]], ragged(ragged([1, 2, 3, 4], [0, 1, 3, 4]), [0, 2, 3])),
}


@pytest.mark.parametrize("name", NATURAL)
def test_natural_form(name):
    column, expected = NATURAL[name]
    dataset = ff.Dataset({"c": column}, "c")
    assert_same(dataset[:], expected)
    assert_same(dataset.collate([dataset[0], dataset[1]]), expected)
    # The column decides the form, never the rows of a batch.
    assert_same(dataset[:1], expected[:1])
    assert_same(dataset[1:], expected[1:])
    assert_same(dataset[:0], expected[:0])


def test_a_struct_gives_its_children():
    dataset = ff.Dataset([{"user": {"age": 3, "name": "x"}}])
    assert_same(dataset[:], {"user.age": tensor([3]), "user.name": ["x"]})


def test_float_width_is_one_visible_rule_that_can_be_overridden():
    table = {"x": [0.1, 1e200]}
    with pytest.raises(ff.DataError, match=r"row 1, column 'x', value 1e\+200.*infinite in float32"):
        ff.Dataset(table)
    dataset = ff.Dataset(table, ff.Numeric("x", dtype=torch.float64))
    assert dataset[:].tolist() == table["x"]
    assert "float64" in repr(dataset.schema)
    assert "float32" in repr(ff.Dataset({"x": [0.1]}).schema)


def test_one_gap_never_rounds_an_id():
    table = {"id": [2**60 + 1, None, 3]}
    with pytest.raises(ff.DataError, match="column 'id'.*would round"):
        ff.Dataset(table)
    dataset = ff.Dataset(table, (ff.Numeric("id", dtype=torch.int64, fill=-1), ff.Mask("id")))
    assert_same(dataset[:1], (tensor([2**60 + 1]), tensor([True])))
    assert_same(dataset[:], (tensor([2**60 + 1, -1, 3]), tensor([True, False, True])))


def test_csv_ids_above_the_signed_range_are_exact():
    assert ff.Dataset(io.BytesIO(b"id\n5\n9223372036854775815\n"), "id")[:].tolist() == [5, 2**63 + 7]


def test_an_unselected_column_is_never_converted():
    table = {"x": [1, 2], "text": ["a", "b"], "huge": [1e200, 0], "unpicklable": [lambda: 0, None]}
    assert_same(ff.Dataset(table, ["x"])[:], tensor([[1.0], [2]]))
    assert_same(ff.Dataset(table, (["x"], "text"))[:], (tensor([[1.0], [2]]), ["a", "b"]))


@pytest.mark.parametrize(
    "array",
    [
        pa.array([[7], [8, 9], [10]]),
        pa.array([None, [7], [8, 9], None]),
        pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.int64(), 2)),
        pa.array([[[1]], [[2], [3, 4]], [[], [5]]]),
        pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(12).reshape(3, 2, 2)),
        # A missing list that spans real values.
        pa.ListArray.from_arrays([0, 1, 3, 4], [1, 2, 3, 4], mask=pa.array([False, True, False])),
    ],
)
def test_a_slice_gives_what_a_fresh_copy_of_it_gives(array):
    fresh = array.take(list(range(1, len(array))))
    assert_same(ff.Dataset({"c": array[1:]})[:], ff.Dataset({"c": fresh})[:])
    assert_same(ff.as_tensor(array[1:]), ff.as_tensor(fresh))
    assert len(ff.as_tensor(array[1:])) == len(array) - 1


def test_a_sliced_list_starts_at_its_own_values():
    assert_same(ff.Dataset({"c": pa.array([[7], [8, 9], [10]])[1:]}, "c")[:], ragged([8, 9, 10], [0, 2, 3]))


@pytest.mark.one_backend
def test_a_column_may_pass_the_limit_of_32_bit_offsets():
    chunk = pa.array(["a" * 2**20, "b" * 2**20])
    dataset = ff.Dataset(pa.table({"text": pa.chunked_array([chunk] * 1025)}), "text")
    assert dataset[[2049, 0, 2048]] == ["b" * 2**20, "a" * 2**20, "a" * 2**20]


def test_a_text_label_gives_sorted_class_ids():
    dataset = ff.Dataset({"x": [1, 2, 3], "y": ["dog", "cat", "dog"]}, label="y")
    assert_same(dataset[:][1], tensor([1, 0, 1]))
    assert dataset.schema.classes("y") == ["cat", "dog"]


def test_a_numeric_label_has_its_natural_form():
    assert_same(ff.Dataset(TABLE, label="a")[:][1], A)
    assert_same(ff.Dataset({"x": [1, 2], "y": [9, 5]}, label="y")[:][1], tensor([9, 5]))


@pytest.mark.parametrize(
    "source",
    [
        {"x": [1, 2], "city": ["a", "b"], "y": [0, 1]},
        {"it's": ["a", "b"], "y": [0, 1]},
        {"x": [1, 2], "tokens": [[1], [2, 3]], "tags": [["a"], []], "city": ["a", None], "y": [0, 1]},
        b"x,city,zip,y\n1,a,007,0\n2,b,010,1\n",
    ],
)
def test_label_alone_shows_fields_that_work_when_it_meets_text(source):
    def open_with(fields):
        return ff.Dataset(io.BytesIO(source) if isinstance(source, bytes) else source, fields, label="y")

    with pytest.raises(ff.DataError, match="fields=") as caught:
        open_with(None)
    fields = eval(str(caught.value).split("fields=")[1], {"ff": ff})
    assert open_with(fields)[:][1].tolist() == [0, 1]


def test_label_alone_warns_once_about_gaps_and_rounding():
    table = {"gap": [1.0, None], "id": [2**24 + 1, 0], "fine": [2**30, 1], "y": [2**24 + 1, 0]}
    with pytest.warns(UserWarning) as caught:
        list(ff.Loader(ff.Dataset(table, label="y")))
    (warning,) = caught
    assert warning.filename == __file__
    message = str(warning.message)
    assert all(part in message for part in ("'gap'", "fill=", "'id'", "float64"))
    assert "'fine'" not in message and "'y'" not in message


def test_fields_that_were_spelt_out_give_no_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        dataset = ff.Dataset({"gap": [1.0, None], "y": [0, 1]}, ["gap"], label="y")
    assert_same(dataset[:][0], tensor([[1], [nan]]))


@pytest.mark.parametrize(
    "source, options, error, message",
    [
        ("absent.parquet", {}, FileNotFoundError, "absent.parquet"),
        ({}, {}, ff.DataError, "no columns"),
        (pd.DataFrame({"a": []}), {}, ff.DataError, "no rows"),
        (TABLE, {"fields": "c"}, ff.DataError, "column 'c'.*no such column"),
        (TABLE, {"label": "c"}, ff.DataError, "column 'c'.*no such column"),
        (TABLE, {"label": True}, TypeError, "label takes"),
        (TABLE, {"fields": []}, ValueError, "empty"),
        (TABLE, {"fields": 1.5}, TypeError, "fields must be"),
        (TABLE, {"columns": ["a"]}, TypeError, "fields="),
        (TABLE, {"transform": "double"}, TypeError, "transform must be"),
        (TABLE, {"like": "train.json"}, TypeError, "like takes"),
        ({"y": [1]}, {"label": "y"}, ff.DataError, "no column is left"),
        ({"x": [1, 2], "y": ["a", None]}, {"label": "y"}, ff.DataError, "row 1, column 'y'"),
        (TABLE, {"fields": ff.Numeric("a", dtype=torch.int64)}, ff.DataError, "drop the fraction"),
        ({"x": [1, -1]}, {"fields": ff.Numeric("x", dtype=torch.uint8)}, ff.DataError, "row 1.*does not fit"),
        (
            {"x": [[1], [2, 300]]},
            {"fields": ff.Sequence("x", dtype=torch.int8)},
            ff.DataError,
            "row 1.*not fit",
        ),
        ({"x": [[1], [2, 3]]}, {"fields": ff.Numeric("x")}, ff.DataError, "ff.Sequence"),
    ],
)
def test_bad_input(source, options, error, message):
    with pytest.raises(error, match=message):
        ff.Dataset(source, **options)
