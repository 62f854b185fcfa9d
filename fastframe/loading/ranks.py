"""This process's place among the ranks, and the seed that they share."""

from __future__ import annotations

import operator
import os
import sys
from typing import Any

import torch
import torch.distributed as dist

from fastframe.order.steps import Shard


def _has_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def world_size() -> int:
    return dist.get_world_size() if _has_group() else 1


def _group(distributed: Any) -> Any:
    return distributed if _has_group() and isinstance(distributed, dist.ProcessGroup) else None


def find_shard(distributed: Any) -> Shard:
    if distributed is False or distributed is None:
        return Shard()
    if isinstance(distributed, (tuple, list)) and len(distributed) == 2:
        shard = Shard(*map(operator.index, distributed))
    elif _has_group() and (distributed is True or _group(distributed) is not None):
        shard = Shard(dist.get_rank(_group(distributed)), dist.get_world_size(_group(distributed)))
    elif distributed is not True:
        raise TypeError(
            f"distributed must be True, a process group or (rank, world_size), not {distributed!r}"
        )
    elif int(os.environ.get("WORLD_SIZE") or 1) == 1:
        shard = Shard()
    elif "RANK" in os.environ:
        shard = Shard(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
    else:
        raise too_early()
    if not 0 <= shard.rank < shard.world_size:
        raise ValueError(f"rank {shard.rank} is not in a world of {shard.world_size}")
    return shard


def too_early() -> RuntimeError:
    return RuntimeError(
        "distributed=True was given before the process group started. Create the loader after "
        "init_process_group(); with Lightning, in train_dataloader()"
    )


def draw_seed(generator: torch.Generator | None = None) -> int:
    device = "cpu" if generator is None else generator.device
    return int(torch.empty((), dtype=torch.int64, device=device).random_(generator=generator))


def agree_on(seed: int, distributed: Any) -> int:
    """Rank 0's seed, or 0 where there is no process group to ask. Every rank must call this."""
    if not _has_group():
        return 0
    group, box = _group(distributed), [seed]
    dist.broadcast_object_list(box, 0 if group is None else dist.get_global_rank(group, 0), group)
    return box[0]


def accelerate_shards() -> bool:
    """Whether Accelerate is iterating over the caller to deal its batches to several processes.

    It wraps a sampler without telling it, so the stack is the only witness.
    """
    frame: Any = sys._getframe(1)
    while frame is not None and "accelerate.data_loader" in sys.modules:
        if frame.f_globals.get("__name__") == "accelerate.data_loader":
            wrapper = frame.f_locals.get("self")
            if type(wrapper).__name__ == "BatchSamplerShard":
                return bool(wrapper.num_processes > 1)
        frame = frame.f_back
    return False
