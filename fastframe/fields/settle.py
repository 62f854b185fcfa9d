"""From resolved fields to forms: each dtype and shape is settled once, before any batch."""

from __future__ import annotations

import functools
import itertools
import numbers
from typing import Any

import pyarrow as pa
import torch

from fastframe.dtypes import promote
from fastframe.errors import DataError, show
from fastframe.fields.blame import Blame
from fastframe.fields.casting import cast_constant, natural_dtype, require_numbers
from fastframe.fields.cells import Cells
from fastframe.fields.coding import Coding
from fastframe.fields.dense import Dense, Part, Presence
from fastframe.fields.distinct import factorize
from fastframe.fields.form import Columns, Form, Group, Objects
from fastframe.fields.ids import Ids, MultiHot
from fastframe.fields.kinds import NUMERIC, is_plain_number, kind_of, leaf_type
from fastframe.fields.numbers import Numbers
from fastframe.fields.resolve import Joined, names_of, selection, walk
from fastframe.fields.specs import Categorical, Label, Mask, Numeric, Sequence
from fastframe.fields.uneven import PaddingMask, Uneven, sequence_cells
from fastframe.fields.vocabulary import Vocabulary
from fastframe.sources import cells_to_arrow

# Enough rows to tell what type a hashed column's values have.
_TYPE_SAMPLE = 1024


def _plain(number: Any) -> Any:
    """A NumPy scalar as the Python one that JSON can hold."""
    if not isinstance(number, numbers.Real):
        return number
    return int(number) if isinstance(number, numbers.Integral) else float(number)


def _listed_classes(classes: Any, name: str) -> Vocabulary:
    given = cells_to_arrow(list(classes), name)
    codes, distinct = factorize(given if isinstance(given, pa.ChunkedArray) else pa.chunked_array([given]))
    if len(distinct) != len(codes) or not len(codes):
        raise ValueError(
            f"classes must be distinct and not missing, and there must be some: {show(list(classes))}"
        )
    return Vocabulary(distinct.take(codes - 1))


def _empty_vocabulary(kind: pa.DataType) -> Vocabulary:
    """From the type alone, so that it does not depend on which rows are read first."""
    has_fractions = kind_of(kind) == "decimal" and kind.scale > 0
    return Vocabulary(factorize(pa.chunked_array([pa.nulls(0, pa.float64() if has_fractions else kind)]))[1])


def _has_tensor_form(column: pa.ChunkedArray) -> bool:
    return kind_of(leaf_type(column.type)) in NUMERIC and kind_of(column.type) != "null"


def can_vary_without_gaps(field: Any, columns: Columns) -> bool:
    """Whether the field's form depends on its values, and not only on its type and on which are missing."""
    if not isinstance(field, (str, Sequence, Categorical, Label)) or getattr(field, "one_hot", False):
        return False
    if not isinstance(name := selection(field), str):
        return False
    column = columns.natural[name]
    if isinstance(field, str):
        return _has_tensor_form(column) and (kind_of(column.type) == "list" or column.type == pa.uint64())
    return isinstance(field, Sequence) or kind_of(column.type) == "list"


def can_vary(field: Any, columns: Columns) -> bool:
    if isinstance(field, str) and kind_of(columns.natural[field].type) in NUMERIC - {
        "float",
        "decimal",
        "null",
    }:
        return True
    return can_vary_without_gaps(field, columns)


def facts_of(field: Any, column: pa.ChunkedArray) -> tuple[Any, ...]:
    """All that a field which can vary takes from its column's values."""
    name, inner = selection(field), field.column if isinstance(field, Sequence) else field
    coding = None if isinstance(inner, str) else Coding(name, sep=inner.sep)
    cells = Cells(column) if isinstance(field, str) else sequence_cells(column, name, coding)
    return cells.shape(), None if coding else natural_dtype(cells.values, bool(cells.lengths))


class Settler:
    def __init__(self, columns: Columns, trees: Any) -> None:
        self._columns = columns
        self._keys = itertools.count()
        self._sequences: dict[int, Uneven] = {}
        #: The field whose padding a mask of each column follows.
        self._masked = {
            selection(field): field for field in reversed(list(walk(trees))) if isinstance(field, Sequence)
        }

    def form(self, tree: Any) -> Form:
        if isinstance(tree, dict):
            return Group(tuple(map(self.form, tree.values())), tuple(tree))
        if isinstance(tree, tuple):
            return Group(tuple(map(self.form, tree)))
        if isinstance(tree, str):
            return self._natural(tree)
        if isinstance(tree, Sequence):
            return self._sequence(tree)
        if isinstance(tree, Joined):
            return self._dense(tree.fields, None)
        if not isinstance(name := selection(tree), str):
            return self._dense([tree], None)
        if isinstance(tree, Mask) and name in self._masked:
            return PaddingMask(next(self._keys), self._sequence(self._masked[name]))
        if isinstance(tree, (Categorical, Label)) and not tree.one_hot and self._is_listed(tree, name):
            return self._uneven(Sequence(tree))
        return self._dense([tree], None if getattr(tree, "one_hot", False) else name)

    def label(self, tree: Any) -> Form:
        """Here a bare column with no tensor form holds classes."""
        if isinstance(tree, dict):
            return Group(tuple(map(self.label, tree.values())), tuple(tree))
        if isinstance(tree, tuple):
            return Group(tuple(map(self.label, tree)))
        is_class = isinstance(tree, str) and not _has_tensor_form(self._columns.natural[tree])
        return self.form(Label(tree) if is_class else tree)

    def _natural(self, name: str) -> Form:
        column, key = self._columns.natural[name], next(self._keys)
        if not _has_tensor_form(column):
            return Objects(key, name)
        cells = Cells(column)
        dtype, shape = natural_dtype(cells.values, bool(cells.lengths)), cells.shape()
        if None in shape:
            return Uneven(key, name, shape, dtype, exact=True)
        cell = cells.dense_shape()
        return Dense((Numbers(key, (name,), (cell,), dtype, exact=True),), dtype, cell)

    def _is_listed(self, field: Categorical | Label, name: str) -> bool:
        return field.sep is not None or kind_of(self._columns.natural[name].type) == "list"

    def _coding(self, field: Categorical | Label, name: str, listed: bool) -> Coding:
        if isinstance(field, Categorical) and field.buckets is None:
            return Coding(name, min_count=int(field.min_count), sep=field.sep)
        with Blame(name):
            if isinstance(field, Categorical):
                column = self._columns.natural[name]
                sample = column.slice(0, _TYPE_SAMPLE)
                values = (
                    sequence_cells(sample, name, Coding(name, sep=field.sep)).values if listed else sample
                )
                return Coding(
                    name, _empty_vocabulary(values.type), buckets=_plain(field.buckets), sep=field.sep
                )
            classes = None if field.classes is None else _listed_classes(field.classes, name)
        return Coding(name, classes, is_label=True, sep=field.sep)

    def _sequence(self, field: Sequence) -> Uneven:
        if id(field) not in self._sequences:
            self._sequences[id(field)] = self._uneven(field)
        return self._sequences[id(field)]

    def _uneven(self, field: Sequence) -> Uneven:
        name = selection(field)
        coding = None if isinstance(field.column, str) else self._coding(field.column, name, listed=True)
        cells = sequence_cells(self._columns.natural[name], name, coding)
        if coding is None:
            with Blame(name, cells.row_of):
                require_numbers(cells.values)
        dtype = field.dtype or (torch.int64 if coding else natural_dtype(cells.values, in_list=True))
        if isinstance(field.pad, bool) and dtype is not torch.bool:
            raise TypeError(f"pad is the value to pad with, such as 0, not {field.pad}; None gives a Ragged")
        if field.pad is not None:
            cast_constant(field.pad, dtype, "pad")
        return Uneven(
            key=next(self._keys),
            column=name,
            shape=(None,) if field.flatten else cells.sequence_shape(),
            dtype=dtype,
            coding=coding,
            exact=field.dtype is None,
            flatten=bool(field.flatten),
            max_length=_plain(field.max_length),
            pad=_plain(field.pad),
            left=field.side == "left",
            multiple_of=int(field.multiple_of),
        )

    def _numbers(self, field: Numeric) -> Numbers:
        if field.fill is not None and not isinstance(field.fill, str):
            cast_constant(field.fill, torch.float64 if field.scale else field.dtype, "fill")
        shapes = tuple(numeric_shape(self._columns.numbers[name], name) for name in names_of(field))
        return Numbers(
            next(self._keys), names_of(field), shapes, field.dtype, _plain(field.fill), field.scale
        )

    def _ids(self, field: Categorical | Label) -> list[Part]:
        parts: list[Part] = []
        for listed, run in itertools.groupby(names_of(field), functools.partial(self._is_listed, field)):
            codings = tuple(self._coding(field, name, listed) for name in run)
            if not listed:
                parts.append(Ids(next(self._keys), codings, bool(field.one_hot)))
            elif field.one_hot:
                parts.extend(MultiHot(next(self._keys), coding) for coding in codings)
            else:
                remedy = "Give the column a field of its own, or set one_hot=True"
                raise DataError(
                    "lists of ids cannot be part of a matrix", column=codings[0].column, remedy=remedy
                )
        return parts

    def _dense(self, fields: Any, single: str | None) -> Dense:
        """With `single`, the one column's cells keep their shape. Otherwise the result is a matrix."""
        parts: list[Part] = []
        dtypes = []
        for field in fields:
            if isinstance(field, Numeric):
                parts.append(self._numbers(field))
                dtypes.append(field.dtype)
            elif isinstance(field, (Categorical, Label)):
                parts.extend(self._ids(field))
                dtypes.append(torch.float32 if field.one_hot else torch.int64)
            elif isinstance(field, Mask) and not self._masked.keys() & names_of(field):
                parts.append(Presence(next(self._keys), names_of(field)))
                dtypes.append(torch.bool)
            else:
                raise TypeError(
                    f"a sequence has no fixed width, so neither it nor its mask can be part of a matrix: "
                    f"give {show(list(names_of(field)))} a place of its own in a tuple or a dict"
                )
        cell = None if single is None else parts[0].shapes[0] if isinstance(parts[0], Numbers) else ()
        return Dense(tuple(parts), functools.reduce(promote, dtypes), cell)


def numeric_shape(column: pa.ChunkedArray, name: str) -> tuple[int, ...]:
    """The shape of every cell, or an error if the column has no dense numeric form."""
    if is_plain_number(column.type):
        return ()
    cells = Cells(column)
    with Blame(name, cells.row_of):
        require_numbers(cells.values)
    with Blame(name):
        return cells.dense_shape()
