"""Random tables and random bytes, against the standard library's writer and reader."""

import csv
import io
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sources.csv_forms.reading import read, use_block_size

from fastframe.errors import DataError
from fastframe.sources.base import Want
from fastframe.sources.csv import text

repeatable = settings(max_examples=150, derandomize=True, deadline=None, database=None)
block_sizes = st.sampled_from([7, 64, 1 << 20])

# The outer letters keep a cell from being a number, or losing its spaces.
texts = st.text(",;\t|\"'\r\n 0.é語\\", max_size=8).map("x{}y".format)
cells_of_a_kind = st.sampled_from(
    [
        st.integers(-(2**63), 2**63 - 1),
        st.integers(0, 2**64 - 1),
        st.floats(allow_nan=False),
        st.booleans(),
        st.dates(date(1900, 1, 1)),
        st.integers(0, 999).map("{:04}".format),
        texts,
    ]
)


@st.composite
def tables(draw):
    rows = draw(st.integers(1, 8))
    table = {"id": list(range(10, 10 + rows))}
    for index, cells in enumerate(draw(st.lists(cells_of_a_kind, min_size=1, max_size=4))):
        table[f"column {index}"] = draw(st.lists(cells | st.none(), min_size=rows, max_size=rows))
    return table


@repeatable
@given(
    table=tables(),
    sep=st.sampled_from(",;\t|"),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    preamble=st.sampled_from(["", "A title\n\n", "# a comment\n"]),
    decimal=st.sampled_from(".,"),
    ends_line=st.booleans(),
    size=block_sizes,
)
@pytest.mark.filterwarnings("ignore:.*looks like a row")
def test_tables_survive_any_dialect(
    table, sep, line_end, quoting, encoding, preamble, decimal, ends_line, size
):
    def write(row):
        cells = [repr(cell).replace(".", decimal) if isinstance(cell, float) else cell for cell in row]
        line = io.StringIO()
        csv.writer(line, delimiter=sep, quoting=quoting).writerow(cells)
        return line.getvalue().removesuffix("\r\n")

    rows = [list(table), *zip(*table.values(), strict=True)]
    content = preamble + line_end.join(map(write, rows)) + line_end * ends_line
    options = {"encoding": encoding} if encoding == "utf-16" else {}
    with pytest.MonkeyPatch.context() as monkeypatch:
        use_block_size(monkeypatch, size)
        try:
            result = read(content.encode(encoding), **options)
        except DataError as error:
            assert "thousands or decimals" in error.problem
            result = read(content.encode(encoding), decimal=decimal, **options)
    assert result == table


@repeatable
@given(
    st.lists(st.sampled_from(['"', '"', '""', ",", "x", "\n", "\r\n", "\r", "x,x\n", ',"']), max_size=14),
    block_sizes,
)
def test_quotes_are_read_as_the_standard_library_reads_them(parts, size):
    content = "a,b\nx," + "".join(parts) + "\nx,x\n"
    try:
        rows = [row for row in csv.reader(io.StringIO(content, newline=""), strict=True) if len(row) == 2]
        expected = [tuple(cell or None for cell in row) for row in rows[1:] if any(row)]
    except csv.Error:
        expected = None
    with pytest.MonkeyPatch.context() as monkeypatch:
        use_block_size(monkeypatch, size)
        try:
            result = read(content, Want.TEXT, sep=",", quoting=0, header=0, on_bad_lines="skip")
        except DataError:
            assert expected is None
            return
    assert [row for row in zip(*result.values(), strict=True) if any(row)] == expected


@repeatable
@given(
    st.lists(
        st.sampled_from([*",;\t\"' \n\n\r#01.-a\\é\0", "::", "1/2/2024", "NA", "Total", "true", "1,2\n"]),
        max_size=20,
    ),
    st.sampled_from(Want),
)
@pytest.mark.filterwarnings("ignore:.*looks like a row")
def test_any_text_gives_a_table_or_a_data_error(parts, want):
    try:
        assert read("".join(parts), want)
    except DataError as error:
        assert error.file == "table.csv"
        assert error.remedy


@given(st.lists(st.sampled_from([b"a", b"\r", b"\n"])).map(b"".join), st.integers(1, 5))
def test_lines_are_counted_across_slices(data, size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "_SLICE_BYTES", size)
        assert text.count_lines(data) == len((data + b"a").splitlines()) - 1
