"""Memory and events that another process on this machine can open, and pinned host memory."""

from __future__ import annotations

import ctypes
import weakref
from typing import TYPE_CHECKING, Any, NamedTuple

from triga.backends.base import HostArray
from triga.backends.cuda.driver import check

if TYPE_CHECKING:
    from triga.backends.cuda.backend import CudaBackend

_HANDLE_BYTES = 64
_BLOCK_BYTES = 2 << 20  # a smaller allocation may lie in a block with others, and all be shared
_FOR_OTHER_PROCESSES = 2 | 4  # and so without timing
_WITH_PEER_ACCESS = 1


class Shared(NamedTuple):
    """Some memory and two events, as this process knows them."""

    address: int
    events: tuple[int, ...]


def create(backend: CudaBackend, nbytes: int) -> tuple[Shared, list[bytes]]:
    """With the handles by which another process opens it."""
    with backend.context as cu:
        events = [check(cu.cuEventCreate(_FOR_OTHER_PROCESSES)) for _ in range(2)]
        handles = [check(cu.cuIpcGetEventHandle(event)) for event in events]
        address = backend.allocate(-(-nbytes // _BLOCK_BYTES) * _BLOCK_BYTES).address
        handles.append(check(cu.cuIpcGetMemHandle(address)))
    packed = [ctypes.string_at(handle.getPtr(), _HANDLE_BYTES) for handle in handles]
    return Shared(address, tuple(map(int, events))), packed


def open_shared(backend: CudaBackend, handles: list[bytes]) -> Shared:
    def filled(handle: Any, contents: bytes) -> Any:
        ctypes.memmove(handle.getPtr(), contents, _HANDLE_BYTES)
        return handle

    *events, memory = handles
    with backend.context as cu:
        opened = [check(cu.cuIpcOpenEventHandle(filled(cu.CUipcEventHandle(), e))) for e in events]
        address = cu.cuIpcOpenMemHandle(filled(cu.CUipcMemHandle(), memory), _WITH_PEER_ACCESS)
    return Shared(int(check(address)), tuple(map(int, opened)))


def release(backend: CudaBackend, shared: Shared, is_own: bool) -> None:
    with backend.context as cu:
        cu.cuCtxSynchronize()
        (cu.cuMemFree if is_own else cu.cuIpcCloseMemHandle)(shared.address)
        for event in shared.events:
            cu.cuEventDestroy(event)


def wait_for(backend: CudaBackend, event: int) -> None:
    with backend.context as cu:
        check(cu.cuEventSynchronize(event))


def pin(backend: CudaBackend, pages: HostArray) -> None:
    """For as long as the array lives. Memory that cannot be pinned is only slower."""

    def unpin(address: int, owner: object) -> None:
        with backend.context as cu:
            cu.cuMemHostUnregister(address)

    with backend.context as cu:
        (status,) = cu.cuMemHostRegister(pages.ctypes.data, pages.nbytes, 1)  # for every GPU
    if not status:
        weakref.finalize(pages, unpin, pages.ctypes.data, pages.base).atexit = False
