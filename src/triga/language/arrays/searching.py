"""Finding values in sorted arrays, and finding the elements that meet a condition."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from triga.language.arrays.axes import (
    array_and_axis,
    as_tuple,
    delivered,
    mapped,
    replaced,
    unravelled,
)
from triga.language.arrays.primitives import Array, Index, Number, refuse, tabulate
from triga.language.arrays.registry import implements
from triga.language.derivatives import is_differentiated


def precedes(a: Number, b: Number) -> Any:
    """NumPy's order of sorting: NaN comes last, and complex numbers go first by the real part."""
    if isinstance(a, np.complexfloating):
        left, right = _nan_rank(a), _nan_rank(b)
        by_parts = (a.real < b.real) | ~(a.real > b.real) & (a.imag < b.imag)
        return (left < right) | (left == right) & by_parts
    if isinstance(a, np.floating):
        return ~(a >= b) & (a == a)
    return a < b


def _nan_rank(z: Number) -> Number:
    return 2 * int(z.real != z.real) + int(z.imag != z.imag)


def partition_point(length: Number, holds: Callable[[Number], Any]) -> Number:
    """The first position at which a test fails, if it holds at all before and at none after.

    The number of steps follows from the length alone, so neighbouring searches stay in step.
    """
    low, length = np.intp(0), np.intp(length)
    while length > 0:
        half = length >> 1
        low += length - half if holds(low + half) else np.intp(0)
        length = half
    return low


def vector(a: Any, name: str) -> Array:
    a = np.asarray(a)
    if a.ndim != 1:
        raise ValueError(f"`{name}` must have one axis, not {a.ndim}")
    return a


@implements("numpy.searchsorted", "ndarray.searchsorted")
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    a, v = vector(a, "a"), np.asarray(v)
    if side != "left" and side != "right":
        raise ValueError(f"`side` must be 'left' or 'right', not {side!r}")
    if sorter is not None:
        if len(sorter) != len(a):
            raise ValueError(f"`sorter` has {len(sorter)} elements, and the array has {len(a)}")
        a = a[np.asarray(sorter)]
    common = np.result_type(a.dtype, v.dtype).type

    def place(x: Number) -> Number:
        if side == "left":
            return partition_point(len(a), lambda k: precedes(common(a[k]), common(x)))
        return partition_point(len(a), lambda k: not precedes(common(x), common(a[k])))

    return mapped(place, v, np.intp)


@implements("numpy.digitize")
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    x, bins = np.asarray(x), vector(bins, "bins")
    if x.dtype.kind == "c" or bins.dtype.kind == "c":
        raise TypeError("complex numbers cannot be put in bins")
    falls = (bins[1:] < bins[:-1]).any()
    if falls and (bins[1:] > bins[:-1]).any():
        raise ValueError("`bins` must either rise or fall throughout")
    common = np.result_type(x.dtype, bins.dtype).type

    def is_past(value: Number, edge: Number) -> Any:
        return (precedes(edge, value) if right else not precedes(value, edge)) != falls

    def place(value: Number) -> Number:
        return partition_point(len(bins), lambda k: is_past(common(value), common(bins[k])))

    return mapped(place, x, np.intp)


@implements("numpy.interp")
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    if period is not None:
        refuse("`np.interp` takes no `period` in a kernel.", "Wrap `x` with `%`, and extend `xp`.")
    x, xp, fp = np.asarray(x), vector(xp, "xp"), vector(fp, "fp")
    if x.dtype.kind == "c" or xp.dtype.kind == "c":
        raise TypeError("only the values of an interpolation may be complex, and not the points")
    if len(xp) != len(fp):
        raise ValueError(f"`xp` has {len(xp)} elements, and `fp` has {len(fp)}")
    if len(xp) == 0 and x.size > 0:
        raise ValueError("there are no points to interpolate between")
    wide = np.complex128 if fp.dtype.kind == "c" else np.float64

    def on_knot(point: Number, k: Number) -> Number:
        """A derivative sees the piece to the right, or else the last one."""
        if not is_differentiated():
            return wide(fp[k])
        high = min(k + 1, len(xp) - 1)
        low = max(high - 1, 0)
        slope = (wide(fp[high]) - wide(fp[low])) / (np.float64(xp[high]) - np.float64(xp[low]))
        change = slope * (point - xp[k])
        return wide(fp[k]) + change if change == 0 else wide(fp[k])

    def value_at(given: Number) -> Number:
        point, last = np.float64(given), len(xp) - 1
        if point != point and last > 0:
            return wide(point)
        if point < xp[0]:
            return wide(fp[0] if left is None else left)
        if point > xp[last]:
            return wide(fp[last] if right is None else right)
        k = partition_point(last, lambda k: xp[k + 1] <= point)
        if k == last or xp[k] == point:
            return on_knot(point, k)
        ends = np.float64(xp[k]), np.float64(xp[k + 1])
        return _on_line(point, *ends, wide(fp[k]), wide(fp[k + 1]))

    return mapped(value_at, x, wide)


def _on_line(x: Number, x0: Number, x1: Number, y0: Number, y1: Number) -> Number:
    if isinstance(y0, np.complexfloating):
        real, imag = _on_line(x, x0, x1, y0.real, y1.real), _on_line(x, x0, x1, y0.imag, y1.imag)
        return np.complex128(complex(real, imag))
    slope = (y1 - y0) / (x1 - x0)
    y = y0 + slope * (x - x0)
    if y != y:  # An infinite end gives NaN from that side, but may not from the other.
        y = y0 if y0 == y1 else y1 + slope * (x - x1)
    return y


@implements("numpy.nonzero", "ndarray.nonzero")
def nonzero(a: Any) -> Index:
    a = np.asarray(a)
    if a.ndim == 0:
        raise ValueError("`nonzero` needs an array with at least one axis")
    return unravelled(np.flatnonzero(a), a.shape)


@implements("numpy.argwhere")
def argwhere(a: Any) -> Array:
    a = np.asarray(a)
    found = np.flatnonzero(a)
    if a.ndim == 0:
        return np.empty((len(found), 0), np.intp)
    return tabulate((len(found), a.ndim), lambda i: unravelled(found[i[0]], a.shape)[i[1]], np.intp)


@implements("numpy.compress")
def compress(condition: Any, a: Any, axis: Any = None, out: Array = None) -> Array:
    a, axis = array_and_axis(a, axis)
    kept = np.flatnonzero(vector(condition, "condition"))
    shape = replaced(a.shape, axis, len(kept))
    return delivered(tabulate(shape, lambda i: a[replaced(i, axis, kept[i[axis]])], a.dtype), out)


@implements("ndarray.compress")
def compress_method(a: Array, condition: Any, axis: Any = None, out: Array = None) -> Array:
    return compress(condition, a, axis, out)


@implements("numpy.extract")
def extract(condition: Any, arr: Any) -> Array:
    return compress(np.ravel(condition), arr)


@implements("numpy.unravel_index")
def unravel_index(indices: Any, shape: Any, order: str = "C") -> Index:
    if order != "C" and order != "F":
        raise ValueError(f"`order` must be 'C' or 'F', not {order!r}")
    indices, lengths = np.asarray(indices), tuple([int(n) for n in as_tuple(shape)])
    if indices.dtype.kind not in "biu":
        raise TypeError(f"indices must be integers, not {indices.dtype}")
    size = math.prod(lengths)
    positions = mapped(np.intp, indices, np.intp)
    if np.any((positions < 0) | (positions >= size)):
        raise ValueError(f"an index is out of range for an array of {size} elements")
    if order == "F":
        return unravelled(positions, lengths[::-1])[::-1]
    return unravelled(positions, lengths)
