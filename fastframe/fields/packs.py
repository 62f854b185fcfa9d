"""Several sequences to a row, in the form that Hugging Face's models take for padding-free training."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from fastframe.errors import DataError, Place
from fastframe.fields.form import Columns, Form
from fastframe.order.packing import cut_sequences, plan_packs
from fastframe.store.lists import Lists, offsets_of, take_spans
from fastframe.store.plan import Planner
from fastframe.store.readers import Cut, Reader, longest_in_each, restart_each_batch
from fastframe.store.slab import Slab
from fastframe.store.store import Store, Stored

IGNORED = -100

# Keys in the store. A segment is its start among the ids, its start among the labels, and its length.
_SEGMENTS, _IDS, _LABELS = range(3)
_KEYS = ("input_ids", "labels", "position_ids")
# Enough sequences of a pack, and tokens of a sequence, to tell it from another.
_SAMPLED = 16


def _widenable(values: np.ndarray) -> np.ndarray:
    return values if values.dtype.name in ("uint8", "uint16", "int32", "int64") else values.astype(np.int64)


def pack_store(ids: Lists, labels: Lists, rows: np.ndarray, length: int, overflow: str) -> Store:
    """Packs that point into the values of `ids` and `labels`, with no copy."""
    _, id_starts, counts = ids.spans(rows)
    _, label_starts, label_counts = (None, id_starts, counts) if labels is ids else labels.spans(rows)
    if (unequal := counts != label_counts).any():
        row = int(unequal.argmax())
        problem = f"there are {counts[row]} ids but {label_counts[row]} labels"
        raise DataError(
            problem, place=Place(row=row), remedy="Give one label for each id, with -100 to ignore it"
        )
    owners, skips, sizes = cut_sequences(counts, length, overflow)
    order, pack_offsets = plan_packs(sizes, length)
    segments = np.empty((len(order), 3), np.int64)
    np.add(id_starts.take(owners), skips, out=segments[:, 0])
    np.add(label_starts.take(owners), skips, out=segments[:, 1])
    segments[:, 2] = sizes
    segments = segments.take(order, axis=0)
    pool = _widenable(ids.values)
    contents: dict[int, Stored] = {_SEGMENTS: Lists((pack_offsets,), segments), _IDS: pool}
    if labels is not ids:
        contents[_LABELS] = _widenable(labels.values)
    return Store(len(pack_offsets) - 1, contents)


def pack_fingerprint(store: Store, rows: np.ndarray) -> str:
    """A digest of these packs: the lengths of their sequences, and the first tokens of each."""
    segments = store.lists[_SEGMENTS].take(rows, _SAMPLED).values
    starts, sizes = segments[:, 0].copy(), segments[:, 2].copy()
    sample = np.append(sizes, take_spans(store.pools[_IDS], starts, np.minimum(sizes, _SAMPLED)))
    return hashlib.sha256(sample.astype("<i8").tobytes()).hexdigest()[:16]


def _batch(
    ids: Any, labels: Any, positions: Any, queries: torch.Tensor, keys: torch.Tensor, longest: int
) -> dict[str, Any]:
    return {
        "input_ids": ids,
        "labels": labels,
        "position_ids": positions,
        "cu_seq_lens_q": queries,
        "cu_seq_lens_k": keys,
        "max_length_q": longest,
        "max_length_k": longest,
        # With a cache, the models do not look for packed sequences, and let them attend to each other.
        "use_cache": False,
    }


def _in_one_row(values: torch.Tensor) -> torch.Tensor:
    return values.unsqueeze(0)


@dataclass(frozen=True)
class _PackReader:
    segments: Lists
    ids: Any
    labels: Any
    positions: Any
    as_rows: bool

    def begin(self, slab: Slab) -> Cut:
        _, starts, counts = self.segments.spans(slab.rows)
        id_starts, label_starts, sizes = take_spans(self.segments.values, starts, counts).T.copy()
        bounds, edges = offsets_of(counts)[np.array(slab.bounds)], offsets_of(sizes)
        buffers = [slab.allocate((edges[-1],), torch.int64) for _ in _KEYS]
        sources = (self.ids, id_starts), (self.labels, label_starts), (self.positions, np.zeros_like(sizes))
        for (values, firsts), buffer in zip(sources, buffers, strict=True):
            slab.copy_spans(values, firsts, sizes, edges[:-1], 0, buffer)
        slab.overwrite(buffers[1], edges[:-1], IGNORED)
        boundaries = restart_each_batch(edges, bounds)
        queries, keys = (slab.deliver(boundaries.astype(np.int32)) for _ in range(2))

        def cut() -> Iterator[Any]:
            ends = edges[bounds].tolist()
            tensors = [map(_in_one_row, slab.cut(buffer, torch.int64, ends)) for buffer in buffers]
            if self.as_rows:
                return (dict(zip(_KEYS, row, strict=True)) for row in zip(*tensors, strict=True))
            cuts = (bounds + np.arange(len(bounds))).tolist()
            offsets = [slab.cut(buffer, torch.int32, cuts) for buffer in (queries, keys)]
            return map(_batch, *tensors, *offsets, longest_in_each(sizes, bounds).tolist())

        return cut


@dataclass(frozen=True)
class Packs(Form):
    length: int

    def uses(self) -> Iterator[tuple[str, bool]]:
        return iter(())

    def stored(self, columns: Columns) -> Iterator[tuple[int, Stored]]:
        raise TypeError("packs are made by Dataset.pack, not read from columns")

    def reader(self, planner: Planner, padded: bool) -> Reader:
        store = planner.store
        segments = store.lists[_SEGMENTS]
        # The ids alone count, so that a slab holds as many tokens as a ragged one and repays its layout.
        planner.list_bytes += 8 * segments.values[:, 2].sum() / max(store.rows, 1)
        ids = planner.pool(store.pools[_IDS], torch.int64)
        labels = planner.pool(store.pools[_LABELS], torch.int64) if _LABELS in store.pools else ids
        positions = planner.pool(np.arange(segments.values[:, 2].max(initial=0), dtype=np.int32), torch.int64)
        return _PackReader(segments, ids, labels, positions, as_rows=not padded)

    def collate(self, cells: Sequence[Any]) -> Any:
        if "position_ids" not in cells[0]:
            raise ValueError(
                "packs need position_ids, which were removed; the model's forward() must take them"
            )
        ids, labels, positions = (
            torch.cat([cell[key] for cell in cells])[None] if key in cells[0] else None for key in _KEYS
        )
        assert positions is not None
        starts = (positions[0] == 0).nonzero().flatten()
        boundaries = torch.cat([starts, starts.new_tensor([positions.numel()])]).int()
        batch = _batch(ids, labels, positions, boundaries, boundaries.clone(), int(positions.max()) + 1)
        return {key: value for key, value in batch.items() if value is not None}

    def describe(self) -> str:
        return f"dict of packs of up to {self.length} tokens"

    def lengths(self, store: Store) -> np.ndarray | None:
        segments = store.lists[_SEGMENTS]
        return np.diff(offsets_of(segments.values[:, 2])[segments.levels[0]])
