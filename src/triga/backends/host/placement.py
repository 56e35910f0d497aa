"""This process's part of the machine, where a launcher has started several ranks on it."""

from __future__ import annotations

import contextlib
import functools
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from triga.backends.host import cgroups
from triga.ranks.place import place

T = TypeVar("T")

# Asked once, and early: with OMP_PROC_BIND set, OpenMP later binds this thread to a single core.
_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def own_cores() -> int:
    """An equal part of the launcher's cores and of any quota; fewer, if bound to fewer."""
    ranks, cores, shared = place().ranks, _CORES, []
    groups = cgroups.folders("cpu")
    if ranks > 1:
        launcher = _launcher()
        with contextlib.suppress(OSError, AttributeError):
            cores = len(os.sched_getaffinity(launcher))
        shared = cgroups.folders("cpu", launcher) or groups  # the others are this rank's alone
    parts = [_CORES, cores // ranks]
    for group in groups:
        if quota := cgroups.cpu_quota(group):
            parts.append(math.ceil(quota) // (ranks if group in shared else 1))
    return max(min(parts), 1)


def _launcher() -> int:
    """The nearest ancestor without a rank: wrappers may stand in between."""
    process, mark = os.getppid(), f"\0{place().variable}=".encode()
    with contextlib.suppress(OSError):
        while mark in b"\0" + Path(f"/proc/{process}/environ").read_bytes():
            process = int(Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()[1])
    return process


def own_share(gpus: Sequence[T]) -> list[T]:
    """This rank's GPUs. Where there are fewer than ranks, they are shared in turn."""
    rank, ranks, _ = place()
    return list(gpus[rank % len(gpus) :: ranks]) if gpus else []
