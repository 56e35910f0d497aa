"""Launches that a library is likely to meet, made up from an example. No memory stands behind them.

Nothing relies on them to be right. A poor probe only gives a list that no launch uses.
"""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Collection, Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from triga.backends.base import DeviceBuffer, MemoryView, packed_strides
from triga.compiler import Translated
from triga.compiler.analysis.scalars import related_inputs
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.types import Type, component, limits
from triga.exporting.interface import Example, Shapes

# The elements of the largest array. The earlier matter more.
LARGE, SMALL = 2**22, 2**6
_TINY, _WORTH_ALIGNING = 2**11, 2**20
_OTHER_SIZES = [2**n for n in (12, 16, 26, 3, 9, 19, 24, 14, 20, 18, 28, 4, 10, 1, 2, 0)]
_OTHER_INTS = 5, 300, 70_000, 5_000_000, 1, 2, 0, -5
_WIDEST_MARGIN, _SHORT_AXIS, _FEW, _RANDOM_PROBES = 8, 8, 16, 1200
_ROOM = 2**44  # bytes between two arrays


class Order(NamedTuple):
    """How an array lies. It takes every `step`th element along its fastest axis."""

    fastest: Literal["last", "first"] = "last"
    step: int = 1
    has_wide_bools: bool = False  # as Fortran's `logical` is


C, FORTRAN = Order(), Order("first", has_wide_bools=True)
_OTHER_ORDERS = (
    Order("first"),
    Order(step=2),
    Order("first", 2, True),
    Order(step=-1),
    Order("first", -1, True),
)
Lengths: TypeAlias = Sequence[int]  # one for each set of related inputs


class Probe(NamedTuple):
    shapes: Shapes
    scalars: tuple[Any, ...] = ()
    orders: tuple[Order, ...] = ()
    is_aligned: bool = True  # for a GPU's widest accesses
    same: tuple[int, ...] = ()  # two arguments that are one array
    is_example: bool = False  # which gets Python's very code, even if that serves one size only
    is_odd: bool = False  # small and unusual, so that its bits matter and its speed does not

    def views(self, types: Sequence[Type]) -> list[MemoryView]:
        """Any arrays beyond those that have orders are the library's own."""
        views = []
        for number, (shape, type) in enumerate(zip(self.shapes, types, strict=False)):
            is_given = number < len(self.orders)
            order = self.orders[number] if is_given else C
            size = order.step * (4 if type.kind == "b" and order.has_wide_bools else type.itemsize)
            way = -1 if order.fastest == "first" else 1
            place = self.same[0] if number in self.same else number
            offset = _ROOM // 2 + component(type).itemsize * (is_given and not self.is_aligned)
            strides = packed_strides(shape[::way], size)[::way]
            views.append(
                MemoryView(DeviceBuffer(_ROOM * place, _ROOM), offset, shape, strides, type)
            )
        return views


class Probes:
    """Lengths and scalars that belong together grow together, and keep their small differences."""

    def __init__(self, spec: Translated, example: Example) -> None:
        self._spec, self._example, kernel = spec, example, spec.translation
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
        self._others = [
            v for v in extents if v not in fixed and not any(v in each for each in related)
        ]

    def _sized(self, inputs: Sequence[ir.Value]) -> list[ir.Value]:
        """Without the scalars that are more like an offset than like a length."""
        shortest = self._values[inputs[0]]
        return [v for v in inputs if v not in self._steering or 2 * self._values[v] > shortest]

    def example(self, order: Order = C) -> Probe:
        return Probe(*self._example, (order,) * len(self._example.shapes))

    def all(self, is_for_gpu: bool) -> Iterator[Probe]:
        """On a GPU, only large arrays repay a second program that relies on their alignment."""
        for probe in self._by_likelihood(is_for_gpu):
            is_small = is_for_gpu and _size(probe) < _WORTH_ALIGNING
            yield probe._replace(is_aligned=False) if is_small else probe

    def _by_likelihood(self, is_for_gpu: bool) -> Iterator[Probe]:
        """The likeliest first, and then ever more that are drawn at random."""
        yield from self._of_sizes([LARGE, SMALL], [FORTRAN, C])
        plain = list(self._of_sizes([LARGE], [FORTRAN, C], ways=1))
        for probe in self._of_sizes([LARGE], [FORTRAN, C], ways=2) if is_for_gpu else ():
            yield probe._replace(is_aligned=False)
        for number in _OTHER_INTS[:4]:
            yield from (self._with_scalars(probe, itertools.repeat(number)) for probe in plain)
        yield from self._of_sizes(_OTHER_SIZES[:6], [FORTRAN, C])
        yield from (probe._replace(same=pair) for pair in self._pairs() for probe in plain)
        draw = random.Random(0)
        for probe in itertools.chain(
            self._of_sizes([LARGE, SMALL], _OTHER_ORDERS, ways=1),
            self._of_sizes(_OTHER_SIZES[6:], [FORTRAN, C]),
            (self._random(draw, is_for_gpu) for _ in range(_RANDOM_PROBES)),
        ):
            yield probe._replace(is_odd=_size(probe) <= _TINY)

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

    def _of_sizes(
        self, sizes: Sequence[int], orders: Sequence[Order], ways: int = 5
    ) -> Iterator[Probe]:
        """Lengths that are unequal, equal, and as short as the example's; then powers of two."""
        ways_to_shape = [
            ((), 1, False),
            ((), 0, False),
            (self._short_sets(), 1, False),
            ((), 0, True),
            ((), 1, True),
        ]
        for size, (short, spread, is_round), order in itertools.product(
            sizes, ways_to_shape[:ways], orders
        ):
            side, lengths = self._side(size, short), []
            for n, members in enumerate(self._sets):
                if n in short:
                    lengths.append(self._values[members[0]])
                elif is_round:
                    lengths.append(1 << side.bit_length() - 1 + n * spread)
                else:  # No tile divides it, and yet its rows are aligned.
                    long = side * (9 + 2 * n * spread) // 8 + n * spread
                    lengths.append(long // 8 * 8 + 4 if long > _FEW else long)
            yield self._at(lengths, self._padded(self.example(order)))

    def _short_sets(self) -> list[int]:
        lengths = [self._values[each[0]] for each in self._sets]
        return [
            n for n, length in enumerate(lengths) if length < min(max(lengths), _SHORT_AXIS + 1)
        ]

    def _side(self, size: int, short: Collection[int]) -> int:
        long = [v for n, each in enumerate(self._sets) if n not in short for v in each]
        arrays = [v.key[0] for v in long if isinstance(v, ir.Input) and v.name == "extent"]
        return round(math.pow(size, 1 / max(map(arrays.count, arrays), default=1)))

    def _padded(self, probe: Probe) -> Probe:
        """Axes along which no loop runs are long enough for any constant index."""
        shapes = [list(shape) for shape in probe.shapes]
        for extent in self._others:
            assert isinstance(extent, ir.Input)
            shapes[extent.key[0]][extent.key[1]] = self._values[extent] or _SHORT_AXIS
        return probe._replace(shapes=tuple(map(tuple, shapes)))

    def _with_scalars(self, probe: Probe, numbers: Iterator[int]) -> Probe:
        scalars = list(probe.scalars)
        for scalar, number in zip(self._steering, numbers, strict=False):
            if not any(scalar in each for each in self._sets):
                old = scalars[scalar.key[0]]
                scalars[scalar.key[0]] = _as(
                    scalar, old, old != number % 2 if scalar.type.kind == "b" else number
                )
        return probe._replace(scalars=tuple(scalars))

    def _pairs(self) -> Iterator[tuple[int, int]]:
        """Of arguments that may well be one array, for an update in place."""
        arrays, shapes = self._spec.translation.arrays, self._example.shapes
        for pair in itertools.combinations(range(len(shapes)), 2):
            kinds = {(arrays[number].type, len(shapes[number])) for number in pair}
            if len(kinds) == 1 and len(self._spec.written.intersection(pair)) == 1:
                yield pair

    def _random(self, draw: random.Random, is_for_gpu: bool) -> Probe:
        order = draw.choice([C, FORTRAN] * 4 + [*_OTHER_ORDERS])
        probe = self._padded(self.example(order))
        if draw.random() < 0.15:
            probe = probe._replace(
                orders=tuple(draw.choice([C, FORTRAN, order]) for _ in probe.orders)
            )
        if draw.random() < 0.5:
            probe = self._with_scalars(probe, iter(lambda: draw.choice(_OTHER_INTS), None))
        longest = math.log2(self._side(draw.choice([2**8, 2**12, 2**20, 2**26]), ()))
        lengths = [round(2 ** draw.uniform(0, longest + 0.5)) for _ in self._sets]
        return self._at(lengths, probe)._replace(is_aligned=not is_for_gpu or draw.random() < 0.5)


def _size(probe: Probe) -> int:
    return max(map(math.prod, probe.shapes), default=0)


def _as(scalar: ir.Input, old: Any, number: int) -> Any:
    least, most = limits(scalar.type)
    return type(old)(min(max(number, least), most))
