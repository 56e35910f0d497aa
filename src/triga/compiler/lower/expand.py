"""Spells out the operations on which Python and C disagree, so that the emitters need no cases.

Afterwards bools are bytes in memory and take part only in logic, and tables hold integers.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Values
from triga.compiler.ir.expansions import from_bool
from triga.compiler.ir.operations import OPERATIONS
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import BOOL, U8, unsigned


def expand(block: ir.Block, in_memory: Callable[[ir.Buffer], ir.Buffer]) -> ir.Block:
    """`in_memory` remembers `as_stored` for all the stages of a program, which share buffers."""
    return _Expander(in_memory).run(block)


class _Expander(Rewriter):
    def __init__(self, in_memory: Callable[[ir.Buffer], ir.Buffer]) -> None:
        super().__init__()
        self.in_memory = in_memory

    def buffer(self, old: ir.Buffer) -> ir.Buffer:
        return self.in_memory(old)

    def rewrite(self, s: ir.Statement) -> Values:
        if isinstance(s, ir.Access) and self.buffer(s.buffer) is not s.buffer:
            return self._access(s)
        if isinstance(s, ir.Op) and (rule := OPERATIONS[s.name].expand):
            op = ir.Op(s.type, s.name, tuple(self.values(s.args)), at=s.at)
            if value := rule(self.build, op):
                return [value]
        return super().rewrite(s)

    def _access(self, s: ir.Access) -> Values:
        build, buffer, index = self.build, self.buffer(s.buffer), self.index(s)
        given = [from_bool(build, value, U8) for value in self.values(s.operands[len(s.index) :])]
        if isinstance(s, ir.Store):
            build.store(buffer, index, *given)
            return ()
        if isinstance(s, ir.Load):
            held = build.load(buffer, *index)
        else:
            held = build.atomic(s.name, buffer, index, *given)
        if s.type == BOOL:
            return [build.op("ne", held, 0)]
        return [build.op("bitcast", held, type=s.type)]


def as_stored(buffer: ir.Buffer) -> ir.Buffer:
    # Not every dialect can write an infinity or a NaN into a table.
    if buffer.type != BOOL and not (buffer.space == "table" and buffer.type.kind == "f"):
        return buffer
    type = unsigned(buffer.type)
    return replace(buffer, type=type, data=None if buffer.data is None else buffer.data.view(type))
