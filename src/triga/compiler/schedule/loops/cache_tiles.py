"""What the moves that cut a CPU's loop into tiles have in common.

Each makes a parallel loop over the tiles, which threads run as scalar code. Its private arrays
belong to one tile, and the parallel loops inside it run in vector lanes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple, TypeAlias

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Draft, Values
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import I64, Type
from triga.compiler.schedule.loops.nest import LoopNest

# Takes an iteration's place and the values that are carried, and gives the next ones.
Turn: TypeAlias = Callable[[ir.Value, Values], Values | None]


@cache
def scratch(name: str, type: Type, size: int, number: int = 0) -> ir.Buffer:
    """Nests that ask for the same array share it, or each version of a loop would take stack."""
    return ir.Buffer(name, "private", type, size, is_divided=True)


def parallel(
    build: Builder,
    counts: Values,
    body: Callable[[Values, Values], Values | None],
    like: ir.Parallel | None = None,
    **changes: Any,
) -> Values:
    """A parallel loop, whose body maps the counters and the carried values to the next ones.

    It has the identity, the reductions and their initial values of the loop that it is `like`.
    """
    like = like or ir.Parallel((), (), (), (), ir.Block(), (), at=build.at)
    counters, at = tuple(ir.Variable(I64) for _ in counts), build.at
    carried, results = tuple(map(replace, like.carried)), tuple(map(replace, like.results))
    with build.inside(Draft(repeats=True)) as draft:
        block = draft.close(body(counters, carried) or ())
    build.at = at
    loop = replace(like, counters=counters, counts=tuple(counts), carried=carried, body=block)
    return build.emit(replace(loop, results=results, **changes)).results


def in_lanes(
    build: Builder,
    count: ir.Value,
    turn: Turn,
    initial: Values = (),
    like: ir.Parallel | None = None,
) -> Values:
    """An inner loop. It goes on with the reductions of the one that it is `like`."""

    def body(counters: Values, carried: Values) -> Values | None:
        return turn(counters[0], carried)

    return parallel(build, [count], body, like, initial=tuple(initial), id=object())


class Recipes:
    """The values among some statements that an iteration can work out again, at any later time.

    They are the operations, and the loads of what the nest never writes. Whoever repeats a load
    must know that the checks before it have passed.
    """

    def __init__(self, nest: LoopNest, statements: Iterable[ir.Statement]) -> None:
        self._varying = nest.varying
        self.statements: dict[object, ir.Statement] = {
            s: s
            for s in statements
            if isinstance(s, ir.Op) or (isinstance(s, ir.Load) and nest.is_read_only(s.buffer))
        }

    def needs(self, values: Iterable[ir.Value]) -> set[ir.Value]:
        """These values, and all of the nest's that go into them."""
        found: set[ir.Value] = set()
        pending = list(values)
        while pending:
            if (value := pending.pop()) in self._varying and value not in found:
                found.add(value)
                pending += self.statements[value].operands if value in self.statements else ()
        return found

    def sources(self, values: Iterable[ir.Value]) -> set[ir.Value]:
        """What they come from in the end: counters, and values that cannot be had again."""
        return {value for value in self.needs(values) if value not in self.statements}

    def steps(self, values: Iterable[ir.Value]) -> list[ir.Statement]:
        needed = self.needs(values)
        return [s for value, s in self.statements.items() if value in needed]

    def work_out(self, copy: Rewriter, values: Sequence[ir.Value]) -> list[ir.Value]:
        """Their sources must be bound."""
        return copy.inline(ir.Block(tuple(self.steps(values)), tuple(values)))


class Cut(NamedTuple):
    """An axis in pieces of at most `longest`, as even as multiples of `unit` can be.

    So that threads can share a small loop, there are `fewest` pieces if each still has four units.
    """

    axis: int
    longest: int
    unit: int
    fewest: int = 1

    def length(self, build: Builder, count: ir.Value) -> ir.Value:
        wanted = build.op("min", build.op("quot", count, 4 * self.unit), self.fewest)
        pieces = build.op("max", build.ceil_div(count, self.longest), build.op("max", wanted, 1))
        even = build.op("quot", build.op("max", build.op("sub", count, 1), 0), pieces)
        return build.multiply_add(build.op("quot", even, self.unit), self.unit, self.unit)


class CacheTile:
    """A row of it lies along the nest's last axis. One other axis may be cut too."""

    def __init__(
        self, loop: ir.Parallel, build: Builder, places: Values, lengths: Mapping[int, ir.Value]
    ) -> None:
        self.loop, self.build, self._corner, self._axes = loop, build, list(places), sorted(lengths)
        sides: list[ir.Value] = [ir.ONE]
        for axis in self._axes:
            self._corner[axis] = start = build.op("mul", places[axis], lengths[axis])
            sides.append(build.op("min", lengths[axis], build.op("sub", loop.counts[axis], start)))
        self.height, self.width = sides[-2:]

    def iteration(self, row: ir.Value, column: ir.Value) -> Rewriter:
        """A copier of the nest's statements, for one iteration in the tile."""
        copy, counters = Rewriter(self.build), self.loop.counters
        copy.bind(counters, self._corner)
        for axis, place in zip(self._axes[::-1], (column, row), strict=False):
            copy.mapping[counters[axis]] = self.build.op("add", self._corner[axis], place)
        return copy

    def sweep(
        self, turn: Callable[[ir.Value, ir.Value, Values], Values | None], initial: Values = ()
    ) -> Values:
        """Go through the tile row by row, carrying the nest's reductions or none."""
        build, like = self.build, self.loop if initial else None

        def along(row: ir.Value, so_far: Values) -> Values:
            return in_lanes(build, self.width, lambda j, own: turn(row, j, own), so_far, like)

        return build.for_(0, self.height, 1, initial, along)


def over_tiles(
    loop: ir.Parallel,
    build: Builder,
    cuts: Iterable[Cut],
    run: Callable[[CacheTile, Values], Values],
) -> Values:
    counts = list(loop.counts)
    lengths = {cut.axis: cut.length(build, counts[cut.axis]) for cut in cuts}
    for axis, length in lengths.items():
        counts[axis] = build.op(
            "quot", build.op("add", counts[axis], build.op("sub", length, 1)), length
        )

    def body(places: Values, carried: Values) -> Values:
        return run(CacheTile(loop, build, places, lengths), carried)

    return parallel(build, counts, body, loop, is_coarse=True)
