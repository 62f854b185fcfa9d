"""Real files and refusals, through `ff.Dataset` and `ff.as_tensor`."""

import gzip
import io
import json
from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from sources.csv_forms.reading import FORMS

import fastframe as ff
from fastframe.sources.csv import dialect
from tests.support import ROOT

DATA = ROOT.parent / "shared" / "data"
needs_public_files = pytest.mark.skipif(not DATA.is_dir(), reason="needs the public test files")


def cells(source, *fields, **options):
    """Every column as a list, with `None` for NaN."""
    batch = ff.Dataset(source, *fields, **options)[:]
    lists = {name: values if isinstance(values, list) else values.tolist() for name, values in batch.items()}
    return {name: [None if cell != cell else cell for cell in values] for name, values in lists.items()}


def microseconds(*moment):
    return (datetime(*moment) - datetime(1970, 1, 1)) // timedelta(microseconds=1)


FORM_RESULTS = {
    "semicolons_decimal_comma.csv": {
        "day": [microseconds(2019, 3, 25), microseconds(2019, 3, 26)],
        "hour": ["18.00.00", "19.00.00"],
        "ozone": [2.5, 3],
        "temp": [13.25, -1.5],
    },
    "no_header_question_marks.data": {
        "0": [41, 29, None],
        "1": ["Clerk", "?", "Baker"],
        "2": [1200, 900, 1500],
        "3": ["low", "high", "low"],
    },
    "no_header_numbers.csv": {"0": [7, 2, 1], "1": [0, 0, 3], "2": [0, 255, 0], "3": [12, 0, 0]},
    "space_aligned.data": {"0": [0.5, 12.25, 3], "1": [18, 0, 100.5], "2": [2, 7, 1]},
    "title_rows_years.csv": {
        "Port": ["North", "South"],
        "Code": ["NO", "SO"],
        "2018": [5000000123, 12],
        "2019": [None, 14.5],
    },
    "bare_quotes.tsv": {"id": [1, 2, 3], "sentence": ['"Late again" she said', "plain", 'a 5" nail']},
    "single_quotes.csv": {"0": ["10-19", "20-29", "30-39"], "1": ["left", "nan", "right"], "2": [3, 1, 2]},
    "big_ids.csv": {
        "id": [2**63 + 7, 5, 2**64 - 1],
        "code": ["00417", "1e44668f", "52e44668"],
        "click": [1, 0, 1],
    },
    "list_cells.csv": {"spans": ["[4, 5, 6]", "[]", "[9]"], "text": ["one\ntwo", "three", "four"]},
    "words_like_null.csv": {
        "country": ["NA", "DE", "FR"],
        "word": ["null", "None", "nan"],
        "n": [1, None, 3],
    },
    "pandas_index.csv": {"a": [1.5, 2.5, 3.5], "b": [2, 3, 4], "y": [0, 1, 0]},
}


@pytest.mark.parametrize("name", FORM_RESULTS)
def test_forms_of_public_data_sets(name):
    assert cells(FORMS / name) == FORM_RESULTS[name]


def test_forms_with_fields():
    assert ff.as_tensor(FORMS / "title_rows_years.csv", "2018", dtype=torch.float64)[0] == 5000000123
    assert ff.as_tensor(FORMS / "space_aligned.data").shape == (3, 3)
    assert ff.Dataset(FORMS / "list_cells.csv", ff.Sequence("spans"))[:].tolist() == [[4, 5, 6], [], [9]]
    assert ff.Dataset(FORMS / "pandas_index.csv", label="y")[:][0].tolist() == [[1.5, 2], [2.5, 3], [3.5, 4]]
    assert len(ff.Dataset(FORMS / "no_header_text.csv")) == 5
    assert len(ff.Dataset(FORMS / "no_header_text.csv", names=["text", "label"])) == 5


def test_forms_that_need_an_option():
    with pytest.raises(ff.DataError, match="latin1.csv, line 2.*encoding="):
        ff.Dataset(FORMS / "latin1.csv")
    text = (FORMS / "latin1.csv").read_bytes().decode("latin-1")
    assert cells(FORMS / "latin1.csv", encoding="latin-1") == cells(io.BytesIO(text.encode()))
    with pytest.raises(ff.DataError, match="extra_field.csv, line 3"):
        ff.Dataset(FORMS / "extra_field.csv")
    skipping = ff.Dataset(FORMS / "extra_field.csv", on_bad_lines="skip")
    assert len(skipping) == 2 and "1 bad line skipped" in repr(skipping)


@needs_public_files
def test_csv_spectrum():
    paths = sorted((DATA / "csv-spectrum" / "csvs").glob("*.csv"))
    assert paths
    for path in paths:
        rows = json.loads((DATA / "csv-spectrum" / "json" / f"{path.stem}.json").read_bytes())
        read = cells(path)
        assert list(read) == list(rows[0])
        for name, own in read.items():
            parse = str if any(isinstance(cell, str) for cell in own) else float
            assert own == [parse(row[name]) if row[name] else None for row in rows]


def comparable(cell):
    """A cell in the natural form's precision. A missing list is an empty one, and a missing number NaN."""
    if isinstance(cell, list):
        return [comparable(item) for item in cell] or None
    if isinstance(cell, (float, Decimal)):
        return None if cell != cell else np.float32(cell)
    return cell


@needs_public_files
@pytest.mark.parametrize("path", sorted(DATA.glob("parquet-testing/*.parquet")), ids=lambda path: path.stem)
def test_public_parquet_files(path):
    expected = pq.ParquetFile(path, coerce_int96_timestamp_unit="us").read()
    if path.stem == "int96_from_spark" or not expected.num_rows:
        with pytest.raises(ff.DataError, match="beyond the year 9999" if expected.num_rows else "no rows"):
            ff.Dataset(path)
        return
    while any(pa.types.is_struct(kind) for kind in expected.schema.types):
        expected = expected.flatten()
    read = cells(path)
    assert list(read) == expected.column_names
    for name, column in zip(read, expected.columns, strict=True):
        column = column.cast(pa.int64()) if pa.types.is_timestamp(column.type) else column
        assert len(read[name]) == len(column)
        ours, theirs = read[name][-300:], column[-300:].to_pylist()
        exact = pa.types.is_integer(column.type)
        assert ours == theirs if exact else comparable(ours) == comparable(theirs), name


LISTS = [[7], [8, 9], [], [10]]
TYPES = {
    "half": (pa.array(np.array([9, 1.5, 2, 3], np.float16)), [1.5, 2, 3]),
    "decimal": (pa.array([Decimal(n) / 4 for n in range(4)]), [0.25, 0.5, 0.75]),
    "unsigned": (pa.array([0, 1, 2, 2**64 - 1], pa.uint64()), [1, 2, 2**64 - 1]),
    "bool": (pa.array([True, False, None, True]), [0, None, 1]),
    "date": (pa.array([date(1970, 1, 2)] * 4), [microseconds(1970, 1, 2)] * 3),
    "zoned": (pa.array([0, 1000, 2000, 3000], pa.timestamp("ns", "Asia/Tokyo")), [1, 2, 3]),
    "duration": (pa.array([0, 1, 2, 3], pa.duration("ms")), [1000, 2000, 3000]),
    "dictionary": (pa.array(["a", "b", None, "a"]).dictionary_encode(), ["b", None, "a"]),
    "view": (pa.array(["a", "b" * 40, None, "c"], pa.string_view()), ["b" * 40, None, "c"]),
    "bytes": (pa.array([b"a", b"\xff", None, b""], pa.large_binary()), [b"\xff", None, b""]),
    "list": (pa.array(LISTS), LISTS[1:]),
    "large list": (pa.array(LISTS, pa.large_list(pa.int16())), LISTS[1:]),
    "list view": (pa.array(LISTS, pa.list_view(pa.int64())), LISTS[1:]),
    "fixed list": (pa.array([[n, n] for n in range(4)], pa.list_(pa.int8(), 2)), [[1, 1], [2, 2], [3, 3]]),
    "tensor": (
        pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(16).reshape(4, 2, 2)),
        np.arange(4, 16).reshape(3, 2, 2).tolist(),
    ),
}


@pytest.mark.parametrize("new_writer", [None, pq.ParquetWriter, pa.ipc.new_file, pa.ipc.new_stream])
def test_arrow_types_sliced_and_chunked(tmp_path, new_writer):
    source = table = pa.table(
        {name: pa.chunked_array([own[1:2], own[2:]]) for name, (own, _) in TYPES.items()}
    )
    if new_writer:
        try:
            with new_writer(source := str(tmp_path / "table"), table.schema) as writer:
                writer.write_table(table)
        except pa.ArrowNotImplementedError:
            pytest.skip("this pyarrow cannot write list views to Parquet")
    assert cells(source) == {name: expected for name, (_, expected) in TYPES.items()}


@pytest.mark.parametrize("read", [ff.as_tensor, lambda path: ff.Dataset(path, label="y")])
def test_a_stray_word_is_reported_in_its_own_file(tmp_path, read):
    (tmp_path / "1.csv").write_text("x,y\n1,0\n2,1\n")
    (tmp_path / "2.csv").write_text('Y,x\n0,3\n\n"1",4\n1,5\n0,twelve\n')
    with pytest.raises(ff.DataError, match="a number is needed") as caught:
        read(tmp_path)
    error = caught.value
    assert (error.file, error.line, error.column, error.value) == (str(tmp_path / "2.csv"), 6, "x", "twelve")


def test_a_misspelt_column_gets_a_suggestion():
    with pytest.raises(ff.DataError, match="pandas_index.csv, column 'yy'.*Did you mean 'y'"):
        ff.Dataset(FORMS / "pandas_index.csv", label="yy")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12\n", "git lfs pull"),
        (b"\n<!DOCTYPE html>\n<html></html>\n", "web page"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", "Excel"),
        (b"a," * 2000 + b"a\n", "wider than the limit"),
        (b"title\n" + b"1," * 2000 + b"1\n", "line 2.*wider than the limit"),
        ((b"1 " * 2000 + b"1\n") * 3, "wider than the limit"),
        (b'{"a": ' + b"[" * 100 + b"]" * 100 + b"}\n", "nested more than 64"),
        (b"".join(b'{"k%d": 1}\n' % key for key in range(11_000)), "11,000 different keys"),
    ],
    ids=range(8),
)
def test_what_is_no_table_or_past_a_limit_is_refused(content, message, monkeypatch):
    monkeypatch.setattr(dialect, "MAX_COLUMNS", 1000)
    with pytest.raises(ff.DataError, match=message):
        ff.Dataset(io.BytesIO(content))


def test_a_bomb_is_refused_before_it_is_parsed(monkeypatch):
    monkeypatch.setattr("fastframe.sources.limits.FREE_EXPANSION", 10**7)
    rows = gzip.compress(b"1,2\n" * 10**6)
    bomb = gzip.compress(b"a,b\n") + rows * 10 + gzip.compress(b"a,bad,line\n") + rows * 100
    with pytest.raises(ff.DataError, match="expands to more than 200 times"):
        ff.Dataset(io.BytesIO(bomb))
