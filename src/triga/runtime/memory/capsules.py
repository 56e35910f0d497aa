"""DLPack's capsules, made and opened.

NumPy already makes and takes capsules, with deleters that are safe on any thread and at exit. It
only handles host memory, but it never looks at the elements. So a capsule for a GPU is NumPy's own,
with the device field changed on its way out; and one from a GPU has it changed on its way in.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from triga.backends.base import Buffer, View, byte_span
from triga.backends.host import hostmem
from triga.runtime.memory import nodes
from triga.runtime.memory.dtypes import is_tidy, native
from triga.runtime.memory.nodes import Node
from triga.runtime.memory.storage import Storage

CPU, CUDA, CUDA_PINNED, CUDA_MANAGED = 1, 2, 3, 13
_DEVICE_OFFSET = {b"dltensor": 8, b"dltensor_versioned": 40}  # in the capsule's struct
_FLAGS_OFFSET, READ_ONLY, IS_COPIED = 24, 1, 2
NO_ORDER = -1  # as a stream: the consumer sees to the order itself

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _device_field(capsule: Any) -> Any:
    name = _capsule_name(capsule)
    return (ctypes.c_int32 * 2).from_address(_capsule_pointer(capsule, name) + _DEVICE_OFFSET[name])


def _flags(capsule: Any) -> ctypes.c_uint64:
    """A capsule from before DLPack 1.0 has none, and gets a blank."""
    name = _capsule_name(capsule)
    if name != b"dltensor_versioned":
        return ctypes.c_uint64()
    return ctypes.c_uint64.from_address(_capsule_pointer(capsule, name) + _FLAGS_OFFSET)


def device_of(node: Node) -> tuple[int, int]:
    if node.kind == "cuda":
        return CUDA, node.backend.index
    if node.is_host:
        return CPU, 0
    raise BufferError(f"memory on {node.name} cannot be shared by DLPack: use `.buffer`")


def capsule_of(view: View, node: Node, owner: object, max_version: Any, flags: int = 0) -> Any:
    device = device_of(node)
    if 0 in view.shape:
        carrier = np.empty(view.shape, view.dtype)
    else:
        carrier = np.asarray(hostmem.Described(view, owner))
    try:
        result = carrier.__dlpack__(**({"max_version": max_version} if max_version else {}))
    finally:
        del carrier  # a traceback that showed it would read the GPU's memory from the host
    _device_field(result)[:] = device
    _flags(result).value |= flags
    return result


class Sharer:
    """Lives as long as another library can see an array."""

    def __init__(self, memory: Storage | Buffer) -> None:
        self.memory = memory


def has_flags(max_version: Any) -> bool:
    return bool(max_version) and max_version[0] >= 1


def check_stream(stream: Any, node: Node) -> None:
    if stream is None or stream == NO_ORDER:
        return
    if node.is_host:
        raise ValueError(f"an array on the host takes DLPack's stream=None, not {stream!r}")
    if not isinstance(stream, int) or stream < 0:
        raise ValueError(f"DLPack's stream is a CUDA stream as an int, or -1; not {stream!r}")


class _Disguise:
    """Offers another library's array to NumPy as if it were on the host."""

    def __init__(self, array: Any, stream: int | None) -> None:
        self._array = array
        self._options = {} if stream is None else {"stream": stream}

    def __dlpack__(self, max_version: Any = None, **ignored: Any) -> Any:
        try:
            result = self._array.__dlpack__(max_version=max_version, **self._options)
        except TypeError:  # it predates DLPack 1.0
            result = self._array.__dlpack__(**self._options)
        # NumPy's own answer will not do: before 2.2.5, all that it imported was read-only.
        self.is_read_only = bool(_flags(result).value & READ_ONLY)
        self._field = _device_field(result)
        self._device = self._field[:]
        self._field[:] = CPU, 0
        return result

    def __dlpack_device__(self) -> tuple[int, int]:
        return CPU, 0

    def remove(self) -> None:
        self._field[:] = self._device


def open_capsule(source: Any) -> tuple[Node, View, bool]:
    """Where another library's array lies, and whether it may be written."""
    kind, index = source.__dlpack_device__()
    if kind in (CPU, CUDA_PINNED):
        node, stream = nodes.host(), None
    elif kind in (CUDA, CUDA_MANAGED):
        node = nodes.node("cuda", index)
        stream = int(getattr(node.lane.stream, "handle", 0))  # which its producer then makes wait
    else:
        raise BufferError(
            f"Triga takes arrays on the host and on CUDA, not on DLPack's device {kind}"
        )

    disguise = _Disguise(source, stream)
    try:
        carrier = np.from_dlpack(disguise)
    except RuntimeError as error:
        raise TypeError(f"cannot share this {type(source).__name__}: {error}") from error
    disguise.remove()
    start, stop = byte_span(carrier.shape, carrier.strides, carrier.itemsize)
    if node.is_host:
        view = hostmem.view_of(carrier)
    else:
        buffer = Buffer(hostmem.address_of(carrier) + start, stop - start, carrier.base)
        view = View(buffer, -start, carrier.shape, carrier.strides, carrier.dtype)
    # Before version 1.0 DLPack could not say "read-only", and JAX still does not.
    is_jax = type(source).__module__.startswith("jax")
    writable = not (disguise.is_read_only or is_jax)
    is_aligned = is_tidy(carrier)
    del carrier

    native(view.dtype, f"this {type(source).__name__}")
    if not is_aligned:
        raise BufferError(f"this {type(source).__name__} is not aligned: pass a copy")
    return node, view, writable
