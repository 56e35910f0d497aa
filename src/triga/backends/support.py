"""The host's side of `support.c`: turns a strided copy or fill into launches of `triga_move`."""

from __future__ import annotations

import itertools
import math
import struct
from collections.abc import Iterator
from pathlib import Path

from triga.backends.base import NO_BUFFER, DeviceBuffer, MemoryView, QueuedBackend
from triga.backends.commands import STATUS, Launch, Pointer
from triga.backends.host.threads import Piece

GROUP_SIZE = 256
_MAX_GROUPS = 8192
_MAX_AXES = 8
_MOVE = struct.Struct(f"{5 + 3 * _MAX_AXES}q16s")


def source_text() -> str:
    return Path(__file__).with_suffix(".c").read_text(encoding="utf-8")


def moves(target: MemoryView, source: MemoryView | bytes) -> Iterator[tuple[int, bytes]]:
    """The number of groups and the `Move` of each launch. Bytes are an element to fill with."""
    # A complex number is only aligned as its halves are, so they get an axis of their own.
    word = target.dtype.alignment
    halves = target.dtype.itemsize // word
    if isinstance(source, bytes):
        element = source[:word].ljust(8) + source[word:]
        offset, strides, axes = 0, (0,) * len(target.shape), [(halves, word, 8)]
    else:
        element = b""
        offset, strides, axes = source.offset, source.strides, [(halves, word, word)]

    for axis in sorted(zip(target.shape, target.strides, strides, strict=True), key=_target_pace):
        length, to, from_ = axes[-1]
        if length == 1:
            axes[-1] = axis
        elif axis[1:] == (length * to, length * from_):
            axes[-1] = (length * axis[0], to, from_)
        elif axis[0] != 1:
            axes.append(axis)

    inner, outer = axes[:_MAX_AXES], axes[_MAX_AXES:]
    count = math.prod(length for length, _, _ in inner)
    padded = [*inner, *[(1, 0, 0)] * (_MAX_AXES - len(inner))]
    columns = [value for column in zip(*padded, strict=True) for value in column]
    for index in itertools.product(*(range(length) for length, _, _ in outer)):
        to = target.offset + sum(i * axis[1] for i, axis in zip(index, outer, strict=True))
        from_ = offset + sum(i * axis[2] for i, axis in zip(index, outer, strict=True))
        move = _MOVE.pack(count, len(inner), word, to, from_, *columns, element)
        yield min(-(-count // GROUP_SIZE), _MAX_GROUPS), move


def buffers_of(
    target: MemoryView, source: MemoryView | bytes, differed: DeviceBuffer
) -> tuple[DeviceBuffer, ...]:
    """What `triga_move` takes after its status block."""
    return target.buffer, NO_BUFFER if isinstance(source, bytes) else source.buffer, differed


def commands(
    backend: QueuedBackend, target: MemoryView, source: MemoryView | bytes
) -> Iterator[Launch]:
    """A copy or a fill that heeds a list's status block, as a stream's own does not."""
    function, size = backend.mover
    buffers = buffers_of(target, source, NO_BUFFER)
    pointers = [Pointer.in_slot(STATUS), *(buffer.as_bytes().pointer for buffer in buffers)]
    for groups, move in moves(target, source):
        words = memoryview(move).cast("q").tolist()
        yield Launch(function, (groups, 1, 1), (size, 1, 1), pointers, words)


def _target_pace(axis: tuple[int, int, int]) -> int:
    return abs(axis[1])


def piece_of(view: MemoryView, piece: Piece) -> MemoryView:
    offset = sum(part.start * stride for part, stride in zip(piece, view.strides, strict=True))
    shape = tuple(part.stop - part.start for part in piece)
    return view._replace(offset=view.offset + offset, shape=shape)
