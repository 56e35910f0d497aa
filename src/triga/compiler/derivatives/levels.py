"""The passes of differentiation, in order."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Mapping
from functools import partial

from triga.compiler.derivatives.budget import Ledger, Spacings
from triga.compiler.derivatives.checkpoints import Spacing, state_of
from triga.compiler.derivatives.emitting import zero
from triga.compiler.derivatives.forward import push_forward
from triga.compiler.derivatives.gathers import gather
from triga.compiler.derivatives.normal_form import (
    Births,
    with_numbered_turns,
    with_plain_tests,
    with_steady_decisions,
)
from triga.compiler.derivatives.parallel_loops import tame_parallel_loops
from triga.compiler.derivatives.region import Region
from triga.compiler.derivatives.reverse import Reversal
from triga.compiler.derivatives.zeros import spell_out_scales
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Values
from triga.compiler.ir.marks import REVERSE, Mark, level_of, levels_in, mark_of
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.verifier import verify
from triga.compiler.transform.promote import promote
from triga.compiler.transform.prune import prune


def differentiate(block: ir.Block, spacings: Spacings, fast_math: bool) -> tuple[ir.Block, Ledger]:
    ledger = Ledger()
    for level in levels_in(block):
        block = prune(promote(prune(block)))  # so that small arrays are values, and sums are seen
        marks = (mark for s in ir.find(block, ir.Loop) if (mark := mark_of(s)))
        ledger.copies *= 2 if ledger.tapes else 1
        if any(mark.name == REVERSE and mark.level == level for mark in marks):
            block = _Reverser(level, dict(spacings), ledger).run(block)
        else:
            tamed = prune(tame_parallel_loops(Region(block, level, None)))
            block = push_forward(Region(tamed, level, None))
        verify(block := _without(level, block))
    return prune(spell_out_scales(prune(block), fast_math)), ledger


class _Reverser(Rewriter):
    def __init__(self, level: int, spacings: Mapping[ir.RegionId, Spacing], ledger: Ledger) -> None:
        super().__init__()
        self.level, self.spacings, self.ledger = level, spacings, ledger
        self.numbers = itertools.count()

    def inline(self, block: ir.Block) -> list[ir.Value]:
        statements = block.statements
        for end, s in enumerate(statements):
            if (mark := mark_of(s)) and (mark.name, mark.level) == (REVERSE, self.level):
                births = (
                    n
                    for n, x in enumerate(statements)
                    if isinstance(x, ir.Allocate) and x.buffer in mark.inputs
                )
                first = next(births, end)
                super().inline(ir.Block(statements[:first]))
                rest = ir.Block(statements[end + 1 :], block.yields)
                inside = ir.Block(statements[first:end])
                lasting = [
                    v
                    for v in ir.free_values(ir.Block((s, *rest.statements), rest.yields))
                    if v in ir.definitions(inside)
                ]
                self._reverse(ir.Block(inside.statements, tuple(lasting)), mark, s.blocks[1])
                return super().inline(rest)
        return super().inline(block)

    def _reverse(self, block: ir.Block, mark: Mark, seeds: ir.Block) -> None:
        """The block yields those of its values that are used after it."""
        lasting, region = block.yields, partial(Region, level=self.level, mark=mark)
        block = prune(tame_parallel_loops(region(block)))
        births = Births(region(with_plain_tests(region(block))))
        final = region(with_numbered_turns(region(with_steady_decisions(prune(births.block)))))
        renamed = Rewriter()
        renamed.bind(lasting, final.root.yields)
        # A loop that an inner level wrote has a new identity each time, so its place names it.
        loops = ir.find(final.root, ir.Loop)
        names: dict[ir.RegionId, Hashable] = {s.id: (self.level, next(self.numbers)) for s in loops}
        spacings = {id: self.spacings[name] for id, name in names.items() if name in self.spacings}
        reversal = Reversal(final, mark, renamed.run(seeds), births.bounds, spacings)
        self.bind(lasting, super().inline(gather(reversal.block, {*reversal.shadows.values()})))
        self._note(final, reversal, mark, names)

    def _note(
        self, region: Region, reversal: Reversal, mark: Mark, names: Mapping[ir.RegionId, Hashable]
    ) -> None:
        ledger = self.ledger
        ledger.limit = min(filter(None, (ledger.limit, mark.memory)), default=None)
        # Checkpoints would save nothing in a reverse that is itself reversed.
        ledger.tapes = {b: axes for b, axes in ledger.tapes.items() if not region.writes.get(b)}
        for store in reversal.stores:
            ledger.tapes[store.buffer] = [names.get(axis.loop.id) for axis in store.axes]
        for loop in filter(region.active.involves, ir.find(region.root, ir.Loop)):
            is_serial = not any(isinstance(outer, ir.Parallel) for outer in region.loops[loop])
            if is_serial and (state := state_of(region, loop)) is not None:
                ledger.states[names[loop.id]] = state


def _without(level: int, block: ir.Block) -> ir.Block:
    def rule(copy: Rewriter, s: ir.Statement) -> Values | None:
        if level_of(s) != level:
            return None
        if not isinstance(s, ir.Op):
            return ()
        return [zero(s) if s.name == "tangent" else copy.value(s.args[0])]

    return Rewriter(rule=rule).run(block)
