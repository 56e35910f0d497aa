"""Lengths that follow from the arguments by way of floats, as that of `np.arange(0, end, dt)` does.

No analysis follows a float, and a device may round one differently from NumPy. So the host works
these out at each launch, and passes them as further scalars.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Values
from triga.compiler.ir.evaluation import worked_out
from triga.compiler.ir.operations import OPERATIONS
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import I64

_AS_IN_NUMPY = ("exp", "exp2", "log", "log2", "log10", "cbrt", "pow", "hypot")


class Derived:
    """`block` is the kernel with scalars in their place, which are numbered from `first`."""

    def __init__(self, block: ir.Block, first: int) -> None:
        followed = {op: worked_out(op, _as_input, _inputs_of) for op in _truncations(block)}
        self.casts = [op for op, inputs in followed.items() if inputs is not None]
        self._inputs = {each: None for inputs in followed.values() for each in inputs or ()}
        scalars = {op: ir.input_("scalar", n) for n, op in enumerate(self.casts, first)}

        def rule(_: Rewriter, s: ir.Statement) -> Values | None:
            return [scalars[s]] if isinstance(s, ir.Op) and s in scalars else None

        self.block = Rewriter(rule=rule).run(block) if scalars else block
        self.names = tuple(f"a length on line {op.at.line}" for op in self.casts)
        self._work_out = functools.lru_cache(64)(self._lengths)

    def __call__(
        self, shapes: Sequence[tuple[int, ...]], scalars: Sequence[Any]
    ) -> tuple[int, ...]:
        def given(value: ir.Input) -> Any:
            return (
                scalars[value.key[0]]
                if value.name == "scalar"
                else shapes[value.key[0]][value.key[1]]
            )

        return self._work_out(*map(given, self._inputs))

    def _lengths(self, *numbers: Any) -> tuple[int, ...]:
        inputs: dict[ir.Value, Any] = dict(zip(self._inputs, numbers, strict=True))

        def leaf(value: ir.Value) -> Any:
            number = value.value if isinstance(value, ir.Constant) else inputs.get(value)
            return None if number is None else value.type.type(number)

        with np.errstate(all="ignore"):
            lengths: list[Any] = [worked_out(cast, leaf, _as_in_numpy) for cast in self.casts]
        return tuple(map(int, lengths))


def _as_input(value: ir.Value) -> list[ir.Input] | None:
    if isinstance(value, ir.Input) and (value.name, len(value.key)) in (
        ("scalar", 1),
        ("extent", 2),
    ):
        return [value]
    return [] if isinstance(value, ir.Constant) else None


def _inputs_of(op: ir.Op, inputs: list[list[ir.Input]]) -> list[ir.Input] | None:
    """If the host can do the operation."""
    has_rule = op.name in ("cast", "select", *_AS_IN_NUMPY) or OPERATIONS[op.name].evaluate
    return [*dict.fromkeys(itertools.chain(*inputs))] if has_rule else None


def _as_in_numpy(op: ir.Op, args: list[Any]) -> Any:
    if op.name == "select":
        return args[1] if args[0] else args[2]
    if op.name == "cast":  # If that is out of range, the kernel's own check raises.
        return np.asarray(args[0]).astype(op.type)[()]
    return op.type.type((OPERATIONS[op.name].evaluate or getattr(np, op.name))(*args))


def _truncations(block: ir.Block) -> list[ir.Op]:
    """The conversions from floats that the length of an array or of a parallel loop depends on."""
    pending = [n for s in ir.find(block, ir.Allocate) for n in s.lengths]
    pending += [n for s in ir.find(block, ir.Parallel) for n in s.counts]
    merges, seen = ir.merges(block), dict[ir.Value, None]()
    while pending:
        if (value := pending.pop()) not in seen and value.type.kind in "iub":
            seen[value] = None
            pending += value.args if isinstance(value, ir.Op) else merges.get(value, ())
    casts = (value for value in seen if isinstance(value, ir.Op) and value.name == "cast")
    return [op for op in casts if op.type == I64 and op.args[0].type.kind == "f"]
