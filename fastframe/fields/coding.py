"""How one column's values become ids: as a label's classes, by hashing, or by a fitted vocabulary."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from fastframe.errors import DataError, Place, show
from fastframe.fields.distinct import factorize
from fastframe.fields.kinds import kind_of, value_kind
from fastframe.fields.list_text import parse_lists, split_text
from fastframe.fields.vocabulary import Vocabulary, as_type, bucket_of

FEW_VALUES = 256


@dataclass(frozen=True)
class Coding:
    column: str
    #: A label's classes, or a categorical's known values once it is fitted. With buckets it is empty, and
    #: only tells the type of the training values.
    vocabulary: Vocabulary | None = None
    is_label: bool = False
    min_count: int = 1
    buckets: int | None = None
    sep: str | None = None

    @property
    def is_fitted_per_split(self) -> bool:
        return not self.is_label and self.buckets is None

    @property
    def awaits_classes(self) -> bool:
        """A label's classes come from all rows, once, unless the user lists them."""
        return self.is_label and self.vocabulary is None

    @property
    def known(self) -> Vocabulary:
        if self.vocabulary is None or self.buckets is not None:
            raise ValueError(f"column {show(self.column)} is hashed into buckets, which keep no values")
        return self.vocabulary

    @property
    def cardinality(self) -> int:
        return (self.buckets or len(self.known)) + (not self.is_label)

    def listed(self, column: pa.ChunkedArray) -> pa.ChunkedArray:
        """The column as lists, for a field that takes several values from each cell."""
        if kind_of(column.type) == "list":
            return column
        if self.sep is not None:
            return split_text(column, self.sep)
        return parse_lists(column, self.column) if value_kind(column.type) == "text" else column

    def codes(self, values: pa.ChunkedArray, refittable: bool) -> tuple[np.ndarray, pa.Array | None]:
        """The ids, or where a later fit may change them, codes and the dictionary that they index."""
        if self.awaits_classes:
            codes, distinct = factorize(values)
            if not codes.all():
                raise self._unknown_class(values, int(codes.argmin()))
            return codes - 1, distinct
        if refittable and self.is_fitted_per_split:
            return self._in_known_type(*factorize(values))
        is_few = len(values) <= FEW_VALUES and value_kind(values.type) in ("text", "integer", "bool", "null")
        if is_few and (ids := self.few_ids(values.to_pylist())) is not None:
            return ids, None
        codes, distinct = factorize(values)
        if self.buckets is not None:
            assert self.vocabulary is not None
            buckets = bucket_of(distinct, self.buckets, self.vocabulary.values.type)
            return np.append(0, buckets).take(codes), None
        positions = np.append(-1, self.known.find(distinct)).take(codes)
        if not self.is_label:
            return positions + 1, None
        if len(positions) and positions.min() < 0:
            raise self._unknown_class(values, int(positions.argmin()))
        return positions, None

    def few_ids(self, cells: list[Any]) -> np.ndarray | None:
        """The ids of a few Python cells, or `None` if they need conversion or an error."""
        assert self.vocabulary is not None
        if self.buckets is not None:
            return self.vocabulary.few_buckets(cells, self.buckets)
        positions = self.vocabulary.find_few(cells)
        if positions is None or (self.is_label and -1 in positions):
            return None
        return np.array(positions if self.is_label else [position + 1 for position in positions], np.int64)

    def _in_known_type(self, codes: np.ndarray, distinct: pa.Array) -> tuple[np.ndarray, pa.Array]:
        """New data takes the type of the training data, so that their stores can be joined."""
        if self.vocabulary is None or distinct.type == self.vocabulary.values.type:
            return codes, distinct
        target = self.vocabulary.values.type
        ranks, distinct = factorize(pa.chunked_array([as_type(distinct, target)]))
        return np.append(np.int32(0), ranks).take(codes), distinct.cast(target)

    def _unknown_class(self, values: pa.ChunkedArray, position: int) -> DataError:
        value, place = values[position].as_py(), Place(row=position)
        if value is None or value != value:
            remedy = "Drop such rows with filter=, or pass label=False if the data has no labels"
            return DataError("the label is missing", place=place, remedy=remedy)
        classes = show(self.known.values[:7].to_pylist())
        problem = f"this is not one of the {len(self.known)} classes, {classes}"
        remedy = "List every class in ff.Label(column, classes=[...])"
        return DataError(problem, place=place, value=value, remedy=remedy)

    def fit(self, dictionary: pa.Array, counts: np.ndarray | None) -> Coding:
        """`counts` has an entry for each code. `None` means that every value counts."""
        if counts is not None and not (kept := counts[1:] >= self.min_count).all():
            dictionary = dictionary.filter(kept)
        return replace(self, vocabulary=Vocabulary(dictionary))

    def table(self, dictionary: pa.Array) -> np.ndarray:
        """From codes to ids."""
        return np.append(0, self.known.find(dictionary) + 1)


def is_identity(table: np.ndarray) -> bool:
    return bool((table == np.arange(len(table))).all())
