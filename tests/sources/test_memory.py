import collections
import datetime as dt
import gc
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
import torch
from sources.reading import read_cells, read_table, values_address

from fastframe.errors import DataError
from fastframe.sources import Want, match_column, open_source

CELLS = {"n": [1, None, 2**60 + 1], "text": ["a", "NA", None], "list": [[1.5], [], [2.0, 3.0]]}
TABLE = pa.table(CELLS)
COPY_ON_WRITE = int(pd.__version__.split(".")[0]) >= 3


class Exporter:
    """Another library's table, which can be read once."""

    def __init__(self):
        self.reader = TABLE.to_reader(1)

    def __arrow_c_stream__(self, requested_schema=None):
        return self.reader.__arrow_c_stream__(requested_schema)


@pytest.mark.parametrize(
    "make",
    [
        lambda: CELLS,
        lambda: {name: TABLE[name] for name in CELLS},
        lambda: {name: pl.Series(cells) for name, cells in CELLS.items()},
        TABLE.to_pylist,
        lambda: TABLE,
        lambda: TABLE.to_batches()[0],
        lambda: TABLE.to_reader(2),
        TABLE.to_struct_array,
        lambda: pyarrow.dataset.dataset(TABLE),
        Exporter,
        lambda: pl.DataFrame(CELLS),
        lambda: pl.LazyFrame(CELLS),
        lambda: pd.DataFrame(CELLS, dtype=object, index=[7, 3, 5]),
        lambda: TABLE.to_pandas(types_mapper=pd.ArrowDtype),
        lambda: TABLE.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get),
    ],
)
def test_every_container_gives_the_same_cells_twice(make):
    source = open_source(make())
    assert source.names == list(CELLS)
    for names in (["list", "n"], ["text", "n", "list"]):
        table = source.read(dict.fromkeys(names, Want.NATURAL))
        assert table.column_names == names
        assert table.to_pydict() == {name: CELLS[name] for name in names}


@pytest.mark.parametrize("make", [list, pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.Table.from_pylist])
def test_structs_are_their_leaves(make):
    rows = [{"s": {"a": 1, "in": {"b": "x"}}}, {"s": None}, {"s": {"a": 3, "in": None}}]
    assert read_cells(make(rows)) == {"s.a": [1, None, 3], "s.in.b": ["x", None, None]}
    with pytest.raises(DataError, match="'s.a', 's.in.b'"):
        match_column(open_source(make(rows)), "s")


def test_rows():
    assert read_cells([{"a": 1}, {"b": 2, 3: 4}]) == {"a": [1, None], "b": [None, 2], "3": [None, 4]}
    pairs = [([1, 3, 5], 0), ([2, 4, 6], 1)]
    assert open_source(pairs).positional
    assert read_cells(pairs) == {"0": [[1, 3, 5], [2, 4, 6]], "1": [0, 1]}
    assert read_cells([collections.namedtuple("Row", "x y")(1, 2)]) == {"x": [1], "y": [2]}
    assert read_cells(np.array([(1, 0.5)], dtype=[("a", "i1"), ("b", "f8")])) == {"a": [1], "b": [0.5]}


@pytest.mark.parametrize("make", [list, np.array, torch.tensor, pd.Series, pd.Index, pl.Series, pa.array])
def test_one_column(make):
    assert open_source(make([1, 2])).single_column
    assert read_cells(make([1, 2])) == {"0": [1, 2]}


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ([], DataError, "empty"),
        ([(1, 2), (3,)], DataError, "row 1.*1 cells"),
        ([{"a": 1}, (1,)], DataError, "row 1.*a dict"),
        ({"a": [1], "b": [1, 2]}, DataError, "'b'.*2 rows, but 'a' has 1"),
        ({"a": "text"}, DataError, "list of one dict"),
        (np.array(1), DataError, "one cell per row"),
        ((np.ones(2), np.ones(2)), TypeError, "dict"),
        ([pd.DataFrame({"a": [1]})], TypeError, "Concatenate"),
        (3, TypeError, "not a source"),
    ],
)
def test_what_is_not_a_table(source, error, message):
    with pytest.raises(error, match=message):
        open_source(source)


def test_options_are_checked():
    with pytest.raises(TypeError, match="Did you mean 'filter'"):
        open_source(CELLS, filters=None)
    with pytest.raises(TypeError, match="sep= applies to files"):
        open_source(CELLS, sep=";")


def test_matching_names():
    source = open_source({" Age ": [1], "id": [1], "ID": [1], 0: [1]})
    assert [match_column(source, name) for name in ("age", "ID", 0)] == [" Age ", "ID", "0"]
    with pytest.raises(DataError, match="'id', 'ID' exactly"):
        match_column(source, "Id")
    with pytest.raises(DataError, match="Did you mean ' Age '"):
        match_column(source, "agee")


def test_only_the_columns_asked_for_matter():
    frame = pd.DataFrame([[1, 2, 3, threading.Lock()]], columns=["a", "a", 5, "lock"])
    assert open_source(frame).names == ["a", "5", "lock"]
    assert read_cells(frame, ["5"]) == {"5": [3]}
    with pytest.raises(DataError, match="'a': several columns"):
        read_table(frame, ["a"])
    failing = pl.LazyFrame({"^a$": [1], "b": ["x"]}).with_columns(pl.col("b").cast(int))
    assert read_cells(failing, ["^a$"]) == {"^a$": [1]}


def test_a_pandas_index_is_not_a_column():
    frame = pd.DataFrame({"a": [1, 2]}, index=pd.MultiIndex.from_tuples([(5, 6), (7, 8)], names=["id", None]))
    assert read_cells(frame) == read_cells(pa.table(frame)) == {"a": [1, 2]}


def test_pandas_types():
    instant = pd.Timestamp("2020-01-01 12:00", tz="Asia/Tokyo")
    frame = pd.DataFrame(
        {
            "category": pd.Categorical(["b", None], categories=["z", "b"]),
            "mixed": pd.Categorical([1, "a"]),
            "bin": pd.cut([1, 7], [0, 5, 10]),
            "flag": pd.array([True, None], "boolean"),
            "real": pd.array([0.5, None], "Float32"),
            "text": pd.array(["a", None], "string[python]"),
            "zoned": [instant, pd.NaT],
            "naive": pd.to_datetime(["2020-01-01", None]),
            "span": pd.to_timedelta(["1s", None]),
            "month": pd.PeriodIndex(["2020-01", None], freq="M"),
            "sparse": pd.arrays.SparseArray([0, 4]),
        }
    )
    assert read_cells(frame) == {
        "category": ["b", None],
        "mixed": [1, "a"],
        "bin": ["(0, 5]", "(5, 10]"],
        "flag": [True, None],
        "real": [0.5, None],
        "text": ["a", None],
        "zoned": [instant, None],
        "naive": [dt.datetime(2020, 1, 1), None],
        "span": [dt.timedelta(seconds=1), None],
        "month": [pd.Period("2020-01"), None],
        "sparse": [0, 4],
    }


def test_saved_periods_are_their_ordinals():
    months = pd.period_range("2020-01", periods=2, freq="M")
    assert read_table(pa.table(pd.DataFrame({"m": months})))["m"] == pa.chunked_array([months.asi8])


def test_polars_types():
    cells = {
        "category": ["b", None],
        "wide": [2**100, 1],
        "object": [Path("a"), None],
        "pair": [[1, 2], None],
    }
    types = [pl.Categorical, pl.Int128, pl.Object, pl.Array(pl.Int8, 2)]
    frame = pl.DataFrame(cells, schema=dict(zip(cells, types, strict=True)))
    assert read_cells(frame) == cells
    assert read_table(frame)["category"].type.value_type == pa.large_string()


def test_dask():
    dd = pytest.importorskip("dask.dataframe")
    frame = dd.from_pandas(pd.DataFrame({"a": [1, 2, 3], "b": list("xyz")}, index=[4, 5, 6]), npartitions=2)
    assert read_cells(frame, ["b", "a"]) == {"b": ["x", "y", "z"], "a": [1, 2, 3]}
    assert read_cells(frame["a"]) == {"a": [1, 2, 3]}
    failing = frame.assign(c=frame["a"].map(lambda _: 1 / 0, meta=("c", float)))
    assert read_cells(failing, ["a"]) == {"a": [1, 2, 3]}


def test_hugging_face():
    datasets = pytest.importorskip("datasets")
    cells = {"grid": np.arange(24).reshape(4, 2, 3).tolist(), "text": list("abcd")}
    features = datasets.Features(grid=datasets.Array2D((2, 3), "int16"), text=datasets.Value("string"))
    whole = datasets.Dataset.from_dict(cells, features)
    for dataset in (whole, whole.shuffle(seed=1).select([3, 0, 0]), whole.select(range(1, 3))):
        assert read_cells(dataset) == dataset[:]
    assert read_table(whole)["grid"].type == pa.list_(pa.list_(pa.int16()))
    assert open_source(whole.with_format("torch", columns=["text"])).names == ["text"]
    with pytest.raises(DataError, match="transform"):
        open_source(whole.with_transform(dict))
    with pytest.raises(TypeError, match="'train'"):
        open_source(datasets.DatasetDict(train=whole))


@pytest.mark.parametrize(
    "array",
    [
        np.arange(24).reshape(2, 3, 4).T,
        np.arange(6, dtype=">i4")[::-2],
        np.zeros((2, 0, 3)),
        np.zeros((0, 3)),
        np.array([[True, False, True]]),
        np.array([["a", "bc"]]),
        np.ma.array([[1, 2], [3, 4]], mask=[[0, 1], [0, 0]]),
        torch.ones(2, 2, dtype=torch.bfloat16),
        torch.ones(2, requires_grad=True),
    ],
)
def test_array_layouts(array):
    assert read_cells(array) == {"0": array.tolist()}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda a: a,
        lambda a: a.reshape(-1, 2, 5),
        lambda a: {"x": torch.from_numpy(a)},
        lambda a: pd.Series(a, copy=False),
        lambda a: pd.DataFrame({"x": a}, copy=False),
        lambda a: pd.Series(pd.arrays.FloatingArray(a, np.zeros(len(a), bool)), copy=False),
        lambda a: pl.DataFrame({"x": a}),
        lambda a: pa.table({"x": a}),
        lambda a: pa.FixedShapeTensorArray.from_numpy_ndarray(a.reshape(-1, 2, 5)),
    ],
)
def test_numbers_are_shared_and_kept_alive(wrap):
    numbers = np.arange(100_010.0)[10:]
    numbers[1] = np.nan
    address, expected = numbers.ctypes.data, numbers.copy()
    column = read_table(wrap(numbers))[0]
    del numbers
    gc.collect()
    assert values_address(column) == address
    np.testing.assert_array_equal(np.ravel(column[:100].to_pylist())[:100], expected[:100])
    assert column.null_count == 0


@pytest.mark.skipif(not COPY_ON_WRITE, reason="needs pandas' copy-on-write")
@pytest.mark.parametrize("dtype", ["int64", "Int64", "category", "M8[s]", "datetime64[s, UTC]"])
@pytest.mark.parametrize("wrap", [lambda frame: frame, lambda frame: {"a": frame["a"]}])
def test_a_later_edit_to_a_frame_does_not_reach_what_was_read(dtype, wrap):
    frame = pd.DataFrame({"a": [1, 2]}).astype(dtype)
    table = read_table(wrap(frame))
    before = table.to_pydict()
    gc.collect()
    frame.iloc[0, 0] = frame.iloc[1, 0]
    assert table.to_pydict() == before


def test_views():
    block = np.arange(20.0).reshape(4, 5)
    frame = pd.DataFrame(block, columns=list("abcde"), copy=False)
    frame["flag"], frame["text"] = True, "x"
    source = open_source(frame)
    for names, expected in [("b", block[:, 1]), ("abcde", block), ("ace", block[:, ::2])]:
        view = source.view(list(names))
        assert (view.ctypes.data, view.strides) == (expected.ctypes.data, expected.strides)
        np.testing.assert_array_equal(view, expected)
    assert np.shares_memory(source.view(["flag"]), frame["flag"].to_numpy())
    for names in (["a", "b", "d"], ["b", "a"], ["a", "flag"], ["text"]):
        assert source.view(names) is None
    assert open_source({"a": np.ones(2), "b": np.ones(2)}).view(["a", "b"]) is None
    assert open_source(block[::-1]).view(["0"]) is None
    assert open_source(torch.ones(2, dtype=torch.bfloat16)).view(["0"]) is None
    assert open_source(torch.from_numpy(block).T).view(["0"]).ctypes.data == block.ctypes.data


def test_importing_loads_no_frame_library():
    heavy = "{'pandas', 'polars', 'dask', 'datasets', 'pyarrow.dataset', 'pyarrow.parquet'}"
    code = f"import sys, fastframe.sources; print(sorted({heavy} & set(sys.modules)))"
    root = Path(__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-c", code], text=True, cwd=root).strip() == "[]"
