"""Reductions along axes, and matrix products."""

from __future__ import annotations

from typing import Any

import numpy as np

from triga.compiler.frontend import (
    arithmetic,
    broadcasting,
    conversions,
    masks,
    storage,
    tabulation,
    views,
)
from triga.compiler.frontend.context import Context
from triga.compiler.frontend.values import Kind, View, items_of, number
from triga.compiler.frontend.views import Index, Shape
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.types import Type, for_totals


def result(context: Context, shape: Shape, element: tabulation.Element, type: Type | None) -> Any:
    """What NumPy returns: an array, or the number itself if there are no axes."""
    return tabulation.tabulate(context, shape, element, type) if shape else element(())


def reduce(
    context: Context,
    ufunc: np.ufunc,
    value: Any,
    axis: Any = None,
    type: Type | None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    """`ufunc.reduce`. Small integers add up in 64 bits, as in `np.sum`."""
    build, form = context.build, masks.form_of(context, value) if where is True else None
    view: View = storage.as_operand(context, storage.as_view(context, value))
    type = type or ufunc.reduce(np.ones(1, view.dtype)).dtype
    axes = _axes_of(context, axis, view.ndim)
    reduced = tuple(view.shape[n] for n in axes)
    if where is not True:
        broadcasting.require_fit(context, broadcasting.shape_of(where), view.shape)
    if ufunc.identity is None and initial is None:
        message = f"zero-size array to reduction operation {ufunc.__name__} which has no identity"
        if where is not True:
            context.refuse(f"`{ufunc.__name__}` has no identity for `where`.", "Give `initial`.")
        is_filled = build.all(build.op("lt", 0, length) for length in reduced)
        context.require(is_filled, "the array is not empty", lambda: ValueError(message))

    def if_counted(counts: ir.Value, item: Any) -> Any:
        sides = conversions.operand(context, item, type), tabulation.identity(context, ufunc, type)
        return number(build.op("select", counts, *sides), weak=False)

    def term(index: Index) -> Any:
        item = views.load(context, view, index)
        if where is True:
            return item
        counts = broadcasting.item(context, where, view.shape, index)
        return if_counted(conversions.truth(context, counts), item)

    def masked_term(index: Index) -> Any:
        assert form is not None
        item = views.load(context, form.full, index)
        return if_counted(masks.is_chosen(context, form.mask, index), item)

    def total(index: Index) -> Any:
        kept = [at for n, at in enumerate(index) if not (keepdims and n in axes)]

        def among(inner: Index) -> Any:
            own, others = iter(inner), iter(kept)
            return term(tuple(next(own if n in axes else others) for n in range(view.ndim)))

        if form and axes:
            joined = tabulation.fold(context, ufunc, form.mask.shape, masked_term, type)
        else:
            joined = tabulation.fold(context, ufunc, reduced, among, type)
        if initial is None:
            return joined
        start = conversions.as_kind(context, initial, Kind(type, False))
        return arithmetic.apply_ufunc(context, ufunc, start, joined)

    lengths = (ir.ONE if n in axes else length for n, length in enumerate(view.shape))
    shape = tuple(length for n, length in enumerate(lengths) if keepdims or n not in axes)
    return result(context, shape, total, type)


def _axes_of(context: Context, axis: Any, ndim: int) -> list[int]:
    if axis is None:
        return list(range(ndim))
    given = [axis] if (items := items_of(axis)) is None else items
    axes = sorted(views.axis_of(context, each, ndim) for each in given)
    if len(set(axes)) < len(axes):
        context.refuse("An axis is named twice.", "Name each once.")
    return axes


def matmul(context: Context, left: Any, right: Any) -> Any:
    a, b = (storage.as_operand(context, storage.as_view(context, side)) for side in (left, right))
    a, b = (tabulation.copy(context, side) if side.lens else side for side in (a, b))
    if not (a.axes and b.axes):
        context.refuse("A number has no matrix product.", "Use `*`.")
    inner, others = a.shape[-1], b.shape[-min(b.ndim, 2)]
    broadcasting.require_shapes(
        context,
        [context.build.op("eq", inner, others)],
        "matmul: the last axis of shape {} does not match the rows of shape {}",
        *(a.shape, b.shape),
    )
    stack = broadcasting.common_shape(context, [a.shape[:-2], b.shape[:-2]])
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    type = np.result_type(a.dtype, b.dtype)
    if (wide := for_totals(type)) != type:  # NumPy rounds neither the products nor their sums
        total = matmul(context, *(tabulation.copy(context, side, wide) for side in (a, b)))
        if isinstance(total, View):
            return tabulation.copy(context, total, type)
        return conversions.as_kind(context, total, Kind(type, False))

    def element(index: Index) -> Any:
        layer, row = index[: len(stack)], index[len(stack) :][: len(rows)]
        column = index[len(stack) + len(rows) :]
        of_a, of_b = (broadcasting.stretched(context, s.shape[:-2], stack, layer) for s in (a, b))

        def term(k: Index) -> Any:
            factors = (
                views.load(context, a, of_a + row + k),
                views.load(context, b, of_b + k + column),
            )
            return arithmetic.apply_ufunc(context, np.multiply, *factors)

        return tabulation.fold(context, np.add, (inner,), term, type)

    return result(context, stack + rows + columns, element, type)
