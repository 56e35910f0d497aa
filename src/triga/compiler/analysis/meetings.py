"""Whether two accesses may reach one element in different iterations of a loop.

The answer errs on one side only: "no" is a proof, and "yes" means that none was found. Most pairs
are told apart at once by their digits. For the others, all that is known of two iterations is set
down as linear constraints, which must then have no solution.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property, partial

from triga.compiler.analysis.constraints import Linear, System, has_no_solution
from triga.compiler.analysis.digits import equal_digits, equal_flat_digits
from triga.compiler.analysis.iteration import Iteration, unequal
from triga.compiler.analysis.ranges import Interval, Ranges
from triga.compiler.analysis.states import sources, states_around
from triga.compiler.analysis.walk import Touch, Walk
from triga.compiler.ir import nodes as ir
from triga.compiler.signature import Layout

# A loop that has defeated the constraints so often is given up on, as the pairs may be thousands.
_MOST_FAILURES = 100
_DEEPEST = 30


class Meetings:
    """Of one loop, parallel or serial, whose `counters` take at most `counts` values each.

    `varying` holds all the values that may differ between its iterations. Any other value, such
    as the counter of a loop around it, is taken to be the same in both.
    """

    def __init__(
        self,
        walk: Walk,
        layouts: Sequence[Layout],
        counters: Sequence[ir.Value],
        counts: Sequence[int],
        varying: Iterable[ir.Value],
    ) -> None:
        self.walk, self.layouts = walk, layouts
        self.counters, self.counts, self.varying = counters, counts, {*varying, *counters}
        self._numbers: dict[Hashable, int] = {}  # of the unknowns
        self._same: dict[ir.Value, bool] = {}
        self._iterations: dict[tuple[ir.Access, int, Ranges], Iteration] = {}
        self._failures = 0

    def memory(self, buffer: ir.Buffer) -> object:
        return self.layouts[buffer.number].memory if buffer.space == "argument" else buffer

    def may_share(self, a: ir.Buffer, b: ir.Buffer) -> bool:
        """Whether two arrays may have a byte in common. Two columns of one matrix do not."""
        if a is b or self.memory(a) != self.memory(b):
            return a is b
        if self._lie_anyhow(a, b):
            return True
        first, second = self.layout(a), self.layout(b)
        period = math.gcd(*first.strides, *second.strides)
        gap = (second.offset - first.offset) % period if period else 0
        return not a.type.itemsize <= gap <= period - b.type.itemsize

    def _lie_anyhow(self, a: ir.Buffer, b: ir.Buffer) -> bool:
        return a is not b and self.layout(a).is_notional and self.memory(a) == self.memory(b)

    def layout(self, buffer: ir.Buffer) -> Layout:
        if buffer.space == "argument":
            return self.layouts[buffer.number]
        return Layout((buffer.size,), (buffer.type.itemsize,), -1)

    def may_overlap(self, a: Touch, b: Touch) -> bool:
        if a is b or self._lie_anyhow(a.access.buffer, b.access.buffer):
            return True
        (a_low, a_high), (b_low, b_high) = self.bytes(a), self.bytes(b)
        is_near = a_low <= b_high and b_low <= a_high
        return is_near and self.may_share(a.access.buffer, b.access.buffer)

    def may_meet(self, a: Touch, b: Touch) -> bool:
        """Whether `a`, in one iteration, may have a byte in common with `b` in another."""
        if max(self.counts) <= 1 or not self.may_overlap(a, b):
            return False
        if self._lie_anyhow(a.access.buffer, b.access.buffer):
            return True
        if self.are_alike(a.access.buffer, b.access.buffer) and self._differ_in_digits(a, b):
            return False
        if a is b and not self._follows_a_counter(a):  # as in a scatter, where no proof can be had
            return True
        may_meet = self._failures >= _MOST_FAILURES or not self._is_ruled_out(a, b)
        self._failures += may_meet
        return may_meet

    def _follows_a_counter(self, touch: Touch) -> bool:
        """Whether its index, or a condition or a loop around it, is computed from one."""
        ranges, owners = self.walk.ranges, [owner for owner, _ in touch.around]
        around = (value for owner in owners for value in (*owner.operands, *ir.controls(owner)))
        joins = ranges.branches | {value: (same,) for value, same in ranges.same.items()}
        return not sources([*touch.access.index, *around], joins).isdisjoint(self.counters)

    def _is_ruled_out(self, a: Touch, b: Touch) -> bool:
        ranges = self.walk.ranges
        if has_no_solution(self._meeting(a, b, ranges)):
            return True
        states = states_around((a, b), ranges, self.varying)
        return bool(states) and all(
            has_no_solution(self._meeting(a, b, ranges.given(state))) for state in states
        )

    def are_alike(self, a: ir.Buffer, b: ir.Buffer) -> bool:
        """Whether elements of the two arrays overlap only if their indices are equal."""
        first, second = self.layout(a), self.layout(b)
        if first[1:4] != second[1:4] or a.type.itemsize != b.type.itemsize:
            return False
        return not overlaps_itself(tuple(map(max, first.shape, second.shape)), first.strides, a)

    def _differ_in_digits(self, a: Touch, b: Touch) -> bool:
        told_apart: set[ir.Value] = set()
        for mine, theirs in zip(a.position, b.position, strict=True):
            if mine.high < theirs.low or theirs.high < mine.low:
                return True
            told_apart |= equal_digits(mine.form, theirs.form, self._bounds, self.varying)
            told_apart |= equal_flat_digits(mine.form, theirs.form, self.walk.ranges, self.varying)
        pairs = zip(self.counters, self.counts, strict=True)
        return all(counter in told_apart or count <= 1 for counter, count in pairs)

    def _bounds(self, unknown: ir.Value) -> Interval:
        return self.walk.ranges.estimate(unknown)[1:]

    def _meeting(self, a: Touch, b: Touch, ranges: Ranges) -> System:
        """Its solutions include every pair of iterations in which the two accesses meet."""
        one, other = self._iteration(a, 0, ranges), self._iteration(b, 1, ranges)
        differing = [case for c in self.counters for case in unequal(one.value(c), other.value(c))]
        meeting = System(alternatives=[differing])
        if self.are_alike(a.access.buffer, b.access.buffer):
            indices = zip(a.access.index, b.access.index, strict=True)
            meeting.zeros += [
                one.value(mine).minus(other.value(theirs)) for mine, theirs in indices
            ]
        else:
            gap = self._address(a.access, one).minus(self._address(b.access, other))
            meeting.naturals.append(gap.plus(a.access.buffer.type.itemsize - 1))
            meeting.naturals.append(gap.times(-1).plus(b.access.buffer.type.itemsize - 1))
        return meeting.joined(one.system).joined(other.system)

    def _address(self, access: ir.Access, iteration: Iteration) -> Linear:
        layout = self.layout(access.buffer)
        address = Linear(offset=layout.offset)
        for index, stride in zip(access.index, layout.strides, strict=True):
            address = address.plus(iteration.value(index), int(stride))
        return address

    def _iteration(self, touch: Touch, side: int, ranges: Ranges) -> Iteration:
        if (key := (touch.access, side, ranges)) not in self._iterations:
            unknown = partial(self._unknown, side)
            self._iterations[key] = Iteration(ranges, self.walk.steps, System(), unknown)
            self._iterations[key].reach(touch)
        return self._iterations[key]

    def _unknown(self, side: int, value: ir.Value, role: Hashable) -> Linear:
        key = value, role, None if self._is_same(value) else side
        return Linear(((self._numbers.setdefault(key, len(self._numbers)), 1),))

    def _is_same(self, value: ir.Value, depth: int = 0) -> bool:
        """In both iterations, as is whatever they compute from such values and constant memory."""
        if value not in self._same:
            operands = value.operands if isinstance(value, ir.Op | ir.Load) else None
            if isinstance(value, ir.Load) and not self._is_constant(value.buffer):
                operands = None
            self._same[value] = value not in self.varying or (
                operands is not None
                and depth < _DEEPEST
                and all(self._is_same(operand, depth + 1) for operand in operands)
            )
        return self._same[value]

    def _is_constant(self, buffer: ir.Buffer) -> bool:
        return buffer.space in ("argument", "table") and self.memory(buffer) not in self._written

    @cached_property
    def _written(self) -> set[object]:
        accesses = (touch.access for touch in self.walk.touches)
        return {self.memory(s.buffer) for s in accesses if not isinstance(s, ir.Load)}

    def bytes(self, touch: Touch) -> Interval:
        layout = self.layout(touch.access.buffer)
        pairs = zip(touch.position, layout.strides, strict=True)
        ends = [sorted((index.low * stride, index.high * stride)) for index, stride in pairs]
        last = layout.offset + touch.access.buffer.type.itemsize - 1
        return layout.offset + sum(low for low, _ in ends), last + sum(high for _, high in ends)


def overlaps_itself(shape: Sequence[int], strides: Sequence[int], buffer: ir.Buffer) -> bool:
    reach = buffer.type.itemsize
    for stride, length in sorted(zip(map(abs, strides), shape, strict=True)):
        if length > 1 and stride < reach:
            return True
        reach += stride * (length - 1)
    return False
