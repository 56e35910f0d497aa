"""Removes whatever has no bearing on memory, errors or synchronisation."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TypeVar

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.operations import runs_of

Item = TypeVar("Item")


def prune(block: ir.Block, unwanted: Collection[object] = ()) -> ir.Block:
    """The `unwanted` statements go too, unless something needs their values."""
    needs: dict[object, list[object]] = defaultdict(list)
    pending: list[object] = list(block.yields)
    _scan(block, None, needs, pending)
    # In a part of a kernel, an array that was declared outside it may be read afterwards.
    for node, writes in needs.items():
        is_private = isinstance(node, ir.Buffer) and node.space == "private"
        if is_private and not any(isinstance(s, ir.Declare) for s in writes):
            pending += writes
    pending = [root for root in pending if root not in unwanted]
    live: set[object] = set()
    while pending:
        if (node := pending.pop()) not in live:
            live.add(node)
            pending += needs.get(node, ())
    return _filter(block, live, block.yields)


def _scan(
    block: ir.Block, owner: object, needs: dict[object, list[object]], roots: list[object]
) -> None:
    for s in block.statements:
        needs[s].append(owner)
        if s.blocks:
            needs[s] += ir.controls(s)
            for variable, sources in ir.joins(s):
                needs[variable] += [s, *sources]
            if isinstance(s, ir.Loop | ir.Parallel) and s.reductions:
                _tie_runs(s.carried, s.reductions, needs)
        else:
            needs[s] += s.operands
            if isinstance(s, ir.Load | ir.Atomic):
                needs[s].append(s.buffer)
            if isinstance(s, ir.Store | ir.Declare) and s.buffer.space in ("private", "local"):
                needs[s.buffer].append(s)
            elif not isinstance(s, ir.Op | ir.Load | ir.Collective):
                roots.append(s)
        for inner in s.blocks:
            _scan(inner, s, needs, roots)


def _tie_runs(
    carried: Sequence[ir.Value], reductions: Sequence[str], needs: dict[object, list[object]]
) -> None:
    """Partial results are joined by a selection's key and place, or by both parts of a product."""
    for run in runs_of(reductions):
        pairs = zip(carried[run], reductions[run], strict=True)
        deciding = [value for value, name in pairs if name != "with"]
        for value in carried[run]:
            needs[value] += deciding


def _filter(block: ir.Block, live: set[object], yields: Sequence[ir.Value]) -> ir.Block:
    kept = (_trim(s, live) if s.blocks else s for s in block.statements if s in live)
    return ir.Block(tuple(kept), tuple(yields))


def _trim(s: ir.Statement, live: set[object]) -> ir.Statement:
    if isinstance(s, ir.Groups):
        return replace(s, body=_filter(s.body, live, ()))
    assert isinstance(s, ir.If | ir.Loop | ir.Parallel)
    wanted = [value in live for value in (s.results if isinstance(s, ir.If) else s.carried)]

    def some(items: Sequence[Item]) -> tuple[Item, ...]:
        return tuple(item for item, keep in zip(items, wanted, strict=False) if keep)

    def inner(block: ir.Block) -> ir.Block:
        return _filter(block, live, some(block.yields))

    if isinstance(s, ir.If):
        return replace(s, then=inner(s.then), otherwise=inner(s.otherwise), results=some(s.results))
    loop = replace(
        s,
        carried=some(s.carried),
        initial=some(s.initial),
        body=inner(s.body),
        results=some(s.results),
    )
    if isinstance(loop, ir.Loop):
        loop = replace(loop, head=_filter(loop.head, live, loop.head.yields))
    return replace(loop, reductions=some(loop.reductions)) if loop.reductions else loop
