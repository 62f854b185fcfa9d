import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from sources.reading import read_cells, read_table

from fastframe.sources.normalise import take

TEXT = ["a", None, "longer than twelve bytes", "a"]
LISTS = [[1], None, [], [2, 3]]
OVERLAPPING = pa.ListViewArray.from_arrays([2, 0, 1, 0], [1, 3, 0, 2], [7, 8, 9])


@pytest.mark.parametrize(
    ("array", "kind"),
    [
        (pa.array(TEXT, pa.string_view()), pa.large_string()),
        (pa.array(TEXT, pa.binary_view()), pa.large_binary()),
        (pa.array(LISTS, pa.large_list_view(pa.int8())), pa.large_list(pa.int8())),
        (OVERLAPPING, pa.large_list(pa.int64())),
        (pc.run_end_encode(pa.array([1, 1, None, 2])), pa.int64()),
        (pc.run_end_encode(pa.array(TEXT)), pa.large_string()),
        (pa.array([[t] for t in TEXT], pa.list_(pa.string_view())), pa.large_list(pa.large_string())),
        (pa.array([["a"], None, ["b"]], pa.list_(pa.string_view(), 1)), pa.list_(pa.large_string(), 1)),
        (
            pa.array([[{"a": "x"}], [None, {"a": "y"}]], pa.list_(pa.struct({"a": pa.string_view()}))),
            pa.large_list(pa.struct({"a": pa.large_string()})),
        ),
        (pa.array([1, 0, None], pa.int8()).cast(pa.bool8()), pa.bool_()),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_layouts_become_plain_ones(array, kind):
    for chunks in ([array], [array[1:], array[:0], array[:2]], []):
        column = pa.chunked_array(chunks, array.type)
        result = read_table({"c": column})["c"]
        assert result.type == kind
        assert result.to_pylist() == column.to_pylist()


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 2, 1, 3), (0, 3, 1, 2), (0, 2, 3, 1)])
def test_tensor_permutations(axes):
    stored = np.arange(72).reshape(3, 2, 3, 4)
    kind = pa.fixed_shape_tensor(pa.int64(), [2, 3, 4], permutation=[axis - 1 for axis in axes[1:]])
    rows = [*stored.reshape(3, -1).tolist(), None]
    array = pa.ExtensionArray.from_storage(kind, pa.array(rows, kind.storage_type))
    assert read_cells(array[1:])["0"] == [*stored.transpose(axes)[1:].tolist(), None]


def test_plain_layouts_are_untouched():
    pairs = pa.array([[("k", 1)]] * 4, pa.map_(pa.string(), pa.int8()))
    table = pa.table({"d": pa.array(TEXT).dictionary_encode(), "l": LISTS, "m": pairs})
    table = pa.concat_tables([table[1:], table])
    result = read_table(table)
    assert result.equals(table)
    assert [chunk.offset for chunk in result["l"].chunks] == [1, 0]


def test_a_null_parent_hides_its_children():
    struct = pa.StructArray.from_arrays([[1, 2, 3]], ["a"], mask=pa.array([False, True, False]))
    assert read_cells({"s": struct[1:]}) == {"s.a": [None, 3]}


def test_columns_past_32_bit_offsets():
    # Null values take no memory, so the lists can be long.
    chunk = pa.ListArray.from_arrays([0, 1, 2**30], pa.nulls(2**30))
    column = read_table({"c": pa.chunked_array([chunk] * 3)})["c"]
    assert pc.sum(pc.list_value_length(column)).as_py() == 3 * 2**30
    assert take(column, pa.array([4, 0])).to_pylist() == [[None], [None]]
