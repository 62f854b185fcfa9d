"""`pyarrow.compute`, imported at its first use.

It takes as long to import as the rest of the package, and a worker or a reopened cache may never need it.
"""

from __future__ import annotations

import importlib
from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    globals()[name] = getattr(importlib.import_module("pyarrow.compute"), name)
    return globals()[name]
