"""The columns of a JSON Lines file, and any block of it in the types of the whole."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from fastframe.errors import DataError
from fastframe.sources.base import Want
from fastframe.sources.cells import cells_to_arrow
from fastframe.sources.jsonl.parse import parser_type
from fastframe.sources.jsonl.shape import Shape
from fastframe.sources.leaves import Leaf, descend, make_leaf
from fastframe.sources.rows import Rows
from fastframe.sources.values import leaf_keys

#: In one table. Rows that each have a few of many keys are far larger as columns than as text.
MOST_CELLS = 4 << 20


class Layout:
    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self._keys = list(shape.fields or ())
        self._examples = shape.examples()
        self.leaves = [
            make_leaf(key, position, keys)
            for position, key in enumerate(self._keys)
            for keys in leaf_keys(self._cells(key))
        ]
        self._types: dict[Leaf, pa.DataType] = {}

    def _cells(self, key: str) -> list[Any]:
        return [example[key] for example in self._examples]

    def _keys_of(self, leaves: list[Leaf]) -> list[str]:
        return list(dict.fromkeys(self._keys[leaf.position] for leaf in leaves))

    def types(self, leaves: list[Leaf]) -> list[pa.DataType]:
        if unknown := [leaf for leaf in leaves if leaf not in self._types]:
            self.from_python([], unknown)
        return [self._types[leaf] for leaf in leaves]

    def parser_schema(self, leaves: list[Leaf]) -> pa.Schema | None:
        """For the keys that hold these leaves. `None` if only Python can read them."""
        try:
            keys = self._keys_of(leaves)
            fields = [(key, parser_type(cells_to_arrow(self._cells(key), key).type)) for key in keys]
            return pa.schema(fields) if fields else None
        except ValueError:
            return None

    def from_python(self, rows: list[dict[str, Any]], leaves: list[Leaf]) -> pa.Table:
        """Among the examples, the rows get the types and values that they would among all the others."""
        keys, skipped = self._keys_of(leaves), len(self._examples)
        source = Rows(self._examples + rows, keys, keys, "")
        try:
            table = source.read({leaf.name: Want.NATURAL for leaf in leaves})
        except DataError as error:
            if error.row is not None:
                error.move_to_row(error.row - skipped)
            raise
        self._types.update(zip(leaves, table.schema.types, strict=True))
        return table.slice(skipped)

    def from_arrow(self, rows: pa.StructArray, leaves: list[Leaf]) -> pa.Table:
        children, columns = dict(zip(rows.type.names, rows.flatten(), strict=True)), []
        for leaf, kind in zip(leaves, self.types(leaves), strict=True):
            column = descend(children[self._keys[leaf.position]], leaf.keys)
            columns.append(column if column.type == kind else column.cast(kind))
        return pa.Table.from_arrays(columns, [leaf.name for leaf in leaves])
