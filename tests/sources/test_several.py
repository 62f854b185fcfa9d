import datetime as dt

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from sources.reading import read_cells, read_table

from fastframe.errors import DataError, Place
from fastframe.sources import Want, open_source

DAY = dt.datetime(2020, 1, 2)


def write(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_text(content)
        else:
            pq.write_table(pa.table(content), path)
    return folder


def two_files(folder, first, second):
    return write(folder, {"1.parquet": {"c": first}, "2.parquet": {"c": second}})


def test_a_spark_folder_in_natural_order(tmp_path):
    parts = {"part-10.parquet": {"a": [3]}, "part-2.parquet": {"a": [1, 2]}, "part-11": {"a": [4]}}
    markers = dict.fromkeys(["_SUCCESS", ".part-2.parquet.crc", "_temporary/0/x.parquet", "README"], "junk")
    write(tmp_path, {**parts, **markers, "part-3.parquet": {"a": pa.array([], pa.int64())}})
    for source in (tmp_path, tmp_path / "part-*", tmp_path / "**"):
        assert read_cells(source) == {"a": [1, 2, 3, 4]}
    assert read_cells([tmp_path / name for name in parts]) == {"a": [3, 1, 2, 4]}
    source = open_source(tmp_path)
    source.read({"a": Want.NATURAL})
    assert source.locate(1) == Place(str(tmp_path / "part-2.parquet"), 1)
    assert source.locate(2) == Place(str(tmp_path / "part-10.parquet"), 0)


def test_folders_that_are_not_one_table(tmp_path):
    write(tmp_path, {"a.parquet": {"a": [1]}, "b.jsonl": '{"b": 2}'})
    with pytest.raises(DataError, match="several formats"):
        open_source(tmp_path)
    assert read_cells(tmp_path, format="parquet") == {"a": [1]}
    with pytest.raises(DataError, match="b.jsonl: the columns are 'b', but earlier files have 'a'"):
        open_source(tmp_path / "*")
    with pytest.raises(DataError, match="Delta table"):
        open_source(write(tmp_path, {"_delta_log/0.json": "{}"}))


def test_columns_match_by_name(tmp_path):
    write(tmp_path, {"1.parquet": {"a": [1], "b": ["x"]}, "2.parquet": {"c": [0.5, 1.5], "A ": [2, 3]}})
    assert read_cells(tmp_path) == {"a": [1, 2, 3], "b": ["x", None, None], "c": [None, 0.5, 1.5]}
    assert read_cells(tmp_path, ["b"]) == {"b": ["x", None, None]}


@pytest.mark.parametrize(
    ("first", "second", "kind"),
    [
        (pa.array([-1], pa.int8()), pa.array([255], pa.uint8()), pa.int16()),
        (pa.array([2**24 + 1], pa.int32()), pa.array([0.5], pa.float32()), pa.float64()),
        (pa.array([5]), pa.array([2**63], pa.uint64()), pa.uint64()),
        (pa.array([-5]), pa.array([7], pa.uint64()), pa.int64()),
        (pa.array([None], pa.float64()), pa.array(["a"]), pa.string()),
        (pa.array(["a"]).dictionary_encode(), pa.array(["b"], pa.large_string()), pa.large_string()),
        (pa.array([DAY], pa.timestamp("ms")), pa.array([DAY], pa.timestamp("us")), pa.timestamp("us")),
        (pa.array([0], pa.timestamp("ms", "UTC")), pa.array([0], pa.timestamp("ms", "+01:00")), None),
        (pa.array([[]]), pa.array([[1]]), pa.large_list(pa.int64())),
        (pa.array([[1]], pa.list_(pa.int8(), 1)), pa.array([[1, 2]], pa.list_(pa.int32(), 2)), None),
    ],
)
def test_types_promote_without_loss(tmp_path, first, second, kind):
    column = read_table(two_files(tmp_path, first, second))["c"]
    assert kind in (None, column.type)
    assert column.to_pylist() == first.to_pylist() + second.to_pylist()


@pytest.mark.parametrize(
    ("first", "second"),
    [([1], ["1"]), ([1], [[1]]), ([0.5], [2**60 + 1]), ([-1], pa.array([2**63], pa.uint64()))],
)
def test_a_conflict_names_the_file_and_column(tmp_path, first, second):
    with pytest.raises(DataError, match="2.parquet, column 'c'"):
        read_table(two_files(tmp_path, first, second))


def test_objects_join_other_cells(tmp_path):
    write(
        tmp_path, {"1.jsonl": '{"c": 1}\n{"c": "a"}', "2.jsonl": '{"c": 2}', "3.jsonl": '{"d": 0, "c": null}'}
    )
    assert read_cells(tmp_path, ["c"]) == {"c": [1, "a", 2, None]}


def test_text_in_one_csv_is_text_in_all(tmp_path):
    first, second = "n,code,land\n1,1.50,NA\n2,7,NA\n", "n,code,land\n3.5,x1,DE\n4,x2,FR\n"
    write(tmp_path, {"1.csv": first, "2.csv": "", "3.csv": second})
    source = open_source(tmp_path)
    assert not source.typed
    assert source.read(dict.fromkeys(source.names, Want.NATURAL)).to_pydict() == {
        "n": [1, 2, 3.5, 4],
        "code": ["1.50", "7", "x1", "x2"],
        "land": ["NA", "NA", "DE", "FR"],
    }
    assert (source.locate(3).file, source.locate(3).line) == (str(tmp_path / "3.csv"), 3)


@pytest.mark.parametrize(
    "values",
    [
        [2, 10, None],
        ["01", "10"],
        [0.5, 2.0],
        ["1.1", "1.10"],
        [False, True],
        [DAY.date()],
        ["NA", "a/b c=é"],
        ["1e5"],
    ],
    ids=ascii,
)
def test_hive_partitions(tmp_path, values):
    table = pa.table({"row": range(len(values)), "key": values})
    pq.write_to_dataset(table, tmp_path / "above=1", partition_cols=["key"])
    for source in (tmp_path / "above=1", tmp_path / "above=1" / "*" / "*.parquet"):
        result = read_table(source).sort_by("row")
        assert result.to_pydict() == table.to_pydict()


def test_padded_partitions_are_numbers_on_request(tmp_path):
    write(tmp_path, {"month=01/a.parquet": {"a": [1, 2]}, "month=12/a.parquet": {"a": [3]}})
    assert open_source(tmp_path).read({"month": Want.NUMBERS})["month"].to_pylist() == [1, 1, 12]


@pytest.mark.parametrize(
    ("expression", "rows"),
    [
        (pc.field("n") > 1, [2, 3]),
        (pc.field("N") > 1, [2, 3]),
        (pc.field("my word").isin(["a", "d"]) & (pc.field("s.x") < 9), [0, 3]),
        (pc.field("n") > 9, []),
        (pc.scalar(True), [0, 1, 2, 3]),
    ],
    ids=range(5),
)
def test_a_filter_keeps_the_original_rows(expression, rows):
    objects = [1, "b", 3, "d"]
    cells = {"n": [1, None, 2, 3], "my word": list("abcd"), "s": [{"x": 1}] * 4, "object": objects}
    source = open_source(cells, filter=expression)
    assert source.read({"object": Want.NATURAL}).to_pydict() == {"object": [objects[row] for row in rows]}
    assert [source.locate(row).row for row in range(len(rows))] == rows


def test_a_filter_over_partitioned_csv_files(tmp_path):
    write(tmp_path, {"year=2020/a.csv": "n,w\n5,a\n6,b\n", "year=2021/a.csv": "n,w\n1,c\n7,d\n"})
    source = open_source(tmp_path, filter=(pc.field("year") == 2021) & (pc.field("n") > 2))
    assert source.read({"n": Want.TEXT}).to_pydict() == {"n": ["7"]}
    assert (source.locate(0).file, source.locate(0).line) == (str(tmp_path / "year=2021" / "a.csv"), 3)


def test_bad_filters():
    with pytest.raises(DataError, match="Did you mean 'year'"):
        read_table({"year": [1]}, filter=pc.field("yeer") > 0)
    with pytest.raises(DataError, match="cannot be applied"):
        read_table({"year": [1]}, filter=pc.field("year") > "x")
    with pytest.raises(TypeError, match="expression"):
        open_source({"year": [1]}, filter="year > 0")
