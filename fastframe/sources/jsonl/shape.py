"""All that decides the columns and types of JSON values, in a size that does not grow with their number.

The rules stay in `cells.py`. A shape only gives examples, which those rules take as they would the values.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastframe.sources.limits import MAX_NESTING, MAX_STRUCT_KEYS

#: Up to here, a float holds every integer.
EXACT = 2**53
# One value stands for each kind. No two are equal, as 1, 1.0 and True would be.
_BOOL, _TEXT, _FLOAT, _NAN = True, "", 0.5, math.nan
_INT, _NEGATIVE, _NOT_A_FLOAT, _UNSIGNED, _HUGE = 2, -1, EXACT + 1, 2**63, 2**64
# Lists may nest as deep as the limit, within objects that do so too.
_DEEPEST = 2 * MAX_NESTING + 2


class Shape(NamedTuple):
    scalars: frozenset[Any] = frozenset()
    #: Of the values in the lists, if there are lists.
    items: Shape | None = None
    #: Of each key's values in order of appearance, if there are objects.
    fields: Mapping[str, Shape] | None = None

    def examples(self) -> list[Any]:
        # With NaN in it, a set's order differs between processes.
        examples = sorted(self.scalars, key=repr)
        if self.items is not None:
            examples.append(self.items.examples())
        if self.fields is not None:
            own = {key: field.examples() or [None] for key, field in self.fields.items()}
            count = max(map(len, own.values()), default=1)
            examples += [{key: cells[at % len(cells)] for key, cells in own.items()} for at in range(count)]
        return examples

    @property
    def keeps_nan(self) -> bool:
        """Whether some NaN stands among floats alone. One integer there would make it a gap."""
        children = filter(None, (self.items, *(self.fields or {}).values()))
        return self.scalars in ({_NAN}, {_NAN, _FLOAT}) or any(child.keeps_nan for child in children)


#: Values that stay Python objects, whatever joins them.
_OBJECTS = Shape(frozenset([...]))
_EMPTY = Shape()


def with_rows(shape: Shape, rows: Iterable[dict[str, Any]], depth: int = 0) -> Shape:
    """The shape once these objects have been seen too."""
    columns = defaultdict(list)
    for row in rows:
        for key, cell in row.items():
            columns[key].append(cell)
    fields = dict(shape.fields or {})
    if depth and len(fields.keys() | columns.keys()) > MAX_STRUCT_KEYS:
        return _OBJECTS
    for key, cells in columns.items():
        fields[key] = _with_cells(fields.get(key, _EMPTY), cells, depth + 1)
    return Shape(shape.scalars, shape.items, fields)


def _with_cells(shape: Shape, cells: list[Any], depth: int, in_list: bool = False) -> Shape:
    classes = set(map(type, cells))
    if shape == _OBJECTS or depth > _DEEPEST or (in_list and dict in classes):
        return _OBJECTS
    scalars, items, fields = shape
    for cls in classes - {type(None)}:
        own: list[Any] = cells if len(classes) == 1 else [cell for cell in cells if type(cell) is cls]
        if cls is list:
            items = _with_cells(items or _EMPTY, list(chain.from_iterable(own)), depth + 1, in_list=True)
        elif cls is dict:
            if (fields := with_rows(shape, own, depth).fields) is None:
                return _OBJECTS
        elif cls is int:
            scalars |= _integers(min(own), max(own), own, scalars)
        elif cls is float:
            scalars |= {_NAN if is_nan else _FLOAT for is_nan in set(map(math.isnan, own))}
        elif cls is str and not _are_unicode(own):
            return _OBJECTS
        else:
            scalars |= {_TEXT if cls is str else _BOOL}
    return Shape(scalars, items, fields)


def _are_unicode(cells: list[str]) -> bool:
    """JSON can spell half of a surrogate pair."""
    try:
        return all(map(str.isascii, cells)) or bool("".join(cells).encode())
    except UnicodeError:
        return False


def _integers(low: int, high: int, cells: Iterable[Any], known: frozenset[Any]) -> set[int]:
    found = {_INT: True, _NEGATIVE: low < 0, _UNSIGNED: high >= 2**63, _HUGE: low < -(2**63) or high >= 2**64}
    if max(-low, high) > EXACT and _NOT_A_FLOAT not in known:
        try:
            found[_NOT_A_FLOAT] = any(float(cell) != cell for cell in map(int, cells))
        except OverflowError:
            found[_NOT_A_FLOAT] = True
    return {example for example, is_found in found.items() if is_found}


def with_array(shape: Shape, array: pa.Array) -> Shape | None:
    """The same for what pyarrow parsed under the shape's type. `None` if that hides something."""
    scalars, items, fields = shape
    if array.null_count == len(array) or _FLOAT in scalars:
        return shape
    if fields is not None:
        learnt = dict(zip(fields, map(with_array, fields.values(), array.flatten()), strict=True))
        return None if None in learnt.values() else shape._replace(fields=learnt)  # type: ignore[arg-type]
    if items is not None:
        items = with_array(items, array.flatten())
        return None if items is None else Shape(scalars, items)
    if pa.types.is_integer(array.type):
        values = numbers_of(array)
        return Shape(scalars | _integers(int(values.min()), int(values.max()), values, scalars))
    # Where NaN alone made the type, these may have been integers.
    return None if pa.types.is_floating(array.type) else shape


def numbers_of(array: pa.Array) -> np.ndarray:
    numbers: np.ndarray = (array.drop_null() if array.null_count else array).to_numpy()
    return numbers
