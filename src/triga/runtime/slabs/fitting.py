"""Cuts a device's part of a loop until each piece fits in its memory.

Pieces that cannot all stay take turns, and the device's cache streams them through the host. A
window is one box, so the few iterations that reach across an array, as a wrapped stencil's first
row does, would need room for all of it. Where that is too much, they run on the host, which has it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from triga.backends.base import OutOfMemoryError
from triga.backends.host import hostmem
from triga.runtime.memory import boxes, nodes, residence
from triga.runtime.memory.nodes import Node
from triga.runtime.memory.storage import Operand
from triga.runtime.slabs.cut import Portion

_IN_FLIGHT = 3  # pieces: one arriving, one running and one leaving


class UnsplittableError(Exception):
    """Says why a launch must run whole."""


class Room(NamedTuple):
    """The bytes of the windows that some work needs, and how many of them it touches."""

    needed: int
    touched: int

    @classmethod
    def of(cls, node: Node, operands: Sequence[Operand]) -> Room:
        needed = residence.needed_bytes(node, operands)
        return cls(needed, min(sum(map(touched_bytes, operands)), needed))

    def is_wasteful(self, limit: int) -> bool:
        return self.needed - self.touched > limit // 4

    def is_for_the_host(self, limit: int) -> bool:
        is_thin = self.needed > 8 * self.touched
        return self.is_wasteful(limit) and (is_thin or self.touched <= limit < self.needed)


def touched_bytes(operand: Operand) -> int:
    axes = zip(*operand.reads, *operand.writes, strict=True)
    lengths = [sum(map(boxes.volume, boxes.join([(span,) for span in axis]))) for axis in axes]
    return math.prod(lengths) * operand.storage.dtype.itemsize if lengths else 0


def fit(
    portion: Portion, cap: int | None, touches: Callable[[int, int], list[Operand]]
) -> list[Portion]:
    """`touches(first, stop)` gives the operands of those iterations."""
    node, first, stop = portion
    if node.is_host:
        return [portion]
    limit = residence.room_on(node, cap)

    def room(first: int, stop: int) -> Room:
        return Room.of(node, touches(first, stop))

    whole = room(first, stop)
    if whole.is_wasteful(limit):
        for width in doublings((stop - first - 1) // 2):
            for a, b in (first + width, stop), (first, stop - width), (first + width, stop - width):
                if not room(a, b).is_wasteful(limit):
                    ends = Portion(nodes.host(), first, a), Portion(nodes.host(), b, stop)
                    middle = fit(Portion(node, a, b), cap, touches)
                    return middle + [end for end in ends if end.first < end.stop]
        if whole.is_for_the_host(limit):
            return [Portion(nodes.host(), first, stop)]
    if whole.needed <= limit:
        return [portion]

    centre = (first + stop) // 2
    least = room(centre, centre + 1)
    if least.needed > limit:
        if least.is_for_the_host(limit):
            return [Portion(nodes.host(), first, stop)]
        raise UnsplittableError(
            f"one iteration needs {residence.format_bytes(least.needed)} on {node.name}"
        )
    spare = max((limit - least.needed) // _IN_FLIGHT, 1)
    count = min(max(-(-(whole.needed - least.needed) // spare), 2), stop - first)
    length = -(-(stop - first) // count)
    edges = itertools.pairwise([*range(first, stop, length), stop])
    return [piece for a, b in edges for piece in fit(Portion(node, a, b), cap, touches)]


def check_host_has_room(
    name: str, devices: Sequence[Node], cap: int | None, operands: Sequence[Operand]
) -> None:
    """The system would grant the host's part lazily, and kill the program when it is filled."""
    new = {operand.storage: operand for operand in operands if operand.storage.host is None}
    room = sum(residence.room_on(node, cap) for node in devices if not node.is_host)
    rest = sum(map(touched_bytes, new.values())) - room
    if rest > 0 and rest > (free := hostmem.free_bytes()):
        raise OutOfMemoryError(
            f"{name} needs {residence.format_bytes(rest)} on the host for what the devices cannot "
            f"hold, and the host has {residence.format_bytes(free)} free"
        )


def doublings(most: int) -> Iterator[int]:
    return (1 << power for power in range(max(most, 0).bit_length()))
