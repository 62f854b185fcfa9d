"""Several files as one table: columns matched by name, types promoted, partition columns added."""

from __future__ import annotations

import sys
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate

import pyarrow as pa

from fastframe.errors import DataError, Place
from fastframe.parallel import threaded_map
from fastframe.sources.base import Source, Want
from fastframe.sources.names import NameIndex, listing
from fastframe.sources.partitions import partition_values
from fastframe.sources.promote import candidates, cast_exactly, common_type, stored_type


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string())


class SeveralFiles(Source):
    def __init__(self, parts: Sequence[Source], partitions: Sequence[Mapping[str, str | None]]) -> None:
        self._parts = parts
        self._partitions = partitions
        self._starts = [0]
        self.typed = all(part.typed for part in parts)
        self._all_text = not any(part.typed for part in parts)
        self.names = []
        index = NameIndex()
        #: For each file, what it calls each column that it has.
        self._spellings = [self._match(part, index) for part in parts]
        self._keys = dict.fromkeys(key for partition in partitions for key in partition)
        self.names = list(dict.fromkeys([*self.names, *self._keys]))

    def _match(self, part: Source, index: NameIndex) -> dict[str, str]:
        own = set(part.names)
        spellings: dict[str, str] = {}
        new = []
        for name in part.names:
            matches = index.matches(name)
            known = matches[0] if len(matches) == 1 else None
            if known is None or (known != name and (known in own or known in spellings)):
                new.append(known := name)
            spellings[known] = name
        if self.names and len(new) == len(part.names):
            raise DataError(
                f"the columns are {listing(new)}, but earlier files have {listing(self.names)}",
                place=part.locate(None),
                remedy="Leave it out if it is another table. For CSV files with no header, pass names=",
            )
        for name in new:
            index.add(name)
        self.names += new
        return spellings

    def read(self, columns: Mapping[str, Want]) -> pa.Table:
        pieces: list[dict[str, pa.ChunkedArray]] = [{} for _ in self._parts]
        # A CSV file keeps every core busy by itself, but a small or narrow Parquet file does not.
        cells = sys.maxsize if self.typed else 0
        lengths = threaded_map(lambda at: self._read_part(at, columns, pieces[at]), range(len(pieces)), cells)
        self._starts = [0, *accumulate(lengths)]
        for name in columns.keys() & self._keys:
            want = Want.NATURAL if self.typed and columns[name] is Want.TEXT else columns[name]
            values = partition_values([partition.get(name) for partition in self._partitions], want)
            for piece, value, length in zip(pieces, values, lengths, strict=True):
                piece.setdefault(name, pa.chunked_array([pa.repeat(value, length)]))

        joined, as_text = {}, {}
        for name, want in columns.items():
            inferred = want is Want.NATURAL and self._all_text
            if inferred and len({_is_text(piece[name].type) for piece in pieces if name in piece}) > 1:
                as_text[name] = Want.TEXT
                continue
            try:
                joined[name] = self._join(name, pieces, lengths)
            except DataError:
                if not inferred:
                    raise
                as_text[name] = Want.TEXT
        if as_text:
            # As in one CSV file, cells that agree on no type are text, just as they were written.
            joined.update(zip(as_text, self.read(as_text).columns, strict=True))
        return pa.Table.from_arrays([joined[name] for name in columns], list(columns))

    def _read_part(self, at: int, columns: Mapping[str, Want], piece: dict[str, pa.ChunkedArray]) -> int:
        """Fill `piece` with the columns that this file has, and count its rows."""
        part, spellings = self._parts[at], self._spellings[at]
        present = [name for name in columns if name in spellings]
        table = part.read({spellings[name]: columns[name] for name in present} or {part.names[0]: Want.TEXT})
        piece.update(zip(present, table.columns, strict=False))
        return table.num_rows

    def _join(
        self, name: str, pieces: list[dict[str, pa.ChunkedArray]], lengths: list[int]
    ) -> pa.ChunkedArray:
        columns = [
            piece[name] if name in piece else pa.chunked_array([pa.nulls(length)])
            for piece, length in zip(pieces, lengths, strict=True)
        ]
        kind = pa.null()
        for at, column in enumerate(columns):
            try:
                kind = common_type(kind, stored_type(column))
            except pa.ArrowException:
                first = next(at for at, other in enumerate(columns) if stored_type(other) != pa.null())
                problem = f"the type is {column.type}, but {columns[first].type} in {self._file(first)}"
                raise self._conflict(problem, at, name) from None
        if kind == pa.null():
            kind = columns[0].type
        for target in candidates(kind):
            chunks = []
            try:
                for at, column in enumerate(columns):  # noqa: B007 (the error names the file)
                    chunks += cast_exactly(column, target, name)
            except pa.ArrowException as error:
                problem = f"other files make this column {target}, which cannot hold these values ({error})"
            else:
                return pa.chunked_array(chunks, target)
        raise self._conflict(problem, at, name)

    def _file(self, at: int) -> str | None:
        return self._parts[at].locate(None).file

    def _conflict(self, problem: str, at: int, name: str) -> DataError:
        remedy = "Give the column one type in all the files, or leave it out"
        return DataError(problem, place=Place(self._file(at)), column=name, remedy=remedy)

    def locate(self, row: int | None) -> Place:
        if row is None:
            more = len(self._parts) - 1
            return Place(f"{self._file(0)} and {more:,} more" if more else self._file(0))
        at = min(bisect_right(self._starts, row), len(self._parts)) - 1
        return self._parts[at].locate(row - self._starts[at])

    def describe(self) -> str:
        partitioned = f", partitioned by {listing(list(self._keys))}" if self._keys else ""
        return f"{len(self._parts):,} files{partitioned}, starting with {self._parts[0].describe()}"
