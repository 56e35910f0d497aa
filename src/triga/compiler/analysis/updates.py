"""Finds the stores in parallel regions that update an element by a reduction's operation.

However it is spelled, an update is a load, a path of operations of one family, and a store to the
same place. The path may lead through branches and loops. An update stays exactly as it was written
unless a launch lets iterations meet there; then it is made atomic.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from triga.compiler.analysis.guards import Guard, Implications, consequences
from triga.compiler.analysis.overflow import overflow_checks
from triga.compiler.analysis.places import Places, differ
from triga.compiler.analysis.reductions import families_absorbed_by, family_of
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.folding import is_op
from triga.compiler.ir.operations import FITS
from triga.compiler.ir.types import BOOL

_LONGEST_PATH = 64
# The atomics that keep the greater and the lesser float, by whether a NaN passes the guard.
_EXTREMES = {False: ("larger", "smaller"), True: ("unless_less", "unless_more")}

# For each value between a load and a store, which of its sources lead back to the load.
Steps: TypeAlias = dict[ir.Value, tuple[int, ...]]
# For each load, the writes since then that may have reached its element.
Crossings: TypeAlias = dict[ir.Load, tuple[ir.Store | ir.Atomic, ...]]
Guards: TypeAlias = tuple[Guard, ...]


class Update(NamedTuple):
    loads: tuple[ir.Load, ...]  # several, if each side of a branch has its own
    name: str | None  # of the atomic that can replace it, if there is one
    path: Steps  # empty for `if x > a[k]: a[k] = x`
    crossed: frozenset[ir.Buffer]  # other arrays, written between the load and the store
    overwrites: tuple[ir.Store, ...]  # earlier stores that it undoes if their indices are equal
    owns_loads: bool = True  # nothing else looks at what was loaded
    only_flags: bool = True  # or else more than flags depends on that

    @property
    def has_control_flow(self) -> bool:
        return any(isinstance(value, ir.Variable) for value in self.path)


def find_updates(block: ir.Block) -> dict[ir.Store, Update]:
    loops = ir.find(block, ir.Parallel, ir.Groups)
    return {store: update for loop in loops for store, update in _Finder(loop).updates().items()}


class _Finder:
    def __init__(self, loop: ir.Region) -> None:
        self.uses = Counter(ir.uses(loop.body))
        self.uses.subtract(s.condition for s in ir.find(loop.body, ir.If) if s.shortcut)
        tests = (op for op in ir.find(loop.body, ir.Op) if op.name in FITS.values())
        self.uses.subtract(v for s in (*tests, *overflow_checks(loop.body)) for v in s.operands)
        self.merges = ir.merges(loop.body)
        self.found: dict[ir.Store, Update] = {}
        self.tangled: set[ir.Store] = set()  # with another write to the same array on the way
        self.body, self.implications = loop.body, Implications(loop.body)
        self.places = Places(loop.body, self.implications)
        names = loop.reductions if isinstance(loop, ir.Parallel) else ()
        pairs = zip(loop.body.yields, names, strict=False)
        self.totals = tuple(value for value, name in pairs if name not in ("and", "or"))
        self._scan(loop.body, {}, ())

    def updates(self) -> dict[ir.Store, Update]:
        by_load = defaultdict(list)
        for store, update in self.found.items():
            for load in update.loads:
                by_load[load].append(store)
        updates = {}
        for store, update in self.found.items():
            if not update.path:
                updates[store] = self._without_witnesses(store, update)
                continue
            sharing = {other for load in update.loads for other in by_load[load]}
            owned = self._is_owned(update.loads, sharing)
            is_plain = not update.has_control_flow and store not in self.tangled
            # Where others look at the running value, only a plain path can be done twice over.
            if owned and (is_plain or len(sharing) == 1):
                updates[store] = update
            elif is_plain:
                updates[store] = self._without_witnesses(store, update)._replace(owns_loads=False)
            elif owned or len(sharing) > 1:
                updates[store] = update._replace(name=None, owns_loads=owned)
        return updates

    def _without_witnesses(self, store: ir.Store, update: Update) -> Update:
        """The load of an atomic update may be stale, so nothing but flags may be stored from it."""
        writes, is_yielded = consequences(self.body, update.loads)
        others = [write for write in writes if write is not store]
        shared = [write for write in others if write.buffer.space != "private"]
        name = update.name if all(map(_sets_a_flag, shared)) else None
        is_counted = (
            is_yielded and consequences(replace(self.body, yields=self.totals), update.loads)[1]
        )
        only_flags = all(map(_sets_a_flag, others)) and not is_counted
        return update._replace(
            name=name, owns_loads=not others and not is_yielded, only_flags=only_flags
        )

    def _is_owned(self, loads: Sequence[ir.Load], stores: Collection[ir.Store]) -> bool:
        """Whether the values on the paths from loads to stores are used by those paths alone."""
        paths = [self.found[store].path for store in stores]
        steps = {(value, n) for path in paths for value, leading in path.items() for n in leading}
        own = Counter(store.value for store in stores)
        for value, position in steps:
            # A loop's result is what it carries, which is no further use of that.
            if len(sources := self._sources(value)) > 1 or isinstance(value, ir.Op):
                own[sources[position]] += 1
        return all(self.uses[value] <= own[value] for value in (*loads, *(v for v, _ in steps)))

    def _sources(self, value: ir.Value) -> Sequence[ir.Value]:
        return value.args if isinstance(value, ir.Op) else self.merges.get(value, ())

    def _scan(self, block: ir.Block, crossings: Crossings, guards: Guards) -> None:
        for s in block.statements:
            if isinstance(s, ir.Load):
                crossings[s] = ()
            elif isinstance(s, ir.Store):
                self._consider(s, crossings, block, guards)
            elif ir.contains(s, ir.Barrier):
                crossings.clear()  # what is read before one and stored after is no update
            born: Crossings = {}
            if isinstance(s, ir.If):
                for side, holds in zip(s.blocks, (True, False), strict=True):
                    self._scan(side, inner := dict(crossings), (*guards, Guard(s.condition, holds)))
                    born |= {load: inner[load] for load in inner if load not in crossings}
            for write in ir.find(ir.Block((s,)), ir.Store, ir.Atomic):
                self._cross(write, crossings)
            crossings |= born
            if isinstance(s, ir.Loop):
                self._scan(ir.Block(s.head.statements + s.body.statements), dict(crossings), guards)

    def _cross(self, write: ir.Store | ir.Atomic, crossings: Crossings) -> None:
        for load in crossings:
            if not differ(load, write):
                crossings[load] += (write,)

    def _consider(
        self, store: ir.Store, crossings: Crossings, block: ir.Block, guards: Guards
    ) -> None:
        loads = [load for load in crossings if self.places.of(load) == self.places.of(store)]
        if not loads:
            return
        path: Steps = {}
        names = self._families(store.value, path, dict.fromkeys(loads, frozenset()), 0)
        if names is None:
            kept = ((load, self._extreme_kept(guards, load, store.value)) for load in loads[::-1])
            load, names = next((pair for pair in kept if pair[1]), (loads[0], None))
            path, loads = {}, [load]
        else:
            reached = {self._sources(value)[n] for value in path for n in path[value]}
            loads = [load for load in loads if load in reached]
        if names is None or len(names) > 1 or not loads:
            return
        if not all(np.can_cast(loads[0].type, value.type) for value in path):
            return  # Rounding the old value is no reduction.
        # A path with no operation is what remains of a loop that adds zero.
        (name,) = names or ["or" if loads[0].type == BOOL else "add"]
        # No atomic multiplies complex numbers, or adds a float to an integer and then truncates.
        kinds = {value.type.kind.replace("u", "i") for value in (*loads, *path)}
        possible = len(kinds) == 1 and (name, kinds) != ("mul", {"c"})
        writes = dict.fromkeys(write for load in loads for write in crossings[load])
        same_array = [write for write in writes if write.buffer is store.buffer]
        before = _stores_before(store, block) if same_array else []
        overwrites = tuple(write for write in before if write in same_array)
        if same_array:
            self.tangled.add(store)
            is_in_scope = not any(isinstance(value, ir.Variable) for value in path)
            possible &= is_in_scope and len(overwrites) == len(same_array)
        crossed = frozenset(write.buffer for write in writes) - {store.buffer}
        atomic = name if possible else None
        self.found[store] = Update(tuple(loads), atomic, path, crossed, overwrites)

    def _extreme_kept(
        self, guards: Guards, load: ir.Load, stored: ir.Value
    ) -> frozenset[str] | None:
        """The atomic that `if wanted and x > a[k]: a[k] = x` and its like stand for."""
        if is_op(stored, "select") and load in stored.args[1:]:
            is_first = stored.args[2] is load
            guards, stored = (Guard(stored.args[0], is_first),), stored.args[1 if is_first else 2]
        for order in (order for guard in guards for order in self.implications.orders(*guard)):
            bare = (v.args[0] if is_op(v, "cast") else v for v in (*order[:2], stored))
            lesser, greater, offered = bare
            names = _EXTREMES[order.or_nan] if load.type.kind == "f" else ("maximum", "minimum")
            for held, other, name in zip((lesser, greater), (greater, lesser), names, strict=True):
                if held is load and self.places.number(other) is self.places.number(offered):
                    return frozenset({name})
        return None

    def _families(
        self, value: ir.Value, path: Steps, found: dict[ir.Value, frozenset[str] | None], depth: int
    ) -> frozenset[str] | None:
        """Those of the operations on the way from the load to a value. None if there is no way."""
        sources = self._sources(value)
        if value in found or not sources or depth > _LONGEST_PATH:
            return found.get(value)
        # A loop's next turn may lead back to this value, which is taken on trust until then.
        steps, found[value] = len(path), frozenset()
        if isinstance(value, ir.Op) and value.name not in ("select", "cast"):
            for position, source in enumerate(sources):
                family = family_of(value, position)
                inner = self._families(source, path, found, depth + 1) if family else None
                if family and inner is not None and inner <= {family}:
                    path[value], found[value] = (position,), frozenset({family})
                    return found[value]
        else:
            # Each path that meets here comes from the load, or is what folding made of `t & 0`.
            met = range(is_op(value, "select"), len(sources))
            absorbed = [each for n in met if (each := families_absorbed_by(sources[n]))]
            positions = tuple(n for n in met if not families_absorbed_by(sources[n]))
            sides = [self._families(sources[n], path, found, depth + 1) for n in positions]
            if sides and None not in sides:
                names = frozenset[str]().union(*filter(None, sides))
                names |= {each[0] for each in absorbed if names.isdisjoint(each)}
                path[value], found[value] = positions, names
                return names
        for trusting in list(path)[steps:]:
            del path[trusting], found[trusting]
        found[value] = None
        return None


def _sets_a_flag(write: ir.Store | ir.Atomic) -> bool:
    return isinstance(write, ir.Store) and isinstance(write.value, ir.Constant)


def _stores_before(store: ir.Store, block: ir.Block) -> list[ir.Store]:
    """The stores of its block that come before it, back to where its array is otherwise used."""
    stores = []
    for s in reversed(block.statements[: block.statements.index(store)]):
        if isinstance(s, ir.Store):
            stores.append(s)
        elif any(inner.buffer is store.buffer for inner in ir.accesses(ir.Block((s,)))):
            break
    return stores
