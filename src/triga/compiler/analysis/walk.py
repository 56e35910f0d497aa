"""Runs a kernel on estimates, noting what it touches, which checks may fail, and its work."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

from triga.compiler.analysis.growth import Chain, Growth, reach
from triga.compiler.analysis.ranges import Estimate, Interval, Ranges, hull
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.affine import Terms
from triga.compiler.ir.folding import is_op
from triga.compiler.ir.operations import OPERATIONS, WRAPPING
from triga.compiler.ir.types import I64, is_integer, limits

# The sums of unknowns that undecided conditions around a statement bound. None stands for a
# condition that is any less plain. With no guards at all, the statement is sure to run.
Guards: TypeAlias = frozenset[Terms | None]
OPAQUE: Guards = frozenset({None})
Compound: TypeAlias = ir.If | ir.Loop | ir.Region

_TURNS_IF_UNKNOWN = 64
# No serial loop is taken to turn more often than this, which at 4 GHz would take half a year.
_MOST_TURNS = 2**56
# Of a loop around parallel ones, in the search for a race. The second shows arrays after a swap.
_TURNS_FOLLOWED = 2


class Touch(NamedTuple):
    access: ir.Access
    position: tuple[Estimate, ...]
    guards: Guards
    region: ir.Region | None
    stretches: tuple[list[Interval], ...]  # of each index, which is tighter than its estimate
    around: tuple[tuple[Compound, ir.Block], ...]  # the blocks that it is in, outermost first
    turn: tuple[int, ...]  # of each loop around its region, if the walk follows single turns


class Extent(NamedTuple):
    """Of a parallel region: how far it may reach, and roughly the operations of one iteration."""

    counts: tuple[int, ...]
    is_exact: bool
    work: int


class Walk:
    """`inputs` are known exactly, and `magnitudes` roughly.

    With `pins`, it follows the one iteration in which the pinned counters have those values.
    """

    def __init__(
        self,
        block: ir.Block,
        inputs: Mapping[ir.Value, int],
        magnitudes: Mapping[ir.Value, Interval],
        pins: Mapping[ir.Value, int] | None = None,
    ) -> None:
        self.ranges, self.pins = Ranges(), pins
        self.ranges.bounds = {key: (value, value) for key, value in inputs.items()}
        self.ranges.bounds.update(magnitudes)
        self.touches: list[Touch] = []
        self.unproved: set[ir.Check] = set()
        self.cheaper: dict[ir.Op, str] = {}  # the operation that will do for each
        self.extents: dict[ir.Region, Extent] = {}
        self.repeats: dict[ir.Region, int] = {}  # about how often those in serial loops run
        self.dense: dict[ir.Value, Interval] = {}  # counters that take every value in an interval
        self.steps: dict[ir.Value, int] = {}  # carried integers that gain so much at every turn
        self.parcels: dict[ir.Value, int | None] = {}  # their lengths, where those never vary
        self._growths: dict[ir.Value, Growth] = {}  # of the results of serial loops
        self._region: ir.Region | None = None
        self._around: list[tuple[Compound, ir.Block]] = []
        self._noting = True
        self._loops: list[int] = []  # the turns of each open one, or the turn that is followed
        self.work = self._block(block, frozenset()) or 0  # of the serial code

    def _block(self, block: ir.Block, guards: Guards) -> int | None:
        """The work of a block, or None if nothing gets to its end."""
        work = 0
        for s in block.statements:
            cost = self._statement(s, guards)
            if cost is None:
                return None
            work += cost
        return work

    def _within(self, owner: Compound, block: ir.Block, guards: Guards) -> int | None:
        self._around.append((owner, block))
        work = self._block(block, guards)
        self._around.pop()
        return work

    def _statement(self, s: ir.Statement, guards: Guards) -> int | None:
        # Only work that a kernel does with or without its checks is counted, as the count decides
        # how sums are grouped.
        ranges = self.ranges
        match s:
            case ir.Op() if s.type.kind in "fc":
                return OPERATIONS[s.name].cost
            case ir.Op(name="floordiv" | "mod") if self._noting:
                self._division(s)
            case ir.Load() | ir.Store() | ir.Atomic():
                if self._noting and s.buffer.space in ("argument", "private"):
                    self._touch(s, guards)
                return 100 if isinstance(s, ir.Atomic) else 4
            case ir.Check() if s.fault.is_overflow:  # which may be dropped, so it is not assumed
                if self._noting and self.pins is None and not ranges.proves(s.condition):
                    self.unproved.add(s)
            case ir.Check() if ranges.truth(s.condition) is not True:
                if self._noting:
                    self.unproved.add(s)
                return 0 if ranges.assume(s.condition) else None
            case ir.If():
                return self._branch(s, guards)
            case ir.Loop() if self.pins is not None and ir.holds_region(s):
                self._first_turns(s, guards)
            case ir.Loop():
                return self._loop(s, guards)
            case ir.Parallel() if self._region:
                return self._nested(s, guards)
            case ir.Parallel() | ir.Groups():
                self._parallel(s, guards)
        return 0

    def _touch(self, access: ir.Access, guards: Guards) -> None:
        index = tuple(map(self.ranges.estimate, access.index))
        stretches = tuple(map(self.ranges.stretches, access.index))
        around, turn = tuple(self._around), tuple(self._loops)
        self.touches.append(Touch(access, index, guards, self._region, stretches, around, turn))

    def _division(self, op: ir.Op) -> None:
        value, divisor = map(self.ranges.estimate, op.args)
        if divisor.low <= 0:
            return
        near = -divisor.low <= value.low and value.high < 2 * divisor.low
        if op.name == "mod" and near and op.type.kind == "i":
            self.cheaper[op] = "wrap"
        elif value.low >= 0:
            narrow = max(value.high, divisor.high) < 2**32
            self.cheaper[op] = ("rem" if op.name == "mod" else "quot") + "32" * narrow

    def _guards_of(self, condition: ir.Value, holds: bool) -> Guards:
        if self.ranges.truth(condition) is not None:
            return frozenset()
        if is_op(condition, "not"):
            return self._guards_of(condition.args[0], not holds)
        if is_op(condition, "and" if holds else "or"):
            return frozenset().union(*(self._guards_of(arg, holds) for arg in condition.args))
        if is_op(condition, "lt", "le") and is_integer(condition.args[0].type):
            forms = (self.ranges.estimate(side).form for side in condition.args)
            sides = [form.terms for form in forms if form.terms]
            return frozenset(sides) if len(sides) == 1 else OPAQUE
        return OPAQUE

    def _branch(self, branch: ir.If, guards: Guards) -> int | None:
        ranges, truth = self.ranges, self.ranges.truth(branch.condition)
        self._reset(branch.results)
        if truth is not None:
            taken = branch.then if truth else branch.otherwise
            work = self._block(taken, guards)
            for result, value in zip(branch.results, taken.yields, strict=True):
                ranges.same[result] = ranges.same.get(value, value)
            return work
        outcomes, works = [], []
        # The front end makes only the versions of a loop that it thinks can run, so a race in any
        # of them counts.
        is_sure = self.pins is not None and self._region is None and ir.has_versions(branch)
        for holds, side in ((True, branch.then), (False, branch.otherwise)):
            inner = guards if is_sure else guards | self._guards_of(branch.condition, holds)
            with ranges.scope():
                is_possible = ranges.assume(branch.condition, holds)
                work = self._within(branch, side, inner) if is_possible else None
                if work is not None:
                    works.append(work)
                    outcomes.append(self._intervals(side.yields))
        for n, result in enumerate(branch.results if outcomes else ()):
            ranges.bounds[result] = hull(*(outcome[n] for outcome in outcomes))
            ranges.branches[result] = (branch.condition, *(b.yields[n] for b in branch.blocks))
        return sum(works) if works else None

    def _intervals(self, values: tuple[ir.Value, ...]) -> list[Interval]:
        return [self.ranges.estimate(v)[1:] if v.type.kind in "iub" else (0, 0) for v in values]

    def _reset(self, variables: tuple[ir.Value, ...]) -> None:
        for variable in variables:
            self.ranges.same.pop(variable, None)
            self.ranges.bounds.pop(variable, None)
            self.ranges.branches.pop(variable, None)
            self._growths.pop(variable, None)
        self.ranges.forget()

    def _loop(self, loop: ir.Loop, guards: Guards) -> int:
        self._reset((*ir.bound_inside(loop), *loop.results))
        if loop.routine and loop.routine.route and self._noting:
            for inputs, shape in zip(loop.routine.lengths(), loop.routine.shapes, strict=True):
                points = (self.ranges.estimate(length).point for length in shape)
                self.parcels.update(zip(inputs, points, strict=True))
        bounds = self._intervals(loop.initial)
        noting, self._noting = self._noting, False
        # An end of an interval that a turn moves is pushed to the limit, so this ends quickly.
        while any(is_integer(value.type) for value in loop.carried):
            reached = self._turn(loop, bounds, guards)[1] or bounds
            widened = [
                (old[0] if new[0] >= old[0] else least, old[1] if new[1] <= old[1] else most)
                for old, new, (least, most) in zip(bounds, reached, _limits(loop), strict=True)
            ]
            if widened == bounds:
                break
            bounds = widened
        self._noting = noting
        bounds = self._with_growth(loop, bounds)
        work, after = self._turn(loop, bounds, guards)
        ends = zip(self._intervals(loop.initial), after or bounds, strict=True)
        for result, pair in zip(loop.results, ends, strict=True):
            if is_integer(result.type):
                self.ranges.bounds[result] = hull(*pair)
        return work

    def _first_turns(self, loop: ir.Loop, guards: Guards) -> None:
        """Follow turns one by one. Each is taken to happen unless it is known not to."""
        ranges, bounds = self.ranges, self._intervals(loop.initial)
        for turn in range(_TURNS_FOLLOWED):
            self._reset(ir.bound_inside(loop))
            pairs = zip(loop.carried, bounds, strict=True)
            ranges.bounds.update({value: pair for value, pair in pairs if value.type.kind in "iub"})
            with ranges.scope(), self._inside(turn):
                if (
                    (loop.span and not self._enter_turn(loop.span, turn))
                    or self._block(loop.head, guards) is None
                    or not ranges.assume(loop.head.yields[0])
                    or self._block(loop.body, guards) is None
                ):
                    break
                bounds = self._intervals(loop.body.yields)
        pins, noting, self.pins, self._noting = self.pins, self._noting, None, False
        self._loop(loop, guards)  # for its results
        self.pins, self._noting = pins, noting

    def _enter_turn(self, span: ir.Span, turn: int) -> bool:
        start, step = self.ranges.estimate(span.start), self.ranges.estimate(span.step)
        self.ranges.bounds[span.counter] = (
            start.low + turn * step.low,
            start.high + turn * step.high,
        )
        self.ranges.forget()
        lesser, greater = (span.counter, span.stop) if step.low > 0 else (span.stop, span.counter)
        return step.low <= 0 <= step.high or self.ranges.assume_order(
            lesser, greater, strictly=True
        )

    @contextmanager
    def _inside(self, turns: int) -> Iterator[None]:
        outer, self._loops = self._loops, self._loops if self._region else [*self._loops, turns]
        yield
        self._loops = outer

    def _with_growth(self, loop: ir.Loop, bounds: list[Interval]) -> list[Interval]:
        """Take back the widening of those values that only grow by so much at each turn."""
        ranges, tighter, turns = self.ranges, list(bounds), self.most_turns(loop.span)
        for n, carried in enumerate(loop.carried):
            chain = Chain(carried, ranges, self._growths)
            growth = carried.type == I64 and chain.growth(
                loop.initial[n], loop.body.yields[n], turns
            )
            if not growth:
                continue
            self._growths[loop.results[n]] = growth
            if found := reach(growth, ranges):
                tighter[n] = max(found[0], bounds[n][0]), min(found[1], bounds[n][1])
                ranges.bounds[carried] = tighter[n]
                ranges.forget()
        return tighter

    def most_turns(self, span: ir.Span | None) -> int:
        if span is None:
            return _MOST_TURNS
        start, stop, step = map(self.ranges.estimate, span[1:])
        forward = (stop.high - start.low) // max(step.low, 1) if step.high > 0 else 0
        backward = (start.high - stop.low) // max(-step.high, 1) if step.low < 0 else 0
        return min(max(forward, backward, 0) + 1, _MOST_TURNS)

    def _turn(
        self, loop: ir.Loop, bounds: list[Interval], guards: Guards
    ) -> tuple[int, list[Interval] | None]:
        """Go through a loop's body once for all its turns: its work, and what it yields."""
        ranges = self.ranges
        pairs = zip(loop.carried, bounds, strict=True)
        ranges.bounds.update({value: pair for value, pair in pairs if is_integer(value.type)})
        with ranges.scope():
            turns, plain = self._enter(loop.span) if loop.span else (_TURNS_IF_UNKNOWN, False)
            guards |= frozenset() if plain and loop.head.yields == (ir.TRUE,) else OPAQUE
            with self._inside(turns):
                head = self._within(loop, loop.head, guards) if turns else None
                if head is None or not ranges.assume(loop.head.yields[0]):
                    return 0, None
                body = self._within(loop, loop.body, guards)
            if body is None:
                return 0, None
            if self._noting:
                self._note_steps(loop)
            return turns * (head + body + 2), self._intervals(loop.body.yields)

    def _note_steps(self, loop: ir.Loop) -> None:
        """As of `i` in `while i < n: ...; i += step`."""
        for carried, yielded in zip(loop.carried, loop.body.yields, strict=True):
            if is_integer(carried.type):
                step = self.ranges.difference(yielded, carried).form
                self.steps |= {} if step.terms else {carried: step.offset}

    def _enter(self, span: ir.Span) -> tuple[int, bool]:
        """Bound a counter. Gives about how many turns it takes, and whether that is sure."""
        ranges, counter = self.ranges, span.counter
        start, stop, step = map(ranges.estimate, span[1:])
        ranges.bounds[counter] = hull(start, stop)
        ranges.forget()
        if None not in (start.point, stop.point) and step.point:
            origin, turns = start.low, -((start.low - stop.low) // step.low)
            if self.pins is not None:
                origin = self.pins.get(counter, origin)
                turns = int(origin in range(start.low, stop.low, step.low))
            if turns <= 0:
                return 0, False
            end = origin + (turns - 1) * step.low
            ranges.bounds[counter] = ends = (origin, end) if step.low > 0 else (end, origin)
            if turns > ends[1] - ends[0]:
                self.dense[counter] = ends
            return turns, True
        if step.low > 0 or step.high < 0:
            first, middle, last = (span.start, counter, span.stop)[:: 1 if step.low > 0 else -1]
            above = ranges.assume_order(first, middle, strictly=step.high < 0)
            if not (above and ranges.assume_order(middle, last, strictly=step.low > 0)):
                return 0, False
        return _TURNS_IF_UNKNOWN, False

    def _parallel(self, region: ir.Region, guards: Guards) -> None:
        ranges, pins = self.ranges, self.pins or {}
        self._reset((*ir.bound_inside(region), *region.defined))  # of an earlier, narrower pass
        counters, sizes = region.counters, [ranges.estimate(count)[1:] for count in region.counts]
        if isinstance(region, ir.Groups):
            sizes += [(length, length) for length in region.size]
        if any(high <= pins.get(c, 0) for c, (_, high) in zip(counters, sizes, strict=True)):
            return
        is_exact = all(low == high for low, high in sizes)
        for axis, (counter, (_, high)) in enumerate(zip(counters, sizes, strict=True)):
            pin = pins.get(counter)
            ranges.bounds[counter] = self.span_of(region, axis, high) if pin is None else (pin, pin)
            self.dense[counter] = ranges.bounds[counter]
        self._region = region
        with ranges.scope():
            ranges.forget()
            if not is_exact:
                for pair in zip(counters, region.counts, strict=False):
                    ranges.assume_order(*pair, strictly=True)
            work = self._within(region, region.body, guards if is_exact else guards | OPAQUE) or 0
        self._region = None
        counts = tuple(high for _, high in sizes)
        if isinstance(region, ir.Groups):
            counts, work = counts[:3], work * math.prod(region.size)
        else:
            self._bound_totals(region, math.prod(counts))
        if self._noting:
            self.extents[region] = Extent(counts, is_exact, work + 2)
            self.repeats |= {region: math.prod(self._loops)} if self._loops else {}

    def span_of(self, region: ir.Region, axis: int, count: int) -> Interval:
        """The iterations that it goes through."""
        return 0, count - 1

    def _nested(self, loop: ir.Parallel, guards: Guards) -> int:
        """Only moves nest parallel loops, and of what they make only the work is wanted."""
        turns = 1
        for counter, count in zip(loop.counters, loop.counts, strict=True):
            _, low, high = self.ranges.estimate(count)
            self.ranges.bounds[counter] = 0, max(high - 1, 0)
            turns *= high if low == high else _TURNS_IF_UNKNOWN
        with self.ranges.scope():
            return turns * ((self._block(loop.body, guards | OPAQUE) or 0) + 2)

    def _bound_totals(self, loop: ir.Parallel, iterations: int) -> None:
        """A total that cannot overflow, in any order of its terms, is added up plainly."""
        for n, name in enumerate(loop.reductions):
            chain = Chain(loop.carried[n], self.ranges, self._growths)
            growth = name == "exact_add" and chain.growth(ir.ZERO, loop.body.yields[n], iterations)
            origins = loop.initial[n], ir.ZERO  # each partial total starts from nothing
            if growth and (found := reach(growth._replace(origins=origins), self.ranges)):
                self.ranges.bounds[loop.results[n]] = found
                exact = (op for op in growth.sums if op.name in WRAPPING and self._noting)
                self.cheaper |= {op: WRAPPING[op.name] for op in exact}


def _limits(loop: ir.Loop) -> list[Interval]:
    return [limits(value.type) if value.type.kind in "iub" else (0, 0) for value in loop.carried]
