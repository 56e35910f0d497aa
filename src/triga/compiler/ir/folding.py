"""Algebra that the builder applies to every operation. No rule here changes a bit of any result."""

from __future__ import annotations

import math
from typing import Any, Protocol, TypeGuard

import numpy as np

from triga.compiler.ir import operations
from triga.compiler.ir.nodes import FALSE, TRUE, Constant, Input, Op, Value, constant
from triga.compiler.ir.types import BOOL, F32, F64, I64, Type, holds, is_integer, limits


class Emitter(Protocol):
    def op(self, name: str, *args: Value | int, type: Type | None = None) -> Value: ...


def is_op(value: Value, *names: str) -> TypeGuard[Op]:
    return isinstance(value, Op) and value.name in names


def known(value: Value) -> Any:
    """The number that a value is known to be, or None."""
    return value.value if isinstance(value, Constant) else None


def fold(build: Emitter, name: str, args: tuple[Value, ...], type: Type) -> Value | None:
    """A simpler value that equals the operation, if there is one."""
    if all(isinstance(arg, Constant) for arg in args) and (value := _evaluate(name, args, type)):
        return value
    if name == "select":
        return _select(build, *args)
    if name in ("cast", "bitcast"):
        return _conversion(build, name, args[0], type)
    if name in ("real", "imag"):
        return args[0].args[name == "imag"] if is_op(args[0], "complex") else None
    if len(args) == 1:
        return _unary(build, name, args[0])
    if len(args) != 2:
        return None
    if name in operations.COMMUTATIVE and known(args[0]) is not None and known(args[1]) is None:
        return build.op(name, args[1], args[0])
    if args[0].type.kind == "f":
        return _floating(build, name, *args)
    return _integral(build, name, *args) if args[0].type.kind in "iub" else None


def _evaluate(name: str, args: tuple[Value, ...], type: Type) -> Constant | None:
    numbers = [arg.type.type(known(arg)) for arg in args]
    with np.errstate(all="ignore"):
        if name in operations.EXACT:
            return constant(operations.EXACT[name](*numbers), type)
        if name == "bitcast":
            result = numbers[0].view(type)
            return None if result != result else constant(result, type)  # keep a NaN's bits
        if name == "cast" and (not is_integer(type) or np.isfinite(numbers[0])):
            return constant(numbers[0], type)
    return None


def _select(build: Emitter, condition: Value, yes: Value, no: Value) -> Value | None:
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


def _conversion(build: Emitter, name: str, value: Value, type: Type) -> Value | None:
    if value.type == type:
        return value
    if name == "bitcast":
        return build.op(name, value.args[0], type=type) if is_op(value, name) else None
    if _is_widening(value):
        return build.op("cast", value.args[0], type=type)
    if type == F32 and is_op(value, "select") and _is_choice_of_constants(value):
        condition, *sides = value.args
        return build.op("select", condition, *(build.op(name, side, type=type) for side in sides))
    # `math.sqrt` of a float32 is done in float64, which rounds back to the float32 root.
    if type == F32 and value.type == F64 and is_op(value, "sqrt", "abs", "neg"):
        inner = value.args[0]
        if _is_widening(inner) and inner.args[0].type == F32:
            return build.op(value.name, inner.args[0])
    return None


def _is_choice_of_constants(value: Value, depth: int = 4) -> bool:
    if depth and is_op(value, "select"):
        return all(_is_choice_of_constants(side, depth - 1) for side in value.args[1:])
    return isinstance(value, Constant)


def _is_widening(value: Value) -> TypeGuard[Op]:
    return is_op(value, "cast") and holds(value.type, value.args[0].type)


def _unary(build: Emitter, name: str, value: Value) -> Value | None:
    if name in ("not", "neg") and is_op(value, name):
        return value.args[0]
    if name == "not" and is_op(value, "eq", "ne"):
        return build.op("ne" if value.name == "eq" else "eq", *value.args)
    if name == "not" and is_op(value, "lt", "le") and is_integer(value.args[0].type):
        return build.op("le" if value.name == "lt" else "lt", *reversed(value.args))
    if name == "abs" and value.type.kind in "ub":
        return value
    return None


def _floating(build: Emitter, name: str, left: Value, right: Value) -> Value | None:
    number = known(right)
    if number is None:
        return None
    if name in ("mul", "div") and abs(number) == 1:
        return left if number == 1 else build.op("neg", left)
    if name in ("add", "sub") and number == 0:
        return left if (math.copysign(1, number) < 0) == (name == "add") else None
    if name == "div" and 2.0**-100 < abs(number) < 2.0**100 and abs(math.frexp(number)[0]) == 0.5:
        return build.op("mul", left, constant(1 / number, left.type))
    return None


def _integral(build: Emitter, name: str, left: Value, right: Value) -> Value | None:
    type = left.type
    if left is right:
        if name in operations.COMPARISONS:
            return TRUE if name in ("le", "eq") else FALSE
        if name in ("sub", "xor"):
            return constant(0, type)
        if name in ("and", "or", "min", "max"):
            return left
    if type == BOOL and name in ("and", "or") and _are_opposite(left, right):
        return TRUE if name == "or" else FALSE
    if name in ("and", "or") and is_op(right, name) and left in right.args:
        return right
    is_shift = name == "add" and isinstance(right, Input) and right.name == "scalar"
    if is_shift and is_op(left, "add") and known(left.args[1]):
        # So that the rows of a batch share their loads when a loop starts at an argument.
        return build.op(name, build.op(name, left.args[0], right), left.args[1])
    number = known(right)
    if number is None:
        return None
    if name in operations.FITS.values():
        return TRUE if number == 0 or (name, number) == ("mul_fits", 1) else None
    all_ones = limits(type)[1] if type.kind != "i" else -1
    if number == 0 and name in ("add", "sub", "or", "xor", "shl", "shr"):
        return left
    if (name, number) in (("mul", 0), ("and", 0), ("or", all_ones)):
        return right
    if (name, number) in (("mul", 1), ("and", all_ones)):
        return left
    if name == "sub":
        return build.op("add", left, -number)
    if name in ("add", "mul") and is_op(left, name) and (inner := known(left.args[1])) is not None:
        joined = inner + number if name == "add" else inner * number
        if type != I64 or abs(joined) < 2**63:  # or a check of a Python int would lose its value
            return build.op(name, left.args[0], joined)
    if number > 0 and number & number - 1 == 0:
        if name in ("floordiv", "quot", "quot32"):
            return build.op("shr", left, number.bit_length() - 1)
        if name in ("mod", "rem", "rem32"):
            return build.op("and", left, number - 1)
    return None


def _are_opposite(left: Value, right: Value) -> bool:
    return (is_op(left, "not") and left.args[0] is right) or (
        is_op(right, "not") and right.args[0] is left
    )
