"""Notices that a rank has ended while this one waits for it in one of MPI's own blocking calls.

Such a call cannot be interrupted, so a watcher ends the job. It does so only on proof, and never
because a wait is long: the other rank may just be slow.
"""

from __future__ import annotations

import contextlib
import functools
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

_LOOK_SECONDS = 1.0
_NAME = "triga-rank-{}-ended"
_REDUCTIONS = ("reduce", "allreduce", "scan", "exscan")
_ON_OBJECTS = f"barrier bcast gather scatter allgather alltoall {' '.join(_REDUCTIONS)}"
_ON_BUFFERS = "Gatherv Scatterv Allgatherv Alltoallv Alltoallw Reduce_scatter Reduce_scatter_block"
_MAKERS = "Dup Clone Split Split_type Create Create_cart Create_graph"
_COLLECTIVES = f"{_ON_OBJECTS} {_ON_OBJECTS.title()} {_ON_BUFFERS} {_MAKERS}".split()


@contextlib.contextmanager
def starting() -> Iterator[None]:
    """Under Hydra, post a lookout while MPI starts."""
    place = [os.environ.get(name, "") for name in ("MPI_LOCALRANKID", "MPI_LOCALNRANKS")]
    if not all(map(str.isdecimal, place)):
        yield
        return
    program = Path(__file__).with_name("lookout.py")
    with subprocess.Popen([sys.executable, "-I", "-S", program, *place]) as lookout:
        try:
            yield
        finally:
            lookout.kill()


class Collectives:
    """Counts the blocking collectives of `world`, which is `COMM_WORLD` with its methods wrapped.

    All ranks make them in one order. So if a rank ended after fewer than this one has begun, the
    present one can never finish. That assumes that they make each call through this same object.

    A rank that ends gives its count to MPI's name service. A message might reach the program's own
    receives, and a private communicator takes a collective to make.
    """

    def __init__(self, mpi: Any) -> None:
        self._mpi = mpi
        self._begun = self._ended = 0
        self._has_reduced = False
        self._asking = threading.Lock()
        methods = {name: self._counted(name) for name in _COLLECTIVES}
        methods["__reduce__"] = lambda comm: (mpi.Intracomm, (mpi.Intracomm(comm),))
        self.world = type("Intracomm", (mpi.Intracomm,), methods)(mpi.COMM_WORLD)

    def announce_end(self) -> None:
        with contextlib.suppress(self._mpi.Exception):  # not every launcher has the service
            self._mpi.Publish_name(_NAME.format(self.world.rank), str(self._begun))

    def wait_for_deserter(self) -> ConnectionError:
        """Return once this rank is in a collective that cannot finish. That may be never."""
        rank, size = self.world.rank, self.world.size
        while True:
            begun, other = self._begun, rank
            time.sleep(_LOOK_SECONDS)
            # One question at a time, to spare the launcher. Each rank starts with the next one.
            while self._ended < begun:
                other = (other + 1) % size
                if other != rank and self._has_ended_before(other, begun):
                    return ConnectionError(f"rank {other} exited while rank {rank} needed it")
                time.sleep(_LOOK_SECONDS)

    def _has_ended_before(self, rank: int, count: int) -> bool:
        with self._asking, contextlib.suppress(self._mpi.Exception):
            if self._ended < count:
                return int(self._mpi.Lookup_name(_NAME.format(rank))) < count
        return False

    def _counted(self, name: str) -> Callable[..., Any]:
        method = getattr(self._mpi.Intracomm, name)

        @functools.wraps(method)
        def call(comm: Any, *arguments: Any, **options: Any) -> Any:
            if comm is not self.world:  # a communicator that is made from it has its class
                return method(comm, *arguments, **options)
            self._begun += 1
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
