"""What Accelerate and Lightning are doing to a sampler.

They wrap it or rebuild it without telling it, so the stack is the only witness.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


class Prepared(NamedTuple):
    #: Every process iterates over the sampler, and keeps some of its batches.
    shards: bool = False
    #: One process iterates over the sampler, and sends the batches to the others.
    dispatches: bool = False
    #: The epoch of the prepared loader, whose `set_epoch` does not reach through all of its own wrappers.
    epoch: int | None = None


def _draws_on(loader: Any, sampler: object) -> bool:
    while hasattr(loader, "batch_sampler"):
        loader = loader.batch_sampler
    return getattr(getattr(loader, "sampler", None), "batches", None) is sampler


def prepared_by_accelerate(sampler: object) -> Prepared:
    """How Accelerate is iterating over this sampler right now, if it is."""
    found = Prepared()
    for frame in _frames():
        if frame.f_globals.get("__name__") != "accelerate.data_loader":
            continue
        wrapper: Any = frame.f_locals.get("self")
        kind = type(wrapper).__name__
        if kind == "BatchSamplerShard":
            found = found._replace(shards=wrapper.num_processes > 1)
        elif kind in ("DataLoaderShard", "DataLoaderDispatcher") and _draws_on(wrapper, sampler):
            dispatches = kind == "DataLoaderDispatcher" and wrapper.state.num_processes > 1
            return found._replace(dispatches=dispatches, epoch=wrapper.iteration)
    return found


def accelerate_processes() -> int:
    """How many processes Accelerate deals rows to, if it is the caller; otherwise 0."""
    if not any(frame.f_globals.get("__name__") == "accelerate.data_loader" for frame in _frames()):
        return 0
    return int(sys.modules["accelerate"].PartialState().num_processes)


def sharded_twice() -> ValueError:
    return ValueError(
        "the rows would be sharded twice: drop distributed=, or do not pass the loader to prepare()"
    )


def listed_by_lightning() -> bool:
    """Whether Lightning is listing a sampler's rows on every process right now, to keep some of them."""
    return any(
        frame.f_globals.get("__name__", "").endswith("fabric.utilities.distributed")
        and type(frame.f_locals.get("self")).__name__ == "_DatasetSamplerWrapper"
        for frame in _frames()
    )


def rebuilt_by_lightning() -> Any:
    """The batch sampler that Lightning is making anew right now, around a sampler of its choice."""
    for frame in _frames():
        if frame.f_code.co_name == "_dataloader_init_kwargs_resolve_sampler":
            return frame.f_locals.get("batch_sampler")
    return None


def tell_lightning(loader: Any, steps_left: Callable[[], int | None]) -> None:
    """If Lightning is restoring this loader right now, correct its count of the epoch's steps.

    It ends an epoch by that count, which other devices or another batch size make wrong.
    """
    for frame in _frames():
        if frame.f_code.co_name != "_load_combined_loader_states":
            continue
        loop = frame.f_locals["self"]
        progress, loaders = loop.epoch_loop.batch_progress, loop._combined_loader
        if loaders.flattened != [loader] or progress.is_last_batch or not (left := steps_left()):
            return
        # With `limit_train_batches`, an epoch is a number of steps.
        if loaders.limits == [len(loader)]:
            shift = max(len(loader) - left, 0) - progress.current.processed
            for name, count in progress.current.state_dict().items():
                setattr(progress.current, name, count + shift)
