"""The arrays that a kernel makes, and who may write to an array.

A small array of a constant shape is a *private* buffer, and becomes plain values in a later pass if
only constants index it. Any other is a *temporary*, for `compiler.arrays` to deal with.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from triga.compiler.frontend import conversions, outer_arrays, views
from triga.compiler.frontend.context import Context
from triga.compiler.frontend.values import LongList, Range, View, is_static, items_of, leaves
from triga.compiler.frontend.views import Grid, Shape, grid, map_grids
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.types import F64, Type

LARGEST_PRIVATE_ARRAY = 4096
# In elements: what is unrolled in an iteration and in serial code; and the arrays in a serial loop
# that are worth compiling their lengths in, such as a 4 by 4 matrix.
_UNROLLED_IN_AN_ITERATION, _UNROLLED, _FIXED_IN_A_LOOP = 256, 64, 16

OWN_SPACES = ("private", "temporary")


def settled(context: Context, shape: Shape) -> Shape:
    """As constants, if it is worth compiling the kernel for just these lengths."""
    if context.is_iteration:
        return context.fix_if_small(shape, LARGEST_PRIVATE_ARRAY)
    is_in_loop = context.copies_arguments and any(draft.repeats for draft in context.build.drafts)
    return context.fix_if_small(shape, _FIXED_IN_A_LOOP if is_in_loop else -1)


def unrolled_shape(context: Context, shape: Shape) -> tuple[int, ...] | None:
    """The lengths, if work on all the elements is to be written out, and not to be a loop."""
    lengths = views.known_shape(shape)
    most = _UNROLLED_IN_AN_ITERATION if context.is_iteration else _UNROLLED
    return lengths if lengths is not None and 0 < math.prod(lengths) <= most else None


def private_shape(context: Context, shape: Shape) -> tuple[int, ...] | None:
    lengths = views.known_shape(shape)
    most = LARGEST_PRIVATE_ARRAY if context.is_iteration else _UNROLLED
    return lengths if lengths is not None and math.prod(lengths) <= most else None


def new_private(context: Context, shape: Sequence[int], type: Type) -> View:
    """Not yet declared."""
    if math.prod(shape) > LARGEST_PRIVATE_ARRAY:
        _refuse_large(context, f"{math.prod(shape):,}")
    size = max(math.prod(shape), 1)
    buffer = ir.Buffer("array", "private", conversions.supported(context, type), size)
    context.births[buffer] = len(context.births)
    return views.whole(buffer, shape)


def new_temporary(context: Context, shape: Shape, type: Type) -> View:
    """Not yet allocated."""
    if context.group:
        _refuse_large(context, f"{math.prod(context.fix(n, 'A new shape') for n in shape):,}")
    buffer = ir.Buffer("array", "temporary", conversions.supported(context, type))
    context.births[buffer], context.allocated[buffer] = len(context.births), shape
    return views.aligned(buffer, shape)


def _refuse_large(context: Context, size: str) -> None:
    context.refuse(
        f"An array made here holds at most {LARGEST_PRIVATE_ARRAY:,} elements, and this one would"
        f" hold {size}.",
        "Pass a work array as an argument.",
    )


def new_array(context: Context, shape: Shape, type: Type) -> View:
    """Its elements are unset."""
    if (lengths := private_shape(context, shape)) is not None:
        context.build.declare((view := new_private(context, lengths, type)).buffer)
    else:
        context.build.allocate((view := new_temporary(context, shape, type)).buffer, shape)
    return view


def from_grid(context: Context, items: Grid, type: Type | None = None) -> View:
    """A new array of these numbers. Python's own have their default types, as in `np.array`."""
    if type is None:
        items = map_grids(functools.partial(conversions.widened, context), items)
        kinds = [conversions.require_number(context, item).type for item in items.flat]
        type = np.result_type(*set(kinds)) if kinds else F64
    values = [conversions.operand(context, item, type) for item in items.flat]
    view = new_private(context, items.shape, type)
    context.build.declare(view.buffer)
    for position, value in enumerate(values):
        context.build.store(view.buffer, [ir.constant(position)], value)
    return view


def read(context: Context, value: Any) -> Grid:
    """The numbers in a small array, a nest of tuples or a single number."""
    if isinstance(value, View):
        lengths = views.static_shape(context, value)
        context.spend(0, expected=math.prod(lengths))
        return grid(lengths, (views.load(context, value, at) for at in views.indices(lengths)))
    if isinstance(value, Range) and is_static(bounds := (value.start, value.stop, value.step)):
        context.spend(0, expected=len(range(*bounds)))
        value = tuple(range(*bounds))
    if isinstance(value, tuple | list):
        rows = [read(context, item) for item in value]
        if len({row.shape for row in rows}) > 1:
            context.refuse("The rows of this array differ in shape.", "Make them all alike.")
        return np.stack(rows) if rows else grid((0,), [])
    conversions.require_number(context, value)
    return grid((), [value])


def as_view(context: Context, value: Any, type: Type | None = None) -> View:
    """Anything that NumPy takes for an array. `type` is for one that has yet to be made."""
    if isinstance(value := context.usable(value), View):
        return value
    if isinstance(value, Range):
        return as_view(context, context.call(np.arange, value.start, value.stop, value.step, type))
    if isinstance(value, LongList):
        rows = (
            context.call(np.stack, value.columns, value.depth) if value.record else value.columns[0]
        )
        return as_view(context, context.call(np.array, rows, type))
    shapes = [settled(context, leaf.shape) for leaf in leaves(value) if isinstance(leaf, View)]
    if all(private_shape(context, shape) is not None for shape in shapes):
        return from_grid(context, read(context, value), type)
    return as_view(context, context.call(np.stack, [as_view(context, item) for item in value]))


def as_operand(context: Context, value: Any) -> Any:
    """For a NumPy function: an array with its shape settled, or a number, which stays weak."""
    if items_of(value) is not None or isinstance(value, Range):
        value = as_view(context, value)
    if not isinstance(value := context.usable(value), View):
        conversions.require_number(context, value)
        return value
    return views.with_shape(value, settled(context, value.shape))


def version_of(context: Context, buffer: ir.Buffer) -> int:
    """A number that grows whenever the array may have changed. Any two arguments may overlap."""
    return context.changes[buffer if buffer.space in OWN_SPACES else None]


def require_writable(context: Context, view: View) -> None:
    buffer = view.buffer
    if outer_arrays.is_read_only(context, view):
        context.refuse(
            "A global array is a read-only table in a kernel.",
            "Pass it as an argument to write to it, or work on its `.copy()`.",
        )
    if buffer in context.long_lists and len(view.origin) > 1:
        context.refuse("The arrays in a list that grows are read-only.", "Work on a `.copy()`.")
    if _is_broadcast(context, view):
        context.refuse("A broadcast array is read-only, as in NumPy.", "Work on its `.copy()`.")
    context.changes[buffer if buffer.space in OWN_SPACES else None] += 1
    if buffer.space == "argument":
        context.kept_apart |= {(buffer, source) for source in copied_sources(context)}
    elif buffer.space in OWN_SPACES:
        context.assigned.append(buffer)
    if context.has_doubts:
        _settle_doubts(context, view)
    others = context.twins.get(buffer, set()) - {buffer}
    if any(other.space not in OWN_SPACES or context.references(other) for other in others):
        context.refuse(
            "Another name may or may not see this write, since a branch or a loop made the two"
            " share an array.",
            "Give one of them its own `.copy()`.",
        )


def _is_broadcast(context: Context, view: View) -> bool:
    """A slice of a new axis stands still too, but repeats nothing."""
    stands_still = any(axis.step is ir.ZERO and axis.length is not ir.ONE for axis in view.axes)
    return stands_still and view.buffer in context.repeated


def is_in_c_order(context: Context, view: View) -> bool:
    """Whether NumPy is sure to have its elements packed in C's order."""
    is_packed = view.buffer in context.in_c_order or len(view.origin) == 1
    return view.buffer.space == "temporary" and is_packed and _has_whole_rows(context, view)


def _has_whole_rows(context: Context, view: View) -> bool:
    """Whether it is packed, if its buffer is."""
    whole = context.arguments[view.buffer.number] if view.buffer.space == "argument" else None
    lengths = whole.shape if whole else context.allocated.get(view.buffer, ())
    own = [axis for axis in view.axes if axis.step is not ir.ZERO]
    last_axes = [(n, ir.ONE) for n in range(len(lengths))][-len(own) :]
    if view.lens or _is_broadcast(context, view) or [axis[:2] for axis in own] != last_axes:
        return False
    return all(
        settled(context, (axis.length,)) == settled(context, (lengths[axis.along],))
        for axis in own[1:]
    )


def _settle_doubts(context: Context, target: View) -> None:
    """Before a write that would tell whether a reshape is a view. In a kernel it always is."""
    seen = [target, *(leaf for leaf in context.readable() if isinstance(leaf, View))]
    for lens in {lens for view in seen for lens in views.lenses_of(view) if lens.is_doubtful}:
        buffer = lens.base.buffer
        if buffer is not target.buffer:
            if buffer.space == target.buffer.space == "argument":
                context.kept_apart.add((target.buffer, buffer))
        elif buffer.space == "argument" and _has_whole_rows(context, lens.base):
            context.contiguous.add(buffer.number)
        elif (
            buffer.space == "argument"
            or buffer in context.repeated  # so that one write could show in several places
            or any(view.buffer is buffer and lens not in views.lenses_of(view) for view in seen)
        ):
            context.refuse(
                "Another name may or may not see this write, since NumPy's `reshape` and `ravel`"
                " copy an array or not, as its strides fall out.",
                "Use `.flat`, which never copies, or `.flatten()`, which always does.",
            )


def copied_sources(context: Context) -> list[ir.Buffer]:
    """The arguments and local arrays for whose views a copy is standing in."""
    return [
        source
        for source, twins in context.twins.items()
        if source.space in ("argument", "local")
        and any(twin.space in OWN_SPACES and context.references(twin) for twin in twins)
    ]


def mark_twins(context: Context, source: ir.Buffer, copy: ir.Buffer, shared: bool) -> None:
    """Note a copy that Python would not make. It is `shared` if the source can still be seen."""
    group = {copy, *[source] * shared, *context.twins.get(source, ()), *context.twins.get(copy, ())}
    if not shared:
        group.discard(source)
    for member in group if len(group) > 1 else ():
        context.twins[member] = group
