"""The type of a column, and that no value changes on its way there."""

from datetime import date, datetime, timezone

import pyarrow as pa
import pytest
from sources.csv_forms.reading import open_csv, read, read_table, use_block_size

from fastframe.errors import DataError, TextInNumbers
from fastframe.sources.base import Want

LEAD = 9000


def table_of(cells):
    return "row\tx\n" + "".join(f"{row}\t{cell}\n" for row, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        (["1", "", "NA", "?", "n/a", str(2**60 + 1)], pa.int64(), [1, None, None, None, None, 2**60 + 1]),
        (["+5", "-6"], pa.int64(), [5, -6]),
        (["5", str(2**63 + 7)], pa.uint64(), [5, 2**63 + 7]),
        (["1e5", "2E-3", "nan", "-inf"], pa.float64(), [1e5, 2e-3, None, float("-inf")]),
        (["0.1", "1e200", "12e3"], pa.float64(), [0.1, 1e200, 12e3]),
        (["1,234,567", "1,234"], pa.int64(), [1234567, 1234]),
        (["True", "FALSE", ""], pa.bool_(), [True, False, None]),
        (["", ""], pa.int64(), [None, None]),
        (["null", "", "NA", "None", "nan"], pa.string(), ["null", None, "NA", "None", "nan"]),
        (["2024-03-25", "NA"], pa.date32(), [date(2024, 3, 25), None]),
        (["2024-03-25 10:00:00.5"], pa.timestamp("us"), [datetime(2024, 3, 25, 10, 0, 0, 500000)]),
        (
            ["2024-03-25T10:00+01:00"],
            pa.timestamp("us", "UTC"),
            [datetime(2024, 3, 25, 9, tzinfo=timezone.utc)],
        ),
        (["3/25/24 3:04 PM"], pa.timestamp("us"), [datetime(2024, 3, 25, 15, 4)]),
    ],
)
def test_natural_types(cells, kind, values):
    column = read_table(table_of(cells))["x"]
    assert (column.type, column.to_pylist()) == (kind, values)


@pytest.mark.parametrize(
    "form", ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%d/%m/%y", "%d %b %Y", "%d-%b-%y", "%B %d, %Y"]
)
def test_date_spellings(form):
    days = [date(2024, 5, 2), date(2024, 3, 25)]
    assert read(table_of(day.strftime(form) for day in days))["x"] == days


@pytest.mark.parametrize(
    ("cell", "options", "value"),
    [
        ("01/02/2024", {"date_format": "%d/%m/%Y"}, date(2024, 2, 1)),
        ("01/02/2024", {"date_format": {"x": "%m/%d/%Y"}}, date(2024, 1, 2)),
        ("1,234", {"thousands": ","}, 1234),
        ("1,234", {"decimal": ","}, 1.234),
    ],
)
def test_an_ambiguous_column_raises_only_when_it_is_read(cell, options, value):
    source = open_csv(table_of([cell, cell]))
    assert source.read({"row": Want.NATURAL}).to_pydict() == {"row": [0, 1]}
    with pytest.raises(DataError, match=f"line 2, column 'x', value '{cell}'.*{next(iter(options))}="):
        source.read({"x": Want.NATURAL})
    assert read(table_of([cell, cell]), **options) == {"row": [0, 1], "x": [value, value]}


def test_other_columns_show_which_mark_is_the_decimal():
    assert read("a;b\n1,234;0,5\n")["a"] == [1.234]
    assert read("a;b\n1.234;0,5\n")["a"] == [1234]
    assert read("a;b\n1.234;0.5\n")["a"] == [1.234]
    with pytest.raises(DataError, match="thousands"):
        read("a;b\n1.234;5\n")


def test_a_date_format_applies_to_the_columns_that_fit_it():
    assert read("a,b\n20240102,1234\n", date_format="%Y%m%d") == {"a": [date(2024, 1, 2)], "b": [1234]}


@pytest.fixture(params=["in the sample", "in a later block"])
def lead(request, monkeypatch):
    """How many ordinary rows come before the cell under test."""
    use_block_size(monkeypatch, 20_000)
    return 2 if request.param == "in the sample" else LEAD


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        ("5", "007"),
        ("5", '"007"'),
        ("2.50", "003.1"),
        ("5", "0x1F"),
        ("5", "12e34"),
        ("2.50", "52e44668"),
        ("5", str(2**64)),
        ("-5", str(2**63)),
        ("0.5", str(2**60 + 1)),
        (str(2**60 + 1), "0.5"),
        ("5", "word"),
        ("NA", "word"),
        ("true", "maybe"),
        ("2024-03-25", "2024-02-31"),
    ],
)
def test_a_column_that_no_type_holds_stays_as_written(usual, odd, lead):
    assert read(table_of([usual] * lead + [odd]))["x"] == [usual] * lead + [odd.strip('"')]


@pytest.mark.parametrize(
    ("usual", "odd", "values"),
    [
        ("5", "0.5", (5, 0.5)),
        ("5", str(2**63 + 7), (5, 2**63 + 7)),
        ("5", "?", (5, None)),
        ("0.5", "inf", (0.5, float("inf"))),
        ("0.5", '"1,234.5"', (0.5, 1234.5)),
        ("", "word", (None, "word")),
        ("", "7", (None, 7)),
    ],
)
def test_a_type_widens_without_loss(usual, odd, values, lead):
    cells = [usual] * lead + [odd] + [usual] * lead
    assert read(table_of(cells))["x"] == [values[0]] * lead + [values[1]] + [values[0]] * lead


@pytest.mark.parametrize("odd", ["word", "0x1F", "#DIV/0!", "$5", "1e999", str(2**64), "\x1b[31m"])
def test_a_stray_cell_among_numbers_is_reported(odd, lead):
    with pytest.raises(TextInNumbers) as caught:
        read(table_of(["5"] * lead + [odd, "6"]), Want.NUMBERS)
    error = caught.value
    assert (error.file, error.line, error.column, error.value) == ("table.csv", lead + 2, "x", odd)
    assert error.remedy
    assert str(error).isprintable()


def test_each_want_has_its_own_reading_of_zero_padding(lead):
    source = open_csv(table_of(["5"] * lead + ["007", "NA"]))
    ends = {want: source.read({"x": want})["x"][-2:].to_pylist() for want in Want}
    assert ends == {Want.NATURAL: ["007", "NA"], Want.NUMBERS: [7, None], Want.TEXT: ["007", "NA"]}


def test_columns_come_in_the_order_asked_and_no_other_is_converted():
    table = open_csv("a,b,c\n1,oops,2.5\n3,4,5\n").read({"c": Want.NUMBERS, "a": Want.TEXT})
    assert list(table.to_pydict().items()) == [("c", [2.5, 5]), ("a", ["1", "3"])]
