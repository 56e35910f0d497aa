"""Fuses multiplications into the additions that use them.

The C compilers are told not to, because their choice changes with the code around it. Made here,
once, before any loop body is copied, it is the same in a vector body, its tail and a checked twin.
Products outside all loops are left alone, since a split launch counts their uses phase by phase.
"""

from __future__ import annotations

from collections import Counter
from typing import TypeGuard

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Values
from triga.compiler.ir.folding import is_op, known
from triga.compiler.ir.rewriter import Rewriter


def fuse_multiply_adds(block: ir.Block, fast_math: bool) -> ir.Block:
    """Only `fast_math` fuses a product that has several uses, if all are in sums."""
    loops = ir.find(block, ir.Loop, ir.Parallel, ir.Groups)
    repeated = ir.definitions(ir.Block(tuple(loops)))
    uses = Counter(value for value in ir.uses(block) if value in repeated)
    if not fast_math:
        return _Fuser({value for value, count in uses.items() if count == 1}).run(block)
    in_sums = Counter(term for s in ir.walk(block) if _is_sum(s) for term in s.args)
    return _Fuser({value for value, count in uses.items() if count == in_sums[value]}).run(block)


def _is_sum(s: ir.Statement) -> TypeGuard[ir.Op]:
    return isinstance(s, ir.Op) and s.name in ("add", "sub") and s.type.kind == "f"


class _Fuser(Rewriter):
    def __init__(self, fusible: set[ir.Value]) -> None:
        super().__init__()
        self.fusible = fusible

    def rewrite(self, s: ir.Statement) -> Values:
        if not _is_sum(s) or s.args[0] is s.args[1]:  # p - p must stay zero
            return super().rewrite(s)
        for side in (1, 0):
            product = s.args[side]
            if is_op(product, "mul") and product in self.fusible:
                terms = self.values([*product.args, s.args[1 - side]])
                if s.name == "sub":
                    negated = 1 if side == 1 else 2
                    terms[negated] = self.build.op("neg", terms[negated])
                return [self.build.op("fma", *terms)]
        return super().rewrite(s)


def chain_products(block: ir.Block) -> ir.Block:
    """For `fast_math`: regroup `c + (p - q)` as `(c + p) - q`, so that both products can fuse.

    Every sum of complex products has this form.
    """
    return _Chainer(Counter(ir.uses(block))).run(block)


class _Chainer(Rewriter):
    def __init__(self, uses: Counter[ir.Value]) -> None:
        super().__init__()
        self.uses = uses

    def is_only(self, value: ir.Value, *names: str) -> TypeGuard[ir.Op]:
        return is_op(value, *names) and self.uses[value] == 1

    def rewrite(self, s: ir.Statement) -> Values:
        if _is_sum(s):
            pair = s.args[1]
            if self.is_only(pair, "add", "sub") and all(self.is_only(p, "mul") for p in pair.args):
                total, first, second = self.values([s.args[0], *pair.args])
                total = self.build.op(s.name, total, first)
                return [self.build.op("add" if s.name == pair.name else "sub", total, second)]
        return super().rewrite(s)


def relax_arithmetic(block: ir.Block) -> ir.Block:
    """What `fast_math` allows: ignore NaN, infinities and the sign of zero; use reciprocals."""
    return _Relaxer().run(block)


class _Relaxer(Rewriter):
    def rewrite(self, s: ir.Statement) -> Values:
        if isinstance(s, ir.Op) and s.type.kind == "f" and len(s.args) == 2:
            build, (left, right) = self.build, self.values(s.args)
            if s.name in ("add", "sub") and known(right) == 0:
                return [left]
            if s.name in ("add", "sub") and known(left) == 0:
                return [right if s.name == "add" else build.op("neg", right)]
            if s.name == "mul" and 0 in (known(left), known(right)):
                return [ir.constant(0, s.type)]
            if s.name == "div" and isinstance(right, ir.Constant | ir.Input):
                return [build.op("mul", left, build.op("div", 1, right))]
            if s.name in ("add", "sub", "mul") and (is_op(left, "neg") or is_op(right, "neg")):
                return [self.with_sign_outside(s.name, left, right)]
        return super().rewrite(s)

    def with_sign_outside(self, name: str, left: ir.Value, right: ir.Value) -> ir.Value:
        """Signs move on until a sum absorbs them, and so take no instruction and no register."""
        build = self.build
        (a, minus_a), (b, minus_b) = (
            (value.args[0], True) if is_op(value, "neg") else (value, False)
            for value in (left, right)
        )
        minus_b ^= name == "sub"  # which leaves only products and sums
        if name == "mul":
            result, is_negated = build.op("mul", a, b), minus_a != minus_b
        elif minus_a == minus_b:
            result, is_negated = build.op("add", a, b), minus_a
        else:
            result, is_negated = build.op("sub", *((b, a) if minus_a else (a, b))), False
        return build.op("neg", result) if is_negated else result
