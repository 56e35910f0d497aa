"""The general forms of a kernel, which serve whatever launches its probes did not foresee.

Two take arrays in C's order and in Fortran's, and so can use vectors. One takes any strides and
lengths. The last takes arrays that overlap too, and watches every access that could be a race.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from triga.compiler import ArrayProgram, Translated
from triga.compiler.arrays.shapes import extents_of
from triga.compiler.general import General, unit_strides
from triga.compiler.ir import nodes as ir
from triga.compiler.signature import Target, Triple
from triga.exporting.forms import Form, WayLinker, link_prelude
from triga.exporting.interface import Example
from triga.exporting.probes import C, Order, Probe
from triga.exporting.translations import all_shapes
from triga.runtime.launch.layouts import layouts_of

Strides = tuple[tuple[int | None, ...], ...]

_LONG = 8  # elements along an axis


class GeneralForms:
    def __init__(
        self, spec: Translated, example: Example, target: Target, groups: Triple | None
    ) -> None:
        self._spec, self._target, self._groups = spec, target, groups
        self._given = len(example.shapes)
        shapes = all_shapes(spec, tuple((_LONG,) * len(shape) for shape in example.shapes))
        self._probe = Probe(shapes, example.scalars, ())
        self._dimensions = [len(shape) for shape in shapes]
        self._unfixed = tuple((None,) * count for count in self._dimensions)
        lengths = extents_of(example.shapes) if isinstance(spec, ArrayProgram) else {}
        self._long = {extent: min(n, _LONG) for extent, n in lengths.items() if n > 1}

    def apart(self, common: Sequence[Sequence[Order]]) -> Iterator[Form]:
        """For arrays in each of some orders whose axes are not short, and then for any others."""
        patterns = {self._strides(orders): orders for orders in common}
        patterns.pop(self._unfixed, None)
        for strides, orders in patterns.items():
            yield self._form(strides, orders, self._long, may_overlap=False)
        yield self._form(self._unfixed, [], {}, may_overlap=False)

    def overlapping(self) -> Iterator[Form]:
        spec = self._spec
        if spec.written and self._given > 1 and not spec.translation.kept_apart:
            yield self._form(self._unfixed, [], {}, may_overlap=True)

    def _strides(self, orders: Sequence[Order]) -> Strides:
        strides = []
        for array, ndim in zip(self._spec.translation.arrays, self._dimensions, strict=True):
            order = orders[array.number] if array.number < len(orders) else C
            is_wide = array.type.kind == "b" and order.has_wide_bools
            own = (None,) * ndim if is_wide else unit_strides(array, ndim)
            strides.append(own[::-1] if order.fastest == "first" else own)
        return tuple(strides)

    def _form(
        self,
        strides: Strides,
        orders: Sequence[Order],
        shortest: Mapping[ir.Value, int],
        may_overlap: bool,
    ) -> Form:
        general = General(self._spec, self._dimensions, may_overlap, self._target, shortest)
        program, analysis, prelude, shapes, unseen = general.sized(strides, self._groups)
        types = [array.type for array in self._spec.translation.arrays]
        pairs = zip(general.rooms, shapes, strict=True)
        rooms = [
            *((room.buffer.type, len(shape)) for room, shape in pairs),
            (general.cells.type, 1),
        ]
        probe = self._probe._replace(orders=tuple(orders))
        views, origins = probe.views(types), prelude.first + len(prelude.values)
        scalars = [*probe.scalars, *[1] * (len(prelude.values) + len(types) + len(rooms))]

        linker = WayLinker(views, scalars)
        if not may_overlap:
            linker.require_overlaps(layouts_of(views), self._spec.written)
        linker.require_fixed(strides)
        linker.require_lengths(shortest)
        sizing = linker.sizing([*(linker.number(n) for shape in shapes for n in shape), 0])

        watches = [watch for watch in analysis.variant.watches if watch.room]
        watched = frozenset(array.number for watch in watches for array, _ in watch.offsets)
        for number in sorted(watched):
            unseen[ir.input_("origin", number)] = ir.input_("scalar", origins + number)
        probe = probe._replace(shapes=(*probe.shapes, *((2,) * ndim for _, ndim in rooms)))
        linker = WayLinker(probe.views([*types, *(type for type, _ in rooms)]), scalars)
        ways = [linker.general_way(program, analysis, unseen)]
        host, grain = link_prelude(prelude, views, scalars), watches[0].grain if watches else 0
        return Form(self._spec, host, ways, sizing, rooms, general.guesses, watched, grain)
