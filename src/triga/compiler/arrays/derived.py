"""Lengths that follow from the arguments by way of floats, as that of `np.arange(0, end, dt)` does.

No analysis follows a float, and a device may round one differently from NumPy. So the host works
these out at each launch, and passes them as further scalars.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Values
from triga.compiler.ir.operations import OPERATIONS
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import I64

_AS_IN_NUMPY = ("exp", "exp2", "log", "log2", "log10", "cbrt", "pow", "hypot")


class Derived:
    """`block` is the kernel with scalars in their place, which are numbered from `first`."""

    def __init__(self, block: ir.Block, first: int) -> None:
        self._inputs: dict[ir.Input, None] = {}
        is_given = functools.cache(lambda value: self._follows(value, is_given))
        self.casts = [op for op in _truncations(block) if is_given(op)]
        scalars = {op: ir.input_("scalar", n) for n, op in enumerate(self.casts, first)}

        def rule(_: Rewriter, s: ir.Statement) -> Values | None:
            return [scalars[s]] if isinstance(s, ir.Op) and s in scalars else None

        self.block = Rewriter(rule=rule).run(block) if scalars else block
        self.names = tuple(f"a length on line {op.at.line}" for op in self.casts)
        self._work_out = functools.lru_cache(64)(self._lengths)

    def _follows(self, value: ir.Value, is_given: Callable[[ir.Value], bool]) -> bool:
        if isinstance(value, ir.Op):
            has_rule = value.name in ("cast", "select", *_AS_IN_NUMPY)
            return (has_rule or bool(OPERATIONS[value.name].evaluate)) and all(
                map(is_given, value.args)
            )
        if isinstance(value, ir.Input) and (value.name, len(value.key)) in (
            ("scalar", 1),
            ("extent", 2),
        ):
            self._inputs[value] = None
            return True
        return isinstance(value, ir.Constant)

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

        @functools.cache
        def of(value: ir.Value) -> Any:
            if not isinstance(value, ir.Op):
                return value.type.type(
                    value.value if isinstance(value, ir.Constant) else inputs[value]
                )
            args = [of(arg) for arg in value.args]
            if value.name == "select":
                return args[1] if args[0] else args[2]
            if value.name == "cast":  # If that is out of range, the kernel's own check raises.
                return np.asarray(args[0]).astype(value.type)[()]
            return value.type.type(
                (OPERATIONS[value.name].evaluate or getattr(np, value.name))(*args)
            )

        with np.errstate(all="ignore"):
            return tuple(int(of(cast)) for cast in self.casts)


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
