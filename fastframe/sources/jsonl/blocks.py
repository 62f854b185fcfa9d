"""JSON Lines text in blocks of whole lines, which can be read again and are known to be the same."""

from __future__ import annotations

import io
import zlib
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastframe.errors import DataError
from fastframe.sources.file import File
from fastframe.sources.sections import file_changed


class Block(NamedTuple):
    #: Where it starts: the byte and the row count from 0, and the line from 1.
    offset: int
    row: int
    line: int
    size: int
    rows: int
    checksum: int
    #: Whether every row starts with `{` and ends with `}`.
    is_braced: bool


Text = tuple[Block, bytes]


def cut_blocks(
    stream: io.BufferedIOBase, sizes: Iterable[int], row: int = 0, line: int = 1
) -> Iterator[Text]:
    """Each block runs on from its size to the end of a line."""
    offset = 0
    for size in sizes:
        if not (data := stream.read(size) + stream.readline()):
            return
        lines, rows, is_braced = _count(data)
        yield Block(offset, row, line, len(data), rows, zlib.crc32(data), is_braced), data
        if len(data) < size:
            return
        offset, row, line = offset + len(data), row + rows, line + lines


def _count(data: bytes) -> tuple[int, int, bool]:
    """The lines, those that are not blank, and whether those are all braced."""
    codes = np.frombuffer(data, np.uint8)
    stops = np.append(np.flatnonzero(codes[:-1] == ord("\n")), len(data) - data.endswith(b"\n"))
    starts = np.append(0, stops[:-1] + 1)
    lasts = stops - 1 - (codes[stops - 1] == ord("\r"))
    odd = (codes[starts] != ord("{")) | (codes.take(lasts, mode="clip") != ord("}"))
    others = [data[start:stop].strip() for start, stop in zip(starts[odd], stops[odd], strict=True)]
    is_braced = all(line[:1] + line[-1:] in (b"", b"{}") for line in others)
    return len(stops), len(stops) - others.count(b""), is_braced


def numbered_lines(block: Block, data: bytes) -> Iterator[tuple[int, bytes]]:
    """The lines that are not blank."""
    return (pair for pair in enumerate(io.BytesIO(data), block.line) if not pair[1].isspace())


def read_again(file: File, blocks: Sequence[Block], end: int) -> Generator[Text, None, None]:
    """Some blocks, in order, of a file whose content had `end` bytes."""
    if not blocks:
        return
    try:
        with file.of_size(end).open() as stream:
            position = 0
            for block in blocks:
                if file.compressed:
                    for at in range(position, block.offset, 1 << 20):
                        stream.read(min(block.offset - at, 1 << 20))
                else:
                    stream.seek(block.offset)
                data, position = stream.read(block.size), block.offset + block.size
                if zlib.crc32(data) != block.checksum or (position == end and stream.read(1)):
                    raise file_changed(file.name)
                yield block, data
    except (FileNotFoundError, DataError) as error:
        # A local file was once decompressed without fault. A remote one has failures of its own.
        if file.path is None or not file.compressed:
            raise
        raise file_changed(file.name) from error
