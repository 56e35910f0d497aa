"""Several devices that run the rounds of a timetable together, with no Python between them.

One command list, on one thread, drives the host and all the GPUs. In each round it hands the GPUs
their work first, and then does the host's. So no thread has to be woken for a halo, and none spins
beside the host's own. A `sim` works only while a thread runs it, so each has a list of its own.

A crew's work is one future on the lane of its `lead`. That keeps its runs apart, so all of them can
use the same links and streams.
"""

from __future__ import annotations

import ctypes
import functools
import itertools
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from triga.backends.base import QueuedStream, Stream
from triga.backends.commands import FIRST_PARAMETER, Command, CommandList, On, Repeat
from triga.backends.cpu import link
from triga.backends.cpu.executor import Run, assemble
from triga.backends.cpu.queue import LOOP_ENDED, failed_tag
from triga.backends.cpu.transfer import Slab, packed_bytes
from triga.backends.formulas import Guards
from triga.runtime.memory import nodes
from triga.runtime.memory.nodes import Node
from triga.runtime.scheduler import graph
from triga.runtime.scheduler.graph import Action, Future, Part
from triga.runtime.scheduler.lanes import Pool

_SMALLEST_LINK = 1 << 10  # bytes


class Parcel(NamedTuple):
    """The same elements where they are, and where they must go."""

    source: Node
    sent: Slab
    target: Node
    received: Slab


class Shift(NamedTuple):
    """A round, as commands."""

    parcels: Sequence[Parcel]
    parts: Sequence[tuple[Node, Part]]


class Score(NamedTuple):
    """The list of each of a crew's threads. Their first parameter is the number of turns."""

    lists: Sequence[Run]
    frame_bytes: int
    fallible: Mapping[int, Any]
    verdicts: Sequence[
        Callable[[], Any]
    ]  # each waits for a GPU that can fail, and gives its status


def thread_of(node: Node) -> Node:
    """The device whose list drives this one."""
    return nodes.host() if node.backend.queued else node


@functools.cache
def crew_of(members: frozenset[Node]) -> Crew | None:
    """An OpenCL device has just its lane's stream, so a crew can have only one: its lead."""
    is_crew = len(members) > 1 and sum(node.backend.has_one_queue for node in members) < 2
    return Crew(members) if is_crew else None


class Crew:
    def __init__(self, members: frozenset[Node]) -> None:
        def rank(node: Node) -> tuple[bool, bool, bool, str]:
            return not node.backend.has_one_queue, not node.backend.queued, node.is_host, node.name

        self.lead, *others = self._members = sorted(members, key=rank)
        # It runs on the caller's thread only if that has nothing to do but queue work.
        self.is_inline = all(node.backend.queued for node in members)
        self.threads = list(dict.fromkeys(map(thread_of, self._members)))
        # The other GPUs get streams of their own, so that no lane's lock is needed but the lead's.
        guests: dict[Node, Any] = {n: n.backend.stream() for n in others if n.backend.queued}
        self._guests: list[QueuedStream] = list(guests.values())
        self._streams: dict[Node, Stream] = {n: n.lane.stream for n in members} | guests
        with self.lead.lane.lock:
            self._queues = {node: stream.queue for node, stream in self._streams.items()}
        self._helpers = [Pool(f"{node.name} in a crew", 1, _help) for node in self.threads[1:]]
        self._links: dict[tuple[Node, Node, int], tuple[link.End, link.End]] = {}
        self._is_broken = ctypes.c_int64()

    def assemble(self, shifts: Sequence[Shift], parameters: int) -> Score:
        parts = [pair for shift in shifts for pair in shift.parts]
        fallible = {tag: each for _, part in parts for tag, each in part.fallible.items()}
        at_risk = {node for node, part in parts if part.fallible and node.backend.queued}
        frame_bytes = max(part.frame_bytes for _, part in parts)
        bodies: dict[Node, list[Command]] = {node: [] for node in self.threads}
        for shift in shifts:
            for node, commands in self._stints(shift, at_risk):
                if node.backend.queued:
                    commands = [On(self._streams[node], commands)]
                bodies[thread_of(node)] += commands
        lists = []
        for node, body in bodies.items():
            loop = Repeat(body, Guards().parameter(FIRST_PARAMETER))
            whole = CommandList([loop], frame_bytes, 0, bool(fallible), scalar_count=parameters)
            lists.append(assemble(whole, node.backend))
        verdict = assemble(CommandList([], can_fail=True), nodes.host().backend)
        verdicts = [functools.partial(verdict, self._queues[node], [], b"") for node in at_risk]
        return Score(lists, frame_bytes, fallible, verdicts)

    def _stints(self, shift: Shift, at_risk: set[Node]) -> Iterator[tuple[Node, list[Command]]]:
        """All devices send before any receives. A GPU that has failed sends nothing."""
        sends, rest = defaultdict[Node, list[Command]](list), defaultdict[Node, list[Command]](list)
        for pair in itertools.combinations(self._members, 2):
            parcels = [each for each in shift.parcels if {each.source, each.target} == set(pair)]
            if not parcels:
                continue
            sent = {node: [p.sent for p in parcels if p.source is node] for node in pair}
            nbytes = max(sum(packed_bytes(s.view) for s in own) for own in sent.values())
            for node, end in zip(pair, self._link(*pair, nbytes), strict=True):
                sends[node].append(end.send(sent[node], 0, heeds_status=node in at_risk))
                rest[node].append(end.receive([p.received for p in parcels if p.target is node]))
        for node, part in shift.parts:
            rest[node] += part.commands
        yield from ((node, sends[node]) for node in reversed(self._members) if node in sends)
        yield from ((node, rest[node]) for node in self._members if node in rest)

    def _link(self, one: Node, other: Node, nbytes: int) -> tuple[link.End, link.End]:
        """Its size is a power of two, so that there are only a few."""
        size = max(1 << (nbytes - 1).bit_length(), _SMALLEST_LINK)
        if (key := (one, other, size)) not in self._links:
            streams = self._streams[one], self._streams[other]
            self._links[key] = link.connect(*streams, size, self._is_broken)
        return self._links[key]

    def begin(self, stream: Any) -> None:
        """The other GPUs' work must follow all that the lead's stream has been made to wait for."""
        for guest in self._guests:
            if guest.backend.kind == self.lead.kind:
                guest.wait_for(stream.record())

    def end(self, stream: Any) -> None:
        """The lead's stream then stands for them all."""
        for guest in self._guests:
            if guest.backend.kind == self.lead.kind:
                stream.wait_for(guest.record())
            else:
                guest.wait()

    def run(self, score: Score, parameters: bytes) -> bool:
        """Run each thread's list. Returns whether a flag has ended the turns."""
        for stream in self._streams.values():
            stream.reserve(score.frame_bytes)
        turns = [
            _Turns(run, node.lane.stream.queue, parameters, score.fallible, self._is_broken)
            for run, node in zip(score.lists, self.threads, strict=True)
        ]
        for helper, each in zip(self._helpers, turns[1:], strict=True):
            helper.put(Future(each, self.lead.lane), 0)
        turns[0].take(score.verdicts)
        for each in turns[1:]:
            each.is_busy.acquire()
        if errors := [each.error for each in turns if each.error]:
            self._is_broken.value = False
            for end in itertools.chain(*self._links.values()):
                end.restart()
            raise min(errors, key=lambda error: isinstance(error, link.BrokenLinkError))
        return turns[0].has_ended


class _Turns(Action):
    """One thread's part in a run."""

    error: BaseException | None = None
    has_ended = False

    def __init__(
        self, run: Run, queue: int, parameters: bytes, programs: Any, is_broken: ctypes.c_int64
    ) -> None:
        self._run = functools.partial(run, queue, [], parameters)
        self._programs, self._is_broken = programs, is_broken
        self.future = graph.running.future  # by which Ctrl-C reaches the helpers
        self.is_busy = threading.Lock()
        self.is_busy.acquire()

    def take(self, verdicts: Sequence[Callable[[], Any]] = ()) -> None:
        try:
            try:
                answers = [self._run()]
            finally:  # which also leaves the GPUs' status blocks clean
                on_gpus = [verdict() for verdict in verdicts]
            for answer in filter(None, on_gpus + answers):
                if not answer.startswith(LOOP_ENDED):
                    raise self._programs[failed_tag(answer)].error(answer)
                self.has_ended = True
        except BaseException as error:
            self.error, self._is_broken.value = error, True
        self.is_busy.release()


def _help(errand: Future) -> None:
    assert isinstance(errand.action, _Turns)
    graph.running.future = errand.action.future
    errand.action.take()
    graph.running.future = None
