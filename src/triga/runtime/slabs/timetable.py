"""Works out once which elements must go from device to device, and when, for some waves of jobs.

The jobs are put in *rounds*. A round starts with its messages, and then each device runs its jobs
without hearing from the others. So a job begins a new round if it needs what another device has
written in this one.

Arrays are known only by their numbers. So a timetable serves any jobs that touch the same boxes,
and keeps no array alive.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from triga.runtime.memory import boxes
from triga.runtime.memory.boxes import Box
from triga.runtime.memory.fragments import Fragments
from triga.runtime.memory.nodes import Node
from triga.runtime.memory.storage import Operand, Storage
from triga.runtime.submit import Job

Key = TypeVar("Key")
Waves: TypeAlias = Sequence[Sequence[Job]]
Cell: TypeAlias = tuple[int, Box]  # a box of an array that no job's boxes cut


class Room(NamedTuple):
    """A box of an array that needs a window on a device. Those of one device do not overlap."""

    array: int
    node: Node
    box: Box


class Message(NamedTuple):
    source: int  # the numbers of two rooms
    target: int
    box: Box


class Round(NamedTuple):
    messages: list[Message]
    jobs: list[int]


class Timetable(NamedTuple):
    """`inputs` are read before any job has written them, and `outputs` were written last.

    The first round's messages are left open. They are `carried` if the same jobs have just run.
    """

    rooms: list[Room]  # device by device
    places: list[list[int | None]]  # the room of each operand of each job
    rounds: list[Round]
    inputs: list[tuple[int, Box]]
    outputs: list[tuple[int, Box]]
    carried: list[Message]


def timetable_for(waves: Waves, storages: Sequence[Storage]) -> Timetable:
    return _Planner([job for wave in waves for job in wave], storages).plan(waves)


class _Writing(NamedTuple):
    room: int
    round: int
    holders: set[int]  # the rooms that have what was written


class _Planner:
    def __init__(self, jobs: Sequence[Job], storages: Sequence[Storage]) -> None:
        self._numbers = {storage: number for number, storage in enumerate(storages)}
        self._cells = [Fragments(storage.box) for storage in storages]
        needs: dict[Node, dict[int, list[Box]]] = defaultdict(lambda: defaultdict(list))
        for job in jobs:
            for operand in job.operands:
                if operand.needs:
                    number = self._numbers[operand.storage]
                    boxes.absorb(needs[job.node][number], operand.needs)
                    self._cells[number].cover_all(operand.reads, operand.writes)
        self._rooms = [
            Room(number, node, box)
            for node, arrays in needs.items()
            for number, own in arrays.items()
            for box in own
        ]
        self._places = {id(job): [self._room_of(job, o) for o in job.operands] for job in jobs}
        self._rounds = [Round([], [])]
        self._written: dict[Cell, _Writing] = {}
        self._read: dict[tuple[int, Cell], None] = {}  # before they were written

    def plan(self, waves: Waves) -> Timetable:
        places: list[list[int | None]] = []
        for wave in waves:
            # All of a wave waits if any of it must, or its pieces would run one after another.
            self._start_round_for(wave)
            for job in wave:
                self._start_round_for([job])
                self._add(job, len(places))
                places.append(self._places[id(job)])
        carried = (
            Message(writing.room, room, cell[1])
            for room, cell in self._read
            if (writing := self._written.get(cell)) and room not in writing.holders
        )
        return Timetable(
            self._rooms,
            places,
            [each._replace(messages=joined(each.messages)) for each in self._rounds],
            _join((room, box) for room, (_, box) in self._read),
            _join((writing.room, box) for (_, box), writing in self._written.items()),
            joined(carried),
        )

    def _room_of(self, job: Job, operand: Operand) -> int | None:
        if not (needs := operand.needs):
            return None
        seat = self._numbers[operand.storage], job.node
        rooms = enumerate(self._rooms)
        return next(n for n, room in rooms if room[:2] == seat and boxes.contains(room.box, needs))

    def _touched(self, job: Job, writes: bool) -> Iterator[tuple[int, Cell]]:
        for operand, room in zip(job.operands, self._places[id(job)], strict=True):
            for box in operand.writes if writes else operand.reads:
                assert room is not None
                array = self._rooms[room].array
                yield from ((room, (array, cell.box)) for cell in self._cells[array].cover(box))

    def _start_round_for(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            for room, cell in self._touched(job, writes=False):
                writing = self._written.get(cell)
                if writing and writing.round == len(self._rounds) and writing.room != room:
                    self._rounds.append(Round([], []))
                    return

    def _add(self, job: Job, number: int) -> None:
        self._rounds[-1].jobs.append(number)
        for room, cell in self._touched(job, writes=False):
            if (writing := self._written.get(cell)) is None:
                self._read[room, cell] = None
            elif room not in writing.holders:
                self._rounds[-1].messages.append(Message(writing.room, room, cell[1]))
                writing.holders.add(room)
        for room, cell in self._touched(job, writes=True):
            self._written[cell] = _Writing(room, len(self._rounds), {room})


def joined(messages: Iterable[Message]) -> list[Message]:
    """The same elements in fewer messages."""
    return [Message(*ends, box) for ends, box in _join((m[:2], m.box) for m in messages)]


def _join(pairs: Iterable[tuple[Key, Box]]) -> list[tuple[Key, Box]]:
    groups = defaultdict(list)
    for key, box in pairs:
        groups[key].append(box)
    return [(key, box) for key, own in groups.items() for box in boxes.join(own)]
