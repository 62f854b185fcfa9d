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
from fastframe.fields.conforming import Likeness, Trained
from fastframe.fields.dense import Dense
from fastframe.fields.form import Columns, Form, Group
from fastframe.fields.reading import locating, read_columns
from fastframe.fields.serving import few_rows
from fastframe.fields.tallies import Tallies, Tally
from fastframe.sources import Source, open_source
from fastframe.sources.names import NameIndex
from fastframe.store.plan import Plan, Planner
from fastframe.store.store import Store


class ColumnType(NamedTuple):
    #: As Arrow spells it.
    name: str
    #: What new data is converted to.
    kind: str


def _codings(part: Any) -> Iterator[Coding]:
    return filter(None, getattr(part, "codings", [getattr(part, "coding", None)]))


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
            for coding in _codings(part):
                codings.setdefault(coding.column, coding)
        return codings

    @functools.cached_property
    def _uses(self) -> dict[tuple[str, bool], Trained]:
        features = {name for name, _ in self.features.uses()}
        return {
            (name, numeric): Trained(
                name,
                self.types[name].kind,
                numeric,
                name not in features,
                self.codings.get(name),
                self.types[name].name == "halffloat",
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
        # A padding mask is left out: it only counts its sequence's values, so its copy is never fitted.
        if any(coding.vocabulary is None for part in encoding.parts() for coding in _codings(part)):
            raise ValueError("a field of ids has no vocabulary")
        if unknown := {name for name, _ in encoding.root.uses()} - types.keys():
            raise ValueError(f"no type is given for the columns {sorted(unknown)}")
        return encoding

    def matches(self, other: Encoding) -> bool:
        """Whether both make the same batch of the same rows."""
        return self.root == other.root or self.as_json == other.as_json

    def likeness(self, source: Source) -> Likeness:
        return Likeness.of(source, self._uses.values())

    def store(self, columns: Columns) -> Store:
        store = Store(columns.rows, dict(self.root.stored(columns)))
        self.root.verify(store)
        return store

    def encode(self, source: Any, reading: Mapping[str, Any]) -> Any:
        """All rows as one batch."""
        store = None
        if not reading and (served := few_rows(source, self._uses)) is not None:
            # The long way then raises the error again, and knows its row and column.
            with contextlib.suppress(DataError):
                store = self.store(served)
        if store is None:
            opened = open_source(source, **reading)
            likeness = self.likeness(opened)
            columns = read_columns(opened, likeness.wants, allow_empty=True)
            with locating(opened):
                store = self.store(likeness.conformed(columns, refittable=False))
        return self.plan(Planner(store)).batch(np.arange(store.rows))

    def tallies(self) -> dict[int, Tally]:
        return {part.key: tally for part in self.parts() if (tally := part.tally()) is not None}

    def fitted(self, tallies: Tallies) -> Encoding:
        label = None if self.label is None else self.label.fit(tallies)
        return Encoding(self.features.fit(tallies), label, self.types)

    def fit(self, store: Store, rows: np.ndarray | None) -> Encoding:
        """With statistics and vocabularies from these rows, or from all."""
        tallies = self.tallies()
        # In order, since the store may be on a disk.
        rows = np.sort(rows) if tallies and rows is not None else rows
        for tally in tallies.values():
            tally.add(store, rows)
        fitted = self.fitted(tallies)
        fitted.root.verify(store)
        return fitted

    def keys_awaiting_classes(self) -> set[int]:
        return {part.key for part in self.parts() if any(coding.awaits_classes for coding in _codings(part))}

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
