"""The commonest of `scipy.special`, for real arguments.

Each is worked out in float64, from C's maths library, a series or a recurrence.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from triga.language.arrays.axes import checked_axes, delivered
from triga.language.arrays.primitives import Array, Number, refuse, tabulate
from triga.language.arrays.registry import implements

ROOT_PI, ROOT_HALF = math.sqrt(math.pi), math.sqrt(0.5)


def _floats(a: Any) -> Array:
    a = np.asarray(a)
    if a.dtype.kind == "c":
        refuse("A kernel has this function only for real numbers.", "Call SciPy outside it.")
    return a if a.dtype.kind == "f" else a.astype(np.float64)


def _applied(function: Callable[..., Number], operands: tuple[Any, ...], out: Array) -> Any:
    arrays = [_floats(x) for x in operands]
    dtype = np.result_type(*[a.dtype for a in arrays])
    dtype = np.dtype(np.float64) if dtype == np.float16 else dtype  # for which SciPy has no loops
    shape = np.broadcast_shapes(*[a.shape for a in arrays], () if out is None else out.shape)
    spread = [np.broadcast_to(a, shape) for a in arrays]

    def element(index: Any) -> Number:
        return dtype.type(function(*[np.float64(a[index]) for a in spread]))

    return delivered(tabulate(shape, element, dtype) if shape else element(()), out)


def of_one(*names: str) -> Callable[[Callable[[Number], Number]], Callable[[Number], Number]]:
    """Makes a function of one float stand for SciPy's ufuncs of these names."""

    def register(function: Callable[[Number], Number]) -> Callable[[Number], Number]:
        @implements(*(f"scipy.special.{name}" for name in names))
        def ufunc(x: Any, /, out: Array = None) -> Any:
            return _applied(function, (x,), out)

        return function

    return register


def of_two(name: str) -> Callable[[Callable[..., Number]], Callable[..., Number]]:
    def register(function: Callable[..., Number]) -> Callable[..., Number]:
        @implements(f"scipy.special.{name}")
        def ufunc(x: Any, y: Any, /, out: Array = None) -> Any:
            return _applied(function, (x, y), out)

        return function

    return register


def polynomial(x: Number, coefficients: tuple[float, ...]) -> Number:
    """The constant term comes first."""
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


@of_one("exp10")
def exp10(x: Number) -> Number:
    return 10.0**x


@of_one("erf")
def erf(x: Number) -> Number:
    return math.erf(x)


@of_one("erfc")
def erfc(x: Number) -> Number:
    return math.erfc(x)


_ERFC_TAIL = tuple(float(math.prod(range(1, 2 * k, 2))) for k in range(13))


@of_one("erfcx")
def erfcx(x: Number) -> Number:
    if x > 12:
        return polynomial(-0.5 / (x * x), _ERFC_TAIL) / ROOT_PI / x
    if x < -27:
        return math.inf
    head = np.rint(x * 4096) / 4096  # whose square is exact, as the exponential would magnify it
    return math.exp(head * head) * (math.exp((x - head) * (x + head)) * math.erfc(x))


def _central_inverse(y: Number) -> Number:
    """Of `erf` up to 1/2, by Newton's method from the first terms of the series."""
    z = ROOT_PI / 2 * y
    x = z * polynomial(z * z, (1.0, 1 / 3, 7 / 30, 127 / 630))
    for _ in range(3):
        x -= (math.erf(x) - y) * ROOT_PI / 2 * math.exp(x * x)
    return x


def _tail_inverse(q: Number) -> Number:
    """Of `erfc` up to 1/2, by Newton's method on its logarithm, which cannot underflow."""
    if q == 0:
        return math.inf
    depth = -math.log(q)
    x = math.sqrt(depth - 0.5 * math.log(1 + math.pi * depth))
    for _ in range(4):
        scaled = erfcx(x)
        x += (math.log(scaled) - x * x + depth) * ROOT_PI / 2 * scaled
    return x


@of_one("erfinv")
def erfinv(y: Number) -> Number:
    return _central_inverse(y) if abs(y) <= 0.5 else math.copysign(_tail_inverse(1 - abs(y)), y)


@of_one("erfcinv")
def erfcinv(q: Number) -> Number:
    if 0.5 <= q <= 1.5:
        return _central_inverse(1 - q)
    return math.copysign(_tail_inverse(min(q, 2 - q)), 1 - q)


@of_one("ndtr")
def ndtr(x: Number) -> Number:
    return 0.5 * math.erfc(-x * ROOT_HALF)


@of_one("log_ndtr")
def log_ndtr(x: Number) -> Number:
    if x < -1:
        return math.log(0.5 * erfcx(-x * ROOT_HALF)) - 0.5 * x * x
    return math.log1p(-ndtr(-x))


@of_one("ndtri")
def ndtri(p: Number) -> Number:
    return 0.0 - erfcinv(2 * p) / ROOT_HALF


@of_one("expit")
def expit(x: Number) -> Number:
    return 1 / (1 + math.exp(-x))


@of_one("log_expit")
def log_expit(x: Number) -> Number:
    return min(x, 0.0) - math.log1p(math.exp(-abs(x)))


@of_one("logit")
def logit(p: Number) -> Number:
    return 2 * math.atanh(2 * p - 1) if 0.25 <= p <= 0.75 else math.log(p / (1 - p))


@of_one("exprel")
def exprel(x: Number) -> Number:
    return 1.0 if x == 0 else x if x == math.inf else math.expm1(x) / x


@of_two("xlogy")
def xlogy(x: Number, y: Number) -> Number:
    return 0.0 if x == 0 and y == y else x * math.log(y)


@of_two("xlog1py")
def xlog1py(x: Number, y: Number) -> Number:
    return 0.0 if x == 0 and y == y else x * math.log1p(y)


@of_one("entr")
def entr(x: Number) -> Number:
    return -math.inf if x < 0 else -xlogy(x, x)


@of_two("rel_entr")
def rel_entr(x: Number, y: Number) -> Number:
    if x != x or y != y:
        return math.nan
    if x <= 0 or y <= 0:
        return 0.0 if x == 0 and y >= 0 else math.inf
    if 0.5 < x / y < 2:  # where rounding the ratio would spoil its logarithm
        return x * math.log1p((x - y) / y)
    return x * (math.log(x / y) if 1e-300 < x / y < math.inf else math.log(x) - math.log(y))


def _shift(a: Array, axis: Any) -> Array:
    """What to take from `a` so that no exponential overflows."""
    top = a.max(axis=axis, keepdims=True)
    return np.where(np.isfinite(top), top, 0)


@implements("scipy.special.softmax")
def softmax(x: Any, axis: Any = None) -> Array:
    x = _floats(x)
    powers = np.exp(x - x.max(axis=axis, keepdims=True))
    return powers / powers.sum(axis=axis, keepdims=True)


@implements("scipy.special.log_softmax")
def log_softmax(x: Any, axis: Any = None) -> Array:
    x = _floats(x)
    lowered = x - _shift(x, axis)
    return lowered - np.log(np.exp(lowered).sum(axis=axis, keepdims=True))


@implements("scipy.special.logsumexp")
def logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: Any = False) -> Any:
    given = _floats(a) if np.ndim(a) else _floats(a)[None]
    weights = 1 if b is None else b if np.ndim(b) == 0 else np.asarray(b)
    a = given if b is None else np.where(weights == 0, -np.inf, given)
    axes = checked_axes(axis, a.ndim)
    top = a.max(axis=axes, keepdims=True, initial=-np.inf)
    shift = np.where(np.isfinite(top), top, 0)

    # The largest terms are added apart, so that what the others add to 1 is not rounded away.
    terms = weights * np.exp(a - shift)
    large = np.where(a == top, terms, 0).sum(axis=axes, keepdims=True)
    small = np.where(a == top, 0, terms).sum(axis=axes, keepdims=True)
    result = shift + np.where(large == 1, np.log1p(small), np.log(large + small))
    if keepdims:
        return result
    return result[tuple([0 if k in axes else slice(None) for k in range(a.ndim)])]
