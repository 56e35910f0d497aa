"""Group kernels as regions: the one that Python launched, and those that serial code launches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from triga.compiler.frontend import conversions, storage
from triga.compiler.frontend.context import Context, Group, Unreachable
from triga.compiler.frontend.values import describe, items_of
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Draft
from triga.compiler.ir.types import I64
from triga.compiler.signature import Triple


def run_groups(
    context: Context, counts: Sequence[ir.Value], size: Triple, body: Callable[[], Any]
) -> None:
    """Translate `body` as the code of each item."""
    build, at = context.build, context.build.at
    counters = tuple(ir.Variable(I64) for _ in range(6))
    context.group, draft = Group(counters, tuple(counts), size, []), Draft(repeats=True)
    try:
        with context.in_region(is_iteration=True), build.inside(draft), suppress(Unreachable):
            if (result := body()) is not None:
                context.refuse(
                    "A group kernel runs once for each item, so it cannot return"
                    f" {describe(result)}.",
                    "Store its results in an array.",
                )
    finally:
        context.group, build.at = None, at
    build.emit(ir.Groups(counters, tuple(counts), size, draft.close(), at=at))


def launch(context: Context, kernel: Any, grid: Any, /, *args: Any, **keywords: Any) -> None:
    """`kernel[grid](...)`, in another kernel."""
    if not context.is_serial:
        context.refuse(
            "Only serial code can launch a group kernel.",
            "Move the launch out of the parallel loop or the group kernel around it.",
        )
    counts, size = _grid(context, grid)
    for source in storage.copied_sources(context):
        context.refuse(
            f"A view of `{source.name}` would miss what this launch writes, since a branch or a"
            " loop made it a copy.",
            "Take the view afterwards.",
        )
    if context.skips_launches:
        context.has_skipped_launch = True
        run_groups(context, counts, size, context.build.fence)  # as it may write anything
        return
    older, first = {b for b in context.births if b.space == "private"}, len(context.assigned)
    run_groups(context, counts, size, lambda: context.call(kernel, *args, **keywords))
    if not older.isdisjoint(context.assigned[first:]):
        context.refuse(
            "A group kernel cannot write to a small array that its caller made.",
            "Make that array outside the kernel, and pass it in.",
        )


def _grid(context: Context, grid: Any) -> tuple[list[ir.Value], Triple]:
    parts = [items_of(part) or [part] for part in grid] if isinstance(grid, tuple) else []
    if len(parts) != 2 or any(len(part) > 3 for part in parts):
        context.refuse(
            "A group kernel is launched as `kernel[groups, size](...)`.",
            "Make each of the two an int, or up to three.",
        )
    build, (groups, lengths) = context.build, ([*part, 1, 1][:3] for part in parts)
    x, y, z = (context.static_int(length, "The size of a group") for length in lengths)
    if min(x, y, z) < 1:
        context.refuse(f"A group cannot have the size {x, y, z}.", "Make each length at least 1.")
    counts = [conversions.index(context, count) for count in groups]
    for count in counts:
        context.require(
            build.op("le", 0, count),
            "the number of groups is not negative",
            lambda given: ValueError(f"the number of groups must be at least 0; not {given}"),
            count,
        )
    return [build.op("max", count, 0) for count in counts], (x, y, z)
