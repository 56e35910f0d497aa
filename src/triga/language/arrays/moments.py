"""Means, variances and covariances."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from triga.language.arrays.axes import (
    checked_axes,
    converted,
    delivered,
    dtype_of,
    inexact,
    operand,
    unrounded,
    working,
)
from triga.language.arrays.primitives import Array, Number, is_one, static
from triga.language.arrays.registry import implements


def _sum_and_count(a: Array, axis: Any, dtype: Any, keepdims: Any, where: Any) -> tuple[Any, Any]:
    if where is None:
        count = math.prod([a.shape[n] for n in checked_axes(axis, a.ndim)])
        return np.sum(a, axis=axis, dtype=dtype, keepdims=keepdims), count
    chosen = np.broadcast_to(where, a.shape)
    total = np.sum(np.where(chosen, a, a.dtype.type(0)), axis=axis, dtype=dtype, keepdims=keepdims)
    return total, np.sum(chosen, axis=axis, keepdims=keepdims)


@implements("numpy.mean", "ndarray.mean")
def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Array = None,
    keepdims: Any = False,
    *,
    where: Any = None,
) -> Any:
    a = np.asarray(a)
    dtype = inexact(a.dtype) if dtype is None else np.dtype(dtype)
    total, count = _sum_and_count(a, axis, working(dtype), keepdims, where)
    return delivered(converted(total / count, dtype), out)


@implements("numpy.var", "ndarray.var")
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Array = None,
    ddof: Number = 0,
    keepdims: Any = False,
    *,
    where: Any = None,
    mean: Any = None,
) -> Any:
    """In two passes, since the mean square less the squared mean would cancel."""
    a = np.asarray(a)
    centre = _centre(unrounded(a), axis, dtype, where) if mean is None else mean
    gaps = unrounded(a) - centre
    is_complex = dtype_of(gaps).kind == "c"
    squares = np.asarray(gaps.real * gaps.real + gaps.imag * gaps.imag if is_complex else gaps**2)
    if dtype is None:
        is_half = np.result_type(a.dtype, 0 if mean is None else operand(mean)) == np.float16
        dtype = np.float16 if is_half else inexact(squares.dtype)
    total, count = _sum_and_count(squares, axis, working(dtype), keepdims, where)
    freedom = max(count - ddof, 0) if where is None else np.maximum(count - ddof, 0)
    return delivered(converted(total / freedom, dtype), out)


def _centre(a: Array, axis: Any, dtype: Any, where: Any) -> Any:
    return mean(a, axis, dtype, keepdims=axis is not None, where=where)


@implements("numpy.std", "ndarray.std")
def std(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Array = None,
    ddof: Number = 0,
    keepdims: Any = False,
    *,
    where: Any = None,
    mean: Any = None,
) -> Any:
    variance = var(a, axis, dtype, None, ddof, keepdims, where=where, mean=mean)
    return delivered(converted(np.sqrt(variance), dtype_of(variance)), out)


def _is_number(a: Any) -> Any:
    return ~np.isnan(np.asarray(a)) if dtype_of(a).kind in "fc" else None


@implements("numpy.nanmean")
def nanmean(
    a: Any, axis: Any = None, dtype: Any = None, out: Array = None, keepdims: Any = False
) -> Any:
    return mean(a, axis, dtype, out, keepdims, where=_is_number(a))


@implements("numpy.nanvar")
def nanvar(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Array = None,
    ddof: Number = 0,
    keepdims: Any = False,
) -> Any:
    variance = var(a, axis, dtype, None, ddof, keepdims, where=_is_number(a))
    if dtype_of(a).kind in "fc":  # too few numbers give NaN here, where `var` gives infinity
        count = np.sum(_is_number(a), axis=axis, keepdims=keepdims)
        variance = np.where(count > ddof, variance, math.nan)[()]
    return delivered(variance, out)


@implements("numpy.nanstd")
def nanstd(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Array = None,
    ddof: Number = 0,
    keepdims: Any = False,
) -> Any:
    return delivered(np.sqrt(nanvar(a, axis, dtype, None, ddof, keepdims)), out)


@implements("numpy.average")
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False
) -> Any:
    a = np.asarray(a)
    if weights is None:
        result = mean(a, axis, keepdims=keepdims)
        total = math.prod([a.shape[n] for n in checked_axes(axis, a.ndim)])
    else:
        w = _aligned(np.asarray(weights), a, axis)
        dtype = np.result_type(inexact(a.dtype), w.dtype)
        total = np.sum(w, axis=axis, dtype=dtype, keepdims=keepdims)
        if np.any(total == 0):
            raise ZeroDivisionError("the weights sum to zero")
        result = np.sum(converted(a, dtype) * w, axis=axis, keepdims=keepdims) / total
    if not static(returned, "`returned`"):
        return result
    return result, np.zeros_like(result) + converted(total, dtype_of(result))


def _aligned(weights: Array, a: Array, axis: Any) -> Array:
    """Weights have the array's shape, or else that of the axes that are averaged over."""
    axes = checked_axes(axis, a.ndim)
    if weights.ndim == a.ndim or axis is None:
        if weights.shape != a.shape:
            error = TypeError if axis is None else ValueError
            raise error(f"weights of shape {weights.shape} do not fit shape {a.shape}")
        return weights
    if weights.shape != tuple([a.shape[n] for n in axes]):
        raise ValueError(f"weights of shape {weights.shape} do not fit these axes of {a.shape}")
    padded = weights[(..., *(None,) * (a.ndim - len(axes)))]
    return np.moveaxis(padded, tuple(range(len(axes))), axes)


def _variables(m: Any, rowvar: Any, dtype: Any) -> Array:
    """One in each row."""
    rows = np.atleast_2d(np.asarray(m, dtype))
    if rows.ndim > 2:
        raise ValueError("observations may have at most two axes")
    return rows if static(rowvar, "`rowvar`") or np.ndim(m) < 2 else rows.T


@implements("numpy.cov")
def cov(
    m: Any,
    y: Any = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Number = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Array:
    if dtype is None:
        dtype = np.result_type(np.float64, *[dtype_of(each) for each in (m, y) if each is not None])
    x = _variables(m, rowvar, dtype)
    if y is not None:
        x = np.concatenate((x, _variables(y, rowvar, dtype)))
    ddof = int(not bias) if ddof is None else ddof
    if ddof != int(ddof):
        raise ValueError("`ddof` must be an integer")
    if fweights is None and aweights is None:
        gaps = x - mean(x, 1, keepdims=True)
        weighted, freedom = gaps, x.shape[1] - ddof
    else:
        counts, trust = _weights(fweights, x.shape[1]), _weights(aweights, x.shape[1])
        if np.any(counts != np.rint(counts)):
            raise TypeError("`fweights` must hold integers")
        w = counts * trust
        gaps = x - converted(average(x, 1, w, keepdims=True), dtype)
        weighted, freedom = gaps * w, w.sum() - ddof * (w * trust).sum() / w.sum()
    scale = np.divide(1.0, max(float(freedom), 0.0))
    products = gaps @ (weighted.T.conj() if x.dtype.kind == "c" else weighted.T)
    result = converted(products * scale, products.dtype)
    return result[0, 0, ...] if y is None and is_one(len(x), "cov") else result


def _weights(given: Any, count: Number) -> Array:
    weights = np.ones(count) if given is None else np.asarray(given, np.float64)
    if weights.shape != (count,):
        raise RuntimeError("there must be one weight for each observation")
    if np.any(weights < 0):
        raise ValueError("weights must not be negative")
    return weights


@implements("numpy.corrcoef")
def corrcoef(x: Any, y: Any = None, rowvar: Any = True, *, dtype: Any = None) -> Any:
    c = cov(x, y, rowvar, dtype=dtype)
    if c.ndim == 0:
        return c / c
    spread = np.sqrt(np.diagonal(c).real)
    r = c / spread[:, None] / spread
    if c.dtype.kind == "c":  # rounding may have left a part just beyond 1
        return np.clip(r.real, -1, 1) + 1j * np.clip(r.imag, -1, 1)
    return np.clip(r, -1, 1)
