"""One store from the rows of several."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastframe.store.lists import Lists, offsets_of
from fastframe.store.objects import join_chunks
from fastframe.store.store import Lane, Store, Stored

Rows = tuple[Store, np.ndarray]


def _merge(dictionaries: Sequence[pa.Array]) -> tuple[pa.Array, list[np.ndarray]]:
    """The sorted union, and for each dictionary a table from its codes to the union's."""
    kind = max(dictionaries, key=len).type
    dictionaries = [dictionary.cast(kind) for dictionary in dictionaries]
    union = pc.unique(pa.chunked_array(dictionaries)).sort()
    return union, [np.append(0, pc.index_in(one, union).to_numpy() + 1) for one in dictionaries]


def _lane(key: int, parts: Sequence[Rows], coded: np.dtype) -> Lane:
    blocks = [store.view(key)[rows] for store, rows in parts]
    merged = [
        _merge(group) for group in zip(*(store.slots[key].dictionaries for store, _ in parts), strict=True)
    ]
    if merged:
        blocks = [
            np.stack([tables[i][block[:, at]] for at, (_, tables) in enumerate(merged)], axis=1).astype(coded)
            for i, block in enumerate(blocks)
        ]
    values = np.concatenate(blocks)
    dictionaries = tuple(union for union, _ in merged)
    return Lane(values.dtype, values.shape[1], lambda start, stop: [values[start:stop]], dictionaries)


def _lists(key: int, parts: Sequence[Rows], coded: np.dtype) -> Lists:
    taken = [store.lists[key].take(rows) for store, rows in parts]
    values, dictionary = [lists.values for lists in taken], None
    if taken[0].dictionary is not None:
        dictionary, tables = _merge([lists.dictionary for lists in taken])
        values = [table[codes].astype(coded) for table, codes in zip(tables, values, strict=True)]
    depths = zip(*(lists.levels for lists in taken), strict=True)
    levels = tuple(offsets_of(np.concatenate([np.diff(level) for level in depth])) for depth in depths)
    return Lists(levels, np.concatenate(values), dictionary)


def concatenate(parts: Sequence[Rows]) -> Store:
    """A copy of the given rows of stores that hold the same keys."""
    first, coded = parts[0][0], np.dtype("int32")
    contents: dict[int, Stored] = {key: _lane(key, parts, coded) for key in first.slots}
    contents.update({key: _lists(key, parts, coded) for key in first.lists})
    for key, pool in first.pools.items():
        if any(store.pools[key] is not pool for store, _ in parts):
            raise ValueError("packs of different datasets cannot be added; add the datasets first, then pack")
        contents[key] = pool
    for key in first.objects:
        contents[key] = join_chunks([store.objects[key].take(rows) for store, rows in parts])
    return Store(sum(len(rows) for _, rows in parts), contents)
