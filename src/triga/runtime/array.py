"""`tg.Array`, and the functions that make one."""

from __future__ import annotations

import contextlib
import functools
import math
import operator
import re
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from triga.backends.base import HostArray, MemoryView, Stream
from triga.backends.host import threads
from triga.ranks import births
from triga.runtime import dlpack, leased, scope
from triga.runtime.array_methods import ArrayMethods
from triga.runtime.caches import keep
from triga.runtime.memory import capsules, nodes, outputs, views
from triga.runtime.memory.coherence import Copy, Fill
from triga.runtime.memory.dtypes import native
from triga.runtime.memory.guest import Guest
from triga.runtime.memory.section import Section
from triga.runtime.memory.storage import Mode, Storage
from triga.runtime.scheduler import graph
from triga.runtime.scheduler.graph import NOTHING, Action
from triga.runtime.scheduler.monitor import monitor
from triga.runtime.submit import (
    Job,
    acquire,
    check_access,
    check_allowed,
    complete,
    submit,
    submit_or_leave_to_host,
)

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

Shape: TypeAlias = int | Sequence[int]

_REMEMBERED = 64
_PLAIN_KEY = re.compile(r"([-\d(), ]|slice|None|Ellipsis|np.int)*")  # which its text stands for
MOST_AXES = 64  # as in NumPy


class Array(ArrayMethods):
    """An array that moves to wherever it is used, and stays there.

    Make one with `tg.array`, `tg.zeros`, `tg.empty`, `tg.full` or `tg.from_dlpack`. As in NumPy,
    slices are views and an element is a copy. NumPy's operators and functions run as kernels.
    """

    __module__ = "triga"

    def __init__(
        self, storage: Storage, view: MemoryView, tile: tuple[int, ...] | None = None
    ) -> None:
        if not isinstance(storage, Storage):
            raise TypeError("make a tg.Array with tg.array, tg.zeros, tg.empty or tg.full")
        if len(view.shape) > MOST_AXES:
            raise ValueError(f"an array can have {MOST_AXES} axes, not {len(view.shape)}")
        self._section = Section(storage, view, tile)
        self._parts: dict[object, Array] = {}  # recent slices, which keep their own operands

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return self._section.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements."""
        return self._section.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._section.view.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self._section.view.shape)

    @property
    def T(self) -> Array:
        """A view with the axes reversed."""
        return Array(self._section.storage, views.transpose(self._section.view), self._section.tile)

    @property
    def real(self) -> Array:
        """A view of the real parts."""
        return self._complex_part(0) if self.dtype.kind == "c" else self

    @property
    def imag(self) -> Array:
        """A view of the imaginary parts. Those of real numbers are a new array of zeros."""
        return self._complex_part(1) if self.dtype.kind == "c" else zeros(self.shape, self.dtype)

    def reshape(self, *shape: Any, copy: bool | None = None) -> Array:
        """Another shape, in C order: a view if the strides allow one, as in NumPy, or else a copy.

        With `copy=False` it is a view, and the array may have no gaps.
        """
        lengths = shape[0] if len(shape) == 1 and np.ndim(shape[0]) else shape
        section, view = self._section, views.reshape(self._section.view, lengths)
        if copy is False and self.size and not (view is section.view or section.view.is_packed):
            raise ValueError("this view has gaps or is transposed: reshape its `.copy()`")
        if copy or view is None:
            return self.copy().reshape(lengths)
        result, foreign = Array(section.storage, view, section.tile), section.storage.foreign
        if foreign is not None and result._section.embedding.wraps and not foreign.view.is_packed:
            raise ValueError("this array's memory has gaps: reshape its `.copy()`")
        return result

    def copy(self) -> Array:
        """A new array with the same contents, made on the current device without waiting."""
        result = empty(self.shape, self.dtype)
        result._section.tile = self._section.tile
        result[...] = self
        return result

    def numpy(self) -> HostArray:
        """Wait for the contents, and return a copy of them as a NumPy array."""
        result = np.empty(self.shape, self.dtype)
        if not (leased.read(result, self._section) or leased.peek(result, self._section)):
            self._on_host("reading an array", "r", lambda view: _HostCopy(result, view[0].numpy()))
        return result

    def item(self) -> Any:
        """Wait for the only element, and return it as one of Python's numbers."""
        if self.size != 1:
            raise TypeError(f"an array of shape {self.shape} is not a single value")
        if self._section.storage.is_element and self._section.storage.first is not None:
            return np.frombuffer(self._section.storage.first, self.dtype).item()
        return self.numpy().item()

    def prefetch(self, spec: str | None = None) -> None:
        """Start copying the array to a device, and return at once.

        `spec` is such as "cuda" or "cpu", and by default the current device. Of several devices,
        each gets its part.
        """
        here = scope.current()
        if here.recording is not None or not self.size:
            return
        if spec is None and here.splits and self._section.tile is None:
            from triga.runtime.slabs.assign import Assignment

            jobs = Assignment("prefetch", [self], ["r"], _nothing, here).jobs()
        else:
            found = here.owners if spec is None else nodes.resolve(spec)
            operand = self._section.whole("r", wants_whole=self._section.tile is None)
            jobs = [Job("prefetch", here.owner(self._section.tile, found), [operand], _nothing)]
        for job in jobs:
            job.is_traced = False
            with contextlib.suppress(MemoryError):  # it is only a hint
                submit(job, here)

    @contextlib.contextmanager
    def map(self, mode: Mode = "rw") -> Iterator[HostArray]:
        """Give the array's host memory to a `with` block, as a NumPy array, without a copy.

        `mode` is "r", "w" or "rw". With "w" the block must not read, and elements that it does not
        write stay as they were. Floats are then fetched from a device only if some are left
        unwritten, and integers always. Until the block ends, a kernel or task that conflicts with
        it raises.
        """
        if mode not in ("r", "w", "rw"):
            raise ValueError(f'mode must be "r", "w" or "rw", not {mode!r}')
        operand, maps = self._section.whole(mode), self._section.storage.maps
        # The old contents would have to be fetched, and most such blocks overwrite them all.
        with monitor:
            is_blank = mode == "w" and outputs.can_mark(self.dtype) and operand.is_away()
        if is_blank:
            check_allowed("a.map()", scope.chosen.get())
            check_access("a.map()", operand)
            host = outputs.marked(self.shape, self.dtype)
        else:
            (host,) = lend("a.map()", [self], ["kw" if mode == "w" else mode])
        try:
            with monitor:
                self._section.storage.end_lease()
                maps.append(operand)
            yield host
        finally:
            if operand in maps:
                maps.remove(operand)
            if is_blank:
                outputs.fill_unwritten(host, self.numpy)
                self[...] = host
            host.flags.writeable = False

    def __getitem__(self, key: Any) -> Array:
        if (part := self._part(key)) is None:
            return self.__array_function__(operator.getitem, (), (self, key), {})  # type: ignore[no-any-return]
        if part._section.view.shape or key is ... or (isinstance(key, tuple) and ... in key):
            return part
        return part._as_element()

    def __setitem__(self, key: Any, value: Any) -> None:
        if (target := self._part(key)) is None:
            self.__array_function__(operator.setitem, (), (self, key, value), {})
            return
        if isinstance(value, Array):
            target._assign(value)
            return
        if not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__"):
            target._assign(array(value))
            return
        _refuse_mask(value)
        given = value if isinstance(value, np.ndarray) else np.array(value, self.dtype)
        if given.dtype.kind not in "biufc":
            given = given.astype(self.dtype)  # so that bad input fails before anything is written
        if given.ndim == 0:
            element = given.astype(self.dtype)
            if not leased.fill(target._section, element):
                _submit_here("fill", [target], lambda view: Fill(view[0], element.tobytes()))
            return
        source = np.broadcast_to(
            given.reshape(given.shape[_spare_axes(given, target) :]), target.shape
        )
        if (home := self._section.storage.host) and np.may_share_memory(
            source, home.view.buffer.handle
        ):
            source = source.copy()
        target._on_host("writing an array", "w", lambda view: _HostCopy(view[0].numpy(), source))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array of shape () has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[index] for index in range(len(self)))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> HostArray:
        if copy is False:
            raise ValueError(
                "a tg.Array cannot be seen from NumPy without a copy: use its `.map()`"
            )
        result = np.asarray(self.numpy(), dtype)
        result.flags.writeable = bool(copy)  # a write to it would be lost
        return result

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __bool__(self) -> bool:
        return bool(self.item())

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise TypeError("only an array of integers of shape () can stand for an integer")
        return int(self.item())

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

    def __format__(self, spec: str) -> str:
        return format(self.numpy()[()] if self._section.storage.is_element else repr(self), spec)

    def __str__(self) -> str:
        return format(self)

    def __repr__(self) -> str:
        return f"tg.Array(shape={self.shape}, dtype={self.dtype})"

    def __reduce__(self) -> tuple[Any, ...]:
        return array, (self.numpy(),)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        node, is_copy = dlpack.destination(self._section.storage, dl_device, copy)
        capsules.check_stream(stream, node)
        shared = self.copy() if is_copy else self
        return dlpack.export(
            shared._section.storage, shared._section.view, node, max_version, is_copy
        )

    def __dlpack_device__(self) -> tuple[int, int]:
        return capsules.device_of(dlpack.home_for(self._section.storage))

    def _complex_part(self, which: int) -> Array:
        section, dtype = self._section, np.finfo(self.dtype).dtype
        offset = section.view.offset + which * dtype.itemsize
        return Array(
            section.storage, section.view._replace(offset=offset, dtype=dtype), section.tile
        )

    def _part(self, key: Any) -> Array | None:
        """None if the key has masks or index arrays, which give no view."""
        if any(map(picks_elements, key)) if type(key) is tuple else picks_elements(key):
            return None
        if (part := self._parts.get(text := repr(key))) is None:  # a slice has no hash
            section = self._section
            part = Array(section.storage, views.select(section.view, key), section.tile)
            if _PLAIN_KEY.fullmatch(text):
                keep(self._parts, text, part, _REMEMBERED)
        return part

    def _as_element(self) -> Array:
        """What this view of one element holds now, copied without a wait or a transfer."""
        here = scope.current()
        check_allowed("indexing a tg.Array", here, waits=False)
        copied = new((), self.dtype, None, may_inherit=True)._section
        if not leased.copy_element(copied, self._section):
            is_recorded = here.recording is not None  # and so its contents may be anywhere by then
            source = self._section.whole("r", wants_whole=is_recorded)
            with monitor:
                node = here.owner(self._section.tile) if is_recorded else source.holder()
                content = None if is_recorded else source.peek()
            copied = new((), self.dtype, content)._section
            if content is None:
                operands = [copied.whole("w"), source]
                job = Job("reading an element", node, operands, _copy, is_traced=False)
                submit_or_leave_to_host(job, here)
        return _sealed(copied, self._section.tile)

    def _on_host(self, name: str, mode: Mode, bind: Any) -> None:
        complete(
            Job(name, nodes.host(), [self._section.whole(mode)], bind, is_traced=False),
            scope.current(),
        )

    def _assign(self, value: Array) -> None:
        target, source = self._section, value._section
        is_same = source.storage is target.storage and source.view == target.view
        if is_same and not target.storage.is_element:  # as at the end of `a[1:] += b`
            return
        if source.shape != target.shape:
            source = Section(
                source.storage, views.broadcast(source.view, target.shape), source.tile
            )
        if source.dtype != target.dtype:
            self.__array_function__(operator.setitem, (), (self, ..., _of(source)), {})
            return
        # Two arrays that other libraries can see may be one piece of memory.
        if source.storage is target.storage:
            may_overlap = target.whole("w", True).conflicts_with(source.whole("r", True))
        else:
            may_overlap = bool(target.storage.home and source.storage.home)
        if may_overlap:
            self._assign(value.copy())
        elif not leased.copy(target, source):
            _submit_here("copy", [self, value if source is value._section else _of(source)], _copy)


class _HostCopy(Action):
    def __init__(self, target: HostArray, source: HostArray) -> None:
        self.target, self.source = target, source

    def run(self, stream: Stream, gate: object) -> None:
        threads.copy(self.target, self.source)


def _nothing(views: list[MemoryView]) -> Action:
    return NOTHING


def _copy(views: list[MemoryView]) -> Action:
    return Copy(*views)


def picks_elements(index: Any) -> bool:
    """Whether one entry of a key is a mask or an index array. An integer of shape () is not."""
    kind = type(index)
    if kind is int or kind is slice:
        return False
    if isinstance(index, Array | np.ndarray):
        return bool(index.shape) or index.dtype.kind == "b"
    return isinstance(index, list | tuple | range)


def as_element(result: Array) -> Array:
    """A new array of shape () that is on its way, as the stand-in for one of NumPy's scalars."""
    if scope.current().recording is not None:  # which will write to the array again
        return result._as_element()
    return _sealed(result._section, None)


def _sealed(section: Section, tile: tuple[int, ...] | None) -> Array:
    section.storage.is_element = True
    for reach in [reach for reach, use in section.uses.items() if use.writes]:
        del section.uses[reach]
    return Array(section.storage, section.view, tile)


def _spare_axes(given: HostArray, target: Array) -> int:
    """How many leading axes of length 1 an assignment drops, as NumPy's does."""
    extra = max(given.ndim - target.ndim, 0)
    return extra if set(given.shape[:extra]) <= {1} else 0


def _submit_here(name: str, arrays: list[Array], bind: Any) -> None:
    """Write the first array, from the second if there is one."""
    here, target = scope.current(), arrays[0]
    modes: list[Mode] = ["w", "r"]
    del modes[len(arrays) :]
    if here.splits and target.size and target._section.tile is None:
        from triga.runtime.slabs.assign import Assignment

        assignment = Assignment(name, arrays, modes, bind, here)
        if here.recording is None:
            assignment()
        else:
            here.record(assignment)
        return
    operands = [array._section.whole(mode, True) for array, mode in zip(arrays, modes, strict=True)]
    job = Job(name, here.owner(target._section.tile), operands, bind if target.size else _nothing)
    submit_or_leave_to_host(job, here)


def _refuse_mask(value: object) -> None:
    if isinstance(value, np.ndarray) and hasattr(value, "mask"):
        raise TypeError("a masked array would lose its mask: pass its `.filled(value)`")


def lend(name: str, arrays: Sequence[Array], modes: Sequence[Mode]) -> list[HostArray]:
    """Wait until the caller may use these arrays on the host, and return their memory there."""
    lent: list[HostArray] = []

    def bind(views: list[MemoryView]) -> Action:
        lent[:] = [view.numpy() for view in views]
        return NOTHING

    operands = [array._section.whole(mode) for array, mode in zip(arrays, modes, strict=True)]
    for operand in operands:
        if operand.writes and operand.storage.is_shared_on_gpu:
            raise RuntimeError(f"{name} cannot write on the host to an array shared on a GPU")
    acquire(Job(name, nodes.host(), operands, bind, is_traced=False), scope.current())
    for host, mode in zip(lent, modes, strict=True):
        host.flags.writeable = "w" in mode
    return lent


def _of(section: Section) -> Array:
    result = Array.__new__(Array)
    result._section, result._parts = section, {}
    return result


@functools.lru_cache(1024)
def _checked(lengths: tuple[int, ...], given: np.dtype[Any]) -> np.dtype[Any]:
    if any(length < 0 for length in lengths):
        raise ValueError(f"the lengths of an array cannot be negative: {lengths}")
    if len(lengths) > MOST_AXES:
        raise ValueError(f"an array can have {MOST_AXES} axes, not {len(lengths)}")
    dtype = native(given)
    if math.prod(filter(None, lengths)) * dtype.itemsize > sys.maxsize:
        raise ValueError(f"an array of shape {lengths} is too large to address")
    return dtype


def new(shape: Any, dtype: DTypeLike, first: bytes | None, may_inherit: bool = False) -> Array:
    if type(shape) is int:
        lengths: tuple[int, ...] = (shape,)
    else:
        is_many = type(shape) is tuple or np.ndim(shape)
        lengths = tuple(map(operator.index, shape if is_many else [shape]))
    storage = Storage(lengths, _checked(lengths, np.dtype(dtype)), first)
    here = scope.settled() if may_inherit else None
    if here and here.may_lease and not nodes.lost and monitor.lock.acquire(False):
        try:
            storage.inherit(here.first)
        finally:
            monitor.lock.release()
    result = _of(Section(storage, storage.own_view, None))
    births.note(result)
    return result


def empty(shape: Shape, dtype: DTypeLike = np.float64) -> Array:
    """A new `tg.Array` with arbitrary contents. It takes no memory until it is used."""
    return new(shape, dtype, None, may_inherit=True)


def zeros(shape: Shape, dtype: DTypeLike = np.float64) -> Array:
    """A new `tg.Array` of zeros. Each device fills its own copy, so nothing is transferred."""
    return full(shape, 0, dtype)


def full(shape: Shape, value: Any, dtype: DTypeLike | None = None) -> Array:
    """A new `tg.Array` that holds one value throughout. The dtype defaults to the value's."""
    element = np.array(value, dtype)
    if element.ndim:
        raise TypeError(f"tg.full takes a single value, not an array of shape {element.shape}")
    result = new(shape, element.dtype, element.astype(native(element.dtype)).tobytes())
    if (here := scope.chosen.get()) and here.recording is not None:
        result[...] = element  # every replay starts from it, as every run of the block would
    return result


def array(values: Any, dtype: DTypeLike | None = None) -> Array:
    """Copy a NumPy, CuPy, PyTorch, JAX or Triga array, or nested lists, into a new `tg.Array`."""
    if not isinstance(values, Array | np.ndarray) and hasattr(values, "__dlpack__"):
        result = array(from_dlpack(values), dtype)
        graph.wait(graph.snapshot())  # its owner may change it as soon as this returns
        return result
    if isinstance(values, Array):
        result = empty(values.shape, values.dtype if dtype is None else dtype)
        result[...] = values
        return result
    _refuse_mask(values)
    source = values if isinstance(values, np.ndarray) else np.array(values, dtype)
    result = new(source.shape, source.dtype if dtype is None else dtype, None)
    if source.size:
        window = result._section.storage.on_host()
        threads.copy(result._section.embedding.within(window.view).numpy(), np.asarray(source))
        result._section.storage.declare_written(window)
    return result


def from_dlpack(source: Any) -> Array:
    """A `tg.Array` that shares the memory of a CuPy, PyTorch, JAX or NumPy array.

    Nothing is copied. The array stays whole on its device, and is never evicted. JAX's arrays are
    read-only.
    """
    if isinstance(source, Array):
        return source
    if not hasattr(source, "__dlpack__"):
        raise TypeError(f"a {type(source).__name__} does not support DLPack: use tg.array")
    check_allowed("tg.from_dlpack()", scope.chosen.get(), waits=False)
    guest = Guest(source)
    return Array(guest.storage, guest.view)


def stand_in(source: Any) -> Any:
    """Another library's array as an argument: NumPy's view of it on the host, and ours on a GPU."""
    guest = Guest(source)
    if not guest.node.is_host:
        check_allowed("another library's array", scope.chosen.get(), waits=False)
        return _of(guest)
    host = guest.owned().numpy()
    host.flags.writeable = guest.is_writable
    return host
