"""The type of one column of several files, learnt from their tables in order."""

from __future__ import annotations

import pyarrow as pa

from fastframe import compute as pc
from fastframe.errors import DataError, Place
from fastframe.sources.csv.cells import MISSING_MARKS
from fastframe.sources.promote import candidates, cast_exactly, common_type, stored_type

_NULL = pa.null()


class JoinedColumn:
    def __init__(self, name: str, inferred: bool) -> None:
        """As in one CSV file, `inferred` cells that agree on no type are text, just as they were written."""
        self.name, self._inferred = name, inferred
        self.as_text = False
        self._kind = self._first_type = _NULL
        self._first_values: tuple[pa.DataType, str | None] | None = None
        self._too_narrow: tuple[pa.DataType, ...] = ()
        self.type = _NULL

    @property
    def may_change(self) -> bool:
        """Whether a value that does not fit would change the type, and not be an error."""
        return not self.as_text and (self._inferred or len(candidates(self._kind)) > 1)

    def declare(self, kind: pa.DataType) -> None:
        """The type to fall back on if no file has a value."""
        if self._first_type == _NULL and self._kind == _NULL:
            self._first_type = self.type = kind

    def admit(self, column: pa.ChunkedArray, file: str | None) -> None:
        self.declare(column.type)
        kind = _NULL if self._only_marks(column) else stored_type(column)
        if kind == _NULL == self._kind and column.null_count < len(column):
            self.type = column.type
        if self.as_text or kind in (_NULL, self._kind):
            return
        self._first_values = self._first_values or (kind, file)
        try:
            self._kind = common_type(self._kind, kind)
        except pa.ArrowException:
            first_type, first_file = self._first_values
            self._give_up(f"the type is {kind}, but {first_type} in {first_file}", file)
        else:
            self._choose()

    def _only_marks(self, column: pa.ChunkedArray) -> bool:
        """A file with nothing but `NA` reads as text, but beside numbers those cells are missing."""
        if not self._inferred or column.type != pa.string():
            return False
        marks = pa.array([*MISSING_MARKS, None], pa.string())
        return all(pc.all(pc.is_in(cells, marks)).as_py() for cells in (column[:16], column))

    def _choose(self) -> bool:
        remaining = [kind for kind in candidates(self._kind) if kind not in self._too_narrow]
        self.type = remaining[0] if remaining else self.type
        return bool(remaining)

    def cast(self, column: pa.ChunkedArray, file: str | None) -> list[pa.Array] | None:
        """The chunks in the present type. `None` if they do not fit, and the type has changed for that."""
        try:
            return self._fit(column)
        except pa.ArrowException as error:
            self._too_narrow += (self.type,)
            if not self._choose():
                self._give_up(_cannot_hold(self.type, error), file)
            return None

    def cast_or_raise(self, column: pa.ChunkedArray, file: str | None) -> pa.ChunkedArray:
        """For a type that is final."""
        try:
            return pa.chunked_array(self._fit(column), self.type)
        except pa.ArrowException as error:
            raise _conflict(_cannot_hold(self.type, error), file, self.name) from None

    def _fit(self, column: pa.ChunkedArray) -> list[pa.Array]:
        if column.type != self.type and self._only_marks(column):
            return [pa.nulls(len(column), self.type)]
        return cast_exactly(column, self.type, self.name)

    def join(self, columns: list[pa.ChunkedArray], files: list[str | None]) -> pa.ChunkedArray | None:
        """Each file's whole column, as one. `None` if they must be read again as text."""
        for column, file in zip(columns, files, strict=True):
            self.admit(column, file)
        while not self.as_text:
            chunks = []
            for column, file in zip(columns, files, strict=True):
                if (cast := self.cast(column, file)) is None:
                    break
                chunks += cast
            else:
                return pa.chunked_array(chunks, self.type)
        return None

    def _give_up(self, problem: str, file: str | None) -> None:
        if not self._inferred:
            raise _conflict(problem, file, self.name) from None
        self.as_text, self.type = True, pa.string()


def _cannot_hold(kind: pa.DataType, error: Exception) -> str:
    return f"other files make this column {kind}, which cannot hold these values ({error})"


def _conflict(problem: str, file: str | None, name: str) -> DataError:
    remedy = "Give the column one type in all the files, or leave it out"
    return DataError(problem, place=Place(file), column=name, remedy=remedy)
