"""NVIDIA GPUs, through CUDA's driver API and NVRTC."""

from __future__ import annotations

import ctypes
import functools
import math
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from triga.backends import support
from triga.backends.base import (
    Backend,
    DeviceBuffer,
    Facts,
    HostArray,
    MemoryView,
    QueuedBackend,
    in_whole_words,
)
from triga.backends.cuda import nvrtc
from triga.backends.cuda.driver import NO_DEVICE, Context, check, driver, driver_version, too_old
from triga.backends.cuda.staging import Staging
from triga.backends.cuda.stream import CudaStream
from triga.errors import DeviceError
from triga.vendor.cuda import bindings

if TYPE_CHECKING:
    from triga.compiler.signature import Target, Triple

_STUB_LIBRARY, _PEER_ACCESS_ALREADY_ENABLED = 34, 704


class LoadedModule:
    """Compiled code, loaded on one GPU."""

    def __init__(
        self, context: Context, source: str, architecture: int, flags: tuple[str, ...]
    ) -> None:
        self._context, self._source, self._architecture = context, source, architecture
        self._functions: dict[str, tuple[Any, int]] = {}
        image = nvrtc.compile_image(source, architecture, flags)
        with context as cu:
            self._handle = check(cu.cuModuleLoadData(image))

    def function(self, name: str, size: Triple = (1, 1, 1)) -> Any:
        """The kernel of that name, which must be able to run in groups of that size."""
        if name not in self._functions:
            with self._context as cu:
                status, function = cu.cuModuleGetFunction(self._handle, name.encode())
                if status:
                    raise DeviceError(
                        f'the source has no `extern "C" __global__` function {name!r}'
                    )
                limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK
                self._functions[name] = function, check(cu.cuFuncGetAttribute(limit, function))
        function, largest = self._functions[name]
        if math.prod(size) > largest:
            raise DeviceError(
                f"on this GPU the kernel's groups can hold {largest} items, not {math.prod(size)}"
            )
        return function

    def check_parameters(self, name: str, arguments: Sequence[MemoryView | bytes]) -> None:
        sizes = [8 if isinstance(argument, MemoryView) else len(argument) for argument in arguments]
        self.function(name)  # which raises if there is none
        expected = nvrtc.parameter_sizes(self._source, self._architecture, name)
        if expected != sizes:
            raise TypeError(
                f"{name} takes arguments of {expected} bytes, but was given {sizes}: "
                "pass NumPy scalars of the types that it declares"
            )


class CudaBackend(QueuedBackend):
    kind = "cuda"
    stream_count = 3
    has_graphs = shares_events = pins_memory = True

    def __init__(self, index: int) -> None:
        super().__init__(index)
        self._device = check(driver().cuDeviceGet(index))
        self.context = Context(self._device)
        self.architecture = _architecture(index)
        self._peers = {index: True}
        self._modules: dict[tuple[str, tuple[str, ...]], LoadedModule] = {}
        self._staging = Staging(self)
        self._peeker = CudaStream(self, urgent=True, apart=True)
        self._peek_lock = threading.Lock()

    @classmethod
    def count(cls) -> int:
        count: int = check(driver().cuDeviceGetCount())
        nvrtc.architectures()
        return count

    @classmethod
    def may_have_gpu(cls) -> bool:
        """Whether a failure of `count` leaves a GPU idle. Many machines have only the driver."""
        try:
            return ctypes.CDLL("libcuda.so.1").cuInit(0) not in (_STUB_LIBRARY, NO_DEVICE)
        except OSError:
            return False

    @classmethod
    def speed(cls, index: int) -> int:
        return _attribute(index, "MULTIPROCESSOR_COUNT") * _attribute(index, "CLOCK_RATE")

    @classmethod
    def obstacle(cls, index: int) -> str | None:
        """Why this NVRTC and this driver cannot run kernels on that GPU, if they cannot."""
        try:
            _check_toolkit(_architecture(index))
        except DeviceError as error:
            return f"cuda:{index} ({_name(index)}) cannot run kernels: {error}"
        return None

    @functools.cached_property
    def facts(self) -> Facts:
        return Facts(
            name=_name(self.index),
            is_gpu=True,
            compute_units=self._ask("MULTIPROCESSOR_COUNT"),
            memory=check(driver().cuDeviceTotalMem(self._device)),
            local_memory=self._ask("MAX_SHARED_MEMORY_PER_BLOCK"),
            max_group_size=self._ask("MAX_THREADS_PER_BLOCK"),
            vector_bytes=None,
            float64=True,
        )

    @functools.cached_property
    def target(self) -> Target:
        from triga.compiler.signature import Target

        def triple(name: str) -> Triple:
            return self._ask(f"{name}_X"), self._ask(f"{name}_Y"), self._ask(f"{name}_Z")

        return Target(
            "cuda",
            has_shuffles=True,
            compute_units=self._ask("MULTIPROCESSOR_COUNT"),
            max_group_size=self._ask("MAX_THREADS_PER_BLOCK"),
            max_group_shape=triple("MAX_BLOCK_DIM"),
            max_groups=triple("MAX_GRID_DIM"),
            local_bytes=self._ask("MAX_SHARED_MEMORY_PER_BLOCK"),
            has_routine=_has_routine,
        )

    @functools.cached_property
    def support(self) -> LoadedModule:
        module = self.load_raw(support.source_text())
        module.function("triga_move")  # nothing may be loaded while a graph is being captured
        return module

    @functools.cached_property
    def recorder(self) -> CudaStream:
        """The stream on which graphs are captured."""
        return CudaStream(self, apart=True)

    @property
    def headroom(self) -> int:
        # Libraries take their workspaces, and load their kernels, only when a task runs.
        return max(1 << 30, self.facts.memory // 16)

    @property
    def pci_address(self) -> str:
        address: bytes = check(driver().cuDeviceGetPCIBusId(32, self._device))
        return address.split(b"\0")[0].decode().lower()

    def free_memory(self) -> int:
        with self.context as cu:
            result = cu.cuMemGetInfo()
        check(result)
        return int(result[1])

    def load(
        self, source: str, fast_math: bool = False, libraries: tuple[str, ...] = ()
    ) -> LoadedModule:
        return self._module(source, nvrtc.flags_for(fast_math))

    def function(self, code: LoadedModule, name: str, size: Triple) -> int:
        return int(code.function(name, size))

    def load_raw(self, source: str) -> LoadedModule:
        return self._module(source, ())

    def allocate(self, nbytes: int) -> DeviceBuffer:
        with self.context as cu:
            return DeviceBuffer(int(check(cu.cuMemAlloc(in_whole_words(nbytes)))), nbytes)

    def allocate_pinned(self, nbytes: int) -> int:
        with self.context as cu:
            return int(check(cu.cuMemHostAlloc(nbytes, 0)))

    def allocate_on_host(self, nbytes: int) -> DeviceBuffer:
        return DeviceBuffer(self.allocate_pinned(nbytes), nbytes)

    def free(self, buffer: DeviceBuffer) -> None:
        with self.context as cu:
            check(cu.cuMemFree(buffer.address))

    def stream(self, urgent: bool = False) -> CudaStream:
        return CudaStream(self, urgent)

    def upload(self, target: MemoryView, source: HostArray) -> None:
        self._staging.upload(target, source)

    def download(self, target: HostArray, source: MemoryView) -> None:
        self._staging.download(target, source)

    def peek(self, source: MemoryView) -> bytes:
        with self._peek_lock:
            return self._peeker.read(source)

    def free_graph(self, graph: int) -> None:
        driver().cuGraphExecDestroy(graph)  # which lets its launches that are under way finish

    def reaches(self, other: Backend) -> bool:
        if not isinstance(other, CudaBackend):
            return False
        if other.index not in self._peers:
            with self.context as cu:
                allowed = check(cu.cuDeviceCanAccessPeer(self._device, other._device))
                self._peers[other.index] = bool(allowed) and (
                    cu.cuCtxEnablePeerAccess(other.context.handle, 0)[0]
                    in (0, _PEER_ACCESS_ALREADY_ENABLED)
                )
        return self._peers[other.index]

    def before_task(self) -> None:
        self.context.__enter__()

    def after_task(self) -> None:
        self.context.__exit__()

    def _module(self, source: str, flags: tuple[str, ...]) -> LoadedModule:
        # Unloading a module waits for the whole GPU, so each is loaded once and kept.
        if (source, flags) not in self._modules:
            module = LoadedModule(self.context, source, self.architecture, flags)
            self._modules[source, flags] = module
        return self._modules[source, flags]

    def _ask(self, name: str) -> int:
        return _attribute(self.index, name)


def _has_routine(name: str) -> bool:
    library = "cublas" if name == "gemm" else "cufft" if name.endswith("fft") else "cusolver"
    return bindings(library) is not None


def _check_toolkit(architecture: int) -> None:
    """A driver loads machine code from any NVRTC of its major version, but no newer one's PTX."""
    major, minor = nvrtc.version()
    if nvrtc.nearest_architecture(architecture) == architecture:
        minor = 0
    if (found := driver_version()) < (major, minor):
        cure = nvrtc.install(found[0]) if found[0] < major else "install an NVRTC no newer than it"
        raise too_old(f"the installed NVRTC needs {major}.{minor} or later", cure)


def _name(index: int) -> str:
    cu = driver()
    name: bytes = check(cu.cuDeviceGetName(256, check(cu.cuDeviceGet(index))))
    return name.split(b"\0")[0].decode()


def _architecture(index: int) -> int:
    major, minor = (_attribute(index, f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
    return 10 * major + minor


def _attribute(index: int, name: str) -> int:
    cu = driver()
    attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(check(cu.cuDeviceGetAttribute(attribute, check(cu.cuDeviceGet(index)))))


BACKEND = CudaBackend
