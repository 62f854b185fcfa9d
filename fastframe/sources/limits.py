"""Sizes past which input is refused. They lie far above real data, and stop damaged files early."""

from __future__ import annotations

from fastframe.errors import DataError

MAX_COLUMNS = 1_000_000
MAX_NESTING = 64
#: Dict cells with more distinct keys than this are lookup tables, not records, and stay whole.
MAX_STRUCT_KEYS = 10_000
#: Rows with more keys than that are refused if they also leave this many cells empty for each value.
MAX_GAPS_PER_VALUE = 1000
#: A compressed file may expand to this many bytes, plus `MAX_EXPANSION` times its own size.
FREE_EXPANSION = 10**9
MAX_EXPANSION = 200


def check_nesting(depth: int, column: str | None = None) -> None:
    if depth > MAX_NESTING:
        raise DataError(
            f"cells are nested more than {MAX_NESTING} levels deep",
            column=column,
            remedy="Flatten them, or leave the column out of the source",
        )
