"""One file to read, wherever its bytes are."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from fastframe.sources.sections import file_changed

#: Offsets of the first byte, and of the one after the last.
Range = tuple[int, int]


@dataclass(frozen=True)
class File:
    #: For messages.
    name: str
    #: Opens the content afresh at its start, decompressed. It must be picklable.
    open: Callable[[], pa.NativeFile]
    #: Absolute, where the bytes are on a local disk.
    path: str | None = None
    #: If so, the content cannot seek.
    compressed: bool = False
    #: Where the bytes are far away: opens it with these ranges already fetched.
    open_ranges: Callable[[Sequence[Range]], pa.NativeFile] | None = None

    def of_size(self, size: int) -> File:
        """For reading at offsets that were learnt earlier: opening it raises if it has another size."""
        return self if self.compressed else replace(self, open=partial(_open_of_size, self, size))


def _open_of_size(file: File, size: int) -> pa.NativeFile:
    try:
        stream = file.open()
    except FileNotFoundError as error:
        raise file_changed(file.name) from error
    if stream.size() != size:
        stream.close()
        raise file_changed(file.name)
    return stream
