"""Fuses multiplications into the additions that use them.

The C compilers are told not to, because their choice changes with the code around it. Made here,
once, before any loop body is copied, it is the same in a vector body, its tail and a checked twin.
Products outside all loops are left alone, since a split launch counts their uses phase by phase.
"""

from __future__ import annotations

from collections import Counter
from typing import TypeGuard

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Values
from triga.compiler.ir.folding import is_op, known
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import F32, F64


def fuse_multiply_adds(block: ir.Block, fast_math: bool) -> ir.Block:
    """Only `fast_math` fuses a product that has several uses, if all are in sums."""
    loops = ir.find(block, ir.Loop, ir.Parallel, ir.Groups)
    repeated = ir.definitions(ir.Block(tuple(loops)))
    uses = Counter(value for value in ir.uses(block) if value in repeated)
    if fast_math:
        in_sums = Counter(term for s in ir.walk(block) if _is_sum(s) for term in s.args)
        fusible = {value for value, count in uses.items() if count == in_sums[value]}
    else:
        fusible = {value for value, count in uses.items() if count == 1}

    def fuse(copy: Rewriter, s: ir.Statement) -> Values | None:
        if not _is_sum(s) or s.args[0] is s.args[1]:  # p - p must stay zero
            return None
        for side in (1, 0):
            product = s.args[side]
            if is_op(product, "mul") and product in fusible:
                terms = copy.values([*product.args, s.args[1 - side]])
                if s.name == "sub":
                    negated = 1 if side == 1 else 2
                    terms[negated] = copy.build.op("neg", terms[negated])
                return [copy.build.op("fma", *terms)]
        return None

    return Rewriter(rule=fuse).run(block)


def _is_sum(s: ir.Statement) -> TypeGuard[ir.Op]:
    """But not of float16, where one rounding less would show in the third digit."""
    return is_op(s, "add", "sub") and s.type in (F32, F64)


def chain_products(block: ir.Block) -> ir.Block:
    """For `fast_math`: regroup `c + (p - q)` as `(c + p) - q`, so that both products can fuse.

    Every sum of complex products has this form.
    """
    uses = Counter(ir.uses(block))

    def is_only(value: ir.Value, *names: str) -> TypeGuard[ir.Op]:
        return is_op(value, *names) and uses[value] == 1

    def chain(copy: Rewriter, s: ir.Statement) -> Values | None:
        if _is_sum(s):
            pair = s.args[1]
            if is_only(pair, "add", "sub") and all(is_only(p, "mul") for p in pair.args):
                total, first, second = copy.values([s.args[0], *pair.args])
                total = copy.build.op(s.name, total, first)
                return [copy.build.op("add" if s.name == pair.name else "sub", total, second)]
        return None

    return Rewriter(rule=chain).run(block)


def relax_arithmetic(block: ir.Block) -> ir.Block:
    """What `fast_math` allows: ignore NaN, infinities and the sign of zero; use reciprocals."""
    return Rewriter(rule=_relax).run(block)


def _relax(copy: Rewriter, s: ir.Statement) -> Values | None:
    if isinstance(s, ir.Op) and s.type in (F32, F64) and len(s.args) == 2:
        build, (left, right) = copy.build, copy.values(s.args)
        if s.name in ("add", "sub") and known(right) == 0:
            return [left]
        if s.name in ("add", "sub") and known(left) == 0:
            return [right if s.name == "add" else build.op("neg", right)]
        if s.name == "mul" and 0 in (known(left), known(right)):
            return [ir.constant(0, s.type)]
        if s.name == "div" and isinstance(right, ir.Constant | ir.Input):
            return [build.op("mul", left, build.op("div", 1, right))]
        if s.name in ("add", "sub", "mul") and (is_op(left, "neg") or is_op(right, "neg")):
            return [_with_sign_outside(build, s.name, left, right)]
    return None


def _with_sign_outside(build: Builder, name: str, left: ir.Value, right: ir.Value) -> ir.Value:
    """Signs move on until a sum absorbs them, and so take no instruction and no register."""
    (a, minus_a), (b, minus_b) = (
        (value.args[0], True) if is_op(value, "neg") else (value, False) for value in (left, right)
    )
    minus_b ^= name == "sub"  # which leaves only products and sums
    if name == "mul":
        result, is_negated = build.op("mul", a, b), minus_a != minus_b
    elif minus_a == minus_b:
        result, is_negated = build.op("add", a, b), minus_a
    else:
        result, is_negated = build.op("sub", *((b, a) if minus_a else (a, b))), False
    return build.op("neg", result) if is_negated else result
