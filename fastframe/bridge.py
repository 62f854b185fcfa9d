"""One gather for each batch under a stock `DataLoader`.

Torch's fetcher hands whatever `__getitems__` returns to `collate_fn`, and does not say which one that is. So
we look at the calling frames. Only where they are torch's own, and the collator is one that we know, is the
finished batch passed through in a wrapper. Any other caller gets a plain list of rows: a caller that we fail
to recognise loses speed and nothing else.
"""

from __future__ import annotations

from collections.abc import Sequence
from types import CodeType, FrameType
from typing import Any, NamedTuple

from torch.utils.data import StackDataset, Subset, _utils, default_collate


def _code_of(owner: object, method: str) -> CodeType | None:
    return getattr(getattr(owner, method, None), "__code__", None)


_FETCH = _code_of(getattr(getattr(_utils, "fetch", None), "_MapDatasetFetcher", None), "fetch")
_SUBSET = _code_of(Subset, "__getitems__")
_STACK = _code_of(StackDataset, "__getitems__")


class Finished:
    """Stands as the only row of a batch that needs no collating."""

    __slots__ = ("batch",)

    def __init__(self, batch: Any) -> None:
        self.batch = batch


class Call(NamedTuple):
    #: The `collate_fn` that will receive the result untouched, if we can tell.
    collate_fn: Any = None
    #: A wrapper that exposed our `__getitems__` through `__getattr__`, and the indices meant for it.
    wrapper: Any = None
    indices: Sequence[Any] = ()


def trace(dataset: object, indices: Sequence[Any], frame: FrameType | None) -> Call:
    """What the frames, from `frame` outwards, mean to do with `dataset.__getitems__(indices)`."""
    called = dataset
    while frame is not None and ((code := frame.f_code) is _FETCH or code is _SUBSET or code is _STACK):
        names = frame.f_locals
        caller = names["self"]
        meant = names["dataset"] if code is _STACK else caller.dataset
        if meant is not called:
            return Call(wrapper=meant, indices=indices)
        if code is _FETCH:
            return Call(caller.collate_fn)
        if code is _STACK:
            break
        called, indices, frame = caller, names["indices"], frame.f_back
    return Call()


def _unwrap(rows: list[Finished], *, collate_fn_map: Any = None) -> Any:
    return rows[0].batch


def pass_through(batch: Any) -> list[Finished]:
    # Registered on first use, so that importing the package changes nothing in torch.
    _utils.collate.default_collate_fn_map[Finished] = _unwrap
    return [Finished(batch)]


def is_default(collate_fn: Any) -> bool:
    return collate_fn is default_collate
