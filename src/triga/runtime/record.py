"""`tg.record`: capture work once, and replay it cheaply.

A recording is a list of jobs. Each run of kernels, copies and fills on one device is a `Segment`:
one job with all their operands and one command list, so coherence is settled once however long it
is. On CUDA it becomes a graph. Tasks are submitted again, one by one, between the segments.

A launch under several devices is kept as a `Spread`, and cut anew at each replay, so it follows the
balance. While one device has all its work, it is a job like the others.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from triga.language.replays import Replayable
from triga.runtime.array import Array
from triga.runtime.caches import keep
from triga.runtime.kernel import kernel
from triga.runtime.scheduler import graph, timeline
from triga.runtime.scheduler.graph import Future
from triga.runtime.scope import Scope, chosen, current
from triga.runtime.segment import Segment
from triga.runtime.submit import Job, Spread, check_allowed, submit

_SEGMENTS = 64  # kept, as timing a spread cuts them differently for a while


Recorded = tuple[Job | Callable[[], object], Scope]  # the `debug` device records plain calls


class Recording(Replayable):
    """The work that a `with tg.record()` block captured."""

    __module__ = "triga"

    def __init__(self) -> None:
        self._steps: list[Recorded] = []
        self._state = "is still being made"
        self._segments: dict[tuple[int, ...], Segment] = {}  # by the identities of their jobs
        self._ending: tuple[Array, Segment] | None = None  # for the last `until`
        self._runs: list[tuple[Segment | None, Sequence[Recorded]]] | None = (
            None  # unless they vary
        )

    def replay(self, n: int = 1, *, until: Array | None = None) -> None:
        """Do the work `n` times, on the devices that it was recorded for, without waiting.

        `until` is an array of one element. The replay then ends early, after the first turn that
        leaves that other than zero, and the call waits to see it.
        """
        if operator.index(n) < 0:
            raise ValueError(f"cannot replay {n} times")
        if self._state:
            raise RuntimeError(f"this recording {self._state}")
        here = chosen.get()
        check_allowed("replay", here, waits=until is not None)
        if until is not None:
            self._replay_until(n, until)
            return
        if here is not None and here.recording is not None:
            here.recording += self._steps * n
            return
        for left in range(n, 0, -1):
            runs = [(None, self._steps)] if timeline.logs else self._cut()  # a trace names each job
            if len(runs) == 1 and _submit_together(*runs[0], left):
                return
            for segment, steps in runs:
                if len(runs) == 1 or not _submit_together(segment, steps, 1):
                    for step, scope in steps:
                        submit(step, scope) if isinstance(step, Job) else step()

    @property
    def can_join_kernel(self) -> bool:
        """Whether a kernel that is launched now can take this as an argument, and replay it."""
        segment, scope = None if self._state else self._as_segment(), current()
        is_plain = not (scope.splits or scope.debug or scope.cap)
        return is_plain and segment is not None and segment.jobs[0].node is scope.first

    def _as_segment(self) -> Segment | None:
        runs = self._cut()
        return runs[0][0] if not timeline.logs and runs is self._runs and len(runs) == 1 else None

    def _replay_until(self, n: int, flag: Array) -> None:
        if not isinstance(flag, Array) or flag.size != 1:
            raise TypeError(f"`until` must be a tg.Array of one element, not {flag!r}")
        if n and (future := _submit_together(self._ending_on(flag), self._steps, n, waits=True)):
            graph.result(future)
            return
        for _ in range(n):
            self.replay()
            if flag:
                break

    def _ending_on(self, flag: Array) -> Segment | None:
        """All of it as one list, which the device ends by itself."""
        if (whole := self._as_segment()) is None:
            return None
        if self._ending is None or self._ending[0] is not flag:
            jobs, steps = list(whole.jobs), list[Recorded]()
            scope = self._steps[0][1].alone(jobs[0].node)
            with _choosing(dataclasses.replace(scope, recording=steps)):
                _stop_if(flag.reshape(()))
            jobs += [job for job, _ in steps if isinstance(job, Job)]
            self._ending = flag, Segment(jobs, can_end=True)
        return self._ending[1]

    def _cut(self) -> list[tuple[Segment | None, Sequence[Recorded]]]:
        """The steps in runs, each with its segment if it can be one."""
        if self._runs is not None:
            return self._runs
        runs: list[tuple[Segment | None, Sequence[Recorded]]] = []
        now = [(work.job() if isinstance(work, Spread) else work, s) for work, s in self._steps]
        for setting, run in itertools.groupby(range(len(now)), lambda n: _setting(*now[n])):
            numbers = list(run)
            jobs = [job for n in numbers if isinstance(job := now[n][0], Job)]
            key, segment = tuple(map(id, jobs)), None
            if setting is not None:
                segment = self._segments.get(key) or Segment(jobs)
                keep(self._segments, key, segment, _SEGMENTS + len(runs))
            runs.append((segment, [self._steps[n] for n in numbers]))
        if not any(isinstance(work, Spread) for work, _ in self._steps):
            self._runs = runs
        return runs


@kernel
def _stop_if(flag: Any) -> None:
    if flag[()] != 0:
        raise StopIteration


@contextlib.contextmanager
def _choosing(scope: Scope) -> Iterator[None]:
    outer = chosen.get()
    chosen.set(scope)
    try:
        yield
    finally:
        chosen.set(outer)


def _setting(work: object, scope: Scope) -> object:
    """Equal for jobs that can share a segment, and None for work that cannot be in one."""
    return (
        (work.node, scope.cap, scope.policy) if isinstance(work, Job) and not work.is_task else None
    )


def _submit_together(
    segment: Segment | None, steps: Sequence[Recorded], times: int, waits: bool = False
) -> Future | None:
    """None if the steps must be submitted one by one."""
    if segment is None:
        return None
    try:
        future = submit(segment.job(times, waits), steps[0][1])
    except MemoryError:  # one at a time, the jobs may still fit
        return None
    for work, _ in steps:
        if isinstance(work, Spread):
            work.count(times)
    return future


@contextlib.contextmanager
def record() -> Iterator[Recording]:
    """Capture the launches and tasks of a `with` block without running them.

    Arrays, scalars, globals and devices are frozen as they were. A call that would wait raises.
    """
    check_allowed("tg.record()", chosen.get(), waits=False)
    recording = Recording()
    try:
        with _choosing(dataclasses.replace(current(), recording=recording._steps)):
            yield recording
        recording._state = ""
    except BaseException:
        recording._state = "was cut short by an exception"
        raise
