"""What sources with stored types share: structs as their leaves, repeated names, and normalising."""

from __future__ import annotations

import re
import weakref
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import ClassVar, NamedTuple

import pyarrow as pa

from fastframe import compute as pc
from fastframe.errors import DataError, Place
from fastframe.sources.base import Source, Want
from fastframe.sources.limits import MAX_COLUMNS, check_nesting
from fastframe.sources.normalise import Column, normalise

#: The way down through a struct to one of its leaves. It is empty for any other column.
Keys = tuple[str, ...]

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")
_NUMBERS = ("bool", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8")
_PLAIN = frozenset(pa.type_for_alias(alias).id for alias in _NUMBERS)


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
    for position, (name, kind) in enumerate(zip(schema.names, schema.types, strict=True)):
        if name in index or (name.startswith("__") and _UNNAMED_INDEX.fullmatch(name)):
            continue
        if type(kind) is pa.DataType:
            yield Leaf(name, position, ())
        else:
            yield from (make_leaf(name, position, keys) for keys in type_keys(kind))


class FileSchema:
    """What follows from a file's schema. Files in a row that have the same one share it."""

    _last: ClassVar[Callable[[], FileSchema | None]] = staticmethod(lambda: None)

    def __init__(self, schema: pa.Schema) -> None:
        self.arrow = schema
        self.leaves = list(schema_leaves(schema))
        self._types = schema.types
        #: The positions of columns of numbers, which need no check and no conversion.
        self.plain = {at for at, kind in enumerate(self._types) if kind.id in _PLAIN}

    @classmethod
    def of(cls, schema: pa.Schema) -> FileSchema:
        last = cls._last()
        if last is None or not last.arrow.equals(schema, check_metadata=True):
            last = cls(schema)
            cls._last = weakref.ref(last)
        return last

    def stored_type(self, leaf: Leaf) -> pa.DataType:
        kind = self._types[leaf.position]
        for key in leaf.keys:
            kind = kind.field(key).type
        return kind

    @cached_property
    def cell_bytes(self) -> dict[Leaf, int | None]:
        """`None` where cells vary in size."""
        return {leaf: _fixed_bytes(self.stored_type(leaf)) for leaf in self.leaves}

    def read_type(self, leaf: Leaf) -> pa.DataType:
        kind = self.stored_type(leaf)
        return kind if leaf.position in self.plain else normalise(pa.chunked_array([], kind)).type


def _fixed_bytes(kind: pa.DataType) -> int | None:
    kind = getattr(kind, "storage_type", kind)
    if isinstance(kind, pa.FixedSizeListType):
        return kind.list_size * (_fixed_bytes(kind.value_type) or 0) or None
    fixed = pa.types.is_primitive(kind) or isinstance(kind, (pa.FixedSizeBinaryType, pa.DictionaryType))
    return 1 if pa.types.is_null(kind) else max(kind.bit_width // 8, 1) if fixed else None


def leaf_table(columns: Iterable[Column], leaves: list[Leaf]) -> pa.Table:
    return pa.Table.from_arrays([normalise(column) for column in columns], [leaf.name for leaf in leaves])


def descend(column: Column, keys: Keys) -> Column:
    """A struct's leaf, null wherever a parent is."""
    for key in keys:
        column = pc.struct_field(column, [column.type.get_field_index(key)])
    return column


class LeafSource(Source):
    """Subclasses list their leaves and read them."""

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
    def _table(self, leaves: list[Leaf]) -> pa.Table:
        """These leaves, normalised."""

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
            return self._table(leaves)
        except DataError as error:
            error.place = replace(error.place, file=self._file)
            raise

    def locate(self, row: int | None) -> Place:
        return Place(self._file, row)

    def describe(self) -> str:
        return self._description
