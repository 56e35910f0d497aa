"""Decides whether work can start at once under leases, or must go through the graph.

It never moves data, waits or evicts. Each change that it makes is sound by itself, whether or not
the work then runs, so Ctrl-C is held back only over the pool's accounts. Elsewhere, at worst a copy
is forgotten that was valid. The caller holds `monitor.lock`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from triga.backends.cpu.watchdog import watchdog
from triga.runtime.caches import keep
from triga.runtime.memory import boxes, nodes
from triga.runtime.memory.boxes import Box
from triga.runtime.memory.coherence import MOST_FRAGMENTS, SMALL_BYTES
from triga.runtime.memory.fragments import Fragment
from triga.runtime.memory.guest import Guest
from triga.runtime.memory.lease import Lease, Use
from triga.runtime.memory.nodes import Node
from triga.runtime.memory.section import Section
from triga.runtime.memory.storage import Storage, Window
from triga.runtime.memory.views import footprint
from triga.runtime.scheduler import timeline
from triga.runtime.scheduler.graph import DONE
from triga.runtime.scheduler.monitor import monitor

_MOST_USES = 256  # of one lease, which a loop over ever new slices would grow without end
_FEW_CUTS = 16

Boxes: TypeAlias = tuple[Box, ...]


class Reach:
    """The boxes of a view that some work reads and writes."""

    is_exact = True

    def __init__(self, reads: Boxes, writes: Boxes) -> None:
        self._boxes = reads, writes

    def footprint(self, section: Section) -> tuple[Boxes, Boxes]:
        """The same in the storage."""
        return footprint(section.embedding, *self._boxes)[:2]


class Whole(Reach):
    """All of a view, whatever its shape. Unless `is_exact`, any part of the view's storage."""

    def __init__(self, reads: bool, writes: bool, is_exact: bool = True) -> None:
        self._reads, self._writes, self.is_exact = reads, writes, is_exact

    def footprint(self, section: Section) -> tuple[Boxes, Boxes]:
        if not self.is_exact:
            everything = (section.storage.box,) * bool(section.storage.nbytes)
            return everything * self._reads, everything * self._writes
        everything = (boxes.whole(section.shape),)
        return footprint(section.embedding, everything * self._reads, everything * self._writes)[:2]


READ, WRITE = Whole(True, False), Whole(False, True)
READ_ANY, UPDATE_ANY = Whole(True, False, is_exact=False), Whole(True, True, is_exact=False)


def may_lease(node: Node, cap: int | None) -> bool:
    """Asked before each piece of work, with no lock. It holds back a program that is far ahead."""
    is_over = cap and node.memory.used + node.memory.pooled > cap
    if is_over or timeline.logs or nodes.lost or watchdog.is_midway:
        return False
    if not node.is_host:
        node.lane.allowance -= 1
        if node.lane.allowance < 0:
            node.lane.keep_pace()
    return True


def admit_all(
    node: Node, sections: Sequence[Section], reaches: Sequence[Reach]
) -> list[Use] | None:
    for _ in range(3):  # one view of an array may cut the fragments of another, but only once
        uses, is_new = [], False
        for number, section in enumerate(sections):
            use = section.uses.get(reach := reaches[number])
            if use is None or use.lease.node is not node:
                if (use := _admit(node, section, reach)) is None:
                    return None
                keep(section.uses, reach, use, _MOST_USES)
                is_new = True
            uses.append(use)
        if not is_new:
            return uses
    return None


def _admit(node: Node, section: Section, reach: Reach) -> Use | None:
    if isinstance(section, Guest):  # nothing else knows of it, so nothing is in the way
        return Use(Lease(node, None), section.memory) if section.node is node else None
    storage = section.storage
    if storage.maps or storage.spoilt or storage.retired:
        return None
    reads, writes = reach.footprint(section)
    if not reads and not writes:
        return Use(Lease(node, None), section.view)
    if writes and (storage.read_only or storage.is_element):
        return None
    if not writes and section.view is storage.own_view and not storage.leased_fragments.cuts:
        reads = (storage.box,)  # It has one history, so cutting it would only take time.
    lease, key = storage.lease, ((reads, writes), reach.is_exact)
    if not lease or lease.node is not node or key not in lease.admitted:
        with node.lane.lock:
            lease = _extend_lease(node, section, reads, writes, reach.is_exact)
    if not lease or not lease.window:
        return None
    return Use(lease, section.view_in(lease.window.view), *lease.admitted[key])


def _extend_lease(
    node: Node, section: Section, reads: Boxes, writes: Boxes, is_exact: bool
) -> Lease | None:
    storage = section.storage
    window = _whole_window(node, section)
    if window is None or storage.home not in (None, window):
        return None

    fragments, lease, cuts = storage.leased_fragments, storage.lease, storage.leased_fragments.cuts
    if cuts > MOST_FRAGMENTS and (not is_exact or storage.box in writes):
        return None  # visiting every fragment is slow, and a job that writes them all joins them
    read, written = fragments.cover_all(reads, writes)
    if lease and (
        lease.node is not node or fragments.cuts != cuts or len(lease.admitted) > _MOST_USES
    ):
        storage.end_lease()
    if not _is_ready(storage, window, read, written, is_exact):
        return None

    lease = storage.lease = storage.lease or _start_lease(storage, window)
    leased = {fragment for pair in lease.admitted.values() for side in pair for fragment in side}
    for fragment in (*read, *written):
        if window not in fragment.copies:
            _begin(storage, window, fragment)
        elif fragment not in leased and (gate := fragment.copies[window].gate):
            lease.gates[fragment] = gate
    for fragment in written:
        fragment.copies = {window: fragment.copies[window]}
        fragment.writer, lease.has_writes = fragment.writer or DONE, True
    lease.admitted[(reads, writes), is_exact] = read, written
    return lease


def _start_lease(storage: Storage, window: Window) -> Lease:
    node, fragments = window.node, storage.leased_fragments
    lease, window.is_leased = Lease(node, window), True
    lease.is_shared = storage.home is not None and node.backend.queued
    lease.is_clean = fragments.cuts < _FEW_CUTS and all(
        node.lane.is_behind(maker) and not maker.gate
        for fragment in fragments.cover(storage.box)
        for maker in fragment.copies.values()
    )
    return lease


def _whole_window(node: Node, section: Section) -> Window | None:
    """One that is there already, or else one that can be had for nothing."""
    storage, memory = section.storage, node.memory
    if node.is_host:
        return storage.host or (None if storage.windows else storage.on_host())
    if present := storage.windows.get(node):
        if window := present.get(storage.box):
            memory.touch(window)
        return window
    if storage.host or storage.windows or section.tile:
        return None
    with monitor:  # Ctrl-C would leave the pool's accounts wrong
        memory.collect()
        if not memory.has_spare(storage.nbytes):
            return None
        buffer, fence = memory.take(storage.nbytes, memory.capacity)
        window = Window.packed(storage, node, storage.box, buffer)
        window.fence = fence
        storage.windows[node] = {storage.box: window}
        memory.add(window)
    return window


def _is_ready(
    storage: Storage, window: Window, read: list[Fragment], written: list[Fragment], is_exact: bool
) -> bool:
    lane = window.node.lane
    earlier = list(window.fence)
    for fragment in (*read, *written):
        if maker := fragment.copies.get(window):
            if not lane.is_behind(maker):
                return False
        elif fragment.writer or (_needs_filling(storage, window) and storage.nbytes > SMALL_BYTES):
            return False
    for fragment in written:
        if not is_exact and len(fragment.copies) > 1:  # copies would be lost that stay valid
            return False
        earlier += *fragment.readers, *fragment.copies.values()
    return all([future.done or lane.is_behind(future) for future in earlier])  # noqa: C419


def _needs_filling(storage: Storage, window: Window) -> bool:
    return storage.first is not None and window is not storage.blank


def _begin(storage: Storage, window: Window, fragment: Fragment) -> None:
    """Give a fragment that was never written its first value."""
    lane, maker = window.node.lane, DONE
    if storage.first is not None and _needs_filling(storage, window):
        maker = lane.marker()
        lane.stream.fill(window.part(fragment.box), storage.first)
    fragment.copies[window] = maker
