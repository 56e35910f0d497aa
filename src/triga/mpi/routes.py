"""The exchanges and reductions that Python calls, as command lists.

Like a launch, such a list runs at once if the device has leased its arrays. It then waits for the
other ranks only for a moment. Otherwise it is two jobs: one that sends, and is urgent, and one that
receives, and is not, so that even a rank with one thread computes its interior in between. That one
waits on the host, and the runtime takes its slabs to whichever devices want them.
"""

from __future__ import annotations

import functools
import itertools
import struct
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from triga.backends.base import NO_BUFFER, MemoryView, Stream
from triga.backends.commands import FIRST_PARAMETER, Command, CommandList, Pointer
from triga.backends.cpu.executor import Run, assemble
from triga.backends.cpu.transfer import Form, Slab, Transfer, moves_between
from triga.language import messages
from triga.language.messages import Route, Side
from triga.mpi.channel import Channel
from triga.ranks import births
from triga.runtime import conversation
from triga.runtime.array import Array
from triga.runtime.caches import keep
from triga.runtime.memory import admission, nodes, views
from triga.runtime.memory.boxes import Box
from triga.runtime.memory.lease import note_done
from triga.runtime.memory.nodes import Node
from triga.runtime.memory.section import section_of
from triga.runtime.memory.storage import Mode
from triga.runtime.scheduler import graph, interrupts, timeline
from triga.runtime.scheduler.graph import Action, Failed, Part
from triga.runtime.scheduler.monitor import monitor
from triga.runtime.scope import Scope, current
from triga.runtime.submit import Job
from triga.runtime.task import check_argument, run_job

# In nanoseconds, about what it would cost to hand over to a job. A GPU's halos must then be copied.
_PATIENCE, _PATIENCE_ON_A_GPU = 300_000, 2_000_000
_CATCH_UP_SECONDS = 0.02
_TRIPS_KEPT = 32
_word = struct.Struct("q").pack

interrupts.listen()  # a long wait asks about Ctrl-C, perhaps before any kernel is loaded


class RankRoute(Route):
    """Before its messages it `copies` slabs within each array, into the first of each pair.

    With an `op` it is a reduction, whose one side stands for all ranks.
    """

    has_left_jobs = False  # whether the last trip on any route did

    def __init__(
        self,
        channel: Channel | None,
        sides: Sequence[Side],
        copies: Sequence[tuple[messages.Slab, messages.Slab]] = (),
        purpose: str = "copy",
        op: np.ufunc | None = None,
    ) -> None:
        self.sides, self.copies = tuple(sides), tuple(copies)
        self.channel, self._purpose, self._op = channel, purpose, op
        self._trips: dict[object, _Trip] = {}

    def connect(self, forms: Sequence[Form]) -> Transfer:
        from triga.mpi.exchanges import Exchange
        from triga.mpi.reductions import Reduction

        assert self.channel is not None
        if self._op:
            return Reduction(self.channel, forms[0], self._op)
        count = len(forms) // len(self.sides)
        own = [forms[start : start + count] for start in range(0, len(forms), count)]
        return Exchange(self.channel, [side[:2] for side in self.sides], own, self._purpose)

    def give_up(self) -> None:
        assert self.channel is not None
        self.channel.give_up()

    def carry(self, arrays: Sequence[Any]) -> None:
        if self.sides:
            self._in_jobs(current(), arrays, births.identify(arrays))

    def travel(self, arrays: Sequence[Any], identity: int) -> None:
        """The copies, and then the messages."""
        scope = current()
        if scope.may_lease and self._under_leases(scope, arrays, identity):
            return
        for (halo, owner), a in itertools.product(self.copies, arrays):
            a[halo] = a[owner]
        if self.sides:
            self._in_jobs(scope, arrays, identity)

    def _trip(self, forms: tuple[tuple[Any, tuple[int, ...]], ...]) -> _Trip:
        return self._trips.get(forms) or keep(self._trips, forms, _Trip(self, forms), _TRIPS_KEPT)

    def _under_leases(self, scope: Scope, arrays: Sequence[Any], identity: int) -> bool:
        node, sections, forms = scope.first, [], []
        for a in arrays:
            if type(a) is not Array:
                return False
            sections.append(section := section_of(a))
            forms.append((section.dtype, section.shape))
        if not admission.may_lease(node, scope.cap):
            return False
        if RankRoute.has_left_jobs:
            _catch_up()
        trip, lane = self._trip(tuple(forms)), node.lane
        with monitor.lock, lane.lock:
            uses = admission.admit_all(node, sections, trip.reaches)
            if uses is None or not conversation.is_free(node):
                return False
            placements, strides = [], []
            for use in uses:
                if use.lease.gates or use.lease.is_shared:
                    return False
                placements.append(use.placement)
                strides.append(use.memory.strides)
            run = trip.lists.get((node, *strides)) or trip.link(node, strides)
            lane.marker()
            try:
                run(lane.stream.queue, placements, _word(identity))
            except Exception as error:  # for whatever needs the halos to raise
                self._receive(scope, nodes.host(), arrays, Failed(error))
                return True
            finally:
                note_done(uses, node)
        if trip.transfer and trip.transfer.is_under_way:
            self._receive(scope, nodes.host(), arrays, trip.transfer.receive)
        return True

    def _in_jobs(self, scope: Scope, arrays: Sequence[Any], identity: int) -> None:
        taken = [check_argument("a Grid", "a local array", a, "rw") for a in arrays]
        transfer = self._trip(tuple((np.dtype(a.dtype.type), a.shape) for a in taken)).transfer
        assert transfer is not None
        sender = receiver = nodes.host()
        if all(type(a) is Array for a in arrays) and not (scope.splits or scope.debug):
            if scope.recording is not None:  # where the two join the launches in one list
                sender = receiver = scope.first
            elif scope.may_lease and not timeline.logs:  # which brings the edges back there
                sender = scope.first
        send = functools.partial(transfer.send, identity=identity, heeds_status=True)
        sent = [a[side.sent] for side in self.sides for a in arrays]
        _submit(scope, sender, sent, "r", send)
        self._receive(scope, receiver, arrays, transfer.receive)

    def _receive(self, scope: Scope, node: Node, arrays: Sequence[Any], command: _Maker) -> None:
        _submit(
            scope, node, [a[side.received] for side in self.sides for a in arrays], "w", command
        )


class _Trip:
    """A route, for arrays of certain dtypes and shapes."""

    def __init__(self, route: RankRoute, forms: Sequence[tuple[Any, tuple[int, ...]]]) -> None:
        self._route, self._forms = route, forms
        self.lists: dict[object, Run] = {}
        reads = [*(owner for _, owner in route.copies), *(side.sent for side in route.sides)]
        writes = [*(halo for halo, _ in route.copies), *(side.received for side in route.sides)]
        self.reaches = [admission.Reach(_boxes(s, reads), _boxes(s, writes)) for _, s in forms]
        sent = [(side.sent, *form) for side in route.sides for form in forms]
        shapes = [Form(dtype, np.broadcast_to(0, shape)[slab].shape) for slab, dtype, shape in sent]
        self.transfer = route.connect(shapes) if shapes else None

    def link(self, node: Node, strides: Sequence[tuple[int, ...]]) -> Run:
        """Its parameters are the arrays, and then their identity."""
        slot, arrays = FIRST_PARAMETER, []
        for (dtype, shape), steps in zip(self._forms, strides, strict=True):
            arrays.append(
                Slab(Pointer.in_slot(slot), MemoryView(NO_BUFFER, 0, shape, steps, dtype))
            )
            slot += 4 + 2 * len(shape)

        def slabs(*indices: messages.Slab) -> list[Slab]:
            return [Slab(at, views.select(view, i)) for i in indices for at, view in arrays]

        commands: list[Command] = []
        for halo, owner in self._route.copies:
            for ends in zip(slabs(halo), slabs(owner), strict=True):
                commands += moves_between(*ends)
        if self.transfer:
            _, _, sent, received = zip(*self._route.sides, strict=True)
            send = self.transfer.send(slabs(*sent), Pointer.in_slot(slot)[0], False)
            receive = self.transfer.receive(slabs(*received))
            patience = _PATIENCE if node.is_host else _PATIENCE_ON_A_GPU
            commands += send, receive._replace(patience=patience)
        dimensions = [len(shape) for _, shape in self._forms]
        node.lane.stream.reserve(0)
        run = assemble(CommandList(commands, dimensions=dimensions, scalar_count=1), node.backend)
        return keep(self.lists, (node, *strides), run)


def _boxes(shape: tuple[int, ...], slabs: Sequence[messages.Slab]) -> tuple[Box, ...]:
    padded = ([*[slice(None)] * (len(shape) + 1 - len(slab)), *slab[1:]] for slab in slabs)
    return tuple(tuple(s.indices(n)[:2] for s, n in zip(p, shape, strict=True)) for p in padded)


def _catch_up() -> None:
    """Whatever follows a job becomes one too. So wait a little for those, to be rid of them."""
    RankRoute.has_left_jobs, deadline = False, time.monotonic() + _CATCH_UP_SECONDS
    while not all(future.issued for future in graph.snapshot()) and time.monotonic() < deadline:
        time.sleep(20e-6)


_Maker = Callable[[Sequence[Slab]], Command] | Failed


def _submit(scope: Scope, node: Node, slabs: list[Any], mode: Mode, command: _Maker) -> None:
    def bind(places: list[MemoryView]) -> Action:
        if isinstance(command, Failed):
            return command
        own = [Slab(view.pointer, view._replace(offset=0)) for view in places]
        return _Leg(command(own), places, priority=1 if mode == "r" else -1)

    RankRoute.has_left_jobs, labels = True, ["a local array"] * len(slabs)
    given = [check_argument("a Grid", labels[0], slab, mode) for slab in slabs]
    is_task = node.is_host and (scope.recording is None or scope.splits or scope.debug)
    name = "send" if mode == "r" else "receive"
    job = functools.partial(Job, name, node, bind=bind, is_task=is_task, talks=True)
    run_job(job, given, [mode] * len(slabs), labels, node, scope)


class _Leg(Action):
    cancellable = True

    def __init__(self, command: Command, places: list[MemoryView], priority: int) -> None:
        self._command, self._places, self.priority = command, places, priority

    def run(self, stream: Stream, gate: object) -> None:
        stream.reserve(0)
        assemble(CommandList([self._command]), stream.backend)(stream.queue, [], b"")

    def part(self) -> Part:
        return Part([self._command])
