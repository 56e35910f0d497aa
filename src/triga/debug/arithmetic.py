"""Arithmetic as kernels do it.

NumPy's scalars already behave, once their warnings are off, except that they divide integers by
zero. Python's own floats must never raise. Its ints stay exact here, however large they grow.
"""

import ast
import cmath
import functools
import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

Operator: TypeAlias = type[ast.operator] | type[ast.unaryop]
Function: TypeAlias = Callable[..., Any]

# Each operator as Python applies it, and as the ufunc that follows IEEE 754 and can work in place.
_BINARY: dict[Operator, tuple[Function, np.ufunc]] = {
    ast.Add: (operator.add, np.add),
    ast.Sub: (operator.sub, np.subtract),
    ast.Mult: (operator.mul, np.multiply),
    ast.Div: (operator.truediv, np.divide),
    ast.FloorDiv: (operator.floordiv, np.floor_divide),
    ast.Mod: (operator.mod, np.remainder),
    ast.Pow: (operator.pow, np.power),
    ast.LShift: (operator.lshift, np.left_shift),
    ast.RShift: (operator.rshift, np.right_shift),
    ast.BitAnd: (operator.and_, np.bitwise_and),
    ast.BitOr: (operator.or_, np.bitwise_or),
    ast.BitXor: (operator.xor, np.bitwise_xor),
    ast.MatMult: (operator.matmul, np.matmul),
}
UNARY: dict[Operator, Function] = {
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
    ast.Not: operator.not_,
}
_WEAK = (bool, int, float, complex)


def binary(kind: Operator, left: Any, right: Any) -> Any:
    apply, ufunc = _BINARY[kind]
    if kind is ast.FloorDiv or kind is ast.Mod:
        _check_divisor(left, right)
    if type(left) not in _WEAK or type(right) not in _WEAK:
        return apply(left, right)
    if isinstance(left, int) and isinstance(right, int):
        if kind is ast.Pow and right < 0:
            raise ValueError("an integer cannot be raised to a negative integer power")
    elif kind is ast.Pow and complex not in (type(left), type(right)):
        return float(np.float64(left) ** right)  # Python's own may turn complex.
    try:
        return apply(left, right)
    except (ZeroDivisionError, OverflowError):
        return ufunc(left, right).item()


def in_place(kind: Operator, array: np.ndarray[Any, Any], right: Any) -> None:
    if kind is ast.FloorDiv or kind is ast.Mod:
        _check_divisor(array, right)
    _BINARY[kind][1](array, right, out=array)


def _sample(value: Any) -> Any:
    """Something of its type. A Python int may be too large for any of NumPy's."""
    return 0 if isinstance(value, int) else np.asarray(value).dtype


def _check_divisor(left: Any, right: Any) -> None:
    has_zero = not (right if np.isscalar(right) else np.all(right))
    if has_zero and np.size(left) and np.result_type(_sample(left), _sample(right)).kind in "biu":
        raise ZeroDivisionError("integer division or modulo by zero")


def _dividing(function: Function) -> Function:
    def divide(left: Any, right: Any, *out: Any, **keywords: Any) -> Any:
        where = keywords.get("where", True)
        _check_divisor(left, right if where is True else np.where(where, right, 1))
        return function(left, right, *out, **keywords)

    return divide


def _to_int(function: Function) -> Function:
    def convert(*arguments: Any) -> Any:
        result = function(*arguments)
        from_float = type(result) is int and isinstance(arguments[0], float | np.floating)
        if from_float and not -(2**63) <= result < 2**63:
            raise OverflowError(f"{arguments[0]} does not fit a 64-bit integer")
        return result

    return convert


def _never_raising(function: Function, ieee: Function, kind: type) -> Function:
    def call(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except (ValueError, OverflowError, ZeroDivisionError):
            return kind(ieee(*map(kind, arguments)))

    return call


def _ieee_log(x: Any, base: Any = math.e) -> Any:
    return np.log(x) / np.log(base)


_IEEE: dict[str, Function] = {
    **{name: getattr(np, name) for name in ("sqrt", "exp", "exp2", "expm1", "pow", "fmod")},
    **{name: getattr(np, name) for name in ("log2", "log10", "log1p", "sinh", "cosh", "hypot")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "asin", "acos", "acosh", "atanh")},
    "log": _ieee_log,
    "ldexp": lambda x, _: math.copysign(math.inf, x),
    "remainder": lambda *_: math.nan,
    "gamma": lambda x: math.nan if x <= -1 else math.copysign(math.inf, x),
    "lgamma": lambda _: math.inf,
}

# What a kernel calls in place of each function that would break the rules above.
SUBSTITUTES: dict[object, Function] = {
    sum: lambda xs, start=0: functools.reduce(functools.partial(binary, ast.Add), xs, start),
    pow: functools.partial(binary, ast.Pow),
    divmod: lambda x, y: (binary(ast.FloorDiv, x, y), binary(ast.Mod, x, y)),
    **{f: _dividing(f) for f in (np.floor_divide, np.remainder, np.fmod, np.divmod)},
    **{f: _to_int(f) for f in (int, round, math.floor, math.ceil, math.trunc)},
    **{
        getattr(module, name): _never_raising(getattr(module, name), ieee, kind)
        for module, kind in ((math, float), (cmath, complex))
        for name, ieee in _IEEE.items()
        if hasattr(module, name)
    },
}
