"""Copies between ordinary host memory and a GPU, at the speed of the bus.

The bus can only reach pinned memory. Pinning the user's array costs more than sending it, and the
driver's own staging runs on one thread, at a sixth of the bus's rate. So a copy is cut into pieces,
and many threads each pass one through a slot of a small pinned ring. While one piece is on the bus
the other threads are packing theirs, and strides on the host cost nothing extra.
"""

from __future__ import annotations

import contextlib
import ctypes
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from triga.backends import threads
from triga.backends.base import Buffer, HostArray, View, packed_strides
from triga.backends.cuda_driver import brief, check_status
from triga.backends.cuda_stream import CudaStream
from triga.backends.support import piece_of
from triga.backends.threads import Piece

if TYPE_CHECKING:
    from triga.backends.cuda import CudaBackend

# Every piece costs some turns with the GIL, so pieces are as large as will keep the threads busy.
SLOT_BYTES = 16 << 20
SMALLEST_PIECE = 4 << 20
SPIN = True


class Slot:
    """Pinned memory for one piece, and a twin on the device for pieces that have gaps there."""

    def __init__(self, backend: CudaBackend) -> None:
        self._backend = backend
        self._twin: Buffer | None = None
        self.address = backend.allocate_pinned(SLOT_BYTES)
        self._bytes = memoryview((ctypes.c_char * SLOT_BYTES).from_address(self.address))

    def on_host(self, like: View) -> HostArray:
        return np.ndarray(like.shape, like.dtype, self._bytes)

    def on_device(self, like: View) -> View:
        if like.is_packed:
            return like
        self._twin = self._twin or self._backend.allocate(SLOT_BYTES)
        strides = packed_strides(like.shape, like.dtype.itemsize)
        return View(self._twin, 0, like.shape, strides, like.dtype)


class Staging:
    def __init__(self, backend: CudaBackend) -> None:
        self._backend = backend
        self._ring: list[Slot] = []  # grows to one slot for each thread that copies
        self._inward = CudaStream(backend, urgent=True, apart=True)
        self._outward = CudaStream(backend, urgent=True, apart=True)
        self._streams_lock = threading.Lock()

    def upload(self, target: View, source: HostArray) -> None:
        def send(piece: Piece) -> None:
            part, stream = piece_of(target, piece), self._inward
            with self._slot() as slot:
                np.copyto(slot.on_host(part), source[piece])
                packed = slot.on_device(part)
                self._cross(stream, packed.address, slot.address, part.nbytes)
                if packed is not part:
                    with self._streams_lock:
                        stream.copy(part, packed)
                self._drain(stream)

        threads.for_each(send, _cut(target))

    def download(self, target: HostArray, source: View) -> None:
        def receive(piece: Piece) -> None:
            part, stream = piece_of(source, piece), self._outward
            with self._slot() as slot:
                packed = slot.on_device(part)
                if packed is not part:
                    with self._streams_lock:
                        stream.copy(packed, part)
                self._cross(stream, slot.address, packed.address, part.nbytes)
                self._drain(stream)
                np.copyto(target[piece], slot.on_host(part))

        threads.for_each(receive, _cut(source))

    def _cross(self, stream: CudaStream, target: int, source: int, nbytes: int) -> None:
        with self._backend.context:
            check_status(brief().copy(target, source, nbytes, stream.handle))

    def _drain(self, stream: CudaStream) -> None:
        """Wait for what this thread has queued, but not for what others queue after it."""
        self._backend.context.record(stream.handle, spin=SPIN, is_brief=True).wait()

    @contextlib.contextmanager
    def _slot(self) -> Iterator[Slot]:
        try:
            slot = self._ring.pop()
        except IndexError:
            slot = Slot(self._backend)
        try:
            yield slot
        finally:
            self._ring.append(slot)


def _cut(view: View) -> list[Piece]:
    limit = min(max(view.nbytes // threads.COPY_THREADS, SMALLEST_PIECE), SLOT_BYTES)
    return list(threads.pieces(view.shape, view.dtype.itemsize, limit))
