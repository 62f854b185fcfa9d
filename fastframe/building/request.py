"""What a user asked a `Dataset` or a `Stream` to open."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

from fastframe.fields.encoding import Encoding
from fastframe.fields.schema import Schema, encoding_of
from fastframe.sources import Source, open_source


# No repr, since the source and its options may hold credentials.
@dataclass(frozen=True, repr=False)
class Request:
    source: Any
    fields: Any
    label: Any
    #: It takes the place of `fields` and `label`.
    like: Encoding | None
    reading: dict[str, Any]

    def open(self) -> Source:
        return open_source(self.source, **self.reading)


def checked_request(source: Any, fields: Any, label: Any, like: Any, reading: dict[str, Any]) -> Request:
    if "columns" in reading:
        raise TypeError("columns are chosen with fields=, not columns=")
    if like is None:
        if label is True:
            raise TypeError("label takes a column's name or a field")
        return Request(source, fields, None if label is False else label, None, reading)
    schema = like if isinstance(like, Schema) else getattr(like, "schema", None)
    if isinstance(like, (str, os.PathLike)):
        raise TypeError("like takes a schema and not its path; pass like=ff.Schema.load(path)")
    if not isinstance(schema, Schema):
        raise TypeError(
            f"like takes an ff.Dataset, an ff.Stream or an ff.Schema, not a {type(like).__name__}"
        )
    if fields is not None or not (label is None or isinstance(label, bool)):
        raise ValueError(
            "like= brings its own fields and label, so give neither; only label=False is allowed"
        )
    encoding = encoding_of(schema)
    return Request(source, None, None, encoding.without_label if label is False else encoding, reading)
