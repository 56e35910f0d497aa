"""How far an access moves in memory as a loop's counter takes one step.

The answers guide the choice of a schedule, and nothing relies on them to be exact: an index that
wraps around or is clamped counts as one that does not.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.affine import summands
from triga.compiler.ir.types import component

Slope: TypeAlias = int | None  # None where it depends on the data, or on anything intricate

FAR = 1 << 10  # stands for a factor that only a launch knows, such as the length of a row
_MOSTLY_UNCHANGED = ("cast", "mod", "rem", "rem32", "wrap", "and", "abs", "select")
_CLAMPS = ("min", "max", "smaller", "larger")


class Strides:
    """Of the accesses in a block. `fixed` has each argument's strides, where they are known."""

    def __init__(self, block: ir.Block, fixed: Sequence[Sequence[int | None]]) -> None:
        self._block, self._fixed = block, fixed
        self._slopes: dict[ir.Value, dict[ir.Value, Slope]] = {}

    def slope(self, value: ir.Value, counter: ir.Value) -> Slope:
        """What a value gains as the counter gains one. Zero is exact: it does not depend on it."""
        if counter not in self._slopes:
            self._slopes[counter] = _slopes(self._block, counter)
        return self._slopes[counter].get(value, 0)

    def distance(self, access: ir.Access, counter: ir.Value) -> Slope:
        """In elements, and never negative."""
        total = 0
        for index, stride in zip(access.index, self._of(access.buffer), strict=True):
            if (slope := self.slope(index, counter)) is None:
                return None
            total += slope * stride
        return abs(total)

    def _of(self, array: ir.Buffer) -> list[int]:
        """Unknown strides are taken to grow away from the axis of unit stride."""
        if array.space != "argument":
            return [1]
        fixed, parts = (
            self._fixed[array.number],
            array.type.itemsize // component(array.type).itemsize,
        )
        unit = max((n for n, stride in enumerate(fixed) if stride == parts), default=len(fixed) - 1)
        return [
            stride // parts if stride else max(FAR ** abs(axis - unit), 2)
            for axis, stride in enumerate(fixed)
        ]


def _slopes(block: ir.Block, counter: ir.Value) -> dict[ir.Value, Slope]:
    """Of all the values that depend on a counter. None of them is zero."""
    slopes: dict[ir.Value, Slope] = {counter: 1}

    def visit(block: ir.Block) -> None:
        for s in block.statements:
            depends = not slopes.keys().isdisjoint(s.operands)
            if isinstance(s, ir.Op):
                slopes.update({s: _of_op(s, slopes) or None} if depends else {})
                continue
            if isinstance(s, ir.Loop) and s.span and s.span.start in slopes:
                slopes.setdefault(s.span.counter, slopes[s.span.start])
            if isinstance(s, ir.Loop | ir.Parallel):
                slopes.update(dict.fromkeys(s.carried))
            for inner in s.blocks:
                visit(inner)
            is_own = isinstance(s, ir.Atomic | ir.Loop | ir.Parallel) or (
                isinstance(s, ir.Load) and s.buffer.space == "private"
            )
            if depends or is_own or any(v in slopes for b in s.blocks for v in b.yields):
                slopes.update(dict.fromkeys(s.defined))

    visit(block)
    return slopes


def _of_op(op: ir.Op, slopes: dict[ir.Value, Slope]) -> Slope:
    if op.type.kind not in "iu":
        return None
    args = op.args[1:] if op.name == "select" else op.args
    moving = [slopes[arg] for arg in args if arg in slopes]
    if None in moving or not moving:
        return None
    if parts := summands(op):
        return sum(weight * (slopes.get(part) or 0) for part, weight in parts)
    if op.name == "mul" and len(moving) == 1:
        return FAR * (moving[0] or 0)
    return moving[0] if op.name in (*_MOSTLY_UNCHANGED, *_CLAMPS) else None
