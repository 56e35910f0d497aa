"""Chooses the loops that get checkpoints, and their spacing, so that a launch fits its memory."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from triga.compiler.analysis.ranges import Interval
from triga.compiler.arrays.shapes import Dimension
from triga.compiler.derivatives.checkpoints import Spacing
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.types import Type

Spacings: TypeAlias = frozenset[tuple[ir.RegionId, Spacing]]

_ENDLESS = 2**31  # a bound that says only that the data decide
_TURNS_IF_UNKNOWN, _LENGTH_IF_UNKNOWN = 1024, 16
_SMALL_TURN = 1024  # bytes, of which a tape may grow with no limit, unless the user has set one
_FEWEST_SLOTS = 8  # likewise, as with fewer the repeats soon take very long


@dataclass
class Ledger:
    """What the reversals in a program keep. Each array stands for `copies`, with its tangents."""

    tapes: dict[ir.Buffer, list[ir.RegionId]] = field(default_factory=dict)  # and their axes' loops
    states: dict[ir.RegionId, list[ir.Buffer]] = field(default_factory=dict)  # outer loops first
    limit: int | None = None
    copies: int = 1


def size_of(type: Type, shape: Iterable[int]) -> int:
    return type.itemsize * math.prod(n if n < _ENDLESS else _LENGTH_IF_UNKNOWN for n in shape)


class Accounts:
    """Of one launch, whose temporaries take `total` bytes."""

    def __init__(self, ledger: Ledger, lengths: Mapping[Dimension, Interval], total: int) -> None:
        self._ledger, self._lengths, self._total = ledger, lengths, total

    def _shape(self, buffer: ir.Buffer) -> list[int]:
        shape: list[int] = []
        while (buffer, len(shape)) in self._lengths:
            shape.append(max(self._lengths[buffer, len(shape)][1], 0))
        return shape

    def _size(self, buffer: ir.Buffer, first_axis: int = 0) -> int:
        return size_of(buffer.type, self._shape(buffer)[first_axis:]) * self._ledger.copies

    def _tapes(self, loop: ir.RegionId) -> dict[ir.Buffer, int]:
        """Each with the axis that it has for the loop."""
        tapes = self._ledger.tapes.items()
        return {b: loops.index(loop) for b, loops in tapes if loop in loops and self._shape(b)}

    def _turns(self, loop: ir.RegionId) -> int:
        return max(self._shape(buffer)[axis] for buffer, axis in self._tapes(loop).items())

    def _for_a_turn(self, loop: ir.RegionId) -> int:
        return sum(self._size(buffer, axis + 1) for buffer, axis in self._tapes(loop).items())

    def one_more(self, spacings: Spacings, default: int) -> Spacings | None:
        """With checkpoints in one more loop, or None if that would be of no use."""
        limit = self._ledger.limit
        loops = [n for n in self._ledger.states if n not in dict(spacings) and self._tapes(n)]
        sizes = {loop: self._turns(loop) * self._for_a_turn(loop) for loop in loops}
        endless = [loop for loop in loops if self._turns(loop) >= _ENDLESS]
        for loop in endless:
            sizes[loop] *= bool(limit) or self._for_a_turn(loop) > _SMALL_TURN
        is_over = self._total > (limit or default) or any(map(sizes.get, endless))
        if not (is_over and any(sizes.values())):
            if is_over and limit:
                raise MemoryError(
                    f"this derivative needs {self._total:,} bytes, and `memory` allows {limit:,}"
                )
            return None
        taped = {buffer: self._size(buffer) for loop in loops for buffer in self._tapes(loop)}
        free = (limit or default) - self._total + sum(taped.values())
        too_long = (loop for loop in loops[::-1] if sizes[loop] > max(free // 2, 0))
        loop = next(too_long, max(loops, key=sizes.__getitem__))
        own = self._tapes(loop)
        others = sum(size for buffer, size in taped.items() if buffer not in own)
        allowed = free // 2 if any(own.values()) else max(free - others, free // 2)
        return spacings | {(loop, self._spacing(loop, allowed, loop in endless))}

    def _spacing(self, loop: ir.RegionId, allowed: int, is_endless: bool) -> Spacing:
        # Numbers are kept too. And one state is being worked on, and one may be on a tape.
        state = sum(map(self._size, self._ledger.states[loop])) + 256
        for_a_turn, allowed = self._for_a_turn(loop), allowed - 2 * state
        if self._ledger.limit is None:
            allowed = max(allowed, for_a_turn + _FEWEST_SLOTS * state)
        turns = _TURNS_IF_UNKNOWN if is_endless else self._turns(loop)
        return space_out(turns, for_a_turn, state, allowed)


def space_out(turns: int, for_a_turn: int, state: int, allowed: int) -> Spacing:
    """The spacing that repeats the fewest turns, and of those the one that takes least memory."""
    options: list[tuple[float, int, Spacing]] = []
    for length in {math.ceil(1.1**n) for n in range(int(math.log(turns, 1.1)) + 1)}:
        blocks = -(-turns // length)
        if (slots := min((allowed - length * for_a_turn) // state, blocks)) > 0:
            size = length * for_a_turn + slots * state
            options.append((_repeats(blocks, slots), size, Spacing(length, slots)))
    return min(options)[2] if options else Spacing(1, 1)


def _repeats(blocks: int, slots: int) -> float:
    """How often a block runs on average, beside its first run and its taped one."""
    counts: Sequence[int] = range(blocks if slots < 64 else 64)
    runs = bisect_left(counts, blocks, key=lambda r: math.comb(slots + r, r))
    return (runs * blocks - math.comb(slots + runs, slots + 1) - (blocks - 1)) / blocks
