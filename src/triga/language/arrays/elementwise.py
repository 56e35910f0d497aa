"""Functions of each element that are not ufuncs, and comparisons of whole arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from triga.language.arrays.axes import (
    converted,
    delivered,
    dtype_of,
    inexact,
    is_sequence,
    mapped,
    operand,
)
from triga.language.arrays.primitives import Array, Number, static
from triga.language.arrays.registry import implements


@implements("numpy.clip", "ndarray.clip")
def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Array = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Any:
    if (min is not None and a_min is not None) or (max is not None and a_max is not None):
        raise ValueError("a bound of `clip` is given twice")
    a = converted(a, dtype_of(a)) if type(a) in (int, float) else operand(a)
    low, high = _bounds(dtype_of(a), a_min if min is None else min, a_max if max is None else max)
    if low is None and high is None:
        return delivered(np.positive(a), out)
    raised = a if low is None else np.maximum(a, low)
    return delivered(raised if high is None else np.minimum(raised, high), out)


def _bounds(dtype: Any, low: Any, high: Any) -> tuple[Any, Any]:
    """A Python integer beyond the dtype's range clips nothing, and is no error."""
    if dtype.kind in "iu" and type(low) is int:
        low = max(low, np.iinfo(dtype).min)
    if dtype.kind in "iu" and type(high) is int and dtype.itemsize < 8:
        high = min(high, np.iinfo(dtype).max)
    return operand(low), operand(high)


def _by_parts(function: Any, a: Any) -> Any:
    """Applies a real function to each element, or to both parts of a complex one."""
    dtype = dtype_of(a)
    if dtype.kind != "c":
        return mapped(function, a, dtype)
    return mapped(lambda z: dtype.type(complex(function(z.real), function(z.imag))), a, dtype)


@implements("numpy.round", "numpy.around", "ndarray.round")
def round_(a: Any, decimals: Number = 0, out: Array = None) -> Any:
    def to_places(x: Number) -> Number:
        if decimals == 0:
            return np.rint(x)
        scale = 10.0 ** abs(decimals)
        return np.rint(x * scale) / scale if decimals > 0 else np.rint(x / scale) * scale

    def to_tens(n: Number) -> Number:
        return np.positive(n) if decimals >= 0 else converted(to_places(np.float64(n)), dtype_of(n))

    return delivered(_by_parts(to_places if dtype_of(a).kind in "fc" else to_tens, a), out)


@implements("numpy.fix")
def fix(x: Any, out: Array = None) -> Any:
    return delivered(np.trunc(operand(x)), out)


@implements("numpy.nan_to_num")
def nan_to_num(
    x: Any, copy: Any = True, nan: Number = 0.0, posinf: Number = None, neginf: Number = None
) -> Any:
    def finite(value: Number) -> Number:
        dtype = dtype_of(value)
        if dtype.kind != "f":
            return converted(value, dtype)
        if value == math.inf:
            return dtype.type(np.finfo(dtype).max if posinf is None else posinf)
        if value == -math.inf:
            return dtype.type(np.finfo(dtype).min if neginf is None else neginf)
        return dtype.type(nan) if value != value else dtype.type(value)

    in_place = not static(copy, "`copy`") and isinstance(x, np.ndarray)
    return delivered(_by_parts(finite, x), x if in_place else None)


@implements("numpy.sinc")
def sinc(x: Any) -> Any:
    dtype = inexact(dtype_of(x))
    return mapped(lambda value: sine_ratio(math.pi * converted(value, dtype)), x, dtype)


def sine_ratio(x: Number) -> Number:
    return dtype_of(x).type(1) if x == 0 else np.sin(x) / x


@implements("numpy.angle")
def angle(z: Any, deg: Any = False) -> Any:
    z = operand(z)
    radians = np.arctan2(z.imag if dtype_of(z).kind == "c" else 0, z.real)
    return radians * (180 / math.pi) if static(deg, "`deg`") else radians


@implements("numpy.isclose")
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    x, y = operand(a), operand(b)
    if dtype_of(y).kind not in "fc":
        y = y * 1.0  # so that no difference wraps
    is_near = np.abs(x - y) <= operand(atol) + operand(rtol) * abs(y)
    close = (is_near & np.isfinite(y)) | (x == y)
    return close | (np.isnan(x) & np.isnan(y)) if static(equal_nan, "`equal_nan`") else close


@implements("numpy.allclose")
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> bool:
    return bool(np.all(isclose(a, b, rtol, atol, equal_nan)))


@implements("numpy.array_equal")
def array_equal(a1: Any, a2: Any, equal_nan: Any = False) -> bool:
    x, y = np.asarray(a1), np.asarray(a2)
    if x.shape != y.shape:
        return False
    if static(equal_nan, "`equal_nan`"):
        return bool(np.all((x == y) | (np.isnan(x) & np.isnan(y))))
    return bool(np.all(x == y))


@implements("numpy.isposinf")
def isposinf(x: Any) -> Any:
    return np.equal(operand(x), math.inf)


@implements("numpy.isneginf")
def isneginf(x: Any) -> Any:
    return np.equal(operand(x), -math.inf)


@implements("numpy.isreal")
def isreal(x: Any) -> Any:
    return np.imag(operand(x)) == 0


@implements("numpy.iscomplex")
def iscomplex(x: Any) -> Any:
    return np.not_equal(np.imag(operand(x)), 0)


@implements("numpy.iscomplexobj")
def iscomplexobj(x: Any) -> bool:
    return bool(dtype_of(x).kind == "c")


@implements("numpy.isrealobj")
def isrealobj(x: Any) -> bool:
    return not iscomplexobj(x)


@implements("numpy.isscalar")
def isscalar(element: Any) -> bool:
    return isinstance(element, int | float | complex | str | np.generic)


@implements("numpy.iterable")
def iterable(y: Any) -> bool:
    has_axes = isinstance(y, np.ndarray) and y.ndim > 0
    return has_axes or is_sequence(y) or isinstance(y, str | range)
