"""Integers that are worked out by way of floats, as `int(n / 2)` and the length of
`np.arange(-n / 2, n / 2)` are.

A device may fuse or regroup float arithmetic, so its result is known only if no step can round.
That holds while all values are small multiples of 1/256, which is checked at each step.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.types import F64, is_integer

_STEPS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "ceil": math.ceil,
    "floor": math.floor,
    "trunc": math.trunc,
    "cast": operator.pos,
}
_FINEST, _LARGEST, _DEEPEST = 2**8, 2**36, 6


def integer_sources(value: ir.Value, depth: int = _DEEPEST) -> list[ir.Value] | None:
    """The integers that a float is made from, by such steps. None if anything else goes in."""
    if is_integer(value.type):
        return [value]
    if value.type != F64:
        return None
    if isinstance(value, ir.Constant):
        return [] if math.isfinite(value.value) and _is_exact(Fraction(value.value)) else None
    if not (isinstance(value, ir.Op) and value.name in _STEPS and depth):
        return None
    parts = [integer_sources(arg, depth - 1) for arg in value.args]
    return None if None in parts else [source for part in parts for source in part or ()]


def exact_value(value: ir.Value, point: Callable[[ir.Value], int | None]) -> Fraction | None:
    """Of a float that has `integer_sources`, given those that are known."""
    if is_integer(value.type):
        return None if (number := point(value)) is None else Fraction(int(number))
    if isinstance(value, ir.Constant):
        return Fraction(value.value)
    assert isinstance(value, ir.Op)
    args = [exact_value(arg, point) for arg in value.args]
    if None in args:
        return None
    result = Fraction(_STEPS[value.name](*args))
    return result if _is_exact(result) else None


def _is_exact(number: Fraction) -> bool:
    return number.denominator <= _FINEST and abs(number) < _LARGEST
