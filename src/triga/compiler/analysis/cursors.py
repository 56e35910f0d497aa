"""Shows that turns which index an array by a running count, as in `out[n] = x; n += 1`, never meet.

The count never falls, so the stretches that the turns move it over are apart. It is enough that
each access lies in its own turn's stretch: the count is sure to move past it before the turn ends.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from triga.compiler.analysis.paths import Body, Path
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.affine import Terms, form_of
from triga.compiler.ir.folding import is_op, known
from triga.compiler.ir.types import BOOL, I64

_LONGEST_STEP = 1 << 16  # so that no count that is a valid index can wrap


class _Place(NamedTuple):
    """An access, with the conditions and the inner loops around it."""

    access: ir.Access
    path: Path
    loops: tuple[ir.Loop, ...]


def is_filled_in_order(loop: ir.Loop, array: ir.Buffer) -> bool:
    """The caller must know that the loop reaches the array's elements by no other name."""
    body = Body(loop.body)
    places = [*_places(loop.body, array, Path(body, {}), ())]
    cursors = (_Cursor(loop, body, n) for n, value in enumerate(loop.carried) if value.type == I64)
    return any(
        cursor.separates(places, axis)
        for cursor in cursors
        for axis in range(len(places[0].access.index) if places else 0)
    )


def _places(
    block: ir.Block, array: ir.Buffer, path: Path, loops: tuple[ir.Loop, ...]
) -> Iterator[_Place]:
    for s in block.statements:
        if isinstance(s, ir.Access) and s.buffer is array:
            yield _Place(s, path, loops)
        for inner in s.blocks:
            within = path.assuming(s.condition, inner is s.then) if isinstance(s, ir.If) else path
            around = (*loops, s) if isinstance(s, ir.Loop) and inner is s.body else loops
            yield from _places(inner, array, within, around)


class _Cursor:
    def __init__(self, loop: ir.Loop, body: Body, number: int) -> None:
        self.start, self.end = loop.carried[number], loop.body.yields[number]
        self.body, self.varying = body, ir.definitions(ir.Block((loop,)))
        self.inner = {
            value: (inner, n)
            for inner in ir.find(loop.body, ir.Loop)
            for values in (inner.carried, inner.results)
            for n, value in enumerate(values)
        }

    def separates(self, places: list[_Place], axis: int) -> bool:
        """Whether there is one shift that puts every index into its own turn's stretch."""
        anywhere = _Place(places[0].access, Path(self.body, {}), ())
        if self._gain(self.start, self.end, anywhere) is None:
            return False
        origins: set[Terms] = set()
        offsets, lags = [], []
        for place in places:
            form = form_of(place.access.index[axis])
            moving = [pair for pair in form.terms if not ir.is_invariant(pair[0], self.varying)]
            if len(moving) != 1 or moving[0][1] != 1:
                return False
            base, offset = place.path.resolve(moving[0][0]), form.offset
            while is_op(base, "add") and (step := known(base.args[1])) is not None:
                base, offset = place.path.resolve(base.args[0]), offset + step
            gain = self._gain(base, self.end, place)
            if gain is None or self._gain(self.start, base, anywhere) is None:
                return False
            origins.add(form.terms - {*moving})
            offsets.append(offset)
            lags.append(offset - gain)
        return len(origins) == 1 and max(lags) < min(offsets)

    def _gain(self, base: ir.Value, value: ir.Value, place: _Place) -> int | None:
        """The least that `value - base` is in a turn that gets to a place. None if it may be less
        than zero."""

        @cache
        def gain(value: ir.Value) -> int | None:
            if (value := place.path.resolve(value)) is base:
                return 0
            if value in self.inner:
                loop, n = self.inner[value]
                anywhere = _Place(place.access, Path(self.body, {}), ())
                if value is loop.carried[n]:
                    return gain(loop.initial[n])
                if self._gain(loop.carried[n], loop.body.yields[n], anywhere) is None:
                    return None
                return gain(loop.body.yields[n] if loop in place.loops else loop.initial[n])
            if is_op(value, "add") and (step := _least_step(value.args[1])) is not None:
                before = gain(value.args[0])
                return None if before is None else before + step
            sides = [*map(gain, choice[1:])] if (choice := self.body.choice(value)) else [None]
            return None if None in sides else min(side or 0 for side in sides)

        return gain(value)


def _least_step(step: ir.Value) -> int | None:
    if is_op(step, "cast") and step.args[0].type == BOOL:
        return 0
    number: int | None = known(step)
    return number if number is not None and 0 <= number <= _LONGEST_STEP else None
