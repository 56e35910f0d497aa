"""Whether the iterations of a parallel loop, or the items of a group kernel, meet in memory.

Two questions are asked, and each errs on its own safe side. An update is made atomic unless its
iterations *cannot* meet. A loop is refused only if two of them *do*: the proof is a pair of
iterations, found by sampling and by solving for addresses, and then followed through their guards.
Barriers may order the items of a group, so of a group kernel only the first question is asked.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from triga.compiler.analysis.meetings import Meetings
from triga.compiler.analysis.updates import Update
from triga.compiler.analysis.walk import Touch, Walk
from triga.compiler.diagnostics import refusal, source_line
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.affine import weighted_sum
from triga.compiler.signature import Layout

Pins: TypeAlias = dict[ir.Value, int]

_MOST_ITERATIONS_FOLLOWED = 48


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
        touches = [t for t in walk.touches if t.region is loop and t.access.buffer not in own]
        self.updates: dict[ir.Store, Update] = {}
        for store, update in updates.items():
            if not any(self.meetings.may_share(store.buffer, other) for other in update.crossed):
                self.updates[store] = update
            elif update.owns_loads:
                self.updates[store] = update._replace(name=None)
        owned = {load for u in self.updates.values() if u.owns_loads for load in u.loads}
        self.by_memory: dict[object, list[Touch]] = defaultdict(list)
        for touch in touches:
            if touch.access not in owned:
                self.by_memory[self.meetings.memory(touch.access.buffer)].append(touch)
        self.close_calls = [
            (write, other)
            for group in self.by_memory.values()
            for write in group
            if isinstance(write.access, ir.Store)
            for other in group
            if self._would_matter(write.access, other.access)
            and self.meetings.may_meet(write, other)
        ]

    def _would_matter(self, write: ir.Store, other: ir.Access) -> bool:
        """Of colliding plain stores one wins, and whoever uses atomics has chosen an order."""
        if isinstance(self.loop, ir.Groups):
            return write in self.updates and (other in self.updates or isinstance(other, ir.Atomic))
        return isinstance(other, ir.Load) or write in self.updates

    def atomic_updates(self) -> set[ir.Store]:
        stores = {
            write.access
            for write, other in self.close_calls
            if not isinstance(other.access, ir.Load) and isinstance(write.access, ir.Store)
        }
        if isinstance(self.loop, ir.Groups):
            # No atomic can be had for these, and the kernel may well keep its items apart.
            is_ordered = bool(ir.find(self.loop.body, ir.Barrier, ir.Fence))
            stores -= {
                store
                for store, update in self.updates.items()
                if update.name is None and (is_ordered or not update.owns_loads)
            }
        for store in stores:
            if self.updates[store].name is None:
                raise refusal(
                    store.at,
                    "Several iterations may meet at this element, and no atomic does this update.",
                    "Update one element in each statement, by an operand of the array's type. To"
                    " store its old value too, take that from `tg.atomic`. For the position of an"
                    " extreme, use a second loop. Or loop with `range`.",
                )
        return stores

    def totals(self, atomic: Collection[ir.Store]) -> set[ir.Store]:
        """The atomic sums of floats into one element that nothing else in the region touches."""
        sums = self._sums(atomic)
        return {
            write.access
            for group in self.by_memory.values()
            for write in group
            if isinstance(write.access, ir.Store)
            and write.access in sums
            and write.access.buffer.type.kind in "fc"
            and all(ir.is_invariant(position, self.varying) for position in write.access.index)
            and not any(o.access not in sums and self.meetings.may_overlap(write, o) for o in group)
        }

    def accumulators(self, atomic: Collection[ir.Store]) -> set[ir.Buffer]:
        """The arrays in whose memory the region does nothing but atomic sums."""
        sums = self._sums(atomic)
        groups = (g for g in self.by_memory.values() if all(t.access in sums for t in g))
        return {touch.access.buffer for group in groups for touch in group}

    def _sums(self, atomic: Collection[ir.Store]) -> set[ir.Store]:
        return {s for s in atomic if self.updates[s].name == "add" and self.updates[s].owns_loads}

    def suspects(self) -> list[tuple[Touch, Touch]]:
        """The close calls that no atomic would settle."""
        return [
            pair
            for pair in self.close_calls
            if pair[1].access not in self.updates and not isinstance(pair[1].access, ir.Atomic)
        ]

    def refuse_if_proved(self, follow: Callable[[Pins], Walk], kernel: str) -> None:
        pairs = self.suspects()
        # A counter that is read back, as in `out[n[0]] = x; n[0] += 1`, is at fault under any
        # condition that more than one iteration may pass.
        counters: set[ir.Access] = set()
        for write, other in (pair for pair in pairs if isinstance(pair[1].access, ir.Load)):
            if write.access not in self.updates:
                _refuse_shared_scratch(write.access)
            elif other.position == write.position and not any(i.form.terms for i in write.position):
                counters |= {write.access, other.access}
        # In a serial loop, an extent that changes may still be exact in each turn.
        if not pairs or not (
            self.walk.extents[self.loop].is_exact or self.loop in self.walk.repeats
        ):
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
            for touch in follow(pins).touches:
                is_sure = not touch.guards or touch.access in counters
                if (
                    touch.access not in general
                    or not is_sure
                    or any(i.form.terms for i in touch.position)
                ):
                    continue
                place = (
                    (touch.turn, self.meetings.memory(touch.access.buffer)),
                    self.meetings.bytes(touch)[0],
                )
                for met, when in seen[place]:
                    if when != iteration and (touch.access, met.access) in conflicts:
                        raise _dependence_error(kernel, touch, met)
                seen[place].append(_Meeting(touch, iteration))
                for partner in general.values() if is_sample else ():
                    if (touch.access, partner.access) in conflicts:
                        solution = self._solve(partner, place[1])
                        queue += [(pins | solution, False)] if solution is not None else []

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


def _dependence_error(kernel: str, *touches: Touch) -> ValueError:
    ordered = sorted(touches, key=lambda touch: isinstance(touch.access, ir.Load))
    lines = [f"The iterations of a parallel loop in kernel `{kernel}` depend on each other."]
    for who, (access, index, *_) in zip(("One", "Another"), ordered, strict=True):
        verb = "reads" if isinstance(access, ir.Load) else "writes"
        element = f"{access.buffer.name}[{', '.join(str(i.low) for i in index) or '()'}]"
        lines.append(f'  {who} {verb} {element} in file "{access.at.file}", line {access.at.line}')
        lines.append(f"    {source_line(access.at).strip()}")
    names = dict.fromkeys(f"`{touch.access.buffer.name}`" for touch in ordered)
    if len(names) > 1:
        lines.append(f"The arguments {' and '.join(names)} overlap in memory.")
    return ValueError("\n".join([*lines, "Write to a separate array, or loop with `range`."]))
