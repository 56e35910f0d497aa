"""The state of one array: the windows that hold parts of it, and how a job uses it."""

from __future__ import annotations

import copy
import functools
import operator
import weakref
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from triga.backends.base import NO_BUFFER, DeviceBuffer, MemoryView, packed_strides, packed_view
from triga.backends.host import hostmem
from triga.runtime.memory import boxes, nodes, views
from triga.runtime.memory.boxes import Box
from triga.runtime.memory.fragments import Fragments
from triga.runtime.memory.lease import Lease, Use
from triga.runtime.memory.views import Embedding, footprint
from triga.runtime.scheduler.graph import DONE, Future
from triga.runtime.scheduler.monitor import monitor

if TYPE_CHECKING:
    from triga.runtime.memory.nodes import Node

# "w" writes every element. "kw" reads none either, but keeps those that it does not write.
Mode: TypeAlias = Literal["r", "w", "kw", "rw"]

AN_ELEMENT = (
    "an element such as `a[i]`, which is a read-only copy of its value, as in NumPy. "
    "Use the view `a[i, ...]`, or assign with `a[i] = x`"
)
_LARGEST_REUSED = 4 << 20  # bytes. Work on more takes longer than finding memory for it
_ORPHANS_TRIED = 8


class Window:
    """Room for one box of an array, in one memory. The fragments say which parts are valid."""

    is_slab = False  # it was made for a piece of a split launch
    is_lent = False  # to code that may have kept it: by DLPack, or on the host to any job
    is_leased = False  # so its `users` lack the latest

    def __init__(self, storage: Storage, node: Node, box: Box, view: MemoryView) -> None:
        self.storage = weakref.ref(storage)  # or a device's cache would keep dead arrays alive
        self.node = node
        self.box = box
        self.view = view  # of the whole array, so most of it may lie outside the buffer
        self.fence: list[Future] = []  # futures that must end before anything touches this memory
        self.users: list[Future] = []  # futures that must end before it is given to anything else

    @classmethod
    def packed(cls, storage: Storage, node: Node, box: Box, buffer: DeviceBuffer) -> Window:
        strides = packed_strides(boxes.extent(box), storage.view.dtype.itemsize)
        offset = -sum(start * stride for (start, _), stride in zip(box, strides, strict=True))
        return cls(
            storage,
            node,
            box,
            MemoryView(buffer, offset, storage.view.shape, strides, storage.dtype),
        )

    def part(self, box: Box) -> MemoryView:
        view = self.view
        offset = view.offset + sum(map(operator.mul, (start for start, _ in box), view.strides))
        return MemoryView(view.buffer, offset, boxes.extent(box), view.strides, view.dtype)


class Storage:
    """The elements behind an array and all its views."""

    lease: Lease | None = None
    host: Window | None = None
    blank: Window | None = None  # a window that was allocated holding the first value already
    foreign: Window | None = None  # memory that someone else allocated
    cut_axis: int | None = None  # along which a split launch cut it, if not the natural one
    # These spare each new tile a search of all the other tiles' windows.
    largest_window = 0  # in elements, of all that jobs have been given
    has_slabs = False  # whether any was for a piece of a split launch
    read_only = False
    is_element = False  # it is the copy that `a[i]` gives, so a write to it would be lost
    retired = False  # it was borrowed, and has been given back

    # While shared through DLPack, this is the only valid copy between one job and the next.
    home: Window | None = None
    sharers: Any = ()

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], first: bytes | None) -> None:
        self.windows: dict[Node, dict[Box, Window]] = {}  # on devices
        self.view, self.own_view, self.nbytes, self.box = _outline(shape, dtype)
        self.dtype = dtype
        self.first = first  # the bytes of every element at the start; None if they are arbitrary
        self.uses: dict[object, Use] = {}  # of its own view
        self.maps: list[Operand] = []  # the open `Array.map`s
        self.spoilt: list[Box] = []  # by a task that wrote to an `In`, and not yet marked as failed

    def __del__(self) -> None:
        # This runs at any moment, on any thread, so the freeing is left to the next job.
        # Another thread may be evicting from it meanwhile, hence the copy.
        lease = self.lease
        owned: list[Window] = []
        for some in self.windows.values():
            owned += some.values()
        window: Any = lease and lease.node and lease.is_clean and lease.window
        is_alone = window and len(owned) + bool(self.host) == 1 and window is not self.foreign
        if is_alone and self.nbytes <= _LARGEST_REUSED and not window.is_lent:
            estate = self.own_view, lease, self.leased_fragments, self.uses
            window.node.memory.orphans.append((window, estate))
            return
        for window in owned:
            if window is not self.foreign:
                window.node.memory.orphans.append((window, None))

    def inherit(self, node: Node) -> None:
        """Take over the window and the lease of a like array that has died. Its values stay.

        To the device this is the same array again, so a loop that makes temporaries pays for
        neither memory nor admission. The caller holds `monitor.lock`.
        """
        orphans = node.memory.orphans
        for _ in range(min(len(orphans), _ORPHANS_TRIED)):
            window, estate = orphan = orphans.pop()  # arrays may die, and join them, at any moment
            # One that has been evicted since is no longer leased, and its memory is another's.
            if estate and estate[0] is self.own_view and window.is_leased:
                _, self.lease, self.leased_fragments, self.uses = estate
                estate[1].gates.clear()
                window.storage = weakref.ref(self)
                if node.is_host:
                    self.host = window
                else:
                    self.windows[node] = {self.box: window}
                return
            orphans.appendleft(orphan)

    @functools.cached_property
    def leased_fragments(self) -> Fragments:
        """They may lack what a lease has done."""
        return Fragments(self.box)

    @property
    def fragments(self) -> Fragments:
        """Whoever asks is about to schedule work, so they are first brought up to date."""
        if self.lease:
            self.end_lease()
        return self.leased_fragments

    def end_lease(self) -> None:
        with monitor:
            lease, self.lease = self.lease, None
            if lease:
                lease.end(self.leased_fragments)

    @property
    def is_restricted(self) -> bool:
        return bool(self.maps or self.spoilt) or self.read_only or self.retired

    @property
    def is_shared_on_gpu(self) -> bool:
        return bool(self.sharers and self.home and not self.home.node.is_host)

    @functools.cached_property
    def notional(self) -> DeviceBuffer:
        """Stands for the array's memory, wherever that may be."""
        return DeviceBuffer(0, self.nbytes, memory=id(self))

    @functools.cached_property
    def embedding(self) -> Embedding:
        return views.embed(self.view, self.view)

    def on_host(self) -> Window:
        if self.host is None:
            zeroed = self.first is not None and not any(self.first)
            buffer = hostmem.allocate(self.view.nbytes, zeroed)
            self.host = Window.packed(self, nodes.host(), self.box, buffer)
            self.blank = self.host if zeroed else None
        return self.host

    def adopt(self, node: Node, view: MemoryView) -> Window:
        """Take existing memory as the window that holds the array's contents."""
        window = self.foreign = Window(self, node, self.box, view)
        if node.is_host:
            self.host = window
        else:
            self.windows[node] = {self.box: window}
        self.declare_written(window)
        return window

    def declare_written(self, window: Window, future: Future = DONE) -> None:
        fragment = self.fragments.reset()
        fragment.copies[window] = fragment.writer = future

    def users(self) -> list[Future]:
        """The futures that must end before nothing reads or writes any copy."""
        fragments = self.fragments.cover(self.box) if self.view.nbytes else []
        return [
            future
            for fragment in fragments
            for future in (*fragment.readers, *fragment.copies.values())
        ]


class Operand:
    """The boxes of a storage that a job reads and writes through one view."""

    _last: tuple[Window | None, MemoryView]  # the window that it was last in, and its view there
    may_skip = False  # the job need not write every element, so the old ones must be in place

    def __init__(
        self,
        storage: Storage,
        embedding: Embedding,
        reads: tuple[Box, ...],
        writes: tuple[Box, ...],
        tile: tuple[int, ...] | None = None,
        wants_whole: bool = False,
    ) -> None:
        self.storage = storage
        self.embedding = embedding
        self.tile = tile
        self.wants_whole = wants_whole
        self.reads, self.writes, self.keeps, self.needs = footprint(embedding, reads, writes)
        self._last = None, embedding.view

    def view_in(self, window: Window | None) -> MemoryView:
        """An operand that touches nothing has no window, and its view has no buffer."""
        if window is not self._last[0] and window is not None:
            self._last = window, self.embedding.within(window.view)
        return self._last[1]

    def read_back(self) -> Operand:
        """An operand that reads what this one writes."""
        return self.with_boxes(self.writes, ())

    def with_boxes(self, reads: tuple[Box, ...], writes: tuple[Box, ...]) -> Operand:
        """The same view and window, with only some of its boxes."""
        result = copy.copy(self)
        result.reads, result.keeps, result.writes = reads, reads, writes
        return result

    def holder(self) -> Node:
        """Where the first element that it reads is, or is being written; the host by preference."""
        storage = self.storage
        if storage.home is not None:
            return storage.home.node
        fragment = storage.fragments.cover(self.reads[0])[0]
        is_on_host = fragment.writer is None or storage.host in fragment.copies
        return nodes.host() if is_on_host else next(iter(fragment.copies)).node

    def peek(self) -> bytes | None:
        """What it reads, if that is ready on the host and nothing else has a say in the array."""
        storage, host = self.storage, self.storage.host
        if host is None or storage.home is not None or storage.is_restricted:
            return None
        makers = [r.copies.get(host) for box in self.reads for r in storage.fragments.cover(box)]
        is_ready = all(maker and maker.done and not maker.failure for maker in makers)
        return self.view_in(host).numpy().tobytes() if is_ready else None

    def is_away(self) -> bool:
        """Whether the host lacks some of what it writes, in an array that is not shared."""
        storage = self.storage
        fragments = [fragment for box in self.writes for fragment in storage.fragments.cover(box)]
        return not storage.home and any(
            r.writer and storage.host not in r.copies for r in fragments
        )

    def conflicts_with(self, other: Operand) -> bool:
        return any(
            boxes.overlap(written, touched)
            for one, two in ((self, other), (other, self))
            for written in one.writes
            for touched in two.reads + two.writes
        )


@functools.lru_cache(1024)
def _outline(
    shape: tuple[int, ...], dtype: np.dtype[Any]
) -> tuple[MemoryView, MemoryView, int, Box]:
    """A storage has at least one axis, so its view may differ from its array's own."""
    stored, own = (packed_view(NO_BUFFER, lengths, dtype) for lengths in (shape or (1,), shape))
    return stored, own, own.nbytes, boxes.whole(stored.shape)


def storage_over(node: Node, memory: MemoryView) -> tuple[Storage, MemoryView]:
    """A storage whose contents are in existing memory, and the view of it that `memory` is."""
    # It takes the axes in the order that they have there, and a broadcast one just once.
    axes = range(len(memory.shape))
    order = sorted(axes, key=lambda axis: -abs(memory.strides[axis]))
    once = tuple(slice(None) if stride else slice(1) for stride in memory.strides)
    stored = views.transpose(views.select(memory, once), order)
    stored = stored if order else views.select(stored, None)  # a storage has at least one axis
    storage = Storage(stored.shape, memory.dtype, None)
    storage.adopt(node, stored)
    strides = [storage.view.strides[order.index(a)] if memory.strides[a] else 0 for a in axes]
    return storage, MemoryView(NO_BUFFER, 0, memory.shape, tuple(strides), memory.dtype)


Placed: TypeAlias = dict[Operand, Window]
