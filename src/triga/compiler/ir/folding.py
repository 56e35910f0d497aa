"""The rules by which operations simplify as they are built. None changes a bit of any result.

Each takes an operation that is not yet emitted, and gives a simpler value or None. By then a
constant operand of an operation that commutes is on the right.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from triga.compiler.ir.nodes import FALSE, TRUE, Constant, Input, Op, Value, constant
from triga.compiler.ir.types import BOOL, F16, F32, F64, I64, holds, is_integer

if TYPE_CHECKING:
    from triga.compiler.ir.builder import Builder


def is_op(value: object, *names: str) -> TypeGuard[Op]:
    return isinstance(value, Op) and value.name in names


def known(value: Value) -> Any:
    """The number that a value is known to be, or None."""
    return value.value if isinstance(value, Constant) else None


def add(build: Builder, op: Op) -> Value | None:
    left, right = op.args
    if not is_integer(op.type):
        return left if _is_zero(right, sign=-1) else None
    if not is_op(left, "add") or (inner := known(left.args[1])) is None:
        return None
    if isinstance(right, Input) and right.name == "scalar":
        # So that the rows of a batch share their loads when a loop starts at an argument.
        return build.op("add", build.op("add", left.args[0], right), inner)
    return None if known(right) is None else _joined(build, left, inner + known(right))


def subtract(build: Builder, op: Op) -> Value | None:
    left, right = op.args
    if not is_integer(op.type):
        return left if _is_zero(right, sign=1) else None
    return None if known(right) is None else build.op("add", left, -known(right))


def _is_zero(value: Value, sign: int) -> bool:
    return value.type.kind == "f" and known(value) == 0 and math.copysign(1, known(value)) == sign


def multiply(build: Builder, op: Op) -> Value | None:
    left, number = op.args[0], known(op.args[1])
    if op.type.kind == "f" and number in (1, -1):
        return left if number == 1 else build.op("neg", left)
    if is_integer(op.type) and number and is_op(left, "mul") and (inner := known(left.args[1])):
        return _joined(build, left, inner * number)
    return None


def _joined(build: Builder, inner: Op, number: int) -> Value | None:
    fits = inner.type != I64 or abs(number) < 2**63  # or a Python int's check would lose its value
    return build.op(inner.name, inner.args[0], number) if fits else None


def divide(build: Builder, op: Op) -> Value | None:
    number = known(op.args[1]) or 0
    if 2.0**-100 < abs(number) < 2.0**100 and abs(math.frexp(number)[0]) == 0.5:
        reciprocal = constant(1 / number, op.type)  # which may be beyond a float16
        return build.op("mul", op.args[0], reciprocal) if reciprocal.value == 1 / number else None
    return None


def quotient(build: Builder, op: Op) -> Value | None:
    n = known(op.args[1]) or 0
    return build.op("shr", op.args[0], n.bit_length() - 1) if _is_power_of_two(n) else None


def remainder(build: Builder, op: Op) -> Value | None:
    n = known(op.args[1]) or 0
    return build.op("and", op.args[0], n - 1) if _is_power_of_two(n) else None


def _is_power_of_two(n: int) -> bool:
    return n > 0 and n.bit_count() == 1


def negate(build: Builder, op: Op) -> Value | None:
    return op.args[0].args[0] if is_op(op.args[0], "neg") else None


def absolute(build: Builder, op: Op) -> Value | None:
    return op.args[0] if op.type.kind in "ub" else None


def invert(build: Builder, op: Op) -> Value | None:
    (value,) = op.args
    if is_op(value, "eq", "ne"):
        return build.op("ne" if value.name == "eq" else "eq", *value.args)
    if is_op(value, "lt", "le") and is_integer(value.args[0].type):
        return build.op("le" if value.name == "lt" else "lt", *reversed(value.args))
    return value.args[0] if is_op(value, "not") else None


def unequal(build: Builder, op: Op) -> Value | None:
    left, right = op.args
    if is_op(left, "cast") and left.args[0].type == BOOL and known(right) == 0:
        return left.args[0]
    return None


def idempotent(build: Builder, op: Op) -> Value | None:
    return op.args[0] if op.args[0] is op.args[1] and op.type.kind in "iub" else None


def and_or(build: Builder, op: Op) -> Value | None:
    left, right = op.args
    if op.type == BOOL and (_is_opposite(left, right) or _is_opposite(right, left)):
        return TRUE if op.name == "or" else FALSE
    return right if left is right or (is_op(right, op.name) and left in right.args) else None


def _is_opposite(value: Value, other: Value) -> bool:
    return is_op(value, "not") and value.args[0] is other


def fits(build: Builder, op: Op) -> Value | None:
    number = known(op.args[1])
    return TRUE if number == 0 or (op.name, number) == ("mul_fits", 1) else None


def select(build: Builder, op: Op) -> Value | None:
    condition, yes, no = op.args
    if isinstance(condition, Constant):
        return yes if condition.value else no
    if yes is no:
        return yes
    if is_op(condition, "not"):
        return build.op("select", condition.args[0], no, yes)
    if yes.type == BOOL:
        if yes is TRUE or yes is condition:
            return build.op("or", condition, no)
        if no is FALSE or no is condition:
            return build.op("and", condition, yes)
        if yes is FALSE:
            return build.op("and", build.op("not", condition), no)
        if no is TRUE:
            return build.op("or", build.op("not", condition), yes)
    if is_op(condition, "lt") or (is_op(condition, "le") and is_integer(yes.type)):
        if condition.args == (no, yes):
            return build.op("larger", no, yes)
        if condition.args == (yes, no):
            return build.op("smaller", no, yes)
    return None


def part(build: Builder, op: Op) -> Value | None:
    return op.args[0].args[op.name == "imag"] if is_op(op.args[0], "complex") else None


def bitcast(build: Builder, op: Op) -> Value | None:
    (value,), type = op.args, op.type
    if value.type == type:
        return value
    if isinstance(value, Constant):
        result = value.type.type(value.value).view(type)
        return None if result != result else constant(result, type)  # keep a NaN's bits
    return build.op("bitcast", value.args[0], type=type) if is_op(value, "bitcast") else None


def cast(build: Builder, op: Op) -> Value | None:
    (value,), type = op.args, op.type
    if value.type == type:
        return value
    if isinstance(value, Constant) and (not is_integer(type) or np.isfinite(value.value)):
        return constant(value.type.type(value.value), type)
    if _is_widening(value):
        return build.cast(value.args[0], type)
    if type in (F16, F32) and is_op(value, "select") and _is_choice_of_constants(value):
        condition, *sides = value.args
        return build.op("select", condition, *(build.cast(side, type) for side in sides))
    # `math.sqrt` of a float32 is done in float64, which rounds back to the float32 root.
    if type in (F16, F32) and value.type == F64 and is_op(value, "sqrt", "abs", "neg"):
        inner = value.args[0]
        if _is_widening(inner) and inner.args[0].type == type:
            return build.op(value.name, inner.args[0])
    return None


def _is_choice_of_constants(value: Value, depth: int = 4) -> bool:
    if depth and is_op(value, "select"):
        return all(_is_choice_of_constants(side, depth - 1) for side in value.args[1:])
    return isinstance(value, Constant)


def _is_widening(value: Value) -> TypeGuard[Op]:
    return is_op(value, "cast") and holds(value.type, value.args[0].type)
