"""Works a value out again from its leaves: as other IR, as a number, or as anything else."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias, TypeVar

from triga.compiler.ir import nodes as ir

Result = TypeVar("Result")
Join: TypeAlias = Callable[[ir.Op, list[Result]], Result | None]


def worked_out(
    value: ir.Value,
    leaf: Callable[[ir.Value], Result | None],
    join: Join[Result],
    depth: float = math.inf,
) -> Result | None:
    """None if `leaf` or `join` gives that for any part, or if operations nest beyond a `depth`.

    `leaf` is asked first about every value. An operation for which it has nothing is joined from
    the results of its operands.
    """
    found: dict[ir.Value, Result | None] = {}

    def of(value: ir.Value, depth: float) -> Result | None:
        if value not in found:
            result = leaf(value)
            if result is None and isinstance(value, ir.Op) and depth:
                args = [each for arg in value.args if (each := of(arg, depth - 1)) is not None]
                result = join(value, args) if len(args) == len(value.args) else None
            found[value] = result
        return found[value]

    return of(value, depth)


def given(value: ir.Value) -> ir.Value | None:
    """The leaves of what a launch's inputs alone decide."""
    return value if isinstance(value, ir.Constant | ir.Input) else None
