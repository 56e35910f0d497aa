"""Finds the accesses to neighbouring elements that a GPU item can make with one wide instruction.

The parts of a complex number, a slice such as `a[i, k : k + 4]` and the fields of a short row all
end up as scalar accesses whose addresses differ by constants. A *bundle* is as many of them as fill
an aligned run of up to 16 bytes. Its loads are made where the first of them stands and its stores
where the last does, so nothing that could tell the difference may stand between.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.affine import Affine, Terms, form_of, summands
from triga.compiler.ir.types import I64
from triga.compiler.signature import WIDEST_ACCESS

Plain: TypeAlias = ir.Load | ir.Store


class _Family(NamedTuple):
    """Accesses of one kind whose addresses differ only by constants."""

    kind: type
    buffer: ir.Buffer
    terms: Terms


class Bundler:
    """For each array argument, `alignments` has a number of bytes that divides its address and
    those of its strides that are not compiled in."""

    def __init__(self, body: ir.Block, alignments: Sequence[int], aliased: Collection[int]) -> None:
        self.alignments, self.aliased = alignments, aliased
        self._factors: dict[ir.Value, int] = {}
        sizes = {s.buffer.number: s.buffer.type.itemsize for s in ir.accesses(body)}
        for value in ir.uses(body):
            if isinstance(value, ir.Input) and value.name == "stride" and value.key[0] in sizes:
                self._factors[value] = max(alignments[value.key[0]] // sizes[value.key[0]], 1)
        for s in ir.walk(body):
            if isinstance(s, ir.Op) and s.type == I64 and not summands(s):
                self._note(s)
            elif isinstance(s, ir.Loop) and s.span:
                ends = s.span.start, s.span.step
                self._factors[s.span.counter] = min(map(self._factor, ends))

    def bundles(self, block: ir.Block) -> Iterator[Sequence[Plain]]:
        """Those among a block's own statements, each in the order of its addresses."""
        for family, members in self._families(block):
            size = family.buffer.type.itemsize
            room = self._alignment(family.buffer) // size
            width = min(room, self._divisor(Affine(family.terms)))
            while width > 1:
                for first in [offset for offset in members if offset % width == 0]:
                    run = range(first, first + width)
                    if all(offset in members for offset in run):
                        yield [members.pop(offset) for offset in run]
                width //= 2

    def _families(self, block: ir.Block) -> Iterator[tuple[_Family, dict[int, Plain]]]:
        growing: dict[_Family, dict[int, Plain]] = {}
        for s in block.statements:
            if isinstance(s, ir.Op | ir.Declare):
                continue
            if not isinstance(s, ir.Load | ir.Store):
                yield from growing.items()
                growing = {}
                continue
            terms, offset = form_of(s.index[0])
            own = _Family(type(s), s.buffer, terms)
            for family in list(growing):
                if offset in growing[own] if family == own else self._conflict(family, own):
                    yield family, growing.pop(family)
            growing.setdefault(own, {})[offset] = s
        yield from growing.items()

    def _conflict(self, a: _Family, b: _Family) -> bool:
        if a.kind is ir.Load and b.kind is ir.Load:
            return False
        if a.buffer.space == b.buffer.space == "argument":
            numbers = {a.buffer.number, b.buffer.number}
            return len(numbers) == 1 or all(number in self.aliased for number in numbers)
        return a.buffer is b.buffer

    def _alignment(self, buffer: ir.Buffer) -> int:
        if buffer.space == "argument":
            return self.alignments[buffer.number]
        return WIDEST_ACCESS if buffer.space == "local" else 1

    def _note(self, op: ir.Op) -> None:
        if op.name == "mul":
            self._factors[op] = min(math.prod(map(self._factor, op.args)), WIDEST_ACCESS)
        elif op.name == "and":
            self._factors[op] = max(map(self._factor, op.args))
        elif op.name in ("min", "max", "smaller", "larger", "select"):
            self._factors[op] = min(map(self._factor, op.args[-2:]))

    def _factor(self, value: ir.Value) -> int:
        """A power of two that is sure to divide a value."""
        return self._divisor(form_of(value))

    def _divisor(self, total: Affine) -> int:
        parts = (weight * self._factors.get(unknown, 1) for unknown, weight in total.terms)
        return math.gcd(WIDEST_ACCESS, total.offset, *parts)
