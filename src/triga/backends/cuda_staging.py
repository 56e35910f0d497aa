"""Copies between ordinary host memory and a GPU, through a small ring of pinned slots.

The bus can only reach pinned memory, and the driver's own staging runs on one thread, at a sixth of
the bus's rate. Here many threads pack one slot while the one before it is on the bus, and strides
on the host cost nothing extra. Those threads do nothing but copy: a call to the driver from each,
for each small piece, would hold them all to a quarter of the rate.
"""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from triga.backends import threads
from triga.backends.base import Buffer, Event, HostArray, View, packed_strides
from triga.backends.cuda_driver import check
from triga.backends.cuda_stream import CudaStream
from triga.backends.support import piece_of

if TYPE_CHECKING:
    from triga.backends.cuda import CudaBackend

SLOT_BYTES = 32 << 20
_SPIN_BYTES = 1 << 20  # a copy this small is over before a sleeping thread would wake


class Slot:
    """Pinned memory for one piece, and a twin on the device for pieces that have gaps there."""

    def __init__(self, backend: CudaBackend) -> None:
        self._backend = backend
        self._twin: Buffer | None = None
        self.address = backend.allocate_pinned(SLOT_BYTES)
        self._bytes = memoryview((ctypes.c_char * SLOT_BYTES).from_address(self.address))
        self.crossed: Event | None = None

    def on_host(self, like: View) -> HostArray:
        """Wait until the bus has done with this slot, and return it as an array."""
        self.settle()
        return np.ndarray(like.shape, like.dtype, self._bytes)

    def on_device(self, like: View) -> View:
        if like.is_packed:
            return like
        self._twin = self._twin or self._backend.allocate(SLOT_BYTES)
        strides = packed_strides(like.shape, like.dtype.itemsize)
        return View(self._twin, 0, like.shape, strides, like.dtype)

    def settle(self) -> None:
        event, self.crossed = self.crossed, None
        if event is not None:
            event.wait()


class Staging:
    def __init__(self, backend: CudaBackend) -> None:
        self._backend = backend
        self._ring: list[Slot] = []  # grows to two slots for each transfer under way
        self._inward = CudaStream(backend, urgent=True, apart=True)
        self._outward = CudaStream(backend, urgent=True, apart=True)
        self._streams_lock = threading.Lock()

    def upload(self, target: View, source: HostArray) -> None:
        with self._cut(target) as pieces:
            for piece, part, slot in pieces:
                threads.copy(slot.on_host(part), source[piece])
                self._send(slot, part)

    def download(self, target: HostArray, source: View) -> None:
        with self._cut(source) as pieces:
            for _, part, slot in pieces[:2]:
                self._receive(slot, part)
            for number, (piece, part, slot) in enumerate(pieces):
                threads.copy(target[piece], slot.on_host(part))
                if number + 2 < len(pieces):
                    self._receive(slot, pieces[number + 2][1])

    def _send(self, slot: Slot, part: View) -> None:
        packed, stream = slot.on_device(part), self._inward
        with self._streams_lock, self._backend.context as cu:
            check(cu.cuMemcpyHtoDAsync(packed.address, slot.address, part.nbytes, stream.raw))
            if packed is not part:
                stream.copy(part, packed)
            slot.crossed = self._backend.context.record(stream.raw, spin=part.nbytes <= _SPIN_BYTES)

    def _receive(self, slot: Slot, part: View) -> None:
        packed, stream = slot.on_device(part), self._outward
        with self._streams_lock, self._backend.context as cu:
            if packed is not part:
                stream.copy(packed, part)
            check(cu.cuMemcpyDtoHAsync(slot.address, packed.address, part.nbytes, stream.raw))
            slot.crossed = self._backend.context.record(stream.raw, spin=part.nbytes <= _SPIN_BYTES)

    @contextlib.contextmanager
    def _cut(self, view: View) -> Iterator[list[tuple[threads.Piece, View, Slot]]]:
        """Cut a view into pieces, which take turns in two slots. Leaving waits for the bus."""
        pieces = list(threads.pieces(view.shape, view.dtype.itemsize, SLOT_BYTES))
        slots = [self._take() for _ in pieces[:2]]
        try:
            turns = zip(pieces, itertools.cycle(slots))
            yield [(piece, piece_of(view, piece), slot) for piece, slot in turns]
            for slot in slots:
                slot.settle()
        finally:
            self._ring += slots

    def _take(self) -> Slot:
        try:
            return self._ring.pop()
        except IndexError:
            return Slot(self._backend)
