"""A tree of forms, and the steps that take it from a source to a plan. `Schema` is its public face."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastframe.errors import DataError
from fastframe.fields import saving
from fastframe.fields.coding import Coding
from fastframe.fields.conforming import Trained, read_like
from fastframe.fields.dense import Dense
from fastframe.fields.form import Columns, Form, Group
from fastframe.fields.reading import locating
from fastframe.fields.serving import few_rows
from fastframe.sources import Source, open_source
from fastframe.sources.names import NameIndex
from fastframe.store.plan import Plan, Planner
from fastframe.store.store import Store


class ColumnType(NamedTuple):
    #: As Arrow spells it.
    name: str
    #: What new data is converted to.
    kind: str


class Encoding:
    def __init__(self, features: Form, label: Form | None, types: Mapping[str, ColumnType]) -> None:
        self.features, self.label, self.types = features, label, types
        self.root = features if label is None else Group((features, label))

    @functools.cached_property
    def without_label(self) -> Encoding:
        return Encoding(self.features, None, self.types)

    @functools.cached_property
    def codings(self) -> dict[str, Coding]:
        """Each column's first coding."""
        codings: dict[str, Coding] = {}
        for part in self.parts():
            for coding in filter(None, getattr(part, "codings", [getattr(part, "coding", None)])):
                codings.setdefault(coding.column, coding)
        return codings

    @functools.cached_property
    def _uses(self) -> dict[tuple[str, bool], Trained]:
        features = {name for name, _ in self.features.uses()}
        return {
            (name, numeric): Trained(
                name, self.types[name].kind, numeric, name not in features, self.codings.get(name)
            )
            for name, numeric in self.root.uses()
        }

    @property
    def as_json(self) -> dict[str, Any]:
        return {"features": saving.dump(self.features), "label": saving.dump(self.label)}

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Encoding:
        types = {name: ColumnType(*entry) for name, entry in document["columns"].items()}
        if not all(isinstance(word, str) for column in types.values() for word in column):
            raise TypeError("a column's type is not text")
        label = None if document["label"] is None else saving.load_form(document["label"])
        encoding = cls(saving.load_form(document["features"]), label, types)
        if len({part.key for part in encoding.parts()}) < sum(1 for _ in encoding.parts()):
            raise ValueError("two fields have the same key")
        if unknown := {name for name, _ in encoding.root.uses()} - types.keys():
            raise ValueError(f"no type is given for the columns {sorted(unknown)}")
        return encoding

    def matches(self, other: Encoding) -> bool:
        """Whether both make the same batch of the same rows."""
        return self.root == other.root or self.as_json == other.as_json

    def pack(self, source: Source, refittable: bool) -> Store:
        """New data, read and stored as the training data was."""
        columns = read_like(source, self._uses, refittable)
        with locating(source):
            return self._store(columns)

    def _store(self, columns: Columns) -> Store:
        store = Store(columns.rows, dict(self.root.stored(columns)))
        self.root.verify(store)
        return store

    def encode(self, source: Any, reading: Mapping[str, Any]) -> Any:
        """All rows as one batch."""
        store = None
        if not reading and (served := few_rows(source, self._uses)) is not None:
            # The long way then raises the error again, and knows its row and column.
            with contextlib.suppress(DataError):
                store = self._store(served)
        store = store or self.pack(open_source(source, **reading), refittable=False)
        return self.plan(Planner(store)).batch(np.arange(store.rows))

    def fit(self, store: Store, rows: np.ndarray | None) -> Encoding:
        label = None if self.label is None else self.label.fit(store, rows)
        fitted = Encoding(self.features.fit(store, rows), label, self.types)
        fitted.root.verify(store)
        return fitted

    def plan(self, planner: Planner, padded: bool = True) -> Plan:
        return planner.plan(self.root.reader(planner, padded))

    def outputs(self) -> dict[str, str]:
        return {
            "batch" + "".join(f"[{key!r}]" for key in path): form.describe()
            for path, form in self.root.leaves()
        }

    def parts(self) -> Iterator[Any]:
        """Each leaf, or its parts if it is dense. The label's come first."""
        for tree in (self.label, self.features):
            for _, form in tree.leaves() if tree is not None else ():
                yield from form.parts if isinstance(form, Dense) else (form,)

    def named(self, key: Any) -> list[Form]:
        """The leaves at this key or position of the batch, or failing that of something in it."""
        leaves = list(self.root.leaves())
        found = [form for path, form in leaves if (path or (0,)) == (key,)]
        return found or [form for path, form in leaves if isinstance(key, str) and key in path[-1:]]

    def find(self, key: Any) -> list[tuple[Form, str | None]]:
        """The leaves that a key, a position or a column's name means, each with the column if it is one."""
        found: list[tuple[Form, str | None]] = []
        for form in self.named(key):
            columns = {name for name, _ in form.uses()}
            found.append((form, columns.pop() if len(columns) == 1 else None))
        for column in NameIndex(self.types).matches(str(key))[:1]:
            found += [
                (form, column)
                for _, form in self.root.leaves()
                if any(name == column for name, _ in form.uses())
            ]
        return found
