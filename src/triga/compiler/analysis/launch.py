"""The analysis of one launch: what it reads and writes, and which variant of the kernel it needs.

The runtime may give formulas in place of lengths, strides and scalars, to get an analysis that
serves many launches. So the analyses keep to arithmetic and comparisons on those where they can.
Anything else, such as `range` or `hash`, is still right, but ties the analysis to the launch at
hand.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

from triga.compiler.analysis.dependence import Dependences
from triga.compiler.analysis.independence import Recurrences, counted_loops
from triga.compiler.analysis.meetings import overlaps_itself
from triga.compiler.analysis.overflow import masked_checks
from triga.compiler.analysis.ranges import Estimate, Interval
from triga.compiler.analysis.scalars import exact_values, rough_values
from triga.compiler.analysis.transactions import Transaction, find_transactions
from triga.compiler.analysis.updates import Update, find_updates
from triga.compiler.analysis.walk import Compound, Extent, Guards, Touch, Walk
from triga.compiler.analysis.watches import Watch
from triga.compiler.analysis.windows import require_whole_windows
from triga.compiler.frontend.translate import Translation
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.types import F16, F32, component
from triga.compiler.signature import Layout, Target, Triple

Box: TypeAlias = tuple[tuple[int, int], ...]

_WALKS_KEPT = 16
# Sums are widened only if clearing and reading their array takes a small part of the time.
MOST_WIDENED, _WORK_FOR_EACH_WIDENED, _LEAST_WORK_WIDENED = 2**16, 2**10, 2**19


class WideSums(NamedTuple):
    region: ir.RegionId
    array: ir.Buffer
    addresses: range  # that hold all of its elements
    ndim: int | None = None  # if only the launch tells those, and `addresses` is the room for them

    @property
    def loops(self) -> tuple[ir.RegionId, ir.RegionId]:
        """The parallel loops over the addresses, before the region and after it."""
        return (self, "clear"), (self, "finish")

    @property
    def extent(self) -> Extent:
        """Of those loops."""
        return Extent((len(self.addresses),), self.ndim is None, 8)


class Variant(NamedTuple):
    """All that the generated code depends on, beyond types. Most launches of a kernel share one."""

    checks: frozenset[ir.Check]  # that could not be proved
    cheaper: frozenset[tuple[ir.Op, str]]  # divisions and totals, with what will do for each
    atomic: frozenset[ir.Store]
    summed: frozenset[ir.Location]  # of those, the sums into one element, which become reductions
    widened: frozenset[WideSums]  # where the other narrow sums are kept in float64
    transactions: frozenset[Transaction]  # the updates that are tried until they are undisturbed
    watches: tuple[Watch, ...]  # the conflicts that are looked for as the kernel runs
    strides: tuple[tuple[int | None, ...], ...]  # compiled in, where not None
    aliased: frozenset[int]  # arrays that overlap another or themselves, and may be written
    open_ended: frozenset[ir.RegionId]  # parallel loops whose extent only the device knows
    alignments: tuple[int, ...]  # bytes that divide each array's address and its other strides
    recurrences: frozenset[Recurrences]  # of each serial loop that might run in parallel


@dataclass(frozen=True)
class Analysis:
    """`reads` and `writes` hold boxes for each array. A write that may not happen is a read too."""

    reads: tuple[tuple[Box, ...], ...]
    writes: tuple[tuple[Box, ...], ...]
    variant: Variant
    extents: Mapping[ir.RegionId, Extent]
    inputs: Mapping[ir.Value, int]
    work: int  # roughly the operations, leaving aside loops that may be of any length

    def numbers(self) -> tuple[Any, ...]:
        """All that may be a formula, in plain tuples."""
        extents = tuple(map(tuple, self.extents.values()))
        return self.reads, self.writes, extents, tuple(self.inputs.values()), self.work

    def with_numbers(
        self, reads: Any, writes: Any, extents: Any, inputs: Any, work: int
    ) -> Analysis:
        extents = dict(zip(self.extents, itertools.starmap(Extent, extents), strict=True))
        inputs = dict(zip(self.inputs, inputs, strict=True))
        return Analysis(reads, writes, self.variant, extents, inputs, work)

    def of_reshaped(self, body: ir.Block, target: Target) -> Analysis:
        """With the extents of the regions that moves have made of the kernel's own."""
        walk = (_GridWalk if target.has_groups else Walk)(body, self.inputs, {})
        found = {region.id: extent for region, extent in walk.extents.items()}
        found |= {loop: sums.extent for sums in self.variant.widened for loop in sums.loops}
        open_ended = frozenset(id for id, extent in found.items() if not extent.is_exact)
        variant = self.variant._replace(open_ended=open_ended)
        return replace(self, variant=variant, extents=found)


class _GridWalk(Walk):
    """A GPU's grid does not depend on what its groups do, and a tile's edges would leave guards."""

    def _within(self, owner: Compound, block: ir.Block, guards: Guards) -> int | None:
        return 0 if isinstance(owner, ir.Groups) else super()._within(owner, block, guards)


class Analyser:
    def __init__(
        self,
        kernel: Translation,
        body: ir.Block,
        indexing: Sequence[ir.Input],
        sized: Sequence[ir.Input],
        written: frozenset[int],
        checked: bool = True,
    ) -> None:
        self.kernel, self.body, self.checked = kernel, body, checked
        self._transactions = cache(find_transactions)
        self.updates: dict[ir.Store, Update] = find_updates(body)
        self.indexing, self._loops = indexing, list(counted_loops(body))
        self.sized, self.written = sized, written
        self._walks: dict[object, Walk] = {}
        shapes = (shape for each in ir.messages(body) for shape in each.lengths())
        self._unreached: dict[ir.Value, int] = dict.fromkeys(itertools.chain(*shapes), 0)

    def analyse(
        self, layouts: Sequence[Layout], scalars: Sequence[Any], groups: Triple | None
    ) -> Analysis:
        self._require_apart(layouts)
        inputs = self._inputs(layouts, groups)
        inputs |= exact_values(self.indexing, scalars)
        magnitudes = rough_values(self.sized, scalars)
        # A launch is analysed once for its boxes, and again where its arrays turn out to lie.
        known = [number for value, number in inputs.items() if not _is_stride(value)]
        is_exact = all(isinstance(number, int) for number in known)  # or else they are formulas
        key = (groups, *known, *magnitudes.values()) if is_exact else object()
        walk = self._walks.pop(key, None) or self._walk(inputs, magnitudes)
        atomic: set[ir.Store] = set()
        totals: set[ir.Store] = set()
        widened: set[WideSums] = set()
        remedies: list[Transaction | Watch] = []
        for region, extent in walk.extents.items():
            dependences = Dependences(region, walk, layouts, self.updates)
            atomic |= (updates := dependences.atomic_updates())
            totals |= dependences.totals(updates)
            for array in narrow_sums(dependences, updates, totals):
                addresses = _addresses(array, layouts[array.number])
                if _is_worth_widening(len(addresses), extent):
                    widened.add(WideSums(region.id, array, addresses))
            if isinstance(region, ir.Parallel) and dependences.suspects:
                dependences.refuse_if_proved(
                    partial(Walk, self.body, inputs, magnitudes), self.kernel.name
                )
                remedies += dependences.remedies(self._transactions(region), self.kernel.name)
        transactions = frozenset(each for each in remedies if isinstance(each, Transaction))
        watches = tuple(each for each in remedies if isinstance(each, Watch) and self.checked)
        atomic -= {access for each in transactions for access in each.accesses}
        strides = tuple(map(self._fixed_strides, self.kernel.arrays, layouts))
        updated = {store: self.updates[store] for store in atomic}
        variant = Variant(
            frozenset(walk.unproved),
            frozenset(walk.cheaper.items()),
            frozenset(atomic),
            # Unrolled copies of a statement share its location.
            frozenset({store.at for store in totals} - {store.at for store in atomic - totals}),
            frozenset(widened),
            transactions,
            watches,
            strides,
            self._aliased(layouts),
            frozenset(region.id for region, extent in walk.extents.items() if not extent.is_exact),
            tuple(map(_alignment, layouts, strides)),
            frozenset(loop.recurrences(walk, layouts, updated) for loop in self._loops),
        )
        extents = {region.id: extent for region, extent in walk.extents.items()}
        work = sum(
            math.prod(extent.counts) * extent.work * walk.repeats.get(region, 1)
            for region, extent in walk.extents.items()
            if extent.is_exact or math.prod(extent.counts) < 2**31 - 1
        )
        extents |= {loop: sums.extent for sums in widened for loop in sums.loops}
        extents |= {watch.clearing: Extent((watch.cells,), True, 4) for watch in watches}
        if len(self._walks) >= _WALKS_KEPT:
            self._walks.clear()
        self._walks[key] = walk  # only now, as two threads cannot share one
        boxes = _boxes(walk, layouts)
        return Analysis(*boxes, variant, extents, inputs | self._parcels(walk), walk.work + work)

    def _parcels(self, walk: Walk) -> dict[ir.Value, int]:
        known = {key: length for key, length in walk.parcels.items() if length is not None}
        if len(known) < len(walk.parcels):
            raise ValueError(
                f"In kernel `{self.kernel.name}`, what ranks exchange must have one shape, which"
                " follows from the arguments. Exchange a whole array, and not a part that varies."
            )
        return self._unreached | known

    def _walk(
        self, inputs: Mapping[ir.Value, int], magnitudes: Mapping[ir.Value, Interval]
    ) -> Walk:
        walk = Walk(self.body, inputs, magnitudes)
        if any(check.fault.is_overflow for check in walk.unproved):
            walk.unproved -= masked_checks(self.body, walk.ranges)
        windows = require_whole_windows(self.body, walk.unproved)
        walk.unproved -= set() if self.checked else windows
        return walk

    def _require_apart(self, layouts: Sequence[Layout]) -> None:
        for written, viewed in self.kernel.kept_apart:
            if layouts[written.number].memory == layouts[viewed.number].memory:
                raise ValueError(
                    f"The arguments `{written.name}` and `{viewed.name}` of kernel"
                    f" `{self.kernel.name}` overlap in memory, and a view of the second that a"
                    " branch, a loop or a reshape made would miss a write to the first.\n"
                    "Pass separate arrays, or take the view after the write."
                )

    def _inputs(self, layouts: Sequence[Layout], groups: Triple | None) -> dict[ir.Value, int]:
        inputs: dict[ir.Value, int] = {
            ir.input_("num_groups", d): count for d, count in enumerate(groups or ())
        }
        for array, layout in zip(self.kernel.arrays, layouts, strict=True):
            unit = component(array.type).itemsize
            for axis, (length, stride) in enumerate(zip(*layout[:2], strict=True)):
                inputs[ir.input_("extent", array.number, axis)] = length
                inputs[ir.input_("stride", array.number, axis)] = stride // unit
        return inputs

    def _fixed_strides(self, array: ir.Buffer, layout: Layout) -> tuple[int | None, ...]:
        """A unit stride, and those that follow from it through lengths that are compiled in."""
        unit, size = component(array.type).itemsize, array.type.itemsize
        strides: list[int | None] = [None] * len(layout.shape)
        packed = size
        for axis in reversed(range(len(strides))):
            if layout.strides[axis] != packed and layout.shape[axis] > 1:
                break
            strides[axis] = packed // unit
            if (array.number, axis) not in self.kernel.fixed_extents:
                break
            packed *= int(layout.shape[axis])
        if not any(strides) and size in layout.strides:
            strides[layout.strides.index(size)] = size // unit
        return tuple(strides)

    def _aliased(self, layouts: Sequence[Layout]) -> frozenset[int]:
        labels = [layout.memory for layout in layouts]
        shared = {labels[number] for number in self.written if labels.count(labels[number]) > 1}
        shared |= {
            labels[n]
            for n in self.written
            if overlaps_itself(*layouts[n][:2], self.kernel.arrays[n])
        }
        return frozenset(number for number, label in enumerate(labels) if label in shared)


def narrow_sums(
    dependences: Dependences, updates: set[ir.Store], totals: set[ir.Store]
) -> list[ir.Buffer]:
    """The arguments of less than double precision into whose elements a region scatters sums."""
    scattered = dependences.accumulators(updates) & {store.buffer for store in updates - totals}
    return [a for a in scattered if a.space == "argument" and component(a.type) in (F16, F32)]


def _addresses(array: ir.Buffer, layout: Layout) -> range:
    """With powers of two for its ends, so that arrays of about one size share a variant."""
    unit = component(array.type).itemsize
    ends = [(length - 1) * stride // unit for length, stride in zip(*layout[:2], strict=True)]
    below, above = -sum(min(end, 0) for end in ends), sum(max(end, 0) for end in ends)
    return range(-(1 << below.bit_length()) if below else 0, 1 << above.bit_length())


def _is_worth_widening(size: int, extent: Extent) -> bool:
    work = math.prod(extent.counts) * extent.work
    is_long = work >= max(_LEAST_WORK_WIDENED, size * _WORK_FOR_EACH_WIDENED)
    return extent.is_exact and is_long and size <= MOST_WIDENED


def _alignment(layout: Layout, fixed: Sequence[int | None]) -> int:
    axes = zip(layout.shape, layout.strides, fixed, strict=True)
    steps, alignment = [(n, step) for n, step, known in axes if not known], layout.alignment
    while any(step % alignment and n > 1 for n, step in steps):
        alignment //= 2
    return alignment


def _is_stride(value: ir.Value) -> bool:
    return isinstance(value, ir.Input) and value.name == "stride"


def _boxes(
    walk: Walk, layouts: Sequence[Layout]
) -> tuple[tuple[tuple[Box, ...], ...], tuple[tuple[Box, ...], ...]]:
    reads: list[dict[str, Box]] = [{} for _ in layouts]  # by their text, as hashing pins a formula
    writes: list[dict[str, Box]] = [{} for _ in layouts]
    for touch in walk.touches:
        access, number = touch.access, touch.access.buffer.number
        if access.buffer.space != "argument":
            continue
        spans = (
            [(max(low, 0), min(high + 1, length)) for low, high in stretches]
            for stretches, length in zip(touch.stretches, layouts[number].shape, strict=True)
        )
        found = {repr(box): box for box in itertools.product(*spans) if all(a < b for a, b in box)}
        if not isinstance(access, ir.Load):
            writes[number] |= found
        if not (isinstance(access, ir.Store) and _fills_its_box(touch, walk.dense)):
            reads[number] |= found
    return tuple((*r.values(),) for r in reads), tuple((*w.values(),) for w in writes)


def _fills_its_box(touch: Touch, dense: Mapping[ir.Value, Interval]) -> bool:
    unknowns = [unknown for index in touch.position for unknown, _ in index.form.terms]
    return (
        touch.guards <= {index.form.terms for index in touch.position}
        and len(set(unknowns)) == len(unknowns)
        and all(unknown in dense for unknown in unknowns)
        and all(_has_no_gaps(index, dense) for index in touch.position)
    )


def _has_no_gaps(index: Estimate, dense: Mapping[ir.Value, Interval]) -> bool:
    reach = 1
    for unknown, weight in sorted(index.form.terms, key=lambda term: abs(term[1])):
        if abs(weight) > reach:
            return False
        reach += abs(weight) * (dense[unknown][1] - dense[unknown][0])
    return True
