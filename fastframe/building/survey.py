"""Settles the forms of fields from a source that comes in pieces.

A form depends on all of a column: one gap makes integers floats, and one odd cell makes lists ragged. So a
piece's column is kept as evidence whenever it changes what is known, which can happen only a few times.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from fastframe.errors import DataError
from fastframe.fields.encoding import ColumnType, Encoding
from fastframe.fields.form import Columns
from fastframe.fields.kinds import value_kind
from fastframe.fields.resolve import selection, walk
from fastframe.fields.settle import Settler, can_vary, facts_of


def _types(columns: Mapping[str, pa.ChunkedArray]) -> dict[str, ColumnType]:
    return {name: ColumnType(str(column.type), value_kind(column.type)) for name, column in columns.items()}


class Survey:
    def __init__(self, trees: tuple[Any, Any], first: Columns) -> None:
        self._trees, self._evidence = trees, first
        #: The fields whose forms later rows could change.
        self.open_fields = [field for field in walk(trees) if can_vary(field, first)]
        self._facts: dict[int, Any] = {}
        #: Not fitted.
        self.encoding = self._settle()

    def _settle(self) -> Encoding:
        settler, (features, target) = Settler(self._evidence, self._trees), self._trees
        forms = settler.form(features), None if target is None else settler.label(target)
        return Encoding(*forms, _types(self._evidence.natural))

    def learn(self, columns: Columns) -> bool:
        """Whether the piece changed a form, so that the pieces before it were stored wrongly."""
        natural, is_new = dict(self._evidence.natural), False
        for at, field in enumerate(self.open_fields):
            name = selection(field)
            if name not in columns.natural:
                continue
            if at not in self._facts:
                self._facts[at] = facts_of(field, natural[name])
            column, known = columns.natural[name], self._facts[at]
            if facts_of(field, column) == known:
                continue
            both = pa.chunked_array([*natural[name].chunks, *column.chunks])
            try:
                self._facts[at] = facts_of(field, both)
            except DataError as error:
                error.move_to_row(max((error.row or 0) - len(natural[name]), 0))
                raise
            if self._facts[at] != known:
                natural[name], is_new = both, True
        if not is_new:
            return False
        self._evidence = Columns(self._evidence.rows, natural, self._evidence.numbers)
        before, self.encoding = self.encoding, self._settle()
        return not before.matches(self.encoding)
