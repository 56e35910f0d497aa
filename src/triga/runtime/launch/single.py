"""A planned launch on one device, in each of the ways that `dispatch` chooses between."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from triga.backends.base import MemoryView, Stream
from triga.backends.commands import Bound
from triga.runtime.array import Array
from triga.runtime.borrowing import Loan
from triga.runtime.device_view import DeviceView
from triga.runtime.launch.executable import NO_STATUS, Executable, Outcome
from triga.runtime.launch.linking import packer
from triga.runtime.launch.plan import Plan
from triga.runtime.memory import admission, residence
from triga.runtime.memory.lease import Use, note_done
from triga.runtime.memory.nodes import Node
from triga.runtime.memory.section import section_of
from triga.runtime.memory.storage import Operand
from triga.runtime.scheduler import graph, interrupts
from triga.runtime.scheduler.graph import Action, Failed, Gate, Part, StoppedError
from triga.runtime.scheduler.monitor import monitor
from triga.runtime.scheduler.streams import Streams
from triga.runtime.scheduler.verdicts import BATCH, failure_among
from triga.runtime.scope import Scope
from triga.runtime.submit import Job, check_allowed, submit

interrupts.listen()  # every kernel loads this module before its first launch


def on_tidied_copies(plan: Plan, stream: Stream, arrays: list[Any], scalars: list[Any]) -> Any:
    """For NumPy's arrays on the CPU, if some are misaligned or in the other byte order."""
    loan = Loan(arrays, plan.written, plan.compiled.labels, share_memory=True)
    try:
        outcome = plan.run(stream, loan.tidied, scalars, loan.tidied)
        return outcome and outcome.result(loan.tidied)
    finally:
        loan.copy_back()


def in_task(plan: Plan, scope: Scope, stream: Stream, arrays: list[Any], scalars: Any) -> Any:
    for label, array in zip(plan.compiled.labels, arrays, strict=True):
        if type(array) is not (np.ndarray if scope.first.is_host else DeviceView):
            raise TypeError(
                f"{label} of {plan.name} is not in this task's memory: "
                "in the body of a task, a kernel can only take views of the task's arguments"
            )
    plan.check_writes(arrays)
    views = [array.memory for array in arrays]
    outcome = plan.run(stream, [view.placement().pack() for view in views], scalars, views)
    return outcome and outcome.result(arrays)


def under_leases(plan: Plan, scope: Scope, arrays: list[Any], scalars: list[Any]) -> Any:
    """The kernel's value, or `NotImplemented` if it needs a job. `monitor.lock` is held."""
    node, reaches, is_plain = scope.first, plan.reaches, True
    placements: list[bytes] = []
    uses: list[Use] = []
    for array in arrays:
        use = section_of(array).uses.get(reaches[len(uses)])
        if use is None or (lease := use.lease).node is not node:
            return _admit(plan, scope, arrays, scalars)
        uses.append(use)
        placements.append(use.placement)
        if lease.gates or lease.is_shared:
            is_plain = False

    lane: Any = node.lane
    try:
        if node.is_host:
            outcome = plan.run(lane.stream, placements, scalars, uses)
        else:
            with lane.lock:
                if not lane.markers:
                    lane.marker()
                latest = plan.latest.get(lane.stream)
                if is_plain and latest and not latest.fallible:
                    outcome = plan.run(lane.stream, placements, scalars, uses)
                elif plan.narrow():  # a failure must reach just what depends on it
                    return under_leases(plan, scope, arrays, scalars)
                else:
                    outcome = _with_gates(plan, lane, placements, scalars, uses)
                if outcome is not NotImplemented:
                    if plan.case.has_guests:
                        lane.stream.wait()  # their owners may free them as soon as the call returns
                    note_done(uses, node)
    except BaseException as stop:
        with monitor:  # at once, to hold back a second Ctrl-C
            if interrupts.has_cut_short(stop):
                _record_failure(plan, scope, arrays, StoppedError())
        raise
    if outcome is None or outcome is NotImplemented:
        return outcome
    value = outcome.value(_originals(arrays))
    if error := outcome.error():
        failure = _record_failure(plan, scope, arrays, error)
        if failure and (outcome.program.report_bytes or plan.case.has_guests):
            failure.throw()
    return value


def _admit(plan: Plan, scope: Scope, arrays: list[Any], scalars: list[Any]) -> Any:
    sections = [section_of(array) for array in arrays]
    plan.check_writes(arrays)
    if admission.admit_all(scope.first, sections, plan.reaches) is None and not plan.narrow():
        return NotImplemented
    return under_leases(plan, scope, arrays, scalars)


def _with_gates(
    plan: Plan, lane: Streams, placements: list[bytes], scalars: list[Any], uses: list[Use]
) -> Any:
    """For a launch that may fail, or follow a failure, or that other libraries' streams may see."""
    if lane.verdicts.load >= BATCH:
        with monitor:
            lane.seal()
            lane.make_room()
            lane.marker()
    stream, gates, is_shared = lane.stream, [], False
    for use in uses:
        if known := use.lease.gates:
            gates += [known[fragment] for fragment in use.reads if fragment in known]
        is_shared |= use.lease.is_shared
    executable = plan.latest.get(stream) or plan.executable(stream, placements, scalars, uses)
    waits = executable.waits or plan.case.has_guests
    if gates and (failure_among(gates) or (waits and not all(c.is_settled for c, _ in gates))):
        return NotImplemented
    if others := is_shared and stream.library_streams():
        stream.follow(others)

    outcome = plan.run(stream, placements, scalars, uses) if waits else None
    gate = None
    while not waits:
        packed = executable.pack(scalars) if scalars else b""
        gate = lane.verdicts.gate_after(gates, executable.fallible)
        block, serial = (gate[0].block, gate[1]) if gate else (NO_STATUS, 0)
        if executable.run(stream.queue, placements, packed, block, serial) is None:
            break
        executable = plan.executable(stream, placements, scalars, uses)
        stream.reserve(executable.program.frame_bytes)
    for use in uses:
        if gate:
            for fragment in use.writes:
                use.lease.gates[fragment] = gate
        else:  # those of its inputs are all clear, and need not be looked at again
            for fragment in (*use.reads, *use.writes):
                use.lease.gates.pop(fragment, None)
    if others:
        stream.lead(others)
    return outcome


class KernelAction(Action):
    """A launch as a future. It makes itself, once the job's arrays have their places."""

    cancellable = True
    outcome: Outcome | None = None

    def __init__(
        self, plan: Plan, stream: Stream, views: list[MemoryView], scalars: list[Any]
    ) -> None:
        self._views = views  # which keep the memory alive
        self._placements = [view.placement().pack() for view in views]
        # Now, as a refusal belongs to the call and not to a later wait.
        self.executable = plan.executable(stream, self._placements, scalars, views)
        self._scalars = self.executable.pack(scalars)
        self.heeds_gate = stream.backend.queued and not self.executable.waits
        if self.heeds_gate:
            self.fallible = self.executable.fallible

    def wait_for(self, executable: Executable) -> None:
        """Run this list in place of its own, and stay with it."""
        self.executable, self.heeds_gate, self.fallible = executable, False, {}

    def run(self, stream: Stream, gate: Gate | None) -> None:
        self.outcome = self.executable.queue(stream, self._placements, self._scalars, gate)
        if error := self.outcome and self.outcome.error():
            raise error

    def part(self) -> Part:
        words = tuple(memoryview(b"".join([*self._placements, self._scalars])).cast("q"))
        commands = self.executable.commands
        return Part(
            [Bound(commands.commands, words)], commands.frame_bytes, self.executable.fallible, True
        )


class Binder:
    """Makes a job's action once its arrays have their places, and keeps it for the caller."""

    action: KernelAction

    def __init__(self, plan: Plan, node: Node, scalars: list[Any]) -> None:
        self._plan, self._node, self._scalars = plan, node, scalars

    def job(self, arrays: Sequence[Array], waits: bool) -> Job:
        plan = self._plan
        operands = operands_of(plan, arrays)
        return Job(plan.name, self._node, operands, self, waits=waits, talks=plan.talks)

    def __call__(self, views: list[MemoryView]) -> KernelAction:
        self.action = KernelAction(self._plan, self._node.lane.stream, views, self._scalars)
        return self.action


def take_arrays(
    plan: Plan, given: list[Any], on_host: bool
) -> tuple[Loan | None, list[Array], bool]:
    """The arguments as arrays, the loan of those that are NumPy's, and whether the call waits."""
    loan, arrays, waits = None, given, not plan.case.on_arrays
    if not plan.case.on_arrays:
        if any(type(array) is DeviceView for array in given):
            raise RuntimeError(f"{plan.name} was given an argument of a task that has ended")
        loan = Loan(given, plan.written, plan.compiled.labels, on_host)
        arrays = loan.arrays()
    if any([section_of(array).storage.foreign for array in arrays]):  # noqa: C419  # a list is quicker
        plan.check_writes(given)
        waits = waits or plan.case.has_guests
    return loan, arrays, waits


def as_job(
    plan: Plan, scope: Scope, given: list[Any], scalars: list[Any], binder: type[Binder] = Binder
) -> Any:
    """The kernel's value, or `NotImplemented` if it is too large for the device."""
    node = scope.first
    loan, arrays, waits = take_arrays(plan, given, node.is_host)
    bind = binder(plan, node, scalars)
    job = bind.job(arrays, waits)
    waits = job.waits
    if scope.recording is not None:
        if not residence.fits(node, job.operands, scope.cap):
            return NotImplemented
        check_recordable(plan, scope, node, arrays, scalars, waits)
        submit(job, scope)
        return None
    try:
        future = submit(job, scope)
    except MemoryError:
        if residence.fits(node, job.operands, scope.cap):
            raise
        return NotImplemented
    action = bind.action
    if not waits and not action.executable.program.report_bytes:
        return None

    try:
        if loan is not None:
            loan.settle(job.operands)
        if waits or not future.issued:  # a kernel with a report has ended by the time it is issued
            graph.wait([future])
    finally:
        value = finish(action, given)  # after a failure too, for what it printed
    if future.failure:
        future.failure.throw()
    return value


def finish(action: KernelAction, given: list[Any]) -> Any:
    return action.outcome and action.outcome.value(_originals(given))


def _originals(given: list[Any]) -> list[Any]:
    return [
        section_of(a).original if type(a) is Array and section_of(a).is_guest else a for a in given
    ]


def check_recordable(
    plan: Plan, scope: Scope, node: Node, arrays: list[Any], scalars: list[Any], waits: bool
) -> None:
    """Raise now what would otherwise only be found at the first replay."""
    program = plan.program_at_rest(node.backend, arrays)
    if scalars:
        packer(program.scalars, program.scalar_names)(scalars)
    if program.report_bytes:
        check_allowed(f"{plan.name}, which returns a value or prints,", scope)
    check_allowed(plan.name, scope, waits)


def operands_of(plan: Plan, arrays: Sequence[Array], wants_whole: bool = True) -> list[Operand]:
    return [
        section_of(array).operand(plan.reads[number], plan.writes[number], wants_whole)
        for number, array in enumerate(arrays)
    ]


def _record_failure(
    plan: Plan, scope: Scope, arrays: list[Any], error: BaseException
) -> graph.Failure | None:
    """A launch under leases has failed, and takes its place in the graph."""
    job = Job(plan.name, scope.first, operands_of(plan, arrays), lambda _: Failed(error))
    job.talks = plan.talks
    return submit(job, scope).failure
