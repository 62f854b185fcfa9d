"""What sources with stored types share: structs as their leaves, repeated names, and normalising."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from fastframe.errors import DataError, Place
from fastframe.sources.base import Source, Want
from fastframe.sources.limits import MAX_COLUMNS, check_nesting
from fastframe.sources.normalise import Column, normalise

#: The way down through a struct to one of its leaves. It is empty for any other column.
Keys = tuple[str, ...]

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")


class Leaf(NamedTuple):
    name: str
    #: Of the top-level column.
    position: int
    keys: Keys


def make_leaf(column: object, position: int, keys: Keys) -> Leaf:
    return Leaf(".".join((str(column), *keys)), position, keys)


def type_keys(kind: pa.DataType, above: Keys = ()) -> Iterator[Keys]:
    check_nesting(len(above))
    if isinstance(kind, pa.StructType) and kind.num_fields:
        for field in kind:
            yield from type_keys(field.type, (*above, field.name))
    else:
        yield above


def schema_leaves(schema: pa.Schema) -> Iterator[Leaf]:
    """The leaves of a schema, less a saved pandas index."""
    saved = (schema.pandas_metadata or {}).get("index_columns", [])
    index = {name for name in saved if isinstance(name, str)}
    for position, field in enumerate(schema):
        if field.name not in index and not _UNNAMED_INDEX.fullmatch(field.name):
            for keys in type_keys(field.type):
                yield make_leaf(field.name, position, keys)


def leaf_type(schema: pa.Schema, leaf: Leaf) -> pa.DataType:
    """The type that reading gives."""
    kind = schema.field(leaf.position).type
    for key in leaf.keys:
        kind = kind.field(key).type
    return normalise(pa.chunked_array([], kind)).type


def descend(column: Column, keys: Keys) -> Column:
    """A struct's leaf, null wherever a parent is."""
    for key in keys:
        column = pc.struct_field(column, [column.type.get_field_index(key)])
    return column


class LeafSource(Source):
    """Subclasses list their leaves and fetch them."""

    def __init__(self, leaves: Iterable[Leaf], description: str, file: str | None = None) -> None:
        self._description = description
        self._file = file
        self._leaves: dict[str, Leaf] = {}
        self._repeated: set[str] = set()
        for count, leaf in enumerate(leaves):
            if count == MAX_COLUMNS:
                raise DataError(
                    f"there are more than {MAX_COLUMNS:,} columns",
                    place=Place(file),
                    remedy="Store the values of a row as one list column",
                )
            if self._leaves.setdefault(leaf.name, leaf) is not leaf:
                self._repeated.add(leaf.name)
        self.names = list(self._leaves)

    @abstractmethod
    def _fetch(self, leaves: list[Leaf]) -> Iterable[Any]:
        """One Arrow array or chunked array for each leaf."""

    def _leaf(self, name: str) -> Leaf:
        if name in self._repeated:
            raise DataError(
                "several columns have this name",
                place=Place(self._file),
                column=name,
                remedy="Rename them in the source, or leave them out",
            )
        return self._leaves[name]

    def read(self, columns: Mapping[str, Want]) -> pa.Table:
        if not columns:
            return pa.Table.from_arrays([], [])
        leaves = [self._leaf(name) for name in columns]
        try:
            return pa.Table.from_arrays([normalise(column) for column in self._fetch(leaves)], list(columns))
        except DataError as error:
            error.place = replace(error.place, file=self._file)
            raise

    def locate(self, row: int | None) -> Place:
        return Place(self._file, row)

    def describe(self) -> str:
        return self._description
