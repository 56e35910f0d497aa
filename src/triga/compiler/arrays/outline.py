"""Where each statement stands in a kernel."""

from __future__ import annotations

from collections import defaultdict

from triga.compiler.ir import nodes as ir


class Outline:
    """Statements are numbered as they are written. One spans from its `start` to its `end`."""

    def __init__(self, block: ir.Block) -> None:
        self.start: dict[ir.Statement, int] = {}
        self.end: dict[ir.Statement, int] = {}
        self.loops: dict[ir.Statement, tuple[ir.Statement, ...]] = {}  # round it, outermost first
        self.block: dict[ir.Statement, ir.Block] = {}
        self.births: dict[ir.Value, int] = {}
        self.reads: dict[ir.Buffer, list[ir.Load]] = defaultdict(list)
        self.writes: dict[ir.Buffer, list[ir.Statement]] = defaultdict(list)  # births included
        self._visit(block, ())

    def _visit(self, block: ir.Block, loops: tuple[ir.Statement, ...]) -> None:
        for s in block.statements:
            self.start[s] = number = len(self.start)
            self.loops[s], self.block[s] = loops, block
            self.births.update(dict.fromkeys((*s.defined, *ir.bound_inside(s)), number))
            if isinstance(s, ir.Load):
                self.reads[s.buffer].append(s)
            elif isinstance(s, ir.Store | ir.Atomic | ir.Declare | ir.Allocate):
                self.writes[s.buffer].append(s)
            for inner in s.blocks:
                self._visit(inner, loops if isinstance(s, ir.If) else (*loops, s))
            self.end[s] = len(self.start) - 1

    def temporaries(self) -> list[ir.Buffer]:
        return [buffer for buffer in self.writes if buffer.space == "temporary"]

    def filling(self, buffer: ir.Buffer) -> ir.Parallel | None:
        """The loop that sets all of a temporary before any is read, if nothing else changes it."""
        match self.writes[buffer]:
            case [ir.Allocate() as birth, ir.Store() as store] if self.loops[store]:
                loop = self.loops[store][-1]
            case _:
                return None
        is_filling = (
            isinstance(loop, ir.Parallel)
            and (loop.counters, loop.counts, loop.carried) == (store.index, birth.lengths, ())
            and self.block[store] is loop.body
            and self.block[loop] is self.block[birth]
            and all(self.precedes(loop, load) for load in self.reads[buffer])
        )
        return loop if is_filling and isinstance(loop, ir.Parallel) else None

    def precedes(self, first: ir.Statement, second: ir.Statement) -> bool:
        """Whether the first has run, in this turn of its loops, whenever the second runs."""
        return self.end[first] < self.start[second] <= self.end[self.block[first].statements[-1]]

    def loops_between(self, first: ir.Statement, second: ir.Statement) -> tuple[ir.Statement, ...]:
        """Those round the second that are not round the first, which precedes it."""
        return self.loops[second][len(self.loops[first]) :]

    def reach(self, first: ir.Statement, second: ir.Statement) -> int:
        """The last statement that may run after the first and before a run of the second."""
        return self.end[(*self.loops_between(first, second), second)[0]]

    def is_older(self, value: ir.Value, statement: ir.Statement) -> bool:
        return self.births.get(value, -1) < self.start[statement]
