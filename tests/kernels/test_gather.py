"""The kernels that move values, on the backend in use, against the reference."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastframe import kernels
from fastframe.kernels.contract import Op, Status

from . import reference

# Bytes that no kernel should touch, on every side of an output.
GUARD = 0xA5
SEEDS = st.integers(0, 2**32).map(np.random.default_rng)
# Around each size at which the kernels switch to wider chunks.
COUNTS = st.one_of(st.integers(1, 9), st.sampled_from([15, 16, 17, 31, 32, 33, 70]))
WILD = st.sampled_from([-(2**63), -(2**31), -1, 0, 1, 13, 1000, 2**31, 2**61, 2**63 - 1])


def words(values):
    return np.array(values, np.int64)


def noise(rng, *shape):
    return rng.integers(0, 256, shape, np.uint8)


def rows_of(array):
    return [bytearray(row.tobytes()) for row in array]


class Output:
    """A matrix of bytes amid guards, with the reference's copy of it."""

    def __init__(self, rows, width, margin=0):
        self._memory = np.full((rows + 2, width + 2 * margin), GUARD, np.uint8)
        self._inside = slice(1, rows + 1), slice(margin, margin + width)
        self.array = self._memory[self._inside]
        self.expected = rows_of(self.array)

    def verify(self, status=Status.OK):
        if status == Status.OK:
            assert rows_of(self.array) == self.expected
        outside = self._memory.copy()
        outside[self._inside] = GUARD
        assert (outside == GUARD).all()


def lane(rng, op, rows, count):
    """Stored values for an operation, as bytes."""
    if op not in reference.SCALINGS:
        return noise(rng, rows, count * reference.read_size(op))
    floats = rng.normal(size=(rows, count)) * 10.0 ** rng.integers(-36, 37, (rows, count))
    special = rng.choice([np.nan, np.inf, -np.inf, -0.0], floats.shape)
    floats = np.where(rng.random(floats.shape) < 0.2, special, floats)
    return floats.astype(reference.FORMATS[op][0]).view(np.uint8)


@st.composite
def unpackings(draw):
    rng, size = draw(SEEDS), draw(st.integers(1, 20))
    out_widths = [0] * draw(st.integers(1, 3))
    # An odd start leaves every value unaligned.
    lanes, moves, table = [noise(rng, size, draw(st.integers(0, 3)))], [], []
    for op in draw(st.lists(st.sampled_from(Op), min_size=1, max_size=5)):
        count, out = draw(COUNTS), draw(st.integers(0, len(out_widths) - 1))
        source, target = sum(one.shape[1] for one in lanes), out_widths[out]
        if op in reference.REMAPS:
            lanes.append(noise(rng, size, count) % 5)
            moves.append([Op.U8_TO_32 if op is Op.REMAP_32 else Op.U8_TO_64, source, count, out, target, 0])
            pairs = [word for _ in range(count) for word in (len(table) + int(rng.integers(4)), 5)]
            table += rng.integers(-(2**31), 2**31, 8).tolist()
            constants = pairs
        else:
            lanes.append(lane(rng, op, size, count))
            constants = (rng.normal(size=count * reference.table_words(op)) * 1e3).view(np.int64).tolist()
        moves.append([op, source, count, out, target, len(table)])
        table += constants
        out_widths[out] += count * reference.write_size(op) + draw(st.integers(0, 2))
    rows = rng.integers(0, size, draw(st.integers(0, 40))).tolist()
    return np.hstack(lanes), rows, moves, table, out_widths


def check_unpack(records, rows, moves, table, out_widths):
    outs = [Output(len(rows), width, margin=3) for width in out_widths]
    job = kernels.load().Job()
    job.unpack(records, words(rows), words(moves), words(table), [out.array for out in outs])
    expected = reference.unpack(
        rows_of(records), records.shape[1], rows, moves, table, [out.expected for out in outs], out_widths
    )
    assert job.run() == expected
    for out in outs:
        out.verify(expected)
    return expected


@settings(max_examples=150)
@given(unpackings())
def test_unpack(case):
    assert check_unpack(*case) == Status.OK


@given(unpackings(), st.sampled_from([-(2**63), -1, 20, 2**32, 2**63 - 1]), st.integers(0, 40))
def test_unpack_refuses_a_row_out_of_range(case, row, position):
    case[1].insert(position, row)
    assert check_unpack(*case) == Status.BAD_ROW


@pytest.mark.parametrize("word", range(6))
@pytest.mark.parametrize("value", [-(2**63), -1, 5000, 2**61, 2**63 - 1])
@pytest.mark.parametrize("op", [Op.COPY, Op.I32_TO_64, Op.SCALE_64_TO_64, Op.REMAP_64])
def test_unpack_refuses_a_move_out_of_range(op, word, value):
    move = [op, 0, 2, 0, 0, 0]
    move[word] = value
    assert check_unpack(np.zeros((1, 16), np.uint8), [0], [move], [0] * 6, [16]) == Status.BAD_MOVE


@pytest.mark.parametrize("op", reference.REMAPS)
@given(code=st.sampled_from([-1, 0, 1, 2, 2**31 - 1]), base=st.just(2) | WILD, size=st.just(2) | WILD)
def test_remap_checks_codes_and_tables(op, code, base, size):
    records = np.array([[code]], reference.FORMATS[op][0]).view(np.uint8)
    width = records.shape[1]
    check_unpack(
        records, [0], [[Op.COPY, 0, width, 0, 0, 0], [op, 0, 1, 0, 0, 0]], [base, size, 7, 8], [width]
    )


@st.composite
def copyings(draw):
    rng, op = draw(SEEDS), draw(st.sampled_from(reference.WIDENINGS))
    size, elements = draw(st.integers(0, 80)), draw(st.integers(0, 3))
    spans, filled = [], 0
    for _ in range(draw(st.integers(0, 12))):
        start = int(rng.integers(size + 1))
        count, target = int(rng.integers(size - start + 1)), filled + int(rng.choice([0, 0, 1, 9]))
        spans.append([start, count, target])
        filled = target + count
    unit = draw(st.sampled_from([1, 2, 4, 8])) if op is Op.COPY else 1
    element = rng.bytes(unit * reference.write_size(op))
    values = noise(rng, size, elements * unit * reference.read_size(op))
    return values, spans, op, element, Output(filled + draw(st.integers(0, 3)), elements * len(element))


def check_copy_spans(values, spans, op, element, out):
    job = kernels.load().Job()
    fill = int.from_bytes(element * (8 // len(element)), "little")
    job.copy_spans(values, *words(spans).reshape(-1, 3).T.copy(), op, fill, out.array)
    expected = reference.copy_spans(rows_of(values), spans, op, element, out.expected)
    assert job.run() == expected
    out.verify(expected)
    return expected


@settings(max_examples=150)
@given(copyings())
def test_copy_spans(case):
    assert check_copy_spans(*case) == Status.OK


@settings(max_examples=150)
@given(copyings().filter(lambda case: case[1]), st.integers(0, 11), st.integers(0, 2), WILD)
def test_copy_spans_checks_every_span(case, span, word, value):
    spans = case[1]
    spans[span % len(spans)][word] = value
    check_copy_spans(*case)


@pytest.mark.parametrize("op", [-1, Op.U8_TO_64, Op.U16_TO_32, Op.SCALE_32_TO_32, 99])
def test_copy_spans_refuses_an_operation_that_does_not_fit_the_widths(op):
    job = kernels.load().Job()
    job.copy_spans(np.zeros(2, np.uint8), words([0]), words([2]), words([0]), op, 0, np.zeros(2, np.int32))
    assert job.run() == Status.BAD_MOVE


@given(SEEDS, st.sampled_from([0, 1, 63, 64, 65, 130]), st.lists(COUNTS | st.just(0), max_size=6), st.data())
def test_interleave(rng, rows, widths, data):
    steps = [data.draw(st.sampled_from([1, 2, -1])) for _ in widths]
    columns = [noise(rng, rows * abs(step), width)[::step] for width, step in zip(widths, steps, strict=True)]
    out = Output(rows, sum(widths) + data.draw(st.integers(0, 3)), margin=1)
    kernels.load().interleave(columns, out.array)
    reference.interleave([rows_of(column) for column in columns], out.expected)
    out.verify()


@pytest.mark.parametrize("rows", [63, 64, 200])
def test_interleave_of_many_words(rows):
    rng = np.random.default_rng(0)
    columns = [
        rng.integers(0, 256, (rows, width), np.uint8) for width in [1, *[4] * 9, 8, *[4] * 4, *[8] * 3]
    ]
    out = np.empty((rows, 85), np.uint8)
    kernels.load().interleave(columns, out)
    assert (out == np.hstack(columns)).all()


@pytest.mark.parametrize(
    "column, out",
    [
        (np.zeros((3, 2)), np.zeros((4, 2))),
        (np.zeros((4, 3)), np.zeros((4, 2))),
        (np.zeros((4, 4))[:, ::2], np.zeros((4, 2))),
        (np.zeros((4, 2)), np.frombuffer(bytes(64)).reshape(4, 2)),
    ],
    ids=["short", "wide", "strided cells", "read-only"],
)
def test_interleave_refuses_buffers_that_do_not_fit(column, out):
    with pytest.raises(ValueError):
        kernels.load().interleave([column], out)


@pytest.mark.parametrize("threads", [1, 3])
def test_a_pool_runs_each_job_and_reports_its_status(threads):
    values, outs = np.arange(50_000), np.zeros((20, 1000), np.int64)
    starts = [-1 if i == 7 else 2000 * i for i in range(len(outs))]
    pool, jobs = kernels.load().Pool(threads), []
    for start, out in zip(starts, outs, strict=True):
        jobs.append(kernels.load().Job())
        jobs[-1].copy_spans(values, words([start]), words([1000]), words([0]), Op.COPY, 0, out)
        pool.submit(jobs[-1])
    statuses = [pool.wait(job) for job in jobs]
    pool.close()
    assert statuses == [Status.BAD_SPAN if start < 0 else Status.OK for start in starts]
    assert outs.tolist() == [
        [0] * 1000 if start < 0 else list(range(start, start + 1000)) for start in starts
    ]
