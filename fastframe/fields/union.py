"""The distinct values of several dictionaries, in time and memory that are linear in their number."""

from __future__ import annotations

import contextlib

import numpy as np
import pyarrow as pa

from fastframe.fields.distinct import Numbering


class Union:
    """Numbers values from 1 in order of first appearance. 0 stands for a missing value throughout."""

    def __init__(self) -> None:
        #: One dictionary alone is its own union.
        self._first: pa.Array = pa.array([], pa.large_string())
        self._numbering: Numbering | None = None

    def add(self, dictionary: pa.Array) -> np.ndarray:
        """From the dictionary's codes to numbers. Its values are distinct and sorted."""
        numbers = np.arange(len(dictionary) + 1, dtype=np.int32)
        if not len(self._first):
            self._first = dictionary
        elif len(dictionary):
            self._numbering = self._numbering or _numbered(self._first)
            # Only some pieces may need uint64, or have a decimal with a fraction.
            with contextlib.suppress(pa.ArrowInvalid):
                dictionary = dictionary.cast(self._numbering.type)
            if dictionary.type != self._numbering.type:
                self._numbering = _numbered(self._numbering.seen().cast(dictionary.type))
            numbers[1:] = self._numbering.number(pa.chunked_array([dictionary]))
        return numbers

    def sorted(self) -> tuple[np.ndarray, pa.Array]:
        """From numbers to codes, and the sorted values that those stand for."""
        if self._numbering is None:
            return np.arange(len(self._first) + 1, dtype=np.int32), self._first
        return self._numbering.sorted()


def _numbered(values: pa.Array) -> Numbering:
    numbering = Numbering(values.type)
    numbering.number(pa.chunked_array([values]))
    return numbering
