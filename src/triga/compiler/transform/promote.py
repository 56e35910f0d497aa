"""Turns private arrays that are only indexed by constants into plain values.

Each element is a *cell*. A branch yields, and a loop carries, the cells that it stores to.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TypeAlias

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Values
from triga.compiler.ir.rewriter import Rewriter

Cell: TypeAlias = tuple[ir.Buffer, ir.Value]


def promote(
    block: ir.Block, only: Collection[ir.Buffer] | None = None, reduction: str | None = None
) -> ir.Block:
    """A serial loop that was written as a parallel one names its reductions. If it gains cells,
    each is the `reduction`; with none given, the loop becomes an ordinary one."""
    promoted = {s.buffer for s in ir.find(block, ir.Declare) if only is None or s.buffer in only}
    for s in ir.walk(block):
        if isinstance(s, ir.Access) and not isinstance(s.index[0] if s.index else 0, ir.Constant):
            promoted.discard(s.buffer)
        if isinstance(s, ir.Loop):  # a head has no way to yield them
            promoted -= {buffer for buffer, _ in _stored_cells([s.head])}
    return _Promoter(promoted, reduction).run(block) if promoted else block


def _stored_cells(blocks: Sequence[ir.Block]) -> list[Cell]:
    """The private cells from outside these blocks that they store to."""
    inside = [s for block in blocks for s in ir.walk(block)]
    declared = {s.buffer for s in inside if isinstance(s, ir.Declare)}
    stores = (s for s in inside if isinstance(s, ir.Store) and s.buffer.space == "private")
    return list(dict.fromkeys((s.buffer, s.index[0]) for s in stores if s.buffer not in declared))


class _Promoter(Rewriter):
    """Gives each cell a variable, whose entry in `mapping` follows the stores."""

    def __init__(self, promoted: set[ir.Buffer], reduction: str | None) -> None:
        super().__init__()
        self.promoted, self.reduction = promoted, reduction
        self.cells: dict[Cell, ir.Variable] = {}

    def variable(self, buffer: ir.Buffer, index: ir.Value) -> ir.Variable:
        if (buffer, index) not in self.cells:
            self.cells[buffer, index] = ir.Variable(buffer.type, "an array's element")
            self.mapping[self.cells[buffer, index]] = ir.constant(0, buffer.type)
        return self.cells[buffer, index]

    def rewrite(self, s: ir.Statement) -> Values:
        if isinstance(s, ir.Load | ir.Store | ir.Declare) and s.buffer in self.promoted:
            if isinstance(s, ir.Load):
                return [self.value(self.variable(s.buffer, s.index[0]))]
            if isinstance(s, ir.Store):
                self.mapping[self.variable(s.buffer, s.index[0])] = self.value(s.value)
            return ()
        if not isinstance(s, ir.If | ir.Loop | ir.Parallel):
            return super().rewrite(s)
        cells = tuple(self.variable(*c) for c in _stored_cells(s.blocks) if c[0] in self.promoted)
        results = self._branch(s, cells) if isinstance(s, ir.If) else self._loop(s, cells)
        self.bind(cells, results[len(s.results) :])
        return results[: len(s.results)]

    def _branch(self, branch: ir.If, cells: tuple[ir.Variable, ...]) -> Values:
        before = self.values(cells)

        def side(block: ir.Block) -> Values:
            self.bind(cells, before)
            return self.inline(_also_yielding(block, cells))

        condition = self.value(branch.condition)
        if isinstance(condition, ir.Constant):
            return side(branch.then if condition.value else branch.otherwise)
        sides = (lambda: side(branch.then)), (lambda: side(branch.otherwise))
        return self.build.if_(condition, *sides, branch.shortcut)

    def _loop(self, loop: ir.Loop | ir.Parallel, cells: tuple[ir.Variable, ...]) -> Values:
        wider = replace(
            loop,
            carried=(*loop.carried, *cells),
            initial=(*loop.initial, *cells),
            body=_also_yielding(loop.body, cells),
            results=(*loop.results, *(replace(cell) for cell in cells)),
        )
        if cells and isinstance(wider, ir.Loop) and wider.reductions is not None:
            names = (*wider.reductions, *[self.reduction] * len(cells)) if self.reduction else None
            wider = replace(wider, reductions=names)
        return super().rewrite(wider)


def _also_yielding(block: ir.Block, values: Sequence[ir.Value]) -> ir.Block:
    return ir.Block(block.statements, (*block.yields, *values))
