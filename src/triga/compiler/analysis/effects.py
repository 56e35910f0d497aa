"""What a piece of code may change, and which of its statements can therefore be run again."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.affine import form_of
from triga.compiler.ir.operations import REDUCTIONS


class Effects:
    """`aliased` numbers the arguments that may be changed under another name."""

    def __init__(self, block: ir.Block, aliased: Collection[int]) -> None:
        self.written = {s.buffer for s in ir.find(block, ir.Store, ir.Atomic)}
        self._aliased = aliased

    def is_aliased(self, buffer: ir.Buffer) -> bool:
        return buffer.space == "argument" and buffer.number in self._aliased

    def is_read_only(self, buffer: ir.Buffer) -> bool:
        if self.is_aliased(buffer):
            return not any(map(self.is_aliased, self.written))
        return buffer not in self.written

    def is_repeatable(self, statement: ir.Statement) -> bool:
        """Whether it changes nothing, and gives the same wherever in the block it is run."""
        return all(
            isinstance(s, ir.Op | ir.If | ir.Loop | ir.Parallel | ir.Check)
            or (isinstance(s, ir.Load) and self.is_read_only(s.buffer))
            for s in ir.walk(ir.Block((statement,)))
        )


def accumulators(block: ir.Block, aliased: Collection[int]) -> dict[ir.Buffer, str]:
    """The arguments that only get atomics of one reduction, each with the name of that.

    Nothing in the block can tell when their updates happen, so those may be put off and grouped.
    """
    used, ways = set(ir.uses(block)), dict[ir.Buffer, set[str]]()
    for s in () if ir.find(block, ir.Fence) else ir.accesses(block):
        name = s.name if isinstance(s, ir.Atomic) and s not in used else "seen"
        ways.setdefault(s.buffer, set()).add(name)
    return {
        array: name
        for array, (name, *others) in ways.items()
        if name in REDUCTIONS and not others
        if array.space == "argument" and array.number not in aliased
    }


def are_private(
    accesses: Iterable[ir.Access], loop: ir.Parallel, moving: Collection[ir.Value]
) -> bool:
    """Whether each iteration keeps to elements of its own in one array, such as a column.

    That is so if the indices on which all the accesses agree tell the iterations apart. Those that
    depend on a `moving` value do not count.
    """
    axes = (set(indices) for indices in zip(*(s.index for s in accesses), strict=True))
    fixed = [i for axis in axes if len(axis) == 1 for i in axis if ir.is_invariant(i, moving)]
    return is_one_to_one(fixed, loop)


def is_one_to_one(index: Iterable[ir.Value], loop: ir.Parallel) -> bool:
    """Whether each iteration has its own element: every counter is all that moves one index.

    A weight of one keeps that true of integers that wrap.
    """
    varying, found = ir.varying_in(loop), set()
    for value in index:
        moving = [pair for pair in form_of(value).terms if not ir.is_invariant(pair[0], varying)]
        if len(moving) == 1 and abs(moving[0][1]) == 1:
            found.add(moving[0][0])
    return found.issuperset(loop.counters)
