"""Python's side of `queue.h`: a stream as the executor sees it."""

from __future__ import annotations

import ctypes
import functools
import struct
from abc import abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING

from triga.backends.base import DeviceBuffer, QueuedBackend, QueuedStream
from triga.backends.commands import FIRST_PARAMETER, CommandList, Launch, Pointer
from triga.errors import DeviceError

if TYPE_CHECKING:
    from triga.backends.cpu.executor import Run

STATUS_BYTES = 256
LOOP_ENDED = b"\xff" * 4  # at the start of a status block
_ONE = 1, 1, 1


def failed_tag(status: bytes) -> int:
    """The tag of the program whose failure a status block holds."""
    return int.from_bytes(status[8:12], "little")


class Queue(ctypes.Structure):
    _fields_ = (
        ("driver", ctypes.c_void_p),
        ("owner", ctypes.py_object),
        ("is_parallel", ctypes.c_int64),
        ("stream", ctypes.c_void_p),
        ("context", ctypes.c_void_p),
        ("scratch", ctypes.c_int64 * 2),
        ("scratch_bytes", ctypes.c_int64),
        ("landing", ctypes.c_void_p),
        ("landing_bytes", ctypes.c_int64),
        ("recorder", ctypes.c_void_p),
        ("has_switched_context", ctypes.c_int64),
        ("turns_ahead", ctypes.c_int64),
    )


class DeviceStream(QueuedStream):
    """Lists on one stream never overlap, so they all share its scratch memory."""

    backend: QueuedBackend

    def __init__(self, backend: QueuedBackend) -> None:
        super().__init__(backend)
        self._scratches: list[DeviceBuffer] = []

    @abstractmethod
    def make_queue(self) -> Queue:
        """With the fields that are its driver's business."""

    @functools.cached_property
    def queue(self) -> int:
        self._queue = self.make_queue()
        self._queue.owner = self
        return ctypes.addressof(self._queue)

    def inherit_failure(self, status: bytes, earlier: bytes, latest: int, serial: int) -> None:
        self._inherit(self.queue, [], status + earlier + struct.pack("2q", latest, serial))

    @functools.cached_property
    def _inherit(self) -> Run:
        from triga.backends.cpu.executor import assemble

        function = self.backend.function(self.backend.support, "triga_inherit_failure", _ONE)
        pointers = [Pointer.in_slot(FIRST_PARAMETER + half) for half in (0, 2)]
        launch = Launch(function, _ONE, _ONE, pointers, Pointer.in_slot(FIRST_PARAMETER + 4))
        self.reserve(0)
        return assemble(CommandList([launch], scalar_count=6), self.backend)

    def reserve(self, frame_bytes: int) -> None:
        queue, needed = Queue.from_address(self.queue), STATUS_BYTES + frame_bytes
        if needed > queue.scratch_bytes:
            scratch = self.backend.allocate(max(needed, 2 * queue.scratch_bytes, 1 << 16))
            self.clear(scratch)
            # Outgrown ones stay, since queued work may use them. They sum to less than this one.
            self._scratches.append(scratch)
            queue.scratch[:] = scratch.memory, scratch.address
            queue.scratch_bytes = scratch.nbytes


@functools.cache
def connect(adapter: Path, library: str) -> int:
    """Build the C file that calls a driver's library, and return the address of its `Driver`."""
    from triga.backends.cpu import toolchain

    files = Path(__file__).with_suffix(".h"), adapter
    built = toolchain.current().load("".join(file.read_text(encoding="utf-8") for file in files))
    built.triga_connect.restype = ctypes.c_void_p
    driver: int | None = built.triga_connect(ctypes.c_void_p(ctypes.CDLL(library)._handle))
    if driver is None:
        raise DeviceError(f"{library} lacks functions that Triga needs: update the GPU's driver")
    return driver
