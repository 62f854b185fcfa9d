"""The cores and memory that this process really has."""

from __future__ import annotations

import contextlib
import functools
import math
import os
from pathlib import Path, PurePosixPath

_MEMBERSHIP = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")
# For each version of control groups: the controller, the limit, and the kinds of use that cannot be dropped.
_MEMORY_SETTINGS = (
    ("", "memory.max", ("anon", "shmem")),
    ("memory", "memory.limit_in_bytes", ("total_rss", "total_shmem")),
)


def _settings(controller: str, name: str) -> list[list[str]]:
    """The words of a setting, in this process's control group and each one above it."""
    found = []
    with contextlib.suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            # Version 2 names no controllers, and version 1 has a tree for each.
            if controller in controllers.split(","):
                group = PurePosixPath(path.lstrip("/"))
                for folder in (group, *group.parents):
                    with contextlib.suppress(OSError):
                        found.append((_GROUPS / controller / folder / name).read_text().split())
    return found


@functools.cache
def _core_quota() -> float:
    version_1 = zip(_settings("cpu", "cpu.cfs_quota_us"), _settings("cpu", "cpu.cfs_period_us"), strict=False)
    pairs = _settings("", "cpu.max") + [quota + period for quota, period in version_1]
    return min((int(quota) / int(period) for quota, period in pairs if quota.isdigit()), default=math.inf)


def local_ranks() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE") or 1)


def cores() -> int:
    """This process's share, where several ranks run on the machine."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, math.ceil(min(allowed, _core_quota())) // local_ranks())


def physical_room() -> int:
    """What the machine and the container have left, counting the file pages that they could drop."""
    import psutil

    room = [psutil.virtual_memory().available]
    for controller, name, held in _MEMORY_SETTINGS:
        # The root group of version 2 has statistics and no limit, and comes last.
        pairs = zip(_settings(controller, name), _settings(controller, "memory.stat"), strict=False)
        for (limit,), words in pairs:
            if limit.isdigit():
                used = dict(zip(words[::2], words[1::2], strict=False))
                room.append(int(limit) - sum(int(used.get(kind, 0)) for kind in held))
    return max(min(room), 0)


def available_memory() -> int:
    """What this process could still allocate."""
    import psutil

    room, process = [physical_room()], psutil.Process()
    if psutil.LINUX:
        used = process.memory_info()
        for kind, size in (psutil.RLIMIT_DATA, used.data), (psutil.RLIMIT_AS, used.vms):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                room.append(limit - size)
    return max(min(room), 0)
