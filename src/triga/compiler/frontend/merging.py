"""Where paths meet: one value that can stand for what each path brings.

A *pattern* is an ordinary value in which fresh IR variables, the *slots*, replace the parts that
differ between paths. `join` widens a pattern to cover another value, `conform` converts what one
path brings to the pattern's slots, and `instantiate` puts the results of the branch or loop in
their place. Arrays that differ are copied into a buffer of the pattern's own. But in serial code,
large ones that were all there before the paths parted become a choice.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from triga.compiler.frontend import conversions, storage, tabulation, views
from triga.compiler.frontend.alternatives import alternatives_of
from triga.compiler.frontend.choices import ChoicePatterns
from triga.compiler.frontend.context import (
    LONGEST_FIXED_AXIS,
    Context,
    NotConstantError,
    SharedArrayError,
)
from triga.compiler.frontend.number_patterns import NumberPatterns
from triga.compiler.frontend.values import (
    DEAD,
    UNSET,
    Case,
    Choice,
    Maybe,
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
from triga.compiler.ir.types import I64, Type, is_integer
from triga.errors import CompileError

# The name under which the value of a conditional expression is merged.
EXPRESSION = "<value>"


class Merge:
    """If it `repeats`, it is the top of a loop, and patterns start as what the loop is given."""

    def __init__(self, context: Context, repeats: bool = False, parallel: bool = False) -> None:
        self.context, self.repeats, self._is_parallel = context, repeats, parallel
        self.is_peeled = False  # so that the loop's first turn is behind it
        self.first_birth = len(context.births)
        self._slots: set[ir.Value] = set()
        self._copies: set[ir.Buffer] = set()
        self._name = ""
        self._numbers = NumberPatterns(context, self._slot, self._slots, repeats, parallel)
        self._choices = ChoicePatterns(context, self._slot, self._slots, repeats)
        self._before = context.frame.variables
        readable = context.readable() if context.choices else ()
        self._older = [part for part in readable if isinstance(part, Choice)]

    def join(self, patterns: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
        """Patterns that also cover these values. One that already did is the same object."""
        joined = {}
        for self._name, pattern in patterns.items():
            joined[self._name] = self._join(pattern, values[self._name])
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
        if isinstance(a, View) and isinstance(b, View):
            return self._join_views(a, b)
        if self._can_choose(a, b):
            return self._choices.join(a, b)
        if self.context.is_serial and isinstance(a, View | Choice) and isinstance(b, View | Choice):
            return self._large_copy(a, b)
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
        if isinstance(value, View):
            # A temporary outlasts its branch, but the next turn of a loop would overwrite it.
            lasts = (
                value.buffer.space == "temporary" and self.context.is_serial and not self.repeats
            )
            if self.context.births.get(value.buffer, -1) >= self.first_birth and not lasts:
                return self._copy(value, value, anew=True)
            positions = (
                p if isinstance(p, ir.Constant | ir.Input) else self._slot(p.type)
                for p in positions_of(value)
            )
            return with_positions(value, list(positions))
        if self._can_choose(value):
            return self._choices.join(value)
        if isinstance(value, Choice) and self.context.is_serial:
            return self._large_copy(value, value)
        if isinstance(value, StandIn | slice) and not isinstance(value, Unusable):
            return self._unusable(f"{describe(value)} that only one path makes", "Make it earlier.")
        return map_items(value, self._alone)

    def _slot(self, type: Any) -> ir.Variable:
        slot = ir.Variable(type, self._name)
        self._slots.add(slot)
        return slot

    def _join_views(self, a: View, b: View) -> Any:
        if a.form == b.form and a.buffer not in self._copies:
            return self._join_positions(a, b)
        context, spaces = self.context, {a.buffer.space, b.buffer.space}
        if not (self._can_choose(a, b) and spaces & {"argument", "temporary"}):
            return self._copy(a, b)
        fixed, may_copy = dict(context.fixed_extents), "temporary" not in spaces
        if (
            may_copy
            and context.copies_arguments
            and isinstance(copy := self._small_copy(a, b), View)
        ):
            context.has_copied_arguments = True
            return copy
        context.fixed_extents = fixed  # as no copy relies on the lengths after all
        return self._choices.join(a, b)

    def _can_choose(self, *values: Any) -> bool:
        """Whether these are arrays that will still exist where the paths meet."""
        if not (self.context.is_serial and all(isinstance(v, View | Choice) for v in values)):
            return False
        buffers = (leaf.buffer for leaf in leaves(values) if isinstance(leaf, View))
        may_be_new = not (self.repeats or self.context.copies_arguments)
        return all(
            self.context.births.get(buffer, -1) < self.first_birth
            or (may_be_new and buffer.space == "temporary" and buffer not in self._copies)
            for buffer in buffers
        )

    def _join_positions(self, a: View, b: View) -> View:
        def position(mine: ir.Value, theirs: ir.Value) -> ir.Value:
            return mine if mine in self._slots or mine is theirs else self._slot(mine.type)

        return with_positions(a, list(map(position, positions_of(a), positions_of(b))))

    def _copy(self, a: View, b: View, anew: bool = False) -> Any:
        context = self.context
        if context.is_serial:
            shapes = {
                storage.private_shape(context, storage.settled(context, v.shape)) for v in (a, b)
            }
            if None in shapes or len(shapes) > 1:
                return self._large_copy(a, b, anew)
        # An iteration may hand on an array that it has made, but never to another iteration.
        is_made = "temporary" in (a.buffer.space, b.buffer.space)
        if is_made and self._is_parallel and storage.private_shape(context, b.shape) is None:
            return self._unusable(
                "a new array in each iteration of a parallel loop",
                "Add to it in place, as in `total += row`.",
            )
        if is_made and not (context.is_serial or self._is_parallel):
            return self._large_copy(a, b, anew)
        return self._small_copy(a, b, anew)

    def _large_copy(self, a: View | Choice, b: View | Choice, anew: bool = False) -> Any:
        arrays = [leaf for leaf in leaves((a, b)) if isinstance(leaf, View)]
        if len(ndims := sorted({array.ndim for array in arrays})) > 1:
            return self._unusable(
                f"an array of {ndims[0]} axes on one path and {ndims[1]} on another"
            )
        if isinstance(type := self._common_type(arrays), Unusable):
            return type
        if self._is_large_copy(a) and arrays[0].dtype == type and not anew:
            return a
        copy = storage.new_temporary(
            self.context, tuple(self._slot(I64) for _ in arrays[0].axes), type
        )
        self._copies.add(copy.buffer)
        return copy

    def _is_large_copy(self, pattern: Any) -> bool:
        is_copy = isinstance(pattern, View) and pattern.buffer in self._copies
        return is_copy and pattern.buffer.space == "temporary"

    def _common_type(self, arrays: Sequence[View]) -> Type | Unusable:
        types = [array.dtype for array in arrays]
        if all(map(is_integer, types)) and not is_integer(np.result_type(*types)):
            return self._unusable(
                f"an array of {types[0]} on one path and of {types[-1]} on another"
            )
        return np.result_type(*types)

    def _small_copy(self, a: View, b: View, anew: bool = False) -> Any:
        try:
            shapes = [views.static_shape(self.context, view) for view in (a, b)]
        except (CompileError, NotConstantError):
            shapes = []
        shared = {a.buffer.space, b.buffer.space} & {"argument", "local"}
        if not shapes or (shared and np.prod(shapes[0]) > LONGEST_FIXED_AXIS):
            return self._unusable(
                "a different array on different paths",
                "Choose between elements instead, or make the two the rows of one array.",
            )
        if shapes[0] != shapes[1]:
            return self._unusable(f"of shape {shapes[0]} on one path and {shapes[1]} on another")
        if isinstance(type := self._common_type([a, b]), Unusable):
            return type
        if a.buffer in self._copies and a.dtype == type and not anew:
            return a
        copy = storage.new_private(self.context, shapes[0], type)
        self._copies.add(copy.buffer)
        return copy

    def slots(self, patterns: Mapping[str, Any]) -> list[ir.Variable]:
        found = (slot for pattern in patterns.values() for slot in _ir_values(pattern))
        return [s for s in dict.fromkeys(found) if isinstance(s, ir.Variable) and s in self._slots]

    def declare_copies(self, patterns: Mapping[str, Any]) -> None:
        for part in _parts(tuple(patterns.values())):
            if isinstance(part, View) and part.buffer in self._copies and part.buffer.size:
                self.context.build.declare(part.buffer)

    def conform(
        self, patterns: Mapping[str, Any], values: Mapping[str, Any]
    ) -> list[ir.Value | None]:
        """Emit what brings one path's values to the patterns, and give the slots' values."""
        filled: dict[ir.Value, ir.Value] = {}
        copies: list[tuple[View, View]] = []
        large: list[tuple[View, View | Choice]] = []
        for pattern, value in (pair for n in patterns for pair in _paired(patterns[n], values[n])):
            if isinstance(pattern, Scalar) and pattern.value in self._slots:
                filled.update(self._numbers.conform(pattern, value))
            elif self._is_large_copy(pattern) and value is not pattern:
                large.append((pattern, value))
            elif (
                isinstance(pattern, View)
                and pattern.buffer in self._copies
                and value is not pattern
            ):
                copies.append((pattern, value))
            elif isinstance(pattern, View):
                filled.update(zip(positions_of(pattern), positions_of(value), strict=True))
            elif self._choices.is_own(pattern):
                filled.update(self._choices.conform(pattern, value))
        # Two arrays may be swapped, so all are read before any is written.
        contents = [storage.read(self.context, source) for _, source in copies]
        filled |= self._fill_large_copies(large)
        for (copy, source), items in zip(copies, contents, strict=True):
            self._mark_twins(source, copy)
            for position, item in enumerate(items.flat):
                value = conversions.operand(self.context, item, copy.dtype)
                self.context.build.store(copy.buffer, [ir.constant(position)], value)
        return [filled.get(slot) for slot in self.slots(patterns)]

    def _fill_large_copies(
        self, pairs: Sequence[tuple[View, View | Choice]]
    ) -> dict[ir.Value, ir.Value]:
        """Gives their lengths. Sources that are about to be overwritten are set aside and copied
        first, in which case a later pass can often do without setting them aside."""
        context, early, late = self.context, [], []
        for copy, source in pairs:
            self._mark_twins(source, copy)
            if any(isinstance(v, View) and v.buffer in self._copies for v in leaves(source)):
                early.append((copy, tabulation.copy_of_any(context, source)))
            else:
                late.append((copy, source))
        filled: dict[ir.Value, ir.Value] = {}
        for copy, source in (*early, *late):
            lengths = tabulation.copy_into(context, copy.buffer, source)
            filled.update(zip(copy.shape, lengths, strict=True))
        return filled

    def _mark_twins(self, source: View | Choice, copy: View) -> None:
        for buffer in {leaf.buffer for leaf in leaves(source) if isinstance(leaf, View)}:
            shared = buffer.space not in storage.OWN_SPACES or self.context.references(buffer) > 1
            if shared and buffer.space in ("argument", "temporary") and self.context.is_serial:
                self.context.has_copied_arguments = True
                if self.repeats and not (self.context.copies_arguments or self.is_peeled):
                    raise SharedArrayError
            storage.mark_twins(self.context, buffer, copy.buffer, shared)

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


def _paired(pattern: Any, value: Any) -> Iterator[tuple[Any, Any]]:
    """Each part of a pattern with what a path brings for it, unless that is never read."""
    if value is DEAD:
        return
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
