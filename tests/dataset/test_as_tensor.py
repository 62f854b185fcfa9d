import gc
import io
from math import nan

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given
from hypothesis.extra import numpy as hnp
from support import assert_same
from torch import tensor

import fastframe as ff

DTYPES = hnp.integer_dtypes(endianness="=") | hnp.unsigned_integer_dtypes(endianness="=")
DTYPES |= hnp.floating_dtypes(endianness="=") | hnp.boolean_dtypes()


def csv(text):
    return io.BytesIO(text.encode())


def doubles(values):
    return tensor(values, dtype=torch.float64)


@given(hnp.arrays(DTYPES, hnp.array_shapes(max_dims=4)))
def test_an_array_keeps_its_type_shape_and_values(array):
    for layout in (array, array.T, array[::-1], array[::2]):
        for copy in (None, True):
            assert_same(ff.as_tensor(layout, copy=copy), torch.from_numpy(layout.copy()))


@pytest.mark.parametrize(
    "columns, expected",
    [
        (None, [[1, 3], [2, 4]]),
        (..., [[1, 3], [2, 4]]),
        ("b", [3, 4]),
        (["b"], [[3], [4]]),
        ((" B", "a"), [[3, 1], [4, 2]]),
        (pd.Index(["b", "b"]), [[3, 3], [4, 4]]),
    ],
)
@pytest.mark.parametrize("table", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_columns_choose_the_shape(table, columns, expected):
    assert_same(ff.as_tensor(table({"a": [1, 2], "b": [3, 4]}), columns), tensor(expected))


@pytest.mark.parametrize(
    "source, expected",
    [
        ({"a": np.uint8([200]), "b": np.int8([-1])}, tensor([[200, -1]], dtype=torch.int16)),
        ({"a": [True], "b": np.int32([5])}, tensor([[1, 5]], dtype=torch.int32)),
        ({"a": np.float32([0.5]), "b": [2]}, tensor([[0.5, 2]])),
        ({"a": np.float16([0.5]), "b": [4097]}, tensor([[0.5, 4097]])),
        ({"a": np.float32([0.5]), "b": [2**24 + 1]}, doubles([[0.5, 2**24 + 1]])),
        ({"a": [2**63 + 7], "b": [1]}, tensor([[2**63 + 7, 1]], dtype=torch.uint64)),
        ({"a": np.float32([[1, 2]]), "b": [3]}, tensor([[1.0, 2, 3]])),
        (pd.Series([1, None], dtype="Int8"), doubles([1, nan])),
        (pd.Series([5, 7, 5], dtype="category"), tensor([5, 7, 5])),
        (pa.chunked_array([[1], [], [2, 3]], pa.int64()), tensor([1, 2, 3])),
        ([[1, 2], [3, 4]], tensor([[1, 2], [3, 4]])),
    ],
)
def test_mixed_columns_promote_without_changing_a_value(source, expected):
    assert_same(ff.as_tensor(source), expected)


@pytest.mark.parametrize(
    "text, expected",
    [
        ("a,b\n1,007\n3,9007199254740993\n", tensor([[1, 7], [3, 2**53 + 1]])),
        ("a,b\n1,2\n3,0.5\n", tensor([[1, 2], [3, 0.5]])),
        ("a,b\n1,\n3,4\n", tensor([[1, nan], [3, 4]])),
        ("a\n5\n9223372036854775815\n", tensor([[5], [2**63 + 7]], dtype=torch.uint64)),
    ],
)
def test_a_csv_gives_integers_or_float32(text, expected):
    assert_same(ff.as_tensor(csv(text)), expected)


def test_a_csv_warns_when_float32_rounds_an_integer():
    text = "id,x\n16777217,0.5\n"
    with pytest.warns(UserWarning, match="rounds the integers in 'id'") as caught:
        ff.as_tensor(csv(text))
    assert caught[0].filename == __file__
    assert_same(ff.as_tensor(csv(text), dtype=torch.float64), doubles([[16777217, 0.5]]))


def test_a_large_table_matches_numpy():
    frame = pd.DataFrame({name: np.random.default_rng(name).random(400_000) for name in range(5)})
    assert_same(ff.as_tensor(frame, dtype=torch.float32), tensor(frame.to_numpy("float32")))


def test_dtype_and_device():
    assert_same(ff.as_tensor([1.0, 2.0], dtype=torch.int8), tensor([1, 2], dtype=torch.int8))
    assert_same(ff.as_tensor([1.5], dtype=torch.bfloat16), tensor([1.5], dtype=torch.bfloat16))
    assert ff.as_tensor({"a": [[1], [2, 3]]}, "a", device="meta").values.is_meta


@pytest.mark.parametrize(
    "source, options, error, message",
    [
        ({"a": [1], "t": ["x"]}, {}, ff.DataError, "column 't', value 'x'.*columns="),
        (csv("a,t\n1,2\n3,x\n"), {}, ff.DataError, "line 3, column 't', value 'x'"),
        ({"a": [1, 2], "l": [[1], [2, 3]]}, {}, ff.DataError, "column 'l'.*Ragged"),
        ({"a": [1]}, {"columns": "b"}, ff.DataError, "column 'b'.*no such column"),
        ({"a": [1]}, {"columns": []}, ff.DataError, "no columns"),
        ({"a": [1]}, {"columns": torch.float32}, TypeError, "columns must be"),
        ({"a": [1]}, {"dtype": np.float32}, TypeError, "dtype must be"),
        ({"a": np.ones(0)}, {}, ff.DataError, "no rows"),
        ("absent.csv", {}, FileNotFoundError, "absent.csv"),
        ([1, 300], {"dtype": torch.uint8}, ff.DataError, "row 1.*does not fit in uint8"),
        ([1, 2.5], {"dtype": torch.int64}, ff.DataError, "row 1.*drop the fraction"),
        ([1, None], {"dtype": torch.int64}, ff.DataError, "row 1.*missing"),
        ([1, 1e200], {"dtype": torch.float32}, ff.DataError, "row 1.*infinite"),
        ([2**60 + 1, None], {}, ff.DataError, "would round"),
        ({"a": [2**63], "b": [-1]}, {}, ff.DataError, "does not fit"),
    ],
)
def test_bad_input(source, options, error, message):
    with pytest.raises(error, match=message):
        ff.as_tensor(source, **options)


def lists(values, offsets):
    return pa.ListArray.from_arrays(offsets, values)


#: From twelve values: a source over their memory, and the position of its first value.
SHARED = {
    "numpy": lambda values: (values, 0),
    "numpy slice": lambda values: (values[3::2], 3),
    "numpy transposed": lambda values: (values.reshape(3, 4).T[1:], 1),
    "tensor": lambda values: (torch.from_numpy(values)[2:], 2),
    "series": lambda values: (pd.Series(values, copy=False).iloc[4:], 4),
    "frame": lambda values: (pd.DataFrame(values.reshape(4, 3), copy=False).iloc[1:], 3),
    "arrow": lambda values: (pa.array(values)[5:], 5),
    "arrow table": lambda values: (pa.table({"a": values}).slice(2), 2),
    "polars": lambda values: (pl.from_arrow(pa.array(values), rechunk=False)[1:], 1),
    "fixed lists": lambda values: (pa.FixedSizeListArray.from_arrays(pa.array(values), 3)[2:], 6),
    "even lists": lambda values: (lists(values, [0, 4, 8, 12])[1:], 4),
    "uneven lists": lambda values: (lists(values, [0, 1, 3, 12])[1:], 1),
    "tensor type": lambda values: (
        pa.FixedShapeTensorArray.from_numpy_ndarray(values.reshape(3, 2, 2))[1:],
        4,
    ),
}


def values_of(result):
    return result.values if isinstance(result, ff.Ragged) else result


@pytest.mark.parametrize("name", SHARED)
def test_memory_is_shared_unless_a_copy_is_asked_for(name):
    values = np.arange(12.0)
    source, first = SHARED[name](values)
    copied = ff.as_tensor(source, copy=True)
    assert not np.shares_memory(values_of(copied).numpy(), values)
    for copy in (None, False):
        shared = ff.as_tensor(source, copy=copy)
        assert values_of(shared).data_ptr() == values[first:].ctypes.data
        assert_same(shared, copied)


@pytest.mark.parametrize("name", SHARED)
def test_the_tensor_outlives_its_source(name):
    source, _ = SHARED[name](np.arange(12.0))
    shared, expected = ff.as_tensor(source, copy=False), ff.as_tensor(source, copy=True)
    del source
    # These would take over the memory, had it been freed.
    others = [np.full(12, -1.0) for _ in range(100)]
    assert_same(shared, expected)
    assert not any(np.shares_memory(values_of(shared).numpy(), other) for other in others)


def test_arrow_memory_is_held_for_as_long_as_the_tensor_and_no_longer():
    gc.collect()
    before = pa.total_allocated_bytes()
    result = ff.as_tensor(pc.add(pa.array(np.arange(100_000)), 1)[10:], copy=False)
    assert pa.total_allocated_bytes() - before >= 800_000
    assert_same(result, torch.arange(11, 100_001))
    del result
    assert pa.total_allocated_bytes() <= before


@pytest.mark.parametrize(
    "source, options, reason",
    [
        (np.arange(3), {"dtype": torch.float32}, "holds int64"),
        (np.arange(3), {"device": "meta"}, "not on meta"),
        (np.broadcast_to(1.0, 3), {}, "one value stands for many"),
        (np.lib.stride_tricks.sliding_window_view(np.arange(4), 2), {}, "one value stands for many"),
        (np.arange(3)[::-1], {}, "rearranged"),
        (np.arange(3, dtype=">i4"), {}, "converted"),
        ([1, 2], {}, "converted"),
        (torch.ones(2, dtype=torch.bfloat16), {}, "converted"),
        ({"a": np.arange(3)}, {"filter": pc.field("a") != 1}, "computed"),
        (pa.array([1, None]), {}, "gaps"),
        (pa.chunked_array([[1], [2]]), {}, "several chunks"),
        (pa.array([True]), {}, "no tensor layout"),
        (pa.table({"a": [1], "b": [2]}), {}, "lie apart"),
        (pa.array([[[1], [2]], [[3, 4], [5, 6]]]), {}, "not their first"),
        (csv("a\n1\n"), {}, "a file"),
    ],
)
def test_copy_false_says_why_it_cannot_share(source, options, reason):
    with pytest.raises(ff.DataError, match=f"cannot be shared: .*{reason}"):
        ff.as_tensor(source, copy=False, **options)


def write_arrow(path):
    table = pa.table({"a": np.arange(2000.0)})
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table)
    return path


def mapped_numpy(path, mode):
    np.arange(2000.0).tofile(path)
    return np.memmap(path, np.float64, mode)


MAPPED = {
    "arrow path": write_arrow,
    "parquet path": lambda path: pq.write_table(pa.table({"a": np.arange(2000.0)}), path) or path,
    "arrow map": lambda path: pa.ipc.open_file(pa.memory_map(str(write_arrow(path)))).read_all(),
    "writable arrow map": lambda path: pa.ipc.open_file(
        pa.memory_map(str(write_arrow(path)), "r+")
    ).read_all(),
    "numpy map": lambda path: mapped_numpy(path, "r"),
    "writable numpy map": lambda path: mapped_numpy(path, "r+"),
    "arrow over a numpy map": lambda path: pa.array(mapped_numpy(path, "r+")),
    "frame over a numpy map": lambda path: pd.DataFrame(mapped_numpy(path, "r+").reshape(-1, 2), copy=False),
}


@pytest.mark.parametrize("name", MAPPED)
def test_a_write_never_crashes_or_alters_a_file(name, tmp_path):
    path = tmp_path / "data"
    source = MAPPED[name](path)
    content = path.read_bytes()
    assert ff.as_tensor(source).mul_(2).sum() == 2000 * 1999
    assert path.read_bytes() == content
    with pytest.raises(ff.DataError, match="alter"):
        ff.as_tensor(source, copy=False)


def test_a_system_that_does_not_show_its_pages_shares_only_numpys_own_memory(monkeypatch, tmp_path):
    monkeypatch.setattr("fastframe.writability._MAPS", str(tmp_path / "absent"))
    values = np.arange(4)
    assert ff.as_tensor(values[1:], copy=False).data_ptr() == values[1:].ctypes.data
    for source in (pa.array([1, 2]), mapped_numpy(tmp_path / "data", "r+")):
        with pytest.raises(ff.DataError, match="not known to be private"):
            ff.as_tensor(source, copy=False)


def test_a_private_map_is_shared(tmp_path):
    source = mapped_numpy(tmp_path / "data", "c")
    assert ff.as_tensor(source, copy=False).zero_().data_ptr() == source.ctypes.data
    assert np.fromfile(tmp_path / "data")[1] == 1


@pytest.mark.skipif(pd.__version__.startswith("2."), reason="pandas copies on write from version 3")
def test_a_later_edit_to_a_frame_does_not_reach_the_tensor():
    frame = pd.DataFrame({"a": [1.0, 2.0]})
    result = ff.as_tensor(frame, "a")
    frame.loc[0, "a"] = 9.0
    assert result.tolist() == [1, 2]
