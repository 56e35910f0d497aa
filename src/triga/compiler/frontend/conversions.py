"""From one type of number to another, with the errors that Python and NumPy raise on the way."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from triga.compiler.frontend.context import Context
from triga.compiler.frontend.values import Kind, Scalar, describe, is_number, kind_of, number
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.types import BOOL, I64, SUPPORTED, U64, Type, is_integer, limits


def require_number(context: Context, value: Any) -> Kind:
    if not is_number(context.usable(value)):
        context.refuse(
            f"A number is needed here, not {describe(value)}.",
            "Pick one element with an index, or one field by its name.",
        )
    return Kind(supported(context, kind_of(value).type), kind_of(value).weak)


def supported(context: Context, type: Type) -> Type:
    if type not in SUPPORTED:
        context.refuse(
            f"NumPy gives this the type {type}, which kernels do not have.",
            "Convert to another type first, as with `np.float32(x)`.",
        )
    return type


def common_kind(*numbers: Any) -> Kind:
    """The type that can stand for any of these numbers."""
    kinds = [kind_of(value) for value in numbers]
    type = np.result_type(*(kind.sample() for kind in kinds))
    literals = [value for value in numbers if isinstance(value, int)]
    if is_integer(type) and not all(fits(value, type) for value in literals):
        type = I64
    return Kind(type, all(kind.weak for kind in kinds))


def fits(value: int, type: Type) -> bool:
    lowest, highest = limits(type)
    return lowest <= value <= highest


def operand(context: Context, value: Any, type: Type) -> ir.Value:
    """A number as an operation in `type` takes it: a Python int must fit."""
    return _convert(context, value, type, strict=require_number(context, value).weak)


def stored(context: Context, value: Any, type: Type) -> ir.Value:
    """A number as an element assignment converts it: only NumPy's scalars wrap, if unsigned."""
    weak = require_number(context, value).weak
    return _convert(context, value, type, strict=weak or type.kind == "i")


def index(context: Context, value: Any, what: str = "An index") -> ir.Value:
    kind = require_number(context, value)
    if not is_integer(kind.type):
        context.refuse(
            f"{what} must be an integer, not {describe(value)}.",
            "Divide with `//`, or convert with `int(...)`.",
        )
    return stored(context, value, I64)


def truth(context: Context, value: Any) -> ir.Value:
    return operand(context, value, BOOL)


def _convert(context: Context, value: Any, type: Type, strict: bool) -> ir.Value:
    source = kind_of(value).type
    if source.kind == "c" and type.kind not in "cb":
        context.refuse(
            f"Converting a complex number to {type} would drop its imaginary part.",
            "Take `.real` or `abs(...)` first.",
        )
    if isinstance(value, int) and not fits(value, I64):
        return _huge_literal(context, value, type)
    raw = value.value if isinstance(value, Scalar) else ir.constant(value, source)
    if type == BOOL and source != BOOL:
        return context.build.op("ne", raw, 0)
    if is_integer(type) and source.kind == "f":
        return _truncate(context, raw, type, strict)
    if is_integer(type) and is_integer(source) and strict:
        _require_range(context, raw, type)
    return context.build.cast(raw, type)


def _huge_literal(context: Context, value: int, type: Type) -> ir.Value:
    if value.bit_length() > 1023 or (is_integer(type) and not fits(value, type)):
        context.refuse(
            f"This integer of {value.bit_length()} bits does not fit {type}.",
            "A Python int has 64 bits in a kernel, its sign included: use `np.uint64` for hashes.",
        )
    return ir.constant(value if is_integer(type) else float(value), type)


def _require_range(context: Context, raw: ir.Value, type: Type) -> None:
    (lowest, highest), (least, most) = limits(type), limits(raw.type)
    bounds = [(lowest, raw)] * (lowest > least) + [(raw, highest)] * (highest < most)
    context.require(
        context.build.all(context.build.op("le", *pair) for pair in bounds),
        f"the value fits {type}",
        lambda value: OverflowError(f"Python integer {value} out of bounds for {type}"),
        raw,
    )


def _truncate(context: Context, raw: ir.Value, type: Type, strict: bool) -> ir.Value:
    """Float to integer. Where C would give rubbish and NumPy a warning, this raises."""
    build = context.build
    wraps = not strict and (type.kind == "u" or type.itemsize < 4)
    via = I64 if wraps and type != U64 else type
    lowest, highest = limits(via)
    floor = ir.constant(lowest - 1, raw.type)  # which the type may round up to `lowest`
    above = build.op("le" if floor.value == lowest else "lt", floor, raw)
    below = build.op("lt", raw, ir.constant(highest + 1, raw.type))

    def error(value: float) -> Exception:
        kind = ValueError if math.isnan(value) else OverflowError
        return kind(f"cannot convert float {'NaN' if math.isnan(value) else value} to {type}")

    context.require(build.op("and", above, below), f"the value fits {type}", error, raw)
    return build.cast(build.cast(raw, via), type)


def as_kind(context: Context, value: Any, kind: Kind) -> Any:
    """The number that a constructor gives: `np.float32(value)`, or `int(value)` if weak."""
    convert = stored if kind.weak else operand
    return number(convert(context, value, supported(context, kind.type)), kind.weak)
