"""The contract between the runtime and a device.

A `Backend` is one opened device. It compiles text, hands out `DeviceBuffer`s, and moves bytes to
and from the host. Work is put on one of its `Stream`s, which run what they are given in order.
Kernels get there as command lists, through the executor. A back end keeps no account of what
depends on what, pools no memory and makes no decisions: all of that is the same for every device,
so the runtime does it once.

Back ends come in two sorts. On a `queued` one (CUDA, OpenCL) a stream's methods return at once, and
`Event`s tell when the work has ended. On the others (the CPU, `sim`) they return when the work is
done, and the runtime supplies the threads that make it asynchronous.

A stream is used by one thread at a time. A back end's own methods may be called from any thread.
"""

from __future__ import annotations

import functools
import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from triga.backends.commands import Command, Placement, Pointer
from triga.errors import DeviceError

if TYPE_CHECKING:
    from triga.compiler.signature import Target, Triple

HostArray: TypeAlias = np.ndarray[Any, np.dtype[Any]]


class OutOfMemoryError(DeviceError, MemoryError):
    """A device has no room for an allocation."""


class Facts(NamedTuple):
    """What a device query says. The public `triga.Device` documents each field."""

    name: str
    is_gpu: bool
    compute_units: int
    memory: int
    local_memory: int | None
    max_group_size: int | None
    vector_bytes: int | None
    float64: bool


class DeviceBuffer:
    """A run of bytes on a device. `handle` is the back end's own object, or the memory's owner."""

    __slots__ = ("address", "handle", "memory", "nbytes")

    def __init__(self, address: int, nbytes: int, handle: Any = None, memory: int = 0) -> None:
        self.address = address
        self.nbytes = nbytes
        self.handle = handle
        self.memory = memory  # tells apart buffers that have no addresses, as OpenCL's have none

    def as_bytes(self) -> MemoryView:
        return MemoryView(self, 0, (self.nbytes,), (1,), np.dtype(np.uint8))


NO_BUFFER = DeviceBuffer(0, 0)


class MemoryView(NamedTuple):
    """An array in a buffer. `offset` leads to element (0, ..., 0), which may lie outside it."""

    buffer: DeviceBuffer
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def address(self) -> int:
        return self.buffer.address + self.offset

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_packed(self) -> bool:
        """Whether the elements follow one another in C order, with no gaps."""
        packed = packed_strides(self.shape, self.dtype.itemsize)
        return self.strides == packed or all(
            n == 1 or a == b for n, a, b in zip(self.shape, self.strides, packed, strict=True)
        )

    @property
    def pointer(self) -> Pointer:
        return Pointer(self.buffer.memory, self.address)

    def placement(self) -> Placement:
        buffer, offset, shape, strides, dtype = self
        start, stop = byte_span(shape, strides, dtype.itemsize)
        start, stop = max(offset + start, 0), min(offset + stop, buffer.nbytes)
        base = buffer.address
        return Placement(buffer.memory, base + offset, base + start, base + stop, shape, strides)

    def numpy(self) -> HostArray:
        """The same elements as a NumPy array. Only for memory that the host can address."""
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        return np.ndarray(self.shape, self.dtype, self.buffer.handle, self.offset, self.strides)


class RawGrid(NamedTuple):
    """How a hand-written kernel is launched."""

    groups: Triple
    size: Triple
    shared_bytes: int  # CUDA's dynamic shared memory, for each group


def packed_view(buffer: DeviceBuffer, shape: tuple[int, ...], dtype: np.dtype[Any]) -> MemoryView:
    return MemoryView(buffer, 0, shape, packed_strides(shape, dtype.itemsize), dtype)


def in_whole_words(nbytes: int) -> int:
    """How much to allocate: an atomic on a byte swaps the whole 32-bit word around it."""
    return -(-nbytes // 4) * 4


def packed_strides(shape: Sequence[int], itemsize: int) -> tuple[int, ...]:
    strides = []
    for length in reversed(shape):
        strides.append(itemsize)
        itemsize *= length or 1
    return tuple(reversed(strides))


def byte_span(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> tuple[int, int]:
    """Where a strided array's bytes start and stop, counted from its element (0, ..., 0)."""
    if 0 in shape:
        return 0, 0
    start, stop = 0, itemsize
    for axis, stride in enumerate(strides):
        if stride < 0:
            start += (shape[axis] - 1) * stride
        else:
            stop += (shape[axis] - 1) * stride
    return start, stop


class Event(ABC):
    """A point in a stream."""

    __slots__ = ()

    @abstractmethod
    def is_done(self) -> bool: ...

    @abstractmethod
    def wait(self) -> None:
        """Sleep until the stream has passed this point."""

    @abstractmethod
    def since(self, earlier: Any) -> float:
        """Seconds from another event, by the device's clock. Both are timed, and done."""


class Stream(ABC):
    """Work that runs in the order it is given."""

    handle: object = None  # what `triga.stream()` gives to other libraries

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    @property
    @abstractmethod
    def queue(self) -> int:
        """The address of what the executor knows of it."""

    def reserve(self, frame_bytes: int) -> None:
        """Make room for a list's frame. The executor turns down a list that would have none."""
        return

    def run_routine(self, request: int) -> None:
        """Start a routine that the target has. The request lies at this address on the host."""
        raise NotImplementedError

    @abstractmethod
    def copy(self, target: MemoryView, source: MemoryView) -> None:
        """Copy between views of one shape and dtype. The source is on a device within reach."""

    @abstractmethod
    def fill(self, target: MemoryView, element: bytes) -> None: ...


class QueuedStream(Stream):
    """A stream whose work runs while the host does something else."""

    @abstractmethod
    def clear(self, buffer: DeviceBuffer) -> None: ...

    @abstractmethod
    def read(self, source: MemoryView) -> bytes:
        """Wait for the stream, and return the contents of a packed view."""

    @abstractmethod
    def refuse(self, status: int, group_size: int) -> None:
        """Raise what the driver told the executor, about a launch if `group_size` is not zero."""

    @abstractmethod
    def record(self, timed: bool = False) -> Event: ...

    @abstractmethod
    def wait_for(self, event: Any) -> None:
        """Hold back later work, but not the host, until an event is done."""

    @abstractmethod
    def inherit_failure(self, status: bytes, earlier: bytes, latest: int, serial: int) -> None:
        """Run `triga_inherit_failure` on two status blocks, each given as a packed `Pointer`."""

    def copy(self, target: MemoryView, source: MemoryView) -> None:
        self.move(target, source)

    def fill(self, target: MemoryView, element: bytes) -> None:
        self.move(target, element)

    @abstractmethod
    def move(
        self, target: MemoryView, source: MemoryView | bytes, differed: DeviceBuffer = NO_BUFFER
    ) -> None:
        """Copy or fill by `triga_move`. If that changes any bit, it sets the flag `differed`."""

    @abstractmethod
    def launch_raw(
        self, code: Any, name: str, grid: RawGrid, arguments: Sequence[MemoryView | bytes]
    ) -> None:
        """Launch a hand-written kernel, which takes plain pointers and scalars."""

    def allow_shared_memory(self, code: Any, name: str, nbytes: int) -> None:
        """Let a hand-written kernel have so much dynamic shared memory, or raise."""
        raise DeviceError(
            f"only a CUDA kernel takes dynamic shared memory: in {name}, declare a `__local` array"
        )

    def library_streams(self) -> list[int]:
        """The streams that other libraries use now, where nothing orders them with this one."""
        return []

    def follow(self, others: Sequence[int]) -> None:
        """Hold back later work until what is now on other libraries' streams is done."""
        return

    def lead(self, others: Sequence[int]) -> None:
        """Hold back later work on other libraries' streams until what is now on this is done."""
        return

    def wait(self) -> None:
        """Sleep until its work so far is done."""
        self.record().wait()

    def wait_for_device(self) -> None:
        """Sleep until all work on the device is done, on whoever's stream it is."""
        self.wait()


class Backend(ABC):
    """One opened device."""

    kind: ClassVar[str]
    queued: ClassVar[bool] = False
    has_one_queue: ClassVar[bool] = False  # so that transfers wait for the kernels before them
    pins_memory: ClassVar[bool] = False
    stream_count: ClassVar[int] = 1  # how many are worth running side by side

    def __init__(self, index: int) -> None:
        self.index = index
        self.spec = f"{self.kind}:{index}"

    @classmethod
    def count(cls) -> int:
        """How many devices there are. If none, raise a `DeviceError` that says what to install."""
        return 1

    @property
    @abstractmethod
    def facts(self) -> Facts: ...

    @property
    @abstractmethod
    def target(self) -> Target: ...

    @property
    def headroom(self) -> int:
        """Bytes that cached arrays should leave free, for the driver and other libraries."""
        return 0

    @property
    def pci_address(self) -> str | None:
        """Where an NVIDIA GPU sits, as in "0000:3b:00.0", by which NVML knows it too."""
        return None

    @functools.cached_property
    def largest_buffer(self) -> int:
        return self.facts.memory

    def free_memory(self) -> int | None:
        """Bytes that no process holds, if the device can tell."""
        return None

    @abstractmethod
    def load(self, source: str, fast_math: bool = False, libraries: tuple[str, ...] = ()) -> Any:
        """Compile source text, or find it in the cache. The result keeps it loaded."""

    @abstractmethod
    def function(self, code: Any, name: str, size: Triple) -> int:
        """One of the functions of loaded code, for a `Launch` in groups of this size."""

    @property
    def mover(self) -> tuple[int, int]:
        """The function that does a `Move`, and the size of its groups. The CPU needs none."""
        return 0, 1

    def before_launch(self) -> Sequence[Command]:
        """Commands that go before those of each kernel."""
        return ()

    @abstractmethod
    def allocate(self, nbytes: int) -> DeviceBuffer:
        """Return a new buffer, or raise `OutOfMemoryError`."""

    def allocate_on_host(self, nbytes: int) -> DeviceBuffer:
        """Host memory that its streams copy to and from quickly. It lasts if `pins_memory`."""
        memory = np.empty(nbytes, np.uint8)
        return DeviceBuffer(memory.ctypes.data, nbytes, memory)

    @abstractmethod
    def free(self, buffer: DeviceBuffer) -> None:
        """Give back a buffer that no work uses any longer."""

    @abstractmethod
    def stream(self, urgent: bool = False) -> Stream: ...

    @abstractmethod
    def upload(self, target: MemoryView, source: HostArray) -> None:
        """Copy from the host, beside the streams' work, and return when the data has arrived."""

    @abstractmethod
    def download(self, target: HostArray, source: MemoryView) -> None:
        """The reverse of `upload`."""

    def reaches(self, other: Backend) -> bool:
        """Whether this device's streams can copy from another device's memory."""
        return other is self

    def before_task(self) -> None:
        """Make this thread ready to call other libraries on the device."""
        return

    def after_task(self) -> None:
        """Undo `before_task`."""
        return


class QueuedBackend(Backend):
    queued = True
    has_graphs: ClassVar[bool] = False
    shares_events: ClassVar[bool] = False  # whether its streams can wait for its siblings' events

    def __init__(self, index: int) -> None:
        super().__init__(index)
        self.lock = threading.RLock()  # held by whoever puts work on its streams

    @abstractmethod
    def stream(self, urgent: bool = False) -> QueuedStream: ...

    @abstractmethod
    def load_raw(self, source: str) -> Any:
        """Compile a hand-written kernel, with the compiler's own defaults."""

    @property
    @abstractmethod
    def support(self) -> Any:
        """`support.c`, loaded."""

    @property
    def moving_group_size(self) -> int:
        """For the copies of `support.c`."""
        return 256

    @property
    def mover(self) -> tuple[int, int]:
        size = self.moving_group_size
        return self.function(self.support, "triga_move", (size, 1, 1)), size

    @abstractmethod
    def peek(self, source: MemoryView) -> bytes:
        """Read a small packed view without waiting for any stream."""

    def free_graph(self, graph: int) -> None:
        """Let go of a graph that the executor has made."""
        return
