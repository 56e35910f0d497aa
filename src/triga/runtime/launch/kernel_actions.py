"""A kernel as an op's action: queued on a device, or stayed with until it ends."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from triga.backends.base import NO_BUFFER, BoundKernel, Buffer, Stream, View
from triga.runtime.launch.plan import Executable, Outcome
from triga.runtime.scheduler.graph import Action


class KernelAction(Action):
    cancellable = True
    outcome: Outcome | None = None

    def __init__(self, executable: Executable, views: list[View], scalars: bytes) -> None:
        self.executable, self.views, self.scalars = executable, views, scalars
        executable.load()  # now, as a refusal belongs to the call and not to a later wait


class QueuedKernel(KernelAction):
    """A launch that returns at once, and whose failure is found out later."""

    heeds_status = True

    def __init__(self, executable: Executable, views: list[View], scalars: bytes) -> None:
        # One that can fail soon has to follow itself, so only its gated form is ever compiled.
        self.can_fail = executable.program.can_fail
        super().__init__(executable.gated if self.can_fail else executable, views, scalars)
        self.tag = self.executable.program.tag

    def run(self, stream: Stream, status: Buffer) -> None:
        launch, pack = self._bind(stream, status), self.executable.program.pack_scalars
        launch(status, self.scalars)

        def repeat(scalars: Sequence[Any], arrays: Sequence[Any]) -> None:
            launch(NO_BUFFER, pack(scalars))

        self.repeat = repeat

    def prepare(self, stream: Stream, status: Buffer) -> Callable[[], object]:
        return functools.partial(self._bind(stream, status), status, self.scalars)

    def error(self, status: bytes) -> BaseException:
        return self.executable.program.error(status)

    def _bind(self, stream: Stream, status: Buffer) -> BoundKernel:
        executable = (
            self.executable if self.can_fail or status is NO_BUFFER else self.executable.gated
        )
        return executable.bind(stream, self.views)


class AwaitedKernel(KernelAction):
    """A launch whose thread stays with it to the end: on the host, or to bring back a report."""

    def run(self, stream: Stream, status: Buffer) -> None:
        run, program = self.executable.runner(stream, self.views), self.executable.program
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
        run, scalars = self.executable.runner(stream, self.views), self.scalars

        def step() -> None:
            if (outcome := run(scalars)) and outcome.error:
                raise outcome.error

        return step


class RepeatFailedError(Exception):
    """A repeated launch failed, and the graph does not know yet."""

    def __init__(self, error: BaseException, waits: bool) -> None:
        self.error, self.waits = error, waits


class Failed(Action):
    """Takes the place in the graph of a repeat that failed."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def run(self, stream: Stream, status: Buffer) -> None:
        raise self._error
