"""Writes the loop of a gather: for each element, the iterations that added to it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce

from triga.compiler.derivatives.emitting import add_to, in_parallel
from triga.compiler.derivatives.inverses import UNIT, Term, excess, plus
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.affine import Affine, form_of, term, weighted_sum
from triga.compiler.ir.builder import Values
from triga.compiler.ir.folding import is_op
from triga.compiler.ir.operations import identity
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.transform.prune import prune


class Forms:
    """Emits affine forms, with terms in a block's order, so that the cache knows the code."""

    def __init__(self, block: ir.Block) -> None:
        self._order = {value: n for n, value in enumerate(dict.fromkeys(ir.uses(block)))}

    def terms(self, form: Affine) -> list[tuple[ir.Value, int]]:
        return sorted(form.terms, key=lambda pair: (-pair[1], self._order.get(pair[0], -1)))

    def value(self, copy: Rewriter, form: Affine, inside: Collection[ir.Value] = ()) -> ir.Value:
        total: ir.Value = ir.ZERO
        for value, weight in self.terms(form):
            total = copy.build.multiply_add(copy.recompute(value, inside), weight, total)
        return copy.build.op("add", total, form.offset)


def needed_by(additions: Collection[ir.Statement], loop: ir.Parallel) -> ir.Block:
    """The loop with only what these need."""
    return prune(ir.Block((loop,)), {s for s in ir.walk(loop.body) if s not in additions})


def _below(form: Affine, end: Affine) -> Affine:
    """The limit that says so."""
    return weighted_sum([(end, 1), (form, -1), (UNIT, -1)])


class GatherLoop:
    """For terms of one nest and one range. Those that have `stashes` are read from there.

    The terms of each target are added up in a private cell, which later becomes a reduction.
    """

    def __init__(
        self,
        outer: Rewriter,
        forms: Forms,
        lengths: Mapping[ir.Buffer, Values],
        terms: Sequence[Term],
        stashes: Mapping[ir.Atomic, ir.Buffer],
    ) -> None:
        self._outer, self._build, self._forms, self._lengths = outer, outer.build, forms, lengths
        self._terms, self._stashes, self._nest = terms, stashes, terms[0].nest
        self._varying = ir.varying_in(self._nest.loops[0])
        self._cells: dict[ir.Atomic, ir.Buffer] = {}

    def emit(self) -> None:
        build, first = self._build, self._terms[0]
        build.at = self._nest.loops[0].at
        pairs = zip(first.pivots, self._lengths[first.addition.buffer], strict=True)
        ranges = [self._range(*pair) for pair in enumerate(n for pivot, n in pairs if pivot)]
        lows, counts = zip(*ranges, strict=True)
        in_parallel(
            build, counts, lambda at: self._element([*map(partial(build.op, "add"), at, lows)])
        )

    def _value(self, form: Affine, copy: Rewriter | None = None) -> ir.Value:
        return self._forms.value(copy or self._outer, form, self._varying)

    def _reach(self, axis: int) -> tuple[Affine, Affine] | None:
        """The places that the terms may have on an axis, if that is plain."""
        lows, highs = list[Affine](), list[Affine]()
        for pivot in (each.moving[axis] for each in self._terms):
            count = self._nest.counts[pivot.counter]
            lows.append(Affine() if pivot.period else pivot.shift)
            highs.append(form_of(pivot.period) if pivot.period else plus(count, pivot.shift))
            if (
                lows[-1].terms
                or self._nest.moving(highs[-1])
                or excess(highs[-1], highs[0]) is None
            ):
                return None
        return min(lows, key=lambda form: form.offset), max(highs, key=lambda form: form.offset)

    def _range(self, axis: int, length: ir.Value) -> tuple[ir.Value, ir.Value]:
        """The first place within the array, and the number of them."""
        build, pivot = self._build, self._terms[0].moving[axis]
        base, last = self._value(pivot.base), build.op("sub", self._outer.value(length), 1)
        before, after = (base, build.op("sub", last, base))[:: 1 if pivot.weight > 0 else -1]
        low = build.op("neg", build.op("floordiv", before, abs(pivot.weight)))
        high = build.op("add", build.op("floordiv", after, abs(pivot.weight)), 1)
        if reach := self._reach(axis):
            low = build.op("max", low, self._value(reach[0]))
            high = build.op("min", high, self._value(reach[1]))
        return low, build.op("max", build.op("sub", high, low), 0)

    def _element(self, places: Values) -> None:
        build, known = self._build, list[Affine]()
        for axis, place in enumerate(map(term, places)):
            if reach := self._reach(axis):
                known += plus(place, reach[0], -1), _below(place, reach[1])
        targets: dict[tuple[ir.Buffer, tuple[ir.Value, ...]], Term] = {}
        by_solution = defaultdict(list)
        for each in self._terms:
            first = targets.setdefault((each.addition.buffer, (*self._index(each, places),)), each)
            if first is each:
                cell = build.declare(ir.Buffer("sum", "private", each.addition.type, 1))
                build.store(cell, [ir.ZERO], identity("add", cell.type))
            self._cells[each.addition] = self._cells.get(first.addition) or cell
            by_solution[tuple(each.moving), tuple(each.conditions)].append(each)
        for terms in by_solution.values():
            self._solution(terms, places, known)
        for (_, index), each in targets.items():
            self._deliver(each, index)

    def _index(self, each: Term, places: Values) -> Iterator[ir.Value]:
        rest = map(term, places)
        for pivot, index in zip(each.pivots, each.addition.index, strict=True):
            yield self._value(
                plus(pivot.base, next(rest), pivot.weight) if pivot else form_of(index)
            )

    def _deliver(self, each: Term, index: Values) -> None:
        """A fixed index was only sure to be in range if some iteration used it."""
        build, buffer, cell = self._build, each.addition.buffer, self._cells[each.addition]

        def add() -> None:
            add_to(build, buffer, index, build.load(cell, ir.ZERO))

        axes = zip(each.pivots, index, self._outer.values(self._lengths[buffer]), strict=True)
        fixed = [(position, length) for pivot, position, length in axes if not pivot]
        tests = (test for i, n in fixed for test in (build.op("le", 0, i), build.op("lt", i, n)))
        build.if_(build.all(tests), add)

    def _solution(self, terms: Sequence[Term], places: Values, known: Sequence[Affine]) -> None:
        """Terms that the same iterations give. The `known` limits need no test."""
        copy, first, solved = self._outer.fork(), terms[0], dict[ir.Value, Affine]()
        for pivot, place in zip(first.moving, places, strict=True):
            form = plus(term(place), pivot.shift, -1)
            if pivot.period:
                period = form_of(pivot.period)
                form = term(self._build.op("mod", self._value(form), self._value(period)))
                known = *known, form, _below(form, period)
            solved[pivot.counter] = form

        def substituted(form: Affine) -> Affine:
            parts = ((solved.get(value, term(value)), weight) for value, weight in form.terms)
            return weighted_sum([*parts, (UNIT, form.offset)])

        def is_known(limit: Affine) -> bool:
            return any(gap is not None and gap >= 0 for gap in map(partial(excess, limit), known))

        def innermost() -> None:
            copy.bind([*solved], [self._value(form, copy) for form in solved.values()])
            self._add_terms(copy, terms)

        limits = map(substituted, (*self._nest.limits(), *first.conditions))
        self._sum(copy, first.summed, [form for form in limits if not is_known(form)], innermost)

    def _sum(
        self,
        copy: Rewriter,
        summed: Values,
        limits: Sequence[Affine],
        innermost: Callable[[], None],
    ) -> None:
        """A limit is a bound of the last counter in it if it can be, and otherwise a condition."""
        build = self._build
        decided = [form for form in limits if not any(value in summed for value, _ in form.terms)]

        def loop() -> None:
            (counter, *later), lows, highs, left = summed, [], [], []
            for form in (form for form in limits if form not in decided):
                weight = dict(form.terms).get(counter, 0)
                if abs(weight) != 1 or any(value in later for value, _ in form.terms):
                    left.append(form)
                elif weight > 0:
                    lows.append(self._value(plus(term(counter), form, -1), copy))
                else:
                    highs.append(self._value(plus(plus(form, term(counter)), UNIT), copy))
            low, high = (
                reduce(partial(build.op, "max"), lows),
                reduce(partial(build.op, "min"), highs),
            )

            def body(counters: Values) -> None:
                copy.bind([counter], [build.op("add", counters[0], low)])
                self._sum(copy, later, left, innermost)

            in_parallel(build, [build.op("max", build.op("sub", high, low), 0)], body)

        holds = build.all(build.op("le", 0, self._value(form, copy)) for form in decided)
        build.if_(holds, loop if summed else innermost)

    def _add_terms(self, copy: Rewriter, terms: Sequence[Term]) -> None:
        build, nested = self._build, {loop.id for loop in self._nest.loops}
        if self._stashes:
            for each in terms:
                value = build.load(self._stashes[each.addition], *copy.values(self._nest.counts))
                add_to(build, self._cells[each.addition], [ir.ZERO], value)
            return
        part = needed_by({each.addition for each in terms}, self._nest.loops[0])
        privates = {s.buffer: replace(s.buffer) for s in ir.find(part, ir.Declare)}

        def rule(copy: Rewriter, s: ir.Statement) -> Values | None:
            if isinstance(s, ir.Parallel) and s.id in nested:
                return copy.inline(s.body)
            if isinstance(s, ir.Loop | ir.Parallel):
                return copy.rewrite(replace(s, id=object()))
            if isinstance(s, ir.Atomic) and s in self._cells:
                return [add_to(build, self._cells[s], [ir.ZERO], copy.value(s.args[0]))]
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
