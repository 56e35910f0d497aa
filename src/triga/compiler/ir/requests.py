"""How a kernel asks the host to call a library's routine.

A region of one item writes the routine's name and operands into the frame. The executor clears
that place before the stage and reads it afterwards. So a call may stand in a branch or a time loop,
its operands may be worked out on the device, and after a failure it is not made. Where
the launch alone decides the request, and nothing can have failed, the host writes it by itself.

No access shows what the routine reads and writes. That is safe only because requests are made
after the analysis, in place of code that did the same, and because stages keep their order.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Draft, Values
from triga.compiler.ir.types import C128, I64, Type, component
from triga.language.messages import Route

DECOMPOSITIONS, SORTS = ("qr", "eigh", "svd"), ("sort", "argsort")  # only a CPU is asked for these
ROUTINES = (
    "",
    "gemm",
    "potrf",
    "getrf",
    "gesv",
    "fft",
    "ifft",
    "rfft",
    "irfft",
    *SORTS,
    *DECOMPOSITIONS,
)
_FORMAT = struct.Struct("3q2d27q")  # as long as `executor.c` takes it to be
REQUEST = ir.Buffer("request", "frame", I64, _FORMAT.size // 8)
IDENTITY = "the identity of the arrays"  # a scalar that a launch adds, if it talks to other ranks


class Operand(NamedTuple):
    """An array within an argument. Its strides count as `stride` inputs do."""

    array: ir.Buffer
    first: Values  # the index of its first element
    shape: Values
    strides: Values


@dataclass(frozen=True, eq=False)
class Leg:
    """Names the region that asks for a route's messages to be sent, or to be received.

    `parcels` has those that are sent and then those that are received. The analysis knows their
    shapes, so the request itself says only that it has been made.
    """

    route: Route
    parcels: tuple[Operand, ...]
    sending: Leg | None = None  # that this one receives

    @property
    def sent(self) -> tuple[Operand, ...]:
        return self.parcels[: len(self.parcels) // 2]

    @property
    def received(self) -> tuple[Operand, ...]:
        return self.parcels[len(self.parcels) // 2 :]


@dataclass(frozen=True, eq=False)
class Replay:
    """Names the region that asks for a recording, which may change these arguments."""

    recording: int
    arrays: tuple[ir.Buffer, ...]


class Strided(NamedTuple):
    """An operand as the host gets it. Its strides count elements."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Request(NamedTuple):
    """`dtype` is the first operand's. A product is scaled by `alpha`, and stored or added."""

    name: str
    dtype: Type
    adds: bool
    alpha: complex
    operands: Sequence[Strided]


def strides_of(array: ir.Buffer, ndim: int) -> list[ir.Value]:
    return [ir.input_("stride", array.number, axis) for axis in range(ndim)]


def emit_request(
    build: Builder,
    id: ir.RegionId,
    name: str,
    operands: Sequence[Operand],
    alpha: ir.Value = ir.ONE,
    adds: bool = False,
) -> None:
    with build.inside(Draft(repeats=True)) as draft:
        header = ROUTINES.index(name), ord(operands[0].array.type.char), adds
        words: list[ir.Value] = [ir.constant(each) for each in header]
        parts = (build.op(part, build.cast(alpha, C128)) for part in ("real", "imag"))
        words += [build.op("bitcast", part, type=I64) for part in parts]
        words.append(ir.constant(len(operands)))
        for array, first, shape, strides in operands:
            unit = component(array.type).itemsize
            start: ir.Value = ir.input_("address", array.number)
            for index, stride in zip(first, strides_of(array, len(first)), strict=True):
                start = build.multiply_add(index, stride, start)
            words += [build.op("mul", start, unit), ir.constant(len(shape)), *shape]
            words += [build.op("quot", each, array.type.itemsize // unit) for each in strides]
        assert len(words) <= REQUEST.size
        for place, word in enumerate(words):
            build.store(REQUEST, [ir.constant(place)], word)
    _emit_region(build, id, draft)


def emit_leg(build: Builder, leg: Leg) -> None:
    with build.inside(Draft(repeats=True)) as draft:
        build.store(REQUEST, [ir.ZERO], ir.ONE)
    _emit_region(build, leg, draft)


def emit_replay(build: Builder, replay: Replay) -> None:
    with build.inside(Draft(repeats=True)) as draft:
        build.store(REQUEST, [ir.ZERO], ir.ONE)
        build.fence()
    _emit_region(build, replay, draft)


def _emit_region(build: Builder, id: ir.RegionId, draft: Draft) -> None:
    counters = tuple(ir.Variable(I64) for _ in range(6))
    build.emit(ir.Groups(counters, (ir.ONE,) * 3, (1, 1, 1), draft.close(), at=build.at, id=id))


def read_request(words: bytes) -> Request:
    number, letter, adds, real, imag, count, *rest = _FORMAT.unpack(words)
    operands = []
    for _ in range(count):
        address, ndim, *rest = rest
        operands.append(Strided(address, tuple(rest[:ndim]), tuple(rest[ndim : 2 * ndim])))
        rest = rest[2 * ndim :]
    dtype = np.dtype(chr(letter))
    return Request(ROUTINES[number], dtype, bool(adds), complex(real, imag), operands)


def makes_request(block: ir.Block) -> bool:
    return any(store.buffer is REQUEST for store in ir.find(block, ir.Store))


def arrays_requested(block: ir.Block) -> set[int]:
    """The numbers of the arguments that routines are given, and so may change."""
    inputs = (v for v in ir.uses(block) if isinstance(v, ir.Input) and v.name == "address")
    ids = [s.id for s in ir.find(block, ir.Groups)]
    arrays = [each.array for leg in legs_in(block) for each in leg.parcels]
    arrays += [array for replay in ids if isinstance(replay, Replay) for array in replay.arrays]
    return {v.key[0] for v in inputs} | {array.number for array in arrays}


def legs_in(block: ir.Block) -> list[Leg]:
    return [s.id for s in ir.find(block, ir.Groups) if isinstance(s.id, Leg)]
