"""Which copies of a region are valid, and the transfers that make more of them.

A read makes the reader's window valid, by a copy from the nearest one that is. A write waits for
the region's readers and leaves only the writer's window valid. Every valid copy comes with the op
that makes it so, and that is all the history there is: a failed op stays there, and fails whatever
reads the region, until a write replaces it.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from triga.backends.base import Backend, Stream, View
from triga.runtime.memory import boxes, nodes
from triga.runtime.memory.boxes import Box
from triga.runtime.memory.regions import Region
from triga.runtime.memory.storage import Storage, Window
from triga.runtime.scheduler import graph, timeline
from triga.runtime.scheduler.graph import DONE, Action, Op, remember

SMALL_BYTES = 1 << 20  # a copy that is over before another thread could be woken to do it
FRAGMENTS = 64  # a write of everything heals an array that is in more regions than this


class _Traffic:
    nbytes = 0  # of all the copies from one memory to another so far


traffic = _Traffic()


class Copy(Action):
    """A copy that a device's own stream can do."""

    def __init__(self, target: View, source: View) -> None:
        self.target, self.source = target, source

    def run(self, stream: Stream, gate: object) -> None:
        stream.copy(self.target, self.source)


class Fill(Action):
    def __init__(self, target: View, element: bytes) -> None:
        self.target, self.element = target, element

    def run(self, stream: Stream, gate: object) -> None:
        stream.fill(self.target, self.element)


class _BlankIfLost(Action):
    def __init__(self, target: View, maker: Op) -> None:
        self.target, self.maker = target, maker

    def run(self, stream: Stream, gate: object) -> None:
        if self.maker.failure:
            dtype = self.target.dtype
            blank = np.array(np.nan if dtype.kind in "fc" else -1).astype(dtype)
            stream.fill(self.target, blank.tobytes())


class Transfer(Action):
    """A copy between the host and a device."""

    def __init__(self, backend: Backend, target: View, source: View, inward: bool) -> None:
        self.backend, self.target, self.source, self.inward = backend, target, source, inward

    def run(self, stream: Any, gate: object) -> None:
        if self.inward:
            self.backend.upload(self.target, self.source.numpy())
        else:
            self.backend.download(self.target.numpy(), self.source)


def fetch(storage: Storage, window: Window, box: Box, makers: set[Op], hurry: bool = False) -> None:
    """Make a window valid in a box, and add the ops that a reader must follow to `makers`.

    With `hurry`, the caller is about to wait, and may as well do small transfers itself.
    """
    stale = []
    for region in storage.regions.cover(box):
        maker = region.copies.get(window)
        if maker is None or (maker.failure and maker.done and _can_retry(region)):
            stale.append(region)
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
    for part, maker in [(r.box, r.copies[window]) for r in storage.regions.cover(box)]:
        if maker.failure or not maker.issued:
            op = Op(_BlankIfLost(window.part(part), maker), window.node.lane)
            earlier = {*window.fence}
            record_write(storage, window, part, op, earlier)
            _use(window, op)
            graph.add(op, set(), earlier, window.node.is_inline)


def record_spoilt(storage: Storage, box: Box) -> None:
    """Make a box fail whatever reads it. The task that spoilt it has an error of its own."""
    host, earlier = storage.on_host(), set[Op]()
    op = Op(graph.NOTHING, host.node.lane)
    op.failure = graph.quiet_failure("a task wrote to this array through a tg.In: overwrite it")
    record_write(storage, host, box, op, earlier)
    graph.add(op, set(), earlier, inline=True)


def record_read(storage: Storage, box: Box, op: Op) -> None:
    for region in storage.regions.cover(box):
        remember(region.readers, op)


def record_write(storage: Storage, window: Window, box: Box, op: Op, hazards: set[Op]) -> None:
    """Make an op the writer of a box, and add the ops that it must follow to `hazards`."""
    regions = storage.regions.cover(box)
    for region in regions:
        hazards.update(region.readers, region.copies.values())
        region.readers.clear()
        region.copies.clear()
        region.copies[window] = region.writer = op
    if len(regions) > FRAGMENTS and box == storage.box:
        storage.declare_written(window, op)


def abandon(storage: Storage, window: Window) -> None:
    """Stop counting on a window, after sending to the host whatever only it holds."""
    dirty = [
        region
        for region in storage.regions.cover(window.box)
        if window in region.copies and region.writer and not _has_spare(region, window)
    ]
    if dirty:
        refresh(storage, storage.on_host(), dirty)
    for region in storage.regions.cover(window.box):
        region.copies.pop(window, None)


def _has_spare(region: Region, window: Window) -> bool:
    return any(other is not window and not op.failure for other, op in region.copies.items())


def _can_retry(region: Region) -> bool:
    """Whether it was only a copy that failed, while the data is still good somewhere."""
    return region.writer is None or any(not op.failure for op in region.copies.values())


def refresh(
    storage: Storage, window: Window, stale: Iterable[Region], hurry: bool = False
) -> list[Op]:
    """Copy regions into a window, in as few transfers as their histories allow."""
    batches: dict[tuple[Window | None, Op], list[Box]] = {}
    for region in stale:
        source, maker = _nearest(region, window) if region.writer else (None, DONE)
        # Good data must not share a transfer with data that may turn out to be lost.
        maker = DONE if maker.done and not maker.failure else maker
        batches.setdefault((source, maker), []).append(region.box)

    ops = []
    for (source, maker), batch in batches.items():
        for box in boxes.join(batch):
            if source is None:
                ops.append(_begin(storage, window, box))
            elif source is window:  # it holds a failure, and so does every other copy
                ops.append(maker)
            elif _distance(source, window) == _THROUGH_HOST:
                ops += _relay(storage, window, box, hurry)
            else:
                ops.append(_copy(storage, window, source, box, maker, hurry))
    return ops


_SAME_DEVICE, _PEER, _BUS, _THROUGH_HOST = range(4)


def _distance(source: Window, target: Window) -> int:
    if source.node is target.node:
        return _SAME_DEVICE
    if source.node.is_host or target.node.is_host:
        return _BUS
    return _PEER if target.node.backend.reaches(source.node.backend) else _THROUGH_HOST


def _nearest(region: Region, target: Window) -> tuple[Window, Op]:
    def cost(copy: tuple[Window, Op]) -> tuple[bool, int]:
        # A failure that is still pending will be met again; it is no reason to look elsewhere.
        return copy[1].done and copy[1].failure is not None, _distance(copy[0], target)

    return min(region.copies.items(), key=cost)


def _relay(storage: Storage, window: Window, box: Box, hurry: bool) -> list[Op]:
    host = storage.on_host()
    fetch(storage, host, box, set(), hurry)
    parts = [(region.box, region.copies[host]) for region in storage.regions.cover(box)]
    return [_copy(storage, window, host, part, maker, hurry) for part, maker in parts]


def _begin(storage: Storage, window: Window, box: Box) -> Op:
    """Give a box that was never written its first value, which needs no transfer."""
    if storage.first is None or window is storage.blank:
        for region in storage.regions.cover(box):
            region.copies[window] = DONE
        return DONE
    op = Op(Fill(window.part(box), storage.first), window.node.lane)
    for region in storage.regions.cover(box):
        region.copies[window] = op
    _use(window, op)
    graph.add(op, set(), set(window.fence), window.node.is_inline)
    return op


def _copy(storage: Storage, window: Window, source: Window, box: Box, maker: Op, hurry: bool) -> Op:
    to, from_ = window.node, source.node
    nodes.check_usable(from_.kind)
    views = window.part(box), source.part(box)
    if from_.is_host or to.is_host:
        device, lane = (to, to.inward) if from_.is_host else (from_, from_.outward)
        op = Op(Transfer(device.backend, *views, inward=from_.is_host), lane)
        inline = hurry and device.is_inline and views[0].nbytes <= SMALL_BYTES
    else:
        op, inline = Op(Copy(*views), to.lane), to.is_inline
    if to is not from_:
        traffic.nbytes += views[0].nbytes
        if timeline.logs:
            op.entry = timeline.note(timeline.Entry("copy", to, from_, views[0].nbytes))

    for region in storage.regions.cover(box):
        region.copies[window] = op
        remember(region.readers, op)
    _use(window, op)
    _use(source, op)
    graph.add(op, {maker}, {*window.fence, *source.fence}, inline)
    return op


def _use(window: Window, op: Op) -> None:
    if not window.node.is_host:
        remember(window.users, op)
