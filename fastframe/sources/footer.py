"""What a Parquet footer says of each column chunk: where it lies, and its statistics.

Asking pyarrow about a damaged chunk aborts the process. So its reader, which raises instead, gets each first.
"""

from __future__ import annotations

import io
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any

import pyarrow as pa

from fastframe.sources.bounds import Bounds
from fastframe.sources.file import Range

_ORDERED = (
    *(pa.types.is_integer, pa.types.is_float32, pa.types.is_float64, pa.types.is_boolean),
    *(pa.types.is_string, pa.types.is_large_string, pa.types.is_date32, pa.types.is_timestamp),
)


# Chunks are tried this many at a time.
_NEIGHBOURS = 64


class _Blank(io.BytesIO):
    """In place of the file. The reader has accepted all of its chunks by the time that it reads."""

    was_read = False

    def tell(self) -> int:
        return 1 << 62

    def read(self, size: int | None = -1) -> bytes:
        self.was_read = True
        return b""


@lru_cache(maxsize=8)
def _parsed(serialised: bytes) -> Any:
    import pyarrow.parquet as pq

    return pq.read_metadata(pa.BufferReader(serialised))


class Footer:
    def __init__(self, metadata: Any) -> None:
        self._content = metadata
        groups = [metadata.row_group(group) for group in range(metadata.num_row_groups)]
        #: Of each row group. The bytes are those of all columns, decompressed.
        self.rows = [group.num_rows for group in groups]
        self.bytes = [group.total_byte_size for group in groups]
        self.chunks = len(groups) * metadata.num_columns
        self._accepted: dict[tuple[int, int], bool] = {}
        self._complete: dict[int, bool] = {}

    @property
    def metadata(self) -> Any:
        return _parsed(self._content) if isinstance(self._content, bytes) else self._content

    def compact(self) -> None:
        """Parsed, it takes ten times the memory."""
        self.metadata.write_metadata_file(sink := pa.BufferOutputStream())
        self._content = sink.getvalue().to_pybytes()

    @cached_property
    def _positions(self) -> dict[str, int]:
        """Of the columns that are neither nested nor ambiguous."""
        positions: dict[str, int] = {}
        for position, column in enumerate(self.metadata.schema):
            is_flat = column.name == column.path and not column.max_repetition_level
            positions[column.path] = position if is_flat and column.path not in positions else -1
        return {name: position for name, position in positions.items() if position >= 0}

    def _accepts(self, group: int, first: int) -> bool:
        import pyarrow.parquet as pq

        reader = pq.ParquetReader()
        reader.open(blank := _Blank(), metadata=self.metadata, buffer_size=1)
        positions = range(first, min(first + _NEIGHBOURS, self.metadata.num_columns))
        with suppress(pa.ArrowException, OSError):
            reader.read_row_group(group, list(positions), use_threads=False)
        return blank.was_read

    def _chunk(self, name: str, group: int) -> Any:
        """`None` unless the column is flat and the chunk is sound."""
        if (position := self._positions.get(name)) is None:
            return None
        key = group, position - position % _NEIGHBOURS
        if key not in self._accepted:
            self._accepted[key] = self._accepts(*key)
        return self.metadata.row_group(group).column(position) if self._accepted[key] else None

    def ranges(self, names: list[str], group: int) -> list[Range]:
        """Where the flat ones among these columns are stored."""
        ranges = []
        for name in names:
            if (chunk := self._chunk(name, group)) is not None:
                start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
                ranges.append((start, start + chunk.total_compressed_size))
        return ranges

    def _statistics(self, name: str, group: int) -> Any:
        if (chunk := self._chunk(name, group)) is None:
            return None
        declared = self.metadata.schema.column(self._positions[name]).physical_type
        return chunk.statistics if chunk.physical_type == declared else None

    def is_complete(self, name: str) -> bool:
        """Its neighbours are looked up too, since they are asked about next, and parsing may be needed."""
        if (position := self._positions.get(name)) is None:
            return False
        if position not in self._complete:
            for other, at in self._positions.items():
                if at // _NEIGHBOURS == position // _NEIGHBOURS:
                    counts = (_null_count(self._statistics(other, group)) for group in range(len(self.rows)))
                    self._complete[at] = all(count == 0 for count in counts)
        return self._complete[position]

    def bounds(self, name: str, group: int, kind: pa.DataType) -> Bounds:
        statistics, extremes = self._statistics(name, group), None
        if statistics is not None and statistics.has_min_max and any(test(kind) for test in _ORDERED):
            # Text may be cut in the middle of a character, and a time may lie beyond Python's.
            with suppress(ValueError, TypeError, OverflowError):
                low, high = statistics.min, statistics.max
                extremes = (pa.scalar(low, kind), pa.scalar(high, kind)) if low <= high else None
        nulls = _null_count(statistics)
        return Bounds(extremes, nulls != 0, nulls != self.rows[group])


def _null_count(statistics: Any) -> int | None:
    return statistics.null_count if statistics is not None and statistics.has_null_count else None
