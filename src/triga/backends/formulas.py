"""Integers that a command list works out from its parameters, each time that it is run.

The code that finds a launch's footprints, checks and grids is written for plain ints. Given
formulas in their place, the same code leaves a record of its arithmetic. Each formula also has its
value in the launch at hand, so Python can branch on it; and whenever it does, the way taken becomes
a *guard*. For any parameters that pass the guards, that code would have gone the same way, so its
results hold for them too.

This is sound because a formula never gives up its value unnoticed. Whatever it cannot follow, such
as being hashed or counted up to, *pins* it: the guard is then that it has just this value.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

Number: TypeAlias = "int | Formula"
Terms: TypeAlias = "tuple[tuple[Atom, int], ...]"

LEAST, MOST = -(2**63), 2**63 - 1  # of the words that the executor computes with
_LONGEST_ATOM = 1000  # in letters. Each `%` of a chain doubles the text, so the chain is pinned


class Atom:
    """A parameter, a product, a quotient or a maximum. `text` is Python, of the parameters `p`."""

    def __init__(self, text: str, name: str, left: Number, right: Number, value: int) -> None:
        self.text, self.name, self.left, self.right, self.value = text, name, left, right, value
        self.low, self.high = LEAST, MOST  # by the guards so far


class Guard(NamedTuple):
    formula: Formula
    low: int
    high: int


class Guards:
    """All that has been assumed of some parameters, as an interval for each sum of atoms."""

    def __init__(self, keeps_free: bool = False) -> None:
        """With `keeps_free`, an analysis had better prove less than pin a formula."""
        self.keeps_free = keeps_free
        self._atoms: dict[str, Atom] = {}
        self._intervals: dict[Terms, tuple[int, int]] = {}

    def parameter(self, slot: int, value: int = 0) -> Any:
        return self.atom(f"p[{slot}]", "parameter", slot, 0, value)

    def atom(self, text: str, name: str, left: Number, right: Number, value: int) -> Formula:
        terms = ((self._atoms.setdefault(text, Atom(text, name, left, right, value)), 1),)
        self._intervals.setdefault(terms, (LEAST, MOST))  # later guards take this for granted
        return Formula(terms, 0, value, self)

    def all(self) -> list[Guard]:
        return [Guard(Formula(terms, 0, 0, self), *ends) for terms, ends in self._intervals.items()]

    def function(self, result: object) -> Callable[[Sequence[Any]], Any]:
        return as_function(self.all(), result)

    def require(self, formula: Formula, least: float, most: float) -> None:
        """Assume that a formula lies in an interval, as it does now."""
        low, high = formula.bounds()
        if least <= low and high <= most:
            return
        low, high = int(max(low, least)) - formula.offset, int(min(high, most)) - formula.offset
        factor = math.gcd(*(c for _, c in formula.terms))
        if formula.terms[0][1] < 0:
            factor, low, high = -factor, high, low
        terms = tuple((atom, c // factor) for atom, c in formula.terms)
        if len(terms) > 1 and not _fits_words(terms, 0):
            int(formula)
            return
        known = self._intervals.get(terms, (LEAST, MOST))
        self._intervals[terms] = max(known[0], -(-low // factor)), min(known[1], high // factor)
        if len(terms) == 1:
            terms[0][0].low, terms[0][0].high = self._intervals[terms]


def as_function(guards: Sequence[Guard], result: object) -> Callable[[Sequence[Any]], Any]:
    """Of the parameters: tuples of numbers, worked out; or None if a guard does not hold."""
    tests = [f"{low} <= {formula!r} <= {high}" for formula, low, high in guards]
    return eval(f"lambda p: {result!r} if {' and '.join(tests) or True} else None")  # type: ignore[no-any-return]


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    """For the type checker, which takes a bare lambda to be untyped."""
    return function


class Formula:
    """An offset plus weighted atoms. It is exact, as Python's ints are."""

    __slots__ = ("guards", "offset", "terms", "value")

    def __init__(self, terms: Terms, offset: int, value: int, guards: Guards) -> None:
        self.terms, self.offset, self.value, self.guards = terms, offset, value, guards

    def __repr__(self) -> str:
        return f"({' + '.join(f'{c} * {atom.text}' for atom, c in self.terms)} + {self.offset})"

    def __index__(self) -> int:
        for atom, _ in self.terms:
            self.guards.require(Formula(((atom, 1),), -atom.value, 0, self.guards), 0, 0)
        return self.value

    def bounds(self) -> tuple[int, int]:
        """By the guards so far."""
        low = high = self.offset
        for atom, c in self.terms:
            low += c * (atom.low if c > 0 else atom.high)
            high += c * (atom.high if c > 0 else atom.low)
        return low, high

    def positive_part(self) -> Any:
        """`max(self, 0)`, with no guard."""
        (low, high), text = self.bounds(), f"max({self!r}, 0)"
        if low >= 0 or high <= 0:
            return self if low >= 0 else 0
        if not _fits_words(self.terms, self.offset) or len(text) > _LONGEST_ATOM:
            return max(self, 0)
        part = self.guards.atom(text, "max", self, 0, max(self.value, 0))
        ((atom, _),) = part.terms
        atom.low = max(atom.low, 0)
        return part

    def _plus(self, other: Number, mine: int, theirs: int) -> Any:
        weights = {atom: mine * c for atom, c in self.terms}
        for atom, c in other.terms if isinstance(other, Formula) else ():
            weights[atom] = weights.get(atom, 0) + theirs * c
        value = mine * self.value + theirs * value_of(other)
        free = [(atom, c) for atom, c in weights.items() if c and atom.low < atom.high]
        terms = tuple(sorted(free, key=lambda term: term[0].text))
        offset = value - sum(c * atom.value for atom, c in terms)
        return Formula(terms, offset, value, self.guards) if terms else value

    def _atom(self, name: str, left: Number, right: Number) -> Any:
        value = getattr(operator, name)(value_of(left), value_of(right))
        left, right = in_words(left), in_words(right)
        text = f"({left!r} {'*' if name == 'mul' else '//'} {right!r})"
        fits = all(LEAST <= value_of(each) <= MOST for each in (left, right, value))
        if not fits or len(text) > _LONGEST_ATOM:
            return getattr(operator, name)(int(left), int(right))
        return self.guards.atom(text, name, left, right, value)

    def __mul__(self, other: Number) -> Any:
        if isinstance(other, Formula):
            return self._atom("mul", *sorted((self, other), key=repr))
        return self._plus(0, other, 0)

    def __floordiv__(self, other: Number) -> Any:
        if isinstance(other, Formula) or any(c % other for _, c in self.terms):
            return self._atom("floordiv", self, other) if other else self.value // 0
        terms = tuple((atom, c // other) for atom, c in self.terms)
        return Formula(terms, self.offset // other, self.value // other, self.guards)

    def __rfloordiv__(self, other: int) -> Any:
        return self._atom("floordiv", other, self) if self else other // 0

    def __abs__(self) -> Any:
        if self.keeps_free and self.value < 0:  # so that one list serves strides of any signs
            return 2 * self.positive_part() - self
        return -self if self < 0 else self

    def __bool__(self) -> bool:
        if self.keeps_free and self.value < 0:
            return _is_negative(-abs(self))
        return _is_negative(self) or _is_negative(-self)

    def __eq__(self, other: object) -> bool:
        return not self - other if isinstance(other, int | Formula) else NotImplemented

    def __and__(self, mask: Number) -> Any:
        if isinstance(mask, int) and mask >= 0 and not mask & mask + 1:
            return self % (mask + 1)
        if isinstance(mask, int) and mask < 0 and not ~mask & -mask:
            return self // -mask * -mask
        return int(self) & mask

    @property
    def keeps_free(self) -> bool:
        return self.guards.keeps_free

    def bit_length(self) -> int:
        length = self.value.bit_length()
        if isinstance(size := abs(self), Formula):
            self.guards.require(size, 1 << length >> 1, (1 << length) - 1)
        return length

    __add__ = __radd__ = _method(lambda a, b: a._plus(b, 1, 1))
    __sub__ = _method(lambda a, b: a._plus(b, 1, -1))
    __rsub__ = _method(lambda a, b: a._plus(b, -1, 1))
    __rmul__, __rand__ = __mul__, __and__
    __neg__ = _method(lambda a: a * -1)
    __mod__ = _method(lambda a, b: a - a // b * b)
    __rmod__ = _method(lambda a, b: b - b // a * a)
    __lshift__ = _method(lambda a, count: a * 2 ** int(count))
    __rshift__ = _method(lambda a, count: a // 2 ** int(count))
    __lt__ = _method(lambda a, b: _is_negative(a - b))
    __gt__ = _method(lambda a, b: _is_negative(b - a))
    __le__ = _method(lambda a, b: not a > b)
    __ge__ = _method(lambda a, b: not a < b)

    # These pin it.
    __hash__ = _method(lambda a: hash(int(a)))
    __str__ = _method(lambda a: str(int(a)))
    __rlshift__ = _method(lambda a, b: b << int(a))
    __rrshift__ = _method(lambda a, b: b >> int(a))
    __or__ = __ror__ = _method(lambda a, b: int(a) | b)
    __xor__ = __rxor__ = _method(lambda a, b: int(a) ^ b)
    bit_count = _method(lambda a: int(a).bit_count())


def value_of(number: Number) -> int:
    return number.value if isinstance(number, Formula) else number


def hold(number: Number) -> None:
    """Require a number to stay what it is, though its terms may change."""
    bool(number - value_of(number))


def in_words(number: Number) -> Number:
    """The same number, pinned if the executor could not work it out for the launch at hand."""
    if isinstance(number, Formula) and not _fits_words(number.terms, number.offset):
        return int(number)
    return number


def _fits_words(terms: Terms, offset: int) -> bool:
    return abs(offset) + sum(abs(c) * (abs(atom.value) or 1) for atom, c in terms) <= MOST


def _is_negative(number: Number) -> bool:
    if isinstance(number, Formula):
        number.guards.require(number, *((-math.inf, -1) if number.value < 0 else (0, math.inf)))
    return value_of(number) < 0
