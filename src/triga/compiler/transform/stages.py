"""Cuts a kernel into stages, serial and parallel, that run one after another.

Stages share no registers. A value that crosses a cut is computed again if it depends only on the
arguments, and otherwise goes through the frame. So the usual kernel, whose serial code only works
out the bounds of its loop, has a single stage.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TypeAlias

from triga.compiler.analysis.walk import Extent
from triga.compiler.ir import nodes as ir
from triga.compiler.ir import operations
from triga.compiler.ir.builder import Builder, Values
from triga.compiler.ir.rewriter import NOWHERE, Rewriter
from triga.compiler.transform.flatten import Flat, flatten
from triga.compiler.transform.prune import prune
from triga.compiler.transform.reductions import combine
from triga.compiler.transform.turns import is_within, turns_of

# The most pieces that a loop with reductions is cut into, each with its own partial results.
MOST_PIECES = 2048


@dataclass(frozen=True)
class Partials:
    """Where each piece of a parallel loop leaves its share of the reductions."""

    reductions: tuple[str, ...]
    buffers: tuple[ir.Buffer, ...]
    count: ir.Value
    totals: tuple[ir.Variable, ...]  # stand, in the next stage, for all the pieces combined

    def identities(self) -> list[ir.Value]:
        pairs = zip(self.reductions, self.buffers, strict=True)
        return [operations.identity(name, buffer.type) for name, buffer in pairs]

    def store(self, build: Builder, piece: ir.Value, values: Values) -> None:
        for buffer, value in zip(self.buffers, values, strict=True):
            build.store(buffer, [piece], value)

    def gather(self, build: Builder, first: ir.Value | int, step: int) -> Values:
        def turn(piece: ir.Value, so_far: Values) -> Values:
            shares = [build.load(buffer, piece) for buffer in self.buffers]
            return combine(build, self.reductions, so_far, shares)

        return build.for_(first, self.count, step, self.identities(), turn)


@dataclass(frozen=True)
class Stage:
    """Serial code, or a region and the code that leads up to it, which every item may run."""

    body: ir.Block
    region: ir.Region | None = None
    partials: Partials | None = None  # that a parallel stage writes, or a serial one reads
    pieces: ir.Value = ir.ONE
    # Copies of the region for other arrays. One whose condition holds runs in place of `region`.
    versions: tuple[tuple[ir.Value, ir.Region], ...] = ()
    may_be_skipped: bool = False  # by a branch, which leaves it no iterations

    @property
    def regions(self) -> list[ir.Region]:
        return [self.region, *(loop for _, loop in self.versions)] if self.region else []

    def extent(self, extents: Mapping[ir.RegionId, Extent]) -> Extent | None:
        """One that covers every version."""
        own = [extents[region.id] for region in self.regions if region.id in extents]
        if not own:
            return None
        counts = tuple(map(max, zip(*(extent.counts for extent in own), strict=True)))
        return Extent(counts, all(e.is_exact for e in own), max(e.work for e in own))

    def branch(self, copy: Rewriter, emit: Callable[[Stage], Values]) -> Values:
        """Emit each version as if it were the only one, under its condition."""
        if not self.versions:
            return emit(self)
        *others, (condition, last) = self.versions
        return copy.build.if_(
            copy.value(condition),
            lambda: emit(replace(self, region=last, versions=())),
            lambda: replace(self, versions=tuple(others)).branch(copy, emit),
        )


@dataclass(frozen=True)
class Repeat:
    """A serial loop around stages. Every turn launches the same stages with the same parameters.

    The counter and the carried values live in the frame. A loop that `can_end` does so by failing
    a check of `ir.END_OF_LOOP`, at the end of the stage before it or of its body's last stage.
    """

    body: tuple[Stage | Repeat, ...]
    turns: ir.Value | None  # at most so many, in integer operations on constants and inputs
    can_end: bool


def stages_in(steps: Iterable[Stage | Repeat]) -> Iterator[Stage]:
    """Each stage once, in the order of the source."""
    for step in steps:
        yield from stages_in(step.body) if isinstance(step, Repeat) else [step]


def split_stages(
    block: ir.Block, aliased: Collection[int], flag: ir.Buffer | None = None
) -> list[Stage | Repeat]:
    """`aliased` numbers the arrays that the kernel may change through another name.

    Stages for several devices share no status block, so they are given a `flag`. They store there
    whether a loop has ended. And each version of a region is a stage, to be cut by its own arrays.
    """
    flat = flatten(block)
    splitter = _Splitter(flat._replace(in_place_of={}) if flag else flat, aliased, flag)
    while True:
        wanted, steps = len(splitter.kept), splitter.steps(flat.statements)
        # The end of a loop's body has to keep what its start wants, which is only now known.
        if len(splitter.kept) == wanted or not splitter.carried:
            return steps


# What stands between two runs of serial code: the versions of a region, or a loop around regions.
_Cut: TypeAlias = list[ir.Region] | ir.Loop


class _Splitter:
    def __init__(self, flat: Flat, aliased: Collection[int], flag: ir.Buffer | None) -> None:
        self.in_place_of, self.lifted, self.flag = flat.in_place_of, flat.lifted, flag
        # What only the last run of serial code writes, every stage can read again as it starts.
        last_run = self._cut(flat.statements)[0][-1]
        earlier = ir.Block(tuple(flat.statements[: len(flat.statements) - len(last_run)]))
        self.written = {*aliased, *(s.buffer.number for s in ir.find(earlier, ir.Store, ir.Atomic))}
        regions = ir.find(ir.Block(tuple(flat.statements)), ir.Parallel, ir.Groups)
        self.numbers = {region.id: 2 * n + 1 for n, region in enumerate(regions)}
        self.portable: dict[ir.Value, ir.Statement] = {}
        self.carried: set[ir.Value] = set()
        self._find_portable(earlier.statements)
        self._spare_stages(earlier.statements)
        # Only the condition is handed on, so a region is still cut by the lengths that it may have.
        for region in regions if flag else ():
            counts = (count for count in region.counts if isinstance(count, ir.Op))
            self.portable |= {count: count for count in counts if region.id in self.lifted}
        self.slot = cache(lambda value: ir.Buffer("kept", "frame", value.type, 1))
        self.kept: set[ir.Value] = set()

    def _find_portable(self, statements: Sequence[ir.Statement]) -> None:
        """Carried values change only between turns, so any stage can compute with them again."""
        for s in statements:
            if isinstance(s, ir.Loop) and ir.holds_region(s):
                self.carried.update(ir.bound_inside(s))
                self._find_portable([*s.head.statements, *s.body.statements])
            stable = isinstance(s, ir.Load) and (
                s.buffer.space == "table"
                or (s.buffer.space == "argument" and s.buffer.number not in self.written)
            )
            if isinstance(s, ir.Op | ir.Load) and (stable or isinstance(s, ir.Op)):
                self.portable |= {s: s} if all(map(self._is_portable, s.operands)) else {}

    def _spare_stages(self, statements: Sequence[ir.Statement]) -> None:
        """A run that only works out lengths and conditions is not worth a launch. The stages that
        want those work them out themselves, from what the frame holds already."""
        runs, cuts = self._cut(statements)
        for before, run in zip(cuts, runs[1:], strict=True):
            rest = [s for s in run if not (isinstance(s, ir.Value) and s in self.portable)]
            if isinstance(before, ir.Loop):
                self._spare_stages(before.body.statements)
            elif not before[0].defined:  # or its totals need the stage anyway
                cheap = [s for s in rest if isinstance(s, ir.Op) and s.type.kind in "iub"]
                self.portable |= {s: s for s in cheap} if len(cheap) == len(rest) else {}

    def _is_portable(self, value: ir.Value) -> bool:
        is_given = isinstance(value, ir.Constant | ir.Input) or value in self.carried
        return is_given or value in self.portable

    def _cut(
        self, statements: Sequence[ir.Statement]
    ) -> tuple[list[list[ir.Statement]], list[_Cut]]:
        runs: list[list[ir.Statement]] = [[]]
        cuts: list[_Cut] = []
        for s in statements:
            if isinstance(s, ir.Region) and s.id in self.in_place_of:
                assert isinstance(cuts[-1], list)
                cuts[-1].append(s)
            elif isinstance(s, ir.Region | ir.Loop) and ir.holds_region(s):
                cuts.append(s if isinstance(s, ir.Loop) else [s])
                runs.append([])
            else:
                runs[-1].append(s)
        return runs, cuts

    def steps(
        self, statements: Sequence[ir.Statement], around: ir.Loop | None = None
    ) -> list[Stage | Repeat]:
        """From the last, so that each stage knows what the later ones want of it."""
        runs, cuts = self._cut(statements)
        if around:
            runs[0] = []  # see `_start_turn`
        steps: list[Stage | Repeat] = []
        for run, before, after in reversed([*zip(runs, [[], *cuts], [*cuts, around], strict=True)]):
            regions = before if isinstance(before, list) else []
            reducing = [r for r in regions if isinstance(r, ir.Parallel) and r.carried]
            partials = _partials_of(reducing[0], self.numbers[regions[0].id]) if reducing else None
            copy = self._serial(run, reducing, partials)
            if isinstance(after, ir.Loop):
                self._start_turn(copy, after, is_first=after is not around)
            block = prune(copy.build.draft.close())
            body = self._self_contained(block, partials.totals if partials else ())
            steps += [Stage(body, None, partials)] if body.statements else []
            if isinstance(before, ir.Loop):
                turn = self.steps(before.body.statements, before)
                steps.append(Repeat(tuple(turn), *turns_of(before)))
            elif regions:
                steps.append(self._parallel(regions, partials))
        return steps[::-1]

    def _parallel(self, regions: Sequence[ir.Region], partials: Partials | None) -> Stage:
        if partials:
            initial = tuple(partials.identities())
            regions = [replace(r, initial=initial) for r in regions if isinstance(r, ir.Parallel)]
        conditions = tuple(self.in_place_of[region.id] for region in regions[1:])
        block = self._self_contained(ir.Block(tuple(regions), conditions))
        lead = ir.Block(tuple(s for s in block.statements if not isinstance(s, ir.Region)))
        (first, *others), pieces = ir.regions(block), self.numbers[regions[0].id]
        versions = tuple(zip(block.yields, others, strict=True))
        may_be_skipped = first.id in self.lifted
        return Stage(lead, first, partials, ir.input_("pieces", pieces), versions, may_be_skipped)

    def _serial(
        self, run: list[ir.Statement], loops: Sequence[ir.Parallel], partials: Partials | None
    ) -> Rewriter:
        copy = Rewriter(Builder(loops[0].at if loops else NOWHERE))
        for loop in loops:  # Nothing looks at the results of the versions that did not run.
            assert partials is not None
            totals = combine(copy.build, loop.reductions, loop.initial, partials.totals)
            copy.bind(loop.results, totals)
        copy.inline(ir.Block(tuple(run)))
        self._keep(copy, [value for s in (*loops, *run) for value in s.defined])
        return copy

    def _keep(self, copy: Rewriter, values: Iterable[ir.Value]) -> None:
        for value in filter(self.kept.__contains__, values):
            copy.build.store(self.slot(value), [ir.ZERO], copy.value(value))

    def _start_turn(self, copy: Rewriter, loop: ir.Loop, is_first: bool) -> None:
        """Test whether a loop goes on and, if so, run its body as far as the first cut.

        That ends the stage before the loop and the last of its body, which saves a stage a turn.
        """
        build, span = copy.build, loop.span and ir.Span(loop.span[0], *copy.values(loop.span[1:]))
        build.at = loop.at
        values = copy.values(loop.initial if is_first else loop.body.yields)
        if span:
            values.insert(0, span.start if is_first else build.op("add", span.counter, span.step))
        copy.bind(ir.bound_inside(loop), values)
        self._keep(copy, ir.bound_inside(loop))

        def run(statements: Sequence[ir.Statement]) -> None:
            copy.inline(ir.Block(tuple(statements)))
            self._keep(copy, [value for s in statements for value in s.defined])

        def test() -> Values:
            run(loop.head.statements)
            passed = copy.value(loop.head.yields[0])
            build.if_(passed, lambda: run(self._cut(loop.body.statements)[0][0]))
            return [passed]

        is_due = is_within(build, span, values[0]) if span else ir.TRUE
        (goes_on,) = build.if_(is_due, test, lambda: [ir.FALSE])
        if not turns_of(loop)[1]:
            return
        if self.flag:
            build.store(self.flag, [ir.ZERO], build.op("not", goes_on))
        else:
            build.check(goes_on, ir.END_OF_LOOP, ())

    def _self_contained(self, block: ir.Block, given: Collection[ir.Value] = ()) -> ir.Block:
        copy = Rewriter(Builder(block.statements[0].at if block.statements else NOWHERE))
        wanted, pending = set(), ir.free_values(block)
        while pending:
            value = pending.pop()
            if value in wanted or value in given or isinstance(value, ir.Constant | ir.Input):
                continue
            wanted.add(value)
            if value in self.portable:
                pending += self.portable[value].operands
            else:
                self.kept.add(value)
                copy.mapping[value] = copy.build.load(self.slot(value), ir.ZERO)
        copy.inline(ir.Block(tuple(s for value, s in self.portable.items() if value in wanted)))
        return copy.run(block)


def _partials_of(loop: ir.Parallel, number: int) -> Partials:
    buffers = tuple(ir.Buffer("partial", "frame", v.type, MOST_PIECES) for v in loop.carried)
    totals = tuple(ir.Variable(value.type) for value in loop.carried)
    return Partials(loop.reductions, buffers, ir.input_("pieces", number), totals)


def is_small(block: ir.Block, limit: int) -> bool:
    return sum(1 for _ in ir.walk(block)) <= limit
