"""Lanes that run on host threads: the CPU's work, `sim`'s, and every device's transfers."""

from __future__ import annotations

import heapq
import os
import threading
import time
import weakref
from collections.abc import Callable
from queue import SimpleQueue

from triga.backends.base import Backend
from triga.runtime.scheduler import graph
from triga.runtime.scheduler.graph import Future, Lane


class Pool:
    """Threads that take futures by priority, and then in program order. They start on first use."""

    def __init__(self, name: str, size: int, serve: Callable[[Future], None]) -> None:
        self._name, self._size, self._serve = name, size, serve
        self.reset()
        _pools.add(self)

    def reset(self) -> None:
        self._ready: list[tuple[float, int, Future]] = []
        self._tickets: SimpleQueue[None] = SimpleQueue()
        self._unstarted = threading.Lock()

    def put(self, future: Future, priority: float) -> None:
        heapq.heappush(self._ready, (-priority, future.number, future))  # atomic, as is the pop
        self._tickets.put(None)
        if self._unstarted.acquire(blocking=False):
            for number in range(self._size):
                name = f"{self._name} {number}" if self._size > 1 else self._name
                threading.Thread(target=self._work, name=name, daemon=True).start()

    def _work(self) -> None:
        while True:
            self._tickets.get()
            self._serve(heapq.heappop(self._ready)[2])


class Workers(Lane):
    def __init__(self, name: str, size: int, backend: Backend | None = None) -> None:
        self._pool = Pool(name, size, self._run)
        self.stream = backend and backend.stream()  # a lane of transfers has none

    def start(self, future: Future, inline: bool) -> None:
        if inline:
            self._run(future)
            return
        # Work that several others wait for is likely to be on the critical path.
        fans_out = self.stream is not None and len(future.successors) > 1
        self._pool.put(future, future.action.priority + fans_out / 2)

    def _run(self, future: Future) -> None:
        future.failure = future.failure or future.inherited_failure()
        if future.failure is None:
            if entry := future.entry:
                entry.track, entry.start = threading.current_thread().name, time.perf_counter()
            graph.running.future = future
            try:
                future.action.run(self.stream, None)
            except BaseException as error:
                future.fail(error)
            graph.running.future = None
            if entry:
                entry.end = time.perf_counter()
        graph.finish(future)


def _after_fork() -> None:
    for pool in _pools:
        pool.reset()


_pools: weakref.WeakSet[Pool] = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
