"""A suggestion as Python code. Users' text enters it through `repr` alone."""

from __future__ import annotations

import dataclasses
import datetime
from typing import Any

import torch

from fastframe.cli.selection import Selection
from fastframe.cli.suggestion import Suggestion
from fastframe.sources import public_name

_WIDTH = 100
_INDENT = " " * 4


def spell(value: Any) -> str:
    if value is ...:
        return "..."
    if not dataclasses.is_dataclass(value):
        return repr(value)
    first, *options = dataclasses.fields(value)
    arguments = [spell(getattr(value, first.name))]
    for option in options:
        if (given := getattr(value, option.name)) != option.default:
            arguments.append(f"{option.name}={spell(given)}")
    return f"ff.{type(value).__name__}({', '.join(arguments)})"


def _imports(selection: Selection, suggestion: Suggestion) -> list[str]:
    fields = [*suggestion.fields.values(), suggestion.label]
    needed = {
        "import datetime": any(isinstance(one.value, datetime.date) for one in selection.conditions),
        "import pyarrow.compute as pc": bool(selection.conditions),
        "import torch": any(getattr(one, "dtype", None) not in (None, torch.float32) for one in fields),
        "import fastframe as ff": True,
    }
    return [line for line, is_needed in needed.items() if is_needed]


def dataset_code(selection: Selection, suggestion: Suggestion) -> list[str]:
    """The lines of a script that ends with the call. What may hold credentials is left as a variable."""
    paths = selection.paths
    given = {"source": paths[0] if len(paths) == 1 else paths, **selection.options}
    withheld = ["source"] * (paths != list(map(public_name, paths)))
    withheld += ["storage_options"] * ("storage_options" in given)
    spelt = {name: name if name in withheld else repr(value) for name, value in given.items()}
    source = spelt.pop("source")
    entries = [f"{key!r}: {spell(field)}" for key, field in suggestion.fields.items()]
    options = [] if suggestion.label is None else [f"label={spell(suggestion.label)}"]
    options += [f"{option}={value}" for option, value in spelt.items()]
    if selection.conditions:
        options.append(f"filter={' & '.join(one.code for one in selection.conditions)}")

    call = [f"dataset = ff.Dataset({', '.join([source, '{' + ', '.join(entries) + '}', *options])})"]
    if len(call[0]) > _WIDTH:
        body = [f"{source},", "{", *(f"{_INDENT}{entry}," for entry in entries), "},"]
        body += [f"{option}," for option in options]
        call = ["dataset = ff.Dataset(", *(_INDENT + line for line in body), ")"]
    notes = [f"# Set {name} first. It is not shown, since it may hold credentials." for name in withheld]
    return [*_imports(selection, suggestion), "", *notes, *call]
