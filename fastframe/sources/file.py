"""One file to read, wherever its bytes are."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa


@dataclass(frozen=True)
class File:
    #: For messages.
    name: str
    #: Opens the content afresh at its start, decompressed. Only uncompressed content is seekable.
    open: Callable[[], pa.NativeFile]
