"""How long loops may be in one launch, for the heuristics. Each answer is a true upper bound."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

from triga.compiler.analysis.ranges import Ranges, hull
from triga.compiler.analysis.walk import Walk
from triga.compiler.ir import nodes as ir
from triga.compiler.signature import LONGEST_AXIS

_UNBOUNDED = 2**31 - 1  # a bound from here on only reflects the type of an element


class Sizes:
    """The inputs may be formulas, so that each comparison of an answer becomes a guard."""

    def __init__(self, body: ir.Block, inputs: Mapping[ir.Value, int]) -> None:
        self._body, self._inputs = body, inputs

    def of(self, count: ir.Value) -> int | None:
        """The greatest value of an integer, or None if only the data bound it."""
        _, low, high = self._ranges_for(count).estimate(count)
        return high if low == high or high < _UNBOUNDED else None

    def exact(self, value: ir.Value) -> int | None:
        """An integer that the launch alone decides."""
        return self._ranges.estimate(value).point

    def turns(self, span: ir.Span) -> int | None:
        step = self._ranges.estimate(span.step)
        ends = (span.stop, span.start) if step.high > 0 else (span.start, span.stop)
        _, low, high = self._ranges_for(*ends).difference(*ends)
        if low != high and high >= _UNBOUNDED:
            return None
        return -(-max(high, 0) // max(step.low, -step.high, 1))

    def exact_turns(self, span: ir.Span) -> int | None:
        """If the loop always takes the same number."""
        step, way = self._ranges.estimate(span.step), self._ranges.difference(span.stop, span.start)
        return None if step.point is None or way.point is None else self.turns(span)

    def extent(self, array: ir.Buffer, axis: int) -> int:
        if array.space != "argument":
            return array.size
        return self._inputs.get(ir.input_("extent", array.number, axis), LONGEST_AXIS)

    def _ranges_for(self, *values: ir.Value) -> Ranges:
        """Only a walk bounds what loops carry, such as the length of an array that shrinks."""
        return self._ranges if self._carried.isdisjoint(values) else self._walked

    @cached_property
    def _carried(self) -> set[ir.Value]:
        """What the serial loops round regions carry, and all that is worked out from it."""
        loops = [s for s in ir.find(self._body, ir.Loop) if s.carried and ir.holds_region(s)]
        found: set[ir.Value] = {value for s in loops for value in (*s.carried, *s.results)}
        for s in ir.walk(self._body) if found else ():
            if isinstance(s, ir.If) or (isinstance(s, ir.Op) and not found.isdisjoint(s.args)):
                found.update(s.defined)
        return found

    @cached_property
    def _walked(self) -> Ranges:
        return Walk(self._body, self._inputs, {}).ranges

    @cached_property
    def _ranges(self) -> Ranges:
        ranges = Ranges()
        ranges.bounds = {key: (value, value) for key, value in self._inputs.items()}
        for s in ir.walk(self._body):
            if isinstance(s, ir.Parallel):
                for counter, count in zip(s.counters, s.counts, strict=True):
                    ranges.bounds[counter] = 0, max(ranges.estimate(count).high - 1, 0)
            elif isinstance(s, ir.Loop) and s.span:
                ends = map(ranges.estimate, (s.span.start, s.span.stop))
                ranges.bounds[s.span.counter] = hull(*ends)
        return ranges
