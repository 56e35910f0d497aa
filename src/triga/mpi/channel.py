"""A private communicator, on which all ranks do the same operations in the same order.

Every wait is a poll that yields the core, since MPI's own waits spin, and would slow the interior
work that they are meant to overlap. A poll can also give up. The operations are counted, and a rank
that exits long before the others, or gives up a kernel, tells them its count, so that none waits
for it in vain.
"""

from __future__ import annotations

import functools
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from triga.backends.cpu.transfer import Office, digest
from triga.mpi import faults
from triga.ranks.births import SOURCE, Label

UNLIKE = "all ranks must pass arrays of the same dtypes and leading axes, in the same order"
SAME_ARRAYS = (
    "all ranks must pass their parts of the same arrays, in the same order. If a rank means to "
    "use another, copy its values, as in `u[...] = v`"
)
MESSAGE_BYTES = 1 << 30  # before MPI 4, a count is a 32-bit int
_GATHER_BYTES = 1 << 20
_LABELS_COMPARED = 8
_NOTE_TAGS = 64  # and above
_EAGER_SECONDS = 2e-3
_NAP_SECONDS = 100e-6
_SUSPICIOUS_SECONDS = 1.0

End: TypeAlias = tuple[int, int]  # the rank beyond a side, and that side's number here


class Pending(NamedTuple):
    request: Any
    expected_bytes: int | None = None


class Channel:
    def __init__(self, comm: Any) -> None:
        from mpi4py import MPI

        self._mpi: Any = MPI
        self.comm, self._control = comm.Dup(), comm.Dup()
        self.rank: int = comm.rank
        self.size: int = comm.size
        self.office = Office()  # whose count the executor adds to
        self.closers: list[Callable[[], object]] = []  # of what must not outlive it
        self._is_freed = False
        self._departed: dict[int, int] = {}  # each rank that has exited, with its count
        self._failed: dict[tuple[int, int], int] = {}  # the same, for each failure of each rank
        self._waiting: dict[End, tuple[int, int]] = {}  # the count and failures of who waits here
        self._told = -1, -1  # and this rank's, when it last said that it waits
        self._notes: list[Any] = []  # requests
        self._farewell: Any = None  # a request, which completes once every rank has left
        _channels.append(self)

    def leave(self) -> None:
        """Say that this rank will do nothing more here."""
        if self._farewell is None:
            self._farewell = self._control.Ibarrier()

    def end(self) -> None:
        """Its communicator has been freed, and its requests soon will be."""
        self._is_freed = True
        self.office.epoch += 1  # so no transfer starts again without asking
        self.leave()

    def require_open(self) -> None:
        if self._is_freed:
            raise ValueError("this grid has ended, since its communicator was freed")

    @property
    def is_deserted(self) -> bool:
        return self._farewell is not None and bool(self._farewell.Test())

    def begin(self) -> None:
        """Count an operation. Every rank calls this, whether or not it has anything to send."""
        self.require_open()
        self.office.count += 1

    def send(self, values: NDArray[Any], rank: int, tag: int = 0) -> list[Pending]:
        return [Pending(self.comm.Isend(piece, rank, tag)) for piece in pieces(values)]

    def receive(self, values: NDArray[Any], rank: int, tag: int = 0) -> list[Pending]:
        return [Pending(self.comm.Irecv(piece, rank, tag), piece.size) for piece in pieces(values)]

    def allgather(self, values: NDArray[Any], patience: float = math.inf) -> NDArray[Any]:
        """Every rank's values, along a new first axis."""
        result = np.empty((self.size, *values.shape), values.dtype)
        self.wait([Pending(self.comm.Iallgather(_bytes(values), _bytes(result)))], patience)
        return result

    def swap(self, notes: Mapping[End, object]) -> list[Any]:
        """Trade objects with some ranks. Each has a tag here, and there that with bit 0 flipped."""
        sends = [
            self.comm.isend(note, rank, _NOTE_TAGS + tag) for (rank, tag), note in notes.items()
        ]
        answers, start = [], time.monotonic()
        for rank, tag in notes:
            while not (answer := self.comm.improbe(rank, _NOTE_TAGS + (tag ^ 1))):
                self._pause(time.monotonic() - start, math.inf)
            answers.append(answer.recv())
        self.wait(list(map(Pending, sends)))
        return answers

    def agree(self, what: str, own: object) -> None:
        """Raise on every rank unless all have the same `own`."""
        self.require_alike(what, own, self.allgather(np.array(digest(own))))

    def require_alike(self, what: str, own: object, digests: NDArray[Any]) -> None:
        if (differs := digests != digests[0]).any():
            raise ValueError(
                f"ranks 0 and {differs.argmax()} have different {what}; rank {self.rank} has {own}"
            )

    def agree_on_arrays(self, verb: str, labels: Sequence[Label]) -> None:
        """Raise on every rank if ranks pass different arrays."""
        table = np.full((_LABELS_COMPARED, len(Label._fields)), -1 - self.rank)
        for row, label in zip(table, labels, strict=False):
            row[...] = label
        for column in self.allgather(table).swapaxes(0, 1):
            if column[:, 0].min() >= 0:
                self._check_same_array(verb, column)

    def allreduce(self, values: NDArray[Any], op: np.ufunc) -> NDArray[Any]:
        """Combine in the order of the ranks. MPI's own order may vary, and its max may drop NaN."""
        if values.nbytes * self.size <= _GATHER_BYTES:
            return np.asarray(functools.reduce(op, self.allgather(values)))
        step = MESSAGE_BYTES // values.itemsize
        shares = (values[n : n + step] for n in range(0, values.size, step))
        return np.concatenate([self._reduce_by_shares(share, op) for share in shares])

    def _check_same_array(self, verb: str, labels: NDArray[np.int64]) -> None:
        """Raise on every rank if any rank's array is proved to differ from the next rank's."""
        if (labels == labels[0])[:, SOURCE].all():
            return
        around = labels[[self.rank, (self.rank + 1) % self.size, self.rank - 1]]
        own, *neighbours = (Label(*row) for row in around.tolist())
        doubts = [own.is_distinct_from(theirs) for theirs in neighbours]
        of_next, of_previous = self.allgather(np.array(doubts)).T
        if (proved := of_next & np.roll(of_previous, -1)).any():
            first = proved.argmax()
            second = (first + 1) % self.size
            raise ValueError(f"ranks {first} and {second} {verb} different arrays: {SAME_ARRAYS}")

    def _reduce_by_shares(self, flat: NDArray[Any], op: np.ufunc) -> NDArray[Any]:
        outgoing = np.pad(flat, (0, -flat.size % self.size)).reshape(self.size, -1)
        incoming = np.empty_like(outgoing)
        self.wait([Pending(self.comm.Ialltoall(_bytes(outgoing), _bytes(incoming)))])
        return self.allgather(functools.reduce(op, incoming)).reshape(-1)[: flat.size]

    def wait(self, pending: Sequence[Pending], patience: float = math.inf) -> None:
        requests = [each.request for each in pending]
        statuses = [self._mpi.Status() for _ in pending]
        start = time.monotonic()
        try:
            while not self._mpi.Request.Testall(requests, statuses):
                self._pause(time.monotonic() - start, patience)
        except BaseException as error:
            abandoned.append(requests)
            if isinstance(error, self._mpi.Exception):
                error.add_note(f"Most likely a message was too long: {UNLIKE}")
            raise
        for each, status in zip(pending, statuses, strict=True):
            if each.expected_bytes not in (None, status.Get_count()):
                raise ValueError(
                    f"rank {status.source} sent {status.Get_count()} bytes where rank {self.rank} "
                    f"expected {each.expected_bytes}: {UNLIKE}"
                )

    def _pause(self, waited: float, patience: float) -> None:
        if waited < _EAGER_SECONDS:
            os.sched_yield()
            return
        time.sleep(_NAP_SECONDS)
        self.check(waited, patience)

    def check(self, waited: float, patience: float = math.inf) -> None:
        """Raise if a wait that has lasted so many seconds is in vain."""
        if waited > patience or faults.ending.is_set():
            raise TimeoutError(f"rank {self.rank} stopped waiting for the others")
        if waited > _SUSPICIOUS_SECONDS:
            self.check_departures()

    def check_departures(self) -> None:
        """Raise if a rank has exited before the operation that this one has begun."""
        self._hear_departures()
        for rank, count in self._departed.items():
            if count < self.office.count:
                raise desertion(rank, self.rank)
        for (rank, failures), count in self._failed.items():
            if failures > self.office.failures and count < self.office.count:
                raise ConnectionError(f"a kernel failed on rank {rank}, and {self.rank} needed it")

    def check_neighbours(self, waited: float, ends: Sequence[End]) -> None:
        """Raise if a rank waits on a side that this operation lacks, though both have made as many.

        Their messages would never meet, so no header could show that they are in different calls.
        """
        if waited <= _SUSPICIOUS_SECONDS:
            return
        place = self.office.count, self.office.failures
        if self._told != place:
            self._told = place
            for rank, side in ends:
                self._tell([rank], {}, {}, {(self.rank, side ^ 1): place})
        for (rank, side), theirs in self._waiting.items():
            if theirs == place and (rank, side) not in ends:
                raise ValueError(
                    f"rank {rank} is in an exchange, and rank {self.rank} in another or in an "
                    "allreduce: all ranks must make the same calls, in the same order"
                )

    def give_up(self) -> None:
        """A kernel has failed, perhaps midway through its messages. If it has on every rank, then
        all may go on. If not, their messages will no longer match."""
        self.office.failures += 1
        if not self._is_freed:
            self._announce({}, {(self.rank, self.office.failures): self.office.count})

    def has_departed(self, rank: int) -> bool:
        self._hear_departures()
        return rank in self._departed

    def _hear_departures(self) -> None:
        while note := self._control.improbe():
            departed, failed, waiting = note.recv()
            self._waiting |= waiting
            self._departed |= departed
            self._failed |= failed

    def _announce_departure(self) -> None:
        self._announce({self.rank: self.office.count}, {})

    def _announce(self, *note: object) -> None:
        self._tell(set(range(self.size)) - {self.rank}, *note, {})

    def _tell(self, ranks: Iterable[int], *note: object) -> None:
        self._notes = [request for request in self._notes if not request.Test()]
        self._notes += [self._control.isend(note, rank) for rank in ranks]


def desertion(deserter: int, rank: int) -> ConnectionError:
    return ConnectionError(f"rank {deserter} exited while rank {rank} needed it")


def leave_channels() -> None:
    """Wait until every rank is exiting."""
    for channel in _channels:
        channel.leave()
    announce_at = time.monotonic() + _SUSPICIOUS_SECONDS
    while in_use := [channel for channel in _channels if not channel.is_deserted]:
        time.sleep(10 * _NAP_SECONDS)
        if time.monotonic() > announce_at:
            announce_at = math.inf
            for channel in in_use:
                channel._announce_departure()
    for channel in _channels:
        channel._hear_departures()  # some libraries complain of messages that were never read


def free_deserted_channels() -> None:
    """MPI has only a few thousand communicators to give."""
    for channel in [channel for channel in _channels if channel.is_deserted]:
        _channels.remove(channel)
        channel._hear_departures()
        for close in channel.closers:
            close()
        abandoned.extend([note] for note in channel._notes if not note.Test())
        channel.comm.Free()
        channel._control.Free()


def _bytes(values: NDArray[Any]) -> NDArray[np.uint8]:
    assert values.flags.c_contiguous
    return values.reshape(-1).view(np.uint8)


def pieces(values: NDArray[Any]) -> Iterator[NDArray[np.uint8]]:
    for start in range(0, values.nbytes, MESSAGE_BYTES):
        yield _bytes(values)[start : start + MESSAGE_BYTES]


_channels: list[Channel] = []
abandoned: list[list[Any]] = []  # requests, whose buffers MPI may still use
