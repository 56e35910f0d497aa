"""An array that one device may work on at once, with no future in the graph for each launch.

Suppose that the fragments which a launch touches are valid in a window, that this is the only copy
of those that it writes, and that all earlier work on them is done or is ahead on the device's
stream. Then making the launch changes none of that. So it can be checked once, as a `Use`, and
holds for any number of launches. `admission.py` does the checking.

All other work on an array starts by asking for its fragments. That ends the lease, and writes into
them one marker that stands for all the launches. Only failures need more: `gates` follows, fragment
by fragment, the launches that may turn out to have failed.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from triga.runtime.memory.fragments import Fragment, Fragments
from triga.runtime.scheduler.graph import DONE, Gate, remember

if TYPE_CHECKING:
    from triga.backends.base import HostArray, MemoryView
    from triga.runtime.memory.nodes import Node
    from triga.runtime.memory.storage import Window


class Use:
    """Some fragments of a leased array, seen through one view."""

    def __init__(
        self,
        lease: Lease,
        view: MemoryView,
        reads: Sequence[Fragment] = (),
        writes: Sequence[Fragment] = (),
    ) -> None:
        self.lease, self.memory, self.placement = lease, view, view.placement().pack()
        self.reads, self.writes = reads, writes

    @functools.cached_property
    def host(self) -> HostArray:
        return self.memory.numpy()


class Lease:
    """Its uses hold while it has a `node`. One with no `window` is for work that needs none."""

    def __init__(self, node: Node, window: Window | None) -> None:
        self.node: Node | None = node
        self.window = window
        self.admitted: dict[object, tuple[list[Fragment], list[Fragment]]] = {}  # read, and written
        self.gates: dict[Fragment, Gate] = {}
        self.is_clean = False  # no part of the array has failed, or may have, but for its `gates`
        self.has_writes = False
        self.is_shared = False  # with another library, whose streams must be kept in order

    def revoke(self) -> None:
        """Have every use checked again. This needs no lock."""
        self.node = None

    def end(self, fragments: Fragments) -> None:
        self.revoke()
        window = self.window
        assert window is not None
        window.is_leased, lane = False, window.node.lane
        if (marker := lane.marker()) is DONE:
            return

        def parts(side: int) -> list[Fragment]:
            """A fragment may have been cut since a use was given it."""
            boxes = {fragment.box for pair in self.admitted.values() for fragment in pair[side]}
            return [part for box in boxes for part in fragments.cover(box)]

        remember(window.users, marker)
        for fragment in parts(0):
            remember(fragment.readers, marker)
        for fragment in parts(1):
            fragment.readers.clear()
            fragment.copies, fragment.writer = {window: marker}, marker
        for old, gate in self.gates.items():
            for fragment in fragments.cover(old.box):
                if fragment.writer is marker:
                    fragment.copies[window] = fragment.writer = lane.marker(gate)


def note_done(uses: Sequence[Use], node: Node) -> None:
    """Work has just been queued under these uses, so their windows are the last to be evicted."""
    windows = node.memory.windows
    for use in uses:
        lease, window = use.lease, use.lease.window
        if window and window in windows:
            windows.move_to_end(window)
        # A signal handler used the array in the middle of the work, and so ended the lease before
        # that was counted. Any copy that the handler made may lack the work's writes.
        if not lease.node and window and (storage := window.storage()):
            lease.admitted = {None: (list(use.reads), list(use.writes))}
            lease.end(storage.fragments)
