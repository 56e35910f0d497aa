"""Short slices in parallel loops, which the front end guessed not to be clipped."""

from __future__ import annotations

from collections.abc import Collection

from triga.compiler.ir import nodes as ir
from triga.errors import ClipError


def require_whole_windows(body: ir.Block, unproved: Collection[ir.Check]) -> set[ir.Check]:
    """Gives the checks of those whose bounds are in the data."""
    windows = {check for check in unproved if check.fault.is_window}
    if not windows:
        return windows
    in_the_data = ir.definitions(body)
    for loop in ir.find(body, ir.Parallel, ir.Loop):
        counters = loop.counters if isinstance(loop, ir.Parallel) else (loop.span or ())[:1]
        in_the_data.difference_update(counters)
    if places := frozenset(c.at for c in windows if ir.is_invariant(c.condition, in_the_data)):
        raise ClipError(places)
    return windows
