"""Operators and ufuncs on single numbers. NumPy is asked which types each one works in."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from triga.compiler.frontend import conversions, library, overflow
from triga.compiler.frontend.context import Context
from triga.compiler.frontend.values import Kind, Scalar, describe, is_static, kind_of, number
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.folding import known
from triga.compiler.ir.types import (
    BOOL,
    C128,
    F16,
    F32,
    F64,
    I64,
    U8,
    U64,
    Type,
    is_integer,
    limits,
)

OPERATORS: dict[np.ufunc, Callable[..., Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.floor_divide: operator.floordiv,
    np.remainder: operator.mod,
    np.power: operator.pow,
    np.left_shift: operator.lshift,
    np.right_shift: operator.rshift,
    np.bitwise_and: operator.and_,
    np.bitwise_or: operator.or_,
    np.bitwise_xor: operator.xor,
    np.negative: operator.neg,
    np.positive: operator.pos,
    np.invert: operator.invert,
    np.absolute: operator.abs,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.equal: operator.eq,
    np.not_equal: operator.ne,
}

# The IR's operation for a comparison, and whether it takes the operands the other way round.
COMPARISONS: dict[np.ufunc, tuple[str, bool]] = {
    np.less: ("lt", False),
    np.less_equal: ("le", False),
    np.greater: ("lt", True),
    np.greater_equal: ("le", True),
    np.equal: ("eq", False),
    np.not_equal: ("ne", False),
}

# The operators whose result may need more bits than their operands, and the operation to check.
_GROWING: dict[np.ufunc, str] = {
    np.add: "add",
    np.subtract: "sub",
    np.multiply: "mul",
    np.left_shift: "shl",
    np.negative: "sub",
    np.absolute: "sub",
    np.floor_divide: "sub",
}

# How each ufunc is done for each kind of dtype: by an operation of the IR, or by a helper.
_RULES: dict[str, dict[str, str | Callable[..., Any]]] = {
    "add": {"b": "or", "iufc": "add"},
    "subtract": {"iufc": "sub"},
    "multiply": {"b": "and", "iufc": "mul"},
    "divide": {"f": "div", "c": library.complex_divide},
    "floor_divide": {"iu": "floordiv", "f": library.floor_divide},
    "remainder": {"iu": "mod", "f": library.remainder},
    "fmod": {"iu": library.truncated_remainder, "f": "fmod"},
    "power": {"iu": library.integer_power, "f": "pow", "c": library.complex_power},
    "negative": {"iufc": "neg"},
    "positive": {"iufc": library.same},
    "absolute": {"biuf": "abs", "c": library.complex_abs},
    "fabs": {"f": "abs"},
    "left_shift": {"iu": "shl"},
    "right_shift": {"iu": "shr"},
    "bitwise_and": {"biu": "and"},
    "bitwise_or": {"biu": "or"},
    "bitwise_xor": {"biu": "xor"},
    "invert": {"biu": "not"},
    "maximum": {"b": "or", "iuf": "maximum"},
    "minimum": {"b": "and", "iuf": "minimum"},
    "fmax": {"b": "or", "iu": "maximum", "f": "fmax"},
    "fmin": {"b": "and", "iu": "minimum", "f": "fmin"},
    "conjugate": {"iuf": library.same, "c": library.conjugate},
    "sign": {"iuf": library.sign},
    "isnan": {"biufc": library.isnan},
    "isinf": {"biufc": library.isinf},
    "isfinite": {"biufc": library.isfinite},
    **{name: {"biu": library.same, "f": name} for name in ("floor", "ceil", "trunc")},
    **{name: {"f": name} for name in ("rint", "copysign", "hypot", "nextafter", "cbrt")},
    **{name: {"f": name} for name in ("exp2", "expm1", "log2", "log10", "log1p")},
    **{f"arc{name}": {"f": f"a{name}"} for name in ("sin", "cos", "tan", "tan2")},
    **{f"arc{name}": {"f": f"a{name}"} for name in ("sinh", "cosh", "tanh")},
    **{
        name: {"f": name, "c": getattr(library, f"complex_{name}")}
        for name in ("sqrt", "exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
    **{name: {"biufc": helper} for name, helper in library.UFUNCS.items()},
}
# These take several steps, between which NumPy does not round to float16.
_IN_FLOAT32 = (
    *(np.power, np.floor_divide, np.remainder, np.logaddexp),
    *(np.degrees, np.rad2deg, np.radians, np.deg2rad),
)


def apply_operator(context: Context, ufunc: np.ufunc, *args: Any) -> Any:
    """An operator, which among Python's own numbers follows Python."""
    kinds = [conversions.require_number(context, arg) for arg in args]
    if is_static(args) and (result := _evaluate(OPERATORS[ufunc], ufunc, args)) is not None:
        return result
    # To Python's complex, a np.float64 is a float like any other.
    as_python = kinds == [Kind(C128, True), Kind(F64, False)]
    if not (as_python or all(kind.weak for kind in kinds)):
        return apply_ufunc(context, ufunc, *args)
    if ufunc not in (np.bitwise_and, np.bitwise_or, np.bitwise_xor):
        args = tuple(_bool_as_int(context, arg) for arg in args)
    if ufunc in (np.left_shift, np.right_shift) and is_integer(kind_of(args[1]).type):
        count = conversions.index(context, args[1])
        context.require(
            context.build.op("le", 0, count),
            "the shift is not negative",
            lambda: ValueError("negative shift count"),
        )
    if all(kind_of(arg).type == I64 for arg in args):
        return _on_python_ints(context, ufunc, *args)
    if ufunc in COMPARISONS and {kind.type for kind in kinds} == {I64, F64}:
        integer, real = args if kinds[0].type == I64 else args[::-1]
        if not is_static(integer) or conversions.fits(integer, I64):
            pair = conversions.index(context, integer), conversions.operand(context, real, F64)
            overflow.require_comparable(context, *pair)
    return weaken(apply_ufunc(context, ufunc, *args))


def _on_python_ints(context: Context, ufunc: np.ufunc, *args: Any) -> Any:
    if ufunc is np.power:
        return _power_of_python_ints(context, *args)
    result = weaken(apply_ufunc(context, ufunc, *args))
    if ufunc not in _GROWING:
        return result
    build = context.build
    left, right, wrapped = (conversions.index(context, x) for x in (args[0], args[-1], result))
    if ufunc is np.floor_divide:  # which only grows as a negation
        left, right = ir.ZERO, build.op("select", build.op("eq", right, -1), left, 0)
    elif len(args) == 1:
        left = ir.ZERO
    overflow.require_fit(context, _GROWING[ufunc], left, right, wrapped)
    return result


def _power_of_python_ints(context: Context, base: Any, exponent: Any) -> Any:
    operands = [conversions.index(context, x) for x in (base, exponent)]
    _check_domain(context, np.power, operands)
    if is_static(base) and base == 2:
        return _on_python_ints(context, np.left_shift, 1, exponent)
    if not (is_static(exponent) and exponent <= 64):
        # The builder would not share this loop, but two lengths `r**k` must be seen to be equal.
        if not (power := context.build.recall(key := ("power", *operands))):
            power = conversions.index(context, context.call(library.integer_power, base, exponent))
            context.build.draft.computed[key] = power
        return number(power)
    result = 1
    for bit in f"{exponent:b}":
        result = apply_operator(context, np.multiply, result, result)
        result = apply_operator(context, np.multiply, result, base) if bit == "1" else result
    return result


def apply_ufunc(context: Context, ufunc: np.ufunc, *args: Any) -> Any:
    kinds = tuple(conversions.require_number(context, arg) for arg in args)
    if ufunc in COMPARISONS:
        return number(_compare(context, ufunc, *args), weak=False)
    types = loop_types(context, ufunc, kinds)
    rules = _RULES.get(ufunc.__name__, {})
    rule = next((rule for letters, rule in rules.items() if types[0].kind in letters), None)
    if rule is None:
        context.refuse(
            f"Kernels do not have `{ufunc.__name__}` for {types[0]}.",
            "Write it as a helper, from the functions that they have.",
        )
    values = [conversions.operand(context, *pair) for pair in zip(args, types, strict=False)]
    if types[0] == F16 and ufunc in _IN_FLOAT32:
        wide = (number(context.build.cast(value, F32), weak=False) for value in values)
        return conversions.as_kind(context, apply_ufunc(context, ufunc, *wide), Kind(F16, False))
    if ufunc is np.power and (power := _constant_power(context, *values)):
        return number(power, weak=False)
    _check_domain(context, ufunc, values)
    if isinstance(rule, str):
        return number(context.build.op(rule, *values), weak=False)
    result = context.call(rule, *(number(value, weak=False) for value in values))
    return (
        result if ufunc.nout > 1 else conversions.as_kind(context, result, Kind(types[-1], False))
    )


def loop_types(context: Context, ufunc: np.ufunc, kinds: tuple[Kind, ...]) -> tuple[Type, ...]:
    """The types that NumPy converts the operands to, and then those of its results."""
    try:
        types = _resolve(ufunc, kinds)
    except (TypeError, ValueError):
        given = " and ".join(describe(kind.sample()) for kind in kinds)
        context.refuse(
            f"NumPy has no `{ufunc.__name__}` of {given or 'nothing'}.",
            "Check the operands, and convert them with `int(...)` or `float(...)` if need be.",
        )
    return tuple(conversions.supported(context, type) for type in types)


@cache
def _resolve(ufunc: np.ufunc, kinds: tuple[Kind, ...]) -> tuple[Type, ...]:
    alone = all(kind.weak for kind in kinds)
    given = [kind.type if alone else as_resolved(kind) for kind in kinds]
    return tuple(ufunc.resolve_dtypes((*given, *[None] * ufunc.nout)))


def as_resolved(kind: Kind) -> Any:
    """As `resolve_dtypes` takes it."""
    return type(kind.sample()) if kind.weak and kind.type != BOOL else kind.type


def weaken(value: Any) -> Any:
    """The Python number that has a NumPy number's value, given one of the widest types."""
    return Scalar(value.value, True) if isinstance(value, Scalar) else value.item()


def _bool_as_int(context: Context, value: Any) -> Any:
    is_bool = kind_of(value).type == BOOL
    return conversions.as_kind(context, value, Kind(I64, True)) if is_bool else value


def _evaluate(function: Callable[..., Any], ufunc: np.ufunc, args: tuple[Any, ...]) -> Any:
    """The interpreter's own answer, unless a kernel's differs, or it raises or would never end."""
    integral = all(kind_of(arg).type.kind in "biu" for arg in args)
    if integral and ufunc in (np.floor_divide, np.remainder) and args[1] == 0:
        return None
    if integral and ufunc in (np.power, np.left_shift) and abs(int(args[1])) > 1024:
        return None
    try:
        with np.errstate(all="ignore"):
            result = function(*args)
    except (ArithmeticError, TypeError, ValueError):
        return None
    real = all(kind_of(arg).type.kind != "c" for arg in args)
    return None if real and isinstance(result, complex) else result


def _check_domain(context: Context, ufunc: np.ufunc, values: list[ir.Value]) -> None:
    if not is_integer(values[-1].type):
        return
    if ufunc in (np.floor_divide, np.remainder, np.fmod):
        context.require(
            context.build.op("ne", values[1], 0),
            "the divisor is not zero",
            lambda: ZeroDivisionError("integer division or modulo by zero"),
        )
    if ufunc is np.power and values[1].type.kind == "i":
        context.require(
            context.build.op("le", 0, values[1]),
            "the exponent is not negative",
            lambda: ValueError("Integers to negative integer powers are not allowed"),
        )


def _constant_power(context: Context, base: ir.Value, exponent: ir.Value) -> ir.Value | None:
    build, power = context.build, known(exponent)
    if power in (0.5, 1.5, -0.5, -1.5) and base.type.kind == "f":
        infinity = ir.constant(np.inf, base.type)
        root = build.op("abs", build.op("sqrt", base))
        root = build.op("select", build.op("eq", build.op("abs", base), infinity), infinity, root)
        if power in (-0.5, -1.5):
            root = build.op("div", 1, root)
        if power in (0.5, -0.5):
            return root
        return build.op("mul" if power == 1.5 else "div", root, build.op("abs", base))
    # Each product of floats costs half an ulp, and `pow` is allowed a few.
    powers = range(-2, 5) if base.type.kind == "f" else range(65)
    if power is None or power.imag or power.real not in powers:
        return None
    if power.real < 0:
        base = build.op("div", 1, base)
    result: ir.Value | None = None
    for bit in f"{abs(int(power.real)):b}":
        result = result and build.op("mul", result, result)
        if bit == "1":
            result = build.op("mul", result, base) if result else base
    return result or ir.constant(1, base.type)


def _compare(context: Context, ufunc: np.ufunc, left: Any, right: Any) -> ir.Value:
    name, swapped = COMPARISONS[ufunc]
    pair = (right, left) if swapped else (left, right)
    kinds = tuple(map(kind_of, pair))
    if all(kind.type.kind in "biu" for kind in kinds):
        return _compare_integers(context, name, *pair)
    type = loop_types(context, ufunc, kinds)[0]
    if type.kind == "c" and name in ("lt", "le"):
        context.refuse("Complex numbers have no order.", "Compare their `abs(...)` or `.real`.")
    return context.build.op(name, *(conversions.operand(context, value, type) for value in pair))


def _compare_integers(context: Context, name: str, left: Any, right: Any) -> ir.Value:
    """Integers compare by value, whatever their types."""
    build, pair = context.build, (left, right)
    types = [value.value.type for value in pair if isinstance(value, Scalar)] or [I64]
    type = np.result_type(U8, *types) if set(types) == {BOOL} else np.result_type(*types)
    if type.kind == "f":  # a signed type against uint64
        signed = 0 if types[1] == U64 else 1
        as_unsigned = build.op(name, *(build.cast(value.value, U64) for value in pair))
        if_negative = name == "ne" or (name != "eq" and signed == 0)
        negative = build.op("lt", pair[signed].value, 0)
        return build.op("select", negative, ir.constant(if_negative, BOOL), as_unsigned)
    if any(is_static(value) and not conversions.fits(int(value), type) for value in pair):
        plain = [int(value) if is_static(value) else limits(type)[0] for value in pair]
        return ir.constant(getattr(operator, name)(*plain), BOOL)
    return build.op(name, *(conversions.operand(context, value, type) for value in pair))


def extreme(context: Context, name: str, left: Any, right: Any) -> Any:
    """Python's `min` or `max` of two numbers."""
    kinds = [conversions.require_number(context, value) for value in (left, right)]
    if is_static((left, right)):
        return (max if name == "max" else min)(left, right)
    kind = conversions.common_kind(left, right)
    if kind.type.kind == "c":
        context.refuse("Complex numbers have no order.", "Compare their `abs(...)` or `.real`.")
    values = []
    for value, own in zip((left, right), kinds, strict=True):
        if isinstance(value, Scalar) and own == (I64, True) and is_integer(kind.type):
            # A Python int that does not fit the other's type is at fault only if it wins.
            losing_end = limits(kind.type)[name == "min"]
            if conversions.fits(losing_end, I64) and kind.type != I64:
                value = number(context.build.op(name, value.value, losing_end))
        values.append(conversions.stored(context, value, kind.type))
    if kind.type == BOOL:
        name = "or" if name == "max" else "and"
    return number(context.build.op(name, *values), kind.weak)
