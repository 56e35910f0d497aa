"""Diagonals and triangles."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from triga.language.arrays.axes import checked_shape, delivered
from triga.language.arrays.primitives import Array, Index, Number, refuse, static, tabulate
from triga.language.arrays.registry import implements
from triga.language.loops import parallel


@implements("numpy.eye")
def eye(N: Number, M: Number = None, k: Number = 0, dtype: Any = float) -> Array:
    shape = checked_shape((N, N if M is None else M))
    return tabulate(shape, lambda index: index[1] - index[0] == k, np.dtype(dtype))


@implements("numpy.identity")
def identity(n: Number, dtype: Any = None) -> Array:
    return eye(n, dtype=dtype)


@implements("numpy.tri")
def tri(N: Number, M: Number = None, k: Number = 0, dtype: Any = float) -> Array:
    shape = checked_shape((N, N if M is None else M))
    return tabulate(shape, lambda index: index[1] - index[0] <= k, np.dtype(dtype))


def _band(m: Any, is_kept: Callable[[Number], Any]) -> Array:
    """Zero but for some diagonals, which are numbered upwards from the main one."""
    m = np.asarray(m)
    if m.ndim == 1:
        m = np.broadcast_to(m, (len(m), len(m)))
    zero = m.dtype.type(0)
    return tabulate(m.shape, lambda at: m[at] if is_kept(at[-1] - at[-2]) else zero, m.dtype)


@implements("numpy.triu")
def triu(m: Any, k: Number = 0) -> Array:
    return _band(m, lambda diagonal: diagonal >= k)


@implements("numpy.tril")
def tril(m: Any, k: Number = 0) -> Array:
    return _band(m, lambda diagonal: diagonal <= k)


@implements("numpy.diag")
def diag(v: Any, k: Number = 0) -> Array:
    v = np.asarray(v)
    if v.ndim == 2:
        return np.diagonal(v, k)
    if v.ndim != 1:
        raise ValueError("`diag` takes a vector or a matrix")

    def element(index: Index) -> Number:
        return v[min(index)] if index[1] - index[0] == k else v.dtype.type(0)

    return tabulate((len(v) + abs(k),) * 2, element, v.dtype)


@implements("numpy.diagflat")
def diagflat(v: Any, k: Number = 0) -> Array:
    return diag(np.ravel(v), k)


@implements("numpy.diag_indices")
def diag_indices(n: Number, ndim: Any = 2) -> Index:
    return (np.arange(n),) * static(ndim, "`ndim`")  # type: ignore[no-any-return]


@implements("numpy.triu_indices")
def triu_indices(n: Number, k: Number = 0, m: Number = None) -> Any:
    return np.nonzero(~tri(n, m, k - 1, bool))


@implements("numpy.tril_indices")
def tril_indices(n: Number, k: Number = 0, m: Number = None) -> Any:
    return np.nonzero(tri(n, m, k, bool))


@implements("numpy.diag_indices_from")
def diag_indices_from(arr: Array) -> Index:
    if arr.ndim < 2 or min(arr.shape) != max(arr.shape):
        raise ValueError("the array must have at least two axes, all equally long")
    return diag_indices(len(arr), arr.ndim)


@implements("numpy.triu_indices_from")
def triu_indices_from(arr: Array, k: Number = 0) -> Any:
    rows, columns = arr.shape
    return triu_indices(rows, k, columns)


@implements("numpy.tril_indices_from")
def tril_indices_from(arr: Array, k: Number = 0) -> Any:
    rows, columns = arr.shape
    return tril_indices(rows, k, columns)


@implements("numpy.trace", "ndarray.trace")
def trace(
    a: Any, offset: Number = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Array = None
) -> Any:
    return delivered(np.sum(np.diagonal(a, offset, axis1, axis2), axis=-1, dtype=dtype), out)


@implements("numpy.fill_diagonal")
def fill_diagonal(a: Array, val: Any, wrap: Any = False) -> None:
    if static(wrap, "`wrap`"):
        refuse("Kernels do not wrap a diagonal.", "Fill each square block by itself.")
    if a.ndim < 2:
        raise ValueError("an array with a diagonal has at least two axes")
    if a.ndim > 2 and min(a.shape) != max(a.shape):
        raise ValueError("all axes must be equally long")
    values = np.asarray(val).flatten()  # a copy, since `val` may be a part of `a`
    for i in parallel(min(a.shape) if len(values) else 0):
        a[(i,) * a.ndim] = values[i % len(values)]


@implements("numpy.vander")
def vander(x: Any, N: Number = None, increasing: Any = False) -> Array:
    x = np.asarray(x)
    if x.ndim != 1:
        raise ValueError("`vander` takes a vector")
    columns, dtype = len(x) if N is None else N, np.promote_types(x.dtype, np.int64)

    def power(index: Index) -> Number:
        product = dtype.type(1)
        for _ in range(index[1] if increasing else columns - 1 - index[1]):
            product = product * x[index[0]]
        return product

    return tabulate(checked_shape((len(x), columns)), power, dtype)
