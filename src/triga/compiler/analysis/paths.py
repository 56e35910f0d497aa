"""What values come to on one path through a loop's body."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TypeAlias

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.folding import is_op, known
from triga.compiler.ir.types import BOOL

Choice: TypeAlias = tuple[ir.Value, ir.Value, ir.Value]  # a condition, and what each side gives


class Body:
    def __init__(self, block: ir.Block) -> None:
        self.owners = {value: s for s in ir.walk(block) for value in s.defined}
        # Between two loads of one epoch, a turn writes nothing.
        self.epochs: dict[ir.Value, int] = {}
        epoch = 0
        for s in ir.walk(block):
            epoch += not isinstance(s, ir.If) and ir.contains(s, ir.Store, ir.Atomic)
            if isinstance(s, ir.Load):
                self.epochs[s] = epoch

    def choice(self, value: ir.Value) -> Choice | None:
        """Folding leaves `c or found` in place of `True if c else found`, so that is one too."""
        if isinstance(owner := self.owners.get(value), ir.If):
            yes, no = dict(ir.joins(owner))[value]
            return owner.condition, yes, no
        if is_op(value, "select"):
            return value.args[0], value.args[1], value.args[2]
        if is_op(value, "and", "or") and value.type == BOOL:
            left, right = value.args
            return (left, right, ir.FALSE) if value.name == "and" else (left, ir.TRUE, right)
        return None


class Path:
    """`given` takes some values, such as conditions, to what they are on this path."""

    def __init__(self, body: Body, given: Mapping[ir.Value, ir.Value]) -> None:
        self._body, self._given = body, given
        self._resolved: dict[ir.Value, ir.Value] = {}

    def assuming(self, condition: ir.Value, holds: bool) -> Path:
        if known(condition := self.resolve(condition)) is not None:
            return self
        path = Path(self._body, {**self._given, condition: ir.constant(holds, BOOL)})
        if is_op(condition, "not"):
            return path.assuming(condition.args[0], not holds)
        if choice := self._body.choice(condition):
            test, yes, no = choice
            for side, other, is_yes in (yes, no, True), (no, yes, False):
                if known(self.resolve(other)) == (not holds):
                    return path.assuming(test, is_yes).assuming(side, holds)
        return path

    def resolve_all(self, values: Iterable[ir.Value]) -> tuple[ir.Value, ...]:
        return tuple(map(self.resolve, values))

    def resolve(self, value: ir.Value) -> ir.Value:
        """Follow a value's choices for as long as the path decides them."""
        if value not in self._resolved:
            self._resolved[value] = self._follow(value)
        return self._resolved[value]

    def _follow(self, value: ir.Value) -> ir.Value:
        if value in self._given:
            return self.resolve(self._given[value])
        if is_op(value, "not") and value.type == BOOL:
            truth = known(self.resolve(value.args[0]))
            return value if truth is None else ir.constant(not truth, BOOL)
        if not (choice := self._body.choice(value)):
            return value
        condition = self.resolve(choice[0])
        if known(condition) is not None:
            return self.resolve(choice[1 if known(condition) else 2])
        if value.type != BOOL:
            return value
        yes, no = self.resolve_all(choice[1:])
        if yes is no and known(yes) is not None:
            return yes
        return condition if (yes, no) == (ir.TRUE, ir.FALSE) else value

    def is_same(self, a: ir.Value, b: ir.Value, depth: int = 10) -> bool:
        """Whether they are worked out alike, as in `if abs(a[i]) > best: best = abs(a[i])`."""
        a, b, body = self.resolve(a), self.resolve(b), self._body
        if a is b or not depth or a.type != b.type:
            return a is b
        if isinstance(a, ir.Op) and isinstance(b, ir.Op) and a.name == b.name:
            pairs = zip(a.args, b.args, strict=True)
        elif isinstance(a, ir.Load) and isinstance(b, ir.Load) and a.buffer is b.buffer:
            if a not in body.epochs or body.epochs[a] != body.epochs.get(b):
                return False
            pairs = zip(a.index, b.index, strict=True)
        elif (first := body.choice(a)) and (second := body.choice(b)):
            pairs = zip(first, second, strict=True)
        else:
            return False
        return all(self.is_same(x, y, depth - 1) for x, y in pairs)


def dependents(block: ir.Block, seeds: Iterable[ir.Value]) -> set[object]:
    """The values, statements and private arrays in which some values may show."""
    found: set[object] = set(seeds)

    def scan(block: ir.Block, is_steered: bool) -> None:
        for s in block.statements:
            private = [s.buffer] if isinstance(s, ir.Access) and s.buffer.space == "private" else []
            if is_steered or not found.isdisjoint([*ir.controls(s), *private]):
                found.update([s, *s.defined, *ir.bound_inside(s), *private])
            found.update(value for value, sides in ir.joins(s) if not found.isdisjoint(sides))
            for inner in s.blocks:
                scan(inner, s in found)

    count = 0
    while count < len(found):
        count = len(found)
        scan(block, is_steered=False)
    return found
