"""What a Parquet footer says of each column chunk: where it lies, and its statistics.

Asking pyarrow about a damaged chunk aborts the process. So its dataset reader, which raises instead, looks
at a column first.
"""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fastframe.sources.bounds import Bounds
from fastframe.sources.file import Range

_ORDERED = (
    *(pa.types.is_integer, pa.types.is_float32, pa.types.is_float64, pa.types.is_boolean),
    *(pa.types.is_string, pa.types.is_large_string, pa.types.is_date32, pa.types.is_timestamp),
)


class Footer:
    def __init__(self, metadata: Any) -> None:
        self._metadata = metadata
        self._accepted: dict[str, bool] = {}

    @cached_property
    def _positions(self) -> dict[str, int]:
        """Of the columns that are neither nested nor ambiguous."""
        positions: dict[str, int] = {}
        for position, column in enumerate(self._metadata.schema):
            is_flat = column.name == column.path and not column.max_repetition_level
            positions[column.path] = position if is_flat and column.path not in positions else -1
        return {name: position for name, position in positions.items() if position >= 0}

    def _accept(self, names: list[str]) -> None:
        import pyarrow.dataset as ds

        alone = pa.BufferOutputStream()
        try:
            self._metadata.write_metadata_file(alone)
            fragment = ds.ParquetFileFormat().make_fragment(alone.getvalue())
            fragment.subset(pc.Expression._call("coalesce", [pc.field(name).is_null() for name in names]))
        except (pa.ArrowException, OSError):
            self._accepted |= dict.fromkeys(names, False)
        else:
            self._accepted |= dict.fromkeys(names, True)

    def _sound(self, names: list[str]) -> list[int]:
        flat = [name for name in names if name in self._positions]
        if new := [name for name in flat if name not in self._accepted]:
            self._accept(new)
        return [self._positions[name] for name in flat if self._accepted[name]]

    def ranges(self, names: list[str], group: int) -> list[Range]:
        """Where the flat ones among these columns are stored."""
        ranges = []
        for chunk in map(self._metadata.row_group(group).column, self._sound(names)):
            start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
            ranges.append((start, start + chunk.total_compressed_size))
        return ranges

    def bounds(self, name: str, kind: pa.DataType) -> list[Bounds]:
        """For each row group."""
        groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
        sound = self._sound([name])
        return [_bounds(group.column(sound[0]), kind) if sound else Bounds() for group in groups]


def _bounds(chunk: Any, kind: pa.DataType) -> Bounds:
    if (statistics := chunk.statistics) is None:
        return Bounds()
    nulls = statistics.null_count if statistics.has_null_count else None
    extremes = None
    if statistics.has_min_max and chunk.physical_type != "INT96" and any(test(kind) for test in _ORDERED):
        # Text may be cut in the middle of a character, and a time may lie beyond Python's.
        with suppress(ValueError, TypeError, OverflowError):
            low, high = statistics.min, statistics.max
            extremes = (pa.scalar(low, kind), pa.scalar(high, kind)) if low <= high else None
    return Bounds(extremes, nulls != 0, nulls != chunk.num_values)
