"""This process's part of the machine, where a launcher has started several ranks on it.

It is read from the launcher's variables, so it holds before MPI starts, and without mpi4py.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

T = TypeVar("T")

# The rank within the machine, and their number. Slurm is last: the others may run inside it.
_VARIABLES = [
    ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ("MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"),
    ("PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE"),
    ("SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"),
]

# Asked once, and early: with OMP_PROC_BIND set, OpenMP later binds this thread to a single core.
_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Place(NamedTuple):
    rank: int = 0
    ranks: int = 1
    variable: str = ""  # one that the launcher set


@functools.cache
def place() -> Place:
    for rank_name, count_name in _VARIABLES:
        rank, count = os.environ.get(rank_name, ""), _count(os.environ.get(count_name, ""))
        if rank.isdecimal() and int(rank) < count:
            return Place(int(rank), count, rank_name)
    return Place()


def _count(text: str) -> int:
    """Slurm gives one count for each machine, as in "4(x2),3"; the others just this one's."""
    runs = re.findall(r"([0-9]+)(?:\(x([0-9]+)\))?", text)
    counts = [int(count) for count, repeats in runs for _ in range(int(repeats or 1))]
    machine = os.environ.get("SLURM_NODEID", "")
    if machine.isdecimal() and int(machine) < len(counts):
        return counts[int(machine)]
    return max(counts, default=0)


@functools.cache
def own_cores() -> int:
    """An equal part of the launcher's cores, unless it has bound this rank to fewer."""
    if place().ranks == 1:
        return _CORES
    return max(min(_CORES, _launcher_cores() // place().ranks), 1)


def _launcher_cores() -> int:
    """The launcher is the nearest ancestor without a rank: wrappers may stand in between."""
    process, mark = os.getppid(), f"\0{place().variable}=".encode()
    with contextlib.suppress(OSError):
        while mark in b"\0" + Path(f"/proc/{process}/environ").read_bytes():
            process = int(Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()[1])
    with contextlib.suppress(OSError, AttributeError):
        return len(os.sched_getaffinity(process))
    return _CORES


def own_share(gpus: Sequence[T]) -> list[T]:
    """This rank's GPUs. Where there are fewer than ranks, they are shared in turn."""
    rank, ranks, _ = place()
    return list(gpus[rank % len(gpus) :: ranks]) if gpus else []
