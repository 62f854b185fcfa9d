"""What a newcomer gets wrong is met with the way to put it right."""

import datetime as dt
import warnings

import pyarrow
import pyarrow.compute as pc
import pytest
import torch

import fastframe as ff

pytestmark = pytest.mark.one_backend

DAYS = [dt.date(2024, 1, day) for day in (1, 2, 3)]
TABLE = {"x": [1, 2, 3], "y": [0.5, None, 2], "day": DAYS, "tags": ["a,b", "a", "b"]}


@pytest.mark.parametrize("opener", [ff.Dataset, ff.Stream])
@pytest.mark.parametrize("label", ["y", ff.Numeric("y", scale="standard")])
def test_a_label_with_gaps_warns_with_a_filter_that_works(opener, label):
    with pytest.warns(UserWarning, match="label 'y' has gaps") as caught:
        opener(TABLE, "x", label=label)
    (warning,) = caught
    kept = eval(str(warning.message).split("filter=")[1].rstrip("."), {"pyarrow": pyarrow})
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert len(opener(TABLE, "x", label=label, filter=kept)) == 2
        opener(TABLE, "x", label=ff.Numeric("y", fill=0))
        opener(TABLE, "x", label=("y", ff.Mask("y")))


@pytest.mark.parametrize("field", ["day", ff.Numeric(["x", "day"], scale="standard"), ff.Categorical("day")])
@pytest.mark.parametrize("rows", [1, 300])
def test_a_number_is_no_stand_in_for_a_time(field, rows):
    with pytest.raises(ff.DataError, match="row 0, column 'day', value 1704067200: .*unknown unit"):
        ff.Dataset(TABLE, field).schema.encode([{"x": 1, "day": 1_704_067_200}] * rows)


def test_nan_is_a_missing_time():
    schema = ff.Dataset(TABLE, ff.Numeric("day", fill="median", scale="standard")).schema
    assert schema.encode([{"day": float("nan")}]).tolist() == [0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "y"}, "label="),
        ({"shuffle": True}, "ff.Loader"),
        ({"nrows": 2}, "subset"),
        ({"like": "schema.json"}, "Schema.load"),
        ({"filter": pc.field("day") < "2024-01-02"}, "datetime.date"),
        ({"filter": pc.field("y") != None}, "is_valid"),  # noqa: E711
    ],
)
def test_a_wrong_argument_names_the_right_one(options, message):
    with pytest.raises((TypeError, ff.DataError), match=message):
        ff.Dataset(TABLE, **options)


def test_a_tensor_is_no_count_for_a_field():
    with pytest.raises(ValueError, match="min_count must be a positive integer"):
        ff.Categorical("tags", min_count=torch.tensor(True))


def test_a_warning_names_twelve_columns():
    table = {f"x{at}": [1.0, None] for at in range(14)} | {"y": [0, 1]}
    with pytest.warns(UserWarning, match="'x11' and 2 more"):
        ff.Dataset(table, label="y")
