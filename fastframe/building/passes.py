"""Passes over a source's pieces, repeated until no piece changes how those before it should be read."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator, Mapping
from functools import partial
from typing import Protocol, TypeVar

from fastframe.building.advice import suggest_fields
from fastframe.building.request import Request
from fastframe.building.survey import Survey
from fastframe.errors import DataError
from fastframe.fields.blame import Blame
from fastframe.fields.conforming import Likeness
from fastframe.fields.encoding import Encoding
from fastframe.fields.form import Columns
from fastframe.fields.reading import Wants, columns_from, locating, no_rows, whole
from fastframe.fields.resolve import names_of, resolve, wants
from fastframe.progress import progress
from fastframe.sources import Retyped, Source, Want
from fastframe.sources.base import drain
from fastframe.sources.pieces import Tables

Scan = Callable[[Mapping[str, Want]], Tables]


class Sink(Protocol):
    def add(self, encoding: Encoding, columns: Columns) -> None: ...


AnySink = TypeVar("AnySink", bound=Sink)


class Passes:
    def __init__(self, request: Request, source: Source, scan: Scan | None = None) -> None:
        """`scan` takes the place of the source's own."""
        if not source.names:
            raise DataError("the table has no columns", place=source.locate(None), remedy="Check the source")
        self.source, self._like = source, request.like
        self._scan = (scan or source.scan) if source.bounded else partial(whole, source)
        self._survey: Survey | None = None
        #: The features that `label=` alone chose.
        self.implied: tuple[str, ...] = ()
        self.likeness: Likeness | None = None
        if request.like is None:
            self._trees = resolve(source, request.fields, request.label)
            self.wants = Wants.of(wants(self._trees))
            if request.fields is None and request.label is not None:
                self.implied = names_of(self._trees[0])
        else:
            self.likeness = request.like.likeness(source)
            self.wants = self.likeness.wants

    @property
    def encoding(self) -> Encoding:
        if self._like is not None:
            return self._like
        assert self._survey is not None
        return self._survey.encoding

    def settle_from(self, first: Columns) -> Survey:
        with locating(self.source):
            self._survey = Survey(self._trees, first)
        return self._survey

    def _feed(self, pieces: Generator[Columns, None, None], sink: Sink) -> bool:
        """False if the pass must be repeated."""
        start, is_sound = 0, True
        with progress("Reading", " rows") as advance:
            for columns in pieces:
                if not columns.rows:
                    continue
                try:
                    with Blame(None, start.__add__):
                        if self.likeness is not None:
                            columns = self.likeness.conformed(columns, refittable=True)
                        elif self._survey is None:
                            self._survey = Survey(self._trees, columns)
                        elif self._survey.learn(columns) and start:
                            is_sound = False
                        if is_sound:
                            sink.add(self.encoding, columns)
                except DataError as error:
                    self._require_final_type(error, pieces)
                    with locating(self.source):
                        raise
                start += columns.rows
                advance(columns.rows)
        if not start:
            raise no_rows(self.source)
        return is_sound

    def _require_final_type(self, error: DataError, pieces: Generator[Columns, None, None]) -> None:
        """`NA` is a missing label among numbers, and a class once a later row makes the column text."""
        is_inferred = not self.source.typed and self.wants.first.get(error.column or "") is Want.NATURAL
        if is_inferred and not drain(pieces):
            raise Retyped

    def run(self, new_sink: Callable[[], AnySink], asked: Wants | None = None) -> AnySink:
        """The sink of the pass that held. Its rows were all given with the final encoding."""
        while True:
            sink = new_sink()
            try:
                with contextlib.closing(
                    columns_from(self._scan, self.source.typed, asked or self.wants)
                ) as pieces:
                    if self._feed(pieces, sink):
                        return sink
            except Retyped:
                self._survey = None
            except DataError as error:
                suggest_fields(self.source, self.implied, error)
                raise
