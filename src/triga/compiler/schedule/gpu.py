"""Stages as GPU kernels, and the shape of their launches.

A loop's last axis goes across a group and its last but one down it. The host shapes the grid if it
knows the extents. Otherwise the grid is flat, and the groups work out how to tile the loop.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import TypeAlias

from triga.compiler.analysis.variance import synchronises
from triga.compiler.analysis.walk import Extent
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Values
from triga.compiler.ir.items import LOCAL_IDS
from triga.compiler.ir.positions import product, unravel
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import BOOL
from triga.compiler.lower.collectives import Collectives
from triga.compiler.lower.containment import contain_failures
from triga.compiler.schedule.moves import Batch, Group, Schedule, StrideGrid
from triga.compiler.schedule.teams import TeamCode
from triga.compiler.signature import Target, Triple
from triga.compiler.transform.stages import Stage

# Whether no stage or launch that this one depends on has failed. If one has, it does nothing.
CLEAN = ir.input_("clean", type=BOOL)
_ROW_SHIFT = ir.input_("row_shift")
_ONE_ROW = 30  # a shift that puts all of a group's items in its first row

Inputs: TypeAlias = dict[ir.Value, int]


def group_size(schedule: Schedule) -> Triple:
    if isinstance(region := schedule.nest.stage.region, ir.Groups):
        return region.size
    return (schedule.find(Group) or Group(1)).size, 1, 1


def launches(
    schedule: Schedule, extent: Extent | None, target: Target
) -> Iterator[tuple[Triple, Inputs]]:
    """The grids that cover the stage, each with the inputs that tell it where it lies."""
    stage = schedule.nest.stage
    inputs: Inputs = {}
    if stage.region is None:
        grid = [1, 1, 1]
    elif extent is None:
        grid = [0, 0, 0]
    elif isinstance(stage.region, ir.Groups):
        stride = schedule.find(StrideGrid)
        grid = [min(math.prod(extent.counts), stride.most), 1, 1] if stride else [*extent.counts]
    else:
        grid, inputs[_ROW_SHIFT] = _grid(schedule, extent.counts)
    inputs[stage.pieces] = math.prod(grid)
    inputs |= {ir.input_("num_groups", d): count for d, count in enumerate(grid)}
    limits = zip(grid, target.max_groups, strict=True)
    starts = ([n * most for n in range(-(-count // most))] for count, most in limits)
    for first in itertools.product(*starts):
        x, y, z = (min(grid[d] - first[d], target.max_groups[d]) for d in range(3))
        yield (x, y, z), inputs | {ir.input_("first_group", d): first[d] for d in range(3)}


def _grid(schedule: Schedule, counts: tuple[int, ...]) -> tuple[list[int], int]:
    size, across = group_size(schedule)[0], counts[-1]
    batch = (schedule.find(Batch) or Batch(1)).count
    has_rows = len(counts) > 1 and not schedule.nest.inner
    is_narrow = has_rows and across <= size  # so that a group can take several rows
    shift = max(across - 1, 1).bit_length() if is_narrow else 0
    if not is_narrow or size % (1 << shift):
        shift = _ONE_ROW
    width, height = min(1 << shift, size), max(size >> shift, 1)
    if schedule.nest.inner:
        grid = [-(-math.prod(counts) // (size // schedule.nest.team.width)), 1, 1]
    elif len(counts) == 1:
        grid = [-(-across // (width * batch)), 1, 1]
    elif schedule.nest.is_open_ended:
        grid = [-(-across // width) * -(-math.prod(counts[:-1]) // (height * batch)), 1, 1]
    else:
        down = -(-counts[-2] // (height * batch))
        grid = [-(-across // width), down, math.prod(counts[:-2])]
    if stride := schedule.find(StrideGrid):
        grid = _bounded(grid, stride.most)
    return grid, shift


def _bounded(grid: list[int], room: int) -> list[int]:
    bounded = []
    for count in grid:
        bounded.append(-(-count // -(-count // room)))  # the fewest that need no more rounds
        room //= bounded[-1]
    return bounded


def code(schedule: Schedule, target: Target) -> ir.Block:
    stage, size = schedule.nest.stage, group_size(schedule)
    region, collectives, copy = stage.region, Collectives(size, target), Rewriter()
    if region is None:
        _serial(copy, stage, size[0], collectives)
    else:
        copy.inline(stage.body)
        copy.build.at = region.at
        if isinstance(region, ir.Groups):
            stage.branch(copy, lambda one: _groups(copy, schedule.of_version(one)))
        else:
            totals = stage.branch(
                copy, lambda one: _Grid(copy, schedule.of_version(one), collectives).emit()
            )
            if stage.partials:
                _leave_partials(copy.build, stage, collectives, totals)
    body = copy.build.draft.close()
    may_return = target.runs_items_together and not ir.find(body, ir.Check)
    if not may_return and any(map(synchronises, body.statements)):
        body = contain_failures(body, CLEAN, splits_branches=not target.runs_items_together)
    elif body.statements:
        gate = ir.Check(CLEAN, ir.EARLIER_FAULT, (), at=body.statements[0].at)
        body = ir.Block((gate, *body.statements))
    return collectives.expand(body)


def _groups(copy: Rewriter, schedule: Schedule) -> Values:
    build, region = copy.build, schedule.nest.stage.region
    assert isinstance(region, ir.Groups)
    counts = copy.values(region.counts)
    ids, grid = ([ir.input_(name, d) for d in range(3)] for name in ("group_id", "num_groups"))

    def run_group(position: Values) -> None:
        copy.bind(region.counters, [*position, *LOCAL_IDS])
        copy.inline(region.body)

    def turn(group: ir.Value, _: Values) -> None:
        run_group(unravel(build, group, counts[::-1])[::-1])
        build.barrier()  # the next group takes over the local memory

    if schedule.find(StrideGrid):
        return build.for_(ids[0], product(build, counts), grid[0], (), turn)
    # The grid is too large if a branch is not taken, or if another version needs more groups.
    tests = (build.op("lt", ids[d], counts[d]) for d in range(3) if counts[d] is not grid[d])
    is_exact = not (schedule.nest.is_open_ended or schedule.nest.stage.may_be_skipped)
    is_wanted = ir.TRUE if is_exact else build.all(tests)
    return build.if_(is_wanted, lambda: run_group(ids))


def _serial(copy: Rewriter, stage: Stage, size: int, collectives: Collectives) -> None:
    build, item = copy.build, ir.input_("local_id", 0)
    build.at = stage.body.statements[0].at
    if stage.partials is None:
        copy.inline(stage.body)
        return
    shares = stage.partials.gather(build, item, size)
    copy.bind(stage.partials.totals, collectives.reduce(build, stage.partials.reductions, shares))
    build.if_(build.op("eq", item, 0), lambda: copy.inline(stage.body))


def _leave_partials(build: Builder, stage: Stage, collectives: Collectives, shares: Values) -> None:
    partials = stage.partials
    assert partials is not None
    totals = collectives.reduce(build, partials.reductions, shares)
    piece: ir.Value = ir.ZERO
    for d in (2, 1, 0):
        piece = build.multiply_add(piece, ir.input_("num_groups", d), ir.input_("group_id", d))
    is_first = build.op("eq", ir.input_("local_id", 0), 0)
    build.if_(is_first, lambda: partials.store(build, piece, totals))


class _Grid:
    def __init__(self, copy: Rewriter, schedule: Schedule, collectives: Collectives) -> None:
        loop = schedule.nest.loop
        assert loop is not None
        self.copy, self.build, self.loop = copy, copy.build, loop
        self.size, self.strides = group_size(schedule)[0], schedule.find(StrideGrid)
        self.batch = (schedule.find(Batch) or Batch(1)).count
        self.counts = copy.values(loop.counts)
        self.nest, self.collectives = schedule.nest, collectives

    def emit(self) -> Values:
        build, counts, item = self.build, self.counts, ir.input_("local_id", 0)
        initial = self.copy.values(self.loop.initial)
        if self.nest.inner:
            return self._in_teams(initial)
        if len(counts) == 1:
            return self._over(
                *(0, ir.constant(self.size * self.batch), item, counts[0], initial),
                lambda x, values: self._batch(x, self.size, counts[0], lambda at: [at], values),
            )
        shift = self._own_shift() if self.nest.is_open_ended else build.op("and", _ROW_SHIFT, 31)
        width = build.op("min", build.op("shl", 1, shift), self.size)
        height = build.op("max", build.op("shr", self.size, shift), 1)
        row = build.op("shr", item, shift)
        column = build.op("sub", item, build.op("shl", row, shift))
        tile, first = (build.op("mul", each, self.batch) for each in (height, row))
        if self.nest.is_open_ended:
            return self._in_tiles((tile, width), (first, column), initial)

        def plane(z: ir.Value, values: Values) -> Values:
            outer = unravel(build, z, counts[:-2])

            def rows(y: ir.Value, values: Values) -> Values:
                def columns(x: ir.Value, values: Values) -> Values:
                    return self._batch(y, 1, counts[-2], lambda at: [*outer, at, x], values)

                return self._over(0, width, column, counts[-1], values, columns)

            return self._over(1, tile, first, counts[-2], values, rows)

        if len(counts) == 2:
            return plane(ir.ZERO, initial)
        return self._over(2, ir.ONE, ir.ZERO, product(build, counts[:-2]), initial, plane)

    def _own_shift(self) -> ir.Value:
        """As `_grid` chooses it, from the extent that the device has found."""
        build = self.build
        shift: ir.Value = ir.constant(_ONE_ROW)
        for bits in reversed(range((self.size & -self.size).bit_length())):
            shift = build.op("select", build.op("le", self.counts[-1], 1 << bits), bits, shift)
        return shift

    def _in_tiles(self, shape: Values, corner: Values, initial: Values) -> Values:
        """A flat grid takes the tiles in turn. All axes but the last count as one."""
        build, (*outer, across) = self.build, self.counts
        rows = product(build, [build.op("max", count, 0) for count in outer])
        tiles = [
            build.op("quot", build.op("add", count, build.op("sub", length, 1)), length)
            for count, length in zip((rows, build.op("max", across, 0)), shape, strict=True)
        ]

        def turn(tile: ir.Value, values: Values) -> Values:
            y, x = map(build.multiply_add, unravel(build, tile, tiles), shape, corner)
            return build.if_(
                build.all([build.op("lt", x, across), build.op("lt", y, rows)]),
                lambda: self._batch(y, 1, rows, lambda at: [*unravel(build, at, outer), x], values),
                lambda: values,
            )

        return self._over(0, ir.ONE, ir.ZERO, product(build, tiles), initial, turn)

    def _in_teams(self, initial: Values) -> Values:
        build, teams = self.build, self.size // self.loop.team.width
        total = product(build, self.counts)
        team = TeamCode(self.copy, self.loop, self.collectives, self.batch, self.nest.aliased)

        def turn(first: ir.Value, totals: Values) -> Values:
            row = build.op("add", first, team.number)
            exists = ir.TRUE if teams == 1 else build.op("lt", row, total)
            return team.iterate(unravel(build, row, self.counts), exists, totals)

        return self._over(0, ir.constant(teams), ir.ZERO, total, initial, turn)

    def _over(
        self,
        d: int,
        tile: ir.Value,
        offset: ir.Value,
        count: ir.Value,
        values: Values,
        body: Callable[[ir.Value, Values], Values],
    ) -> Values:
        """This item's positions along one dimension of the grid."""
        build = self.build
        first = build.multiply_add(ir.input_("group_id", d), tile, offset)
        if self.strides:
            step = build.op("max", build.op("mul", ir.input_("num_groups", d), tile), 1)
            return build.for_(first, count, step, values, body)
        return build.if_(build.op("lt", first, count), lambda: body(first, values), lambda: values)

    def _batch(
        self,
        first: ir.Value,
        spacing: int,
        count: ir.Value,
        indices: Callable[[ir.Value], Values],
        values: Values,
    ) -> Values:
        build = self.build

        def iterate(at: ir.Value, values: Values) -> Values:
            self.copy.bind((*self.loop.counters, *self.loop.carried), [*indices(at), *values])
            yields = self.copy.inline(self.loop.body)
            build.at = self.loop.at
            return yields

        def whole() -> Values:
            so_far = values
            for turn in range(self.batch):
                so_far = iterate(build.op("add", first, turn * spacing), so_far)
            return so_far

        if self.batch == 1:
            return whole()
        fits = build.op("lt", build.op("add", first, (self.batch - 1) * spacing), count)
        return build.if_(fits, whole, lambda: build.for_(first, count, spacing, values, iterate))
