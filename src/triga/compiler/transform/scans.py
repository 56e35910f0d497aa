"""Finds scans: reductions whose running value the loop reads, as in `s += a[i]; out[i] = s`.

Leave out all that only looks at such values, and an ordinary reduction must remain. Any stretch of
the turns can then be given its starting values from the totals of the stretches before it.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from triga.compiler.analysis.carries import Carries, sort_carried
from triga.compiler.analysis.paths import dependents
from triga.compiler.analysis.reductions import Chains, NoReductionError
from triga.compiler.analysis.selections import find_selection
from triga.compiler.ir import nodes as ir
from triga.compiler.transform.prune import prune


class Scan(NamedTuple):
    running: Chains  # of a copy of the loop that works out their totals, and writes nothing
    others: Carries


def find_scan(loop: ir.Loop | ir.Parallel) -> Scan | None:
    """The loop must have no dead code. In a `range` loop, a check for overflow counts as a read."""
    checks = ir.find(loop.body, ir.Check)
    idle = {s for s in checks if s.fault.is_overflow and isinstance(loop, ir.Parallel)}
    running = [v for v in loop.carried if _is_read(loop, v, idle) and not _is_key(loop, v)]
    own = {s.buffer for s in ir.find(loop.body, ir.Declare)}
    writes = [s for s in ir.find(loop.body, ir.Store, ir.Atomic) if s.buffer not in own]
    totals = _keeping(loop, running, {*writes, *dependents(loop.body, loop.carried) & {*checks}})
    if not running or totals is None or len(totals.carried) > len(running):
        return None
    try:
        return Scan(Chains(totals, running), sort_carried(loop, running))
    except NoReductionError:
        return None


def _keeping(
    loop: ir.Loop | ir.Parallel, wanted: Sequence[ir.Value], unwanted: Collection[object]
) -> ir.Loop | ir.Parallel | None:
    """What is left of a loop that need only give these of its values."""
    results = [
        end for value, end in zip(loop.carried, loop.results, strict=True) if value in wanted
    ]
    kept = prune(ir.Block((loop,), tuple(results)), unwanted)
    return next(iter(ir.find(kept, ir.Loop, ir.Parallel)), None)


def _is_read(loop: ir.Loop | ir.Parallel, carried: ir.Value, idle: set[ir.Check]) -> bool:
    kept = _keeping(loop, [value for value in loop.carried if value is not carried], idle)
    return kept is not None and carried in kept.carried


def _is_key(loop: ir.Loop | ir.Parallel, carried: ir.Variable) -> bool:
    try:
        return find_selection(loop, carried).kind is not None
    except NoReductionError:
        return False
