"""Keeps the float16 totals of parallel loops and of groups in float32, and rounds each once.

NumPy's reductions do the same. A float16 stops growing by ones at 2048, so otherwise the answer
would depend grossly on how the terms were grouped.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from triga.compiler.analysis.reductions import Chains
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Values
from triga.compiler.ir.operations import REDUCTIONS
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import F16, F32


def widen_half_totals(block: ir.Block) -> ir.Block:
    """Reductions must have their names by now."""
    running: set[ir.Value] = set()
    for loop in ir.find(block, ir.Parallel):
        named = zip(loop.carried, loop.reductions, strict=True)
        if totals := [value for value, name in named if value.type == F16 and name in REDUCTIONS]:
            running.update(Chains(loop, totals).source)
    has_sums = any(map(_is_sum_of_halves, ir.find(block, ir.Collective)))
    return _Widener(running).run(block) if running or has_sums else block


def _is_sum_of_halves(s: ir.Collective) -> bool:
    return s.type == F16 and s.name in ("add", "scan.add")


class _Widener(Rewriter):
    """The `running` values become float32. Branches take their types from what they yield."""

    def __init__(self, running: Collection[ir.Value]) -> None:
        super().__init__()
        self.running = running

    def fresh(self, olds: Sequence[ir.Variable]) -> tuple[ir.Variable, ...]:
        news = tuple(ir.Variable(F32 if v in self.running else v.type, v.name) for v in olds)
        self.bind(olds, news)
        return news

    def _wide(self, old: ir.Value) -> ir.Value:
        return self.build.cast(self.value(old), F32) if old.type == F16 else self.value(old)

    def rewrite(self, s: ir.Statement) -> Values:
        build = self.build
        if isinstance(s, ir.Op) and s in self.running:
            return [build.op(s.name, *map(self._wide, s.args))]
        if isinstance(s, ir.Collective) and _is_sum_of_halves(s):
            return [build.cast(build.collective(s.name, self._wide(*s.args)), F16)]
        if not isinstance(s, ir.Loop | ir.Parallel):
            return super().rewrite(s)
        pairs = list(zip(s.carried, s.initial, strict=True))
        initial = (self._wide(first) if v in self.running else first for v, first in pairs)
        results = (ir.Variable(F32 if v in self.running else v.type, v.name) for v in s.carried)
        ends = super().rewrite(replace(s, initial=tuple(initial), results=tuple(results)))
        return [
            end if old in self.running else build.cast(end, old.type)
            for old, end in zip(s.results, ends, strict=True)
        ]
