"""The code that is being differentiated, with what the passes need to know of its structure."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

from triga.compiler.analysis.reductions import Chains, NoReductionError
from triga.compiler.analysis.updates import find_updates
from triga.compiler.arrays.outline import Outline
from triga.compiler.derivatives.activity import Activity
from triga.compiler.derivatives.emitting import recipe
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.affine import form_of
from triga.compiler.ir.marks import Mark
from triga.compiler.transform.turns import is_counted

AnyLoop = ir.Loop | ir.Parallel


class Region(Outline):
    def __init__(self, block: ir.Block, level: int, mark: Mark | None) -> None:
        super().__init__(block)
        self.root, self.active = block, Activity(block, level, mark)
        self.around: dict[ir.Block, tuple[ir.Block, ...]] = {block: (block,)}  # and itself
        self.owner: dict[ir.Block, ir.Statement] = {}
        self.home: dict[ir.Value, ir.Block] = {}
        for s in self.start:
            self.home |= dict.fromkeys(s.defined, self.block[s])
            for inner in s.blocks:
                self.owner[inner], self.around[inner] = s, (*self.around[self.block[s]], inner)
                self.home |= dict.fromkeys(ir.bound_inside(s), inner)
        self.statements = list(self.start)
        self.used = set(ir.uses(block))

    def enclosing(self, s: ir.Statement) -> list[ir.Statement]:
        """From the statement at the top down to this one."""
        return [*map(self.owner.__getitem__, self.around[self.block[s]][1:]), s]

    def is_inside(self, s: ir.Statement, other: ir.Statement) -> bool:
        return self.start[other] <= self.start[s] <= self.end[other]

    def births_of(self, buffer: ir.Buffer) -> list[ir.Allocate | ir.Declare]:
        return [s for s in self.writes[buffer] if isinstance(s, ir.Allocate | ir.Declare)]

    def is_born_in(self, buffer: ir.Buffer, s: ir.Statement) -> bool:
        return any(self.is_inside(birth, s) for birth in self.births_of(buffer)[:1])

    def lengths(self, buffer: ir.Buffer) -> Sequence[ir.Value] | None:
        """None unless the array is made in one place, before all its uses."""
        if buffer.space == "private":
            return [ir.constant(buffer.size)]
        births = self.births_of(buffer)
        if len(births) != 1 or not isinstance(birth := births[0], ir.Allocate):
            return None
        uses = (s for s in (*self.writes[buffer], *self.reads[buffer]) if s is not birth)
        return birth.lengths if all(self.precedes(birth, use) for use in uses) else None

    @cached_property
    def additions(self) -> set[ir.Statement]:
        """The stores and loads of all that amounts to `a[k] += x`, and the atomics that do.

        The element keeps its cotangent through one, so iterations that meet there only read it.
        """
        # The search looks only into regions, so each active loop or branch is passed off as one.
        nests = (s for s in self.root.statements if s.blocks and self.active.involves(s))
        wrapped = (ir.Parallel((), (), (), (), ir.Block((s,)), (), at=s.at) for s in nests)
        updates = find_updates(ir.Block(tuple(wrapped)))
        sharing = Counter(load for update in updates.values() for load in update.loads)
        found: set[ir.Statement] = set()
        for store, update in updates.items():
            is_alone = update.owns_loads and all(sharing[load] == 1 for load in update.loads)
            if update.name == "add" and update.path and is_alone and not update.overwrites:
                found |= {store, *update.loads}
        atomics = ir.find(self.root, ir.Atomic)
        return found | {s for s in atomics if s.name == "add" and s not in self.used}

    def shared_accesses(self, loop: AnyLoop) -> Iterable[list[ir.Access]]:
        """For each active array from outside the loop."""
        found = defaultdict(list)
        for access in ir.accesses(loop.body):
            if access.buffer in self.active and not self.is_born_in(access.buffer, loop):
                found[access.buffer].append(access)
        return found.values()

    def is_free(self, loop: AnyLoop) -> bool:
        """Whether the reverses of its turns may surely run in any order."""
        sums = (reduction_of(loop, v) == "add" for v in loop.carried if v in self.active)
        has_count = isinstance(loop, ir.Parallel) or is_counted(loop)
        return has_count and all(sums) and self.keeps_apart(loop)

    def keeps_apart(self, loop: AnyLoop) -> bool:
        """Whether its turns share active elements only to read them, or only to add to them."""
        return all(
            all(isinstance(s, ir.Load) for s in accesses)
            or self.additions.issuperset(accesses)
            or are_apart(accesses, loop)
            for accesses in self.shared_accesses(loop)
        )


def reduction_of(loop: AnyLoop, carried: ir.Variable) -> str | None:
    try:
        return Chains(loop, [carried]).operation_of(carried)
    except NoReductionError:
        return None


def are_apart(accesses: Collection[ir.Access], loop: AnyLoop) -> bool:
    """Whether no two turns reach one element: each counter moves one index further than the
    accesses differ there, and is all that moves it."""
    inside, told = {*ir.bound_inside(loop), *ir.definitions(loop.body)}, set()
    for indices in zip(*(access.index for access in accesses), strict=True):
        forms = [form_of(index) for index in indices]
        moving = [pair for pair in forms[0].terms if not ir.is_invariant(pair[0], inside)]
        alike = {frozenset((recipe(v), weight) for v, weight in form.terms) for form in forms}
        spread = max(form.offset for form in forms) - min(form.offset for form in forms)
        if len(alike) == len(moving) == 1 and spread < abs(moving[0][1]):
            told.add(moving[0][0])
    return told.issuperset(turns_of(loop))


def turns_of(loop: ir.Statement) -> dict[ir.Value, ir.Value]:
    """What numbers the turns of a loop in normal form from 0, with how many there are."""
    if isinstance(loop, ir.Parallel):
        return dict(zip(loop.counters, loop.counts, strict=True))
    if not isinstance(loop, ir.Loop):
        return {}
    if loop.span and is_counted(loop):
        return {loop.span.counter: loop.span.stop}
    return {loop.carried[0]: loop.results[0]}
