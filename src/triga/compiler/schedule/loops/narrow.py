"""Takes the least and the greatest of a loop's positions in 32 bits, for sponge layers and clamps.

A GPU needs four instructions for each in 64 bits, and twice the registers.
"""

from __future__ import annotations

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.affine import summands
from triga.compiler.ir.builder import Builder, Values
from triga.compiler.ir.folding import known
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import I32, I64

_CLAMPS = ("min", "max", "smaller", "larger")
_LARGEST_TERM, _MOST_TERMS = 2**27, 15  # whose sum fits 32 bits


def narrowed(loop: ir.Parallel, build: Builder) -> tuple[ir.Parallel, ir.Value]:
    """A copy of the loop, and the condition under which it does the same."""
    varying = ir.varying_in(loop)
    # Some integers of the body, with the terms that bound each and how many times they count.
    bounds: dict[ir.Value, tuple[int, tuple[ir.Value, ...]]] = {
        counter: (1, (count,)) for counter, count in zip(loop.counters, loop.counts, strict=True)
    }
    clamps: dict[ir.Statement, tuple[ir.Value, ...]] = {}
    for op in ir.find(loop.body, ir.Op):
        if op.type != I64 or not all(arg in bounds or arg not in varying for arg in op.args):
            continue
        if any(abs(known(arg) or 0) > _LARGEST_TERM for arg in op.args):
            continue
        parts = {arg: bounds.get(arg, (1, (arg,))) for arg in op.args}
        terms = tuple(dict.fromkeys(term for _, own in parts.values() for term in own))
        if op.name in _CLAMPS:
            weight, clamps[op] = max(weight for weight, _ in parts.values()), terms
        else:
            weight = sum(abs(factor) * parts[part][0] for part, factor in summands(op))
        if 0 < weight <= _MOST_TERMS:
            bounds[op] = weight, terms

    def narrow(copy: Rewriter, s: ir.Statement) -> Values | None:
        if not (isinstance(s, ir.Op) and s in clamps):
            return None
        args = (copy.build.cast(arg, I32) for arg in copy.values(s.args))
        return [copy.build.cast(copy.build.op(s.name, *args), I64)]

    tests = []
    for term in dict.fromkeys(term for terms in clamps.values() for term in terms):
        tests += [build.op("le", -_LARGEST_TERM, term), build.op("le", term, _LARGEST_TERM)]
    (copied,) = Rewriter(rule=narrow).run(ir.Block((loop,))).statements
    assert isinstance(copied, ir.Parallel)
    return copied, build.all(tests)
