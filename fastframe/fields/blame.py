"""Adds the column and the row to an error raised where only a value's position is known."""

from __future__ import annotations

from collections.abc import Callable

from fastframe.errors import DataError


class Blame:
    """`row_of` turns a position, as the code inside counts them, into one as the code outside does."""

    def __init__(self, column: str | None, row_of: Callable[[int], int] | None = None) -> None:
        self._column, self._row_of = column, row_of

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, DataError):
            if error.column is None:
                error.column = self._column
            if self._row_of is not None and error.row is not None:
                error.move_to_row(self._row_of(error.row))
