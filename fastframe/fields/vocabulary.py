"""Known values, and how values of another file or another type are matched to them."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from fastframe import compute as pc
from fastframe import kernels
from fastframe.fields.casting import NUMBER_TEXT, to_numpy
from fastframe.fields.distinct import as_bytes, factorize
from fastframe.fields.kinds import kind_of
from fastframe.sources import cells_to_arrow

_INTEGER = r"^\s*[-+]?\d+(\.0*)?\s*$"
# Up to this size, a vocabulary is cheap to hold as a dict.
_LARGE = 1 << 14
_PLAIN_CLASSES = {
    arrow_type: {cls, type(None)}
    for arrow_type, cls in (
        (pa.large_string(), str),
        (pa.int64(), int),
        (pa.float64(), float),
        (pa.bool_(), bool),
    )
}


def _cast_each(values: pa.Array, target: pa.DataType) -> pa.Array:
    """A cast in which a value that does not survive becomes null."""
    try:
        return values.cast(target)
    except pa.ArrowNotImplementedError:
        return pa.nulls(len(values), target)
    except pa.ArrowInvalid:
        if len(values) == 1:
            return pa.nulls(1, target)
    half = len(values) // 2
    return pa.concat_arrays([_cast_each(values[:half], target), _cast_each(values[half:], target)])


def _parse_instants(text: pa.Array, target: pa.DataType) -> pa.Array:
    """ISO 8601, with or without a zone. Arrow parses only one of the two at a time."""
    text = pc.replace_substring_regex(pc.utf8_trim_whitespace(text), r"(\.\d{6})\d+", r"\1")
    zoned = pc.match_substring_regex(text, r"[T ]\d.*(Z|[-+]\d\d:?(\d\d)?)$")
    local = _cast_each(pc.if_else(zoned, None, text), pa.timestamp("us"))
    utc = _cast_each(pc.if_else(zoned, text, None), pa.timestamp("us", "UTC"))
    return _cast_each(pc.coalesce(local, utc.cast(local.type)), target)


def as_type(values: pa.Array, target: pa.DataType) -> pa.Array:
    """The values as a vocabulary of this type would hold them: 7, 7.0 and "7" match. Others are null."""
    if values.type == target:
        return values
    source, kind = kind_of(values.type), kind_of(target)
    if source == "text" and kind == "instant":
        return _parse_instants(values, target)
    if source == "text" and kind == "time":
        dated = pc.utf8_replace_slice(pc.utf8_trim_whitespace(values), 0, 0, "1970-01-01 ")
        return _parse_instants(dated, target)
    if values.type == pa.float32() and target == pa.float64():
        values = values.cast(pa.large_string())  # 0.1 stays 0.1
    elif source == "text" and kind in ("integer", "float"):
        numeric = pc.match_substring_regex(values, _INTEGER if kind == "integer" else NUMBER_TEXT)
        values = pc.utf8_ltrim(pc.utf8_trim_whitespace(pc.if_else(numeric, values, None)), "+")
        if kind == "integer":
            values = pc.replace_substring_regex(values, r"\.0*$", "")
    elif source == "float" and kind in ("integer", "text"):
        whole = pc.if_else(pc.equal(values, pc.floor(values)), values, None)
        if kind == "integer":
            values = whole
        else:
            return pc.coalesce(_cast_each(whole, pa.int64()).cast(target), values.cast(target))
    elif source in ("integer", "float") and kind == "bool":
        values = pc.if_else(pc.is_in(values, pa.array([0, 1], values.type)), values, None)
    return _cast_each(values, target)


def _hash(values: pa.Array) -> np.ndarray:
    hashes = np.empty(len(values), np.int64)
    if len(values):
        kernels.check(kernels.load().hash_strings(*as_bytes(values), hashes))
    return hashes.view(np.uint64)


def _as_text(values: pa.Array) -> pa.Array:
    return values if kind_of(values.type) in ("text", "bytes") else as_type(values, pa.large_string())


def bucket_of(values: pa.Array, buckets: int, trained: pa.DataType) -> np.ndarray:
    """Ids from 1 for distinct values, each hashed as the text of its value in the `trained` type."""
    text = _as_text(values)
    if values.type != trained and kind_of(trained) not in ("text", "bytes"):
        text = pc.coalesce(_as_text(as_type(values, trained)), text)
    return (_hash(text) % np.uint64(buckets)).astype(np.int64) + 1


def _positions_in(values: pa.Array, known: pa.Array) -> np.ndarray:
    return to_numpy(pa.chunked_array([pc.index_in(values, known)]), torch.int64, fill=-1)


class Vocabulary:
    """Distinct values in a fixed order."""

    def __init__(self, values: pa.Array) -> None:
        self.values = values
        #: The classes of Python cell that `find_few` takes.
        self._plain = _PLAIN_CLASSES.get(values.type, set())
        self._spelt: dict[pa.DataType, tuple[Vocabulary, pa.Array]] = {}

    def __len__(self) -> int:
        return len(self.values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and bool(self.values.equals(other.values))

    def __reduce__(self) -> tuple[Any, ...]:
        return Vocabulary, (self.values,)

    def find(self, values: pa.Array) -> np.ndarray:
        """Each value's position, or -1."""
        if values is self.values:
            return np.arange(len(values))
        values = as_type(values, self.values.type)
        # Arrow builds a table of the whole vocabulary on every call.
        if len(self) <= max(_LARGE, 4 * len(values)) or (positions := self._candidates(values)) is None:
            return _positions_in(values, self.values)
        equal = pa.chunked_array([pc.equal(self.values.take(positions), values)])
        return np.where(to_numpy(equal, torch.bool, fill=False), positions, -1)

    def find_few(self, cells: list[Any]) -> list[int] | None:
        """`find` without Arrow's cost for each call, or `None` if the cells need conversion."""
        if not self._plain.issuperset(map(type, cells)):
            return None
        if self._positions is not None:
            return [self._positions.get(cell, -1) for cell in cells]
        values = cells_to_arrow(cells, "")
        # Floats are left out, since 0.0 and -0.0 hash differently.
        is_hashable = values.type == self.values.type and float not in self._plain
        if not is_hashable or (positions := self._candidates(values)) is None:
            return None
        pairs = zip(positions.tolist(), cells, strict=True)
        return [at if self.values[at].as_py() == cell else -1 for at, cell in pairs]

    def few_buckets(self, cells: list[Any], buckets: int) -> np.ndarray | None:
        """`bucket_of` for cells of this type that Python and Arrow spell alike, or else `None`."""
        if not self._plain.intersection((str, int)).issuperset(map(type, cells)):
            return None
        text = cells_to_arrow(list(map(str, cells)), "")
        return bucket_of(text, buckets, text.type) if kind_of(text.type) == "text" else None

    def spell(self, numbers: pa.Array) -> pa.Array:
        """Numbers as text. Where just one known text means a number, such as "007" for 7, it is that one."""
        plain = as_type(numbers, pa.large_string())
        if kind_of(self.values.type) != "text" or (known := self.find(plain) >= 0).all():
            return plain
        meanings, spellings = self._meanings(numbers.type)
        positions = meanings.find(numbers)
        return pc.coalesce(spellings.take(pa.array(positions, mask=known | (positions < 0))), plain)

    def _meanings(self, number_type: pa.DataType) -> tuple[Vocabulary, pa.Array]:
        """The numbers that exactly one value spells, and those values."""
        if number_type not in self._spelt:
            numbers = as_type(self.values, number_type)
            codes, _ = factorize(pa.chunked_array([numbers]))
            alone = (np.bincount(codes)[codes] == 1) & (codes > 0)
            self._spelt[number_type] = Vocabulary(numbers.filter(alone)), self.values.filter(alone)
        return self._spelt[number_type]

    def _candidates(self, values: pa.Array) -> np.ndarray | None:
        """For each value, the only position that could hold it."""
        if self._by_hash is None:
            return None
        hashes, order = self._by_hash
        return order.take(hashes.searchsorted(_hash(values)), mode="clip")

    @functools.cached_property
    def _by_hash(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The sorted hashes and the position of each, unless two are equal."""
        hashes = _hash(self.values)
        order = hashes.argsort()
        hashes = hashes[order]
        return (hashes, order) if np.diff(hashes).all() else None

    @functools.cached_property
    def _positions(self) -> dict[Any, int] | None:
        if len(self) > _LARGE:
            return None
        return dict(zip(self.values.to_pylist(), range(len(self)), strict=True))
