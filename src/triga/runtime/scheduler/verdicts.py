"""How a GPU's launches report a failure, and are skipped after one, while the host runs ahead.

A kernel with checks may fail long after its dependents were issued. It writes the failure, with its
serial number, to a *status block* on the device. Each dependent is given that block and a serial
number as its *gate*: it looks there first, and does nothing if a launch up to that number failed.

Launches that each depend on the one before share a block, as a *chain*. Any other that can fail, or
that has gates in several chains, starts a chain, which first inherits the failures of those gates.
So exactly the launches that depend on a failure are skipped, and a loop seldom has to inherit.

A chain is closed by the stream's next event, and read after it, so a block is never read while it
may change. The blocks form a ring, which lets all those before an event be read in one copy.
"""

from __future__ import annotations

import functools
import struct
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from triga.backends.base import DeviceBuffer, MemoryView, QueuedBackend, QueuedStream
from triga.backends.cpu.queue import STATUS_BYTES, failed_tag
from triga.runtime.scheduler.graph import Failure, Future, Gate

_RING = 4096  # blocks
BATCH = 512  # the load at which the open chains must be closed, and the closed ones read
_LAST_SERIAL = 2**31 - 1
_BYTE = np.dtype(np.uint8)
_pointer = struct.Struct("2q").pack


class LaunchChain:
    # Most chains never set these.
    turn = 0  # of the event that closed it
    is_settled = False
    content = b""  # of its block, if that holds a failure
    failure: Failure | None = None
    owner: Future | None = None  # if it is a single future's
    inherited: Mapping[int, list[Gate]] = {}  # by the serial number that waits for them

    def __init__(self, place: int, block: bytes, programs: Mapping[int, Any]) -> None:
        self.place, self.block, self.programs = place, block, programs
        self.tail = 0  # the serial number of its last launch, for as long as it is open

    @property
    def failed_at(self) -> int:
        return int.from_bytes(self.content[12:16], "little")


def failure_among(gates: Iterable[Gate]) -> Failure | None:
    """The first that is known by now."""
    for chain, serial in gates:
        if chain.failure and chain.failed_at <= serial:
            failure: Failure = chain.failure
            return failure
    return None


class Verdicts:
    """Those of one stream. Its lane's lock must be held."""

    def __init__(self, backend: QueuedBackend, stream: QueuedStream) -> None:
        self._backend, self._stream = backend, stream
        self._open: list[LaunchChain] = []
        self._unread: deque[LaunchChain] = deque()
        self._unsettled: deque[LaunchChain] = deque()
        self._count = self._serial = 0
        self.load = 0  # chains and inheritances, since its lane last made room

    @property
    def is_full(self) -> bool:
        return len(self._unread) > _RING - 2 * BATCH

    def gate_after(
        self, gates: Iterable[Gate], programs: Mapping[int, Any], owner: Future | None = None
    ) -> Gate | None:
        """For a launch that depends on these gates, and in which these programs can fail."""
        latest: dict[LaunchChain, int] = {}
        for chain, serial in gates:
            if not chain.is_settled and serial > latest.get(chain, 0):
                latest[chain] = serial
        if not programs and len(latest) < 2:
            return latest.popitem() if latest else None

        self._serial = serial = self._serial + 1
        for chain in latest:
            if chain.tail == latest[chain] and owner is None:
                del latest[chain]
                if programs is not chain.programs:
                    chain.programs = {**chain.programs, **programs}
                break
        else:
            chain = self._start(programs)
            chain.owner = owner
        chain.tail = serial
        if latest:
            chain.inherited = {**chain.inherited, serial: list(latest.items())}
            for earlier, up_to in latest.items():
                self._stream.inherit_failure(chain.block, earlier.block, up_to, serial)
            self.load += 1
        if serial == _LAST_SERIAL:
            self.load = BATCH
        return chain, serial

    def close(self, turn: int) -> None:
        """An event has just been put on the stream."""
        if self._open:
            for chain in self._open:
                chain.tail, chain.turn = 0, turn
            self._unread += self._open
            self._open, self._serial = [], 0

    def settle(self, turn: int, last_done: int, fault: Failure | None) -> None:
        """Find the failures of the chains that were closed by this event, which is done."""
        if self._unread and self._unread[0].turn <= turn:
            self._read(last_done, fault)
        failed = []
        while self._unsettled and self._unsettled[0].turn <= turn:
            chain = self._unsettled.popleft()
            chain.is_settled = True
            if chain.content:
                failed.append(chain)
            else:
                chain.inherited, chain.owner = {}, None
        for chain in sorted(failed, key=lambda chain: chain.failed_at):
            chain.failure = failure_among(chain.inherited.get(chain.failed_at, ())) or _own(chain)
            chain.inherited, chain.owner = {}, None

    @functools.cached_property
    def _ring(self) -> DeviceBuffer:
        ring = self._backend.allocate(_RING * STATUS_BYTES)
        self._stream.clear(ring)
        return ring

    def _start(self, programs: Mapping[int, Any]) -> LaunchChain:
        ring, place = self._ring, self._count % _RING * STATUS_BYTES
        chain = LaunchChain(place, _pointer(ring.memory, ring.address + place), programs)
        self._count += 1
        self.load += 1
        self._open.append(chain)
        return chain

    def _read(self, last_done: int, fault: Failure | None) -> None:
        chains = []
        while self._unread and self._unread[0].turn <= last_done:
            chains.append(self._unread.popleft())
        self._unsettled += chains
        first, last = chains[0].place, chains[-1].place
        start, stop = (first, last + STATUS_BYTES) if first <= last else (0, self._ring.nbytes)
        try:
            content = b"" if fault else self._backend.peek(self._blocks(start, stop))
            if content.count(0) < len(content):
                self._keep_failures(chains, content, start)
        except Exception as error:
            fault = Failure(error)
        for chain in chains if fault else ():
            chain.failure, chain.content = fault, b""

    def _keep_failures(self, chains: Iterable[LaunchChain], content: bytes, start: int) -> None:
        for chain in chains:
            block = content[chain.place - start : chain.place - start + STATUS_BYTES]
            if any(block[:4]):
                chain.content = block
                # The launches that look at it are ahead, on this stream, of any that will write it.
                self._stream.fill(self._blocks(chain.place, chain.place + STATUS_BYTES), b"\0")

    def _blocks(self, start: int, stop: int) -> MemoryView:
        return MemoryView(self._ring, start, (stop - start,), (1,), _BYTE)


def _own(chain: LaunchChain) -> Failure | None:
    try:
        error = chain.programs[failed_tag(chain.content)].error(chain.content)
    except Exception as trouble:  # the chain's futures must still finish, or all waits would hang
        error = trouble
    if chain.owner is None:
        return Failure(error)
    if chain.owner.failure is None:
        chain.owner.fail(error)
    return chain.owner.failure
