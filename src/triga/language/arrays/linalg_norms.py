"""The norms of vectors and of matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from triga.language.arrays.axes import checked_axes, converted, inexact, unrounded
from triga.language.arrays.primitives import Array, derivative_order, static
from triga.language.arrays.registry import implements


@implements("numpy.linalg.norm", "scipy.linalg.norm")
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x = np.asarray(x)
    x, axes = np.asarray(x, inexact(x.dtype)), checked_axes(axis, x.ndim)
    if ord is None and (axis is None or len(axes) in (1, 2)):
        kept = _euclidean(x, axes)
    elif len(axes) == 1:
        kept = _of_vectors(x, ord, axes)
    elif len(axes) == 2:
        kept = _of_matrices(x, ord, axes)
    else:
        raise ValueError("Improper number of dimensions to norm.")
    if static(keepdims, "`keepdims`"):
        return kept
    return np.asarray(kept)[tuple([0 if n in axes else slice(None) for n in range(x.ndim)])]


def _euclidean(x: Array, axes: tuple[int, ...]) -> Array:
    squares = x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else np.square(unrounded(x))
    length = converted(np.sqrt(np.sum(squares, axis=axes, keepdims=True)), np.finfo(x.dtype).dtype)
    if derivative_order() < 2:
        return length
    # A slope of 0 at zero would hide the curvature of its square. That of `hypot` is NaN.
    sizes = np.hypot(x.real, x.imag).sum(axis=axes, keepdims=True)
    return np.where(sizes == 0, sizes, length)


def _of_vectors(x: Array, ord: Any, axes: tuple[int, ...]) -> Array:
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order '{ord}' for vectors")
    real = np.finfo(x.dtype).dtype
    if ord == 2:
        return _euclidean(x, axes)
    if ord == 1:
        return np.abs(x).sum(axis=axes, keepdims=True)
    if ord == 0:
        return (x != 0).sum(axis=axes, keepdims=True).astype(real)
    if ord == np.inf:
        return np.abs(x).max(axis=axes, keepdims=True, initial=0)
    if ord == -np.inf:
        return np.abs(x).min(axis=axes, keepdims=True)
    return (np.abs(x) ** real.type(ord)).sum(axis=axes, keepdims=True) ** real.type(1 / ord)


def _of_matrices(x: Array, ord: Any, axes: tuple[int, ...]) -> Array:
    if ord in ("fro", "f"):
        return _euclidean(x, axes)
    if ord == "nuc" or ord in (2, -2):
        values = np.linalg.svd(np.moveaxis(x, axes, (-2, -1)), compute_uv=False)
        if ord == "nuc":
            return np.expand_dims(values.sum(axis=-1), axes)
        return np.expand_dims(values.max(axis=-1, initial=0) if ord == 2 else values[..., -1], axes)
    if ord not in (1, -1, np.inf, -np.inf):
        raise ValueError("Invalid norm order for matrices.")
    summed, other = axes if ord in (1, -1) else axes[::-1]
    sums = np.abs(x).sum(axis=summed, keepdims=True)
    if ord > 0:
        return sums.max(axis=other, keepdims=True, initial=0)
    return sums.min(axis=other, keepdims=True)
