"""Leaves only those parallel loops whose derivative does not depend on the order of iterations.

Sums are such, in variables and in elements. A maximum or a minimum is rewritten as one. A loop with
any other active recurrence or update becomes a `range` loop, which is always right, and which the
schedule still runs in parallel where a launch can prove that safe.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from triga.compiler.analysis.carries import sort_carried
from triga.compiler.analysis.guards import Implications
from triga.compiler.analysis.places import Places
from triga.compiler.analysis.reductions import Chains, NoReductionError
from triga.compiler.derivatives.emitting import fill, in_parallel, new_temporary, zero
from triga.compiler.derivatives.region import Region, are_apart, reduction_of
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Draft, Values
from triga.compiler.ir.operations import identity
from triga.compiler.ir.positions import ravel
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import I64
from triga.compiler.transform.reductions import NAN_WINS
from triga.compiler.transform.serialise import as_serial

_EXTREMES = ("maximum", "minimum", "larger", "smaller", "fmax", "fmin")


def tame_parallel_loops(region: Region) -> ir.Block:
    return _Tamer(region).run(region.root)


class _Tamer(Rewriter):
    def __init__(self, region: Region) -> None:
        super().__init__()
        self.region, self.level = region, ir.constant(region.active.level)
        self.running: set[ir.Value] = set()  # on the way to an extreme, in which NaN must win
        self.claims: dict[ir.Statement, tuple[ir.Buffer, ir.Parallel]] = {}

    def rewrite(self, s: ir.Statement) -> Values:
        region = self.region
        if isinstance(s, ir.Op) and s in self.running and s.name in NAN_WINS:
            return [self.build.op(NAN_WINS[s.name], *self.values(s.args))]
        if not region.active.involves(s) or region.active.rule_at(s):
            return super().rewrite(s)
        if isinstance(s, ir.Loop) and s.routine:  # It has no rule, so its own code is followed.
            return self.inline(s.body)
        if isinstance(s, ir.Atomic) and s not in region.additions:
            return [self._spelled_out(s)]
        if isinstance(s, ir.Store) and s in self.claims:
            self._claim(s)
        return self._parallel(s) if isinstance(s, ir.Parallel) else super().rewrite(s)

    def _spelled_out(self, atomic: ir.Atomic) -> ir.Value:
        build, index, args = self.build, self.index(atomic), self.values(atomic.args)
        old = build.load(atomic.buffer, *index)
        if atomic.name == "cas":
            new = build.op("select", build.op("eq", old, args[0]), args[1], old)
        else:
            new = args[0] if atomic.name == "exchange" else build.op(atomic.name, old, *args)
        build.store(atomic.buffer, index, new)
        return old

    def _parallel(self, loop: ir.Parallel) -> Values:
        region = self.region
        names = {v: reduction_of(loop, v) for v in loop.carried if v in region.active}
        contested = [] if loop.is_implicit else self._contested(loop)
        if not ({*names.values()} <= {"add", *_EXTREMES} and self._keeps_its_promise(loop)):
            return self.rewrite_loop(as_serial(loop, holds_scan=True))
        if not all(self._can_be_claimed(stores, loop) for stores in contested):
            return self.rewrite_loop(as_serial(loop, holds_scan=True))
        for stores in contested:
            owners = new_temporary(I64, "owners")
            lengths = self.values(region.lengths(stores[0].buffer) or ())
            self.build.allocate(owners, lengths)
            fill(self.build, owners, lengths, lambda _: ir.constant(-1))
            self.claims |= dict.fromkeys(stores, (owners, loop))
        extremes = {v: name for v, name in names.items() if name and name != "add"}
        return self._with_extremes(loop, extremes) if extremes else self.rewrite_parallel(loop)

    def _keeps_its_promise(self, loop: ir.Parallel) -> bool:
        """An inner loop, or one with a scan, runs in order if its iterations conflict."""
        region = self.region
        atomics = (s for s in ir.find(loop.body, ir.Atomic) if s.buffer in region.active)
        if not region.additions.issuperset(atomics):
            return False
        try:
            sort_carried(loop)
        except NoReductionError:
            return region.is_free(loop)
        is_inner = any(isinstance(outer, ir.Parallel) for outer in region.loops[loop])
        return loop.is_implicit or not is_inner or region.keeps_apart(loop)

    def _contested(self, loop: ir.Parallel) -> list[list[ir.Store]]:
        """For each array, the stores by which several iterations might set one element."""
        region, found = self.region, []
        for accesses in region.shared_accesses(loop):
            stores = [s for s in accesses if isinstance(s, ir.Store) and s not in region.additions]
            if any(s.value in region.active for s in stores) and not are_apart(stores, loop):
                found.append(stores)
        return found

    def _can_be_claimed(self, stores: Sequence[ir.Store], loop: ir.Parallel) -> bool:
        """Iterations may take turns at changing an element, so an update is no such store."""
        region, places = self.region, Places(loop.body, Implications(loop.body))
        read = {places.of(s) for s in region.reads[stores[0].buffer] if region.is_inside(s, loop)}
        has_lengths = stores[0].buffer.space == "temporary" and region.lengths(stores[0].buffer)
        return bool(has_lengths) and read.isdisjoint(map(places.of, stores))

    def _claim(self, store: ir.Store) -> None:
        """Of several values one would be kept, and perhaps the derivative of another."""
        (owners, loop), build, at = self.claims[store], self.build, store.at
        me = ravel(build, self.values(loop.counters), self.values(loop.counts))
        other = build.atomic("exchange", owners, self.index(store), me)

        def error(_: Sequence[Any]) -> Exception:
            return ValueError(
                "several iterations of a parallel loop store to one element, which so has no one"
                f' derivative: loop with `range` (file "{at.file}", line {at.line})'
            )

        is_mine = build.op("or", build.op("lt", other, 0), build.op("eq", other, me))
        build.check(is_mine, ir.Fault("one iteration stores the element", error), ())

    def _with_extremes(self, loop: ir.Parallel, extremes: dict[ir.Variable, str]) -> Values:
        """Each iteration's candidate is stored. The extreme takes the mean derivative of those that
        equal it."""
        build, counts = self.build, self.values(loop.counts)
        self.running.update(Chains(loop, [*extremes]).source)
        candidates = {value: new_temporary(value.type, "candidates") for value in extremes}
        for buffer in candidates.values():
            build.allocate(buffer, counts)
        counters, carried = self.fresh(loop.counters), self.fresh(loop.carried)
        with build.inside(Draft(repeats=True)) as draft:
            self.bind([*extremes], [identity(name, v.type) for v, name in extremes.items()])
            yields = self.inline(loop.body)
            for n, value in enumerate(loop.carried):
                if value in extremes:
                    build.store(candidates[value], counters, yields[n])
                    yields[n] = build.op(extremes[value], carried[n], self._primal(yields[n]))
        build.at, starts = loop.at, self.values(loop.initial)
        pairs = zip(loop.carried, starts, strict=True)
        initial = tuple(self._primal(start) if v in extremes else start for v, start in pairs)
        results = self.fresh(loop.results)
        parts = counters, tuple(counts), carried, initial, draft.close(yields), results
        build.emit(ir.Parallel(*parts, at=loop.at, id=loop.id, is_implicit=loop.is_implicit))
        return [
            self._shared(result, start, candidates[value], counts) if value in extremes else result
            for value, start, result in zip(loop.carried, starts, results, strict=True)
        ]

    def _primal(self, value: ir.Value) -> ir.Value:
        return self.build.op("primal", value, self.level)

    def _shared(
        self, extreme: ir.Value, start: ir.Value, candidates: ir.Buffer, counts: Values
    ) -> ir.Value:
        build = self.build

        def terms(candidate: ir.Value) -> Values:
            wins = build.op("eq", candidate, extreme)
            tangent = build.op("tangent", candidate, self.level)
            return build.op("select", wins, tangent, zero(extreme)), build.cast(wins, I64)

        total, ties = in_parallel(
            build, counts, lambda index: terms(build.load(candidates, *index)), terms(start)
        )
        mean = build.op("div", total, build.cast(build.op("max", ties, 1), extreme.type))
        return build.op("dual", extreme, mean, self.level)
