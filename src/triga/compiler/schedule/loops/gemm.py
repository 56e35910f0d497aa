"""Hands a product of matrices to the device's BLAS."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Draft, Values
from triga.compiler.ir.folding import known
from triga.compiler.ir.positions import product
from triga.compiler.ir.requests import Operand, emit_request
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import I64
from triga.compiler.schedule.loops.nest import LoopMove, LoopNest
from triga.compiler.schedule.loops.products import Product, find_product
from triga.compiler.transform.prune import prune

Axes = tuple[int, ...]


@lru_cache(maxsize=16)  # The heuristic asks, and then the move.
def product_in(nest: LoopNest) -> Product | None:
    has_sum = ir.find(nest.loop.body, ir.Loop, ir.Parallel) and len(nest.loop.counts) > 1
    return find_product(nest.serial.loop, nest.variant.aliased) if has_sum else None


@dataclass(frozen=True)
class Gemm(LoopMove):
    """Has the library work out the sums, and leaves the element-wise work in a loop of its own.

    The fields number the product's counters. Those of each one count as a single axis, the last
    running fastest. Whoever proposes the move must see to it that the launch's strides allow that,
    that BLAS can take them, that iterations do not meet in the target, and that sums have any terms
    that they need. `order` is that of the element-wise loop's axes.

    It gains the library's speed. It costs a call by the host, which first waits for a GPU, and a
    further pass over the result. Sums are regrouped, and factors common to all terms taken out.
    """

    stack: Axes
    rows: Axes
    columns: Axes
    depth: Axes
    order: Axes

    is_final = True

    def is_legal(self, nest: LoopNest) -> bool:
        return product_in(nest) is not None

    def apply(self, nest: LoopNest, build: Builder) -> Values:
        found = product_in(nest)
        assert found is not None
        loop = found.loop.with_axes(self.order)
        alpha = _alpha(found, Rewriter(build))

        def by_library() -> None:
            _check_indices(found, build)
            if found.path is not None:
                _element_wise(found, loop, build)
            operands = self._operands(found, Rewriter(build))
            emit_request(build, loop.id, "gemm", operands, alpha, adds=found.path is not None)
            if found.path is None:
                _element_wise(found, loop, build)

        def as_written() -> None:
            written = nest.serial.loop.with_axes(self.order)
            Rewriter(build).rewrite(replace(written, id=(loop.id, "as written")))

        # BLAS skips a product that it is to scale by zero, and so would lose its NaNs.
        size = build.op("abs", alpha)
        zero, infinity = (ir.constant(each, size.type) for each in (0, math.inf))
        is_ordinary = build.all([build.op("lt", zero, size), build.op("lt", size, infinity)])
        build.if_(ir.TRUE if known(alpha) == 1 else is_ordinary, by_library, as_written)
        return ()

    def _operands(self, found: Product, copy: Rewriter) -> list[Operand]:
        counts, counters = found.counts(copy), found.counters
        starts = [copy.recompute(span.start, found.varying) for span in found.spans]
        copy.bind(counters, [*[ir.ZERO] * len(found.loop.counters), *starts])

        def operand(access: ir.Access, *groups: Axes) -> Operand:
            first = [copy.recompute(index, found.varying) for index in access.index]
            shape = [product(copy.build, [counts[axis] for axis in axes]) for axes in groups]
            fastest = (counters[axes[-1]] if axes else None for axes in groups)
            strides = [found.stride(copy, access, each) if each else ir.ZERO for each in fastest]
            return Operand(access.buffer, first, shape, strides)

        return [
            operand(found.store, self.stack, self.rows, self.columns),
            operand(found.left, self.stack, self.rows, self.depth),
            operand(found.right, self.stack, self.depth, self.columns),
        ]

    def __str__(self) -> str:
        return "multiplied by the library's gemm"


def _alpha(found: Product, copy: Rewriter) -> ir.Value:
    """What the stored value gains from a term, in an update. Otherwise, what the sum does."""
    total: ir.Value = found.sums[0].results[0]
    factors = list(found.scales)
    for op in found.path or ():
        if op.name == "mul":
            factors.append(op.args[op.args[0] is total])
        elif op.name == "neg" or (op.name == "sub" and op.args[1] is total):
            factors.append(ir.constant(-1, op.type))
        total = op
    values = [copy.recompute(factor, found.varying) for factor in factors]
    multiply = functools.partial(copy.build.op, "mul")
    return functools.reduce(multiply, values or [ir.constant(1, total.type)])


def _check_indices(found: Product, build: Builder) -> None:
    """Each check that the launch could not prove gets a loop over the counters that it uses."""
    for number, check in enumerate(ir.find(found.loop.body, ir.Check)):
        if not all(map(found.follows_from_counters, check.operands)):
            continue
        copy = Rewriter(build)
        around = len(found.loop.counters) + sum(check in ir.walk(s.body) for s in found.sums)
        counters, counts = found.counters[:around], found.counts(copy)[:around]
        for n, counter in enumerate(counters):
            if not _uses(check.operands, counter):
                counts[n] = build.op("min", counts[n], 1)
        starts = [ir.ZERO] * len(found.loop.counters) + [span.start for span in found.spans]
        own = tuple(ir.Variable(I64) for _ in counters)
        with build.inside(Draft(repeats=True)) as draft:
            for counter, new, start in zip(counters, own, starts, strict=False):
                copy.mapping[counter] = build.op("add", new, copy.recompute(start, found.varying))
            condition, *saved = (copy.recompute(v, found.varying) for v in check.operands)
            build.emit(replace(check, condition=condition, saved=tuple(saved)))
        id = found.loop.id, "check", number
        build.emit(ir.Parallel(own, tuple(counts), (), (), draft.close(), (), at=check.at, id=id))


def _uses(values: Sequence[ir.Value], counter: ir.Value) -> bool:
    return any(v is counter or (isinstance(v, ir.Op) and _uses(v.args, counter)) for v in values)


def _element_wise(found: Product, loop: ir.Parallel, build: Builder) -> None:
    """The loop without its sum: with no terms in an update, and otherwise read from the target."""
    (initial,), (total,), store = found.sums[0].initial, found.sums[0].results, found.store
    is_from_zero = isinstance(initial, ir.Constant) and initial.value == 0
    # In `c += a @ b` nothing is then left to do.
    first_sum = next((op for op in found.path or () if op.name in ("add", "sub")), None)
    vanishing = {total, *(found.path or ())} if is_from_zero and first_sum else set()

    def rule(copy: Rewriter, s: ir.Statement) -> Values | None:
        if s is first_sum and s.args[1] in vanishing:
            return [copy.value(s.args[0])]
        if s is first_sum and s.name == "add" and s.args[0] in vanishing:
            return [copy.value(s.args[1])]
        if s is not found.sums[0]:
            return None
        if found.path is not None:
            return [copy.value(initial)]
        terms = build.load(store.buffer, *(copy.recompute(i, found.varying) for i in store.index))
        return [terms if is_from_zero else build.op("add", copy.value(initial), terms)]

    with build.inside(Draft()) as draft:
        Rewriter(build, rule).rewrite(replace(loop, id=(loop.id, "element-wise")))
    for statement in prune(draft.close()).statements:
        build.emit(statement)
