"""Divides a kernel into phases: kernels of their own, of which a device can run just a piece.

A phase is one parallel loop, or the serial code between two. What the stages of an ordinary launch
hand on through the frame, phases hand on through *scratch* arrays, which follow the kernel's own
arrays. So to the runtime a piece is a launch like any other, with boxes that it reads and writes,
and partial sums travel between devices as halos do. So does all that a time loop carries from turn
to turn, which leaves the runtime only to repeat the phases of its body.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from triga.compiler.analysis.updates import find_updates
from triga.compiler.frontend.translate import Translation
from triga.compiler.ir import nodes as ir
from triga.compiler.ir import operations
from triga.compiler.ir.builder import Builder, Values
from triga.compiler.ir.rewriter import NOWHERE, Rewriter
from triga.compiler.ir.types import BOOL, Type
from triga.compiler.ir.verifier import verify
from triga.compiler.transform import ownership
from triga.compiler.transform.flatten import in_its_branch
from triga.compiler.transform.prune import prune
from triga.compiler.transform.stages import MOST_PIECES, Repeat, Stage, split_stages, stages_in

if TYPE_CHECKING:
    from triga.compiler.specialisation import Specialisation

Compile: TypeAlias = "Callable[[Translation, ir.Block, Sequence[ir.Input]], Specialisation]"


class Place(NamedTuple):
    """The scalars that every phase takes after the kernel's own."""

    first: int = 0  # the piece's span of a counter, or of the index that it owns
    stop: int = 0
    piece: int = 0  # its number, under which it leaves its share of the reductions
    total: int = 0  # of the last loop's pieces; in a group kernel, of the groups along the cut


class Scratch(NamedTuple):
    shape: tuple[int, int]
    dtype: Type


class Accumulator(NamedTuple):
    """An array that a loop only ever updates, by one operation: a device may keep its own."""

    operation: str
    identity: Any
    is_explicit: bool  # it is written with `tg.atomic`


class PhaseLoop(NamedTuple):
    """A time loop. If it may end early, `flag` has the array and the column that tell it to."""

    body: Sequence[Phase | PhaseLoop]
    turns: ir.Value | None
    flag: tuple[int, int] | None


class Division:
    """A kernel's phases. `aliased` numbers the arrays that it may write through another name."""

    def __init__(
        self, kernel: Translation, body: ir.Block, aliased: frozenset[int], compile: Compile
    ) -> None:
        for loop in ir.find(body, ir.Loop):
            if loop.routine and ir.holds_region(loop):
                raise ValueError(f"line {loop.at.line} is work for a library")
        flag = ir.Buffer("ended", "frame", BOOL, 1)
        steps = split_stages(body, aliased, flag)
        if kernel.result and not (steps and isinstance(steps[-1], Stage) and not steps[-1].region):
            steps.append(Stage(ir.Block()))  # to hand back a result that needs no computing
        stages = list(stages_in(steps))
        self.compile = compile
        self.inputs = [
            ir.input_("scalar", number)
            for number, _ in enumerate(Place(), len(kernel.scalar_names))
        ]
        spiller = _Spiller(kernel, stages)
        bodies = [spiller.run_afresh(self._with_partials(stage)) for stage in stages]
        self.scratch = spiller.scratch()
        extended = replace(
            kernel,
            arrays=(*kernel.arrays, *spiller.arrays.values()),
            scalar_names=(*kernel.scalar_names, *Place._fields),
        )
        silent = replace(extended, result=None, result_buffer=None)
        phases = (Phase(self, extended if body is bodies[-1] else silent, body) for body in bodies)

        def nested(steps: Sequence[Stage | Repeat]) -> Iterator[Phase | PhaseLoop]:
            for step in steps:
                if isinstance(step, Stage):
                    yield next(phases)
                else:
                    place = spiller.place_of(flag) if step.can_end else None
                    yield PhaseLoop(list(nested(step.body)), step.turns, place)

        self.phases = list(nested(steps))

    def _with_partials(self, stage: Stage) -> ir.Block:
        copy, (_, _, piece, count) = Rewriter(), self.inputs
        partials = stage.partials and replace(stage.partials, count=count)
        if stage.region is None and partials:
            copy.build.at = stage.body.statements[0].at
            copy.bind(partials.totals, partials.gather(copy.build, 0, 1))
        copy.inline(stage.body)
        if stage.region is not None:
            taken, region = in_its_branch(stage.region)
            alone = ir.Block((region,), region.defined)
            untouched = partials.identities() if partials else []
            totals = copy.build.if_(
                copy.value(taken), lambda: copy.inline(alone), lambda: untouched
            )
            if partials:
                partials.store(copy.build, piece, totals)
        return copy.build.draft.close()


class Phase:
    """Its forms all take the same arguments. It can be cut along `axes`, slowest first."""

    def __init__(self, division: Division, kernel: Translation, body: ir.Block) -> None:
        self._inputs, self._specialise = division.inputs, division.compile
        self._kernel, self._body = kernel, body
        self.along, self.owning = cache(self._along), cache(self._owning)
        self.merger = cache(self._merger)
        self.region = next(iter(ir.find(body, ir.Parallel, ir.Groups)), None)
        self.line = (self.region or body.statements[0]).at.line if body.statements else 0
        self.returns = kernel.result is not None
        self.accumulators = _accumulators(body)
        self.whole = self._compile(body)
        self.axes: Sequence[int] = (2, 1, 0) if self.region else ()
        if isinstance(self.region, ir.Parallel):
            self.axes = range(len(self.region.counts))

    def _along(self, axis: int) -> Specialisation:
        """The iterations, or groups, from `first` to `stop` along an axis."""
        return self._compile(_Narrower(axis, self._inputs).run(self._body))

    def _owning(
        self, array: int, axis: int, aliased: frozenset[int], alike: bool
    ) -> Specialisation | None:
        """The work whose index along an array's axis is from `first` to `stop`, if it can be told.

        Unless the devices are `alike` they may round differently, so no float may decide that.
        """
        body = ownership.restrict(self._body, array, axis, self._inputs[:2], aliased, alike)
        return None if body is None else self._compile(body)

    def _merger(self, array: int) -> Specialisation:
        """A kernel that folds a device's share of an accumulator into the total."""
        buffer = self._kernel.arrays[array]
        access = next(s for s in ir.accesses(self._body) if s.buffer is buffer)
        arrays = replace(buffer, number=0), replace(buffer, name="share", number=1)
        body = _merge(*arrays, access, self.accumulators[array].operation)
        kernel = replace(
            self._kernel,
            name=f"{self._kernel.name} (merge)",
            arrays=arrays,
            scalar_names=(),
            fixed_extents={},
            assumptions=(),
            kept_apart=frozenset(),
            result=None,
            result_buffer=None,
        )
        return self._specialise(kernel, body, ())

    def _compile(self, body: ir.Block) -> Specialisation:
        verify(body := prune(body))
        return self._specialise(self._kernel, body, self._inputs)


class _Spiller(Rewriter):
    """Moves the frame into scratch arrays, with a row for each piece of a loop.

    Values of one type are the columns of one array, so that a piece's results move in one copy.
    """

    def __init__(self, kernel: Translation, stages: Sequence[Stage]) -> None:
        super().__init__()
        self._kernel = kernel
        self._partials = {b for stage in stages if stage.partials for b in stage.partials.buffers}
        self.arrays: dict[object, ir.Buffer] = {}
        self._widths: Counter[ir.Buffer] = Counter()
        self._places: dict[ir.Buffer, tuple[ir.Buffer, int]] = {}

    def run_afresh(self, block: ir.Block) -> ir.Block:
        self.build = Builder(NOWHERE)
        return self.run(block)

    def scratch(self) -> list[Scratch]:
        return [Scratch((MOST_PIECES, width), array.type) for array, width in self._widths.items()]

    def place_of(self, value: ir.Buffer) -> tuple[int, int]:
        array, column = self._places[value]
        return array.number, column

    def buffer(self, old: ir.Buffer) -> ir.Buffer:
        return self._place(old)[0] if self._spills(old) else old

    def index(self, access: ir.Access) -> Values:
        index = super().index(access)
        if not self._spills(access.buffer):
            return index
        column = self._place(access.buffer)[1]
        if access.buffer in self._partials:
            return [index[0], ir.constant(column)]
        return [ir.ZERO, self.build.op("add", index[0], column)]

    def _spills(self, buffer: ir.Buffer) -> bool:
        return buffer.space == "frame" and buffer is not self._kernel.result_buffer

    def _place(self, old: ir.Buffer) -> tuple[ir.Buffer, int]:
        if old not in self._places:
            is_value = old in self._partials or old.size == 1
            number = len(self._kernel.arrays) + len(self.arrays)
            new = ir.Buffer(old.name, "argument", old.type, number=number)
            array = self.arrays.setdefault(old.type if is_value else old, new)
            self._places[old] = array, self._widths[array]
            self._widths[array] += 1 if is_value else old.size
        return self._places[old]


class _Narrower(Rewriter):
    def __init__(self, axis: int, inputs: Sequence[ir.Value]) -> None:
        super().__init__()
        self.axis = axis
        self.first, self.stop, _, total = inputs
        self.mapping[ir.input_("num_groups", axis)] = total

    def rewrite(self, s: ir.Statement) -> Values:
        if isinstance(s, ir.Region):
            build, counts = self.build, self.values(s.counts)
            last = build.op("min", counts[self.axis], self.stop)
            counts[self.axis] = build.op("max", build.op("sub", last, self.first), 0)
            body = self._shifted(s.body, s.counters[self.axis], s.at)
            s = replace(s, counts=tuple(counts), body=body)
        return super().rewrite(s)

    def _shifted(self, body: ir.Block, position: ir.Value, at: ir.Location) -> ir.Block:
        copy = Rewriter(Builder(at))
        copy.mapping[position] = copy.build.op("add", position, self.first)
        return copy.run(body)


def _accumulators(body: ir.Block) -> dict[int, Accumulator]:
    used = set(ir.uses(body))
    names: dict[ir.Access, str | None] = {
        atomic: atomic.name for atomic in ir.find(body, ir.Atomic) if atomic not in used
    }
    for store, update in find_updates(body).items():
        if update.owns_loads and not update.overwrites:
            names |= dict.fromkeys([store, *update.loads], update.name)
    atomics = {atomic.buffer for atomic in ir.find(body, ir.Atomic)}
    by_array = defaultdict(set)
    for access in ir.accesses(body):
        if access.buffer.space == "argument":
            by_array[access.buffer].add(names.get(access))
    return {
        array.number: Accumulator(
            name, operations.identity(name, array.type).value, array in atomics
        )
        for array, (name, *others) in by_array.items()
        if name and name in operations.REDUCTIONS and not others  # the rest have no identity
    }


def _merge(total: ir.Buffer, share: ir.Buffer, like: ir.Access, operation: str) -> ir.Block:
    build, counters = Builder(like.at), tuple(ir.Variable(ir.ZERO.type) for _ in like.index)
    merged = build.op(operation, build.load(total, *counters), build.load(share, *counters))
    build.store(total, counters, merged)
    counts = tuple(ir.input_("extent", 0, axis) for axis in range(len(counters)))
    loop = ir.Parallel(counters, counts, (), (), build.draft.close(), (), at=like.at)
    return ir.Block((loop,)) if counters else loop.body
