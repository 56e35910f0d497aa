"""Starts MPI if a launcher started this process, and checks that the two belong together."""

from __future__ import annotations

import os
import sys
import time
import warnings
from typing import Any, NamedTuple, TypeVar

import triga as tg

T = TypeVar("T")

# Who sets which variables for the rank and the count. One launcher may run inside a later one.
_LAUNCHERS = [
    ("Open MPI's launcher", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("a launcher of MPICH's kind", "PMI_RANK", "PMI_SIZE"),
    ("Slurm's srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
]
_SPEAKING_SECONDS = 2.0


class Launch(NamedTuple):
    launcher: str
    rank: int
    size: int


def find_launch() -> Launch | None:
    for launcher, *names in _LAUNCHERS:
        rank, size = (os.environ.get(name, "") for name in names)
        if size.isdecimal():
            return Launch(launcher, int(rank) if rank.isdecimal() else 0, int(size))
    return None


def needs_mpi() -> bool:
    launch = find_launch()
    is_launched = launch.size > 1 if launch else "PMIX_RANK" in os.environ
    return is_launched or "mpi4py.MPI" in sys.modules


def start_mpi() -> Any:
    """Return `mpi4py.MPI`, started."""
    launch = find_launch()
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "suspicious MPI")  # the check below says it once
            from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # the second, if it finds no MPI library
        raise _refusal(
            launch,
            f"this process is one of several MPI ranks, but mpi4py cannot be loaded ({error}): "
            "install the `mpi` extra, and an MPI library",
        ) from None
    if not MPI.Is_initialized():
        MPI.Init_thread()
    if launch and launch.size > 1 and MPI.COMM_WORLD.size == 1:
        raise _refusal(
            launch,
            f"{launch.launcher} started {launch.size} ranks, but each believes that it is alone, "
            f"since mpi4py uses {MPI.get_vendor()[0]}: use that library's own mpiexec",
        )
    if MPI.COMM_WORLD.size > 1 and MPI.Query_thread() < MPI.THREAD_MULTIPLE:
        raise _refusal(
            launch,
            "halos are exchanged on a thread of their own, so MPI must be started with "
            "MPI_THREAD_MULTIPLE, which is mpi4py's default",
        )
    return MPI


def _refusal(launch: Launch | None, message: str) -> BaseException:
    """Ranks that cannot talk must still give the cause once, so all but the first go quietly."""
    if launch is None or launch.rank == 0:
        return tg.DeviceError(message)
    time.sleep(_SPEAKING_SECONDS)  # a launcher kills every rank as soon as one has failed
    return SystemExit(2)


class Alone:
    """What a communicator of one rank does with Python objects, without MPI."""

    rank, size = 0, 1

    def Get_rank(self) -> int:
        return self.rank

    def Get_size(self) -> int:
        return self.size

    def barrier(self) -> None:
        return

    Barrier = barrier

    def bcast(self, obj: T, root: int = 0) -> T:
        return obj

    def scatter(self, sendobj: list[T], root: int = 0) -> T:
        (part,) = sendobj
        return part

    def gather(self, sendobj: T, root: int = 0) -> list[T]:
        return [sendobj]

    def reduce(self, sendobj: T, op: object = None, root: int = 0) -> T:
        return sendobj

    allgather, allreduce = gather, reduce
