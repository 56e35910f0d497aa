"""Whole arrays, as NumPy has them: reading and assigning parts, and element-wise work."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from triga.compiler.frontend import (
    arithmetic,
    broadcasting,
    conversions,
    masks,
    picking,
    reducing,
    storage,
    tabulation,
    views,
)
from triga.compiler.frontend.context import Context
from triga.compiler.frontend.picking import Picked
from triga.compiler.frontend.values import Kind, Masked, View, describe, is_number, kind_of, number
from triga.compiler.frontend.views import Index
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.types import BOOL, Type


def value_at(context: Context, place: View | Picked) -> Any:
    if isinstance(place, View):
        if place.axes and place.lens and place.lens.kind == "flat":
            return tabulation.copy(context, place)  # as NumPy's slices of `.flat` are no views
        return place if place.axes else views.load(context, place)
    gathered = place.gathered or tabulation.tabulate(
        context,
        place.shape,
        lambda index: views.load(context, place.element(context, index)),
        place.view.dtype,
    )
    if place.mask:
        masks.remember(context, gathered, Masked(tabulation.copy(context, place.view), place.mask))
    return gathered


def subscript(context: Context, view: View, key: Any, text: str) -> Any:
    place = picking.locate(context, view, key, text)
    has_dots = any(part is ... for part in (key if isinstance(key, tuple) else (key,)))
    return place if has_dots and isinstance(place, View) else value_at(context, place)


def assign(context: Context, place: View | Picked, value: Any) -> None:
    view = place if isinstance(place, View) else place.view
    form = masks.form_of(context, value)
    storage.require_writable(context, view)
    if isinstance(place, View) and not place.axes and is_number(value):
        item = conversions.stored(context, value, view.dtype)
        views.store(context, view, item)
        return None
    if isinstance(value, tuple | list) and all(map(is_number, value)):
        items = [number(conversions.stored(context, x, view.dtype), weak=False) for x in value]
        value = storage.as_view(context, items, view.dtype)
    value = storage.as_operand(context, value)
    if isinstance(place, Picked) and place.mask:
        if form and form.mask is place.mask:
            return _assign_each(context, view, form.full, place.mask)
        if not broadcasting.shape_of(value):
            return _assign_each(context, view, value, place.mask)
    return _assign_each(context, place, value)


def _assign_each(context: Context, place: View | Picked, value: Any, mask: Any = True) -> None:
    """All of the value is read before any of the place is written, as the two may overlap."""
    build, view = context.build, place if isinstance(place, View) else place.view
    shape = storage.settled(context, place.shape)
    broadcasting.require_fit(context, broadcasting.shape_of(value), shape)
    convert = conversions.operand if isinstance(value, View) else conversions.stored

    def target(index: Index) -> View:
        if isinstance(place, Picked):
            return place.element(context, index)
        return views.element(context, place, index)

    def item(index: Index) -> ir.Value:
        return convert(context, broadcasting.item(context, value, shape, index), view.dtype)

    lengths = storage.unrolled_shape(context, shape)
    if lengths is not None and mask is True:
        context.spend(0, expected=math.prod(lengths))
        for element, new in [(target(at), item(at)) for at in views.indices(lengths)]:
            views.store(context, element, new)
        return
    value, mask = (_apart_from(context, view, each) for each in (value, mask))

    def store(is_last: Callable[[Index], ir.Value] | None, index: Index, _: object) -> None:
        is_due = conversions.truth(context, broadcasting.item(context, mask, shape, index))
        is_due = build.op("and", is_due, is_last(index)) if is_last else is_due
        build.if_(is_due, lambda: views.store(context, target(index), item(index)))

    def store_all(in_order: bool, is_last: Callable[[Index], ir.Value] | None = None) -> None:
        tabulation.for_each(context, shape, functools.partial(store, is_last), in_order=in_order)

    if not (isinstance(place, Picked) and place.may_repeat) or is_number(value):
        store_all(False)
    elif context.is_iteration:
        store_all(True)
    else:  # Finding the last picks takes a table, and more passes than a few threads make up for.
        build.if_(
            ir.ON_CPU,
            lambda: store_all(True),
            lambda: store_all(False, picking.last_picks(context, place)),
        )


def _apart_from(context: Context, view: View, operand: Any) -> Any:
    """The operand, or a copy of it if a write to the view could change it."""
    if not isinstance(operand, View):
        return operand
    if not operand.axes:
        return views.load(context, operand)
    may_overlap = (
        operand.buffer is view.buffer or operand.buffer.space == view.buffer.space == "argument"
    )
    return tabulation.copy(context, operand) if may_overlap else operand


def elementwise(
    context: Context, function: Callable[..., Any], *args: Any, where: Any = True
) -> Any:
    """Where `where` is false, the result's elements mean nothing."""
    mask = masks.common_mask(context, args) if where is True else None
    operands = [storage.as_operand(context, arg) for arg in args]
    shapes = [broadcasting.shape_of(each) for each in operands]
    shapes += [where.shape] if isinstance(where, View) else []
    shape = storage.settled(context, broadcasting.common_shape(context, shapes))

    def element(index: Index) -> Any:
        return function(*(broadcasting.item(context, each, shape, index) for each in operands))

    def element_if_due(index: Index) -> Any:
        is_due = conversions.truth(context, broadcasting.item(context, where, shape, index))
        return tabulation.only_if(context, is_due, lambda: element(index))

    make = element if where is True else element_if_due
    if not shape:
        return make(())
    # An empty array survives `a % 0`, and keeps its type.
    likely = np.result_type(BOOL, *(each.dtype for each in operands if isinstance(each, View)))
    result = tabulation.tabulate(context, shape, make, None, likely)
    if mask:

        def full_element(index: Index) -> Any:
            items = [masks.full_item(context, arg, index) for arg in args]
            is_chosen = masks.is_chosen(context, mask, index)
            return tabulation.only_if(context, is_chosen, lambda: function(*items))

        full = tabulation.tabulate(context, mask.shape, full_element, result.dtype)
        masks.remember(context, result, Masked(full, mask))
    return result


def apply_ufunc(context: Context, ufunc: np.ufunc, *args: Any, where: Any = True) -> Any:
    if ufunc is np.matmul:
        return reducing.matmul(context, *args)
    function = functools.partial(arithmetic.apply_ufunc, context, ufunc)
    if ufunc.nout == 1:
        return elementwise(context, function, *args, where=where)
    parts = (lambda *items, n=n: function(*items)[n] for n in range(ufunc.nout))
    return tuple(elementwise(context, part, *args, where=where) for part in parts)


def for_result_type(
    context: Context, ufunc: np.ufunc, args: Sequence[Any], type: Type
) -> tuple[Any, ...]:
    """A ufunc's operands, converted as its `dtype=` asks."""
    operands = [storage.as_operand(context, arg) for arg in args]
    given = [
        each.dtype if isinstance(each, View) else arithmetic.as_resolved(kind_of(each))
        for each in operands
    ]
    signature = (*[None] * ufunc.nin, *[type] * ufunc.nout)
    types = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout), signature=signature)
    return tuple(
        tabulation.copy(context, each, own)
        if isinstance(each, View)
        else conversions.as_kind(context, each, Kind(own, False))
        for each, own in zip(operands, types, strict=False)
    )


def as_output(context: Context, out: Any) -> View:
    out = out[0] if isinstance(out, tuple) and len(out) == 1 else out
    if not isinstance(out := context.usable(out), View):
        context.refuse(f"`out` must be an array, not {describe(out)}.", "Assign the result.")
    return out


def deliver(context: Context, place: View | Picked, value: Any, where: Any = True) -> None:
    """Put a ufunc's result where `out=` or `+=` says."""
    view = place if isinstance(place, View) else place.view
    type = value.dtype if isinstance(value, View) else kind_of(value).type
    if not np.can_cast(type, view.dtype, "same_kind"):
        context.refuse(
            f"NumPy does not put a result of {type} back into an array of {view.dtype}.",
            "Assign it to a new name, or convert it with `.astype(...)`.",
        )
    value = storage.as_view(context, value)
    if value.ndim > len(place.shape):
        message = "non-broadcastable output operand with shape {} doesn't match the shape {}"
        broadcasting.require_shapes(context, [ir.FALSE], message, place.shape, value.shape)
    if where is True:
        assign(context, place, value)
    else:
        storage.require_writable(context, view)
        broadcasting.require_fit(context, broadcasting.shape_of(where), place.shape)
        _assign_each(context, place, storage.as_operand(context, value), where)
