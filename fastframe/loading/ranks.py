"""This process's place among the ranks, and the seed that they share."""

from __future__ import annotations

import operator
import os
from typing import Any

import torch
import torch.distributed as dist

from fastframe.order.steps import Shard


def has_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def is_sharding(distributed: Any) -> bool:
    return distributed is not False and distributed is not None


def _group(distributed: Any) -> Any:
    return distributed if has_group() and isinstance(distributed, dist.ProcessGroup) else None


def find_shard(distributed: Any) -> Shard:
    """For `True` with no process group, what torchrun's variables say, or else a world of one."""
    if not is_sharding(distributed):
        return Shard()
    if isinstance(distributed, (tuple, list)) and len(distributed) == 2:
        shard = Shard(*map(operator.index, distributed))
    elif has_group() and (distributed is True or _group(distributed) is not None):
        shard = Shard(dist.get_rank(_group(distributed)), dist.get_world_size(_group(distributed)))
    elif distributed is not True:
        raise TypeError(
            f"distributed must be True, a process group or (rank, world_size), not {distributed!r}"
        )
    elif "RANK" in os.environ:
        shard = Shard(int(os.environ["RANK"]), _launched_ranks())
    else:
        shard = Shard()
    if not 0 <= shard.rank < shard.world_size:
        raise ValueError(f"rank {shard.rank} is not in a world of {shard.world_size}")
    return shard


def _launched_ranks() -> int:
    return int(os.environ.get("WORLD_SIZE") or 1)


def require_known_rank() -> None:
    if _launched_ranks() > 1 and "RANK" not in os.environ:
        raise RuntimeError(
            f"WORLD_SIZE is {_launched_ranks()}, but there is no process group and no RANK to tell which "
            "rows are this process's. Call init_process_group() first, or pass distributed=(rank, world_size)"
        )


def require_rows_for(shard: Shard, rows: int) -> None:
    if 0 < rows < shard.world_size:
        raise ValueError(
            f"there are more ranks ({shard.world_size}) than rows ({rows}), so some would get none, and "
            "drop_last would leave nothing. Use fewer ranks"
        )


def checked_seed(seed: Any) -> int:
    if not hasattr(seed, "__index__"):
        raise TypeError(f"seed must be an integer, not {seed!r}")
    return operator.index(seed)


def draw_seed(generator: torch.Generator | None = None) -> int:
    device = "cpu" if generator is None else generator.device
    return int(torch.empty((), dtype=torch.int64, device=device).random_(generator=generator))


def agree_on(seed: int, distributed: Any) -> int:
    """Rank 0's seed, or 0 where there is no process group to ask. Every rank must call this."""
    if not has_group():
        return 0
    group, box = _group(distributed), [seed]
    dist.broadcast_object_list(box, 0 if group is None else dist.get_global_rank(group, 0), group)
    return box[0]
