"""Catches a task on CUDA or OpenCL that writes to an `In`.

Triga's kernels refuse to write to a read-only array. CuPy, PyTorch and anything that is
given a pointer do not. So an `In` is copied before such code can reach it, and compared when the
body ends. If it has changed it is put back as it was, and the task fails.

This assumes that nothing else changes the array meanwhile. The graph keeps other writers away,
which leaves the task's own outputs: an `In` that shares memory with one of them is not judged.
"""

from __future__ import annotations

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from triga.backends.base import (
    DeviceBuffer,
    HostArray,
    MemoryView,
    OutOfMemoryError,
    QueuedStream,
    in_whole_words,
    packed_view,
)
from triga.backends.host import hostmem
from triga.runtime.memory.nodes import Node

_LARGEST_KEPT = 64 << 20  # on a device, where a larger copy's memory is given back after each task
_FLAG_BYTES = 4
_TO_CHECK = (
    "to check that a task leaves a tg.In alone: pass smaller tiles, or use @tg.task(checked=False)"
)
_DEFAULT_STREAMS = 0, 1  # CUDA itself keeps a task's stream in order with this, under either name

# By stream and size. A stream's work is in order, so its next task can use them at once.
_spare: defaultdict[tuple[QueuedStream, int], list[DeviceBuffer]] = defaultdict(list)


def _is_explained(number: int, values: Sequence[Any], modes: Sequence[str | None]) -> bool:
    """Whether an input shares memory with an output, so that it may rightly change."""
    outputs = (value for value, mode in zip(values, modes, strict=True) if mode and mode != "r")
    return any(_overlap(values[number], output) for output in outputs)


def _overlap(one: MemoryView, two: MemoryView) -> bool:
    if not one.buffer.address and one.buffer is not two.buffer:  # OpenCL has no addresses
        return False
    return hostmem.overlap(_outline(one), _outline(two))


def _outline(view: MemoryView) -> HostArray:
    """An array with the layout of a view on a device. Its elements must never be read."""
    shifted = view._replace(offset=view.offset + hostmem.ALIGNMENT)  # NumPy takes 0 for "none"
    return np.asarray(hostmem.Described(shifted, None))


class Visit:
    """One run of a task's body on a device, and what it has handed to other libraries.

    An `In` costs nothing until the body takes its pointer or exports it. The copy and the
    comparison are then put on the task's stream, and the verdict is read when the task has ended.
    """

    def __init__(
        self,
        node: Node,
        stream: QueuedStream,
        views: Sequence[Any],
        modes: Sequence[str | None],
        checked: bool,
    ) -> None:
        self.node, self.stream = node, stream
        self._views, self._modes, self._checked = views, modes, checked
        self._copies: dict[int, MemoryView | None] = {}  # by argument; None if there is no need
        self._flags: dict[int, DeviceBuffer] = {}
        self._has_strayed = False  # onto a stream that the task's own does not follow

    def watch(self, number: int) -> None:
        if not self._checked or number in self._copies:
            return
        view, copy = self._views[number], None
        if view.nbytes and not _is_explained(number, self._views, self._modes):
            copy = packed_view(self._take(view.nbytes), view.shape, view.dtype)
            self.stream.copy(copy, view)
        self._copies[number] = copy

    def lend_to(self, streams: Sequence[int]) -> None:
        """Another library is about to use an argument on these streams."""
        others = [s for s in streams if s not in _DEFAULT_STREAMS and s != self.stream.handle]
        self.stream.lead(others)
        self._has_strayed |= bool(others)

    @contextlib.contextmanager
    def scratch(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Iterator[MemoryView]:
        """Memory for the work that is put on the stream meanwhile."""
        nbytes = in_whole_words(max(math.prod(shape), 1) * dtype.itemsize)
        buffer = self._take(nbytes, "for a kernel's temporary array: pass smaller tiles")
        try:
            yield packed_view(buffer, shape, dtype)
        finally:
            self._give_back(buffer)

    def download(self, view: MemoryView) -> HostArray:
        """What a view holds once the body's work so far is done."""
        content = np.empty(view.shape, view.dtype)
        self._gather()
        self.stream.record().wait()
        if content.size:
            self.node.backend.download(content, view)
        return content

    def end(self) -> None:
        self._checked = False
        self._gather()
        for number, copy in self._copies.items():
            if copy is not None:
                flag = self._flags[number] = self._take(_FLAG_BYTES)
                self.stream.clear(flag)
                self.stream.move(self._views[number], copy, flag)
                self._give_back(copy.buffer)

    def changed_inputs(self) -> list[int]:
        """To be asked once, when the task's work is done."""
        backend: Any = self.node.backend
        changed = [
            number for number, flag in self._flags.items() if any(backend.peek(flag.as_bytes()))
        ]
        for flag in self._flags.values():
            self._give_back(flag)
        return changed

    def _gather(self) -> None:
        # The other stream may have been destroyed by now, so no event can be recorded on it.
        if self._has_strayed:
            self.stream.wait_for_device()

    def _take(self, nbytes: int, purpose: str = _TO_CHECK) -> DeviceBuffer:
        if nbytes <= _LARGEST_KEPT:
            nbytes = 1 << (nbytes - 1).bit_length()
            if spare := _spare[self.stream, nbytes]:
                return spare.pop()
        try:
            return self.node.backend.allocate(nbytes)
        except MemoryError:
            raise OutOfMemoryError(
                f"{self.node.name} has no room for {nbytes:,} bytes, {purpose}"
            ) from None

    def _give_back(self, buffer: DeviceBuffer) -> None:
        if buffer.nbytes <= _LARGEST_KEPT:
            _spare[self.stream, buffer.nbytes].append(buffer)
        else:
            self.stream.record().wait()
            self.node.backend.free(buffer)
