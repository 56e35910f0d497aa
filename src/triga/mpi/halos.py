"""Which slabs of a block go where, when its halos are exchanged.

Corners travel in steps: each axis has a round of its own, whose slabs include the halos that
earlier rounds filled. Without corners one round serves all axes. Axes that only wrap round come
first, so that nothing is left to do but unpack once the messages are under way. Adding halos into
their owners is the same plan, run backwards.

Slabs count from the ends of an axis, so a plan and a compiled kernel serve blocks of any size.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import triga as tg
from triga.language.messages import Side, Slab
from triga.mpi.channel import Channel
from triga.mpi.layout import Axis
from triga.mpi.routes import RankRoute

_OPS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}


class Round(NamedTuple):
    """After its route, `op` joins the second slab of each of the `folds` into the first."""

    route: RankRoute
    folds: tuple[tuple[Slab, Slab], ...] = ()
    op: np.ufunc | None = None


class Topology:
    """A block's place among the others: all that its exchanges depend on.

    The `cells` of each axis are those of this block, but no more than the halo's.
    """

    def __init__(
        self, comm: Any, channel: Channel | None, axes: Sequence[Axis], place: tuple[int, ...]
    ) -> None:
        self.comm, self.coordinates, self._channel, self._axes = comm, place, channel, axes
        _, self.halo, self.periodic, self.ranks = zip(*axes, strict=True)
        self._plans: dict[object, tuple[Round, ...]] = {}
        self._reductions = {
            name: RankRoute(channel, [Side(-1, 0, (...,), (...,))] * bool(channel), op=op)
            for name, op in _OPS.items()
        }

    def reduction(self, op: str) -> RankRoute:
        _read_op(op)
        return self._reductions[op]

    def rounds(self, op: str | None, axes: Any, corners: bool) -> tuple[Round, ...]:
        try:
            return self._plans[op, axes, corners]
        except (KeyError, TypeError):
            every = range(len(self._axes))
            given = every if axes is None else axes if np.ndim(axes) else [axes]
            chosen = tuple(map(operator.index, given))
        if not all(-len(every) <= axis < len(every) for axis in chosen):
            raise ValueError(f"axes is {axes}, but the grid has {len(every)}")
        key = op, chosen if np.ndim(axes) else axes and chosen[0], corners
        if key not in self._plans:
            wraps, groups = self._slabs({every[axis] for axis in chosen}, corners)
            self._plans[key] = (
                self._fill(wraps, groups) if op is None else self._fold(wraps, groups, op)
            )
        return self._plans[key]

    def _fill(self, wraps: list[tuple[Slab, Slab]], groups: list[list[Side]]) -> tuple[Round, ...]:
        first, *others = groups or [[]]
        routes = [RankRoute(self._channel, first, wraps)] * bool(first or wraps)
        return tuple(map(Round, routes + [RankRoute(self._channel, sides) for sides in others]))

    def _fold(
        self, wraps: list[tuple[Slab, Slab]], groups: list[list[Side]], name: str
    ) -> tuple[Round, ...]:
        """Halos are sent, and what comes back waits in them to be joined to the edges."""
        op, rounds = _read_op(name), []
        for sides in reversed(groups):
            route = RankRoute(self._channel, [s._replace(sent=s.received) for s in sides], (), name)
            rounds.append(Round(route, tuple((side.sent, side.received) for side in sides), op))
        folds = tuple((owner, halo) for halo, owner in reversed(wraps))
        return *rounds, Round(RankRoute(self._channel, []), folds, op)

    def _slabs(
        self, chosen: set[int], corners: bool
    ) -> tuple[list[tuple[Slab, Slab]], list[list[Side]]]:
        """Each halo with its owner in this block; and for each round, the sides with messages."""
        spans = [_span(*each, corners) for each in zip(self._axes, self.coordinates, strict=True)]
        wraps: list[tuple[Slab, Slab]] = []
        groups: list[list[Side]] = []
        for number in sorted(chosen, key=lambda number: (self.ranks[number] > 1, number)):
            if not (width := self.halo[number]):
                continue

            def slab(start: int, width: int = width, number: int = number) -> Slab:
                along = slice(start, start + width or None)
                return ..., *spans[:number], along, *spans[number + 1 :]

            if self.ranks[number] > 1:
                slabs = (slab(width), slab(0)), (slab(-2 * width), slab(-width))
                peers = enumerate(self._neighbour(number, step) for step in (-1, 1))
                groups.append(
                    [Side(p, 2 * number + n, *slabs[n]) for n, p in peers if p is not None]
                )
            elif self.periodic[number]:
                parts = _wraps(self._axes[number].cells, width)
                wraps += [(slab(halo, part), slab(owner, part)) for halo, owner, part in parts]
            if corners:
                spans[number] = slice(None)
        return wraps, groups if corners or not groups else [[s for own in groups for s in own]]

    def _neighbour(self, number: int, step: int) -> int | None:
        there = list(self.coordinates)
        there[number] += step
        if not self.periodic[number] and not 0 <= there[number] < self.ranks[number]:
            return None
        return int(np.ravel_multi_index(there, self.ranks, mode="wrap"))


def topology(
    comm: Any, channel: Channel | None, axes: tuple[Axis, ...], place: tuple[int, ...]
) -> Topology:
    """Like grids get the same one, for as long as any grid or any compiled kernel has it."""
    key = id(comm), channel, axes, place
    return _topologies.get(key) or _topologies.setdefault(key, Topology(comm, channel, axes, place))


_topologies: weakref.WeakValueDictionary[object, Topology] = weakref.WeakValueDictionary()


def _span(axis: Axis, place: int, corners: bool) -> slice:
    """What a block owns along an axis. For corners, that includes cells beyond the grid's end."""
    has_ends = corners and not axis.periodic
    start = 0 if has_ends and place == 0 else axis.halo
    return slice(start, None if has_ends and place == axis.ranks - 1 else -axis.halo or None)


def _wraps(length: int, width: int) -> Iterator[tuple[int, int, int]]:
    """The starts of a halo and of its owner, and their width. A halo may wrap more than once."""
    for done in range(0, width, length):
        part = min(length, width - done)
        yield width - done - part, -width - part, part
        yield done - width, width, part


def _read_op(op: str) -> np.ufunc:
    if op not in _OPS:
        raise ValueError(f"op must be one of {', '.join(_OPS)}; not {op!r}")
    return _OPS[op]


def fold(arrays: Sequence[Any], folds: Sequence[tuple[Slab, Slab]], op: np.ufunc) -> None:
    for owner, halo in folds:
        for a in arrays:
            _combine(a[owner], a[halo], op)


@tg.kernel
def _combine(owner: Any, halo: Any, op: Any) -> None:
    for cell in tg.parallel(*owner.shape):
        owner[cell] = op(owner[cell], halo[cell])
