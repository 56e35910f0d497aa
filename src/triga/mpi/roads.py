"""How a GPU's messages travel: by CUDA IPC, by an MPI library that knows CUDA, or by the host.

Every conversation begins without IPC. Each header names the outboxes that its sender could share.
When both ends of a side have some, they trade handles, and use them only if both could open them.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
from typing import TYPE_CHECKING, Any, cast

from triga.backends.base import Backend, DeviceBuffer, HostArray
from triga.backends.cpu.transfer import PortState
from triga.errors import DeviceError
from triga.ranks import place

if TYPE_CHECKING:
    from triga.backends.cuda.backend import CudaBackend

ROADS = {"ipc": "CUDA IPC", "device": "CUDA-aware MPI", "pinned": "pinned host memory"}
_VARIABLE = "TRIGA_ROADS"


def allowed() -> list[str]:
    """Pinned memory always is, since it is what the others fall back on."""
    names = os.environ.get(_VARIABLE, "").lower().replace(",", " ").split() or list(ROADS)
    if unknown := [name for name in names if name not in ROADS]:
        raise ValueError(f"{_VARIABLE} may name {', '.join(ROADS)}; not {unknown[0]!r}")
    return [name for name in ROADS if name in names or name == "pinned"]


@functools.cache
def library() -> ctypes.CDLL:
    """The one that mpi4py has loaded."""
    from mpi4py import MPI

    return ctypes.CDLL(MPI.__file__)


def takes_device_memory() -> bool:
    """Open MPI and MPICH say so. Any other library is taken not to."""
    return "device" in allowed() and bool(getattr(library(), "MPIX_Query_cuda_support", int)())


def describe() -> dict[str, str]:
    """The roads that a CUDA device would try first."""
    far = "pinned"
    with contextlib.suppress(ImportError, RuntimeError):  # there is no MPI
        far = "device" if takes_device_memory() else far
    near = "ipc" if "ipc" in allowed() else far
    return {"within a machine": ROADS[near], "between machines": ROADS[far]}


def pin(backend: Backend, pages: HostArray) -> None:
    if backend.kind == "cuda":
        _ipc().pin(backend, pages)


class Port:
    """One end of a side. It belongs to the first CUDA device that uses it."""

    def __init__(self) -> None:
        self.state = PortState()
        self.backend: CudaBackend | None = None
        self.is_open = False  # so the other end can read this one's outboxes
        self.cleared: dict[tuple[int, int], bool] = {}  # births that differ, but prove nothing
        self._capacity = 0
        self._handles: list[bytes] = []
        self._settled = 0, 0  # the offers of both ends, when they last traded handles
        self._held: list[tuple[Any, bool]] = []  # outgrown ones stay, since work may yet use them

    def reserve(self, backend: Backend, nbytes: int) -> bool:
        """Have outboxes to offer, if that can be. Returns whether they are new."""
        if backend.kind != "cuda" or self.backend not in (None, backend) or "ipc" not in allowed():
            return False
        if nbytes <= self._capacity:
            return False
        state, self.backend = self.state, cast("CudaBackend", backend)
        self._capacity, self.is_open = 1 << max(nbytes - 1, 255).bit_length(), False
        state.offer, state.offer_heard = state.offer + 1, -1
        try:
            shared, self._handles = _ipc().create(backend, 2 * self._capacity)
        except DeviceError:
            self._handles = []
        else:
            self._adopt(shared, self._capacity, is_own=True)
        return True

    def hear(self, offer: int) -> bool:
        """Whether it is time to trade handles. The other end finds the same."""
        offers, self.state.offer_heard = (self.state.offer, offer), offer
        is_new, self._settled = offers != self._settled, offers
        return is_new and all(offers)

    def terms(self) -> tuple[str, list[bytes], int]:
        return place.machine(), self._handles, self._capacity

    def accept(self, machine: str, handles: list[bytes], capacity: int) -> bool:
        """Open the other end's outboxes, if that can be done."""
        if machine != place.machine() or not (handles and self._handles):
            return False
        try:
            self._adopt(_ipc().open_shared(self.backend, handles), capacity, is_own=False)
        except DeviceError:
            return False
        return True

    def await_theirs(self, slot: int, nbytes: int) -> DeviceBuffer:
        _ipc().wait_for(self.backend, self.state.their_packed[slot])
        return DeviceBuffer(self.state.their_outboxes[slot][1], nbytes)

    def close(self) -> None:
        while self._held:
            _ipc().release(self.backend, *self._held.pop())

    def _adopt(self, shared: Any, capacity: int, is_own: bool) -> None:
        self._held.append((shared, is_own))
        state = self.state
        boxes = state.outboxes if is_own else state.their_outboxes
        boxes[0][1], boxes[1][1] = shared.address, shared.address + capacity
        (state.packed if is_own else state.their_packed)[:] = shared.events


def _ipc() -> Any:
    from triga.backends.cuda import ipc

    return ipc
