"""Polynomials, as vectors of their coefficients from the highest power down."""

from __future__ import annotations

from typing import Any

import numpy as np

from triga.language.arrays.axes import converted, dtype_of, inexact, mapped, operand
from triga.language.arrays.primitives import Array, Number, static
from triga.language.arrays.registry import implements


@implements("numpy.polyval")
def polyval(p: Any, x: Any) -> Any:
    coefficients = np.asarray(p)
    dtype = np.result_type(coefficients, dtype_of(x))

    def horner(point: Number) -> Number:
        value = dtype.type(0)
        for i in range(len(coefficients)):
            value = value * point + coefficients[i]
        return value

    if coefficients.ndim > 1:
        return horner(operand(x))
    return mapped(horner, x, dtype)


@implements("numpy.polyder")
def polyder(p: Any, m: Any = 1) -> Array:
    p = np.asarray(p)
    if static(m, "The order of a derivative") < 0:
        raise ValueError("the order of a derivative must not be negative")
    return p if m == 0 else polyder(p[:-1] * np.arange(len(p) - 1, 0, -1), m - 1)


@implements("numpy.polyint")
def polyint(p: Any, m: Any = 1) -> Array:
    p = np.asarray(p)
    if static(m, "The order of an integral") < 0:
        raise ValueError("the order of an integral must not be negative")
    return p if m == 0 else polyint(np.append(p / np.arange(len(p), 0, -1), 0.0), m - 1)


@implements("numpy.polyadd")
def polyadd(a1: Any, a2: Any) -> Array:
    return np.add(*_aligned(np.atleast_1d(a1), np.atleast_1d(a2)))


@implements("numpy.polysub")
def polysub(a1: Any, a2: Any) -> Array:
    return np.subtract(*_aligned(np.atleast_1d(a1), np.atleast_1d(a2)))


def _aligned(p: Array, q: Array) -> list[Array]:
    return [np.pad(each, (max(len(p), len(q)) - len(each), 0)) for each in (p, q)]


@implements("numpy.polymul")
def polymul(a1: Any, a2: Any) -> Array:
    return np.convolve(*[_from_first_term(np.atleast_1d(each)) for each in (a1, a2)])


def _from_first_term(p: Array) -> Array:
    return p[len(p) - max(len(np.trim_zeros(p, "f")), 1) :]


@implements("numpy.polyfit")
def polyfit(x: Any, y: Any, deg: Any, rcond: Any = None, *, w: Any = None) -> Array:
    x, y = np.asarray(x) + 0.0, np.asarray(y) + 0.0
    if deg < 0:
        raise ValueError("expected deg >= 0")
    if x.ndim != 1 or x.size == 0 or y.ndim not in (1, 2) or len(x) != len(y):
        raise TypeError("expected a vector `x` that is not empty, and a `y` of the same length")
    powers = np.vander(x, int(deg) + 1)
    if w is not None:
        weights = np.asarray(w, inexact(dtype_of(w)))
        powers, y = powers * weights[:, None], (y.T * weights).T
    scale = np.sqrt((powers * powers).sum(axis=0))
    fraction = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    return (np.linalg.lstsq(powers / scale, y, fraction)[0].T / scale).T


@implements("numpy.polynomial.polynomial.polyval")
def polyval_from_the_constant(x: Any, c: Any) -> Any:
    c = np.asarray(c, inexact(dtype_of(c)))
    x = converted(x, np.result_type(c.dtype, operand(x)))  # a Python number is weak here
    return polyval(c[(slice(None, None, -1), ..., *(None,) * (np.ndim(x) if c.ndim > 1 else 0))], x)
