"""Rows are neither lost nor merged, wherever the blocks are cut, and errors know their lines."""

import gzip

import pyarrow as pa
import pytest
from sources.csv_forms.reading import FORMS, open_csv, read, use_block_size

from fastframe.errors import DataError
from fastframe.sources.base import Want
from fastframe.sources.csv import blocks, text
from fastframe.sources.csv.source import CsvFile
from fastframe.sources.file import File

PLAIN = "a,b\n" + "1,x\n" * 20_000


@pytest.mark.parametrize("size", range(1, 30))
def test_quoted_line_breaks_survive_every_block_edge(size, monkeypatch):
    use_block_size(monkeypatch, size)
    cells = ["one\r\ntwo", '"\n"', "\ufeffmark", ",\n\n,", "cr\ronly", "é\n", "\r\n"]
    content = "b,a\r\n" + "".join('"{}",1\r\n'.format(cell.replace('"', '""')) for cell in cells)
    assert read(content + "\ufeffbare,1\r\n")["b"] == [*cells, "\ufeffbare"]


def test_many_multi_line_cells():
    content = "n,text\n" + "".join(f'{row},"first {row}\r\nsecond"\n' for row in range(240_000))
    assert len(content) > blocks.BLOCK_BYTES
    assert read(content)["text"] == [f"first {row}\r\nsecond" for row in range(240_000)]


def test_a_row_longer_than_a_block(monkeypatch):
    use_block_size(monkeypatch, 1000)
    cell = "word\n" * 100_000
    assert read(f'a,b\n1,"{cell}"\n2,{"y" * 200_000}\n') == {"a": [1, 2], "b": [cell, "y" * 200_000]}


@pytest.mark.parametrize("start", ["a,b\n", PLAIN], ids=["in the sample", "after it"])
@pytest.mark.parametrize(
    ("fault", "remedy"),
    [
        (b'2,"never closed\n3,y\n', "quoting="),
        (b'2,"closed by the next\n3,"y"\n', "quoting="),
        (b"2,y,extra\n3,z\n", "on_bad_lines="),
        (b"2", "on_bad_lines="),
        (b"2,caf\xe9\n", "encoding="),
    ],
)
def test_a_damaged_row_is_reported_with_its_line(start, fault, remedy, monkeypatch):
    use_block_size(monkeypatch, 10_000)
    with pytest.raises(DataError, match=remedy) as caught:
        read(start.encode() + fault)
    assert caught.value.line == start.count("\n") + 1


def test_a_late_value_after_a_trailing_separator_is_not_dropped():
    with pytest.raises(DataError, match="line 20002, value 'late'.*names="):
        read(PLAIN.replace("\n", ",\n") + "2,y,late\n")


def test_a_byte_outside_the_given_encoding_is_reported():
    with pytest.raises(DataError, match="line 20002.*cp1252"):
        read(PLAIN.encode() + b"2,\x81\n", encoding="cp1252")


def test_skipped_rows_are_counted():
    source = open_csv(FORMS / "extra_field.csv", on_bad_lines="skip")
    assert source.read({"id": Want.NATURAL}).to_pydict() == {"id": [1, 3]}
    assert "1 bad line skipped" in source.describe()
    assert source.locate(1).line == 4
    with pytest.warns(UserWarning, match="line 3"):
        assert read(FORMS / "extra_field.csv", on_bad_lines="warn")["id"] == [1, 3]


def test_quotes_that_may_merge_tsv_rows():
    content = 'id\ttext\n1\tplain\n2\t"starts\n3\tmiddle\n4\tends"\n5\tlast\n'
    with pytest.warns(UserWarning, match="line 3.*quoting=3"):
        assert read(content)["id"] == [1, 2, 5]
    assert read(content, quoting=3)["text"] == ["plain", '"starts', "middle", 'ends"', "last"]


@pytest.mark.parametrize("size", [5, 1000])
def test_locate_gives_physical_lines(size, monkeypatch):
    use_block_size(monkeypatch, size)
    source = open_csv('Title\n\na,b\r\n1,"x\ny"\n\nskip me\n,\n2,z\r3,w\n', skiprows=[6])
    assert source.read({"a": Want.NUMBERS}).to_pydict() == {"a": [1, 2, 3]}
    assert [source.locate(row).line for row in (0, 1, 2, None)] == [4, 9, 10, None]


@pytest.mark.parametrize(
    "content", ["a,b\n1," + "x" * 300_000, PLAIN + '2,"' + "x\n" * 150_000], ids=["line", "quote"]
)
def test_a_row_past_the_limit_is_refused(content, monkeypatch):
    use_block_size(monkeypatch, 10_000)
    monkeypatch.setattr(text, "MAX_ROW_BYTES", 100_000)
    monkeypatch.setattr(blocks, "MAX_ROW_BYTES", 100_000)
    with pytest.raises(DataError, match="limit"):
        read(content)


def test_a_truncated_archive():
    data = gzip.compress("".join(f"{row},{row}.5\n" for row in range(50_000)).encode())[:-500]
    source = CsvFile(
        File("cut.csv.gz", lambda: pa.input_stream(pa.py_buffer(data), compression="gzip"), None, True)
    )
    with pytest.raises(DataError, match="cut.csv.gz.*truncated"):
        source.read({"0": Want.NATURAL})
