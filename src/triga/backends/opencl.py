"""Any vendor's OpenCL 1.2 device, through PyOpenCL.

OpenCL leaves it undefined what happens when two queues change one buffer, even in different places.
So all work and all transfers go through a single queue, in order. Transfers also take the lock
while they are queued: PoCL crashes if two threads queue work on one buffer at the same moment.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import math
import struct
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from triga.backends import support
from triga.backends.base import (
    NO_BUFFER,
    DeviceBuffer,
    Event,
    Facts,
    HostArray,
    MemoryView,
    OutOfMemoryError,
    QueuedBackend,
    RawGrid,
    in_whole_words,
    packed_view,
)
from triga.backends.cpu.queue import DeviceStream, Queue, connect
from triga.backends.host import threads
from triga.errors import DeviceError

if TYPE_CHECKING:
    from triga.compiler.signature import Target, Triple

_PIECE_BYTES = 32 << 20
_PCI_BUS_INFO = 0x410F  # of cl_khr_pci_bus_info: the domain, bus, device and function
_word = struct.Struct("q").pack


@functools.cache
def _library() -> Any:
    try:
        import pyopencl
    except ImportError:
        raise DeviceError("PyOpenCL is missing: run `pip install 'triga[opencl]'`") from None
    return pyopencl


@functools.cache
def _devices() -> list[Any]:
    """The devices that can build a kernel, GPUs first."""
    cl = _library()
    try:
        found = [device for platform in cl.get_platforms() for device in _devices_of(platform)]
    except cl.Error:
        found = []
    usable = [d for d in found if _is_suitable(d) and (_is_gpu(d) or _can_build(d))]
    if found and not usable:
        raise DeviceError(
            f"OpenCL cannot compile for {found[0].name}. The PoCL of `pyopencl[pocl]` does not "
            "know newer processors: install your system's (`apt install pocl-opencl-icd`), "
            "or update the device's driver"
        )
    if not usable:
        raise DeviceError(
            "no OpenCL device was found: install your GPU's OpenCL driver, "
            "or run `pip install 'pyopencl[pocl]'` to use the CPU"
        )
    return sorted(usable, key=lambda d: (not _is_gpu(d), -d.max_compute_units * _is_gpu(d)))


def _devices_of(platform: Any) -> list[Any]:
    try:
        return list(platform.get_devices())
    except _library().Error:
        return []


def _is_gpu(device: Any) -> bool:
    return bool(device.type & _library().device_type.GPU)


def _is_suitable(device: Any) -> bool:
    """A platform also lists devices that are switched off, or too limited for Triga's code."""
    has_int64 = device.profile == "FULL_PROFILE" or "cles_khr_int64" in device.extensions.split()
    is_recent = not device.version.startswith(("OpenCL 1.0", "OpenCL 1.1"))
    is_ready = device.available and device.compiler_available
    return bool(is_ready and is_recent and has_int64 and device.endian_little)


@contextlib.contextmanager
def _failures(doing: str) -> Iterator[None]:
    """Drivers allocate a buffer when it is first used, so any call may find memory short."""
    cl = _library()
    try:
        yield
    except cl.Error as error:
        kind = OutOfMemoryError if isinstance(error, cl.MemoryError) else DeviceError
        raise kind(f"OpenCL failed to {doing}: {error}") from None


def _can_build(device: Any) -> bool:
    """An old PoCL lists a processor that is newer than it, and then fails to compile for it."""
    try:
        BuiltProgram(
            _library().Context([device]), "__kernel void probe(__global int *x) { *x = 1; }"
        )
    except (DeviceError, _library().Error):
        return False
    return True


class BuiltProgram:
    def __init__(self, context: Any, source: str, flags: Sequence[str] = ()) -> None:
        cl = _library()
        self._context, self._source = context, source
        self._kernels: dict[object, Any] = {}
        text = source.encode(errors="backslashreplace").decode()
        # PoCL fails if another rank replaces the same file in its cache at that moment.
        for attempts_left in (2, 1, 0):
            try:
                with warnings.catch_warnings(action="ignore"):  # it repeats a compiler's chatter
                    self._program = cl.Program(context, text).build(["-cl-std=CL1.2", "-w", *flags])
                break
            except cl.Error as error:
                if not attempts_left:
                    raise DeviceError(f"OpenCL refused a kernel:\n{str(error)[:4000]}") from None

    def kernel(self, name: str) -> Any:
        if name not in self._kernels:
            try:
                self._kernels[name] = _library().Kernel(self._program, name)
            except _library().Error:
                raise DeviceError(f"the source has no `__kernel` function {name!r}") from None
        return self._kernels[name]

    def with_offsets(self, name: str, is_array: tuple[bool, ...]) -> Any:
        """A kernel that calls this one, and takes an offset in bytes after each array."""
        if (name, is_array) not in self._kernels:
            cl = _library()
            described = BuiltProgram(self._context, self._source, ["-cl-kernel-arg-info"]).kernel(
                name
            )
            parameters, arguments = [], []
            for n, has_offset in enumerate(is_array):
                kind = described.get_arg_info(n, cl.kernel_arg_info.TYPE_NAME)
                space = described.get_arg_info(n, cl.kernel_arg_info.ADDRESS_QUALIFIER)
                if has_offset:
                    is_constant = space == cl.kernel_arg_address_qualifier.CONSTANT
                    where = "__constant" if is_constant else "__global"
                    parameters.append(f"{where} char *triga_{n}, long triga_offset_{n}")
                    arguments.append(f"({where} void *)(triga_{n} + triga_offset_{n})")
                else:
                    parameters.append(f"{kind} triga_{n}")
                    arguments.append(f"triga_{n}")
            call = f"{name}({', '.join(arguments)});"
            caller = f"__kernel void {name}_at({', '.join(parameters)}) {{ {call} }}"
            program = BuiltProgram(self._context, f"{self._source}\n{caller}\n")
            self._kernels[name, is_array] = program.kernel(f"{name}_at")
        return self._kernels[name, is_array]

    def check_parameters(self, name: str, arguments: Sequence[MemoryView | bytes]) -> None:
        if (expected := self.kernel(name).num_args) != len(arguments):
            raise TypeError(f"{name} takes {expected} arguments, not {len(arguments)}")


def _overlap(one: MemoryView, two: MemoryView) -> bool:
    """For packed views."""
    stop = min(one.offset + one.nbytes, two.offset + two.nbytes)
    return one.buffer is two.buffer and max(one.offset, two.offset) < stop


class OpenclEvent(Event):
    __slots__ = ("_event",)

    def __init__(self, event: Any) -> None:
        self._event = event

    def is_done(self) -> bool:
        return bool(self._event.command_execution_status <= 0)  # errors are negative

    def wait(self) -> None:
        with _failures("run a command"):
            self._event.wait()

    def since(self, earlier: OpenclEvent) -> float:
        return float(self._event.profile.end - earlier._event.profile.end) / 1e9


class OpenclStream(DeviceStream):
    backend: OpenclBackend

    def __init__(self, backend: OpenclBackend) -> None:
        super().__init__(backend)
        self._cl = _library()
        profiling = self._cl.command_queue_properties.PROFILING_ENABLE
        self.handle: Any = self._cl.CommandQueue(backend.context, properties=profiling)

    def make_queue(self) -> Queue:
        # PyOpenCL may bring an OpenCL library of its own, so look among those that it has loaded.
        driver = connect(Path(__file__).with_suffix(".c"), sys.modules["pyopencl._cl"].__file__)
        return Queue(driver=driver, stream=self.handle.int_ptr)

    def refuse(self, status: int, group_size: int) -> None:
        doing = f"launch a kernel in groups of {group_size} items" if group_size else "run a kernel"
        codes = self._cl.status_code
        kind = OutOfMemoryError if status == codes.MEM_OBJECT_ALLOCATION_FAILURE else DeviceError
        raise kind(f"{self.backend.spec} cannot {doing}: {codes.to_string(status, 'error %d')}")

    def launch_raw(
        self, code: BuiltProgram, name: str, grid: RawGrid, arguments: Sequence[Any]
    ) -> None:
        """OpenCL has no pointers into the middle of a buffer.

        So such a view is copied to a buffer of its own, which also aligns it for any vector type.
        Views that partly overlap must see each other's writes, and stay where they are.
        """
        views = {view for view in arguments if isinstance(view, MemoryView)}
        if any(_overlap(*pair) for pair in itertools.combinations(views, 2)):
            values = [
                part
                for a in arguments
                for part in (
                    (a.buffer.handle, _word(a.offset)) if isinstance(a, MemoryView) else (a,)
                )
            ]
            kernel = code.with_offsets(name, tuple(isinstance(a, MemoryView) for a in arguments))
            self._launch(kernel, grid.groups, grid.size, values)
            return
        moved = {v: self.backend.scratch_like(v) for v in views if v.offset and v.nbytes}
        for view, scratch in moved.items():
            self.copy(scratch, view)
        values = [
            moved.get(a, a).buffer.handle if isinstance(a, MemoryView) else a for a in arguments
        ]
        self._launch(code.kernel(name), grid.groups, grid.size, values)
        for view, scratch in moved.items():
            self.copy(view, scratch)

    @_failures("clear memory")
    def clear(self, buffer: DeviceBuffer) -> None:
        self._cl.enqueue_fill_buffer(self.handle, buffer.handle, np.uint8(0), 0, buffer.nbytes)

    @_failures("read a result")
    def read(self, source: MemoryView) -> bytes:
        content = np.empty(source.nbytes, np.uint8)
        self._cl.enqueue_copy(self.handle, content, source.buffer.handle, src_offset=source.offset)
        return content.tobytes()

    def record(self, timed: bool = False) -> Event:
        event = self._cl.enqueue_marker(self.handle)
        self.handle.flush()
        return OpenclEvent(event)

    def wait_for(self, event: Event) -> None:
        """There is one queue, and it keeps its order."""

    def move(
        self, target: MemoryView, source: MemoryView | bytes, differed: DeviceBuffer = NO_BUFFER
    ) -> None:
        kernel = self.backend.support.kernel("triga_move")
        size = self.backend.moving_group_size, 1, 1
        buffers = NO_BUFFER, *support.buffers_of(target, source, differed)
        pointers = [half for buffer in buffers for half in (buffer.handle, _word(0))]
        for groups, move in support.moves(target, source):
            self._launch(kernel, (groups, 1, 1), size, (*pointers, move))

    def _launch(self, kernel: Any, groups: Triple, size: Triple, arguments: Sequence[Any]) -> None:
        extent = groups[0] * size[0], groups[1] * size[1], groups[2] * size[2]
        try:
            for number, argument in enumerate(arguments):
                kernel.set_arg(number, argument)
            self._cl.enqueue_nd_range_kernel(self.handle, kernel, extent, size)
        except self._cl.Error as error:
            raise DeviceError(
                f"{self.backend.spec} cannot launch {kernel.function_name} "
                f"in groups of {math.prod(size)} items: {error}"
            ) from None


class OpenclBackend(QueuedBackend):
    kind = "opencl"
    has_one_queue = True

    def __init__(self, index: int) -> None:
        super().__init__(index)
        self._cl = _library()
        self.device = _devices()[index]
        with _failures(f"open {self.spec}"):
            self.context = self._cl.Context([self.device])
            self._stream = OpenclStream(self)
            self._peeker = OpenclStream(self)

    @classmethod
    def count(cls) -> int:
        return len(_devices())

    @classmethod
    def gpus(cls, skip_nvidia: bool) -> list[int]:
        gpus = [(index, device) for index, device in enumerate(_devices()) if _is_gpu(device)]
        return [index for index, gpu in gpus if not (skip_nvidia and "NVIDIA" in gpu.vendor)]

    @functools.cached_property
    def facts(self) -> Facts:
        device = self.device
        return Facts(
            name=f"{device.name.strip()} ({device.platform.name.strip()})",
            is_gpu=_is_gpu(device),
            compute_units=device.max_compute_units,
            memory=device.global_mem_size,
            local_memory=device.local_mem_size,
            max_group_size=device.max_work_group_size,
            vector_bytes=None if _is_gpu(device) else 4 * device.native_vector_width_float,
            float64="cl_khr_fp64" in device.extensions.split(),
        )

    @functools.cached_property
    def target(self) -> Target:
        from triga.compiler.signature import Target

        device = self.device
        x, y, z = device.max_work_item_sizes[:3]
        return Target(
            "opencl",
            fma=bool(device.single_fp_config & self._cl.device_fp_config.FMA),
            float64=self.facts.float64,
            atomics64="cl_khr_int64_base_atomics" in device.extensions.split(),
            compute_units=device.max_compute_units,
            max_group_size=device.max_work_group_size,
            max_group_shape=(x, y, z),
            # Many devices count a launch's items in 32 bits. Larger grids go in several launches.
            max_groups=((2**31 - 1) // device.max_work_group_size, 65535, 65535),
            local_bytes=device.local_mem_size,
            runs_items_together=self.facts.is_gpu,
        )

    @property
    def pci_address(self) -> str | None:
        # PyOpenCL cannot ask this, and NVIDIA's own queries leave it unclear what a slot is.
        ask = ctypes.CDLL(sys.modules["pyopencl._cl"].__file__).clGetDeviceInfo
        device, place = ctypes.c_void_p(self.device.int_ptr), (ctypes.c_uint * 4)()
        failed = ask(device, _PCI_BUS_INFO, ctypes.c_size_t(ctypes.sizeof(place)), place, None)
        if failed or "NVIDIA" not in self.device.vendor:
            return None
        return "{:04x}:{:02x}:{:02x}.{:x}".format(*place)

    @functools.cached_property
    def support(self) -> BuiltProgram:
        return self.load_raw(support.source_text())

    @functools.cached_property
    def moving_group_size(self) -> int:
        """A kernel's own limit can be below its device's."""
        question = self._cl.kernel_work_group_info.WORK_GROUP_SIZE
        own: int = self.support.kernel("triga_move").get_work_group_info(question, self.device)
        return min(support.GROUP_SIZE, own, self.target.max_group_shape[0])

    @functools.cached_property
    def largest_buffer(self) -> int:
        return int(self.device.max_mem_alloc_size)

    def load(
        self, source: str, fast_math: bool = False, libraries: tuple[str, ...] = ()
    ) -> BuiltProgram:
        exact = (
            self.device.single_fp_config & self._cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        )
        flags = ["-cl-fp32-correctly-rounded-divide-sqrt"] if exact and not fast_math else []
        return BuiltProgram(self.context, source, flags)

    def function(self, code: BuiltProgram, name: str, size: Triple) -> int:
        return int(code.kernel(name).int_ptr)

    def load_raw(self, source: str) -> BuiltProgram:
        return BuiltProgram(self.context, source)

    def allocate(self, nbytes: int) -> DeviceBuffer:
        try:
            flags = self._cl.mem_flags.READ_WRITE
            handle = self._cl.Buffer(self.context, flags, in_whole_words(nbytes))
        except self._cl.Error:
            raise OutOfMemoryError(
                f"{self.spec} cannot allocate {nbytes:,} bytes; "
                f"its largest buffer holds {self.largest_buffer:,}"
            ) from None
        return DeviceBuffer(0, nbytes, handle, handle.int_ptr)

    def scratch_like(self, view: MemoryView) -> MemoryView:
        """A packed array that is freed when nothing refers to it and the queue is done with it."""
        return packed_view(self.allocate(view.nbytes), view.shape, view.dtype)

    def free(self, buffer: DeviceBuffer) -> None:
        buffer.handle.release()
        buffer.handle = None

    def stream(self, urgent: bool = False) -> OpenclStream:
        return self._stream

    @_failures("copy to the device")
    def upload(self, target: MemoryView, source: HostArray) -> None:
        for piece in threads.pieces(target.shape, target.dtype.itemsize, _PIECE_BYTES):
            part = support.piece_of(target, piece)
            packed = part if part.is_packed else self.scratch_like(part)
            content = np.ascontiguousarray(source[piece], part.dtype)
            with self.lock:
                sent = self._start_copy(packed.buffer.handle, content, dst_offset=packed.offset)
                if packed is not part:
                    self._stream.copy(part, packed)
            sent.wait()
        self._stream.record().wait()

    @_failures("copy from the device")
    def download(self, target: HostArray, source: MemoryView) -> None:
        for piece in threads.pieces(source.shape, source.dtype.itemsize, _PIECE_BYTES):
            part = support.piece_of(source, piece)
            packed = part if part.is_packed else self.scratch_like(part)
            landing = target[piece]
            content = landing if landing.flags.c_contiguous else np.empty(part.shape, part.dtype)
            with self.lock:
                if packed is not part:
                    self._stream.copy(packed, part)
                fetched = self._start_copy(content, packed.buffer.handle, src_offset=packed.offset)
            fetched.wait()
            if content is not landing:
                threads.copy(landing, content)

    def peek(self, source: MemoryView) -> bytes:
        return self._peeker.read(source)

    def _start_copy(self, target: Any, source: Any, **offset: int) -> Any:
        queue = self._stream.handle
        return self._cl.enqueue_copy(queue, target, source, is_blocking=False, **offset)


BACKEND = OpenclBackend
