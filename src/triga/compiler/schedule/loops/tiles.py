"""What the moves that deal a loop out to a GPU's groups, a tile to each, have in common.

They all make some loads before their turn, or in another item. That is safe because iterations are
independent: unless an iteration has itself written to an array, what it reads there is what the
array held as the loop began. A tile that hangs over the edge of the loop repeats the loads of the
last iteration inside, and drops what they give, so no move reads what the loop would not have.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Draft, Values
from triga.compiler.ir.positions import product, unravel
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import I64, Type
from triga.compiler.lower.multiply_adds import fuse_multiply_adds
from triga.compiler.schedule.loops.nest import LoopNest
from triga.compiler.signature import Target
from triga.compiler.transform.prune import prune

ITEMS = 256  # in a group
_KEPT_FOR_COLLECTIVES = 2048  # bytes of local memory, through which a group agrees on a failure


def can_tile(nest: LoopNest) -> bool:
    """Groups hand on no reductions."""
    target, loop = nest.target, nest.loop
    has_room = target.has_groups and target.widest_group >= ITEMS
    return has_room and not loop.carried


def local_room(target: Target) -> int:
    return target.local_bytes - _KEPT_FOR_COLLECTIVES


@cache
def local_buffer(number: int, type: Type, size: int) -> ir.Buffer:
    """The versions of a loop for swapped arrays run as one stage, and so must share theirs."""
    return ir.Buffer(f"tile_{number}", "local", type, size)


def unaffected_loads(nest: LoopNest, statements: Iterable[ir.Statement]) -> set[ir.Load]:
    """Those, at any depth, that no write among the statements may come before."""
    loads: set[ir.Load] = set()
    written: set[object] = set()

    def memory(access: ir.Access) -> object:
        return "aliased" if access.buffer.number in nest.variant.aliased else access.buffer

    for s in statements:
        accesses = ir.accesses(ir.Block((s,)))
        written.update(memory(each) for each in accesses if not isinstance(each, ir.Load))
        loads.update(a for a in accesses if isinstance(a, ir.Load) and memory(a) not in written)
    return loads


def early_values(
    nest: LoopNest, statements: Sequence[ir.Statement], counters: Iterable[ir.Value] = ()
) -> dict[ir.Value, None]:
    """The operations and loads among the statements that follow from the counters alone."""
    known, unaffected = {*nest.loop.counters, *counters}, unaffected_loads(nest, statements)
    early: dict[ir.Value, None] = {}
    for s in statements:
        if isinstance(s, ir.Load) and not (s in unaffected and s.buffer.space == "argument"):
            continue
        operands = (v in early or v in known or v not in nest.varying for v in s.operands)
        if isinstance(s, ir.Op | ir.Load) and all(operands):
            early[s] = None
    return early


def early_loads(nest: LoopNest) -> list[ir.Load]:
    return [v for v in early_values(nest, nest.loop.body.statements) if isinstance(v, ir.Load)]


def fused(nest: LoopNest) -> LoopNest:
    """The nest as items run it: with serial inner loops, and with its multiply-adds made already.

    Iterations that run together may share a product, which would then no longer be fused.
    """
    nest = nest.serial
    if not nest.target.fma:
        return nest
    block = prune(fuse_multiply_adds(ir.Block((nest.loop,), nest.loop.results), fast_math=False))
    (loop,) = block.statements
    assert isinstance(loop, ir.Parallel)
    return replace(nest, loop=loop)


class IterationCopier(Rewriter):
    """Copies the statements of one iteration, apart from those whose values it was given."""

    def __init__(self, nest: LoopNest, build: Builder, given: Mapping[ir.Value, ir.Value]) -> None:
        super().__init__(build)
        self.nest, self.mapping = nest, dict(given)

    def visit(self, statement: ir.Statement) -> None:
        if not (statement.defined and statement.defined[0] in self.mapping):
            super().visit(statement)

    def early(self, value: ir.Value, is_guarded: bool = False) -> ir.Value:
        """One of the `early_values`. If that passes a check by, its loads need a guard."""
        if value in self.nest.varying and value not in self.mapping:
            assert isinstance(value, ir.Op | ir.Load)
            operands = [self.early(operand, is_guarded) for operand in value.operands]
            if is_guarded and isinstance(value, ir.Load):
                self.mapping[value] = _load_if_inside(self.build, value.buffer, operands)
            else:
                self.visit(value)
        return self.value(value)


def _load_if_inside(build: Builder, array: ir.Buffer, index: Values) -> ir.Value:
    tests = []
    for axis, position in enumerate(index):
        extent = ir.input_("extent", array.number, axis)
        tests += [build.op("le", 0, position), build.op("lt", position, extent)]
    return build.if_(build.all(tests), lambda: [build.load(array, *index)], lambda: [None])[0]


class GroupTile:
    """One group's part of a loop, as one of its items sees it."""

    def __init__(
        self, nest: LoopNest, build: Builder, corner: Mapping[int, ir.Value], item: ir.Value
    ) -> None:
        self.nest, self.build, self.corner, self.item = nest, build, corner, item

    def position(self, axis: int, offset: ir.Value | int) -> ir.Value:
        return self.build.op("add", self.corner[axis], offset)

    def length(self, axis: int, most: int) -> ir.Value:
        """Of the part that is inside the loop."""
        room = self.build.op("sub", self.nest.loop.counts[axis], self.corner[axis])
        return self.build.op("min", room, most)

    def iteration(
        self, offsets: Mapping[int, ir.Value | int], clamped: bool = False
    ) -> IterationCopier:
        """At these offsets from the corner or, if `clamped`, the nearest inside the loop."""
        build, loop, position = self.build, self.nest.loop, dict(self.corner)
        for axis, offset in offsets.items():
            position[axis] = self.position(axis, offset)
            if clamped:
                last = build.op("sub", loop.counts[axis], 1)
                position[axis] = build.op("min", position[axis], last)
        return IterationCopier(
            self.nest, build, {loop.counters[a]: at for a, at in position.items()}
        )

    def holds(self, offsets: Mapping[int, ir.Value | int]) -> ir.Value:
        build, counts = self.build, self.nest.loop.counts
        return build.all(build.op("lt", self.position(a, n), counts[a]) for a, n in offsets.items())

    def run(
        self, offsets: Mapping[int, ir.Value | int], given: Mapping[ir.Value, ir.Value]
    ) -> None:
        iteration = self.iteration(offsets)
        iteration.mapping.update(given)
        iteration.inline(self.nest.loop.body)
        self.build.at = self.nest.loop.at


def emit_groups(
    nest: LoopNest,
    build: Builder,
    lengths: Mapping[int, int],
    body: Callable[[GroupTile], None],
    items: int = ITEMS,
    margin: int = 0,
    registers: int | None = None,
) -> Values:
    """A group for each tile with these lengths on some axes.

    Neighbouring groups differ on the first of those, where tiles start a `margin` before the loop.
    """
    loop = nest.loop
    axes = [*lengths, *(a for a in reversed(range(len(loop.counts))) if a not in lengths)]
    margins = {axis: margin if axis == axes[0] else 0 for axis in axes}
    spans = {axis: build.op("add", loop.counts[axis], margins[axis]) for axis in axes}
    counts = [build.ceil_div(spans[axis], lengths.get(axis, 1)) for axis in axes]
    grid = counts[0], product(build, counts[1:2]), product(build, counts[2:])
    ids = tuple(ir.Variable(I64) for _ in range(6))
    with build.inside(Draft(repeats=True)) as draft:
        numbers = [*ids[:2], *unravel(build, ids[2], counts[:1:-1])[::-1]]
        corner = {
            axis: build.multiply_add(number, lengths.get(axis, 1), -margins[axis])
            for axis, number in zip(axes, numbers, strict=False)
        }
        body(GroupTile(nest, build, corner, ids[3]))
    size = items, 1, 1
    build.emit(ir.Groups(ids, grid, size, draft.close(), registers, at=loop.at, id=loop.id))
    return ()


def split(build: Builder, number: ir.Value, width: int) -> tuple[ir.Value, ir.Value]:
    """The row and the column of a place that is counted along rows."""
    return build.op("quot", number, width), build.op("rem", number, width)
