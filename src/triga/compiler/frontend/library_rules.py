"""Rules for those functions of `library` whose special cases would get a wrong derivative."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from triga.compiler.frontend import library
from triga.language.derivatives import jvp_rule


def _has_slope(function: Callable[[Any], Any], slope: Callable[[Any, Any], Any]) -> None:
    @jvp_rule(function)
    def rule(args: Any, tangents: Any) -> Any:
        result = function(args[0])
        return result, tangents[0] * slope(args[0], result)


_has_slope(library.complex_exp, lambda z, result: result)
_has_slope(library.complex_sqrt, lambda z, result: 0.5 / result)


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
