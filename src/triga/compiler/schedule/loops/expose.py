"""Brings out all the parallelism of a kernel, in nests that are as nearly perfect as can be.

It works from the innermost loop outwards, and settles whatever a rule makes by the same rules. The
ways of writing one computation then meet in one form: its independent axes in one parallel loop,
and its reductions in loops inside that. Nothing here looks at sizes.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator

from triga.compiler.analysis.independence import Recurrences
from triga.compiler.analysis.launch import Variant
from triga.compiler.analysis.strides import Strides
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Draft, Values
from triga.compiler.ir.rewriter import Rewriter, renaming
from triga.compiler.ir.verifier import verify
from triga.compiler.schedule.loops import fusion, holding, perfect
from triga.compiler.schedule.loops.counting import counts_in, made_atomic
from triga.compiler.schedule.loops.nest import Remark
from triga.compiler.signature import Target
from triga.compiler.transform.prune import prune
from triga.compiler.transform.reductions import why_serial
from triga.compiler.transform.serialise import serialise_inner_loops


def expose(
    body: ir.Block,
    variant: Variant,
    target: Target,
    wanted: Collection[ir.RegionId],
    counting: Collection[ir.Loop] = (),
) -> tuple[ir.Block, list[Remark]]:
    """Of the serial loops, only those `wanted` are changed. Those `counting` get atomics."""
    if not wanted and len(ir.find(body, ir.Parallel, ir.Atomic)) < 2:
        return body, []
    exposer = _Exposer(variant, target, wanted)
    exposed = exposer.run(exposer.with_atomics(body, counting))
    if exposer.has_changed:
        verify(body := prune(exposed))
    return body, list(exposer.remarks.values())


def counting_loops(block: ir.Block, variant: Variant) -> Iterator[tuple[ir.Loop, Recurrences]]:
    """The outermost loops that nothing but updates of integers keeps serial."""
    recurrences = {each.loop: each for each in variant.recurrences}
    for s in block.statements:
        if isinstance(s, ir.Loop) and (own := recurrences.get(s.id)):
            if not own.arrays:
                continue
            rest = own._replace(arrays=frozenset())
            is_apart = all(
                a.space == "argument" and a.number not in variant.aliased for a in own.arrays
            )
            if (
                is_apart
                and counts_in(s, own.arrays)
                and not (_obstacle(s, rest, variant) or why_serial(s))
            ):
                yield s, own
                continue
        for inner in () if isinstance(s, ir.Region) else s.blocks:
            yield from counting_loops(inner, variant)


def outermost_in_parallel(
    body: ir.Block, variant: Variant, wanted: Collection[ir.RegionId]
) -> ir.Block:
    """The kernel as if those of these loops that are independent had been written as parallel."""
    recurrences = {each.loop: each for each in variant.recurrences if not each.elements}

    def rule(copy: Rewriter, s: ir.Statement) -> Values | None:
        if not (isinstance(s, ir.Loop) and s.id in wanted and s.id in recurrences):
            return None
        made = not _obstacle(s, recurrences[s.id], variant) and holding.parallel_holding(s, ())
        return copy.inline(made) if made else None

    return serialise_inner_loops(Rewriter(rule=rule).run(body)) if wanted else body


class _Exposer(Rewriter):
    def __init__(self, variant: Variant, target: Target, wanted: Collection[ir.RegionId]) -> None:
        super().__init__()
        self.variant, self.target, self.wanted = variant, target, wanted
        self.recurrences = {each.loop: each for each in variant.recurrences}
        self.remarks: dict[object, Remark] = {}  # the last word on each loop, and each other move
        self.has_changed = False
        self.depth = 0  # of parallel loops around the statement

    def with_atomics(self, body: ir.Block, loops: Collection[ir.Loop]) -> ir.Block:
        updates: dict[ir.Store, ir.Load] = {}
        for loop in loops:
            counted = self.recurrences[loop.id].arrays
            updates |= counts_in(loop, counted) or {}
            for inner in ir.find(ir.Block((loop,)), ir.Loop):
                if own := self.recurrences.get(inner.id):
                    rest = own.arrays - counted, own.elements - counted
                    self.recurrences[inner.id] = Recurrences(inner.id, *rest)
        return prune(made_atomic(body, updates)) if updates else body

    def rewrite(self, s: ir.Statement) -> Values:
        if not isinstance(s, ir.Loop | ir.Parallel):
            return super().rewrite(s)
        self.depth += isinstance(s, ir.Parallel)
        with self.build.inside(Draft()) as draft:
            super().rewrite(s)
        self.depth -= isinstance(s, ir.Parallel)
        loop, self.build.at = _pruned(*draft.statements), s.at
        better = self._serial(loop) if isinstance(loop, ir.Loop) else self._parallel(loop)
        if better is not None:
            self.has_changed = True
            return self.inline(better)
        if isinstance(loop, ir.Parallel) and self._fuse(loop):
            return loop.results
        return self.build.emit(loop).results

    def _say(self, loop: ir.Statement, what: str, why: str, key: object = None) -> None:
        self.remarks[key or (loop.at, what)] = Remark(loop.at, what, why)

    def _serial(self, loop: ir.Loop) -> ir.Block | None:
        if loop.id not in self.wanted:
            return None
        recurrences = self.recurrences[loop.id]
        reason = _obstacle(loop, recurrences, self.variant)
        if not reason and (parallel := holding.parallel_holding(loop, recurrences.elements)):
            is_reduction = recurrences.elements or loop.carried
            how = "meet only in reductions" if is_reduction else "are independent"
            self._say(loop, "may run in parallel", f"its turns {how}", loop.id)
            return parallel
        if sunk := self._sink(loop):
            return sunk
        if separated := self._separate(loop, recurrences):
            return separated
        reason = reason or why_serial(loop) or "an element of it is no reduction"
        self._say(loop, "stays serial", reason, loop.id)
        return None

    def _sink(self, loop: ir.Loop) -> ir.Block | None:
        if not (loop.span and (sunk := perfect.sink(loop, self.variant.aliased))):
            return None
        counter, strides = loop.span.counter, Strides(loop.body, self.variant.strides)
        own = {s.buffer for s in ir.find(loop.body, ir.Declare)}
        distances = {s: strides.distance(s, counter) for s in ir.accesses(loop.body)}
        if not any(distances[s] for s in distances if s.buffer.space == "argument"):
            return None  # A time loop may be very long, and must stay where Ctrl-C can end it.
        written = frozenset(s.buffer for s in ir.find(loop.body, ir.Store)) - own
        changing = [s for s in distances if s.buffer in written]
        (inner,) = ir.regions(sunk)
        varying = ir.definitions(inner.body)
        is_fixed = all(ir.is_invariant(index, varying) for s in changing for index in s.index)
        if is_fixed and len({(s.buffer, s.index) for s in changing}) == len(written):
            self.recurrences[loop.id] = Recurrences(loop.id, frozenset(), written)
        elif not (self.target.has_groups or any(distances[s] == 1 for s in changing)):
            return None  # A CPU had better stream through rows than walk down columns.
        self._say(loop, "goes inside its inner loop", "each iteration of that has its own elements")
        return sunk

    def _separate(self, loop: ir.Loop, recurrences: Recurrences) -> ir.Block | None:
        """If one part can then run in parallel, and the other can sink."""
        if _obstacle(loop, recurrences._replace(arrays=frozenset()), self.variant):
            return None
        if not (parts := perfect.separate(loop, recurrences, self.variant.aliased)):
            return None
        first = holding.parallel_holding(parts[0], recurrences.elements)
        if not (first and (second := self._sink(parts[1]))):
            return None
        self._say(loop, "separated in two", "only some of its stores depend on other turns")
        return ir.Block(
            renaming(Rewriter(Builder(loop.at))).run(first).statements + second.statements
        )

    def _parallel(self, loop: ir.Parallel) -> ir.Block | None:
        aliased = self.variant.aliased
        widened = {sums.array for sums in self.variant.widened if sums.region == loop.id}
        if better := holding.accumulate(loop, widened, aliased, is_inner=self.depth > 0):
            self._say(loop, "updates become a reduction", "an axis keeps to one element")
        elif better := perfect.collapse(loop, aliased):
            self._say(loop, "collapsed with its inner loop", "the nest is rectangular")
        elif better := perfect.distribute(loop, aliased):
            self._say(loop, "distributed over its body", "that makes an inner nest perfect")
        return better

    def _fuse(self, loop: ir.Parallel) -> bool:
        """Join a loop to the last one that was emitted, if only arithmetic has come since."""
        statements = self.build.draft.statements
        first = next((s for s in reversed(statements) if not isinstance(s, ir.Op)), None)
        if not isinstance(first, ir.Parallel):
            return False
        later: dict[object, ir.Statement] = {}  # the arithmetic that has to wait for both
        for s in statements[statements.index(first) + 1 :]:
            later |= {s: s} if any(v in first.results or v in later for v in s.operands) else {}
        if any(value in later for value in ir.uses(ir.Block((loop,)))):
            return False
        if fused := fusion.fuse(first, loop, self.variant.aliased, self.depth > 0):
            statements[:] = [s for s in statements if s is not first and s not in later]
            self.build.emit(fused)
            statements += later.values()
            self.has_changed = True
            self._say(loop, f"fused with line {first.at.line}", "the two use the same elements")
        return fused is not None


def _obstacle(loop: ir.Loop, recurrences: Recurrences, variant: Variant) -> str | None:
    """What keeps a loop serial, leaving aside the values that it carries."""
    if recurrences.arrays:
        names = " and ".join(sorted({f"`{array.name}`" for array in recurrences.arrays}))
        return f"its turns may depend on each other through {names}"
    raises = any(not check.fault.implicit for check in ir.find(loop.body, ir.Check))
    if raises and loop.reductions is None:
        return "the first turn to raise must win"
    widened = {sums.region for sums in variant.widened}
    has_stages = any(inner.id in widened for inner in ir.regions(loop.body))
    if has_stages or any(s.buffer.space == "frame" for s in ir.accesses(loop.body)):
        return "its turns share scratch memory"
    return None


def _pruned(loop: ir.Statement) -> ir.Loop | ir.Parallel:
    """With no dead code in the way of a rule."""
    (loop,) = prune(ir.Block((loop,), loop.defined)).statements or (loop,)
    assert isinstance(loop, ir.Loop | ir.Parallel)
    return loop
