"""Compressed files, recognised by their first bytes and read as a stream."""

from __future__ import annotations

import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import pyarrow as pa

from fastframe.errors import DataError, Place
from fastframe.sources import limits
from fastframe.sources.file import File
from fastframe.sources.impostors import refuse_impostor
from fastframe.sources.names import listing

SUFFIXES = (".gz", ".gzip", ".bz2", ".zst", ".zstd", ".xz", ".zip")
_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<bz2>BZh[1-9](?:1AY&SY|\x17rE8P))|(?P<zstd>\x28\xb5\x2f\xfd)"
    rb"|(?P<xz>\xfd7zXZ\x00)|(?P<zip>PK\x03\x04|PK\x05\x06)"
)
_UNSUSPECTED = 4 << 20
# zipfile raises RuntimeError for a password or an unknown method.
_FAILURES = (OSError, EOFError, RuntimeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error, pa.ArrowInvalid)


@contextmanager
def _decompressing(name: str) -> Iterator[None]:
    try:
        yield
    except _FAILURES as error:
        raise DataError(
            f"the file cannot be decompressed ({error})",
            place=Place(name),
            remedy="If it is cut short or damaged, fetch or write it again",
        ) from error


def _only_member(archive: zipfile.ZipFile, name: str) -> str:
    members = [
        member
        for member in archive.namelist()
        if not member.endswith(("/", ".DS_Store")) and not member.startswith("__MACOSX/")
    ]
    if len(members) != 1:
        raise DataError(
            f"a zip archive must hold one file, and this one holds {listing(members) or 'none'}",
            place=Place(name),
            remedy="Unpack it and pass the files. Save a spreadsheet as CSV first",
        )
    return members[0]


class _Expanded(io.RawIOBase):
    def __init__(self, file: File, codec: str, measured: bool = False) -> None:
        self._file, self._codec, self._name = file, codec, file.name
        self._measured, self._given = measured, 0
        self._packed = file.open()
        self._allowance = limits.FREE_EXPANSION + limits.MAX_EXPANSION * self._packed.size()
        self._content: Any
        with _decompressing(file.name):
            if codec == "zip":
                archive = zipfile.ZipFile(self._packed)
                self._content = archive.open(_only_member(archive, file.name))
            elif codec == "xz":
                self._content = lzma.LZMAFile(self._packed)  # noqa: SIM115
            else:
                self._content = pa.CompressedInputStream(self._packed, codec)

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        with _decompressing(self._name):
            data: bytes = self._content.read(min(size, self._allowance + 1))
        self._allowance -= len(data)
        self._given += len(data)
        if not self._measured and self._given > limits.MAX_EXPANSION * self._packed.tell() + _UNSUSPECTED:
            self._measure()
        if self._allowance < 0:
            raise DataError(
                f"the file expands to more than {limits.MAX_EXPANSION} times its size",
                place=Place(self._name),
                remedy="If that is as it should be, decompress it first",
            )
        return data

    def _measure(self) -> None:
        """Decompressing is far quicker than parsing, so a suspect file is first run through to its end."""
        self._measured = True
        with _Expanded(self._file, self._codec, measured=True) as ahead:
            while ahead.read(1 << 20):
                pass

    def close(self) -> None:
        self._packed.close()
        super().close()


def decompressed(file: File) -> File:
    """The file's content; the file itself if it is not compressed."""
    with file.open() as stream:
        head = stream.read(64)
    refuse_impostor(head, file.name)
    magic = _MAGIC.match(head)
    if magic is None:
        return file
    return File(file.name, partial(_expand, file, str(magic.lastgroup)), file.path, compressed=True)


def _expand(file: File, codec: str) -> pa.NativeFile:
    return pa.BufferedInputStream(pa.PythonFile(_Expanded(file, codec), "r"), 1 << 16)
