"""The CPU: C compiled by the system's compiler, working in place on host memory."""

from __future__ import annotations

import _ctypes
import ctypes
import dataclasses
import functools
import os
import platform
import weakref
from typing import TYPE_CHECKING, Any

import numpy as np

from triga.backends.base import Backend, DeviceBuffer, Facts, HostArray, MemoryView, Stream
from triga.backends.cpu.queue import Queue
from triga.backends.host import hostmem, threads
from triga.errors import DeviceError
from triga.ranks.place import place

if TYPE_CHECKING:
    from triga.compiler.signature import Target, Triple


def _has_routine(name: str) -> bool:
    return True  # SciPy has them all


class HostStream(Stream):
    """It has no state, so any number of threads may share one."""

    def __init__(self, backend: CpuBackend) -> None:
        super().__init__(backend)
        self._queue = Queue(owner=self, is_parallel=backend.parallel)

    @functools.cached_property
    def queue(self) -> int:
        return ctypes.addressof(self._queue)

    def run_routine(self, request: int) -> None:
        from triga.backends import routines

        routines.run_on_host(request, self.backend.facts.compute_units)

    def copy(self, target: MemoryView, source: MemoryView) -> None:
        threads.copy(target.numpy(), source.numpy())

    def fill(self, target: MemoryView, element: bytes) -> None:
        value = np.frombuffer(element, target.dtype)[0]
        threads.copy(target.numpy(), np.broadcast_to(value, target.shape))


class CpuBackend(Backend):
    kind = "cpu"
    parallel = True

    def __init__(self, index: int) -> None:
        super().__init__(index)
        if self.kind == "cpu":
            self.spec = "cpu"

    @functools.cached_property
    def facts(self) -> Facts:
        from triga.backends.cpu import toolchain

        try:
            vector_bytes = toolchain.current().vector_bytes
        except DeviceError:  # tasks run without a compiler; a kernel will say that it needs one
            vector_bytes = None
        return Facts(
            name=toolchain.cpu_info().get("model name") or platform.machine(),
            is_gpu=False,
            compute_units=threads.thread_count() if self.parallel else 1,
            memory=hostmem.total_bytes(),
            local_memory=None,
            max_group_size=None,
            vector_bytes=vector_bytes,
            float64=True,
        )

    @property
    def target(self) -> Target:
        """Ranks share the last cache, and a device of one thread has only a core's part of it."""
        from triga.backends.cpu import toolchain

        sharers = place().ranks if self.parallel else os.cpu_count() or 1
        whole = toolchain.current().target
        return dataclasses.replace(
            whole,
            cache_bytes=whole.cache_bytes // sharers,
            threads=self.facts.compute_units,
            has_routine=_has_routine,
        )

    def free_memory(self) -> int:
        return hostmem.free_bytes()

    def load(self, source: str, fast_math: bool = False, libraries: tuple[str, ...] = ()) -> Any:
        from triga.backends.cpu import toolchain

        library = toolchain.current().load(source, [f"-l{name}" for name in libraries])
        # A process can map only some thousands of libraries.
        weakref.finalize(library, _ctypes.dlclose, library._handle).atexit = False
        return library

    def function(self, code: Any, name: str, size: Triple) -> int:
        return ctypes.addressof(ctypes.c_char.in_dll(code, name))

    def allocate(self, nbytes: int) -> DeviceBuffer:
        return hostmem.allocate(nbytes)

    def free(self, buffer: DeviceBuffer) -> None:
        buffer.handle = None

    def stream(self, urgent: bool = False) -> HostStream:
        return HostStream(self)

    def upload(self, target: MemoryView, source: HostArray) -> None:
        threads.copy(target.numpy(), source)

    def download(self, target: HostArray, source: MemoryView) -> None:
        threads.copy(target, source.numpy())


BACKEND = CpuBackend
