"""Several files as one table: columns matched by name, types promoted, partition columns added."""

from __future__ import annotations

import copy
import sys
from bisect import bisect_right
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, islice

import pyarrow as pa

from fastframe.errors import DataError, Place
from fastframe.parallel import threaded_map
from fastframe.sources.ahead import chain_ahead
from fastframe.sources.base import Retyped, Source, Want, drain
from fastframe.sources.bounds import Bounds
from fastframe.sources.joining import JoinedColumn
from fastframe.sources.names import NameIndex, listing
from fastframe.sources.partitions import partition_values
from fastframe.sources.pieces import Tables
from fastframe.sources.remote.service import concurrently
from fastframe.sources.sections import Section


@dataclass(frozen=True)
class _Share:
    """What one file gives of some columns."""

    file: str | None
    #: What to read, under the file's own names. It has one column at least, so that rows are counted.
    asked: dict[str, Want]
    #: For each column: its position among those read, or its value in every row.
    origins: list[int | pa.Scalar]

    def column(self, table: pa.Table, index: int) -> pa.ChunkedArray:
        origin = self.origins[index]
        return (
            table.column(origin)
            if isinstance(origin, int)
            else pa.chunked_array([pa.repeat(origin, len(table))])
        )

    def columns(self, table: pa.Table) -> list[pa.ChunkedArray]:
        return [self.column(table, index) for index in range(len(self.origins))]

    def fitted(self, tables: Iterable[pa.Table], joined: list[JoinedColumn], schema: pa.Schema) -> Tables:
        for table in tables:
            if table.schema == schema and all(type(origin) is int for origin in self.origins):
                yield table
                continue
            pairs = zip(joined, self.columns(table), strict=True)
            columns = [one.cast_or_raise(column, self.file) for one, column in pairs]
            yield pa.Table.from_arrays(columns, schema.names)

    def read_section(
        self, section: Section, joined: list[JoinedColumn], schema: pa.Schema, most_bytes: int
    ) -> Tables:
        return self.fitted(section.tables(most_bytes), joined, schema)


class SeveralFiles(Source):
    def __init__(
        self, parts: Sequence[Source], partitions: Sequence[Mapping[str, str | None]], at_once: int = 1
    ) -> None:
        self._parts = parts
        #: Above 1 for small remote objects, where the wait for each is what takes the time.
        self._at_once = at_once
        self._partitions = partitions
        self._lengths = [0] * len(parts)
        #: The source that this was cut from. The types are those of all of its rows.
        self._uncut: SeveralFiles | None = None
        #: The columns whose types are final.
        self._learnt: dict[tuple[str, Want], JoinedColumn] = {}
        self.bounded = all(part.bounded for part in parts)
        self.typed = all(part.typed for part in parts)
        self._all_text = not any(part.typed for part in parts)
        self.names = []
        index = NameIndex()
        #: For each file, what it calls each column that it has.
        self._spellings: list[dict[str, str]] = []
        for at, part in enumerate(parts):
            same = at and parts[at - 1].names == part.names
            self._spellings.append(self._spellings[-1] if same else self._match(part, index))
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

    def _shares(self, columns: Mapping[str, Want]) -> list[_Share]:
        constants = {}
        for name in columns.keys() & self._keys:
            want = Want.NATURAL if self.typed and columns[name] is Want.TEXT else columns[name]
            constants[name] = partition_values([partition.get(name) for partition in self._partitions], want)
        missing = pa.nulls(1)[0]
        shares: list[_Share] = []
        for at, (part, spellings) in enumerate(zip(self._parts, self._spellings, strict=True)):
            if at and spellings is self._spellings[at - 1] and not constants:
                shares.append(replace(shares[-1], file=self._file(at)))
                continue
            asked: dict[str, Want] = {}
            origins = []
            for name, want in columns.items():
                if name in spellings:
                    origins.append(len(asked))
                    asked[spellings[name]] = want
                else:
                    origins.append(constants[name][at] if name in constants else missing)
            shares.append(_Share(self._file(at), asked or {part.names[0]: Want.TEXT}, origins))
        return shares

    def _joined(self, columns: Mapping[str, Want]) -> list[JoinedColumn]:
        return [
            copy.copy(self._learnt.get((name, want)))
            or JoinedColumn(name, want is Want.NATURAL and self._all_text)
            for name, want in columns.items()
        ]

    def stored_types(self, columns: Mapping[str, Want]) -> list[pa.DataType] | None:
        self._learn_from_metadata(columns)
        learnt = [self._learnt.get(key) for key in columns.items()]
        return None if None in learnt else [one.type for one in learnt if one]

    def is_complete(self, name: str) -> bool:
        return all(
            part.is_complete(spellings[name]) if name in spellings else partition.get(name) is not None
            for part, spellings, partition in zip(self._parts, self._spellings, self._partitions, strict=True)
        )

    def bounds(self, name: str) -> list[Bounds] | None:
        bounds: list[Bounds] = []
        if not self.typed:
            return None
        for part, share in zip(self._parts, self._shares({name: Want.NATURAL}), strict=True):
            (origin,), (asked,) = share.origins, share.asked
            if isinstance(origin, int):
                own = part.bounds(asked)
            else:
                own = None if part.blocks is None else [Bounds.of_constant(origin)] * part.blocks
            if own is None:
                return None
            bounds += own
        return bounds

    def keeping(self, blocks: Sequence[bool]) -> SeveralFiles:
        kept, rest = copy.copy(self), iter(blocks)
        kept._parts = [part.keeping(list(islice(rest, part.blocks))) for part in self._parts]
        kept._lengths, kept._uncut = [0] * len(self._parts), self
        return kept

    def read(self, columns: Mapping[str, Want]) -> pa.Table:
        if self._uncut is not None:
            tables = list(self.pieces(columns))
            return pa.concat_tables(tables or [self._plan(columns)[2].empty_table()])
        shares = self._shares(columns)
        # A CSV file keeps every core busy by itself, but a small or narrow Parquet file does not.
        cells = sys.maxsize if self.typed else 0
        each = concurrently if self._at_once > 1 else partial(threaded_map, cells=cells)
        tables = each(lambda at: self._parts[at].read(shares[at].asked), range(len(shares)))
        self._lengths = [table.num_rows for table in tables]
        # Joining whole tables spares Python's work for each column of each file.
        alike = all(one is self._spellings[0] for one in self._spellings)
        uniform = (
            pa.concat_tables(tables)
            if alike and all(one.schema == tables[0].schema for one in tables)
            else None
        )
        files = [share.file for share in shares]
        arrays = {}
        for index, joined in enumerate(self._joined(columns)):
            if uniform is not None and isinstance(origin := shares[0].origins[index], int):
                arrays[joined.name] = uniform.column(origin)
                continue
            own = [share.column(table, index) for share, table in zip(shares, tables, strict=True)]
            if (column := joined.join(own, files)) is not None:
                arrays[joined.name] = column
        if as_text := {name: Want.TEXT for name in columns if name not in arrays}:
            arrays.update(zip(as_text, self.read(as_text).columns, strict=True))
        return pa.Table.from_arrays([arrays[name] for name in columns], list(columns))

    def pieces(self, columns: Mapping[str, Want]) -> Tables:
        self._learn_from_metadata(columns)
        if not columns.items() <= self._learnt.keys():
            yield from self._learning_pass(columns)
            return
        shares, joined, schema = self._plan(columns)
        streams = (share.fitted(self._counted(at, share), joined, schema) for at, share in enumerate(shares))
        if self.typed:
            yield from chain_ahead(streams, max(part.ahead_bytes for part in self._parts), self._at_once)
        else:
            yield from (table for own in streams for table in own)

    def sections(self, columns: Mapping[str, Want]) -> list[Section]:
        self._learn_from_metadata(columns)
        if not columns.items() <= self._learnt.keys():
            drain(self._learning_pass(columns))
        shares, joined, schema = self._plan(columns)
        sections = []
        for at, (part, share) in enumerate(zip(self._parts, shares, strict=True)):
            own = part.sections(share.asked)
            self._lengths[at] = sum(one.rows for one in own)
            added = 8 * sum(not isinstance(origin, int) for origin in share.origins)
            for one in own:
                read = partial(share.read_section, one, joined, schema)
                sections.append(Section(one.rows, one.nbytes + added * one.rows, read, one.file))
        return sections

    def _plan(self, columns: Mapping[str, Want]) -> tuple[list[_Share], list[JoinedColumn], pa.Schema]:
        joined = [self._learnt[key] for key in columns.items()]
        return (
            self._shares(_wants(columns, joined)),
            joined,
            pa.schema([(one.name, one.type) for one in joined]),
        )

    def _counted(self, at: int, share: _Share) -> Tables:
        rows = 0
        with closing(self._parts[at].pieces(share.asked)) as tables:
            for table in tables:
                rows += table.num_rows
                self._lengths[at] = max(self._lengths[at], rows)
                yield table

    def _learn_from_metadata(self, columns: Mapping[str, Want]) -> None:
        """Where the files store different types, only a value of each type needs to be seen."""
        if self._uncut is not None:
            self._uncut._learn_from_metadata(columns)
            return
        columns = {name: want for name, want in columns.items() if (name, want) not in self._learnt}
        shares = self._shares(columns) if columns else []
        stored = [part.stored_types(share.asked) for part, share in zip(self._parts, shares, strict=False)]
        if None in stored:
            return
        for index, ((name, want), joined) in enumerate(
            zip(columns.items(), self._joined(columns), strict=True)
        ):
            origins = [share.origins[index] for share in shares]
            kinds = [
                (own or [])[origin] if isinstance(origin, int) else origin.type
                for own, origin in zip(stored, origins, strict=True)
            ]
            declared = [kind for kind in kinds if kind != pa.null()]
            joined.declare(declared[0] if declared else pa.null())
            if any(kind != joined.type for kind in declared):
                self._admit_first_values(joined, want, kinds)
            if joined.may_change and any(kind != joined.type for kind in declared):
                drain(self._learning_pass({name: want}))
            else:
                self._learnt[name, want] = joined

    def _admit_first_values(self, joined: JoinedColumn, want: Want, kinds: list[pa.DataType]) -> None:
        seen = {pa.null()}
        for at, share in enumerate(self._shares({joined.name: want})):
            with closing(self._parts[at].pieces(share.asked)) as tables:
                while kinds[at] not in seen and (table := next(tables, None)) is not None:
                    (column,) = share.columns(table)
                    joined.admit(column, share.file)
                    seen |= {kinds[at]} if column.null_count < len(column) else set()

    def _learning_pass(self, columns: Mapping[str, Want]) -> Tables:
        """Tables for as long as no type changes. After that it only learns, and then raises `Retyped`."""
        joined = self._joined(columns)
        stable = yield from self._pass(columns, joined)
        settled = stable
        while not settled and any(one.may_change or one.as_text for one in joined):
            # The values that came before a change have yet to be tried in the new type.
            settled = _returned(self._pass(columns, joined))
        self._learnt |= dict(zip(columns.items(), joined, strict=True))
        if not stable:
            raise Retyped

    def _pass(
        self, columns: Mapping[str, Want], joined: list[JoinedColumn]
    ) -> Generator[pa.Table, None, bool]:
        """It returns whether the types stayed as they were for the first table."""
        as_text = [one.as_text for one in joined]
        first, stable = None, True
        for at, share in enumerate(self._shares(_wants(columns, joined))):
            before = list(map(copy.copy, joined))
            for table in self._restarting(at, share):
                if table is None:
                    joined[:], stable = before, False
                    continue
                own = share.columns(table)
                for one, column in zip(joined, own, strict=True):
                    one.admit(column, share.file)
                casts = [
                    None if one.as_text and not was_text else one.cast(column, share.file)
                    for one, was_text, column in zip(joined, as_text, own, strict=True)
                ]
                types = [one.type for one in joined]
                first = first or types
                stable = stable and types == first and None not in casts
                if stable:
                    yield pa.Table.from_arrays(list(map(pa.chunked_array, casts, types)), list(columns))
        return stable

    def _restarting(self, at: int, share: _Share) -> Iterator[pa.Table | None]:
        """A file's tables. If it is retyped, `None` and then all of them again."""
        try:
            yield from self._counted(at, share)
        except Retyped:
            yield None
            yield from self._counted(at, share)

    def _file(self, at: int) -> str | None:
        return self._parts[at].locate(None).file

    def locate(self, row: int | None) -> Place:
        if row is None:
            more = len(self._parts) - 1
            return Place(f"{self._file(0)} and {more:,} more" if more else self._file(0))
        starts = [0, *accumulate(self._lengths)]
        at = min(bisect_right(starts, row), len(self._parts)) - 1
        return self._parts[at].locate(row - starts[at])

    def describe(self) -> str:
        partitioned = f", partitioned by {listing(list(self._keys))}" if self._keys else ""
        return f"{len(self._parts):,} files{partitioned}, starting with {self._parts[0].describe()}"


def _wants(columns: Mapping[str, Want], joined: list[JoinedColumn]) -> dict[str, Want]:
    return {one.name: Want.TEXT if one.as_text else columns[one.name] for one in joined}


def _returned(tables: Generator[pa.Table, None, bool]) -> bool:
    while True:
        try:
            next(tables)
        except StopIteration as stop:
            return bool(stop.value)
