"""Where arrays are cut.

The cut depends only on an array's shape, so sweeps, boundary kernels and both buffers of a swap
agree on it without knowing of each other.
"""

from __future__ import annotations

import bisect
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple, TypeAlias

from triga.runtime.memory import boxes
from triga.runtime.memory.nodes import Node
from triga.runtime.memory.storage import Operand, Storage

LONG = 32  # a shorter axis is likely to count an array's fields, and not its cells
_GRAINS_PER_SLAB = 4  # with fewer, the shares would suffer

Extent: TypeAlias = tuple[int, int]


class Portion(NamedTuple):
    """The iterations, along one axis of a loop, that a device runs."""

    node: Node
    first: int
    stop: int


class Grain(NamedTuple):
    """Some kernel writes axes of this `length` in blocks, which start at `offset + k * size`."""

    length: int
    size: int
    offset: int


class Cut(NamedTuple):
    """The devices that have work, in the order of their slabs, and the share of each."""

    nodes: tuple[Node, ...]
    shares: tuple[float, ...]
    grains: tuple[Grain, ...] = ()

    @property
    def lead(self) -> Node:
        """The device for whatever has no better place: the accelerator with the largest share."""
        pairs = zip(self.nodes, self.shares, strict=True)
        return max(pairs, key=lambda pair: (not pair[0].is_host, pair[1]))[0]

    def evenly(self, count: int) -> list[Portion]:
        return self._portions([round(count * part) for part in self._parts()], count)

    def slabs(self, length: int) -> list[Portion]:
        """Each device's part of an array's axis."""
        return self._portions(self._edges(length), length)

    def follow(self, track: Track, length: int) -> list[Portion]:
        """Give each iteration to the device that has the middle of what it touches."""
        edges = [track.crossing(edge) for edge in self._edges(length)]
        if track.pace > 0:
            return self._portions(sorted(edges), track.count)
        mirrored = self._portions(sorted(track.count - edge for edge in edges), track.count)
        return [Portion(node, track.count - b, track.count - a) for node, a, b in mirrored[::-1]]

    def respecting(self, grain: Grain) -> Cut:
        """Cut between blocks, or the rows of one would change devices with every launch."""
        fits = grain.size * _GRAINS_PER_SLAB * len(self.nodes) <= grain.length
        if not fits or grain.size <= self._grain(grain.length).size:
            return self
        others = (other for other in self.grains if other.length != grain.length)
        return self._replace(grains=(*others, grain))

    def holder(self, operands: Iterable[Operand]) -> Node:
        """The device whose slabs hold most of what these operands touch."""
        held = dict.fromkeys([self.lead, *self.nodes], 0)
        for operand in operands:
            axis = axis_of(operand.storage)
            length = operand.storage.view.shape[axis]
            for node, first, stop in self.slabs(length) if length >= LONG else ():
                for box in operand.reads + operand.writes * 2:
                    span = max(box[axis][0], first), min(box[axis][1], stop)
                    held[node] += boxes.volume((*box[:axis], span, *box[axis + 1 :]))
        return max(held, key=held.__getitem__)

    def _parts(self) -> Iterable[float]:
        return itertools.accumulate(self.shares[:-1])

    def _grain(self, length: int) -> Grain:
        return next((grain for grain in self.grains if grain.length == length), Grain(length, 1, 0))

    def _edges(self, length: int) -> list[int]:
        _, size, offset = self._grain(length)
        edges = (offset + size * round((length * part - offset) / size) for part in self._parts())
        return [min(max(edge, 0), length) for edge in edges]

    def _portions(self, edges: Sequence[int], count: int) -> list[Portion]:
        ends = itertools.pairwise([0, *(min(edge, count) for edge in edges), count])
        return [Portion(node, a, b) for node, (a, b) in zip(self.nodes, ends, strict=True) if a < b]


class Track:
    """How what an iteration touches moves along an array's axis, as seen from two iterations.

    `reach(k)` gives iteration `k`'s extent along that axis, or None if it touches nothing.
    """

    def __init__(self, count: int, reach: Callable[[int], Extent | None]) -> None:
        self.count, self._reach = count, reach
        self._near, far = samples(count)
        self.extent, other = reach(self._near) or (0, 0), reach(far) or (0, 0)
        self.pace = Fraction(sum(other) - sum(self.extent), 2 * (far - self._near))

    def crossing(self, edge: int) -> int:
        """The first iteration whose middle lies past an edge."""

        def is_past(k: int) -> bool:
            # Only a loop that takes several turns to cross a row is worth asking again.
            extent = self._reach(k) if self.pace.denominator > 1 else None
            twice = sum(extent) if extent else sum(self.extent) + 2 * self.pace * (k - self._near)
            return (twice >= 2 * edge) == (self.pace > 0)

        return bisect.bisect_left(range(self.count), True, key=is_past)


def samples(count: int) -> tuple[int, int]:
    """Two iterations, of at least two, that are far from the ends and from each other."""
    near = (count - 1) // 3
    return near, max(near + 1, count - 1 - near)


def axis_of(storage: Storage) -> int:
    """The axis along which an array was last cut, or else the one that it should be."""
    return natural_axis(storage.view.shape) if storage.cut_axis is None else storage.cut_axis


@functools.lru_cache(maxsize=1024)
def natural_axis(shape: tuple[int, ...]) -> int:
    """The slowest of the long axes, so that slabs and halos are as contiguous as can be."""
    return next(axis for axis, length in enumerate(shape) if length >= min(LONG, max(shape)))
