"""What both backends implement.

Python allocates and kernels fill. Arrays are seen as rows of bytes: the first axis may be strided, and
the others are contiguous. Kernels know word sizes, not dtypes.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

SHUFFLE_KEYS = 8


class Status(enum.IntEnum):
    OK = 0
    BAD_ROW = 1
    BAD_SPAN = 2
    BAD_CODE = 3
    BAD_MOVE = 4
    FULL = 5
    DECLINED = 6


class Op(enum.IntEnum):
    """How elements change on the way out of the store."""

    COPY = 0  # the elements are bytes
    U8_TO_32 = 1
    U8_TO_64 = 2
    U16_TO_32 = 3
    U16_TO_64 = 4
    I32_TO_64 = 5
    # Floats: `(x - shift) * factor` in float64, or `fill` for NaN. The table holds the bits of `count`
    # shifts, then as many factors, then as many fills.
    SCALE_32_TO_32 = 6
    SCALE_64_TO_32 = 7
    SCALE_32_TO_64 = 8
    SCALE_64_TO_64 = 9
    # A code that an earlier move wrote becomes `table[base + code]`, in place. The table holds a
    # `(base, size)` pair for each element.
    REMAP_32 = 10
    REMAP_64 = 11


#: Bytes that each operation reads and writes for one element.
READ_SIZE = (1, 1, 1, 2, 2, 4, 4, 8, 4, 8, 0, 0)
WRITE_SIZE = (1, 4, 8, 4, 8, 8, 4, 4, 8, 8, 4, 8)


class Move(NamedTuple):
    """`elements` values, from byte `source` of a record to byte `target` of a row of output `out`."""

    op: Op
    source: int
    elements: int
    out: int
    target: int
    #: Where the operation's constants start in the table.
    table: int = 0


class Job(Protocol):
    """Kernel calls that are recorded now and run later, in one go, on any thread."""

    def unpack(
        self,
        records: np.ndarray,
        rows: np.ndarray,
        moves: np.ndarray,
        table: np.ndarray,
        outs: Sequence[np.ndarray],
        /,
    ) -> None:
        """Row `i` of each output is made from `records[rows[i]]` by `moves`, an int64 array of `Move`s."""

    def copy_spans(
        self,
        values: np.ndarray,
        starts: np.ndarray,
        counts: np.ndarray,
        targets: np.ndarray,
        op: int,
        fill: int,
        out: np.ndarray,
        /,
    ) -> None:
        """`counts[i]` rows of `values` go from `starts[i]` to `targets[i]`, which must ascend.

        The rest of `out` gets `fill`: one element, repeated to make eight bytes.
        """

    def run(self) -> int:
        """Run on this thread, and return a `Status`."""


class Pool(Protocol):
    """Threads that run jobs in the order submitted. One thread at a time may use it."""

    def submit(self, job: Job, /) -> None: ...

    def is_done(self, job: Job, /) -> bool: ...

    def wait(self, job: Job, /) -> int:
        """The job's `Status`. Meanwhile this thread runs jobs that no other has started."""

    def close(self) -> None:
        """Drop the jobs that have not started, and join the threads."""


class Kernels(Protocol):
    Job: Callable[[], Job]
    Pool: Callable[[int], Pool]

    def interleave(self, columns: Sequence[np.ndarray], out: np.ndarray, /) -> None:
        """Write the rows of `columns` side by side at the start of each row of `out`."""

    def hash_strings(self, data: np.ndarray, offsets: np.ndarray, out: np.ndarray, /) -> int:
        """A 64-bit hash of each `data[offsets[i]:offsets[i + 1]]`. Saved schemas rely on its values."""

    def number_strings(
        self,
        data: np.ndarray,
        offsets: np.ndarray,
        slots: np.ndarray,
        distinct_data: np.ndarray,
        distinct_offsets: np.ndarray,
        found: int,
        out: np.ndarray,
        /,
    ) -> tuple[int, int]:
        """Give each string its int32 position, from 1, among the distinct ones, and append the new ones.

        `slots` is a hash table, int64 `[power of two, 2]` and zero at first, that holds the `found`
        strings seen so far. Returns the status and the new `found`.
        """

    def is_tidy(self, text: np.ndarray, separator: int, quote: int, /) -> bool:
        """Whether each quote opens a cell, closes one or is doubled in one, and no spaces pad a cell.

        `text` is whole lines. Listing every quote takes as long as parsing them, and tidy ones need no list.
        """

    def parse_numbers(
        self,
        text: np.ndarray,
        width: int,
        separator: int,
        point: int,
        columns: np.ndarray,
        marks: np.ndarray,
        scratch: np.ndarray,
        values: np.ndarray,
        present: np.ndarray,
        gaps: np.ndarray,
        /,
    ) -> int:
        """Read unquoted lines of `width` cells exactly as pyarrow would, or return `DECLINED`.

        `columns` has int64 pairs: a position in the line, and 0 for int64, 1 for float64 or 2 for text, which
        gives its start and length as two uint32. Each fills a row of `values`, whose length must be the
        number of LFs, CRLFs and lone CRs in `text`. A number among `marks` (each the byte 1 and then up to
        seven, as a big-endian int64) gives zero, clears its bit in the column's row of `present`, and adds to
        its `gaps`. `scratch` is uint32, for a few lines' cells.
        """

    def permute(self, size: int, keys: np.ndarray, start: int, out: np.ndarray, /) -> None:
        """Fill `out` from position `start` of the permutation of `range(size)` that `keys` select."""
