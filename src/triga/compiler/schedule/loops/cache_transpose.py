"""Tiles for a loop whose arrays lie along different axes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Values
from triga.compiler.schedule.loops.cache_tiles import (
    CacheTile,
    Cut,
    Recipes,
    in_lanes,
    over_tiles,
    scratch,
)
from triga.compiler.schedule.loops.nest import LoopMove, LoopNest

_LINE = 16  # elements that fill whole vectors and lines of the cache
_PADDING = 8  # of a copy's rows, so that its columns do not fall in few of the cache's sets


def stageable(nest: LoopNest) -> list[ir.Load]:
    """The loads that every iteration makes, at places that follow from its counters alone."""
    loads, recipes = [], Recipes(nest, nest.loop.body.statements)
    for s in nest.loop.body.statements:
        if ir.contains(s, ir.Check):
            break
        is_repeatable = isinstance(s, ir.Load) and s in recipes.statements
        if is_repeatable and recipes.sources(s.defined) <= set(nest.loop.counters):
            loads.append(s)
    return [s for s in loads if isinstance(s, ir.Load)]


@dataclass(frozen=True)
class CacheTranspose(LoopMove):
    """Cuts the last axis and another into tiles, so that a line of the cache which one row
    touches is still there for the next.

    What the `staged` loads read is first copied, along the other axis. A column of the array itself
    may not fit the cache at all, if its rows are a power of two apart. It regroups reductions.
    """

    axis: int
    height: int
    width: int
    staged: tuple[ir.Load, ...]
    is_final = True

    def is_legal(self, nest: LoopNest) -> bool:
        loop = nest.loop
        can_cut = 0 <= self.axis < len(loop.counts) - 1 and min(self.height, self.width) > 0
        is_flat = not (nest.target.has_groups or nest.inner)
        return can_cut and is_flat and set(self.staged) <= set(stageable(nest))

    def apply(self, nest: LoopNest, build: Builder) -> Values:
        across = Cut(self.axis, self.height, min(self.height, _LINE))
        along = Cut(len(nest.loop.counts) - 1, self.width, min(self.width, _LINE))
        return over_tiles(nest.loop, build, [across, along], partial(self._run, nest))

    def _run(self, nest: LoopNest, tile: CacheTile, carried: Values) -> Values:
        loop, build, pitch = nest.loop, tile.build, self.height + _PADDING
        recipes = Recipes(nest, loop.body.statements)
        copies = {
            load: build.declare(scratch("staged", load.type, self.width * pitch, n))
            for n, load in enumerate(self.staged)
        }

        def fetch(column: ir.Value, row: ir.Value, _: Values) -> None:
            values = recipes.work_out(tile.iteration(row, column), self.staged)
            for buffer, value in zip(copies.values(), values, strict=True):
                build.store(buffer, [build.multiply_add(column, pitch, row)], value)

        def iterate(row: ir.Value, column: ir.Value, so_far: Values) -> Values:
            copy, place = tile.iteration(row, column), build.multiply_add(column, pitch, row)
            copy.bind(loop.carried, so_far)
            copy.bind(self.staged, [build.load(buffer, place) for buffer in copies.values()])
            rest = tuple(s for s in loop.body.statements if s not in copies)
            return copy.inline(ir.Block(rest, loop.body.yields))

        build.for_(
            0, tile.width, 1, (), lambda j, _: in_lanes(build, tile.height, partial(fetch, j))
        )
        return tile.sweep(iterate, carried)

    def __str__(self) -> str:
        return f"in tiles of {self.height} x {self.width}"
