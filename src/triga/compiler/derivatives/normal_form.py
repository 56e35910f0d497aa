"""What reverse mode takes for granted.

- An active loop's test changes nothing, and gives no value to its body.
- An active loop numbers its turns from 0: by its counter, or if it may end early by the first value
  that it carries.
- An active array is made in one place, before all its uses. If its shape changes, it has a *bound*
  instead: an array that is made after its last use, as large as it ever was.
- A test or an index that comes from floats is the same whenever it is worked out again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from triga.compiler.derivatives.emitting import new_temporary, recipe
from triga.compiler.derivatives.region import Region
from triga.compiler.derivatives.rules import is_decision
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Draft, Values
from triga.compiler.ir.folding import is_op
from triga.compiler.ir.marks import mark_of
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import I64
from triga.compiler.transform.flatten import with_plain_head
from triga.compiler.transform.promote import promote
from triga.compiler.transform.reductions import count_turns
from triga.compiler.transform.turns import is_counted


def with_plain_tests(region: Region) -> ir.Block:
    def rule(copy: Rewriter, s: ir.Statement) -> Values | None:
        if not (isinstance(s, ir.Loop) and region.active.involves(s)):
            return None
        is_pure = all(
            isinstance(each, ir.Op | ir.Load | ir.If | ir.Check) for each in ir.walk(s.head)
        )
        if is_pure and ir.definitions(s.head).isdisjoint(ir.uses(s.body)):
            return None
        return copy.rewrite(with_plain_head(s))[: len(s.results)]

    return Rewriter(rule=rule).run(region.root)


def with_steady_decisions(block: ir.Block) -> ir.Block:
    """A product is fused with a sum only if it has no other use, and the reverse has other uses.
    So nothing that leads to a decision may be fused, or `i * dx - 1 > 0` could go both ways."""
    merges, deciding = ir.merges(block), set[ir.Value]()
    pending: list[ir.Value] = [op for op in ir.find(block, ir.Op) if is_decision(op)]
    while pending:
        if (value := pending.pop()) not in deciding:
            deciding.add(value)
            pending += value.args if isinstance(value, ir.Op) else merges.get(value, ())

    def rule(copy: Rewriter, s: ir.Statement) -> Values | None:
        if not (is_op(s, "add", "sub") and s in deciding and s.type.kind == "f"):
            return None

        def term(old: ir.Value) -> ir.Value:  # A temporary may yet be worked out where it is read.
            may_fuse = is_op(old, "mul", "scale") or (
                isinstance(old, ir.Load) and old.buffer.space == "temporary"
            )
            return copy.build.op("rounded", copy.value(old)) if may_fuse else copy.value(old)

        return [copy.build.op(s.name, *map(term, s.args))]

    return Rewriter(rule=rule).run(block)


def with_numbered_turns(region: Region) -> ir.Block:
    """This comes last, as pruning would take out a number that nothing uses yet."""

    def rule(copy: Rewriter, s: ir.Statement) -> Values | None:
        if not isinstance(s, ir.Loop) or s.routine or not region.active.involves(s):
            return None
        build, turn = copy.build, ir.Variable(I64)
        if s.span is None or not is_counted(s):
            following = ir.Op(I64, "add", (turn, ir.ONE), at=s.at)
            body = ir.Block((*s.body.statements, following), (following, *s.body.yields))
            s = replace(s, carried=(turn, *s.carried), initial=(ir.ZERO, *s.initial), body=body)
            return copy.rewrite(replace(s, results=(ir.Variable(I64), *s.results)))[1:]
        span = ir.Span(s.span.counter, *copy.values(s.span[1:]))
        count, carried = count_turns(build, span), copy.fresh(s.carried)
        with build.inside(Draft(repeats=True)) as draft:
            copy.bind([span.counter], [build.multiply_add(turn, span.step, span.start)])
            body = draft.close(copy.inline(s.body))
        s = replace(s, carried=carried, initial=tuple(copy.values(s.initial)), body=body)
        span, results = ir.Span(turn, ir.ZERO, count, ir.ONE), tuple(map(replace, s.results))
        return build.emit(replace(s, span=span, results=results)).results

    return Rewriter(rule=rule).run(region.root)


class Births(Rewriter):
    """`bounds` maps each bound to its array."""

    def __init__(self, region: Region) -> None:
        super().__init__()
        self.bounds: dict[ir.Buffer, ir.Buffer] = {}
        self._hoisted: dict[ir.Statement, list[ir.Allocate]] = defaultdict(list)  # to before each
        self._growing: dict[ir.Block, list[ir.Buffer]] = defaultdict(list)
        self._longest: dict[ir.Buffer, ir.Buffer] = {}  # the greatest lengths so far, of those
        self._dropped: set[ir.Statement] = set()
        for buffer in region.temporaries():
            if region.births_of(buffer) and region.lengths(buffer) is None:
                self._plan(region, buffer)
        self.block = promote(self.run(region.root), self._longest.values())

    def _plan(self, region: Region, buffer: ir.Buffer) -> None:
        births = [s for s in region.births_of(buffer) if isinstance(s, ir.Allocate)]
        uses = [*region.writes[buffer], *region.reads[buffer]]
        scope = _scope_of(region, uses)
        first = min(
            (region.enclosing(s)[len(region.around[scope]) - 1] for s in uses),
            key=region.start.__getitem__,
        )
        later = ir.definitions(ir.Block(scope.statements[scope.statements.index(first) :]))
        is_steady = len({tuple(map(recipe, birth.lengths)) for birth in births}) == 1
        if is_steady and all(ir.is_invariant(length, later) for length in births[0].lengths):
            self._hoisted[first].append(births[0])
            self._dropped.update(births)
        elif buffer in region.active:
            self._growing[scope].append(buffer)
            self._longest[buffer] = ir.Buffer("lengths", "private", I64, len(births[0].lengths))

    def inline(self, block: ir.Block) -> list[ir.Value]:
        build, growing = self.build, self._growing.get(block, ())
        for longest in map(self._longest.__getitem__, growing):
            build.declare(longest)
            for axis in range(longest.size):
                build.store(longest, [ir.constant(axis)], ir.ZERO)
        yields = super().inline(block)
        for buffer in growing:
            longest, bound = self._longest[buffer], new_temporary(buffer.type, "bound")
            build.allocate(
                bound, [build.load(longest, ir.constant(n)) for n in range(longest.size)]
            )
            self.bounds[bound] = buffer
        return yields

    def rewrite(self, s: ir.Statement) -> Values:
        build = self.build
        for birth in self._hoisted.get(s, ()):
            later = ir.definitions(ir.Block((s,)))
            build.allocate(birth.buffer, [self.recompute(n, later) for n in birth.lengths])
        if isinstance(s, ir.Allocate) and (longest := self._longest.get(s.buffer)):
            for axis, length in enumerate(self.values(s.lengths)):
                so_far = build.load(longest, ir.constant(axis))
                build.store(longest, [ir.constant(axis)], build.op("max", so_far, length))
        return () if s in self._dropped else super().rewrite(s)


def _scope_of(region: Region, uses: Sequence[ir.Statement]) -> ir.Block:
    """The innermost iteration or rule that has them all, or else the whole region."""
    shared = set.intersection(*({*region.around[region.block[s]]} for s in uses))
    owners = {block: region.owner[block] for block in shared - {region.root}}
    iterations = [b for b, s in owners.items() if isinstance(s, ir.Parallel) or mark_of(s)]
    return max(iterations, key=lambda block: len(region.around[block]), default=region.root)
