"""A file as chunks of whole UTF-8 lines, less the lines that `skiprows` names."""

from __future__ import annotations

import codecs
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fastframe.errors import DataError, Place
from fastframe.sources.csv.options import Options
from fastframe.sources.file import File

MAX_ROW_BYTES = 128 << 20
LF, CR = 10, 13


def as_array(data: bytes) -> np.ndarray:
    return np.frombuffer(data, np.uint8)


def mark_line_ends(data: bytes) -> np.ndarray:
    """True at the last byte of each LF, CRLF or lone CR."""
    ends = as_array(data) == LF
    if b"\r" in data:
        returns = as_array(data) == CR
        returns[:-1] &= ~ends[1:]
        ends |= returns
    return ends


def count_lines(data: bytes) -> int:
    return int(np.count_nonzero(mark_line_ends(data)))


@dataclass(frozen=True)
class Text:
    """Everything above this class counts lines from 0, and only those that `chunks` yields."""

    file: File
    options: Options

    def place(self, line: int) -> Place:
        if skips := self.options.skips_line:
            line = next(itertools.islice(itertools.filterfalse(skips, itertools.count()), line, None))
        return Place(self.file.name, line=line + 1)

    def chunks(self, size: int) -> Iterator[tuple[int, bytes]]:
        """The first line's number and about `size` bytes. Every chunk ends with a line end."""
        skips = self.options.skips_line
        line = physical_line = 0
        for chunk in self._whole_lines(size):
            count = kept = count_lines(chunk)
            if skips:
                skipped = np.fromiter(map(skips, range(physical_line, physical_line + count)), bool, count)
                if skipped.any():
                    chunk = b"".join(itertools.compress(chunk.splitlines(keepends=True), ~skipped))
                    kept = count_lines(chunk)
            self._check_decodes(chunk, line)
            if chunk:
                yield line, chunk
            line += kept
            physical_line += count

    def _check_decodes(self, chunk: bytes, line: int) -> None:
        if chunk.isascii():
            return
        try:
            chunk.decode()
        except UnicodeDecodeError as error:
            raise self.not_text(line + count_lines(chunk[: error.start])) from None

    def not_text(self, line: int) -> DataError:
        return DataError(
            f"these bytes are not {self.options.encoding} text",
            place=self.place(line),
            remedy='Name the file\'s encoding, such as encoding="cp1252" or encoding="utf-16".',
        )

    def _whole_lines(self, size: int) -> Iterator[bytes]:
        held: list[bytes | memoryview] = []
        held_bytes = 0
        for index, piece in enumerate(self._utf8_pieces(size)):
            if index == 0:
                piece = piece.removeprefix(codecs.BOM_UTF8)
            # A CR in the last place may be half of a CRLF.
            cut = piece.rfind(b"\n") + 1 or piece.rfind(b"\r", 0, -1) + 1
            if cut:
                yield b"".join([*held, memoryview(piece)[:cut]])
                held, held_bytes = [], 0
            held.append(piece[cut:])
            held_bytes += len(piece) - cut
            if held_bytes > MAX_ROW_BYTES:
                raise DataError(
                    f"a line is longer than the limit of {MAX_ROW_BYTES >> 20} MiB",
                    place=Place(self.file.name),
                    remedy="Check that the file is a CSV, or save the table as Parquet.",
                )
        if held_bytes:
            yield b"".join([*held, b"\n"])

    def _utf8_pieces(self, size: int) -> Iterator[bytes]:
        with self.file.open() as stream:
            pieces = iter(lambda: self._read(stream, size), b"")
            if self.options.encoding in ("utf-8", "utf-8-sig"):
                yield from pieces
                return
            try:
                # A byte that does not decode comes out as invalid UTF-8, to be reported with its line.
                for text in codecs.iterdecode(pieces, str(self.options.encoding), "surrogateescape"):
                    yield text.encode(errors="surrogatepass")
            except UnicodeError:
                yield b"\xff"

    def _read(self, stream: pa.NativeFile, size: int) -> bytes:
        try:
            return stream.read(size)
        except (OSError, pa.ArrowInvalid) as error:
            raise DataError(
                f"the file cannot be read to its end ({error})",
                place=Place(self.file.name),
                remedy="It may be truncated or corrupt: get a fresh copy.",
            ) from error
