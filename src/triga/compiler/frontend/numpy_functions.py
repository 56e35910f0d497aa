"""NumPy's reductions, and its other functions that need the compiler's own knowledge."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from triga.compiler.frontend import (
    arrays,
    broadcasting,
    conversions,
    masks,
    mixed,
    reducing,
    registry,
    storage,
    views,
)
from triga.compiler.frontend.context import Context
from triga.compiler.frontend.python_functions import operate, single, truth
from triga.compiler.frontend.registry import builtin
from triga.compiler.frontend.settings import dtype_or, static
from triga.compiler.frontend.storage import as_view
from triga.compiler.frontend.values import (
    View,
    is_number,
    number,
)
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.types import BOOL
from triga.language.arrays import primitives

builtin(np.shape)(
    lambda context, a: () if is_number(a) else views.shape(context, as_view(context, a))
)
builtin(np.ndim)(lambda context, a: 0 if is_number(a) or a is None else as_view(context, a).ndim)
builtin(np.flatnonzero)(lambda context, a: masks.true_positions(context, as_view(context, a)))


@builtin(np.size)
def _size(context: Context, a: Any, axis: Any = None) -> Any:
    shape = context.call(np.shape, a)
    if axis is not None:
        return shape[views.axis_of(context, axis, len(shape))]
    return functools.reduce(functools.partial(operate, context, np.multiply), shape, 1)


@builtin(primitives.reduction)
def _reduction(context: Context, ufunc: np.ufunc, /, *args: Any) -> Any:
    return _reducing_by(ufunc)(context, *args)


def _reducing_by(ufunc: np.ufunc) -> Callable[..., Any]:
    def typed(
        context: Context,
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        type, keeps = dtype_or(context, dtype, None), static(context, keepdims, "`keepdims`")
        where = where if where is True else storage.as_operand(context, where)
        total = reducing.reduce(context, ufunc, a, axis, type, keeps, initial, where)
        if out is None:
            return total
        shapes = broadcasting.shape_of(out), broadcasting.shape_of(total)
        fits = [context.build.op("eq", *pair) for pair in zip(*shapes, strict=False)]
        fits.append(ir.constant(len(shapes[0]) == len(shapes[1]), BOOL))
        broadcasting.require_shapes(context, fits, "`out` has shape {}, and not {}", *shapes)
        arrays.assign(context, arrays.as_output(context, out), as_view(context, total))
        return out

    return typed


def _register_reduction(ufunc: np.ufunc, *functions: Any, method: str) -> None:
    typed = _reducing_by(ufunc)

    def untyped(context: Context, a: Any, axis: Any = None, *args: Any, **keywords: Any) -> Any:
        return registry.invoke(context, typed, method, a, axis, None, *args, **keywords)

    builtin(*functions, method=method)(typed if ufunc in (np.add, np.multiply) else untyped)


_register_reduction(np.add, np.sum, method="sum")
_register_reduction(np.multiply, np.prod, method="prod")
_register_reduction(np.minimum, np.min, np.amin, method="min")
_register_reduction(np.maximum, np.max, np.amax, method="max")
_register_reduction(np.logical_and, np.all, method="all")
_register_reduction(np.logical_or, np.any, method="any")


@builtin(np.dot, method="dot")
def _dot(context: Context, a: Any, b: Any) -> Any:
    left, right = as_view(context, a), as_view(context, b)
    if left.ndim > 1 and right.ndim > 2:
        return context.call(np.tensordot, left, right, ((-1,), (-2,)))
    return operate(context, np.matmul if left.ndim and right.ndim else np.multiply, left, right)


@builtin(method="fill")
def _fill(context: Context, a: View, value: Any) -> None:
    arrays.assign(context, a, single(context, value))


@builtin(np.where)
def _where(context: Context, condition: Any, x: Any = None, y: Any = None, /) -> Any:
    if x is None and y is None:
        return context.call(np.nonzero, condition)

    def choose(test: Any, yes: Any, no: Any) -> Any:
        type = np.result_type(*(conversions.require_number(context, v).sample() for v in (yes, no)))
        sides = (conversions.operand(context, side, type) for side in (yes, no))
        return number(context.build.op("select", truth(context, test), *sides), weak=False)

    def on_each_path(test: Any, *sides: Any) -> Any:
        return mixed.apply(context, functools.partial(choose, test), *sides)

    return arrays.elementwise(context, on_each_path, condition, x, y)
