"""What `kernel.explain` says."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from triga.compiler.analysis.launch import Analysis, Box
from triga.compiler.diagnostics import source_line
from triga.compiler.frontend.translate import Translation
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.requests import makes_request
from triga.compiler.program import Program
from triga.compiler.schedule.loops.nest import Remark
from triga.compiler.transform.reductions import describe_reductions

_MOST_BOXES_SHOWN = 8


def explain(
    kernel: Translation,
    body: ir.Block,
    analysis: Analysis,
    program: Program,
    remarks: Sequence[Remark],
) -> str:
    lines = [f"kernel {kernel.name}"]
    for array, reads, writes in zip(kernel.arrays, analysis.reads, analysis.writes, strict=True):
        uses = [
            f"{verb} {_boxes(boxes)}"
            for verb, boxes in (("reads", reads), ("writes", writes))
            if boxes
        ]
        lines.append(f"  {array.name}: {'; '.join(uses) or 'not touched'}")
    lines += dict.fromkeys(f"  line {at.line}: {what}, as {why}" for at, what, why in remarks)
    clearing = {watch.clearing for watch in analysis.variant.watches}
    regions = (r for r in ir.regions(body) if r.id not in clearing and not makes_request(r.body))
    # The versions of a loop for swapped arrays mostly have the same said of them.
    for _, said in dict.fromkeys((r.at, tuple(_region(r, analysis, program))) for r in regions):
        lines += said
    notes = list(program.notes)
    remaining = {s.at for s in ir.find(body, ir.Atomic) if not s.buffer.is_divided}
    for store in analysis.variant.atomic:
        how = "a reduction" if store.at in analysis.variant.summed else "atomic"
        if how != "atomic" or store.at in remaining:
            notes.append((store.at, f"this update is {how}"))
    for transaction in analysis.variant.transactions:
        stores = (s for s in transaction.accesses if isinstance(s, ir.Store))
        notes += [(store.at, "this update is atomic, by compare-and-swap") for store in stores]
    lines += _by_line(notes)
    checks = [(check.at, f"checks that {check.fault.summary}") for check in analysis.variant.checks]
    for access, _ in (pair for watch in analysis.variant.watches for pair in watch.roles):
        checks.append((access.at, f"checks that no iterations conflict in `{access.buffer.name}`"))
    return "\n".join([*lines, *(_by_line(checks) or ["  no checks remain"])])


def _boxes(boxes: Sequence[Box]) -> str:
    shown = [f"[{', '.join(f'{a}:{b}' for a, b in box) or '()'}]" for box in boxes]
    more = [f"and {len(shown) - _MOST_BOXES_SHOWN} more"] * (len(shown) > _MOST_BOXES_SHOWN)
    return " ".join([*shown[:_MOST_BOXES_SHOWN], *more])


def _region(region: ir.Region, analysis: Analysis, program: Program) -> Iterator[str]:
    extent, where = analysis.extents.get(region.id), f"  line {region.at.line}"
    what = "a parallel loop" if isinstance(region, ir.Parallel) else f"groups of {region.size}"
    if extent is None:
        yield f"{where}: {what}, with nothing to do"
        return
    size = (
        " x ".join(map(str, extent.counts)) if extent.is_exact else "an extent found on the device"
    )
    own = (s for s in program.schedules if region.id in [r.id for r in s.nest.stage.regions])
    is_chain = isinstance(region, ir.Parallel) and region.is_chain
    what = "a chain of small loops" if is_chain else f"{what} over {size}"
    yield ", ".join([f"{where}: {what}", *(str(m) for s in own for m in s.moves)])
    if isinstance(region, ir.Parallel):
        yield from (f"{where}: {phrase}" for phrase in describe_reductions(region))


def _by_line(notes: Sequence[tuple[ir.Location, str]]) -> list[str]:
    ordered = sorted({(at.file, at.line, text, source_line(at).strip()) for at, text in notes})
    return [f"  line {line}: {text}: {source}" for _, line, text, source in ordered]
