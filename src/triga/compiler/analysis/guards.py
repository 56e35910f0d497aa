"""What the conditions around a statement imply, and what else hangs on a value that they read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.folding import is_op, known


class Guard(NamedTuple):
    condition: ir.Value
    holds: bool


class Order(NamedTuple):
    """One value is at most another. If `or_nan`, that was only seen not to be the other way."""

    lesser: ir.Value
    greater: ir.Value
    or_nan: bool


class Implications:
    def __init__(self, block: ir.Block) -> None:
        self.choices: dict[ir.Value, tuple[ir.Value, ...]] = {
            result: (branch.condition, *sides)
            for branch in ir.find(block, ir.If)
            for result, sides in ir.joins(branch)
        }

    def orders(self, condition: ir.Value, holds: bool) -> Iterator[Order]:
        """Those that follow from a condition, through `and`, `or`, `not` and early exits."""
        if is_op(condition, "lt", "le"):
            left, right = condition.args
            yield Order(left, right, False) if holds else Order(right, left, left.type.kind == "f")
        elif is_op(condition, "not"):
            yield from self.orders(condition.args[0], not holds)
        elif is_op(condition, "and" if holds else "or"):
            for part in condition.args:
                yield from self.orders(part, holds)
        elif condition in self.choices:
            test, yes, no = self.choices[condition]
            for taken, side, other in ((True, yes, no), (False, no, yes)):
                if (not taken if other is test else known(other)) == (not holds):
                    yield from self.orders(test, taken)
                    yield from self.orders(side, holds)


def consequences(
    block: ir.Block, values: Iterable[ir.Value]
) -> tuple[list[ir.Store | ir.Atomic], bool]:
    """The writes that depend on some values, in what they do or in whether they happen; and
    whether what the block yields does."""
    swayed, writes = set(values), []

    def follow(block: ir.Block, is_steered: bool) -> bool:
        for s in block.statements:
            depends = not swayed.isdisjoint(s.operands)
            if isinstance(s, ir.Store | ir.Atomic) and (depends or is_steered):
                writes.append(s)
            swayed.update(ir.bound_inside(s) if depends else ())
            inside = [follow(inner, is_steered or depends) for inner in s.blocks]
            swayed.update(s.defined if depends or any(inside) else ())
        return not swayed.isdisjoint(block.yields)

    return writes, follow(block, False)
