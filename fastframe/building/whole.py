"""All of a source as one store."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from fastframe.building.advice import FeatureCheck
from fastframe.building.joining import Joiner
from fastframe.building.passes import Passes
from fastframe.building.request import Request
from fastframe.building.workspace import Workspace
from fastframe.fields.encoding import Encoding
from fastframe.fields.form import Columns
from fastframe.fields.reading import locating
from fastframe.sources import Source
from fastframe.store.store import Store


@dataclass(frozen=True)
class Built:
    encoding: Encoding
    store: Store
    origin: str
    #: Gives the source, if it may have values that the store lacks.
    source: Callable[[], Source] | None
    #: Those that the build gave, where it was not this process's.
    warnings: Sequence[str] = ()


class _Packer:
    def __init__(self, workspace: Workspace, implied: tuple[str, ...]) -> None:
        self.joiner, self.check = Joiner(workspace), FeatureCheck(implied)

    def add(self, encoding: Encoding, columns: Columns) -> None:
        self.joiner.add(columns.rows, dict(encoding.root.stored(columns)))
        self.check.add(encoding, columns)


def build(request: Request, workspace: Workspace) -> Built:
    source = request.open()
    passes = Passes(request, source)
    packer = passes.run(lambda: _Packer(workspace, passes.implied))
    # Arrow keeps the pages that reading took, which joining and fitting would otherwise add to.
    pa.default_memory_pool().release_unused()
    encoding = passes.encoding
    class_keys = encoding.keys_awaiting_classes()
    store = packer.joiner.finish(class_keys)
    with locating(source):
        if request.like is None:
            encoding = encoding.fit(store, None)
        else:
            encoding.root.verify(store)
    # Codes that count a label's classes from 0 are its ids, and no split changes them.
    store = store.without_dictionaries(class_keys)
    packer.check.warn()
    has_unused = len({name for name, _ in encoding.root.uses()}) < len(source.names)
    is_hashed = any(coding.buckets for coding in encoding.codings.values())
    # A bounded source costs little to keep, and has the ids that a float32 field rounds.
    is_kept = has_unused or is_hashed or source.bounded
    if is_kept:
        source.hold()
    return Built(encoding, store, source.describe(), (lambda: source) if is_kept else None)
