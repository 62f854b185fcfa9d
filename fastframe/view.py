"""Some rows of a store under one encoding: what a `Dataset` is, less its indexing and its transform."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import torch

from fastframe.building.joining import Joiner
from fastframe.building.workspace import Workspace
from fastframe.device.resident import Resident
from fastframe.errors import DataError, show
from fastframe.fields.blame import Blame
from fastframe.fields.distinct import factorize
from fastframe.fields.encoding import Encoding
from fastframe.fields.form import Form
from fastframe.fields.packs import Packs, pack_store
from fastframe.sources import Source, Want, match_column, open_source
from fastframe.store.fingerprint import feed_sample
from fastframe.store.lists import Lists
from fastframe.store.plan import Plan, Planner
from fastframe.store.store import Store

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Gather:
    """Plans for a view, and where its rows are in the memory that they read."""

    plan: Callable[[bool], Plan]
    rows: np.ndarray | None

    def locate(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.rows is None else self.rows.take(rows)


@dataclass(frozen=True, eq=False)
class View:
    store: Store
    encoding: Encoding
    #: Rows of the store, or `None` for all in order.
    rows: np.ndarray | None = None
    #: False where the fit came from other rows, by `like=` or a split. Such a fit is never redone.
    owns_fit: bool = True
    device: torch.device | None = None
    #: Kept while it may have values that the store lacks, since a split may be grouped by one.
    source: Callable[[], Source] | None = None
    origin: str = ""

    def __len__(self) -> int:
        return self.store.rows if self.rows is None else len(self.rows)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "gather"} | {"source": None}

    @property
    def store_rows(self) -> np.ndarray:
        return np.arange(self.store.rows) if self.rows is None else self.rows

    @functools.cached_property
    def gather(self) -> Gather:
        encoding, store = self.encoding, self.store
        if self.device is None:
            return Gather(functools.cache(lambda padded: encoding.plan(Planner(store), padded)), self.rows)
        compact = store if self.rows is None else Store(len(self), store.contents(self.rows))
        return Gather(functools.cache(Resident(encoding, compact, self.device).plan), None)

    def subset(self, rows: np.ndarray) -> View:
        """It shares this view's plans, and so its memory on a device."""
        part = replace(self, rows=rows if self.rows is None else self.rows[rows])
        vars(part)["gather"] = Gather(self.gather.plan, self.gather.locate(rows))
        return part

    def split(self, parts: list[np.ndarray]) -> list[View]:
        whole = self
        if self.owns_fit:
            fitted = self.encoding.fit(self.store, self.store_rows[parts[0]])
            whole = self if fitted.root == self.encoding.root else replace(self, encoding=fitted)
        views = [whole.subset(rows) for rows in parts]
        for view in views[1:]:
            vars(view)["owns_fit"] = False
        return views

    def joined(self, other: View) -> View:
        if not self.encoding.matches(other.encoding):
            raise DataError(
                f"the datasets have different schemas, {self.encoding.outputs()} and "
                f"{other.encoding.outputs()}, or different statistics, classes or vocabularies",
                remedy="Open the second with like= the first, or open both sources as one list",
            )
        if self.device != other.device:
            raise ValueError(
                f"the datasets are on different devices, {self.device or 'cpu'} and {other.device or 'cpu'}"
            )
        joined = replace(self, owns_fit=self.owns_fit or other.owns_fit)
        if self.store is other.store:
            return replace(joined, rows=np.concatenate([self.store_rows, other.store_rows]))
        joiner = Joiner(Workspace())
        for view in (self, other):
            joiner.add(len(view), view.store.contents(view.rows))
        store = joiner.finish()
        store.lender = self.store.lender
        return replace(joined, store=store, rows=None, source=None, origin=f"{self.origin} + {other.origin}")

    def _first(self, key: Any, need: str, extract: Callable[[Form], T | None]) -> T:
        for form, _ in self.encoding.find(key):
            if (found := extract(form)) is not None:
                return found
        outputs = show(self.encoding.outputs())
        raise DataError(
            f"{show(key)} names no field of {need}", remedy=f"Give a key, position or column of {outputs}"
        )

    def lengths(self, key: Any) -> np.ndarray:
        lengths = self._first(key, "sequences", lambda form: form.lengths(self.store))
        return lengths if self.rows is None else lengths[self.rows]

    def _sequences(self, key: Any) -> Lists:
        return self._first(key, "flat lists of integers", lambda form: form.sequences(self.store))

    def packed(self, key: Any, length: int, labels: Any, overflow: str) -> View:
        ids = self._sequences(key)
        if labels is None and any(form.sequences(self.store) for form, _ in self.encoding.find("labels")):
            labels = "labels"
        store = pack_store(
            ids, ids if labels is None else self._sequences(labels), self.store_rows, length, overflow
        )
        store.lender = self.store if self.store.reopen else None
        return View(
            store,
            Encoding(Packs(length), None, {}),
            None,
            False,
            self.device,
            None,
            f"packs of {self.origin}",
        )

    def _stored_column(self, key: Any) -> pa.ChunkedArray:
        for form, column in self.encoding.find(key):
            if column is not None and (values := form.values(self.store, column)) is not None:
                return values
        name = next((column for _, column in self.encoding.find(key) if column is not None), None)
        if self.source is None and name is not None:
            problem = "the field holds this column rounded, hashed or as lists"
            raise DataError(problem, column=name, remedy="Pass an array with one value for each row")
        if self.source is None or (name is None and self.encoding.find(key)):
            names = show(list(self.encoding.types))
            remedy = f"Name a column of single values among {names}, or pass one value for each row"
            raise DataError("the dataset has no such column", column=str(key), remedy=remedy)
        source = self.source()
        values = source.read({match_column(source, name or key): Want.NATURAL})[0]
        if len(values) != self.store.rows:
            raise DataError(
                "the source has changed since it was opened",
                place=source.locate(None),
                remedy="Open it again",
            )
        return values

    def codes(self, key: Any) -> np.ndarray:
        """Small integers that tell apart the values of a column, or of an array with one for each row."""
        if isinstance(key, (str, int)):
            with Blame(str(key)):
                codes = factorize(self._stored_column(key))[0]
            return (codes if self.rows is None else codes[self.rows]).astype(np.int64)
        values = open_source({"values": key}).read({"values": Want.NATURAL})[0]
        if len(values) != len(self):
            raise ValueError(
                f"expected a column's name, or one value for each of {len(self)} rows, not {len(values)}"
            )
        return factorize(values)[0].astype(np.int64)

    def fingerprint(self, rows: np.ndarray) -> str:
        """A digest of these rows that does not depend on the fit, the machine or the store's layout."""
        digest = hashlib.sha256()
        feed_sample(digest, self.store, rows if self.rows is None else self.rows[rows])
        return digest.hexdigest()[:16]
