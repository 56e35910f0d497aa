"""Turns the scattered sums of a reversed nest into loops over the elements that they reach.

The reverse of a read is an addition, so that of a stencil, a broadcast or a product adds to one
element from many iterations. Where `inverses` can tell which those are, the additions get a loop of
their own, in which each element gathers its terms. That is again a stencil, a sum or a product.

It stands before what is left of the nest, and works its terms out afresh. If they cost too much for
that, or depend on what the nest writes, the nest stores them and the gather comes after it. Any
other addition stays where it is, and the analysis of the launch makes it atomic if it must be.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import partial

from triga.compiler.derivatives.emitting import add_to, fill, new_temporary, recipe, zero
from triga.compiler.derivatives.gather_loops import Forms, GatherLoop, needed_by
from triga.compiler.derivatives.inverses import Term, plus, terms_in
from triga.compiler.derivatives.region import are_apart
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.affine import form_of, term
from triga.compiler.ir.builder import Values
from triga.compiler.ir.folding import is_op
from triga.compiler.ir.operations import OPERATIONS
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import I64
from triga.compiler.transform.promote import promote
from triga.compiler.transform.prune import prune

_WORTH_STORING = 100  # in cheap operations: a term that costs more is not worked out many times
_MOST_CLAMPS = 2  # in one index, as each doubles the additions
_LEAST, _GREATEST = ("min", "smaller", "minimum"), ("max", "larger", "maximum")


def gather(block: ir.Block, shadows: Collection[ir.Buffer]) -> ir.Block:
    """Afterwards no addition to a shadow is written as an atomic."""

    def as_update(copy: Rewriter, s: ir.Statement) -> Values | None:
        if not (isinstance(s, ir.Atomic) and s.buffer in shadows):
            return None
        return [add_to(copy.build, s.buffer, copy.index(s), copy.value(s.args[0]))]

    block = prune(_Unclamper(block, shadows).run(block))
    block = _Gatherer(block, shadows).run(block)
    return promote(prune(Rewriter(rule=as_update).run(block)))


class _Unclamper(Rewriter):
    """An addition at `min(i + 1, last)` becomes a branch between two that can be solved."""

    def __init__(self, block: ir.Block, shadows: Collection[ir.Buffer]) -> None:
        super().__init__()
        self.shadows, self.forms = shadows, Forms(block)

    def rewrite(self, s: ir.Statement) -> Values:
        if isinstance(s, ir.Atomic) and s.buffer in self.shadows:
            self._add(s, s.index, _MOST_CLAMPS)
            return [zero(s)]
        return super().rewrite(s)

    def _add(self, addition: ir.Atomic, index: Values, most: int) -> None:
        build = self.build
        terms = ((n, *pair) for n, i in enumerate(index) for pair in self.forms.terms(form_of(i)))
        clamps = [each for each in terms if _is_clamp(each[1])]
        if not 0 < len(clamps) <= most:
            build.atomic("add", addition.buffer, self.values(index), self.value(addition.args[0]))
            return
        axis, clamp, weight = clamps[0]
        assert isinstance(clamp, ir.Op)

        def side(taken: ir.Value) -> None:
            form = plus(plus(form_of(index[axis]), term(clamp), -weight), form_of(taken), weight)
            position = self.forms.value(self, form)
            self._add(addition, [*index[:axis], position, *index[axis + 1 :]], most - 1)

        args = self.values(clamp.args)
        order = args if clamp.name in _LEAST else args[::-1]
        is_first = args[0] if clamp.name == "select" else build.op("le", *order)
        build.if_(is_first, partial(side, clamp.args[-2]), partial(side, clamp.args[-1]))


def _is_clamp(value: ir.Value) -> bool:
    """A choice between two sums of counters and sizes, one of which has a counter."""
    if not is_op(value, "select", *_LEAST, *_GREATEST):
        return False
    terms = [v for side in value.args[-2:] for v, _ in form_of(side).terms]
    is_plain = all(isinstance(v, ir.Variable | ir.Input) or _is_clamp(v) for v in terms)
    return is_plain and not all(isinstance(v, ir.Input) for v in terms)


class _Gatherer(Rewriter):
    def __init__(self, block: ir.Block, shadows: Collection[ir.Buffer]) -> None:
        super().__init__()
        self.shadows, self.forms = shadows, Forms(block)
        self.lengths: dict[ir.Buffer, Values] = {}

    def rewrite(self, s: ir.Statement) -> Values:
        if isinstance(s, ir.Allocate | ir.Declare) and s.buffer in self.shadows:
            is_private = isinstance(s, ir.Declare)
            self.lengths[s.buffer] = [ir.constant(s.buffer.size)] if is_private else s.operands
        return self._nest(s) if isinstance(s, ir.Parallel) else super().rewrite(s)

    def _nest(self, loop: ir.Parallel) -> Values:
        terms = self._scattered(loop)
        stored = [each for each in terms if _is_better_stored(loop, each)]
        afresh = [each for each in terms if each not in stored and _is_repeatable(loop, each)]
        self._gather(afresh, {})
        stashes = {each.addition: self._stash(each) for each in stored}
        moved = {each.addition: each for each in (*afresh, *stored)}

        def rule(copy: Rewriter, s: ir.Statement) -> Values | None:
            if not (isinstance(s, ir.Atomic) and s in moved):
                return None
            if s in stashes:
                copy.build.store(
                    stashes[s], copy.values(moved[s].nest.counts), copy.value(s.args[0])
                )
            return [zero(s)]

        results = self.fork(rule).rewrite(loop)
        self._gather(stored, stashes)
        return results

    def _scattered(self, loop: ir.Parallel) -> list[Term]:
        """Of the outer arrays that the loop only adds to, at places that iterations share."""
        terms, accesses = defaultdict(list), defaultdict(list)
        for each in terms_in(loop):
            terms[each.addition.buffer].append(each)
        for access in ir.accesses(loop.body):
            accesses[access.buffer].append(access)

        def is_wanted(buffer: ir.Buffer) -> bool:
            is_only_added_to = all(isinstance(s, ir.Atomic) for s in accesses[buffer])
            places = {tuple(each.moving) for each in terms[buffer]}
            is_shared = len(places) > 1 or any(each.summed for each in terms[buffer])
            return is_only_added_to and (is_shared or not are_apart(accesses[buffer], loop))

        return [each for b in terms if b in self.lengths and is_wanted(b) for each in terms[b]]

    def _stash(self, each: Term) -> ir.Buffer:
        """An array for a term, with an element for each iteration."""
        loops, stash = each.nest.loops, new_temporary(each.addition.type, "terms")
        varying = ir.varying_in(loops[0])
        lengths = [self.recompute(count, varying) for loop in loops for count in loop.counts]
        self.build.allocate(stash, lengths)
        is_always_set = all(
            inner in outer.body.statements
            for outer, inner in zip(loops, (*loops[1:], each.addition), strict=True)
        )
        if not is_always_set:
            fill(self.build, stash, lengths, lambda _: zero(stash))
        return stash

    def _gather(self, terms: Sequence[Term], stashes: Mapping[ir.Atomic, ir.Buffer]) -> None:
        """Terms share a loop if they have the same nest and reach the same range of elements."""
        groups: dict[Hashable, list[Term]] = defaultdict(list)
        for each in terms:
            pairs = zip(each.pivots, self.lengths[each.addition.buffer], strict=True)
            axes = tuple((p.counter, p.weight, p.base, recipe(n)) for p, n in pairs if p)
            groups[each.nest.loops, axes].append(each)
        for group in groups.values():
            GatherLoop(self, self.forms, self.lengths, group, stashes).emit()


def _is_repeatable(loop: ir.Parallel, each: Term) -> bool:
    """Whether a term is the same before the loop, with no loop that would run more often."""
    order = {s: n for n, s in enumerate(ir.walk(loop.body))}
    part = needed_by({each.addition}, loop)
    own = {s.buffer for s in ir.find(part, ir.Declare)}
    serial = {s for inner in ir.find(loop.body, ir.Loop) for s in ir.accesses(inner.body)}
    writes = ir.find(loop.body, ir.Store, ir.Atomic, ir.Allocate)
    for load in (load for load in ir.find(part, ir.Load) if load.buffer not in own):
        changes = [order[write] for write in writes if write.buffer is load.buffer]
        if changes and (changes[0] < order[load] or load in serial):
            return False
    allowed = *each.nest.loops, *ir.find(each.nest.loops[-1].body, ir.Loop, ir.Parallel)
    return {s.id for s in ir.find(part, ir.Loop, ir.Parallel)} <= {s.id for s in allowed}


def _is_better_stored(loop: ir.Parallel, each: Term) -> bool:
    if each.summed or any(map(each.nest.moving, each.nest.counts.values())):
        return False
    part = needed_by({each.addition}, loop)
    cost = sum(OPERATIONS[op.name].cost for op in ir.find(part, ir.Op) if op.type != I64)
    has_loops = len(ir.find(part, ir.Loop, ir.Parallel)) > len(each.nest.loops)
    return cost > _WORTH_STORING or has_loops or not _is_repeatable(loop, each)
