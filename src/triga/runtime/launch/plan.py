"""Everything about a launch that can be decided once, from the general to the particular.

To a kernel with arguments of given types and shapes, a `Plan` adds the values of the few
scalars that decide which elements are touched, so it knows the boxes that are read and written. An
`Executable` adds a device and the layouts of the arrays there, so it has code that can be launched.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from triga.backends.base import NO_BUFFER, Backend, BoundKernel, Stream, View, byte_span
from triga.backends.host import hostmem
from triga.compiler import STATUS_BYTES
from triga.compiler.signature import WIDEST_ACCESS, Layout, Triple
from triga.runtime.array import Array
from triga.runtime.borrowing import check_writable
from triga.runtime.caches import keep
from triga.runtime.device_view import DeviceView
from triga.runtime.launch.arguments import flatten
from triga.runtime.launch.direct import Direct
from triga.runtime.memory import boxes
from triga.runtime.memory.dtypes import is_tidy
from triga.runtime.memory.section import section_of

if TYPE_CHECKING:
    from triga.compiler import Program, Specialisation, Survey
    from triga.runtime.launch.arrange import Arrangement

_PLACES = 16  # remembered by each plan: new arrays may lie somewhere new every time


class Compiled:
    """A specialisation, with the code that devices have loaded for it."""

    def __init__(self, name: str, spec: Specialisation) -> None:
        self.name = name
        self.spec = spec
        self.has_warned = False  # that it cannot be split
        self._loaded: dict[tuple[Backend, int], tuple[Program, Any]] = {}
        self._phases: dict[Specialisation, Compiled] = {}
        self._pieces: dict[object, Plan] = {}

    def piece(
        self,
        spec: Specialisation,
        groups: Triple | None,
        arrays: Sequence[Array],
        scalars: Sequence[Any],
    ) -> Plan:
        """The plan for a part of a launch, which runs one of this kernel's phases."""
        key = spec, groups, *[a.shape for a in arrays], spec.survey_key(scalars)
        phase = self._phases.get(spec) or self._phases.setdefault(spec, Compiled(spec.name, spec))
        return self._pieces.get(key) or keep(
            self._pieces, key, Plan(phase, groups, arrays, scalars)
        )

    def add_outer_arrays(self, arrays: list[Any]) -> None:
        """Complete a call's arrays with those that the kernel reads from globals."""
        spec = self.spec
        for number in spec.written if spec.tables else ():
            is_numpy = type(arrays[number]) is np.ndarray
            if is_numpy and any(np.may_share_memory(arrays[number], t) for t in spec.tables):
                raise ValueError(
                    f"{self.name} writes to `{spec.array_names[number]}`, and reads the same memory"
                    " as a global array, which is compiled in and would miss the writes: pass that"
                    " array as an argument too"
                )
        flatten(spec.outer_arrays, [], arrays, [])

    def code(self, backend: Backend, program: Program) -> Any:
        key = backend, id(program)
        if key not in self._loaded:
            code = backend.load(program.source, program.fast_math, program.libraries)
            self._loaded[key] = program, code
        return self._loaded[key][1]


class Plan:
    exact: Callable[[Sequence[Any], Sequence[Any]], Plan] | None = None  # if this one is generic
    excess = 0  # the bytes that it then names beyond the exact one's

    def __init__(
        self,
        compiled: Compiled,
        groups: Triple | None,
        arrays: Sequence[Any],
        scalars: Sequence[Any],
    ) -> None:
        self.compiled = compiled
        self.name = compiled.name
        self.written = compiled.spec.written
        self.labels = [f"argument `{name}`" for name in compiled.spec.array_names]
        self.groups = groups
        self.arrangements: dict[object, Arrangement] = {}  # in pieces, for each cut
        self.scalars = tuple(scalars)
        self._surveys: dict[tuple[Layout, ...], Survey] = {}
        self._executables: dict[tuple[Backend, tuple[Layout, ...]], Executable] = {}
        self._by_place: dict[object, Executable] = {}  # quicker to look in, but misses more often

        self.check_writes(arrays)
        self.on_arrays = all(type(array) is Array for array in arrays)
        self.on_numpy = all(type(array) is np.ndarray for array in arrays)
        apart = tuple(_layout(view_of(array), number, 0) for number, array in enumerate(arrays))
        survey = self.first_survey = self.survey(apart)
        self.reads = [boxes.simplify(read) for read in survey.reads]
        self.writes = [boxes.simplify(written) for written in survey.writes]
        self.work = survey.work
        self.has_checks = bool(survey.variant.checks)
        self.nbytes = self.numpy_bytes = 0  # that it touches, and of those in NumPy's arrays
        for array, read, written in zip(arrays, self.reads, self.writes, strict=True):
            if read or written:
                nbytes = boxes.volume(boxes.hull(read + written)) * array.dtype.itemsize
                self.nbytes += nbytes
                self.numpy_bytes += nbytes * (type(array) is np.ndarray)
        self.direct = Direct(self, arrays) if self.on_numpy and all(map(is_tidy, arrays)) else None

    def check_writes(self, arrays: Sequence[Any]) -> None:
        for number in self.written:
            check_writable(self.labels[number], self.name, arrays[number])

    def survey(self, layouts: tuple[Layout, ...]) -> Survey:
        if layouts not in self._surveys:
            survey = self.compiled.spec.survey(layouts, self.scalars, self.groups)
            return keep(self._surveys, layouts, survey)
        return self._surveys[layouts]

    def executable(self, backend: Backend, views: Sequence[View]) -> Executable:
        places = backend, *[(view.buffer.identity, view.offset, view.strides) for view in views]
        if executable := self._by_place.get(places):
            return executable
        layouts = layouts_of(views)
        if (backend, layouts) not in self._executables:
            keep(
                self._executables,
                (backend, layouts),
                Executable(self, backend, self.survey(layouts)),
            )
        return keep(self._by_place, places, self._executables[backend, layouts], _PLACES)


class Outcome(NamedTuple):
    report: bytes
    error: BaseException | None


class Executable:
    def __init__(self, plan: Plan, backend: Backend, survey: Survey, gated: bool = False) -> None:
        self._plan, self._backend, self._survey = plan, backend, survey
        self.program = plan.compiled.spec.program(survey, backend.target, gated)
        self.launches = self.program.launches(survey)
        self._code: Any = None

    def load(self) -> Any:
        """The device's code, which is compiled on first use."""
        if self._code is None:
            self._code = self._plan.compiled.code(self._backend, self.program)
        return self._code

    @functools.cached_property
    def gated(self) -> Executable:
        """The same kernel, but doing nothing if its status block already holds a failure."""
        return Executable(self._plan, self._backend, self._survey, gated=True)

    def bind(self, stream: Stream, views: Sequence[View]) -> BoundKernel:
        frame = stream.frame(self.program.frame_bytes)
        return stream.bind(self.load(), self.launches, views, frame)

    def runner(self, stream: Stream, views: Sequence[View]) -> Callable[[bytes], Outcome | None]:
        """A function of packed scalars that launches, and waits only if there is an outcome."""
        program, launch = self.program, self.bind(stream, views)
        if not program.can_fail and not program.report_bytes:

            def run_blindly(scalars: bytes) -> None:
                launch(NO_BUFFER, scalars)

            return run_blindly
        frame = stream.frame(program.frame_bytes)

        def run(scalars: bytes) -> Outcome:
            status = stream.clean_status(STATUS_BYTES) if program.can_fail else NO_BUFFER
            launch(status, scalars)
            report = stream.read(frame, program.report_bytes) if program.report_bytes else b""
            verdict = stream.read(status, STATUS_BYTES) if program.can_fail else b""
            return Outcome(report, program.error(verdict) if any(verdict[:8]) else None)

        return run


def view_of(array: Any) -> View:
    """Where any kind of array lies before it is moved. All windows of a storage count as one."""
    if isinstance(array, np.ndarray):
        return hostmem.view_of(array if is_tidy(array) else np.empty_like(array))
    if isinstance(array, DeviceView):
        return array.memory
    section = section_of(array)
    return section.view._replace(buffer=section.storage.notional)


def layouts_of(views: Sequence[View]) -> tuple[Layout, ...]:
    """Label views by the memory that they are in: those whose bytes may overlap get one label."""
    spans = []
    for number, view in enumerate(views):
        buffer = view.buffer
        start, stop = byte_span(view.shape, view.strides, view.dtype.itemsize)
        start, stop = max(view.offset + start, 0), min(view.offset + stop, buffer.nbytes)
        if start < stop:
            space = 0 if buffer.address else id(buffer)  # OpenCL's buffers have no addresses
            spans.append(((space, buffer.address + start), (space, buffer.address + stop), number))

    groups: list[list[int]] = []
    reach = (-1, 0)
    for first, last, number in sorted(spans):
        if first >= reach:
            groups.append([])
        groups[-1].append(number)
        reach = max(reach, last)
    labels = {number: min(group) for group in groups for number in group}
    return tuple(
        _layout(view, label := labels.get(number, number), view.address - views[label].address)
        for number, view in enumerate(views)
    )


def layouts_at_rest(arrays: Sequence[Any]) -> tuple[Layout, ...]:
    return layouts_of([view_of(array) for array in arrays])


def _layout(view: View, label: int, offset: int) -> Layout:
    strides = view.strides
    if min(view.shape, default=2) < 2:  # NumPy lets such an axis have any stride at all
        strides = tuple(
            s if s % view.dtype.alignment == 0 else view.dtype.itemsize for s in strides
        )
    return Layout(view.shape, strides, label, offset, math.gcd(view.address, WIDEST_ACCESS))
