"""Bessel functions of the first kind and of orders 0 and 1, plain and modified."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from triga.language.arrays.axes import dtype_of, inexact, mapped
from triga.language.arrays.primitives import Number
from triga.language.arrays.registry import implements
from triga.language.arrays.special import of_one, polynomial

_FAR = 25  # from here on the asymptotic series have all the digits of a float
_TOP_ORDER = 62  # below `_FAR`, the functions of this order are negligible


def _asymptotic_series(order: int) -> tuple[float, ...]:
    factors = [(4 * order**2 - (2 * k - 1) ** 2) / (8 * k) for k in range(1, 20)]
    return tuple(float(math.prod(factors[:k])) for k in range(20))


_SERIES = _asymptotic_series(0), _asymptotic_series(1)


def _near(x: Number, order: int, is_modified: bool) -> Number:
    """J, or I over exp(x), by Miller's method.

    The recurrence over orders is stable downwards from any start, and a known sum gives the scale.
    """
    sign = 1 if is_modified else -1
    if x < 1e-4:  # where the recurrence would overflow
        value = x / 2 * (1 + sign * x * x / 8) if order else 1 + sign * x * x / 4
        return value * math.exp(-x) if is_modified else value
    odd, even, total = 0.0, 1e-200, 0.0
    for k in range(_TOP_ORDER, 0, -2):
        odd = 2 * k / x * even + sign * odd
        total += even + odd if is_modified else even
        even = 2 * (k - 1) / x * odd + sign * even
    return (odd if order else even) / (even + 2 * total)


def _plain(x: Number, order: int) -> Number:
    if x < _FAR:
        return _near(x, order, False)
    in_phase = polynomial(-1 / (x * x), _SERIES[order][::2])
    across = polynomial(-1 / (x * x), _SERIES[order][1::2]) / x
    # The phase is shifted by sums of sine and cosine, as subtracting from x would lose its digits.
    plus, minus = math.sin(x) + math.cos(x), math.sin(x) - math.cos(x)
    wave = in_phase * minus + across * plus if order else in_phase * plus - across * minus
    return wave / math.sqrt(math.pi * x)


def _scaled(x: Number, order: int) -> Number:
    if x < _FAR:
        return _near(x, order, True)
    return polynomial(-1 / x, _SERIES[order]) / math.sqrt(2 * math.pi * x)


@of_one("j0")
def j0(x: Number) -> Number:
    return _plain(abs(x), 0)


@of_one("j1")
def j1(x: Number) -> Number:
    return math.copysign(1, x) * _plain(abs(x), 1)


@of_one("i0e")
def i0e(x: Number) -> Number:
    return _scaled(abs(x), 0)


@of_one("i1e")
def i1e(x: Number) -> Number:
    return math.copysign(_scaled(abs(x), 1), x)


@of_one("i0")
def i0(x: Number) -> Number:
    return i0e(x) * math.exp(abs(x))


@of_one("i1")
def i1(x: Number) -> Number:
    return i1e(x) * math.exp(abs(x))


@implements("numpy.i0")
def i0_in_own_type(x: Any) -> Any:
    return mapped(lambda value: i0(np.float64(value)), x, inexact(dtype_of(x)))
