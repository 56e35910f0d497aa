"""Assembles a command list into the words that `executor.c` runs."""

from __future__ import annotations

import array
import ctypes
import functools
import struct
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, Literal, Protocol

from triga.backends.base import Backend, QueuedBackend
from triga.backends.commands import (
    FIRST_PARAMETER,
    Bound,
    Call,
    Command,
    CommandList,
    Gap,
    Launch,
    Move,
    On,
    Receive,
    Repeat,
    Routine,
    Send,
    Until,
)
from triga.backends.cpu import library
from triga.backends.formulas import LEAST, MOST, Atom, Formula, Number, value_of

_ADD, _MUL, _FLOORDIV, _MAX, _WITHIN, _APART = range(6)
_LAUNCH, _CALL, _REPEAT, _ROUTINE, _MOVE, _SEND, _RECEIVE, _ON, _UNTIL = range(9)
# A graph that serves one call holds several turns, and is made only if many launches will follow.
_LAUNCHES_IN_A_GRAPH, _LAUNCHES_FOR_A_GRAPH = 16, 256


class Run(Protocol):
    def __call__(
        self,
        queue: int,
        arrays: list[Any],
        scalars: bytes,
        status: bytes = ...,
        serial: int = ...,
        /,
    ) -> bytes | Literal[False] | None:
        """Run a list on a stream's queue. With a queue of 0, only test its guards.

        Each array is a NumPy array or a packed `Placement`. The result is False if the list does
        not serve these arguments, and nothing was done. If it has failed or has a report, the
        result is its status block and then the report, and otherwise it is None.

        A list that can fail or report is waited for. But a GPU can be given a `status` block of the
        caller's, as a packed `Pointer`, and a `serial` number for the launch. It then does nothing
        if a launch up to that number has failed there, and leaves its own failure to be read later.
        """


class _Method(ctypes.Structure):
    """Python's `PyMethodDef`. A built-in function is called ten times as fast as one of ctypes."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_FAST_CALL = 0x80
_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.POINTER(_Method), ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


@functools.cache
def _method(address: int) -> _Method:
    method = _Method(b"run", address, _FAST_CALL)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(method))  # its functions may outlive this module
    return method


class _Words(bytearray):
    """An assembled list, which keeps alive the functions that it calls."""

    commands: Sequence[Command]


def assemble(commands: CommandList, backend: Backend) -> Run:
    """The caller must keep the code that it launches."""
    graphs = backend if isinstance(backend, QueuedBackend) and backend.has_graphs else None
    assembler = Assembler(commands, graphs is not None, backend)
    words = _Words(array.array("q", assembler.words()))
    words.commands = commands.commands
    run: Run = _new_function(_method(library.current().run), words, None)
    if graphs and assembler.graphs:
        weakref.finalize(run, _free_graphs, graphs, words, assembler.graphs).atexit = False
    return run


def _free_graphs(backend: QueuedBackend, words: bytearray, places: Sequence[int]) -> None:
    for graph in filter(None, (struct.unpack_from("q", words, 8 * place)[0] for place in places)):
        backend.free_graph(graph)


class Assembler:
    def __init__(
        self, commands: CommandList, has_graphs: bool, backend: Backend | None = None
    ) -> None:
        self._list, self._has_graphs, self._backend = commands, has_graphs, backend
        self._starts = [FIRST_PARAMETER]
        for count in commands.dimensions:
            self._starts.append(self._starts[-1] + 4 + 2 * count)
        self._slots = [0] * (self._starts[-1] + commands.scalar_count)
        self._known: dict[object, int] = {}  # the slot of each constant, and of each step
        self._bound: Bound | None = None
        self._made: dict[object, list[int]] = {}
        self._steps: list[int] = []
        self._code: list[int] = []
        self._graph_fields: list[int] = []
        self.graphs: list[int] = []  # where the executor keeps each loop's graph

    def words(self) -> list[int]:
        commands = self._list
        for guard in commands.guards:
            slot = self._slot(guard.formula)  # working it out tests that it fits a word
            if guard[1:] != (LEAST, MOST):
                self._steps += _WITHIN, slot, self._slot(guard.low), self._slot(guard.high)
        for one, other in commands.apart:
            self._steps += _APART, 0, self._starts[one], self._starts[other]
        self._add(commands.commands)

        sizes = len(self._slots), len(self._steps) // 4, len(self._code), len(commands.dimensions)
        needs = commands.frame_bytes, commands.report_bytes, commands.can_fail, commands.is_replayed
        before = [*sizes, *needs, *commands.dimensions, *self._slots, *self._steps]
        end, room = len(before) + len(self._code), 1 + len(self._slots)
        for field in self._graph_fields:
            self.graphs.append(end + room * len(self.graphs))
            self._code[field] = self.graphs[-1]
        return [*before, *self._code, *[0] * (room * len(self.graphs))]

    def _slot(self, number: Number) -> int:
        if not isinstance(number, Formula):
            return self._known.get(number) or self._new(number, number)
        parts = [self._slot(number.offset)] if number.offset else []
        for atom, weight in number.terms:
            slot = self._atom(atom)
            parts.append(slot if weight == 1 else self._step(_MUL, slot, self._slot(weight)))
        return functools.reduce(functools.partial(self._step, _ADD), parts)

    def _atom(self, atom: Atom) -> int:
        if atom.name != "parameter":
            operation = {"mul": _MUL, "floordiv": _FLOORDIV, "max": _MAX}[atom.name]
            return self._step(operation, self._slot(atom.left), self._slot(atom.right))
        slot = value_of(atom.left)
        if self._bound is None or slot < FIRST_PARAMETER:
            return slot
        if isinstance(given := self._bound.parameters, int):
            return given + slot - FIRST_PARAMETER
        return self._slot(given[slot - FIRST_PARAMETER])

    @property
    def _frame(self) -> int:
        return self._bound.frame if self._bound else 0

    def _step(self, operation: int, left: int, right: int) -> int:
        if (step := (operation, left, right)) not in self._known:
            self._steps += operation, self._new(step, 0), left, right
        return self._known[step]

    def _new(self, key: object, value: int) -> int:
        self._known[key] = len(self._slots)
        self._slots.append(value)
        return self._known[key]

    def _add(self, commands: Sequence[Command]) -> None:
        for command in commands:
            if isinstance(command, Bound):
                self._add_bound(command)
            if isinstance(command, Bound | Gap):
                continue
            start = len(self._code)
            if isinstance(command, Launch):
                self._launch(command)
            elif isinstance(command, Call):
                self._code += _CALL, 0, id(command.function)
            elif isinstance(command, Routine):
                self._code += _ROUTINE, 0, self._frame + command.request, len(command.foreseen)
                self._code += map(self._slot, command.foreseen)
                self._add([command.launch, *command.body])
            elif isinstance(command, Move):
                self._move(command)
            elif isinstance(command, Send):
                self._code += _SEND, 0, command.transfer.address, self._slot(command.identity)
                self._code.append(command.heeds_status)
                self._add(command.moves)
            elif isinstance(command, Receive):
                self._code += _RECEIVE, 0, command.transfer.address, command.patience
                self._add(command.moves)
            elif isinstance(command, On):
                self._on(command)
            elif isinstance(command, Until):
                self._code += _UNTIL, 0, self._slot(command.address), len(command.mask)
                self._code += memoryview(command.mask.ljust(16)).cast("q")
            else:
                self._repeat(command)
            self._code[start + 1] = len(self._code) - start

    def _add_bound(self, bound: Bound) -> None:
        """A long recording repeats a few launches, so their words are made once."""
        if words := self._made.get(key := (id(bound.body), bound.parameters)):
            self._code += words
            return
        start, graphs, self._bound = len(self._code), len(self._graph_fields), bound
        self._add(bound.body)
        self._bound = None
        if len(self._graph_fields) == graphs:  # each loop needs a graph of its own
            self._made[key] = self._code[start:]

    def _launch(self, launch: Launch) -> None:
        function, groups, size, pointers, words = launch
        self._code += _LAUNCH, 0, function, *map(self._slot, groups), *size
        self._code += len(pointers), len(words), self._frame
        self._code += map(self._slot, [*(half for each in pointers for half in each), *words])

    def _on(self, on: On) -> None:
        host, self._backend = self._backend, on.stream.backend
        self._code += _ON, 0, on.stream.queue
        self._add(on.body)
        self._backend = host

    def _move(self, move: Move) -> None:
        assert self._backend is not None
        function, size = self._backend.mover
        self._code += _MOVE, 0, function, move.groups, size
        for end in (move.target, move.source):
            self._code += (-1, end) if isinstance(end, int) else map(self._slot, end)
        self._code += memoryview(move.words).cast("q")

    def _repeat(self, loop: Repeat) -> None:
        body, is_replayed = list(_unbound(loop.body)), self._list.is_replayed
        only_launches = all(isinstance(command, Launch) for command in body)
        self._code += _REPEAT, 0, self._slot(loop.turns), loop.can_end, only_launches
        if not (self._has_graphs and body and all(isinstance(c, Launch | Call) for c in body)):
            self._code += 0, 0, 0
        else:
            together = 1 if is_replayed else -(-_LAUNCHES_IN_A_GRAPH // len(body))
            least = 0 if is_replayed else _LAUNCHES_FOR_A_GRAPH // len(body)
            self._code += together, least, 0
            self._graph_fields.append(len(self._code) - 1)
        self._add(loop.body)


def _unbound(commands: Sequence[Command]) -> Iterator[Command]:
    for command in commands:
        yield from command.body if isinstance(command, Bound) else [command]
