"""Finds the statements of an iteration that change one element by a function of its old value.

`updates` knows the functions for which hardware has an atomic. Any other, such as
`if a[k] < top: a[k] += 1`, can be tried again until no other iteration has come between its load
and its store. That needs statements with no other effect, whose results nothing else uses.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from triga.compiler.analysis.guards import Implications
from triga.compiler.analysis.places import Places, differ
from triga.compiler.ir import nodes as ir


@dataclass(frozen=True, eq=False)
class Transaction:
    """Its `statements` are of one block, and can all be run where the last of them stands."""

    accesses: tuple[ir.Access, ...]  # all that the iteration makes to the element
    statements: tuple[ir.Statement, ...]
    apart: tuple[tuple[ir.Access, ir.Access], ...]  # pairs that a launch must show not to overlap

    @property
    def formula(self) -> tuple[str, ...]:
        """The same for two that compute alike, as unrolled copies do."""
        ops = ir.find(ir.Block(self.statements), ir.Op)
        return tuple(op.name for op in ops if op.type == self.accesses[0].buffer.type)


def find_transactions(loop: ir.Parallel) -> dict[ir.Access, Transaction]:
    places = Places(loop.body, Implications(loop.body))
    by_place: dict[Hashable, list[ir.Access]] = defaultdict(list)
    for access in ir.accesses(loop.body):
        # No device swaps both parts of a complex number at once.
        if access.buffer.space == "argument" and access.buffer.type.kind != "c":
            by_place[places.of(access)].append(access)
    found: dict[ir.Access, Transaction] = {}
    taken: set[ir.Statement] = set()
    for own in by_place.values():
        is_update = {type(access) for access in own} == {ir.Load, ir.Store}
        transaction = _transaction(loop.body, own, places) if is_update else None
        if transaction and taken.isdisjoint(inside := [*ir.walk(ir.Block(transaction.statements))]):
            taken.update(inside)
            found |= dict.fromkeys(own, transaction)
    return found


def _transaction(body: ir.Block, own: Sequence[ir.Access], places: Places) -> Transaction | None:
    block, first, last = _around(body, own)
    span = ir.Block(block.statements[first : last + 1])
    statements = _dependent(span, own)
    inside = ir.Block(tuple(statements))
    later = ir.Block(block.statements[last + 1 :], block.yields)
    writes = ir.find(inside, ir.Store, ir.Atomic)
    if any(write not in own for write in writes) or ir.find(inside, ir.Fence):
        return None
    if not ir.definitions(inside).isdisjoint(ir.uses(later)) or _is_in_a_head(body, block):
        return None
    # A loop may reach another element in each turn, as `while a[k] < 0: a[k] = 0; k += 1` does.
    sources = places.sources(own)
    turning = ir.definitions(ir.Block(tuple(ir.find(inside, ir.Loop))))
    if any(value in turning and not places.follows(value) for value in sources):
        return None
    # The statements are put off, and the element is held in a variable meanwhile. Neither may
    # change what an access finds, and nor may a write to an index array.
    moved, near = set(ir.accesses(inside)), ir.accesses(span)
    apart = [
        (write, other)
        for write in ir.find(span, ir.Store, ir.Atomic)
        for other in near
        if (write in moved or other in moved) and not (write in own and other in own)
        if not differ(write, other)
    ]
    lookups = [value for value in sources if isinstance(value, ir.Load)]
    for write in ir.find(body, ir.Store, ir.Atomic):
        apart += [(write, load) for load in lookups if load.buffer is not write.buffer]
    return Transaction(tuple(own), tuple(statements), tuple(apart))


def _around(block: ir.Block, own: Sequence[ir.Access]) -> tuple[ir.Block, int, int]:
    """The innermost block that holds all these accesses, and its first and last to hold one."""
    holders = [n for n, s in enumerate(block.statements) if _holds(s, own)]
    for inner in block.statements[holders[0]].blocks:
        if set(own) <= set(ir.walk(inner)):
            return _around(inner, own)
    return block, holders[0], holders[-1]


def _dependent(span: ir.Block, own: Sequence[ir.Access]) -> list[ir.Statement]:
    """Those that touch the element or use what it held, and whatever follows a check of that."""
    found, swayed, is_checked = [], set[ir.Value](), False
    for s in span.statements:
        if is_checked or _holds(s, own) or not swayed.isdisjoint(ir.uses(ir.Block((s,)))):
            found.append(s)
            swayed.update(s.defined)
            is_checked |= isinstance(s, ir.Check) and not s.fault.is_overflow
    return found


def _holds(statement: ir.Statement, own: Sequence[ir.Access]) -> bool:
    return any(s in own for s in ir.walk(ir.Block((statement,))))


def _is_in_a_head(body: ir.Block, block: ir.Block) -> bool:
    """The body of a loop sees the values of its head, though the head does not yield them."""
    return any(loop.head is block for loop in ir.find(body, ir.Loop))
