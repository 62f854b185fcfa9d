"""The scan that fits a stream, in less memory than a dataset's takes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, cast

from fastframe.sources import Source, Want
from fastframe.sources.ahead import chain_ahead
from fastframe.sources.pieces import Tables, regrouped

_TABLE_BYTES = 4 << 20
# A reader's pages, and the tables of one step.
_SECTION_BYTES = 32 << 20


class _BySection:
    def __init__(self, source: Source) -> None:
        self._source = source

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)

    def scan(self, columns: Mapping[str, Want]) -> Tables:
        sections = (section.tables(_TABLE_BYTES) for section in self._source.sections(columns))
        return regrouped(chain_ahead(sections, _SECTION_BYTES))


def scanned_leanly(source: Source) -> Source:
    """A source's own scan reads ahead in several row groups of each of several files.

    The sections of a file of text are known only after a scan, so that keeps its own.
    """
    return cast(Source, _BySection(source)) if source.typed else source
