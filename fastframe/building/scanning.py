"""A fitted encoding with no store, from a scan of only those columns that it depends on."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from fastframe.building.advice import FeatureCheck, suggest_fields
from fastframe.building.passes import Passes
from fastframe.building.request import Request
from fastframe.errors import DataError
from fastframe.fields.conforming import Likeness
from fastframe.fields.dense import Dense
from fastframe.fields.encoding import Encoding
from fastframe.fields.form import Columns, Form
from fastframe.fields.reading import Wants, first_columns, locating
from fastframe.fields.resolve import selection
from fastframe.fields.settle import can_vary_without_gaps
from fastframe.sources import Source, Want
from fastframe.sources.ahead import chain_ahead
from fastframe.sources.pieces import Tables, regrouped
from fastframe.store.store import Store

_TABLE_BYTES = 4 << 20
# A reader's pages, and the tables of one step.
_SECTION_BYTES = 32 << 20


def _scan_leanly(source: Source, columns: Mapping[str, Want]) -> Tables:
    """A source's own scan reads ahead in several row groups of each of several files."""
    sections = (section.tables(_TABLE_BYTES) for section in source.sections(columns))
    return regrouped(chain_ahead(sections, _SECTION_BYTES))


def _fitted_forms(encoding: Encoding) -> list[Form]:
    """The leaves, with only their parts that have something to fit."""
    forms: list[Form] = []
    for _, form in encoding.root.leaves():
        if isinstance(form, Dense):
            forms.append(replace(form, parts=tuple(part for part in form.parts if part.tally())))
        elif form.tally():
            forms.append(form)
    return forms


class _Fitter:
    def __init__(self, implied: tuple[str, ...]) -> None:
        self.tallies: dict[int, Any] | None = None
        self.check = FeatureCheck(implied)

    def add(self, encoding: Encoding, columns: Columns) -> None:
        self.tallies = encoding.tallies() if self.tallies is None else self.tallies
        stored = (item for form in _fitted_forms(encoding) for item in form.stored(columns))
        store = Store(columns.rows, dict(stored))
        for tally in self.tallies.values():
            tally.add(store, None)
        self.check.add(encoding, columns)


def _columns_to_scan(passes: Passes) -> tuple[Wants, Columns]:
    source = passes.source
    try:
        first = first_columns(source, passes.wants)
        survey = passes.settle_from(first)
    except DataError as error:
        suggest_fields(source, passes.implied, error)
        raise
    names = {name for form in _fitted_forms(survey.encoding) for name, _ in form.uses()}
    for field in survey.open_fields:
        if can_vary_without_gaps(field, first) or not source.is_complete(selection(field)):
            names.add(selection(field))
    return passes.wants.only(names), first


def fit_by_scanning(request: Request, source: Source) -> tuple[Encoding, Likeness]:
    """The encoding, and how the source's columns are read for it."""
    # The sections of a file of text are known only after a scan, so that keeps its own.
    passes = Passes(request, source, partial(_scan_leanly, source) if source.typed else None)
    if passes.likeness is not None:
        return passes.encoding, passes.likeness
    # A file of text must be read whole for its types anyway.
    asked, first = _columns_to_scan(passes) if source.typed else (passes.wants, None)
    fitter = passes.run(lambda: _Fitter(passes.implied), asked) if asked.first else _Fitter(passes.implied)
    with locating(source):
        encoding = passes.encoding.fitted(fitter.tallies or {})
    if first is not None:
        fitter.check.add(encoding, first)
    fitter.check.warn()
    return encoding, Likeness(passes.wants)
