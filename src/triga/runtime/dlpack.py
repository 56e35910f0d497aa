"""DLPack, in both directions.

NumPy already makes and takes capsules, with deleters that are safe on any thread and at exit. It
only handles host memory, but it never looks at the elements. So a capsule for a GPU is NumPy's own,
with the device field changed on its way out; and one from a GPU has it changed on its way in.
"""

from __future__ import annotations

import ctypes
import weakref
from typing import Any

import numpy as np

from triga.backends import hostmem
from triga.backends.base import Buffer, View, byte_span
from triga.runtime import nodes, scope, sharing
from triga.runtime.array import Array, native
from triga.runtime.borrowing import adopt, is_tidy
from triga.runtime.graph import NOTHING
from triga.runtime.guard import guard
from triga.runtime.nodes import Node
from triga.runtime.storage import Storage
from triga.runtime.submit import Job, acquire, check_allowed

_CPU, _CUDA, _CUDA_PINNED, _CUDA_MANAGED = 1, 2, 3, 13
_DEVICE_OFFSET = {b"dltensor": 8, b"dltensor_versioned": 40}  # in the capsule's struct
_FLAGS_OFFSET, _READ_ONLY = 24, 1

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _device_field(capsule: Any) -> Any:
    name = _capsule_name(capsule)
    return (ctypes.c_int32 * 2).from_address(_capsule_pointer(capsule, name) + _DEVICE_OFFSET[name])


def _says_read_only(capsule: Any) -> bool:
    """NumPy's own answer will not do: before 2.2.5, all that it imported was read-only."""
    name = _capsule_name(capsule)
    if name != b"dltensor_versioned":
        return False
    flags = ctypes.c_uint64.from_address(_capsule_pointer(capsule, name) + _FLAGS_OFFSET)
    return bool(flags.value & _READ_ONLY)


def device_of(node: Node) -> tuple[int, int]:
    if node.kind == "cuda":
        return _CUDA, node.backend.index
    if node.is_host:
        return _CPU, 0
    raise BufferError(f"memory on {node.name} cannot be shared by DLPack: use `.buffer`")


def capsule(view: View, node: Node, owner: object, max_version: Any, writable: bool = True) -> Any:
    device = device_of(node)
    if 0 in view.shape:
        carrier = np.empty(view.shape, view.dtype)
    else:
        carrier = np.asarray(hostmem.Described(view, owner, writable))
    try:
        result = carrier.__dlpack__(**({"max_version": max_version} if max_version else {}))
    finally:
        del carrier  # a traceback that showed it would read the GPU's memory from the host
    _device_field(result)[:] = device
    return result


class _Sharer:
    """Lives as long as another library can see an array."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage


def home_for(array: Array) -> Node:
    """Where an array is shared already, or else the current GPU, or else the host."""
    storage, first = array._storage, scope.current().first
    if storage.home is not None and storage.sharers:
        return storage.home.node
    return first if first.kind == "cuda" else nodes.host()


def export_array(
    array: Array,
    *,
    stream: Any = None,
    max_version: Any = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    """Waits for the contents, so that they are ready on whatever stream the consumer names."""
    if copy:
        array = array.copy()
    storage, node = array._storage, home_for(array)
    if dl_device is not None and tuple(dl_device) != device_of(node):
        if dl_device[0] not in (_CPU, _CUDA) or (storage.sharers and copy is False):
            raise BufferError(f"this array cannot be shared on DLPack's device {dl_device}")
        if storage.sharers:
            return export_array(array, max_version=max_version, dl_device=dl_device, copy=True)
        node = nodes.host() if dl_device[0] == _CPU else nodes.node("cuda", dl_device[1])
    if not array.size:
        return capsule(array._view, node, None, max_version)

    # As a write, so that pending readers are done before the consumer can change anything.
    sharer, everything = _Sharer(storage), Array(storage, storage.view)
    operand = everything._whole("r" if storage.read_only else "rw", wants_whole=True)
    with guard:
        acquire(Job("DLPack", node, [operand], lambda _: NOTHING, is_traced=False), scope.current())
        storage.home = storage.on_host() if node.is_host else storage.windows[node][storage.box]
        storage.sharers = storage.sharers or weakref.WeakSet()
        if isinstance(storage.sharers, weakref.WeakSet):
            storage.sharers.add(sharer)
    view = array._embedding.within(storage.home.view)
    return capsule(view, node, sharer, max_version, writable=not storage.read_only)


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
        self.is_read_only = _says_read_only(result)
        self._field = _device_field(result)
        self._device = self._field[:]
        self._field[:] = _CPU, 0
        return result

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CPU, 0

    def remove(self) -> None:
        self._field[:] = self._device


def from_dlpack(source: Any) -> Array:
    """Share the memory of a CuPy, PyTorch, JAX or NumPy array, without a copy.

    The array stays whole where it is, and is never evicted. JAX's arrays are read-only.
    """
    if isinstance(source, Array):
        return source
    if not hasattr(source, "__dlpack__"):
        raise TypeError(f"a {type(source).__name__} does not support DLPack: use tg.array")
    check_allowed("tg.from_dlpack()", scope.chosen.get(), waits=False)
    node, view, writable = _import(source)
    array = adopt(node, view)
    storage = array._storage
    storage.read_only = not writable
    if array.size:
        storage.home, storage.sharers = storage.foreign, (True,)  # for as long as it exists
        with guard:
            sharing.catch_up(storage)
    return array


def stand_in(source: Any) -> Any:
    """Another library's array as an argument: NumPy's view of it on the host, and ours on a GPU."""
    if source.__dlpack_device__()[0] in (_CPU, _CUDA_PINNED):
        _, view, writable = _import(source)
        host = view.numpy()
        host.flags.writeable = writable
        return host
    array = from_dlpack(source)
    array._original = source
    return array


def _import(source: Any) -> tuple[Node, View, bool]:
    kind, index = source.__dlpack_device__()
    if kind in (_CPU, _CUDA_PINNED):
        node, stream = nodes.host(), None
    elif kind in (_CUDA, _CUDA_MANAGED):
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
