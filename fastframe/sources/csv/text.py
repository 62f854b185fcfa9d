"""A file as chunks of whole UTF-8 lines, less the lines that `skiprows` names."""

from __future__ import annotations

import codecs
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastframe.errors import DataError, Place
from fastframe.sources.csv.options import Options
from fastframe.sources.file import File

MAX_ROW_BYTES = 128 << 20
# The masks of a slice this long stay in the processor's own cache.
_SLICE_BYTES = 192 << 10
LF, CR = 10, 13
_DOS_END_OF_FILE = b"\x1a"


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
    array, count = as_array(data), 0
    for start in range(0, len(data), _SLICE_BYTES):
        stop = start + _SLICE_BYTES
        count += int(np.count_nonzero(array[start:stop] == LF))
        if data.find(b"\r", start, stop) >= 0:
            returns, following = array[start:stop] == CR, array[start + 1 : stop + 1]
            returns[: len(following)] &= following != LF
            count += int(np.count_nonzero(returns))
    return count


class Position(NamedTuple):
    """The start of a line."""

    offset: int
    line: int
    #: Counting the lines that `skiprows` names too.
    physical_line: int


START = Position(0, 0, 0)


class Span(NamedTuple):
    start: Position
    #: An offset, or `None` for the end of the file.
    stop: int | None


class Chunk(NamedTuple):
    line: int
    #: Whole lines, each with its line end.
    data: bytes
    #: `None` if the file cannot seek.
    end: Position | None
    #: Whether `data` is the file's own bytes up to `end`.
    verbatim: bool

    def before(self, rest: bytes) -> Position | None:
        """Where its last lines start, if that can be told."""
        if not rest or self.end is None:
            return self.end
        if not self.verbatim or len(rest) > len(self.data):
            return None
        lines = count_lines(rest)
        return Position(self.end.offset - len(rest), self.end.line - lines, self.end.physical_line - lines)


@dataclass(frozen=True)
class Text:
    """Everything above this class counts lines from 0, and only those that `chunks` yields."""

    file: File
    options: Options

    def place(self, line: int) -> Place:
        if skips := self.options.skips_line:
            line = next(itertools.islice(itertools.filterfalse(skips, itertools.count()), line, None))
        return Place(self.file.name, line=line + 1)

    @property
    def can_seek(self) -> bool:
        """Whether reading can start at any line."""
        return not self.file.compressed and self._has_ascii_line_ends

    @property
    def _is_utf8(self) -> bool:
        return self.options.encoding in ("utf-8", "utf-8-sig")

    @property
    def _has_ascii_line_ends(self) -> bool:
        encoding = str(self.options.encoding)
        has_state = encoding.startswith(("iso2022", "utf-7", "hz"))
        return self._is_utf8 or ("\r\n".encode(encoding) == b"\r\n" and not has_state)

    def chunks(self, size: int, span: Span | None = None) -> Iterator[Chunk]:
        """About `size` bytes at a time."""
        skips, can_seek = self.options.skips_line, self.can_seek
        recodes = not self._is_utf8 and self._has_ascii_line_ends
        _, line, physical_line = span.start if span else START
        for raw, offset in self._whole_lines(size, span):
            chunk = raw if raw.endswith((b"\n", b"\r")) else raw + b"\n"
            if recodes and not chunk.isascii():
                chunk = b"".join(self._recode([chunk]))
            count = kept = count_lines(chunk)
            if skips:
                skipped = np.fromiter(map(skips, range(physical_line, physical_line + count)), bool, count)
                if skipped.any():
                    chunk = b"".join(itertools.compress(chunk.splitlines(keepends=True), ~skipped))
                    kept = count_lines(chunk)
            self._check_decodes(chunk, line)
            end = Position(offset, line + kept, physical_line + count)
            if chunk:
                yield Chunk(line, chunk, end if can_seek else None, chunk is raw)
            _, line, physical_line = end

    def _check_decodes(self, chunk: bytes, line: int) -> None:
        # Unlike `isascii`, this uses vector instructions and lets other threads run.
        if as_array(chunk).max(initial=0) < 128:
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

    def _whole_lines(self, size: int, span: Span | None) -> Iterator[tuple[bytes, int]]:
        """Lines, and the offset at which they end. The file's last may lack its line end."""
        held: list[bytes | memoryview] = []
        held_bytes = 0
        offset = span.start.offset if span else 0
        pieces = self._pieces(size, span)
        for piece in pieces if self._has_ascii_line_ends else self._recode(pieces):
            at_start, offset = offset == 0, offset + len(piece)
            if at_start and (self._is_utf8 or not self._has_ascii_line_ends):
                piece = piece.removeprefix(codecs.BOM_UTF8)
            # A CR in the last place may be half of a CRLF.
            cut = piece.rfind(b"\n") + 1 or piece.rfind(b"\r", 0, -1) + 1
            if cut:
                lines = b"".join([*held, memoryview(piece)[:cut]]) if held_bytes else piece[:cut]
                yield lines, offset - len(piece) + cut
                held, held_bytes = [], 0
            held.append(piece[cut:])
            held_bytes += len(piece) - cut
            if held_bytes > MAX_ROW_BYTES:
                raise DataError(
                    f"a line is longer than the limit of {MAX_ROW_BYTES >> 20} MiB",
                    place=Place(self.file.name),
                    remedy="Check that the file is a CSV, or save the table as Parquet.",
                )
        if rest := b"".join(held).removesuffix(_DOS_END_OF_FILE):
            yield rest, offset

    def _pieces(self, size: int, span: Span | None) -> Iterator[bytes]:
        with self.file.open() as stream:
            if span is None and self.file.path and self.can_seek:
                yield from self._pieces_of_lines(stream, size)
                return
            if span is None:
                yield from iter(lambda: self._read(stream, size), b"")
                return
            stream.seek(span.start.offset)
            stop = stream.size() if span.stop is None else span.stop
            # A section is most often a block and a few bytes.
            size = max(size, (stop - span.start.offset) // max((stop - span.start.offset) // size, 1) + 1)
            for offset in range(span.start.offset, stop, size):
                yield self._read(stream, min(size, stop - offset))

    def _pieces_of_lines(self, stream: pa.NativeFile, size: int) -> Iterator[bytes]:
        """Each ends at the last line end of its `size` bytes if that is near, which spares joining them."""
        end, reach = stream.size(), min(size, _SLICE_BYTES // 16)
        for stop in range(size, end, size):
            start = stream.tell()
            stream.seek(stop - reach)
            cut = self._read(stream, reach).rfind(b"\n") + 1 or reach
            stream.seek(start)
            yield self._read(stream, stop - reach + cut - start)
        yield from iter(lambda: self._read(stream, 2 * size), b"")

    def _recode(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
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
