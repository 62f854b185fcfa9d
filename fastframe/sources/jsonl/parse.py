"""A block of JSON Lines, by either of two parsers.

Python's gives the meaning, since pyarrow's inference rounds large integers and turns text into dates.
pyarrow is several times faster, so it reads under types that are known, and declines what may not fit them.
"""

from __future__ import annotations

import json
import re
from contextlib import suppress
from itertools import repeat
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from fastframe.errors import DataError, Place
from fastframe.sources.jsonl.blocks import Block, numbered_lines
from fastframe.sources.jsonl.shape import EXACT, numbers_of
from fastframe.sources.limits import MAX_NESTING
from fastframe.sources.normalise import is_list

_ONE_OBJECT_A_LINE = "Write one whole object on each line. For a JSON array, pass the list from json.load()"
_SCALARS = (pa.null(), pa.bool_(), pa.int64(), pa.uint64(), pa.float64(), pa.large_string())
_DECODER = json.JSONDecoder()
#: An integer, and so plain 0 to Python.
_MINUS_ZERO = re.compile(rb"-0[\s,\]}]")


def python_rows(block: Block, data: bytes, file: str) -> list[dict[str, Any]]:
    if block.is_braced:
        with suppress(ValueError, RecursionError):
            lines = list(filter(None, map(str.strip, data.decode().split("\n"), repeat(" \t\r"))))
            parsed = list(map(_DECODER.raw_decode, lines))
            if list(map(itemgetter(1), parsed)) == list(map(len, lines)):
                return list(map(itemgetter(0), parsed))
    return [_python_row(line, file, number) for number, line in numbered_lines(block, data)]


def _python_row(line: bytes, file: str, number: int) -> dict[str, Any]:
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
    raise DataError(problem, place=Place(file, line=number), value=shown, remedy=remedy)


def arrow_rows(block: Block, data: bytes, schema: pa.Schema | None, skip_others: bool) -> pa.Array | None:
    """The rows as a struct array, if each line is one object of the schema and every value is exact."""
    # pyarrow ignores line ends. But no object has `}` and then `{` within it, so none spans two braced
    # lines, and then a line with two makes a row too many.
    if schema is None or not block.is_braced or not block.rows:
        return None
    from pyarrow import json as arrow_json

    parsing = arrow_json.ParseOptions(schema, unexpected_field_behavior="ignore" if skip_others else "error")
    try:
        reading = arrow_json.ReadOptions(use_threads=False, block_size=len(data))
        table = arrow_json.read_json(pa.BufferReader(data), reading, parsing)
        table.validate(full=True)
    except (pa.ArrowException, OverflowError):
        return None
    if table.num_rows != block.rows:
        return None
    rows = table.combine_chunks().to_batches()[0].to_struct_array()
    return rows if _is_exact(rows, data) else None


def parser_type(kind: pa.DataType) -> pa.DataType:
    """A `ValueError` if pyarrow's parser has none."""
    if isinstance(kind, pa.StructType):
        return pa.struct([field.with_type(parser_type(field.type)) for field in kind])
    if is_list(kind):
        return pa.list_(parser_type(kind.value_type))
    if kind not in _SCALARS:
        raise ValueError("only Python can hold these cells")
    return kind


def _floats(array: pa.Array) -> list[pa.Array]:
    if isinstance(array, pa.StructArray):
        return [floats for child in array.flatten() for floats in _floats(child)]
    if isinstance(array, pa.ListArray):
        return _floats(array.values)
    return [array] if isinstance(array, pa.DoubleArray) else []


def _is_exact(rows: pa.Array, data: bytes) -> bool:
    if not (floats := _floats(rows)) or not len(values := numbers_of(pa.concat_arrays(floats))):
        return True
    # NaN fails this too: older pyarrow takes spellings of it that Python refuses.
    if not -EXACT < values.min() <= values.max() < EXACT:
        return False
    has_minus_zero = values.view(np.int64).min() == -(2**63)
    return not (has_minus_zero and _MINUS_ZERO.search(data))
