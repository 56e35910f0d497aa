"""The lane of a device that has streams and events.

Kernels go on the first stream. Tasks spread over a few, so that small ones fill the gaps that large
ones leave, and those with a priority get streams that the hardware serves first. Nothing asks
whether issued work has ended until someone needs to know.

A kernel with index checks may fail long after its dependents were issued. It writes the failure to
a status block on the device, and its dependents are given that block as their *gate*: they look at
it first, and do nothing if it is set. One that has several gates, or can fail itself, gets a block
of its own that inherits from them. So exactly the launches that depend on a failure are skipped.
"""

from __future__ import annotations

import bisect
import contextlib
import functools
import itertools
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from queue import SimpleQueue

from triga.backends.base import NO_BUFFER, Buffer, Event, QueuedBackend, QueuedStream
from triga.runtime.scheduler import graph
from triga.runtime.scheduler.graph import Failure, Lane, Op, repeats
from triga.runtime.scheduler.lanes import Pool

# Being woken takes two threads and a third of a millisecond. Only beside a GPU is a core to spare.
_POLL_SECONDS, _GPU_POLL_SECONDS = 200e-6, 2e-3
_BULK = 64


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

    def __init__(self, name: str, backend: QueuedBackend) -> None:
        self._name = name
        self._backend = backend
        self.family = backend.kind if backend.shares_events else None
        self._lock = threading.RLock()
        self._issuer = Pool(f"{name} issuer", 1, functools.partial(self._issue, inline=False))
        self._ordinary = [self._open(f"stream {n}", False) for n in range(backend.stream_count)]
        self._urgent = [self._open(f"urgent {n}", True) for n in range(backend.stream_count - 1)]
        self._first = self._ordinary[0]
        self._turns = itertools.count()
        self._events = itertools.count(1)
        self._unsealed: list[Op] = []
        self._clean_blocks: list[Buffer] = []
        self.stream = self._first.stream

    def start(self, op: Op, inline: bool) -> None:
        if inline:
            self._issue(op, inline=True)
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

    def after_libraries(self) -> Op:
        self.stream.follow(self.stream.library_streams())
        marker = Op(graph.NOTHING, self)
        graph.add(marker, set(), set(), inline=True)
        return marker

    def now(self) -> Event:
        """A timed event that has only just passed."""
        with self._lock:
            event = self.stream.record(timed=True)
        while not event.is_done():
            time.sleep(0)
        return event

    def _open(self, name: str, urgent: bool) -> Queue:
        queue = Queue(f"{self._name} {name}", self._backend.stream(urgent))
        threading.Thread(target=self._watch, args=(queue,), name=queue.name, daemon=True).start()
        return queue

    def _issue(self, op: Op, inline: bool) -> None:
        with self._lock:
            queue = op.queue = self._choose(op)
            try:
                self._enqueue(op, queue)
            except BaseException as error:
                op.fail(error)
            op.may_have_failed = op.gate is not None
            op.may_repeat &= not (op.may_have_failed or op.failure or self.deferred)
            if op.may_repeat:
                self._unsealed.append(op)
                repeats.lane, repeats.seal = self, self._seal
            else:
                self._end([op], queue)
            graph.mark_issued(op, was_deferred=not inline)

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

        gates = {earlier.gate for earlier in op.inputs if earlier.gate is not None}
        # Verdicts are cheapest in bulk, but a launch that cannot fail gains from having no gate.
        if gates and (not op.action.can_fail or len(self._first.ops) >= _BULK):
            self._retire_finished(self._first)
        failures = (gate.failure for gate in gates if gate.failure)
        op.failure = op.failure or op.inherited_failure() or next(failures, None)
        if op.failure is not None:
            return

        status = self._gate(op, [gate for gate in gates if not gate.done])
        if op.entry:
            op.entry.track, op.entry.started = queue.name, stream.record(timed=True)
        op.action.run(stream, status)

    def _gate(self, op: Op, gates: list[Op]) -> Buffer:
        """Choose the status block that an op runs with."""
        if not op.action.can_fail and len(gates) < 2:
            op.gate = gates[0] if gates else None
        else:
            op.gate, op.status, op.vouches_for = op, self._clean_block(), gates
            for gate in gates:
                self.stream.inherit_failure(op.status, gate.status or NO_BUFFER)
        return (op.gate and op.gate.status) or NO_BUFFER

    def _clean_block(self) -> Buffer:
        from triga.compiler import STATUS_BYTES

        if self._clean_blocks:
            return self._clean_blocks.pop()
        block = self._backend.allocate(STATUS_BYTES)
        self.stream.clear(block)
        return block

    def _seal(self) -> None:
        with self._lock:
            ops, self._unsealed = self._unsealed, []
            self._end(ops, self._first)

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

    def _watch(self, queue: Queue) -> None:
        while True:
            self._see_through(queue.wanted.get())

    def _see_through(self, op: Op) -> None:
        # One at a time, since an earlier op may come to be wanted while this one is waited for.
        while not op.done:
            with self._lock:
                oldest = op.queue.ops[0] if op.queue.ops else op
            if event := oldest.event:
                self._retire_through(oldest, event)
            with self._lock:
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
        with self._lock:
            ended: list[Op] = []
            while not last.done and last not in ended[-1:]:
                ended.append(last.queue.ops.popleft())
            verdicts = {} if fault else self._read_verdicts(ended)
            for op in ended:
                op.failure = op.failure or op.inherited_failure() or fault or _fault_in(op.awaited)
                if op.failure is None and op in verdicts:
                    _blame(op, verdicts[op])
                if not fault:
                    _conclude(op)
                if op.status is not None and not fault:
                    self._recycle(op.status, is_dirty=op.failure is not None)
                op.event = op.gate = op.status = None
                op.vouches_for = op.awaited = ()
                graph.finish(op)

    def _read_verdicts(self, ops: list[Op]) -> dict[Op, Callable[[], BaseException]]:
        """For each op whose status block is set, how to make its error if it is the culprit."""
        verdicts: dict[Op, Callable[[], BaseException]] = {}
        clean: set[Op] = set()
        for op in reversed(ops):  # a clean block clears all that it inherited from, unread
            if op.status is None or op.failure is not None:
                continue
            try:
                content = b"" if op in clean else self._backend.peek(op.status)
            except Exception as error:
                op.fail(error)
                continue
            if any(content[:8]):
                verdicts[op] = functools.partial(op.action.error, content)
            else:
                clean.update(op.vouches_for)
        return verdicts

    def _recycle(self, block: Buffer, is_dirty: bool) -> None:
        # Launches that still read it are ahead, on the same stream, of any that will write it.
        with contextlib.suppress(Exception):  # a device in trouble fails its next op anyway
            if is_dirty:
                self.stream.clear(block)
            self._clean_blocks.append(block)


def _blame(op: Op, make_error: Callable[[], BaseException]) -> None:
    try:
        op.fail(make_error())
    except Exception as error:  # the op has left its queue: it must finish, or all waits hang
        op.fail(error)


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
