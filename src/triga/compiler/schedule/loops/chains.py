"""Runs serial code and the small regions in it as one stage, which is called a *chain*.

A chain is a parallel loop of one iteration, whose team shares out the regions in turn: the lanes of
one thread on a CPU, and one group on a GPU. A step then costs a barrier in place of a launch. The
team joins each region's reductions, which regroups them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Draft, Values
from triga.compiler.ir.positions import product, unravel
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import BOOL, I64
from triga.compiler.ir.verifier import verify
from triga.compiler.transform.prune import prune
from triga.compiler.transform.serialise import as_serial
from triga.compiler.transform.turns import most_turns


@dataclass(frozen=True)
class Chain:
    """Of neighbouring statements, each of which `can_join`.

    The team shares the loops in `shared`, none of which may hold another. The rest run in order.
    The proposer vouches that none has 2**32 iterations. With a `burst`, the one statement is a
    loop, and a launch takes so many of its turns: a GPU can be stopped only between two launches.
    """

    statements: tuple[ir.Statement, ...]
    team: ir.Team
    shared: frozenset[ir.RegionId]
    burst: int = 0

    @property
    def at(self) -> ir.Location:
        return next(filter(ir.holds_region, self.statements)).at

    def __str__(self) -> str:
        return "runs as one stage" + f" for every {self.burst} turns" * bool(self.burst)


def can_join(statement: ir.Statement, used: Collection[ir.Value]) -> bool:
    """A team has no way to hand round the result of an atomic. The compiler's own need none."""
    atomics = (s for s in _serial_code([statement]) if isinstance(s, ir.Atomic))
    is_read = any(s in used and not _is_counter(s) for s in atomics)
    return not (is_read or ir.contains(statement, ir.Groups))


def chained(body: ir.Block, chains: Iterable[Chain], has_groups: bool) -> ir.Block:
    verify(body := prune(_Chainer(body, chains, has_groups).run(body)))
    return body


class _Chainer(Rewriter):
    def __init__(self, body: ir.Block, chains: Iterable[Chain], has_groups: bool) -> None:
        super().__init__()
        self.chains = {s: chain for chain in chains for s in chain.statements}
        self.used, self.has_groups = Counter(ir.uses(body)), has_groups

    def visit(self, s: ir.Statement) -> None:
        if (chain := self.chains.get(s)) is None:
            super().visit(s)
        elif chain.burst:
            assert isinstance(s, ir.Loop)
            self.bind(s.results, self._in_bursts(chain, s))
        elif s is chain.statements[0]:
            self._whole(chain)

    def _whole(self, chain: Chain) -> None:
        """Arithmetic is done again afterwards, where analyses and the host can still follow it."""
        inside = Counter(ir.uses(ir.Block(chain.statements)))
        defined = [value for s in chain.statements for value in s.defined]
        wanted = {value for value in defined if self.used[value] > inside[value]}
        for value in reversed(defined):
            wanted.update(value.args if value in wanted and isinstance(value, ir.Op) else ())
        kept = tuple(v for v in defined if v in wanted and not isinstance(v, ir.Op))
        self.bind(kept, self._stage(chain, ir.Block(chain.statements, kept)))
        for value in defined:
            if value in wanted and isinstance(value, ir.Op):
                super().visit(value)

    def _stage(self, chain: Chain, block: ir.Block) -> Values:
        """Emit a block as a chain. What it yields comes out through the frame."""
        build = self.build
        build.at = at = chain.at
        for s in _serial_code(block.statements):
            if isinstance(s, ir.Declare):  # which puts it in the frame, where all can reach it
                build.declare(s.buffer)
        cells = [ir.Buffer("kept", "frame", value.type, 1) for value in block.yields]
        copy = _Links(build, chain, self.has_groups)
        copy.mapping = dict(self.mapping)
        with build.inside(Draft(repeats=True)) as body:
            for cell, value in zip(cells, copy.inline(block), strict=True):
                build.store(cell, [ir.ZERO], value)
        build.at, parts = at, ((ir.Variable(I64),), (ir.ONE,), (), (), body.close(), ())
        build.emit(ir.Parallel(*parts, at=at, team=chain.team, is_chain=True))
        return [build.load(cell, ir.ZERO) for cell in cells]

    def _in_bursts(self, chain: Chain, loop: ir.Loop) -> Values:
        """A loop round a chain, which goes on for as long as each burst takes all its turns."""
        build, span = self.build, None
        build.at, first, goes_on = loop.at, ir.Variable(I64), ir.Variable(BOOL)
        carried = tuple(ir.Variable(value.type) for value in loop.carried)
        if loop.span:
            turns = most_turns(build, ir.Span(first, *self.values(loop.span[1:])))
            span = ir.Span(first, ir.ZERO, turns, ir.constant(chain.burst))
        with build.inside(Draft(repeats=True)) as body:
            *ends, taken = self._stage(chain, _burst(loop, carried, span, chain.burst))
            is_whole = build.op("eq", taken, chain.burst)
        head = ir.Block((), (ir.TRUE if loop.head.yields == (ir.TRUE,) else goes_on,))
        initial = [*self.values(loop.initial), ir.TRUE]
        turn = body.close([*ends, is_whole])
        return build.loop(span, (*carried, goes_on), initial, head, turn)[:-1]


def _burst(loop: ir.Loop, initial: Values, bursts: ir.Span | None, length: int) -> ir.Block:
    """The next turns of a loop. It yields what the loop carries, and how many it took."""
    build, turn, taken = Builder(loop.at), ir.Variable(I64), ir.Variable(I64)
    stop: ir.Value = ir.constant(length)
    if bursts:
        stop = build.op("min", build.op("sub", bursts.stop, bursts.counter), length)
    copy = Rewriter(build)
    with build.inside(Draft(repeats=True)) as head:
        if loop.span and bursts:
            number = build.op("add", bursts.counter, turn)
            counter = build.multiply_add(number, loop.span.step, loop.span.start)
            copy.bind([loop.span.counter], [counter])
        going_on = copy.inline(loop.head)
        with build.inside(Draft()) as body:
            yields = [*copy.inline(loop.body), build.op("add", taken, 1)]
    build.at, span = loop.at, ir.Span(turn, ir.ZERO, stop, ir.ONE)
    parts = (*loop.carried, taken), (*initial, ir.ZERO), head.close(going_on), body.close(yields)
    return build.draft.close(build.loop(span, *parts))


class _Links(Rewriter):
    """Copies the statements of a chain."""

    def __init__(self, build: Builder, chain: Chain, has_groups: bool) -> None:
        super().__init__(build)
        self.shared, self.has_groups = chain.shared, has_groups
        self.depth = 0  # of the regions around a statement

    def rewrite(self, s: ir.Statement) -> Values:
        build = self.build
        if isinstance(s, ir.Declare) and not self.depth:
            return ()
        if isinstance(s, ir.Atomic) and _is_counter(s) and not self.depth:
            old = build.load(s.buffer, *self.index(s))
            build.store(s.buffer, self.index(s), build.op("add", old, self.value(s.args[0])))
            return [old]
        if not isinstance(s, ir.Parallel):
            return super().rewrite(s)
        self.depth += 1
        if s.id not in self.shared:
            results = super().rewrite(as_serial(s))
        else:
            results = self._flattened(s) if self.has_groups else super().rewrite(s)
        self.depth -= 1
        return results

    def _flattened(self, loop: ir.Parallel) -> Values:
        """With one axis, since a row alone would leave most of a group idle."""
        build, counts, position = self.build, self.values(loop.counts), ir.Variable(I64)
        total, initial = product(build, counts), tuple(self.values(loop.initial))
        carried = self.fresh(loop.carried)
        with build.inside(Draft(repeats=True)) as body:
            self.bind(loop.counters, unravel(build, position, counts, "quot32"))
            yields = self.inline(loop.body)
        flat = replace(loop, counters=(position,), counts=(total,), carried=carried)
        results = self.fresh(loop.results)
        build.emit(replace(flat, initial=initial, body=body.close(yields), results=results))
        return results


def _serial_code(statements: Sequence[ir.Statement]) -> Iterator[ir.Statement]:
    for s in statements:
        if not isinstance(s, ir.Region):
            yield s
            for inner in s.blocks:
                yield from _serial_code(inner.statements)


def _is_counter(atomic: ir.Atomic) -> bool:
    """Such as the length of what was printed. In serial code nothing else can be changing it."""
    return atomic.buffer.space == "frame" and atomic.name == "add"
