"""`fastframe inspect`: how a source is read, what it holds, and a call that opens it."""

from __future__ import annotations

import argparse
import contextlib
from typing import Any

import numpy as np
import pyarrow as pa

from fastframe.cli.code import dataset_code
from fastframe.cli.profiles import Profile, Span, profiles_of
from fastframe.cli.selection import Selection
from fastframe.cli.suggestion import suggest
from fastframe.cli.terminal import counted, say, say_table
from fastframe.errors import show
from fastframe.fields.kinds import kind_of, leaf_type
from fastframe.fields.reading import no_rows
from fastframe.sources import Want
from fastframe.sources.objects import ObjectType

_EXAMPLES = 3
_EXAMPLE_LENGTH = 20


def _type_name(arrow_type: pa.DataType) -> str:
    kind = kind_of(arrow_type)
    if kind == "list":
        return f"list of {_type_name(arrow_type.value_type)}"
    if kind == "dictionary":
        return f"categorical {_type_name(arrow_type.value_type)}"
    if kind == "float":
        return f"float{arrow_type.bit_width}"
    if pa.types.is_date(arrow_type):
        return "date"
    if isinstance(arrow_type, ObjectType):
        return "object"
    return kind if kind in ("text", "bytes") else str(arrow_type)


def _number(value: Any, profile: Profile) -> str:
    if profile.leaf_kind == "instant":
        instant = np.datetime64(max(value, 1 - 2**63), "us")  # The least int64 would be NaT.
        return str(np.datetime_as_string(instant, "D" if pa.types.is_date(leaf_type(profile.type)) else "s"))
    if profile.leaf_kind == "duration":
        return f"{value / 1e6:g} s"
    if profile.leaf_kind == "bool":
        return str(bool(value))
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _between(low: object, high: object) -> str:
    return str(low) if low == high else f"{low} to {high}"


def _lengths(span: Span) -> str:
    return f"length {_between(span.low, span.high)}"


def _examples(distinct: set[Any]) -> str:
    first = sorted(distinct)[:_EXAMPLES]
    shown = [repr(value[:_EXAMPLE_LENGTH]) + "..." * (len(value) > _EXAMPLE_LENGTH) for value in first]
    return f"{len(distinct):,} distinct: {', '.join(shown)}" + ", ..." * (len(distinct) > _EXAMPLES)


def _range(profile: Profile) -> str:
    if profile.problem or profile.gaps == profile.rows:
        return ""
    lists = profile.spelt_lists
    values = lists if lists and lists.ends else profile.values
    facts = []
    if values.ends:
        facts.append(_between(*(_number(end, profile) for end in values.ends)))
    if values.lengths.low is not None:
        facts.append(_lengths(values.lengths))
        if values.gaps:
            facts.append(f"{counted(values.gaps, 'gap')} inside")
    elif profile.distinct:
        facts.append(_examples(profile.distinct))
    elif profile.kind in ("text", "bytes"):
        facts.append("many distinct")
    return ", ".join(facts)


def say_left_out(selection: Selection, left_out: dict[str, str]) -> None:
    reasons = {name: error.problem for name, error in selection.unreadable.items()} | left_out
    for name, reason in reasons.items():
        say(f"Left out {show(name)}: {reason}.")


def inspect(arguments: argparse.Namespace) -> None:
    selection = Selection(arguments)
    source = selection.source

    def scanned(columns: dict[str, Want]) -> list[Profile]:
        with contextlib.closing(source.scan(columns)) as tables:
            return profiles_of(tables)

    if not selection.names or not (profiles := selection.read(scanned)):
        raise no_rows(source)
    suggestion = suggest(profiles, source.names, selection.label)
    size = f"{counted(profiles[0].rows, 'row')}, {counted(len(source.names), 'column')}"
    say(selection.title, source.describe(), size, "")
    rows = [(one.name, _type_name(one.type), f"{one.gaps:,}", _range(one)) for one in profiles]
    say_table([("column", "type", "gaps", "range"), *rows], right=[2])
    if selection.unreadable or suggestion.left_out:
        say("")
        say_left_out(selection, suggestion.left_out)
    say("", *dataset_code(selection, suggestion))
