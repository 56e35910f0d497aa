"""Functions that no device has in hardware, written in the kernel language and inlined as helpers.

Their arguments are scalars of one type, which the literals here adopt.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np


def compose(real: Any, imag: Any) -> Any:
    """A complex number of its parts' precision. The compiler knows this one by itself."""
    return np.result_type(real, imag, 1j).type(complex(real, imag))


def same(x: Any) -> Any:
    return x


def sign(x: Any) -> Any:
    return x if x != x else type(x)(int(x > 0) - int(x < 0))


def isnan(x: Any) -> Any:
    return x != x


def isinf(x: Any) -> Any:
    return (abs(x.real) == math.inf) | (abs(x.imag) == math.inf)


def isfinite(x: Any) -> Any:
    return (abs(x.real) < math.inf) & (abs(x.imag) < math.inf)


def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    gap = abs(a - b)
    return a == b or (gap < math.inf and gap <= max(rel_tol * max(abs(a), abs(b)), abs_tol))


def factorial(n: Any) -> Any:
    if n < 0:
        raise ValueError("factorial() not defined for negative values")
    product = 1
    for factor in range(2, n + 1):
        product *= factor
    return product


def combinations(n: Any, k: Any) -> Any:
    if n < 0 or k < 0:
        raise ValueError("comb() takes integers that are not negative")
    ways = int(k <= n)
    for j in range(1, min(k, n - k) + 1):
        common = math.gcd(ways, j)  # so that no product is larger than the result
        ways = ways // common * ((n - j + 1) // (j // common))
    return ways


def integer_power(base: Any, exponent: Any) -> Any:
    result = type(base)(1)
    while exponent > 0:
        if exponent & 1:
            result *= base
        exponent >>= 1
        if exponent > 0:  # one square too many could overflow
            base *= base
    return result


def truncated_remainder(a: Any, b: Any) -> Any:
    rest = a % b
    return rest - b if rest != 0 and (a < 0) != (b < 0) else rest


def gcd(a: Any, b: Any) -> Any:
    while b != 0:
        a, b = b, a % b
    return abs(a)


def lcm(a: Any, b: Any) -> Any:
    return abs(a // gcd(a, b) * b) if a != 0 else a


def isqrt(n: Any) -> Any:
    if n < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    root = int(math.sqrt(n))  # at most one off, and squares up to this one fit 64 bits
    if root * root > n:
        return root - 1
    return root + 1 if n - root * root > 2 * root else root


def bit_length(n: Any) -> Any:
    bits = np.uint64(np.int64(abs(n)))
    for shift in (1, 2, 4, 8, 16, 32):
        bits |= bits >> shift
    return int(np.bitwise_count(bits))


def _fmod(a: Any, b: Any) -> Any:
    """Within two periods one subtraction is exact, and needs no call that works lane by lane."""
    if abs(a) < abs(b):
        return a
    return a - np.copysign(b, a) if abs(a) < 2 * abs(b) else np.fmod(a, b)


def remainder(a: Any, b: Any) -> Any:
    rest = _fmod(a, b)
    if rest == 0:
        return np.copysign(rest, b)
    return rest + b if (rest < 0) != (b < 0) else rest


def floor_divide(a: Any, b: Any) -> Any:
    if b == 0:
        return a / b
    rest = _fmod(a, b)
    quotient = (a - rest) / b
    if rest != 0 and (rest < 0) != (b < 0):
        quotient -= 1
    if quotient == 0:
        return np.copysign(quotient, a / b)
    whole = np.floor(quotient)
    return whole + 1 if quotient - whole > 0.5 else whole


def modf(x: Any) -> Any:
    whole = np.trunc(x)
    return np.copysign(0 if np.isinf(x) else x - whole, x), whole


def logarithm(x: Any, base: Any = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def hypotenuse(*sides: Any) -> Any:
    length = abs(sides[0])
    for side in sides[1:]:
        length = np.hypot(length, side)
    return length


def ldexp(x: Any, exponent: Any) -> Any:
    """In three steps, since no one float reaches every power that can matter."""
    power = min(max(int(exponent), -2200), 2200)
    third = power // 3
    return x * _power_of_two(third) * _power_of_two(third) * _power_of_two(power - 2 * third)


def _power_of_two(exponent: Any) -> Any:
    return np.int64(exponent + 1023 << 52).view(np.float64)


def angle(z: Any) -> Any:
    return np.arctan2(z.imag, z.real)


def from_polar(radius: Any, phase: Any) -> Any:
    return complex(radius * math.cos(phase), radius * math.sin(phase))


def logaddexp(a: Any, b: Any) -> Any:
    if a == b:
        return a + math.log(2)
    return np.maximum(a, b) + np.log1p(np.exp(-abs(a - b)))


def conjugate(z: Any) -> Any:
    return compose(z.real, -z.imag)


def complex_abs(z: Any) -> Any:
    """Scaled by a power of two, so that the squares neither overflow nor vanish."""
    x, y = abs(z.real), abs(z.imag)
    far, shift = (2.0**40, 2.0**100) if x.dtype == np.float32 else (2.0**400, 2.0**700)
    one, large, small = type(x)(1), type(x)(shift), type(x)(1 / shift)
    is_huge, is_tiny = max(x, y) > far, max(x, y) < 1 / far
    up = small if is_huge else large if is_tiny else one
    down = large if is_huge else small if is_tiny else one
    length = np.sqrt((x * up) ** 2 + (y * up) ** 2) * down
    return type(x)(math.inf) if (x == math.inf) | (y == math.inf) else length


def complex_divide(z: Any, w: Any) -> Any:
    """Smith's method: scale by the divisor's larger part, so that nothing overflows early."""
    if w == 0:
        return compose(z.real / abs(w.real), z.imag / abs(w.real))
    wide = abs(w.real) >= abs(w.imag)
    large, small = (w.real, w.imag) if wide else (w.imag, w.real)
    ratio = small / large
    scale = 1 / (large + small * ratio)
    if wide:
        return compose((z.real + z.imag * ratio) * scale, (z.imag - z.real * ratio) * scale)
    return compose((z.real * ratio + z.imag) * scale, (z.imag * ratio - z.real) * scale)


def complex_sqrt(z: Any) -> Any:
    if z == 0 or np.isinf(z.imag):
        return compose(abs(z.imag), z.imag)
    large = np.sqrt(abs(z.real) / 2 + np.hypot(z.real / 2, z.imag / 2))
    small = abs(z.imag) / (2 * large)
    if z.real >= 0:
        return compose(large, np.copysign(small, z.imag))
    return compose(small, np.copysign(large, z.imag))


def complex_exp(z: Any) -> Any:
    size = np.exp(z.real)
    return compose(size * np.cos(z.imag), z.imag if z.imag == 0 else size * np.sin(z.imag))


def complex_log(z: Any) -> Any:
    return compose(np.log(abs(z)), np.arctan2(z.imag, z.real))


def complex_power(z: Any, w: Any) -> Any:
    if w == 0:
        return type(z)(1)
    if z == 0:
        return type(z)(0 if w.real > 0 else complex(math.nan, math.nan))
    return np.exp(w * np.log(z))


def complex_sinh(z: Any) -> Any:
    return compose(np.sinh(z.real) * np.cos(z.imag), np.cosh(z.real) * np.sin(z.imag))


def complex_cosh(z: Any) -> Any:
    return compose(np.cosh(z.real) * np.cos(z.imag), np.sinh(z.real) * np.sin(z.imag))


def complex_tanh(z: Any) -> Any:
    real, imag = np.tanh(z.real), np.tan(z.imag)
    return compose(real, imag) / compose(type(real)(1), real * imag)


def _turned_left(z: Any) -> Any:
    return compose(-z.imag, z.real)


def _turned_right(z: Any) -> Any:
    return compose(z.imag, -z.real)


def complex_sin(z: Any) -> Any:
    return _turned_right(np.sinh(_turned_left(z)))


def complex_cos(z: Any) -> Any:
    return np.cosh(_turned_left(z))


def complex_tan(z: Any) -> Any:
    return _turned_right(np.tanh(_turned_left(z)))


def popcount(x: Any) -> Any:
    """The number of bits that are set. The compiler knows this one by itself."""
    return type(x)(np.bitwise_count(x))


UFUNCS: dict[str, Callable[..., Any]] = {
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "float_power": lambda a, b: a**b,
    "divmod": lambda a, b: (a // b, a % b),
    "signbit": lambda x: np.copysign(1, x) < 0,
    "heaviside": lambda x, middle: middle if x == 0 else np.maximum(np.sign(x), 0),
    "degrees": lambda x: x * (180 / math.pi),
    "rad2deg": lambda x: x * (180 / math.pi),
    "radians": lambda x: x * (math.pi / 180),
    "deg2rad": lambda x: x * (math.pi / 180),
    "logical_and": lambda a, b: (a != 0) & (b != 0),
    "logical_or": lambda a, b: (a != 0) | (b != 0),
    "logical_xor": lambda a, b: (a != 0) ^ (b != 0),
    "logical_not": lambda a: a == 0,
    "bitwise_count": lambda x: popcount(abs(x)),
    "gcd": gcd,
    "lcm": lcm,
    "modf": modf,
    "logaddexp": logaddexp,
}
