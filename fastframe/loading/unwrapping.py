"""Finding our dataset under torch's `Subset`, which `random_split` returns."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import Subset

from fastframe.dataset import Dataset, view_of
from fastframe.fields.packs import Packs, pack_fingerprint
from fastframe.rows import as_rows

# How many evenly spaced rows tell one dataset from another in a saved state.
_SAMPLED_ROWS = 4096


class Unwrapped(NamedTuple):
    dataset: Dataset
    #: The dataset's row for each row of the outermost subset, or `None` if there is no subset.
    rows: np.ndarray | None

    def locate(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.rows is None else self.rows.take(rows)

    def select(self, values: np.ndarray) -> np.ndarray:
        return values if self.rows is None else values[self.rows]


class Unwrapper:
    """Remembers each subset's list of indices as an array, for as long as the list stays the same."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[list[Any], np.ndarray]] = {}

    def __call__(self, dataset: Any, depth: int = 0) -> Unwrapped | None:
        if isinstance(dataset, Dataset):
            return Unwrapped(dataset, None)
        if type(dataset) is not Subset or (inner := self(dataset.dataset, depth + 1)) is None:
            return None
        indices, size = dataset.indices, len(inner.dataset if inner.rows is None else inner.rows)
        if type(indices) is not list:
            return Unwrapped(inner.dataset, inner.locate(as_rows(indices, size)))
        if depth not in self._known or self._known[depth][0] != indices:
            self._known[depth] = indices.copy(), as_rows(indices, size)
        return Unwrapped(inner.dataset, inner.locate(self._known[depth][1]))


def fingerprint(dataset: Any) -> str:
    """A digest of some rows, or nothing for a dataset that is not ours."""
    if (found := Unwrapper()(dataset)) is None:
        return ""
    rows = np.arange(0, len(dataset), -(-len(dataset) // _SAMPLED_ROWS) or 1)
    view, rows = view_of(found.dataset), found.locate(rows)
    if isinstance(view.encoding.root, Packs):
        return pack_fingerprint(view.store, view.store_rows[rows])
    return view.fingerprint(rows)
