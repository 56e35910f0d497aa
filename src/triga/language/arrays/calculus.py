"""Differences, integrals, convolutions and polynomials."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from triga.language.arrays.axes import (
    along,
    checked_axes,
    checked_axis,
    converted,
    inexact,
    mapped,
    operand,
    replaced,
    unrounded,
    working,
)
from triga.language.arrays.primitives import Array, Index, Number, static, tabulate
from triga.language.arrays.registry import implements


def _neighbours(a: Array, axis: int) -> tuple[Array, Array]:
    """All but the first along an axis, and all but the last."""
    return a[along(axis, slice(1, None))], a[along(axis, slice(None, -1))]


@implements("numpy.diff")
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Array:
    order = static(n, "The order of a difference")
    if order == 0:
        return a
    a = np.asarray(a)
    if order < 0 or a.ndim == 0:
        raise ValueError("`diff` needs an array with an axis, and an order that is not negative")
    axis = checked_axis(axis, a.ndim)
    if prepend is not None or append is not None:
        layer = replaced(a.shape, axis, 1)
        parts = [part for part in (prepend, a, append) if part is not None]
        a = np.concatenate([p if np.ndim(p) else np.broadcast_to(p, layer) for p in parts], axis)
    for _ in tuple(range(order)):
        later, earlier = _neighbours(a, axis)
        a = later != earlier if a.dtype.kind == "b" else later - earlier
    return a


@implements("numpy.ediff1d")
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Array:
    later, earlier = _neighbours(np.ravel(ary), 0)
    parts = [part for part in (to_begin, later - earlier, to_end) if part is not None]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, None, dtype=later.dtype)


@implements("numpy.gradient")
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    f = np.asarray(f)
    axes, order = checked_axes(axis, f.ndim), static(edge_order, "`edge_order`")
    if order > 2:
        raise ValueError("`edge_order` may be at most 2")
    if len(varargs) == 0 or (len(varargs) == 1 and np.ndim(varargs[0]) == 0):
        varargs = (varargs or (1.0,)) * len(axes)
    if len(varargs) != len(axes):
        raise TypeError("give one spacing, or one for each axis")
    slopes = [_derivative(f, operand(varargs[n]), each, order) for n, each in enumerate(axes)]
    return slopes[0] if len(axes) == 1 else tuple(slopes)


def _derivative(f: Array, spacing: Any, axis: int, edge_order: int) -> Array:
    """`spacing` is one step, or the coordinates."""
    dtype, last, is_uniform = inexact(f.dtype), f.shape[axis] - 1, np.ndim(spacing) == 0
    if not is_uniform and spacing.shape != (f.shape[axis],):
        raise ValueError(
            f"coordinates of shape {spacing.shape} do not fit axis {axis} of {f.shape}"
        )
    if last < edge_order:
        raise ValueError("a gradient needs more than `edge_order` elements along each axis")

    def step(i: Number) -> Number:
        if is_uniform:
            return spacing
        return converted(spacing[i + 1], inexact(spacing.dtype)) - spacing[i]

    def slope(index: Index) -> Number:
        def value(i: Number) -> Number:
            return converted(f[replaced(index, axis, i)], dtype)

        def parabola(middle: Number, side: int) -> Number:
            """The slope of that through three points, at the one on this side, or the middle."""
            left, right = step(middle - 1), step(middle)
            before = (value(middle) - value(middle - 1)) / left
            after = (value(middle + 1) - value(middle)) / right
            bend = (after - before) / (left + right)
            return before + bend * (-left, left, left + 2 * right)[side + 1]

        def edge(first: Number, side: int) -> Number:
            if edge_order == 1:
                return (value(first + 1) - value(first)) / step(first)
            return parabola(1 if side < 0 else last - 1, side)

        def inner(i: Number) -> Number:
            return (value(i + 1) - value(i - 1)) / (2.0 * spacing) if is_uniform else parabola(i, 0)

        i = index[axis]
        return inner(i) if 0 < i < last else edge(0, -1) if i == 0 else edge(last - 1, 1)

    return tabulate(f.shape, slope, dtype)


@implements("numpy.trapezoid")
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    y = np.asarray(y)
    chosen = checked_axis(axis, y.ndim)
    if x is not None:
        dx = (
            diff(x, axis=axis)
            if np.ndim(x) > 1
            else diff(x)[(..., *(None,) * (y.ndim - 1 - chosen))]
        )
    later, earlier = _neighbours(y, chosen)
    return np.sum(operand(dx) * (later + earlier) / 2.0, axis=axis)


@implements("numpy.unwrap")
def unwrap(p: Any, discont: Number = None, axis: Any = -1, *, period: Number = math.tau) -> Array:
    p = np.asarray(p)
    axis, dtype = checked_axis(axis, p.ndim), np.result_type(p, period)
    half = period // 2 if dtype.kind in "iu" else period / 2
    least = period / 2 if discont is None else discont

    def correction(jump: Number) -> Number:
        wrapped = (jump + half) % period - half
        # A jump of just half a period keeps its sign.
        if wrapped == -half and jump > 0 and 2 * half == period:
            wrapped = -wrapped
        return converted(0 if abs(jump) < least else wrapped - jump, dtype)

    result = p.astype(dtype)
    later = result[along(axis, slice(1, None))]
    later += np.cumsum(mapped(correction, diff(p, axis=axis), dtype), axis, dtype)
    return result


def _sliding_sums(a: Array, v: Array, mode: str, leans_right: Any) -> Array:
    """A convolution. The centre of an even length lies between two elements, so 'same' leans."""
    if a.ndim != 1 or v.ndim != 1 or len(a) == 0 or len(v) == 0:
        raise ValueError("both operands must be vectors with at least one element")
    if mode not in ("full", "same", "valid"):
        raise ValueError("`mode` must be 'full', 'same' or 'valid'")
    dtype, short, long = np.result_type(a, v), min(len(a), len(v)), max(len(a), len(v))
    if mode == "same":
        skipped, length = (short - 1 + int(leans_right)) // 2, long
    else:
        skipped, length = (0, long + short - 1) if mode == "full" else (short - 1, long - short + 1)

    def total(signal: Array, taps: Array, k: Number) -> Number:
        # All elements take the same turns, so that neighbours can share a vector.
        result = working(dtype).type(0)
        for j in range(len(taps)):
            if 0 <= k - j < len(signal):
                result += unrounded(signal[k - j]) * unrounded(taps[j])
        return result

    def element(index: Index) -> Number:
        k = index[0] + skipped
        return total(a, v, k) if len(v) <= len(a) else total(v, a, k)

    return tabulate((length,), element, dtype)


@implements("numpy.convolve")
def convolve(a: Any, v: Any, mode: str = "full") -> Array:
    return _sliding_sums(np.atleast_1d(a), np.atleast_1d(v), mode, False)


@implements("numpy.correlate")
def correlate(a: Any, v: Any, mode: str = "valid") -> Array:
    a, v = np.asarray(a), np.asarray(v)
    return _sliding_sums(a, np.flip(v.conj() if v.dtype.kind == "c" else v), mode, v.size > a.size)
