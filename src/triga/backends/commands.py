"""The command list: all the work of a launch or of a recording, as plain data.

A list names no address and no scalar. Those are its *parameters*, which are put into numbered slots
each time that it is run. Whatever follows from them is a `Formula`. `cpu/executor.py` runs lists,
for every kind of device.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from triga.backends.formulas import MOST, Guard, Guards, Number

if TYPE_CHECKING:
    from triga.backends.base import Stream
    from triga.backends.cpu.transfer import Transfer
    from triga.compiler.signature import Triple

# The slots that every list has. An array's parameters follow, array by array, and then the scalars.
SERIAL, STATUS, FRAME, FIRST_PARAMETER = 0, 1, 3, 5


class Pointer(NamedTuple):
    """`memory` is zero, except on OpenCL: there it is a buffer, and `address` an offset into it."""

    memory: Number
    address: Number

    @classmethod
    def in_slot(cls, slot: int) -> Pointer:
        return cls(Guards().parameter(slot), Guards().parameter(slot + 1))


class Placement(NamedTuple):
    """An array's parameters. Its bytes lie from `start` to `stop`, and its strides count bytes."""

    memory: int
    address: int
    start: int
    stop: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def words(self) -> tuple[int, ...]:
        return self.memory, self.address, self.start, self.stop, *self.shape, *self.strides

    def pack(self) -> bytes:
        return struct.pack(f"{4 + 2 * len(self.shape)}q", *self.words())


class Launch(NamedTuple):
    """A function's parameters are the pointers, and then one struct of the words.

    On the CPU, the first count of groups is the number of chunks. With no groups, nothing runs.
    """

    function: int
    groups: Sequence[Number]
    size: Triple
    pointers: Sequence[Pointer]
    words: Sequence[Number]


class Call(NamedTuple):
    """Call back into Python, with the stream. On a GPU, the function may only queue work there."""

    function: Callable[[Any], object]


class Routine(NamedTuple):
    """A launch that may leave a request, at this offset in the frame, for a library's routine.

    The executor waits for the launch, and hands any request to the stream's `run_routine`. It
    needs neither the launch nor the wait if the request is `foreseen` and nothing can have failed.
    If there is a `body`, that is what is being asked for.
    """

    launch: Launch
    request: int
    foreseen: Sequence[Number]
    body: Sequence[Command] = ()


class Move(NamedTuple):
    """A strided copy, as `support.moves` gives it. An int stands for the mailbox of that side."""

    groups: int
    target: Pointer | int
    source: Pointer | int
    words: bytes


class Send(NamedTuple):
    """Pack a transfer's messages and start them. It never waits for their receivers.

    If it `heeds_status`, it first makes sure that nothing has failed on a GPU.
    """

    transfer: Transfer
    moves: Sequence[Move]
    identity: Number
    heeds_status: bool


class Receive(NamedTuple):
    """Wait for a transfer, if it is under way, and unpack it. Once its `patience` has run out, in
    nanoseconds, it leaves the transfer under way."""

    transfer: Transfer
    moves: Sequence[Move]
    patience: int = MOST


class Repeat(NamedTuple):
    """With `can_end`, a launch may end it early by putting `LOOP_ENDED` in the status block.

    Launches do nothing once that block is set, so a GPU is given several turns between two looks.
    """

    body: Sequence[Command]
    turns: Number
    can_end: bool = False


class Bound(NamedTuple):
    """Another list's commands, with these values for its parameters.

    A plain number is instead the slot from which the list around it has them among its own.
    Its `frame` starts so many bytes into that of the list around it.
    """

    body: Sequence[Command]
    parameters: tuple[int, ...] | int
    frame: int = 0


class Gap(NamedTuple):
    """The place for the commands of the recording that is the kernel's scalar of this number.

    A list with gaps is assembled only so that its guards can be tested.
    """

    recording: int


class On(NamedTuple):
    """Commands for a GPU's stream, which has room for their frames, in a list of the host's."""

    stream: Stream
    body: Sequence[Command]


class Until(NamedTuple):
    """End a list on the host, with `LOOP_ENDED`, if any bit of the mask is set at this address."""

    address: Number
    mask: bytes


Command: TypeAlias = (
    Launch | Call | Routine | Move | Send | Receive | Repeat | Bound | Gap | On | Until
)


class CommandList(NamedTuple):
    """It serves the launches for which all its guards hold, and its `apart` arrays do not meet.

    The frame is scratch memory, whose first `report_bytes` go back to the caller.
    """

    commands: Sequence[Command]
    frame_bytes: int = 0
    report_bytes: int = 0
    can_fail: bool = False
    dimensions: Sequence[int] = ()  # of each array
    scalar_count: int = 0
    guards: Sequence[Guard] = ()
    apart: Sequence[tuple[int, int]] = ()
    # Its one parameter is its number of turns. So a graph always serves again, and pays at once.
    is_replayed: bool = False
