"""`max` and `min` for sizes that may be formulas.

The built-in ones compare, and each comparison is a guard that halves the launches which one
command list serves. These become a part of the formula instead. It stays shortest if any
constants come last.
"""

from __future__ import annotations

from functools import reduce
from typing import Any


def _positive_part(number: Any) -> int:
    part: int = max(number, 0) if isinstance(number, int) else number.positive_part()
    return part


def greatest(*numbers: int) -> int:
    return reduce(lambda a, b: b + _positive_part(a - b), numbers)


def least(*numbers: int) -> int:
    return reduce(lambda a, b: b - _positive_part(b - a), numbers)
