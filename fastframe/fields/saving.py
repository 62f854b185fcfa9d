"""Forms as JSON. Saved schemas must open in every later release, so the names here are a file format."""

from __future__ import annotations

import dataclasses
import functools
import math
import typing
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import torch

from fastframe import compute as pc
from fastframe.dtypes import TO_NUMPY, name_of
from fastframe.fields.casting import cast_constant
from fastframe.fields.coding import Coding
from fastframe.fields.dense import Dense, Presence
from fastframe.fields.form import Form, Group, Objects
from fastframe.fields.ids import Ids, MultiHot
from fastframe.fields.kinds import kind_of
from fastframe.fields.numbers import Numbers
from fastframe.fields.specs import MAX_BUCKETS, SCALES, STATISTICS
from fastframe.fields.statistics import Scaling
from fastframe.fields.uneven import PaddingMask, Uneven
from fastframe.fields.vocabulary import Vocabulary

_CLASSES: dict[str, type] = {
    "coding": Coding,
    "dense": Dense,
    "group": Group,
    "ids": Ids,
    "multi_hot": MultiHot,
    "numbers": Numbers,
    "objects": Objects,
    "padding_mask": PaddingMask,
    "presence": Presence,
    "scaling": Scaling,
    "uneven": Uneven,
}
_TAGS = {cls: tag for tag, cls in _CLASSES.items()}
_DTYPES = {name_of(dtype): dtype for dtype in TO_NUMPY}
_VALUE_TYPES = {
    "text": pa.large_string(),
    "bytes": pa.large_binary(),
    "bool": pa.bool_(),
    "int64": pa.int64(),
    "uint64": pa.uint64(),
    "float32": pa.float32(),
    "float64": pa.float64(),
    "days": pa.date32(),
    "local_microseconds": pa.timestamp("us"),
    "utc_microseconds": pa.timestamp("us", "UTC"),
    "duration_microseconds": pa.duration("us"),
    "time_microseconds": pa.time64("us"),
}
_VALUE_TAGS = {arrow_type: tag for tag, arrow_type in _VALUE_TYPES.items()}


def _dump_vocabulary(values: pa.Array) -> dict[str, Any]:
    kind, tag = kind_of(values.type), _VALUE_TAGS[values.type]
    if kind in ("instant", "duration", "time"):
        values = values.cast(pa.int32() if tag == "days" else pa.int64())
    listed = values.to_pylist()
    if kind in ("bytes", "float"):
        listed = [value.hex() if kind == "bytes" else dump(value) for value in listed]
    return {"is": "vocabulary", "type": tag, "values": listed}


def _load_vocabulary(saved: dict[str, Any]) -> Vocabulary:
    tag, listed = saved["type"], saved["values"]
    if tag in ("bytes", "float32", "float64"):
        listed = [bytes.fromhex(value) if tag == "bytes" else load(value) for value in listed]
    values = pa.array(listed, _VALUE_TYPES[tag])
    if pc.count_distinct(values).as_py() < len(values):
        raise ValueError("a vocabulary has a missing or repeated value")
    return Vocabulary(values)


def dump(value: Any, vocabulary: Callable[[pa.Array], Any] = _dump_vocabulary) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return {"is": "float", "value": repr(value)}
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, tuple):
        return [dump(item, vocabulary) for item in value]
    if isinstance(value, torch.dtype):
        return {"is": "dtype", "value": name_of(value)}
    if isinstance(value, Vocabulary):
        return vocabulary(value.values)
    if type(value) not in _TAGS:
        raise TypeError(f"a schema cannot hold {value!r}; use text or integers as the keys of fields")
    return {
        "is": _TAGS[type(value)],
        **{field.name: dump(getattr(value, field.name), vocabulary) for field in dataclasses.fields(value)},
    }


_hints = functools.cache(typing.get_type_hints)


def _is_of(value: Any, hint: Any) -> bool:
    options = typing.get_args(hint)
    if typing.get_origin(hint) is tuple:
        return isinstance(value, tuple) and all(_is_of(item, options[0]) for item in value)
    if options:
        return any(_is_of(value, option) for option in options)
    if hint is int:
        return type(value) is int and value >= 0
    return hint is Any or isinstance(value, (int, float) if hint is float else hint)


def _is_consistent(entry: Any) -> bool:
    match entry:
        case Scaling(fill, shift, spread):
            usable = all(map(math.isfinite, shift)) and all(0 < value < math.inf for value in spread)
            are_short = all(type(value) is float or abs(value) < 2**63 for value in (*fill, *shift, *spread))
            return usable and are_short and len(fill) == len(shift) == len(spread)
        case Numbers(scaling=scaling):
            if isinstance(entry.fill, (int, float)):
                cast_constant(entry.fill, torch.float64 if entry.scale else entry.dtype, "fill")
            known = entry.scale in (None, *SCALES) and (
                type(entry.fill) is not str or entry.fill in STATISTICS
            )
            fitted = entry.needs_fit and len(scaling.fill) == entry.width if scaling else not entry.needs_fit
            return known and fitted and 0 < len(entry.columns) == len(entry.shapes)
        case Coding(buckets=buckets, sep=sep):
            return sep != "" and (buckets is None or 0 < buckets <= MAX_BUCKETS)
        case Ids(codings=codings):
            return len({(coding.is_label, coding.buckets) for coding in codings}) == 1
        case Dense(parts=parts, cell=cell):
            return bool(parts) and (cell is None or math.prod(cell) == sum(part.width for part in parts))
        case Group(children, keys):
            return bool(children) and (keys is None or len(set(keys)) == len(children))
        case Uneven(shape=shape, multiple_of=multiple_of):
            if entry.pad is not None:
                cast_constant(entry.pad, entry.dtype, "pad")
            holds_ids = entry.coding is None or entry.dtype in (torch.int32, torch.int64)
            return None in shape and holds_ids and 0 < multiple_of < 2**31 and (entry.max_length or 1) < 2**63
    return True


def load(value: Any, vocabulary: Callable[[dict[str, Any]], Vocabulary] = _load_vocabulary) -> Any:
    if isinstance(value, list):
        return tuple(load(item, vocabulary) for item in value)
    if not isinstance(value, dict):
        return value
    tag = value["is"]
    if tag == "float":
        return float(value["value"])
    if tag == "dtype":
        return _DTYPES[value["value"]]
    if tag == "vocabulary":
        return vocabulary(value)
    loaded = _CLASSES[tag](**{name: load(item, vocabulary) for name, item in value.items() if name != "is"})
    hints = _hints(_CLASSES[tag])
    for field in dataclasses.fields(loaded):
        if not _is_of(getattr(loaded, field.name), hints[field.name]):
            raise TypeError(f"the {field.name!r} of a {tag!r} entry is not valid")
    if not _is_consistent(loaded):
        raise ValueError(f"the parts of a {tag!r} entry do not agree")
    return loaded


def load_form(value: Any) -> Form:
    if not isinstance(form := load(value), Form):
        raise TypeError("an entry is not a field")
    return form
