"""`tg.trace`: what ran where and when, and what was moved."""

from __future__ import annotations

import contextlib
import os
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from triga.backends.base import Event
from triga.runtime.memory import nodes
from triga.runtime.memory.nodes import Node
from triga.runtime.memory.residence import format_bytes
from triga.runtime.scheduler import graph, timeline
from triga.runtime.scheduler.monitor import monitor
from triga.runtime.scheduler.streams import Streams
from triga.runtime.scope import chosen
from triga.runtime.submit import check_allowed, wait


class TracedTask(NamedTuple):
    """A kernel or a task that ran. Times are seconds from the start of the trace."""

    name: str
    device: str
    start: float
    end: float
    track: str  #: the thread or stream that ran it
    after: tuple[int, ...]  #: where, in `Trace.tasks`, those are whose results it read


class TracedTransfer(NamedTuple):
    """A copy from one memory to another; the host's is "cpu"."""

    source: str
    target: str
    nbytes: int
    start: float
    end: float
    track: str


class Trace:
    """What happened in a `with tg.trace()` block, known once it ends. Print it for a summary.

    Each of its `tasks` has `name`, `device`, `start`, `end` and `after`, which are the positions of
    the tasks whose results it read. Each of its `transfers` has `source`, `target`, `nbytes`,
    `start` and `end`. Times are in seconds from the start of the trace.
    """

    __module__ = "triga"

    def __init__(self) -> None:
        self.tasks: list[TracedTask] = []  #: the kernels and tasks, in program order
        self.transfers: list[TracedTransfer] = []  #: the copies between memories
        self.peak_bytes = 0  #: the most that arrays held on any one device
        self._seconds = 0.0

    @property
    def bytes_to_device(self) -> int:
        """The bytes that were copied to devices, from the host or from each other."""
        return sum(copy.nbytes for copy in self.transfers if copy.target != "cpu")

    @property
    def bytes_to_host(self) -> int:
        """The bytes that were copied to the host."""
        return sum(copy.nbytes for copy in self.transfers if copy.target == "cpu")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.json` file for Perfetto, a `.png` timeline, or a `.dot` graph of the tasks."""
        from triga.runtime.trace_files import WRITERS

        file = Path(path)
        if file.suffix.lower() not in WRITERS:
            raise ValueError(f"a trace is saved as .json, .png or .dot, not as {file.name!r}")
        WRITERS[file.suffix.lower()](self, file)

    def __str__(self) -> str:
        times = defaultdict(list)
        for task in self.tasks:
            times[task.name, task.device].append(task.end - task.start)
        rows = [("task", "device", "count", "total ms", "mean ms")] + [
            (*key, f"{len(each):,}", f"{sum(each) * 1e3:.3f}", f"{sum(each) / len(each) * 1e3:.3f}")
            for key, each in sorted(times.items(), key=lambda item: -sum(item[1]))
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map("{:{}{}}".format, row, "<<>>>", widths)) for row in rows]
        return "\n".join([
            f"{len(self.tasks):,} tasks and {len(self.transfers):,} transfers "
            f"in {self._seconds:.3f} s",
            f"to devices: {format_bytes(self.bytes_to_device)}",
            f"to the host: {format_bytes(self.bytes_to_host)}",
            f"most on one device: {format_bytes(self.peak_bytes)}",
            *(table if self.tasks else []),
        ])  # fmt: skip

    def _fill(self, log: timeline.Log, origin: float) -> None:
        self._seconds = time.perf_counter() - origin
        self.peak_bytes = log.peak_bytes
        clocks: dict[Node, tuple[Event, float]] = {}
        places: dict[timeline.Entry, int] = {}
        for entry in log.entries:
            node, start, end = entry.node, entry.start, entry.end
            if entry.started and entry.ended and isinstance(node.lane, Streams):
                # A device's clock is tied to the host's by one event whose time both know.
                if node not in clocks:
                    clocks[node] = node.lane.now(), time.perf_counter()
                now, host_time = clocks[node]
                end = host_time - now.since(entry.ended)
                start = end - entry.ended.since(entry.started)
            if entry.track is None or not end:
                continue
            when = start - origin, end - origin, entry.track
            if entry.source is not None:
                self.transfers.append(
                    TracedTransfer(entry.source.name, node.name, entry.nbytes, *when)
                )
            else:
                after = sorted(places[parent] for parent in entry.parents if parent in places)
                places[entry] = len(self.tasks)
                self.tasks.append(TracedTask(entry.name, node.name, *when, tuple(after)))


@contextlib.contextmanager
def trace() -> Iterator[Trace]:
    """Time the tasks and copies that a `with` block submits, and give them as a `tg.Trace`.

    Leaving the block calls `tg.wait`.
    """
    check_allowed("tg.trace()", chosen.get())
    result, log, origin = Trace(), timeline.Log(), time.perf_counter()
    try:
        with monitor:
            graph.seal()
            for node in nodes.opened.values():
                node.memory.collect()
            timeline.logs.append(log)
        yield result
        wait()
    except KeyboardInterrupt:
        log.entries.clear()  # they may take long to end
        raise
    finally:
        if log in timeline.logs:
            timeline.logs.remove(log)
        if log.entries:
            graph.wait(graph.snapshot())
        result._fill(log, origin)
