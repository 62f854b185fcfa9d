"""The rows of a source for which an expression is true."""

from __future__ import annotations

import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastframe.errors import DataError, Place
from fastframe.sources.arrays import numpy_to_arrow
from fastframe.sources.base import Source, Want
from fastframe.sources.names import match_column

_ROW = "\0row"
_UNKNOWN_FIELD = re.compile(r"No match for FieldRef\.Name\((.*?)\) in ", re.DOTALL)


class Filtered(Source):
    def __init__(self, source: Source, expression: pc.Expression) -> None:
        if not isinstance(expression, pc.Expression):
            raise TypeError(
                "filter= takes a pyarrow.compute expression, such as pc.field('year') >= 2020, "
                f"not a {type(expression).__name__}"
            )
        self._source = source
        self._expression = expression
        self._rows = np.empty(0, np.int64)
        self.names, self.typed = source.names, source.typed
        self.positional, self.single_column = source.positional, source.single_column
        # pyarrow does not list an expression's fields, but it prints them. One too many does no harm.
        text = str(expression)
        used = (name for name in source.names if name in text)
        #: Each name in the expression, and the column that it means.
        self._fields = {name: name for name in used if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text)}

    def read(self, columns: Mapping[str, Want]) -> pa.Table:
        # One read where possible, since a lazy frame may order its rows differently each time.
        tested = dict.fromkeys(self._fields.values() or self.names[:1], Want.NATURAL)
        table = self._source.read({**tested, **columns})
        as_asked = all(columns.get(name, Want.NATURAL) is Want.NATURAL for name in tested)
        try:
            keep = self._evaluate(table if as_asked or self.typed else self._source.read(tested))
        except pa.ArrowException as error:
            unknown = _UNKNOWN_FIELD.match(str(error))
            if unknown is None or unknown[1] in self._fields:
                raise DataError(
                    f"the filter {self._expression} cannot be applied ({str(error).splitlines()[0]})",
                    place=self.locate(None),
                    remedy="Compare each column with a value of its own type, and name a struct's child as "
                    "pc.field('parent.child')",
                ) from error
            self._fields[unknown[1]] = match_column(self._source, unknown[1])
            return self.read(columns)
        self._rows = np.flatnonzero(keep)
        table = table.select(list(columns))
        return table if keep.all() else table.filter(numpy_to_arrow(keep))

    def _evaluate(self, table: pa.Table) -> np.ndarray:
        fields = {field: table[name] for field, name in self._fields.items()}
        numbered = pa.table({**fields, _ROW: numpy_to_arrow(np.arange(table.num_rows))})
        keep = np.zeros(table.num_rows, bool)
        keep[numbered.filter(self._expression)[_ROW].to_numpy()] = True
        return keep

    def locate(self, row: int | None) -> Place:
        return self._source.locate(None if row is None else int(self._rows[row]))

    def describe(self) -> str:
        return f"{self._source.describe()}, where {' '.join(str(self._expression).split())}"
