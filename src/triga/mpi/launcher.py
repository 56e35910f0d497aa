"""Starts MPI if a launcher started this process, and checks that the two belong together."""

from __future__ import annotations

import os
import sys
import time
import warnings
from typing import Any, NamedTuple, TypeVar

import triga as tg
from triga.ranks import slurm
from triga.ranks.place import place

T = TypeVar("T")

# Who sets which variables for the rank and the count. One launcher may run inside a later one.
_LAUNCHERS = [
    ("Open MPI's launcher", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MVAPICH's launcher", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("MVAPICH's launcher", "MVP_COMM_WORLD_RANK", "MVP_COMM_WORLD_SIZE"),
    ("MVAPICH's launcher", "MPIRUN_RANK", "MPIRUN_NPROCS"),
    ("a launcher of MPICH's kind", "PMI_ID", ""),  # with -pmi-port
    ("a launcher of MPICH's kind", "PMI_RANK", "PMI_SIZE"),
    ("PALS", "PALS_RANKID", ""),
    ("Cray's aprun", "ALPS_APP_PE", ""),
    ("a PMIx launcher", "PMIX_RANK", ""),
]
_SPEAKING_SECONDS = 2.0


class Launch(NamedTuple):
    launcher: str
    rank: int
    size: int  # the least that it can be, unless `is_counted`
    is_counted: bool = True


def find_launch() -> Launch | None:
    """How this process was started, if it is or may be one of several ranks."""
    launch = _innermost_launch()
    return None if launch is None or (launch.is_counted and launch.size == 1) else launch


def _innermost_launch() -> Launch | None:
    for launcher, rank_name, size_name in _LAUNCHERS:
        rank, size = _number(rank_name), _number(size_name)
        if _is_set_by_srun(rank_name):
            continue
        if size is not None:
            return Launch(launcher, rank or 0, size)
        if rank is not None:
            return Launch(launcher, rank, max(rank + 1, place().ranks), is_counted=False)
    size = _number("SLURM_STEP_NUM_TASKS")
    if size is None or slurm.is_alone():
        return None
    return Launch("Slurm's srun", _number("SLURM_PROCID") or 0, size)


def _is_set_by_srun(rank_name: str) -> bool:
    """With `--mpi`, srun sets PMI's or PMIx's variables beside its own, even for a shell."""
    tasks = _number("SLURM_STEP_NUM_TASKS")
    if tasks is None or _number(rank_name) != _number("SLURM_PROCID"):
        return False
    if rank_name == "PMIX_RANK":
        return os.environ.get("PMIX_NAMESPACE", "slurm").startswith("slurm")
    is_hydra = "MPI_LOCALRANKID" in os.environ
    return rank_name == "PMI_RANK" and _number("PMI_SIZE") == tasks and not is_hydra


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else None


def needs_mpi() -> bool:
    return find_launch() is not None or "mpi4py.MPI" in sys.modules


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
        count = launch.size if launch.is_counted else "several"
        raise _refusal(
            launch,
            f"{launch.launcher} started {count} ranks, but each believes that it is alone, "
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
    # Without a count, the first may not know that there are others.
    if launch is None or launch.rank == 0 or not launch.is_counted:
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
