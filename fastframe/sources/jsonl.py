"""JSON Lines: one object a line.

Python's parser gives the meaning, since pyarrow's inference rounds large integers and turns text into
dates. pyarrow is several times faster, so it reads a large file under the types that the first lines
have, and Python takes over if the rest does not fit them.
"""

from __future__ import annotations

import io
import json
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import pyarrow as pa

from fastframe import compute as pc
from fastframe.errors import DataError, Place
from fastframe.sources.arrow import ArrowTable
from fastframe.sources.base import Source, Want
from fastframe.sources.binary import in_memory, seekable
from fastframe.sources.cells import cells_to_arrow
from fastframe.sources.file import File
from fastframe.sources.limits import MAX_NESTING
from fastframe.sources.normalise import is_list
from fastframe.sources.rows import open_dict_rows

SAMPLE_BYTES = 1 << 18
_BLOCK_BYTES = 1 << 23
_ONE_OBJECT_A_LINE = "Write one whole object on each line. For a JSON array, pass the list from json.load()"
_SCALARS = (pa.null(), pa.bool_(), pa.int64(), pa.uint64(), pa.float64(), pa.large_string())


class JsonLinesFile(Source):
    def __init__(self, file: File) -> None:
        self._file = file
        try:
            self._content = self._load(in_memory(file) if file.open_ranges else seekable(file))
        except DataError as error:
            error.place = error.place if error.file else self.locate(error.row)
            raise
        self.names = self._content.names

    def _load(self, file: File) -> Source:
        lines = _lines(file)
        rows, size = [], 0
        for number, line in lines:
            rows.append(self._parse(number, line))
            size += len(line)
            if size > SAMPLE_BYTES:
                if (table := _read_like(file, rows)) is not None:
                    return ArrowTable(table, file.name)
                break
        return open_dict_rows(rows + [self._parse(*line) for line in lines])

    def _parse(self, number: int, line: bytes) -> dict[str, Any]:
        try:
            row = json.loads(line.decode().removeprefix("\ufeff"))
        except UnicodeDecodeError:
            problem, remedy = "the text is not UTF-8", "Save the file as UTF-8"
        except RecursionError:
            problem, remedy = f"cells are nested more than {MAX_NESTING} levels deep", "Flatten them"
        except ValueError as error:
            problem = f"the line is not valid JSON ({getattr(error, 'msg', error)})"
            remedy = _ONE_OBJECT_A_LINE
        else:
            if isinstance(row, dict):
                return row
            problem, remedy = "the line is not a JSON object", _ONE_OBJECT_A_LINE
        shown = line[:200].decode(errors="replace").strip()
        raise DataError(problem, place=Place(self._file.name, line=number), value=shown, remedy=remedy)

    def read(self, columns: Mapping[str, Want]) -> pa.Table:
        try:
            return self._content.read(columns)
        except DataError as error:
            error.place = self.locate(error.row)
            raise

    def locate(self, row: int | None) -> Place:
        line = None if row is None else next(islice(_lines(self._file), row, None), (None,))[0]
        return Place(self._file.name, row, line)

    def describe(self) -> str:
        return f"JSON Lines file {self._file.name}"


def _lines(file: File) -> Iterator[tuple[int, bytes]]:
    """The lines that are not blank, with their numbers."""
    with file.open() as stream:
        for number, line in enumerate(io.BufferedReader(stream, 1 << 16), 1):
            if not line.isspace():
                yield number, line


def _read_like(file: File, sample: list[dict[str, Any]]) -> pa.Table | None:
    """The whole file, if every line has the sample's types and every value is exact in them."""
    from pyarrow import json as arrow_json

    try:
        records = _parser_type(cells_to_arrow(sample, "").type)
    except ValueError:
        return None
    parsing = arrow_json.ParseOptions(pa.schema(records), unexpected_field_behavior="error")
    reading = arrow_json.ReadOptions(block_size=_BLOCK_BYTES)
    with file.open() as stream:
        try:
            table = arrow_json.read_json(stream, reading, parsing)
            table.validate(full=True)
        except pa.ArrowException:
            return None
    # Older pyarrow takes a line of `null` for a row of gaps.
    may_be_null = all(column.null_count for column in table.columns)
    if may_be_null and any(line.lstrip().startswith(b"null") for _, line in _lines(file)):
        return None
    return None if any(map(_may_be_rounded, table.columns)) else table


def _parser_type(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.StructType):
        return pa.struct([field.with_type(_parser_type(field.type)) for field in kind])
    if is_list(kind):
        return pa.list_(_parser_type(kind.value_type))
    if kind not in _SCALARS:
        raise ValueError("only Python can hold these cells")
    return kind


def _may_be_rounded(column: pa.ChunkedArray) -> bool:
    if isinstance(column.type, pa.StructType):
        return any(map(_may_be_rounded, column.flatten()))
    if is_list(column.type):
        return _may_be_rounded(pc.list_flatten(column))
    return column.type == pa.float64() and (pc.max(pc.abs(column)).as_py() or 0) >= 2**53
