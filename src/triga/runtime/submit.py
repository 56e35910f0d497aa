"""Takes a job into the runtime: the one place where work enters the graph."""

from __future__ import annotations

import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from triga.backends.base import MemoryView
from triga.runtime.memory import coherence, nodes, residence, sharing
from triga.runtime.memory.nodes import Node
from triga.runtime.memory.storage import Operand, Placed
from triga.runtime.scheduler import ending, graph, timeline
from triga.runtime.scheduler.graph import Action, Failure, Future, remember
from triga.runtime.scheduler.monitor import monitor
from triga.runtime.scope import Scope, chosen

_TURN_SECONDS = 300e-6
_last_turn = 0.0


class Siblings(NamedTuple):
    """What ties a piece of a split launch to the others."""

    after: Sequence[Future]  # if one of these fails, so does the piece
    failures: list[Failure]
    is_timed: bool


@dataclass(slots=True)
class Job:
    name: str
    node: Node
    operands: Sequence[Operand]
    bind: Callable[[list[MemoryView]], Action]  # given each operand's view on the device
    is_task: bool = False  # a Python body: it gets a thread, and cannot join a CUDA graph
    is_traced: bool = True
    waits: bool = False  # the caller needs the outcome at once
    siblings: Siblings | None = None
    talks: bool = False  # to other ranks, so it follows the last job that did


class Spread(ABC):
    """Work that may go to several devices."""

    @abstractmethod
    def __call__(self) -> None:
        """Submit it."""

    @abstractmethod
    def job(self) -> Job | None:
        """All of it as one job, if that is how it would be submitted now."""

    @abstractmethod
    def waves(self) -> list[list[Job]] | None:
        """Its jobs as they would be cut now, unless they must be submitted one by one."""

    def count(self, times: int) -> None:
        """Note that its job is being replayed."""
        return


def submit(job: Job, scope: Scope) -> Future:
    """Start a job, or record it. Return its future, which is done if nothing was started."""
    if scope.recording is not None or scope.task_stream is not None:
        check_allowed(job.name, scope, job.waits)
        if scope.recording is not None:
            scope.record(job)
        return graph.DONE
    if not job.siblings:
        keep_pace()
    if job.waits and job.node.is_host:
        _await_small_inputs(job.operands)
    with monitor:
        future, unseen = _enter(job, scope)
    if unseen:
        graph.wait(unseen)
    elif not future.issued and (future.lane.ordered or job.siblings):
        give_way()
    return future


def keep_pace() -> None:
    """Hold back a program that is far ahead. A split launch does this before its first piece."""
    if len(graph.pending) > graph.WINDOW:
        graph.wait(graph.snapshot()[: graph.WINDOW // 2])


def give_way() -> None:
    """Lend the GIL to the threads that feed devices. Python would keep them waiting for 5 ms."""
    global _last_turn
    if time.perf_counter() - _last_turn > _TURN_SECONDS:
        time.sleep(0)
        _last_turn = time.perf_counter()


def complete(job: Job, scope: Scope) -> None:
    """Do a job, wait for it, and raise its error or that of anything that it depends on."""
    job.waits = True
    graph.result(submit(job, scope))


def acquire(job: Job, scope: Scope) -> None:
    """Complete a job that only hands memory over. If it raises, it has spoilt nothing."""
    if any(operand.reads and operand.writes for operand in job.operands):
        complete(replace(job, operands=[o.with_boxes(o.reads, ()) for o in job.operands]), scope)
    complete(job, scope)


def submit_or_leave_to_host(job: Job, here: Scope) -> None:
    try:
        submit(job, here)
    except MemoryError:  # the host can do it just as well
        submit(replace(job, node=nodes.host()), here)


def check_allowed(name: str, scope: Scope | None, waits: bool = True) -> None:
    if scope is None:
        return
    if scope.task_stream is not None:
        raise RuntimeError(
            f"{name} cannot be used in the body of a task, which may only work on its arguments"
        )
    if waits and scope.recording is not None:
        raise RuntimeError(
            f"{name} would wait, which cannot be recorded: inside tg.record(), "
            "use only tg.Arrays, and keep results in them"
        )


def _enter(job: Job, scope: Scope) -> tuple[Future, set[Future] | None]:
    """Return the job's future, and any that must end before other libraries may see its results."""
    node = job.node
    if nodes.lost:
        nodes.check_usable(node.kind)
    operands, is_shared = [], False
    for operand in job.operands:
        if operand.needs:
            operands.append(operand)
            storage = operand.storage
            if storage.maps or storage.read_only or storage.retired:
                check_access(job.name, operand)
            while storage.spoilt:
                coherence.record_spoilt(storage, storage.spoilt.pop())
            if storage.home is not None:
                is_shared = True
                sharing.catch_up(storage)

    placed: Placed = {}
    if node.is_host:
        for operand in operands:
            window = placed[operand] = operand.storage.host or operand.storage.on_host()
            window.is_lent = True
    else:
        placed = residence.find_windows(job.name, node, operands, scope.cap, bool(job.siblings))
    if is_shared:
        sharing.check_apart(job.name, placed)
    future = Future(
        job.bind([operand.view_in(placed.get(operand)) for operand in job.operands]), node.lane
    )
    _add(future, job, placed)
    if scope.policy != "write-back" and not node.is_host and job.is_traced:
        _apply_policy(scope, node, placed)
    if is_shared:
        return future, {late for operand in operands for late in sharing.send_home(operand, future)}
    return future, None


def _add(future: Future, job: Job, placed: Placed) -> None:
    node = job.node
    inputs: set[Future] = set()
    others: set[Future] = set()
    for operand, window in placed.items():
        for box in operand.reads:
            coherence.fetch(operand.storage, window, box, inputs, job.waits)
    for operand, window in placed.items():  # after the reads, which must still meet any failure
        if operand.may_skip:
            for box in operand.writes:
                coherence.preserve(operand.storage, window, box, job.waits)
    if timeline.logs and job.is_traced:
        future.entry = timeline.note(timeline.Entry(job.name, node, parents=_parents(placed)))
    if job.talks:
        inputs.add(graph.last_to_talk)
        graph.last_to_talk = future
    if siblings := job.siblings:
        inputs.update(siblings.after)
        future.sibling_failures = siblings.failures
        if siblings.is_timed and future.entry is None:
            future.entry = timeline.Entry(job.name, node)

    for operand, window in placed.items():
        for box in operand.keeps:
            coherence.record_read(operand.storage, box, future)
        if window.fence:
            window.fence = [earlier for earlier in window.fence if not earlier.done]
            others.update(window.fence)
        if not node.is_host:
            remember(window.users, future)
    for operand, window in placed.items():
        for box in operand.writes:
            coherence.record_write(operand.storage, window, box, future, others)
    others.discard(future)
    graph.add(future, inputs, others, node.is_inline and not (node.is_host and job.is_task))


def check_access(name: str, operand: Operand) -> None:
    storage = operand.storage
    if storage.retired:
        raise RuntimeError(f"{name} uses an array whose `with tg.borrow(...)` block has ended")
    if storage.read_only and operand.writes:
        raise ValueError(f"{name} writes to an array that is read-only")
    if any(operand.conflicts_with(mapped) for mapped in storage.maps):
        raise RuntimeError(
            f"{name} uses an array that is mapped: leave its `with a.map(...)` first"
        )


def _parents(operands: Iterable[Operand]) -> set[timeline.Entry]:
    return {
        fragment.writer.entry
        for operand in operands
        for box in operand.reads
        for fragment in operand.storage.fragments.cover(box)
        if fragment.writer and fragment.writer.entry
    }


def _apply_policy(scope: Scope, node: Node, placed: Placed) -> None:
    for operand in placed:
        for box in operand.writes if operand.storage.home is None else ():
            coherence.fetch(operand.storage, operand.storage.on_host(), box, set())
    if scope.policy == "write-invalidate":
        return
    kept = {
        window
        for operand, window in placed.items()
        if scope.policy == "write-through"
        and (operand.writes or operand.tile is None or scope.owner(operand.tile) is node)
    }
    for window in dict.fromkeys(placed.values()):
        if window not in kept and not residence.is_pinned(window):
            residence.evict(window)


def _await_small_inputs(operands: Sequence[Operand]) -> None:
    """Let a small result be ready first, so that this thread can fetch it with no hand-overs."""
    small = [
        operand
        for operand in operands
        if operand.storage.windows and operand.embedding.view.nbytes <= coherence.SMALL_BYTES
    ]
    if small:
        makers: list[Future] = []
        with monitor:
            for operand in small:
                for box in operand.reads:
                    makers += [r.writer for r in operand.storage.fragments.cover(box) if r.writer]
        graph.wait(makers)


def wait() -> None:
    """Wait for all pending kernels and tasks, and raise the first error not yet raised."""
    check_allowed("tg.wait()", chosen.get())
    graph.wait(graph.snapshot())
    with monitor:
        for node in nodes.opened.values():
            if node.kind not in nodes.lost:
                node.memory.tidy()
        failures = list(graph.unreported)
        for failure in failures[1:]:
            graph.unreported.pop(failure, None)
            failures[0].error.add_note(f"Other work failed too: {failure.error!r}")
    if failures:
        failures[0].throw()


def _before_fork() -> None:
    """A child gets no threads, so it must not get pending work either."""
    scope = chosen.get()
    if scope is None or scope.task_stream is None:
        monitor.lock.acquire()
        _forking.add(threading.get_ident())
        graph.wait(graph.snapshot())


def _after_fork_in_parent() -> None:
    if threading.get_ident() in _forking:
        _forking.clear()
        monitor.lock.release()


ending.watch()
_forking: set[Any] = set()
os.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_forking.clear
)
