"""Finds races and reads of unset local memory, by remembering who touched each address.

Two accesses to one address race when different actors make them, their kinds clash, and nothing
orders them. Two things order accesses: a barrier, within a group, and the handshake of a fence
followed by an atomic on one side with an atomic on the other. Handshakes are not matched by
address, so a kernel that uses fences may hide a race, but no correct one is accused.

Going by address catches arguments that overlap. For each address and kind of access it is enough
to keep three: the first, which stands for the groups that have finished, and the last two made by
different actors, of which at least one is not the actor now asking.

Parallel loops that nest each have a history of their own. To the outer one, all that an inner one
does is the work of one iteration.
"""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.array_utils import byte_bounds

from triga.debug.source import Line

Array: TypeAlias = np.ndarray[Any, Any]


class Kind(enum.StrEnum):
    READ = "reads"
    WRITE = "writes"
    UPDATE = "updates"  # An atomic, or an update of an element that is made one.
    KEEP = "may update"  # The load of such an update. Its store counts if it changes the element.
    EXCHANGE = "exchanges"  # The one atomic that may be the first to set an element.
    COMPARE = "compares and swaps"  # `cas`, which is meant to be preceded by a plain read.


_CLASHES = {
    Kind.READ: (Kind.WRITE, Kind.UPDATE, Kind.EXCHANGE),
    Kind.WRITE: tuple(Kind),
    Kind.UPDATE: (Kind.READ, Kind.WRITE),
    Kind.KEEP: (Kind.WRITE,),
    Kind.EXCHANGE: (Kind.READ, Kind.WRITE),
    Kind.COMPARE: (Kind.WRITE,),
}
_SETTING = {Kind.WRITE, Kind.EXCHANGE}
# The elements of a smaller array that a kernel makes may be reductions, however those are spelled.
_LARGEST_IN_VARIABLES = 64


class Actor:
    """An iteration of a parallel loop, an item of a group, or a whole group."""

    def __init__(self, noun: str, position: object, group: Actor | None = None) -> None:
        self.noun, self.position, self.group = noun, position, group
        # When it last did each of these, on the clock of its `Memory`.
        self.last_barrier = self.last_fence = self.last_atomic = 0

    def __str__(self) -> str:
        return f"{self.noun} {self.position}" + (f" of {self.group}" if self.group else "")


@dataclass(eq=False)
class Shared:
    """An argument, a local array, or one that serial code has made."""

    name: str | None  # A local array takes the name by which it is first indexed.
    array: Array
    allocated_on: Line | None

    def __post_init__(self) -> None:
        self.start, self.stop = byte_bounds(self.array)
        self.origin = _origin(self.array)
        # The size of the pieces that are tracked. Each half of a complex number has a view.
        self.grain = self.array.real.itemsize

    def element_at(self, address: int) -> str:
        starts = _addresses(self.array)
        found = np.argwhere((starts <= address) & (address < starts + self.array.itemsize))
        index = ", ".join(map(str, found[0])) if len(found) else "..."
        return f"{self.name or 'local'}[{index or '()'}]"


class Access(NamedTuple):
    actor: Actor
    kind: Kind
    line: Line
    shared: Shared
    time: int

    def describe(self, address: int) -> str:
        return f"{self.actor} {self.kind} `{self.shared.element_at(address)}` on {self.line}"


History: TypeAlias = dict[int, dict[Kind, list[Access]]]


class Memory:
    """The arrays of one launch that several actors can reach, and the history of each address."""

    def __init__(
        self, arguments: Iterable[tuple[str, Array]], fetch: Callable[[Any], Array]
    ) -> None:
        self._fetch = fetch
        self._fetched: dict[int, tuple[object, Array]] = {}
        self.actor: Actor | None = None  # None in serial code, which cannot race.
        self.progress = 0  # Counts the events that could release a waiting loop.
        self.abandoned = False
        self.nan_was_offered = False  # By the `min` or `max` whose result is about to be stored.
        # For each float16 reduction, what its variable was last given, and that before rounding.
        self.half_totals: dict[object, tuple[np.float16, np.float32]] = {}
        self._offered_nan: set[int] = set()
        self._clock = 0
        self._shared: dict[int, Shared] = {}
        self._history: History = {}
        self._around: list[tuple[Actor, History]] = []  # Of the loops around the innermost one.
        self._unset_read: tuple[Access, int] | None = None
        for name, array in arguments:
            self._shared.setdefault(id(array), Shared(name, array, None))
        for one in self._shared.values():
            for other in self._shared.values():
                if one.start < other.stop and other.start < one.stop:
                    one.grain = math.gcd(one.grain, other.grain, one.origin - other.origin)

    @property
    def in_parallel_loop(self) -> bool:
        return self.actor is not None and self.actor.group is None

    def updates_are_atomic(self, container: Any) -> bool:
        """They are in a parallel loop, and on the arguments of a group kernel."""
        if self.actor is None or self.in_parallel_loop:
            return self.in_parallel_loop
        shared = self.find(container) if isinstance(container, np.ndarray) else None
        return shared is not None and shared.allocated_on is None

    def on_host(self, value: Any) -> Any:
        """The value, or a NumPy copy if it is another kind of array, as a global may be."""
        if isinstance(value, np.ndarray | np.generic) or not hasattr(type(value), "__dlpack__"):
            return value
        if id(value) not in self._fetched:
            self._fetched[id(value)] = value, self._fetch(value)
        return self._fetched[id(value)][1]

    def find(self, array: Array) -> Shared | None:
        """The argument or local array that `array` is, or is a view of. None if it is private."""
        if shared := self._shared.get(id(array)):
            return shared
        if array.base is None:
            return None
        origin = _origin(array)
        return next((s for s in self._shared.values() if s.start <= origin < s.stop), None)

    def add_local(self, array: Array, line: Line) -> None:
        self._shared[id(array)] = Shared(None, array, line)

    def drop_local(self, array: Array) -> None:
        shared = self._shared.pop(id(array))
        for address in range(shared.start, shared.stop, shared.grain):
            self._history.pop(address, None)

    @contextmanager
    def parallel_loop(self, variables: Mapping[str, Any]) -> Iterator[Actor | None]:
        """Gives the iteration that the loop stands in, if there is one."""
        given = dict(self._shared)
        if outer := self.actor:
            self._around.append((outer, self._history))
            self._history = {}
        for name, value in () if outer else variables.items():
            is_large = isinstance(value, np.ndarray) and value.size > _LARGEST_IN_VARIABLES
            if is_large and self.find(value) is None:  # so the kernel has made it
                self._shared[id(value)] = Shared(name, value, None)
        try:
            yield outer
        finally:
            if outer:
                self.actor, self._history = self._around.pop()
            else:
                self.actor, self._shared = None, given
                self.forget()

    def forget(self) -> None:
        """Note the end of a parallel loop, which orders everything."""
        self._history.clear()
        self._offered_nan.clear()
        self.half_totals.clear()

    def barrier(self, group: Actor) -> None:
        self.report_unset_read()
        group.last_barrier = self._tick()

    def fence(self) -> None:
        if actor := self.actor:
            actor.last_fence = (actor.group or actor).last_fence = self._tick()

    def atomic(self) -> None:
        if actor := self.actor:
            actor.last_atomic = (actor.group or actor).last_atomic = self._tick()

    def touch(
        self,
        kind: Kind,
        line: Line,
        array: Array,
        index: Any = ...,
        same_value: bool = False,
        only: Array | None = None,
    ) -> None:
        """Note an access to `array[index]`. `same_value` marks a store that changes nothing."""
        if self.actor is None or (shared := self.find(array)) is None:
            return
        access = Access(self.actor, kind, line, shared, self._tick())
        # Of colliding stores in a loop one wins. Between items it is a slip, unless they agree.
        may_collide = kind is Kind.WRITE and (same_value or self.in_parallel_loop)
        starts = _selected_addresses(shared, array, index)
        for start in starts if only is None else itertools.compress(starts, only):
            for address in range(start, start + array.itemsize, shared.grain):
                for actor, history in self._around:
                    self._record(history, access._replace(actor=actor), address, may_collide)
                self._record(self._history, access, address, may_collide)

    def touch_changed(self, line: Line, array: Array, index: Any, before: bytes) -> None:
        """Note an update of those elements of `array[index]` that are not as they were."""
        bits = np.dtype((np.void, array.itemsize))
        differs = np.frombuffer(array[index].tobytes(), bits) != np.frombuffer(before, bits)
        self.touch(Kind.UPDATE, line, array, index, only=differs)

    def nan_wins_at(self, array: Array, index: Any) -> bool:
        """Whether an element that was just updated has met both a NaN and several iterations."""
        offered, self.nan_was_offered = self.nan_was_offered, False
        shared = self.find(array) if offered or self._offered_nan else None
        for address in _selected_addresses(shared, array, index) if shared else ():
            if offered:
                self._offered_nan.add(address)
            if address in self._offered_nan:
                actor, history = self._around[0] if self._around else (self.actor, self._history)
                return history[address][Kind.KEEP][0].actor is not actor
        return False

    def report_unset_read(self) -> None:
        """Raise for a read of unset memory that has waited, in vain, to turn out to be a race."""
        if self._unset_read:
            access, address = self._unset_read
            raise ValueError(
                f"unset local memory: {access.describe(address)}, but nothing has been stored "
                f"there since the array was made on {access.shared.allocated_on}"
            )

    def _record(self, whole: History, access: Access, address: int, may_collide: bool) -> None:
        history = whole.setdefault(address, {})
        for kind in _CLASHES[access.kind]:
            for earlier in history.get(kind, ()):
                if not (may_collide and kind is Kind.WRITE) and not _ordered(earlier, access):
                    self._unset_read = None
                    raise ValueError(_race_report(earlier, access, address))
        unset = access.shared.allocated_on and _SETTING.isdisjoint(history)
        if unset and access.kind not in _SETTING and not self._unset_read:
            self._unset_read = access, address
        kept = history.setdefault(access.kind, [])
        if len(kept) > 1 and kept[-1].actor is access.actor:
            kept.pop()
        kept.append(access)
        if len(kept) > 3:
            del kept[1]

    def _tick(self) -> int:
        self._clock += 1
        return self._clock


def _ordered(earlier: Access, later: Access) -> bool:
    first, second = earlier.actor, later.actor
    if first is second:
        return True
    if first.group is not second.group:
        first, second = first.group or first, second.group or second
    elif first.group and first.group.last_barrier > earlier.time:
        return True
    return min(first.last_fence, first.last_atomic, second.last_atomic) > earlier.time


def _race_report(earlier: Access, later: Access, address: int) -> str:
    if later.actor.group is None:
        advice = "Iterations run in any order: write to another array, or use two loops."
    elif later.actor.group is earlier.actor.group:
        advice = "Put a tg.barrier() between the two, or use tg.atomic."
    else:
        advice = "Groups run in any order: use tg.atomic, or two launches."
    overlap = "" if earlier.shared is later.shared else ", which is the same memory"
    return f"race: {earlier.describe(address)}, and {later.describe(address)}{overlap}. {advice}"


def _origin(array: Array) -> int:
    address: int = array.__array_interface__["data"][0]
    return address


def _addresses(array: Array) -> Array:
    addresses = np.full(array.shape, _origin(array))
    for axis, stride in enumerate(array.strides):
        addresses.swapaxes(axis, -1)[...] += np.arange(array.shape[axis]) * stride
    return addresses


def _selected_addresses(shared: Shared, array: Array, index: Any) -> list[int]:
    parts = index if isinstance(index, tuple) else (index,)
    if len(parts) == array.ndim and all(isinstance(part, int | np.integer) for part in parts):
        address = shared.origin if array is shared.array else _origin(array)
        for part, length, stride in zip(parts, array.shape, array.strides, strict=True):
            address += int(part) % length * stride
        return [address]
    selected = array[index]
    is_view = isinstance(selected, np.ndarray) and np.may_share_memory(selected, array)
    addresses = _addresses(selected) if is_view else _addresses(array)[index]
    return list(map(int, np.ravel(addresses)))
