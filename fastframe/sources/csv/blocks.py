"""The rows of a file, in blocks that can each be parsed alone."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fastframe.errors import DataError
from fastframe.notices import notify
from fastframe.sources.csv.layout import Layout
from fastframe.sources.csv.scan import Block
from fastframe.sources.csv.text import MAX_ROW_BYTES, Chunk, Span, Text, count_lines, mark_line_ends

#: Smaller blocks spend more time in Python, and larger ones fall out of the processor's cache.
BLOCK_BYTES = 6 << 20
#: pyarrow has a fixed cost for each column of each block, so wide tables get larger blocks.
BYTES_PER_COLUMN = 2 << 10
_QUOTE_REMEDY = "Mend the quote, or pass quoting=3 if quotes are ordinary characters in this file."


def read_blocks(text: Text, layout: Layout, span: Span | None = None) -> Iterator[Block]:
    """Blocks cut at true row ends, below the header and without the empty rows that end the file."""
    # Once glibc has freed an allocation this large, it reuses smaller ones instead of mapping each afresh.
    # Without that, page faults on the masks of each block double the time to scan it.
    np.empty(24 << 20, np.uint8)
    held: list[bytes] = []
    held_bytes = scanned_bytes = 0
    line = layout.first_line
    for chunk in _data_chunks(text, layout, span):
        line = line if held else chunk.line
        held.append(layout.dialect.respell(chunk.data))
        chunk = chunk._replace(verbatim=chunk.verbatim and len(held[-1]) == len(chunk.data))
        held_bytes += len(held[-1])
        # Scanning a long row only when it has doubled keeps the work linear.
        if held_bytes < min(2 * scanned_bytes, MAX_ROW_BYTES):
            continue
        block = Block.scan(b"".join(held), line, layout.dialect)
        cut = _finished_bytes(block, text)
        rest = block.data[cut:]
        if cut:
            yield _checked(block.head(cut, chunk.before(rest)), text, layout, span)
        held = [rest] if rest else []
        held_bytes = scanned_bytes = len(rest)
        if held:
            line += count_lines(block.data[:cut])
        if held_bytes > MAX_ROW_BYTES:
            problem = (
                f"this row is longer than the limit of {MAX_ROW_BYTES >> 20} MiB, or its quote never closes"
            )
            raise DataError(problem, place=text.place(line), remedy=_QUOTE_REMEDY)
    block = Block.scan(b"".join(held), line, layout.dialect)
    cut = _finished_bytes(block, text)
    if span and span.stop is not None and not block.ends_in_quote:
        cut = len(block.data)  # Other rows follow the empty ones.
    if cut:
        yield _checked(block.head(cut, None), text, layout, span)
    if block.ends_in_quote:
        raise _quote_error("this quote never closes", block, int(block.opens[-1]), text)


def _data_chunks(text: Text, layout: Layout, span: Span | None) -> Iterator[Chunk]:
    size = max(BLOCK_BYTES, min(layout.width * BYTES_PER_COLUMN, 64 << 20))
    for chunk in text.chunks(size, span):
        if chunk.line >= layout.first_line:
            yield chunk
            continue
        ends = np.flatnonzero(mark_line_ends(chunk.data))[layout.first_line - chunk.line - 1 :]
        if len(ends) > 1:
            yield chunk._replace(line=layout.first_line, data=chunk.data[ends[0] + 1 :])


def _finished_bytes(block: Block, text: Text) -> int:
    """The size of the rows that do not depend on what follows."""
    if (stray := block.stray_quote()) is not None:
        raise _quote_error("this quote does not close at the end of a cell", block, stray, text)
    if block.ends_in_quote:
        return int(block.row_stops().max(initial=0))
    blanks = b" \t\r\n" + block.dialect.delimiter.encode()
    # Stripping copies, so the last bytes go first.
    tail = max(len(block.data) - 4096, 0)
    content = len(block.data[tail:].rstrip(blanks))
    content = tail + content if content else len(block.data.rstrip(blanks))
    return content and content + int(mark_line_ends(block.data[content:]).argmax()) + 1


def _checked(block: Block, text: Text, layout: Layout, span: Span | None) -> Block:
    if span is None:
        _warn_of_merged_rows(block, text, layout)
    return block


def _quote_error(problem: str, block: Block, position: int, text: Text) -> DataError:
    return DataError(
        problem,
        place=text.place(block.line + count_lines(block.data[:position])),
        value=block.data[position : position + 60].splitlines()[0].decode(errors="ignore"),
        remedy=_QUOTE_REMEDY,
    )


def _warn_of_merged_rows(block: Block, text: Text, layout: Layout) -> None:
    """Many TSV writers never quote, so two quotes in their text can enclose whole rows by chance."""
    if block.dialect.sep != "\t" or layout.width == 1 or not block.has_quotes:
        return
    lines = count_lines(block.data)
    if len(block.row_stops()) < lines and block.data.count(b"\t") == lines * (layout.width - 1):
        starts = block.rows().lines
        line = starts[np.diff(starts, append=block.line + lines).argmax()]
        problem = "a quoted cell takes in the following lines, though each of them looks like a row"
        remedy = "Pass quoting=3 if they are rows, or quoting=0 if they are one cell."
        if text.options.quoting is None:
            notify(str(DataError(problem, place=text.place(int(line)), remedy=remedy)))
