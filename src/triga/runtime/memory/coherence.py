"""Which copies of a fragment are valid, and the transfers that make more of them.

A read makes the reader's window valid, by a copy from the nearest one that is. A write waits for
the fragment's readers and leaves only the writer's window valid. Every valid copy comes with the
future that makes it so, and that is all the history there is: a failed future stays there, and
fails whatever reads the fragment, until a write replaces it.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from triga.backends.base import Backend, MemoryView, Stream
from triga.runtime.memory import boxes, nodes
from triga.runtime.memory.boxes import Box
from triga.runtime.memory.fragments import Fragment
from triga.runtime.memory.storage import Storage, Window
from triga.runtime.scheduler import graph, timeline
from triga.runtime.scheduler.graph import DONE, Action, Future, remember

SMALL_BYTES = 1 << 20  # a copy that is over before another thread could be woken to do it
MOST_FRAGMENTS = 64  # a write of everything heals an array that is in more fragments than this


class _Traffic:
    nbytes = 0  # of all the copies from one memory to another so far


traffic = _Traffic()


class Copy(Action):
    """A copy that a device's own stream can do."""

    def __init__(self, target: MemoryView, source: MemoryView) -> None:
        self.target, self.source = target, source

    def run(self, stream: Stream, gate: object) -> None:
        stream.copy(self.target, self.source)


class Fill(Action):
    def __init__(self, target: MemoryView, element: bytes) -> None:
        self.target, self.element = target, element

    def run(self, stream: Stream, gate: object) -> None:
        stream.fill(self.target, self.element)


class _BlankIfLost(Action):
    def __init__(self, target: MemoryView, maker: Future) -> None:
        self.target, self.maker = target, maker

    def run(self, stream: Stream, gate: object) -> None:
        if self.maker.failure:
            dtype = self.target.dtype
            blank = np.array(np.nan if dtype.kind in "fc" else -1).astype(dtype)
            stream.fill(self.target, blank.tobytes())


class Transfer(Action):
    """A copy between the host and a device."""

    def __init__(
        self, backend: Backend, target: MemoryView, source: MemoryView, inward: bool
    ) -> None:
        self.backend, self.target, self.source, self.inward = backend, target, source, inward

    def run(self, stream: Any, gate: object) -> None:
        if self.inward:
            self.backend.upload(self.target, self.source.numpy())
        else:
            self.backend.download(self.target.numpy(), self.source)


def fetch(
    storage: Storage, window: Window, box: Box, makers: set[Future], hurry: bool = False
) -> None:
    """Make a window valid in a box, and add the futures that a reader must follow to `makers`.

    With `hurry`, the caller is about to wait, and may as well do small transfers itself.
    """
    stale = []
    for fragment in storage.fragments.cover(box):
        maker = fragment.copies.get(window)
        if maker is None or (maker.failure and maker.done and _can_retry(fragment)):
            stale.append(fragment)
        elif maker.failure or not maker.done:
            makers.add(maker)
    if stale:
        makers.update(refresh(storage, window, stale, hurry))


def preserve(storage: Storage, window: Window, box: Box, hurry: bool) -> None:
    """Put the old contents in place for a write that may skip some elements.

    They are no input to it, since a write replaces a failure. Those that turn out to be lost
    become NaN or -1, or whatever the window held before would pass for a result.
    """
    fetch(storage, window, box, set(), hurry)
    for part, maker in [(r.box, r.copies[window]) for r in storage.fragments.cover(box)]:
        if maker.failure or not maker.issued:
            future = Future(_BlankIfLost(window.part(part), maker), window.node.lane)
            earlier = {*window.fence}
            record_write(storage, window, part, future, earlier)
            _use(window, future)
            graph.add(future, set(), earlier, window.node.is_inline)


def record_spoilt(storage: Storage, box: Box) -> None:
    """Make a box fail whatever reads it. The task that spoilt it has an error of its own."""
    host, earlier = storage.on_host(), set[Future]()
    future = Future(graph.NOTHING, host.node.lane)
    future.failure = graph.quiet_failure("a task wrote to this array through a tg.In: overwrite it")
    record_write(storage, host, box, future, earlier)
    graph.add(future, set(), earlier, inline=True)


def record_read(storage: Storage, box: Box, future: Future) -> None:
    for fragment in storage.fragments.cover(box):
        remember(fragment.readers, future)


def record_write(
    storage: Storage, window: Window, box: Box, future: Future, hazards: set[Future]
) -> None:
    """Make a future the writer of a box, and add the futures that it must follow to `hazards`."""
    fragments = storage.fragments.cover(box)
    for fragment in fragments:
        hazards.update(fragment.readers, fragment.copies.values())
        fragment.readers.clear()
        fragment.copies.clear()
        fragment.copies[window] = fragment.writer = future
    if len(fragments) > MOST_FRAGMENTS and box == storage.box:
        storage.declare_written(window, future)


def abandon(storage: Storage, window: Window) -> None:
    """Stop counting on a window, after sending to the host whatever only it holds."""
    dirty = [
        fragment
        for fragment in storage.fragments.cover(window.box)
        if window in fragment.copies and fragment.writer and not _has_spare(fragment, window)
    ]
    if dirty:
        refresh(storage, storage.on_host(), dirty)
    for fragment in storage.fragments.cover(window.box):
        fragment.copies.pop(window, None)


def _has_spare(fragment: Fragment, window: Window) -> bool:
    return any(
        other is not window and not future.failure for other, future in fragment.copies.items()
    )


def _can_retry(fragment: Fragment) -> bool:
    """Whether it was only a copy that failed, while the data is still good somewhere."""
    return fragment.writer is None or any(not future.failure for future in fragment.copies.values())


def refresh(
    storage: Storage, window: Window, stale: Iterable[Fragment], hurry: bool = False
) -> list[Future]:
    """Copy fragments into a window, in as few transfers as their histories allow."""
    batches: dict[tuple[Window | None, Future], list[Box]] = {}
    for fragment in stale:
        source, maker = _nearest(fragment, window) if fragment.writer else (None, DONE)
        # Good data must not share a transfer with data that may turn out to be lost.
        maker = DONE if maker.done and not maker.failure else maker
        batches.setdefault((source, maker), []).append(fragment.box)

    futures = []
    for (source, maker), batch in batches.items():
        for box in boxes.join(batch):
            if source is None:
                futures.append(_begin(storage, window, box))
            elif source is window:  # it holds a failure, and so does every other copy
                futures.append(maker)
            elif _distance(source, window) == _THROUGH_HOST:
                futures += _relay(storage, window, box, hurry)
            else:
                futures.append(_copy(storage, window, source, box, maker, hurry))
    return futures


_SAME_DEVICE, _PEER, _BUS, _THROUGH_HOST = range(4)


def _distance(source: Window, target: Window) -> int:
    if source.node is target.node:
        return _SAME_DEVICE
    if source.node.is_host or target.node.is_host:
        return _BUS
    return _PEER if target.node.backend.reaches(source.node.backend) else _THROUGH_HOST


def _nearest(fragment: Fragment, target: Window) -> tuple[Window, Future]:
    def cost(copy: tuple[Window, Future]) -> tuple[bool, int]:
        # A failure that is still pending will be met again; it is no reason to look elsewhere.
        return copy[1].done and copy[1].failure is not None, _distance(copy[0], target)

    return min(fragment.copies.items(), key=cost)


def _relay(storage: Storage, window: Window, box: Box, hurry: bool) -> list[Future]:
    host = storage.on_host()
    fetch(storage, host, box, set(), hurry)
    parts = [(fragment.box, fragment.copies[host]) for fragment in storage.fragments.cover(box)]
    return [_copy(storage, window, host, part, maker, hurry) for part, maker in parts]


def _begin(storage: Storage, window: Window, box: Box) -> Future:
    """Give a box that was never written its first value, which needs no transfer."""
    if storage.first is None or window is storage.blank:
        for fragment in storage.fragments.cover(box):
            fragment.copies[window] = DONE
        return DONE
    future = Future(Fill(window.part(box), storage.first), window.node.lane)
    for fragment in storage.fragments.cover(box):
        fragment.copies[window] = future
    _use(window, future)
    graph.add(future, set(), set(window.fence), window.node.is_inline)
    return future


def _copy(
    storage: Storage, window: Window, source: Window, box: Box, maker: Future, hurry: bool
) -> Future:
    to, from_ = window.node, source.node
    nodes.check_usable(from_.kind)
    views = window.part(box), source.part(box)
    if from_.is_host or to.is_host:
        device, lane = (to, to.inward) if from_.is_host else (from_, from_.outward)
        future = Future(Transfer(device.backend, *views, inward=from_.is_host), lane)
        inline = hurry and device.is_inline and views[0].nbytes <= SMALL_BYTES
    else:
        future, inline = Future(Copy(*views), to.lane), to.is_inline
    if to is not from_:
        traffic.nbytes += views[0].nbytes
        if timeline.logs:
            future.entry = timeline.note(timeline.Entry("copy", to, from_, views[0].nbytes))

    for fragment in storage.fragments.cover(box):
        fragment.copies[window] = future
        remember(fragment.readers, future)
    _use(window, future)
    _use(source, future)
    graph.add(future, {maker}, {*window.fence, *source.fence}, inline)
    return future


def _use(window: Window, future: Future) -> None:
    if not window.node.is_host:
        remember(window.users, future)
