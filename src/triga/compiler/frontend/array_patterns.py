"""Where paths bring different arrays. See `merging`.

Views that differ only in where they start or end get slots for that. In serial code, large arrays
that will all still be there become a choice. Any others are copied into a buffer of the pattern's
own. Python would make no copy, so `storage` refuses a write that could tell.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from triga.compiler.frontend import conversions, storage, tabulation, views
from triga.compiler.frontend.choices import ChoicePatterns
from triga.compiler.frontend.context import (
    LONGEST_FIXED_AXIS,
    Context,
    NotConstantError,
    SharedArrayError,
)
from triga.compiler.frontend.values import (
    Choice,
    Unusable,
    View,
    leaves,
)
from triga.compiler.frontend.views import positions_of, with_positions
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.types import I64, Type, is_integer
from triga.errors import CompileError


class Meeting(NamedTuple):
    """Where the paths meet, and how it makes a slot or a refusal for the variable at hand."""

    repeats: bool  # as the top of a loop does
    is_parallel: bool
    is_peeled: bool  # so that the loop's first turn is behind it
    slots: set[ir.Value]
    new_slot: Callable[[Type], ir.Variable]
    unusable: Callable[..., Unusable]


class ArrayPatterns:
    def __init__(self, context: Context, meeting: Meeting, choices: ChoicePatterns) -> None:
        self.context, self._meeting, self._choices = context, meeting, choices
        self._first_birth = len(context.births)
        self._copies: set[ir.Buffer] = set()

    def join(self, a: View | Choice, b: View | Choice) -> Any:
        """None if no pattern can stand for both."""
        if isinstance(a, View) and isinstance(b, View):
            return self._join_views(a, b)
        if self._can_choose(a, b):
            return self._choices.join(a, b)
        if self.context.is_serial:
            return self._large_copy(a, b)
        return None

    def alone(self, value: View | Choice) -> Any:
        """For one that only one path brings. None if no pattern can stand for it."""
        if isinstance(value, View):
            # A temporary outlasts its branch, but the next turn of a loop would overwrite it.
            lasts = (
                value.buffer.space == "temporary"
                and self.context.is_serial
                and not self._meeting.repeats
            )
            if self.context.births.get(value.buffer, -1) >= self._first_birth and not lasts:
                return self._copy(value, value, anew=True)
            positions = (
                p if isinstance(p, ir.Constant | ir.Input) else self._meeting.new_slot(p.type)
                for p in positions_of(value)
            )
            return with_positions(value, list(positions))
        if self._can_choose(value):
            return self._choices.join(value)
        if self.context.is_serial:
            return self._large_copy(value, value)
        return None

    def is_copy(self, pattern: Any) -> bool:
        return isinstance(pattern, View) and pattern.buffer in self._copies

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
        arrays = [leaf for leaf in leaves(values) if isinstance(leaf, View)]
        would_copy = self.context.copies_arguments and not _changes_arithmetic(arrays)
        may_be_new = not (self._meeting.repeats or would_copy)
        return all(
            self.context.births.get(buffer, -1) < self._first_birth
            or (may_be_new and buffer.space == "temporary" and buffer not in self._copies)
            for buffer in (array.buffer for array in arrays)
        )

    def _join_positions(self, a: View, b: View) -> View:
        def position(mine: ir.Value, theirs: ir.Value) -> ir.Value:
            return (
                mine
                if mine in self._meeting.slots or mine is theirs
                else self._meeting.new_slot(mine.type)
            )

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
        if (
            is_made
            and self._meeting.is_parallel
            and storage.private_shape(context, b.shape) is None
        ):
            return self._meeting.unusable(
                "a new array in each iteration of a parallel loop",
                "Add to it in place, as in `total += row`.",
            )
        if is_made and not (context.is_serial or self._meeting.is_parallel):
            return self._large_copy(a, b, anew)
        return self._small_copy(a, b, anew)

    def _large_copy(self, a: View | Choice, b: View | Choice, anew: bool = False) -> Any:
        arrays = [leaf for leaf in leaves((a, b)) if isinstance(leaf, View)]
        if len(ndims := sorted({array.ndim for array in arrays})) > 1:
            return self._meeting.unusable(
                f"an array of {ndims[0]} axes on one path and {ndims[1]} on another"
            )
        if self._meeting.repeats and not self._meeting.is_peeled and _changes_arithmetic(arrays):
            raise SharedArrayError
        if isinstance(type := self._common_type(arrays), Unusable):
            return type
        if self._is_large_copy(a) and arrays[0].dtype == type and not anew:
            return a
        copy = storage.new_temporary(
            self.context, tuple(self._meeting.new_slot(I64) for _ in arrays[0].axes), type
        )
        self._copies.add(copy.buffer)
        return copy

    def _is_large_copy(self, pattern: Any) -> bool:
        return self.is_copy(pattern) and pattern.buffer.space == "temporary"

    def _common_type(self, arrays: Sequence[View]) -> Type | Unusable:
        types = [array.dtype for array in arrays]
        if all(map(is_integer, types)) and not is_integer(np.result_type(*types)):
            return self._meeting.unusable(
                f"an array of {types[0]} on one path and of {types[-1]} on another"
            )
        self.context.has_mixed_dtypes |= len(set(types)) > 1
        return np.result_type(*types)

    def _small_copy(self, a: View, b: View, anew: bool = False) -> Any:
        try:
            shapes = [views.static_shape(self.context, view) for view in (a, b)]
        except (CompileError, NotConstantError):
            shapes = []
        shared = {a.buffer.space, b.buffer.space} & {"argument", "local"}
        if not shapes or (shared and np.prod(shapes[0]) > LONGEST_FIXED_AXIS):
            return self._meeting.unusable(
                "a different array on different paths",
                "Choose between elements instead, or make the two the rows of one array.",
            )
        if shapes[0] != shapes[1]:
            return self._meeting.unusable(
                f"of shape {shapes[0]} on one path and {shapes[1]} on another"
            )
        if isinstance(type := self._common_type([a, b]), Unusable):
            return type
        if a.buffer in self._copies and a.dtype == type and not anew:
            return a
        copy = storage.new_private(self.context, shapes[0], type)
        self._copies.add(copy.buffer)
        return copy

    def fill_copies(self, pairs: Sequence[tuple[View, Any]]) -> dict[ir.Value, ir.Value]:
        """Gives the slots' values. Two may be swapped, so all are read before any is written."""
        small = [pair for pair in pairs if not self._is_large_copy(pair[0])]
        contents = [storage.read(self.context, source) for _, source in small]
        filled = self._fill_large_copies([pair for pair in pairs if self._is_large_copy(pair[0])])
        for (copy, source), items in zip(small, contents, strict=True):
            self._mark_twins(source, copy)
            for position, item in enumerate(items.flat):
                value = conversions.operand(self.context, item, copy.dtype)
                self.context.build.store(copy.buffer, [ir.constant(position)], value)
        return filled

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
                if self._meeting.repeats and not (
                    self.context.copies_arguments or self._meeting.is_peeled
                ):
                    raise SharedArrayError
            storage.mark_twins(self.context, buffer, copy.buffer, shared)


def _changes_arithmetic(arrays: Sequence[View]) -> bool:
    """Whether a common type would do more than round less, as it would to bytes that wrap."""
    types = {array.dtype for array in arrays}
    return len(types) > 1 and any(type.kind in "biu" for type in types)
