"""Handing a file to one of pyarrow's readers."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import pyarrow as pa

from fastframe.errors import DataError, Place
from fastframe.sources.file import File


def seekable(file: File) -> File:
    """Decompressed in full, which also keeps pyarrow's threads from calling Python as it exits."""
    return in_memory(file) if file.compressed else file


def in_memory(file: File) -> File:
    with file.open() as stream:
        content = stream.read()
    return File(file.name, partial(pa.BufferReader, content))


@contextmanager
def opened(file: File, format: str) -> Iterator[pa.NativeFile]:
    """The content, seekable. Whatever pyarrow then finds wrong with it becomes a `DataError`."""
    with seekable(file).open() as stream:
        try:
            yield stream
        except DataError as error:
            error.place = replace(error.place, file=file.name)
            raise
        except (pa.ArrowException, OSError, ValueError, KeyError) as error:
            # A lack of memory says nothing about the file, unless a length in it asked for terabytes.
            if isinstance(error, MemoryError) and not re.search(r"size \d{13}", str(error)):
                raise
            raise DataError(
                f"the file cannot be read as {format} ({str(error).strip()[:300]!r})",
                place=Place(file.name),
                remedy="If it is cut short or damaged, fetch or write it again; if it is another format, "
                "pass format=",
            ) from error
