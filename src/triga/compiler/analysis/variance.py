"""How each value differs among work-items that run together: the lanes of a vector, or a group.

A value is *uniform* if they all agree on it, *linear* if it grows by a constant from each to the
next, and otherwise *varying*. All three are a stride: zero, that constant, or None.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from triga.compiler.diagnostics import refusal
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.affine import summands
from triga.compiler.ir.types import I64

Stride: TypeAlias = int | None

LARGEST_STRIDE = 1 << 20


class Variance:
    def __init__(self, block: ir.Block, seeds: Mapping[ir.Value, Stride]) -> None:
        self._strides: dict[ir.Value, Stride] = dict(seeds)
        self._visit(block)

    def stride(self, value: ir.Value) -> Stride:
        return self._strides.get(value, 0)

    def is_uniform(self, *values: ir.Value) -> bool:
        return all(self._strides.get(value, 0) == 0 for value in values)

    def turns_together(self, loop: ir.Loop) -> bool:
        """Whether all who enter a loop leave it at once."""
        return self.is_uniform(*(loop.span or ()), *loop.head.yields)

    def _visit(self, block: ir.Block) -> None:
        strides = self._strides
        for s in block.statements:
            if isinstance(s, ir.Op):
                strides[s] = 0 if self.is_uniform(*s.args) else self._linear(s)
            elif isinstance(s, ir.Load):
                strides[s] = (
                    0 if self.is_uniform(*s.index) and s.buffer.space != "private" else None
                )
            elif isinstance(s, ir.Atomic):
                strides[s] = None
            elif isinstance(s, ir.Collective):
                is_own = s.name.startswith(("scan.", "shuffle", "ballot", "match"))
                strides[s] = None if is_own or not self.is_uniform(*s.args[1:]) else 0
            elif isinstance(s, ir.If):
                self._visit(s.then)
                self._visit(s.otherwise)
                together = self.is_uniform(s.condition)
                for result, sides in ir.joins(s):
                    strides[result] = self._common(sides) if together else None
            elif isinstance(s, ir.Loop):
                self._visit_loop(s)
            else:
                for inner in s.blocks:
                    self._visit(inner)

    def _visit_loop(self, loop: ir.Loop) -> None:
        # Those who have left a loop no longer look at what it carries, so only its results suffer.
        strides = self._strides
        if span := loop.span:
            strides[span.counter] = self.stride(span.start) if self.is_uniform(span.step) else None
        guess = [self.stride(value) for value in loop.initial]
        while True:
            strides.update(zip(loop.carried, guess, strict=True))
            self._visit(loop.head)
            self._visit(loop.body)
            turns = zip(loop.carried, loop.body.yields, strict=True)
            found = list(map(self._common, turns))
            if found == guess:
                break
            guess = found
        together = self.turns_together(loop)
        strides.update(zip(loop.results, guess if together else [None] * len(guess), strict=True))

    def _common(self, values: Sequence[ir.Value]) -> Stride:
        first, *others = map(self.stride, values)
        return first if all(other == first for other in others) else None

    def _linear(self, op: ir.Op) -> Stride:
        """One operation at a time, as the vector emitter computes a linear value from the first
        lanes of its operands. So terms that vary must not cancel, as they would in a whole form."""
        strides = {arg: s for arg in op.args if (s := self.stride(arg)) is not None}
        if op.type != I64 or any(arg not in strides for arg in op.args):
            return None
        if op.name == "select" and strides[op.args[0]] == 0:
            return self._common(op.args[1:])
        if not (parts := summands(op)):
            return None
        stride = sum(weight * strides[part] for part, weight in parts)
        return stride if abs(stride) <= LARGEST_STRIDE else None


def group_variance(block: ir.Block) -> Variance:
    return Variance(block, {ir.input_("local_id", dimension): None for dimension in range(3)})


def synchronises(statement: ir.Statement) -> bool:
    return ir.contains(statement, ir.Barrier, ir.Collective)


def check_barriers(block: ir.Block) -> ir.Block:
    """Refuse a barrier or collective that some of a group's items might not reach."""
    for groups in ir.find(block, ir.Groups):
        _check_barriers(groups.body, Variance(groups.body, dict.fromkeys(groups.counters[3:])))
    return block


def _check_barriers(block: ir.Block, variance: Variance) -> None:
    for s in ir.walk(block):
        if isinstance(s, ir.If):
            together = variance.is_uniform(s.condition)
        else:
            together = not isinstance(s, ir.Loop) or variance.turns_together(s)
        if not together and (waits := ir.find(ir.Block((s,)), ir.Barrier, ir.Collective)):
            word = "barrier" if isinstance(waits[0], ir.Barrier) else "collective"
            raise refusal(
                waits[0].at,
                f"The whole group must reach this {word}, but its items may part ways before it,"
                f" by a condition or an early exit at or before line {s.at.line}.",
                f"Move the {word} out of the `if` or the loop, and guard only the work around it."
                " In place of an early `return`, let spare items idle.",
            )
