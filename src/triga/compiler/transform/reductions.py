"""Names the reductions of each parallel loop, and joins their partial results.

No partial total of Python ints can tell whether the whole overflows. So its checks give way to the
`exact_` operations, and to one check after the loop.
"""

from __future__ import annotations

from collections.abc import Sequence

from triga.compiler.analysis.reductions import Chains, NoReductionError
from triga.compiler.diagnostics import refusal
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Draft, Values
from triga.compiler.ir.operations import OPERATIONS, WRAPPING
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import I64, OVERFLOWED, U64
from triga.compiler.transform.prune import prune


def combine(build: Builder, reductions: Sequence[str], left: Values, right: Values) -> Values:
    """Join two sets of partial results."""
    joined = []
    for n, name in enumerate(reductions):
        if name == "mul.real":
            (a, b), (c, d) = left[n : n + 2], right[n : n + 2]
            joined.append(build.op("sub", build.op("mul", a, c), build.op("mul", b, d)))
            joined.append(build.op("add", build.op("mul", a, d), build.op("mul", b, c)))
        elif name != "mul.imag":
            joined.append(build.op(name, left[n], right[n]))
    return joined


def why_serial(loop: ir.Loop) -> str | None:
    """What keeps `as_parallel` from taking a loop, as a phrase."""
    if loop.span is None:
        return "its turns are not counted"
    if loop.head.yields[0] is not ir.TRUE:
        return "it may end early"
    try:
        if loop.reductions is None and loop.carried:
            Chains(pruned(loop))
    except NoReductionError as error:
        return str(error)
    return None


def as_parallel(build: Builder, loop: ir.Loop) -> Values | None:
    """Emit a loop as a parallel one and give its results, if all that it carries are reductions.

    The caller vouches that its turns do not depend on each other through memory.
    """
    if why_serial(loop):
        return None
    names = loop.reductions
    if names is None:
        chains = Chains(loop := pruned(loop))
        names = tuple(map(chains.name_of, loop.carried))
    assert loop.span is not None
    copy, counter, build.at = Rewriter(build), ir.Variable(I64, loop.span.counter.name), loop.at
    count, carried = count_turns(build, loop.span), copy.fresh(loop.carried)
    with build.inside(Draft(repeats=True)) as body:
        copy.bind(
            [loop.span.counter], [build.multiply_add(counter, loop.span.step, loop.span.start)]
        )
        copy.inline(loop.head)
        yields = copy.inline(loop.body)
    results, build.at = copy.fresh(loop.results), loop.at
    parts = (counter,), (count,), carried, loop.initial, body.close(yields), results, names
    build.emit(ir.Parallel(*parts, at=loop.at, id=loop.id))
    return results


def pruned(loop: ir.Loop) -> ir.Loop:
    """The loop with no dead code. It keeps all that it carries."""
    kept = prune(ir.Block((loop,), loop.results)).statements
    return kept[0] if kept and isinstance(kept[0], ir.Loop) else loop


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
    try:
        chains = {loop: Chains(loop) for loop in ir.find(block, ir.Parallel) if loop.carried}
    except NoReductionError as error:
        name = error.name if error.name.startswith("`") else error.name.capitalize()
        raise refusal(
            error.at,
            f"{name} passes from one iteration of a parallel loop to the next, or out of the loop,"
            " and is not a reduction.",
            "Update it only by one of + - * & | ^ min max and or, without reading it otherwise in"
            " the loop. Or give the loop's own temporary another name, or use `range`.",
        ) from None
    return prune(_Marker(chains).run(block)) if chains else block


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
            name = (s.name in ("min", "max") and OPERATIONS[s.name].reduction) or s.name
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
        name_of = self.chains[loop].name_of
        return tuple(self._exact(name_of(each), self.sources[each]) for each in loop.carried)
