"""Launches of a kernel that makes arrays. Those that it stores are made here, as more arguments."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from triga.backends.base import MemoryView
from triga.backends.host.scratch import scratch
from triga.compiler import ArrayProgram, RoomError, Shaped, Specialisation
from triga.compiler.signature import Target, Triple
from triga.ranks import births
from triga.runtime import conversation
from triga.runtime.array import Array, empty
from triga.runtime.caches import keep
from triga.runtime.device_view import DeviceView
from triga.runtime.launch.dispatch import launch
from triga.runtime.launch.layouts import layouts_of, view_of
from triga.runtime.launch.plan import Case, Compiled, Plan
from triga.runtime.memory.guest import Guest
from triga.runtime.memory.section import section_of
from triga.runtime.memory.storage import Storage
from triga.runtime.scope import Scope, current
from triga.runtime.submit import check_allowed, wait


class CompiledArrays:
    """An array program, with all the kernels that it has been turned into."""

    def __init__(self, name: str, spec: ArrayProgram) -> None:
        self.name, self.spec = name, spec
        self._compiled: dict[Specialisation, Compiled] = {}

    def compiled(self, spec: Specialisation) -> Compiled:
        return self._compiled.get(spec) or keep(self._compiled, spec, Compiled(self.name, spec))

    def case(self, groups: Triple | None, arrays: Sequence[Any]) -> ArrayCase:
        return ArrayCase(self, arrays)

    def completed(self, arrays: list[Any], scalars: list[Any], target: Target | None) -> Compiled:
        """Add the temporaries and the derived scalars to a call that is only looked at."""
        shapes = [array.shape for array in arrays]
        scalars += [0] * bool(self.spec.routes)
        scalars += self.spec.derived(shapes, scalars)
        overlap, memory = _may_overlap(arrays, self.spec.written), _memory_for_tapes(current())
        shaped = self.spec.shaped(shapes, scalars, overlap, memory=memory, target=target)
        arrays += map(empty, shaped.shapes, shaped.dtypes)
        return self.compiled(shaped.spec)


class ArrayCase:
    """Stands where a `Case` does. Its plans lead to those of the kernel with its temporaries."""

    def __init__(self, compiled: CompiledArrays, arrays: Sequence[Any]) -> None:
        self.compiled, spec = compiled, compiled.spec
        self.is_current, self.scalar_key = spec.is_current, spec.scalar_key
        self.has_particulars = spec.has_particulars
        given = arrays[: len(arrays) - len(spec.outer_arrays)]
        self._has_arrays = any(type(array) is Array for array in given)
        self._all_numpy = all(type(array) is np.ndarray for array in arrays)
        self._is_in_gpu_task = any(type(array) is DeviceView for array in arrays)
        self.plans: dict[object, _Ways] = {}
        self._cases: dict[object, Case] = {}

    def fits(self, arrays: Sequence[Any]) -> bool:
        return self.compiled.spec.fits([array.shape for array in arrays])

    def plan(self, place: object, arrays: Sequence[Any], scalars: Sequence[Any]) -> _Ways:
        return keep(self.plans, place, _Ways())

    def launch(self, ways: _Ways, scope: Scope, arrays: list[Any], scalars: list[Any]) -> Any:
        if not (spec := self.compiled.spec).routes:
            return self._shape(ways, scope, arrays, scalars)
        check_allowed(f"{spec.name}, which talks to other ranks,", scope, waits=False)
        scalars.append(births.identify([arrays[number] for number in spec.exchanged]))
        if scope.recording is not None:
            return self._shape(ways, scope, arrays, scalars)
        with conversation.in_turn(spec.routes):
            return self._shape(ways, scope, arrays, scalars)

    def _shape(self, ways: _Ways, scope: Scope, arrays: list[Any], scalars: list[Any]) -> Any:
        spec = self.compiled.spec
        memory = _memory_for_tapes(scope) if spec.differentiates else 0
        if spec.derived.names or memory:
            scalars += (lengths := spec.derived([array.shape for array in arrays], scalars))
            key = *lengths, memory
            ways = ways.by_lengths.get(key) or keep(ways.by_lengths, key, _Ways())
        overlap = _may_overlap(arrays, spec.written)
        if (shaped := ways.shaped.get(way := (overlap, scope.splits or scope.first))) is None:
            shapes, target = [array.shape for array in arrays], sole_target(scope)
            shaped = ways.shaped[way] = spec.shaped(
                shapes, scalars, overlap, memory=memory, target=target
            )
        if not shaped.guesses:
            return self._launch(ways, shaped, scope, arrays, scalars)

        if spec.routes:  # a rank cannot start again by itself
            raise ValueError(
                f"{spec.name} talks to other ranks, so it cannot also make large arrays whose sizes"
                " only its data tell: make those in a kernel of their own"
            )
        if scope.recording is not None or self._is_in_gpu_task:
            check_allowed(f"{spec.name}, whose arrays take their sizes from its data,", scope)
        saved = {number: arrays[number].copy() for number in spec.written}
        while True:
            try:
                value = self._launch(ways, shaped, scope, arrays, scalars)
                if value is None and self._has_arrays:
                    wait()
                return value
            except RoomError as error:
                # A new list, since another thread may be launching with the old one.
                shapes = list(shaped.shapes)
                pairs = zip(error.shape, shapes[error.room], strict=True)
                shapes[error.room] = tuple(max(n, 2 * had) if n > had else had for n, had in pairs)
                shaped = ways.shaped[way] = shaped._replace(shapes=shapes)
            for number, contents in saved.items():
                arrays[number][...] = contents

    def _launch(
        self, ways: _Ways, shaped: Shaped, scope: Scope, given: list[Any], scalars: list[Any]
    ) -> Any:
        if shaped.shapes and self._is_in_gpu_task and scope.task_stream is not None:
            return self._in_gpu_task(ways, shaped, scope, given, scalars)
        on_host, arrays = self._all_numpy and scope.runs_in_place, given.copy()
        results = 0 if self._has_arrays else self.compiled.spec.results
        for number, kind in enumerate(zip(shaped.shapes, shaped.dtypes, strict=True)):
            make = np.empty if number < results else scratch if on_host else empty
            arrays.append(make(*kind))
        return launch(self._plan(ways, shaped, on_host, arrays, scalars), scope, arrays, scalars)

    def _in_gpu_task(
        self, ways: _Ways, shaped: Shaped, scope: Scope, given: list[Any], scalars: list[Any]
    ) -> Any:
        if self.compiled.spec.results:
            raise TypeError(
                f"{self.compiled.name} returns an array that it makes, which a kernel in a task on"
                " a GPU cannot: give the task an `Out` for it"
            )
        borrow = next(array for array in given if type(array) is DeviceView).scratch
        with contextlib.ExitStack() as stack:
            arrays = [*given, *map(stack.enter_context, map(borrow, shaped.shapes, shaped.dtypes))]
            return launch(self._plan(ways, shaped, False, arrays, scalars), scope, arrays, scalars)

    def _plan(
        self, ways: _Ways, shaped: Shaped, on_host: bool, arrays: list[Any], scalars: list[Any]
    ) -> Plan:
        key = shaped.spec, on_host
        # Fusion may let a scalar steer the loops that did not before, as when it picks a length.
        place = key, shaped.spec.scalar_key(scalars), *shaped.shapes
        if (plan := ways.plans.get(place)) is None:
            compiled = self.compiled.compiled(shaped.spec)
            case = self._cases.get(key) or keep(self._cases, key, Case(compiled, None, arrays))
            plan = keep(ways.plans, place, Plan(case, arrays, scalars))
        return plan


def sole_target(scope: Scope) -> Target | None:
    """That of a launch, unless it may be split, or be streamed through a simulated device."""
    return None if scope.splits or scope.first.kind == "sim" else scope.first.backend.target


class _Ways:
    """For one set of shapes: by whether the arguments overlap, and by where the launch runs."""

    def __init__(self) -> None:
        self.by_lengths: dict[tuple[int, ...], _Ways] = {}  # that are derived, and a tape's memory
        self.shaped: dict[object, Shaped] = {}
        self.plans: dict[object, Plan] = {}


def _memory_for_tapes(scope: Scope) -> int:
    """What a derivative takes unless it is told. Checkpoints cost little, so it leaves much."""
    return min(scope.first.backend.facts.memory // 4, (scope.cap or sys.maxsize) // 2)


def _may_overlap(arrays: Sequence[Any], written: frozenset[int]) -> bool:
    """Whether an array that is written may share memory with another."""
    # Comparing every pair is slow, and most arrays are alone in a storage that nothing else sees.
    storages = list(map(_private_storage, arrays))
    suspects = [k for k, each in enumerate(storages) if each is None or storages.count(each) > 1]
    for number in written.intersection(suspects):
        one = arrays[number]
        for position in suspects:
            if position != number and _may_share(one, arrays[position]):
                return True
    return False


def _private_storage(array: Any) -> Storage | None:
    is_private = type(array) is Array and _shared_memory(array) is None
    return section_of(array).storage if is_private else None


def _may_share(one: Any, other: Any) -> bool:
    if type(one) is type(other) is np.ndarray:
        return bool(np.may_share_memory(one, other))
    if type(one) is type(other) is Array and section_of(one).storage is section_of(other).storage:
        views: list[Any] = [view_of(one), view_of(other)]
    elif None in (views := [_shared_memory(one), _shared_memory(other)]):
        return False
    first, second = layouts_of(views)
    return first.memory == second.memory


def _shared_memory(array: Any) -> MemoryView | None:
    """Where an array lies, if that is memory which other arrays could have too."""
    if type(array) is not Array:
        return view_of(array)
    if isinstance(section := section_of(array), Guest):
        return section.memory
    window = section.storage.home or section.storage.foreign
    return window.view if window else None
