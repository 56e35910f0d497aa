"""Variables that stand for one of several arrays, as `u` and `v` do in a loop that swaps them.

The IR names the array of every access, so a statement that reads such a `Choice` is translated once
for each array, in *versions* under a branch on its selector. To leave out the versions that cannot
happen, such as `u` and `v` both being the first array, a choice lists the *cases* that can.

The cases must cover all that can happen. They may cover more, which only costs versions. So a key
may always be left out of a case: that says nothing about it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from triga.compiler.frontend.context import Context
from triga.compiler.frontend.values import Case, Choice, View, distinct, together
from triga.compiler.frontend.views import positions_of, with_positions
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.types import I64, Type

_MOST_CASES = 128  # beyond which a translation would take minutes


class ChoicePatterns:
    """The choices that one meeting of paths makes. See `merging`."""

    def __init__(
        self,
        context: Context,
        new_slot: Callable[[Type], ir.Variable],
        slots: set[ir.Value],
        repeats: bool,
    ) -> None:
        self._context, self._new_slot, self._slots = context, new_slot, slots
        self._repeats = repeats
        self.cases: list[Case] = []  # which all of these choices share

    def is_own(self, pattern: Any) -> bool:
        return isinstance(pattern, Choice) and pattern.selector in self._slots

    def join(self, a: View | Choice, b: View | Choice | None = None) -> Choice:
        """A pattern for the arrays of both. With no `b`, a new one for those of `a`."""
        mine, theirs = ({}, self._options(a)) if b is None else map(self._options, (a, b))
        options = {
            form: self._joined(mine.get(form), theirs.get(form)) for form in {**mine, **theirs}
        }
        if b is not None and isinstance(a, Choice) and self.is_own(a):
            return a if options == a.options else replace(a, options=options)
        self._context.choices += 1
        return Choice(self._context.choices, self._new_slot(I64), options, self.cases)

    def _joined(self, mine: View | None, theirs: View | None) -> View:
        def position(first: ir.Value, second: ir.Value) -> ir.Value:
            if first in self._slots and mine is not None:
                return first
            is_outside = (mine and theirs) or (mine and self._repeats) or self._hoisted(first)
            return first if first is second and is_outside else self._new_slot(first.type)

        first, second = mine or theirs, theirs or mine
        assert first is not None
        assert second is not None
        return with_positions(first, list(map(position, positions_of(first), positions_of(second))))

    def _options(self, value: View | Choice) -> Mapping[int, View]:
        if isinstance(value, Choice):
            return value.options
        positions = [self._hoisted(position) or position for position in positions_of(value)]
        return {self._form(value): with_positions(value, positions)}

    def _form(self, view: View) -> int:
        return self._context.forms.setdefault(view.form, len(self._context.forms))

    def _hoisted(self, value: ir.Value) -> ir.Value | None:
        """The value at the top of the kernel, where analyses know it, if arguments decide it."""
        build = self._context.build
        with build.inside(build.drafts[0]):
            return build.from_inputs(value)

    def cases_of(
        self,
        brought: Sequence[tuple[Choice, View | Choice]],
        cases: list[Case],
        kept: Collection[Hashable],
    ) -> Iterable[Case]:
        """What the patterns may be, and the `kept` keys with them, on a path with these cases."""
        for known in {id(v.cases): v.cases for _, v in brought if isinstance(v, Choice)}.values():
            cases = together(cases, known)
        for case in cases:
            new = {key: form for key, form in case.items() if key in kept}
            for pattern, value in brought:
                form = self._form(value) if isinstance(value, View) else case.get(value.key)
                new |= {} if form is None else {pattern.key: form}
            yield new

    def relate(self, cases: Iterable[Case]) -> bool:
        """Give the patterns these cases, and say whether that changes them."""
        found = distinct(cases)
        if len(found) > _MOST_CASES:
            self._context.refuse(
                "Arrays are exchanged in too many ways here.",
                "Make them the rows of one array, and exchange their indices.",
            )
        has_changed = not len(found) == len(self.cases) == len(distinct(found + self.cases))
        self.cases[:] = found
        return has_changed

    def conform(self, pattern: Choice, value: View | Choice) -> dict[ir.Value, ir.Value]:
        """What one path's array puts into the slots of its pattern."""
        selector = value.selector if isinstance(value, Choice) else ir.constant(self._form(value))
        filled = {pattern.selector: selector}
        for form, view in self._options(value).items():
            filled.update(zip(positions_of(pattern.options[form]), positions_of(view), strict=True))
        return filled

    def fill(self, pattern: Choice, results: Mapping[ir.Value, ir.Value]) -> Choice:
        options = {
            form: with_positions(view, [results.get(p, p) for p in positions_of(view)])
            for form, view in pattern.options.items()
        }
        return replace(pattern, selector=results[pattern.selector], options=options)
