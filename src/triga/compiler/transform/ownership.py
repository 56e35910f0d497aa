"""Restricts a phase to the work that falls in one slab of an array: "the owner computes".

In `u[row[s], column[s]] += kick[s]` nobody knows beforehand where an iteration lands. So every
device starts every iteration, works out `row[s]`, and goes on only if that row is its own. The
guard also tells the analysis that nothing outside the slab is touched.

That is sound if exactly one device goes on, and the others have changed nothing by then.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Values
from triga.compiler.ir.rewriter import Rewriter


def restrict(
    body: ir.Block,
    array: int,
    axis: int,
    bounds: Sequence[ir.Value],
    aliased: Collection[int],
    may_round: bool,
) -> ir.Block | None:
    """The body under that guard, or None if there is no sound place for one."""
    changing = {write.buffer for write in ir.find(body, ir.Store, ir.Atomic)}
    if aliased or ir.find(body, ir.Barrier, ir.Collective, ir.Fence):
        return None
    body = Rewriter(rule=partial(_load_once, changing)).run(body)
    key = next(s.index[axis] for s in ir.accesses(body) if s.buffer.number == array)
    region = next(iter(ir.find(body, ir.Parallel, ir.Groups)), None)
    inner = region.body if region else body
    path = _path_to(key, inner)
    block, start = path[-1] if path else (inner, -1)
    before, rest = block.statements[: start + 1], ir.Block(block.statements[start + 1 :])

    guarded = set(ir.walk(rest))
    around = [block.statements[position] for block, position in path[:-1]]
    carried = region.carried if isinstance(region, ir.Parallel) else ()
    lead = takewhile(lambda s: not ir.holds_region(s), body.statements) if region else ()
    unguarded = [s for s in (*lead, *ir.walk(inner)) if s not in guarded]
    if (
        any(_must_be_guarded(s, changing, may_round) for s in unguarded)
        or not set(carried).isdisjoint(ir.uses(ir.Block(before)))
        or (around and carried)
        or not all(_can_be_dealt_out(s, key, changing) for s in around)
    ):
        return None
    return _Guard(block, start + 1, key, bounds, carried).run(body)


def _must_be_guarded(s: ir.Statement, changing: Collection[ir.Buffer], may_round: bool) -> bool:
    if isinstance(s, ir.Access):
        return s.buffer in changing and s.buffer.space != "private"
    return isinstance(s, ir.Op) and s.type.kind in "fc" and not may_round


def _can_be_dealt_out(s: ir.Statement, key: ir.Value, changing: Collection[ir.Buffer]) -> bool:
    """Whether a branch or a serial loop around the guard lets devices take turns in any order."""
    if s.defined or (isinstance(s, ir.Loop) and s.head.statements):
        return False
    if not isinstance(s, ir.Loop):
        return True
    apart = [key, *([s.span.counter] if s.span else [])]
    accesses = ir.accesses(ir.Block((s,)))
    for buffer in changing:
        axes = list(zip(*(a.index for a in accesses if a.buffer is buffer), strict=True))
        if not any(set(indices) == {value} for indices in axes for value in apart):
            return False
    return True


def _path_to(value: ir.Value, block: ir.Block) -> list[tuple[ir.Block, int]]:
    """The blocks, and positions in them, that lead to where a value is defined."""
    for position, statement in enumerate(block.statements):
        if value in statement.defined:
            return [(block, position)]
        for inner in statement.blocks:
            if path := _path_to(value, inner):
                return [(block, position), *path]
        if value in ir.bound_inside(statement):
            return [(block, position), (statement.blocks[-1], -1)]
    return []


def _load_once(changing: Collection[ir.Buffer], copy: Rewriter, s: ir.Statement) -> Values | None:
    """Makes each use of `row[s]` the same value, so that one guard bounds them all."""
    if not isinstance(s, ir.Load) or s.buffer in changing or s.type.kind not in "iu":
        return None
    key = s.buffer, *copy.index(s)
    for draft in copy.build.drafts:
        if key in draft.computed:
            return [draft.computed[key]]
    (copy.build.draft.computed[key],) = loaded = copy.rewrite(s)
    return loaded


class _Guard(Rewriter):
    def __init__(
        self, block: ir.Block, start: int, key: ir.Value, bounds: Values, carried: Values
    ) -> None:
        super().__init__()
        self.block, self.start, self.key = block, start, key
        self.bounds, self.carried = bounds, carried

    def inline(self, block: ir.Block) -> list[ir.Value]:
        if block is not self.block:
            return super().inline(block)
        self.inline(ir.Block(block.statements[: self.start]))
        build, key, (first, stop) = self.build, self.value(self.key), self.bounds
        # The last owner's `stop` is the largest integer, which is an index of its own too.
        is_below = build.op("or", build.op("lt", key, stop), build.op("eq", stop, 2**63 - 1))
        rest = replace(block, statements=block.statements[self.start :])
        return build.if_(
            build.op("and", build.op("le", first, key), is_below),
            lambda: self.inline(rest),
            lambda: self.values(self.carried),
        )
