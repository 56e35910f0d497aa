"""The pure operations of the IR, and what each computes.

Operands have one type, which is the result's too, except for predicates, conversions, `select`
and the parts of a complex number. Integers wrap. Where NumPy has the same operation, it is the
definition, and constants are folded with it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from triga.compiler.ir.nodes import Constant, constant
from triga.compiler.ir.types import BOOL, I64, Type, limits

# What an `exact_` operation gives once it, or one before it, has left 64 bits. It is to these
# integers what NaN is to floats, so a reduction can be checked once, after its loop.
OVERFLOWED = limits(I64)[0]


def _python_max(a: Any, b: Any) -> Any:
    return b if a < b else a


def _python_min(a: Any, b: Any) -> Any:
    return b if b < a else a


def _fits(operation: Callable[[int, int], int]) -> Callable[..., bool]:
    return lambda a, b: -(2**63) <= operation(int(a), int(b)) < 2**63


def _exact(operation: Callable[[int, int], int]) -> Callable[..., int]:
    def apply(a: Any, b: Any) -> int:
        is_sound = OVERFLOWED not in (a, b) and _fits(operation)(a, b)
        is_sound |= operation is operator.mul and 0 in (a, b)
        return operation(int(a), int(b)) if is_sound else OVERFLOWED

    return apply


# For an operation on int64: the one that says whether it does not wrap.
FITS = {name: f"{name}_fits" for name in ("add", "sub", "mul", "shl")}
# For an `exact_` operation: the plain one, which it equals while nothing overflows.
WRAPPING = {f"exact_{name}": name for name in ("add", "sub", "mul")}

EXACT: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "abs": np.absolute,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "popcount": np.bitwise_count,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "max": _python_max,
    "min": _python_min,
    # The same two, when written with `if`: as reductions, they go on ignoring NaN.
    "larger": _python_max,
    "smaller": _python_min,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "fmax": np.fmax,
    "fmin": np.fmin,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "rint": np.rint,
    "copysign": np.copysign,
    "real": np.real,
    "imag": np.imag,
    "complex": complex,
    # Division as the hardware does it, of operands that are not negative.
    "quot": np.floor_divide,
    "rem": np.remainder,
    **{FITS[name]: _fits(getattr(operator, name)) for name in WRAPPING.values()},
    FITS["shl"]: _fits(lambda a, b: a << (b if 0 <= b < 64 else 64)),
    **{exact: _exact(getattr(operator, name)) for exact, name in WRAPPING.items()},
}

# Calls into a maths library, by their C names, with the number of operands.
LIBRARY: dict[str, int] = {
    **dict.fromkeys(["exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt"], 1),
    **dict.fromkeys(["sin", "cos", "tan", "asin", "acos", "atan"], 1),
    **dict.fromkeys(["sinh", "cosh", "tanh", "asinh", "acosh", "atanh"], 1),
    **dict.fromkeys(["erf", "erfc", "tgamma", "lgamma"], 1),
    **dict.fromkeys(["pow", "atan2", "hypot", "fmod", "remainder", "nextafter"], 2),
}

# What the survey of a launch makes of `floordiv` and `mod`, beside `quot` and `rem`: the operands
# fit 32 bits, or the dividend is within one period of the range.
PROVED = frozenset({"quot32", "rem32", "wrap"})

NAMES = frozenset({*EXACT, *LIBRARY, *PROVED, "select", "cast", "bitcast", "fma"})
COMPARISONS = frozenset({"lt", "le", "eq", "ne"})
PREDICATES = frozenset({*COMPARISONS, *FITS.values()})
COMMUTATIVE = frozenset({"add", "mul", "and", "or", "xor", "eq", "ne", FITS["add"], FITS["mul"]})
COSTLY = frozenset({*LIBRARY, *PROVED, "div", "sqrt", "floordiv", "mod", "quot", "rem"})


def identity(name: str, type: Type) -> Constant:
    """The value that a reduction's operation leaves any other unchanged by."""
    lowest, highest = (-np.inf, np.inf) if type.kind in "fc" else limits(type)
    values: dict[str, Any] = {
        "add": complex(-0.0, -0.0) if type.kind == "c" else -0.0,
        "exact_add": 0,
        "mul": 1,
        "exact_mul": 1,
        "mul.real": 1,
        "mul.imag": 0,
        "and": True if type == BOOL else -1,
        "or": 0,
        "xor": 0,
        "maximum": lowest,
        "larger": lowest,
        "minimum": highest,
        "smaller": highest,
        "fmax": np.nan,
        "fmin": np.nan,
    }
    return constant(values[name], type)
