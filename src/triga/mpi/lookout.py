"""A program that kills its parent, a rank that is starting MPI, if another rank has exited.

MPI starts only once every rank asks it to, and launchers miss a rank that exits before that.
This is a process, since mpi4py holds the GIL while it waits.
Its arguments are the rank within this machine, and the number of those.
"""

import contextlib
import os
import signal
import sys
import time
from pathlib import Path

# The parents of a machine's ranks: for MPICH, Intel MPI and MVAPICH, and then for Open MPI.
_LAUNCHERS = ("hydra_pmi_proxy", "prterun", "prted", "prte")
_LOOKS = 2  # that find no change: the launcher may still be starting the other ranks
_FORWARDING_SECONDS = 0.2


def running_ranks() -> int | None:
    """How many children the nearest launcher above this process has, if one can be seen."""
    names, parents = {}, {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):  # it has just ended
            start, _, rest = path.read_text(errors="replace").rpartition(")")
            state, parent, *_ = rest.split()
            if state != "Z":
                process = int(path.parent.name)
                names[process], parents[process] = start.partition("(")[2], int(parent)
    launcher = os.getppid()
    while launcher in names and names[launcher] not in _LAUNCHERS:
        launcher = parents[launcher]
    return list(parents.values()).count(launcher) if launcher in names else None


def watch(rank: int, ranks: int) -> None:
    parent, last, looks = os.getppid(), ranks, 0
    while looks < _LOOKS:
        time.sleep(1 + rank / ranks)  # the ranks cannot agree on a speaker, so they take turns
        if (count := running_ranks()) is None or os.getppid() != parent:
            return
        looks, last = looks + 1 if count == last < ranks else 0, count
    message = "a rank exited before `mpi.world()`, and MPI cannot start without it"
    print(f"error: {message}", file=sys.stderr, flush=True)
    time.sleep(_FORWARDING_SECONDS)
    os.kill(parent, signal.SIGKILL)


if __name__ == "__main__":
    watch(*map(int, sys.argv[1:]))
