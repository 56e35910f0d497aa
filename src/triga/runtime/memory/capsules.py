"""DLPack's capsules, made and opened.

NumPy already makes capsules, with deleters that are safe on any thread and at exit. It
only handles host memory, but it never looks at the elements. So a capsule for a GPU is NumPy's own,
with the device field changed on its way out. One that comes in is only read and kept: while it is
not marked as used, it calls its own deleter when it dies.
"""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import numpy as np

from triga.backends.base import DeviceBuffer, MemoryView, byte_span, packed_strides
from triga.backends.host import hostmem
from triga.runtime.memory import nodes
from triga.runtime.memory.dtypes import DTYPES, SUPPORTED
from triga.runtime.memory.nodes import Node
from triga.runtime.memory.storage import Storage

CPU, CUDA, CUDA_PINNED, CUDA_MANAGED = 1, 2, 3, 13
_FLAGS_OFFSET, _TENSOR_OFFSET = 24, 32  # in `DLManagedTensorVersioned`
READ_ONLY, IS_COPIED = 1, 2
NO_ORDER = -1  # as a stream: the consumer sees to the order itself
_DEFAULT_STREAM = 1  # CUDA's, which the producer makes wait for its work, and which ours follow
_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
_DTYPES = {(_CODES[dtype.kind], 8 * dtype.itemsize, 1): dtype for dtype in DTYPES.values()}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    """DLPack's `DLTensor`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


def _contents(capsule: Any) -> tuple[_Tensor, ctypes.c_uint64]:
    """The tensor and its flags. A capsule from before DLPack 1.0 has none, and gets a blank."""
    name = _capsule_name(capsule)
    start = _capsule_pointer(capsule, name)
    if name != b"dltensor_versioned":
        return _Tensor.from_address(start), ctypes.c_uint64()
    flags = ctypes.c_uint64.from_address(start + _FLAGS_OFFSET)
    return _Tensor.from_address(start + _TENSOR_OFFSET), flags


def device_of(node: Node) -> tuple[int, int]:
    if node.kind == "cuda":
        return CUDA, node.backend.index
    if node.is_host:
        return CPU, 0
    raise BufferError(f"memory on {node.name} cannot be shared by DLPack: use `.buffer`")


def capsule_of(
    view: MemoryView, node: Node, owner: object, max_version: Any, flags: int = 0
) -> Any:
    device = device_of(node)
    if 0 in view.shape:
        carrier = np.empty(view.shape, view.dtype)
    else:
        carrier = np.asarray(hostmem.Described(view, owner))
    try:
        result = carrier.__dlpack__(**({"max_version": max_version} if max_version else {}))
    finally:
        del carrier  # a traceback that showed it would read the GPU's memory from the host
    tensor, its_flags = _contents(result)
    tensor.device[:] = device
    its_flags.value |= flags
    return result


class Sharer:
    """Lives as long as another library can see an array."""

    def __init__(self, memory: Storage | DeviceBuffer) -> None:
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


def open_capsule(source: Any) -> tuple[Node, MemoryView, bool, Any]:
    """Where another library's array lies, whether it may be written, and what keeps it there."""
    kind, index = source.__dlpack_device__()
    if kind in (CPU, CUDA_PINNED):
        node, options = nodes.host(), {}
    elif kind in (CUDA, CUDA_MANAGED):
        node, options = nodes.node("cuda", index), {"stream": _DEFAULT_STREAM}
    else:
        raise BufferError(
            f"Triga takes arrays on the host and on CUDA, not on DLPack's device {kind}"
        )
    try:
        capsule = source.__dlpack__(max_version=(1, 0), **options)
    except TypeError:  # it predates DLPack 1.0
        capsule = source.__dlpack__(**options)

    tensor, flags = _contents(capsule)
    dtype = _DTYPES.get((tensor.code, tensor.bits, tensor.lanes))
    if dtype is None:
        what = type(source).__name__
        raise TypeError(f"this {what} has dtype {source.dtype}; Triga supports {SUPPORTED}")
    address, count, steps = (tensor.data or 0) + tensor.byte_offset, tensor.ndim, tensor.strides
    if address % dtype.alignment:
        raise BufferError(f"this {type(source).__name__} is not aligned: pass a copy")
    view = _view(address, dtype, tuple(tensor.shape[:count]), tuple(steps[:count] if steps else ()))
    # Before version 1.0 DLPack could not say "read-only", and JAX still does not.
    is_read_only = flags.value & READ_ONLY or type(source).__module__.startswith("jax")
    return node, view, not is_read_only, capsule


@functools.lru_cache(256)
def _view(address: int, dtype: Any, shape: tuple[int, ...], steps: tuple[int, ...]) -> MemoryView:
    # CuPy gives a negative step as if it were unsigned, so they wrap.
    wrapped = tuple((step * dtype.itemsize + 2**63) % 2**64 - 2**63 for step in steps)
    strides = wrapped or packed_strides(shape, dtype.itemsize)
    start, stop = byte_span(shape, strides, dtype.itemsize)
    return MemoryView(DeviceBuffer(address + start, stop - start), -start, shape, strides, dtype)
