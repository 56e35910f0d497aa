"""A pretend accelerator: the CPU's code on one thread, with a memory of its own.

The runtime treats it as it does a GPU, so a run on `sim+sim` makes the same copies, in the same
orders, as a run on two GPUs would. Tests can slow it down and break it with `disturb`.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, TypeAlias

from triga.backends.base import Backend, DeviceBuffer, HostArray, MemoryView
from triga.backends.commands import Call, Command
from triga.backends.cpu.backend import CpuBackend, HostStream

Activity: TypeAlias = Literal["allocate", "upload", "download", "copy", "launch", "task"]
Disturbance: TypeAlias = Callable[[str, Activity], object]

_disturbances: list[Disturbance] = []


@contextlib.contextmanager
def disturb(disturbance: Disturbance) -> Iterator[None]:
    """Call `disturbance(device, activity)` before all that a `sim` device does, on the same thread.

    It may sleep, to delay the activity, or raise, to fail it. An allocation fails by `MemoryError`.
    """
    _disturbances.append(disturbance)
    try:
        yield
    finally:
        _disturbances.remove(disturbance)


def _before(backend: Backend, activity: Activity) -> None:
    for disturbance in tuple(_disturbances):
        disturbance(backend.spec, activity)


class SimStream(HostStream):
    def copy(self, target: MemoryView, source: MemoryView) -> None:
        _before(self.backend, "copy")
        super().copy(target, source)


class SimBackend(CpuBackend):
    kind = "sim"
    parallel = False

    @classmethod
    def count(cls) -> int:
        return 1024

    def allocate(self, nbytes: int) -> DeviceBuffer:
        _before(self, "allocate")
        buffer = super().allocate(nbytes)
        buffer.handle.fill(0xFF)  # NaN or -1, so that a missing copy shows
        return buffer

    def stream(self, urgent: bool = False) -> SimStream:
        return SimStream(self)

    def upload(self, target: MemoryView, source: HostArray) -> None:
        _before(self, "upload")
        super().upload(target, source)

    def download(self, target: HostArray, source: MemoryView) -> None:
        _before(self, "download")
        super().download(target, source)

    def reaches(self, other: Backend) -> bool:
        return isinstance(other, SimBackend)

    def before_launch(self) -> Sequence[Command]:
        return [Call(lambda stream: _before(self, "launch"))]

    def before_task(self) -> None:
        _before(self, "task")


BACKEND = SimBackend
