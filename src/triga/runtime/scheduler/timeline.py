"""What the runtime notes down while a trace is open."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from triga.backends.base import Event

if TYPE_CHECKING:
    from triga.runtime.memory.nodes import Node


@dataclass(eq=False)
class Entry:
    """One task, or one transfer if it has a `source`."""

    name: str
    node: Node
    source: Node | None = None
    nbytes: int = 0
    parents: set[Entry] = field(default_factory=set)  # the tasks whose results it read
    track: str | None = None  # the thread or stream; None if it never ran

    # Host threads note the time. Streams record events, which are read when the trace ends.
    start: float = 0.0
    end: float = 0.0
    started: Event | None = None
    ended: Event | None = None

    @property
    def seconds(self) -> float:
        """How long it ran, once it has ended."""
        if self.started and self.ended:
            return self.ended.since(self.started)
        return self.end - self.start


@dataclass(eq=False)
class Log:
    entries: list[Entry] = field(default_factory=list)
    peak_bytes: int = 0


logs: list[Log] = []


def note(entry: Entry) -> Entry:
    for log in logs:
        log.entries.append(entry)
    return entry


def note_use(nbytes: int) -> None:
    for log in logs:
        log.peak_bytes = max(log.peak_bytes, nbytes)
