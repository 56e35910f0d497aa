"""The way into the compiler, and the kernels that have temporaries to be rid of first."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from triga.compiler import pipeline
from triga.compiler.analysis.ranges import Interval
from triga.compiler.analysis.scalars import exact_values, indexing_scalars, rough_values
from triga.compiler.arrays.batches import choose_batches, in_batches
from triga.compiler.arrays.delinearise import delinearise
from triga.compiler.arrays.derived import Derived
from triga.compiler.arrays.fills import absorb_fills
from triga.compiler.arrays.inlining import inline_temporaries
from triga.compiler.arrays.placement import Placement, Room
from triga.compiler.arrays.shapes import (
    Dimension,
    Renaming,
    Settled,
    ShapeWalk,
    equal_extents,
    extents_of,
    renamed,
    settle,
)
from triga.compiler.arrays.snapshots import take_snapshots
from triga.compiler.arrays.targeting import left_to_libraries, on_cpu
from triga.compiler.arrays.triangles import in_blocks_of_rows
from triga.compiler.frontend.translate import Translation, translate
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.marks import levels_in
from triga.compiler.ir.requests import ROUTINES
from triga.compiler.ir.types import Type
from triga.compiler.ir.verifier import verify
from triga.compiler.lower.variant import fix_extents
from triga.compiler.schedule.choices import Choices
from triga.compiler.schedule.heuristics.libraries import is_worth_calling
from triga.compiler.signature import Argument, DescribeArray, Options, Target, Triple
from triga.compiler.specialisation import Specialisation, Translated, key_of
from triga.compiler.transform.checks import drop_masked_checks

if TYPE_CHECKING:
    from triga.compiler.derivatives.budget import Ledger, Spacings

_Layout: TypeAlias = tuple[Placement, ShapeWalk]

# A bound on a temporary is taken for its size if it is below this, or a few times the arguments'.
_MODEST_ELEMENTS, _TIMES_THE_ARGUMENTS = 2**22, 4
_CACHED_ELEMENTS = 2**18  # of the temporaries of a batch of iterations, on a CPU
_LEAST_GUESS, _LEAST_GUESSED_LENGTH, _GUESSED_PART = 2**12, 16, 64
_AMPLE_MEMORY = 4 << 30
_BATCH_IF_UNKNOWN = 1024  # iterations of a loop in which each has its own temporaries


def specialise(
    function: FunctionType,
    arguments: Sequence[Argument],
    shapes: Sequence[tuple[int, ...]],
    group_size: Triple | None,
    options: Options,
    describe_array: DescribeArray,
) -> Specialisation | ArrayProgram:
    """Compile a function, given an argument for each parameter and a shape for each array.

    With a `group_size` it is a group kernel, and without one a loop kernel.
    """
    kernel = translate(function, arguments, shapes, group_size, options, describe_array)
    is_plain = not (ir.find(kernel.body, ir.Allocate) or levels_in(kernel.body))
    return (prepared if is_plain else ArrayProgram)(kernel, options)


def prepared(kernel: Translation, options: Options) -> Specialisation:
    body = pipeline.run(pipeline.preparing(kernel), kernel.body)
    return Specialisation(kernel, body, options, indexing_scalars(body))


class Shaped(NamedTuple):
    """A kernel for one launch, and the arrays that the launch must add to its own.

    If it `guesses` their shapes, it may end in a `RoomError`, and must then be run again.
    """

    spec: Specialisation
    shapes: list[tuple[int, ...]]
    dtypes: list[Type]
    guesses: bool
    is_exact: list[bool]  # whether each result's shape is more than a bound


class ArrayProgram(Translated):
    """The first `results` of its further arrays are returned. A launch adds the `derived`
    scalars to its own, after it has taken its `scalar_key`."""

    def __init__(self, kernel: Translation, options: Options) -> None:
        body = fix_extents(drop_masked_checks(kernel.body), kernel.fixed_extents)
        given = len(kernel.scalar_names)
        self.derived = Derived(body, given)
        body = on_cpu(self.derived.block, False)
        kernel = replace(kernel, scalar_names=kernel.scalar_names + self.derived.names)
        self.differentiates = bool(levels_in(body))
        super().__init__(kernel, body, options, indexing_scalars(body, self.differentiates))
        exact, rough = (
            [s.key[0] for s in each if s.key[0] < given] for each in (self._indexing, self._sized)
        )
        self.scalar_key = key_of(exact, rough)
        self.results = len(kernel.returned)
        self._temporaries = {s.buffer for s in ir.find(body, ir.Allocate)}  # passes may add more
        self._renamed = cache(lambda names, cpu: renamed(on_cpu(self.derived.block, cpu), names))
        self._placed, self._specialised = cache(self._place), cache(self._specialise)
        self._rewritten, self._differentiated = cache(self._rewrite), cache(self._differentiate)

    def shaped(
        self,
        shapes: Sequence[tuple[int, ...]],
        scalars: Sequence[Any],
        may_overlap: bool,
        renaming: Renaming | None = None,
        memory: int = _AMPLE_MEMORY,
        target: Target | None = None,
    ) -> Shaped:
        """Lengths and scalars may be formulas, if the caller vouches for a `renaming` of those.

        A derivative keeps within `memory` if checkpoints can see to that. With a `target`, the
        kernel may need less memory, but can run only there.
        """
        extents, is_on_cpu = extents_of(shapes), _is_cpu(target) and not self.differentiates
        exact = extents | exact_values(self._indexing, scalars)
        body = self._renamed(equal_extents(extents) if renaming is None else renaming, is_on_cpu)
        rough, given = rough_values(self._sized, scalars), sum(map(math.prod, shapes))

        def lay_out(body: ir.Block) -> _Layout:
            return self._lay_out(body, exact, rough, may_overlap, given, target)

        if self.differentiates:
            settled = ShapeWalk(body, exact, rough).settled
            placement, walk = _within(
                memory, partial(self._differentiated, body, settled, may_overlap), lay_out
            )
        else:
            placement, walk = lay_out(body)
        bounds = [_bounds(room, walk.lengths) for room in placement.rooms]
        guessed = tuple(n for n, each in enumerate(bounds) if _is_loose(each, given))
        sizes = [
            _guess(each, given) if n in guessed else tuple(high for _, high in each)
            for n, each in enumerate(bounds)
        ]
        dtypes = [room.buffer.type for room in placement.rooms]
        is_exact = [all(low == high for low, high in each) for each in bounds[: self.results]]
        return Shaped(self._specialised(placement, guessed), sizes, dtypes, bool(guessed), is_exact)

    def _lay_out(
        self,
        body: ir.Block,
        exact: Mapping[ir.Value, int],
        rough: Mapping[ir.Value, Interval],
        may_overlap: bool,
        given: int,
        target: Target | None,
    ) -> _Layout:
        walk = ShapeWalk(body, exact, rough)
        placement = self._placed(body, walk.settled, may_overlap)
        if any(buffer not in self._temporaries for buffer in placement.temporaries):
            walk = ShapeWalk(placement.block, exact, rough)
        if target and (called := self._called(placement.block, walk.lengths, target)):
            placement = self._rewritten(placement, left_to_libraries, called)
        layered = (
            (room.loop.id, [high for _, high in _bounds(room, walk.lengths)])
            for room in placement.rooms
            if room.loop
        )
        budget = _CACHED_ELEMENTS if _is_cpu(target) else max(_MODEST_ELEMENTS, given)
        if batches := choose_batches(layered, budget):
            placement = self._rewritten(placement, in_batches, batches)
            walk = ShapeWalk(placement.block, exact, rough)
        return placement, walk

    def placed_for_any(self, bounds: Mapping[ir.Value, Interval], may_overlap: bool) -> Placement:
        """For every launch whose inputs lie within some bounds."""
        body, settled = self._body, ShapeWalk(self._body, {}, bounds).settled
        if self.differentiates:
            body, _ = self._differentiated(body, settled, may_overlap, frozenset())
            settled = ShapeWalk(body, {}, bounds).settled
        placement = self._placed(body, settled, may_overlap)
        loops = frozenset(
            (room.loop.id, _BATCH_IF_UNKNOWN) for room in placement.rooms if room.loop
        )
        return self._rewritten(placement, in_batches, loops) if loops else placement

    def _differentiate(
        self, body: ir.Block, settled: Settled, may_overlap: bool, spacings: Spacings
    ) -> tuple[ir.Block, Ledger]:
        from triga.compiler.derivatives.levels import differentiate

        fused = inline_temporaries(settle(body, settled), self.translation.returned, may_overlap)
        return differentiate(delinearise(fused), spacings, self.options.fast_math)

    def _place(self, body: ir.Block, settled: Settled, may_overlap: bool) -> Placement:
        returned, body = self.translation.returned, settle(body, settled)
        body = inline_temporaries(
            absorb_fills(body) if self.differentiates else body, returned, may_overlap
        )
        if not may_overlap:
            changed, copies = take_snapshots(in_blocks_of_rows(body))
            if changed is not body:
                body = inline_temporaries(changed, (*returned, *copies), False)
        verify(body := delinearise(body))
        return Placement(body, returned, len(self.translation.arrays))

    def _called(
        self, block: ir.Block, lengths: Mapping[Dimension, Interval], target: Target
    ) -> frozenset[ir.RegionId]:
        """The marked loops that are sure to go to a library."""

        def is_called(loop: ir.Loop, routine: ir.Routine) -> bool:
            axes = range(len(routine.shapes[0]))
            shape = [lengths.get((loop.id, axis), (0, 0))[1] for axis in axes]
            return is_worth_calling(loop, target, shape, Choices(self.options.choices))

        marked = ir.find(block, ir.Loop) if self.options.libraries else ()
        return frozenset(
            s.id
            for s in marked
            if s.routine and s.routine.name in ROUTINES and is_called(s, s.routine)
        )

    def _rewrite(
        self, placement: Placement, change: Callable[[ir.Block, Any], ir.Block], how: Hashable
    ) -> Placement:
        body = change(placement.block, how)
        return Placement(body, self.translation.returned, len(self.translation.arrays))

    def _specialise(self, placement: Placement, guessed: tuple[int, ...]) -> Specialisation:
        arrays = (*self.translation.arrays, *(room.buffer for room in placement.rooms))
        kernel = replace(self.translation, body=placement.body(guessed), arrays=arrays)
        return prepared(kernel, self.options)


def _within(
    memory: int,
    differentiated: Callable[[Spacings], tuple[ir.Block, Ledger]],
    lay_out: Callable[[ir.Block], _Layout],
) -> _Layout:
    """Gives checkpoints to one loop after another, until the temporaries fit."""
    from triga.compiler.derivatives.budget import Accounts, size_of

    spacings: Spacings | None = frozenset()
    while spacings is not None:
        body, ledger = differentiated(spacings)
        placement, walk = lay_out(body)
        shapes = ([high for _, high in _bounds(room, walk.lengths)] for room in placement.rooms)
        total = sum(map(size_of, (room.buffer.type for room in placement.rooms), shapes))
        spacings = Accounts(ledger, walk.lengths, total).one_more(spacings, memory)
    return placement, walk


def _is_cpu(target: Target | None) -> bool:
    return target is not None and not target.has_groups


def _bounds(room: Room, lengths: Mapping[Dimension, Interval]) -> list[Interval]:
    """Of each of its axes. A dimension that no path reaches needs nothing."""

    def bound(factors: Sequence[Dimension], end: int) -> int:
        return math.prod(max(lengths.get(factor, (0, 0))[end], 0) for factor in factors)

    axes = zip(*room.needs, strict=True)
    return [(max(bound(f, 0) for f in axis), max(bound(f, 1) for f in axis)) for axis in axes]


def _is_loose(bounds: Sequence[Interval], given: int) -> bool:
    least, most = (math.prod(max(ends[side], side) for ends in bounds) for side in (0, 1))
    return most > max(least, _MODEST_ELEMENTS, _TIMES_THE_ARGUMENTS * given)


def _guess(bounds: Sequence[Interval], given: int) -> tuple[int, ...]:
    """A small part of what the arguments have. A wrong guess is remembered, so it costs once."""
    certain = [high for low, high in bounds if low == high]
    room = max(given // _GUESSED_PART, _LEAST_GUESS) // max(math.prod(certain), 1)
    if (uncertain := len(bounds) - len(certain)) > 1:  # by its bits, as it may be a formula
        room = 1 << room.bit_length() // uncertain
    length = max(room, _LEAST_GUESSED_LENGTH)
    return tuple(min(max(length, low), high) for low, high in bounds)
