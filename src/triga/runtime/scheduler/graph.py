"""The graph of pending work.

A `Future` is a kernel, a task or a copy. It has `inputs`, whose data it reads, and other
predecessors that must merely be out of its way. If an input failed, the future does nothing and
takes on that error. It still waits for all its predecessors, so whoever follows it may take them
all to be done.

Each future belongs to a `Lane`. Most lanes are threads, and start a future once its predecessors
are *done*. A GPU's lane is `ordered`: the device can keep order itself, so a future starts as soon
as its predecessors in that lane are *issued*, and the host is not involved between the two. CUDA
can do the same from one GPU to another.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import threading
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from types import MappingProxyType, TracebackType
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeAlias

from triga.backends.base import Event
from triga.backends.commands import Call, Command
from triga.backends.cpu.watchdog import watchdog
from triga.runtime.scheduler.monitor import is_ctrl_c, monitor

if TYPE_CHECKING:
    from triga.runtime.scheduler.timeline import Entry

# The launches of a `verdicts.LaunchChain`, up to the one with this serial number.
Gate: TypeAlias = tuple[Any, int]

WINDOW = 8192  # pending futures; a program that gets this far ahead waits for half of them
GRACE_SECONDS = 0.4  # that a launch of many short kernels may still run after Ctrl-C


class Part(NamedTuple):
    commands: Sequence[Command]
    frame_bytes: int = 0
    fallible: Mapping[int, Any] = MappingProxyType({})
    heeds_gate: bool = False


class Action:
    """What a future does."""

    __slots__ = ()
    priority = 0
    takes_any_stream = False  # may go on any of a device's streams, not only the first
    cancellable = False  # it is the user's work, not the runtime's
    heeds_gate = False  # does nothing if the launches of its gate have failed
    # The programs that it runs which can fail, by their tags. It leaves that in its gate's block.
    fallible: Mapping[int, Any] = MappingProxyType({})

    def run(self, stream: Any, gate: Gate | None) -> None:
        return

    def part(self) -> Part:
        """What `run` does, for a longer command list."""
        return Part([] if self is NOTHING else [Call(functools.partial(self.run, gate=None))])

    def conclude(self) -> None:
        """Its queued work has ended: raise what could only be found out now."""


NOTHING = Action()


class Failed(Action):
    """Takes the place in the graph of work that has failed outside it."""

    heeds_gate = True  # it does nothing anyway, and its caller needs the failure at once

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def run(self, stream: Any, gate: Gate | None) -> None:
        raise self._error


class Lane:
    lock: Any = contextlib.nullcontext()  # held while its stream, or its futures' gates, are used
    stream: Any = None
    ordered = False
    family: object = None  # ordered lanes of one family can wait for each other's events
    allowance = WINDOW // 2  # of work under leases, which is not among the pending futures
    _milestone: Future | None = None

    def keep_pace(self) -> None:
        """Renew the allowance, once the work before the last renewal is done."""
        with monitor:
            earlier, self._milestone = self._milestone, self.marker()
            self.allowance = WINDOW // 2
            self.seal()
        wait([earlier or DONE])

    def start(self, future: Future, inline: bool) -> None:
        """Take a future that is ready. If `inline`, the calling thread may run it."""
        raise NotImplementedError

    def watch(self, future: Future) -> None:
        """Someone needs to hear when this issued future is done."""

    def poll(self, future: Future) -> None:
        """Give an issued future a moment to end, which is quicker than being woken."""

    def linger(self, future: Future) -> None:
        """Before that, stay awake for a while if a core is to spare. The monitor is not needed."""

    def lend_lock(self) -> None:
        """If this thread holds the lane's lock, let others have it for a moment."""

    def is_behind(self, future: Future) -> bool:
        """Whether what the caller does here and now is sure to follow a future that went well."""
        return future.done and not future.failure

    def marker(self, gate: Gate | None = None) -> Future:
        """It stands for all that was done here under leases, and fails if the gate has."""
        return DONE

    def seal(self) -> None:
        """Let the markers end, after the work so far."""

    def after_libraries(self) -> Future:
        """A future that follows what other libraries have put on their current streams so far."""
        return DONE


class StoppedError(RuntimeError):
    """What the outputs of a stopped kernel raise. The program has had its `KeyboardInterrupt`."""

    def __str__(self) -> str:
        return "a kernel was stopped by Ctrl-C: overwrite the arrays that it was writing"


class Grace:
    """The time that an abandoned launch has left. It starts to run when the launch does."""

    _end: float | None = None

    def is_over(self) -> bool:
        self._end = self._end or time.monotonic() + GRACE_SECONDS
        return time.monotonic() > self._end


class Failure:
    """An error, which every future that depends on the failed one shares."""

    def __init__(self, error: BaseException) -> None:
        if not isinstance(error, Exception):  # raised later, these would seem to be new
            cause, error = error, RuntimeError(f"a task was stopped by {type(error).__name__}")
            error.__cause__ = cause
        self.error = error
        self.traceback: TracebackType | None = error.__traceback__
        if not isinstance(error, StoppedError):
            unreported[self] = None

    def throw(self) -> NoReturn:
        unreported.pop(self, None)
        raise self.error.with_traceback(self.traceback)


class Future:
    # Most futures never set most of these, so the class holds their first values. Thousands
    # may be pending, and each list or set of theirs is work for Python's garbage collector.
    issued = done = False
    may_have_failed = False  # or been skipped, in a way that only the device knows
    failure: Failure | None = None
    sibling_failures: list[Failure] | None = None  # shared by the pieces of one launch
    grace: Grace | None = None  # see `abandon`
    entry: Entry | None = None
    inputs: Collection[Future] = ()
    predecessors: Collection[Future] = ()  # the inputs among them; none if all were done already
    successors: Sequence[Future] = ()  # these wait until this future is done
    followers: Sequence[Future] = ()  # these only until it is issued
    waiting = 0

    # In an ordered lane: where the future was put, and which launches tell if it failed.
    backlog: Any = None
    is_in_line = False  # it is on the first stream, and only its gate can still fail it
    event: Event | None = None
    turn = 0  # the number of its event, in the order of recording
    awaited: Sequence[Event] = ()  # of its inputs on other devices, which may yet report a fault
    gate: Gate | None = None

    def __init__(self, action: Action, lane: Lane) -> None:
        self.action = action
        self.lane = lane
        self.number = next(_numbers)

    def fail(self, error: BaseException) -> None:
        """A launch has one error, however many of its pieces fail."""
        failures = [] if self.sibling_failures is None else self.sibling_failures
        with _failing:
            if not failures:
                failures.append(Failure(error))
        self.failure = failures[0]

    def inherited_failure(self) -> Failure | None:
        for future in self.inputs:
            if future.failure is not None:
                return future.failure
        return None


class _Running(threading.local):
    future: Future | None = None


running = _Running()
_numbers = itertools.count()
_lock, _failing = threading.Lock(), threading.Lock()
pending: dict[Future, None] = {}  # in the order of submission
unreported: dict[Failure, None] = {}
unsealed: dict[Lane, None] = {}  # lanes whose markers have no event yet

DONE = Future(NOTHING, Lane())
DONE.issued = DONE.done = True
last_to_talk = DONE  # to other ranks


def add(future: Future, inputs: set[Future], others: set[Future], inline: bool = False) -> None:
    """Put a future in the graph, and start it if it is ready. The caller holds the monitor."""
    lane, action = future.lane, future.action
    if unsealed:
        seal()
    others |= inputs
    future.inputs = inputs or ()
    future.may_have_failed = bool(action.fallible)
    with _lock:
        pending[future] = None
        for earlier in others:
            if earlier.done:
                continue
            future.predecessors = others
            inherits_failure = earlier.may_have_failed and earlier in inputs
            if earlier.lane is lane:
                can_follow = lane.ordered and (action.heeds_gate or not inherits_failure)
            else:
                can_follow = (
                    bool(lane.family)
                    and earlier.lane.family == lane.family
                    and not inherits_failure
                )
            if can_follow:
                future.may_have_failed |= inherits_failure
                if earlier.issued:
                    continue
                earlier.followers = _appended(earlier.followers, future)
            else:
                earlier.successors = _appended(earlier.successors, future)
                if earlier.issued and len(earlier.successors) == 1:
                    earlier.lane.watch(earlier)
            future.waiting += 1
        if future.waiting:
            return
    lane.start(future, inline)


def seal() -> None:
    for lane in list(unsealed):
        lane.seal()


def mark_issued(future: Future) -> None:
    with _lock:
        future.issued = True
        ready, future.followers = _release(future.followers), ()
        if future.successors:
            future.lane.watch(future)
    for later in ready:
        later.lane.start(later, False)


def finish(future: Future) -> None:
    # Held in a local, so that whatever dies with the action dies outside the lock.
    action, future.action = future.action, NOTHING
    future.inputs = future.predecessors = ()
    with _lock:
        future.issued = future.done = True
        pending.pop(future, None)
        ready, future.successors = _release(future.successors), ()
    for later in ready:
        later.lane.start(later, False)
    del action


def remember(futures: list[Future], future: Future) -> None:
    """Append to a list of futures, and now and then drop those that are done."""
    if futures and futures[-1] is future:  # as a marker is, for as long as leases come and go
        return
    futures.append(future)
    if not len(futures) % 32:
        futures[:] = [future for future in futures if not future.done]


def _appended(waiters: Sequence[Future], future: Future) -> list[Future]:
    if not isinstance(waiters, list):
        return [future]
    waiters.append(future)
    return waiters


def _release(waiters: Sequence[Future]) -> list[Future]:
    ready = []
    for future in waiters:
        future.waiting -= 1
        if not future.waiting:
            ready.append(future)
    return ready


class _Sleeper(Lane):
    def __init__(self) -> None:
        self.asleep = threading.Lock()
        self.asleep.acquire()

    def start(self, future: Future, inline: bool) -> None:
        finish(future)
        self.asleep.release()


def wait(futures: Iterable[Future]) -> None:
    """Wait until these futures are done, whether or not they succeed."""
    unfinished = [future for future in futures if not future.done]
    if not unfinished:
        return
    handler, last = monitor.handler(), max(unfinished, key=lambda future: future.number)
    try:
        last.lane.linger(last)
        with monitor:
            seal()
            if last.issued:
                last.lane.poll(last)
            if not (running_still := {future for future in unfinished if not future.done}):
                return
            add(Future(NOTHING, sleeper := _Sleeper()), set(), running_still)
        while not sleeper.asleep.acquire(timeout=0.1):
            monitor.checkpoint()
            for lane in {future.lane for future in snapshot()}:
                lane.lend_lock()  # a signal handler may be waiting in the middle of a launch
    except BaseException as error:
        if is_ctrl_c(error, handler):  # a timeout or SIGTERM leaves the work to go on
            abandon(unfinished)
        raise


def result(future: Future) -> None:
    """Wait for it, and raise its error or that of anything that it depends on."""
    wait([future])
    if future.failure:
        future.failure.throw()


def abandon(futures: Iterable[Future]) -> None:
    """Stop the CPU's kernels among these futures and all that they wait for, if they prove long."""
    reached = set(futures)
    lanes: set[Lane] = set()  # a future also waits for the threads that earlier ones occupy
    graces: dict[int, Grace] = {}  # one for all the pieces of a launch
    everything = snapshot()
    for future in reversed(everything):
        if future in reached or future.lane in lanes:
            lanes.add(future.lane)
            reached.update(future.predecessors)
            graces[_launch_of(future)] = Grace()
    for future in everything:
        future.grace = future.grace or graces.get(_launch_of(future))
    watchdog.all_ask = True


def _launch_of(future: Future) -> int:
    return id(future if future.sibling_failures is None else future.sibling_failures)


def snapshot() -> list[Future]:
    with _lock:
        return list(pending)


def cancel(since: int, reason: str) -> None:
    """Fail the kernels and tasks from that number on that have not started. Copies go ahead.

    Those that have started are abandoned.
    """
    abandon(future for future in snapshot() if future.number >= since)
    failure = quiet_failure(reason)
    with monitor, _lock:
        for future in pending:
            if future.number >= since and future.waiting and future.action.cancellable:
                future.failure = failure


def quiet_failure(reason: str) -> Failure:
    """One whose cause the program hears of anyway, so that only what reads the data raises it."""
    failure = Failure(RuntimeError(reason))
    unreported.pop(failure, None)
    return failure


def next_number() -> int:
    return next(_numbers)


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    pending.clear()
    unreported.clear()  # they are the parent's to report
    unsealed.clear()


os.register_at_fork(after_in_child=_after_fork)
