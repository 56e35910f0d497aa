"""The CPU: C compiled by the system's compiler, working in place on host memory."""

from __future__ import annotations

import _ctypes
import contextlib
import ctypes
import dataclasses
import functools
import os
import platform
import struct
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from triga.backends.base import Backend, BoundKernel, Buffer, Facts, HostArray, Launch, Stream, View
from triga.backends.host import hostmem, threads
from triga.errors import DeviceError
from triga.ranks.place import place

if TYPE_CHECKING:
    from triga.backends.cpu.team import Team
    from triga.backends.cpu.toolchain import Toolchain
    from triga.compiler.signature import Target


class Code(NamedTuple):
    """A loaded kernel. `run(block, main)` releases the GIL, and is true if the kernel failed.

    It raises if the kernel was stopped: see `watch.py`.
    """

    run: Callable[[bytes, int], int]
    main: int  # an address, which ctypes passes much faster than a function


class HostStream(Stream):
    def bind(
        self, code: Code, launches: Sequence[Launch], views: Sequence[View], frame: Buffer
    ) -> BoundKernel:
        if not launches:
            return lambda status, scalars: None
        run, main = code
        addresses = [view.address for view in views]
        middle = struct.pack(f"{len(views) + 1}q", frame.address, *addresses) + launches[0].words
        return lambda status, scalars: run(_word(status.address) + middle + scalars, main)

    def copy(self, target: View, source: View) -> None:
        threads.copy(target.numpy(), source.numpy())

    def fill(self, target: View, element: bytes) -> None:
        value = np.frombuffer(element, target.dtype)[0]
        threads.copy(target.numpy(), np.broadcast_to(value, target.shape))

    def clear(self, buffer: Buffer) -> None:
        buffer.handle.fill(0)

    def read(self, buffer: Buffer, nbytes: int) -> bytes:
        return bytes(buffer.handle.data[:nbytes])


_word = struct.Struct("q").pack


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
        sharers = place().ranks if self.parallel else os.cpu_count() or 1
        whole = tools()[0].target
        return dataclasses.replace(whole, cache_bytes=whole.cache_bytes // sharers)

    def warm_up(self) -> None:
        with contextlib.suppress(DeviceError):  # compiling will raise it, after any CompileError
            tools()

    def free_memory(self) -> int:
        return hostmem.free_bytes()

    def load(self, source: str, fast_math: bool = False, libraries: tuple[str, ...] = ()) -> Code:
        toolchain, team = tools()
        library = toolchain.load(source, [f"-l{name}" for name in libraries])
        run = team.runner(self.parallel)
        # A process can map only some thousands of libraries. This one lives as long as `run`.
        weakref.finalize(run, _ctypes.dlclose, library._handle).atexit = False
        return Code(run, ctypes.cast(library["triga_main"], ctypes.c_void_p).value or 0)

    def allocate(self, nbytes: int) -> Buffer:
        return hostmem.allocate(nbytes)

    def free(self, buffer: Buffer) -> None:
        buffer.handle = None

    def stream(self, urgent: bool = False) -> HostStream:
        return HostStream(self)

    def upload(self, target: View, source: HostArray) -> None:
        threads.copy(target.numpy(), source)

    def download(self, target: HostArray, source: View) -> None:
        threads.copy(target, source.numpy())


def tools() -> tuple[Toolchain, Team]:
    from triga.backends.cpu import toolchain

    current = toolchain.current()
    return current, _team(current)


@functools.cache
def _team(toolchain: Toolchain) -> Team:
    from triga.backends.cpu.team import Team

    return Team(toolchain)


BACKEND = CpuBackend
