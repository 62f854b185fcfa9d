"""Scans and sections give what `read` gives, in bounded memory."""

import gzip
import os
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import feather

from fastframe import DataError
from fastframe.sources import Retyped, Want, ipc, open_source, pieces, source_stamps
from fastframe.sources.csv import blocks
from tests.support import run_code

ROWS = 3000
TABLE = pa.table(
    {
        "id": np.arange(ROWS),
        "x": [None if row % 7 == 0 else row / 4 for row in range(ROWS)],
        "note": [f'two\n"lines" é{row}' if row % 3 else "plain" for row in range(ROWS)],
    }
)
NESTED = (
    TABLE.append_column("ids", pa.array([[row] * (row % 5) for row in range(ROWS)]))
    .append_column("user", pa.array([{"age": row, "tags": ["a"] * (row % 2)} for row in range(ROWS)]))
    .append_column("kind", TABLE["note"].dictionary_encode())
)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 8000)
    monkeypatch.setattr(blocks, "BYTES_PER_COLUMN", 1)
    monkeypatch.setattr(pieces, "TABLE_BYTES", 8000)


def scanned(source, columns):
    """The tables, and whether it took a second scan."""
    try:
        return list(source.scan(columns)), False
    except Retyped:
        return list(source.scan(columns)), True


def assert_rows(tables, expected):
    assert all(table.num_rows and table.schema == expected.schema for table in tables)
    assert [row for table in tables for row in table.to_pylist()] == expected.to_pylist()


def check(data, columns=None, **reading):
    """Compare a scan and the sections with `read`, each on a source of its own."""
    whole, scanning, cutting = (open_source(data, **reading) for _ in range(3))
    columns = columns or dict.fromkeys(whole.names, Want.NATURAL)
    expected = whole.read(columns)
    tables, retyped = scanned(scanning, columns)
    assert_rows(tables, expected)
    sections = pickle.loads(pickle.dumps(cutting.sections(columns)))
    with ThreadPoolExecutor(2) as pool:
        parts = list(pool.map(lambda section: list(section.tables(4000)), sections[::-1]))[::-1]
    assert_rows([table for part in parts for table in part], expected)
    assert [section.rows for section in sections] == [sum(map(len, part)) for part in parts]
    assert all(section.rows and section.nbytes for section in sections)
    for source in (scanning, cutting):
        assert source.describe() == whole.describe()
        for row in {0, len(expected) // 2, len(expected) - 1} if len(expected) else ():
            assert source.locate(row) == whole.locate(row)
    return expected, sections, retyped


def write_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 500)


def write_gzip(write):
    def compressed(table, path):
        write(table, path)
        path.write_bytes(gzip.compress(path.read_bytes(), 1))

    return compressed


WRITERS = {
    "t.csv": (TABLE, pyarrow.csv.write_csv, True),
    "t.csv.gz": (TABLE, write_gzip(pyarrow.csv.write_csv), False),
    "t.parquet": (NESTED, lambda table, path: pq.write_table(table, path, row_group_size=1100), True),
    "t.parquet.gz": (TABLE, write_gzip(lambda table, path: pq.write_table(table, path, 500)), False),
    "t.feather": (NESTED, lambda table, path: feather.write_feather(table, path, chunksize=500), True),
    "t.arrows": (NESTED.drop_columns("kind"), write_stream, True),
    "dictionary.arrows": (NESTED, write_stream, False),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("condition", [None, (pc.field("ID") > 1700) | (pc.field("x") < 9)])
def test_every_format(tmp_path, name, condition):
    table, write, divides = WRITERS[name]
    write(table, tmp_path / name)
    read, sections, retyped = check(tmp_path / name, filter=condition)
    rows = [row for row in range(ROWS) if condition is None or row > 1700 or (row % 7 and row < 36)]
    assert read.select(TABLE.column_names).to_pylist() == TABLE.take(rows).to_pylist()
    assert (len(sections) > 1) == divides and not retyped


@pytest.mark.parametrize("name", ["t.feather", "t.arrows"])
def test_large_arrow_batches_are_copied_out_in_slices(tmp_path, name, monkeypatch):
    monkeypatch.setattr(ipc, "LARGE_BATCH_BYTES", 100)
    table, write, _ = WRITERS[name]
    write(table, tmp_path / name)
    check(tmp_path / name)


@pytest.mark.parametrize("cells", [["ab", "c", "def"], [[[1, 2], [3]], [], [[4, 5, 6]]]])
def test_damaged_offsets_in_a_large_batch_are_refused(tmp_path, cells, monkeypatch):
    monkeypatch.setattr(ipc, "LARGE_BATCH_BYTES", 1)
    monkeypatch.setattr(pieces, "TABLE_BYTES", 1)
    column, path = pa.array(cells), tmp_path / "t.arrows"
    write_stream(pa.table({"v": column}), path)
    offsets = column.buffers()[1].to_pybytes()[:16]
    path.write_bytes(path.read_bytes().replace(offsets, offsets[:4] + b"\xff\xff\xff\x7f" + offsets[8:]))
    with pytest.raises(DataError, match="damaged"):
        list(open_source(path).scan({"v": Want.NATURAL}))


@pytest.mark.parametrize("condition", [None, pc.field("id") < 0, pc.field("id") > 5])
def test_sources_in_memory(condition):
    check(NESTED, filter=condition)


@pytest.mark.parametrize(
    ("early", "late", "reading", "expected"),
    [
        ("1", "0.5", {}, [1.0, 0.5]),
        ("1", "word", {}, ["1", "word"]),
        ("1", "007", {}, ["1", "007"]),
        ("1", str(2**63), {}, [1, 2**63]),
        ("-1", str(2**63), {}, ["-1", str(2**63)]),
        (str(2**60 + 1), "0.5", {}, [str(2**60 + 1), "0.5"]),
        ("", "word", {}, [None, "word"]),
        ("NA", "true", {}, [None, True]),
        ("1.234", "1,5", {"sep": "\t"}, [1234.0, 1.5]),
        ("12e34", "1.5", {}, [12e34, 1.5]),
    ],
)
def test_a_late_cell_retypes_the_scan_once(tmp_path, early, late, reading, expected):
    rows = [("id", "v"), *((row, early) for row in range(9000)), (9000, late)]
    (tmp_path / "t.csv").write_text("".join(f"{a}{reading.get('sep', ',')}{b}\n" for a, b in rows))
    read, _, retyped = check(tmp_path / "t.csv", **reading)
    assert retyped and read["v"].take([0, 9000]).to_pylist() == expected


CELLS = [
    "",
    "NA",
    "1",
    "-2",
    "1.5",
    "1,5",
    "1.234",
    "1,234",
    "007",
    "0x1F",
    "1e5",
    "12e34",
    "9" * 19,
    "1e999",
]
CELLS += [
    "true",
    "x",
    "2024-01-02",
    "2024-01-02 03:04:05",
    "2024-1-2",
    "01/02/2024",
    "13/02/2024",
    "02/13/2024",
]


def outcome(read):
    try:
        return read()
    except DataError as error:
        return type(error), error.column


@settings(max_examples=60)
@given(
    runs=st.lists(st.sampled_from(CELLS), min_size=2, max_size=3),
    want=st.sampled_from([Want.NATURAL, Want.NUMBERS]),
    sep=st.sampled_from("\t;"),
)
def test_types_do_not_depend_on_blocks(tmp_path_factory, runs, want, sep):
    path = tmp_path_factory.getbasetemp() / "runs.csv"
    path.write_text(f"pad{sep}v\n" + "".join(f"{'p' * 400}{sep}{cell}\n" * 100 for cell in runs))

    def scan():
        return pa.concat_tables(scanned(open_source(path, header=0), {"v": want})[0])

    def read():
        return open_source(path, header=0).read({"v": want})

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(blocks, "BLOCK_BYTES", 1 << 20)
        expected = outcome(read)
        monkeypatch.setattr(blocks, "BLOCK_BYTES", 30_000)
        assert outcome(read) == expected
        assert outcome(scan) == expected


@pytest.mark.parametrize(
    ("text", "reading"),
    [
        ("\ufefftitle\r\n\r\na,b\r\n" + '1,"x\r\ny"\r\n\r\n' * 3000 + "\r\n,\r\n", {}),
        ("a,b\r" + "1,é\r" * 9000 + "2,z", {"encoding": "cp1252"}),
        ("a,b\n" + "1,é\n" * 9000, {"encoding": "utf-16"}),
        ("a::b\n" + "1::2\n\n" * 9000, {}),
        ("a,b\n" + "1,2\n3,4,5\n" * 3000, {"on_bad_lines": "skip"}),
        ("a,b\n" + "".join(f"{row},2\n" for row in range(9000)), {"skiprows": range(1, 9000, 7)}),
        ("a\n" + ("1\n" + "\n" * 50) * 900 + "2\n\n", {}),
    ],
    ids=range(7),
)
def test_csv_sections_start_at_rows(tmp_path, text, reading):
    (tmp_path / "t.csv").write_bytes(text.encode(reading.get("encoding", "utf-8")))
    sections = check(tmp_path / "t.csv", **reading)[1]
    assert (len(sections) == 1) == (reading.get("encoding") == "utf-16")


def test_a_scan_has_the_errors_and_warnings_of_read(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("a,b\n" + "1,2\n" * 9000 + "1,oops\n1,2,3\n" + "1,2\n" * 9000)
    with pytest.raises(DataError, match="line 9002, column 'b', value 'oops'"):
        list(open_source(path, on_bad_lines="skip").scan({"b": Want.NUMBERS}))
    with pytest.warns(UserWarning, match="line 9003: left out 1 bad") as caught:
        scanned(open_source(path, on_bad_lines="warn"), {"b": Want.NATURAL})
    assert len(caught) == 1


def test_a_filter_sees_final_natural_forms(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n" + "1,\n" * 9000 + "2.5,yes\n3,no\n")
    read, _, _ = check(tmp_path / "t.csv", {"b": Want.TEXT, "a": Want.NUMBERS}, filter=pc.field("b") == "yes")
    assert read.to_pydict() == {"b": ["yes"], "a": [2.5]}


@pytest.mark.parametrize(
    ("first", "second", "kind"),
    [
        (pa.array([1], pa.int32()), pa.array([2**40]), pa.int64()),
        (pa.array([None], pa.string()), pa.array([1.5]), pa.float64()),
        (pa.array([1], pa.uint64()), pa.array([-1]), pa.int64()),
        (pa.array([[1]]), pa.array([[0.5]]), pa.large_list(pa.float64())),
    ],
)
def test_stored_types_promote_before_a_scan_starts(tmp_path, first, second, kind):
    for part, values in enumerate([first, second, None]):
        (tmp_path / f"part={part}").mkdir()
        table = pa.table({"id": range(1500), **({} if values is None else {"v": values.take([0] * 1500)})})
        pq.write_table(table, tmp_path / f"part={part}" / "data.parquet", row_group_size=1000)
    read, sections, retyped = check(tmp_path)
    assert read["v"].type == kind and len(sections) == 6 and not retyped
    check(tmp_path, {"v": Want.NATURAL}, filter=pc.field("part") > 0)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "2", "0.5"], [1.0, 2.0, 0.5]),
        (["NA", "1", "NA"], [None, 1, None]),
        (["NA", "word", ""], ["NA", "word", None]),
        (["1.50", "", "word"], ["1.50", None, "word"]),
        ([str(2**60 + 1), "1", "0.5"], [str(2**60 + 1), "1", "0.5"]),
    ],
)
def test_csv_files_promote(tmp_path, cells, expected):
    for number, cell in enumerate(cells):
        (tmp_path / f"{number}.csv").write_text("a,b\n" + f"1,{cell}\n" * 2000 + f"1.5,{cell}\n")
    read, _, retyped = check(tmp_path)
    assert retyped and read["b"].take([0, 2001, 4002]).to_pylist() == expected


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.parquet", "t.feather", "t.arrows"])
def test_a_section_of_a_changed_file_raises(tmp_path, name):
    table, write, _ = WRITERS[name]
    write(table, tmp_path / name)
    last = open_source(tmp_path / name).sections({"id": Want.NATURAL})[-1]
    write(table[:-1], tmp_path / name)
    with pytest.raises(DataError, match="has changed"):
        list(last.tables(10**6))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.feather"])
@pytest.mark.parametrize("condition", [None, pc.field("id") > 5])
def test_stopping_early_leaves_no_thread_or_open_file(tmp_path, name, condition):
    table, write, _ = WRITERS[name]
    write(table, tmp_path / name)
    before = set(threading.enumerate()), len(os.listdir("/proc/self/fd"))
    source = open_source([tmp_path / name] * 4, filter=condition)
    tables = source.scan({"x": Want.NATURAL})
    next(tables)
    tables.close()
    assert source.sections({"x": Want.NATURAL})
    assert set(threading.enumerate()) <= before[0] and len(os.listdir("/proc/self/fd")) <= before[1]


def test_files_are_named_without_opening_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"10.csv": "a\n1\n", "2.csv": "", "_SUCCESS": "", "x.jsonl": "{}"}.items():
        (tmp_path / name).write_text(text)
    expected = [str(tmp_path / "2.csv"), str(tmp_path / "10.csv")]
    with open("10.csv", "rb") as stream:
        assert source_stamps(stream) is None
    monkeypatch.delattr(pa, "OSFile")
    assert source_stamps(".", format="csv") == source_stamps(["2.csv", "1*.csv"])
    assert [stamp.path for stamp in source_stamps(".", format="csv")] == expected
    assert source_stamps(TABLE) is None


@pytest.mark.one_backend
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_does_not_grow_with_the_source(tmp_path):
    """Each source decodes to 400 MB or more."""
    text = pa.array(["", "x" * 100_000])
    cells = pa.DictionaryArray.from_arrays(pa.array([0] * 100 + [1] * 4000, pa.int32()), text)
    pq.write_table(pa.table({"v": cells}), tmp_path / "late_text.parquet", store_schema=False)
    pq.write_table(pa.table({"v": pa.repeat(pa.scalar([0] * 1000), 1000)}), tmp_path / "lists.parquet")
    (tmp_path / "t.csv.gz").write_bytes(
        gzip.compress(b"v\n") + gzip.compress((b"x" * 999 + b"\n") * 4000) * 100
    )
    with pa.ipc.new_file(tmp_path / "one_batch.arrow", pa.schema({"v": pa.int64()})) as writer:
        writer.write_table(pa.table({"v": np.zeros(50_000_000, np.int64)}))
    output = run_code(
        """
        import pyarrow.compute as pc, pandas
        from fastframe.sources import Want, open_source

        def peak():
            return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) >> 10

        start = peak()
        for data, condition in [
            ("late_text.parquet", None),
            (["lists.parquet"] * 50, None),
            ("t.csv.gz", pc.field("v") != ""),
            ("one_batch.arrow", None),
        ]:
            sizes = [table.nbytes for table in open_source(data, filter=condition).scan({"v": Want.NATURAL})]
            print(sum(sizes) // 10**6, max(sizes) // 10**6, peak() - start)
        """,
        cwd=tmp_path,
        LOCAL_WORLD_SIZE=str(max(len(os.sched_getaffinity(0)) // 2, 1)),
        # This release's own allocator keeps more of what is freed.
        **({"ARROW_DEFAULT_MEMORY_POOL": "system"} if pa.__version__.startswith("21.") else {}),
    )
    (tmp_path / "one_batch.arrow").unlink()
    for total, largest, growth in (map(int, line.split()) for line in output.splitlines()):
        assert total >= 400 and largest <= 64 and growth < 300, output
