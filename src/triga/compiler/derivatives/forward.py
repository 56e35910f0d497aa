"""Forward mode: beside each active value its tangent, and beside each active array its shadow."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from triga.compiler.derivatives.emitting import zero
from triga.compiler.derivatives.region import Region
from triga.compiler.derivatives.rules import share
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Values
from triga.compiler.ir.folding import is_op
from triga.compiler.ir.marks import level_of
from triga.compiler.ir.rewriter import Rewriter


def push_forward(region: Region) -> ir.Block:
    return _Forward(region).run(region.root)


class _Forward(Rewriter):
    """Each active value gets a variable that stands for its tangent, and that `mapping` follows."""

    def __init__(self, region: Region) -> None:
        super().__init__()
        self.region, self.active = region, region.active
        self.tangents = {v: ir.Variable(v.type) for v in region.home if v in self.active}
        self.shadows = {b: replace(b) for b in region.writes if b in self.active}
        self.only: ir.Buffer | None = None  # the one array that a loop is filling

    def stand_in(self, old: ir.Value) -> ir.Value:
        return self.tangents.get(old) or zero(old)

    def tangent(self, old: ir.Value) -> ir.Value:
        return self.value(self.stand_in(old))

    def rewrite(self, s: ir.Statement) -> Values:
        if is_op(s, "tangent") and level_of(s) == self.active.level:
            return [self.tangent(s.args[0])]
        if isinstance(s, ir.Declare | ir.Allocate) and s.buffer in self.shadows:
            super().rewrite(replace(s, buffer=self.shadows[s.buffer]))
        if not self.active.involves(s):
            return super().rewrite(s)
        if isinstance(s, ir.If | ir.Loop | ir.Parallel):
            return self._fills_apart(s) if self._is_seeding(s) else self._compound(s)
        if isinstance(s, ir.Store) and self.only:
            is_own = self.only is s.buffer
            value = self.value(s.value) if is_own else self.tangent(s.value)
            self.build.store(self.only, self.index(s), value)
            return ()
        news = super().rewrite(s)
        self.bind(s.defined, news)
        if isinstance(s, ir.Op):
            self.mapping[self.tangents[s]] = self._of_operation(s)
        elif isinstance(s, ir.Load):
            self.mapping[self.tangents[s]] = self.build.load(self.shadows[s.buffer], *self.index(s))
        elif isinstance(s, ir.Store):
            self.build.store(self.shadows[s.buffer], self.index(s), self.tangent(s.value))
        elif isinstance(s, ir.Atomic):
            self.build.atomic("add", self.shadows[s.buffer], self.index(s), self.tangent(s.args[0]))
        return news

    def _of_operation(self, op: ir.Op) -> ir.Value:
        if op.name in ("dual", "seed"):
            return self.value(op.args[1])
        if op.name == "select":  # in one piece, so that a running sum stays one
            return self.build.op("select", self.value(op.args[0]), *map(self.tangent, op.args[1:]))
        first, *others = (
            share(self.build, op, n, self.tangent(op.args[n]), self.value)
            for n in self.active.operands(op)
        )
        return self.build.op("add", first, *others) if others else first

    def _compound(self, s: ir.If | ir.Loop | ir.Parallel) -> Values:
        joined = s.results if isinstance(s, ir.If) else s.carried
        places = [n for n, v in enumerate(joined) if v in self.active]

        def longer(values: Sequence[ir.Value]) -> tuple[Any, ...]:
            return (*values, *(self.stand_in(values[n]) for n in places))

        def yielding(block: ir.Block) -> ir.Block:
            return replace(block, yields=longer(block.yields))

        count, olds = len(s.results), longer(s.results)
        if isinstance(s, ir.If):
            s = replace(s, then=yielding(s.then), otherwise=yielding(s.otherwise))
        else:
            s = replace(
                s, carried=longer(s.carried), initial=longer(s.initial), body=yielding(s.body)
            )
        news = super().rewrite(replace(s, results=tuple(ir.Variable(old.type) for old in olds)))
        self.mapping |= {
            o: n for o, n in zip(olds, news, strict=True) if isinstance(o, ir.Variable)
        }
        return news[:count]

    def _is_seeding(self, s: ir.Statement) -> bool:
        stores = ir.find(s.body, ir.Store) if isinstance(s, ir.Parallel) else []
        is_seed = len(stores) == 1 and is_op(stores[0].value, "seed")
        return is_seed and self.region.filling(stores[0].buffer) is s

    def _fills_apart(self, loop: ir.Statement) -> Values:
        """An argument and its tangent are then two plain copies, which fusion can do without."""
        assert isinstance(loop, ir.Parallel)
        (store,) = ir.find(loop.body, ir.Store)
        for buffer in (store.buffer, self.shadows[store.buffer]):
            self.only = buffer
            self.rewrite_parallel(replace(loop, id=(loop.id, self.only)))
        self.only = None
        return ()
