"""What the sizes of one launch settle about whole arrays.

The front end cannot know whether a slice is clipped or a length is 1, so it emits the choice. Here
the kernel is run on intervals, and each choice that always goes one way is replaced by its outcome.
Indices then become the plain sums that a person would have written. Most launches of a kernel
settle everything alike, and so share their code.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from triga.compiler.analysis.ranges import Interval, hull
from triga.compiler.analysis.walk import Guards, Walk
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.affine import form_of
from triga.compiler.ir.builder import Builder, Draft, Values
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import I64
from triga.compiler.transform.prune import prune
from triga.compiler.transform.serialise import as_serial

# An axis of what the first part names: a temporary, a parallel loop or a routine's first array.
Dimension: TypeAlias = tuple[Hashable, int]
Renaming: TypeAlias = tuple[tuple[ir.Value, ir.Value, int], ...]  # each equals a name plus so much

_LONG, _WIDEST_MARGIN = 24, 2


class Settled(NamedTuple):
    equals: frozenset[tuple[ir.Value, ir.Value]]  # values, each with one that it always equals
    checks: frozenset[ir.Check]  # that could not be proved


def extents_of(shapes: Sequence[Sequence[int]]) -> dict[ir.Value, int]:
    return {
        ir.input_("extent", number, axis): length
        for number, shape in enumerate(shapes)
        for axis, length in enumerate(shape)
    }


def equal_extents(extents: Mapping[ir.Value, int]) -> Renaming:
    """One name for each length, so that what follows from equal ones is seen to be equal.

    Long ones that differ by a little share a name too, as those of a staggered grid do.
    """
    names: dict[int, tuple[ir.Value, int]] = {1: (ir.ONE, 0)}
    for extent, n in extents.items():
        if n not in names:
            near = range(-_WIDEST_MARGIN, _WIDEST_MARGIN + 1) if n >= _LONG else [0]
            names = {n + offset: (extent, offset) for offset in near} | names
    return tuple((extent, *names[n]) for extent, n in extents.items())


def renamed(block: ir.Block, renaming: Renaming) -> ir.Block:
    copy = _Renamer()
    copy.mapping = {extent: copy.build.op("add", name, offset) for extent, name, offset in renaming}
    return prune(copy.run(block))


class _Renamer(Rewriter):
    """Also gives one name to the integers that a loop keeps equal, such as the lengths of arrays
    that shrink by one mask. It supposes that those which start equal do, and then looks."""

    def rewrite_loop(self, loop: ir.Loop) -> Values:
        labels: list[object] = [
            start if start.type == I64 and ir.holds_region(loop) else object()
            for start in self.values(loop.initial)
        ]
        while len(set(labels)) < len(labels):
            firsts = [labels.index(label) for label in labels]
            joined = Rewriter()
            joined.bind(loop.carried, [loop.carried[n] for n in firsts])
            head = joined.run(loop.head)
            joined.build.drafts.append(Draft())
            body = joined.run(loop.body)
            refined: list[object] = list(zip(firsts, body.yields, strict=True))
            if len(set(refined)) == len(set(labels)):
                results = super().rewrite_loop(replace(loop, head=head, body=body))
                return [results[n] for n in firsts]
            labels = refined
        return super().rewrite_loop(loop)


class ShapeWalk(Walk):
    def __init__(
        self,
        block: ir.Block,
        inputs: Mapping[ir.Value, int],
        magnitudes: Mapping[ir.Value, Interval],
    ) -> None:
        self.lengths: dict[Dimension, Interval] = {}
        self._equals: dict[ir.Value, ir.Value] = {}
        super().__init__(block, inputs, magnitudes)
        self.settled = Settled(frozenset(self._equals.items()), frozenset(self.unproved))

    def _statement(self, s: ir.Statement, guards: Guards) -> int | None:
        match s:
            case ir.Op(name="min" | "max" | "select") if s.type == I64:
                self._equate(s, self._outcome(s))
            case ir.Op() | ir.Load() | ir.Store() | ir.Atomic():
                pass
            case ir.Allocate():
                self._measure(s.buffer, s.lengths)
            case ir.Parallel():
                self._measure(s.id, s.counts)
                self._loop(as_serial(s), guards)
            case _:
                if isinstance(s, ir.Loop) and s.routine and s.routine.shapes:
                    self._measure(s.id, s.routine.shapes[0])
                work = super()._statement(s, guards)
                if isinstance(s, ir.If | ir.Loop) and work is not None and self._noting:
                    self._note_unchanged(s)
                return work
        return 0

    def _outcome(self, op: ir.Op) -> ir.Value | None:
        left, right = op.args[-2:]
        if op.name == "select" and (truth := self.ranges.truth(op.args[0])) is not None:
            return left if truth and self.ranges.difference(left, right).point != 0 else right
        _, low, high = self.ranges.difference(left, right)
        if op.name == "select":
            return right if low == high == 0 else None
        left_wins, right_wins = (high <= 0, low >= 0) if op.name == "min" else (low >= 0, high <= 0)
        return left if left_wins else right if right_wins else None

    def _equate(self, op: ir.Op, outcome: ir.Value | None) -> None:
        same = self.ranges.same
        if outcome is None:
            same.pop(op, None)
            return
        same[op] = same.get(outcome, outcome)
        if self._noting:
            self._equals[op] = outcome

    def _note_unchanged(self, s: ir.If | ir.Loop) -> None:
        """As the lengths are of an array that a loop replaces by one of the same shape."""
        if isinstance(s, ir.Loop):
            sources = [[initial] for initial in s.initial]
        else:
            sources = list(map(list, zip(s.then.yields, s.otherwise.yields, strict=True)))
        for n, result in enumerate(s.results):
            if result.type != I64 or self.ranges.estimate(result).point is None:
                continue
            if isinstance(s, ir.Loop):
                self._equals |= dict.fromkeys([s.carried[n], result], s.initial[n])
                continue
            for source in sources[n]:
                if self.ranges.estimate(source).point == self.ranges.estimate(result).point:
                    self._equals[result] = source

    def _measure(self, name: Hashable, lengths: Values) -> None:
        for axis, length in enumerate(lengths if self._noting else ()):
            found = self.ranges.estimate(length)[1:]
            self.lengths[name, axis] = hull(found, self.lengths.get((name, axis), found))


def settle(block: ir.Block, settled: Settled) -> ir.Block:
    return prune(_Settler(settled).run(block))


class _Settler(Rewriter):
    def __init__(self, settled: Settled) -> None:
        super().__init__()
        self.equals, self.checks = dict(settled.equals), settled.checks

    def rewrite(self, s: ir.Statement) -> Values:
        if isinstance(s, ir.Check) and s not in self.checks:
            return ()
        if isinstance(s, ir.Op) and s in self.equals:
            return [self.value(self.equals[s])]
        news = super().rewrite(s)
        if isinstance(s, ir.Op) and s.name == "sub" and s.type == I64:
            return [cancelled(self.build, news[0])]
        if isinstance(s, ir.If | ir.Loop):
            return [self._unchanged(old) or new for old, new in zip(s.results, news, strict=True)]
        return news

    def fresh(self, olds: Sequence[ir.Variable]) -> tuple[ir.Variable, ...]:
        news = super().fresh(olds)
        self.mapping |= {old: same for old in olds if (same := self._unchanged(old))}
        return news

    def _unchanged(self, old: ir.Value) -> ir.Value | None:
        """Made here from the launch's inputs, as what it equals may stand in a branch."""
        return self.build.from_inputs(self.value(self.equals[old])) if old in self.equals else None


def cancelled(build: Builder, difference: ir.Value) -> ir.Value:
    """The length of `a[i : i + k]`, say, must not seem to depend on `i`."""
    terms, offset = form_of(difference)
    if len(terms) > 1 or abs(offset) >= 2**62:
        return difference
    ((term, weight),) = terms or {(ir.ZERO, 0)}
    return build.multiply_add(term, weight, offset)
