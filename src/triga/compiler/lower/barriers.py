"""Runs a whole group on one thread, by cutting its code at the barriers.

Each *segment*, a run of statements with no barrier in it, becomes a loop over the group's items, a
vector at a time. A branch or loop that holds a barrier is the same for all items, so it stays
outside those loops, and is cut inside in turn. A value that outlives its segment is kept once if
it is uniform, computed again if that is cheap, and otherwise kept in an array with a slot for each
item.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import TypeAlias

from triga.compiler.analysis.variance import group_variance, synchronises
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Draft, Values
from triga.compiler.ir.operations import CHEAP, OPERATIONS
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.signature import Triple

LANE = ir.input_("lane")

_DEEPEST_RECOMPUTATION = 10

# What a segment must hand on as it ends: each variable, and the value that it takes.
Moves: TypeAlias = Sequence[tuple[ir.Variable, ir.Value]]


def cut_at_barriers(body: ir.Block, size: Triple, lanes: int, outer: Rewriter) -> None:
    """Emit one group through `outer`, whose mapping holds the values that all items share."""
    _Cutter(body, size, lanes, outer).block(body, ())


def _segments(block: ir.Block) -> Iterator[tuple[ir.Block, ir.Statement | None]]:
    """Each segment of a block, and the statement that ends it."""
    run: list[ir.Statement] = []
    for s in block.statements:
        if synchronises(s):
            yield ir.Block(tuple(run)), s
            run = []
        else:
            run.append(s)
    yield ir.Block(tuple(run)), None


class _Cutter:
    def __init__(self, body: ir.Block, size: Triple, lanes: int, outer: Rewriter) -> None:
        self.size, self.lanes, self.outer, self.build = size, lanes, outer, outer.build
        self.lane = LANE if lanes > 1 else ir.ZERO
        self.variance, self.inside = group_variance(body), ir.definitions(body)
        self.depth = cache(self._depth)
        self.slots: dict[ir.Value, ir.Buffer] = {}
        self.outliving: set[ir.Value] = set()
        self.array_uses: Counter[ir.Buffer] = Counter()
        self._analyse(body)
        self.widened = cache(self._widened)

    def _analyse(self, block: ir.Block) -> None:
        wanted = list(block.yields)
        for segment, end in _segments(block):
            wanted += ir.free_values(segment)
            mentions = ir.find(segment, ir.Load, ir.Store, ir.Declare)
            self.array_uses.update({s.buffer for s in mentions})
            for inner in end.blocks if end else ():
                self._analyse(inner)
            wanted += end.operands if end else ()
        while wanted:
            if (value := wanted.pop()) in self.inside and value not in self.outliving:
                self.outliving.add(value)
                wanted += (
                    value.args if isinstance(value, ir.Op) and self.is_recomputed(value) else ()
                )

    def _depth(self, value: ir.Value) -> float:
        """Of the cheap integer operations that make a value from ids and uniform values."""
        if isinstance(value, ir.Input) or self.variance.is_uniform(value):
            return 0
        if not isinstance(value, ir.Op) or OPERATIONS[value.name].cost > CHEAP:
            return math.inf
        return math.inf if value.type.kind == "f" else 1 + max(map(self.depth, value.args))

    def is_recomputed(self, value: ir.Value) -> bool:
        return 0 < self.depth(value) <= _DEEPEST_RECOMPUTATION

    def slot(self, value: ir.Value) -> ir.Buffer:
        size = 1 if self.variance.is_uniform(value) else math.prod(self.size)
        return self.slots.setdefault(value, ir.Buffer("kept", "local", value.type, size))

    def _widened(self, array: ir.Buffer) -> tuple[ir.Buffer, int]:
        """A private array has a column for each lane, or for each item if it spans segments."""
        columns = math.prod(self.size) if self.array_uses[array] > 1 else self.lanes
        return replace(array, space="local", size=array.size * columns), columns

    def block(self, block: ir.Block, targets: Sequence[ir.Variable]) -> Values:
        """Emit a block that yields to `targets`, and give the values of the uniform ones."""
        for segment, end in _segments(block):
            moves: Moves = ()
            if end is None:
                moves = list(zip(targets, block.yields, strict=True))
            elif isinstance(end, ir.Loop):
                moves = list(zip(end.carried, end.initial, strict=True))
            self._segment(segment, [m for m in moves if not self.variance.is_uniform(m[0])])
            if isinstance(end, ir.If):
                self._branch(end)
            elif isinstance(end, ir.Loop):
                self._loop(end)
        return self.outer.values(self._uniform(block.yields, targets))

    def _uniform(self, values: Sequence[ir.Value], like: Sequence[ir.Value]) -> list[ir.Value]:
        return [v for v, model in zip(values, like, strict=True) if self.variance.is_uniform(model)]

    def _branch(self, branch: ir.If) -> None:
        results = self.build.if_(
            self.outer.value(branch.condition),
            lambda: self.block(branch.then, branch.results),
            lambda: self.block(branch.otherwise, branch.results),
        )
        self.outer.bind(self._uniform(branch.results, branch.results), results)

    def _loop(self, loop: ir.Loop) -> None:
        outer, build = self.outer, self.build
        self.slots.update(zip(loop.results, map(self.slot, loop.carried), strict=True))
        initial = outer.values(self._uniform(loop.initial, loop.carried))
        span = loop.span and ir.Span(
            *outer.fresh([loop.span.counter]), *outer.values(loop.span[1:])
        )
        carried = outer.fresh([value for value in loop.carried if self.variance.is_uniform(value)])
        with build.inside(Draft(repeats=True)) as head:
            going_on = self.block(loop.head, [ir.Variable(ir.TRUE.type)])
            with build.inside(Draft()) as body:
                yields = self.block(loop.body, loop.carried)
        build.at = loop.at
        results = build.loop(span, carried, initial, head.close(going_on), body.close(yields))
        outer.bind(self._uniform(loop.results, loop.carried), results)

    def _segment(self, segment: ir.Block, moves: Moves) -> None:
        build, (width, height, depth) = self.build, self.size
        statements = self._hoist_uniform(segment.statements)
        defined = [value for s in statements for value in s.defined if value in self.outliving]
        kept = [value for value in defined if not self.is_recomputed(value)]

        def vector(x: ir.Value, y: ir.Value, z: ir.Value) -> None:
            item = _Item(self, (x, y, z))
            item.inline(ir.Block(statements))
            # All are fetched before any is stored, since carried values may trade places.
            pairs = [
                (value, item.value(source))
                for value, source in [*zip(kept, kept, strict=True), *moves]
            ]
            for value, new in pairs:
                build.store(self.slot(value), [item.place(value)], new)

        def row(y: ir.Value, z: ir.Value) -> None:
            def turn(base: ir.Value, _: Values) -> None:
                x = build.op("add", base, self.lane)
                exists = build.op("lt", x, width) if width % self.lanes else ir.TRUE
                build.if_(exists, lambda: vector(x, y, z))

            build.for_(0, width, self.lanes, (), turn)

        if statements or moves:
            build.for_(
                0, depth, 1, (), lambda z, _: build.for_(0, height, 1, (), lambda y, _: row(y, z))
            )
        for value in filter(self.variance.is_uniform, kept):
            self.outer.mapping[value] = build.load(self.slot(value), ir.ZERO)

    def _hoist_uniform(self, statements: Sequence[ir.Statement]) -> tuple[ir.Statement, ...]:
        """Do once for the group what needs nothing from the statements that stay."""
        staying: list[ir.Statement] = []
        their_values: set[ir.Value] = set()
        may_load = True
        for s in statements:
            pure = isinstance(s, ir.Op) or (isinstance(s, ir.Load) and may_load)
            if (
                pure
                and self.variance.is_uniform(*s.defined)
                and their_values.isdisjoint(s.operands)
            ):
                self.outer.visit(s)
                continue
            staying.append(s)
            their_values.update(s.defined)
            may_load &= not ir.contains(s, ir.Store, ir.Atomic, ir.Check, ir.Fence)
        return tuple(staying)


class _Item(Rewriter):
    """Copies a segment for one vector of items, fetching what earlier segments left for it."""

    def __init__(self, cutter: _Cutter, ids: tuple[ir.Value, ir.Value, ir.Value]) -> None:
        super().__init__(cutter.build)
        self.cutter, self.top = cutter, cutter.build.draft
        self.bind([ir.input_("local_id", d) for d in range(3)], ids)
        row = self.build.multiply_add(ids[2], cutter.size[1], ids[1])
        self.flat = self.build.multiply_add(row, cutter.size[0], ids[0])

    def place(self, value: ir.Value) -> ir.Value:
        return ir.ZERO if self.cutter.variance.is_uniform(value) else self.flat

    def value(self, old: ir.Value) -> ir.Value:
        cutter, build = self.cutter, self.build
        if old in self.mapping:
            return self.mapping[old]
        if cutter.variance.is_uniform(old):
            return cutter.outer.value(old)
        with build.inside(self.top):
            if isinstance(old, ir.Op) and cutter.is_recomputed(old):
                self.mapping[old] = build.op(old.name, *self.values(old.args), type=old.type)
            else:
                self.mapping[old] = build.load(cutter.slot(old), self.flat)
        return self.mapping[old]

    def buffer(self, old: ir.Buffer) -> ir.Buffer:
        return self.cutter.widened(old)[0] if old.space == "private" else old

    def index(self, access: ir.Access) -> Values:
        (position,) = self.values(access.index)
        if access.buffer.space != "private":
            return [position]
        columns = self.cutter.widened(access.buffer)[1]
        column = self.flat if self.cutter.array_uses[access.buffer] > 1 else self.cutter.lane
        return [self.build.multiply_add(position, columns, column)]

    def rewrite(self, s: ir.Statement) -> Values:
        return () if isinstance(s, ir.Declare) else super().rewrite(s)
