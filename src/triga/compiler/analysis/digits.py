"""When two indices can be equal only if some of their unknowns are.

An index such as `4096 * group + 256 * turn + item` is a number written in digits. If each weight
exceeds all that the lesser terms can differ by, equal numbers have equal digits.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection

from triga.compiler.analysis.ranges import Interval
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.affine import Affine


def equal_digits(
    a: Affine, b: Affine, bounds: Callable[[ir.Value], Interval], varying: Collection[ir.Value]
) -> set[ir.Value]:
    """The unknowns that must agree if `a`, in one iteration, equals `b` in another.

    Those that are not `varying` are the same in both anyway.
    """
    # The difference of the two is a sum of these weights, each times something in an interval.
    terms: dict[object, tuple[int, Interval]] = {}
    for sign, own, other in ((1, a, b), (-1, b, a)):
        terms |= {(sign, u): (sign * c, bounds(u)) for u, c in own.terms - other.terms}
    digits = {u: abs(c) for u, c in a.terms & b.terms if u in varying}
    for unknown, weight in digits.items():
        low, high = bounds(unknown)
        terms[unknown] = weight, (low - high, high - low)
    found = set()
    for unknown in sorted(digits, key=digits.__getitem__, reverse=True):
        weight, (_, width) = terms[unknown]
        others = [term for key, term in terms.items() if key is not unknown]
        if not _may_cancel(weight, width, a.offset - b.offset, others):
            found.add(unknown)
            del terms[unknown]
    return found


def _may_cancel(weight: int, width: int, offset: int, others: list[tuple[int, Interval]]) -> bool:
    """Whether `weight * d`, for some `d` other than 0 within `width`, can make the whole zero."""
    lesser = [sorted((c * low, c * high)) for c, (low, high) in others if abs(c) <= weight]
    low, high = (offset + sum(ends[side] for ends in lesser) for side in (0, 1))
    # The greater terms add a multiple of this, which must be zero if the rest is short of it.
    if modulus := math.gcd(*(c for c, _ in others if abs(c) > weight)):
        turns = (low + high + modulus) // (2 * modulus)
        low, high = low - turns * modulus, high - turns * modulus
        if weight * width + max(-low, high) >= modulus:
            return True
    first, last = max(-(high // weight), -width), min(-low // weight, width)
    return first <= last and (first, last) != (0, 0)
