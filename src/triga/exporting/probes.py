"""Launches that a library is likely to meet, made up from an example. No memory stands behind them.

They are drawn at random, so the likelier kinds come sooner. Nothing relies on them to be right: a
poor probe only gives a list that no launch uses.
"""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from triga.backends.base import DeviceBuffer, MemoryView, packed_strides
from triga.compiler import Translated
from triga.compiler.analysis.scalars import related_inputs
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.types import Type, limits
from triga.exporting.interface import Example, Shapes

# The elements of the largest array, as powers of two.
_SMALL, _COMMONEST, _LARGE, _TYPICAL, _LARGEST = 6, 7, 19, 22, 31
_WIDEST_MARGIN, _SHORT_AXIS, _FEW = 8, 8, 16
_ROOM = 2**44  # bytes between two arrays


class Order(NamedTuple):
    """How an array lies. It takes every `step`th element along its fastest axis."""

    fastest: Literal["last", "first"] = "last"
    step: int = 1
    has_wide_bools: bool = False  # as Fortran's `logical` is
    outer_step: int = 1  # along its other axes


C, FORTRAN = Order(), Order("first", has_wide_bools=True)
_OTHER_ORDERS = [
    Order("first"),
    *(
        order._replace(step=step, outer_step=outer_step)
        for order in (FORTRAN, C)
        for step, outer_step in ((2, 1), (1, 2), (-1, 1), (-1, -1), (1, -1))
    ),
]
Lengths: TypeAlias = Sequence[int]  # one for each set of related inputs
Draw: TypeAlias = Callable[[], "Probe"]


class Probe(NamedTuple):
    shapes: Shapes
    scalars: tuple[Any, ...] = ()
    orders: tuple[Order, ...] = ()
    is_aligned: bool = False  # for a GPU's widest accesses, on which its code may then rely
    same: tuple[int, ...] = ()  # two arguments that are one array
    is_example: bool = False  # which gets Python's very code, even if that serves one size only

    def views(self, types: Sequence[Type]) -> list[MemoryView]:
        """Any arrays beyond those that have orders are the library's own."""
        views = []
        for number, (shape, type) in enumerate(zip(self.shapes, types, strict=False)):
            order = self.orders[number] if number < len(self.orders) else C
            size = 4 if type.kind == "b" and order.has_wide_bools else type.itemsize
            way = -1 if order.fastest == "first" else 1
            place = self.same[0] if number in self.same else number
            *slow, fast = packed_strides(shape[::way] or (1,), size * abs(order.step))
            slow = [stride * order.outer_step for stride in slow]
            strides = (*slow, fast if order.step > 0 else -fast)[: len(shape)][::way]
            views.append(
                MemoryView(DeviceBuffer(_ROOM * place, _ROOM), _ROOM // 2, shape, strides, type)
            )
        return views


class Probes:
    """Lengths and scalars that belong together grow together, and keep their small differences."""

    def __init__(self, spec: Translated, example: Example, is_for_gpu: bool) -> None:
        self._spec, self._example, kernel = spec, example, spec.translation
        self._is_for_gpu, self._draw = is_for_gpu, random.Random(0)
        self._values: dict[ir.Value, int] = {
            ir.input_("extent", number, axis): length
            for number, shape in enumerate(example.shapes)
            for axis, length in enumerate(shape)
        }
        extents = list(self._values)
        self._steering = [s for s in spec.steering if s.key[0] < len(example.scalars)]
        self._values |= {s: int(example.scalars[s.key[0]]) for s in self._steering}
        related = [[v for v in self._values if v in each] for each in related_inputs(kernel.body)]
        fixed = {ir.input_("extent", *key) for key in kernel.fixed_extents}
        self._sets = [
            self._sized(each)
            for each in related
            if fixed.isdisjoint(each) and each and each[0] in extents
        ]
        # No loop runs along these axes, such as those of a table or of a histogram.
        self._others = [
            v for v in extents if v not in fixed and not any(v in each for each in related)
        ]

    def _sized(self, inputs: Sequence[ir.Value]) -> list[ir.Value]:
        """Without the scalars that are more like an offset than like a length."""
        shortest = self._values[inputs[0]]
        return [v for v in inputs if v not in self._steering or 2 * self._values[v] > shortest]

    def likeliest(self) -> Iterator[Probe]:
        """For a kernel so large that it can afford only a few programs."""
        for size, short in itertools.product((_TYPICAL, _SMALL), ([], self._short_sets())):
            # No tile divides these lengths, and yet the rows are aligned.
            sides = self._sides(size, [1.0] * len(self._sets), short)
            grown = (side * (9 + 2 * n) // 8 + n for n, side in enumerate(sides))
            lengths = [n // 8 * 8 + 4 if n > _FEW else n for n in grown]
            lengths = [sides[n] if n in short else length for n, length in enumerate(lengths)]
            for order in (FORTRAN, C):
                probe = self._at(lengths, self._in_order(order))
                yield probe._replace(is_aligned=size > _SMALL and self._is_for_gpu)

    def kinds(self) -> tuple[list[Draw], list[Draw]]:
        """The common kinds of launches, and the rare ones. The earlier matter more."""
        choose, plain, pairs = self._draw.choice, [FORTRAN, C], list(self._pairs())

        def large() -> Probe:
            return self._drawn(self._in_order(choose(plain)), _LARGE, evenness=0.7)

        def of_any_shape() -> Probe:
            return self._drawn(self._in_order(choose(plain)))

        def aligned() -> Probe:  # Only large arrays repay a second program for that.
            return large()._replace(is_aligned=True)

        def in_place() -> Probe:
            return self._drawn(self._in_order(choose(plain))._replace(same=choose(pairs)))

        def strided() -> Probe:
            return self._drawn(self._in_order(choose(_OTHER_ORDERS)))

        def mixed() -> Probe:
            orders = [choose(choose([plain, plain, _OTHER_ORDERS])) for _ in self._example.shapes]
            return self._drawn(Probe(*self._example, tuple(orders)))

        faster = [aligned] * self._is_for_gpu + [in_place] * bool(pairs)
        return [large, of_any_shape], [*faster, mixed, strided]

    def nearby(self, probe: Probe) -> Iterator[Probe]:
        """A list that serves none of these is tied to its probe's very lengths."""
        firsts = (each[0] for each in self._sets)
        lengths = [probe.shapes[v.key[0]][v.key[1]] for v in firsts if isinstance(v, ir.Input)]
        if max(lengths, default=0) <= _FEW:
            yield probe
        for times, more in ((1, 8), (1, -8), (1, 2), (2, 0), (1, 1)):
            yield self._at([n * times + more if n > _FEW else n for n in lengths], probe)

    def _at(self, lengths: Lengths, probe: Probe) -> Probe:
        """The probe in which the first member of each set has such a length."""
        shapes, scalars = [list(shape) for shape in probe.shapes], list(probe.scalars)
        for members, length in zip(self._sets, lengths, strict=True):
            first = self._values[members[0]]
            for member in members:
                assert isinstance(member, ir.Input)
                own = self._values[member]
                is_near = abs(own - first) <= min(_WIDEST_MARGIN, first // 2) or not first
                new = max(length + own - first if is_near else length * own // first, 1)
                if member.name == "scalar":
                    scalars[member.key[0]] = _as(member, scalars[member.key[0]], new)
                else:
                    shapes[member.key[0]][member.key[1]] = new
        return probe._replace(shapes=tuple(map(tuple, shapes)), scalars=tuple(scalars))

    def _in_order(self, order: Order) -> Probe:
        return Probe(*self._example, (order,) * len(self._example.shapes))

    def _drawn(self, probe: Probe, smallest: int = 0, evenness: float = 0) -> Probe:
        """The logarithm of any length is at least about `evenness` times that of another."""
        draw = self._draw
        size = draw.triangular(smallest, _LARGEST, max(smallest, _COMMONEST))
        weights = [max(draw.uniform(evenness - 0.05, 1), 0) for _ in self._sets]
        if draw.random() < 0.15:
            weights = [1.0] * len(weights)
        lengths = self._sides(size, weights, [n for n in self._short_sets() if draw.random() < 0.3])
        if draw.random() < 0.3:
            lengths = [n // 8 * 8 if n > _FEW else n for n in lengths]
        # Lengths that nearly agree by chance would get programs of their own, to no purpose.
        lengths = [next(m for m in lengths if abs(m - n) <= 2 * (n > _FEW)) for n in lengths]
        shapes, scalars = [list(shape) for shape in probe.shapes], list(probe.scalars)
        for extent in self._others:
            assert isinstance(extent, ir.Input)
            if draw.random() < 0.3 or not self._values[extent]:
                shapes[extent.key[0]][extent.key[1]] = round(2 ** draw.uniform(1, 16))
        # Integers may be counts, places, or the lengths of the axes of a flat array.
        side = size / max(len(self._steering), 1)
        are_lengths = draw.random() < 0.3
        for scalar in (s for s in self._steering if are_lengths or draw.random() < 0.5):
            number = draw.choice([draw.randint(-1, 9), round(2 ** draw.uniform(0, 24))])
            number = int(2 ** (side * draw.uniform(0.7, 1))) if are_lengths else number
            number = draw.randint(0, 1) if scalar.type.kind == "b" else number
            scalars[scalar.key[0]] = _as(scalar, scalars[scalar.key[0]], number)
        probe = probe._replace(shapes=tuple(map(tuple, shapes)), scalars=tuple(scalars))
        return self._at(lengths, probe)

    def _sides(self, size: float, weights: Sequence[float], short: Sequence[int]) -> list[int]:
        """Their logarithms go as the weights, but the `short` sets stay as in the example."""
        totals = [0.0] * len(self._example.shapes)
        for n, members in enumerate(self._sets):
            for member in members if n not in short else ():
                if isinstance(member, ir.Input) and member.name == "extent":
                    totals[member.key[0]] += weights[n]
        scale = size / (max(totals, default=0) or 1)
        return [
            self._values[members[0]] if n in short else round(2 ** (weights[n] * scale))
            for n, members in enumerate(self._sets)
        ]

    def _short_sets(self) -> list[int]:
        lengths = [self._values[each[0]] for each in self._sets]
        return [
            n for n, length in enumerate(lengths) if length < min(max(lengths), _SHORT_AXIS + 1)
        ]

    def _pairs(self) -> Iterator[tuple[int, int]]:
        """Of arguments that may well be one array, for an update in place."""
        arrays, shapes = self._spec.translation.arrays, self._example.shapes
        for pair in itertools.combinations(range(len(shapes)), 2):
            kinds = {(arrays[number].type, len(shapes[number])) for number in pair}
            if len(kinds) == 1 and len(self._spec.written.intersection(pair)) == 1:
                yield pair


def _as(scalar: ir.Input, old: Any, number: int) -> Any:
    least, most = limits(scalar.type)
    return type(old)(min(max(number, least), most))
