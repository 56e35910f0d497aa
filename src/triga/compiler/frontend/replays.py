"""A replay: a marked loop, in whose place each launch puts the commands of a recording.

The compiler never sees the recording, so one kernel serves for any. The marked loop changes every
element of every array argument, which stops each analysis and pass from assuming that the
recording leaves any of them alone.
"""

from __future__ import annotations

from typing import Any

from triga.compiler.frontend import storage, tabulation, views
from triga.compiler.frontend.context import Context
from triga.compiler.frontend.registry import builtin
from triga.compiler.frontend.values import View
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Draft, Values
from triga.language import replays


@builtin(replays.replay)
def _replay(context: Context, scalar: Any) -> None:
    if not context.is_serial:
        context.refuse(
            "Only serial code can replay a recording.",
            "Move this out of the parallel loop or the group kernel around it.",
        )
    if not isinstance(scalar.value, ir.Input):
        context.refuse(
            "Which recording this is must be known at compile time.",
            "Replay each one by its own name, in a branch.",
        )
    for source in storage.copied_sources(context):
        context.refuse(
            f"A view of `{source.name}` would miss what this replay writes, since a branch or a"
            " loop made it a copy.",
            "Take the view afterwards.",
        )
    arrays = context.arguments[: len(context.arguments) - len(context.outer_arrays)]
    with context.build.inside(Draft(repeats=True)) as draft:
        context.build.fence()
        for array in arrays:
            _change(context, array)
    buffers, number = tuple(array.buffer for array in arrays), scalar.value.key[0]
    context.build.marked(ir.Routine("replay", buffers, (), recording=number), draft.close())


def _change(context: Context, array: View) -> None:
    build, buffer = context.build, array.buffer

    def change(index: views.Index, _: Values) -> None:
        is_zero = build.op("eq", build.load(buffer, *index), ir.constant(0, buffer.type))
        build.store(buffer, index, build.cast(is_zero, buffer.type))

    tabulation.for_each(context, array.shape, change, in_order=True)
