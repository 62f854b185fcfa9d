"""The user's `fields` and `label`, with every column named as the source names it."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from fastframe.errors import DataError, show
from fastframe.fields.specs import Categorical, Label, Mask, Numeric, Sequence
from fastframe.sources import Source, Want, match_column

_FIELDS = (Numeric, Categorical, Label, Sequence, Mask)


@dataclass(frozen=True)
class Joined:
    """Fields that lie side by side in one matrix."""

    fields: tuple[Any, ...]


@dataclass(frozen=True)
class _Rest:
    exclude: frozenset[str]


def is_name(value: object) -> bool:
    return isinstance(value, (str, numbers.Integral))


def _is_array(value: object) -> bool:
    """A pandas index or a NumPy array of names."""
    return hasattr(value, "tolist") and not is_name(value)


def selection(field: Any) -> Any:
    """A resolved field's column, or its tuple of columns."""
    if isinstance(field, str):
        return field
    if isinstance(field, Sequence):
        return selection(field.column)
    return field.columns if isinstance(field, (Numeric, Categorical)) else field.column


def names_of(field: Any) -> tuple[str, ...]:
    selected = selection(field)
    return (selected,) if isinstance(selected, str) else () if isinstance(selected, _Rest) else selected


def _with_selection(field: Any, selected: Any) -> Any:
    return replace(field, **{"columns" if isinstance(field, (Numeric, Categorical)) else "column": selected})


def walk(tree: Any) -> Iterator[Any]:
    """Each field and bare name of a resolved tree."""
    if isinstance(tree, (dict, tuple, Joined)):
        for child in (
            tree.values() if isinstance(tree, dict) else tree if isinstance(tree, tuple) else tree.fields
        ):
            yield from walk(child)
    elif tree is not None:
        yield tree


def match_names(source: Source, names: Any) -> tuple[str, ...]:
    listed = [names] if is_name(names) else names.tolist() if _is_array(names) else names
    return tuple(match_column(source, name) for name in listed)


def _match_field(source: Source, field: Any) -> Any:
    if isinstance(field, Sequence) and isinstance(field.column, (Categorical, Label)):
        inner = _match_field(source, field.column)
        if not isinstance(selection(inner), str):
            raise TypeError("a Sequence takes one column")
        return replace(field, column=inner)
    selected = field.column if isinstance(field, Sequence) else selection(field)
    excluded = frozenset(match_names(source, getattr(field, "exclude", ())))
    if excluded and selected is not ...:
        raise ValueError("exclude= applies only to ..., which means the columns that no other field uses")
    if is_name(selected):
        return _with_selection(field, match_column(source, selected))
    if isinstance(field, (Label, Sequence)):
        raise TypeError(f"a {type(field).__name__} takes one column name, not {show(selected)}")
    if selected is ...:
        return _with_selection(field, _Rest(excluded))
    if isinstance(selected, (set, frozenset)) or not isinstance(selected, Iterable):
        raise TypeError(
            f"a {type(field).__name__} takes a column's name, a list of names or ..., not {show(selected)}"
        )
    if not (names := match_names(source, selected)):
        raise ValueError(f"a {type(field).__name__} needs at least one column")
    return _with_selection(field, names)


def _match_list(source: Source, items: list[Any]) -> Joined:
    fields: list[Any] = []
    for named, run in itertools.groupby(items, is_name):
        if named:
            fields.append(Numeric(match_names(source, run)))
            continue
        for item in run:
            child = _match(source, item)
            if isinstance(child, (dict, tuple)):
                raise TypeError("a list of fields makes one matrix, so it cannot hold a tuple or a dict")
            fields.extend(walk(child))
    if not fields:
        raise ValueError("a list of fields cannot be empty")
    return Joined(tuple(fields))


def _match(source: Source, tree: Any) -> Any:
    if is_name(tree):
        return match_column(source, tree)
    if tree is ...:
        return _match_field(source, Numeric(...))
    if isinstance(tree, _FIELDS):
        return _match_field(source, tree)
    if isinstance(tree, (list, range)) or _is_array(tree):
        return _match_list(source, tree.tolist() if _is_array(tree) else list(tree))
    if isinstance(tree, Mapping) and tree:
        return {key: _match(source, child) for key, child in tree.items()}
    if isinstance(tree, tuple) and tree:
        return tuple(_match(source, child) for child in tree)
    raise TypeError(
        f"fields must be a column name, a field, or a non-empty list, tuple or dict of them, not {show(tree)}"
    )


def _expand(tree: Any, unused: list[str]) -> Any:
    if isinstance(tree, dict):
        return {key: _expand(child, unused) for key, child in tree.items()}
    if isinstance(tree, tuple):
        return tuple(_expand(child, unused) for child in tree)
    if isinstance(tree, Joined):
        return Joined(_expand(tree.fields, unused))
    if tree is None or not isinstance(rest := selection(tree), _Rest):
        return tree
    if not (names := tuple(name for name in unused if name not in rest.exclude)):
        raise DataError("no column is left for the features", remedy="Name the columns in fields")
    return _with_selection(tree, names)


def resolve(source: Source, fields: Any, label: Any) -> tuple[Any, Any]:
    """Trees of dicts, tuples, `Joined`, fields and bare names. The label's may be `None`."""
    if fields is None and label is not None:
        fields = Numeric(...)
    elif fields is None:
        fields = tuple(source.names) if source.positional else {name: name for name in source.names}
    trees = _match(source, fields), None if label is None else _match(source, label)
    # A mask goes with its column, so it does not take the column away from `...`.
    used = {name for field in walk(trees) if not isinstance(field, Mask) for name in names_of(field)}
    features, target = _expand(trees, [name for name in source.names if name not in used])
    return features, target


def wants(trees: Any) -> Iterator[tuple[str, Want]]:
    for field in walk(trees):
        inner = field.column if isinstance(field, Sequence) else field
        if isinstance(field, Numeric):
            want = Want.NUMBERS
        elif isinstance(field, Sequence) or getattr(inner, "sep", None):
            want = Want.TEXT
        else:
            classes = getattr(inner, "classes", None)
            want = Want.TEXT if classes and isinstance(classes[0], str) else Want.NATURAL
        yield from ((name, want) for name in names_of(field))
