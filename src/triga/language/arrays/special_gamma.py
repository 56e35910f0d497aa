"""The gamma function and its kin, as in `scipy.special`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from triga.language.arrays.axes import mapped
from triga.language.arrays.primitives import Number
from triga.language.arrays.registry import implements
from triga.language.arrays.special import of_one, of_two, polynomial
from triga.language.derivatives import is_differentiated

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)  # B2, B4...
_LOG_GAMMA_TAIL = tuple(b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1))
_DIGAMMA_TAIL = tuple(b / (2 * k) for k, b in enumerate(_BERNOULLI, 1))
_FAR = 10  # from here on those series have all the digits of a float

# Where digamma is zero: the nearest float, and what that lacks.
_ROOT, _ROOT_REST = 1.4616321449683622, 9.549995429965697e-17


def _is_pole(x: Number) -> Number:
    return x <= 0 and x == np.floor(x)


@of_one("gamma")
def gamma(x: Number) -> Number:
    return math.nan if x < 0 and _is_pole(x) else math.gamma(x)


@of_one("gammaln")
def gammaln(x: Number) -> Number:
    return x if math.isinf(x) else math.lgamma(x)


@implements("scipy.special.factorial")
def factorial(n: Any) -> Any:
    return mapped(lambda k: 0.0 if k < 0 else math.gamma(float(k) + 1), n, np.float64)


def _digamma_tail(z: Number) -> Number:
    return polynomial(1 / (z * z), _DIGAMMA_TAIL) / (z * z)


def _digamma_from_root(x: Number) -> Number:
    """Of a positive x. Each term is a difference from its value at the root, so none cancel."""
    gap, slope = x - _ROOT - _ROOT_REST, 0.0
    for k in range(_FAR):
        slope += 1 / (x + k) / (_ROOT + k)
    far, far_root = x + _FAR, _ROOT + _FAR
    tail = _digamma_tail(far_root) - _digamma_tail(far)
    return gap * (slope + 0.5 / far / far_root) + math.log1p(gap / far_root) + tail


@of_one("digamma", "psi")
def digamma(x: Number) -> Number:
    if x == math.inf or x == 0:
        return -1 / x if x == 0 else x
    if _is_pole(x):
        return math.nan
    value = _digamma_from_root(x if x > 0 else 1 - x)
    return value if x > 0 else value - math.pi / math.tan(math.pi * (x - np.rint(x)))


def _stirling_rest(z: Number) -> Number:
    return polynomial(1 / (z * z), _LOG_GAMMA_TAIL) / z


def _off_poles(a: Number, b: Number) -> tuple[Number, Number, Number]:
    """The lesser argument, the greater and a sign. Poles of the lesser and of the sum cancel."""
    low, high = (a, b) if a < b else (b, a)
    if _is_pole(low) and low > -math.inf and high > 0 and _is_pole(low + high):
        other = 1 - low - high
        return min(high, other), max(high, other), 1.0 if high % 2 == 0 else -1.0
    return low, high, 1.0


def _log_beta(low: Number, high: Number) -> Number:
    total = low + high
    if min(high, total) < _FAR:
        return math.lgamma(low) + math.lgamma(high) - math.lgamma(total)
    if high == math.inf:
        return math.nan if low == math.inf else -low * high
    # Stirling's series for two large and nearly equal terms, with the difference taken by hand.
    leading = low - (high - 0.5) * math.log1p(low / high) - low * math.log(total)
    return math.lgamma(low) + leading + (_stirling_rest(high) - _stirling_rest(total))


@of_two("betaln")
def betaln(a: Number, b: Number) -> Number:
    low, high, _ = _off_poles(a, b)
    return math.inf if _is_pole(low) or _is_pole(high) else _log_beta(low, high)


def _gamma_sign(x: Number) -> Number:
    return -1.0 if x < 0 and np.floor(x) % 2 == 1 else 1.0


@of_two("beta")
def beta(a: Number, b: Number) -> Number:
    low, high, sign = _off_poles(a, b)
    total = low + high
    if _is_pole(low) or _is_pole(high):
        return math.inf
    if is_differentiated() and _is_pole(total):  # Zero, by the reflection formula.
        sine = (1 - 2 * (np.rint(total) % 2)) * math.sin(math.pi * (total - np.rint(total)))
        size = math.exp(math.lgamma(low) + math.lgamma(high) + math.lgamma(1 - total))
        return 0.0 + sign * _gamma_sign(low) * _gamma_sign(high) * size * sine / math.pi
    if _is_pole(total):
        return 0.0
    if max(abs(low), abs(high), abs(total)) < 170:
        return sign * math.gamma(high) / math.gamma(total) * math.gamma(low)
    sign *= _gamma_sign(low) * _gamma_sign(high) * _gamma_sign(total)
    return sign * math.exp(_log_beta(low, high))
