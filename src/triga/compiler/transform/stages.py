"""Cuts a kernel into stages, serial and parallel, that run one after another.

Stages share no registers. A value that crosses a cut is computed again if it depends only on the
arguments, and otherwise goes through the frame. So the usual kernel, whose serial code only works
out the bounds of its loop, has a single stage.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from triga.compiler.ir import nodes as ir
from triga.compiler.ir import operations
from triga.compiler.ir.builder import Builder, Values
from triga.compiler.ir.rewriter import NOWHERE, Rewriter
from triga.compiler.transform.prune import prune
from triga.compiler.transform.reductions import combine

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


def split_stages(block: ir.Block, written: Collection[int]) -> list[Stage | Repeat]:
    """`written` numbers the arrays that the kernel may change, through any name."""
    flat = _Flattener(block)
    flat.flatten(block, ir.TRUE)
    return [*_Splitter(flat.build.draft.statements, written).stages()]


class _Flattener(Rewriter):
    """Lifts parallel loops out of the branches around them, and serial arrays into the frame."""

    def __init__(self, block: ir.Block) -> None:
        super().__init__()
        regions = ir.find(block, ir.Parallel, ir.Groups)
        inner = {s.buffer for region in regions for s in ir.find(region.body, ir.Declare)}
        outer = (s.buffer for s in ir.find(block, ir.Declare) if s.buffer not in inner)
        self.moved = {buffer: replace(buffer, space="frame") for buffer in outer}

    def buffer(self, old: ir.Buffer) -> ir.Buffer:
        return self.moved.get(old, old)

    def rewrite(self, s: ir.Statement) -> Values:
        return () if isinstance(s, ir.Declare) and s.buffer in self.moved else super().rewrite(s)

    def flatten(self, block: ir.Block, taken: ir.Value) -> None:
        run: list[ir.Statement] = []
        for s in block.statements:
            if not ir.contains(s, ir.Parallel):
                run.append(s)
                continue
            self._run_if(taken, run)
            run, build = [], self.build
            if isinstance(s, ir.Parallel):
                counts = [build.op("select", taken, count, 0) for count in self.values(s.counts)]
                self.visit(replace(s, counts=tuple(counts)))
            elif isinstance(s, ir.If):
                condition = self.value(s.condition)
                self.flatten(s.then, build.op("and", taken, condition))
                self.flatten(s.otherwise, build.op("and", taken, build.op("not", condition)))
                sides = zip(*(self.values(side.yields) for side in s.blocks), strict=True)
                self.bind(s.results, [build.op("select", condition, *pair) for pair in sides])
        self._run_if(taken, run)

    def _run_if(self, taken: ir.Value, run: list[ir.Statement]) -> None:
        block = ir.Block(tuple(run), tuple(value for s in run for value in s.defined))
        if taken is ir.TRUE:
            self.inline(block)
        elif run:
            unseen = [None] * len(block.yields)
            self.bind(
                block.yields, self.build.if_(taken, lambda: self.inline(block), lambda: unseen)
            )


class _Splitter:
    def __init__(self, statements: Sequence[ir.Statement], written: Collection[int]) -> None:
        self.runs: list[list[ir.Statement]] = [[]]  # serial and parallel by turns
        self.portable: dict[ir.Value, ir.Statement] = {}
        for s in statements:
            if isinstance(s, ir.Parallel | ir.Groups):
                self.runs += [[s], []]
                continue
            self.runs[-1].append(s)
            stable = isinstance(s, ir.Load) and (
                s.buffer.space == "table"
                or (s.buffer.space == "argument" and s.buffer.number not in written)
            )
            if isinstance(s, ir.Op | ir.Load) and (stable or isinstance(s, ir.Op)):
                self.portable |= {s: s} if all(map(self._is_portable, s.operands)) else {}
        self.slot = cache(lambda value: ir.Buffer("kept", "frame", value.type, 1))
        self.kept: set[ir.Value] = set()

    def _is_portable(self, value: ir.Value) -> bool:
        return isinstance(value, ir.Constant | ir.Input) or value in self.portable

    def stages(self) -> list[Stage]:
        """From the last, so that each stage knows what the later ones want of it."""
        stages: list[Stage] = []
        partials: Partials | None = None
        for number in reversed(range(len(self.runs))):
            if number % 2:
                stages.append(self._parallel(self.runs[number][0], partials, number))
                continue
            loop = self.runs[number - 1][0] if number else None
            loop = loop if isinstance(loop, ir.Parallel) and loop.carried else None
            partials = _partials_of(loop, number - 1) if loop else None
            body = self._serial(self.runs[number], loop, partials)
            stages += [Stage(body, None, partials)] if body.statements else []
        return stages[::-1]

    def _parallel(self, region: ir.Statement, partials: Partials | None, number: int) -> Stage:
        if isinstance(region, ir.Parallel) and partials:
            region = replace(region, initial=tuple(partials.identities()))
        *lead, copy = self._self_contained(ir.Block((region,))).statements
        assert isinstance(copy, ir.Parallel | ir.Groups)
        return Stage(ir.Block(tuple(lead)), copy, partials, ir.input_("pieces", number))

    def _serial(
        self, run: list[ir.Statement], loop: ir.Parallel | None, partials: Partials | None
    ) -> ir.Block:
        copy = Rewriter(Builder(loop.at if loop else NOWHERE))
        if loop and partials:
            copy.bind(
                loop.results, combine(copy.build, loop.reductions, loop.initial, partials.totals)
            )
        copy.inline(ir.Block(tuple(run)))
        defined = [*(loop.results if loop else ()), *(value for s in run for value in s.defined)]
        for value in filter(self.kept.__contains__, defined):
            copy.build.store(self.slot(value), [ir.ZERO], copy.value(value))
        block = prune(copy.build.draft.close())
        return self._self_contained(block, partials.totals if partials else ())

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


def unravel(build: Builder, position: ir.Value, counts: Values) -> list[ir.Value]:
    """The indices of a flat position, the last running fastest."""
    indices: list[ir.Value] = []
    for count in counts[:0:-1]:
        rest = build.op("quot", position, count)
        indices.append(build.op("sub", position, build.op("mul", rest, count)))
        position = rest
    return [position, *indices[::-1]] if counts else []


def product(build: Builder, counts: Values) -> ir.Value:
    total: ir.Value = ir.ONE
    for count in counts:
        total = build.op("mul", total, count)
    return total


def is_small(block: ir.Block, limit: int) -> bool:
    return sum(1 for _ in ir.walk(block)) <= limit
