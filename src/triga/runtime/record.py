"""`tg.record`: capture work once, and replay it cheaply.

A recording is a list of jobs. Each run of kernels, copies and fills on one device is a `Segment`:
one job with all their operands and one command list, so coherence is settled once however long it
is. On CUDA it becomes a graph. Tasks are submitted again, one by one, between the segments.

A launch under several devices is kept as a `Spread`, and cut anew at each replay, so it follows the
balance. While one device has all its work, it is a job like the others. Otherwise each run of
such launches is a `Relay`, with a command list for each thread.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from triga.language.replays import Replayable
from triga.runtime.array import Array
from triga.runtime.caches import keep
from triga.runtime.kernel import kernel
from triga.runtime.memory.section import section_of
from triga.runtime.memory.storage import Operand
from triga.runtime.scheduler import graph, timeline
from triga.runtime.scope import Scope, chosen, current
from triga.runtime.segment import Segment
from triga.runtime.submit import Job, Spread, check_allowed, submit

_SEGMENTS = 64  # kept, as timing a spread cuts them differently for a while
_UNTIMED_TURNS = 64  # on several devices, after which the balance has its say

Recorded = tuple[Job | Callable[[], object], Scope]  # the `debug` device records plain calls
Stretch: TypeAlias = "tuple[Segment | _Shared | None, Sequence[Recorded]]"


class Recording(Replayable):
    """The work that a `with tg.record()` block captured."""

    __module__ = "triga"

    def __init__(self) -> None:
        self._steps: list[Recorded] = []
        self._state = "is still being made"
        self._segments: dict[object, Segment | _Shared] = {}  # by their jobs, and any `until`
        self._runs: list[Stretch] | None = None  # unless they vary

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
        while n:
            runs = self._cut()
            if len(runs) == 1 and (times := _submit_together(*runs[0], n)):
                n -= times
                continue
            for together, steps in runs:
                if len(runs) == 1 or not _submit_together(together, steps, 1):
                    for step, scope in steps:
                        submit(step, scope) if isinstance(step, Job) else step()
            n -= 1

    @property
    def can_join_kernel(self) -> bool:
        """Whether a kernel that is launched now can take this as an argument, and replay it."""
        segment, scope = None if self._state else self._as_segment(), current()
        is_plain = not (scope.splits or scope.debug or scope.cap)
        return is_plain and segment is not None and segment.jobs[0].node is scope.first

    def _as_segment(self) -> Segment | None:
        runs = self._cut()
        whole = runs[0][0] if runs is self._runs and len(runs) == 1 else None
        return whole if isinstance(whole, Segment) else None

    def _replay_until(self, n: int, flag: Array) -> None:
        if not isinstance(flag, Array) or flag.size != 1:
            raise TypeError(f"`until` must be a tg.Array of one element, not {flag!r}")
        while n:
            if not (times := _submit_together(self._ending_on(flag), self._steps, n, waits=True)):
                self.replay()
            n -= times or 1
            if (n or not times) and flag:
                break

    def _ending_on(self, flag: Array) -> Segment | _Shared | None:
        """All of it as one piece of work, which the devices end by themselves."""
        runs = self._cut()
        if len(runs) != 1 or (whole := runs[0][0]) is None:
            return None
        key = whole, (operand := section_of(flag).whole("r"))
        if known := self._segments.get(key):
            return known
        if isinstance(whole, _Shared):
            return keep(self._segments, key, _Shared(whole.waves, operand), _SEGMENTS)
        jobs, steps = list(whole.jobs), list[Recorded]()
        scope = self._steps[0][1].alone(jobs[0].node)
        with _choosing(dataclasses.replace(scope, recording=steps)):
            _stop_if(flag.reshape(()))
        jobs += [job for job, _ in steps if isinstance(job, Job)]
        return keep(self._segments, key, Segment(jobs, can_end=True), _SEGMENTS)

    def _cut(self) -> list[Stretch]:
        """The steps in runs, each with its segment or relay if it can be one."""
        if timeline.logs:  # a trace names each job
            return [(None, self._steps)]
        if self._runs is not None:
            return self._runs
        runs: list[Stretch] = []
        now = [(_as_it_is_cut(work), scope) for work, scope in self._steps]
        for setting, run in itertools.groupby(range(len(now)), lambda n: _setting(*now[n])):
            numbers = list(run)
            works = [now[n][0] for n in numbers]
            together = None if setting is None else self._join(works, _SEGMENTS + len(runs))
            runs.append((together, [self._steps[n] for n in numbers]))
        if not any(isinstance(work, Spread) for work, _ in self._steps):
            self._runs = runs
        return runs

    def _join(self, works: list[Any], most_kept: int) -> Segment | _Shared:
        is_split = isinstance(works[0], list)
        waves = [wave for work in works for wave in work] if is_split else [works]
        key = is_split, *[id(job) for wave in waves for job in wave]
        known = self._segments.get(key) or (_Shared(waves) if is_split else Segment(works))
        return keep(self._segments, key, known, most_kept)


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


class _Shared:
    """Steps that several devices share, as a relay with the arrays that were recorded."""

    def __init__(self, waves: Sequence[Sequence[Job]], flag: Operand | None = None) -> None:
        from triga.runtime.slabs import relay  # splitting is loaded only once it is needed

        self.waves = waves = relay.until(flag, waves)
        storages = {o.storage: None for wave in self.waves for job in wave for o in job.operands}
        cast = relay.Cast(list(storages), None, lambda: waves)
        self.submit = functools.partial(relay.Relay(cast).submit, cast)


def _as_it_is_cut(work: object) -> object:
    """A job, or the waves of several devices' jobs, or else something to be called."""
    return (work.job() or work.waves()) if isinstance(work, Spread) else work


def _setting(work: object, scope: Scope) -> object:
    """Equal for work that can be submitted together, and None for work that cannot."""
    if isinstance(work, Job) and not work.is_task:
        return work.node, scope.cap, scope.policy
    return (scope.nodes, scope.cap, scope.policy) if isinstance(work, list) else None


def _submit_together(
    together: Segment | _Shared | None, steps: Sequence[Recorded], times: int, waits: bool = False
) -> int:
    """Returns how many of the turns it has dealt with: none if the steps must go one by one."""
    scope, future = steps[0][1] if steps else current(), None
    if scope.splits and not scope.shares and (waits or isinstance(together, _Shared)):
        times = min(times, _UNTIMED_TURNS)
    if isinstance(together, Segment):
        with contextlib.suppress(MemoryError):  # one at a time, the jobs may still fit
            future = submit(together.job(times, waits), scope)
    elif together:
        future = run.future if (run := together.submit(scope, times)) else None
    if future is None:
        return 0
    for work, _ in steps:
        if isinstance(work, Spread):
            work.count(times)
    if waits:
        graph.result(future)
    return times


@contextlib.contextmanager
def record() -> Iterator[Recording]:
    """Capture the launches and tasks of a `with` block in a `tg.Recording`, without running them.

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
