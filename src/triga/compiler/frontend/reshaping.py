"""NumPy's functions that see an array's elements in another shape or order."""

from __future__ import annotations

from typing import Any

import numpy as np

from triga.compiler.frontend import broadcasting, conversions, series, storage, tabulation, views
from triga.compiler.frontend.context import Context
from triga.compiler.frontend.registry import builtin
from triga.compiler.frontend.storage import as_view
from triga.compiler.frontend.values import Axis, Lens, View, is_number, number
from triga.compiler.frontend.views import Shape
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.folding import known
from triga.compiler.ir.positions import product
from triga.language.arrays import primitives


def lengths_of(context: Context, value: Any) -> Shape:
    items = [value] if is_number(context.usable(value)) else series.unpack(context, value)
    return tuple(conversions.index(context, item, "The length of an axis") for item in items)


def as_shape(context: Context, value: Any) -> Shape:
    shape = storage.settled(context, lengths_of(context, value))
    are_natural = [context.build.op("le", 0, length) for length in shape]
    message = "negative dimensions are not allowed, as in the shape {}"
    broadcasting.require_shapes(context, are_natural, message, shape)
    return shape


@builtin(method="reshape")
def _reshape_method(context: Context, a: Any, *shape: Any, order: Any = "C") -> View:
    return reshape(context, a, shape[0] if len(shape) == 1 else shape, order)


@builtin(np.reshape)
def reshape(context: Context, a: Any, shape: Any, order: Any = "C") -> View:
    view, given = _ordered(context, a, order), lengths_of(context, shape)
    if order == "C":
        return _reshaped(context, view, given)
    return views.transposed(context, _reshaped(context, view, given[::-1]), None)


def _reshaped(context: Context, view: View, given: Shape) -> View:
    build, new = context.build, _completed(context, view.shape, given)
    lengths = views.known_shape(new)
    if lengths is not None and (packed := views.repacked(view, lengths)):
        return packed
    axes = [axis for axis in view.axes if axis.length is not ir.ONE] or [views.NEW_AXIS]
    if len(axes) == 1:
        along, step, _ = axes[0]
        steps = (build.op("mul", product(build, new[n + 1 :]), step) for n in range(len(new)))
        pairs = zip(steps, new, strict=True)
        parts = (views.NEW_AXIS if n is ir.ONE else Axis(along, step, n) for step, n in pairs)
        return view.along(parts)
    if [axis.length for axis in axes] == [length for length in new if length is not ir.ONE]:
        return _with_unit_axes(view.along(axes), new)
    return _rearranged(context, view.along(axes), new, not storage.is_in_c_order(context, view))


def _with_unit_axes(view: View, shape: Shape) -> View:
    rest = iter(view.axes)
    return view.along(views.NEW_AXIS if length is ir.ONE else next(rest) for length in shape)


def _rearranged(context: Context, view: View, shape: Shape, is_doubtful: bool) -> View:
    context.has_doubts |= is_doubtful
    kept = tuple(length for length in shape if length is not ir.ONE)
    return _with_unit_axes(views.through(Lens("reshape", view, kept, is_doubtful), kept), shape)


def _completed(context: Context, old: Shape, given: Shape) -> Shape:
    """With a length in place of -1."""
    build, size = context.build, product(context.build, old)
    others = [length for length in given if known(length) != -1]
    if len(others) < len(given) - 1:
        context.refuse("Only one length of a new shape can be -1.", "Give the others.")
    rest = product(build, others)
    fits = [build.op("le", len(given) - len(others), length) for length in others]
    missing = build.op("floordiv", size, build.op("max", rest, 1))
    new = tuple(missing if known(length) == -1 else length for length in given)
    fits.append(build.op("eq", product(build, new), size))
    message = "cannot reshape an array of shape {} into shape {}"
    broadcasting.require_shapes(context, fits, message, old, given)
    return storage.settled(context, new)


@builtin(np.ravel, method="ravel")
def _ravel(context: Context, a: Any, order: Any = "C") -> View:
    """NumPy gives a view of a contiguous array, and a copy of any other."""
    view = _ordered(context, a, order)
    size = product(context.build, view.shape)
    if view.buffer.space in ("argument", "temporary"):
        is_sure = storage.is_in_c_order(context, view)
        return (
            view if is_sure and view.ndim == 1 else _rearranged(context, view, (size,), not is_sure)
        )
    packed = views.repacked(view, [known(size)]) if known(size) is not None else None
    is_contiguous = packed and (packed.axes[0].step is ir.ONE or size is ir.ONE)
    return packed if packed and is_contiguous and not view.lens else _flatten(context, view)


@builtin(method="flatten")
def _flatten(context: Context, a: Any, order: Any = "C") -> View:
    return tabulation.copy(context, flat(context, _ordered(context, a, order)))


def flat(context: Context, view: View) -> View:
    """`.flat`, which never copies."""
    shape = (product(context.build, view.shape),)
    return views.through(Lens("flat", view, shape), shape)


def _ordered(context: Context, a: Any, order: Any) -> View:
    """With its axes such that C's order is the one that is asked for."""
    if order not in ("C", "F"):
        context.refuse(f"Kernels do not have the order {order!r} here.", "Use 'C' or 'F'.")
    view: View = storage.as_operand(context, as_view(context, a))
    return view if order == "C" else views.transposed(context, view, None)


@builtin(np.transpose)
def _transpose(context: Context, a: Any, axes: Any = None) -> View:
    given = [] if axes is None else series.unpack(context, axes)
    order = [context.static_int(axis, "An axis") for axis in given]
    return views.transposed(context, as_view(context, a), order or None)


@builtin(method="transpose")
def _transpose_method(context: Context, a: Any, *axes: Any) -> View:
    return _transpose(context, a, axes[0] if len(axes) == 1 and not is_number(axes[0]) else axes)


@builtin(np.diagonal, method="diagonal")
def _diagonal(context: Context, a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> View:
    build, view = context.build, storage.as_operand(context, as_view(context, a))
    first, second = (views.axis_of(context, axis, view.ndim) for axis in (axis1, axis2))
    if first == second:
        context.refuse("A diagonal runs along two different axes.", "Name two.")
    shift = conversions.index(context, offset)
    starts = {first: build.op("max", build.op("neg", shift), 0), second: build.op("max", shift, 0)}
    room = (build.op("sub", view.shape[axis], start) for axis, start in starts.items())
    others = [axis for n, axis in enumerate(view.axes) if n not in starts]
    corner = views.element(context, view, [starts.get(n, ir.ZERO) for n in range(view.ndim)])
    base = corner.along([*others, view.axes[first], view.axes[second]])
    length = build.op("max", build.op("min", *room), 0)
    return views.through(Lens("diagonal", base), (*base.shape[:-2], length))


@builtin(primitives.windows)
def _windows(context: Context, a: View, axis: int, length: Any) -> View:
    context.repeated.add(a.buffer)
    old, size = a.axes[axis], conversions.index(context, length)
    count = context.build.op("add", context.build.op("sub", old.length, size), 1)
    axes = (*a.axes[:axis], old._replace(length=count), *a.axes[axis + 1 :])
    return a.along((*axes, old._replace(length=size)))


@builtin(np.broadcast_to)
def _broadcast_to(context: Context, array: Any, shape: Any) -> View:
    view, lengths = storage.as_operand(context, as_view(context, array)), as_shape(context, shape)
    if view.ndim > len(lengths):
        context.refuse("An array cannot be broadcast to fewer axes.", "Index the others first.")
    broadcasting.require_fit(context, view.shape, lengths)
    return broadcasting.broadcast_to(context, view, lengths)


@builtin(np.broadcast_shapes)
def _broadcast_shapes(context: Context, *shapes: Any) -> tuple[Any, ...]:
    common = broadcasting.common_shape(context, [as_shape(context, shape) for shape in shapes])
    return tuple(map(number, common))
