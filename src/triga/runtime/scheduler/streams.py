"""The lane of a device that has streams and events.

Kernels go on the first stream. Tasks spread over a few, so that small ones fill the gaps that large
ones leave, and those with a priority get streams that the hardware serves first. Nothing asks
whether issued work has ended until someone needs to know.

Launches on leased arrays go straight to the first stream, with no op of their own. A *marker*
stands for them all. It gets its event only when the graph is next used.
"""

from __future__ import annotations

import bisect
import contextlib
import itertools
import threading
import time
from collections import Counter, deque
from collections.abc import Sequence
from queue import SimpleQueue

from triga.backends.base import Event, QueuedBackend, QueuedStream
from triga.runtime.scheduler import graph
from triga.runtime.scheduler.graph import Failure, Gate, Lane, Op
from triga.runtime.scheduler.lanes import Pool
from triga.runtime.scheduler.verdicts import BATCH, Verdicts, failure_among

# Being woken takes two threads and a third of a millisecond. Only beside a GPU is a core to spare.
_POLL_SECONDS, _GPU_POLL_SECONDS = 200e-6, 2e-3


class Queue:
    """A stream, and its ops that are not yet known to be done."""

    def __init__(self, name: str, stream: QueuedStream) -> None:
        self.name = name
        self.stream = stream
        self.ops: deque[Op] = deque()
        self.follows: Counter[Queue] = Counter()  # the last turn of each that it has waited for
        self.wanted: SimpleQueue[Op] = SimpleQueue()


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
        self.markers: dict[Gate | None, Op] = {}  # that have no event yet
        self.stream = self._first.stream
        self.verdicts = Verdicts(backend, self.stream)

    def start(self, op: Op, inline: bool) -> None:
        if inline:
            self._issue(op)
        else:
            self._issuer.put(op, op.action.priority)

    def watch(self, op: Op) -> None:
        op.queue.wanted.put(op)

    def poll(self, op: Op) -> None:
        start = time.perf_counter()
        patience = _GPU_POLL_SECONDS if self._backend.facts.is_gpu else _POLL_SECONDS
        while (event := op.event) and (waited := time.perf_counter() - start) < patience:
            if event.is_done():
                self._retire_through(op, event)
            elif waited > _POLL_SECONDS:
                time.sleep(0)  # other threads may need the GIL

    def lend_lock(self) -> None:
        with contextlib.suppress(RuntimeError):  # which says that it is not held
            threading.Condition(self.lock).wait(0.05)

    def is_behind(self, op: Op) -> bool:
        return not op.failure and (op.done or (op.is_in_line and op.lane is self))

    def marker(self, gate: Gate | None = None) -> Op:
        with self.lock:
            if (op := self.markers.get(gate)) is None:
                op = Op(graph.NOTHING, self)
                op.queue, op.gate, op.may_have_failed = self._first, gate, gate is not None
                op.issued = op.is_in_line = True
                graph.unsealed[self] = None  # in an order that Ctrl-C may cut short
                self.markers[gate] = op
                graph.pending[op] = None
            return op

    def seal(self) -> None:
        with self.lock:
            ops, self.markers = list(self.markers.values()), {}
            graph.unsealed.pop(self, None)
            if ops:
                self._end(ops, self._first)

    def make_room(self) -> None:
        """Read verdicts, so that their status blocks can be used again."""
        self._retire_finished(self._first)
        while self.verdicts.is_full and (event := self._first.ops[0].event):
            self._retire_through(self._first.ops[0], event)
        self.verdicts.load = 0

    def after_libraries(self) -> Op:
        self.stream.follow(self.stream.library_streams())
        marker = Op(graph.NOTHING, self)
        graph.add(marker, set(), set(), inline=True)
        return marker

    def now(self) -> Event:
        """A timed event that has only just passed."""
        with self.lock:
            event = self.stream.record(timed=True)
        while not event.is_done():
            time.sleep(0)
        return event

    def _open(self, name: str, urgent: bool) -> Queue:
        queue = Queue(f"{self._name} {name}", self._backend.stream(urgent))
        threading.Thread(target=self._watch, args=(queue,), name=queue.name, daemon=True).start()
        return queue

    def _issue(self, op: Op) -> None:
        with self.lock:
            queue = op.queue = self._choose(op)
            try:
                self._enqueue(op, queue)
            except BaseException as error:
                op.fail(error)
            op.may_have_failed = op.gate is not None
            op.is_in_line = not op.action.takes_any_stream and all(map(self.is_behind, op.inputs))
            self._end([op], queue)
            graph.mark_issued(op)

    def _choose(self, op: Op) -> Queue:
        if not op.action.takes_any_stream:
            return self._first
        queues = self._urgent if op.action.priority > 0 and self._urgent else self._ordinary
        for queue in queues:
            if queue.ops and queue.ops[-1] in op.predecessors:
                return queue
        return queues[next(self._turns) % len(queues)]

    def _enqueue(self, op: Op, queue: Queue) -> None:
        stream = queue.stream
        for earlier in op.predecessors:
            other, event = earlier.queue, earlier.event  # which it loses when it is done
            if event is None or other is queue:
                continue
            if earlier.turn > queue.follows[other]:
                stream.wait_for(event)
                queue.follows[other] = earlier.turn
            if earlier.lane is not self:
                op.awaited = [*op.awaited, event]

        if self.verdicts.load >= BATCH:
            self.make_room()
        gates = [earlier.gate for earlier in op.inputs if earlier.gate is not None]
        if gates and not op.action.fallible:  # it gains from having none
            self._retire_finished(self._first)
        op.failure = op.failure or op.inherited_failure() or failure_among(gates)
        if op.failure is not None:
            return

        op.gate = self.verdicts.gate_after(gates, op.action.fallible, op)
        if op.entry:
            op.entry.track, op.entry.started = queue.name, stream.record(timed=True)
        op.action.run(stream, op.gate)

    def _end(self, ops: list[Op], queue: Queue) -> None:
        """Give ops the event that tells when they are done."""
        event: Event
        try:
            event = queue.stream.record(timed=ops[0].entry is not None)
        except Exception as error:
            event = _Broken(error)
        turn = next(self._events)
        for op in ops:
            op.event, op.turn = event, turn
            if op.entry:
                op.entry.ended = event
        queue.ops += ops
        if queue is self._first:
            self.verdicts.close(turn)

    def _watch(self, queue: Queue) -> None:
        while True:
            self._see_through(queue.wanted.get())

    def _see_through(self, op: Op) -> None:
        # One at a time, since an earlier op may come to be wanted while this one is waited for.
        while not op.done:
            with self.lock:
                oldest = op.queue.ops[0] if op.queue.ops else op
            if event := oldest.event:
                self._retire_through(oldest, event)
            with self.lock:
                self._retire_finished(op.queue)

    def _retire_finished(self, queue: Queue) -> None:
        def is_running(op: Op) -> bool:
            return not (op.event and op.event.is_done())

        if queue.ops and not is_running(queue.ops[0]):
            last = queue.ops[bisect.bisect(queue.ops, False, lo=1, key=is_running) - 1]
            if last.event:
                self._retire_through(last, last.event)

    def _retire_through(self, last: Op, event: Event) -> None:
        """Wait for an op's event, then finish that op and those before it on its stream."""
        fault = _fault_in([event])
        with self.lock:
            ended: list[Op] = []
            while not last.done and last not in ended[-1:]:
                ended.append(last.queue.ops.popleft())
            for op in ended:
                op.failure = op.failure or op.inherited_failure() or fault or _fault_in(op.awaited)
                if op.queue is self._first:
                    self.verdicts.settle(op.turn, last.turn, fault)
                op.failure = op.failure or failure_among([op.gate] if op.gate else [])
                if not fault:
                    _conclude(op)
                op.event = op.gate = None
                op.awaited = ()
                graph.finish(op)


def _conclude(op: Op) -> None:
    try:
        op.action.conclude()
    except Exception as error:
        if op.failure is None:
            op.fail(error)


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
