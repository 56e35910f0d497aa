"""Loops: unrolled, rolled or parallel.

What a rolled loop carries, and in which types, is found by trial: translate the body, widen the
patterns by what it left behind, and translate it again until nothing widens.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from triga.compiler.frontend import conversions, growing, series
from triga.compiler.frontend.context import (
    LONGEST_FIXED_AXIS,
    Context,
    NotConstantError,
    SharedArrayError,
    Unreachable,
)
from triga.compiler.frontend.control import (
    LOOPING,
    NOT_JUMPED,
    PENDING,
    RUNNING,
    branch,
    while_running,
)
from triga.compiler.frontend.liveness import names_bound, names_read
from triga.compiler.frontend.merging import Merge
from triga.compiler.frontend.number_patterns import unless_changed
from triga.compiler.frontend.values import (
    DEAD,
    UNSET,
    LongList,
    ParallelRanges,
    Range,
    Scalar,
    Series,
    Unusable,
    is_number,
    is_static,
    items_of,
    map_items,
    number,
)
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Draft
from triga.compiler.ir.types import I64
from triga.errors import CompileError

# A loop of a known length is unrolled if it has at most so many turns and comes to so many
# operations. It may come to more if that lets small arrays live in registers, or if it is tiny.
MOST_UNROLLED_TURNS, FEW_TURNS = 32, 4
UNROLLING_BUDGET, GENEROUS_BUDGET = 512, 12_000


class _Carried(NamedTuple):
    slots: list[ir.Variable]
    initial: list[ir.Value]
    head: ir.Block
    body: ir.Block
    finish: Callable[[Any], None]


class _Turns(NamedTuple):
    """The ways to translate a serial loop: rolled as a whole, or after its first turn."""

    all: Callable[[], None]
    has_any: Callable[[], ir.Value]
    first_item: Callable[[], Any]
    others: Callable[[], None]


class LoopTranslator:
    """Translates one `for` or `while`. `turn` translates its body, given the item if it has one."""

    def __init__(self, context: Context, node: ast.For | ast.While, turn: Callable[[Any], None]):
        self.context, self.node, self._turn = context, node, turn
        self.frame, self.at = context.frame, context.build.at
        self.live = self.frame.liveness.across[node]
        self._is_peeled = self._has_long_lists = False

    def turn(self, item: Any) -> None:
        self.frame.loops.append(self.live)
        try:
            while_running(self.context, lambda: self._turn(item), self.live)
        finally:
            self.frame.loops.pop()
            self.context.build.at = self.at
        self.frame.variables[RUNNING] = self.frame.variables[LOOPING]

    def leave(self) -> Any:
        """Undo what `break` did to the flags. Gives whether the loop ran to its end."""
        variables = self.frame.variables
        completed = variables[LOOPING]
        variables[RUNNING] = variables[LOOPING] = variables[PENDING]
        return completed

    def repeat_while(self, test: Callable[[], ir.Value]) -> None:
        roll = functools.partial(self._rolled, None, test, lambda: self.turn(None))
        self._repeat(_Turns(roll, test, lambda: None, roll))

    def run_over(self, subject: Any) -> None:
        if isinstance(subject, ParallelRanges):
            self._parallel(subject.ranges)
            return
        items = series.series_of(self.context, subject)
        if items.fixed:
            self._unrolled(items, self.context.static_int(items.length, "The number of turns"))
        elif not (is_static(items.length) and self._unrolled_if_small(items)):
            self._rolled_if_possible(subject, items)

    def _rolled_if_possible(self, subject: Any, items: Series) -> None:
        context, counter = self.context, ir.Variable(I64)
        if isinstance(subject, Range):
            span = ir.Span(counter, *series.bounds_of(context, subject))
            item: Callable[[Any], Any] = lambda position: position  # noqa: E731
        else:
            span = ir.Span(counter, ir.ZERO, conversions.index(context, items.length), ir.ONE)
            item = items.item

        def roll(skipped: int) -> None:
            rest = span._replace(start=context.build.multiply_add(span.step, skipped, span.start))
            self._rolled(rest, lambda: ir.TRUE, lambda: self.turn(item(number(counter))))

        def has_any() -> ir.Value:
            return context.build.op("lt", 0, conversions.index(context, items.length))

        turns = _Turns(lambda: roll(0), has_any, lambda: item(number(span.start)), lambda: roll(1))
        self._repeat(turns, items)

    def _repeat(self, turns: _Turns, items: Series | None = None) -> None:
        """Rolled if that can be, and otherwise unrolled or with the first turn apart."""
        context, build = self.context, self.context.build
        before, emitted = dict(self.frame.variables), build.emitted
        changed = names_bound([self.node]) & self.live
        lists = [] if self._has_long_lists else growing.lists_among(context, changed)
        if any(isinstance(before[name], LongList) for name in lists):
            return self._with_long_lists(lists, turns, items)
        try:
            return turns.all()
        except (NotConstantError, SharedArrayError) as error:
            self.frame.variables, build.emitted, build.at = before, emitted, self.at
            obstacle = error
        if isinstance(obstacle, SharedArrayError):
            branch(context, turns.has_any(), lambda: self._peeled(turns), lambda: None, self.live)
            return None
        length = self._static_length(items) if items else None
        if lists and (length is None or length > LONGEST_FIXED_AXIS):
            try:
                return self._with_long_lists(lists, turns, None)
            except NotConstantError:
                if length is None:
                    raise
        if items and length is not None:
            return self._unrolled(items, length)
        # The first turn may make an array of a 0 or of None.
        values = (before[name] for name in changed)
        if context.is_iteration or not any(
            v is None or (is_number(v) and is_static(v)) for v in values
        ):
            raise obstacle
        message = "this loop must take a turn, as its first gives a variable another type"
        context.require(turns.has_any(), "the loop takes a turn", lambda: ValueError(message))
        try:
            return self._peeled(turns)
        except NotConstantError:
            raise obstacle from None

    def _with_long_lists(self, names: list[str], turns: _Turns, items: Series | None) -> None:
        self._has_long_lists = True
        growing.with_long_lists(self.context, names, lambda: self._repeat(turns, items))

    def _static_length(self, items: Series) -> int | None:
        with suppress(NotConstantError, CompileError):
            return self.context.static_int(items.length, "The number of turns")
        return None

    def _peeled(self, turns: _Turns) -> None:
        self._is_peeled = True
        self.turn(turns.first_item())
        if self.frame.variables[RUNNING] is not False:
            turns.others()

    def _unrolled(self, items: Series, length: int, first: int = 0) -> None:
        for position in range(first, length):
            if self.frame.variables[RUNNING] is False:
                return
            emitted = self.context.build.emitted
            self.turn(items.item(position))
            cost = self.context.build.emitted - emitted
            self.context.spend(expected=cost * (length - position - 1) * (position == 1))

    def _unrolled_if_small(self, items: Series) -> bool:
        context, build, length = self.context, self.context.build, int(items.length)
        jumps = any(isinstance(node, ast.Break | ast.Return) for node in ast.walk(self.node))
        most = FEW_TURNS if context.is_factorising else MOST_UNROLLED_TURNS
        if length > most or (jumps and length > FEW_TURNS):
            return False
        if length == 0:
            return True
        before, emitted = dict(self.frame.variables), build.emitted
        accesses, trial = context.small_array_accesses, Draft()
        try:
            with build.inside(trial):
                self.turn(items.item(0))
        except Unreachable:
            build.adopt(trial)
            raise
        counts = isinstance(self.node, ast.For) and (
            names_bound([self.node.target]) & names_read(*self.node.body)
        )
        generous = counts and (length <= FEW_TURNS or context.small_array_accesses > accesses)
        budget = GENEROUS_BUDGET if generous else UNROLLING_BUDGET
        if ir.find(trial.close(), ir.Parallel, ir.Groups) and not (counts and length <= FEW_TURNS):
            budget = 0  # each copy of a region is one more function to compile
        if length > 1 and (build.emitted - emitted) * length > budget:
            self.frame.variables, build.emitted = before, emitted
            return False
        build.adopt(trial)
        self._unrolled(items, length, first=1)
        return True

    def _rolled(
        self, span: ir.Span | None, test: Callable[[], ir.Value], body: Callable[[], None]
    ) -> None:
        context = self.context
        skips, has_skipped = context.skips_launches, context.has_skipped_launch
        context.skips_launches, context.has_skipped_launch = True, False
        try:
            carried = self._carry(test, body, parallel=False, skips_launches=skips)
        finally:
            context.skips_launches = skips
            context.has_skipped_launch |= has_skipped
        if carried is None:
            test()  # a loop that never turns still tests once, which may write or raise
            return
        carried.finish(self.context.build.loop(span, *carried[:4]))
        if span is None and carried.head.yields == (ir.TRUE,):
            checks = ir.find(carried.body, ir.Check)
            if any(check.condition is ir.FALSE or not check.fault.implicit for check in checks):
                raise Unreachable  # since only an exception ends it
            self.context.refuse("This loop never ends.", "Give it a `break` or a condition.")

    def _parallel(self, ranges: tuple[Range, ...]) -> None:
        context, build = self.context, self.context.build
        counts = tuple(series.length_of(context, span) for span in ranges)
        counters = tuple(ir.Variable(I64) for _ in ranges)

        def body() -> None:
            indices = [
                series.item_of(context, *pair) for pair in zip(ranges, counters, strict=True)
            ]
            self.turn(indices[0] if len(ranges) == 1 else tuple(indices))
            if self.frame.variables[LOOPING] is not True:
                context.refuse(
                    "The iterations of a parallel loop run in any order, so none can `break` or"
                    " `return`.",
                    "Use `continue`, or record what was found in a reduction such as `min`.",
                )

        with context.in_region(is_iteration=True):
            carried = self._carry(lambda: ir.TRUE, body, parallel=True)
        assert carried is not None
        slots, initial = tuple(carried.slots), tuple(carried.initial)
        results = tuple(ir.Variable(slot.type, slot.name) for slot in slots)
        build.emit(ir.Parallel(counters, counts, slots, initial, carried.body, results, at=self.at))
        carried.finish(results)

    def _carry(
        self,
        test: Callable[[], ir.Value],
        body: Callable[[], None],
        parallel: bool,
        skips_launches: bool = True,
    ) -> _Carried | None:
        """Translate the loop until its patterns hold still. None if it never turns.

        Unless it `skips_launches` for good, as a trial of an outer loop does, they come in last.
        """
        context, build, frame = self.context, self.context.build, self.frame
        before, emitted = frame.variables, build.emitted
        merge = Merge(context, True, parallel, self._is_peeled)
        assigned = names_bound([self.node])
        private = {name for name in assigned if parallel and before[name] in (UNSET, DEAD)}
        names = [n for n in before if (n in self.live and n not in private) or n in NOT_JUMPED]
        patterns = {name: before[name] for name in names}
        # Guessing that these will change saves a trial. For a float it also shows whether the loop
        # computes with it before it meets a float32, which folding a literal would hide.
        always = names_bound(s for s in self.node.body if isinstance(s, ast.Assign | ast.AugAssign))
        for name in names:
            if name in always or (name in assigned and isinstance(before[name], float | complex)):
                patterns[name] = merge.widen(name, before[name])
        settled = False
        while True:
            build.emitted, twins = emitted, dict(context.twins)
            frame.variables = before | dict.fromkeys(assigned, UNSET) | patterns | NOT_JUMPED
            with build.inside(Draft(repeats=True)) as head:
                looping = conversions.truth(context, patterns[LOOPING])
                going_on: Any = False  # as it stays if the test always raises
                with suppress(Unreachable):
                    going_on = branch(context, looping, lambda: number(test()), lambda: False)
                if going_on is False:
                    frame.variables = before
                    return None
                with build.inside(Draft()) as draft:
                    after: dict[str, Any] = dict.fromkeys(names, DEAD)
                    with suppress(Unreachable):
                        body()
                        after = frame.variables | {RUNNING: True}
                    build.at = self.at
                    widened = merge.join(patterns, after)
                    has_new_cases = merge.relate(widened, (patterns, [{}]), (after, [{}]))
                    if has_new_cases or any(widened[name] is not patterns[name] for name in names):
                        patterns = widened
                        continue
                    if context.has_skipped_launch and context.skips_launches and not skips_launches:
                        context.skips_launches = False
                        continue
                    if not context.long_lists:  # whose items a later turn may write to
                        twins = dict(context.twins)
                    frame.variables = {name: after[name] for name in names}
                    yields = merge.conform(patterns, after)
            frame.variables = {name: before[name] for name in names}
            with build.inside(Draft()) as entry:
                merge.declare_copies(patterns)
                initial = merge.conform(patterns, before)
            # Arrays that turn out to be shared may forbid writes that the body has already made.
            if settled or context.twins == twins:
                break
            settled = True
        build.adopt(entry)
        slots = merge.slots(patterns)

        def finish(results: Any) -> None:
            lost = dict.fromkeys(assigned, DEAD) | {name: _from_parallel(name) for name in private}
            ends = merge.instantiate(patterns, results)
            if parallel:
                ends = {name: _totals(context, before[name], end) for name, end in ends.items()}
            frame.variables = before | lost | ends

        return _Carried(
            slots,
            [
                value or ir.constant(0, slot.type)
                for value, slot in zip(initial, slots, strict=True)
            ],
            head.close([conversions.truth(context, going_on)]),
            draft.close([value or slot for value, slot in zip(yields, slots, strict=True)]),
            finish,
        )


def _totals(context: Context, start: Any, end: Any) -> Any:
    """What a parallel loop leaves in a variable."""
    if isinstance(end, Scalar) and is_number(start) and start is not end:
        return unless_changed(context, start, end)
    starts = iter(items_of(start) or ())
    return map_items(end, lambda item: _totals(context, next(starts, item), item))


def _from_parallel(name: str) -> Unusable:
    return Unusable(
        f"`{name}` was set by the iterations of a parallel loop, so it has no one value here.",
        "Store it in an array, or make it a reduction that starts before the loop.",
    )
