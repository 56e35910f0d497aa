"""Copies between ordinary host memory and a GPU, through a small ring of pinned slots.

The bus can only reach pinned memory, and the driver's own staging runs on one thread, at a sixth of
the bus's rate. Here many threads pack some slots while an earlier one is on the bus, and strides
on the host cost nothing extra. Those threads do nothing but copy: a call to the driver from each,
for each small piece, would hold them all to a quarter of the rate.
"""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import threading
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from triga.backends.base import DeviceBuffer, Event, HostArray, MemoryView, packed_strides
from triga.backends.cuda.driver import check
from triga.backends.cuda.stream import CudaStream
from triga.backends.host import threads
from triga.backends.host.threads import Copying, Piece
from triga.backends.support import piece_of

if TYPE_CHECKING:
    from triga.backends.cuda.backend import CudaBackend

SLOT_BYTES = 32 << 20
_SLOTS = 3  # for one transfer: two with the threads, and one on the bus
_LONG_BYTES = 4 * SLOT_BYTES  # a shorter transfer leaves the bus idle for much of its time
_SPIN_BYTES = 1 << 20  # a copy this small is over before a sleeping thread would wake


class Slot:
    """Pinned memory for one piece, and a twin on the device for pieces that have gaps there."""

    def __init__(self, backend: CudaBackend) -> None:
        self._backend = backend
        self._twin: DeviceBuffer | None = None
        self.address = backend.allocate_pinned(SLOT_BYTES)
        self._bytes = memoryview((ctypes.c_char * SLOT_BYTES).from_address(self.address))
        self.crossed: Event | None = None
        self.copying: Copying | None = None

    def on_host(self, like: MemoryView) -> HostArray:
        """Wait until this slot is free, and return it as an array."""
        self.settle()
        return np.ndarray(like.shape, like.dtype, self._bytes)

    def on_device(self, like: MemoryView) -> MemoryView:
        if like.is_packed:
            return like
        self._twin = self._twin or self._backend.allocate(SLOT_BYTES)
        strides = packed_strides(like.shape, like.dtype.itemsize)
        return MemoryView(self._twin, 0, like.shape, strides, like.dtype)

    def settle(self) -> None:
        """Wait for the bus or the threads, whichever has this slot."""
        user = self.crossed or self.copying
        self.crossed = self.copying = None
        if user is not None:
            user.wait()


class Turn(NamedTuple):
    piece: Piece
    part: MemoryView
    slot: Slot


class Line:
    """Lets long transfers go one at a time, in the order that they came.

    Each fills the bus by itself. Side by side they would all arrive late, and so would the work
    that needs only the first.
    """

    def __init__(self) -> None:
        self._waiting: deque[object] = deque()
        self._moved = threading.Condition()

    @contextlib.contextmanager
    def place_for(self, view: MemoryView) -> Iterator[None]:
        if view.nbytes <= _LONG_BYTES:
            yield
            return
        place = object()
        with self._moved:
            self._waiting.append(place)
        try:
            with self._moved:
                self._moved.wait_for(lambda: self._waiting[0] is place)
            yield
        finally:
            with self._moved:
                self._waiting.remove(place)
                self._moved.notify_all()


class Staging:
    def __init__(self, backend: CudaBackend) -> None:
        self._backend = backend
        self._ring: list[Slot] = []  # grows to what the transfers under way need
        self._inward = CudaStream(backend, urgent=True, apart=True)
        self._outward = CudaStream(backend, urgent=True, apart=True)
        self._streams_lock = threading.Lock()
        self._uploads, self._downloads = Line(), Line()

    def upload(self, target: MemoryView, source: HostArray) -> None:
        with self._uploads.place_for(target), self._cut(target) as turns:
            for ahead, turn in itertools.zip_longest(turns, [None, *turns]):
                if ahead:
                    slot = ahead.slot
                    slot.copying = Copying(slot.on_host(ahead.part), source[ahead.piece])
                if turn:
                    turn.slot.settle()
                    self._send(turn.slot, turn.part)

    def download(self, target: HostArray, source: MemoryView) -> None:
        with self._downloads.place_for(source), self._cut(source) as turns:
            for turn in turns[:_SLOTS]:
                self._receive(turn.slot, turn.part)
            refills = [None, *turns[_SLOTS:]]  # each goes to the slot of the turn before
            for turn, refill in itertools.zip_longest(turns, refills):
                turn.slot.copying = Copying(target[turn.piece], turn.slot.on_host(turn.part))
                if refill:
                    refill.slot.settle()
                    self._receive(refill.slot, refill.part)

    def _send(self, slot: Slot, part: MemoryView) -> None:
        packed, stream = slot.on_device(part), self._inward
        with self._streams_lock, self._backend.context as cu:
            check(cu.cuMemcpyHtoDAsync(packed.address, slot.address, part.nbytes, stream.raw))
            if packed is not part:
                stream.copy(part, packed)
            slot.crossed = self._backend.context.record(stream.raw, spin=part.nbytes <= _SPIN_BYTES)

    def _receive(self, slot: Slot, part: MemoryView) -> None:
        packed, stream = slot.on_device(part), self._outward
        with self._streams_lock, self._backend.context as cu:
            if packed is not part:
                stream.copy(packed, part)
            check(cu.cuMemcpyDtoHAsync(slot.address, packed.address, part.nbytes, stream.raw))
            slot.crossed = self._backend.context.record(stream.raw, spin=part.nbytes <= _SPIN_BYTES)

    @contextlib.contextmanager
    def _cut(self, view: MemoryView) -> Iterator[list[Turn]]:
        """Cut a view into pieces, which take turns in a few slots. Leaving waits for them all."""
        pieces = list(threads.pieces(view.shape, view.dtype.itemsize, SLOT_BYTES))
        slots = [self._take() for _ in pieces[:_SLOTS]]
        turns = zip(pieces, itertools.cycle(slots))
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self._ring.extend, slots)
            for slot in slots:
                cleanup.callback(slot.settle)
            yield [Turn(piece, piece_of(view, piece), slot) for piece, slot in turns]

    def _take(self) -> Slot:
        try:
            return self._ring.pop()
        except IndexError:
            return Slot(self._backend)
