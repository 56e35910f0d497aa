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
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from triga.mpi.channel import Channel, desertion
from triga.ranks.place import place

_LOOK_SECONDS = 1.0
_LOOKS_FOR_MAIL = 3  # after its sender has ended, in which a message may still arrive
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


class _Wait:
    """The main thread's wait for a message from any of some ranks."""

    def __init__(self, senders: Sequence[int]) -> None:
        self.senders = senders
        self.hopeless_looks = 0


class Collectives:
    """Counts the blocking collectives of `world`, which is `COMM_WORLD` with its methods wrapped.

    All ranks make them in one order. So if a rank ended after fewer than this one has begun, the
    present one can never finish. That assumes that they make each call through this same object.

    A `recv` cannot finish if its sender has ended and no message has come. That assumes that a
    message which was sent begins to arrive within a few seconds of the news of its sender's end.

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
        self._awaited: _Wait | None = None
        self._asking = threading.Lock()
        methods = {name: self._counted(name) for name in _COLLECTIVES}
        methods |= {name: self._watched(name) for name in ("recv", "Recv")}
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
        """Raise once this rank is in a call that cannot finish. That may be never."""
        while True:
            begun = self._begun
            for distance in itertools.count(1):
                time.sleep(_LOOK_SECONDS)
                with self._asking:
                    if self._awaited is not None:
                        self._check_senders(self._awaited)
                    if self._ended >= begun:
                        break
                    if self._channel is not None:
                        self._channel.check_departures()
                    elif self._has_names:  # one question at a time, to spare the launcher
                        self._check_name((self.world.rank + distance) % self.world.size)

    def _check_name(self, rank: int) -> None:
        if (count := self._published_count(rank)) is not None and count < self._begun:
            raise desertion(rank, self.world.rank)

    def _published_count(self, rank: int) -> int | None:
        try:
            return int(self._mpi.Lookup_name(_NAME.format(rank)))
        except self._mpi.Exception:  # it has not ended
            return None

    def _has_ended(self, rank: int) -> bool:
        if self._channel is not None:
            return self._channel.has_departed(rank)
        return self._has_names and self._published_count(rank) is not None

    def _check_senders(self, wait: _Wait) -> None:
        others = [rank for rank in wait.senders if rank != self.world.rank]
        if others and all(map(self._has_ended, others)):
            wait.hopeless_looks += 1
            if wait.hopeless_looks > _LOOKS_FOR_MAIL:
                raise desertion(others[0], self.world.rank)

    def _watched(self, name: str) -> Callable[..., Any]:
        """Only the wait for a message to begin is watched, since a large one may take any time.

        Nor are other threads, which may listen for a message that need never come.
        """
        mpi = self._mpi
        method = getattr(mpi.Intracomm, name)

        @functools.wraps(method)
        def call(
            comm: Any,
            buf: Any = None,
            source: int = mpi.ANY_SOURCE,
            tag: int = mpi.ANY_TAG,
            status: Any = None,
        ) -> Any:
            is_watched = (
                comm is self.world and threading.current_thread() is threading.main_thread()
            )
            if is_watched and not comm.Iprobe(source, tag):
                self._awaited = _Wait(range(comm.size) if source == mpi.ANY_SOURCE else [source])
                try:
                    comm.Probe(source, tag)
                finally:
                    with self._asking:
                        self._awaited = None
            return method(comm, buf, source, tag, status)

        return call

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
