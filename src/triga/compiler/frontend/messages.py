"""Messages between ranks: loops that pack and unpack parcels, with a marked loop between them.

The marked loop copies each outgoing parcel to an incoming one, as a rank would that was its own
neighbour. That shows every analysis what the messages read and write. Only then is it replaced.
"""

from __future__ import annotations

from typing import Any

from triga.compiler.frontend import storage, tabulation, views
from triga.compiler.frontend.context import Context
from triga.compiler.frontend.registry import builtin
from triga.compiler.frontend.reshaping import lengths_of
from triga.compiler.frontend.values import Choice, View, describe
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Draft, Values
from triga.language import messages

builtin(messages.is_dropped)(lambda context: context.build.at in context.unused_results)


@builtin(messages.carry)
def _carry(context: Context, route: messages.Route, arrays: tuple[Any, ...]) -> None:
    if not context.is_serial:
        context.refuse(
            "Only serial code can talk to other ranks.",
            "Move this out of the parallel loop or the group kernel around it.",
        )
    parts = [(a, side) for side in route.sides for a in arrays]
    if not parts:
        return
    for view in (view for a in arrays for view in _options(context, a)):
        if view.buffer.space == "argument" and view.buffer.number not in context.exchanged:
            context.exchanged.append(view.buffer.number)
    outgoing, incoming = ([_parcel(context, a, side.sent) for a, side in parts] for _ in range(2))
    for parcel, (a, side) in zip(outgoing, parts, strict=True):
        context.call(messages.pack, parcel, a, side.sent)

    with context.build.inside(Draft(repeats=True)) as draft:
        for source, target in zip(outgoing, incoming, strict=True):
            _copy(context, target, source)
    parcels = [*outgoing, *incoming]
    buffers, shapes = tuple(p.buffer for p in parcels), tuple(p.shape for p in parcels)
    name = f"parcel {context.births[buffers[0]]}"
    context.build.marked(ir.Routine(name, buffers, shapes, route), draft.close())

    for parcel, (a, side) in zip(incoming, parts, strict=True):
        context.call(messages.unpack, parcel, a, side.received)


def _options(context: Context, a: Any) -> list[View]:
    if not isinstance(a, View | Choice):
        context.refuse(f"A local array must be an array, not {describe(a)}.", "Pass the array.")
    return list(a.options.values()) if isinstance(a, Choice) else [a]


def _parcel(context: Context, a: View | Choice, slab: messages.Slab) -> View:
    """One serves whichever array a variable stands for, so the host need not know which."""
    first, *others = _options(context, a)
    if any(other.dtype != first.dtype for other in others):
        context.refuse("The arrays that this may be differ in dtype.", "Give them all one.")
    shape = lengths_of(context, context.call(messages.shape_of, a, slab))
    parcel = storage.new_temporary(context, shape, first.dtype)
    context.build.allocate(parcel.buffer, shape)
    return parcel


def _copy(context: Context, target: View, source: View) -> None:
    def copy(index: views.Index, _: Values) -> None:
        context.build.store(target.buffer, index, context.build.load(source.buffer, *index))

    tabulation.for_each(context, target.shape, copy, in_order=True)
