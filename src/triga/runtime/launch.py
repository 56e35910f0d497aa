"""A planned launch, on any device and with any kind of array."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from triga.backends.base import NO_BUFFER, BoundKernel, Buffer, Stream, View
from triga.runtime import graph, timeline
from triga.runtime.array import Array
from triga.runtime.borrowing import Loan
from triga.runtime.device_view import DeviceView
from triga.runtime.direct import Direct
from triga.runtime.graph import Action, repeats
from triga.runtime.guard import guard
from triga.runtime.nodes import Node
from triga.runtime.plan import Outcome, Plan, Variant, view_of
from triga.runtime.scope import Scope
from triga.runtime.storage import Operand
from triga.runtime.submit import Job, check_allowed, submit


class QueuedKernel(Action):
    """A launch that returns at once, and whose failure is found out later."""

    cancellable = heeds_status = True

    def __init__(self, variant: Variant, views: list[View], scalars: bytes) -> None:
        # One that can fail soon has to follow itself, so only its gated form is ever compiled.
        self.can_fail = variant.program.can_fail
        self.variant = variant.gated if self.can_fail else variant
        self.views, self.scalars = views, scalars
        self.variant.code  # noqa: B018  # a refusal belongs to the call, not to a later wait

    def bound(self, stream: Stream, gated: bool) -> BoundKernel:
        variant = self.variant.gated if gated and not self.can_fail else self.variant
        return variant.bind(stream, self.views)

    def run(self, stream: Stream, status: Buffer) -> None:
        launch, pack = (
            self.bound(stream, status is not NO_BUFFER),
            self.variant.program.pack_scalars,
        )
        launch(status, self.scalars)

        def repeat(scalars: Sequence[Any], arrays: Sequence[Any]) -> None:
            launch(NO_BUFFER, pack(scalars))

        self.repeat = repeat

    def prepare(self, stream: Stream, status: Buffer) -> Callable[[], object]:
        return functools.partial(self.bound(stream, status is not NO_BUFFER), status, self.scalars)

    def error(self, status: bytes) -> BaseException:
        return self.variant.program.error(status)


class AwaitedKernel(Action):
    """A launch whose thread stays with it to the end: on the host, or to bring back a report."""

    cancellable = True
    outcome: Outcome | None = None

    def __init__(self, variant: Variant, views: list[View], scalars: bytes) -> None:
        self.variant, self.views, self.scalars = variant, views, scalars
        self.variant.code  # noqa: B018  # as above

    def run(self, stream: Stream, status: Buffer) -> None:
        run, program = self.variant.runner(stream, self.views), self.variant.program
        self.outcome = run(self.scalars)
        if self.outcome and self.outcome.error:
            raise self.outcome.error

        def repeat(scalars: Sequence[Any], arrays: Sequence[Any]) -> Any:
            outcome = run(program.pack_scalars(scalars))
            if outcome is None:
                return None
            value = program.finish(outcome.report, arrays) if outcome.report else None
            if outcome.error:
                raise RepeatFailedError(outcome.error, waits=bool(outcome.report))
            return value

        self.repeat = repeat

    def prepare(self, stream: Stream, status: Buffer) -> Callable[[], object]:
        run = self.variant.runner(stream, self.views)

        def step() -> None:
            if (outcome := run(self.scalars)) and outcome.error:
                raise outcome.error

        return step


class RepeatFailedError(Exception):
    """A repeated launch failed, and the books do not know yet."""

    def __init__(self, error: Exception, waits: bool) -> None:
        self.error, self.waits = error, waits


class Failed(Action):
    def __init__(self, error: Exception) -> None:
        self._error = error

    def run(self, stream: Stream, status: Buffer) -> None:
        raise self._error


def launch(plan: Plan, scope: Scope, arrays: list[Any], scalars: list[Any]) -> Any:
    key = None
    if plan.on_arrays and scope.task_stream is None:
        key = (plan, scope, *[array._key for array in arrays])
        with guard.lock:
            if repeat := repeats.launches.get(key):
                try:
                    return repeat(scalars, arrays)
                except RepeatFailedError as caught:
                    failed = caught
                return _book_failure(plan, scope, arrays, failed)
    if plan.on_numpy and scope.runs_in_place and (scope.task_stream or not timeline.logs):
        return _launch_in_place(plan, arrays, scalars)
    if scope.task_stream is not None:
        return _launch_in_task(plan, scope, scope.task_stream, arrays, scalars)
    return _launch_in_graph(plan, scope, arrays, scalars, key)


def _launch_in_place(plan: Plan, arrays: list[Any], scalars: list[Any]) -> Any:
    loan = Loan(arrays, plan.written, plan.labels, share_memory=True)
    try:
        return (plan.direct or Direct(plan, loan.tidied)).launch(loan.tidied, scalars)
    finally:
        loan.copy_back()


def _launch_in_task(
    plan: Plan, scope: Scope, stream: Stream, arrays: list[Any], scalars: list[Any]
) -> Any:
    for label, array in zip(plan.labels, arrays, strict=True):
        if type(array) is not (np.ndarray if scope.first.is_host else DeviceView):
            raise TypeError(
                f"{label} of {plan.name} is not in this task's memory: "
                "in the body of a task, a kernel can only take views of the task's arguments"
            )
    plan.check_writes(arrays)
    views = [array._view for array in arrays]
    variant = plan.variant(stream.backend, views)
    outcome = variant.runner(stream, views)(variant.program.pack_scalars(scalars))
    value = variant.program.finish(outcome.report, arrays) if outcome and outcome.report else None
    if outcome and outcome.error:
        raise outcome.error
    return value


def _launch_in_graph(
    plan: Plan, scope: Scope, given: list[Any], scalars: list[Any], key: object
) -> Any:
    if any(type(array) is DeviceView for array in given):
        raise RuntimeError(f"{plan.name} was given an argument of a task that has ended")
    node = _choose_node(plan, scope, given)
    waits = not plan.on_arrays or any(array._original is not None for array in given)
    if waits:
        check_allowed(plan.name, scope)
    loan = None if plan.on_arrays else Loan(given, plan.written, plan.labels, node.is_host)
    arrays = loan.arrays() if loan else given
    for number in plan.written:
        if arrays[number]._storage.foreign is not None:
            plan.check_writes(given)
    operands = _operands(plan, arrays)

    if scope.recording is not None:
        preview = plan.variant(node.backend, [view_of(array) for array in arrays]).program
        preview.pack_scalars(scalars)
        check_allowed(
            f"{plan.name}, which returns a value or prints,", scope, preview.report_bytes > 0
        )

    actions: list[Any] = []
    bind = _binder(plan, node, scalars, actions if scope.recording is None else None)
    op = submit(
        Job(plan.name, node, operands, bind, waits=waits, repeat_key=None if waits else key), scope
    )
    if not actions or not (waits or actions[0].variant.program.report_bytes):
        return None

    action = actions[0]
    try:
        if not (op.issued and isinstance(action, AwaitedKernel)) and loan is None:
            graph.wait([op])
        if loan is not None:
            loan.settle(operands)
            graph.wait([op])
    finally:
        outcome = action.outcome if isinstance(action, AwaitedKernel) else None
        originals = [getattr(array, "_original", None) for array in given]
        callers = [a if o is None else o for a, o in zip(given, originals, strict=True)]
        value = (
            outcome and outcome.report and action.variant.program.finish(outcome.report, callers)
        )
    if op.failure:
        op.failure.throw()
    return value if outcome and outcome.report else None


def _binder(
    plan: Plan, node: Node, scalars: list[Any], made: list[Any] | None
) -> Callable[[list[View]], Action]:
    def bind(views: list[View]) -> Action:
        variant = plan.variant(node.backend, views)
        is_queued = node.backend.queued and not variant.program.report_bytes
        kind = QueuedKernel if is_queued else AwaitedKernel
        action = kind(variant, views, variant.program.pack_scalars(scalars))
        if made is not None:
            made.append(action)
        return action

    return bind


def _choose_node(plan: Plan, scope: Scope, arrays: list[Any]) -> Node:
    tiles = (arrays[n]._tile for n in sorted(plan.written) if type(arrays[n]) is Array)
    return scope.owner(next(tiles, None)) if len(scope.owners) > 1 else scope.first


def _operands(plan: Plan, arrays: Sequence[Array]) -> list[Operand]:
    return [
        array._operand(reads, writes, wants_whole=True)
        for array, reads, writes in zip(arrays, plan.reads, plan.writes, strict=True)
    ]


def _book_failure(plan: Plan, scope: Scope, arrays: list[Any], failed: RepeatFailedError) -> None:
    node = _choose_node(plan, scope, arrays)
    op = submit(
        Job(plan.name, node, _operands(plan, arrays), lambda _: Failed(failed.error)), scope
    )
    if failed.waits and op.failure:
        op.failure.throw()
