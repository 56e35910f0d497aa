"""Shows that linear constraints have no solution in integers.

This is the first half of Pugh's Omega test. Equations are solved exactly, which settles questions
of parity. Inequalities are then projected by Fourier and Motzkin's method, and rounded inwards.
Each step keeps every solution, so a contradiction is a proof. Finding none proves nothing.

Weights are plain ints. Offsets may be formulas, so they are never hashed.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

# Both bound the work of one question.
_MOST_INEQUALITIES, _MOST_CASES = 200, 64

Weights: TypeAlias = tuple[tuple[int, int], ...]  # in the order of the unknowns' numbers


class Linear(NamedTuple):
    """An offset plus numbered unknowns, each with a weight that is not zero."""

    weights: Weights = ()
    offset: int = 0

    def plus(self, other: Linear | int, factor: int = 1) -> Linear:
        if not isinstance(other, Linear):
            return Linear(self.weights, self.offset + factor * other)
        weights = dict(self.weights)
        for unknown, weight in other.weights:
            weights[unknown] = weights.get(unknown, 0) + factor * weight
        kept = tuple(sorted(pair for pair in weights.items() if pair[1]))
        return Linear(kept, self.offset + factor * other.offset)

    def minus(self, other: Linear | int) -> Linear:
        return self.plus(other, -1)

    def times(self, factor: int) -> Linear:
        return Linear().plus(self, factor)


@dataclass
class System:
    """All of its `zeros` are zero, none of its `naturals` is negative, and of each of its
    `alternatives` at least one system holds."""

    zeros: list[Linear] = field(default_factory=list)
    naturals: list[Linear] = field(default_factory=list)
    alternatives: list[Sequence[System]] = field(default_factory=list)

    def joined(self, other: System) -> System:
        alternatives = self.alternatives + other.alternatives
        return System(self.zeros + other.zeros, self.naturals + other.naturals, alternatives)


def has_no_solution(system: System) -> bool:
    pending = [system]
    for _ in range(_MOST_CASES):
        case = pending.pop()
        if not _is_contradictory(case.zeros, case.naturals):
            if not case.alternatives:
                return False
            rest = System(case.zeros, case.naturals, case.alternatives[1:])
            pending += [rest.joined(each) for each in case.alternatives[0]]
        if not pending:
            return True
    return False


def _is_contradictory(zeros: list[Linear], naturals: list[Linear]) -> bool:
    while len(naturals) <= _MOST_INEQUALITIES:
        while zeros:
            divisor = math.gcd(*(weight for _, weight in zeros[-1].weights))
            if zeros[-1].offset % divisor if divisor else zeros[-1].offset:
                return True
            *zeros, last = zeros
            if divisor:
                zeros, naturals = _substituted(_divided(last, divisor), zeros, naturals)
        tightest: dict[Weights, int] = {}
        for each in naturals:
            if each.weights:
                weights, offset = _divided(each, math.gcd(*(w for _, w in each.weights)))
                tightest[weights] = (
                    min(tightest[weights], offset) if weights in tightest else offset
                )
            elif each.offset < 0:
                return True
        naturals = [Linear(*pair) for pair in tightest.items()]
        for each in (each for each in naturals if each.weights[0][1] > 0):
            opposite = tightest.get(tuple((unknown, -w) for unknown, w in each.weights))
            if opposite is not None and each.offset + opposite <= 0:
                zeros.append(each)  # if they leave no room at all, the next round sees it
        if not naturals:
            break
        naturals = naturals if zeros else _projected(naturals)
    return False


def _divided(linear: Linear, divisor: int) -> Linear:
    """Rounding the offset down loses no integer solution of an inequality."""
    if divisor == 1:
        return linear
    return Linear(tuple((u, w // divisor) for u, w in linear.weights), linear.offset // divisor)


def _substituted(
    zero: Linear, zeros: list[Linear], naturals: list[Linear]
) -> tuple[list[Linear], list[Linear]]:
    """Solve for the unknown of least weight if that is one. Otherwise change the unknown's meaning
    so that the other weights become their remainders by its own, as in Euclid's algorithm."""
    unknown, least = min(zero.weights, key=lambda pair: abs(pair[1]))
    if abs(least) == 1:
        change = zero.times(-least)
    else:
        change = Linear(tuple((u, -(w // least)) for u, w in zero.weights if u != unknown))
        zeros = [*zeros, zero]

    def changed(all: Iterable[Linear]) -> list[Linear]:
        pairs = ((each, dict(each.weights).get(unknown)) for each in all)
        return [each.plus(change, weight) if weight else each for each, weight in pairs]

    return changed(zeros), changed(naturals)


def _projected(naturals: list[Linear]) -> list[Linear]:
    """Without one unknown. Nothing is lost if all its bounds on one side have a weight of one."""
    bounds: dict[int, tuple[list[tuple[Linear, int]], ...]] = {}
    for each in naturals:
        for unknown, weight in each.weights:
            bounds.setdefault(unknown, ([], []))[weight < 0].append((each, abs(weight)))

    def cost(unknown: int) -> tuple[int, int]:
        lower, upper = sides = bounds[unknown]
        coarseness = min(max((weight for _, weight in side), default=1) for side in sides)
        return coarseness, len(lower) * len(upper) - len(lower) - len(upper)

    chosen = min(bounds, key=cost)
    lower, upper = bounds[chosen]
    others = [each for each in naturals if chosen not in dict(each.weights)]
    return others + [
        a.times(b_weight).plus(b, weight) for a, weight in lower for b, b_weight in upper
    ]
