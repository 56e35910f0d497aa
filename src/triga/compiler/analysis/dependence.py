"""What is to be done where the iterations of a parallel loop may meet in memory.

Each access has a *role*. Iterations may share an element if they only read it, only store to it, or
only update it in one way, which is then made atomic. Any other pair of accesses that may meet is a
*suspect*. A loop is refused if two of its iterations are shown to conflict: the proof is found by
sampling and by solving for addresses, and is then followed through its guards. The suspects that
remain are made transactions if they can be, and are otherwise watched as the kernel runs.

Barriers may order the items of a group, so in a group kernel only the atomics are looked for.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

from triga.compiler.analysis.meetings import Meetings
from triga.compiler.analysis.transactions import Transaction
from triga.compiler.analysis.updates import Update
from triga.compiler.analysis.walk import Touch, Walk
from triga.compiler.analysis.watches import READS, STORES, Role, Watch, dependence_error, plan_watch
from triga.compiler.diagnostics import refusal
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.affine import weighted_sum
from triga.compiler.signature import Layout

Pins: TypeAlias = dict[ir.Value, int]
Pair: TypeAlias = tuple[Touch, Touch]

_MOST_ITERATIONS_FOLLOWED = 48
# The atomics that keep an extreme, and which. They differ only over NaN.
_EXTREMES = {
    **dict.fromkeys(["maximum", "larger", "fmax", "unless_less"], "maximum"),
    **dict.fromkeys(["minimum", "smaller", "fmin", "unless_more"], "minimum"),
}


class _Meeting(NamedTuple):
    touch: Touch
    iteration: tuple[int, ...]


class Dependences:
    def __init__(
        self,
        loop: ir.Region,
        walk: Walk,
        layouts: Sequence[Layout],
        updates: Mapping[ir.Store, Update],
    ) -> None:
        self.loop, self.walk = loop, walk
        self.counts = walk.extents[loop].counts
        self.counts += loop.size if isinstance(loop, ir.Groups) else ()
        self.counters, self.varying = loop.counters, ir.varying_in(loop)
        self.meetings = Meetings(walk, layouts, self.counters, self.counts, self.varying)
        own = {s.buffer for s in ir.find(loop.body, ir.Declare)}
        self.touches = {touch.access: touch for touch in walk.touches if touch.region is loop}
        self.updates: dict[ir.Store, Update] = {}
        for store, update in updates.items():
            if not any(self.meetings.may_share(store.buffer, other) for other in update.crossed):
                self.updates[store] = update
            elif update.owns_loads:
                self.updates[store] = update._replace(name=None)
        self.roles: dict[ir.Access, Role | None] = {}
        self.optional: dict[ir.Access, ir.Load] = {}  # stores, with the value that they may keep
        for store, update in self.updates.items():
            if update.name:
                self._cast(store, update, _EXTREMES.get(update.name, update.name))
        self.by_memory: dict[object, list[Touch]] = defaultdict(list)
        for access, touch in self.touches.items():
            if access.buffer not in own:
                self.by_memory[self.meetings.memory(access.buffer)].append(touch)

    def _cast(self, store: ir.Store, update: Update, family: str) -> None:
        """Give an update its roles. An extreme only ever moves one way, so a stale value of it may
        decide whether to try, and set flags. Any other load that is looked at is a plain read.

        `a[k] = min(a[k], x)` is taken as `if x < a[k]: a[k] = x`, so others may read an element
        that it leaves as it is. Only the check at run time can tell."""
        is_optional = family in _EXTREMES and bool(update.path) and not update.has_control_flow
        self.roles[store] = Role(True, family)
        if is_optional:
            self.optional[store] = update.loads[0]
        for load in update.loads:
            if update.owns_loads and update.path and not is_optional:
                self.roles.setdefault(load, None)  # it is part of the store
            elif family in _EXTREMES and update.only_flags:
                self.roles.setdefault(load, Role(False, family))
            else:
                self.roles[load] = READS

    def _role(self, access: ir.Access) -> Role | None:
        """Whoever uses atomics has chosen an order, so those have none."""
        plain = READS if isinstance(access, ir.Load) else STORES
        return None if isinstance(access, ir.Atomic) else self.roles.get(access, plain)

    def atomic_updates(self) -> set[ir.Store]:
        stores = {
            write.access
            for group in self.by_memory.values()
            for write in group
            if isinstance(write.access, ir.Store) and self._may_be_atomic(write.access)
            if any(
                self._would_disturb(other.access) and self.meetings.may_meet(write, other)
                for other in (write, *(other for other in group if other is not write))
            )
        }
        for store in stores:
            if self.updates[store].name is None:
                raise _no_atomic(store)
        return stores

    def _may_be_atomic(self, store: ir.Store) -> bool:
        """If no atomic does an update, a loop has other ways, and groups may be keeping order."""
        if (update := self.updates.get(store)) is None or update.name:
            return update is not None
        is_free = isinstance(self.loop, ir.Groups) and update.owns_loads
        return is_free and not ir.find(self.loop.body, ir.Barrier, ir.Fence)

    def _would_disturb(self, other: ir.Access) -> bool:
        if isinstance(self.loop, ir.Groups):
            return other in self.updates or isinstance(other, ir.Atomic)
        return not isinstance(other, ir.Load)

    def totals(self, atomic: Collection[ir.Store]) -> set[ir.Store]:
        """The atomic sums of floats into one element that nothing else in the region touches."""
        parts = self._parts_of_sums(atomic)
        return {
            write.access
            for group in self.by_memory.values()
            for write in group
            if isinstance(write.access, ir.Store)
            and write.access in parts
            and write.access.buffer.type.kind in "fc"
            and all(ir.is_invariant(position, self.varying) for position in write.access.index)
            and not any(
                o.access not in parts and self.meetings.may_overlap(write, o) for o in group
            )
        }

    def accumulators(self, atomic: Collection[ir.Store]) -> set[ir.Buffer]:
        """The arrays in whose memory the region does nothing but atomic sums."""
        parts = self._parts_of_sums(atomic)
        groups = (g for g in self.by_memory.values() if all(t.access in parts for t in g))
        return {touch.access.buffer for group in groups for touch in group}

    def _parts_of_sums(self, atomic: Collection[ir.Store]) -> set[ir.Access]:
        sums = [s for s in atomic if self.updates[s].name == "add" and self.updates[s].owns_loads]
        return {*sums, *(load for store in sums for load in self.updates[store].loads)}

    @cached_property
    def suspects(self) -> list[Pair]:
        """Each is a write and an access that may conflict with it."""
        pairs = []
        for group in self.by_memory.values() if isinstance(self.loop, ir.Parallel) else ():
            cast = [(touch, role) for touch in group if (role := self._role(touch.access))]
            for n, (write, role) in enumerate(cast):
                for m, (other, its) in enumerate(cast) if role.writes else ():
                    is_new = m > n or not its.writes
                    if is_new and role.clashes(its) and self.meetings.may_meet(write, other):
                        pairs.append((write, other))
        return pairs

    def remedies(
        self, transactions: Mapping[ir.Access, Transaction], kernel: str
    ) -> Iterator[Transaction | Watch]:
        """The suspects in one memory all become transactions, or else are all watched."""
        for group in self.by_memory.values():
            own = {touch.access for touch in group}
            pairs = [pair for pair in self.suspects if pair[0].access in own]
            touches = {touch.access: touch for pair in pairs for touch in pair}
            if all(self._is_settled(pair, transactions) for pair in pairs):
                yield from (transactions[access] for access in touches)
            elif not ir.find(self.loop.body, ir.Fence):  # which orders iterations by hand
                cast = [(touch, role) for s, touch in touches.items() if (role := self._role(s))]
                yield plan_watch(kernel, self.loop, cast, self.optional, self.meetings)

    def _is_settled(self, pair: Pair, transactions: Mapping[ir.Access, Transaction]) -> bool:
        one, other = (transactions.get(touch.access) for touch in pair)
        if not (one and other and one.formula == other.formula):
            return False
        if pair[0].access.buffer.type != pair[1].access.buffer.type:
            return False
        apart = ([*map(self.touches.get, both)] for both in (*one.apart, *other.apart))
        return not any(a and b and self.meetings.may_overlap(a, b) for a, b in apart)

    def refuse_if_proved(self, follow: Callable[[Pins], Walk], kernel: str) -> None:
        pairs = [pair for pair in self.suspects if not any(t.access in self.optional for t in pair)]
        for write, other in pairs:
            if isinstance(other.access, ir.Load) and write.access not in self.updates:
                _refuse_shared_scratch(write.access)
        # In a serial loop, an extent that changes may still be exact in each turn.
        if not (self.walk.extents[self.loop].is_exact or self.loop in self.walk.repeats):
            return
        conflicts = {(a.access, b.access) for pair in pairs for a, b in (pair, pair[::-1])}
        general = {touch.access: touch for pair in pairs for touch in pair}
        seen: dict[tuple[object, int], list[_Meeting]] = defaultdict(list)
        queue = [(pins, True) for pins in self._samples()]
        tried: set[object] = set()
        while queue and len(tried) < _MOST_ITERATIONS_FOLLOWED:
            pins, is_sample = queue.pop(0)
            if (key := frozenset(pins.items())) in tried:
                continue
            tried.add(key)
            iteration = tuple(pins[counter] for counter in self.counters)
            reached = [touch for touch in follow(pins).touches if touch.access in general]
            placed = [t for t in reached if not (t.guards or any(i.form.terms for i in t.position))]
            if reached and not (placed or seen):
                return  # The data decide these accesses, so only the check at run time can tell.
            for touch in placed:
                place = (
                    (touch.turn, self.meetings.memory(touch.access.buffer)),
                    self.meetings.bytes(touch)[0],
                )
                for met, when in seen[place]:
                    if when != iteration and (touch.access, met.access) in conflicts:
                        raise self._refusal(kernel, touch, met)
                seen[place].append(_Meeting(touch, iteration))
                for partner in general.values() if is_sample else ():
                    if (touch.access, partner.access) in conflicts:
                        solution = self._solve(partner, place[1])
                        queue += [(pins | solution, False)] if solution is not None else []

    def _refusal(self, kernel: str, *touches: Touch) -> Exception:
        write, other = sorted(touches, key=lambda touch: isinstance(touch.access, ir.Load))
        update = self.updates.get(write.access) if isinstance(write.access, ir.Store) else None
        if update and not update.name and other.access in update.loads:
            return _no_atomic(write.access)
        sides = (([t.access], [index.low for index in t.position]) for t in (write, other))
        return dependence_error(kernel, *sides)

    def _samples(self) -> Iterator[Pins]:
        """The two ends and the middle of the loop, and a step from each along every axis."""
        counters = self.counters
        for share in (1, 0, 2):
            point = [(count - 1) * share // 2 for count in self.counts]
            yield dict(zip(counters, point, strict=True))
            for axis, count in enumerate(self.counts):
                moved = point[axis] + 1 if point[axis] + 1 < count else max(point[axis] - 1, 0)
                yield dict(zip(counters, point, strict=True)) | {counters[axis]: moved}

    def _solve(self, touch: Touch, address: int) -> Pins | None:
        """Values of the counters that bring an access to an address, as digits are found."""
        layout = self.meetings.layout(touch.access.buffer)
        forms = (index.form for index in touch.position)
        terms, offset = weighted_sum(zip(forms, layout.strides, strict=True))
        if not all(unknown in self.walk.dense for unknown, _ in terms):
            return None
        address -= layout.offset + offset
        digits = sorted(terms, key=lambda pair: -abs(pair[1]))
        origins = {u: self.walk.dense[u][weight < 0] for u, weight in digits}
        address -= sum(weight * origins[unknown] for unknown, weight in digits)
        pins = {}
        for unknown, weight in digits:
            low, high = self.walk.dense[unknown]
            steps = min(max(address // abs(weight), 0), high - low)
            pins[unknown] = origins[unknown] + (steps if weight > 0 else -steps)
            address -= steps * abs(weight)
        return pins if address == 0 else None


def _refuse_shared_scratch(write: ir.Access) -> None:
    if write.buffer.space == "private":
        raise refusal(
            write.at,
            "This array was made before the parallel loop, so all its iterations share it.",
            "Make the array inside the loop, where each iteration has its own.",
        )


def _no_atomic(store: ir.Access) -> Exception:
    return refusal(
        store.at,
        "Several iterations may meet at this element, and no atomic does this update.",
        "Update one element in each statement, by an operand of the array's type. To store its old"
        " value too, take that from `tg.atomic`. For the position of an extreme, use a second loop."
        " Or loop with `range`.",
    )
