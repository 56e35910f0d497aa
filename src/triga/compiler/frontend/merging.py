"""Where paths meet: one value that can stand for what each path brings.

A *pattern* is an ordinary value in which fresh IR variables, the *slots*, replace the parts that
differ between paths. `join` widens a pattern to cover another value, `conform` converts what one
path brings to the pattern's slots, and `instantiate` puts the results of the branch or loop in
their place. `number_patterns`, `array_patterns` and `choices` deal with each kind of value.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from triga.compiler.frontend.alternatives import alternatives_of
from triga.compiler.frontend.array_patterns import ArrayPatterns, Meeting
from triga.compiler.frontend.choices import ChoicePatterns
from triga.compiler.frontend.context import (
    Context,
)
from triga.compiler.frontend.number_patterns import NumberPatterns
from triga.compiler.frontend.values import (
    DEAD,
    UNSET,
    Case,
    Choice,
    Maybe,
    OrNone,
    Scalar,
    StandIn,
    Unusable,
    View,
    are_same_constant,
    describe,
    is_number,
    items_of,
    leaves,
    map_items,
    together,
)
from triga.compiler.frontend.views import positions_of, with_positions
from triga.compiler.ir import nodes as ir

# The name under which the value of a conditional expression is merged.
EXPRESSION = "<value>"


class Merge:
    """If it `repeats`, it is the top of a loop, and patterns start as what the loop is given."""

    def __init__(
        self,
        context: Context,
        repeats: bool = False,
        parallel: bool = False,
        is_peeled: bool = False,
    ) -> None:
        self.context, self.repeats = context, repeats
        self._slots: set[ir.Value] = set()
        self._name = ""
        self._numbers = NumberPatterns(context, self._slot, self._slots, repeats, parallel)
        self._choices = ChoicePatterns(context, self._slot, self._slots, repeats)
        meeting = Meeting(repeats, parallel, is_peeled, self._slots, self._slot, self._unusable)
        self._arrays = ArrayPatterns(context, meeting, self._choices)
        self._before = context.frame.variables
        readable = context.readable() if context.choices else ()
        self._older = [part for part in readable if isinstance(part, Choice)]

    def join(self, patterns: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
        """Patterns that also cover these values. One that already did is the same object."""
        joined = {}
        for self._name, pattern in patterns.items():
            joined[self._name] = self._join(*_alike_in_none(pattern, values[self._name]))
        return joined

    def relate(
        self, patterns: Mapping[str, Any], *paths: tuple[Mapping[str, Any], Sequence[Case]]
    ) -> bool:
        """Note how the choices among the patterns go together, and say whether that is news.

        Each path gives its values and the cases in which it is taken. Older choices that can still
        be read stay in the cases, and so do conditions of those cases.
        """
        if not any(map(self._choices.is_own, _parts(tuple(patterns.values())))):
            return False
        replaced = [old for name, old in self._before.items() if patterns.get(name, old) is not old]
        kept = _keys(self._older) - _keys(leaves(replaced))
        kept |= {key for _, cases in paths for c in cases for key in c if isinstance(key, ir.Value)}
        found: list[Case] = []
        for values, cases in paths:
            pairs = (pair for name in patterns for pair in _paired(patterns[name], values[name]))
            brought = [pair for pair in pairs if self._choices.is_own(pair[0])]
            possible = together(self.context.cases, cases)
            for older in self._older:  # an unrelated one would only multiply the cases
                if not {*chain(*possible)}.isdisjoint(chain(*older.cases)):
                    possible = together(possible, older.cases)
            found += self._choices.cases_of(brought, possible, kept)
        return self._choices.relate(found)

    def widen(self, name: str, value: Any) -> Any:
        """A pattern with a slot in place of a number."""
        self._name = name
        # A large literal, such as a sentinel, has a say in the type that it meets.
        is_large = isinstance(value, int) and not 0 <= value <= 127
        return self._numbers.widen(value) if is_number(value) and not is_large else value

    def _join(self, a: Any, b: Any) -> Any:
        if a is b or (b is DEAD and self.repeats):
            return a
        if a is DEAD or b is DEAD:
            return self._alone(b if a is DEAD else a)
        if isinstance(a, Unusable) or isinstance(b, Unusable):
            return a if isinstance(a, Unusable) else b
        if any(side is UNSET or isinstance(side, Maybe) for side in (a, b)):
            (a_set, a_value), (b_set, b_value) = _as_maybe(a), _as_maybe(b)
            is_set, value = self._join(a_set, b_set), self._join(a_value, b_value)
            return a if is_set is a_set and value is a_value else Maybe(is_set, value)
        if not isinstance(a, StandIn) and are_same_constant(a, b):
            return a
        if is_number(a) and is_number(b):
            same = isinstance(a, Scalar) and isinstance(b, Scalar) and vars(a) == vars(b)
            return a if same else self._numbers.join(a, b)
        are_arrays = isinstance(a, View | Choice) and isinstance(b, View | Choice)
        if are_arrays and (pattern := self._arrays.join(a, b)):
            return pattern
        mine, theirs = items_of(a), items_of(b)
        if mine is not None and theirs is not None and len(mine) == len(theirs):
            if type(a) is type(b):
                others = iter(theirs)
                return map_items(a, lambda item: self._join(item, next(others)))
            if isinstance(a, tuple) and isinstance(b, tuple):
                return self._join(a if type(a) is tuple else tuple(a), tuple(b))
        different = "another" if describe(a) == describe(b) else describe(b)
        return self._unusable(f"{describe(a)} on one path and {different} on another")

    def _unusable(self, what: str, advice: str = "Give it one type on all paths.") -> Unusable:
        subject = f"`{self._name}`" if self._name.isidentifier() else "This value"
        return Unusable(f"{subject} is {what}.", advice)

    def _alone(self, value: Any) -> Any:
        """A pattern for a value that only one path brings, and that may be born on that path.

        Its slots and copies are always new. The value may itself be the slot of a variable that
        the loop carries, and that variable goes on changing.
        """
        if isinstance(value, Scalar):
            return self._numbers.anew(value)
        if isinstance(value, Maybe):
            is_set, inner = self._alone(value.is_set), self._alone(value.value)
            return (
                value if is_set is value.is_set and inner is value.value else Maybe(is_set, inner)
            )
        if isinstance(value, View | Choice) and (pattern := self._arrays.alone(value)):
            return pattern
        if isinstance(value, StandIn | slice) and not isinstance(value, Unusable):
            return self._unusable(f"{describe(value)} that only one path makes", "Make it earlier.")
        return map_items(value, self._alone)

    def _slot(self, type: Any) -> ir.Variable:
        slot = ir.Variable(type, self._name)
        self._slots.add(slot)
        return slot

    def slots(self, patterns: Mapping[str, Any]) -> list[ir.Variable]:
        found = (slot for pattern in patterns.values() for slot in _ir_values(pattern))
        return [s for s in dict.fromkeys(found) if isinstance(s, ir.Variable) and s in self._slots]

    def declare_copies(self, patterns: Mapping[str, Any]) -> None:
        for part in _parts(tuple(patterns.values())):
            if self._arrays.is_copy(part) and part.buffer.space == "private":
                self.context.build.declare(part.buffer)

    def conform(
        self, patterns: Mapping[str, Any], values: Mapping[str, Any]
    ) -> list[ir.Value | None]:
        """Emit what brings one path's values to the patterns, and give the slots' values."""
        filled: dict[ir.Value, ir.Value] = {}
        copies: list[tuple[View, View | Choice]] = []
        for pattern, value in (pair for n in patterns for pair in _paired(patterns[n], values[n])):
            if isinstance(pattern, Scalar) and pattern.value in self._slots:
                filled.update(self._numbers.conform(pattern, value))
            elif self._arrays.is_copy(pattern) and value is not pattern:
                copies.append((pattern, value))
            elif isinstance(pattern, View):
                filled.update(zip(positions_of(pattern), positions_of(value), strict=True))
            elif self._choices.is_own(pattern):
                filled.update(self._choices.conform(pattern, value))
        filled |= self._arrays.fill_copies(copies)
        return [filled.get(slot) for slot in self.slots(patterns)]

    def instantiate(
        self, patterns: Mapping[str, Any], results: Sequence[ir.Value]
    ) -> dict[str, Any]:
        mapping: dict[ir.Value, ir.Value] = dict(zip(self.slots(patterns), results, strict=True))

        def fill(pattern: Any) -> Any:
            if isinstance(pattern, Scalar) and pattern.value in mapping:
                return self._numbers.fill(pattern, mapping)
            if isinstance(pattern, View) and any(p in mapping for p in positions_of(pattern)):
                return with_positions(pattern, [mapping.get(p, p) for p in positions_of(pattern)])
            if self._choices.is_own(pattern):
                return self._choices.fill(pattern, mapping)
            if isinstance(pattern, Maybe):
                is_set, value = fill(pattern.is_set), fill(pattern.value)
                if is_set is pattern.is_set and value is pattern.value:
                    return pattern
                return value if is_set is True else Maybe(is_set, value)
            return map_items(pattern, fill)

        return {name: fill(pattern) for name, pattern in patterns.items()}


def _as_maybe(value: Any) -> tuple[Any, Any]:
    if isinstance(value, Maybe):
        return value.is_set, value.value
    return (False, DEAD) if value is UNSET else (True, value)


def _alike_in_none(*pair: Any) -> tuple[Any, ...]:
    """Both as `OrNone`, if one may be None and the other a tuple."""
    if any(isinstance(side, Maybe) or side is UNSET for side in pair):
        (a_set, a), (b_set, b) = map(_as_maybe, pair)
        x, y = _alike_in_none(a, b)
        return pair[0] if x is a else Maybe(a_set, x), pair[1] if y is b else Maybe(b_set, y)
    given = [side for side in pair if side is not None]
    may_be_none = len(given) == 1 or any(isinstance(side, OrNone) for side in given)
    if may_be_none and all(isinstance(side, tuple | OrNone) for side in given):
        return tuple(map(OrNone.of, pair))
    return pair


def _paired(pattern: Any, value: Any) -> Iterator[tuple[Any, Any]]:
    """Each part of a pattern with what a path brings for it, unless that is never read."""
    if value is DEAD:
        return
    if isinstance(pattern, OrNone):
        value = OrNone.of(value)
    if isinstance(pattern, Maybe):
        pairs = zip(_as_maybe(pattern), _as_maybe(value), strict=True)
    elif (parts := items_of(pattern)) is not None:
        pairs = zip(parts, items_of(value) or (), strict=True)
    else:
        yield pattern, value
        return
    for pair in pairs:
        yield from _paired(*pair)


def _keys(parts: Iterable[Any]) -> set[Hashable]:
    return {part.key for part in parts if isinstance(part, Choice)}


def _parts(value: Any) -> list[Any]:
    inner = _as_maybe(value) if isinstance(value, Maybe) else items_of(value)
    return [value] if inner is None else [part for item in inner for part in _parts(item)]


def _ir_values(pattern: Any) -> list[ir.Value]:
    found = []
    for part in _parts(pattern):
        found += [part.value] if isinstance(part, Scalar) else []
        for each in alternatives_of(part):
            found += [each.taken, *_ir_values(each.number)]
        found += positions_of(part) if isinstance(part, View) else []
        if isinstance(part, Choice):
            found += [part.selector, *_ir_values(tuple(part.options.values()))]
    return found
