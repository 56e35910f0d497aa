"""Whether two accesses may reach one element in different iterations of a loop.

The answer errs on one side only: "no" is a proof, and "yes" means that none was found.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence

from triga.compiler.analysis.digits import equal_digits
from triga.compiler.analysis.ranges import Interval, hull
from triga.compiler.analysis.walk import Touch, Walk
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.affine import Affine, Terms, term, weighted_sum
from triga.compiler.signature import Layout

_DIVISIONS = ("floordiv", "shr", "mod", "and")  # the second of each pair for powers of two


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
        self._turns: dict[ir.Value, ir.Variable] = {}
        self._invented: dict[ir.Value, Interval] = {}  # unknowns that the kernel does not have

    def memory(self, buffer: ir.Buffer) -> object:
        return self.layouts[buffer.number].memory if buffer.space == "argument" else buffer

    def may_share(self, a: ir.Buffer, b: ir.Buffer) -> bool:
        """Whether two arrays may have a byte in common. Two columns of one matrix do not."""
        if a is b or self.memory(a) != self.memory(b):
            return a is b
        first, second = self.layout(a), self.layout(b)
        period = math.gcd(*first.strides, *second.strides)
        gap = (second.offset - first.offset) % period if period else 0
        return not a.type.itemsize <= gap <= period - b.type.itemsize

    def layout(self, buffer: ir.Buffer) -> Layout:
        if buffer.space == "argument":
            return self.layouts[buffer.number]
        return Layout((buffer.size,), (buffer.type.itemsize,), -1)

    def may_overlap(self, a: Touch, b: Touch) -> bool:
        if a is b:
            return True
        (a_low, a_high), (b_low, b_high) = self.bytes(a), self.bytes(b)
        is_near = a_low <= b_high and b_low <= a_high
        return is_near and self.may_share(a.access.buffer, b.access.buffer)

    def may_meet(self, a: Touch, b: Touch) -> bool:
        """Whether `a`, in one iteration, may have a byte in common with `b` in another."""
        if max(self.counts) <= 1 or not self.may_overlap(a, b):
            return False
        buffers = a.access.buffer, b.access.buffer
        first, second = map(self.layout, buffers)
        if first[1:4] != second[1:4] or buffers[0].type.itemsize != buffers[1].type.itemsize:
            return True
        if _overlaps_itself(tuple(map(max, first.shape, second.shape)), first.strides, buffers[0]):
            return True
        told_apart = {counter for counter, _ in a.singled_out & b.singled_out}
        facts = {key: hull(a.facts[key], b.facts[key]) for key in a.facts if key in b.facts}
        for mine, theirs in zip(a.position, b.position, strict=True):
            if mine.high < theirs.low or theirs.high < mine.low:
                return False
            forms = mine.form, theirs.form
            told_apart |= self._determined(*forms) | self._guarded(*forms, facts)
        while joined := self._dividends(told_apart) - told_apart:
            told_apart |= joined
        # A counter of this loop starts at the same value in both, so its turn decides it.
        told_apart |= {c for c in self.counters if self._turns.get(c) in told_apart}
        pairs = zip(self.counters, self.counts, strict=True)
        return any(count > 1 and counter not in told_apart for counter, count in pairs)

    def _determined(self, a: Affine, b: Affine) -> set[ir.Value]:
        """The unknowns on which two iterations must agree for these indices to be equal."""
        found = equal_digits(a, b, self._bounds, self.varying)
        if not self.walk.strided.keys().isdisjoint(unknown for unknown, _ in a.terms | b.terms):
            found |= equal_digits(self._by_turns(a), self._by_turns(b), self._bounds, self.varying)
        return found

    def _guarded(self, a: Affine, b: Affine, facts: Mapping[Terms, Interval]) -> set[ir.Value]:
        """The same, taking a guarded sum as one digit, such as `j` in `if j < n: a[i*n + j]`."""
        sums: dict[ir.Value, Affine] = {}
        for terms in sorted(facts, key=len, reverse=True):
            unknown, coefficient = next(iter(terms))
            weight = dict(a.terms).get(unknown, 0) // coefficient
            part = {(each, weight * c) for each, c in terms}
            if weight > 0 and part <= a.terms & b.terms:
                digit = ir.Variable(unknown.type)
                sums[digit], self._invented[digit] = Affine(terms), facts[terms]
                self.varying.add(digit)
                a, b = (i._replace(terms=i.terms - part | {(digit, weight)}) for i in (a, b))
        found = self._determined(a, b) if sums else set()
        return found.union(*(self._determined(sums[d], sums[d]) for d in sums.keys() & found))

    def _dividends(self, equal: Collection[ir.Value]) -> set[ir.Value]:
        """What else must agree, as `k` does if `k // n` and `k % n` both do."""
        quotients, remainders = set(), set()
        for op in (value for value in equal if isinstance(value, ir.Op) and len(value.args) == 2):
            if (
                op.name in _DIVISIONS
                and (n := self.walk.ranges.estimate(op.args[1]).point or 0) > 0
            ):
                divisor = {"shr": 1 << min(n, 64), "and": n + 1}.get(op.name, n)
                if op.name in ("floordiv", "shr"):
                    quotients.add((op.args[0], divisor))
                elif op.name == "mod" or divisor.bit_count() == 1:
                    remainders.add((op.args[0], divisor))
        wholes = [
            self.walk.ranges.estimate(dividend).form for dividend, _ in quotients & remainders
        ]
        return set().union(*(self._determined(whole, whole) for whole in wholes))

    def _by_turns(self, index: Affine) -> Affine:
        """With `i` of `range(start, n, step)` spelled `start + step * turn`."""
        parts = [(index, 1)]
        for unknown, weight in index.terms:
            if (stride := self.walk.strided.get(unknown)) and unknown in self.varying:
                turn = self._turns.setdefault(unknown, ir.Variable(unknown.type))
                self._invented[turn] = 0, stride.last_turn
                self.varying.add(turn)
                parts += [(term(unknown), -weight), (term(turn), weight * stride.step)]
                parts.append((self._by_turns(stride.start), weight))
        return weighted_sum(parts)

    def _bounds(self, unknown: ir.Value) -> Interval:
        return self._invented.get(unknown) or self.walk.ranges.estimate(unknown)[1:]

    def bytes(self, touch: Touch) -> Interval:
        layout = self.layout(touch.access.buffer)
        pairs = zip(touch.position, layout.strides, strict=True)
        ends = [sorted((index.low * stride, index.high * stride)) for index, stride in pairs]
        last = layout.offset + touch.access.buffer.type.itemsize - 1
        return layout.offset + sum(low for low, _ in ends), last + sum(high for _, high in ends)


def _overlaps_itself(shape: Sequence[int], strides: Sequence[int], buffer: ir.Buffer) -> bool:
    reach = buffer.type.itemsize
    for stride, length in sorted(zip(map(abs, strides), shape, strict=True)):
        if length > 1 and stride < reach:
            return True
        reach += stride * (length - 1)
    return False
