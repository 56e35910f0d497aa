"""Special functions that are integrals, and the orthogonal polynomials, as in `scipy.special`."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from triga.language.arrays.primitives import Number
from triga.language.arrays.special import of_one, of_two
from triga.language.derivatives import is_differentiated

_DIGIT, _TINY = 2.0**-53, 1e-300


def _upper_fraction(a: Number, x: Number) -> Number:
    """Γ(a, x) over x**a exp(-x), by Lentz's way with its continued fraction. For x > a."""
    below, k, factor = x + 1 - a, 0.0, 0.0
    ahead, behind = 1 / _TINY, 1 / below
    total = behind
    # For a whole `a` the fraction ends early, but its derivative by `a` goes on.
    fewest = 40 + 120 / x if is_differentiated() else 0.0
    while abs(factor - 1) > 4 * _DIGIT or k < fewest:
        k += 1
        below += 2
        behind, ahead = 1 / (below - k * (k - a) * behind), below - k * (k - a) / ahead
        factor = ahead * behind
        total *= factor
    return total


def _incomplete_gamma(a: Number, x: Number) -> tuple[Number, Number]:
    """The lower part and the upper. The smaller is found first, or else one that is not small."""
    if not (a >= 0 and x >= 0) or (a == x and (a == 0 or math.isinf(a))):
        return math.nan, math.nan
    if is_differentiated() and x == 0 and a < math.inf:
        lower = x**a * math.exp(-math.lgamma(a + 1)) * (1 - a * x / (a + 1))
        return lower, 1 - lower
    if x == 0 or math.isinf(a):
        return 0.0, 1.0
    if a == 0 or math.isinf(x):
        return 1.0, 0.0
    scale = math.exp(a * math.log(x) - x - math.lgamma(a))
    if x > max(a, 0.5):
        upper = scale * _upper_fraction(a, x)
        return 1 - upper, upper
    term, total, k = 1 / a, 1 / a, a
    while term > _DIGIT * total:
        k += 1
        term *= x / k
        total += term
    return scale * total, 1 - scale * total


@of_two("gammainc")
def gammainc(a: Number, x: Number) -> Number:
    return _incomplete_gamma(a, x)[0]


@of_two("gammaincc")
def gammaincc(a: Number, x: Number) -> Number:
    return _incomplete_gamma(a, x)[1]


@of_one("exp1")
def exp1(x: Number) -> Number:
    if x > 1:
        return 0.0 if math.isinf(x) else math.exp(-x) * _upper_fraction(0.0, x)
    term, total = -1.0, 0.0
    for k in range(1, 20):
        term *= -x / k
        total += term / k
    return total - np.euler_gamma - math.log(x)


def _elliptic(m: Number) -> tuple[Number, Number]:
    """Of both kinds, by Gauss's arithmetic-geometric mean. For a finite m below 1."""
    arithmetic, geometric, weight, rest = 1.0, math.sqrt(1 - m), 1.0, 1 - m / 2
    # At m = 0 the means agree at once, but their higher derivatives take three turns.
    while abs(arithmetic - geometric) > 4 * _DIGIT * arithmetic or (
        is_differentiated() and weight < 8
    ):
        half_gap = (arithmetic - geometric) / 2
        arithmetic, geometric = arithmetic - half_gap, math.sqrt(arithmetic * geometric)
        rest -= weight * half_gap**2
        weight *= 2
    first = math.pi / (arithmetic + geometric)
    return first, first * rest


@of_one("ellipk")
def ellipk(m: Number) -> Number:
    if m == 1 or m == -math.inf:
        return math.inf if m == 1 else 0.0
    return _elliptic(m)[0]


@of_one("ellipe")
def ellipe(m: Number) -> Number:
    if m == 1 or m == -math.inf:
        return 1.0 if m == 1 else math.inf
    return _elliptic(m)[1]


def _orthogonal(name: str, following: Callable[..., Number]) -> None:
    """`following(k, x, this, last)` gives degree k + 1 from k and k - 1."""

    @of_two(f"eval_{name}")
    def polynomial(n: Number, x: Number) -> Number:
        if n != np.floor(n) or n < 0:
            raise ValueError(f"in a kernel, a polynomial's degree must be a natural number: {n}")
        this, last = 1.0, 0.0
        for k in range(int(n)):
            this, last = following(k, x, this, last), this
        return this


_orthogonal("legendre", lambda k, x, this, last: ((2 * k + 1) * x * this - k * last) / (k + 1))
_orthogonal("laguerre", lambda k, x, this, last: ((2 * k + 1 - x) * this - k * last) / (k + 1))
_orthogonal("hermite", lambda k, x, this, last: 2 * (x * this - k * last))
_orthogonal("chebyt", lambda k, x, this, last: min(k + 1, 2) * x * this - last)
