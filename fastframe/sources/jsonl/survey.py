"""The pass that opens a JSON Lines file: it checks every line, and learns the columns and the blocks."""

from __future__ import annotations

import io
import os
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import chain, islice, repeat
from typing import Any

import pyarrow as pa

from fastframe.errors import DataError
from fastframe.sources.ahead import map_ahead
from fastframe.sources.file import File
from fastframe.sources.jsonl.blocks import Block, Text, cut_blocks, read_again
from fastframe.sources.jsonl.layout import MOST_CELLS, Layout
from fastframe.sources.jsonl.parse import arrow_rows, python_rows
from fastframe.sources.jsonl.shape import Shape, with_array, with_rows
from fastframe.sources.limits import MAX_COLUMNS, MAX_STRUCT_KEYS
from fastframe.sources.rows import check_gaps

#: The first block, which Python parses to find types for pyarrow.
SAMPLE_BYTES = 256 << 10
BLOCK_BYTES = 4 << 20
#: Tables up to this size, for all of a source's files together, are kept and not parsed again.
KEPT_BYTES = 96 << 20
_MANY_COLUMNS = 256
# Many remote objects are opened at once, and the large ones would each hold their blocks.
_AT_ONCE = 2
_TURNS = threading.Semaphore(_AT_ONCE)


def _renew_turns() -> None:
    """A forked process lacks the threads that would give theirs back."""
    global _TURNS
    _TURNS = threading.Semaphore(_AT_ONCE)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_turns)


class Survey:
    """What it learns does not depend on the number of threads, since a stream's order follows from it."""

    def __init__(self, file: File) -> None:
        self._file = file
        self.blocks: list[Block] = []
        self._shape = Shape()
        #: `None` while the shape is an error, which a later line may undo. pyarrow's rows never change it.
        self._layout: Layout | None = None
        self._schema: pa.Schema | None = None
        self._by_arrow: list[Block] = []
        #: The keys and values in the rows that Python parsed.
        self._pairs = 0
        self._tables: dict[Block, tuple[Shape, pa.Table]] = {}
        self._room = KEPT_BYTES
        self._decoded: Counter[str] = Counter()
        self._decoded_from = 0

        self._scan()
        self._settle()
        self.layout = self._layout or Layout(self._shape)
        self.kept = self._valid_tables()
        #: By column, the decoded bytes for each byte of text, where they were seen.
        self.densities = {name: size / self._decoded_from for name, size in self._decoded.items()}

    @property
    def size(self) -> int:
        return self.blocks[-1].offset + self.blocks[-1].size if self.blocks else 0

    def _sizes(self) -> Iterator[int]:
        yield from (SAMPLE_BYTES, BLOCK_BYTES // 4)
        if self._file.compressed:
            # A stream holds a block of each of many such files, and has not budgeted for more.
            yield from repeat(BLOCK_BYTES // 4)
        # Each column of each block has a fixed cost.
        yield from repeat(BLOCK_BYTES * (2 if len(self._shape.fields or ()) > _MANY_COLUMNS else 1))

    def _scan(self) -> None:
        file = self._file
        with file.open_ranges([(0, BLOCK_BYTES // 2)]) if file.open_ranges else file.open() as stream:
            if not file.compressed and stream.size() > KEPT_BYTES:
                self._room = 0
            texts = cut_blocks(io.BufferedReader(stream, 1 << 16), self._sizes())
            head = list(islice(texts, 2))
            if head:
                self._learn(*head.pop(0), None)
            if head:
                with _TURNS:
                    self._learn_ahead(chain(head, texts))

    def _learn_ahead(self, texts: Iterator[Text]) -> None:
        def parse(text: Text, schema: pa.Schema | None) -> tuple[Text, pa.Schema | None, pa.Array | None]:
            return text, schema, arrow_rows(*text, schema, skip_others=False)

        jobs = ((text, self._schema_for(text[0])) for text in texts)
        with closing(map_ahead(lambda job: parse(*job), jobs)) as results:
            for text, schema, parsed in results:
                if schema is not (latest := self._schema_for(text[0])):
                    parsed = parse(text, latest)[2]
                self._learn(*text, parsed)
                if len(self._shape.fields or ()) > MAX_COLUMNS:
                    # It will be refused whatever else is learnt, and the names could fill the memory.
                    self._by_arrow.clear()
                    return

    def _schema_for(self, block: Block) -> pa.Schema | None:
        if self._layout is None or block.rows * len(self._layout.leaves) > MOST_CELLS:
            return None
        self._schema = self._schema or self._layout.parser_schema(self._layout.leaves)
        return self._schema

    def _learn(self, block: Block, data: bytes, parsed: pa.Array | None) -> None:
        self.blocks.append(block)
        rows: list[dict[str, Any]] | None = None
        if parsed is not None and (shape := with_array(self._shape, parsed)) is not None:
            self._by_arrow.append(block)
            self._shape = shape
        else:
            rows = self._learn_in_python(block, data)
        layout = self._layout
        if layout is None or not 0 < block.rows * len(layout.leaves) <= MOST_CELLS:
            return
        # A column that cannot be read is an error only for those who ask for it.
        with suppress(DataError):
            if rows is None:
                self._keep(block, layout.from_arrow(parsed, layout.leaves))
            elif self._room > 0 or not self._decoded:
                self._keep(block, layout.from_python(rows, layout.leaves))

    def _learn_in_python(self, block: Block, data: bytes) -> list[dict[str, Any]]:
        rows = python_rows(block, data, self._file.name)
        self._pairs += sum(map(len, rows))
        self._shape = with_rows(self._shape, rows)
        if self._layout is None or self._layout.shape != self._shape:
            self._layout = self._schema = None
            with suppress(DataError):
                self._layout = Layout(self._shape)
        return rows

    def _keep(self, block: Block, table: pa.Table) -> None:
        sizes = [column.get_total_buffer_size() for column in table.columns]
        self._decoded.update(dict(zip(table.column_names, sizes, strict=True)))
        self._decoded_from += block.size
        self._room -= sum(sizes)
        self._tables[block] = self._shape, table
        if self._room < 0:
            self._tables.clear()

    def _settle(self) -> None:
        """pyarrow does not tell `1` from `1.0`, or `null` from no key. Python does, where it matters."""
        keys = len(self._shape.fields or ())
        if self._by_arrow and (keys > MAX_STRUCT_KEYS or self._shape.keeps_nan):
            for text in read_again(self._file, self._by_arrow, self.size):
                self._learn_in_python(*text)
        if keys > MAX_STRUCT_KEYS:
            check_gaps(keys, sum(block.rows for block in self.blocks), self._pairs)

    def _valid_tables(self) -> dict[Block, pa.Table]:
        """Those that later lines did not outdate."""
        if all(shape is self._shape for shape, _ in self._tables.values()):
            return {block: table for block, (_, table) in self._tables.items()}
        leaves = self.layout.leaves
        try:
            types = self.layout.types(leaves)
        except DataError:
            return {}
        names = [leaf.name for leaf in leaves]
        return {
            block: table
            for block, (shape, table) in self._tables.items()
            if shape == self._shape or not shape.keeps_nan
            if table.column_names == names and table.schema.types == types
        }
