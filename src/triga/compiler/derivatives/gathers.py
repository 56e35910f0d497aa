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
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from triga.compiler.derivatives.emitting import fill, in_parallel, new_temporary, recipe, zero
from triga.compiler.derivatives.inverses import UNIT, Nest, Pivot, excess, plus
from triga.compiler.derivatives.region import are_apart
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.affine import Affine, form_of, term, weighted_sum
from triga.compiler.ir.builder import Builder, Values
from triga.compiler.ir.folding import is_op
from triga.compiler.ir.operations import OPERATIONS, identity
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import I64
from triga.compiler.transform.promote import promote
from triga.compiler.transform.prune import prune

_WORTH_STORING = 100  # in cheap operations: a term that costs more is not worked out many times


class _Term(NamedTuple):
    addition: ir.Atomic
    nest: Nest
    pivots: Sequence[Pivot | None]
    conditions: Sequence[Affine]

    @property
    def moving(self) -> list[Pivot]:
        return [pivot for pivot in self.pivots if pivot]

    @property
    def summed(self) -> list[ir.Value]:
        return [c for c in self.nest.counts if all(c is not p.counter for p in self.moving)]


def gather(block: ir.Block, shadows: Collection[ir.Buffer]) -> ir.Block:
    """Afterwards no addition to a shadow is written as an atomic."""

    def as_update(copy: Rewriter, s: ir.Statement) -> Values | None:
        if not (isinstance(s, ir.Atomic) and s.buffer in shadows):
            return None
        return [_add_to(copy.build, s.buffer, copy.index(s), copy.value(s.args[0]))]

    gathered = _Gatherer(shadows).run(prune(_Unclamper(shadows).run(block)))
    return promote(prune(Rewriter(rule=as_update).run(gathered)))


def _add_to(build: Builder, buffer: ir.Buffer, index: Values, value: ir.Value) -> ir.Value:
    old = build.load(buffer, *index)
    build.store(buffer, index, build.op("add", old, value))
    return old


class _Unclamper(Rewriter):
    """An addition at `min(i + 1, last)` becomes a branch between two that can be solved."""

    def __init__(self, shadows: Collection[ir.Buffer]) -> None:
        super().__init__()
        self.shadows = shadows

    def rewrite(self, s: ir.Statement) -> Values:
        if isinstance(s, ir.Atomic) and s.buffer in self.shadows:
            self._add(s, self.index(s), splits=2)
            return [zero(s)]
        return super().rewrite(s)

    def _add(self, addition: ir.Atomic, index: Values, splits: int) -> None:
        build = self.build
        terms = ((n, *pair) for n, i in enumerate(index) for pair in form_of(i).terms)
        found = [each for each in terms if _is_choice(each[1])]
        if not 0 < len(found) <= splits:
            build.atomic("add", addition.buffer, index, self.value(addition.args[0]))
            return
        (axis, choice, weight), *_ = found
        assert isinstance(choice, ir.Op)
        left, right = choice.args[-2:]
        is_left = build.op("le", left, right)
        if choice.name == "select":
            is_left = choice.args[0]
        elif choice.name in ("max", "larger", "maximum"):
            is_left = build.op("le", right, left)

        def side(taken: ir.Value) -> None:
            form = weighted_sum(
                [(form_of(index[axis]), 1), (term(choice), -weight), (form_of(taken), weight)]
            )
            self._add(
                addition,
                [*index[:axis], _value(Rewriter(build), form), *index[axis + 1 :]],
                splits - 1,
            )

        build.if_(is_left, lambda: side(left), lambda: side(right))


def _is_choice(value: ir.Value) -> bool:
    """Between two sums of counters and sizes, one of which has a counter."""
    if not is_op(value, "select", "min", "max", "smaller", "larger", "minimum", "maximum"):
        return False
    terms = [v for side in value.args[-2:] for v, _ in form_of(side).terms]
    is_plain = all(isinstance(v, ir.Variable | ir.Input) or _is_choice(v) for v in terms)
    return is_plain and not all(isinstance(v, ir.Input) for v in terms)


def _value(copy: Rewriter, form: Affine, inside: Collection[ir.Value] = ()) -> ir.Value:
    build, total = copy.build, ir.ZERO
    for value, weight in sorted(form.terms, key=lambda pair: (-pair[1], _rank(pair[0]))):
        total = build.multiply_add(copy.recompute(value, inside), weight, total)
    return build.op("add", total, form.offset)


def _rank(value: ir.Value) -> str:
    """For an order that is the same in every process, so that the code is found in the cache."""
    if isinstance(value, ir.Op):
        return f"{value.name}({', '.join(map(_rank, value.args))})"
    return repr(value)


class _Gatherer(Rewriter):
    def __init__(self, shadows: Collection[ir.Buffer]) -> None:
        super().__init__()
        self.shadows, self.lengths = shadows, dict[ir.Buffer, Values]()

    def rewrite(self, s: ir.Statement) -> Values:
        if isinstance(s, ir.Allocate | ir.Declare):
            is_private = isinstance(s, ir.Declare)
            self.lengths[s.buffer] = [ir.constant(s.buffer.size)] if is_private else s.operands
        if not isinstance(s, ir.Parallel):
            return super().rewrite(s)
        terms = self._scattered(s)
        stored = [each for each in terms if _is_better_stored(s, each)]
        afresh = [each for each in terms if each not in stored and _is_repeatable(s, each)]
        self._gather(s, afresh)
        stashes = {each.addition: self._stash(each, s) for each in stored}
        moved = {each.addition for each in afresh}

        def rule(copy: Rewriter, s: ir.Statement) -> Values | None:
            if isinstance(s, ir.Atomic) and s in stashes:
                stash, nest = stashes[s]
                copy.build.store(stash, copy.values(nest.counts), copy.value(s.args[0]))
            return [zero(s)] if isinstance(s, ir.Atomic) and (s in moved or s in stashes) else None

        rest = Rewriter(self.build, rule)
        rest.mapping = self.mapping
        results = rest.rewrite(s)
        self._gather(s, stored, {addition: stash for addition, (stash, _) in stashes.items()})
        return results

    def _scattered(self, loop: ir.Parallel) -> list[_Term]:
        """Of the outer arrays that the loop only adds to, at places that iterations share."""
        by_array = defaultdict(list)
        for access in ir.accesses(loop.body):
            by_array[access.buffer].append(access)
        found = list(_terms_in(loop.body, [loop], ir.varying_in(loop), ()))
        wanted = {
            buffer
            for buffer, accesses in by_array.items()
            if buffer in self.shadows and buffer in self.lengths
            if all(isinstance(access, ir.Atomic) for access in accesses)
            if not are_apart(accesses, loop)
            or len(
                {
                    each.pivots[-1]
                    for each in found
                    if each.addition.buffer is buffer and each.pivots[-1]
                }
            )
            > 1
            or any(each.summed for each in found if each.addition.buffer is buffer)
        }
        return [each for each in found if each.addition.buffer in wanted]

    def _stash(self, each: _Term, loop: ir.Parallel) -> tuple[ir.Buffer, Nest]:
        stash, varying = new_temporary(each.addition.type, "terms"), ir.varying_in(loop)
        lengths = [self.recompute(n, varying) for inner in each.nest.loops for n in inner.counts]
        self.build.allocate(stash, lengths)
        if each.addition not in each.nest.loops[-1].body.statements:
            fill(self.build, stash, lengths, lambda _: zero(stash))
        return stash, each.nest

    def _gather(
        self,
        loop: ir.Parallel,
        terms: Sequence[_Term],
        stashes: dict[ir.Atomic, ir.Buffer] | None = None,
    ) -> None:
        """Terms share a loop if they have the same nest and reach the same range of elements."""
        groups: dict[Hashable, list[_Term]] = defaultdict(list)
        for each in terms:
            pairs = zip(each.pivots, self.lengths[each.addition.buffer], strict=True)
            axes = tuple((p.counter, p.weight, p.base, recipe(n)) for p, n in pairs if p)
            groups[each.nest.loops, axes].append(each)
        for group in groups.values():
            self.build.at = loop.at
            _Gather(self, loop, group, stashes or {}).emit()


def _terms_in(
    block: ir.Block,
    loops: Sequence[ir.Parallel],
    varying: Collection[ir.Value],
    conditions: Sequence[Affine],
) -> Iterator[_Term]:
    nest = Nest(loops, varying)
    for s in block.statements:
        if isinstance(s, ir.Atomic) and (pivots := nest.solve(s.index)):
            yield _Term(s, nest, pivots, conditions)
        elif isinstance(s, ir.Parallel):
            yield from _terms_in(s.body, [*loops, s], varying, conditions)
        elif isinstance(s, ir.If):
            for holds, side in zip((True, False), s.blocks, strict=True):
                more = nest.implied_by(s.condition, holds)
                yield from _terms_in(side, loops, varying, (*conditions, *more))


def _slice(loop: ir.Parallel, additions: Collection[ir.Statement]) -> ir.Block:
    """The loop with only what these need."""
    effects = (s for s in ir.walk(loop.body) if s not in additions)
    return prune(ir.Block((loop,)), set(effects))


def _is_repeatable(loop: ir.Parallel, each: _Term) -> bool:
    """Whether a term is the same before the loop, with no loop that would run more often."""
    order = {s: n for n, s in enumerate(ir.walk(loop.body))}
    part = _slice(loop, {each.addition})
    own = {s.buffer for s in ir.find(part, ir.Declare)}
    serial = {s for inner in ir.find(loop.body, ir.Loop) for s in ir.accesses(inner.body)}
    loads = [load for load in ir.find(part, ir.Load) if load.buffer not in own]
    writes = ir.find(loop.body, ir.Store, ir.Atomic, ir.Allocate)
    if any(
        w.buffer is s.buffer and (order[w] < order[s] or s in serial) for s in loads for w in writes
    ):
        return False
    nested = {inner.id for inner in each.nest.loops}
    innermost = {s.id for s in ir.find(each.nest.loops[-1].body, ir.Loop, ir.Parallel)}
    return all(s.id in nested | innermost for s in ir.find(part, ir.Loop, ir.Parallel))


def _is_better_stored(loop: ir.Parallel, each: _Term) -> bool:
    if each.summed or any(map(each.nest.moving, each.nest.counts.values())):
        return False
    part = _slice(loop, {each.addition})
    cost = sum(OPERATIONS[op.name].cost for op in ir.find(part, ir.Op) if op.type != I64)
    is_costly = cost > _WORTH_STORING or len(ir.find(part, ir.Loop, ir.Parallel)) > len(
        each.nest.loops
    )
    return is_costly or not _is_repeatable(loop, each)


class _Gather:
    """One loop over elements. Each target's terms are added up in a private cell."""

    def __init__(
        self,
        outer: _Gatherer,
        loop: ir.Parallel,
        terms: Sequence[_Term],
        stashes: dict[ir.Atomic, ir.Buffer],
    ) -> None:
        self.outer, self.build, self.loop, self.terms = outer, outer.build, loop, terms
        self.stashes, self.nest, self.varying = stashes, terms[0].nest, ir.varying_in(loop)
        self.cells: dict[ir.Atomic, ir.Buffer] = {}
        self.known: list[Affine] = []  # not to be negative, from the range of the loop

    def _evaluate(self, form: Affine, copy: Rewriter | None = None) -> ir.Value:
        return _value(copy or self.outer, form, self.varying)

    def _reach(self, axis: int) -> tuple[Affine, Affine] | None:
        """The places that the terms may have on an axis, if that is plain."""
        ends = []
        for pivot in (each.moving[axis] for each in self.terms):
            count = self.nest.counts[pivot.counter]
            own = (
                (Affine(), form_of(pivot.period))
                if pivot.period
                else (pivot.shift, plus(count, pivot.shift))
            )
            if self.nest.moving(own[1]) or (ends and excess(own[1], ends[0][1]) is None):
                return None
            ends.append(own)
        lows, highs = zip(*ends, strict=True)
        return min(lows, key=lambda form: form.offset), max(highs, key=lambda form: form.offset)

    def _range(self, axis: int, length: ir.Value) -> tuple[ir.Value, ir.Value]:
        """The first place within the array, and the number of them."""
        build, pivot = self.build, self.terms[0].moving[axis]
        base, last = self._evaluate(pivot.base), build.op("sub", self.outer.value(length), 1)
        before, after = (base, build.op("sub", last, base))[:: 1 if pivot.weight > 0 else -1]
        low = build.op("neg", build.op("floordiv", before, abs(pivot.weight)))
        high = build.op("add", build.op("floordiv", after, abs(pivot.weight)), 1)
        if reach := self._reach(axis):
            low = build.op("max", low, self._evaluate(reach[0]))
            high = build.op("min", high, self._evaluate(reach[1]))
        return low, build.op("max", build.op("sub", high, low), 0)

    def emit(self) -> None:
        first = self.terms[0]
        pairs = zip(first.pivots, self.outer.lengths[first.addition.buffer], strict=True)
        ranges = [self._range(*pair) for pair in enumerate(n for pivot, n in pairs if pivot)]

        def body(counters: Values) -> None:
            self._element(
                [self.build.op("add", c, low) for c, (low, _) in zip(counters, ranges, strict=True)]
            )

        in_parallel(self.build, [count for _, count in ranges], body)

    def _element(self, places: Values) -> None:
        build, targets = self.build, dict[tuple[ir.Buffer, tuple[ir.Value, ...]], ir.Buffer]()
        for axis, place in enumerate(places):
            if reach := self._reach(axis):
                self.known += (
                    plus(term(place), reach[0], -1),
                    plus(plus(reach[1], UNIT, -1), term(place), -1),
                )
        by_solution = defaultdict(list)
        for each in self.terms:
            target = each.addition.buffer, tuple(self._index(each, places))
            if target not in targets:
                targets[target] = cell = build.declare(
                    ir.Buffer("sum", "private", target[0].type, 1)
                )
                build.store(cell, [ir.ZERO], identity("add", cell.type))
            self.cells[each.addition] = targets[target]
            by_solution[tuple(each.moving), tuple(each.conditions)].append(each)
        for terms in by_solution.values():
            self._solution(terms, places)
        for (buffer, index), cell in targets.items():
            # A fixed index was only sure to be in range where some iteration used it.
            pivots = next(each.pivots for each in self.terms if self.cells[each.addition] is cell)
            axes = zip(pivots, index, self.outer.values(self.outer.lengths[buffer]), strict=True)
            tests = (
                build.op(*test)
                for p, i, n in axes
                if not p
                for test in (("le", 0, i), ("lt", i, n))
            )
            build.if_(build.all(tests), lambda b=buffer, i=index, c=cell: self._deliver(b, i, c))

    def _deliver(self, buffer: ir.Buffer, index: Values, cell: ir.Buffer) -> None:
        _add_to(self.build, buffer, index, self.build.load(cell, ir.ZERO))

    def _index(self, each: _Term, places: Values) -> Iterator[ir.Value]:
        rest = iter(places)
        for pivot, index in zip(each.pivots, each.addition.index, strict=True):
            yield self._evaluate(
                plus(pivot.base, term(next(rest)), pivot.weight) if pivot else form_of(index)
            )

    def _solution(self, terms: Sequence[_Term], places: Values) -> None:
        """Terms that the same iterations give."""
        build, copy, first = self.build, self.outer.fork(), terms[0]
        solved: dict[ir.Value, Affine] = {}
        known = list(self.known)
        for pivot, place in zip(first.moving, places, strict=True):
            form = plus(term(place), pivot.shift, -1)
            if pivot.period:
                period = form_of(pivot.period)
                form = term(build.op("mod", self._evaluate(form), self._evaluate(period)))
                known += form, plus(plus(period, UNIT, -1), form, -1)
            solved[pivot.counter] = form

        def substituted(form: Affine) -> Affine:
            parts = ((solved.get(value, term(value)), weight) for value, weight in form.terms)
            return weighted_sum([*parts, (UNIT, form.offset)])

        limits = [*map(substituted, (*self.nest.limits(), *first.conditions))]
        limits = [
            f
            for f in limits
            if not any((excess(f, k) or 0) >= 0 and excess(f, k) is not None for k in known)
        ]

        def innermost() -> None:
            copy.bind([*solved], [self._evaluate(form, copy) for form in solved.values()])
            self._add_terms(copy, terms)

        self._sum(copy, first.summed, limits, innermost)

    def _sum(
        self, copy: Rewriter, summed: Values, limits: Sequence[Affine], innermost: object
    ) -> None:
        """A limit is a bound of the last counter in it if it can be, and otherwise a condition."""
        build = self.build
        decided = [form for form in limits if not any(value in summed for value, _ in form.terms)]
        rest = [form for form in limits if form not in decided]

        def loop() -> None:
            if not summed:
                innermost()
                return
            counter, *later = summed
            lows, highs, left = [], [], []
            for form in rest:
                weight = dict(form.terms).get(counter, 0)
                if abs(weight) != 1 or any(value in later for value, _ in form.terms):
                    left.append(form)
                elif weight > 0:
                    lows.append(self._evaluate(plus(term(counter), form, -1), copy))
                else:
                    highs.append(self._evaluate(plus(plus(form, term(counter)), UNIT), copy))
            low = reduce(lambda a, b: build.op("max", a, b), lows)
            high = reduce(lambda a, b: build.op("min", a, b), highs)

            def body(counters: Values) -> None:
                copy.bind([counter], [build.op("add", counters[0], low)])
                self._sum(copy, later, left, innermost)

            in_parallel(build, [build.op("max", build.op("sub", high, low), 0)], body)

        build.if_(
            build.all(build.op("le", 0, self._evaluate(form, copy)) for form in decided), loop
        )

    def _add_terms(self, copy: Rewriter, terms: Sequence[_Term]) -> None:
        build, nested = self.build, {loop.id for loop in self.nest.loops}
        if self.stashes:
            for each in terms:
                value = build.load(self.stashes[each.addition], *copy.values(self.nest.counts))
                _add_to(build, self.cells[each.addition], [ir.ZERO], value)
            return
        part = _slice(self.loop, {each.addition for each in terms})
        privates = {s.buffer: replace(s.buffer) for s in ir.find(part, ir.Declare)}

        def rule(copy: Rewriter, s: ir.Statement) -> Values | None:
            if isinstance(s, ir.Parallel) and s.id in nested:
                return copy.inline(s.body)
            if isinstance(s, ir.Loop | ir.Parallel):
                return copy.rewrite(replace(s, id=object()))
            if isinstance(s, ir.Atomic) and s in self.cells:
                return [_add_to(build, self.cells[s], [ir.ZERO], copy.value(s.args[0]))]
            if isinstance(s, ir.Access | ir.Declare) and s.buffer in privates:
                return copy.rewrite(replace(s, buffer=privates[s.buffer]))
            if (
                is_op(s, "scale")
                and terms[0].summed
                and all(isinstance(x, ir.Load) for x in s.args)
            ):
                return [build.op("mul", *copy.values(s.args))]  # so that a library can take it
            return None

        copy.fork(rule).inline(part)
