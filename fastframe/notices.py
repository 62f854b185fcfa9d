"""Warnings that point at the user's own line."""

from __future__ import annotations

import contextlib
import sys
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from types import FrameType

# A context manager that decorates one of our functions adds a frame.
_OUR_FRAMES = ("fastframe.", "contextlib")
#: A thread that works for another takes over its value.
RECORD: ContextVar[list[str] | None] = ContextVar("RECORD", default=None)


@contextlib.contextmanager
def recording() -> Iterator[list[str]]:
    """Also lists the block's warnings. Unlike `catch_warnings`, it is safe beside other threads."""
    messages: list[str] = []
    token = RECORD.set(messages)
    try:
        yield messages
    finally:
        RECORD.reset(token)


def notify(message: str) -> None:
    if (messages := RECORD.get()) is not None:
        messages.append(message)
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith(_OUR_FRAMES):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
