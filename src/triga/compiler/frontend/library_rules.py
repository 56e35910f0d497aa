"""Rules for those functions of `library` whose special cases would get a wrong derivative."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from triga.compiler.frontend import library
from triga.language.arrays.primitives import derivative_order
from triga.language.derivatives import jvp_rule, stands_in_for


def _has_slope(function: Callable[[Any], Any], slope: Callable[[Any, Any], Any]) -> None:
    @jvp_rule(function)
    def rule(args: Any, tangents: Any) -> Any:
        result = function(args[0])
        return result, tangents[0] * slope(args[0], result)


_has_slope(library.complex_exp, lambda z, result: result)
_has_slope(library.complex_sqrt, lambda z, result: 0.5 / result)


@stands_in_for(library.complex_abs)
def _complex_abs(z: Any) -> Any:
    """A slope of 0 at zero would hide the curvature of its square. That of `hypot` is NaN."""
    if derivative_order() > 1 and z == 0:
        return np.hypot(z.real, z.imag)
    return library.complex_abs(z)


@jvp_rule(library.complex_power)
def _complex_power(args: Any, tangents: Any) -> Any:
    (z, w), result = args, library.complex_power(*args)
    by_base = w * library.complex_power(z, w - 1) if w != 0 else type(z)(0)
    by_exponent = result * np.log(z) if z != 0 else type(z)(0)
    return result, tangents[0] * by_base + tangents[1] * by_exponent


@jvp_rule(library.logaddexp)
def _logaddexp(args: Any, tangents: Any) -> Any:
    (a, b), result = args, library.logaddexp(*args)
    return result, tangents[0] / (1 + np.exp(b - a)) + tangents[1] / (1 + np.exp(a - b))
