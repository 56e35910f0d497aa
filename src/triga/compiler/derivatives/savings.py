"""Decides how the reverse sweep gets the values of the forward one. It needs only some of them.

| A value that is                                        | Is                                      |
|--------------------------------------------------------|-----------------------------------------|
| an operation, or the result of a branch                | worked out again                        |
| loaded from an array that never changes afterwards     | loaded again                            |
| loaded by a nest that reads all of an array, or more   | loaded from a *snapshot* of the array   |
| loaded otherwise, carried by a loop, or given by one   | kept on a *tape*, with an axis per loop |

Where it takes less room, operations are taped in place of what they are made from: of a wave's
`c * laplacian(u)`, only the Laplacian. And the body of a loop that would tape the turns of its
inner loops is *replayed* just before its reverse, so that those tapes last for one turn only.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import TypeAlias

from triga.compiler.derivatives.region import AnyLoop, Region, turns_of
from triga.compiler.derivatives.rules import is_decision, share
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.affine import form_of
from triga.compiler.ir.builder import Builder
from triga.compiler.ir.folding import is_op, known
from triga.compiler.ir.operations import CALL, OPERATIONS

Sources: TypeAlias = dict[ir.Value, frozenset[ir.Value]]

_SHORT_AXIS = 16  # such as that of the coordinates, which does not count as an axis


class Savings:
    """`taped` has the operations and branch results that are not to be worked out again."""

    def __init__(self, region: Region) -> None:
        self.region = region
        self.turns = {
            turn for s in region.start if region.active.involves(s) for turn in turns_of(s)
        }
        self._needed, self._fickle = set(self._needs()), _fickle_decisions(region.root)
        sources, _ = self._sources(())
        leaves = frozenset[ir.Value]().union(*(sources.get(v, ()) for v in self._needed))
        _, cut = self._sources(self._needed)
        for_leaves = Counter(
            self._loop_of(v) for v in {self._copy_of(v): v for v in leaves}.values()
        )
        for_cut = Counter(map(self._loop_of, cut))
        self.taped = {v for v in cut if for_cut[loop := self._loop_of(v)] <= for_leaves[loop]}
        self.taped |= self._fickle
        self.replayed = self._choose_replays(set(leaves))

    def _needs(self) -> Iterator[ir.Value]:
        active, scratch = self.region.active, Builder(ir.Location("", 0))
        for s in filter(active.involves, self.region.start):
            if isinstance(s, ir.Op):
                seen: list[ir.Value] = []

                def note(value: ir.Value, seen: list[ir.Value] = seen) -> ir.Value:
                    seen.append(value)
                    return value

                for n in active.operands(s):
                    share(scratch, s, n, ir.Variable(s.type), note, transposed=True)
                yield from seen
            elif isinstance(s, ir.Access):
                yield from s.index
            elif active.rule_at(s):
                yield from ir.free_values(s.blocks[1])
            else:
                yield from s.operands if isinstance(s, ir.If) else turns_of(s).values()

    def _sources(self, cuts: Collection[ir.Value]) -> tuple[Sources, list[ir.Value]]:
        """What must be saved to work each value out; and those of the `cuts` that are saved instead
        of what their own loop would have to."""
        region, sources, made = self.region, Sources(), list[ir.Value]()

        def note(value: ir.Value, parts: Collection[ir.Value], is_leaf: bool = False) -> None:
            found = frozenset[ir.Value]().union(*(sources.get(part, ()) for part in parts))
            found |= {value} if is_leaf else set()
            if value in cuts and self._loop_of(value) in map(self._loop_of, found):
                made.append(value)
                found = frozenset()
            if region.home[value] is not region.root:  # whose values are still there
                sources[value] = found

        def visit(block: ir.Block) -> None:
            for s in block.statements:
                for value in ir.bound_inside(s):
                    note(value, (), value not in self.turns)
                for inner in s.blocks if region.active.involves(s) or isinstance(s, ir.If) else ():
                    visit(inner)
                if isinstance(s, ir.Op) and s in self._fickle:
                    note(s, (), True)
                elif isinstance(s, ir.Op):
                    note(s, () if is_op(s, "tangent") else s.args)
                elif isinstance(s, ir.If):
                    for result, sides in ir.joins(s):
                        note(result, (s.condition, *sides))
                elif isinstance(s, ir.Load) and (self.is_stable(s) or self.wants_snapshot(s)):
                    note(s, s.index, not self.is_stable(s) and self._excess_of_axes(s) == 0)
                else:
                    for result in s.defined:
                        note(result, (), True)

        visit(region.root)
        return sources, made

    def _loop_of(self, value: ir.Value) -> ir.Statement | None:
        owners = map(self.region.owner.get, self.region.around[self.region.home[value]][::-1])
        return next((owner for owner in owners if not isinstance(owner, ir.If)), None)

    def _copy_of(self, leaf: ir.Value) -> object:
        is_shared = isinstance(leaf, ir.Load) and self.wants_snapshot(leaf)
        return (
            (self._loop_of(leaf), leaf.buffer) if isinstance(leaf, ir.Load) and is_shared else leaf
        )

    def is_stable(self, load: ir.Load, depth: int = 1) -> bool:
        """Whether its array is still the same at the end of the block that is so deep."""
        region, buffer = self.region, load.buffer
        writes = region.writes[buffer]
        if buffer.space == "private" and any(
            len(region.around[region.block[birth]]) > depth for birth in region.births_of(buffer)
        ):
            return False  # as it goes out of scope
        loops = (s for s in region.enclosing(load)[depth - 1 :] if not isinstance(s, ir.If))
        return not writes or region.start[writes[-1]] < region.start[next(loops)]

    def snapshot_point(self, load: ir.Load, depth: int = 1) -> ir.Statement:
        """The outermost statement round the load, in that block, that leaves its array alone."""
        region, writes = self.region, self.region.writes[load.buffer]
        around = region.enclosing(load)[depth - 1 :]
        unchanged = [s for s in around if not any(region.is_inside(write, s) for write in writes)]
        # Not before a branch, whose other side may need a snapshot of another array instead.
        return next(s for s in unchanged if not isinstance(s, ir.If))

    def wants_snapshot(self, load: ir.Load) -> bool:
        region, point = self.region, self.snapshot_point(load)
        parallel = (loop for loop in region.loops[point] if isinstance(loop, ir.Parallel))
        if region.lengths(load.buffer) is None or point is load:
            return False
        if not all(region.is_born_in(load.buffer, loop) for loop in parallel):
            return False  # as other iterations are changing it
        terms = (value for index in load.index for value, _ in form_of(index).terms)
        is_sweep = not any(isinstance(value, ir.Load) or is_op(value, "cast") for value in terms)
        return self._excess_of_axes(load) + is_sweep > 0

    def _excess_of_axes(self, load: ir.Load) -> int:
        """Of the nest in which a snapshot would be read, over those of the array."""
        region = self.region
        loops = region.loops[load][len(region.loops[self.snapshot_point(load)]) :]
        axes = sum(len(loop.counts) if isinstance(loop, ir.Parallel) else 1 for loop in loops)
        lengths = map(known, region.lengths(load.buffer) or ())
        return axes - sum(length is None or length > _SHORT_AXIS for length in lengths)

    def _choose_replays(self, leaves: set[ir.Value]) -> set[ir.Statement]:
        region, replayed = self.region, set[ir.Statement]()
        within = defaultdict(list)
        for leaf in leaves:
            for block in region.around[region.home[leaf]][1:]:
                within[region.owner[block]].append(leaf)
        for loop in reversed(region.start):
            if isinstance(loop, AnyLoop) and region.active.involves(loop):
                loads = {v for v in within[loop] if isinstance(v, ir.Load)}
                own: set[ir.Value] = {
                    load for load in loads if region.is_born_in(load.buffer, loop)
                }
                own |= {v for v in within[loop] if v not in loads and self._loop_of(v) is not loop}
                if own & leaves and self._can_replay(loop):
                    replayed.add(loop)
                    leaves -= own
        return replayed

    def _can_replay(self, loop: AnyLoop) -> bool:
        """Its inner loops must find what they read from outside, with no tape of their turns."""
        region = self.region

        def is_at_hand(s: ir.Access) -> bool:
            if (
                isinstance(s, ir.Store)
                or s in region.additions
                or region.is_born_in(s.buffer, loop)
            ):
                return True
            if isinstance(s, ir.Atomic):
                return s not in region.used or s.buffer.space == "frame"
            if self._loop_of(s) is loop or self.is_stable(s):
                return True
            return self.wants_snapshot(s) and region.is_inside(loop, self.snapshot_point(s))

        return not ir.find(loop.body, ir.Groups) and all(map(is_at_hand, ir.accesses(loop.body)))


def _fickle_decisions(block: ir.Block) -> set[ir.Value]:
    """Those that follow from the maths library, whose vector and scalar functions may differ."""
    inexact, found = set[ir.Value](), set[ir.Value]()
    sides = dict(join for branch in ir.find(block, ir.If) for join in ir.joins(branch))

    def is_inexact(value: ir.Value) -> bool:
        return value in inexact or any(map(is_inexact, sides.get(value, ())))

    for op in ir.find(block, ir.Op):
        if OPERATIONS[op.name].cost == CALL or any(map(is_inexact, op.args)):
            (found if is_decision(op) else inexact).add(op)
    return found
