"""Gathers a GPU group's updates of a small array in local memory."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import partial

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Values
from triga.compiler.ir.operations import identity
from triga.compiler.ir.positions import unravel
from triga.compiler.ir.types import C128, F64, U32, Type
from triga.compiler.schedule.loops import tiles
from triga.compiler.schedule.loops.nest import LoopMove, LoopNest
from triga.compiler.schedule.loops.tiles import ITEMS, GroupTile, IterationCopier
from triga.compiler.transform.reductions import has_terms


def local_updates(nest: LoopNest) -> dict[ir.Buffer, list[ir.Atomic]]:
    """The accumulators that local memory can stand in for, with their updates."""
    updates = ir.find(nest.loop.body, ir.Atomic)
    return {
        array: [s for s in updates if s.buffer is array]
        for array in nest.accumulators
        if array.type.itemsize >= 4
    }


@dataclass(frozen=True)
class UpdateLocally(LoopMove):
    """Gives each group its own copy of the first so many elements of some arrays.

    The group takes `rows` of `columns` iterations, a `batch` at a time in each item, and then hands
    in the elements that it changed. Groups no longer wait for each other at every update, but each
    clears and reads its copies. With several `replicas`, neighbouring items do not wait either.
    Floating-point updates are regrouped, as atomics may always be.
    """

    sizes: tuple[tuple[ir.Buffer, int], ...]
    rows: int
    columns: int
    batch: int
    replicas: int

    def is_legal(self, nest: LoopNest) -> bool:
        if not tiles.can_tile(nest):
            return False
        needed = self.replicas * sum(
            size * _type_of_copy(nest, array).itemsize for array, size in self.sizes
        )
        is_known = local_updates(nest).keys() >= dict(self.sizes).keys()
        has_rows = self.rows == 1 or len(nest.loop.counts) > 1
        is_even = self.columns % (self.batch * ITEMS) == 0
        return is_known and has_rows and is_even and 0 < needed <= tiles.local_room(nest.target)

    def apply(self, nest: LoopNest, build: Builder) -> Values:
        axes = reversed(range(len(nest.loop.counts)))
        lengths = dict(zip(axes, (self.columns, self.rows), strict=False))
        return tiles.emit_groups(tiles.fused(nest), build, lengths, partial(self._run, lengths))

    def _run(self, lengths: dict[int, int], tile: GroupTile) -> None:
        build, nest, updates = tile.build, tile.nest, local_updates(tile.nest)
        copies = {
            array: _Copy(tile, n, updates[array][0], size, self.replicas)
            for n, (array, size) in enumerate(self.sizes)
        }
        unchecked = itertools.takewhile(
            lambda s: not ir.contains(s, ir.Check), nest.loop.body.statements
        )
        early = [s for s in tiles.early_values(nest, [*unchecked]) if isinstance(s, ir.Load)]
        across, *down = lengths

        def batch(row: ir.Value, first: ir.Value, _: Values) -> None:
            columns = (build.op("add", first, n * ITEMS) for n in range(self.batch))
            places = [{across: column, **dict.fromkeys(down, row)} for column in columns]
            # Beyond the edge an item repeats its own loads, as no barrier orders it with others.
            loaded = []
            for place in places:
                column = build.op(
                    "select", tile.holds({across: place[across]}), place[across], first
                )
                ahead = tile.iteration(place | {across: column})
                loaded.append({load: ahead.early(load) for load in early})
            for place, given in zip(places, loaded, strict=True):
                iteration = _Redirected(nest, build, tile.iteration(place).mapping | given, copies)
                build.if_(
                    tile.holds({across: place[across]}), partial(iteration.inline, nest.loop.body)
                )

        def run_row(row: ir.Value, _: Values) -> None:
            width = tile.length(across, self.columns)
            build.for_(tile.item, width, self.batch * ITEMS, (), partial(batch, row))

        for copy in copies.values():
            build.for_(tile.item, copy.size * self.replicas, ITEMS, (), copy.clear)
        build.barrier()
        build.for_(0, tile.length(down[0], self.rows) if down else 1, 1, (), run_row)
        build.at = nest.loop.at
        build.barrier()
        for copy in copies.values():
            build.for_(tile.item, copy.size, ITEMS, (), copy.hand_in)

    def __str__(self) -> str:
        return f"{', '.join(array.name for array, _ in self.sizes)} updated in local memory"


def _type_of_copy(nest: LoopNest, array: ir.Buffer) -> Type:
    """Sums that are to be kept in double precision must not lose it on the way."""
    is_widened = any((s.region, s.array) == (nest.loop.id, array) for s in nest.variant.widened)
    if is_widened and nest.target.float64 and nest.target.atomics64:
        return C128 if array.type.kind == "c" else F64
    return array.type


class _Copy:
    """GPUs add 32-bit integers in local memory at once, and others by trial and error. So the sum
    of 64-bit integers is kept as two halves."""

    def __init__(
        self, tile: GroupTile, number: int, update: ir.Atomic, size: int, replicas: int
    ) -> None:
        self.replicas, self.own = replicas, tile.build.op("rem", tile.item, replicas)
        self.build, self.name, self.array, self.size = tile.build, update.name, update.buffer, size
        self.extents = [ir.input_("extent", self.array.number, n) for n in range(len(update.index))]
        self.type = _type_of_copy(tile.nest, self.array)
        is_split = self.name == "add" and self.type.kind in "iu" and self.type.itemsize == 8
        types = [U32, U32] if is_split else [self.type]
        self.parts = [
            tiles.local_buffer(2 * number + n, t, size * replicas) for n, t in enumerate(types)
        ]

    def clear(self, place: ir.Value, _: Values) -> None:
        for part in self.parts:
            self.build.store(part, [place], identity(self.name, part.type))

    def update(self, index: Values, term: ir.Value) -> None:
        build, place = self.build, index[0]
        for position, extent in zip(index[1:], self.extents[1:], strict=True):
            place = build.multiply_add(place, extent, position)

        def directly() -> None:
            build.atomic(self.name, self.array, index, term)

        own = build.multiply_add(place, self.replicas, self.own)
        build.if_(build.op("lt", place, self.size), partial(self._add, own, term), directly)

    def _add(self, place: ir.Value, term: ir.Value) -> None:
        build, low = self.build, self.build.cast(term, self.parts[0].type)
        old = build.atomic(self.name, self.parts[0], [place], low)
        if len(self.parts) > 1:
            carry = build.cast(build.op("lt", build.op("add", old, low), old), U32)
            high = build.op("add", build.cast(build.op("shr", term, 32), U32), carry)

            def pass_on() -> None:
                build.atomic("add", self.parts[1], [place], high)

            build.if_(build.op("ne", high, 0), pass_on)

    def hand_in(self, place: ir.Value, _: Values) -> None:
        """An element that nothing changed may not be on this device at all."""
        build, type = self.build, self.array.type

        def gather(replica: ir.Value, so_far: Values) -> Values:
            at = build.multiply_add(place, self.replicas, replica)
            share, *high = (build.cast(build.load(part, at), self.type) for part in self.parts)
            if high:
                share = build.op("or", build.op("shl", high[0], 32), share)
            return [build.op(self.name, so_far[0], share)]

        (total,) = build.for_(0, self.replicas, 1, [identity(self.name, self.type)], gather)
        total = build.cast(total, type)

        def update() -> None:
            build.atomic(self.name, self.array, unravel(build, place, self.extents), total)

        build.if_(has_terms(build, self.name, total), update)


class _Redirected(IterationCopier):
    def __init__(
        self,
        nest: LoopNest,
        build: Builder,
        given: dict[ir.Value, ir.Value],
        copies: dict[ir.Buffer, _Copy],
    ) -> None:
        super().__init__(nest, build, given)
        self.copies = copies

    def rewrite(self, statement: ir.Statement) -> Values:
        if isinstance(statement, ir.Atomic) and statement.buffer in self.copies:
            self.copies[statement.buffer].update(
                self.index(statement), self.value(statement.args[0])
            )
            return [identity(statement.name, statement.type)]  # which nothing reads
        return super().rewrite(statement)
