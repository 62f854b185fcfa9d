"""What a fit gathers in its one pass. The rows may come from one store, or from one piece after another."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from fastframe.fields.coding import Coding
from fastframe.fields.union import Union
from fastframe.store.store import Store, block_ranges


class Tally(Protocol):
    def add(self, store: Store, rows: np.ndarray | None) -> None:
        """These rows, or all."""


#: By the key of the part that each belongs to.
Tallies = Mapping[int, Any]


def _code_blocks(store: Store, key: int, rows: np.ndarray | None) -> Iterator[np.ndarray]:
    if key in store.slots:
        yield from store.blocks(key, rows)
        return
    lists = store.lists[key]
    row_bytes = 8 * lists.values.size // max(store.rows, 1) + 8
    for start, stop in block_ranges(store.rows if rows is None else len(rows), row_bytes):
        yield lists.take(np.arange(start, stop) if rows is None else rows[start:stop]).values.reshape(-1, 1)


class CodeTally:
    """Each column's distinct values, and how often each occurs where that matters."""

    def __init__(self, key: int, codings: Sequence[Coding]) -> None:
        self._key, self._codings = key, codings
        self._unions = [Union() for _ in codings]
        self._counts: list[np.ndarray | None] = [None] * len(codings)

    def add(self, store: Store, rows: np.ndarray | None) -> None:
        dictionaries = store.dictionaries(self._key)
        numbers = list(map(Union.add, self._unions, dictionaries))
        if rows is None and self._codings[0].min_count <= 1:
            return
        counts = [np.zeros(len(table), np.int64) for table in numbers]
        for block in _code_blocks(store, self._key, rows):
            for tally, codes in zip(counts, block.T, strict=True):
                np.add.at(tally, codes, 1)
        for at, (table, known) in enumerate(zip(numbers, self._counts, strict=True)):
            known = np.zeros(0, np.int64) if known is None else known
            if len(known) <= (highest := int(table.max())):
                known = np.pad(known, (0, highest + 1))
            known[table] += counts[at]
            self._counts[at] = known

    def fitted(self) -> tuple[Coding, ...]:
        fitted = []
        for coding, union, by_number in zip(self._codings, self._unions, self._counts, strict=True):
            ranks, dictionary = union.sorted()
            counts = None if by_number is None else np.zeros(len(ranks), np.int64)
            if counts is not None and by_number is not None:
                counts[ranks] = by_number[: len(ranks)]
            fitted.append(coding.fit(dictionary, counts))
        return tuple(fitted)


def code_tally(key: int, codings: Sequence[Coding]) -> CodeTally | None:
    return CodeTally(key, codings) if codings[0].is_fitted_per_split or codings[0].awaits_classes else None
