"""Best-fit-decreasing packing of sequences."""

from __future__ import annotations

import bisect

import numpy as np

from fastframe.order.grouping import group_by
from fastframe.store.lists import offsets_of, take_spans

OVERFLOWS = ("split", "truncate", "drop")


def cut_sequences(
    lengths: np.ndarray, limit: int, overflow: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pieces of 1 to `limit` tokens: the sequence of each, the tokens before it there, and its size."""
    if overflow == "split" and lengths.max(initial=0) > limit:
        pieces = -(-lengths // limit)
        owners = np.arange(len(lengths)).repeat(pieces)
        skips = (np.arange(len(owners)) - (np.cumsum(pieces) - pieces)[owners]) * limit
    else:
        owners = np.flatnonzero((lengths > 0) & ((lengths <= limit) | (overflow == "truncate")))
        skips = np.zeros(len(owners), np.int64)
    return owners, skips, np.minimum(lengths[owners] - skips, limit)


class _OpenPacks:
    """Packs grouped by the room that they have left."""

    def __init__(self, limit: int) -> None:
        self._limit, self.count = limit, 0
        self._rooms: list[int] = []
        self._packs: dict[int, list[np.ndarray]] = {}

    def put(self, room: int, packs: np.ndarray) -> None:
        if room and len(packs):
            if room not in self._packs:
                bisect.insort(self._rooms, room)
            self._packs.setdefault(room, []).append(packs)

    def take(self, size: int, items: int) -> tuple[int, np.ndarray]:
        """The tightest room that fits `size`, and packs with that room: no more than `items` can fill."""
        at = bisect.bisect_left(self._rooms, size)
        room = self._rooms[at] if at < len(self._rooms) else self._limit
        wanted = -(-items // (room // size))
        if at == len(self._rooms):
            self.count += wanted
            return room, np.arange(self.count - wanted, self.count)
        packs = self._packs[room].pop()
        if len(packs) > wanted:
            self._packs[room].append(packs[wanted:])
        elif not self._packs[room]:
            del self._packs[room], self._rooms[at]
        return room, packs[:wanted]


def plan_packs(sizes: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """The pieces in the order of their packs, and each pack's offset in that order.

    Pieces of one size are interchangeable, so each turn of the loop fills a whole group of packs.
    """
    largest = sizes.max(initial=0)
    order, counts = group_by(largest - sizes)
    shortfalls = np.flatnonzero(counts)
    open_packs = _OpenPacks(limit)
    homes, shares = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for size, items in zip((largest - shortfalls).tolist(), counts[shortfalls].tolist(), strict=True):
        while items:
            room, packs = open_packs.take(size, items)
            each = room // size
            placed = min(items, each * len(packs))
            filled, rest = divmod(placed, each)
            homes.append(packs)
            shares.append(np.array([each, rest]).repeat([filled, len(packs) - filled]))
            open_packs.put(room - each * size, packs[:filled])
            open_packs.put(room - rest * size, packs[filled:])
            items -= placed
    home, share = np.concatenate(homes), np.concatenate(shares)
    by_pack = home.argsort(kind="stable")
    pack_sizes = np.bincount(home, share).astype(np.int64)
    return take_spans(order, offsets_of(share)[by_pack], share[by_pack]), offsets_of(pack_sizes)
