import csv
import datetime as dt
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same

import fastframe as ff

TRAINING = """\
age,zip,rooms,ratio,member,day,seen,note,tags,tokens,code,y
31,02134,1,0.1,True,2024-01-05,2024-01-05 10:00:00,12,a|b,"[1, 2]",007,yes
NA,10001,2,1.50,False,2024-02-06,2024-01-06 11:30:00,fine,b,[3],?,no
45.5,K1A,NA,2,True,,2024-01-07 12:00:00,,,[],12,no
28,02134,3,?,False,2024-01-05,,1.5,7,"[4, 5, 6]",3,yes
"""
CATEGORIES = ["zip", "rooms", "ratio", "member", "day", "seen"]
FIELDS = {
    "numbers": ff.Numeric(["age", "rooms", "member", "day", "seen", "code"], fill="median", scale="standard"),
    "ids": ff.Categorical(CATEGORIES),
    "buckets": ff.Categorical(CATEGORIES[1:], buckets=1000),
    "present": ff.Mask(["age", "rooms", "ratio", "code"]),
    "tags": ff.Categorical("tags", sep="|", one_hot=True),
    "tokens": ff.Sequence("tokens", pad=0),
    "bare": ("rooms", "note"),
}


def as_file(text):
    return io.BytesIO(text.encode())


@pytest.fixture(scope="module")
def train():
    return ff.Dataset(as_file(TRAINING), FIELDS, label="y")


def as_frame(text):
    return pd.read_csv(as_file(text), na_values=["?"]).iloc[:, ::-1]


def as_parquet(text):
    file = io.BytesIO()
    as_frame(text).rename(columns=str.upper).to_parquet(file)
    return io.BytesIO(file.getvalue())


def as_records(text):
    return as_frame(text).to_dict("records")


def as_strings(text):
    return [{name: cell or None for name, cell in row.items()} for row in csv.DictReader(io.StringIO(text))]


@pytest.mark.parametrize("convert", [as_file, as_frame, as_parquet, as_records, as_strings])
@pytest.mark.parametrize("rows", [[0], [1], [2], [3], [3, 0], [0, 1, 2, 3]])
def test_any_rows_in_any_form_get_the_training_encoding(train, convert, rows):
    header, *lines = TRAINING.splitlines(keepends=True)
    text = header + "".join(lines[row] for row in rows)
    assert_same(train.schema.encode(convert(text)), train[rows])
    test = ff.Dataset(convert(text), like=train)
    assert_same(test[:], train[rows])
    assert_same((train + test)[:], train[[0, 1, 2, 3, *rows]])


def test_label_false_gives_the_features_alone(train):
    unlabelled = as_frame(TRAINING).drop(columns="y")
    assert_same(ff.Dataset(unlabelled, like=train.schema, label=False)[:], train[:][0])
    assert_same(train.schema.encode(unlabelled, label=False), train[:][0])
    with pytest.raises(ff.DataError, match="column 'y'.*label=False"):
        ff.Dataset(unlabelled, like=train)


def test_no_rows_give_an_empty_batch(train):
    x, y = train.schema.encode(as_frame(TRAINING)[:0])
    assert_same((x, y), train[:0])


CELLS = st.sampled_from(
    [None, float("nan"), 0, 1, 7, 7.0, 2.5, True, 2**53 + 1, 2**70, 1e39, "7", "p", "", [1]]
)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
@given(st.lists(st.fixed_dictionaries(dict.fromkeys("abcd", st.just(1) | CELLS)), min_size=1, max_size=3))
def test_a_few_served_rows_give_what_a_table_of_them_gives(dtype, rows):
    source = {"a": [1, 3], "b": [1.0, 3.0], "c": ["7", "p"], "d": [1, 7]}
    fields = (
        ff.Numeric(["a", "b"], fill=0, dtype=dtype),
        ff.Categorical(["c", "d"]),
        ff.Categorical(["c", "d"], buckets=99),
        ff.Mask(["a", "c"]),
    )
    schema = ff.Dataset(source, fields).schema

    def outcome(source):
        try:
            return schema.encode(source)
        except ff.DataError as error:
            return str(error)

    expected = outcome({name: [row[name] for row in rows] for name in "abcd"})
    assert_same(outcome(rows), expected)
    assert_same(outcome(pd.DataFrame(rows, dtype=object)), expected)


@pytest.mark.parametrize("options", [{}, {"buckets": 1000}])
@pytest.mark.parametrize(
    ("trained", "served"),
    [
        ([7, 8], [7.0, " +7 ", "07", np.uint8(7)]),
        (["7", "x"], [7, 7.0]),
        (["True", "x"], [True]),
        ([True, False], [1, 1.0, "true"]),
        ([0.1, 2.0], [np.float32(0.1), "0.10"]),
        (np.array([0.1, 2], np.float32), [0.1, float(np.float32(0.1)), "0.1"]),
        ([dt.date(2024, 1, 5)], ["2024-01-05", dt.datetime(2024, 1, 5)]),
        ([dt.time(10, 30)], ["10:30:00", "10:30"]),
        (
            pd.to_datetime(["2024-01-05 10:00Z"]),
            ["2024-01-05T11:00:00+01:00", "2024-01-05 10:00:00.000000001"],
        ),
    ],
)
def test_a_value_keeps_its_id_in_another_type(trained, served, options):
    dataset = ff.Dataset({"c": trained}, ff.Categorical("c", **options))
    for cell in served:
        assert dataset.schema.encode([{"c": cell}]) == dataset[0] != 0
        assert ff.Dataset({"c": [cell]}, like=dataset)[0] == dataset[0]


def test_a_number_matches_text_only_where_that_is_unambiguous():
    schema = ff.Dataset({"c": ["007", "01", "001", "02", "2"]}, ff.Categorical("c")).schema
    assert schema.decode("c", schema.encode({"c": [7, 1, 2, 3]})) == ["007", None, "2", None]


def test_values_that_only_resemble_a_known_one_are_unseen():
    dataset = ff.Dataset({"c": [7, 2**53 + 1]}, ff.Categorical("c"))
    assert dataset.schema.encode({"c": [7.5, 2.0**53, 1e30]}).tolist() == [0, 0, 0]
    assert (dataset + ff.Dataset({"c": ["7", "seven"]}, like=dataset))[:].tolist() == [1, 2, 1, 0]


def test_dense_lists_come_from_text_too(tmp_path):
    pq.write_table(pa.table({"v": [[1.0, 2.0], [3.0, 6.0]]}), tmp_path / "train.parquet")
    train = ff.Dataset(tmp_path / "train.parquet", ff.Numeric("v", scale="minmax"))
    assert train.schema.encode(as_file('v\n"[2, 3]"\n')).tolist() == [[0.5, 0.25]]


def test_lists_of_words_come_from_text_too():
    assert ff.Dataset({"w": [["p"]]}, "w").schema.encode([{"w": "['q', 'r']"}]) == [["q", "r"]]


def test_large_integers_in_text_are_exact_or_refused():
    schema, large = ff.Dataset({"n": [1]}, "n").schema, 2**60 + 1
    assert schema.encode({"n": [str(large), "+3.0"]}).tolist() == [large, 3]
    with pytest.raises(ff.DataError, match="row 1.*would round"):
        schema.encode({"n": ["1e3", str(large)]})


def test_the_children_of_a_missing_struct_are_missing():
    schema = ff.Dataset([{"user": {"age": 3}}], ff.Numeric("user.age", fill=-1)).schema
    assert schema.encode([{"user": {"age": 4}}, {"user": None}]).tolist() == [4, -1]
    assert schema.encode([{"user": None}]).tolist() == [-1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"n": "many"}, "row 1, column 'n', value 'many'"),
        ({"n": 1.5}, "row 1, column 'n'.*fraction"),
        ({"n": None}, "row 1, column 'n'.*missing"),
        ({"v": [1, 2, 3]}, r"row 1, column 'v'.*shape \[2\]"),
        ({"y": "maybe"}, "row 1, column 'y', value 'maybe'"),
    ],
)
def test_rows_that_cannot_take_the_training_form_raise(change, message):
    row = {"n": 1, "v": [1, 2], "y": "yes"}
    with pytest.raises(ff.DataError, match=message):
        ff.Dataset([row], ("n", "v"), label="y").schema.encode([row, row | change])


def test_a_time_is_no_stand_in_for_a_number():
    with pytest.raises(ff.DataError, match="this is a time"):
        ff.Dataset({"n": [1.5]}, "n").schema.encode([{"n": dt.date(2024, 1, 5)}])


def test_a_date_in_another_spelling_does_not_pass_for_an_unseen_one():
    schema = ff.Dataset(as_file("day,n\n25/03/2024,1\n"), ff.Categorical("day")).schema
    with pytest.raises(ff.DataError, match="ISO 8601"):
        schema.encode([{"day": "25/03/2024"}])


def test_a_column_that_is_absent_raises():
    with pytest.raises(ff.DataError, match="column 'age'.*Did you mean 'aeg'"):
        ff.Dataset({"age": [1]}, "age").schema.encode([{"aeg": 1}])


@pytest.mark.parametrize(
    "field", [ff.Categorical("dose"), ff.Categorical("dose", buckets=999), ff.Label("dose")]
)
def test_a_served_number_finds_its_float16_class(field):
    dataset = ff.Dataset({"dose": np.array([0.1, 0.3, 2.7], np.float16)}, field)
    served = dataset.schema.encode([{"dose": dose} for dose in (0.1, 0.3, 2.7)])
    assert served.tolist() == dataset[:].tolist()
