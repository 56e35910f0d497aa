"""An array that one device may work on at once, with no op in the graph for each launch.

Suppose that the regions which a launch touches are valid in a window, that this is the only copy of
those that it writes, and that all earlier work on them is done or is ahead on the device's stream.
Then making the launch changes none of that. So it can be checked once, as a `Use`, and holds for
any number of launches. `admission.py` does the checking.

All other work on an array starts by asking for its regions. That ends the lease, and writes into
them one marker that stands for all the launches. Only failures need more: `gates` follows, region
by region, the launches that may turn out to have failed.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from triga.runtime.memory.boxes import Box
from triga.runtime.memory.regions import Region, Regions
from triga.runtime.scheduler.graph import DONE, Gate, remember

if TYPE_CHECKING:
    from triga.backends.base import View
    from triga.runtime.memory.nodes import Node
    from triga.runtime.memory.storage import Window


class Use:
    """Some regions of a leased array, seen through one view. It holds while it has a `node`."""

    __slots__ = ("gates", "is_shared", "memory", "node", "placement", "reads", "writes")

    def __init__(self, node: Node, view: View, gates: dict[Region, Gate], is_shared: bool) -> None:
        self.node: Node | None = node
        self.memory, self.placement = view, view.placement().pack()
        self.gates = gates  # its lease's
        self.is_shared = is_shared  # with another library, whose streams must be kept in order
        self.reads: Sequence[Region] = ()
        self.writes: Sequence[Region] = ()


class Lease:
    __slots__ = ("gates", "uses", "window")

    def __init__(self, window: Window) -> None:
        self.window = window
        self.uses: list[Use] = []
        self.gates: dict[Region, Gate] = {}
        window.is_leased = True

    def revoke(self) -> None:
        """Have every use checked again. This needs no lock."""
        for use in self.uses:
            use.node = None

    def end(self, regions: Regions) -> None:
        self.revoke()
        window, lane = self.window, self.window.node.lane
        window.is_leased = False
        if (marker := lane.marker()) is DONE:
            return

        def parts(boxes: Sequence[Box]) -> list[Region]:
            """A region may have been cut since a use was given it."""
            return [part for box in dict.fromkeys(boxes) for part in regions.cover(box)]

        remember(window.users, marker)
        for region in parts([region.box for use in self.uses for region in use.reads]):
            remember(region.readers, marker)
        for region in parts([region.box for use in self.uses for region in use.writes]):
            region.readers.clear()
            region.copies[window] = region.writer = marker
        for old, gate in self.gates.items():
            for region in regions.cover(old.box):
                if region.writer is marker:
                    region.copies[window] = region.writer = lane.marker(gate)
