import bz2
import datetime as dt
import gzip
import io
import json
import lzma
import os
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sources.reading import read_cells, read_table

from fastframe.errors import DataError
from fastframe.sources import Want, limits, open_source

CELLS = {"n": [1, 2, 30], "word": ["a", "b", "c"]}
TABLE = pa.table(CELLS)
PUBLIC = Path(__file__).parents[3] / "shared" / "data" / "parquet-testing"


def written(new_writer, table=TABLE):
    sink = io.BytesIO()
    with new_writer(sink, table.schema) as writer:
        for batch in table.to_batches(2):
            writer.write(batch)
    return sink.getvalue()


def zipped(*contents):
    sink = io.BytesIO()
    with zipfile.ZipFile(sink, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__MACOSX/._data", b"")
        for number, content in enumerate(contents):
            archive.writestr(f"data{number}", content)
    return sink.getvalue()


CONTENTS = {
    "csv": b"n,word\n1,a\n2,b\n30,c\n",
    "jsonl": "".join(json.dumps(row) + "\n" for row in TABLE.to_pylist()).encode(),
    "parquet": written(pq.ParquetWriter),
    "feather": written(pa.ipc.new_file),
    "arrows": written(pa.ipc.new_stream),
}
CODECS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "zip": zipped,
}


@pytest.mark.parametrize("format", CONTENTS)
@pytest.mark.parametrize("codec", [None, *CODECS])
def test_formats_by_name_and_by_content(tmp_path, format, codec):
    content = CODECS[codec](CONTENTS[format]) if codec else CONTENTS[format]
    path = tmp_path / (f"t.{format}.{codec}" if codec else f"t.{format}")
    path.write_bytes(content)
    assert read_cells(path) == read_cells(io.BytesIO(content)) == CELLS
    assert read_cells(path, ["word"]) == {"word": CELLS["word"]}
    assert path.read_bytes() == content


@pytest.mark.parametrize("codec", ["gz", "bz2", "xz", "zst"])
def test_concatenated_compressed_streams(codec):
    content = CONTENTS["jsonl"]
    assert read_cells(io.BytesIO(CODECS[codec](content[:9]) + CODECS[codec](content[9:]))) == CELLS


def test_ways_to_name_a_file(tmp_path, monkeypatch):
    path = tmp_path / "a [1] #2.parquet"
    path.write_bytes(CONTENTS["parquet"])
    monkeypatch.setenv("HOME", str(tmp_path))
    for source in (str(path), path.as_uri(), f"~/{path.name}", [path], tmp_path, tmp_path / "*.parquet"):
        assert read_cells(source) == CELLS
    assert read_cells(pq.ParquetFile(path)) == CELLS


def test_a_pipe_is_read_and_left_open():
    reading, writing = os.pipe()
    with open(writing, "wb") as pipe:
        pipe.write(CONTENTS["parquet"])
    with open(reading, "rb") as pipe:
        assert read_cells(pipe) == CELLS
        assert not pipe.closed


def test_format_overrides_the_name(tmp_path):
    path = tmp_path / "t.csv"
    path.write_bytes(CONTENTS["parquet"])
    assert read_cells(path, format="parquet") == CELLS
    with pytest.raises(ValueError, match="Did you mean 'parquet'"):
        open_source(path, format="parqet")
    with pytest.raises(TypeError, match="sep= applies to CSV"):
        open_source(path, format="parquet", sep=",")


def test_what_cannot_be_opened(tmp_path):
    for missing in (tmp_path / "no.csv", tmp_path / "*.csv", tmp_path):
        with pytest.raises(FileNotFoundError):
            open_source(missing)
    with pytest.raises(DataError, match="Protocol not known") as caught:
        open_source("madeup://user:secret@bucket.invalid/t.csv")
    assert "secret" not in str(caught.value)
    with pytest.raises(TypeError, match="binary mode"):
        open_source(io.StringIO("a\n1\n"))
    with pytest.raises(DataError, match="seek"):
        open_source(io.BytesIO())
    with pytest.raises(DataError, match="'data0', 'data1'"):
        open_source(io.BytesIO(zipped(b"a", b"b")))
    (tmp_path / "empty.csv").touch()
    with pytest.raises(DataError, match="empty.csv: the file is empty"):
        open_source(tmp_path / "empty.csv")


@pytest.mark.parametrize("suffix", ["parquet", "feather", "arrows", *(f"jsonl.{codec}" for codec in CODECS)])
def test_a_file_cut_anywhere_is_refused(tmp_path, suffix):
    format, _, codec = suffix.partition(".")
    content = CODECS[codec](CONTENTS[format]) if codec else CONTENTS[format]
    path = tmp_path / f"t.{suffix}"
    for size in range(0, len(content), 8):
        path.write_bytes(content[:size])
        with pytest.raises(DataError) as caught:
            read_table(path)
        assert caught.value.file == str(path)


@pytest.mark.parametrize("format", ["parquet", "feather", "arrows"])
def test_damaged_bytes_give_a_valid_table_or_a_data_error(format):
    refused = 0
    for at in range(0, len(CONTENTS[format]), 3):
        content = bytearray(CONTENTS[format])
        content[at] ^= 0x55
        try:
            read_table(io.BytesIO(content), format=format)
        except DataError:
            refused += 1
    assert refused > 20


def test_parquet_checksums_are_verified():
    sink = io.BytesIO()
    pq.write_table(pa.table({"w": ["abcdef"]}), sink, compression="none", write_page_checksum=True)
    with pytest.raises(DataError, match="CRC"):
        read_table(io.BytesIO(sink.getvalue().replace(b"abcdef", b"abcdeg")))


def test_parquet_text_is_checked():
    content = written(pq.ParquetWriter, pa.table({"w": pa.array([b"\xff"]).view(pa.string())}))
    with pytest.raises(DataError, match="UTF8"):
        open_source(io.BytesIO(content)).read({"w": Want.NATURAL})


def test_limits(monkeypatch):
    monkeypatch.setattr(limits, "FREE_EXPANSION", 100_000)
    with pytest.raises(DataError, match="expands to more than 200 times"):
        read_table(io.BytesIO(bz2.compress(b'{"a": 1}\n' * 200_000)))
    monkeypatch.setattr("fastframe.sources.leaves.MAX_COLUMNS", 1)
    with pytest.raises(DataError, match="more than 1 columns"):
        open_source(io.BytesIO(CONTENTS["parquet"]))


@pytest.mark.parametrize("format", ["parquet", "feather"])
def test_what_was_read_outlives_the_file(tmp_path, format):
    path = tmp_path / f"t.{format}"
    path.write_bytes(CONTENTS[format])
    source = open_source(path)
    table = source.read({"n": Want.NATURAL})
    path.write_bytes(b"")
    assert table["n"].to_pylist() == CELLS["n"]
    with pytest.raises(DataError):
        source.read({"n": Want.NATURAL})


@pytest.mark.parametrize("new_writer", [pq.ParquetWriter, pa.ipc.new_file])
def test_saved_indexes_structs_and_tensors(new_writer):
    frame = pd.DataFrame({"a.b": [1, 2, 3], "s": [{"x": 1, "y": "p"}, None, {"x": 3}]})
    table = pa.table(frame.set_index(pd.Index([9, 4, 7], name="id")))
    grid = np.arange(12).reshape(3, 2, 2)
    table = table.append_column("grid", pa.FixedShapeTensorArray.from_numpy_ndarray(grid))
    expected = {"a.b": [1, 2, 3], "s.x": [1, None, 3], "s.y": ["p", None, None], "grid": grid.tolist()}
    content = written(new_writer, table)
    assert read_cells(io.BytesIO(content)) == expected
    assert read_cells(io.BytesIO(content), ["s.y"]) == {"s.y": expected["s.y"]}
    assert read_cells(io.BytesIO(written(new_writer, table[:0]))) == {name: [] for name in expected}


def test_long_parquet_lists_are_read_in_pieces(monkeypatch):
    monkeypatch.setattr("fastframe.sources.pieces.TABLE_BYTES", 8000)
    table, sink = pa.table({"ids": [[row] * 100 for row in range(50)], "n": range(50)}), io.BytesIO()
    pq.write_table(table, sink)
    result = read_table(io.BytesIO(sink.getvalue()))
    assert result.to_pydict() == table.to_pydict()
    assert result["ids"].num_chunks >= 5


def test_spark_timestamps_do_not_wrap():
    times, sink = [dt.datetime(9999, 12, 31), None, dt.datetime(1500, 1, 1)], io.BytesIO()
    pq.write_table(pa.table({"t": times}), sink, use_deprecated_int96_timestamps=True, store_schema=False)
    assert read_cells(io.BytesIO(sink.getvalue())) == {"t": times}


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="needs the files of apache/parquet-testing")
@pytest.mark.parametrize("path", sorted(PUBLIC.glob("*.parquet")), ids=lambda path: path.stem)
def test_public_parquet_files(path):
    if path.stem == "int96_from_spark":
        with pytest.raises(DataError, match="beyond the year 9999"):
            read_table(path)
        return
    table, expected = read_table(path), pq.ParquetFile(path).read()
    while any(pa.types.is_struct(kind) for kind in expected.schema.types):
        expected = expected.flatten()
    assert table.column_names == expected.column_names
    for ours, theirs in zip(table.columns, expected.columns, strict=True):
        if pa.types.is_floating(ours.type):
            np.testing.assert_array_equal(ours.to_numpy(), theirs.to_numpy())
        else:
            assert ours.cast(theirs.type).equals(theirs)
