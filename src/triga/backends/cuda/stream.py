"""A CUDA stream: raw launches, copies on the device, and order with other libraries' streams."""

from __future__ import annotations

import ctypes
import functools
import struct
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from triga.backends import support
from triga.backends.base import NO_BUFFER, DeviceBuffer, Event, MemoryView, RawGrid
from triga.backends.cpu.queue import DeviceStream, Queue, connect
from triga.backends.cuda.driver import CudaEvent, check, check_status
from triga.errors import DeviceError
from triga.vendor.cuda import Handles

if TYPE_CHECKING:
    from triga.backends.cuda.backend import CudaBackend, LoadedModule
    from triga.compiler.signature import Triple

_PARAMETER_BYTES = 32 << 10  # CUDA's own limit
_PINNED_BYTES = 4 << 10
_NON_BLOCKING = 1
DEFAULT_STREAMS = 0, 1  # the two names of CUDA's legacy default stream
_word = struct.Struct("q").pack


class StreamHandle(int):
    """A `CUstream` as an integer, which also speaks the CUDA stream protocol."""

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, int(self)


class CudaStream(DeviceStream):
    """Unless `apart`, it keeps order with the default stream, on which other libraries work."""

    backend: CudaBackend
    handle: StreamHandle

    def __init__(self, backend: CudaBackend, urgent: bool = False, apart: bool = False) -> None:
        super().__init__(backend)
        self._context = backend.context
        with self._context as cu:
            priority = check(cu.cuCtxGetStreamPriorityRange()) if urgent else 0
            self.raw = check(cu.cuStreamCreateWithPriority(_NON_BLOCKING * apart, priority))
        self.handle = StreamHandle(int(self.raw))

        # Every parameter starts an 8-byte slot, so one table of pointers serves every kernel.
        self._slots = ctypes.create_string_buffer(_PARAMETER_BYTES)
        self._parameters = memoryview(self._slots).cast("B")
        first = ctypes.addressof(self._slots)
        self._table = (ctypes.c_size_t * (_PARAMETER_BYTES // 8))()
        self._table[:] = list(range(first, first + _PARAMETER_BYTES, 8))

    def make_queue(self) -> Queue:
        queue = Queue(stream=int(self.raw), context=int(self._context.handle))
        queue.driver = connect(Path(__file__).with_name("queue.c"), "libcuda.so.1")
        queue.landing, queue.landing_bytes = self._pinned, _PINNED_BYTES
        if self is not self.backend.recorder:
            queue.recorder = self.backend.recorder.queue
        return queue

    def refuse(self, status: int, group_size: int) -> None:
        check_status(status)

    def run_routine(self, request: int) -> None:
        from triga.backends import routines

        with self._context:
            routines.run_on_cuda(request, self._handles)

    @functools.cached_property
    def _handles(self) -> Handles:
        return Handles(int(self.raw))

    def launch_raw(
        self, code: LoadedModule, name: str, grid: RawGrid, arguments: Sequence[Any]
    ) -> None:
        values = [_word(a.address) if isinstance(a, MemoryView) else a for a in arguments]
        block = b"".join(value.ljust(8, b"\0") for value in values)
        self._launch(self._call(code, name, *grid), block)

    def allow_shared_memory(self, code: LoadedModule, name: str, nbytes: int) -> None:
        function = code.function(name)
        with self._context as cu:
            of_function, of_device = cu.CUfunction_attribute, cu.CUdevice_attribute
            allowed = of_function.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            if nbytes <= check(cu.cuFuncGetAttribute(allowed, function)):
                return
            # Beyond 48 KiB a kernel has to ask. What it declares itself counts towards the limit.
            declared = of_function.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES
            static = check(cu.cuFuncGetAttribute(declared, function))
            largest = of_device.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
            most = check(cu.cuDeviceGetAttribute(largest, check(cu.cuCtxGetDevice())))
            if static + nbytes > most:
                raise DeviceError(
                    f"{name} asks for {nbytes:,} bytes of dynamic shared memory and declares "
                    f"{static:,}, but a group on {self.backend.spec} can have {most:,} in all"
                )
            check(cu.cuFuncSetAttribute(function, allowed, nbytes))

    def library_streams(self) -> list[int]:
        # JAX has no current stream, and its arrays never change once DLPack has handed them over.
        found, index = set(), self.backend.index
        if cupy := sys.modules.get("cupy"):
            found.add(cupy.cuda.get_current_stream(index).ptr)
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            found.add(torch.cuda.current_stream(index).cuda_stream)
        return [other for other in found if other not in DEFAULT_STREAMS and other != self.handle]

    def follow(self, others: Sequence[int]) -> None:
        for other in others:
            self.wait_for(self._context.record(other))

    def lead(self, others: Sequence[int]) -> None:
        for other in others:
            event = self._context.record(self.raw)
            with self._context as cu:
                check(cu.cuStreamWaitEvent(other, event.handle, 0))

    def wait(self) -> None:
        with self._context as cu:
            check(cu.cuStreamSynchronize(self.raw))

    def wait_for_device(self) -> None:
        with self._context as cu:
            check(cu.cuCtxSynchronize())

    def copy(self, target: MemoryView, source: MemoryView) -> None:
        if target.is_packed and source.is_packed:
            with self._context as cu:
                check(cu.cuMemcpyAsync(target.address, source.address, target.nbytes, self.raw))
        else:
            self.move(target, source)

    def fill(self, target: MemoryView, element: bytes) -> None:
        if target.is_packed and not any(element):
            self.clear(DeviceBuffer(target.address, target.nbytes))
        else:
            self.move(target, element)

    def move(
        self, target: MemoryView, source: MemoryView | bytes, differed: DeviceBuffer = NO_BUFFER
    ) -> None:
        into, out_of, flag = support.buffers_of(target, source, differed)
        pointers = struct.pack("4q", 0, into.address, out_of.address, flag.address)
        for groups, move in support.moves(target, source):
            grid = (groups, 1, 1), (support.GROUP_SIZE, 1, 1)
            self._launch(self._call(self.backend.support, "triga_move", *grid), pointers + move)

    def clear(self, buffer: DeviceBuffer) -> None:
        with self._context as cu:
            check(cu.cuMemsetD8Async(buffer.address, 0, buffer.nbytes, self.raw))

    def read(self, source: MemoryView) -> bytes:
        nbytes = source.nbytes
        if nbytes <= _PINNED_BYTES:
            landing = self._pinned
        else:
            pageable = ctypes.create_string_buffer(nbytes)
            landing = ctypes.addressof(pageable)
        with self._context as cu:
            check(cu.cuMemcpyDtoHAsync(landing, source.address, nbytes, self.raw))
            check(cu.cuStreamSynchronize(self.raw))
        return ctypes.string_at(landing, nbytes)

    def record(self, timed: bool = False) -> Event:
        return self._context.record(self.raw, timed)

    def wait_for(self, event: CudaEvent) -> None:
        with self._context as cu:
            check(cu.cuStreamWaitEvent(self.raw, event.handle, 0))

    @functools.cached_property
    def _pinned(self) -> int:
        return self.backend.allocate_pinned(_PINNED_BYTES)

    def _call(
        self, code: LoadedModule, name: str, groups: Triple, size: Triple, shared_bytes: int = 0
    ) -> tuple[Any, ...]:
        """The arguments of `cuLaunchKernel`."""
        function = code.function(name, size)
        return function, *groups, *size, shared_bytes, self.raw, ctypes.addressof(self._table), 0

    def _launch(self, call: tuple[Any, ...], block: bytes) -> None:
        if len(block) > _PARAMETER_BYTES:
            raise DeviceError(f"a CUDA kernel's arguments must fit in {_PARAMETER_BYTES} bytes")
        self._parameters[: len(block)] = block
        with self._context as cu:
            check(cu.cuLaunchKernel(*call))
