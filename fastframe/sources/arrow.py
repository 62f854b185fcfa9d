"""Tables that are Arrow already: pyarrow objects, PyCapsule exporters and Hugging Face datasets."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from fastframe.errors import DataError
from fastframe.sources.base import Source
from fastframe.sources.columns import open_one_column
from fastframe.sources.leaves import Leaf, LeafSource, descend, leaf_table, schema_leaves
from fastframe.sources.normalise import Column, normalise, take


class ArrowTable(LeafSource):
    """A table, or the given `rows` of it."""

    def __init__(self, table: pa.Table, description: str, rows: Column | None = None) -> None:
        super().__init__(schema_leaves(table.schema), description)
        self._whole = table
        self._rows = rows

    def _table(self, leaves: list[Leaf]) -> pa.Table:
        columns = (descend(self._whole.column(leaf.position), leaf.keys) for leaf in leaves)
        if self._rows is not None:
            columns = (take(normalise(column), self._rows) for column in columns)
        return leaf_table(columns, leaves)


def open_arrow(data: Any) -> Source:
    """A stream is drained here, because it may not be possible to read it twice."""
    description = f"Arrow data from a {type(data).__name__}"
    if isinstance(data, (pa.Table, pa.RecordBatch)):
        return ArrowTable(pa.table(data) if isinstance(data, pa.RecordBatch) else data, description)
    if isinstance(data, pa.RecordBatchReader):
        return ArrowTable(data.read_all(), description)
    if not isinstance(data, (pa.Array, pa.ChunkedArray)):
        data = pa.chunked_array(data) if hasattr(data, "__arrow_c_stream__") else pa.array(data)
    if not isinstance(data.type, pa.StructType):
        return open_one_column(data, description=description)
    return ArrowTable(pa.Table.from_arrays(data.flatten(), [field.name for field in data.type]), description)


def open_hugging_face(dataset: Any) -> Source:
    if dataset.format["type"] == "custom":
        raise DataError(
            "this Hugging Face dataset has a transform, which reading its columns would skip",
            remedy="Apply it with map(), or remove it with with_format(None) and pass transform=",
        )
    table = dataset.data.table
    if not dataset.format["output_all_columns"]:
        table = table.select(dataset.format["columns"])
    # select() and shuffle() leave the table as it is, and record the rows here.
    rows = None if dataset._indices is None else dataset._indices.column(0)
    return ArrowTable(table, "Hugging Face dataset", rows)
