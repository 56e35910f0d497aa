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

from triga.backends.base import Buffer, View, byte_span, packed_view
from triga.backends.host import hostmem
from triga.runtime import nodes, scope, sharing
from triga.runtime.array import AN_ELEMENT, Array, native
from triga.runtime.borrowing import adopt, is_tidy
from triga.runtime.device_view import DeviceView
from triga.runtime.graph import NOTHING
from triga.runtime.guard import guard
from triga.runtime.nodes import Node
from triga.runtime.storage import Storage
from triga.runtime.submit import Job, acquire, check_allowed

_CPU, _CUDA, _CUDA_PINNED, _CUDA_MANAGED = 1, 2, 3, 13
_DEVICE_OFFSET = {b"dltensor": 8, b"dltensor_versioned": 40}  # in the capsule's struct
_FLAGS_OFFSET, _READ_ONLY, _IS_COPIED = 24, 1, 2
_NO_ORDER = -1  # as a stream: the consumer sees to the order itself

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
        return _CUDA, node.backend.index
    if node.is_host:
        return _CPU, 0
    raise BufferError(f"memory on {node.name} cannot be shared by DLPack: use `.buffer`")


def _capsule(view: View, node: Node, owner: object, max_version: Any, flags: int = 0) -> Any:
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


class _Sharer:
    """Lives as long as another library can see an array."""

    def __init__(self, memory: Storage | Buffer) -> None:
        self.memory = memory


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
    storage, node = array._storage, home_for(array)
    if dl_device is not None and tuple(dl_device) != device_of(node):
        if dl_device[0] not in (_CPU, _CUDA) or (storage.sharers and copy is False):
            raise BufferError(f"this array cannot be shared on DLPack's device {dl_device}")
        node = nodes.host() if dl_device[0] == _CPU else nodes.node("cuda", dl_device[1])
        copy = copy or bool(storage.sharers)
    _check_stream(stream, node)
    if copy:
        array = array.copy()
        storage = array._storage
    if storage.is_element:  # a consumer may ignore "read-only", and its write would be lost
        raise BufferError(f"cannot share this array: it is {AN_ELEMENT}")
    if storage.read_only and not _has_flags(max_version):
        raise BufferError(
            "this array is read-only, which DLPack before 1.0 cannot say: pass a copy"
        )
    flags = _IS_COPIED * bool(copy) | _READ_ONLY * storage.read_only
    if not array.size:
        return _capsule(array._view, node, None, max_version, flags)

    # As a write, so that pending readers are done before the consumer can change anything.
    sharer, everything = _Sharer(storage), Array(storage, storage.view)
    operand = everything._whole("r" if storage.read_only else "rw", wants_whole=True)
    with guard:
        acquire(Job("DLPack", node, [operand], lambda _: NOTHING, is_traced=False), scope.current())
        storage.home = storage.on_host() if node.is_host else storage.windows[node][storage.box]
        storage.home.was_exported = True
        storage.sharers = storage.sharers or weakref.WeakSet()
        if isinstance(storage.sharers, weakref.WeakSet):
            storage.sharers.add(sharer)
    view = array._embedding.within(storage.home.view)
    return _capsule(view, node, sharer, max_version, flags)


def export_argument(
    array: DeviceView,
    *,
    stream: Any = None,
    max_version: Any = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    """Export an array that a task was given. Only a copy to the host waits."""
    visit, view, host = array._visit, array._view, nodes.host()
    node = visit.node
    if dl_device is not None and tuple(dl_device) == device_of(host):
        _check_stream(stream, host)
        if copy is False:
            raise BufferError(
                f"an array on {node.name} cannot be seen from the host without a copy"
            )
        content = visit.download(view)
        # A consumer that did not ask for a copy may think that its writes reach the array.
        flags = _IS_COPIED | _READ_ONLY * (copy is None)
        return _capsule(hostmem.view_of(content), host, content, max_version, flags)

    if tuple(dl_device or device_of(node)) != device_of(node):
        raise BufferError(f"an array on {node.name} cannot go to DLPack's device {dl_device}")
    _check_stream(stream, node)
    owner: object = array
    flags = _READ_ONLY * (not array.writable)
    if not copy:
        array._expose()
    elif array.size:
        buffer = node.backend.allocate(view.nbytes)
        owner, flags = _Sharer(buffer), _IS_COPIED
        weakref.finalize(owner, node.backend.free, buffer).atexit = False
        view = packed_view(buffer, view.shape, view.dtype)
        visit.stream.copy(view, array._view)
    if stream != _NO_ORDER:
        visit.lend_to([] if stream is None else [stream])
    return _capsule(view, node, owner, max_version, flags)


def _has_flags(max_version: Any) -> bool:
    return bool(max_version) and max_version[0] >= 1


def _check_stream(stream: Any, node: Node) -> None:
    if stream is None or stream == _NO_ORDER:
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
        self.is_read_only = bool(_flags(result).value & _READ_ONLY)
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
