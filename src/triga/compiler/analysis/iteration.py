"""What is known of the integers in one iteration of a loop, as linear constraints.

Anything that is not understood becomes an unknown with no more than its bounds. So the constraints
may allow more than the kernel can do, but never less.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from triga.compiler.analysis.constraints import Linear, System
from triga.compiler.analysis.ranges import Ranges
from triga.compiler.analysis.walk import Touch
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.affine import summands, term
from triga.compiler.ir.folding import is_op
from triga.compiler.ir.operations import COMPARISONS
from triga.compiler.ir.types import is_integer

_DEEPEST = 16  # operations that are followed back from an index or a condition
_DEEPEST_CHOICE = 4  # of those, for a choice between two values, which doubles the work
_GREATER, _LESSER = ("max", "larger", "maximum"), ("min", "smaller", "minimum")


@dataclass
class Iteration:
    """Adds to a `system`, in which `unknown` names a value, or a quantity that belongs to one.

    A value that is defined in a branch has its bounds only if the branch is taken. So each case of
    an alternative describes its values afresh.
    """

    ranges: Ranges
    steps: Mapping[ir.Value, int]  # as a walk found them
    system: System
    unknown: Callable[[ir.Value, Hashable], Linear]
    described: dict[ir.Value, Linear] = field(default_factory=dict)
    depth: int = 0
    choices: int = 0

    def reach(self, touch: Touch) -> None:
        """Assume all that must hold for the iteration to get as far as an access."""
        for owner, block in touch.around:
            if isinstance(owner, ir.If):
                self.assume(owner.condition, block is owner.then)
            elif isinstance(owner, ir.Loop):
                self._turn(owner)
                if block is owner.body:
                    self.assume(owner.head.yields[0], True)
            else:
                for counter, count in zip(owner.counters, owner.counts, strict=False):
                    self._order(self.value(counter).plus(1), self.value(count))
        for index, estimate in zip(touch.access.index, touch.position, strict=True):
            self._within(self.value(index), estimate.low, estimate.high)

    def _turn(self, loop: ir.Loop) -> None:
        if loop.span and (step := self._number(loop.span.step)):
            counter, start, stop = map(self.value, loop.span[:3])
            self._stride(loop.span.counter, start, step)
            self._order(*((counter.plus(1), stop) if step > 0 else (stop.plus(1), counter)))
        for carried, initial in zip(loop.carried, loop.initial, strict=True):
            if step := self.steps.get(carried):
                self._stride(carried, self.value(initial), int(step))

    def _stride(self, counter: ir.Value, start: Linear, step: int) -> None:
        turn = self.unknown(counter, "turn")
        self.system.naturals.append(turn)
        self._equal(self.value(counter), start.plus(turn, step))

    def assume(self, condition: ir.Value, holds: bool) -> None:
        ranges = self.ranges
        condition = ranges.same.get(condition, condition)
        if (truth := ranges.truth(condition)) is not None:
            self._order(Linear(offset=int(truth != holds)), Linear())
        elif self.depth >= _DEEPEST:
            return
        elif is_op(condition, "not"):
            self.assume(condition.args[0], not holds)
        elif is_op(condition, "and" if holds else "or"):
            for part in condition.args:
                self._deeper().assume(part, holds)
        elif is_op(condition, "and", "or"):
            for case, part in zip(self._cases(), condition.args, strict=False):
                case.assume(part, holds)
        elif is_op(condition, *COMPARISONS) and is_integer(condition.args[0].type):
            self._compare(condition.name, holds, *map(self.value, condition.args))
        else:
            self._equal(self.unknown(condition, None), Linear(offset=int(holds)))
            for case, side in self._sides(condition):
                case.assume(side, holds)

    def _compare(self, name: str, holds: bool, left: Linear, right: Linear) -> None:
        if name in ("lt", "le"):
            lesser, greater = (left, right) if holds else (right, left)
            self._order(lesser.plus(int((name == "lt") == holds)), greater)
        elif holds == (name == "eq"):
            self._equal(left, right)
        else:
            self.system.alternatives.append(unequal(left, right))

    def value(self, value: ir.Value) -> Linear:
        ranges = self.ranges
        value = ranges.same.get(value, value)
        if value not in self.described:
            form, low, high = ranges.estimate(value)
            parts = self._summands(value) if self.depth < _DEEPEST else []
            if low == high:
                found = Linear(offset=low)
            elif parts and form != term(value):  # which is how `ranges` says that it cannot wrap
                found = self._sum(parts)
            else:
                found = self.unknown(value, None)
                self._within(found, low, high)
                if parts:
                    wraps, period = self.unknown(value, "wraps"), 256**value.type.itemsize
                    self._equal(found, self._sum(parts).plus(wraps, period))
                elif self.depth < _DEEPEST:
                    self._deeper()._define(value, found)
            self.described[value] = found
        return self.described[value]

    def _summands(self, value: ir.Value) -> list[tuple[ir.Value, int]]:
        if is_op(value, "cast") and is_integer(value.type) and is_integer(value.args[0].type):
            return [(value.args[0], 1)]
        return [(part, int(weight)) for part, weight in summands(value, self.ranges.weight)]

    def _sum(self, parts: list[tuple[ir.Value, int]]) -> Linear:
        total = Linear()
        for part, weight in parts:
            total = total.plus(self._deeper().value(part), weight)
        return total

    def _number(self, value: ir.Value) -> int | None:
        point = self.ranges.estimate(value).point
        return None if point is None else int(point)

    def _define(self, value: ir.Value, own: Linear) -> None:
        for case, side in self._sides(value):
            case._equal(own, case.value(side))
        if is_op(value, *_GREATER, *_LESSER):
            args = [self.value(arg) for arg in value.args]
            for arg in args:
                self._order(*((arg, own) if value.name in _GREATER else (own, arg)))
            self.system.alternatives.append([System([own.minus(arg)]) for arg in args])
        elif is_op(value, "floordiv", "mod", "shr", "and", "xor"):
            number = self._number(value.args[1])
            if number and number > 0 and (found := self._by_digits(value, number)):
                self._equal(own, found)

    def _by_digits(self, op: ir.Op, number: int) -> Linear | None:
        """An operation with a positive constant, in terms of quotients and remainders."""
        left = op.args[0]
        match op.name:
            case "floordiv" | "mod":
                return self._divide(left, number)[op.name == "mod"]
            case "shr" if number < 63:
                return self._divide(left, 1 << number)[0]
            case "and" if (number + 1).bit_count() == 1:
                return self._divide(left, number + 1)[1]
            case "and" | "xor" if number.bit_count() == 1:
                bit = self._divide(left, 2 * number)[1].minus(self._divide(left, number)[1])
                return bit if op.name == "and" else self.value(left).plus(number).plus(bit, -2)
        return None

    def _divide(self, dividend: ir.Value, divisor: int) -> tuple[Linear, Linear]:
        if divisor == 2 and is_op(dividend, "xor"):  # which has the parity of a sum
            total = self._sum([(arg, 1) for arg in dividend.args])
            self._equal(self.value(dividend), total.plus(self.unknown(dividend, "carries"), 2))
        quotient = self.unknown(dividend, divisor)
        remainder = self.value(dividend).plus(quotient, -divisor)
        self._within(remainder, 0, divisor - 1)
        return quotient, remainder

    def _sides(self, value: ir.Value) -> Iterator[tuple[Iteration, ir.Value]]:
        """If a condition chooses the value: each case, and what it is there."""
        choice = value.args if is_op(value, "select") else self.ranges.branches.get(value)
        if choice:
            for case, holds, side in zip(self._cases(), (True, False), choice[1:], strict=False):
                case.assume(choice[0], holds)
                yield case, side

    def _cases(self) -> list[Iteration]:
        """Two of which one holds, or none if that would lead too far."""
        if self.choices >= _DEEPEST_CHOICE:
            return []
        self.system.alternatives.append(systems := [System(), System()])
        inner = replace(self._deeper(), choices=self.choices + 1)
        return [replace(inner, system=each, described=dict(self.described)) for each in systems]

    def _deeper(self) -> Iteration:
        return replace(self, depth=self.depth + 1)

    def _equal(self, left: Linear, right: Linear) -> None:
        self.system.zeros.append(left.minus(right))

    def _order(self, lesser: Linear, greater: Linear) -> None:
        self.system.naturals.append(greater.minus(lesser))

    def _within(self, linear: Linear, low: int, high: int) -> None:
        self.system.naturals += [linear.minus(low), linear.times(-1).plus(high)]


def unequal(left: Linear, right: Linear) -> list[System]:
    return [System(naturals=[a.minus(b).minus(1)]) for a, b in ((left, right), (right, left))]
