"""Jobs on several devices as one future, whose halos go by the commands that ranks use.

It is to a split what a `Segment` is to one device. Coherence is settled once, on entry, and learns
only who wrote each element last. Halos that are stale on entry join the first round's messages.
Anything larger is fetched first, as for any job.
"""

from __future__ import annotations

import array
import functools
import itertools
import math
import time
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from triga.backends.base import NO_BUFFER, MemoryView
from triga.backends.commands import FIRST_PARAMETER, Bound, Pointer, Until
from triga.backends.cpu.transfer import Slab
from triga.backends.cpu.watchdog import watchdog
from triga.backends.formulas import Guards
from triga.runtime.caches import keep
from triga.runtime.memory import boxes, coherence, nodes, residence
from triga.runtime.memory.boxes import Box
from triga.runtime.memory.fragments import Fragment
from triga.runtime.memory.nodes import Node
from triga.runtime.memory.storage import Operand, Storage, Window
from triga.runtime.scheduler import graph, timeline
from triga.runtime.scheduler.graph import Action, Future, Part, remember
from triga.runtime.scheduler.monitor import monitor
from triga.runtime.scope import Scope
from triga.runtime.segment import part_of
from triga.runtime.slabs.crew import Crew, Parcel, Score, Shift, crew_of, thread_of
from triga.runtime.slabs.timetable import Message, Waves, joined, timetable_for
from triga.runtime.submit import Job, Siblings, give_way, keep_pace

Windows: TypeAlias = Sequence[Window]  # of a timetable's rooms

# Bytes in a round. More is no halo, and goes faster by the threads that make large copies.
_LARGEST_ROUND = 16 << 20
_HALOS_IN_AN_ARRAY, _FEW = 8, 512  # a box is no halo if it is larger, and has more elements
_SLOT = FIRST_PARAMETER + 1  # of the first parameter after the number of turns
_KEPT = 16  # bindings and scores
# Ctrl-C is heeded between runs of the lists, so each has only so many turns and takes a moment.
_MOST_TURNS, _MOMENT = 64, 0.1


class Look(Action):
    """Reads, on the host or a `sim`, the one element that ends a loop if it is not zero."""

    is_set = False

    def __call__(self, views: list[MemoryView]) -> Action:
        (self._flag,) = views
        return self

    def run(self, stream: Any, gate: object) -> None:
        self.is_set = bool(self._flag.numpy())

    def part(self) -> Part:
        return Part([Bound(_until(self._flag.dtype), (self._flag.address,))])


@functools.cache
def _until(dtype: np.dtype[Any]) -> list[Until]:
    signs = np.array(complex(-0.0, -0.0) if dtype.kind == "c" else -0.0).astype(dtype)
    mask = bytes(0xFF ^ byte for byte in signs.tobytes())
    return [Until(Guards().parameter(FIRST_PARAMETER), mask)]


class Cast(NamedTuple):
    """One set of arrays and scalars for a relay, which asks for the jobs only if they are new."""

    storages: Sequence[Storage]
    scalars: Hashable
    waves: Callable[[], Waves]


def until(flag: Operand | None, waves: Waves) -> Waves:
    """The same, ending after the first turn that leaves this element other than zero."""
    threads = dict.fromkeys(thread_of(job.node) for wave in waves for job in wave)
    return [*waves, [Job("until", node, [flag], Look()) for node in threads]] if flag else waves


def is_possible(scope: Scope) -> bool:
    """A trace names each job, and the other policies act after each."""
    return not (timeline.logs or nodes.lost) and scope.policy == "write-back"


class _Binding(NamedTuple):
    """The jobs' commands. Addresses and scalars are parameters, so new ones need no new lists."""

    parts: list[Part]
    parameters: bytes
    scores: dict[tuple[Message, ...], Score]  # by the messages that open them
    code: list[object]  # which it keeps alive


class Relay:
    """It serves any cast whose jobs touch the same boxes, and keeps no array alive."""

    def __init__(self, cast: Cast) -> None:
        waves = cast.waves()
        self._name, self._table = waves[0][0].name, timetable_for(waves, cast.storages)
        self._nodes = [job.node for wave in waves for job in wave]
        self._itemsizes = [cast.storages[room.array].dtype.itemsize for room in self._table.rooms]
        by_node = itertools.groupby(self._table.rooms, lambda room: room.node)
        self._rooms = {node: list(rooms) for node, rooms in by_node}
        rounds = self._table.carried, *(each.messages for each in self._table.rounds)
        is_light = all(self._bytes_of(messages) <= _LARGEST_ROUND for messages in rounds)
        # Jobs that talk to other ranks take their turns one by one, as `conversation` explains.
        is_private = not any(job.talks for wave in waves for job in wave)
        self._crew = crew_of(frozenset(self._nodes)) if is_light and is_private else None
        self._bindings: dict[object, _Binding] = {}
        self._scores: dict[object, dict[tuple[Message, ...], Score]] = {}
        self._sent: dict[Message, int] = {}  # halos, with the number of the future that made each

    def submit(
        self, cast: Cast, scope: Scope, times: int, siblings: Siblings | None = None
    ) -> Run | None:
        """None if the jobs must be submitted one by one. Nothing has then been done."""
        crew, storages = self._crew, cast.storages
        if not (crew and is_possible(scope)):
            return None
        if not siblings:
            keep_pace()
        with monitor:
            if any([storage.is_restricted or storage.home for storage in storages]):  # noqa: C419
                return None
            try:
                windows = self._find_windows(storages, scope.cap)
                key = cast.scalars, *map(weakref.ref, windows)
                binding = self._bindings.get(key) or self._bind(cast, windows, key)
                inputs, opening = self._gather(storages, windows)
                openings = [opening, self._table.carried][: 1 + (times > 1)]
                scores = [self._score(crew, binding, windows, each) for each in openings]
            except MemoryError:  # one at a time, the jobs may still fit
                return None
            run = Run(crew, scores, binding.parameters, times, kept=(windows, binding))
            if siblings:
                inputs.update(siblings.after)
                run.future.sibling_failures = siblings.failures
            hazards = self._record(storages, windows, run.future)
            graph.add(run.future, inputs, hazards, crew.is_inline)
        if not run.future.issued:
            give_way()
        return run

    def _bytes_of(self, messages: Iterable[Message]) -> int:
        return sum(boxes.volume(each.box) * self._itemsizes[each.target] for each in messages)

    def _find_windows(self, storages: Sequence[Storage], cap: int | None) -> Windows:
        windows: list[Window] = []
        for node, rooms in self._rooms.items():
            wishes = [(storages[room.array], room.box) for room in rooms]
            windows += residence.find_slabs(self._name, node, wishes, cap)
        return windows

    def _bind(self, cast: Cast, windows: Windows, key: object) -> _Binding:
        views = [window.view for window in windows]
        words = [word for view in views for word in (view.buffer.memory, view.buffer.address)]
        fixed: list[object] = [(view.offset, view.strides) for view in views]  # in the lists
        parts, code = [], []
        for job, rooms in zip(itertools.chain(*cast.waves()), self._table.places, strict=True):
            pairs = zip(job.operands, rooms, strict=True)
            own = [operand.view_in(None if n is None else windows[n]) for operand, n in pairs]
            action = job.bind(own)
            code.append(getattr(action, "executable", None))
            match part := part_of(action, job.node.backend):
                case Part(commands=[Bound(body, tuple(given))]):
                    part = part._replace(commands=[Bound(body, _SLOT + len(words))])
                    words += given
                    fixed.append(id(body))
                case _:
                    fixed += [view.buffer for view in own]
            parts.append(part)
        scores = keep(self._scores, tuple(fixed), self._scores.get(tuple(fixed), {}), _KEPT)
        binding = _Binding(parts, array.array("q", words).tobytes(), scores, code)
        return keep(self._bindings, key, binding, _KEPT)

    def _gather(
        self, storages: Sequence[Storage], windows: Windows
    ) -> tuple[set[Future], Sequence[Message]]:
        """The futures that make the inputs, and the messages that bring the stale halos."""
        makers: set[Future] = set()
        halos: dict[Message, Future] = {}
        for room, box in self._table.inputs:
            storage, window = storages[self._table.rooms[room].array], windows[room]
            for fragment in storage.fragments.cover(box):
                if (maker := fragment.copies.get(window)) and not maker.failure:
                    makers.add(maker)
                elif halo := self._as_halo(fragment, room, windows):
                    halos[halo[0]] = halo[1]
                else:
                    coherence.fetch(storage, window, fragment.box, makers)
        if self._bytes_of(halos) <= _LARGEST_ROUND:
            return makers.union(halos.values()), list(halos)
        for _, room, box in halos:
            coherence.fetch(storages[self._table.rooms[room].array], windows[room], box, makers)
        return makers, []

    def _as_halo(
        self, fragment: Fragment, room: int, windows: Windows
    ) -> tuple[Message, Future] | None:
        """Coherence hears nothing of a message, or a failure of the jobs would spoil what they only
        read. So what is not fresh from another device's work had better be fetched for good."""
        window = windows[room]
        largest = max(_FEW, math.prod(window.view.shape) // _HALOS_IN_AN_ARRAY)
        if boxes.volume(fragment.box) > largest:
            return None
        for source, maker in fragment.copies.items():
            if source in windows and source.node is not window.node and not maker.failure:
                message = Message(windows.index(source), room, fragment.box)
                if maker is not graph.DONE and self._sent.get(message) != maker.number:
                    keep(self._sent, message, maker.number)
                    return message, maker
        return None

    def _score(
        self, crew: Crew, binding: _Binding, windows: Windows, opening: Sequence[Message]
    ) -> Score:
        if score := binding.scores.get(key := tuple(opening)):
            return score

        def end(room: int, box: Box) -> tuple[Node, Slab]:
            view = windows[room].part(box)._replace(buffer=NO_BUFFER)
            return windows[room].node, Slab(Pointer.in_slot(_SLOT + 2 * room), view)

        first, *others = self._table.rounds
        shifts = [
            Shift(
                [Parcel(*end(source, box), *end(target, box)) for source, target, box in messages],
                [(self._nodes[number], binding.parts[number]) for number in jobs],
            )
            for messages, jobs in [(joined(opening), first.jobs), *others]
        ]
        score = crew.assemble(shifts, 1 + len(binding.parameters) // 8)
        return keep(binding.scores, key, score, _KEPT)

    def _record(self, storages: Sequence[Storage], windows: Windows, future: Future) -> set[Future]:
        """Tell coherence what the future does. Returns the others that it must follow."""
        hazards: set[Future] = set()
        for window in windows:
            if window.fence:
                window.fence = [earlier for earlier in window.fence if not earlier.done]
                hazards.update(window.fence)
            if not window.node.is_host:
                remember(window.users, future)
        rooms = self._table.rooms
        for n, box in self._table.inputs:
            coherence.record_read(storages[rooms[n].array], box, future)
        for n, box in self._table.outputs:
            coherence.record_write(storages[rooms[n].array], windows[n], box, future, hazards)
        hazards.discard(future)
        return hazards


class Run(Action):
    """Some turns of a relay. The first has a score of its own."""

    cancellable = True

    def __init__(
        self, crew: Crew, scores: Sequence[Score], parameters: bytes, times: int, kept: object
    ) -> None:
        self._crew, self._scores, self._parameters, self._times = crew, scores, parameters, times
        self._kept = kept  # the memory and the code
        self.can_fail = bool(scores[0].fallible)
        self.future = Future(self, crew.lead.lane)

    def run(self, stream: Any, gate: object) -> None:
        outer, graph.running.future = graph.running.future, self.future
        self._crew.begin(stream)
        try:
            self._take_turns()
        finally:
            graph.running.future = outer
            self._crew.end(stream)

    def _take_turns(self) -> None:
        score, left, turns = self._scores[0], self._times, 1
        while left:
            start, turns = time.perf_counter(), min(turns, left)
            if self._crew.run(score, array.array("q", [turns]).tobytes() + self._parameters):
                break
            score, left = self._scores[-1], left - turns
            if watchdog.is_held and monitor.is_stopping():
                break  # the caller will raise, after a whole number of turns
            is_quick = time.perf_counter() - start < _MOMENT
            turns = min(2 * turns if is_quick else turns // 2 or 1, _MOST_TURNS)
