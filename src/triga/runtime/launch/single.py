"""A planned launch, on any one device and with any kind of array.

There are four ways, from the cheapest: as a repeat of an earlier launch, in place on NumPy arrays,
on the stream of the task that is running, and as a job.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from triga.backends.base import Stream, View
from triga.backends.cpu.watch import watch
from triga.runtime.array import Array
from triga.runtime.borrowing import Loan
from triga.runtime.device_view import DeviceView
from triga.runtime.launch.direct import Direct
from triga.runtime.launch.kernel_actions import (
    AwaitedKernel,
    Failed,
    KernelAction,
    QueuedKernel,
    RepeatFailedError,
)
from triga.runtime.launch.plan import Plan, view_of
from triga.runtime.memory import residence
from triga.runtime.memory.nodes import Node
from triga.runtime.memory.section import section_of
from triga.runtime.memory.storage import Operand
from triga.runtime.scheduler import graph, interrupts, timeline
from triga.runtime.scheduler.graph import StoppedError, repeats
from triga.runtime.scheduler.guard import guard
from triga.runtime.scope import Scope
from triga.runtime.submit import Job, check_allowed, submit

Launch: TypeAlias = Callable[[Plan, Scope, list[Any], list[Any]], Any]

interrupts.listen()  # every kernel loads this module before its first launch


def launch(
    plan: Plan, scope: Scope, arrays: list[Any], scalars: list[Any], in_pieces: Launch
) -> Any:
    """`in_pieces` takes over a launch that is too large for the device."""
    key = None
    if plan.on_arrays and scope.task_stream is None:
        key = (plan, scope, *[section_of(array).key for array in arrays])
        with guard.lock:
            if repeat := repeats.launches.get(key):
                try:
                    return repeat(scalars, arrays)
                except RepeatFailedError as caught:
                    failed = caught
                except BaseException:
                    if watch.was_stopped and guard.is_on_main_thread():
                        with guard:  # at once, to hold back a second Ctrl-C
                            watch.was_stopped = False
                            failed = RepeatFailedError(StoppedError(), waits=False)
                            _record_failure(plan, scope, arrays, failed)
                    raise
                return _record_failure(plan, scope, arrays, failed)
    if plan.on_numpy and scope.runs_in_place and (scope.task_stream or not timeline.logs):
        return _in_place(plan, arrays, scalars)
    if scope.task_stream is not None:
        return _in_task(plan, scope, scope.task_stream, arrays, scalars)
    return _as_job(plan, scope, arrays, scalars, key, in_pieces)


def _in_place(plan: Plan, arrays: list[Any], scalars: list[Any]) -> Any:
    loan = Loan(arrays, plan.written, plan.labels, share_memory=True)
    try:
        return (plan.direct or Direct(plan, loan.tidied)).launch(loan.tidied, scalars)
    finally:
        loan.copy_back()


def _in_task(plan: Plan, scope: Scope, stream: Stream, arrays: list[Any], scalars: Any) -> Any:
    for label, array in zip(plan.labels, arrays, strict=True):
        if type(array) is not (np.ndarray if scope.first.is_host else DeviceView):
            raise TypeError(
                f"{label} of {plan.name} is not in this task's memory: "
                "in the body of a task, a kernel can only take views of the task's arguments"
            )
    plan.check_writes(arrays)
    views = [array.memory for array in arrays]
    executable = plan.executable(stream.backend, views)
    outcome = executable.runner(stream, views)(executable.program.pack_scalars(scalars))
    value = (
        executable.program.finish(outcome.report, arrays) if outcome and outcome.report else None
    )
    if outcome and outcome.error:
        raise outcome.error
    return value


class Binder:
    """Makes a job's action once its arrays have their places, and keeps it for the caller."""

    action: KernelAction

    def __init__(self, plan: Plan, node: Node, scalars: list[Any]) -> None:
        self._plan, self._backend, self._scalars = plan, node.backend, scalars

    def __call__(self, views: list[View]) -> KernelAction:
        executable = self._plan.executable(self._backend, views)
        is_queued = self._backend.queued and not executable.program.report_bytes
        kind = QueuedKernel if is_queued else AwaitedKernel
        self.action = kind(executable, views, executable.program.pack_scalars(self._scalars))
        return self.action


def take_arrays(
    plan: Plan, given: list[Any], on_host: bool
) -> tuple[Loan | None, list[Array], bool]:
    """The arguments as arrays, the loan of those that are NumPy's, and whether the call waits."""
    loan, arrays, waits = None, given, not plan.on_arrays
    if not plan.on_arrays:
        if any(type(array) is DeviceView for array in given):
            raise RuntimeError(f"{plan.name} was given an argument of a task that has ended")
        loan = Loan(given, plan.written, plan.labels, on_host)
        arrays = loan.arrays()
    if any([section_of(array).storage.foreign for array in arrays]):  # noqa: C419  # a list is quicker
        plan.check_writes(given)
        waits = waits or any(section_of(array).original is not None for array in arrays)
    return loan, arrays, waits


def _as_job(
    plan: Plan, scope: Scope, given: list[Any], scalars: list[Any], key: object, in_pieces: Launch
) -> Any:
    node = scope.first
    loan, arrays, waits = take_arrays(plan, given, node.is_host)
    bind = Binder(plan, node, scalars)
    job = Job(plan.name, node, operands_of(plan, arrays), bind, waits=waits)
    if scope.recording is not None:
        if not residence.fits(node, job.operands, scope.cap):
            return in_pieces(plan, scope, given, scalars)
        check_recordable(plan, scope, node, arrays, scalars, waits)
        submit(job, scope)
        return None
    job.repeat_key = None if waits else key
    try:
        op = submit(job, scope)
    except MemoryError:
        if residence.fits(node, job.operands, scope.cap):
            raise
        op = None
    if op is None:
        return in_pieces(plan, scope, given, scalars)
    action = bind.action
    if not waits and not action.executable.program.report_bytes:
        return None

    try:
        if loan is not None:
            loan.settle(job.operands)
        if waits or not op.issued:  # a kernel with a report has ended by the time it is issued
            graph.wait([op])
    finally:
        value = finish(action, given)  # after a failure too, for what it printed
    if op.failure:
        op.failure.throw()
    return value


def finish(action: KernelAction, given: list[Any]) -> Any:
    if action.outcome is None or not action.outcome.report:
        return None
    arrays = [
        section_of(a).original if type(a) is Array and section_of(a).original is not None else a
        for a in given
    ]
    return action.executable.program.finish(action.outcome.report, arrays)


def check_recordable(
    plan: Plan, scope: Scope, node: Node, arrays: list[Any], scalars: list[Any], waits: bool
) -> None:
    """Raise now what would otherwise only be found at the first replay."""
    program = plan.executable(node.backend, [view_of(array) for array in arrays]).program
    program.pack_scalars(scalars)
    if program.report_bytes:
        check_allowed(f"{plan.name}, which returns a value or prints,", scope)
    check_allowed(plan.name, scope, waits)


def operands_of(plan: Plan, arrays: Sequence[Array], wants_whole: bool = True) -> list[Operand]:
    return [
        section_of(array).operand(plan.reads[number], plan.writes[number], wants_whole)
        for number, array in enumerate(arrays)
    ]


def _record_failure(plan: Plan, scope: Scope, arrays: list[Any], failed: RepeatFailedError) -> None:
    node, operands = scope.first, operands_of(plan, arrays)
    op = submit(Job(plan.name, node, operands, lambda _: Failed(failed.error)), scope)
    if failed.waits and op.failure:
        op.failure.throw()
