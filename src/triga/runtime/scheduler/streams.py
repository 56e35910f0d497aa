"""The lane of a device that has streams and events.

Kernels go on the first stream. Tasks spread over a few, so that small ones fill the gaps that large
ones leave, and those with a priority get streams that the hardware serves first. Nothing asks
whether issued work has ended until someone needs to know.

Launches on leased arrays go straight to the first stream, with no future of their own. A *marker*
stands for them all. It gets its event only when the graph is next used.
"""

from __future__ import annotations

import bisect
import contextlib
import ctypes
import itertools
import threading
import time
from collections import Counter, deque
from collections.abc import Sequence
from queue import SimpleQueue

from triga.backends.base import Event, QueuedBackend, QueuedStream
from triga.runtime.scheduler import graph
from triga.runtime.scheduler.graph import Failure, Future, Gate, Lane
from triga.runtime.scheduler.lanes import Pool
from triga.runtime.scheduler.verdicts import BATCH, Verdicts, failure_among

# Being woken takes two threads and a third of a millisecond. Only beside a GPU is a core to spare.
_POLL_SECONDS, _GPU_POLL_SECONDS = 200e-6, 2e-3
_LINGER_SECONDS = 30e-3  # beyond this, being woken adds only a hundredth
# It lends the GIL to other threads, as `time.sleep(0)` does, but takes a microsecond and not fifty.
_give_way = ctypes.CDLL(None).sched_yield


class Backlog:
    """A stream, and its futures that are not yet known to be done."""

    def __init__(self, name: str, stream: QueuedStream) -> None:
        self.name = name
        self.stream = stream
        self.futures: deque[Future] = deque()
        self.follows: Counter[Backlog] = Counter()  # the last turn of each that it has waited for
        self.wanted: SimpleQueue[Future] = SimpleQueue()


class Streams(Lane):
    ordered = True
    stream: QueuedStream

    def __init__(self, name: str, backend: QueuedBackend) -> None:
        self._name = name
        self._backend = backend
        self.family = backend.kind if backend.shares_events else None
        self.lock = backend.lock
        self._issuer = Pool(f"{name} issuer", 1, self._issue)
        self._ordinary = [self._open(f"stream {n}", False) for n in range(backend.stream_count)]
        self._urgent = [self._open(f"urgent {n}", True) for n in range(backend.stream_count - 1)]
        self._first = self._ordinary[0]
        self._turns = itertools.count()
        self._events = itertools.count(1)
        self.markers: dict[Gate | None, Future] = {}  # that have no event yet
        self.stream = self._first.stream
        self.verdicts = Verdicts(backend, self.stream)

    def start(self, future: Future, inline: bool) -> None:
        if inline:
            self._issue(future)
        else:
            self._issuer.put(future, future.action.priority)

    def watch(self, future: Future) -> None:
        future.backlog.wanted.put(future)

    def poll(self, future: Future) -> None:
        start = time.perf_counter()
        patience = _GPU_POLL_SECONDS if self._backend.facts.is_gpu else _POLL_SECONDS
        while (event := future.event) and (waited := time.perf_counter() - start) < patience:
            if event.is_done():
                self._retire_through(future, event)
            elif waited > _POLL_SECONDS:
                _give_way()

    def linger(self, future: Future) -> None:
        start, event = time.perf_counter(), future.event
        while event and self._backend.facts.is_gpu and not event.is_done():
            if time.perf_counter() - start > _LINGER_SECONDS:
                return
            _give_way()

    def lend_lock(self) -> None:
        with contextlib.suppress(RuntimeError):  # which says that it is not held
            threading.Condition(self.lock).wait(0.05)

    def is_behind(self, future: Future) -> bool:
        return not future.failure and (future.done or (future.is_in_line and future.lane is self))

    def marker(self, gate: Gate | None = None) -> Future:
        with self.lock:
            if (future := self.markers.get(gate)) is None:
                future = Future(graph.NOTHING, self)
                future.backlog, future.gate, future.may_have_failed = (
                    self._first,
                    gate,
                    gate is not None,
                )
                future.issued = future.is_in_line = True
                graph.unsealed[self] = None  # in an order that Ctrl-C may cut short
                self.markers[gate] = future
                graph.pending[future] = None
            return future

    def seal(self) -> None:
        with self.lock:
            futures, self.markers = list(self.markers.values()), {}
            graph.unsealed.pop(self, None)
            if futures:
                self._end(futures, self._first)

    def make_room(self) -> None:
        """Read verdicts, so that their status blocks can be used again."""
        self._retire_finished(self._first)
        while self.verdicts.is_full and (event := self._first.futures[0].event):
            self._retire_through(self._first.futures[0], event)
        self.verdicts.load = 0

    def after_libraries(self) -> Future:
        self.stream.follow(self.stream.library_streams())
        marker = Future(graph.NOTHING, self)
        graph.add(marker, set(), set(), inline=True)
        return marker

    def now(self) -> Event:
        """A timed event that has only just passed."""
        with self.lock:
            event = self.stream.record(timed=True)
        while not event.is_done():
            time.sleep(0)
        return event

    def _open(self, name: str, urgent: bool) -> Backlog:
        backlog = Backlog(f"{self._name} {name}", self._backend.stream(urgent))
        threading.Thread(
            target=self._watch, args=(backlog,), name=backlog.name, daemon=True
        ).start()
        return backlog

    def _issue(self, future: Future) -> None:
        with self.lock:
            backlog = future.backlog = self._choose(future)
            try:
                self._enqueue(future, backlog)
            except BaseException as error:
                future.fail(error)
            future.may_have_failed = future.gate is not None
            future.is_in_line = not future.action.takes_any_stream and all(
                map(self.is_behind, future.inputs)
            )
            self._end([future], backlog)
            graph.mark_issued(future)

    def _choose(self, future: Future) -> Backlog:
        if not future.action.takes_any_stream:
            return self._first
        backlogs = self._urgent if future.action.priority > 0 and self._urgent else self._ordinary
        for backlog in backlogs:
            if backlog.futures and backlog.futures[-1] in future.predecessors:
                return backlog
        return backlogs[next(self._turns) % len(backlogs)]

    def _enqueue(self, future: Future, backlog: Backlog) -> None:
        stream = backlog.stream
        for earlier in future.predecessors:
            other, event = earlier.backlog, earlier.event  # which it loses when it is done
            if event is None or other is backlog:
                continue
            if earlier.turn > backlog.follows[other]:
                stream.wait_for(event)
                backlog.follows[other] = earlier.turn
            if earlier.lane is not self:
                future.awaited = [*future.awaited, event]

        if self.verdicts.load >= BATCH:
            self.make_room()
        gates = [earlier.gate for earlier in future.inputs if earlier.gate is not None]
        if gates and not future.action.fallible:  # it gains from having none
            self._retire_finished(self._first)
        future.failure = future.failure or future.inherited_failure() or failure_among(gates)
        if future.failure is not None:
            return

        future.gate = self.verdicts.gate_after(gates, future.action.fallible, future)
        if future.entry:
            future.entry.track, future.entry.started = backlog.name, stream.record(timed=True)
        future.action.run(stream, future.gate)

    def _end(self, futures: list[Future], backlog: Backlog) -> None:
        """Give futures the event that tells when they are done."""
        event: Event
        try:
            event = backlog.stream.record(timed=futures[0].entry is not None)
        except Exception as error:
            event = _Broken(error)
        turn = next(self._events)
        for future in futures:
            future.event, future.turn = event, turn
            if future.entry:
                future.entry.ended = event
        backlog.futures += futures
        if backlog is self._first:
            self.verdicts.close(turn)

    def _watch(self, backlog: Backlog) -> None:
        while True:
            self._see_through(backlog.wanted.get())

    def _see_through(self, future: Future) -> None:
        # One at a time, since an earlier future may come to be wanted while this one is waited for.
        while not future.done:
            with self.lock:
                oldest = future.backlog.futures[0] if future.backlog.futures else future
            if event := oldest.event:
                self._retire_through(oldest, event)
            with self.lock:
                self._retire_finished(future.backlog)

    def _retire_finished(self, backlog: Backlog) -> None:
        def is_running(future: Future) -> bool:
            return not (future.event and future.event.is_done())

        if backlog.futures and not is_running(backlog.futures[0]):
            last = backlog.futures[bisect.bisect(backlog.futures, False, lo=1, key=is_running) - 1]
            if last.event:
                self._retire_through(last, last.event)

    def _retire_through(self, last: Future, event: Event) -> None:
        """Wait for a future's event, then finish that future and those before it on its stream."""
        fault = _fault_in([event])
        with self.lock:
            ended: list[Future] = []
            while not last.done and last not in ended[-1:]:
                ended.append(last.backlog.futures.popleft())
            for future in ended:
                future.failure = (
                    future.failure
                    or future.inherited_failure()
                    or fault
                    or _fault_in(future.awaited)
                )
                if future.backlog is self._first:
                    self.verdicts.settle(future.turn, last.turn, fault)
                future.failure = future.failure or failure_among(
                    [future.gate] if future.gate else []
                )
                if not fault:
                    _conclude(future)
                future.event = future.gate = None
                future.awaited = ()
                graph.finish(future)


def _conclude(future: Future) -> None:
    try:
        future.action.conclude()
    except Exception as error:
        if future.failure is None:
            future.fail(error)


def _fault_in(events: Sequence[Event]) -> Failure | None:
    try:
        for event in events:
            event.wait()
    except Exception as error:
        return Failure(error)
    return None


class _Broken(Event):
    """Stands in for the event that a device in trouble could not record."""

    def __init__(self, error: Exception) -> None:
        self._error = error

    def is_done(self) -> bool:
        return True

    def wait(self) -> None:
        raise self._error

    def since(self, earlier: Event) -> float:
        return 0.0
