"""Lets memory that the runtime did not allocate take part: `tg.borrow`, and NumPy arguments.

A NumPy argument becomes an array whose host window is the caller's own memory, strides and all. A
device gets a packed copy, and only the view's own elements are ever written back.

Two things need more care. A kernel cannot work on memory that is unaligned or byte-swapped. And
arguments that overlap must still do so on the device. Both are rebuilt in scratch memory first.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from triga.backends.base import NO_BUFFER, HostArray, MemoryView, byte_span
from triga.backends.host import hostmem
from triga.runtime import scope
from triga.runtime.array import Array
from triga.runtime.device_view import DeviceView
from triga.runtime.memory import nodes, residence
from triga.runtime.memory.dtypes import is_tidy, native
from triga.runtime.memory.guest import Guest
from triga.runtime.memory.section import section_of
from triga.runtime.memory.storage import AN_ELEMENT, Operand, Storage, storage_over
from triga.runtime.scheduler import graph
from triga.runtime.scheduler.graph import NOTHING
from triga.runtime.scheduler.monitor import monitor
from triga.runtime.submit import Job, check_allowed, complete


@contextlib.contextmanager
def borrow(host: HostArray) -> Iterator[Array]:
    """Use a NumPy array as a `tg.Array` for one `with` block, without copying it on the host.

    Devices cache parts of it as usual, so leave `host` itself alone inside the block. Leaving the
    block waits, writes back what has changed, raises any error in that, and ends the loan.
    """
    host = check_numpy("the array to borrow", host)
    check_allowed("tg.borrow()", scope.chosen.get())
    writable = host.flags.writeable and not repeats_elements(host)
    loan = Loan([host], [0] if writable else [], ["the array to borrow"], share_memory=True)
    (array,) = loan.arrays()
    storage, since = section_of(array).storage, graph.next_number()
    storage.read_only = not writable
    everything = [section_of(array).whole("rw")]
    try:
        yield array
        loan.settle(everything)
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt):
            graph.cancel(since, "this work was cancelled by Ctrl-C")
        with contextlib.suppress(Exception):  # whatever is sound still goes back
            loan.settle(everything)
        raise
    finally:
        _retire(storage)


def _retire(storage: Storage) -> None:
    with monitor:
        storage.retired = True
        storage.fragments.reset()
        for windows in storage.windows.values():
            for window in [w for w in windows.values() if not residence.is_pinned(w)]:
                residence.evict(window)


def check_numpy(what: str, array: Any) -> HostArray:
    """Return a plain NumPy array of a supported type, or raise an error that names it."""
    if not isinstance(array, np.ndarray):
        raise TypeError(f"{what} must be a NumPy array, not {type(array).__name__}")
    if hasattr(array, "mask"):
        raise TypeError(f"{what} is a masked array, and its mask would be ignored: use `.filled()`")
    native(array.dtype, what)
    return np.asarray(array)


def check_writable(what: str, user: str, array: Any) -> None:
    if isinstance(array, Array):
        section = section_of(array)
        if isinstance(section, Guest):
            read_only, repeated = not section.is_writable, repeats_elements(section.memory)
        elif section.storage.is_element:
            raise ValueError(f"{user} writes to {what}, but that is {AN_ELEMENT}")
        else:
            read_only = section.storage.read_only
            repeated = bool(section.storage.foreign) and repeats_elements(section.view)
    elif isinstance(array, DeviceView):
        read_only, repeated = not array.writable, repeats_elements(array.memory)
    elif array.flags.carray:  # writable and packed
        return
    else:
        repeated = repeats_elements(array)
        read_only = not repeated and not array.flags.writeable
    if repeated:
        raise ValueError(
            f"{user} writes to {what}, which is broadcast: several of its elements are the same "
            "memory, so it is read-only. Pass a copy"
        )
    if read_only:
        raise ValueError(f"{user} writes to {what}, which is read-only")


def repeats_elements(array: HostArray | MemoryView) -> bool:
    """Whether two indices lead to the same bytes, as after broadcasting or `as_strided`."""
    if 0 in array.shape:
        return False
    axes = sorted((abs(s), n) for n, s in zip(array.shape, array.strides, strict=True) if n > 1)
    reach = array.dtype.itemsize
    for stride, length in axes:
        if stride < reach:
            break
        reach += stride * (length - 1)
    else:
        return False
    if axes[0][0] < array.dtype.itemsize:
        return True
    offsets = np.sort(sum(np.ix_(*(np.arange(n) * stride for stride, n in axes))), axis=None)
    return bool(np.diff(offsets).min() < array.dtype.itemsize)


def _adopted(host: HostArray) -> Array:
    return Array(*storage_over(nodes.host(), hostmem.view_of(host)))


class Loan:
    """The NumPy arrays among one call's arguments. Other arguments pass through it unchanged."""

    def __init__(
        self,
        arguments: Sequence[Any],
        written: Collection[int],
        names: Sequence[str],
        share_memory: bool,
    ) -> None:
        """With `share_memory` the work is done on the host, where overlaps need no help."""
        self._originals = arguments
        self._written = written
        self._scratch: dict[int, HostArray] = {}  # the bytes that a rebuilt argument lies in
        self.tidied = list(arguments)
        for group in self._groups(share_memory):
            must_meet = len(group) > 1 and not share_memory
            if must_meet or not all(is_tidy(arguments[n]) for n in group):
                self._rebuild(group, names)

    def arrays(self) -> list[Array]:
        """Every argument as an array."""
        spans = {id(span): _adopted(span) for span in self._scratch.values()}
        arrays = []
        for number, value in enumerate(self.tidied):
            if number in self._scratch:
                span = self._scratch[number]
                offset = hostmem.address_of(value) - hostmem.address_of(span)
                view = MemoryView(NO_BUFFER, offset, value.shape, value.strides, value.dtype)
                value = Array(section_of(spans[id(span)]).storage, view)
            elif isinstance(value, np.ndarray):
                value = _adopted(value)
            arrays.append(value)
        return arrays

    def settle(self, operands: Sequence[Operand]) -> None:
        """Wait until what was written is in the caller's arrays, and nothing uses them any more."""
        mine = [n for n, value in enumerate(self._originals) if isinstance(value, np.ndarray)]
        changed = [operands[n].read_back() for n in mine if n in self._written]
        try:
            if changed:
                job = Job("a call", nodes.host(), changed, lambda views: NOTHING, is_traced=False)
                complete(job, scope.current())
        finally:
            with monitor:
                users = [future for number in mine for future in operands[number].storage.users()]
            graph.wait(users)
            self.copy_back()

    def copy_back(self) -> None:
        for number in self._written:
            if self.tidied[number] is not self._originals[number]:
                np.copyto(self._originals[number], self.tidied[number])

    def _groups(self, share_memory: bool) -> list[list[int]]:
        """The NumPy arguments, in groups that are linked by one writing what another sees."""
        arguments = self._originals
        numbers = [n for n, value in enumerate(arguments) if isinstance(value, np.ndarray)]
        if share_memory and all(is_tidy(arguments[n]) for n in numbers):
            return []
        groups: list[list[int]] = []
        for new in numbers:
            met = [group for group in groups if any(self._clash(new, old) for old in group)]
            groups = [group for group in groups if group not in met]
            groups.append([*(old for group in met for old in group), new])
        return groups

    def _clash(self, one: int, other: int) -> bool:
        if one not in self._written and other not in self._written:
            return False
        return hostmem.overlap(self._originals[one], self._originals[other])

    def _rebuild(self, group: list[int], names: Sequence[str]) -> None:
        arrays = [self._originals[number] for number in group]
        if len(group) == 1:
            self.tidied[group[0]] = arrays[0].astype(native(arrays[0].dtype))
            return

        # Place the widest type on its own boundary; the others must then fall on theirs.
        anchor = max(arrays, key=lambda array: native(array.dtype).alignment)
        offsets = [hostmem.address_of(array) - hostmem.address_of(anchor) for array in arrays]
        spans = [byte_span(array.shape, array.strides, array.itemsize) for array in arrays]
        start = min(offset + low for offset, (low, _) in zip(offsets, spans, strict=True))
        stop = max(offset + high for offset, (_, high) in zip(offsets, spans, strict=True))
        start -= start % 16
        scratch = hostmem.allocate(stop - start).handle
        for number, array, offset in zip(group, arrays, offsets, strict=True):
            dtype = native(array.dtype)
            twin = np.ndarray(array.shape, dtype, scratch, offset - start, array.strides)
            is_swapped = not (array.dtype.isnative and anchor.dtype.isnative)
            if not twin.flags.aligned or (is_swapped and array.dtype != anchor.dtype):
                raise ValueError(
                    f"{' and '.join(names[n] for n in group)} overlap in memory, but disagree on "
                    "where its elements start, or on their byte order: pass a copy of one"
                )
            np.copyto(twin, array)
            self.tidied[number], self._scratch[number] = twin, scratch
