"""Cells with no Arrow form, carried through Arrow as pickles.

The type is never registered with pyarrow. A file that names it is therefore read as plain bytes, and
only what fastframe pickled is ever unpickled: in this process, or into the user's own private cache.
"""

from __future__ import annotations

import pickle
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from fastframe.errors import DataError, Place


class _ObjectScalar(pa.ExtensionScalar):
    def as_py(self, **_: Any) -> Any:
        return None if self.value is None else pickle.loads(self.value.as_py())


class ObjectType(pa.ExtensionType):
    def __init__(self) -> None:
        super().__init__(pa.large_binary(), "fastframe.object")

    def __hash__(self) -> int:
        return hash(self.extension_name)

    def __arrow_ext_serialize__(self) -> bytes:
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type: pa.DataType, serialized: bytes) -> ObjectType:
        return cls()

    def __arrow_ext_scalar_class__(self) -> type:
        return _ObjectScalar


OBJECT = ObjectType()


def objects_to_arrow(cells: Iterable[object], column: str) -> pa.Array:
    """An array whose `to_pylist()` gives copies of the cells."""
    pickles = []
    for row, cell in enumerate(cells):
        try:
            pickles.append(None if cell is None else pickle.dumps(cell, pickle.HIGHEST_PROTOCOL))
        except Exception as error:  # An object's own __reduce__ may raise anything.
            raise DataError(
                f"this object has no tensor form and cannot be pickled ({error})",
                place=Place(row=row),
                column=column,
                value=cell,
                remedy="Leave the column out, or store what the object is made from",
            ) from error
    return pa.ExtensionArray.from_storage(OBJECT, pa.array(pickles, OBJECT.storage_type))
