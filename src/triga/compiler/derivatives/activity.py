"""Which values and arrays have a derivative that matters, at one level.

One is *varied* if it depends on a seed, *useful* if a wanted derivative depends on it, and *active*
if both. An array counts as a whole, and for all time.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from triga.compiler.derivatives.rules import FLAT, RULES, is_decision
from triga.compiler.diagnostics import refusal
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.folding import is_op
from triga.compiler.ir.marks import LEVELLED, Mark, level_of, mark_of
from triga.compiler.ir.types import BOOL

Node: TypeAlias = ir.Value | ir.Buffer


class Activity:
    """With the `mark` that ends it, the block is to be reversed. Refuses what has no rule."""

    def __init__(self, block: ir.Block, level: int, mark: Mark | None = None) -> None:
        self.level, self.mark = level, mark
        self._onward: dict[Node, list[Node]] = defaultdict(list)
        self._back: dict[Node, list[Node]] = defaultdict(list)
        statements = list(self._walk(block))
        for s in statements:
            self._link(s)
        own = [s for s in statements if isinstance(s, ir.Op) and level_of(s) == level]
        varied = reach((op for op in own if op.name == "seed"), self._onward)
        wanted = mark.outputs if mark else [op.args[0] for op in own if op.name == "tangent"]
        self._active = varied & reach(wanted, self._back)
        self._statements: set[ir.Statement] = set()
        for s in reversed(statements):
            if self._takes_part(s):
                self._statements.add(s)
                self._require_rule(s)
        if mark:
            self._require_linear_rules(statements, own)
        for op in own:
            if op.name == "dual" and op.args[0] in varied:
                raise refusal(
                    op.at,
                    "This helper has a rule, which cannot know of all that it depends on.",
                    "Give it as arguments what it takes from the function around it.",
                )

    def __contains__(self, node: Node) -> bool:
        return node in self._active

    def involves(self, s: ir.Statement) -> bool:
        """Whether the statement, or one inside it, has a derivative."""
        return s in self._statements

    def operands(self, op: ir.Op) -> list[int]:
        """The positions of those that it passes a derivative to or from."""
        return [n for n, rule in enumerate(RULES[op.name]) if rule and op.args[n] in self._active]

    def rule_at(self, s: ir.Statement) -> Mark | None:
        return mark_of(s) if level_of(s) == self.level else None

    def _walk(self, block: ir.Block) -> Iterator[ir.Statement]:
        """A rule's own code is not differentiated."""
        for s in block.statements:
            yield s
            for inner in () if self.rule_at(s) else s.blocks:
                yield from self._walk(inner)

    def _flow(self, sources: Iterable[Node], target: Node, is_followed: bool = True) -> None:
        for source in sources if target.type != BOOL else ():
            self._onward[source].append(target)
            self._back[target] += [source] * is_followed

    def _link(self, s: ir.Statement) -> None:
        if isinstance(s, ir.Op) and level_of(s) == self.level:
            # In forward mode a rule computes with tangents, which need none of their own.
            sources = [] if s.name == "primal" else [s.args[s.name != "tangent"]]
            self._flow(sources, s, is_followed=self.mark is not None)
        elif isinstance(s, ir.Op):
            self._flow((s.args[n] for n in _followed(s)), s)
        elif isinstance(s, ir.Collective):
            self._flow(s.args, s)
        elif rule := self.rule_at(s):
            for output in rule.outputs:
                self._flow(rule.inputs, output)
        if isinstance(s, ir.Load | ir.Atomic):
            self._flow([s.buffer], s)
        if isinstance(s, ir.Store | ir.Atomic):
            self._flow(s.operands[len(s.index) :], s.buffer)
        for variable, sides in ir.joins(s):
            self._flow(sides, variable)

    def _takes_part(self, s: ir.Statement) -> bool:
        if rule := self.rule_at(s):
            return not self._active.isdisjoint(rule.outputs)
        if isinstance(s, ir.Store | ir.Atomic):
            return s.buffer in self._active
        inside = (inner for block in s.blocks for inner in block.statements)
        own = *s.defined, *ir.bound_inside(s)
        return not (self._active.isdisjoint(own) and self._statements.isdisjoint(inside))

    def _require_linear_rules(self, statements: Sequence[ir.Statement], own: list[ir.Op]) -> None:
        """One is run on zeros, at which an iterative solver would stop, and lose the derivative."""
        duals = {op for op in own if op.name == "dual"}
        onward = {node: edges for node, edges in self._onward.items() if node not in duals}
        linear = reach((op for op in own if op.name == "tangent"), onward) - duals
        for s in statements:
            if isinstance(s, ir.Op) and is_decision(s) and not linear.isdisjoint(s.args):
                raise refusal(
                    s.at,
                    "A rule that tests its tangents cannot be transposed for reverse mode.",
                    "Give the helper a `tg.vjp_rule` too.",
                )

    def _require_rule(self, s: ir.Statement) -> None:
        if isinstance(s, ir.Groups):
            raise refusal(
                s.at,
                "A group kernel has no derivative.",
                "Write it with `tg.parallel`, or launch it from a helper that has a"
                " `tg.jvp_rule` or a `tg.vjp_rule`.",
            )
        if is_op(s, "bitcast"):
            raise refusal(
                s.at, "The bits of a float have no derivative.", "Compute with the number."
            )
        if is_op(s, *LEVELLED) and level_of(s) != self.level:
            raise refusal(
                s.at,
                "This rule calls its own helper on a tangent, so it gives only one derivative.",
                "Give the helper a `tg.vjp_rule` too.",
            )


def _followed(op: ir.Op) -> Sequence[int]:
    """Integers are followed too, but only the bits of a float can make one varied."""
    if op.name in FLAT or (op.name == "cast" and op.type.kind not in "fc"):
        return range(op.args[0].type.kind in "iu")
    if op.name in LEVELLED:  # of an outer level, to which alone its tangent matters
        return [0]
    if op.name in RULES:
        return [n for n, rule in enumerate(RULES[op.name]) if rule]
    return range(len(op.args))


def reach(starts: Iterable[Node], edges: Mapping[Node, Sequence[Node]]) -> set[Node]:
    found, pending = set(), list(starts)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += edges.get(node, ())
    return found
