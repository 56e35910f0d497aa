"""The forms that probes give one translation of a kernel: what Python would run for each.

It takes the same two steps as a launch. First the shapes settle the temporaries, as in
`launch/temporaries.py`, and that makes a form. Then the kernel is analysed with those, as in
`launch/plan.py`, and that makes a way. Forms that come to one kernel share its ways.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence

from triga.backends.formulas import hold, value_of
from triga.compiler import ArrayProgram, Specialisation, Translated
from triga.compiler.arrays.shapes import equal_extents, extents_of
from triga.compiler.general import Prelude
from triga.compiler.ir import nodes as ir
from triga.compiler.signature import Target, Triple, no_routines
from triga.exporting.forms import Form, Given, Way, WayLinker, link_prelude
from triga.exporting.interface import Example, Shapes
from triga.exporting.probes import Probe
from triga.exporting.translations import all_shapes
from triga.runtime.launch.layouts import layouts_of

# The routines that each device's runtime can call, and their kinds as `tables.h` has them.
_OF_BOTH = {"gemm": 1, "potrf": 2, "getrf": 2, "gesv": 2}
_KINDS = {
    "cpu": _OF_BOTH | dict.fromkeys(["qr", "eigh", "svd"], 8),
    "cuda": _OF_BOTH | dict.fromkeys(["fft", "ifft", "rfft", "irfft"], 4),
}


class Routines:
    """Stands for a target's `has_routine`, and notes which kinds a schedule has asked for."""

    def __init__(self, device: str) -> None:
        self._kinds, self.asked = _KINDS[device], 0

    def __call__(self, name: str) -> bool:
        self.asked |= self._kinds.get(name, 0)
        return name in self._kinds


@dataclasses.dataclass
class Addition:
    """What a probe has added, so that it can be taken back."""

    form: Form
    ways: list[Way]
    is_new_form: bool

    @property
    def sources(self) -> set[str]:
        return {way.program.source for way in self.ways if way.program}


class Family:
    """`is_exact` says of each returned array whether the arguments' shapes decide its own."""

    def __init__(
        self, spec: Translated, example: Example, target: Target, groups: Triple | None
    ) -> None:
        self.spec, self._target, self._groups = spec, target, groups
        self._portable = dataclasses.replace(target, has_routine=no_routines)
        self._types = [array.type for array in spec.translation.arrays]
        shapes = all_shapes(spec, example.shapes)
        prelude, views = Prelude(spec, list(map(len, shapes))), Probe(shapes).views(self._types)
        self._prelude = link_prelude(prelude, views, example.scalars)
        self._ways: dict[tuple[Specialisation, bool], list[Way]] = {}
        self.forms: list[Form] = []
        self.is_exact: Sequence[bool] = ()

    @property
    def sources(self) -> set[str]:
        ways = itertools.chain(*self._ways.values())
        return {way.program.source for way in ways if way.program}

    @property
    def statements(self) -> int:
        """Of its largest kernel. They tell how long an analysis and a compilation take."""
        bodies = (spec.translation.body for spec, _ in self._ways)
        return max((sum(1 for _ in ir.walk(body)) for body in bodies), default=0) + 1

    @property
    def may_regroup(self) -> bool:
        """Whether a schedule could change a result, by how it groups a sum or a product."""
        return any(spec.accumulates_floats for spec, _ in self._ways)

    def in_order(self) -> list[Form]:
        """The examples' go first. Then go those that rely on more equal lengths, as Python would
        run them. Otherwise small launches do, since only they would notice the search."""
        for ways in self._ways.values():
            ways.sort(key=lambda way: (not way.is_aligned, way.size))
        return sorted(
            self.forms, key=lambda f: (not f.is_example, -len(f.equalities), f.ways[0].size)
        )

    def serving(self, probe: Probe) -> Way | None:
        for form, whole in self._in_forms(self._completed(probe)):
            launch = Given(whole.views([*self._types, *(t for t, _ in form.rooms)]), whole.scalars)
            for way in (way for way in form.ways if way.is_aligned == probe.is_aligned):
                if way.bound(launch) is not None:
                    return way
        return None

    def add(self, probe: Probe) -> Addition:
        probe = self._completed(probe)
        form, spec, whole = self._form(probe)
        ways = self._link(spec, whole)
        form.ways += ways
        is_new = not any(other.ways is form.ways for other, _ in self._in_forms(probe))
        self.forms += [form] * is_new
        return Addition(form, ways, is_new)

    def take_back(self, addition: Addition) -> None:
        del addition.form.ways[-len(addition.ways) :]
        if addition.is_new_form:
            self.forms.remove(addition.form)

    def _completed(self, probe: Probe) -> Probe:
        spec, shapes = self.spec, list(all_shapes(self.spec, probe.shapes))
        if probe.same:
            shapes[probe.same[1]] = shapes[probe.same[0]]
        derived = spec.derived(shapes, probe.scalars) if isinstance(spec, ArrayProgram) else ()
        return probe._replace(shapes=tuple(shapes), scalars=(*probe.scalars, *derived))

    def _in_forms(self, probe: Probe) -> Iterator[tuple[Form, Probe]]:
        """The forms that Python would use for it, each with the probe that has its temporaries."""
        if not isinstance(self.spec, ArrayProgram):
            yield from ((form, probe) for form in self.forms)
            return
        kind = _equalities(probe.shapes), bool(probe.same)
        launch = Given(probe.views(self._types), probe.scalars)
        for form in (form for form in self.forms if (form.equalities, form.may_overlap) == kind):
            if form.sizing and (found := form.sizing.bound(launch)) is not None:
                lengths = iter(found)
                rooms = (tuple(next(lengths) for _ in range(ndim)) for _, ndim in form.rooms)
                yield form, probe._replace(shapes=(*probe.shapes, *rooms))

    def _form(self, probe: Probe) -> tuple[Form, Specialisation, Probe]:
        spec, form = self.spec, Form(self.spec, self._prelude, [], is_example=probe.is_example)
        if isinstance(spec, ArrayProgram):
            views = probe.views(self._types)
            linker = WayLinker(views, probe.scalars, keeps_free=not probe.is_example)
            layouts, scalars = linker.generalise(layouts_of(views), spec.steering)
            shapes = [layout.shape for layout in layouts]
            form.equalities, form.may_overlap = _equalities(probe.shapes), bool(probe.same)
            extents = extents_of(shapes)
            for extent, name, _ in form.equalities:  # Nothing relies on lengths being unequal.
                hold(extents[extent] - extents.get(name, 0))
            renaming = equal_extents(extents_of(probe.shapes))
            shaped = spec.shaped(shapes, scalars, form.may_overlap, renaming, target=self._portable)
            form.sizing = linker.sizing([length for shape in shaped.shapes for length in shape])
            form.rooms = list(zip(shaped.dtypes, map(len, shaped.shapes), strict=True))
            form.guesses, self.is_exact = shaped.guesses, self.is_exact or shaped.is_exact
            rooms = (tuple(map(value_of, shape)) for shape in shaped.shapes)
            spec, probe = shaped.spec, probe._replace(shapes=(*probe.shapes, *rooms))
        assert isinstance(spec, Specialisation)
        form.ways = self._ways.setdefault((spec, probe.is_example), [])
        return form, spec, probe

    def _link(self, spec: Specialisation, probe: Probe) -> list[Way]:
        """If the list calls a library, which may be missing, one that does without comes too."""
        views = probe.views([array.type for array in spec.translation.arrays])
        layouts, ways, routines = layouts_of(views), list[Way](), self._target.has_routine
        if not probe.is_aligned:
            layouts = tuple(layout._replace(alignment=1) for layout in layouts)
        for target in (self._target, self._portable):
            linker = WayLinker(views, probe.scalars, keeps_free=not probe.is_example)
            linker.require_overlaps(layouts, spec.written)
            analysis = spec.analyse(*linker.generalise(layouts, spec.steering), self._groups)
            if isinstance(routines, Routines):
                routines.asked = 0
            program = spec.program(analysis, target)
            if program.heeds_alignment:
                linker.require_alignments(analysis.variant.alignments)
            way = linker.way(program, analysis)
            way.needs = routines.asked if isinstance(routines, Routines) else 0
            way.lacks = ways[0].needs if ways else 0
            way.is_aligned, way.size = probe.is_aligned, sum(map(math.prod, probe.shapes))
            ways.append(way)
            if not way.needs:
                break
        return ways


def _equalities(shapes: Shapes) -> frozenset[tuple[ir.Value, ir.Value, int]]:
    return frozenset(each for each in equal_extents(extents_of(shapes)) if each[0] is not each[1])
