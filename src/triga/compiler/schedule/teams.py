"""The code of a team of GPU items, which run one iteration together and share its inner loops.

All of a team's items run the code that only computes, and so hold the same values. Code that
touches memory which the nest changes is left to the first, which tells the others what they need.

Joining a reduction or meeting at a barrier takes the whole group. A team that is the whole group
simply branches and loops as one. Smaller teams must keep in step with each other, so they go
through both sides of a branch, and idle in the one that they do not take.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import partial

from triga.compiler.analysis.effects import Effects
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Values
from triga.compiler.ir.items import SUBGROUP, place_in
from triga.compiler.ir.operations import identity
from triga.compiler.ir.positions import product, unravel
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.lower.collectives import Collectives
from triga.compiler.lower.containment import fail_together
from triga.compiler.transform.reductions import combine


class TeamCode(Rewriter):
    def __init__(
        self,
        outer: Rewriter,
        loop: ir.Parallel,
        collectives: Collectives,
        batch: int,
        aliased: Collection[int],
    ) -> None:
        super().__init__(outer.build)
        self.mapping, self.loop, self.collectives, self.batch = (
            outer.mapping,
            loop,
            collectives,
            batch,
        )
        self.width, self.is_group = loop.team.width, loop.team.width == collectives.items
        item = ir.input_("local_id", 0)
        places = (
            (ir.ZERO, item, ir.ZERO) if self.is_group else place_in(loop.team, self.build, item)
        )
        self.number, self.lane, self.first = places
        self.active: ir.Value = ir.TRUE
        self._effects, self._uses = Effects(loop.body, aliased), Counter(ir.uses(loop.body))
        self._handed_on = self._find_handed_on()
        self._may_have_failed_apart = False  # some items, in the part that was just emitted

    def iterate(self, indices: Values, exists: ir.Value, totals: Values) -> Values:
        """One iteration, whose share of the outer reductions goes to the first item's totals."""
        build, loop = self.build, self.loop
        self.bind((*loop.counters, *loop.carried), [*indices, *_identities(loop)])
        self.active = exists
        joined = combine(build, loop.reductions, totals, self.inline(loop.body))
        leads = build.op("and", exists, build.op("eq", self.lane, 0))
        return [build.op("select", leads, *pair) for pair in zip(joined, totals, strict=True)]

    def inline(self, block: ir.Block) -> list[ir.Value]:
        for holds_region, group in itertools.groupby(block.statements, ir.holds_region):
            statements = list(group)
            for part in [[s] for s in statements] if holds_region else [statements]:
                if holds_region:
                    self.visit(*part)
                else:
                    self._serial(part)
                is_leaf = not holds_region or isinstance(part[0], ir.Parallel)
                if is_leaf and not self._handed_on.isdisjoint(self._changing(part)):
                    self.build.barrier()
                if self._may_have_failed_apart and part[-1] is not self.loop.body.statements[-1]:
                    fail_together(self.build)
                self._may_have_failed_apart = False
        return self.values(block.yields)

    def _changing(self, statements: Sequence[ir.Statement]) -> set[object]:
        """The shared memory that these reach and the nest writes. Aliased arrays count as one."""
        effects, accesses = self._effects, ir.accesses(ir.Block(tuple(statements)))
        arrays = (s.buffer for s in accesses if s.buffer.space != "private")
        return {effects.is_aliased(b) or b for b in arrays if not effects.is_read_only(b)}

    def _find_handed_on(self) -> set[object]:
        """The memory that one part of the body may leave for other items in a later part."""
        visits = Counter[object]()

        def count(block: ir.Block, times: int) -> None:
            serial = [s for s in block.statements if not ir.holds_region(s)]
            by_the_first.update(self._changing(serial))
            for s in filter(ir.holds_region, block.statements):
                if isinstance(s, ir.Parallel):
                    visits.update(dict.fromkeys(self._changing([s]), times))
                else:
                    for inner in s.blocks:
                        count(inner, 2 if isinstance(s, ir.Loop) else times)

        by_the_first: set[object] = set()
        count(self.loop.body, 1)
        return {memory for memory, times in visits.items() if times > 1 or memory in by_the_first}

    def _serial(self, statements: Sequence[ir.Statement]) -> None:
        # Plain arithmetic is not guarded, as it may bound a loop that the whole group takes.
        common: list[ir.Statement] = []
        own: list[ir.Statement] = []
        pending: set[ir.Value] = set()
        for s in statements:
            if isinstance(s, ir.Op) and pending.isdisjoint(s.args):
                self.visit(s)
                continue
            pending.update(s.defined)
            (own if own or not self._effects.is_repeatable(s) else common).append(s)
        self._guarded(common, self.active)
        if own:
            leads = self.build.op("and", self.active, self.build.op("eq", self.lane, 0))
            wanted = self._guarded(own, leads)
            self.bind(wanted, [self._from_first(self.value(value)) for value in wanted])
            self._may_have_failed_apart = bool(ir.find(ir.Block(tuple(own)), ir.Check))

    def _guarded(self, statements: Sequence[ir.Statement], condition: ir.Value) -> list[ir.Value]:
        """Gives those of their values that are used elsewhere."""
        within = Counter(ir.uses(ir.Block(tuple(statements))))
        wanted = [v for s in statements for v in s.defined if self._uses[v] > within[v]]
        block, plain = ir.Block(tuple(statements), tuple(wanted)), self._plain()
        unseen = [ir.constant(0, value.type) for value in wanted]
        self.bind(wanted, self.build.if_(condition, lambda: plain.inline(block), lambda: unseen))
        return wanted

    def _plain(self) -> Rewriter:
        copy = Rewriter(self.build)
        copy.mapping = dict(self.mapping)
        return copy

    def _from_first(self, value: ir.Value) -> ir.Value:
        if self.width > SUBGROUP or self.loop.team.spacing > 1:
            return self.build.collective("broadcast", value, self.first)
        return self.collectives.shuffle(self.build, value, self.first)

    def rewrite_if(self, branch: ir.If) -> Values:
        if self.is_group:
            return super().rewrite_if(branch)
        build, active, condition = self.build, self.active, self.value(branch.condition)
        sides = []
        for block, taken in (
            (branch.then, condition),
            (branch.otherwise, build.op("not", condition)),
        ):
            self.active = build.op("and", active, taken)
            sides.append(self.inline(block))
        self.active = active
        return [build.op("select", condition, *pair) for pair in zip(*sides, strict=True)]

    def rewrite_parallel(self, loop: ir.Parallel) -> Values:
        build, counts = self.build, self.values(loop.counts)
        *outer, count = (build.op("select", self.active, each, 0) for each in counts)
        totals = _identities(loop)
        if outer:
            totals = build.for_(
                *(0, product(build, outer), 1, totals),
                lambda row, so_far: self._row(loop, unravel(build, row, outer), count, so_far),
            )
        else:
            totals = self._row(loop, [], count, totals)
        build.at = loop.at
        # No check is dropped on the strength of what is known about a float.
        # In a chain, nothing after a loop that has failed may run.
        if self.loop.is_chain or any(value.type.kind not in "fc" for value in loop.carried):
            self._may_have_failed_apart = bool(ir.find(loop.body, ir.Check))
        if loop.carried:
            totals = self.collectives.reduce_teams(build, loop.reductions, totals, self.loop.team)
        return combine(build, loop.reductions, self.values(loop.initial), totals)

    def _row(self, loop: ir.Parallel, outer: Values, count: ir.Value, totals: Values) -> Values:
        build, start = self.build, self.lane

        def turn(batch: int, first: ir.Value, so_far: Values) -> Values:
            indices = [[*outer, build.op("add", first, n * self.width)] for n in range(batch)]
            return _in_step(self._plain, loop, indices, so_far)

        if self.batch > 1 and _can_run_in_step(loop):
            reach = self.batch * self.width
            whole = build.op("and", count, -reach)
            totals = build.for_(start, whole, reach, totals, partial(turn, self.batch))
            start = build.op("add", start, whole)
        return build.for_(start, count, self.width, totals, partial(turn, 1))


def _can_run_in_step(loop: ir.Parallel) -> bool:
    return not ir.find(loop.body, ir.Declare, ir.Loop)


def _in_step(
    new_copy: Callable[[], Rewriter],
    loop: ir.Parallel,
    iterations: Sequence[Values],
    totals: Values,
) -> Values:
    """Several iterations, a statement of each in turn, so that their loads overlap."""
    copies = [new_copy() for _ in iterations]
    for n, (copy, indices) in enumerate(zip(copies, iterations, strict=True)):
        copy.bind(
            (*loop.counters, *loop.carried), [*indices, *(_identities(loop) if n else totals)]
        )
    for statement in loop.body.statements:
        for copy in copies:
            copy.visit(statement)
    totals, *others = (copy.values(loop.body.yields) for copy in copies)
    for shares in others:
        totals = combine(copies[0].build, loop.reductions, totals, shares)
    return totals


def _identities(loop: ir.Parallel) -> Values:
    pairs = zip(loop.reductions, loop.carried, strict=True)
    return [identity(name, value.type) for name, value in pairs]
