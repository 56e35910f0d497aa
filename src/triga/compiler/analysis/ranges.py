"""What can be said of integers, given the real sizes of one launch.

Knowing the sizes makes this arithmetic, where a compiler would need symbolic algebra. An integer is
estimated twice over: as an affine form, and as an interval. A sum that may wrap becomes a term of
its own, so the forms here are exact. Conditions add *facts*, which are intervals for sums of terms.
So under `if i + 1 < n` the estimate of `i + 1`, and of `i`, tightens. Estimates are made on demand,
from the facts that hold where they are wanted.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from typing import NamedTuple, TypeAlias

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.affine import Affine, Terms, summands, term, weighted_sum
from triga.compiler.ir.folding import is_op
from triga.compiler.ir.operations import COMPARISONS, FITS
from triga.compiler.ir.types import BOOL, is_integer, limits

Interval: TypeAlias = tuple[int, int]

# Bounds the work, and the depth of recursion, that one question may cost.
_STEPS, _DEPTH = 4000, 60
_STEPS_WITH_CASES = 300  # each side of a choice is estimated afresh, so a chain of them doubles
# The cheaper divisions, which stand only where they agree with Python's.
_DIVISIONS = {"quot": "floordiv", "quot32": "floordiv", "rem": "mod", "rem32": "mod", "wrap": "mod"}
_BITWISE = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}


class Estimate(NamedTuple):
    """The value equals `form`, and lies from `low` to `high` inclusive."""

    form: Affine
    low: int
    high: int

    @property
    def point(self) -> int | None:
        return self.low if self.low == self.high else None


def exactly(value: int) -> Estimate:
    return Estimate(Affine(offset=value), value, value)


def scaled(estimate: Estimate, factor: int) -> Estimate:
    if factor == 1:
        return estimate
    low, high = sorted((estimate.low * factor, estimate.high * factor))
    return Estimate(weighted_sum([(estimate.form, factor)]), low, high)


class Ranges:
    def __init__(self) -> None:
        self.same: dict[ir.Value, ir.Value] = {}  # values known to equal others
        self.bounds: dict[ir.Value, Interval] = {}  # of inputs and variables
        self.branches: dict[ir.Value, tuple[ir.Value, ...]] = {}  # as a select's operands
        self._facts: dict[Terms, Interval] = {}
        self._cache: dict[ir.Value, Estimate] = {}
        self._steps = self._depth = 0

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is assumed inside is forgotten afterwards."""
        facts, self._facts = self._facts, dict(self._facts)
        try:
            yield
        finally:
            self._facts = facts
            self.forget()

    def given(self, points: Mapping[ir.Value, int]) -> Ranges:
        """A copy for the case that some variables have just these values."""
        copy = Ranges()
        copy.same, copy.branches = self.same, self.branches
        copy.bounds = self.bounds | {value: (point, point) for value, point in points.items()}
        return copy

    def forget(self) -> None:
        self._cache = {}

    def estimate(self, value: ir.Value) -> Estimate:
        value = self.same.get(value, value)
        if isinstance(value, ir.Constant):
            return exactly(int(value.value))
        if value not in self._cache:
            self._steps = self._steps + 1 if self._depth else 0
            self._depth += 1
            affordable = self._steps < _STEPS and self._depth < _DEPTH
            found = self._of_op(value) if isinstance(value, ir.Op) and affordable else None
            self._depth -= 1
            least, most = limits(value.type)
            if not isinstance(found, Estimate) or found.low < least or found.high > most:
                fits = found is not None and least <= found[-2] and found[-1] <= most
                low, high = found[-2:] if found and fits else self._declared(value)
                found = self._narrowed(Estimate(term(value), low, high))
            self._cache[value] = exactly(found.low) if found.low == found.high else found
        return self._cache[value]

    def stretches(self, value: ir.Value) -> list[Interval]:
        """Intervals that hold a value between them. An index that wraps around has two."""
        whole = self.estimate(value)
        for unknown, weight in whole.form.terms:
            if sides := self._sides(unknown):
                rest = self.add(whole, scaled(self.estimate(unknown), -weight))
                ends = (sorted((low * weight, high * weight)) for low, high in sides)
                return [
                    (max(rest.low + a, whole.low), min(rest.high + b, whole.high)) for a, b in ends
                ]
        return [whole[1:]]

    def _sides(self, value: ir.Value) -> list[Interval]:
        """The two intervals of a value that jumps, if there is a gap between them."""
        sides: list[Interval] = []
        if is_op(value, "select"):
            sides = sorted(side[1:] for side in self._choices(*value.args))
        elif is_op(value, "mod", "and"):
            dividend, period = map(self.estimate, value.args)
            if (length := _period(value.name, period)) and dividend.high - dividend.low < length:
                first, last = dividend.low % length, dividend.high % length
                sides = [(0, last), (first, length - 1)]
        return sides if len(sides) == 2 and sides[0][1] + 1 < sides[1][0] else []

    def _declared(self, value: ir.Value) -> Interval:
        if isinstance(value, ir.Load) and value.buffer.data is not None:
            return int(value.buffer.data.min()), int(value.buffer.data.max())
        return self.bounds.get(value) or limits(value.type)

    def _narrowed(self, estimate: Estimate) -> Estimate:
        key, divisor = _normalised(estimate.form.terms)
        if key not in self._facts:
            return estimate
        low, high = (bound * divisor + estimate.form.offset for bound in self._facts[key])
        return estimate._replace(low=max(estimate.low, low), high=min(estimate.high, high))

    def add(self, left: Estimate, right: Estimate) -> Estimate:
        terms, offset = form = weighted_sum([(left.form, 1), (right.form, 1)])
        low, high = left.low + right.low, left.high + right.high
        if len(terms) < len(left.form.terms) + len(right.form.terms):  # some cancelled or joined
            parts = [scaled(self.estimate(unknown), c) for unknown, c in terms]
            low = max(low, offset + sum(part.low for part in parts))
            high = min(high, offset + sum(part.high for part in parts))
        return self._narrowed(Estimate(form, low, high))

    def difference(self, left: ir.Value, right: ir.Value) -> Estimate:
        return self.add(self.estimate(left), scaled(self.estimate(right), -1))

    def _of_op(self, op: ir.Op) -> Estimate | Interval | None:
        if op.type == BOOL:
            truth = self._decide(op)
            return None if truth is None else exactly(truth)
        if op.name == "select":
            return self._either(*op.args)
        if not all(arg.type.kind in "iub" for arg in op.args):
            return None
        a, b = self.estimate(op.args[0]), self.estimate(op.args[-1])
        if parts := summands(op, self.weight):
            return reduce(self.add, [scaled(self.estimate(part), weight) for part, weight in parts])
        match op.name:
            case "cast":
                return a
            case "min" | "max" | "smaller" | "larger" | "minimum" | "maximum":
                pick = max if op.name in ("max", "larger", "maximum") else min
                gap = self.difference(*op.args)
                if gap.low >= 0 or gap.high <= 0:
                    return a if (gap.low >= 0) == (pick is max) else b
                return pick(a.low, b.low), pick(a.high, b.high)
            case "mod" if a.low >= 0 and a.high < b.low:
                return a
        return _interval(op.name, a, b)

    def weight(self, factor: ir.Value) -> int | None:
        """A formula is pinned once it is a weight, and an export would then serve one size only."""
        point = self.estimate(factor).point
        return None if getattr(point, "keeps_free", False) else point

    def _either(
        self, condition: ir.Value, yes: ir.Value, no: ir.Value
    ) -> Estimate | Interval | None:
        if (truth := self.truth(condition)) is not None:
            return self.estimate(yes if truth else no)
        if self._steps > _STEPS_WITH_CASES:
            return hull(self.estimate(yes), self.estimate(no))
        sides = self._choices(condition, yes, no)
        return hull(*sides) if sides else None

    def _choices(self, condition: ir.Value, yes: ir.Value, no: ir.Value) -> list[Estimate]:
        cache, sides = self._cache, []
        for holds, side in ((True, yes), (False, no)):
            with self.scope():
                if self.assume(condition, holds):
                    sides.append(self.estimate(side))
        self._cache = cache
        return sides

    def truth(self, condition: ir.Value) -> bool | None:
        point = self.estimate(condition).point
        return None if point is None else bool(point)

    def _decide(self, op: ir.Op) -> bool | None:
        if op.name in COMPARISONS and is_integer(op.args[0].type):
            gap = self.difference(*op.args)
            if op.name in ("eq", "ne"):
                equal = True if gap.point == 0 else False if gap.low > 0 or gap.high < 0 else None
                return None if equal is None else equal == (op.name == "eq")
            most = -1 if op.name == "lt" else 0
            return True if gap.high <= most else False if gap.low > most else None
        if op.name in FITS.values():
            return self._fits(op.name.removesuffix("_fits"), *op.args) or None
        if op.name == "not":
            truth = self.truth(op.args[0])
            return None if truth is None else not truth
        if op.name in ("and", "or"):
            sides, absorbing = [self.truth(arg) for arg in op.args], op.name == "or"
            return absorbing if absorbing in sides else None if None in sides else not absorbing
        return None

    def _fits(self, name: str, left: ir.Value, right: ir.Value) -> bool:
        a, b = self.estimate(left), self.estimate(right)
        if name in ("add", "sub"):
            bounds: Interval | None = self.add(a, b if name == "add" else scaled(b, -1))[1:]
        else:
            bounds = _interval(name, a, b)
        least, most = limits(left.type)
        return bounds is not None and least <= bounds[0] and bounds[1] <= most

    def proves(self, condition: ir.Value) -> bool:
        """Whether a condition is sure to hold. Of an `or`, the left side is taken to fail."""
        if (truth := self.truth(condition)) is not None or not is_op(condition, "or"):
            return bool(truth)
        with self.scope():
            return not self.assume(condition.args[0], False) or self.proves(condition.args[1])

    def assume(self, condition: ir.Value, holds: bool = True) -> bool:
        """Take a condition's truth as a fact. False if that cannot be so."""
        condition = self.same.get(condition, condition)
        if (truth := self.truth(condition)) is not None:
            return truth == holds
        self.restrict(self.estimate(condition), holds, holds)
        if condition in self.branches:
            test, yes, no = self.branches[condition]
            for taken, side, other in ((True, yes, no), (False, no, yes)):
                if other is ir.constant(not holds, BOOL):
                    return self.assume(test, taken) and self.assume(side, holds)
        if not isinstance(condition, ir.Op):
            return True
        name, args = condition.name, condition.args
        if name == "not":
            return self.assume(args[0], not holds)
        if name in ("and", "or") and holds == (name == "and"):
            return all(self.assume(arg, holds) for arg in args)
        if name in ("and", "or"):
            undecided = [arg for arg in args if self.truth(arg) is None]
            return len(undecided) != 1 or self.assume(undecided[0], holds)
        if name not in COMPARISONS or not is_integer(args[0].type):
            return True
        left, right = args if holds else args[::-1]
        if name in ("lt", "le"):
            return self.assume_order(left, right, strictly=(name == "lt") == holds)
        if holds == (name == "eq"):
            return self.assume_order(left, right, False) and self.assume_order(right, left, False)
        gap = self.difference(*args)
        return self.restrict(gap, gap.low + (gap.low == 0), gap.high - (gap.high == 0))

    def assume_order(self, lesser: ir.Value, greater: ir.Value, strictly: bool) -> bool:
        a, b, gap = self.estimate(lesser), self.estimate(greater), self.difference(lesser, greater)
        return (
            self.restrict(gap, gap.low, -strictly)
            and self.restrict(a, a.low, b.high - strictly)
            and self.restrict(b, a.low + strictly, b.high)
        )

    def restrict(self, estimate: Estimate, low: int, high: int) -> bool:
        low, high = max(low, estimate.low), min(high, estimate.high)
        if low <= high and (low, high) != estimate[1:] and estimate.form.terms:
            (key, divisor), offset = _normalised(estimate.form.terms), estimate.form.offset
            low, high = -((offset - low) // divisor), (high - offset) // divisor
            known_low, known_high = self._facts.get(key, (low, high))
            low, high = max(low, known_low), min(high, known_high)
            self._facts[key] = low, high
            self._facts[frozenset((unknown, -c) for unknown, c in key)] = -high, -low
            self.forget()
        return low <= high


def hull(*estimates: Estimate | Interval) -> Interval:
    return min(each[-2] for each in estimates), max(each[-1] for each in estimates)


def _normalised(terms: Terms) -> tuple[Terms, int]:
    divisor = math.gcd(*(c for _, c in terms)) or 1
    return terms if divisor == 1 else frozenset((u, c // divisor) for u, c in terms), divisor


def _period(name: str, right: Estimate) -> int | None:
    """The `n` of `x % n`, or of `x & (n - 1)` where `n` is a power of two."""
    if right.point is None or right.low <= 0:
        return None
    return right.low if name != "and" else None if right.low & right.low + 1 else right.low + 1


def _interval(name: str, a: Estimate, b: Estimate) -> Interval | None:
    """Of the operations that are not sums."""
    corners = [(x, y) for x in (a.low, a.high) for y in (b.low, b.high)]
    ends: list[int] = []
    match _DIVISIONS.get(name, name):
        case "mul":
            ends = [x * y for x, y in corners]
        case "floordiv" if b.low > 0 or b.high < 0:
            ends = [x // y for x, y in corners]
        case "mod" | "and" if (n := _period(name, b)) and a.low // n == a.high // n:
            ends = [a.low % n, a.high % n]
        case "mod" if a.point is not None and b.point:
            ends = [a.low % b.low]
        case "mod" if b.low > 0:
            ends = [0, b.high - 1 if a.low < 0 else min(a.high, b.high - 1)]
        case "shl" if b.low >= 0 and b.high < 64:
            ends = [x << y for x, y in corners]
        case "shr" if b.low >= 0:
            ends = [x >> min(y, 64) for x, y in corners]
        case "and" | "or" | "xor" if a.point is not None and b.point is not None:
            ends = [_BITWISE[name](a.low, b.low)]
        case "and" if a.low >= 0 or b.low >= 0:
            ends = [0, min(side.high for side in (a, b) if side.low >= 0)]
        case "or" | "xor" if a.low >= 0 and b.low >= 0:
            ends = [0, (1 << max(a.high, b.high).bit_length()) - 1]
        case "abs":
            ends = [abs(a.low), abs(a.high), *[0] * (a.low < 0 < a.high)]
        case "popcount":
            ends = [0, 64]
    return (min(ends), max(ends)) if ends else None
