"""NumPy's functions that make a new array, filled or as a copy."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from triga.compiler.frontend import (
    broadcasting,
    storage,
    tabulation,
    views,
)
from triga.compiler.frontend.context import Context
from triga.compiler.frontend.registry import builtin
from triga.compiler.frontend.reshaping import as_shape
from triga.compiler.frontend.settings import dtype_or, static
from triga.compiler.frontend.storage import as_view
from triga.compiler.frontend.values import (
    View,
)
from triga.compiler.ir.types import F64


@builtin(np.full)
def _full(
    context: Context, shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C"
) -> View:
    lengths, value = as_shape(context, shape), storage.as_operand(context, fill_value)
    broadcasting.require_fit(context, broadcasting.shape_of(value), lengths)
    element = functools.partial(broadcasting.item, context, value, lengths)
    new = tabulation.tabulate(context, lengths, element, dtype_or(context, dtype, None))
    return _laid_out(context, new, order)


@builtin(np.empty, np.ndarray)
def _empty(context: Context, shape: Any, dtype: Any = None, order: Any = "C") -> View:
    lengths = as_shape(context, shape)
    if storage.private_shape(context, lengths) is not None:
        return _full(context, shape, 0.0, dtype)
    return _laid_out(
        context, storage.new_array(context, lengths, dtype_or(context, dtype, F64)), order
    )


def _laid_out(context: Context, new: View, order: Any) -> View:
    """A kernel chooses its own layouts, but NumPy's decides whether a reshape is a view."""
    if order == "C":
        context.in_c_order.add(new.buffer)
    return new


def _like(context: Context, a: Any, dtype: Any, shape: Any) -> dict[str, Any]:
    like = as_view(context, a)
    return {
        "shape": views.shape(context, like) if shape is None else shape,
        "dtype": like.dtype if dtype is None else dtype,
        "order": "K",
    }


@builtin(np.full_like)
def _full_like(
    context: Context, a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None
) -> View:
    return _full(context, fill_value=fill_value, **_like(context, a, dtype, shape))


@builtin(np.empty_like)
def _empty_like(
    context: Context, prototype: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None
) -> View:
    return _empty(context, **_like(context, prototype, dtype, shape))


def _register_filled(new: Any, like: Any, value: float) -> None:
    builtin(new)(
        lambda context, shape, dtype=None, order="C": _full(context, shape, value, dtype, order)
    )
    builtin(like)(
        lambda context, a, dtype=None, order="K", *, shape=None: _full_like(
            context, a, int(value), dtype, shape=shape
        )
    )


_register_filled(np.zeros, np.zeros_like, 0.0)
_register_filled(np.ones, np.ones_like, 1.0)


@builtin(np.array)
def _array(
    context: Context,
    object: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    ndmin: Any = 0,
) -> View:
    view = as_view(context, object, dtype_or(context, dtype, None))
    type = dtype_or(context, dtype, view.dtype)
    if type != view.dtype or (view is object and static(context, copy, "`copy`")):
        view = tabulation.copy(context, view, type)
    spare = context.static_int(ndmin, "`ndmin`") - view.ndim
    return view.along((views.NEW_AXIS,) * spare + view.axes) if spare > 0 else view


builtin(np.copy)(lambda context, a, order="K": _laid_out(context, _array(context, a), order))
builtin(method="copy")(lambda context, a, order="C": _laid_out(context, _array(context, a), order))
builtin(method="astype")(
    lambda context, a, dtype, order="K", *, copy=True: _array(context, a, dtype, copy=copy)
)
builtin(np.asarray)(
    lambda context, a, dtype=None, order=None: _array(context, a, dtype, copy=False)
)
