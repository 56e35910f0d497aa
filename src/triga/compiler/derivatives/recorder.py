"""The forward sweep: a copy of the code, which also does what a tape has asked for."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from triga.compiler.derivatives.emitting import zero
from triga.compiler.derivatives.region import Region
from triga.compiler.derivatives.tape import Before, Tape
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Values
from triga.compiler.ir.marks import mark_of
from triga.compiler.ir.rewriter import Rewriter


class Recorder(Rewriter):
    """Writes a tape's forward sweep. If that is a repeat, it changes only the tape's copies."""

    def __init__(self, tape: Tape) -> None:
        super().__init__(tape.build)
        self.tape = tape

    def value(self, old: ir.Value) -> ir.Value:
        is_outer = old not in self.mapping and old not in self.tape.own
        return self.tape.recall(old) if is_outer else super().value(old)

    def buffer(self, old: ir.Buffer) -> ir.Buffer:
        return self.tape.copies.get(old, old)

    def attend(self, *occasions: object) -> None:
        for occasion in occasions:
            for duty in self.tape.duties.get(occasion, ()):
                duty(self)

    def inline(self, block: ir.Block) -> list[ir.Value]:
        owner = self.tape.region.owner.get(block)
        is_body = owner is not None and block is owner.blocks[-1]
        self.attend(block, *(ir.bound_inside(owner) if owner and is_body else ()))
        return super().inline(block)

    def visit(self, statement: ir.Statement) -> None:
        self.build.at = statement.at
        self.attend(Before(statement))
        super().visit(statement)
        self.attend(*statement.defined)

    def rewrite(self, s: ir.Statement) -> Values:
        tape = self.tape
        if tape.region.active.rule_at(s):
            return ()
        if s in tape.instead:
            return tape.instead[s](self)
        if tape.parent and isinstance(s, ir.Access) and s.buffer not in tape.copies:
            is_wanted = s not in tape.region.additions and s.buffer.space != "frame"
            if isinstance(s, ir.Load) and is_wanted:
                return [tape.parent.fetch(s, partial(self.index, s))]
            return [zero(value) for value in s.defined]
        if isinstance(s, ir.Loop | ir.Region) and (tape.parent or tape.instead):
            s = replace(s, id=object())
        return super().rewrite(s)


def copies_for(region: Region, block: ir.Block) -> dict[ir.Buffer, ir.Buffer]:
    """New arrays for those that a block makes, and for the shadows in the rules of outer levels."""
    made = [s.buffer for s in ir.find(block, ir.Allocate, ir.Declare)]
    made += [s.buffer for s in ir.accesses(block) if s.buffer.space == "local"]
    for s in ir.find(block, ir.Loop):
        if (mark := mark_of(s)) and not region.active.rule_at(s):
            made += mark.outputs.values()
    return {buffer: replace(buffer) for buffer in made}
