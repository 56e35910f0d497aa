"""Integers as affine forms: an offset plus weighted terms, such as `4 * i - n + 1`.

A term is any value that is not itself a sum: a loop's counter, a symbol such as an extent, or the
result of a load or of some other operation.

A form is exact, while the IR's integers wrap. Sums and products by constants keep the low bits
right, so a value always equals its form modulo `2**bits`. That is enough for addresses and for
divisibility. Whoever wants an order must show first that nothing wraps, as `analysis.ranges` does.
Reading stops at a conversion, since a narrow sum that has wrapped differs from a wide one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

from triga.compiler.ir.folding import known
from triga.compiler.ir.nodes import Constant, Op, Value

Terms: TypeAlias = frozenset[tuple[Value, int]]  # no weight is zero

_MOST_TERMS = 32  # a longer sum is taken as one term, which keeps reading linear in time


class Affine(NamedTuple):
    terms: Terms = frozenset()
    offset: int = 0


def term(value: Value) -> Affine:
    return Affine(frozenset({(value, 1)}))


def weighted_sum(parts: Iterable[tuple[Affine, int]]) -> Affine:
    weights: dict[Value, int] = {}
    offset = 0
    for form, factor in parts:
        offset += factor * form.offset
        for value, weight in form.terms:
            weights[value] = weights.get(value, 0) + factor * weight
    return Affine(frozenset([pair for pair in weights.items() if pair[1]]), offset)


def summands(
    value: Value, number: Callable[[Value], int | None] = known
) -> list[tuple[Value, int]]:
    """The operands, with their weights, whose sum a value is. There are none if it is no sum.

    `number` tells which operands are constants.
    """
    if not isinstance(value, Op) or value.type.kind not in "iu":
        return []
    left, right = value.args[0], value.args[-1]
    match value.name:
        case "add" | "sub":
            return [(left, 1), (right, 1 if value.name == "add" else -1)]
        case "neg":
            return [(left, -1)]
        case "mul" if (factor := number(right)) is not None:
            return [(left, factor)]
        case "mul" if (factor := number(left)) is not None:
            return [(right, factor)]
        case "shl" if (count := number(right)) is not None and 0 <= count < 64:
            return [(left, 1 << count)]
    return []


# The sums that have been read, with None for those that are too long. Nodes never change.
_sums: WeakKeyDictionary[Value, Affine | None] = WeakKeyDictionary()


def form_of(value: Value) -> Affine:
    if isinstance(value, Constant):
        return Affine(offset=value.value)
    pending = [value] if value not in _sums and summands(value) else []
    while pending:  # an unrolled loop can make a sum too deep for recursion
        parts = summands(pending[-1])
        if unread := [part for part, _ in parts if part not in _sums and summands(part)]:
            pending.append(unread[0])
        else:
            form = weighted_sum((form_of(part), weight) for part, weight in parts)
            _sums[pending.pop()] = form if len(form.terms) <= _MOST_TERMS else None
    return _sums.get(value) or term(value)


def constant_difference(left: Value, right: Value) -> int | None:
    """`left - right`, if it is the same whatever their terms are, and less than one wrap."""
    a, b = form_of(left), form_of(right)
    distance = a.offset - b.offset
    return distance if a.terms == b.terms and abs(distance) < 256**left.type.itemsize else None
