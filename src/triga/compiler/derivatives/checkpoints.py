"""Reverses a long loop in little memory, by running parts of it again.

The turns are cut into blocks, and the tapes hold one block. The state at the start of a few others
is kept, on a stack of *checkpoints*. To reverse the last block that is left, the loop goes on from
the top checkpoint, and pushes more as it goes. Where it pushes them is Griewank's binomial rule,
which takes the fewest turns. With a slot for every block, each turn runs once more than it would.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from triga.compiler.derivatives.emitting import fill, new_temporary, repeat_while
from triga.compiler.derivatives.recorder import Recorder, copies_for
from triga.compiler.derivatives.region import Region, turns_of
from triga.compiler.derivatives.tape import Tape, Window
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Values
from triga.compiler.ir.types import I64
from triga.compiler.transform.turns import is_counted

Sweep = Callable[[Tape, Callable[[Recorder], object], Callable[[], Values]], Values]
Backwards = Callable[[Tape, ir.Value, ir.Value, Values], Values]


class Spacing(NamedTuple):
    turns: int  # in a block
    slots: int


def state_of(region: Region, loop: ir.Loop) -> list[ir.Buffer] | None:
    """The arrays that pass from turn to turn. None if the loop cannot be run again."""
    accesses = [s for s in ir.accesses(loop.body) if s.buffer.space != "frame"]
    if any(isinstance(s, ir.Atomic) and s in region.used for s in accesses):
        return None  # as iterations might come in another order
    outer = [
        s for s in accesses if region.births_of(s.buffer) and not region.is_born_in(s.buffer, loop)
    ]
    read = dict.fromkeys(
        s.buffer for s in outer if isinstance(s, ir.Load) and s not in region.additions
    )
    if any(region.lengths(buffer) is None for buffer in read):
        return None
    written = {s.buffer for s in outer if not isinstance(s, ir.Load)}
    return [buffer for buffer in read if buffer in written]


class Checkpoints:
    def __init__(self, tape: Tape, loop: ir.Loop, spacing: Spacing, turns: ir.Value) -> None:
        self.tape, self.build, self.loop, self.spacing = tape, tape.build, loop, spacing
        self._turns, state = turns, state_of(tape.region, loop) or ()
        self._lengths = {buffer: tape.region.lengths(buffer) or () for buffer in state}
        self._copies = {buffer: replace(buffer) for buffer in state}
        # For each slot: the arrays, the carried values, and the number of its block.
        self._stacks = {
            each: new_temporary(each.type, "checkpoints") for each in (*state, *loop.carried)
        }
        self._blocks, self._top = new_temporary(I64, "blocks"), new_temporary(I64, "top")

    def reverse(self, sweep: Sweep, backwards: Backwards, bars: Values) -> Values:
        build, tape, loop = self.build, self.tape, self.loop
        if tape.parent is None and tape.region.block[loop] is tape.body and is_counted(loop):
            tape.instead[loop] = self._first_run
        else:
            self._start_from_tape()
        for buffer, copy in self._copies.items():
            lengths = [*map(tape.recall, self._lengths[buffer])]
            build.declare(copy) if copy.space == "private" else build.allocate(copy, lengths)

        def step(carried: Values) -> Values:
            end, top, *bars = carried
            start = build.load(self._blocks, top)
            hop = _hop(build, build.op("sub", end, start), build.op("sub", self.spacing.slots, top))
            block, last = build.op("add", start, hop), build.op("sub", end, 1)
            values = self._run(self._recorder(), start, block, self._restore(top), self._turns)

            def finish() -> Values:
                is_spent = build.cast(build.op("eq", hop, 0), I64)
                news = self._reverse_block(sweep, backwards, block, values, bars)
                return [last, build.op("sub", top, is_spent), *news]

            def push() -> Values:
                above = build.op("add", top, 1)
                self._save(above, block, values, self._copies.__getitem__, tape.recall)
                return [end, above, *bars]

            return build.if_(build.op("eq", block, last), finish, push)

        initial = build.ceil_div(self._turns, self.spacing.turns), build.load(self._top), *bars
        return repeat_while(build, lambda carried: build.op("lt", 0, carried[0]), step, initial)[2:]

    def _allocate(self, get: Callable[[ir.Value], ir.Value]) -> None:
        slots = ir.constant(self.spacing.slots)
        for each, stack in self._stacks.items():
            lengths = self._lengths[each] if isinstance(each, ir.Buffer) else ()
            self.build.allocate(stack, [slots, *map(get, lengths)])
        self.build.allocate(self._blocks, [slots])
        self.build.allocate(self._top, [])

    def _first_run(self, copy: Recorder) -> Values:
        """The forward sweep itself pushes checkpoints, as it knows how far it will go."""
        build, (turns,) = self.build, copy.values(turns_of(self.loop).values())
        blocks = build.ceil_div(turns, self.spacing.turns)
        self._allocate(copy.value)

        def step(carried: Values) -> Values:
            start, top, *values = carried
            self._save(top, start, values, lambda buffer: buffer, copy.value)
            left, room = build.op("sub", blocks, start), build.op("sub", self.spacing.slots, top)
            is_last = build.op("or", build.op("eq", left, 1), build.op("eq", room, 1))
            stop = build.op(
                "add", start, build.op("select", is_last, left, _hop(build, left, room))
            )
            return [stop, build.op("add", top, 1), *self._run(copy, start, stop, values, turns)]

        initial = ir.ZERO, ir.ZERO, *copy.values(self.loop.initial)
        _, count, *results = repeat_while(
            build, lambda c: build.op("lt", c[0], blocks), step, initial
        )
        build.store(self._top, [], build.op("sub", count, 1))
        return results

    def _start_from_tape(self) -> None:
        build, tape = self.build, self.tape
        self._allocate(tape.recall)
        for buffer, lengths in self._lengths.items():
            element = tape.snapshot(buffer, self.loop)
            fill(build, self._stacks[buffer], [*map(tape.recall, lengths)], element, [ir.ZERO])
        for value, initial in zip(self.loop.carried, self.loop.initial, strict=True):
            build.store(self._stacks[value], [ir.ZERO], tape.recall(initial))
        build.store(self._blocks, [ir.ZERO], ir.ZERO)
        build.store(self._top, [], ir.ZERO)

    def _slot(self, top: ir.Value) -> ir.Value:
        """The same number, in a form whose range an analysis can see."""
        return self.build.op("max", self.build.op("min", top, self.spacing.slots - 1), 0)

    def _save(
        self,
        top: ir.Value,
        block: ir.Value,
        values: Values,
        source: Callable[[ir.Buffer], ir.Buffer],
        get: Callable[[ir.Value], ir.Value],
    ) -> None:
        build, slot = self.build, [self._slot(top)]
        build.store(self._blocks, slot, block)
        for old, value in zip(self.loop.carried, values, strict=True):
            build.store(self._stacks[old], slot, value)
        for buffer, lengths in self._lengths.items():
            _copy(build, [*map(get, lengths)], self._stacks[buffer], slot, source(buffer), [])

    def _restore(self, top: ir.Value) -> Values:
        build, slot = self.build, [self._slot(top)]
        for buffer, lengths in self._lengths.items():
            shape = [*map(self.tape.recall, lengths)]
            _copy(build, shape, self._copies[buffer], [], self._stacks[buffer], slot)
        return [build.load(self._stacks[value], *slot) for value in self.loop.carried]

    def _tape(self, window: Window) -> Tape:
        copies = self._copies | copies_for(self.tape.region, self.loop.body)
        return Tape(self.tape.savings, self.build, self.loop.body, self.tape, copies, window)

    def _recorder(self) -> Recorder:
        return Recorder(self._tape(Window(self.loop, ir.ZERO, ir.ZERO)))

    def _turn_of(self, block: ir.Value, turns: ir.Value) -> ir.Value:
        build = self.build
        return build.op(
            "max", build.op("min", build.op("mul", block, self.spacing.turns), turns), 0
        )

    def _run(
        self, copy: Recorder, start: ir.Value, stop: ir.Value, values: Values, turns: ir.Value
    ) -> Values:
        """The turns of the blocks from `start` up to `stop`."""
        first, end = (self._turn_of(block, turns) for block in (start, stop))
        return self.build.for_(first, end, 1, values, lambda *turn: self._turn(copy, *turn))

    def _turn(self, copy: Recorder, number: ir.Value, values: Values) -> Values:
        copy.bind(self.loop.carried, values)
        if self.loop.span and not is_counted(self.loop):
            counter, start, _, step = self.loop.span
            copy.bind(
                [counter], [self.build.multiply_add(number, copy.value(step), copy.value(start))]
            )
        copy.bind([*turns_of(self.loop)], [number])
        return copy.inline(self.loop.body)

    def _reverse_block(
        self, sweep: Sweep, backwards: Backwards, block: ir.Value, values: Values, bars: Values
    ) -> Values:
        build, length = self.build, ir.constant(self.spacing.turns)
        first = self._turn_of(block, self._turns)
        stop = build.op("min", build.op("add", first, length), self._turns)
        tape = self._tape(window := Window(self.loop, first, length))

        def forward(copy: Recorder) -> None:
            copy.attend(window)
            build.for_(first, stop, 1, values, lambda *turn: self._turn(copy, *turn))

        return sweep(tape, forward, lambda: backwards(tape, first, stop, bars))


def _copy(
    build: Builder, lengths: Values, target: ir.Buffer, layer: Values, source: ir.Buffer, at: Values
) -> None:
    fill(build, target, lengths, lambda index: build.load(source, *at, *index), layer)


def _hop(build: Builder, blocks: ir.Value, slots: ir.Value) -> ir.Value:
    """How far to go for the next checkpoint, with so many slots, that in use among them.

    With s slots, and no block run more than r times, C(s + r, r) blocks can be reversed.
    """

    def once_more(carried: Sequence[ir.Value]) -> Values:
        runs, reach = build.op("add", carried[0], 1), carried[1]
        further = build.op("floordiv", build.op("mul", reach, build.op("add", slots, runs)), runs)
        return runs, further, reach

    def falls_short(carried: Values) -> ir.Value:
        return build.op("lt", carried[1], blocks)

    runs, _, before = repeat_while(build, falls_short, once_more, [ir.ZERO, ir.ONE, ir.ZERO])
    divisor = build.op("max", build.op("add", slots, build.op("sub", runs, 1)), 1)
    beyond = build.op("floordiv", build.op("mul", before, slots), divisor)
    return build.op("min", before, build.op("sub", blocks, beyond))
