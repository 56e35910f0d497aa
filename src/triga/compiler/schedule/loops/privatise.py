"""Copies of the arrays that a loop updates at scattered places, so that it needs no atomics."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache, partial

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Values
from triga.compiler.ir.operations import identity
from triga.compiler.ir.positions import product, unravel
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import C128, F64, Type
from triga.compiler.schedule.loops.cache_tiles import in_lanes, parallel
from triga.compiler.schedule.loops.nest import LoopMove, LoopNest
from triga.compiler.transform.reductions import has_terms
from triga.compiler.transform.serialise import serialised

# For all the copies. Only what is used gets memory, and with less than 32 MiB the C library keeps
# that from one launch to the next.
ROOM_BYTES = 28 << 20
GAP = 128  # elements after each copy, so that no two threads write to one line of the cache


def type_of_copy(array: ir.Buffer, name: str) -> Type:
    """A float32 stops growing by ones at 2**24, so sums are kept in double precision."""
    return {"f": F64, "c": C128}.get(array.type.kind, array.type) if name == "add" else array.type


def capacity(arrays: int, type: Type) -> int:
    """The elements of all the copies of one among so many arrays."""
    return ROOM_BYTES // arrays // type.itemsize


@cache
def _room(type: Type, size: int, number: int) -> ir.Buffer:
    """All the loops of a kernel share it."""
    return ir.Buffer("copies", "frame", type, size, is_divided=True)


@dataclass(frozen=True)
class Privatise(LoopMove):
    """Cuts a loop into `shares`, each of which updates its own copy of these arrays.

    A second loop joins the copies in order, so floats come out the same from run to run. Each copy
    must be cleared and read, and no more threads can work than there are shares. A share runs in
    vector lanes or, if updates are most of its work, as scalar code. It regroups reductions.

    Whoever proposes it must know that for the launch the copies, with their gaps, are within
    `capacity`.
    """

    arrays: tuple[ir.Buffer, ...]
    shares: int
    has_lanes: bool
    is_final = True

    def is_legal(self, nest: LoopNest) -> bool:
        # Scalar code among vectors cannot see what an atomic gave.
        is_blind = set(ir.find(nest.loop.body, ir.Atomic)).isdisjoint(ir.uses(nest.loop.body))
        can_run = not nest.target.has_groups and (self.has_lanes or is_blind)
        return can_run and self.shares > 0 and set(self.arrays) <= set(nest.accumulators)

    def apply(self, nest: LoopNest, build: Builder) -> Values:
        # Scalar code leaves the lanes to those innermost loops that update nothing.
        def is_serial(inner: ir.Parallel) -> bool:
            return self.has_lanes or bool(ir.find(inner.body, ir.Atomic, ir.Parallel))

        loop = replace(nest.loop, body=serialised(nest.loop.body, is_serial))
        copies, names = {}, nest.accumulators
        for n, array in enumerate(self.arrays):
            type, axes = type_of_copy(array, names[array]), len(nest.variant.strides[array.number])
            room = _room(type, capacity(len(self.arrays), type), n)
            shape = tuple(ir.input_("extent", array.number, axis) for axis in range(axes))
            copies[array] = _Copies(array, names[array], room, shape)
        run, shares = partial(self._share, loop, build, copies), [ir.constant(self.shares)]
        results = parallel(build, shares, run, loop, is_coarse=True)
        for n, each in enumerate(copies.values()):
            join = partial(each.join, build, self.shares)
            parallel(build, each.shape or [ir.ONE], join, id=(loop.id, "join", n))
        return results

    def _share(
        self,
        loop: ir.Parallel,
        build: Builder,
        copies: dict[ir.Buffer, _Copies],
        counters: Values,
        carried: Values,
    ) -> Values:
        (share,), (*outer, inner) = counters, loop.counts
        for each in copies.values():
            each.clear(build, share)

        def redirect(copy: Rewriter, s: ir.Statement) -> Values | None:
            if not (isinstance(s, ir.Atomic) and (to := copies.get(s.buffer))):
                return None
            change = build.cast(copy.value(s.args[0]), to.room.type)
            place = to.place(build, share, copy.index(s))
            if self.has_lanes:  # which may meet, and so take turns
                build.atomic(s.name, to.room, [place], change)
            else:
                build.store(to.room, [place], build.op(s.name, build.load(to.room, place), change))
            return [identity(s.name, s.type)]  # which nothing reads

        length = build.ceil_div(product(build, loop.counts), self.shares)
        first = build.op("mul", share, length)
        last = build.op("min", build.op("add", first, length), product(build, loop.counts))

        def row(number: ir.Value, values: Values) -> Values:
            before, places = build.op("mul", number, inner), unravel(build, number, outer)
            start = build.op("max", build.op("sub", first, before), 0)
            stop = build.op("min", build.op("sub", last, before), inner)

            def iterate(step: ir.Value, so_far: Values) -> Values:
                copy = Rewriter(build, redirect)
                copy.bind(ir.bound_inside(loop), [*places, build.op("add", start, step), *so_far])
                return copy.inline(loop.body)

            count = build.op("max", build.op("sub", stop, start), 0)
            if self.has_lanes:
                return in_lanes(build, count, iterate, values, loop)
            return build.for_(0, count, 1, values, iterate)

        if not outer:
            return row(ir.ZERO, carried)
        ends = first, build.op("add", last, build.op("sub", inner, 1))
        top, bottom = (build.op("floordiv", end, build.op("max", inner, 1)) for end in ends)
        return build.for_(top, bottom, 1, carried, row)

    def __str__(self) -> str:
        names = ", ".join(f"`{array.name}`" for array in self.arrays)
        return f"updates of {names} go to {self.shares} copies, with no atomics"


@dataclass(frozen=True)
class _Copies:
    """Of one array, each packed in C's order."""

    array: ir.Buffer
    name: str
    room: ir.Buffer
    shape: tuple[ir.Value, ...]

    def place(self, build: Builder, share: ir.Value, index: Values) -> ir.Value:
        flat: ir.Value = ir.ZERO
        for position, length in zip(index, self.shape, strict=False):
            flat = build.multiply_add(flat, length, position)
        return build.multiply_add(share, build.op("add", product(build, self.shape), GAP), flat)

    def clear(self, build: Builder, share: ir.Value) -> None:
        start, nothing = self.place(build, share, ()), identity(self.name, self.room.type)

        def clear(n: ir.Value, _: Values) -> None:
            build.store(self.room, [build.op("add", start, n)], nothing)

        in_lanes(build, product(build, self.shape), clear)

    def join(self, build: Builder, shares: int, counters: Values, _: Values) -> None:
        """An element that nothing reached is left alone: it may be another task's, or absent."""
        index, nothing = counters[: len(self.shape)], identity(self.name, self.room.type)

        def take(share: ir.Value, so_far: Values) -> Values:
            own = build.load(self.room, self.place(build, share, index))
            return [build.op(self.name, *so_far, own)]

        def hand_over() -> None:
            old = build.cast(build.load(self.array, *index), total.type)
            build.store(
                self.array, index, build.cast(build.op(self.name, old, total), self.array.type)
            )

        (total,) = build.for_(0, shares, 1, [nothing], take)
        build.if_(has_terms(build, self.name, total), hand_over)
