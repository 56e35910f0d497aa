"""Fuses neighbouring parallel loops, so that an element is fetched once for both."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from triga.compiler.analysis.effects import Effects, are_private
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Draft
from triga.compiler.ir.rewriter import Rewriter

_MOST_ACCESSES = 64  # beyond which a body would run short of registers


def fuse(
    first: ir.Parallel, second: ir.Parallel, aliased: Collection[int], is_inner: bool
) -> ir.Parallel | None:
    """One loop with the results of both, if they have the same extent and an array in common.

    That is sound if what one writes, the other reaches only in the same iteration. Loops that may
    raise are left apart, since the first must have finished before the second does anything. So
    are those that sum floats, as the grouping of a sum must not depend on whether checks remain.
    Neither holds for two that only read, inside a parallel loop, which may report any bad index.
    """
    both = ir.Block((first, second))
    checks, sums = ir.find(both, ir.Check), first.carried + second.carried
    only_read = is_inner and not ir.find(both, ir.Store) and all(s.fault.implicit for s in checks)
    if (
        first.counts != second.counts
        or ir.find(both, ir.Atomic, ir.Fence)
        or any(value in first.results for value in ir.uses(ir.Block((second,))))
        or (not only_read and (checks or any(value.type.kind in "fc" for value in sums)))
        or len(ir.accesses(both)) > _MOST_ACCESSES
        # A nest has its own best order, which a body of two would lose.
        or any(ir.find(loop.body, ir.Loop, ir.Parallel) for loop in (first, second))
    ):
        return None
    effects = Effects(both, aliased)
    arrays = [{s.buffer for s in ir.accesses(loop.body)} for loop in (first, second)]
    if not (common := arrays[0] & arrays[1]) or any(map(effects.is_aliased, effects.written)):
        return None

    copy = Rewriter(Builder(first.at))
    copy.bind(second.counters, first.counters)
    with copy.build.inside(Draft(repeats=True)) as draft:
        yields = copy.inline(first.body)
        # What the first has just stored need not be fetched, which would stall a CPU's vectors.
        if draft.statements and isinstance(last := draft.statements[-1], ir.Store):
            draft.contents[last.buffer] = {last.index: last.value}
        yields += copy.inline(second.body)
    fused = replace(
        first,
        carried=first.carried + second.carried,
        initial=first.initial + second.initial,
        body=draft.close(yields),
        results=first.results + second.results,
        reductions=first.reductions + second.reductions,
    )
    # The new body may have lost a load, whose element then still counts.
    places = [replace(s, index=tuple(copy.values(s.index))) for s in ir.accesses(both)]
    shared = ([s for s in places if s.buffer is buffer] for buffer in common & effects.written)
    return fused if all(are_private(accesses, fused, ()) for accesses in shared) else None
