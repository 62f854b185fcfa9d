"""The start of a source, as much as can be read in a few seconds."""

from __future__ import annotations

import _thread
import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from fastframe.fields.reading import no_rows
from fastframe.sources import Source, Want
from fastframe.sources.pieces import TABLE_BYTES, cut, decoded_bytes

MOST_BYTES = 128 << 20
SECONDS = 2.0


class Sample(NamedTuple):
    table: pa.Table
    is_whole: bool


@contextlib.contextmanager
def _interruptible(expired: threading.Event) -> Iterator[None]:
    """A shell's background job ignores SIGINT, and so would not hear the timer."""

    def on_signal(*_: object) -> None:
        if expired.is_set():
            raise KeyboardInterrupt

    with contextlib.ExitStack() as restore:
        if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
            restore.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, on_signal))
        yield


def take_sample(source: Source, most_rows: int, columns: dict[str, Want]) -> Sample:
    """A source may go silent until its end, to learn a type or to filter, so a timer interrupts it."""
    tables: list[pa.Table] = []
    rows = size = 0
    is_whole, expired = False, threading.Event()

    def expire() -> None:
        expired.set()
        _thread.interrupt_main()

    deadline, timer = time.monotonic() + SECONDS, threading.Timer(1.5 * SECONDS, expire)
    with _interruptible(expired), contextlib.closing(source.pieces(columns)) as pieces:
        try:
            try:
                for table in (part for piece in pieces for part in cut(piece, TABLE_BYTES)):
                    if tables and (rows >= most_rows or size >= MOST_BYTES or time.monotonic() > deadline):
                        break
                    tables.append(table)
                    rows, size = rows + table.num_rows, size + decoded_bytes(table)
                    if len(tables) == 1:
                        timer.start()
                else:
                    is_whole = rows <= most_rows
            finally:
                timer.cancel()
                if timer.is_alive():
                    timer.join()
        except KeyboardInterrupt:
            if not expired.is_set():
                raise
    if not tables:
        raise no_rows(source)
    return Sample(pa.concat_tables(tables).slice(0, most_rows), is_whole)
