"""Lets a `range` loop count in parallel, as in `counts[label[i]] += 1`, by making that atomic.

Updates of integers give the same bits in any order. Those of floats would differ from run to run,
so their loops stay serial.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Values
from triga.compiler.ir.operations import identity
from triga.compiler.ir.rewriter import Rewriter

# The atomic that stands for each operation.
_ATOMICS = {"sub": "add", "max": "maximum", "min": "minimum"}
_ATOMICS |= {name: name for name in ("add", "and", "or", "xor", "maximum", "minimum")}


def counts_in(loop: ir.Loop, arrays: Collection[ir.Buffer]) -> dict[ir.Store, ir.Load] | None:
    """The updates of these arrays, if those hold integers and each is only updated, in one way."""
    uses, found = Counter(ir.uses(loop.body)), dict(_updates(loop.body, arrays))
    names = defaultdict(set)
    for store, load in found.items():
        assert isinstance(store.value, ir.Op)
        if uses[load] > 1 or uses[store.value] > 1:
            return None
        names[store.buffer].add(_ATOMICS[store.value.name])
    accesses = {s for s in ir.accesses(loop.body) if s.buffer in arrays}
    is_all = accesses == {*found, *found.values()}
    return found if is_all and all(len(each) == 1 for each in names.values()) else None


def _updates(block: ir.Block, arrays: Collection[ir.Buffer]) -> Iterator[tuple[ir.Store, ir.Load]]:
    fresh: set[ir.Value] = set()  # loads since the last write
    for s in block.statements:
        if isinstance(s, ir.Load):
            fresh.add(s)
        elif isinstance(s, ir.Store) and s.buffer in arrays and s.buffer.type.kind in "iu":
            op = s.value
            if isinstance(op, ir.Op) and op.name in _ATOMICS:
                for load in op.args[:1] if op.name == "sub" else op.args:
                    if isinstance(load, ir.Load) and load in fresh and _place(load) == _place(s):
                        yield s, load
        if ir.contains(s, ir.Store, ir.Atomic):
            fresh.clear()
        for inner in s.blocks:
            yield from _updates(inner, arrays)


def _place(access: ir.Access) -> object:
    return access.buffer, access.index


def made_atomic(block: ir.Block, updates: dict[ir.Store, ir.Load]) -> ir.Block:
    def rule(copy: Rewriter, s: ir.Statement) -> Values | None:
        if not isinstance(s, ir.Store) or s not in updates:
            return None
        op = s.value
        assert isinstance(op, ir.Op)
        name = _ATOMICS[op.name]
        args = (identity(name, op.type) if a is updates[s] else copy.value(a) for a in op.args)
        copy.build.atomic(name, s.buffer, copy.index(s), copy.build.op(op.name, *args))
        return ()

    return Rewriter(rule=rule).run(block)
