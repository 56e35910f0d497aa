"""Reverse mode: the transpose of each active statement, from the last to the first.

The cotangent of a value is a sum of other values, and that of an array is its *shadow*. A load adds
to the shadow. A store takes the element's cotangent and leaves zero, since what it overwrote had no
part in anything later. That is all that overwriting needs here: the tape sees to the rest.

Additions to shadows are written as atomics, for `gathers` to find. The cotangent of a float16 is a
float32, since it may be a sum of more terms than a float16 can count.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from triga.compiler.derivatives.checkpoints import Checkpoints, Spacing
from triga.compiler.derivatives.emitting import fill, in_parallel, zero
from triga.compiler.derivatives.recorder import Recorder, copies_for
from triga.compiler.derivatives.region import AnyLoop, Region, reduction_of, turns_of
from triga.compiler.derivatives.rules import share
from triga.compiler.derivatives.savings import Savings
from triga.compiler.derivatives.tape import Tape
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Draft, Values
from triga.compiler.ir.folding import is_op
from triga.compiler.ir.marks import Mark
from triga.compiler.ir.rewriter import NOWHERE, Rewriter
from triga.compiler.ir.types import for_totals

Bars = dict[ir.Value, ir.Value]  # the cotangents so far


def _no_bar(value: ir.Value) -> ir.Constant:
    return ir.constant(0, for_totals(value.type))


class Reversal:
    """`block` is the region, the `seeds` that fill its outputs' shadows, and its reverse."""

    def __init__(
        self,
        region: Region,
        mark: Mark,
        seeds: ir.Block,
        bounds: Mapping[ir.Buffer, ir.Buffer],
        spacings: Mapping[ir.RegionId, Spacing],
    ) -> None:
        self.region, self.active, self.spacings = region, region.active, spacings
        self.build, self.savings = Builder(NOWHERE), Savings(region)
        self.shadows = {
            b: replace(b, name="shadow", type=for_totals(b.type))
            for b in region.writes
            if b in self.active
        }
        self._deaths: dict[ir.Statement, list[tuple[ir.Buffer, Values]]] = defaultdict(list)
        self._plan_shadows(mark, bounds)
        tape, lasting = Tape(self.savings, self.build, region.root), list[ir.Value]()

        def forward(copy: Recorder) -> None:
            lasting.extend(copy.inline(region.root))
            copy.inline(seeds)

        self.sweep(tape, forward, lambda: self._mirror(tape, region.root, {}))
        self.block, self.stores = self.build.draft.close(lasting), tape.stores

    def _plan_shadows(self, mark: Mark, bounds: Mapping[ir.Buffer, ir.Buffer]) -> None:
        """Each is made where its array is last used, unless the body of a mark makes it."""
        region, given = self.region, {*mark.outputs}
        last: dict[ir.Buffer, ir.Statement] = {}
        wanted = {*self.shadows, *mark.inputs}
        self.shadows |= {**mark.inputs, **mark.outputs}
        for s in region.statements:
            if (rule := self.active.rule_at(s)) and self.active.involves(s):
                self.shadows |= {**rule.inputs, **rule.outputs}
                given, wanted = given | {*rule.inputs}, wanted | {*rule.outputs}
                last |= dict.fromkeys(rule.outputs, s)
            elif isinstance(s, ir.Allocate) and s.buffer in bounds:
                given.add(bounds[s.buffer])
                self._deaths[s].append((bounds[s.buffer], s.lengths))
            elif isinstance(s, ir.Access | ir.Allocate | ir.Declare):
                last[s.buffer] = s
        for buffer in (b for b in last if b in wanted and b not in given):
            depth = len(region.around[region.block[region.births_of(buffer)[0]]])
            lengths = region.lengths(buffer)
            assert lengths is not None
            self._deaths[region.enclosing(last[buffer])[depth - 1]].append((buffer, lengths))

    def sweep(
        self, tape: Tape, forward: Callable[[Recorder], object], back: Callable[[], Values]
    ) -> Values:
        """The reverse is drafted first, since it decides what the forward sweep saves."""
        with self.build.inside(Draft()) as draft:
            reverse = draft.close(back())
        forward(recorder := Recorder(tape))
        copy = Rewriter(self.build)
        copy.bind([*tape.stand_ins.values()], recorder.values(tape.stand_ins))
        return copy.inline(reverse)

    def _mirror(
        self,
        tape: Tape,
        block: ir.Block,
        seeds: Mapping[int, ir.Value],
        wanted: Sequence[ir.Value] = (),
        turns: Values = (),
    ) -> Values:
        """Given the cotangents of some of a block's yields, gives those of the `wanted` values."""
        bars: Bars = {}
        for n, bar in seeds.items():
            self._add(bars, block.yields[n], bar)
        with tape.mirroring(block, turns):
            for s in reversed(block.statements):
                self.build.at = s.at
                for buffer, lengths in self._deaths.get(s, ()):
                    self._make_shadow(self.shadows[buffer], [*map(tape.recall, lengths)])
                if self.active.involves(s):
                    self._transpose(tape, s, bars)
        return [bars.get(value) or _no_bar(value) for value in wanted]

    def _add(self, bars: Bars, value: ir.Value, bar: ir.Value) -> None:
        if value in self.active and bar is not _no_bar(value):
            bars[value] = self.build.op("add", bars[value], bar) if value in bars else bar

    def _make_shadow(self, shadow: ir.Buffer, lengths: Values) -> None:
        build = self.build
        build.declare(shadow) if shadow.space == "private" else build.allocate(shadow, lengths)
        fill(build, shadow, lengths, lambda _: zero(shadow))

    def _transpose(self, tape: Tape, s: ir.Statement, bars: Bars) -> None:
        build, is_addition = self.build, s in self.region.additions
        if is_op(s, "mul") and s in bars and s.args[0] is s.args[1]:
            twice = build.op("add", bars[s], bars[s])  # which all the squares of one sum share
            self._add(bars, s.args[0], share(build, s, 0, twice, tape.recall, transposed=True))
        elif isinstance(s, ir.Op) and s in bars:
            for n in self.active.operands(s):
                self._add(
                    bars, s.args[n], share(build, s, n, bars[s], tape.recall, transposed=True)
                )
        elif isinstance(s, ir.Load) and s in bars and not is_addition:
            build.atomic("add", self.shadows[s.buffer], [*map(tape.recall, s.index)], bars[s])
        elif isinstance(s, ir.Store | ir.Atomic) and not is_op(s.operands[-1], "seed"):
            shadow, index = self.shadows[s.buffer], [*map(tape.recall, s.index)]
            if s.operands[-1] in self.active:
                self._add(bars, s.operands[-1], build.load(shadow, *index))
            if not (is_addition or self._is_first(s)):
                build.store(shadow, index, zero(shadow))
        elif isinstance(s, ir.If):
            self._branch(tape, s, bars)
        elif isinstance(s, ir.Loop) and self.active.rule_at(s):
            made = {
                *copies_for(self.region, s.body),
                *(x.buffer for x in ir.accesses(s.body) if x.buffer.space == "frame"),
            }
            Recorder(Tape(self.savings, build, s.body, tape, {b: b for b in made})).inline(s.body)
        elif isinstance(s, ir.Loop | ir.Parallel):
            self._loop(tape, s, bars)

    def _is_first(self, store: ir.Access) -> bool:
        """Whether it fills a new array, whose shadow is of no more use."""
        return store.buffer.space == "temporary" and self.region.filling(store.buffer) is not None

    def _outer_values(self, s: ir.Statement) -> list[ir.Value]:
        inside = ir.free_values(
            ir.Block((replace(s, initial=()) if isinstance(s, AnyLoop) else s,))
        )
        return [value for value in inside if value in self.active]

    def _branch(self, tape: Tape, branch: ir.If, bars: Bars) -> None:
        seeds = {n: bars[result] for n, result in enumerate(branch.results) if result in bars}
        outer = self._outer_values(branch)
        then, otherwise = (
            partial(self._mirror, tape, side, seeds, outer) for side in branch.blocks
        )
        news = self.build.if_(tape.recall(branch.condition), then, otherwise)
        for pair in zip(outer, news, strict=True):
            self._add(bars, *pair)

    def _loop(self, tape: Tape, loop: AnyLoop, bars: Bars) -> None:
        """A sum has the same cotangent in every turn. Those of other carried values are carried."""
        build, outer = self.build, self._outer_values(loop)
        ends = {
            n: bars.get(result) or _no_bar(result)
            for n, result in enumerate(loop.results)
            if loop.carried[n] in self.active
        }
        moving = [n for n in ends if reduction_of(loop, loop.carried[n]) != "add"]
        wanted = [*(loop.carried[n] for n in moving), *outer]

        def turn(tape: Tape, turns: Values, later: Values = ()) -> Values:
            seeds = ends | dict(zip(moving, later, strict=False))
            if loop not in self.savings.replayed:
                return self._mirror(tape, loop.body, seeds, wanted, turns)
            own = Tape(self.savings, build, loop.body, tape, copies_for(self.region, loop.body))
            with tape.mirroring(loop.body, turns):
                back = partial(self._mirror, own, loop.body, seeds, wanted)
                return self.sweep(own, lambda copy: copy.inline(loop.body), back)

        def backwards(tape: Tape, first: ir.Value, stop: ir.Value, state: Values) -> Values:
            def step(number: ir.Value, state: Values) -> Values:
                news, count = turn(tape, [number], state), len(moving)
                build.at = loop.at
                sums = map(partial(build.op, "add"), state[count:], news[count:])
                return [*news[:count], *sums]

            return build.for_(build.op("sub", stop, 1), build.op("sub", first, 1), -1, state, step)

        counts = [*map(tape.recall, turns_of(loop).values())]
        state: Values = [*(ends[n] for n in moving), *map(_no_bar, outer)]
        if isinstance(loop, ir.Loop) and loop.id in self.spacings:
            checkpoints = Checkpoints(tape, loop, self.spacings[loop.id], counts[0])
            state = checkpoints.reverse(self.sweep, backwards, state)
        elif isinstance(loop, ir.Parallel) or self._is_plain_nest(loop):
            state = in_parallel(build, counts, partial(turn, tape), state)
        else:
            state = backwards(tape, ir.ZERO, counts[0], state)
        for n, bar in (ends | dict(zip(moving, state, strict=False))).items():
            self._add(bars, loop.initial[n], bar)
        for pair in zip(outer, state[len(moving) :], strict=True):
            self._add(bars, *pair)

    def _is_plain_nest(self, loop: ir.Loop) -> bool:
        """Of `range` loops whose reverse is parallel. One round whole arrays is left as it is."""
        is_small = not ir.find(loop.body, ir.Parallel, ir.Allocate)
        return is_small and self.region.is_free(loop)
