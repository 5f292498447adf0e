"""The CPUs and memory that this process is allowed."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

import psutil

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def available_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_threads() -> int:
    """One thread for each CPU, unless a quota or OMP_NUM_THREADS allows fewer."""
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()  # one for each nesting
    wishes = [int(asked)] if asked.isdecimal() and int(asked) else []
    return min([available_cpus(), *_cpu_quotas(), *wishes])


def total_memory() -> int:
    """The machine's bytes of memory, or the limit of a container or batch job."""
    limits = [*_limits("memory", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min([psutil.virtual_memory().total, *(limit for (limit,) in limits)])


@cache
def _cpu_quotas() -> list[int]:
    quotas = [*_limits("cpu", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return [math.ceil(quota / period) for quota, period in quotas]


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files, for this process's cgroup and each above it that has a limit."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)  # version 2 has one tree, and names none
        if controllers and controller not in controllers.split(","):
            continue
        innermost = PurePosixPath(path.lstrip("/"))
        for group in (innermost, *innermost.parents):
            with suppress(OSError):
                folder = _CGROUPS / controllers / group
                words = [word for file in files for word in (folder / file).read_text().split()]
                if all(map(str.isdecimal, words)):  # no limit reads "max" or "-1"
                    yield list(map(int, words))
