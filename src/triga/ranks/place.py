"""This process's place among the ranks of its machine.

It is read from the launcher's variables, so it holds before MPI starts, and without mpi4py.
"""

from __future__ import annotations

import contextlib
import functools
import os
import socket
from pathlib import Path
from typing import NamedTuple

from triga.ranks import slurm

# The rank within the machine, and their number. These launchers may run inside Slurm's.
_VARIABLES = [
    ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ("MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"),
    ("MVP_COMM_WORLD_LOCAL_RANK", "MVP_COMM_WORLD_LOCAL_SIZE"),
    ("PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE"),
]
RANK_VARIABLES = [*(rank for rank, _ in _VARIABLES), "SLURM_LOCALID"]


class Place(NamedTuple):
    rank: int = 0
    ranks: int = 1
    variable: str = ""  # one that the launcher set


@functools.cache
def place() -> Place:
    counts = {rank_name: os.environ.get(count_name, "") for rank_name, count_name in _VARIABLES}
    if not slurm.is_alone():
        counts["SLURM_LOCALID"] = str(slurm.tasks_here())
    for rank_name, count in counts.items():
        rank = os.environ.get(rank_name, "")
        if rank.isdecimal() and count.isdecimal() and int(rank) < int(count):
            return Place(int(rank), int(count), rank_name)
    return Place()


@functools.cache
def machine() -> str:
    """The same for all processes on a machine. Containers on different ones may share a name."""
    with contextlib.suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text(encoding="ascii")
    return socket.gethostname()
