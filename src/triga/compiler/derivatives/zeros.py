"""Spells out `scale`, so that a derivative that is zero stays zero.

What `where` leaves out has a cotangent of zero, and often an infinite slope or a NaN too, as in
`where(x > 0, sqrt(x), 0)`. Their product must not spoil the sum that it goes into. The test for
zero is made only where a branch may have given that zero, or the slope may have a pole.
"""

from __future__ import annotations

import math
from collections import defaultdict

from triga.compiler.derivatives.activity import Node, reach
from triga.compiler.derivatives.emitting import zero
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Values
from triga.compiler.ir.folding import is_op
from triga.compiler.ir.operations import CHEAP, OPERATIONS
from triga.compiler.ir.rewriter import Rewriter

_BOUNDED = ("sin", "cos", "tanh", "atan", "erf", "erfc")


def spell_out_scales(block: ir.Block, assumes_finite: bool) -> ir.Block:
    masked, steep = _masked(block), set[ir.Value]()
    for op in ir.find(block, ir.Op):
        has_pole = OPERATIONS[op.name].cost > CHEAP and op.name not in _BOUNDED
        if op.type.kind in "fc" and (has_pole or not steep.isdisjoint(op.args)):
            steep.add(op)

    def rule(copy: Rewriter, s: ir.Statement) -> Values | None:
        if not is_op(s, "scale"):
            return None
        build, (derivative, factor) = copy.build, copy.values(s.args)
        product = build.op("mul", derivative, factor)
        is_at_risk = s.args[1] in steep or s.args[0] in masked
        if assumes_finite or _is_finite(factor) or not is_at_risk:
            return [product]
        return [build.op("select", build.op("eq", derivative, 0), 0, product)]

    return Rewriter(rule=rule).run(block)


def _masked(block: ir.Block) -> set[Node]:
    """All that follows from a choice between zero and something else."""
    onward: dict[Node, list[Node]] = defaultdict(list)
    choices: list[Node] = []
    for s in ir.walk(block):
        links: list[tuple[Node, tuple[Node, ...]]] = [*ir.joins(s)]
        if isinstance(s, ir.Op | ir.Load):
            links.append((s, s.args if isinstance(s, ir.Op) else (s.buffer,)))
        elif isinstance(s, ir.Store | ir.Atomic):
            links.append((s.buffer, s.operands[-1:]))
        for target, sources in (link for link in links if link[0].type.kind in "fc"):
            if (isinstance(s, ir.If) or is_op(s, "select")) and zero(target) in sources:
                choices.append(target)
            for source in sources:
                onward[source].append(target)
    return reach(choices, onward)


def _is_finite(value: ir.Value) -> bool:
    """A scalar argument that is not would spoil the result too."""
    if is_op(value, "cast", "neg"):
        return value.args[0].type.kind not in "fc" or _is_finite(value.args[0])
    is_modest = isinstance(value, ir.Constant) and abs(value.value) < math.inf
    return is_modest or isinstance(value, ir.Input)
