"""Everything about a launch that can be decided once, from the general to the particular.

A kernel is `Compiled` for the types of its arguments. A `Case` adds what kinds of array those are.
A `Plan` adds their shapes and the few scalars that decide which elements are touched, so it knows
the boxes that are read and written. An `Executable` adds a device and where the arrays lie there.

A case's first few plans are analysed one by one, which takes milliseconds. If shapes or scalars go
on changing, it analyses them with formulas in their place. The footprints and command lists that
come of that serve all the plans that pass their guards, so a further plan costs microseconds.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from triga.backends.base import Backend, MemoryView, Stream, packed_strides
from triga.backends.formulas import Guards
from triga.compiler.signature import Layout, Triple
from triga.runtime.array import Array
from triga.runtime.borrowing import check_writable
from triga.runtime.caches import keep
from triga.runtime.launch.executable import Executable, Outcome
from triga.runtime.launch.layouts import layouts_at_rest, layouts_of, view_of
from triga.runtime.launch.linking import Linker
from triga.runtime.memory import boxes
from triga.runtime.memory.admission import READ_ANY, UPDATE_ANY, Reach
from triga.runtime.memory.boxes import Box
from triga.runtime.memory.dtypes import is_tidy, native
from triga.runtime.memory.section import section_of

if TYPE_CHECKING:
    from triga.compiler import Analysis, Program, Specialisation
    from triga.runtime.launch.arrangement import Arrangement

EXACT_PLANS = 2  # of a case, before it turns to formulas
_KEPT = 32  # analyses, and executables for each device: views may overlap in ever new ways
_PLANS_FOR_AN_ANALYSIS = 4  # with formulas, which takes as long as so many exact ones


class Compiled:
    """A specialisation, with the code that devices have loaded for it."""

    def __init__(self, name: str, spec: Specialisation) -> None:
        self.name = name
        self.spec = spec
        self.labels = [f"argument `{name}`" for name in spec.array_names]
        self.has_warned = False  # that it cannot be split
        self._loaded: dict[tuple[Backend, int], tuple[Program, Any]] = {}
        self._phases: dict[Specialisation, Compiled] = {}
        self._pieces: dict[object, Case] = {}

    def piece(
        self,
        spec: Specialisation,
        groups: Triple | None,
        arrays: Sequence[Array],
        scalars: Sequence[Any],
    ) -> Plan:
        """The plan for a part of a launch, which runs one of this kernel's phases."""
        phase = self._phases.get(spec) or self._phases.setdefault(spec, Compiled(spec.name, spec))
        key, place = (spec, groups), (spec.scalar_key(scalars), *[a.shape for a in arrays])
        case = self._pieces.get(key) or keep(self._pieces, key, Case(phase, groups, arrays))
        return case.plans.get(place) or case.plan(place, arrays, scalars)

    def case(self, groups: Triple | None, arrays: Sequence[Any]) -> Case:
        return Case(self, groups, arrays)

    def completed(self, arrays: list[Any], scalars: Sequence[Any], target: object) -> Compiled:
        return self

    def code(self, backend: Backend, program: Program) -> Any:
        key = backend, id(program)
        if key not in self._loaded:
            code = backend.load(program.source, program.fast_math, program.libraries)
            self._loaded[key] = program, code
        return self._loaded[key][1]


class Case:
    launch: Callable[..., Any]  # runs one of its plans

    def __init__(self, compiled: Compiled, groups: Triple | None, arrays: Sequence[Any]) -> None:
        spec = compiled.spec
        self.compiled, self.groups = compiled, groups
        self.is_current, self.scalar_key = spec.is_current, spec.scalar_key
        self.has_particulars = spec.has_particulars
        self.on_arrays = all(type(array) is Array for array in arrays)
        self.on_numpy = all(type(array) is np.ndarray for array in arrays)
        self.is_tidy = self.on_numpy and all(map(is_tidy, arrays))
        self.has_guests = any(type(a) is Array and section_of(a).is_guest for a in arrays)
        self.itemsizes = [native(array.dtype).itemsize for array in arrays]
        self.in_numpy = [type(array) is np.ndarray for array in arrays]
        self.anywhere = [UPDATE_ANY if n in spec.written else READ_ANY for n in range(len(arrays))]
        self._takes_any_shape = spec.fits([(-1,) * len(array.shape) for array in arrays])
        self.plans: dict[object, Plan] = {}
        self.plan_count = 0

        # What has come of formulas.
        self.executables: dict[Backend, list[Executable]] = {}
        self.latest: dict[Stream, Executable] = {}
        self._general: dict[object, list[tuple[Analysis, Callable[[Sequence[int]], Any]]]] = {}
        self._analyses = 0

    def fits(self, arrays: Sequence[Any]) -> bool:
        """Whether arrays have the lengths that were compiled in, of which there are seldom any."""
        return self._takes_any_shape or self.compiled.spec.fits([a.shape for a in arrays])

    def plan(self, place: object, arrays: Sequence[Any], scalars: Sequence[Any]) -> Plan:
        return keep(self.plans, place, Plan(self, arrays, scalars))

    def may_generalise(self) -> bool:
        """Formulas that are always pinned, as by an index `i * n + j`, would only cost time."""
        self._analyses += (pays := self._analyses < 4 + self.plan_count // _PLANS_FOR_AN_ANALYSIS)
        return pays

    def analyse(self, layouts: Sequence[Layout], scalars: Sequence[Any]) -> Analysis | None:
        """Worked out from formulas, if that can be done."""
        spec, key = self.compiled.spec, tuple([layout[2:] for layout in layouts])
        steering = [scalar.key[0] for scalar in spec.steering]
        numbers = [n for layout in layouts for n in layout.shape + layout.strides]
        numbers += [int(scalars[number]) for number in steering]
        known = self._general.get(key, [])
        for general, work_out in known:
            if found := work_out(numbers):
                return general.with_numbers(*found)
        if not self.may_generalise():
            return None

        guards = Guards()
        formulas = itertools.starmap(guards.parameter, enumerate(numbers))

        def take(count: int) -> tuple[Any, ...]:
            return tuple(itertools.islice(formulas, count))

        layouts = [
            layout._replace(shape=take(len(layout.shape)), strides=take(len(layout.shape)))
            for layout in layouts
        ]
        given = dict(enumerate(scalars)) | dict(zip(steering, take(len(steering)), strict=True))
        general = spec.analyse(layouts, list(given.values()), self.groups)
        work_out = guards.function(general.numbers())
        keep(self._general, key, [(general, work_out), *known][:_KEPT], _KEPT)
        return (found := work_out(numbers)) and general.with_numbers(*found)

    def apart(self, shapes: Sequence[tuple[int, ...]]) -> tuple[Layout, ...]:
        """Footprints do not depend on where arrays lie, so they are found for the plainest way."""
        return tuple(
            Layout(shape, packed_strides(shape, itemsize), number)
            for number, (shape, itemsize) in enumerate(zip(shapes, self.itemsizes, strict=True))
        )


class Plan:
    """A launch in place needs only its executable, so the rest is found when it is asked for."""

    def __init__(self, case: Case, arrays: Sequence[Any], scalars: Sequence[Any]) -> None:
        self.case, self.compiled, self.scalars = case, case.compiled, scalars
        self.name, self.written = case.compiled.name, case.compiled.spec.written
        self.talks = bool(case.compiled.spec.routes)
        self.recordings = case.compiled.spec.recordings
        self._shapes = [array.shape for array in arrays]
        self.latest = case.latest.copy()  # the executable that last served on each stream
        self.check_writes(arrays)
        case.plan_count += 1
        self._is_general = case.plan_count > EXACT_PLANS
        if self._is_general:
            self.reaches = case.anywhere

    @functools.cached_property
    def analysis(self) -> Analysis:
        return self.analyse(self.case.apart(self._shapes))

    @functools.cached_property
    def reads(self) -> list[tuple[Box, ...]]:
        return list(map(boxes.simplify, self.analysis.reads))

    @functools.cached_property
    def writes(self) -> list[tuple[Box, ...]]:
        return list(map(boxes.simplify, self.analysis.writes))

    @functools.cached_property
    def reaches(self) -> Sequence[Reach]:
        """What to lease. Ever new boxes would cut an array into ever more fragments, so a plan from
        formulas asks for all of it, until that fails."""
        return list(map(Reach, self.reads, self.writes))

    def narrow(self) -> bool:
        """Lease only its own boxes from now on. Returns whether that is a change."""
        if was_broad := self.reaches is self.case.anywhere:
            del self.reaches
        return was_broad

    @functools.cached_property
    def work(self) -> int:
        return self.analysis.work

    @functools.cached_property
    def nbytes(self) -> int:
        """That it touches."""
        return sum(self._bytes_of_each())

    @functools.cached_property
    def numpy_bytes(self) -> int:
        return sum(itertools.compress(self._bytes_of_each(), self.case.in_numpy))

    def _bytes_of_each(self) -> list[int]:
        touched = zip(self.reads, self.writes, self.case.itemsizes, strict=True)
        return [bool(r or w) * boxes.volume(boxes.hull(r + w)) * size for r, w, size in touched]

    @functools.cached_property
    def arrangements(self) -> dict[object, Arrangement]:
        """In pieces, for each cut."""
        return {}

    @functools.cached_property
    def _analyses(self) -> dict[tuple[Layout, ...], Analysis]:
        return {}

    @functools.cached_property
    def _executables(self) -> dict[Backend, list[Executable]]:
        return {}

    @functools.cached_property
    def _by_layouts(self) -> dict[object, Executable]:
        """More than are worth trying in turn: each pair of a matrix's columns needs its own."""
        return {}

    def check_writes(self, arrays: Sequence[Any]) -> None:
        for number in self.written:
            check_writable(self.compiled.labels[number], self.name, arrays[number])

    def analyse(self, layouts: tuple[Layout, ...]) -> Analysis:
        if known := self._analyses.get(layouts):
            return known
        found = self._is_general and self.case.analyse(layouts, self.scalars)
        analysis = found or self.compiled.spec.analyse(layouts, self.scalars, self.case.groups)
        return keep(self._analyses, layouts, analysis)

    def program_at_rest(self, backend: Backend, arrays: Sequence[Array]) -> Program:
        """The code for arrays that have no places on the device yet."""
        storages = [section_of(array).storage for array in arrays]
        key = backend, *map(storages.index, storages), *[section_of(a).view for a in arrays]
        return self._programs.get(key) or keep(
            self._programs,
            key,
            self.compiled.spec.program(self.analyse(layouts_at_rest(arrays)), backend.target),
        )

    @functools.cached_property
    def _programs(self) -> dict[object, Program]:
        return {}

    def run(
        self, stream: Stream, arrays: list[Any], scalars: list[Any], sources: Sequence[Any]
    ) -> Outcome | None:
        """Launch, and wait if it can fail or report. The arguments are as for `executable`."""
        executable = self.latest.get(stream)
        while True:
            if executable is not None:
                packed = executable.pack(scalars) if scalars else b""
                answer = executable.run(stream.queue, arrays, packed)
                if answer is not False:
                    return Outcome(executable.program, answer) if answer else None
            executable = self.executable(stream, arrays, scalars, sources)
            stream.reserve(executable.program.frame_bytes)

    def executable(
        self, stream: Stream, arrays: list[Any], scalars: list[Any], sources: Sequence[Any]
    ) -> Executable:
        """The list whose guards hold. The executor takes `arrays`, which `sources` describe."""
        backend, case = stream.backend, self.case
        own = self._executables.setdefault(backend, [])
        shared = case.executables.setdefault(backend, [])
        for executable in own + shared:
            if executable.run(0, arrays, executable.pack(scalars)) is None:
                break
        else:
            views = list(map(view_of, sources))
            layouts = layouts_of(views)
            older = self._by_layouts.get((backend, layouts))
            if older and older.run(0, arrays, older.pack(scalars)) is None:
                executable = older
            else:
                is_general = self._is_general and case.may_generalise()
                executable = self._link(backend, views, layouts, scalars, is_general)
                known = shared if is_general else own
                known[:] = [keep(self._by_layouts, (backend, layouts), executable), *known][:_KEPT]
        self.latest[stream] = executable
        if executable in shared:
            case.latest[stream] = executable
        return executable

    def _link(
        self,
        backend: Backend,
        views: Sequence[MemoryView],
        layouts: tuple[Layout, ...],
        scalars: list[Any],
        is_general: bool,
    ) -> Executable:
        spec = self.compiled.spec
        linker = Linker([view.placement() for view in views], scalars)
        linker.require_overlaps(layouts, self.written)
        if is_general:
            analysis = spec.analyse(*linker.generalise(layouts, spec.steering), self.case.groups)
        else:
            linker.require_strides()
            analysis = self.analyse(layouts)
        program = spec.program(analysis, backend.target)
        code = self.compiled.code(backend, program)
        return Executable(program, code, *linker.link(program, analysis, backend, code), backend)
