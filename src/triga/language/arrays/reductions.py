"""Extremes and their positions, running totals, and the methods of ufuncs."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from triga.language.arrays.axes import (
    array_and_axis,
    checked_axes,
    checked_axis,
    converted,
    delivered,
    dtype_of,
    inserted,
    ravelled,
    removed,
)
from triga.language.arrays.primitives import (
    Array,
    Index,
    Number,
    is_known,
    reduction,
    refuse,
    static,
    tabulate,
)
from triga.language.arrays.registry import implements
from triga.language.loops import parallel

# What the compiler reduces by itself.
REDUCTIONS = (
    *(np.add, np.multiply, np.minimum, np.maximum, np.fmin, np.fmax),
    *(np.logical_and, np.logical_or, np.logical_xor, np.bitwise_and, np.bitwise_or, np.bitwise_xor),
)
# Those whose running value may be worked out in blocks.
SCANS = (np.add, np.multiply, np.minimum, np.maximum)
_LONG = 4096  # elements: more than an array that is private to an iteration can have


def _of_each_line(
    function: Callable[[Array], Number], a: Array, axis: int | None, keepdims: Any, dtype: Any
) -> Any:
    """Applies a function to each vector along an axis, or with no axis to the whole array."""
    if axis is None or a.ndim == 1:
        result = function(a)
        return np.full((1,) * a.ndim, result) if static(keepdims, "`keepdims`") else result
    shape = removed(a.shape, axis)
    result = tabulate(shape, lambda index: function(a[inserted(index, axis, slice(None))]), dtype)
    return np.expand_dims(result, axis) if static(keepdims, "`keepdims`") else result


def _position_of_extreme(a: Any, axis: Any, keepdims: Any, beats: np.ufunc) -> Any:
    """That of the first NaN if there is one, and otherwise that of the first of the best."""
    a = np.asarray(a)
    axis = axis if axis is None else checked_axis(axis, a.ndim)
    if (a.size if axis is None else a.shape[axis]) == 0:
        raise ValueError("an empty sequence has no extreme")

    def search(part: Array) -> Number:
        def visit(index: Index, best: Number, position: Number, first_nan: Number) -> Index:
            if len(index) < part.ndim:
                for i in range(part.shape[len(index)]):
                    best, position, first_nan = visit((*index, i), best, position, first_nan)
                return best, position, first_nan
            x, here = part[index], np.int64(ravelled(index, part.shape))
            if beats(x, best):
                best, position = x, here
            return best, position, min(first_nan, here if x != x else none)

        none = np.int64(part.size)
        _, position, first_nan = visit((), part[(0,) * part.ndim], np.int64(0), none)
        return first_nan if first_nan < none else position

    return _of_each_line(search, a, axis, keepdims, np.int64)


@implements("numpy.argmax", "ndarray.argmax")
def argmax(a: Any, axis: Any = None, out: Array = None, *, keepdims: Any = False) -> Any:
    return delivered(_position_of_extreme(a, axis, keepdims, np.greater), out)


@implements("numpy.argmin", "ndarray.argmin")
def argmin(a: Any, axis: Any = None, out: Array = None, *, keepdims: Any = False) -> Any:
    return delivered(_position_of_extreme(a, axis, keepdims, np.less), out)


def _without_nan(a: Any, substitute: Number) -> Array:
    a = np.asarray(a)
    return np.where(np.isnan(a), substitute, a) if a.dtype.kind in "fc" else a


def _require_a_number(a: Any, axis: Any) -> None:
    if dtype_of(a).kind == "f" and np.any(np.all(np.isnan(np.asarray(a)), axis=axis)):
        raise ValueError("a slice holds nothing but NaN")


@implements("numpy.nanargmax")
def nanargmax(a: Any, axis: Any = None, out: Array = None, *, keepdims: Any = False) -> Any:
    _require_a_number(a, axis)
    return argmax(_without_nan(a, -math.inf), axis, out, keepdims=keepdims)


@implements("numpy.nanargmin")
def nanargmin(a: Any, axis: Any = None, out: Array = None, *, keepdims: Any = False) -> Any:
    _require_a_number(a, axis)
    return argmin(_without_nan(a, math.inf), axis, out, keepdims=keepdims)


@implements("numpy.nanmax")
def nanmax(a: Any, axis: Any = None, out: Array = None, keepdims: Any = False) -> Any:
    return reduce(np.fmax, a, axis, None, out, keepdims)


@implements("numpy.nanmin")
def nanmin(a: Any, axis: Any = None, out: Array = None, keepdims: Any = False) -> Any:
    return reduce(np.fmin, a, axis, None, out, keepdims)


@implements("numpy.nansum")
def nansum(
    a: Any, axis: Any = None, dtype: Any = None, out: Array = None, keepdims: Any = False
) -> Any:
    return reduce(np.add, _without_nan(a, 0), axis, dtype, out, keepdims)


@implements("numpy.nanprod")
def nanprod(
    a: Any, axis: Any = None, dtype: Any = None, out: Array = None, keepdims: Any = False
) -> Any:
    return reduce(np.multiply, _without_nan(a, 1), axis, dtype, out, keepdims)


@implements("numpy.ptp")
def ptp(a: Any, axis: Any = None, out: Array = None, keepdims: Any = False) -> Any:
    highest = np.max(a, axis=axis, keepdims=keepdims)
    return delivered(highest - np.min(a, axis=axis, keepdims=keepdims), out)


@implements("numpy.count_nonzero")
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return np.sum(np.asarray(a, np.bool_), axis=axis, keepdims=keepdims)


def _running_dtype(ufunc: np.ufunc, a: Array, dtype: Any) -> Any:
    """Sums and products of narrow integers are widened."""
    if dtype is not None:
        return np.dtype(dtype)
    if ufunc in (np.add, np.multiply) and a.dtype.kind in "biu":
        return np.dtype(np.uint64 if a.dtype.kind == "u" else np.int64)
    return dtype_of(ufunc(a.dtype.type(1), a.dtype.type(1)))


@implements("ufunc.reduce")
def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Array = None,
    keepdims: Any = False,
    initial: Number = None,
    where: Any = True,
) -> Any:
    if ufunc in REDUCTIONS:
        return reduction(ufunc, array, axis, dtype, out, keepdims, initial, where)
    a = np.asarray(array)
    if where is not True or len(checked_axes(axis, a.ndim)) != 1:
        refuse(f"Kernels reduce by `{ufunc.__name__}` along one whole axis.", "Write a loop.")
    (axis,), dtype = checked_axes(axis, a.ndim), _running_dtype(ufunc, a, dtype)
    start = ufunc.identity if initial is None else initial
    if start is None and a.shape[axis] == 0:
        raise ValueError(f"`{ufunc.__name__}` has no identity, so it cannot reduce nothing")

    def in_order(line: Array) -> Number:
        total = converted(line[0] if start is None else start, dtype)
        for i in range(int(start is None), len(line)):
            total = ufunc(total, converted(line[i], dtype))
        return total

    return delivered(_of_each_line(in_order, a, axis, keepdims, dtype), out)


@implements("ufunc.accumulate")
def accumulate(
    ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Array = None
) -> Array:
    a, axis = array_and_axis(array, axis)
    dtype = _running_dtype(ufunc, a, dtype)
    result = np.empty(a.shape, dtype)

    # A float sum runs in blocks only in a parallel loop, and a small array unrolls only in another.
    is_long = a.ndim == 1 and not (is_known(len(result)) and len(result) <= _LONG)

    def scan(others: Index) -> None:
        if len(others) < a.ndim - 1:
            for i in range(removed(result.shape, axis)[len(others)]):
                scan((*others, i))
            return
        first, turns = inserted(others, axis, 0), range(1, result.shape[axis])
        total = converted(a[first], dtype)
        result[first] = total
        for i in parallel(turns) if is_long and ufunc in SCANS else turns:
            total = ufunc(total, converted(a[inserted(others, axis, i)], dtype))
            result[inserted(others, axis, i)] = total

    if result.shape[axis] > 0:
        scan(())
    return delivered(result, out)


@implements("numpy.cumsum", "ndarray.cumsum")
def cumsum(a: Any, axis: Any = None, dtype: Any = None, out: Array = None) -> Array:
    return accumulate(np.add, a, axis, dtype, out)


@implements("numpy.cumprod", "ndarray.cumprod")
def cumprod(a: Any, axis: Any = None, dtype: Any = None, out: Array = None) -> Array:
    return accumulate(np.multiply, a, axis, dtype, out)


@implements("numpy.cumulative_sum")
def cumulative_sum(
    x: Any,
    /,
    *,
    axis: Any = None,
    dtype: Any = None,
    out: Array = None,
    include_initial: Any = False,
) -> Array:
    if axis is None and np.ndim(x) > 1:
        raise ValueError("an array with several axes needs `axis`")
    sums = accumulate(np.add, x, axis, dtype)
    if static(include_initial, "`include_initial`"):
        chosen = checked_axis(axis or 0, sums.ndim)
        sums = np.pad(sums, [(int(n == chosen), 0) for n in range(sums.ndim)])
    return delivered(sums, out)


@implements("numpy.nancumsum")
def nancumsum(a: Any, axis: Any = None, dtype: Any = None, out: Array = None) -> Array:
    return accumulate(np.add, _without_nan(a, 0), axis, dtype, out)


@implements("ufunc.outer")
def outer(ufunc: np.ufunc, A: Any, B: Any, /, **keywords: Any) -> Any:
    a, b = np.asarray(A), np.asarray(B)
    return ufunc(a[(..., *(None,) * b.ndim)], b, **keywords)
