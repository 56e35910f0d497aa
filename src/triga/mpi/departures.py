"""Notices that a rank has ended while this one waits for it in one of MPI's own blocking calls.

Such a call cannot be interrupted, so a watcher ends the job. It does so only on proof, and never
because a wait is long: the other rank may just be slow.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from triga.mpi.channel import Channel, desertion
from triga.ranks.place import place

_LOOK_SECONDS = 1.0
_NAMING_LAUNCHERS = ("MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK")  # by a variable of theirs
_NAME = "triga-rank-{}-ended"
_REDUCTIONS = ("reduce", "allreduce", "scan", "exscan")
_ON_OBJECTS = f"barrier bcast gather scatter allgather alltoall {' '.join(_REDUCTIONS)}"
_ON_BUFFERS = "Gatherv Scatterv Allgatherv Alltoallv Alltoallw Reduce_scatter Reduce_scatter_block"
_MAKERS = "Dup Clone Split Split_type Create Create_cart Create_graph"
_COLLECTIVES = f"{_ON_OBJECTS} {_ON_OBJECTS.title()} {_ON_BUFFERS} {_MAKERS}".split()


@contextlib.contextmanager
def starting() -> Iterator[None]:
    """Post a lookout while MPI starts, if this machine has other ranks to watch."""
    rank, ranks, _ = place()
    if ranks == 1:
        yield
        return
    program = Path(__file__).with_name("lookout.py")
    with subprocess.Popen([sys.executable, "-I", "-S", program, str(rank), str(ranks)]) as lookout:
        try:
            yield
        finally:
            lookout.kill()


class Collectives:
    """Counts the blocking collectives of `world`, which is `COMM_WORLD` with its methods wrapped.

    All ranks make them in one order. So if a rank ended after fewer than this one has begun, the
    present one can never finish. That assumes that they make each call through this same object.

    A rank that ends gives its count through a channel. It takes a collective to open one, so if the
    program started MPI itself there may be none yet. Then the count goes to MPI's name service,
    under launchers that keep one for each job: another job's names would be taken for this one's.
    """

    def __init__(self, mpi: Any) -> None:
        self._mpi = mpi
        self._channel: Channel | None = None
        self._has_names = place().variable in _NAMING_LAUNCHERS and not mpi.Comm.Get_parent()
        self._begun = self._ended = 0
        self._has_reduced = False
        self._asking = threading.Lock()
        methods = {name: self._counted(name) for name in _COLLECTIVES}
        methods["__reduce__"] = lambda comm: (mpi.Intracomm, (mpi.Intracomm(comm),))
        self.world = type("Intracomm", (mpi.Intracomm,), methods)(mpi.COMM_WORLD)

    def open_channel(self) -> None:
        """This is collective."""
        self._channel = Channel(self.world)
        self.world.allreduce(0)  # only the first differs from COMM_WORLD's own

    def announce_end(self) -> None:
        if self._channel is None and self._has_names:
            with contextlib.suppress(self._mpi.Exception):
                self._mpi.Publish_name(_NAME.format(self.world.rank), str(self._begun))

    def watch(self) -> None:
        """Raise once this rank is in a collective that cannot finish. That may be never."""
        while True:
            begun = self._begun
            for distance in itertools.count(1):
                time.sleep(_LOOK_SECONDS)
                with self._asking:
                    if self._ended >= begun:
                        break
                    if self._channel is not None:
                        self._channel.check_departures()
                    elif self._has_names:  # one question at a time, to spare the launcher
                        self._check_name((self.world.rank + distance) % self.world.size)

    def _check_name(self, rank: int) -> None:
        with contextlib.suppress(self._mpi.Exception):  # it has not ended
            if int(self._mpi.Lookup_name(_NAME.format(rank))) < self._begun:
                raise desertion(rank, self.world.rank)

    def _counted(self, name: str) -> Callable[..., Any]:
        method = getattr(self._mpi.Intracomm, name)

        @functools.wraps(method)
        def call(comm: Any, *arguments: Any, **options: Any) -> Any:
            if comm is not self.world:  # a communicator that is made from it has its class
                return method(comm, *arguments, **options)
            self._begun += 1
            if self._channel is not None:
                self._channel.begin()
            try:
                if name in _REDUCTIONS and not self._has_reduced:
                    # mpi4py's first one holds the GIL until all have come, which stops the watcher.
                    self._mpi.COMM_WORLD.Barrier()
                    self._has_reduced = True
                return method(comm, *arguments, **options)
            finally:
                with self._asking:  # the program may go on to finalise MPI
                    self._ended = self._begun

        return call
