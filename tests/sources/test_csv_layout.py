"""Separators, quotes, headers and the other things that are detected from a file's start."""

import io

import numpy as np
import pandas as pd
import pytest
from sources.csv_forms.reading import FORMS, open_csv, read

from fastframe.errors import DataError
from fastframe.sources.base import Want

CLEAN = {"id": [1, 2, 3], "name": ["Zoë", "Lee, Al", "Bo"], "price": [1234.5, 2.25, -3.0]}
ROWS = 'id,name,price\n1,Zoë,1234.5\n2,"Lee, Al",2.25\n3,Bo,-3.0\n'
SEMICOLONS = "id;name;price\n1;Zoë;1234.5\n2;Lee, Al;2.25\n3;Bo;-3.0\n"

SAME_TABLE = {
    "crlf": ROWS.replace("\n", "\r\n"),
    "cr": ROWS.replace("\n", "\r"),
    "mixed line ends": ROWS.replace("\n", "\r\n", 2),
    "no last line end": ROWS.rstrip(),
    "bom": "\ufeff" + ROWS,
    "semicolons": SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "bars": SEMICOLONS.replace(";", "|"),
    "double colons": SEMICOLONS.replace(";", "::"),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "grouping points": SEMICOLONS.replace(".", ",").replace("1234", "1.234"),
    "grouping spaces": SEMICOLONS.replace(".", ",").replace("1234", "1\xa0234"),
    "grouping commas": ROWS.replace("1234.5", '"1,234.5"'),
    "minus sign": ROWS.replace("-", "\u2212"),
    "sep line": "sep=~\r\n" + SEMICOLONS.replace(";", "~"),
    "aligned": '  id name  price\n   1 Zoë   1234.5 \n   2 "Lee, Al"\t2.25\n   3 Bo           -3.0\n',
    "spaces": ' id , name ,price \n1,   Zoë , 1234.5\n 2,   "Lee, Al"   ,2.25\n3, Bo, -3.0  \n',
    "single quotes": "id,name,price\n1,'Zoë',1234.5\n2,'Lee, Al',2.25\n3,'Bo',-3.0\n",
    "blank lines": "\n" + ROWS.replace("\n", "\n\n") + "  \n",
    "empty rows": ROWS.replace("2.25\n", "2.25\n,,\n   \n") + ",,\n,,\n",
    "trailing separators": ROWS.replace("\n", ",\n"),
    "trailing separator in the header": ROWS.replace("\n", ",\n", 1),
    "trailing separators in the rows": ROWS.replace("\n", ",\n").replace(",\n", "\n", 1),
    "DOS end of file": ROWS + "\x1a",
    "Hive's separator": SEMICOLONS.replace(";", "\x01"),
    "tildes": SEMICOLONS.replace(";", "~"),
    "rule under the names": ROWS.replace("\n", "\n--,----,-----\n", 1),
    "Markdown": "".join(
        f"|{line}|\n"
        for line in SEMICOLONS.replace("\n", "\n---;---;---\n", 1).replace(";", "|").splitlines()
    ),
    "title": "Spring prices\n" + ROWS,
    "padded title": "Spring prices,,\n,,\n" + ROWS,
    "comments": "# Exported: 2025-09-13\n# By: sales, east\n" + ROWS,
    "many notes": "Some note\n" * 20 + ROWS,
    "group names": "Item,,Money\n" + ROWS,
    "commented header": "# " + ROWS,
    "pandas index": pd.DataFrame(CLEAN, index=[7, 3, 5]).to_csv(),
    "pandas index saved twice": pd.read_csv(io.StringIO(pd.DataFrame(CLEAN).to_csv())).to_csv(),
    "R row labels": pd.DataFrame(CLEAN, index=[1, 2, 3]).to_csv(index_label=False),
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_a_table_reads_the_same_however_it_was_saved(form):
    assert read(SAME_TABLE[form]) == CLEAN


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a,b\n1,\n,2.5\n", {"a": [1, None], "b": [None, 2.5]}),
        ("a,b\n1,\n,\n3,4\n", {"a": [1, None, 3], "b": [None, None, 4]}),
        ("name,city\nAl,Rome\nBo,Rome\n", {"name": ["Al", "Bo"], "city": ["Rome", "Rome"]}),
        ("text,label\nit was a fine film,up\n", {"text": ["it was a fine film"], "label": ["up"]}),
        ("x\n\n1\n\n3\n\n\n", {"x": [None, 1, None, 3]}),
        ('x\n1\n""\n', {"x": [1, None]}),
        ("1\n\n2\n", {"0": [1, None, 2]}),
        ("My report\n\nx\n1\n2\n", {"x": [1, 2]}),
        ("text\nwell, yes\nno\nmaybe\n", {"text": ["well, yes", "no", "maybe"]}),
        ("city\nNew York\nSan Jose\n", {"city": ["New York", "San Jose"]}),
        ("ids\n1 2 3\n4 5 6\n", {"ids": ["1 2 3", "4 5 6"]}),
        ("0,1,2\n0.5,1.5,1\n2.0,3.5,0\n", {"0": [0.5, 2], "1": [1.5, 3.5], "2": [1, 0]}),
        (",0,1\n0,5,6\n1,7,8\n", {"0": [5, 7], "1": [6, 8]}),
        ("place,1/22/20,1/23/20\nPeru,0,1\n", {"place": ["Peru"], "1/22/20": [0], "1/23/20": [1]}),
        ("1,2,3\n4,5,6\n", {"0": [1, 4], "1": [2, 5], "2": [3, 6]}),
        ("?,Al\n3,Bo\n", {"0": [None, 3], "1": ["Al", "Bo"]}),
        ("img1.jpg,cat\nimg2.jpg,dog\n", {"0": ["img1.jpg", "img2.jpg"], "1": ["cat", "dog"]}),
        ("1,5;2,5\n3,5;4,5\n", {"0": [1.5, 3.5], "1": [2.5, 4.5]}),
        ("#,name\n1,Al\n", {"#": [1], "name": ["Al"]}),
        ("# x y\n1.5 2\n3 4\n", {"x": [1.5, 3], "y": [2, 4]}),
        ("a,a,,a.1\n1,2,3,4\n", {"a": [1], "a.2": [2], "Unnamed: 2": [3], "a.1": [4]}),
        ('a,b\n1,"say \\"hi\\", Al"\n', {"a": [1], "b": ['say "hi", Al']}),
        ('a,b\n1," kept "\n', {"a": [1], "b": [" kept "]}),
        ("word,n\nthe,5\nof,3\ntotal,1\n", {"word": ["the", "of", "total"], "n": [5, 3, 1]}),
        ("1\t\t2\n3\t\t4\n", {"0": [1, 3], "1": [None, None], "2": [2, 4]}),
        ("1\t\t2\t5\n3\t4\t\t6\n", {"0": [1, 3], "1": [None, 4], "2": [2, None], "3": [5, 6]}),
        ("|1x3 test set\n1,a,2\n3,b,4\n5,a,6\n", {"0": [1, 3, 5], "1": ["a", "b", "a"], "2": [2, 4, 6]}),
        ("a,b\n..,1.5\n2,:\n", {"a": [None, 2], "b": [1.5, None]}),
        ("host\n192.168.100.100\n", {"host": ["192.168.100.100"]}),
        ("a,b\nx,1\ny,0\nall of it,1\n", {"a": ["x", "y", "all of it"], "b": [1, 0, 1]}),
        ("a,b,c\nx,1,5\ny,2,1\n,3,4\n", {"a": ["x", "y", None], "b": [1, 2, 3], "c": [5, 1, 4]}),
        ("12:30\n13:45\n14:00\n", {"0": ["12:30", "13:45", "14:00"]}),
        ("a,b", {"a": [], "b": []}),
    ],
)
def test_ordinary_files_need_no_option(text, expected):
    assert read(text) == expected


@pytest.mark.parametrize(
    ("text", "line", "option", "value", "rows"),
    [
        ("0,1,2\n3,4,5\n", 1, "header", None, 2),
        ("oops,1,2\n5,6,7\n8,9,1\n", 1, "header", None, 3),
        ("it was a fine film,up\nnot my cup of tea,down\n", 1, "header", None, 2),
        ("time,speed\ns,m/s\n1,2\n3,4\n", 2, "skiprows", [1], 2),
        ("name,speed\n,m/s\nAl,2\nBo,4\n", 2, "skiprows", [1], 2),
        ("name,n\nAl,1\nBo,2\nTotal,3\n", 4, "skiprows", [3], 2),
        ("name,n\nAl,1\nBo,2\nMean,1.5\n", 4, "skiprows", [3], 2),
        ("name,n,m\nAl,1,4\nBo,2,5\n,3,9\n", 4, "skiprows", [3], 2),
        ("a,b\n-,-\n1,2\n3,4\n", 2, "skiprows", [1], 2),
        ("name,n\nAl,1\nBo,\n,\nData from the census,\n", 5, "skiprows", range(3, 5), 2),
        ("name,n\nAl,1\nBo,2\nSource: census,\n", 4, "skiprows", range(3, 4), 2),
        ("a,b\n1,2\n3,4\na,b\n5,6\n", 4, "on_bad_lines", "skip", 3),
        ("a,b\nx,1\ny,2\nz,3\n\ufeffa,b\nw,4\n", 5, "on_bad_lines", "skip", 4),
        ("1,2,3,4\n9,0,7,7\n5,3,8,1\n0,0,4,2\n", 1, "header", 0, 3),
        ("day\n24-03-01\n24-03-25\n", 2, "date_format", "%y-%m-%d", 2),
        ("My report\n1,2\n3,4\n", 2, "skiprows", 1, 2),
        ("a,b\n1,2\n3,4,5\n6,7,8\n9,1,2\n", 3, "on_bad_lines", "skip", 1),
        ('a,b\n1,"Late" he said\n2,x\n', 2, "quoting", 3, 2),
        ("a,b\n1,caf\xe9\n".encode("latin-1"), 2, "encoding", "latin-1", 1),
        ("a,b\n1,2\n".encode("utf-16"), 1, "encoding", "utf-16", 1),
        ("a,b\n1,2\n".encode("utf-16-le"), 1, "encoding", "utf-16-le", 1),
    ],
)
def test_a_doubt_names_its_line_and_the_option_that_settles_it(text, line, option, value, rows):
    with pytest.raises(DataError, match=f"{option}=") as caught:
        read(text)
    assert (caught.value.file, caught.value.line) == ("table.csv", line)
    assert {len(column) for column in read(text, **{option: value}).values()} == {rows}


def test_a_totals_row_is_refused_whichever_columns_are_read():
    text = "name,n\nAl,1.5\nBo,2\nTotal,3.5\n"
    with pytest.raises(DataError, match="totals"):
        open_csv(text).read({"name": Want.TEXT})
    assert read(text, skiprows=[])["n"] == [1.5, 2, 3.5]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("a,b\n1,2\n", {"header": None}),
        ("a,b\n1,2\n", {"names": ["x", "y"]}),
        ("a,b\n1,2\n", {"names": ["x", "y"], "header": 0}),
        ("x,y\n\nz,w\na,b\n1,2\n", {"header": 2}),
        ("x\ny\na,b\n1,2\n", {"skiprows": 2}),
        ("a,b\n1,2\n3,4\n5,6\n", {"skiprows": [2]}),
        ("a,b\n1,2\n3,4\n5,6\n", {"skiprows": lambda line: line % 2}),
        ("a:b\n1:2,x\n", {"sep": ":"}),
        ("a b\nx  y\n", {"sep": r"\s+"}),
        ("a b c\nx  y\n", {"sep": " "}),
        ("a;b\n1.234;1,234\n", {"sep": ";", "decimal": ",", "thousands": "."}),
        ("a,b\n1 234,2\n", {"thousands": " "}),
        ("a,b\n$x,y$,2\n", {"quotechar": "$"}),
        ('a,b\n"x",2\n', {"quoting": 3}),
        ("a,b\n-999.0,gone\n1.5,x\n", {"na_values": [-999, "gone"]}),
        ("a,b\n5,5\n1,1\n", {"na_values": {"a": 5}}),
        ("a,b\n1,€\n".encode("cp1252"), {"encoding": "cp1252"}),
    ],
)
def test_options_mean_what_they_do_in_pandas(text, options):
    frame = pd.read_csv(io.BytesIO(text if isinstance(text, bytes) else text.encode()), **options)
    expected = {str(name): [None if pd.isna(cell) else cell for cell in frame[name]] for name in frame}
    assert read(text, **options) == expected


@pytest.mark.parametrize(
    "options",
    [
        {"sep": ""},
        {"sep": "[,;]"},
        {"header": True},
        {"header": [0, 1]},
        {"names": "ab"},
        {"names": ["a", "a"]},
        {"skiprows": -1},
        {"encoding": "klingon"},
        {"decimal": ",,"},
        {"thousands": ",", "decimal": ","},
        {"quoting": 9},
        {"on_bad_lines": "ignore"},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))} must be"):
        open_csv("a,b\n1,2\n", **options)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "empty"),
        ("\n \n", {}, "empty"),
        ("a,b\n1,2\n", {"names": ["x"]}, "names="),
        ("a,b\n1,2\n", {"header": 5}, "header=5"),
    ],
)
def test_files_that_give_no_table(text, options, message):
    with pytest.raises(DataError, match=message):
        open_csv(text, **options)


def test_describe_tells_what_was_decided():
    assert (
        open_csv(FORMS / "semicolons_decimal_comma.csv").describe()
        == "CSV (sep=';', header on line 1, decimal=',')"
    )
    assert "header on line 5" in open_csv(FORMS / "title_rows_years.csv").describe()
    assert "no quoting" in open_csv(FORMS / "bare_quotes.tsv").describe()
    assert "no header" in open_csv(FORMS / "no_header_numbers.csv").describe()
    assert "index" in open_csv(FORMS / "pandas_index.csv").describe()


def test_opening_looks_only_at_the_start():
    assert open_csv(b"a,b\n" + b"1,2\n" * 100_000 + b"\xff\n").names == ["a", "b"]


def test_a_wide_table():
    frame = pd.DataFrame(np.random.default_rng(0).random((20, 3000)).round(3)).add_prefix("c")
    assert read(frame.to_csv(index=False)) == frame.to_dict("list")
