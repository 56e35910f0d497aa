"""Everything about a launch that can be decided once, from the general to the particular.

To a kernel with arguments of given types and shapes, a `Plan` adds the values of the few
scalars that decide which elements are touched, so it knows the boxes that are read and written. An
`Executable` adds a device and the layouts of the arrays there, so it has a command list.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from triga.backends.base import Backend, Stream, View
from triga.backends.host import hostmem
from triga.compiler.signature import WIDEST_ACCESS, Layout, Triple
from triga.runtime.array import Array
from triga.runtime.borrowing import check_writable
from triga.runtime.caches import keep
from triga.runtime.device_view import DeviceView
from triga.runtime.launch.arguments import flatten
from triga.runtime.launch.executable import Executable, Outcome
from triga.runtime.launch.linking import Linker
from triga.runtime.memory import boxes
from triga.runtime.memory.admission import Reach
from triga.runtime.memory.dtypes import is_tidy
from triga.runtime.memory.lease import Use
from triga.runtime.memory.section import section_of

if TYPE_CHECKING:
    from triga.compiler import Program, Specialisation, Survey
    from triga.runtime.launch.arrange import Arrangement

_EXECUTABLES = 32  # kept for each device: views of one array may overlap in ever new ways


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
        self._executables: dict[Backend, list[Executable]] = {}
        self._latest: dict[Stream, Executable] = {}

        self.check_writes(arrays)
        self.on_arrays = all(type(array) is Array for array in arrays)
        self.on_numpy = all(type(array) is np.ndarray for array in arrays)
        apart = tuple(_layout(view_of(array), number, 0) for number, array in enumerate(arrays))
        survey = self.first_survey = self.survey(apart)
        self.reads = [boxes.simplify(read) for read in survey.reads]
        self.writes = [boxes.simplify(written) for written in survey.writes]
        self.reaches = list(map(Reach, self.reads, self.writes))
        self.work = survey.work
        self.has_checks = bool(survey.variant.checks)
        self.nbytes = self.numpy_bytes = 0  # that it touches, and of those in NumPy's arrays
        for array, read, written in zip(arrays, self.reads, self.writes, strict=True):
            if read or written:
                nbytes = boxes.volume(boxes.hull(read + written)) * array.dtype.itemsize
                self.nbytes += nbytes
                self.numpy_bytes += nbytes * (type(array) is np.ndarray)
        self.is_tidy = self.on_numpy and all(map(is_tidy, arrays))

    def check_writes(self, arrays: Sequence[Any]) -> None:
        for number in self.written:
            check_writable(self.labels[number], self.name, arrays[number])

    def survey(self, layouts: tuple[Layout, ...]) -> Survey:
        if layouts not in self._surveys:
            survey = self.compiled.spec.survey(layouts, self.scalars, self.groups)
            return keep(self._surveys, layouts, survey)
        return self._surveys[layouts]

    def run(
        self, stream: Stream, arrays: list[Any], scalars: list[Any], sources: Sequence[Any]
    ) -> Outcome | None:
        """Launch, and wait if it can fail or report. The arguments are as for `executable`."""
        executable = self._latest.get(stream)
        while True:
            if executable:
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
        known = self._executables.setdefault(stream.backend, [])
        for executable in known:
            if executable.run(0, arrays, executable.pack(scalars)) is None:
                break
        else:
            executable = self._link(stream.backend, list(map(view_of, sources)), scalars)
            known[:] = [executable, *known][:_EXECUTABLES]
        self._latest[stream] = executable
        return executable

    def _link(self, backend: Backend, views: Sequence[View], scalars: list[Any]) -> Executable:
        survey = self.survey(layouts := layouts_of(views))
        program = self.compiled.spec.program(survey, backend.target)
        linker = Linker(program, [view.placement() for view in views], scalars)
        linker.require_layouts(layouts, self.written)
        code = self.compiled.code(backend, program)
        return Executable(program, code, *linker.link(survey, backend, code), backend)


def view_of(array: Any) -> View:
    """Where any kind of array lies before it is moved. All windows of a storage count as one."""
    if isinstance(array, np.ndarray):
        return hostmem.view_of(array if is_tidy(array) else np.empty_like(array))
    if isinstance(array, View):
        return array
    if isinstance(array, DeviceView | Use):
        return array.memory
    section = section_of(array)
    return section.view._replace(buffer=section.storage.notional)


def layouts_of(views: Sequence[View]) -> tuple[Layout, ...]:
    """Label views by the memory that they are in: those whose bytes may overlap get one label."""
    spans = []
    for number, view in enumerate(views):
        memory, _, start, stop, *_ = view.placement()
        if start < stop:
            spans.append(((memory, start), (memory, stop), number))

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
