"""The patterns of single numbers, where paths meet. See `merging` and `alternatives`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from triga.compiler.frontend import conversions
from triga.compiler.frontend.alternatives import (
    alternatives_of,
    is_held,
    is_large_literal,
    is_modest_literal,
    meeting_kind,
    own_number,
    paths,
    plain,
    stands_for,
    with_alternatives,
    without_large_literals,
)
from triga.compiler.frontend.context import Context
from triga.compiler.frontend.values import (
    Alternative,
    Kind,
    Scalar,
    are_same_constant,
    kind_of,
    number,
)
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.types import BOOL, F32, Type, holds

_MOST_CONSTANTS = 4  # alternatives of one type that are told apart at compile time


class NumberPatterns:
    """In a `parallel` loop they have no alternatives, as a reduction carries just one value."""

    def __init__(
        self,
        context: Context,
        new_slot: Callable[[Type], ir.Variable],
        slots: set[ir.Value],
        repeats: bool,
        parallel: bool,
    ) -> None:
        self._context, self._new_slot, self._slots = context, new_slot, slots
        self._repeats, self._parallel = repeats, parallel
        self._guessed: dict[ir.Value, Any] = {}  # what each slot of `widen` took the place of

    def widen(self, value: Any) -> Any:
        """A pattern with a slot in place of a number that a loop is expected to change."""
        if alternatives_of(value):
            return value
        pattern = Scalar(self._new_slot(kind_of(value).type), kind_of(value).weak)
        self._guessed[pattern.value] = value
        return pattern

    def anew(self, value: Scalar) -> Scalar:
        """A pattern of new slots alone."""
        alternatives = [self._new_alternative(each) for each in value.alternatives]
        slot = self._new_slot(value.value.type)
        return Scalar(slot, value.weak, tuple(alternatives), value.is_literal and not self._repeats)

    def join(self, a: Any, b: Any) -> Scalar:
        kind = meeting_kind(a, b)
        b = without_large_literals(b) if self._repeats else b
        if self._repeats and kind != kind_of(a):
            a, b = self._before_any_change(a, b)
        kind = self._reduction_kind(a, b) if self._parallel else kind
        alternatives = () if self._parallel else self._alternatives(kind, a, b)
        may_be_literal = kind.weak and not self._repeats
        is_literal = may_be_literal and all(is_modest_literal(side, F32) for side in (a, b))
        if isinstance(a, Scalar) and a.value in self._slots and kind_of(a) == kind:
            return a if a.alternatives == alternatives else Scalar(a.value, kind.weak, alternatives)
        return Scalar(self._new_slot(kind.type), kind.weak, alternatives, is_literal)

    def _before_any_change(self, a: Any, b: Any) -> tuple[Any, Any]:
        """In `total = 0.0; total += a[i]`, `total` is Python's own only until it first changes.
        It is then still the literal that it began as, and not any float."""
        ours = [each for each in alternatives_of(b) if each.kind == kind_of(a)]
        if not all(each.number is None or _is_same(each.number, a) for each in ours):
            return a, b
        start = self._guessed.get(a.value, a) if isinstance(a, Scalar) else a
        unchanged = [each for each in ours if each.number is not None]
        if unchanged:
            others = [each for each in b.alternatives if each not in unchanged]
            b = with_alternatives(b.value, b.weak, others)
        return start, b

    def _reduction_kind(self, a: Any, b: Any) -> Kind:
        """Wide enough for every path that does not convert the running value."""
        type, weak = conversions.common_kind(a, b)
        for each in alternatives_of(b):
            if each.number is not None and (each.kind == kind_of(a) or not is_held(each, type)):
                wider = np.result_type(type, each.kind.type)
                type = type if wider.kind == "f" and type.kind == "u" else wider
        return Kind(type, weak)

    def _alternatives(self, kind: Kind, a: Any, b: Any) -> tuple[Alternative, ...]:
        found = []
        brought = [_brought(kind, a), _brought(kind, b)]
        for own in dict.fromkeys(each.kind for side in brought for each in side):
            mine, theirs = ([each for each in side if each.kind == own] for side in brought)
            extra = [new for new in theirs if not any(self._covers(old, new, kind) for old in mine)]
            is_full = self._repeats or len(mine + extra) > _MOST_CONSTANTS
            extra = [new for new in extra if not (is_full and is_large_literal(new, kind.type))]
            every = mine + extra
            # A loop that makes a new constant at each turn would otherwise never settle.
            most = len(mine) if self._repeats and mine else _MOST_CONSTANTS
            if len(every) > 1 and not (len(every) <= most and all(map(_is_constant, every))):
                is_exact = all(is_held(each, kind.type) for each in every)
                some = None if is_exact else Scalar(ir.Variable(own.type), own.weak)
                found.append(self._new_alternative(Alternative(own, ir.TRUE, some)))
            else:
                found += [self._kept(each) for each in mine] + [*map(self._new_alternative, extra)]
        return tuple(found)

    def _covers(self, pattern: Alternative, other: Alternative, kind: Kind) -> bool:
        if pattern.number is None:
            return is_held(other, kind.type)
        return self._has_slot(pattern) or _is_same(pattern.number, other.number)

    def _has_slot(self, pattern: Alternative) -> bool:
        return isinstance(pattern.number, Scalar) and pattern.number.value in self._slots

    def _kept(self, mine: Alternative) -> Alternative:
        """What a loop was given can be seen from inside it, unlike what a branch has made."""
        if not self._repeats:
            return self._new_alternative(mine)
        return mine if mine.taken in self._slots else mine._replace(taken=self._new_slot(BOOL))

    def _new_alternative(self, like: Alternative) -> Alternative:
        given = like.number
        if isinstance(given, Scalar):
            given = Scalar(self._new_slot(like.kind.type), like.kind.weak)
        return Alternative(like.kind, self._new_slot(BOOL), given)

    def conform(self, pattern: Scalar, value: Any) -> dict[ir.Value, ir.Value]:
        """What one path's number puts into the slots of its pattern."""
        context, build, type = self._context, self._context.build, pattern.value.type
        is_remembered = any(each.kind == kind_of(value) for each in pattern.alternatives)
        may_wrap = not self._parallel and (is_remembered or bool(alternatives_of(value)))
        convert = conversions.wrapped if may_wrap else conversions.stored
        filled = {pattern.value: convert(context, value, type)}
        for wanted in pattern.alternatives:
            taken: ir.Value = ir.FALSE
            so_far = None
            takes_any = wanted.number is None or self._has_slot(wanted)
            for each in paths(build, value):
                if each.kind != wanted.kind or not (
                    takes_any or _is_same(wanted.number, each.number)
                ):
                    continue
                taken = build.op("or", taken, each.taken)
                if self._has_slot(wanted):
                    own = self._in_own_type(value, each)
                    so_far = build.op("select", each.taken, own, so_far or own)
                    filled[wanted.number.value] = so_far
            filled[wanted.taken] = taken
        return filled

    def _in_own_type(self, value: Any, each: Alternative) -> ir.Value:
        context, type = self._context, each.kind.type
        own = own_number(context.build, value, each)
        convert = functools.partial(conversions.operand, context, own, type)
        if isinstance(own, Scalar) or is_held(each, type):
            return convert()
        return conversions.on_path(context, each.taken, convert, lambda: ir.constant(0, type), type)

    def fill(self, pattern: Scalar, results: Mapping[ir.Value, ir.Value]) -> Any:
        def filled(each: Alternative) -> Alternative:
            given = each.number
            if isinstance(given, Scalar) and given.value in results:
                given = number(results[given.value], given.weak)
            return Alternative(each.kind, results[each.taken], given)

        value = results[pattern.value]
        if pattern.is_literal and not pattern.alternatives and not isinstance(value, ir.Constant):
            return Scalar(value, pattern.weak, is_literal=True)
        return with_alternatives(value, pattern.weak, map(filled, pattern.alternatives))


def unless_changed(context: Context, start: Any, total: Scalar) -> Any:
    """The result of a reduction. If it equals what it began as, it is taken to be that still."""
    build, kind = context.build, kind_of(total)
    brought = [each._replace(number=own_number(build, start, each)) for each in paths(build, start)]
    if not (brought := [each for each in brought if not stands_for(kind, each.number)]):
        return total
    is_same = build.op("eq", total.value, conversions.wrapped(context, start, kind.type))
    alternatives = (each._replace(taken=build.op("and", is_same, each.taken)) for each in brought)
    return with_alternatives(total.value, kind.weak, alternatives)


def _brought(kind: Kind, value: Any) -> list[Alternative]:
    """The alternatives that a number needs once it has this type."""
    own, found = kind_of(value), []
    itself = [] if stands_for(kind, plain(value)) else [Alternative(own, ir.TRUE, plain(value))]
    for each in (*alternatives_of(value), *itself):
        if each.number is None and not holds(kind.type, own.type):
            each = each._replace(number=Scalar(ir.Variable(each.kind.type), each.kind.weak))
        if each.number is not None and stands_for(kind, each.number):
            continue
        is_exact = isinstance(each.number, Scalar) and is_held(each, kind.type)
        found.append(each._replace(number=None) if is_exact else each)
    return found


def _is_constant(alternative: Alternative) -> bool:
    return not (alternative.number is None or isinstance(alternative.number, Scalar))


def _is_same(a: Any, b: Any) -> bool:
    if isinstance(a, Scalar) and isinstance(b, Scalar):
        return a.value is b.value and a.weak == b.weak
    return are_same_constant(a, b)
