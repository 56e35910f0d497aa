"""Which stretches of a kernel's serial loops become chains: those whose regions are all small.

Code outside all loops runs only once, so its launches are left as they are.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from triga.compiler.analysis.launch import Variant
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.items import SUBGROUP
from triga.compiler.schedule.choices import Choices
from triga.compiler.schedule.heuristics.binding import WORK_PER_CHUNK
from triga.compiler.schedule.heuristics.costs import work_of
from triga.compiler.schedule.heuristics.lanes import WIDTHS, widest_team
from triga.compiler.schedule.loops.chains import Chain, can_join
from triga.compiler.schedule.loops.nest import LoopNest
from triga.compiler.schedule.loops.sizes import Sizes
from triga.compiler.signature import Target

# The work, as `costs` counts it, from which a repeated region gains by more threads, whose caches
# must then pass its data to and fro. One of a GPU's units does a quarter as much during a launch.
LARGEST_LINK = 4 * WORK_PER_CHUNK
# What a chain is taken to cost on a device with groups, in nanoseconds. Ctrl-C has to wait for a
# launch to end, and in a loop for the few thousand turns that may be queued.
STEP, SERIAL_OPERATION = 500, 5
LONGEST_ALONE, LONGEST_TURN = 2**29, 2**20
BURSTS = (256, 32, 4)


def small_regions(
    body: ir.Block, variant: Variant, target: Target, sizes: Sizes, choices: Choices
) -> dict[ir.RegionId, int]:
    """With the work of each. It is asked before any tiling, which would blur their lengths."""
    small: dict[ir.RegionId, int] = {}
    # A kernel must get the same chains with `checked=False`, which has no marks to clear.
    clearing = {watch.clearing for watch in variant.watches}
    widened = {sums.region for sums in variant.widened}
    default = LARGEST_LINK // (4 if target.has_groups else 1)
    for loop in _outermost(body):
        largest = choices.pick(
            loop.at, "chained work", default, (0, 256, default // 4, default * 4)
        )
        varying = ir.definitions(whole := ir.Block((loop,)))
        for region in ir.regions(whole) if largest else ():
            if isinstance(region, ir.Parallel) and region.id not in widened:
                work = 0 if region.id in clearing else _work(region, sizes, varying)
                launches = 2 if target.has_groups and region.carried else 1
                if work is not None and work <= launches * largest:
                    small[region.id] = work
    return small


def _work(s: ir.Statement, sizes: Sizes, varying: Collection[ir.Value]) -> int | None:
    """None if only the data bound it. A length that varies is taken at half its greatest."""
    parts = [_work(inner, sizes, varying) for block in s.blocks for inner in block.statements]
    lengths: list[int | None] = []
    bounds: Sequence[ir.Value] = ()
    if isinstance(s, ir.Loop):
        lengths, bounds = [s.span and sizes.turns(s.span)], s.span[1:] if s.span else ()
    elif isinstance(s, ir.Parallel):
        lengths, bounds = [sizes.of(count) for count in s.counts], s.counts
    if any(each is None for each in (*parts, *lengths)):
        return None
    total = math.prod(n or 0 for n in lengths) * sum((n or 0 for n in parts), bool(lengths))
    is_even = all(ir.is_invariant(bound, varying) for bound in bounds)
    return work_of(s) + (total if is_even else (total + 1) // 2)


@dataclass
class Chains:
    """Proposes them for a body in which every nest has its lanes."""

    body: ir.Block
    small: Mapping[ir.RegionId, int]
    variant: Variant
    target: Target
    sizes: Sizes
    choices: Choices

    def propose(self) -> Iterator[Chain]:
        for loop in _outermost(self.body) if self.small else ():
            yield from self._among([loop], LONGEST_ALONE)

    @cached_property
    def _used(self) -> set[ir.Value]:
        return set(ir.uses(self.body))

    def _among(self, statements: Sequence[ir.Statement], longest: int) -> Iterator[Chain]:
        for fits, group in itertools.groupby(statements, partial(self._fits, longest)):
            run = tuple(group)
            # Fusion, which checks prevent, may leave a region alone. Its sums must keep their bits.
            is_regrouped = not self.target.has_groups and _sums_floats(run)
            if fits and (is_regrouped or _saves_launches(run)):
                yield self._chain(run)
            for s in () if fits else run:
                if isinstance(s, ir.Loop) and self._is_link(s) and (burst := self._burst(s)):
                    yield self._chain((s,), burst)
                elif not isinstance(s, ir.Region):
                    for block in s.blocks:
                        yield from self._among(block.statements, LONGEST_TURN)

    def _is_link(self, s: ir.Statement) -> bool:
        regions = ir.regions(ir.Block((s,)))
        return all(region.id in self.small for region in regions) and can_join(s, self._used)

    def _fits(self, longest: int, s: ir.Statement) -> bool:
        is_timed = self.target.has_groups and ir.holds_region(s)
        return self._is_link(s) and (not is_timed or self._time([s]) < longest)

    def _burst(self, loop: ir.Loop) -> int:
        turn = self._time([*loop.head.statements, *loop.body.statements])
        burst = next((n for n in BURSTS if n * turn <= LONGEST_TURN), 0)
        return burst and self.choices.pick(loop.at, "burst", burst, [3])

    def _time(self, statements: Sequence[ir.Statement]) -> int:
        total, rate = 0, 32 if self.target.runs_items_together else 1
        for s in statements:
            if isinstance(s, ir.Region):
                total += STEP + self.small[s.id] // rate
                continue
            turns = (s.span and self.sizes.turns(s.span)) if isinstance(s, ir.Loop) else 1
            if turns is None:
                return LONGEST_ALONE
            inside = sum(self._time(block.statements) for block in s.blocks)
            total += turns * inside + SERIAL_OPERATION * work_of(s)
        return total

    def _chain(self, statements: tuple[ir.Statement, ...], burst: int = 0) -> Chain:
        target, loops = self.target, ir.find(ir.Block(statements), ir.Parallel)
        shared = [loop for loop in loops if not ir.find(loop.body, ir.Parallel)]
        width = target.vector_bytes // 8
        if target.has_groups:
            widths = [n for n in WIDTHS if SUBGROUP < n <= widest_team(target)]
            if not (widths and target.runs_items_together):
                return Chain(statements, ir.Team(), frozenset(), burst)
            regions = [loop for loop in loops if loop.id in self.small]
            shared = [loop for region in regions for loop in self._for_a_group(region)]
            clearing = {watch.clearing for watch in self.variant.watches}
            longest = max((self._iterations(s) for s in shared if s.id not in clearing), default=0)
            width = next((n for n in widths if 2 * n >= longest), widths[-1])
        return Chain(statements, ir.Team(width), frozenset(loop.id for loop in shared), burst)

    def _for_a_group(self, region: ir.Parallel) -> list[ir.Parallel]:
        """A few long rows are shared one after another. Otherwise each item takes a row."""
        inner = LoopNest(region, self.variant, self.target).inner
        longest = max(map(self._iterations, inner), default=0)
        is_plain = not ir.find(region.body, ir.Atomic, ir.Declare)
        return inner if is_plain and SUBGROUP * self._iterations(region) < longest else [region]

    def _iterations(self, loop: ir.Parallel) -> int:
        return math.prod(self.sizes.of(count) or 0 for count in loop.counts)


def _outermost(block: ir.Block) -> Iterator[ir.Loop]:
    """Of the serial loops round regions."""
    for s in block.statements:
        if isinstance(s, ir.Loop) and ir.holds_region(s):
            yield s
        elif isinstance(s, ir.If):
            yield from itertools.chain(*map(_outermost, s.blocks))


def _saves_launches(run: Sequence[ir.Statement]) -> bool:
    holders = [s for s in run if ir.holds_region(s)]
    regions = list(ir.regions(ir.Block(tuple(holders))))
    is_repeated = any(_outermost(ir.Block(tuple(holders))))
    return is_repeated or len({s.at for s in regions}) > 1 or any(s.defined for s in regions)


def _sums_floats(run: Sequence[ir.Statement]) -> bool:
    loops = ir.find(ir.Block(tuple(run)), ir.Parallel)
    return any(value.type.kind in "fc" for loop in loops for value in loop.carried)
