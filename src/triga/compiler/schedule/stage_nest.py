"""A stage that is to be scheduled, with the facts that its moves depend on."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from triga.compiler.analysis.variance import Variance
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.affine import form_of, term, weighted_sum
from triga.compiler.ir.folding import is_op, known
from triga.compiler.ir.operations import COMPARISONS
from triga.compiler.ir.types import BOOL, I64
from triga.compiler.transform.stages import Stage

_WIDEST_MARGIN = 16  # iterations at an end of an axis


class Edge(NamedTuple):
    """An operation that gives its `operand` unchanged, except towards the ends of a row.

    Or a test, which has its `outcome` while the operand is at least `margin` within the bound.
    """

    op: ir.Op
    kind: Literal["wrap", "mask", "floor", "ceiling"]
    operand: ir.Value
    bound: ir.Value
    margin: int = 0
    outcome: ir.Value | None = None


@dataclass(frozen=True, eq=False)
class StageNest:
    """A *row* of a parallel loop is the iterations that differ only in the last counter."""

    stage: Stage
    is_open_ended: bool  # only the device knows its extent
    aliased: frozenset[int] = frozenset()

    @property
    def loop(self) -> ir.Parallel | None:
        return self.stage.region if isinstance(self.stage.region, ir.Parallel) else None

    @cached_property
    def inner(self) -> list[ir.Parallel]:
        """The loops that get the lanes, if it is not the outer one."""
        return ir.find(self.loop.body, ir.Parallel) if self.loop else []

    @property
    def team(self) -> ir.Team:
        return self.loop.team if self.loop and self.inner else ir.Team()

    @property
    def is_coarse(self) -> bool:
        """Whether each iteration, or group, is a piece of work for one of a CPU's threads."""
        return self.loop.is_coarse if self.loop else self.has_lone_items

    @property
    def is_chain(self) -> bool:
        return self.loop is not None and self.loop.is_chain

    @property
    def has_lone_items(self) -> bool:
        """Groups of one item are plain scalar code, each a piece of work for one thread."""
        return isinstance(self.stage.region, ir.Groups) and self.stage.region.size == (1, 1, 1)

    @property
    def needs_bounded_grid(self) -> bool:
        """The frame holds only so many partial results, and no grid covers an unknown extent."""
        return self.is_open_ended or (self.loop is not None and self.stage.partials is not None)

    @cached_property
    def edges(self) -> list[Edge]:
        ops = ir.find(self.loop.body, ir.Op) if self.loop and not self.inner else ()
        edges = (edge for op in ops for edge in _as_edges(op) if op in self._addressing)
        clamps = [
            e for e in edges if (self._slopes.get(e.operand), self._slopes.get(e.bound)) == (1, 0)
        ]
        axes = [*zip(self.loop.counters, self.loop.counts, strict=True)] if self.loop else []
        tests = (
            _as_test(op, *axis)
            for op in ops
            for axis in axes
            if known(axis[1]) is None or axis is axes[-1]
        )
        return [*clamps, *filter(None, tests)]

    @cached_property
    def output(self) -> ir.Store | None:
        """The first store that fills the rows of an array which the loop never reads."""
        body = self.loop.body if self.loop and not self.inner else ir.Block()
        read = {s.buffer.number for s in ir.find(body, ir.Load, ir.Atomic)}
        stores = (s for s in body.statements if isinstance(s, ir.Store))
        fresh = (s for s in stores if s.buffer.space == "argument" and s.buffer.number not in read)
        return next((s for s in fresh if self._slopes.get(s.index[0]) == 1), None)

    @cached_property
    def _addressing(self) -> set[ir.Value]:
        """What goes into addresses. Any other clamp is as quick in a vector as it is left out."""
        assert self.loop is not None
        found = {position for access in ir.accesses(self.loop.body) for position in access.index}
        for op in reversed(ir.find(self.loop.body, ir.Op)):
            found.update(op.args if op in found else ())
        return found

    @cached_property
    def _slopes(self) -> dict[ir.Value, int | None]:
        """Along a row, of the integers that can be worked out before the row starts."""
        assert self.loop is not None
        body, late = self.loop.body, set[ir.Value](self.loop.carried)
        for s in ir.walk(body):
            if not (isinstance(s, ir.Op) and s.type == I64 and late.isdisjoint(s.args)):
                late.update(s.defined, ir.bound_inside(s))
        early = tuple(s for s in ir.walk(body) if isinstance(s, ir.Op) and s not in late)
        variance = Variance(ir.Block(early), {self.loop.counters[-1]: 1})
        return {value: variance.stride(value) for value in ir.uses(body) if value not in late}


def _as_edges(op: ir.Op) -> Iterator[Edge]:
    if op.type != I64:
        return
    if is_op(op, "mod", "rem", "rem32", "wrap"):
        yield Edge(op, "wrap", op.args[0], op.args[1])
    elif op.name == "and" and (mask := known(op.args[1])) and mask & mask + 1 == 0:
        yield Edge(op, "mask", op.args[0], op.args[1])
    elif is_op(op, "max", "larger", "min", "smaller"):
        for operand, bound in (op.args, op.args[::-1]):
            yield Edge(op, "floor" if op.name in ("max", "larger") else "ceiling", operand, bound)


def _as_test(op: ir.Op, counter: ir.Value, count: ir.Value) -> Edge | None:
    """One of a counter against a place near an end of its axis, as in `if j < n - 1`."""
    if op.name not in COMPARISONS or op.args[0].type != I64:
        return None
    gap = weighted_sum(zip(map(form_of, op.args), (-1, 1), strict=True))
    slope = dict(gap.terms).get(counter, 0)
    # In a branch the count is no longer plain, but an array's length is likely to be near it.
    lengths = (v for v, _ in gap.terms if isinstance(v, ir.Input) and v.name == "extent")
    ends: list[tuple[Literal["floor", "ceiling"], ir.Value]] = [("floor", ir.ZERO)]
    ends += [("ceiling", end) for end in (count, *lengths)]
    for kind, end in ends if abs(slope) == 1 else ():
        terms, offset = weighted_sum([(gap, slope), (term(counter), -1), (form_of(end), 1)])
        if not terms and abs(offset) <= _WIDEST_MARGIN:
            # The gap is slope * (counter - end + offset), whose sign is the same in all the middle.
            inwards = 1 if kind == "floor" else -1
            is_positive = slope == inwards
            holds = op.name == "ne" or (op.name != "eq" and is_positive)
            takes_zero = op.name == ("le" if is_positive else "lt")
            return Edge(
                op, kind, counter, end, 1 - takes_zero - inwards * offset, ir.constant(holds, BOOL)
            )
    return None
