"""Carries values from a forward sweep to its reverse, as `savings` has decided.

The reverse is drafted first, and recalls what it needs. The forward sweep is written afterwards, by
a `Recorder`, and saves just that. A replay and a block between checkpoints are sweeps of their own,
whose tapes have a parent for all that comes from outside them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from triga.compiler.arrays.shapes import cancelled
from triga.compiler.derivatives.emitting import fill, new_temporary, recipe
from triga.compiler.derivatives.region import turns_of
from triga.compiler.derivatives.savings import Savings
from triga.compiler.diagnostics import refusal
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Draft, Values

if TYPE_CHECKING:
    from triga.compiler.derivatives.recorder import Recorder


class Window(NamedTuple):
    """Some turns of a loop. Its tapes have room for `length` of them, from the `first`."""

    loop: ir.Loop
    first: ir.Value
    length: ir.Value


class Before(NamedTuple):
    """The occasion before a statement, which may itself be a value."""

    statement: ir.Statement


class Axis(NamedTuple):
    loop: ir.Loop | ir.Parallel
    turn: ir.Value
    length: ir.Value


@dataclass(eq=False)
class Store:
    """A tape, or the snapshots of one array. Blocks that exclude each other may share one."""

    buffer: ir.Buffer
    axes: Sequence[Axis]
    users: list[ir.Block] = field(default_factory=list)


class Tape:
    """For one run of `body`, whose arrays are the `copies` where it has those."""

    def __init__(
        self,
        savings: Savings,
        build: Builder,
        body: ir.Block,
        parent: Tape | None = None,
        copies: Mapping[ir.Buffer, ir.Buffer] | None = None,
        window: Window | None = None,
    ) -> None:
        self.savings, self.region, self.build = savings, savings.region, build
        self.body, self.parent, self.copies, self.window = body, parent, copies or {}, window
        self.depth = len(self.region.around[body]) - bool(window)
        self.own = ir.definitions(body) | {*(ir.bound_inside(window.loop) if window else ())}
        self.stores: list[Store] = parent.stores if parent else []  # of all the sweeps
        self.stand_ins: dict[ir.Value, ir.Value] = {}  # for the values that are simply still there
        # What the recorder is to do: before a statement, at the start of a block, or with a value.
        self.duties: dict[object, list[Callable[[Recorder], None]]] = defaultdict(list)
        self.instead: dict[ir.Statement, Callable[[Recorder], Values]] = {}
        self._shared: dict[object, list[Store]] = defaultdict(list)
        self._saved: dict[object, Store] = {}
        self._drafts: dict[ir.Block, Draft] = {}
        self._known: dict[ir.Value, tuple[ir.Value, Draft]] = {}

    @contextmanager
    def mirroring(self, block: ir.Block, turns: Values = ()) -> Iterator[None]:
        """The draft at hand is the reverse of this block, in the turn with these numbers."""
        draft = self._drafts[block] = self.build.draft
        olds = turns_of(self.region.owner[block]) if turns else ()
        self._known |= {old: (new, draft) for old, new in zip(olds, turns, strict=True)}
        try:
            yield
        finally:
            del self._drafts[block]

    def recall(self, value: ir.Value) -> ir.Value:
        """What the value was in the turn that is being reversed, got outside all loops it can."""
        if value not in self.own:
            return self.parent.recall(value) if self.parent else value
        pending, missing = [value], set[ir.Value]()
        while pending:  # not by recursion, as an unrolled loop makes a long chain
            if (each := pending.pop()) in self.own and each not in missing and not self._has(each):
                missing.add(each)
                pending += each.args if isinstance(each, ir.Op) and self._is_redone(each) else ()
        for each in sorted(missing, key=self.region.births.__getitem__):
            if not self._has(each):
                self._obtain(each)
        return self._known[value][0]

    def _has(self, value: ir.Value) -> bool:
        return value in self._known and self._known[value][1] in self.build.drafts

    def _is_redone(self, value: ir.Value) -> bool:
        return value not in self.savings.taped or self._is_top(value)

    def _is_top(self, value: ir.Value) -> bool:
        return self.region.home[value] is self.body and not self.window

    def _obtain(self, value: ir.Value) -> None:
        build, home = self.build, self.region.home[value]
        if isinstance(value, ir.Op) and self._is_redone(value):
            args = [self.recall(arg) for arg in value.args]
            drafts = (self._known[arg][1] for arg in value.args if arg in self.own)
            draft = max(drafts, key=build.drafts.index, default=self._drafts[self.body])
            with build.inside(draft):
                self._known[value] = build.op(value.name, *args, type=value.type), draft
            return
        with build.inside(draft := self._drafts[home]):
            branch = self.region.statements[self.region.births[value]]
            if self._is_top(value):
                new = self.stand_ins.setdefault(value, ir.Variable(value.type))
            elif isinstance(value, ir.Load) and self._is_redone(value):
                new = self.fetch(value, lambda: [*map(self.recall, value.index)])
            elif isinstance(branch, ir.If) and self._is_redone(value):
                new = self._branch_again(branch)[value]
            else:
                new = self._from_tape(value)
        self._known[value] = new, draft

    def _branch_again(self, branch: ir.If) -> dict[ir.Value, ir.Value]:
        """All its results at once. Those that nothing uses are pruned later, with their tapes."""

        def side(block: ir.Block) -> Values:
            with self.mirroring(block):
                return [*map(self.recall, block.yields)]

        then, otherwise = (partial(side, block) for block in branch.blocks)
        news = self.build.if_(self.recall(branch.condition), then, otherwise)
        results = dict[ir.Value, ir.Value](zip(branch.results, news, strict=True))
        self._known |= {v: (n, self.build.draft) for v, n in results.items() if self._is_redone(v)}
        return results

    def fetch(self, load: ir.Load, index: Callable[[], Values]) -> ir.Value:
        """What a load got, emitted here. It may stand in loops that are not being reversed."""
        savings, buffer = self.savings, load.buffer
        if self.parent and buffer not in self.copies:
            return self.parent.fetch(load, index)
        if savings.is_stable(load, self.depth):
            return self.build.load(self.copies.get(buffer, buffer), *index())
        if not savings.wants_snapshot(load) and self._is_open(load):
            return self._from_tape(load)
        return self.snapshot(buffer, savings.snapshot_point(load, self.depth))(index())

    def _is_open(self, load: ir.Load) -> bool:
        return all(
            axis.loop.blocks[-1] in self._drafts for axis in self._axes(self.region.home[load])
        )

    def _axes(self, block: ir.Block) -> list[Axis]:
        owners = map(self.region.owner.__getitem__, self.region.around[block][self.depth :])
        loops = [owner for owner in owners if isinstance(owner, ir.Loop | ir.Parallel)]
        return [Axis(loop, *pair) for loop in loops for pair in turns_of(loop).items()]

    def position(self, store: Store, get: Callable[[ir.Value], ir.Value]) -> list[ir.Value]:
        turns = [get(axis.turn) for axis in store.axes]
        if self.window:
            turns[0] = cancelled(self.build, self.build.op("sub", turns[0], self.window.first))
        return turns

    def _from_tape(self, value: ir.Value) -> ir.Value:
        if value not in self._saved:
            birth = self.region.statements[self.region.births[value]]
            self._saved[value] = store = self._new_store(self.region.home[value], birth, value, ())

            def save(copy: Recorder) -> None:
                copy.build.store(store.buffer, self.position(store, copy.value), copy.value(value))

            self.duties[value].append(save)
        store = self._saved[value]
        return self.build.load(store.buffer, *self.position(store, self.recall))

    def snapshot(self, buffer: ir.Buffer, point: ir.Statement) -> Callable[[Values], ir.Value]:
        """Gives the elements that an array had before a statement."""
        if self.parent and buffer not in self.copies:
            return self.parent.snapshot(buffer, point)
        region, block = self.region, self.region.block[point]
        if (lengths := region.lengths(buffer)) is None:
            raise refusal(
                point.at,
                "This rule reads an array whose shape changes from turn to turn.",
                "Give that array one shape, or let the helper have no rule.",
            )
        # It is taken as early as can be, so that all who read the same contents share it.
        writes = (region.start[write] for write in region.writes[buffer])
        changed = max((n for n in writes if n < region.start[point]), default=-1)
        first = next(s for s in block.statements if region.start[s] > changed)
        if (store := self._saved.get(key := (buffer, first))) is None:
            self._saved[key] = store = self._new_store(block, first, buffer, lengths)

            def save(copy: Recorder) -> None:
                build, source = copy.build, copy.buffer(buffer)
                layer = self.position(store, copy.value)
                fill(
                    build,
                    store.buffer,
                    copy.values(lengths),
                    lambda at: build.load(source, *at),
                    layer,
                )

            self.duties[Before(first)].append(save)
        layer = self.position(store, self.recall)
        return lambda index: self.build.load(store.buffer, *layer, *index)

    def _new_store(
        self, block: ir.Block, s: ir.Statement, like: ir.Value | ir.Buffer, lengths: Values
    ) -> Store:
        """With an axis for each loop round the block, and then those of one layer."""
        region, axes = self.region, self._axes(block)
        counts = [*(axis.length for axis in axes), *lengths]
        top = self.window or region.enclosing(s)[self.depth - 1]
        exact = [self._is_known_before(count, top) for count in counts]
        if self.window:
            counts[0], exact[0] = self.window.length, True
        kind = top, like.type, len(axes), *map(recipe, counts)
        alike = self._shared[kind] if all(exact) else []
        store = next(
            (old for old in alike if all(self._exclude(block, b) for b in old.users)), None
        )
        if store is None:
            alike.append(store := Store(new_temporary(like.type, "tape"), axes))
            self.stores.append(store)
            self._make_room(store, top, s, counts, exact)
        store.users.append(block)
        return replace(store, axes=axes)

    def _is_known_before(self, count: ir.Value, top: object) -> bool:
        if count not in self.own:
            return True
        if isinstance(count, ir.Op):
            return all(self._is_known_before(arg, top) for arg in count.args)
        return self._is_top(count) and self.region.statements[self.region.births[count]] is not top

    def _make_room(
        self, store: Store, top: object, s: ir.Statement, counts: Values, exact: Sequence[bool]
    ) -> None:
        """An axis whose length is not known at the `top` grows, as soon as more is known."""

        def allocate(copy: Recorder, axis: int = -1, last: ir.Value | None = None) -> None:
            lengths = [
                copy.recompute(count, self.own) if is_exact else ir.ONE
                for count, is_exact in zip(counts, exact, strict=True)
            ]
            if axis >= 0:
                lengths[axis] = (
                    copy.build.op("add", copy.value(last), 1) if last else copy.value(counts[axis])
                )
            copy.build.allocate(store.buffer, lengths)

        self.duties[Before(top) if isinstance(top, ir.Statement) else top].insert(0, allocate)
        for n in (n for n, is_exact in enumerate(exact) if not is_exact):
            place = store.axes[n].loop if n < len(store.axes) else s
            if counts[n] in place.defined:  # as only the loop's end tells
                self.duties[place.blocks[-1]].append(
                    partial(allocate, axis=n, last=store.axes[n].turn)
                )
            else:
                self.duties[Before(place)].insert(place is top, partial(allocate, axis=n))

    def _exclude(self, one: ir.Block, other: ir.Block) -> bool:
        """Whether they are in the two sides of one branch."""
        region = self.region
        pairs = zip(region.around[one], region.around[other], strict=False)
        parting = next(((a, b) for a, b in pairs if a is not b), None)
        return parting is not None and region.owner[parting[0]] is region.owner[parting[1]]
