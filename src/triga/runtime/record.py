"""`tg.record`: capture work once, and replay it cheaply.

A recording is a list of jobs. If they are all kernels, copies and fills on one device, a replay is
a single job with all their operands, so coherence is settled once however long it is; on CUDA
that job launches a graph. Otherwise the jobs are submitted again, one by one.

A launch under several devices is kept as a `Spread`, and cut anew at each replay, so it follows the
balance. While one device has all its work, it is a job like the others.
"""

from __future__ import annotations

import contextlib
import dataclasses
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

from triga.backends.base import NO_BUFFER, Buffer, QueuedStream, Stream, View
from triga.backends.cpu.watch import watch
from triga.runtime.memory import boxes
from triga.runtime.memory.boxes import Box
from triga.runtime.memory.storage import Operand, Storage
from triga.runtime.scheduler import timeline
from triga.runtime.scheduler.graph import Action
from triga.runtime.scheduler.guard import guard
from triga.runtime.scope import Scope, chosen, current
from triga.runtime.submit import Job, check_allowed, submit


class Spread(ABC):
    """Work that may go to several devices."""

    @abstractmethod
    def __call__(self) -> None:
        """Submit it."""

    @abstractmethod
    def job(self) -> Job | None:
        """All of it as one job, if that is how it would be submitted now."""

    def count(self, times: int) -> None:
        """Note that its job is being replayed."""
        return


Step = tuple[Job | Callable[[], object], Scope]  # the `debug` device records plain calls


class Recording:
    """The work that a `with tg.record()` block captured."""

    __module__ = "triga"

    def __init__(self) -> None:
        self._steps: list[Step] = []
        self._state = "is still being made"
        self._spreads: list[Spread] = []
        self._jobs: list[object] | None = None  # that the batch was made of
        self._batch: Batch | None = None

    def replay(self, n: int = 1) -> None:
        """Do the work `n` times, on the devices that it was recorded for, without waiting."""
        if operator.index(n) < 0:
            raise ValueError(f"cannot replay {n} times")
        if self._state:
            raise RuntimeError(f"this recording {self._state}")
        here = chosen.get()
        check_allowed("replay", here, waits=False)
        if here is not None and here.recording is not None:
            here.recording += self._steps * n
            return
        may_batch = not timeline.logs  # a trace names each job
        for left in range(n, 0, -1):
            if may_batch and (batch := self._as_batch()):
                try:
                    submit(batch.job(left), self._steps[0][1])
                except MemoryError:  # one at a time, the jobs may still fit
                    may_batch = False
                else:
                    for spread in self._spreads:
                        spread.count(left)
                    return
            for step, scope in self._steps:
                if isinstance(step, Job):
                    submit(step, scope)
                else:
                    step()

    def _as_batch(self) -> Batch | None:
        if self._jobs is not None and not self._spreads:
            return self._batch
        self._spreads = [step for step, _ in self._steps if isinstance(step, Spread)]
        now = [step.job() if isinstance(step, Spread) else step for step, _ in self._steps]
        if now != self._jobs:
            jobs = [job for job in now if isinstance(job, Job) and not job.is_task]
            settings = {(scope.cap, scope.policy) for _, scope in self._steps}
            if len(jobs) < len(now) and self._spreads:
                return None  # the batch may serve again, once a timing is over
            is_uniform = len(settings) == len({job.node for job in jobs}) == 1
            self._batch = Batch(jobs) if is_uniform and len(jobs) == len(now) else None
            self._jobs = [*now]
        return self._batch


@contextlib.contextmanager
def record() -> Iterator[Recording]:
    """Capture the launches and tasks of a `with` block without running them.

    Arrays, scalars, globals and devices are frozen as they were. A call that would wait raises.
    """
    outer, recording = chosen.get(), Recording()
    check_allowed("tg.record()", outer, waits=False)
    chosen.set(dataclasses.replace(current(), recording=recording._steps))
    try:
        yield recording
        recording._state = ""
    except BaseException:
        recording._state = "was cut short by an exception"
        raise
    finally:
        chosen.set(outer)


class Batch:
    """Several jobs on one device, as one."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self._jobs = jobs
        self._views: list[View] | None = None
        self._script: Script | None = None
        self._places: dict[Operand, int] = {}
        self._operands: list[Operand] = []
        written: dict[Storage, set[Box]] = {}
        for job in jobs:
            for operand in job.operands:
                if operand not in self._places:
                    self._places[operand] = len(self._operands)
                    earlier = written.get(operand.storage, set())
                    self._operands.append(_unless_written(operand, earlier))
            for operand in job.operands:
                written.setdefault(operand.storage, set()).update(operand.writes)

    def job(self, times: int) -> Job:
        def bind(views: list[View]) -> Action:
            if self._script is None or views != self._views:  # an array has moved
                actions = [
                    job.bind([views[self._places[o]] for o in job.operands]) for job in self._jobs
                ]
                self._script, self._views = Script(actions), views
            return Replay(self._script, times)

        return Job("replay", self._jobs[0].node, self._operands, bind)


def _unless_written(operand: Operand, written: set[Box]) -> Operand:
    """What an earlier job of the batch has overwritten is no input to the batch."""
    reads = [box for box in operand.reads if not any(boxes.contains(w, box) for w in written)]
    return operand.with_boxes(tuple(reads), operand.writes)


class Script:
    """A batch's actions, bound to where its arrays are now."""

    def __init__(self, actions: list[Action]) -> None:
        self.actions = actions
        self._graphs: dict[bool, Callable[[], object]] = {}

    def graph(self, stream: QueuedStream, status: Buffer) -> Callable[[], object]:
        gated = status is not NO_BUFFER
        if gated not in self._graphs:
            self._graphs[gated] = stream.capture(lambda recorder: self.steps(recorder, status))
        return self._graphs[gated]

    def steps(self, stream: Stream, status: Buffer) -> list[Callable[[], object]]:
        return [action.prepare(stream, status) for action in self.actions]


class Replay(Action):
    cancellable = True

    def __init__(self, script: Script, times: int) -> None:
        self._script, self._times = script, times
        self.heeds_status = all(action.heeds_status for action in script.actions)
        self.can_fail = any(action.can_fail for action in script.actions)

    def run(self, stream: Stream, status: Buffer) -> None:
        if not isinstance(stream, QueuedStream):
            self._repeat(self._script.steps(stream, NO_BUFFER))
        elif status is NO_BUFFER:
            self._repeat([self._script.graph(stream, NO_BUFFER)])
        else:
            # A graph's pointers are fixed, so it runs with the stream's block in place of this one.
            fixed = stream.clean_status(status.nbytes)
            stream.inherit_failure(fixed, status)
            self._repeat([self._script.graph(stream, fixed)])
            if self.can_fail:  # otherwise the block is another op's
                stream.copy(status.as_bytes(), fixed.as_bytes())

    def error(self, status: bytes) -> BaseException:
        tag = int.from_bytes(status[8:16], "little")
        return {k.tag: k for k in self._script.actions if k.can_fail}[tag].error(status)

    def _repeat(self, steps: list[Callable[[], object]]) -> None:
        for turn in range(self._times):
            if watch.is_held and turn and guard.is_stopping():
                break  # `replay` will raise, after a whole number of turns
            for step in steps:
                step()
