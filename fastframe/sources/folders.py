"""What the names in a folder say: which files are data, in what order, and in which partition."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote

from fastframe.errors import DataError, Place
from fastframe.sources.formats import format_by_name

WILDCARD = re.compile(r"[*?\[]")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_NOTES = re.compile(r"(README|LICEN[CS]E)(\.md|\.txt)?")
# Entries that show that a folder's files do not add up to one table.
_NOT_ONE_TABLE = {
    "_delta_log": (
        "this is a Delta table, whose folder also holds deleted rows",
        "Open it with a Delta reader, and pass its Arrow table or dataset",
    ),
    "dataset_dict.json": (
        "this is a Hugging Face DatasetDict, whose folder holds several splits",
        "Open it with datasets.load_from_disk(), and pass one split",
    ),
}


def is_marker(name: str) -> bool:
    """Spark's `_SUCCESS`, `_temporary` and `.crc` files, and the like. `_key=1` is a partition."""
    hidden = name.startswith(".") or (name.startswith("_") and "=" not in name)
    return hidden or name.endswith("$folder$") or _NOTES.fullmatch(name) is not None


def may_hold_data(name: str, folder: str) -> bool:
    if name in _NOT_ONE_TABLE:
        problem, remedy = _NOT_ONE_TABLE[name]
        raise DataError(problem, place=Place(folder), remedy=remedy)
    return not is_marker(name)


def of_one_format(paths: Iterable[str], folder: str, chosen: str | None) -> list[str]:
    """`chosen` is the format asked for, if any."""
    formats = {path: format_by_name(path) for path in paths}
    known = sorted({format for format in formats.values() if format})
    if chosen in known:
        known = [chosen]
    elif chosen or not known:
        return list(formats)
    if len(known) > 1:
        raise DataError(
            f"the folder holds files of several formats ({', '.join(known)})",
            place=Place(folder),
            remedy="Choose one with format=, or with a glob such as '**/*.parquet'",
        )
    # Hive and Spark write parts with no suffix, and those must not be lost.
    return [path for path, format in formats.items() if format in known or "." not in os.path.basename(path)]


def natural_order(path: str) -> tuple[list[Any], str]:
    """`part-2` comes before `part-10`."""
    pieces = re.split(r"([0-9]+)", path)
    return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)], path


def partition(folders: Iterable[str]) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs}
