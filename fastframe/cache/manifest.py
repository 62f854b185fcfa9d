"""The file that says what is where in an entry's data, and that the data is whole.

It is a line with a checksum, and then JSON. It holds the entry's name, and the data file's size, inode and
times as they were once the data was on disk, so any later write to that file shows.
"""

from __future__ import annotations

import hashlib
import json
import os
from typing import IO, Any

import numpy as np
import pyarrow as pa

from fastframe.building.whole import Built
from fastframe.cache.folder import Entry, create_private, user
from fastframe.cache.workspace import DiskWorkspace, Mapped, on_cache_disk
from fastframe.fields import saving
from fastframe.fields.encoding import ColumnType, Encoding
from fastframe.fields.vocabulary import Vocabulary
from fastframe.store.lists import Lists
from fastframe.store.objects import as_column
from fastframe.store.store import Slot, Store


def _stamp(entry: Entry, data: IO[bytes]) -> list[int | str]:
    status = os.fstat(data.fileno())
    return [entry.path.name, status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns]


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


def can_describe(encoding: Encoding) -> bool:
    """Not if a key of its fields has no form in JSON."""
    try:
        saving.dump((encoding.features, encoding.label), lambda values: None)
    except TypeError:
        return False
    return True


def describe(built: Built, workspace: DiskWorkspace, with_encoding: bool) -> dict[str, Any]:
    """Adds the dictionaries to the data, each once, though the store and a vocabulary may share it."""
    store, mapped = built.store, workspace.mapped
    written: dict[int, int] = {}

    def numpy(array: np.ndarray) -> list[Any]:
        return [mapped.offset_of(array), array.shape, array.dtype.str]

    def arrow(array: pa.Array) -> int:
        if id(array) not in written:
            written[id(array)] = workspace.append(array)
        return written[id(array)]

    forms = (built.encoding.features, built.encoding.label) if with_encoding else None
    return {
        "records": numpy(store.records),
        "slots": [
            [key, slot.offset, slot.dtype.str, slot.width, list(map(arrow, slot.dictionaries))]
            for key, slot in store.slots.items()
        ],
        "lists": [
            [
                key,
                list(map(numpy, (*lists.levels, lists.values))),
                None if lists.dictionary is None else arrow(lists.dictionary),
            ]
            for key, lists in store.lists.items()
        ],
        "objects": list(workspace.chunks.items()),
        "forms": saving.dump(forms, lambda values: {"is": "vocabulary", "offset": arrow(values)}),
        "types": built.encoding.types,
        "origin": built.origin,
        "has_unused": built.source is not None,
    }


def restore(document: dict[str, Any], mapped: Mapped, like: Encoding | None) -> Built:
    lists = {}
    for key, (*levels, values), dictionary in document["lists"]:
        lists[key] = Lists(
            tuple(mapped.numpy(*level) for level in levels),
            mapped.numpy(*values),
            None if dictionary is None else mapped.arrow(dictionary),
        )
    store = Store.laid_out(
        mapped.numpy(*document["records"]),
        {
            key: Slot(offset, np.dtype(dtype), width, tuple(map(mapped.arrow, dictionaries)))
            for key, offset, dtype, width, dictionaries in document["slots"]
        },
        lists,
        {key: as_column(list(map(mapped.arrow, offsets))) for key, offsets in document["objects"]},
    )
    if like is None:
        features, label = saving.load(
            document["forms"], lambda saved: Vocabulary(mapped.arrow(saved["offset"]))
        )
        like = Encoding(
            features, label, {name: ColumnType(*kind) for name, kind in document["types"].items()}
        )
    return Built(like, store, document["origin"], None)


def commit(entry: Entry, data: IO[bytes], document: dict[str, Any]) -> None:
    with on_cache_disk():
        # In the past, so that a write within the same tick of the clock still changes it.
        os.utime(data.fileno() if os.utime in os.supports_fd else entry.data, (1e9, 1e9))
        os.fsync(data.fileno())
        content = json.dumps({**document, "stamp": _stamp(entry, data)}).encode()
        with create_private(entry.manifest) as file:
            file.write(_checksum(content) + b"\n" + content)
    entry.mark_used()


def read(entry: Entry, data: IO[bytes] | None = None) -> dict[str, Any] | None:
    """`None` unless the manifest is whole, and the data, if given, is the user's and as it was written."""
    # By the open file, since whoever owns the cache's folder could swap the entry after any other check.
    if data is not None and os.fstat(data.fileno()).st_uid != user():
        return None
    checksum, _, content = entry.manifest.read_bytes().partition(b"\n")
    if checksum != _checksum(content):
        return None
    document: dict[str, Any] = json.loads(content)
    return document if data is None or document["stamp"] == _stamp(entry, data) else None
