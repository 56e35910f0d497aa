"""Finds the stores in parallel loops that update an element by a reduction's operation.

However it is spelled, an update is a load, a path of operations of one family, and a store to the
same place. It stays exactly that unless a launch lets iterations meet there; then it is made atomic.
"""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.folding import constant_difference
from triga.compiler.passes.reductions import family_of

_LONGEST_PATH = 64


class Update(NamedTuple):
    load: ir.Load
    name: str | None  # of the atomic that can replace it, if there is one
    path: dict[ir.Op, tuple[int, ...]]  # which operands lead back to the load
    crossed: frozenset[ir.Buffer]  # written between the load and the store
    owns_load: bool  # nothing else looks at what was loaded


def find_updates(block: ir.Block) -> dict[ir.Store, Update]:
    updates: dict[ir.Store, Update] = {}
    for loop in ir.find(block, ir.Parallel):
        uses = Counter(ir.uses(loop.body))
        uses.subtract(s.condition for s in ir.find(loop.body, ir.If) if s.shortcut)
        _scan(loop.body, {}, uses, updates)
    return updates


def _scan(
    block: ir.Block,
    fresh: dict[ir.Load, set[ir.Buffer]],
    uses: Counter[ir.Value],
    updates: dict[ir.Store, Update],
) -> None:
    """`fresh` holds the loads whose element has not been written since, and what else has."""
    for s in block.statements:
        if isinstance(s, ir.Load):
            fresh[s] = set()
        elif isinstance(s, ir.Store | ir.Atomic):
            for load, crossed in fresh.items():
                same_place = load.buffer is s.buffer and load.index == s.index
                if same_place and isinstance(s, ir.Store):
                    if update := _as_update(s, load, frozenset(crossed), uses):
                        updates[s] = update
            _write(s, fresh)
        elif isinstance(s, ir.If):
            sides = [{load: set(crossed) for load, crossed in fresh.items()} for _ in s.blocks]
            for side, inner in zip(sides, s.blocks, strict=True):
                _scan(inner, side, uses, updates)
        if s.blocks:
            for write in ir.find(ir.Block((s,)), ir.Store, ir.Atomic):
                _write(write, fresh)
        if isinstance(s, ir.Loop):
            _scan(ir.Block(s.head.statements + s.body.statements), dict(fresh), uses, updates)


def _write(write: ir.Store | ir.Atomic, fresh: dict[ir.Load, set[ir.Buffer]]) -> None:
    for load in list(fresh):
        if load.buffer is not write.buffer:
            fresh[load].add(write.buffer)
        elif not any(map(constant_difference, load.index, write.index)):
            del fresh[load]


def _as_update(
    store: ir.Store, load: ir.Load, crossed: frozenset[ir.Buffer], uses: Counter[ir.Value]
) -> Update | None:
    path: dict[ir.Op, tuple[int, ...]] = {}
    found: dict[ir.Value, frozenset[str] | None] = {load: frozenset()}

    def families(value: ir.Value, depth: int) -> frozenset[str] | None:
        """Those of the operations on the way from the load to a value. None if there is no way."""
        if value in found or not isinstance(value, ir.Op) or depth > _LONGEST_PATH:
            return found.get(value)
        found[value] = None
        if value.name in ("select", "cast"):
            positions = (1, 2) if value.name == "select" else (0,)
            sides = [families(value.args[position], depth + 1) for position in positions]
            if None not in sides:
                path[value], found[value] = positions, frozenset().union(*filter(None, sides))
            return found[value]
        for position, arg in enumerate(value.args):
            family = family_of(value, position)
            if family and (inner := families(arg, depth + 1)) is not None and inner <= {family}:
                path[value], found[value] = (position,), frozenset({family})
                break
        return found[value]

    names = families(store.value, 0)
    if not names or len(names) > 1:
        return None
    (name,) = names
    # No atomic multiplies complex numbers, or adds a float to an integer and then truncates.
    kinds = {value.type.kind.replace("u", "i") for value in (load, *path)}
    possible = len(kinds) == 1 and (name, load.type.kind) != ("mul", "c")
    own_uses = sum(op.args[position] is load for op in path for position in path[op])
    return Update(load, name if possible else None, path, crossed, uses[load] <= own_uses)
