"""Several recorded jobs on one device, as one job with one command list."""

from __future__ import annotations

import functools
import struct
import time
from collections.abc import Sequence
from typing import Any

from triga.backends import support
from triga.backends.base import Backend, MemoryView, QueuedBackend, QueuedStream
from triga.backends.commands import FIRST_PARAMETER, CommandList, Repeat
from triga.backends.cpu.queue import STATUS_BYTES, failed_tag
from triga.backends.cpu.watchdog import watchdog
from triga.backends.formulas import Guards
from triga.runtime.memory import boxes
from triga.runtime.memory.boxes import Box
from triga.runtime.memory.coherence import Copy, Fill
from triga.runtime.memory.storage import Operand, Storage
from triga.runtime.scheduler.graph import Action, Gate, Part
from triga.runtime.scheduler.monitor import monitor
from triga.runtime.submit import Job

# Ctrl-C is heeded between runs of the list, so each has only so many turns and takes a moment.
_MOST_TURNS, _MOMENT = 64, 0.01
_word = struct.Struct("q").pack


class Segment:
    """With `can_end`, the last job ends the turns by failing, and that is no error."""

    def __init__(self, jobs: Sequence[Job], can_end: bool = False) -> None:
        jobs = [*_receiving_late(jobs[:-1]), jobs[-1]] if can_end else _receiving_late(jobs)
        self.jobs, self._can_end = jobs, can_end
        self._views: list[MemoryView] | None = None
        self._turn: _Turn | None = None
        self._part: tuple[list[MemoryView], list[Action], Part] | None = None
        # The last list of a kernel's that it was put into, after all that this was made from.
        self.joined: tuple[tuple[object, ...], Any] | None = None
        self.talks = any(job.talks for job in jobs)
        self._places: dict[Operand, int] = {}
        self.operands: list[Operand] = []
        written: dict[Storage, set[Box]] = {}
        for job in jobs:
            for operand in job.operands:
                if operand not in self._places:
                    self._places[operand] = len(self.operands)
                    earlier = written.get(operand.storage, set())
                    self.operands.append(_unless_written(operand, earlier))
            for operand in job.operands:
                written.setdefault(operand.storage, set()).update(operand.writes)

    def job(self, times: int, waits: bool) -> Job:
        node = self.jobs[0].node

        def bind(views: list[MemoryView]) -> Action:
            if self._turn is None or views != self._views:  # an array has moved
                self._turn = _Turn(self._bind(views), node.backend, self._can_end)
                self._views = views
            return _Turns(self._turn, times)

        return Job("replay", node, self.operands, bind, waits=waits, talks=self.talks)

    def part(self, views: list[MemoryView]) -> Part:
        """One turn, for a kernel's list. It is the same one until an array moves."""
        if self._part is None or views != self._part[0]:
            actions, backend = self._bind(views), self.jobs[0].node.backend
            self._part = views, actions, _in_turn([part_of(action, backend) for action in actions])
        return self._part[2]

    def _bind(self, views: list[MemoryView]) -> list[Action]:
        return [job.bind([views[self._places[o]] for o in job.operands]) for job in self.jobs]


def _receiving_late(jobs: Sequence[Job]) -> list[Job]:
    """Work that needs no halo goes before the wait for it, as it would outside a recording."""
    ordered: list[Job] = []
    for job in jobs:
        receives = bool(ordered) and ordered[-1].talks and not job.talks
        passes = receives and not any(
            one.reads or (one.storage is other.storage and one.conflicts_with(other))
            for one in ordered[-1].operands
            for other in job.operands
        )
        ordered.insert(len(ordered) - passes, job)
    return ordered


def _unless_written(operand: Operand, written: set[Box]) -> Operand:
    """What an earlier job of the segment has overwritten is no input to the segment."""
    reads = [box for box in operand.reads if not any(boxes.contains(w, box) for w in written)]
    return operand.with_boxes(tuple(reads), operand.writes)


class _Turn:
    """A segment's commands, bound to where its arrays are now."""

    def __init__(self, actions: Sequence[Action], backend: Backend, can_end: bool) -> None:
        from triga.backends.cpu.executor import assemble

        self._actions = actions  # which keep the code and the memory alive
        parts = [part_of(action, backend) if can_end else action.part() for action in actions]
        self.ending = parts[-1].fallible if can_end else {}
        commands, self.frame_bytes, self.fallible, heeds_gate = _in_turn(parts)
        self.first_turns = 1  # of a replay's first run, by what earlier ones have shown
        self.heeds_gate = backend.queued and not can_end and heeds_gate
        loop = Repeat(commands, Guards().parameter(FIRST_PARAMETER))
        whole = CommandList(
            [loop], self.frame_bytes, 0, bool(self.fallible), scalar_count=1, is_replayed=True
        )
        # A graph holds its status block's address, so runs with a gate get a list of their own.
        self.assembled = functools.cache(lambda has_gate: assemble(whole, backend))


def _in_turn(parts: Sequence[Part]) -> Part:
    return Part(
        [command for part in parts for command in part.commands],
        max(part.frame_bytes for part in parts),
        {tag: program for part in parts for tag, program in part.fallible.items()},
        all(part.heeds_gate for part in parts),
    )


def part_of(action: Action, backend: Backend) -> Part:
    """A GPU is given turns that may lie beyond the end, so nothing in them may run regardless."""
    if isinstance(action, Copy | Fill) and isinstance(backend, QueuedBackend):
        source = action.source if isinstance(action, Copy) else action.element
        return Part(list(support.commands(backend, action.target, source)))
    return action.part()


class _Turns(Action):
    cancellable = True

    def __init__(self, turn: _Turn, times: int) -> None:
        self._turn, self._times = turn, times
        self.heeds_gate = turn.heeds_gate
        self.fallible = {} if turn.ending else turn.fallible  # else it waits, and raises at once

    def run(self, stream: Any, gate: Gate | None) -> None:
        stream.reserve(self._turn.frame_bytes)
        if gate is None or self._turn.ending:
            self._repeat(stream, ())
            return
        (chain, serial), spare = gate, _spare_block(stream)
        block = struct.pack("2q", *spare.pointer)
        stream.clear(spare.buffer)
        stream.inherit_failure(block, chain.block, serial, 0)
        try:
            self._repeat(stream, (block, 0))
        finally:
            if self.fallible:  # otherwise the chain is another future's
                stream.inherit_failure(chain.block, block, 0, serial)

    def _repeat(self, stream: Any, status: tuple[Any, ...]) -> None:
        run, left, turns = self._turn.assembled(bool(status)), self._times, self._turn.first_turns
        self._turn.first_turns = 1
        while left:
            start, turns = time.perf_counter(), min(turns, left)
            if answer := run(stream.queue, [], _word(turns), *status):
                if (tag := failed_tag(answer)) in self._turn.ending:
                    return
                raise self._turn.fallible[tag].error(answer)
            left -= turns
            if watchdog.is_held and monitor.is_stopping():
                break  # `replay` will raise, after a whole number of turns
            is_quick = time.perf_counter() - start < _MOMENT
            turns = min(2 * turns if is_quick else turns // 2 or 1, _MOST_TURNS)
            # Turns past an end are not free, so no more than this replay has really taken.
            self._turn.first_turns = min(turns, self._times - left, _MOST_TURNS // 4)


@functools.cache
def _spare_block(stream: QueuedStream) -> MemoryView:
    return stream.backend.allocate(STATUS_BYTES).as_bytes()
