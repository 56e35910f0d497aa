"""Names the reductions of each parallel loop, and joins their partial results.

No partial total of Python ints can tell whether the whole overflows. So its checks give way to the
`exact_` operations, and to one check after the loop.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import zip_longest
from typing import TypeVar

from triga.compiler.analysis.carries import Carries, sort_carried
from triga.compiler.analysis.reductions import Chains, NoReductionError, name_of
from triga.compiler.diagnostics import refusal
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Draft, Values
from triga.compiler.ir.operations import SELECTING, WRAPPING, identity, runs_of
from triga.compiler.ir.positions import ravel
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import I64, OVERFLOWED, U64, unsigned
from triga.compiler.transform import selections
from triga.compiler.transform.prune import prune
from triga.compiler.transform.scans import find_scan
from triga.compiler.transform.serialise import as_serial

AnyLoop = TypeVar("AnyLoop", ir.Loop, ir.Parallel)

NAN_WINS = {"max": "maximum", "min": "minimum"}  # in the reductions of `tg.parallel`


def combine(build: Builder, reductions: Sequence[str], left: Values, right: Values) -> Values:
    """Join two sets of partial results."""
    joined: list[ir.Value] = []
    for run in runs_of(reductions):
        name = reductions[run][0]
        if name in SELECTING:
            joined += selections.better_of(build, reductions[run], left[run], right[run])
        elif name == "mul.real":
            (a, b), (c, d) = left[run], right[run]
            joined.append(build.op("sub", build.op("mul", a, c), build.op("mul", b, d)))
            joined.append(build.op("add", build.op("mul", a, d), build.op("mul", b, c)))
        else:
            joined.append(build.op(name, *left[run], *right[run]))
    return joined


def has_terms(build: Builder, name: str, total: ir.Value) -> ir.Value:
    """Whether a total has left its identity. That may be a NaN or -0.0, so bits are compared."""
    pair: Values = total, identity(name, total.type)
    if total.type.kind == "c":
        parts = ([build.op(part, each) for each in pair] for part in ("real", "imag"))
        return build.op("or", *(_differ(build, each) for each in parts))
    return _differ(build, pair)


def _differ(build: Builder, pair: Values) -> ir.Value:
    if pair[0].type.kind == "f":
        pair = [build.op("bitcast", value, type=unsigned(value.type)) for value in pair]
    return build.op("ne", *pair)


def describe_reductions(loop: ir.Parallel) -> Iterator[str]:
    """A phrase for each, for `explain`."""
    for run in runs_of(loop.reductions):
        name = loop.reductions[run][0]
        first, *companions = [value.name for value in loop.carried[run] if value.name] or ["it"]
        also = f", with {', '.join(companions)}" if companions else ""
        yield f"{first} is a reduction ({WRAPPING.get(name, name)}){also}"


class Reducer:
    """Copies a loop's body so that it carries `variables`, which are the reductions `names`.

    First come the plain ones, and then a run for each selection. `floors` has, for some selections,
    a key that their `best` is known to have reached.
    """

    def __init__(
        self,
        build: Builder,
        loop: ir.Loop | ir.Parallel,
        carries: Carries,
        floors: Mapping[ir.Variable, ir.Value] | None = None,
    ) -> None:
        self.copy = selections.Offers(build, carries.selections, isinstance(loop, ir.Parallel))
        self._loop, self._selections, self._floors = loop, carries.selections, floors or {}
        self._plain = plain = [*carries.plain]
        self._starts = dict(zip(loop.carried, loop.initial, strict=True))
        self._ends = dict(zip(loop.carried, loop.body.yields, strict=True))
        self.names = (
            *carries.plain.values(),
            *(name for each in self._selections for name in selections.names_of(each)),
        )
        self.variables = (
            *(ir.Variable(value.type, value.name) for value in plain),
            *(value for each in self._selections for value in selections.variables_of(each)),
        )
        self.identities = [*map(identity, self.names, (value.type for value in self.variables))]
        self.initial = (*(self._starts[value] for value in plain), *self.identities[len(plain) :])

    def turn(self, so_far: Values, place: ir.Value) -> Values:
        """One iteration, whose counters are bound. `place` counts them in the serial order."""
        copy, count = self.copy, len(self._plain)
        copy.bind(self._plain, so_far[:count])
        for each in self._selections:
            copy.start(each, self._floors.get(each.members[0]))
        copy.inline(self._loop.body)
        copy.build.at, offers = self._loop.at, list[ir.Value]()
        for each in self._selections:
            offers += copy.candidate(each, [self._ends[value] for value in each.members], place)
        winners = combine(copy.build, self.names[count:], so_far[count:], offers)
        return [*copy.values(self._ends[value] for value in self._plain), *winners]

    def conclude(self, totals: Values) -> dict[ir.Value, ir.Value]:
        """What the loop leaves in each of the values that it carried."""
        ends = dict[ir.Value, ir.Value](zip(self._plain, totals, strict=False))
        winners, runs = totals[len(ends) :], runs_of(self.names[len(ends) :])
        for each, run in zip(self._selections, runs, strict=True):
            initial = [self._starts[value] for value in each.members]
            if each.open_to_nan:
                selections.require_number(
                    self.copy.build, self._floors.get(each.members[0], initial[0])
                )
            members = selections.conclude(self.copy.build, each, initial, winners[run])
            ends.update(zip(each.members, members, strict=True))
        return ends

    def emit(self, counts: Values, enter: Callable[[Values], None]) -> Values:
        """The parallel loop, and the old one's results. `enter` binds the old counters."""
        build, loop = self.copy.build, self._loop
        counters = tuple(ir.Variable(I64) for _ in counts)
        with build.inside(Draft(repeats=True)) as body:
            enter(counters)
            yields = self.turn(self.variables, ravel(build, counters, counts))
        results = tuple(ir.Variable(value.type, value.name) for value in self.variables)
        parts = counters, tuple(counts), self.variables, self.initial, body.close(yields), results
        build.emit(ir.Parallel(*parts, self.names, at=loop.at, id=loop.id))
        ends = self.conclude(results)
        return [ends[value] for value in loop.carried]


def why_serial(loop: ir.Loop) -> str | None:
    """What keeps `as_parallel` from taking a loop, as a phrase."""
    if loop.span is None:
        return "its turns are not counted"
    if loop.head.yields[0] is not ir.TRUE:
        return "it may end early"
    try:
        if loop.reductions is None and loop.carried:
            sort_carried(pruned(loop))
    except NoReductionError as error:
        return str(error)
    return None


def as_parallel(build: Builder, loop: ir.Loop) -> Values | None:
    """Emit a loop as a parallel one and give its results, if all that it carries are reductions.

    The caller vouches that its turns do not depend on each other through memory.
    """
    if loop.span is None or why_serial(loop):
        return None
    span = loop.span
    if loop.reductions is None:
        carries = sort_carried(loop := pruned(loop))
    else:
        carries = Carries(dict(zip(loop.carried, loop.reductions, strict=True)), ())
    reducer, build.at = Reducer(build, loop, carries), loop.at

    def enter(counters: Values) -> None:
        reducer.copy.bind([span.counter], [build.multiply_add(counters[0], span.step, span.start)])
        reducer.copy.inline(loop.head)

    return reducer.emit([count_turns(build, span)], enter)


def pruned(loop: AnyLoop) -> AnyLoop:
    """The loop with no dead code. It keeps all that it carries."""
    kept = prune(ir.Block((loop,), loop.results)).statements
    return kept[0] if kept and isinstance(kept[0], type(loop)) else loop


def count_turns(build: Builder, span: ir.Span) -> ir.Value:
    """The length of a range. Its ends may be further apart than an int64 can say."""
    _, start, stop, step = span
    forward = build.op("lt", 0, step)
    low, high = (build.op("select", forward, *pair) for pair in ((start, stop), (stop, start)))
    distance, stride = build.op("sub", build.op("max", high, low), low), build.op("abs", step)
    if stride is ir.ONE:
        return distance
    last = build.op(
        "floordiv", *(build.cast(x, U64) for x in (build.op("sub", distance, 1), stride))
    )
    return build.op(
        "select", build.op("lt", low, high), build.op("add", build.cast(last, I64), 1), 0
    )


def find_reductions(block: ir.Block) -> ir.Block:
    """Refuses a parallel loop that carries anything but reductions, selections and scans."""
    try:
        chains = _chains_in(block)
    except NoReductionError:
        chains = _chains_in(block := prune(_Untangler().run(block)))
    return prune(_Marker(chains).run(block)) if chains else block


def _chains_in(block: ir.Block) -> dict[ir.Parallel, Chains]:
    def plain(loop: ir.Parallel) -> list[ir.Variable]:
        pairs = zip_longest(loop.carried, loop.reductions)
        return [value for value, name in pairs if name not in SELECTING]

    loops = ir.find(block, ir.Parallel)
    return {loop: Chains(loop, plain(loop)) for loop in loops if loop.carried}


class _Untangler(Rewriter):
    """From the inside out, makes selections commute, and makes loops with scans serial.

    A serial loop is a right way to run a parallel one. So a scan needs no more of the analyses, and
    its schedule is one of the moves.
    """

    def __init__(self) -> None:
        super().__init__()
        self.around: list[ir.Parallel] = []

    def rewrite_parallel(self, loop: ir.Parallel) -> Values:
        self.around.append(loop)
        with self.build.inside(Draft()) as draft:
            results = super().rewrite_parallel(loop)
        floors = [self._floor(value) for value in loop.carried]
        self.around.pop()
        new = draft.statements[-1]
        assert isinstance(new, ir.Parallel)
        try:
            carries = sort_carried(new := pruned(new))
        except NoReductionError as error:
            if scan := find_scan(new):
                return _in_order(self.build, new, Chains(new, [*scan.others.plain]))
            if loop.is_implicit:  # It writes a small array, whose elements may now be variables.
                return _in_order(self.build, new, Chains(new, []))
            raise _refusal(error) from None
        if not carries.selections:
            self.build.emit(new)
            return results
        known = {value: floor for value, floor in zip(new.carried, floors, strict=True) if floor}
        reducer = Reducer(self.build, new, carries, known)
        return reducer.emit(new.counts, partial(reducer.copy.bind, new.counters))

    def _floor(self, value: ir.Value) -> ir.Value | None:
        """What a value was before the outermost loop, if it comes from there unchanged."""
        for loop in self.around[::-1]:
            pairs = zip(loop.carried, loop.initial, strict=True)
            value = next((initial for carried, initial in pairs if carried is value), value)
        return None if value in ir.varying_in(self.around[0]) else self.value(value)


def _in_order(build: Builder, loop: ir.Parallel, plain: Chains) -> Values:
    def keep_nan(copy: Rewriter, s: ir.Statement) -> Values | None:
        if isinstance(s, ir.Op) and s in plain.source and s.name in NAN_WINS:
            return [build.op(NAN_WINS[s.name], *copy.values(s.args))]
        return None

    return Rewriter(build, keep_nan).rewrite(as_serial(loop, holds_scan=True))


def _refusal(error: NoReductionError) -> Exception:
    name = name_of(error.carried)
    return refusal(
        error.at,
        f"{name[0].upper()}{name[1:]} passes from one iteration of a parallel loop to the next, or"
        " out of the loop, and is not a reduction.",
        error.hint
        or "Update it only by one of + - * & | ^ min max and or, with operands that do not depend"
        " on a running value. Or give the loop's own temporary another name, or use `range`.",
    )


class _Marker(Rewriter):
    def __init__(self, chains: dict[ir.Parallel, Chains]) -> None:
        super().__init__()
        self.chains = chains
        # Where loops nest, a value belongs to the outermost one that carries it.
        inside_out = [*chains.values()][::-1]
        self.sources = {link: of for each in inside_out for link, of in each.source.items()}
        self.overflows = {c: of for each in inside_out for c, of in each.overflows.items()}
        self.faults = {carried: check.fault for check, carried in self.overflows.items()}

    def rewrite(self, s: ir.Statement) -> Values:
        if s in self.overflows:
            return ()
        if isinstance(s, ir.Op) and s in self.sources:
            name = NAN_WINS.get(s.name, s.name)
            return [self.build.op(self._exact(name, self.sources[s]), *self.values(s.args))]
        return super().rewrite(s)

    def _exact(self, name: str, carried: ir.Variable) -> str:
        return f"exact_{name}" if carried in self.faults and name in WRAPPING.values() else name

    def rewrite_parallel(self, loop: ir.Parallel) -> Values:
        results = super().rewrite_parallel(loop)
        self.build.at = loop.at
        for carried, total in zip(loop.carried, results, strict=True):
            if carried in self.faults:
                is_exact = self.build.op("ne", total, OVERFLOWED)
                self.build.check(is_exact, self.faults[carried], ())
        return results

    def reductions(self, loop: ir.Loop | ir.Parallel) -> tuple[str, ...]:
        if not (isinstance(loop, ir.Parallel) and loop.carried):
            return super().reductions(loop)
        chains = self.chains[loop]
        return tuple(
            given if given in SELECTING else self._exact(chains.operation_of(v), self.sources[v])
            for v, given in zip_longest(loop.carried, loop.reductions)
        )
