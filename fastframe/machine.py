"""The cores and memory that this process really has."""

from __future__ import annotations

import contextlib
import functools
import math
import os
from pathlib import Path, PurePosixPath

_MEMBERSHIP = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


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


def cores() -> int:
    """This process's share, where several ranks run on the machine."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, math.ceil(min(allowed, _core_quota())) // int(os.environ.get("LOCAL_WORLD_SIZE") or 1))


def available_memory() -> int:
    import psutil

    limits = _settings("", "memory.max") + _settings("memory", "memory.limit_in_bytes")
    used = psutil.Process().memory_info()
    private = used.rss - getattr(used, "shared", 0)
    room = [int(limit) - private for (limit,) in limits if limit.isdigit()]
    return min([psutil.virtual_memory().available, *room])
