"""A place in a stream of tables."""

from __future__ import annotations

import pyarrow as pa

from fastframe.sources.pieces import Tables


class Cursor:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._rest: pa.Table | None = None
        self.position = 0

    def next(self, most_rows: int) -> pa.Table:
        table = next(self._tables) if self._rest is None else self._rest
        self._rest = table.slice(most_rows) if len(table) > most_rows else None
        self.position += min(len(table), most_rows)
        return table if self._rest is None else table.slice(0, most_rows)

    def take(self, rows: int) -> pa.Table:
        end, tables = self.position + rows, [self.next(rows)]
        while self.position < end:
            tables.append(self.next(end - self.position))
        return pa.concat_tables(tables)

    def finish(self) -> None:
        """Let the stream make the checks that it makes at its end."""
        next(self._tables, None)

    def close(self) -> None:
        self._rest = None
        self._tables.close()
