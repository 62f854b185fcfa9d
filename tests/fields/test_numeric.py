import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from support import assert_same

import fastframe as ff
from fastframe.fields import statistics

NAN, INF = float("nan"), float("inf")
FILLS = [None, 0, -2.5, "mean", "median"]
SCALES = [None, "standard", "minmax", "log1p"]


@st.composite
def frames(draw):
    """Columns that are plain, constant, all missing, whole, narrow, or far from zero."""
    random, rows = np.random.default_rng(draw(st.integers(0, 2**32))), draw(st.integers(2, 40))
    kinds = {
        "plain": random.normal(3, 10, rows),
        "constant": np.full(rows, 0.1),
        "missing": np.full(rows, NAN),
        "whole": random.integers(-5, 5, rows),
        "narrow": random.normal(size=rows).astype(np.float32),
        "offset": 1.7e9 + random.integers(0, 400, rows) / 4,
    }
    frame = pd.DataFrame(kinds)[draw(st.lists(st.sampled_from(list(kinds)), min_size=1, unique=True))]
    return frame.mask(random.random(frame.shape) < draw(st.sampled_from([0, 0.3])))


def by_scikit_learn(fitted_on, values, fill, scale):
    if fill is not None:
        strategy = (
            {"strategy": fill} if isinstance(fill, str) else {"strategy": "constant", "fill_value": fill}
        )
        imputer = SimpleImputer(keep_empty_features=True, **strategy).fit(fitted_on)
        fitted_on, values = imputer.transform(fitted_on), imputer.transform(values)
    if scale == "log1p":
        return np.sign(values) * np.log1p(np.abs(values))
    if scale is None:
        return values
    # A column with no values is left as it is, where scikit-learn makes all later values NaN.
    fitted_on = np.where(np.isnan(fitted_on).all(axis=0), 0, fitted_on)
    return (StandardScaler() if scale == "standard" else MinMaxScaler()).fit(fitted_on).transform(values)


@pytest.mark.parametrize("scale", SCALES)
@given(frame=frames(), fill=st.sampled_from(FILLS), dtype=st.sampled_from([torch.float32, torch.float64]))
def test_fills_and_scales_equal_scikit_learns_from_the_first_part(frame, fill, scale, dtype):
    values, cut = frame.to_numpy(np.float64), (len(frame) + 1) // 2
    dataset = ff.Dataset(frame, ff.Numeric(..., fill=fill, scale=scale, dtype=dtype))
    train, test = dataset.split(cut, len(frame) - cut, shuffle=False)
    for batch, fitted_on in [(dataset[:], values), (torch.cat([train[:], test[:]]), values[:cut])]:
        assert batch.dtype is dtype
        np.testing.assert_allclose(batch, by_scikit_learn(fitted_on, values, fill, scale), 2e-6, 2e-6)
    assert_same(train.schema.encode(frame[cut:]), test[:])


def test_statistics_merge_across_blocks():
    values = np.random.default_rng(0).normal(1e9, 2, (9000, 300)) + np.arange(9000)[:, None] / 1000
    values[::7] = NAN
    batch = ff.Dataset({"x": values}, ff.Numeric("x", fill="median", scale="standard"))[:]
    expected = np.where(np.isnan(values), np.median(values[np.arange(9000) % 7 > 0], axis=0), values)
    np.testing.assert_allclose(batch, StandardScaler().fit_transform(expected - 1e9), atol=1e-5)


def test_a_median_of_too_many_values_comes_from_an_even_sample(monkeypatch):
    monkeypatch.setattr(statistics, "MEDIAN_VALUES", 1)
    dataset = ff.Dataset({"x": np.append(NAN, np.arange(400_000.0))}, ff.Numeric("x", fill="median"))
    assert 0 < abs(dataset[0].item() - 199_999.5) < 4000


def test_close_timestamps_stay_distinct_when_scaled():
    times = pd.Series(pd.to_datetime(1_700_000_000 + np.arange(5), unit="s"), name="t")
    assert ff.Dataset(times, ff.Numeric("t", scale="minmax"))[:].tolist() == [0, 0.25, 0.5, 0.75, 1]


@pytest.mark.parametrize(
    "options", [{"fill": "mean"}, {"fill": "median"}, {"scale": "standard"}, {"scale": "minmax"}]
)
def test_infinities_under_a_fitted_fill_or_scale_raise(options):
    field = ff.Numeric(["a", "b"], **options)
    schema = ff.Dataset({"a": [1.0, 2.0], "b": [1.0, 2.0]}, field).schema
    rows = [{"a": 1.0, "b": 2.0}, {"a": 1.0, "b": -INF}]
    for encode in (schema.encode, lambda source: ff.Dataset(source, field)):
        with pytest.raises(ff.DataError, match=r"row 1, column 'b', value -inf: .*finite"):
            encode(rows)


def test_infinities_pass_where_nothing_is_fitted():
    source = {"x": [INF, -INF, None]}
    assert ff.Dataset(source, ff.Numeric("x", fill=0, scale="log1p"))[:].tolist() == [INF, -INF, 0]


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ([1, 1e200], {}, "row 1.*infinite in float32"),
        ([1, 1e200, None], {"fill": "median"}, "infinite in float32"),
        ([1, 7e4], {"dtype": torch.float16}, "row 1.*infinite in float16"),
        ([1, 2.5], {"dtype": torch.int64}, "row 1.*drop the fraction"),
        ([1, 300], {"dtype": torch.uint8}, "row 1.*does not fit in uint8"),
        ([1, -1], {"dtype": torch.uint64}, "row 1.*does not fit in uint64"),
        ([1, None], {"dtype": torch.int32}, "row 1.*missing"),
        ([1, 2, None], {"dtype": torch.int64, "fill": "mean"}, "mean is 1.5"),
        ([0, 200, None], {"dtype": torch.int8, "fill": "mean"}, "row 1.*does not fit"),
        ([2**60 + 1, None], {"dtype": torch.int64, "fill": "median"}, "row 0.*round"),
        ([1e308, -1e308], {"scale": "minmax"}, "too large"),
        ([1.5, "n/a"], {}, "row 1, column 'x', value 'n/a': this is text"),
        ([None, "1.5", "n/a"], {}, "row 2, column 'x', value 'n/a'"),
        ([None, "1.5"], {}, "row 1, column 'x', value '1.5'"),
        ([1, b"x"], {}, "row 1.*no tensor form"),
        ([[1, 2], [3]], {}, "row 1.*ff.Sequence"),
    ],
)
def test_values_that_cannot_be_kept_raise(values, options, message):
    with pytest.raises(ff.DataError, match=message):
        ff.Dataset({"x": values}, ff.Numeric("x", **options))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.int8, torch.int32, torch.uint64])
@pytest.mark.parametrize("fill", [3, "median"])
def test_other_dtypes(dtype, fill):
    dataset = ff.Dataset({"x": [1, None, 3, 8]}, ff.Numeric("x", dtype=dtype, fill=fill))
    assert (dataset[:].dtype, dataset[:].tolist()) == (dtype, [1, 3, 3, 8])
    assert dataset.schema.encode([{"x": None}, {"x": 2.0}]).tolist() == [3, 2]


def test_a_constant_fill_keeps_large_integers_exact():
    fields = (ff.Numeric("x", dtype=torch.int64, fill=-1), ff.Mask("x"))
    dataset = ff.Dataset({"x": pa.array([2**60 + 1, None])}, fields)
    for values, present in (dataset[:], dataset.schema.encode([{"x": 2**60 + 1}, {"x": NAN}])):
        assert (values.tolist(), present.tolist()) == ([2**60 + 1, -1], [True, False])


def test_a_list_column_keeps_its_shape_and_is_scaled_by_position():
    cells = np.random.default_rng(0).normal(size=(6, 2, 3))
    dataset = ff.Dataset({"x": cells}, ff.Numeric("x", scale="standard"))
    np.testing.assert_allclose(dataset[:], (cells - cells.mean(0)) / cells.std(0), atol=1e-6)
    np.testing.assert_allclose(dataset.schema.decode("x", dataset[:]), cells, atol=1e-6)


def test_the_rest_is_what_no_other_field_uses():
    source = {"id": [9], "a": [1], "kind": ["p"], "b": [None], "y": [5]}
    fields = {"x": ff.Numeric(..., exclude="ID", fill=0), "kind": ff.Categorical("kind"), "has": ff.Mask("b")}
    x, y = ff.Dataset(source, fields, label="y")[:]
    assert (x["x"].tolist(), x["has"].tolist(), y.tolist()) == ([[1, 0]], [False], [5])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_a_list_joins_fields_side_by_side(dtype):
    source = {
        "a": [1, 2, 4],
        "b": [0, None, 2],
        "c": ["q", "p", None],
        "t": ["u v", "", "v"],
        "e": np.eye(3)[:, :2],
    }
    fields = [
        ff.Numeric("a", dtype=torch.int32),
        ff.Numeric(["b", "e"], fill="mean", scale="minmax", dtype=dtype),
        ff.Mask("b"),
        ff.Categorical("c"),
        ff.Label("a"),
    ]
    hot = [ff.Categorical("c", one_hot=True), ff.Label("t", sep=" ", one_hot=True), "a"]
    for joined in (fields, fields + hot):
        expected = torch.cat(
            [ff.Dataset(source, field)[:].reshape(3, -1) for field in [*joined[:-1], [joined[-1]]]], 1
        )
        dataset = ff.Dataset(source, joined)
        assert_same(dataset[:], expected)
        assert_same(dataset.schema.encode(source), expected)


def test_ids_that_a_joined_dtype_would_round_are_refused():
    with pytest.raises(ff.DataError, match="float16 cannot tell"):
        ff.Dataset({"a": np.arange(3000)}, [ff.Numeric("a", dtype=torch.float16), ff.Categorical("a")])


def test_label_alone_suggests_fields_that_work():
    source = {"age": [1, 2], "city": ["p", "q"], "tokens": [[1], [2, 3]], "y": [0, 1]}
    with pytest.raises(ff.DataError) as caught:
        ff.Dataset(source, label="y")
    fields = eval(str(caught.value).split("fields=")[1])
    (numbers, ids, tokens), _ = ff.Dataset(source, fields, label="y")[:]
    assert (numbers.tolist(), ids.tolist(), tokens.tolist()) == ([[1], [2]], [[1], [2]], [[1], [2, 3]])


def test_label_alone_warns_once_about_gaps_and_rounding():
    with pytest.warns(UserWarning, match="Gaps in 'a'.*rounds the integers in 'b'") as caught:
        ff.Dataset({"a": [1, None], "b": [2**24 + 1, 0], "c": [2**30, 0], "y": [0, 1]}, label="y")
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ff.Numeric("a", fill="mode"), "fill must be"),
        (lambda: ff.Numeric("a", fill=np.zeros(2)), "fill must be"),
        (lambda: ff.Numeric("a", fill=0.5, dtype=torch.int64), "cannot be held"),
        (lambda: ff.Numeric("a", scale="robust"), "scale must be"),
        (lambda: ff.Numeric("a", scale="minmax", dtype=torch.int64), "floating-point"),
        (lambda: ff.Numeric("a", dtype="float32"), "dtype must be"),
        (lambda: ff.Numeric("a", exclude="a"), "applies only"),
        (lambda: ff.Numeric([]), "at least one"),
        (lambda: ff.Numeric(None), "takes a column's name"),
        (lambda: ff.Numeric(ff.Categorical("a")), "takes a column's name"),
        (lambda: ff.Numeric({"a", "s"}), "takes a column's name"),
        (lambda: ff.Numeric(..., exclude=["a", "s"]), "no column is left"),
        (lambda: ff.Categorical("a", min_count=0), "positive"),
        (lambda: ff.Categorical("a", buckets=2**31), "at most"),
        (lambda: ff.Categorical("a", buckets=4, min_count=2), "cannot be combined"),
        (lambda: ff.Categorical("a", sep=""), "non-empty"),
        (lambda: ff.Categorical(["a", "s"]), "cannot be part of a matrix"),
        (lambda: ff.Label(["a"]), "one column"),
        (lambda: ff.Label("a", classes=[1, 1]), "distinct"),
        (lambda: ff.Label("a", classes={1, 2}), "in the order"),
        (lambda: ff.Label("a", classes=3), "in the order"),
        (lambda: ff.Sequence("s", side="left"), "need pad"),
        (lambda: ff.Sequence("s", pad=0.5), "cannot be held"),
        (lambda: ff.Sequence("a"), "single values"),
        (lambda: ["a", ff.Sequence("s")], "no fixed width"),
        (lambda: ["a", ("a",)], "cannot hold a tuple"),
        (lambda: ["a", None], "fields must be"),
        (lambda: 1.5, "fields must be"),
    ],
)
def test_bad_fields_are_refused(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ff.Dataset({"a": [1, 2], "s": [[1], [2, 3]]}, make())


def test_many_short_columns_of_mixed_types_keep_their_places():
    random = np.random.default_rng(0)
    kinds = [pa.float64(), pa.int16(), pa.bool_(), pa.timestamp("ms"), pa.timestamp("us"), pa.float32()]
    values = random.integers(0, 2, (3000, 120)) * random.integers(1, 100, 120)
    gaps = random.random(values.shape) < 0.1
    columns = [pa.array(values[:, at], mask=gaps[:, at]).cast(kinds[at % 6]) for at in range(120)]
    table = pa.table(columns, [f"c{at}" for at in range(120)])
    chunked = pa.concat_tables([table[:7], table[7:1500], table[1500:]])
    expected = values.astype(float)
    expected[:, 2::6] = expected[:, 2::6] > 0
    expected[:, 3::6] *= 1000
    expected[gaps] = -1
    np.testing.assert_array_equal(ff.Dataset(chunked, ff.Numeric(..., fill=-1))[:], expected)


def test_an_error_among_many_short_columns_names_its_cell():
    columns = {f"c{at}": np.zeros(50) for at in range(40)}
    columns["c23"][17] = 1e300
    with pytest.raises(ff.DataError, match="row 17, column 'c23'"):
        ff.Dataset(columns, ff.Numeric(...))
