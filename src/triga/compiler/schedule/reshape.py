"""Rewrites a kernel's loop nests for one launch, by the moves that the heuristics propose.

Heuristics look at sizes, so they are asked again for each analysis. What their moves make is kept,
and launches that get the same moves get the very same block.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple, TypeAlias

from triga.compiler.analysis.launch import Variant
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Values
from triga.compiler.ir.requests import legs_in
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.verifier import verify
from triga.compiler.schedule.choices import Choices
from triga.compiler.schedule.heuristics import lanes, libraries, scans
from triga.compiler.schedule.heuristics.chains import Chains, small_regions
from triga.compiler.schedule.heuristics.overlap import Overlaps
from triga.compiler.schedule.loops.chains import chained
from triga.compiler.schedule.loops.expose import counting_loops, expose
from triga.compiler.schedule.loops.nest import LoopMove, LoopNest, Proposal, Remark
from triga.compiler.schedule.loops.routines import without_marks
from triga.compiler.schedule.loops.sizes import Sizes
from triga.compiler.signature import Target, no_routines
from triga.compiler.transform.prune import prune

Heuristic: TypeAlias = Callable[[LoopNest, Sizes, Choices], Proposal | None]


def heuristics(target: Target) -> list[Heuristic]:
    """Each is asked once about each nest, those that earlier moves made included."""
    filling: list[Heuristic] = [lanes.split, lanes.unnest]
    # A first call would wait for the other kind of device's moves to be imported.
    if target.has_groups:
        from triga.compiler.schedule.heuristics import reuse

        tiles = reuse.contract, reuse.transpose, reuse.unroll, reuse.march, reuse.update_locally
        own = [*tiles, *filling, reuse.runs]
    else:
        from triga.compiler.schedule.heuristics import caches, contention, registers

        in_caches = caches.transpose, caches.strips, caches.short_rows
        own = [*filling, contention.privatise, registers.jam, *in_caches]
    return [
        *([] if target.has_routine is no_routines else [libraries.gemm]),
        lanes.serialise,
        lanes.reorder,
        *own,
        lanes.place_lanes,
        lanes.balance,
    ]


class Reshaped(NamedTuple):
    body: ir.Block
    remarks: Sequence[Remark]


class Reshaper:
    """For one variant of a kernel, on one target."""

    def __init__(self, body: ir.Block, variant: Variant, target: Target) -> None:
        self.body, self._variant, self._target = body, variant, target
        self._nests, self._moved = cache(self._find_nests), cache(self._move)
        self._exposed = cache(partial(expose, body, variant, target))
        counted = {each.loop for each in variant.recurrences}
        self._loops = [loop for loop in ir.find(body, ir.Loop) if loop.id in counted]
        self._counting = list(counting_loops(body, variant))
        self._scans = scans.Scans(self._loops, variant, target)
        self._overlaps = Overlaps(variant, target) if legs_in(body) else None
        self._chained = cache(partial(chained, has_groups=target.has_groups))
        self._final: dict[ir.Block, set[ir.RegionId]] = {}
        self._marked = [loop for loop in ir.find(body, ir.Loop) if loop.routine]
        self._unmarked = cache(self._without_marks)

    def _without_marks(self, called: frozenset[ir.RegionId]) -> Reshaper:
        body = without_marks(self.body, called, [len(each) for each in self._variant.strides])
        return Reshaper(body, self._variant, self._target)

    def reshape(self, inputs: Mapping[ir.Value, int], choices: Choices) -> Reshaped:
        sizes = Sizes(self.body, inputs)
        if self._marked:
            called = [s for s in self._marked if libraries.calls(s, self._target, sizes, choices)]
            body, said = self._unmarked(frozenset(s.id for s in called)).reshape(inputs, choices)
            return Reshaped(body, [*map(libraries.remark_on, called), *said])
        wanted = (loop.id for loop in self._loops if lanes.is_worth_exposing(loop, sizes, choices))
        counting = (
            loop
            for loop, own in self._counting
            if lanes.is_worth_atomics(loop, own.arrays, self._variant, self._target, sizes, choices)
        )
        exposing = frozenset(wanted), tuple(counting)
        reshaped = self._reshape(*exposing, inputs, choices)
        # Keeping a position in any order takes work, which is wasted if the loop ends up serial.
        idle = _selecting(self._exposed(*exposing)[0]) - _selecting(reshaped.body)
        if unwanted := {loop.id for loop in self._loops if loop.at in idle}:
            return self._reshape(exposing[0] - unwanted, exposing[1], inputs, choices)
        return reshaped

    def _reshape(
        self,
        wanted: frozenset[ir.RegionId],
        counting: tuple[ir.Loop, ...],
        inputs: Mapping[ir.Value, int],
        choices: Choices,
    ) -> Reshaped:
        body, remarks = self._exposed(wanted, counting)
        sizes = Sizes(body, inputs)
        blocked, said = self._scans.reshape(body, sizes, choices)
        remarks = [*(each for each in remarks if each.at not in said), *said.values()]
        body, sizes = blocked, sizes if blocked is body else Sizes(blocked, inputs)
        if self._overlaps:
            body, hidden = self._overlaps.reshape(body, inputs, choices)
            remarks, sizes = [*remarks, *hidden], Sizes(body, inputs)
        small = small_regions(body, self._variant, self._target, sizes, choices)
        for heuristic in heuristics(self._target):
            found = [(n, each) for n in self._nests(body) if (each := heuristic(n, sizes, choices))]
            if found:
                body = self._moved(body, tuple((nest, move) for nest, (move, _) in found))
                remarks = [
                    *remarks,
                    *(Remark(n.loop.at, str(move), why) for n, (move, why) in found),
                ]
                sizes = Sizes(body, inputs)
        if links := tuple(
            Chains(body, small, self._variant, self._target, sizes, choices).propose()
        ):
            why = "its parallel loops are too small for a launch each"
            body = self._chained(body, links)
            remarks = [*remarks, *(Remark(each.at, str(each), why) for each in links)]
        return Reshaped(body, remarks)

    def _find_nests(self, body: ir.Block) -> list[LoopNest]:
        repeated = {s for loop in ir.find(body, ir.Loop) for s in ir.regions(ir.Block((loop,)))}
        return [
            LoopNest(loop, self._variant, self._target, loop in repeated)
            for loop in ir.regions(body)
            if isinstance(loop, ir.Parallel) and loop.id not in self._final.get(body, ())
        ]

    def _move(self, body: ir.Block, moves: Sequence[tuple[LoopNest, LoopMove]]) -> ir.Block:
        replacements: dict[ir.Statement, ir.Block] = {}
        final = set(self._final.get(body, ()))
        for nest, move in moves:
            if not move.is_legal(nest):
                raise ValueError(f"{move!r} is not legal for this nest and target")
            build = Builder(nest.loop.at)
            replacements[nest.loop] = made = build.draft.close(move.apply(nest, build))
            final.update(region.id for region in ir.regions(made) if move.is_final)

        def splice(copy: Rewriter, s: ir.Statement) -> Values | None:
            return copy.inline(replacements.pop(s)) if s in replacements else None

        verify(moved := prune(Rewriter(rule=splice).run(body)))
        self._final[moved] = final
        return moved


def _selecting(body: ir.Block) -> set[ir.Location]:
    return {loop.at for loop in ir.find(body, ir.Parallel) if "with" in loop.reductions}
