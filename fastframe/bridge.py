"""One gather for each batch under a stock `DataLoader`.

Torch's fetcher hands whatever `__getitems__` returns to `collate_fn`, and does not say which one that is. So
we look at the calling frames. Only where they are torch's own, and the collator is one that we know, is the
finished batch passed through in a wrapper. Any other caller gets a plain list of rows: a caller that we fail
to recognise loses speed and nothing else.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch
from torch.utils.data import StackDataset, Subset, _utils, default_collate

from fastframe import ragged
from fastframe.dtypes import FROM_NUMPY


def _code_of(owner: object, method: str) -> CodeType | None:
    return getattr(getattr(owner, method, None), "__code__", None)


_FETCH = _code_of(getattr(getattr(_utils, "fetch", None), "_MapDatasetFetcher", None), "fetch")
_ITERATE = _code_of(getattr(getattr(_utils, "fetch", None), "_IterableDatasetFetcher", None), "fetch")
_SUBSET = _code_of(Subset, "__getitems__")
_STACK = _code_of(StackDataset, "__getitems__")
_WORKER = _code_of(getattr(_utils, "worker", None), "_worker_loop")

# Up to this size, a copy through a worker's pipe costs less than a segment of shared memory.
_PIPED_BYTES = 1 << 18
_PIPED_DTYPES = frozenset(FROM_NUMPY.values())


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
    #: The keys that Hugging Face's `Trainer` keeps in each row on the way to `collate_fn`.
    kept: Container[Any] | None = None
    #: The batch is pickled straight away, to leave a worker.
    is_sent: bool = False

    def finish(self, batch: Any) -> list[Finished]:
        """What to return so that the collator gives this batch."""
        if self.kept is not None and isinstance(batch, Mapping):
            batch = {key: value for key, value in batch.items() if key in self.kept}
        # Registered on first use, so that importing the package changes nothing in torch.
        _utils.collate.default_collate_fn_map[Finished] = _unwrap
        return [Finished(_piped(batch) if self.is_sent else batch)]


def _fetched_for(collate_fn: Any, caller: FrameType | None) -> Call:
    is_sent = caller is not None and caller.f_code is _WORKER
    kind = type(collate_fn)
    # It hands on a row that is not a dict as it is.
    if kind.__name__ == "RemoveColumnsCollator" and kind.__module__.startswith("transformers."):
        return Call(collate_fn.data_collator, kept=collate_fn.signature_columns, is_sent=is_sent)
    return Call(collate_fn, is_sent=is_sent)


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
            return _fetched_for(caller.collate_fn, frame.f_back)
        if code is _STACK:
            break
        called, indices, frame = caller, names["indices"], frame.f_back
    return Call()


def trace_iteration(dataset: object, frame: FrameType | None) -> Call:
    """What `frame` means to do with the rows that it is drawing. `indices` has an entry for each."""
    if frame is None or frame.f_code is not _ITERATE:
        return Call()
    names = frame.f_locals
    fetcher = names["self"]
    if fetcher.dataset is not dataset or not fetcher.auto_collation:
        return Call()
    return _fetched_for(fetcher.collate_fn, frame.f_back)._replace(indices=names["possibly_batched_index"])


def _unwrap(rows: list[Finished], *, collate_fn_map: Any = None) -> Any:
    return rows[0].batch


class _ByValue:
    """Is unpickled as a copy of the tensor."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._array = tensor.numpy(force=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return torch.from_numpy, (self._array,)


def _piped(batch: Any) -> Any:
    """A stand-in that is unpickled as the batch, with its small tensors sent by value."""
    if type(batch) is tuple:
        return tuple(map(_piped, batch))
    if type(batch) is dict:
        return {key: _piped(value) for key, value in batch.items()}
    if type(batch) is ragged.Ragged:
        return ragged.assemble(_piped(batch.values), _piped(batch.offsets), batch.axis, batch.max_length)
    is_plain = type(batch) is torch.Tensor and batch.is_cpu and batch.layout is torch.strided
    if is_plain and not (batch.requires_grad or batch.is_nested) and batch.dtype in _PIPED_DTYPES:
        return _ByValue(batch) if batch.nbytes <= _PIPED_BYTES else batch
    return batch


def is_default(collate_fn: Any) -> bool:
    return collate_fn is default_collate
