"""The kernel for plain numbers gives what pyarrow's parser gives, bit for bit, or declines.

FASTFRAME_FUZZ_BLOCKS and FASTFRAME_FUZZ_SEED make a longer campaign, or another one.
"""

import os
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastframe import DataError, kernels
from fastframe.kernels.contract import Status
from fastframe.sources import Want, open_source
from fastframe.sources.csv import blocks, parse

from .number_blocks import FLOAT, INT, KINDS, ODD_CELLS, random_block, read_both

pytestmark = pytest.mark.skipif(kernels.backend() != "native", reason="numba leaves every block to pyarrow")

BLOCKS = int(os.environ.get("FASTFRAME_FUZZ_BLOCKS", "900"))
SEED = int(os.environ.get("FASTFRAME_FUZZ_SEED", "0"))


def read_cell(cell, kind):
    """Alone, and among others at each place that the kernel treats differently."""
    found = set()
    for before, after in ((0, 0), (20, 40), (21, 40), (22, 40), (23, 40), (20, 14)):
        cells = read_both(b"1\n" * before + cell.encode() + b"\n" + b"1\n" * after, 1, {0: kind})
        found.add(repr(cells[0][before].as_py()) if cells else "declined")
    (one,) = found
    return one


def test_fuzzed_blocks_are_read_alike_or_declined():
    random = Random(SEED)
    taken = sum(read_both(*random_block(random)) is not None for _ in range(BLOCKS))
    assert BLOCKS / 4 < taken < BLOCKS


def test_sound_blocks_of_short_numbers_are_never_declined():
    random = Random(SEED)
    for _ in range(BLOCKS // 10):
        assert read_both(*random_block(random, short=True))


@given(st.integers(1 - 2**63, 2**63 - 1))
def test_integers_come_back(value):
    assert read_cell(str(value), INT) == str(value)


@given(
    st.integers(-(10**8), 10**8), st.integers(0, 10**20), st.integers(0, 20), st.none() | st.integers(-30, 30)
)
def test_floats_are_rounded_as_python_rounds_them(whole, fraction, places, power):
    cell = f"{whole}.{fraction:0{places}}" + ("" if power is None else f"e{power}")
    assert read_cell(cell, FLOAT) in (repr(float(cell)), "declined")


@pytest.mark.parametrize("kind", [INT, FLOAT])
def test_odd_cells_are_read_alike_or_declined(kind):
    results = {read_cell(cell, kind) for cell in ODD_CELLS if "\n" not in cell}
    assert "declined" in results
    assert len(results) > 3


@pytest.mark.parametrize(
    ("cell", "kind", "expected"),
    [
        ("-0", INT, "0"),
        ("-0", FLOAT, "-0.0"),
        ("-0.0", FLOAT, "-0.0"),
        ("", INT, "None"),
        ("NA", FLOAT, "None"),
        ("1.5\r", FLOAT, "1.5"),
        ("1.5E+3", FLOAT, "1500.0"),
        (str(2**63 - 1), INT, str(2**63 - 1)),
        *((cell, INT, "declined") for cell in (str(2**63), "007", "0x1F", "1.0", "1e3")),
        *((cell, FLOAT, "declined") for cell in ("01.5", "1e999", "word")),
    ],
)
def test_edges(cell, kind, expected):
    assert read_cell(cell, kind) == expected


@pytest.mark.parametrize("odd", [b"1\n", b"1,2,3\n", b"\n", b"1,a\rb\n", b'1,"a"\n', b"1\n2,3,4\n", b"1,2\r"])
def test_lines_of_another_shape_are_declined(odd):
    for before, after in ((0, 0), (0, 3000), (3000, 3000), (3000, 0)):
        assert read_both(b"10,2\n" * before + odd + b"10,2\n" * after, 2, {0: INT}) is None


def test_many_rows_and_many_columns():
    values = np.random.default_rng(0).integers(-(10**9), 10**9, 20_000)
    for width in (2, 5000):
        table = values.reshape(-1, width)
        data = "".join(",".join(map(str, row)) + "\n" for row in table.tolist()).encode()
        cells = read_both(data, width, {0: INT, width - 1: FLOAT})
        assert np.array_equal(np.column_stack(list(cells.values())), table[:, [0, -1]])


def test_any_bytes_and_shapes_stay_within_the_buffers():
    """Each array has an allocation of its own size, so that a sanitizer sees the first byte beyond it."""
    random, statuses = Random(SEED), set()
    for _ in range(BLOCKS // 3):
        data, width, types, sep, point = random_block(random)
        data = data[: random.choice([None, None, None, random.randrange(len(data))])]
        rows = max(data.count(b"\n") + random.choice([0, 0, 0, -1, 1]), 0)
        status = kernels.load().parse_numbers(
            np.frombuffer(data, np.uint8).copy(),
            width,
            ord(sep),
            ord(point),
            np.array([(at, KINDS.index(kind)) for at, kind in types.items()], np.int64),
            np.array([1], np.int64),
            np.empty(random.choice([0, 1, width, width + 1, 33, 100, 5000]), np.uint32),
            np.empty((len(types), rows), np.int64),
            np.empty((len(types), -(-rows // 8)), np.uint8),
            np.zeros(len(types), np.int64),
        )
        assert status == Status.DECLINED or rows <= data.count(b"\n")
        statuses.add(status)
    assert statuses == {Status.OK, Status.DECLINED}


def outcome(path, names, want, options):
    try:
        table = open_source(path, **options).read(dict.fromkeys(names, want))
    except DataError as error:
        return str(error)
    return table.schema, repr(table.to_pydict())


def test_files_give_the_same_tables_and_errors_without_the_kernel(tmp_path, monkeypatch):
    random, path, kinds = Random(SEED), tmp_path / "numbers.csv", set()
    for _ in range(BLOCKS // 20):
        data, width, types, sep, point = random_block(random)
        path.write_bytes(sep.join(f"c{at}" for at in range(width)).encode() + b"\n" + data)
        monkeypatch.setattr(blocks, "BLOCK_BYTES", len(data) // random.randint(1, 4) + 1)
        monkeypatch.setattr(blocks, "BYTES_PER_COLUMN", 0)
        options = {"sep": sep, "decimal": point, "header": 0}
        options["on_bad_lines"] = random.choice(["error", "skip"])
        arguments = path, [f"c{at}" for at in types], random.choice([Want.NATURAL, Want.NUMBERS]), options
        found = outcome(*arguments)
        with monkeypatch.context() as patch:
            patch.setattr(parse, "read_plain", lambda *_: None)
            assert outcome(*arguments) == found, data
        kinds.add(type(found))
    assert kinds == {str, tuple}
