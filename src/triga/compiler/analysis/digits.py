"""When two indices can be equal only if some of their unknowns are.

An index such as `4096 * group + 256 * turn + item` is a number written in digits. If each weight
exceeds all that the lesser terms can differ by, equal numbers have equal digits.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection

from triga.compiler.analysis.ranges import Interval, Ranges
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.affine import Affine
from triga.compiler.ir.folding import is_op
from triga.compiler.ir.types import limits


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


def equal_flat_digits(
    a: Affine, b: Affine, ranges: Ranges, varying: Collection[ir.Value]
) -> set[ir.Value]:
    """The same for an index such as `i + n * j`, where `n` is a formula that must stay free.

    It cannot be the weight of a form, so the product is one unknown there, and is taken apart here.
    """
    (weights, offset), (others, other_offset) = (
        _multiplied_out(a, ranges),
        _multiplied_out(b, ranges),
    )
    if weights.keys() <= {unknown for unknown, _ in a.terms} or weights != others:
        return set()
    digits = sorted((u for u in weights if u in varying), key=lambda u: abs(weights[u]))
    found, gap, reach = set[ir.Value](), abs(offset - other_offset), 0
    for unknown in digits:  # A digit is told only if all the greater ones are.
        _, low, high = ranges.estimate(unknown)
        found = {*found, unknown} if abs(weights[unknown]) > gap + reach else set()
        reach += abs(weights[unknown]) * (high - low)
    return set(varying) if gap > reach else found  # They may never be equal.


def _multiplied_out(form: Affine, ranges: Ranges) -> tuple[dict[ir.Value, int], int]:
    weights, offset = dict[ir.Value, int](), form.offset
    for unknown, weight in form.terms:
        parts = {unknown: 1}
        factors = map(ranges.estimate, unknown.args) if is_op(unknown, "mul") else ()
        for length, other in itertools.permutations(factors, 2):
            least, most = limits(unknown.type)
            if length.point and all(least <= length.low * end <= most for end in other[1:]):
                parts, shift = _multiplied_out(other.form, ranges)
                weight *= length.low
                offset += weight * shift
                break
        weights |= {u: weights.get(u, 0) + weight * c for u, c in parts.items()}
    return weights, offset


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
