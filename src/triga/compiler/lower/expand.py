"""Spells out the operations on which Python and C disagree, so that the emitters need no cases.

Afterwards a shift's count is in range, `quot` and `rem` divide unsigned numbers by a divisor that
is never zero, bools are bytes in memory and take part only in logic, and tables hold integers.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cache

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Values
from triga.compiler.ir.folding import known
from triga.compiler.ir.operations import OVERFLOWED, WRAPPING
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import BOOL, F32, I64, U8, U32, Type, limits, unsigned


class Expander(Rewriter):
    """One expander serves all the stages of a program, which share buffers."""

    def __init__(self) -> None:
        super().__init__()
        self.in_memory = cache(_in_memory)

    def __call__(self, block: ir.Block) -> ir.Block:
        self.build = Builder(self.build.at)
        return self.run(block)

    def buffer(self, old: ir.Buffer) -> ir.Buffer:
        return self.in_memory(old)

    def rewrite(self, s: ir.Statement) -> Values:
        if isinstance(s, ir.Access) and self.buffer(s.buffer) is not s.buffer:
            return self._access(s)
        if isinstance(s, ir.Op) and (value := self._op(s, *self.values(s.args))):
            return [value]
        return super().rewrite(s)

    def _access(self, s: ir.Access) -> Values:
        build, buffer, index = self.build, self.buffer(s.buffer), self.index(s)
        given = [self._from_bool(value, U8) for value in self.values(s.operands[len(s.index) :])]
        if isinstance(s, ir.Store):
            build.store(buffer, index, *given)
            return ()
        if isinstance(s, ir.Load):
            held = build.load(buffer, *index)
        else:
            held = build.atomic(s.name, buffer, index, *given)
        if s.type == BOOL:
            return [build.op("ne", held, 0)]
        return [build.op("bitcast", held, type=s.type)]

    def _from_bool(self, flag: ir.Value, type: Type) -> ir.Value:
        return self.build.op("select", flag, ir.constant(1, type), ir.constant(0, type))

    def _op(self, op: ir.Op, *args: ir.Value) -> ir.Value | None:
        build, type = self.build, op.type
        match op.name:
            case "cast" if args[0].type == BOOL:
                return self._from_bool(args[0], type)
            case "cast" if type == BOOL:
                return build.op("ne", args[0], 0)
            case "shl" | "shr":
                return self._shift(op.name, *args)
            case "floordiv" | "mod":
                quotient = self._floor_divide(*args)
                if op.name == "floordiv":
                    return quotient
                return build.op("sub", args[0], build.op("mul", quotient, args[1]))
            case "quot" | "rem" | "quot32" | "rem32":
                narrow = op.name.endswith("32") and type.itemsize > 4
                within = U32 if narrow else unsigned(type)
                return build.cast(self._divide(op.name.removesuffix("32"), within, *args), type)
            case "wrap":
                value, period = args
                high = build.op(
                    "select", build.op("lt", value, period), value, build.op("sub", *args)
                )
                return build.op("select", build.op("lt", value, 0), build.op("add", *args), high)
            case "maximum" | "minimum":
                plain = build.op(op.name[:3], *args)  # which already keeps a NaN on its left
                if type.kind != "f":
                    return plain
                return build.op("select", build.op("ne", args[1], args[1]), args[1], plain)
            case "fmax" | "fmin":
                is_nan = build.op("ne", args[0], args[0])
                return build.op("select", is_nan, args[1], build.op(op.name[1:], *args))
            case "add_fits" | "sub_fits" | "mul_fits" | "shl_fits":
                return self._fits(op.name.removesuffix("_fits"), *args)
            case "exact_add" | "exact_sub" | "exact_mul":
                name = WRAPPING[op.name]
                sound = [build.op("ne", arg, OVERFLOWED) for arg in args]
                is_exact = build.all([*sound, self._fits(name, *args)])
                for arg in args if name == "mul" else ():  # zero times anything is exact
                    is_exact = build.op("or", is_exact, build.op("eq", arg, 0))
                return build.op("select", is_exact, build.op(name, *args), OVERFLOWED)
            case "abs" if type.kind == "i":
                return build.op("max", args[0], build.op("neg", args[0]))
            case "abs" if type.kind in "ub":
                return args[0]
        return None

    def _fits(self, name: str, a: ir.Value, b: ir.Value) -> ir.Value:
        build = self.build
        if name == "shl":
            return build.op("eq", self._shift("shr", self._shift("shl", a, b), b), a)
        result, (least, most) = build.op(name, a, b), limits(I64)
        if name != "mul":  # adding what is negative, and only that, must give less
            lesser, greater = (result, a) if name == "add" else (a, result)
            falls, is_negative = build.op("lt", lesser, greater), build.op("lt", b, 0)
            return build.op("not", build.op("xor", falls, is_negative))
        if (factor := known(b) or 0) > 0:
            bounds = (-(-least // factor), a), (a, most // factor)
            return build.all(build.op("le", *pair) for pair in bounds)
        # A product that has wrapped is 2**64 or more from the true one. Float32, which every
        # device has, is far closer to that.
        rough = build.op("mul", build.cast(a, F32), build.cast(b, F32))
        gap = build.op("abs", build.op("sub", rough, build.cast(result, F32)))
        return build.op("lt", gap, 2**62)

    def _shift(self, name: str, value: ir.Value, count: ir.Value) -> ir.Value:
        """NumPy shifts everything out when the count is too large, or negative."""
        build, bits = self.build, 8 * value.type.itemsize
        in_range = build.op("lt", build.cast(count, unsigned(count.type)), bits)
        if name == "shr" and value.type.kind == "i":
            return build.op(name, value, build.op("select", in_range, count, bits - 1))
        return build.op(
            "select", in_range, build.op(name, value, build.op("and", count, bits - 1)), 0
        )

    def _divide(self, name: str, type: Type, value: ir.Value, divisor: ir.Value) -> ir.Value:
        # An idle lane, or an item that has failed, may hold a zero.
        build = self.build
        return build.op(
            name, build.cast(value, type), build.op("max", build.cast(divisor, type), 1)
        )

    def _floor_divide(self, value: ir.Value, divisor: ir.Value) -> ir.Value:
        build, type = self.build, value.type
        if type.kind == "u":
            return self._divide("quot", type, value, divisor)
        bits = unsigned(type)
        if (known(divisor) or 0) > 0:  # for a negative x, x // d is ~(~x // d)
            sign = build.op("shr", value, 8 * type.itemsize - 1)
            quotient = self._divide("quot", bits, build.op("xor", value, sign), divisor)
            return build.op("xor", build.cast(quotient, type), sign)
        sizes = [build.op("max", each, build.op("neg", each)) for each in (value, divisor)]
        quotient = build.cast(self._divide("quot", bits, *sizes), type)
        exact = build.op("eq", build.op("mul", quotient, sizes[1]), sizes[0])
        negated = build.op("select", exact, build.op("neg", quotient), build.op("not", quotient))
        return build.op(
            "select", build.op("lt", build.op("xor", value, divisor), 0), negated, quotient
        )


def _in_memory(buffer: ir.Buffer) -> ir.Buffer:
    # Not every dialect can write an infinity or a NaN into a table.
    if buffer.type != BOOL and not (buffer.space == "table" and buffer.type.kind == "f"):
        return buffer
    type = unsigned(buffer.type)
    return replace(buffer, type=type, data=None if buffer.data is None else buffer.data.view(type))
