"""Readers: each asks a slab for one part of a batch, and cuts that part once the slab is filled."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, repeat
from typing import Any, Protocol

import numpy as np
import torch

from fastframe import ragged
from fastframe.store.lists import Lists, offsets_of
from fastframe.store.objects import Taker
from fastframe.store.slab import Slab

#: Gives one item for each batch of a filled slab.
Cut = Callable[[], Iterator[Any]]


class Reader(Protocol):
    def begin(self, slab: Slab) -> Cut: ...


@dataclass(frozen=True)
class GroupReader:
    """A tuple, or with `keys` a dict."""

    children: Sequence[Reader]
    keys: Sequence[Any] | None = None

    def begin(self, slab: Slab) -> Cut:
        cuts = [child.begin(slab) for child in self.children]

        def cut() -> Iterator[Any]:
            tuples = zip(*[cut() for cut in cuts], strict=True)
            return tuples if self.keys is None else map(dict, map(zip, repeat(self.keys), tuples))

        return cut


@dataclass(frozen=True)
class DenseReader:
    index: int
    dtype: torch.dtype

    def begin(self, slab: Slab) -> Cut:
        return lambda: slab.cut(slab.dense[self.index], self.dtype, slab.bounds)


@dataclass(frozen=True)
class ObjectReader:
    taker: Taker

    def begin(self, slab: Slab) -> Cut:
        def cut() -> Iterator[list[Any]]:
            objects = self.taker.objects(slab.rows)
            return (objects[start:stop] for start, stop in pairwise(slab.bounds))

        return cut


@dataclass(frozen=True)
class Padding:
    value: float
    left: bool = False
    multiple_of: int = 1
    #: What the kernel writes: one element's bytes, repeated to make eight.
    pattern: int = 0

    def writing(self, element: float, dtype: torch.dtype) -> Padding:
        elements = torch.tensor([element] * (8 // dtype.itemsize), dtype=dtype, device="cpu")
        return replace(self, pattern=int(elements.view(torch.uint8).numpy().view(np.uint64)[0]))


def longest_in_each(lengths: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    if len(bounds) == 2:
        return lengths.max(initial=0, keepdims=True)
    longest = np.maximum.reduceat(np.append(lengths, 0), bounds[:-1])
    return longest * (bounds[1:] > bounds[:-1])


def restart_each_batch(offsets: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Each batch's own offsets, from 0 and with a closing entry, end to end."""
    if len(bounds) == 2:
        return offsets
    batch = np.arange(len(bounds) - 1).repeat(bounds[1:] - bounds[:-1] + 1)
    return offsets[np.arange(len(batch)) - batch] - offsets[bounds][batch]


@dataclass(frozen=True)
class ListReader:
    """A `Ragged`, or with `padding` a tensor as wide as each batch's longest row."""

    lists: Lists
    dtype: torch.dtype
    axis: int = 0
    padding: Padding | None = None
    #: From stored codes to ids. When padding, the pattern is the code of the last entry.
    table: np.ndarray | None = None
    #: Every row reads from the start of the values. That makes a mask from one row of ones.
    repeats: bool = False

    @property
    def row_bytes(self) -> float:
        """A typical row's size in a batch."""
        levels = self.lists.levels
        mean = levels[-1][-1] / max(len(levels[0]) - 1, 1)
        item = math.prod(self.lists.values.shape[1:]) * self.dtype.itemsize
        return float(mean * item * (4 if self.padding else 1) + 8)

    def begin(self, slab: Slab) -> Cut:
        lengths, starts, counts = self.lists.spans(slab.rows)
        if self.repeats:
            starts = np.zeros_like(starts)
        padding = self.padding
        if padding is not None and len(lengths) == 1:
            return self._padded(slab, starts, counts, padding)
        cut = self._packed(slab, lengths, starts, counts)
        if padding is None:
            return cut
        return lambda: (
            ragged.pad(batch, padding.value, padding.left, padding.multiple_of) for batch in cut()
        )

    def _copy(
        self, slab: Slab, starts: np.ndarray, counts: np.ndarray, targets: np.ndarray, total: int
    ) -> Any:
        out = slab.allocate((total, *self.lists.values.shape[1:]), self.dtype)
        slab.copy_spans(
            self.lists.values, starts, counts, targets, self.padding.pattern if self.padding else 0, out
        )
        if (table := self.table) is not None:
            slab.finishers.append(lambda: np.copyto(out, table.take(out.view(f"i{out.itemsize}"))))
        return out

    def _packed(self, slab: Slab, lengths: list[np.ndarray], starts: np.ndarray, counts: np.ndarray) -> Cut:
        bounds = np.array(slab.bounds)
        levels = []
        for level in lengths:
            offsets = offsets_of(level)
            cuts = (bounds + np.arange(len(bounds))).tolist()
            levels.append(
                (
                    slab.deliver(restart_each_batch(offsets, bounds)),
                    cuts,
                    longest_in_each(level, bounds).tolist(),
                )
            )
            bounds = offsets[bounds]
        targets = offsets if len(lengths) == 1 else offsets_of(counts)
        values = self._copy(slab, starts, counts, targets[:-1], targets[-1])

        def cut() -> Iterator[Any]:
            batches: Iterator[Any] = slab.cut(values, self.dtype, bounds.tolist())
            for buffer, cuts, longest in reversed(levels):
                batches = map(
                    ragged.assemble, batches, slab.cut(buffer, torch.int64, cuts), repeat(self.axis), longest
                )
            return batches

        return cut

    def _padded(self, slab: Slab, starts: np.ndarray, counts: np.ndarray, padding: Padding) -> Cut:
        bounds = np.array(slab.bounds)
        sizes = bounds[1:] - bounds[:-1]
        widths = -(-longest_in_each(counts, bounds) // padding.multiple_of) * padding.multiple_of
        edges = offsets_of(widths.repeat(sizes))
        targets = edges[1:] - counts if padding.left else edges[:-1]
        values = self._copy(slab, starts, counts, targets, edges[-1])

        def shape(flat: torch.Tensor, rows: int, width: int) -> torch.Tensor:
            batch = flat.view(rows, width, *flat.shape[1:])
            return batch.movedim(1, self.axis + 1).contiguous() if self.axis else batch

        return lambda: map(
            shape, slab.cut(values, self.dtype, edges[bounds].tolist()), sizes.tolist(), widths.tolist()
        )
