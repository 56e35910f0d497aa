"""Bounds a counter or a total by how much one turn of its loop can add to it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from triga.compiler.analysis.ranges import Interval, Ranges, hull, scaled
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.folding import is_op
from triga.compiler.ir.types import I64, limits

_LONGEST_CHAIN = 200


class Growth(NamedTuple):
    """A value is one of its `origins` plus something within `change`, which always includes 0."""

    origins: tuple[ir.Value, ...]
    change: Interval
    sums: tuple[ir.Op, ...] = ()  # on the way


class Chain:
    """The sums that lead from what a loop carries to what it yields.

    `inner` holds the growth of the results of the loops in its body.
    """

    def __init__(self, carried: ir.Value, ranges: Ranges, inner: Mapping[ir.Value, Growth]) -> None:
        self.carried, self.ranges, self.inner = carried, ranges, inner
        self._sums: list[ir.Op] = []
        self._restarts: list[ir.Value] = []  # what other paths put in its place
        self._changes: dict[ir.Value, Interval | None] = {carried: (0, 0)}

    def growth(self, initial: ir.Value, yielded: ir.Value, turns: int) -> Growth | None:
        if (change := self._change(yielded, 0)) is None:
            return None
        total = turns * change[0], turns * change[1]
        return Growth((initial, *self._restarts), total, tuple(self._sums))

    def _change(self, value: ir.Value, depth: int) -> Interval | None:
        """How far a value may be from the carried one. None if it does not come from that."""
        value = self.ranges.same.get(value, value)
        if value not in self._changes and depth < _LONGEST_CHAIN:
            self._changes[value] = self._derive(value, depth + 1)
        return self._changes.get(value)

    def _derive(self, value: ir.Value, depth: int) -> Interval | None:
        if is_op(value, "add", "sub", "exact_add", "exact_sub"):
            subtracts = value.name.endswith("sub")
            for running, term in [value.args] if subtracts else [value.args, value.args[::-1]]:
                if change := self._change(running, depth):
                    self._sums.append(value)
                    step = scaled(self.ranges.estimate(term), -1 if subtracts else 1)
                    return _plus(change, hull(step, (0, 0)))
            return None
        if is_op(value, "select"):
            growth = Growth(value.args[1:], (0, 0))
        elif value in self.ranges.branches:
            growth = Growth(self.ranges.branches[value][1:], (0, 0))
        elif value in self.inner:
            growth = self.inner[value]
        else:
            return None
        changes = {origin: self._change(origin, depth) for origin in growth.origins}
        if not any(changes.values()):
            return None
        self._sums += growth.sums
        self._restarts += [origin for origin, change in changes.items() if change is None]
        return _plus(hull(*filter(None, changes.values())), growth.change)


def reach(growth: Growth, ranges: Ranges) -> Interval | None:
    """The bounds of a value that has grown so, or None if it may have left 64 bits."""
    low, high = _plus(hull(*map(ranges.estimate, growth.origins)), growth.change)
    least, most = limits(I64)
    return (low, high) if least < low and high <= most else None


def _plus(a: Interval, b: Interval) -> Interval:
    return a[0] + b[0], a[1] + b[1]
