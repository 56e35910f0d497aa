"""Which stretches of a kernel's serial loops become chains: those whose regions are all small.

Code outside all loops runs only once, so its launches are left as they are.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache

from triga.compiler.analysis.launch import Variant
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.items import SUBGROUP
from triga.compiler.schedule.choices import Choices
from triga.compiler.schedule.heuristics.binding import WORK_PER_CHUNK
from triga.compiler.schedule.heuristics.costs import Costs, work_of
from triga.compiler.schedule.heuristics.lanes import WIDTHS, widest_team
from triga.compiler.schedule.loops.chains import Chain, can_join
from triga.compiler.schedule.loops.nest import LoopNest
from triga.compiler.schedule.loops.sizes import Sizes
from triga.compiler.signature import Target

# The work, as `costs` counts it, of a region that would gain from a second thread. One of a GPU's
# units gets through about as much in the time of a launch.
LARGEST_LINK = WORK_PER_CHUNK
# What a chain is taken to cost on a device with groups, in nanoseconds.
LONGEST_LAUNCH, STEP, SERIAL_OPERATION = 2**28, 500, 20
BURSTS = (4096, 256, 16)


class Chains:
    """Proposes them for one body, in which every nest has its lanes."""

    def __init__(self, body: ir.Block, variant: Variant, target: Target) -> None:
        self._variant, self._target = variant, target
        self._loops, self._used = list(_outermost(body)), Counter(ir.uses(body))
        self._in_loops = ir.definitions(ir.Block(tuple(self._loops)))
        self._widened = {sums.region for sums in variant.widened}
        # A kernel must get the same chains with `checked=False`, which has no marks to clear.
        self._clearing = {watch.clearing for watch in variant.watches}
        self._can_join = cache(lambda s: can_join(s, self._used))

    def propose(self, sizes: Sizes, choices: Choices) -> Iterator[Chain]:
        for loop in self._loops:
            others = (0, 256, LARGEST_LINK // 4, LARGEST_LINK * 4)
            largest = choices.pick(loop.at, "chained work", LARGEST_LINK, others)
            regions = ir.regions(ir.Block((loop,)))
            small = {s for s in regions if self._is_small(s, sizes, largest)}
            yield from self._among([loop], small, sizes, choices) if small else ()

    def _is_small(self, region: ir.Region, sizes: Sizes, largest: int) -> bool:
        if isinstance(region, ir.Groups) or region.id in self._widened or not largest:
            return False
        if self._target.has_groups and region.carried:
            largest *= 2  # as joining its results would take a second launch
        work = self._work(region, sizes)
        return region.id in self._clearing or (work is not None and work <= largest)

    def _work(self, s: ir.Statement, sizes: Sizes) -> int | None:
        """None if only the data bound it. A length that varies is taken at half its greatest."""
        parts = [self._work(inner, sizes) for block in s.blocks for inner in block.statements]
        lengths: list[int | None] = []
        bounds: Sequence[ir.Value] = ()
        if isinstance(s, ir.Loop):
            lengths, bounds = [s.span and sizes.turns(s.span)], s.span[1:] if s.span else ()
        elif isinstance(s, ir.Parallel):
            lengths, bounds = [sizes.of(count) for count in s.counts], s.counts
        if any(each is None for each in (*parts, *lengths)):
            return None
        total = math.prod(n or 0 for n in lengths) * sum((n or 0 for n in parts), bool(lengths))
        is_even = all(ir.is_invariant(bound, self._in_loops) for bound in bounds)
        return work_of(s) + (total if is_even else (total + 1) // 2)

    def _among(
        self,
        statements: Sequence[ir.Statement],
        small: set[ir.Region],
        sizes: Sizes,
        choices: Choices,
    ) -> Iterator[Chain]:
        def is_link(s: ir.Statement) -> bool:
            return self._can_join(s) and small.issuperset(ir.regions(ir.Block((s,))))

        def fits(s: ir.Statement) -> bool:
            return is_link(s) and not (ir.holds_region(s) and self._is_too_long(s, sizes))

        for does_fit, group in itertools.groupby(statements, fits):
            run = tuple(group)
            if does_fit and _saves_launches(run):
                yield self._chain(run, sizes)
            for s in () if does_fit else run:
                if isinstance(s, ir.Loop) and is_link(s) and (n := self._burst(s, sizes, choices)):
                    yield self._chain((s,), sizes, n)
                elif not isinstance(s, ir.Region):
                    for block in s.blocks:
                        yield from self._among(block.statements, small, sizes, choices)

    def _is_too_long(self, s: ir.Statement, sizes: Sizes) -> bool:
        """For Ctrl-C to wait for, on a device that cannot be stopped within a launch."""
        return self._target.has_groups and self._time([s], sizes) >= LONGEST_LAUNCH

    def _burst(self, loop: ir.Loop, sizes: Sizes, choices: Choices) -> int:
        turn = self._time([*loop.head.statements, *loop.body.statements], sizes)
        burst = next((n for n in BURSTS if n * turn <= LONGEST_LAUNCH), 0)
        return burst and choices.pick(loop.at, "burst", burst, [3])

    def _time(self, statements: Sequence[ir.Statement], sizes: Sizes) -> int:
        total, rate = 0, 32 if self._target.runs_items_together else 1
        for s in statements:
            if isinstance(s, ir.Region):
                total += STEP + (self._work(s, sizes) or 0) // rate
                continue
            turns = (s.span and sizes.turns(s.span)) if isinstance(s, ir.Loop) else 1
            if turns is None:
                return LONGEST_LAUNCH
            inside = sum(self._time(block.statements, sizes) for block in s.blocks)
            total += turns * inside + SERIAL_OPERATION * work_of(s)
        return total

    def _chain(self, statements: tuple[ir.Statement, ...], sizes: Sizes, burst: int = 0) -> Chain:
        target, loops = self._target, ir.find(ir.Block(statements), ir.Parallel)
        shared = [loop for loop in loops if not ir.find(loop.body, ir.Parallel)]
        width = target.vector_bytes // 8
        if target.has_groups:
            widths = [n for n in WIDTHS if SUBGROUP < n <= widest_team(target)]
            if not (widths and target.runs_items_together):
                return Chain(statements, ir.Team(), frozenset(), burst)
            regions = [s for s in ir.regions(ir.Block(statements)) if isinstance(s, ir.Parallel)]
            shared = [loop for region in regions for loop in self._for_a_group(region, sizes)]
            counted = (loop for loop in shared if loop.id not in self._clearing)
            longest = max((_iterations(loop, sizes) for loop in counted), default=0)
            width = next((n for n in widths if 2 * n >= longest), widths[-1])
        return Chain(statements, ir.Team(width), frozenset(loop.id for loop in shared), burst)

    def _for_a_group(self, region: ir.Parallel, sizes: Sizes) -> list[ir.Parallel]:
        """A few long rows are shared one after another. Otherwise each item takes a row."""
        nest = LoopNest(region, self._variant, self._target)
        rows, longest = (
            _iterations(region, sizes),
            max(map(Costs(nest, sizes).turns, nest.inner), default=0),
        )
        is_plain = not ir.find(region.body, ir.Atomic) and not ir.find(region.body, ir.Declare)
        return nest.inner if is_plain and SUBGROUP * rows < longest else [region]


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


def _iterations(loop: ir.Parallel, sizes: Sizes) -> int:
    return math.prod(sizes.of(count) or 0 for count in loop.counts)
