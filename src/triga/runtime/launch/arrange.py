"""Turns a launch into pieces, for one cut. This is slow, so the result is kept with the plan.

Each phase of the kernel is dealt with in the first of these ways that suits it:

1. A few iterations that reach into a large array through an index array go to whoever owns the
   element that each reaches.
2. A loop is cut along the axis that walks across its largest array's slabs.
3. Serial code, and a loop along one edge of an array, run where their elements are.

Pieces that would write what others touch could only run one after another. If they only meet at the
cut, the *seams* are left for later, and the rest runs side by side. If they only add to an array,
each device adds to one of its own. Otherwise the launch is not worth splitting.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from triga.compiler.transform.phases import Phase, PhaseLoop, Place
from triga.compiler.transform.stages import MOST_PIECES
from triga.errors import CompileError
from triga.runtime.array import Array, empty
from triga.runtime.caches import keep
from triga.runtime.launch.arrangement import (
    Arrangement,
    Blank,
    Extra,
    Piece,
    TimeLoop,
    Wave,
    waves_in,
)
from triga.runtime.launch.layouts import layouts_at_rest
from triga.runtime.launch.plan import Plan
from triga.runtime.memory import boxes, nodes, residence
from triga.runtime.memory.nodes import Node
from triga.runtime.memory.section import section_of
from triga.runtime.memory.storage import Operand
from triga.runtime.slabs import fitting
from triga.runtime.slabs.anchors import Anchor, across_the_cut, find_anchors
from triga.runtime.slabs.balance import are_alike, is_worth_waves
from triga.runtime.slabs.cut import LONG, Cut, Portion, axis_of
from triga.runtime.slabs.fitting import Room, UnsplittableError, doublings, fit, touched_bytes

if TYPE_CHECKING:
    from triga.compiler import Specialisation

_MINOR = 8  # work, or a part of an array, that is this many times smaller than the whole
_SMALL_ARRAY = 4096  # elements
_ENDLESS = 2**63 - 1

Make: TypeAlias = Callable[[int, int, int], tuple[Plan, Place]]  # from first, stop and piece


def arrange(
    plan: Plan,
    arrays: Sequence[Array],
    scalars: Sequence[Any],
    cut: Cut,
    cap: int | None,
    is_fixed: bool,
) -> Arrangement:
    """If the cut `is_fixed`, the user has asked for it, whether or not it pays."""
    storages = [section_of(array).storage for array in arrays]
    key = (
        *(cut, cap, is_fixed),
        *[(s.view.shape, s.dtype, s.cut_axis, storages.index(s), s.home is None) for s in storages],
        *[(section_of(array).view.offset, section_of(array).view.strides) for array in arrays],
    )
    if found := plan.arrangements.get(key):
        return found
    return keep(plan.arrangements, key, _Arranger(plan, arrays, scalars, cut, cap).run(is_fixed))


class _Arranger:
    def __init__(
        self, plan: Plan, arrays: Sequence[Array], scalars: Sequence[Any], cut: Cut, cap: int | None
    ) -> None:
        self.plan, self.scalars, self.cut, self.cap = plan, scalars, cut, cap
        self.given = len(arrays)
        self.arrays = list(arrays)
        self.extras: list[Extra] = []
        self.axes: dict[int, int] = {}
        self.partials = 0  # how many pieces the last loop had, each with its part of the sums
        # This also refuses, as one device would, arguments whose overlap makes a dependence.
        self.analysis = plan.analyse(layouts_at_rest(arrays))
        self.aliased = self.analysis.variant.aliased

    def run(self, is_fixed: bool) -> Arrangement:
        cut, operands = self.cut, self._operands(self.plan)
        if len(cut.nodes) == 1 and residence.fits(cut.lead, operands, self.cap):
            return self._whole(cut, cut.lead)
        fitting.check_host_has_room(self.plan.name, cut.nodes, self.cap, operands)
        try:
            steps = list(self._steps(self._phases()))
        except (UnsplittableError, CompileError, ValueError) as error:
            return self._whole(cut, cut.lead, str(error).splitlines()[0].rstrip("."))
        waves = list(waves_in(steps))
        used = {piece.node for wave in waves for piece in wave.pieces} or {cut.lead}
        if len(used) == 1 and all(len(wave.pieces) == 1 for wave in waves):
            (node,) = used
            if residence.fits(node, operands, self.cap):
                return self._whole(cut, node)
        if not (is_fixed or _turns_pay(steps)) and residence.fits(cut.lead, operands, self.cap):
            return self._whole(cut, cut.lead)._replace(is_too_brief=True)
        self._refuse_what_a_device_cannot_run(waves)
        return Arrangement(steps, self.extras, self.cut, self.axes, {})

    def _refuse_what_a_device_cannot_run(self, waves: Sequence[Wave]) -> None:
        """Now, before any piece has changed an array."""
        pieces = (piece for wave in waves for piece in wave.pieces if piece.place is not None)
        layouts = layouts_at_rest(self.arrays)
        for node, plan, *_ in {(p.node, p.plan.compiled): p for p in pieces}.values():
            plan.compiled.spec.program(plan.analyse(layouts), node.backend.target)

    def _whole(self, cut: Cut, node: Node, refusal: str = "") -> Arrangement:
        piece = Piece(node, self.plan, range(self.given), ())
        story = f"runs whole on {node.name}" + f", because {refusal}" * bool(refusal)
        return Arrangement([Wave([piece], story)], [], cut, {}, {}, refusal)

    def _phases(self) -> Sequence[Phase | PhaseLoop]:
        spec = self.plan.compiled.spec
        for name, array in zip(spec.array_names, self.arrays, strict=True):
            if section_of(array).storage.home is not None:
                raise UnsplittableError(f"`{name}` is shared with another library")
        if spec.prints:
            raise UnsplittableError("it prints")
        if self.analysis.variant.watches:  # pieces could not see each other's marks
            raise UnsplittableError("it checks as it runs that its iterations do not conflict")
        division = spec.divide(self.analysis)
        self.extras += [Extra(*scratch) for scratch in division.scratch]
        self.arrays += [empty(*scratch) for scratch in division.scratch]
        return division.phases

    def _steps(self, phases: Sequence[Phase | PhaseLoop]) -> Iterator[Wave | TimeLoop]:
        for phase in phases:
            if isinstance(phase, PhaseLoop):
                if body := list(self._steps(phase.body)):
                    yield TimeLoop(body, phase.turns, phase.flag)
                continue
            whole, place = self._plan(phase.whole, Place(total=self.partials))
            if not (any(whole.writes) or whole.analysis.variant.checks or phase.returns):
                continue
            wave = self._by_owner(phase, whole) or self._by_counter(phase, whole)
            wave = wave or self._in_one_place(phase, whole, place)
            if phase.region:
                self.partials = sum(piece.place is not None for piece in wave.pieces)
            subject = "the loop" if phase.region else "serial code"
            subject = subject if self.plan.case.groups is None else "the grid"
            can_fail = any(piece.plan.analysis.variant.checks for piece in wave.pieces)
            yield wave._replace(
                story=f"line {phase.line}: {subject} {wave.story}",
                is_plain=not (wave.blanks or can_fail or phase.returns or whole.talks),
            )

    def _in_one_place(self, phase: Phase, whole: Plan, place: Place) -> Wave:
        operands = self._operands(whole)
        node = self.cut.holder(operands[: self.given])
        if not node.is_host:
            room, limit = Room.of(node, operands), residence.room_on(node, self.cap)
            if room.is_for_the_host(limit):
                node = nodes.host()
            elif room.needed > limit:
                raise UnsplittableError(f"line {phase.line} cannot be cut to fit {node.name}")
        return Wave([Piece(node, whole, range(len(self.arrays)), place)], f"runs on {node.name}")

    def _by_owner(self, phase: Phase, whole: Plan) -> Wave | None:
        operands = self._operands(whole)[: self.given]
        sizes = [touched_bytes(operand) for operand in operands]
        if not any(sizes) or phase.returns or whole.talks:
            return None
        number = sizes.index(max(sizes))
        array, name = self.arrays[number], self.plan.compiled.spec.array_names[number]
        is_sparse = whole.work < sizes[number] // array.dtype.itemsize
        if not (is_sparse and (across := across_the_cut(array))):
            return None
        axis, track = across
        spec = phase.owning(number, axis, self.aliased, are_alike(self.cut.nodes))
        if spec is None:
            return None

        def make(first: int, stop: int, piece: int) -> tuple[Plan, Place]:
            # An index that is out of range must have an owner too, to raise its error.
            ends = first or -_ENDLESS - 1, _ENDLESS if stop == track.count else stop
            return self._plan(spec, Place(*ends, piece, self.partials))

        touches = self._toucher(make)
        portions = self.cut.follow(
            track, section_of(array).storage.view.shape[axis_of(section_of(array).storage)]
        )
        middle = track.count // 2
        if 2 * touched_bytes(touches(middle, middle + 1)[number]) > sizes[number]:
            return None
        portions = self._fitted(portions, make)
        story = f"goes to the owner of each element of `{name}`: {_describe(portions)}"
        return self._wave(phase, portions, make, [], story)

    def _by_counter(self, phase: Phase, whole: Plan) -> Wave | None:
        extent = whole.analysis.extents.get(phase.region.id) if phase.region else None
        if extent is None:
            return None
        operands = self._operands(whole)[: self.given]
        heaviest = max(map(touched_bytes, operands), default=0)
        obstacle = None
        for axis, make, anchors in self._ways(phase, extent.counts, operands, heaviest):
            if anchors and self._is_an_edge(anchors[0]) and self._is_small(operands):
                return None
            if not anchors and not extent.is_exact:
                obstacle = obstacle or "only the device knows the length of its loop"
                continue
            try:
                return self._along(phase, whole, axis, extent.counts[axis], make, anchors)
            except UnsplittableError as error:
                obstacle = obstacle or str(error)
        is_minor = _MINOR * whole.work < self.plan.work and _MINOR * heaviest < self.plan.nbytes
        if obstacle and not is_minor:
            raise UnsplittableError(f"{obstacle} (line {phase.line})")
        return None

    def _ways(
        self, phase: Phase, counts: Sequence[int], operands: Sequence[Operand], heaviest: int
    ) -> Iterator[tuple[int, Make, list[Anchor]]]:
        """A loop's axes, the best first. Analyses take time, so none is made before it is due."""
        later = []
        for axis in (axis for axis in phase.axes if counts[axis] > 1):
            make = functools.partial(self._narrowed, phase, axis)
            anchors = find_anchors(counts[axis], operands, self._toucher(make))
            weight = min(2 * anchors[0].nbytes, heaviest) if anchors else -1
            if weight == heaviest and anchors[0].crosses_the_cut:
                yield axis, make, anchors
            else:
                is_long = counts[axis] >= min(LONG, max(counts))
                later.append(((-weight, not is_long), (axis, make, anchors)))
        yield from (way for _, way in sorted(later, key=lambda pair: pair[0]))

    def _narrowed(
        self, phase: Phase, axis: int, first: int, stop: int, piece: int
    ) -> tuple[Plan, Place]:
        if (groups := self.plan.case.groups) is None:
            return self._plan(phase.along(axis), Place(first, stop, piece))
        fewer = [stop - first if d == axis else count for d, count in enumerate(groups)]
        return self._plan(phase.along(axis), Place(first, stop, piece, groups[axis]), tuple(fewer))

    def _is_an_edge(self, anchor: Anchor) -> bool:
        return not anchor.crosses_the_cut and _MINOR * anchor.nbytes <= anchor.storage.view.nbytes

    def _is_small(self, operands: Sequence[Operand]) -> bool:
        node = self.cut.lead
        return Room.of(node, operands).touched <= residence.room_on(node, self.cap)

    def _along(
        self, phase: Phase, whole: Plan, axis: int, count: int, make: Make, anchors: list[Anchor]
    ) -> Wave:
        cut, portions = self.cut, self.cut.evenly(count)
        if anchors:
            cut = cut.respecting(anchors[0].grain)
            portions = cut.follow(anchors[0].track, anchors[0].length)
        moving = {anchor.number for anchor in anchors}
        # An update that never collides must round as it does on one device, so it gets no copy.
        colliding = {store.buffer.number for store in whole.analysis.variant.atomic}
        mergeable = [
            number
            for number, accumulator in phase.accumulators.items()
            if (accumulator.is_explicit or number in colliding)
            and number not in self.aliased
            and whole.writes[number]
            and self.arrays[number].size <= max(whole.work, _SMALL_ARRAY)
        ]
        try:
            shared = [number for number in mergeable if number not in moving]
            portions = self._with_seams(portions, make, shared)
        except UnsplittableError:  # an index such as `i % 7` only seems to move
            shared = mergeable
            portions = self._with_seams(portions, make, shared)
        portions = self._fitted(portions, make)
        self.cut = cut
        for anchor in anchors:
            if not anchor.crosses_the_cut and 2 * anchor.nbytes > anchor.storage.view.nbytes:
                self.axes[anchor.number] = anchor.axis
        what = "axis" if self.plan.case.groups is None else "dimension"
        story = f"is split along {what} {axis}: {_describe(portions)}"
        return self._wave(phase, portions, make, shared, story)

    def _with_seams(
        self, portions: list[Portion], make: Make, shared: Collection[int]
    ) -> list[Portion]:
        """Leave as few iterations for later as keep the devices out of each other's way."""

        def cores(width: int) -> list[Portion]:
            kept = (portion._replace(stop=portion.stop - width) for portion in portions)
            return [portion for portion in kept if portion.first < portion.stop]

        name = self._clash(portions, make, shared)
        if name is None:
            return portions
        widths = list(doublings(max(portion.stop - portion.first for portion in portions) // 4))
        if not widths or self._clash(cores(widths[-1]), make, shared) or len(cores(widths[-1])) < 2:
            raise UnsplittableError(f"any part of its loop may write what another uses of `{name}`")
        width = next(width for width in widths if not self._clash(cores(width), make, shared))
        return cores(width) + [
            Portion(n, max(first, stop - width), stop) for n, first, stop in portions
        ]

    def _clash(
        self, portions: Sequence[Portion], make: Make, shared: Collection[int]
    ) -> str | None:
        """The name of an array in which one of these pieces would meet another."""
        plans = [
            make(portion.first, portion.stop, piece)[0] for piece, portion in enumerate(portions)
        ]
        for mine, theirs in itertools.permutations(map(self._operands, plans), 2):
            for number, operand in enumerate(mine):
                rivals = (other for other in theirs if other.storage is operand.storage)
                is_exposed = operand.writes and number not in shared
                if is_exposed and any(map(operand.conflicts_with, rivals)):
                    return plans[0].compiled.spec.array_names[number]
        return None

    def _fitted(self, portions: Sequence[Portion], make: Make) -> list[Portion]:
        fitted = [
            piece for portion in portions for piece in fit(portion, self.cap, self._toucher(make))
        ]
        if len(fitted) > MOST_PIECES:
            raise UnsplittableError(f"it would take more than {MOST_PIECES} pieces to fit")
        return fitted

    def _wave(
        self, phase: Phase, portions: Sequence[Portion], make: Make, shared: list[int], story: str
    ) -> Wave:
        """The home device updates the `shared` arrays themselves, and the others their own."""
        used = dict.fromkeys(portion.node for portion in portions)
        home = self.cut.lead if self.cut.lead in used else portions[0].node
        arrays = {node: list(range(len(self.arrays))) for node in used}
        blanks, merges = [], []
        for node, number in itertools.product(used, shared):
            if node is not home:
                array, identity = self.arrays[number], phase.accumulators[number].identity
                arrays[node][number] = own = self.given + len(self.extras)
                self.extras.append(Extra(array.shape, array.dtype))
                blanks.append(Blank(node, own, np.array(identity, array.dtype).tobytes()))
                merges.append(self._merge(phase, home, number, own))
        pieces = []
        for number, (node, first, stop) in enumerate(portions):
            plan, place = make(first, stop, number)
            pieces.append(Piece(node, plan, arrays[node], place))
        # The host goes last, as it may run its piece on the calling thread.
        pieces[: len(used)] = sorted(pieces[: len(used)], key=lambda piece: piece.node.is_host)
        return Wave(pieces + merges, story, blanks)

    def _merge(self, phase: Phase, home: Node, number: int, own: int) -> Piece:
        """Fold in only what the loop wrote, and on the host if the two will not fit at home."""
        written = self._plan(phase.whole, Place())[0].writes[number]
        part = tuple(slice(*span) for span in boxes.hull(written))
        pair = [
            self.arrays[number][*part, ...],
            empty(*self.extras[own - self.given])[*part, ...],
        ]
        plan = self.plan.compiled.piece(phase.merger(number), None, pair, ())
        fits = residence.fits(home, [section_of(array).whole("rw") for array in pair], self.cap)
        return Piece(home if fits else nodes.host(), plan, (number, own), None, part)

    def _plan(self, spec: Specialisation, place: Place, groups: Any = None) -> tuple[Plan, Place]:
        scalars, groups = (*self.scalars, *place), groups or self.plan.case.groups
        return self.plan.compiled.piece(spec, groups, self.arrays, scalars), place

    def _operands(self, plan: Plan) -> list[Operand]:
        return [
            Operand(section_of(array).storage, section_of(array).embedding, reads, writes)
            for array, reads, writes in zip(self.arrays, plan.reads, plan.writes, strict=False)
        ]

    def _toucher(self, make: Make) -> Callable[[int, int], list[Operand]]:
        return lambda first, stop: self._operands(make(first, stop, 0)[0])


def _turns_pay(steps: Sequence[Wave | TimeLoop]) -> bool:
    """The balance judges whole launches, so it cannot save a long loop of brief turns."""
    for loop in (step for step in steps if isinstance(step, TimeLoop)):
        waves = list(waves_in(loop.body))
        work = [(piece.node, piece.plan.work) for wave in waves for piece in wave.pieces]
        if not (is_worth_waves(work, len(waves)) and _turns_pay(loop.body)):
            return False
    return True


def _describe(portions: Sequence[Portion]) -> str:
    words = []
    for node, run in itertools.groupby(portions, key=lambda portion: portion.node):
        parts = list(run)
        slabs = f" in {len(parts)} slabs" * (len(parts) > 1)
        words.append(f"{parts[0].first}:{parts[-1].stop} on {node.name}{slabs}")
    return ", ".join(words)
