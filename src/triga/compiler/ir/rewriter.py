"""The base of every pass: copy a block through a builder, changing what should change.

A pass that only replaces some statements gives a `Rule`. One that needs more overrides methods.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import TypeAlias

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Draft, Values
from triga.compiler.ir.folding import known
from triga.compiler.ir.nodes import Block, Value, Variable

NOWHERE = ir.Location("", 0)
# Does what `Rewriter.rewrite` does, or gives None for a statement that is to be copied as it is.
Rule: TypeAlias = Callable[["Rewriter", ir.Statement], Values | None]


class Rewriter:
    """`mapping` takes each old value to its new one. Values that it lacks stand for themselves."""

    def __init__(self, build: Builder | None = None, rule: Rule | None = None) -> None:
        self.build, self._rule = build or Builder(NOWHERE), rule
        self.mapping: dict[Value, Value] = {}

    def fork(self, rule: Rule | None = None) -> Rewriter:
        """A plain one that emits to the same place, and starts from what this one has bound."""
        copy = Rewriter(self.build, rule)
        copy.mapping = dict(self.mapping)
        return copy

    def run(self, block: Block) -> Block:
        return self.build.draft.close(self.inline(block))

    def value(self, old: Value) -> Value:
        return self.mapping.get(old, old)

    def values(self, olds: Iterable[Value]) -> list[Value]:
        return [self.value(old) for old in olds]

    def bind(self, olds: Sequence[Value], news: Values) -> None:
        self.mapping.update(zip(olds, news, strict=True))

    def fresh(self, olds: Sequence[Variable]) -> tuple[Variable, ...]:
        news = tuple(Variable(old.type, old.name) for old in olds)
        self.bind(olds, news)
        return news

    def recompute(self, old: Value, inside: Collection[Value]) -> Value:
        """Emit here the operations among `inside` that lead to a value, which is invariant."""
        if isinstance(old, ir.Op) and old in inside:
            args = (self.recompute(arg, inside) for arg in old.args)
            return self.build.op(old.name, *args, type=old.type)
        return self.value(old)

    def buffer(self, old: ir.Buffer) -> ir.Buffer:
        return old

    def inline(self, block: Block) -> list[Value]:
        """Copy a block's statements to where the builder is, and give what it yields."""
        for statement in block.statements:
            self.visit(statement)
        return self.values(block.yields)

    def visit(self, statement: ir.Statement) -> None:
        self.build.at = statement.at
        news = self._rule(self, statement) if self._rule else None
        self.bind(statement.defined, self.rewrite(statement) if news is None else news)

    def rewrite(self, statement: ir.Statement) -> Values:
        """Emit the new form of a statement, and give the values that replace those it defined."""
        build, values = self.build, self.values
        match statement:
            case ir.Op():
                return [build.op(statement.name, *values(statement.args), type=statement.type)]
            case ir.Load():
                return [build.load(self.buffer(statement.buffer), *self.index(statement))]
            case ir.Store():
                value = self.value(statement.value)
                build.store(self.buffer(statement.buffer), self.index(statement), value)
            case ir.Atomic():
                buffer, index = self.buffer(statement.buffer), self.index(statement)
                return [build.atomic(statement.name, buffer, index, *values(statement.args))]
            case ir.Collective():
                args = values(statement.args)
                return [build.collective(statement.name, *args, type=statement.type)]
            case ir.Check():
                condition, saved = self.value(statement.condition), values(statement.saved)
                build.check(condition, statement.fault, saved, statement.stops)
            case ir.Declare():
                build.declare(self.buffer(statement.buffer))
            case ir.Allocate():
                build.allocate(self.buffer(statement.buffer), values(statement.lengths))
            case ir.Barrier():
                build.barrier()
            case ir.Fence():
                build.fence()
            case ir.If():
                return self.rewrite_if(statement)
            case ir.Loop():
                return self.rewrite_loop(statement)
            case ir.Parallel():
                return self.rewrite_parallel(statement)
            case ir.Groups():
                counts, counters = tuple(values(statement.counts)), self.fresh(statement.counters)
                body = self.repeated(statement.body)
                build.emit(replace(statement, counters=counters, counts=counts, body=body))
        return ()

    def index(self, access: ir.Access) -> Values:
        return self.values(access.index)

    def repeated(self, block: Block) -> Block:
        """Copy a block that will run many times."""
        with self.build.inside(Draft(repeats=True)) as draft:
            return draft.close(self.inline(block))

    def rewrite_if(self, branch: ir.If) -> Values:
        condition = self.value(branch.condition)
        if known(condition) is not None:
            return self.inline(branch.then if known(condition) else branch.otherwise)
        return self.build.if_(
            condition,
            lambda: self.inline(branch.then),
            lambda: self.inline(branch.otherwise),
            branch.shortcut,
        )

    def rewrite_loop(self, loop: ir.Loop) -> Values:
        initial = self.values(loop.initial)
        span = loop.span and ir.Span(*self.fresh([loop.span.counter]), *self.values(loop.span[1:]))
        carried = self.fresh(loop.carried)
        with self.build.inside(Draft(repeats=True)) as head:
            going_on = self.inline(loop.head)
            with self.build.inside(Draft()) as body:
                yields = self.inline(loop.body)
        self.build.at = loop.at
        results = tuple(Variable(value.type, value.name) for value in carried)
        parts = span, carried, tuple(initial), head.close(going_on), body.close(yields), results
        reductions = None if loop.reductions is None else self.reductions(loop)
        new = ir.Loop(*parts, reductions, at=loop.at, id=loop.id, regroups=loop.regroups)
        if loop.routine:
            arrays = tuple(map(self.buffer, loop.routine.arrays))
            shapes = tuple(tuple(self.values(shape)) for shape in loop.routine.shapes)
            new = replace(new, routine=loop.routine._replace(arrays=arrays, shapes=shapes))
        self.build.emit(new)
        return results

    def rewrite_parallel(self, loop: ir.Parallel) -> Values:
        counts, initial = tuple(self.values(loop.counts)), tuple(self.values(loop.initial))
        counters, carried = self.fresh(loop.counters), self.fresh(loop.carried)
        body, results = self.repeated(loop.body), self.fresh(loop.results)
        parts = counters, counts, carried, initial, body, results, self.reductions(loop)
        self.build.emit(
            ir.Parallel(
                *parts,
                at=loop.at,
                id=loop.id,
                team=loop.team,
                is_coarse=loop.is_coarse,
                is_chain=loop.is_chain,
                is_implicit=loop.is_implicit,
            )
        )
        return results

    def reductions(self, loop: ir.Loop | ir.Parallel) -> tuple[str, ...]:
        return loop.reductions or ()


def renaming(copy: Rewriter) -> Rewriter:
    """A rewriter that goes on from another, and gives each loop an identity of its own."""

    def rename(copy: Rewriter, s: ir.Statement) -> Values | None:
        return (
            copy.rewrite(replace(s, id=object())) if isinstance(s, ir.Loop | ir.Parallel) else None
        )

    renamer = Rewriter(copy.build, rename)
    renamer.mapping = copy.mapping
    return renamer
