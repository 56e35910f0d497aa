"""The operations on which Python and C disagree, spelled out in those on which they agree.

Each rule takes an operation, and gives its value or None if C's will do. Afterwards a shift's count
is in range, and `quot` and `rem` divide unsigned numbers by a divisor that is never zero.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from triga.compiler.ir.folding import known
from triga.compiler.ir.nodes import Op, Value, constant
from triga.compiler.ir.types import BOOL, F32, I64, OVERFLOWED, U32, Type, limits, unsigned

if TYPE_CHECKING:
    from triga.compiler.ir.builder import Builder


def cast(build: Builder, op: Op) -> Value | None:
    if op.args[0].type == BOOL:
        return from_bool(build, op.args[0], op.type)
    return build.op("ne", op.args[0], 0) if op.type == BOOL else None


def from_bool(build: Builder, flag: Value, type: Type) -> Value:
    return build.op("select", flag, constant(1, type), constant(0, type))


def absolute(build: Builder, op: Op) -> Value | None:
    return build.op("max", *op.args, build.op("neg", *op.args)) if op.type.kind == "i" else None


def keeping_nan(build: Builder, op: Op) -> Value:
    plain, right = build.op(op.name[:3], *op.args), op.args[1]  # which keeps a NaN on its left
    is_float = op.type.kind == "f"
    return build.op("select", build.op("ne", right, right), right, plain) if is_float else plain


def ignoring_nan(build: Builder, op: Op) -> Value:
    left, right = op.args
    return build.op("select", build.op("ne", left, left), right, build.op(op.name[1:], *op.args))


def exact(build: Builder, op: Op) -> Value:
    name = op.name.removeprefix("exact_")
    sound = [build.op("ne", arg, OVERFLOWED) for arg in op.args]
    is_exact = build.all([*sound, _fits(build, name, *op.args)])
    for arg in op.args if name == "mul" else ():  # zero times anything is exact
        is_exact = build.op("or", is_exact, build.op("eq", arg, 0))
    return build.op("select", is_exact, build.op(name, *op.args), OVERFLOWED)


def fits(build: Builder, op: Op) -> Value:
    return _fits(build, op.name.removesuffix("_fits"), *op.args)


def _fits(build: Builder, name: str, a: Value, b: Value) -> Value:
    if name == "shl":
        return build.op("eq", _shift(build, "shr", _shift(build, "shl", a, b), b), a)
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


def shift(build: Builder, op: Op) -> Value:
    return _shift(build, op.name, *op.args)


def _shift(build: Builder, name: str, value: Value, count: Value) -> Value:
    """NumPy shifts everything out when the count is too large, or negative."""
    bits = 8 * value.type.itemsize
    in_range = build.op("lt", build.cast(count, unsigned(count.type)), bits)
    if name == "shr" and value.type.kind == "i":
        return build.op(name, value, build.op("select", in_range, count, bits - 1))
    return build.op("select", in_range, build.op(name, value, build.op("and", count, bits - 1)), 0)


def wrap(build: Builder, op: Op) -> Value:
    value, period = op.args
    high = build.op("select", build.op("lt", value, period), value, build.op("sub", value, period))
    return build.op("select", build.op("lt", value, 0), build.op("add", value, period), high)


def divide(build: Builder, op: Op) -> Value:
    within = U32 if op.name.endswith("32") and op.type.itemsize > 4 else unsigned(op.type)
    return build.cast(_divide(build, op.name.removesuffix("32"), within, *op.args), op.type)


def _divide(build: Builder, name: str, type: Type, value: Value, divisor: Value) -> Value:
    # An idle lane, or an item that has failed, may hold a zero.
    return build.op(name, build.cast(value, type), build.op("max", build.cast(divisor, type), 1))


def modulo(build: Builder, op: Op) -> Value:
    return build.op("sub", op.args[0], build.op("mul", floor_divide(build, op), op.args[1]))


def floor_divide(build: Builder, op: Op) -> Value:
    (value, divisor), type = op.args, op.type
    if type.kind == "u":
        return _divide(build, "quot", type, value, divisor)
    bits = unsigned(type)
    if (known(divisor) or 0) > 0:  # for a negative x, x // d is ~(~x // d)
        sign = build.op("shr", value, 8 * type.itemsize - 1)
        quotient = _divide(build, "quot", bits, build.op("xor", value, sign), divisor)
        return build.op("xor", build.cast(quotient, type), sign)
    sizes = [build.op("max", each, build.op("neg", each)) for each in (value, divisor)]
    quotient = build.cast(_divide(build, "quot", bits, *sizes), type)
    exact = build.op("eq", build.op("mul", quotient, sizes[1]), sizes[0])
    negated = build.op("select", exact, build.op("neg", quotient), build.op("not", quotient))
    return build.op("select", build.op("lt", build.op("xor", value, divisor), 0), negated, quotient)
