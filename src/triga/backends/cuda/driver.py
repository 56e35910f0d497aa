"""CUDA's driver API with its results checked, and the objects that every part of it needs."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from triga.backends.base import Event, OutOfMemoryError
from triga.backends.cuda.nvrtc import USE_OPENCL, install
from triga.errors import DeviceError
from triga.vendor import toolkit

_OUT_OF_MEMORY, NO_DEVICE, _NOT_READY = 2, 100, 600
_BLOCKING_SYNC, _DISABLE_TIMING = 1, 2

# Faults in a kernel, which any later call may be the one to report.
_STICKY = frozenset({700, 702, 710, 714, 715, 716, 717, 718, 719})
_RUINED = (
    ", in this kernel or an earlier one. Look at those with checked=False, at raw kernels and at"
    " tasks. This process cannot use the GPU again"
)
_ADVICE = {
    46: ": another process has this GPU to itself, or it is switched off",
    222: ": the driver is older than NVRTC, so update it",
    701: ": the kernel needs too many registers for groups of this size",
}


@functools.cache
def driver_version() -> tuple[int, int]:
    """The newest CUDA that the driver serves, as `nvidia-smi` shows it. This needs no wheel."""
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise DeviceError(
            "no NVIDIA driver was found (libcuda.so.1): CUDA needs an NVIDIA GPU and its driver"
        ) from None
    library.cuDriverGetVersion(ctypes.byref(number := ctypes.c_int()))
    if not number.value:
        raise DeviceError("libcuda.so.1 is a toolkit's stub, and no driver: check LD_LIBRARY_PATH")
    return number.value // 1000, number.value % 1000 // 10


def too_old(need: str, cure: str) -> DeviceError:
    major, minor = driver_version()
    return DeviceError(
        f"NVIDIA's driver is for CUDA {major}.{minor}, and {need}: {cure}, or update the driver"
    )


@functools.cache
def driver() -> Any:
    """The module `cuda.bindings.driver`, initialised."""
    major = min(driver_version()[0], max(toolkit.MAJORS))
    if major not in toolkit.MAJORS:
        raise too_old(f"Triga needs {min(toolkit.MAJORS)}.0 or later", USE_OPENCL)
    try:
        from cuda.bindings import driver
    except ImportError:
        raise DeviceError(f"the package cuda-bindings is missing: {install(major)}") from None
    if driver_version()[0] < toolkit.major():
        raise too_old(f"the installed wheels are for CUDA {toolkit.major()}", install(major))
    (status,) = driver.cuInit(0)
    if status == NO_DEVICE:
        raise DeviceError(
            "NVIDIA's driver sees no GPU: check `nvidia-smi` and CUDA_VISIBLE_DEVICES"
        )
    if status:
        raise DeviceError(f"NVIDIA's driver did not start ({status.name}): check `nvidia-smi`")
    return driver


class Brief:
    """A few calls that return within microseconds, made without letting go of the GIL.

    cuda-bindings lets go at every call, and while other threads want the GIL, getting it back takes
    ten times as long as the call. Each of these takes plain integers and returns a status.
    """

    def __init__(self, library: Any) -> None:
        def function(name: str, arity: int) -> Callable[..., int]:
            call: Callable[..., int] = getattr(library, name)
            call.argtypes = [ctypes.c_size_t] * arity  # type: ignore[attr-defined]
            return call

        self.push_context = function("cuCtxPushCurrent_v2", 1)
        self.pop_context = function("cuCtxPopCurrent_v2", 1)
        self.query_event = function("cuEventQuery", 1)


@functools.cache
def brief() -> Brief:
    return Brief(ctypes.PyDLL("libcuda.so.1"))


def check_status(status: int) -> None:
    if status:
        check((driver().CUresult(status),))


def check(result: tuple[Any, ...]) -> Any:
    """Raise if a call failed; otherwise return its last value."""
    status = result[0]
    if status == _OUT_OF_MEMORY:
        raise OutOfMemoryError("the GPU is out of memory")
    if status:
        advice = _RUINED if status in _STICKY else _ADVICE.get(status, "")
        raise DeviceError(f"CUDA failed with {status.name}{advice}")
    return result[-1]


class Context:
    """A GPU's primary context, which CuPy, PyTorch and JAX use too.

    `with context:` makes it current for a while, so other libraries' choice of GPU is untouched.
    """

    def __init__(self, device: Any) -> None:
        self._cu, self._brief = driver(), brief()
        self._spare_events: dict[int, list[Any]] = {}
        self.handle = check(self._cu.cuDevicePrimaryCtxRetain(device))
        self._address = int(self.handle)
        self._popped = ctypes.c_void_p()
        if not int(check(self._cu.cuCtxGetCurrent())):
            check(self._cu.cuCtxSetCurrent(self.handle))

    def __enter__(self) -> Any:
        check_status(self._brief.push_context(self._address))
        return self._cu

    def __exit__(self, *exception: object) -> None:
        self._brief.pop_context(ctypes.addressof(self._popped))

    def record(self, stream: Any, timed: bool = False, spin: bool = False) -> CudaEvent:
        """An event at the end of a stream. Spinning on it is quicker, but takes a core."""
        flags = (0 if timed else _DISABLE_TIMING) | (0 if spin else _BLOCKING_SYNC)
        spare = self._spare_events.setdefault(flags, [])
        with self as cu:
            try:
                handle = spare.pop()
            except IndexError:
                handle = check(cu.cuEventCreate(flags))
            check(cu.cuEventRecord(handle, stream))
        return CudaEvent(self, handle, spare)


class CudaEvent(Event):
    __slots__ = ("_context", "_has_passed", "_spare", "handle")

    def __init__(self, context: Context, handle: Any, spare: list[Any]) -> None:
        self._context = context
        self._spare = spare
        self._has_passed = False
        self.handle = handle

    def __del__(self) -> None:
        self._spare.append(self.handle)

    def is_done(self) -> bool:
        return self._status() != _NOT_READY  # after a fault too, which `wait` then raises

    def wait(self) -> None:
        if self._status():
            with self._context as cu:
                check(cu.cuEventSynchronize(self.handle))

    def since(self, earlier: CudaEvent) -> float:
        with self._context as cu:
            return float(check(cu.cuEventElapsedTime(earlier.handle, self.handle))) / 1e3

    def _status(self) -> int:
        if self._has_passed:
            return 0
        try:
            with self._context:
                status = brief().query_event(int(self.handle))
        except DeviceError:
            return -1
        self._has_passed = not status
        return status
