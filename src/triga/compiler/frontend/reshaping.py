"""NumPy's functions that see an array's elements in another shape or order."""

from __future__ import annotations

from typing import Any

import numpy as np

from triga.compiler.frontend import broadcasting, conversions, series, storage, tabulation, views
from triga.compiler.frontend.context import Context
from triga.compiler.frontend.registry import builtin
from triga.compiler.frontend.storage import as_view
from triga.compiler.frontend.values import Axis, View, is_number, number
from triga.compiler.frontend.views import Index, Shape
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.folding import known
from triga.compiler.ir.positions import product, ravel, unravel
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


def _in_order(context: Context, order: Any, *allowed: str) -> bool:
    """Whether that is C's."""
    if order not in allowed:
        context.refuse(f"Kernels do not have the order {order!r} here.", "Use 'C' or 'F'.")
    return bool(order == "C")


@builtin(method="reshape")
def _reshape_method(context: Context, a: Any, *shape: Any, order: Any = "C") -> View:
    return reshape(context, a, shape[0] if len(shape) == 1 else shape, order)


@builtin(np.reshape)
def reshape(context: Context, a: Any, shape: Any, order: Any = "C") -> View:
    """NumPy gives a view if the strides allow, which only a launch knows. So where that is in
    doubt this gives a copy, and a write that would tell the two apart is refused."""
    view, given = storage.as_operand(context, as_view(context, a)), lengths_of(context, shape)
    if not _in_order(context, order, "C", "F"):
        turned = _reshaped(context, views.transposed(context, view, None), given[::-1])
        return views.transposed(context, turned, None)
    return _reshaped(context, view, given)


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
        return View(view.buffer, view.origin, tuple(parts))
    if [axis.length for axis in axes] == [length for length in new if length is not ir.ONE]:
        rest = iter(axes)
        parts = (views.NEW_AXIS if length is ir.ONE else next(rest) for length in new)
        return View(view.buffer, view.origin, tuple(parts))
    copy = _rearranged(context, View(view.buffer, view.origin, tuple(axes)), new)
    storage.mark_twins(context, view.buffer, copy.buffer, shared=True)
    return copy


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


def _rearranged(context: Context, view: View, new: Shape) -> View:
    build, kept = context.build, [n for n, length in enumerate(new) if length is not ir.ONE]

    def element(index: Index) -> Any:
        at = unravel(build, ravel(build, index, new), view.shape, "floordiv")
        if len(kept) == view.ndim:  # A launch may find that no division is needed.
            pairs = zip(kept, view.shape, strict=True)
            is_same = build.all(build.op("eq", new[n], length) for n, length in pairs)
            at = [build.op("select", is_same, index[n], x) for n, x in zip(kept, at, strict=True)]
        return views.load(context, view, at)

    return tabulation.tabulate(context, new, element, view.dtype)


@builtin(np.ravel, method="ravel")
def _ravel(context: Context, a: Any, order: Any = "C") -> View:
    """NumPy gives a view of a contiguous array, and a copy of any other."""
    view = storage.as_operand(context, as_view(context, a))
    view = view if _in_order(context, order, "C", "F") else views.transposed(context, view, None)
    size, buffer = product(context.build, view.shape), view.buffer
    flat = views.repacked(view, [known(size)]) if known(size) is not None else None
    if buffer.space == "temporary" and view.ndim == 1 and len(view.origin) == 1:
        flat = view
    if flat and buffer.space != "argument" and (flat.axes[0].step is ir.ONE or size is ir.ONE):
        return flat
    copy = flatten(context, view)
    if buffer.space in ("argument", "temporary"):  # whose strides only NumPy would know
        storage.mark_twins(context, buffer, copy.buffer, shared=True)
    return copy


@builtin(method="flatten")
def flatten(context: Context, a: Any, order: Any = "C") -> View:
    view = storage.as_operand(context, as_view(context, a))
    view = view if _in_order(context, order, "C", "F") else views.transposed(context, view, None)
    return _rearranged(context, view, (product(context.build, view.shape),))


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
    """A copy, since an axis of a view moves along only one of its buffer's."""
    build, view = context.build, storage.as_operand(context, as_view(context, a))
    first, second = (views.axis_of(context, axis, view.ndim) for axis in (axis1, axis2))
    if first == second:
        context.refuse("A diagonal runs along two different axes.", "Name two.")
    shift = conversions.index(context, offset)
    starts = {first: build.op("max", build.op("neg", shift), 0), second: build.op("max", shift, 0)}
    room = (build.op("sub", view.shape[axis], start) for axis, start in starts.items())
    others = [length for axis, length in enumerate(view.shape) if axis not in starts]

    def element(index: Index) -> Any:
        rest = iter(index)
        at = [
            build.op("add", index[-1], starts[axis]) if axis in starts else next(rest)
            for axis in range(view.ndim)
        ]
        return views.load(context, view, at)

    shape = (*others, build.op("max", build.op("min", *room), 0))
    copy = tabulation.tabulate(context, shape, element, view.dtype)
    storage.mark_twins(context, view.buffer, copy.buffer, shared=True)
    return copy


@builtin(primitives.windows)
def _windows(context: Context, a: View, axis: int, length: Any) -> View:
    old, size = a.axes[axis], conversions.index(context, length)
    count = context.build.op("add", context.build.op("sub", old.length, size), 1)
    axes = (*a.axes[:axis], old._replace(length=count), *a.axes[axis + 1 :])
    return View(a.buffer, a.origin, (*axes, old._replace(length=size)))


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
