"""Small arrays, as NumPy has them, unrolled into their elements.

Every array that a kernel makes is a private buffer, read and written like any other. Those that
are only ever indexed by constants become plain values in a later pass.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from triga.compiler.frontend import arithmetic, conversions, outer_arrays, views
from triga.compiler.frontend.context import Context
from triga.compiler.frontend.values import (
    Kind,
    Range,
    View,
    counted,
    is_number,
    is_static,
    items_of,
    kind_of,
)
from triga.compiler.frontend.views import Grid, Picked, grid, load, map_grids
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.types import BOOL, F64, Type

LARGEST_PRIVATE_ARRAY = 4096
LONGEST_UNROLLED_FILL = 256


def new_buffer(context: Context, shape: Sequence[int], type: Type) -> View:
    """A private array, not yet declared."""
    if math.prod(shape) > LARGEST_PRIVATE_ARRAY:
        context.refuse(
            f"An array made in a kernel holds at most {LARGEST_PRIVATE_ARRAY:,} elements, and this"
            f" one would hold {math.prod(shape):,}.",
            "Pass a work array as an argument.",
        )
    type = conversions.supported(context, type)
    buffer = ir.Buffer("array", "private", type, max(math.prod(shape), 1))
    context.births[buffer] = len(context.births)
    return views.whole(buffer, shape)


def filled(context: Context, shape: Sequence[int], value: Any, type: Type) -> View:
    build, view = context.build, new_buffer(context, shape, type)
    buffer, item = build.declare(view.buffer), conversions.operand(context, value, type)
    if buffer.size > LONGEST_UNROLLED_FILL:
        build.for_(0, buffer.size, 1, (), lambda n, _: build.store(buffer, [n], item))
    else:
        for position in range(buffer.size):
            build.store(buffer, [ir.constant(position)], item)
    return view


def from_grid(context: Context, items: Grid, type: Type | None = None) -> View:
    """A new array of these numbers. Python's own have their default types, as in `np.array`."""
    if type is None:
        items = map_grids(functools.partial(conversions.widened, context), items)
        kinds = [conversions.require_number(context, item).type for item in items.flat]
        type = np.result_type(*set(kinds)) if kinds else F64
    values = [conversions.operand(context, item, type) for item in items.flat]
    view = new_buffer(context, items.shape, type)
    context.build.declare(view.buffer)
    for position, value in enumerate(values):
        context.build.store(view.buffer, [ir.constant(position)], value)
    return view


def result(context: Context, items: Grid) -> Any:
    """What NumPy returns for these numbers: an array, or the number itself if there are no axes."""
    return items[()] if items.ndim == 0 else from_grid(context, items)


def read(context: Context, value: Any) -> Grid:
    """The numbers in an array, a nest of tuples or a single number."""
    if isinstance(value, View):
        return map_grids(lambda element: load(context, element), views.elements(context, value))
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


def as_view(context: Context, value: Any) -> View:
    return value if isinstance(value, View) else from_grid(context, read(context, value))


def as_array(context: Context, value: Any) -> Any:
    """An operand of a NumPy function. Only a single number stays weak."""
    return from_grid(context, read(context, value)) if items_of(value) is not None else value


def value_at(context: Context, place: View | Picked) -> Any:
    if isinstance(place, View):
        return place if place.axes else load(context, place)
    items = map_grids(lambda element: load(context, element), place.elements)
    return from_grid(context, items, place.view.dtype)


def subscript(context: Context, view: View, key: Any, text: str) -> Any:
    place = views.locate(context, view, key, text)
    has_dots = any(part is ... for part in (key if isinstance(key, tuple) else (key,)))
    return place if has_dots and isinstance(place, View) else value_at(context, place)


def assign(context: Context, place: View | Picked, value: Any) -> None:
    view = place if isinstance(place, View) else place.view
    require_writable(context, view)
    if isinstance(place, View) and not place.axes and is_number(value):
        item = conversions.stored(context, value, view.dtype)
        context.build.store(view.buffer, view.origin, item)
        return
    targets = views.elements(context, place) if isinstance(place, View) else place.elements
    items = read(context, value)  # all of them before any is written, as the two may overlap
    try:
        spread = np.empty(targets.shape, object)
        spread[...] = items
    except ValueError:
        context.refuse(
            f"A value of shape {items.shape} does not fit a place of shape {targets.shape}.",
            "Make the shapes agree.",
        )
    convert = conversions.operand if isinstance(value, View) else conversions.stored
    converted = [convert(context, item, view.dtype) for item in spread.flat]
    for target, item in zip(targets.flat, converted, strict=True):
        context.build.store(view.buffer, target.origin, item)


def require_writable(context: Context, view: View) -> None:
    if outer_arrays.is_read_only(context, view):
        context.refuse(
            "A global array is a read-only table in a kernel.",
            "Pass it as an argument to write to it, or work on its `.copy()`.",
        )
    if view.buffer.space == "argument":
        context.kept_apart |= {(view.buffer, source) for source in copied_sources(context)}
    elif view.buffer.space == "private":
        context.assigned.append(view.buffer)
    others = context.twins.get(view.buffer, set()) - {view.buffer}
    if any(other.space != "private" or context.references(other) for other in others):
        context.refuse(
            "Another name may or may not see this write, since a branch, a loop, `.real` or `.imag`"
            " made the two share an array.",
            "Give one of them its own `.copy()`.",
        )


def copied_sources(context: Context) -> list[ir.Buffer]:
    """The arguments and local arrays for whose views a copy is standing in."""
    return [
        source
        for source, twins in context.twins.items()
        if source.space in ("argument", "local")
        and any(twin.space == "private" and context.references(twin) for twin in twins)
    ]


def mark_twins(context: Context, source: ir.Buffer, copy: ir.Buffer, shared: bool) -> None:
    """Note a copy that Python would not make. It is `shared` if the source can still be seen."""
    group = {copy, *[source] * shared, *context.twins.get(source, ()), *context.twins.get(copy, ())}
    if not shared:
        group.discard(source)
    for member in group if len(group) > 1 else ():
        context.twins[member] = group


def elementwise(context: Context, function: Callable[..., Any], *args: Any) -> Any:
    grids = [read(context, as_array(context, arg)) for arg in args]
    try:
        spread = np.broadcast_arrays(*grids)
    except ValueError:
        shapes = " and ".join(str(each.shape) for each in grids)
        context.refuse(f"The shapes {shapes} do not broadcast together.", "Make them agree.")
    context.spend(0, expected=spread[0].size)
    return result(context, map_grids(function, *spread))


def apply_ufunc(context: Context, ufunc: np.ufunc, *args: Any) -> Any:
    if ufunc is np.matmul:
        return matmul(context, *args)
    return elementwise(context, functools.partial(arithmetic.apply_ufunc, context, ufunc), *args)


def update(context: Context, ufunc: np.ufunc, target: View, other: Any) -> None:
    """`target += other` and its like, in place."""
    value = apply_ufunc(context, ufunc, target, other)
    type = value.dtype if isinstance(value, View) else kind_of(value).type
    if not np.can_cast(type, target.dtype, "same_kind"):
        context.refuse(
            f"NumPy does not put a result of {type} back into an array of {target.dtype}.",
            "Assign it to a new name, or convert it with `.astype(...)`.",
        )
    assign(context, target, as_view(context, value))


def reduce(context: Context, ufunc: np.ufunc, value: Any, axis: Any) -> Any:
    """`ufunc.reduce`. Small integers add up in 64 bits, as in `np.sum`."""
    view = as_view(context, value)
    type = ufunc.reduce(np.ones(1, view.dtype)).dtype
    items = read(context, view)
    if axis is None:
        items = items.reshape(-1)
    elif -items.ndim <= (axis := context.static_int(axis, "An axis")) < items.ndim:
        items = np.moveaxis(items, axis, -1)
    else:
        context.refuse(
            f"An array of {counted(items.ndim, 'dimension')} has no axis {axis}.", "Name another."
        )
    if items.shape[-1] == 0 and ufunc.identity is None:
        context.refuse(f"An empty array has no {ufunc.__name__}.", "Give it an element.")

    def combine(row: Grid) -> Any:
        terms = [conversions.as_kind(context, item, Kind(type, False)) for item in row]
        step = functools.partial(arithmetic.apply_ufunc, context, ufunc)
        return functools.reduce(step, terms or [type.type(ufunc.identity)])

    outer = items.shape[:-1]
    return result(context, grid(outer, (combine(items[at]) for at in np.ndindex(outer))))


def matmul(context: Context, left: Any, right: Any) -> Any:
    a, b = (read(context, as_array(context, side)) for side in (left, right))
    try:
        shape = np.shape(np.zeros(a.shape, BOOL) @ np.zeros(b.shape, BOOL))
    except ValueError:
        context.refuse(
            f"Arrays of shapes {a.shape} and {b.shape} have no matrix product.",
            "The last axis of the first must match the rows of the second.",
        )
    context.spend(0, expected=math.prod(shape) * a.shape[-1])
    rows = (a[None] if a.ndim == 1 else a)[..., :, None, :]
    columns = np.swapaxes(b[:, None] if b.ndim == 1 else b, -1, -2)[..., None, :, :]
    products = apply_ufunc_to_grids(context, np.multiply, *np.broadcast_arrays(rows, columns))
    if a.shape[-1] == 0:
        context.refuse("These matrices are empty.", "Give them an element.")
    total = products[..., 0]
    for term in range(1, a.shape[-1]):
        total = apply_ufunc_to_grids(context, np.add, total, products[..., term])
    return result(context, total.reshape(shape))


def apply_ufunc_to_grids(context: Context, ufunc: np.ufunc, *grids: Grid) -> Grid:
    return map_grids(functools.partial(arithmetic.apply_ufunc, context, ufunc), *grids)
