"""Evenly spaced numbers, grids of them, and windows."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from triga.language.arrays.axes import (
    checked_axis,
    checked_shape,
    converted,
    dtype_of,
    inserted,
    operand,
    removed,
    replaced,
    unrounded,
)
from triga.language.arrays.primitives import Array, Index, Number, static, tabulate
from triga.language.arrays.registry import implements


@implements("numpy.arange")
def arange(start: Number = None, stop: Number = None, step: Number = 1, dtype: Any = None) -> Array:
    if stop is None:
        start, stop = 0, start
    start, step = 0 if start is None else start, 1 if step is None else step
    natural = np.result_type(np.int64, dtype_of(start), dtype_of(stop), dtype_of(step))
    dtype = natural if dtype is None else np.dtype(dtype)
    if natural.kind == "i":
        first, stride = int(start), int(step)
        count = max(-((first - int(stop)) // stride), 0)
        return tabulate((count,), lambda index: first + index[0] * stride, dtype)
    if step == 0:
        raise ZeroDivisionError("the step of `arange` is zero")
    # As in NumPy, the step is the gap between the first two elements, once they are rounded.
    origin = unrounded(dtype.type(start))
    gap = dtype.type(start + step) - origin
    count = max(math.ceil((stop - start) / step), 0)
    return tabulate((count,), lambda index: origin + type(gap)(index[0]) * gap, dtype)


@implements("numpy.linspace")
def linspace(
    start: Any,
    stop: Any,
    num: Number = 50,
    endpoint: Any = True,
    retstep: Any = False,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    if num < 0:
        raise ValueError(f"the number of samples, {num}, must not be negative")
    working = np.result_type(operand(start), operand(stop), 1.0)
    dtype = working if dtype is None else np.dtype(dtype)
    first, last = _ends(start, stop, working)
    axis = checked_axis(axis, np.ndim(first) + 1)
    gaps = int(num) - int(endpoint)
    step = (last - first) / gaps if gaps > 0 else (last - first) * math.nan

    def sample(index: Index) -> Number:
        n, rest = index[axis], removed(index, axis)
        low, high, stride = _at(first, rest), _at(last, rest), _at(step, rest)
        # A step may be too small for the dtype where the whole range is not.
        offset = n * stride if gaps > 0 and stride != 0 else n / max(gaps, 1) * (high - low)
        value = high if n == gaps and n > 0 else low + offset
        return np.floor(value) if dtype.kind in "iu" else value

    samples = tabulate(inserted(np.shape(first), axis, num), sample, dtype)
    return (samples, step) if static(retstep, "`retstep`") else samples


def _ends(start: Any, stop: Any, dtype: Any) -> Any:
    """Two numbers, or two arrays of one shape."""
    first, last = converted(start, dtype), converted(stop, dtype)
    return (
        (first, last) if np.ndim(first) + np.ndim(last) == 0 else np.broadcast_arrays(first, last)
    )


def _at(value: Any, index: Index) -> Number:
    return value[index] if isinstance(value, np.ndarray) else value


@implements("numpy.logspace")
def logspace(
    start: Any,
    stop: Any,
    num: Number = 50,
    endpoint: Any = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: Any = 0,
) -> Array:
    if np.ndim(base) > 0:
        start, stop, base = np.broadcast_arrays(start, stop, base)
        base = np.expand_dims(base, axis)
    powers = np.power(base, linspace(start, stop, num, endpoint, axis=axis))
    return powers if dtype is None else converted(powers, dtype)


@implements("numpy.geomspace")
def geomspace(
    start: Any, stop: Any, num: Number = 50, endpoint: Any = True, dtype: Any = None, axis: Any = 0
) -> Array:
    working = np.result_type(dtype_of(start), dtype_of(stop), np.dtype(dtype), 1.0)
    first, last = _ends(start, stop, working)
    if np.any((first == 0) | (last == 0)):
        raise ValueError("a geometric sequence cannot include zero")
    sign = np.sign(first)
    exponents = linspace(np.log10(first / sign), np.log10(last / sign), num, endpoint, axis=axis)
    axis = checked_axis(axis, exponents.ndim)

    def sample(index: Index) -> Number:
        n, rest = index[axis], removed(index, axis)
        if n == 0 or (endpoint and n == num - 1):
            return _at(first, rest) if n == 0 else _at(last, rest)
        return _at(sign, rest) * 10.0 ** exponents[index]

    return tabulate(exponents.shape, sample, working if dtype is None else dtype)


@implements("numpy.meshgrid")
def meshgrid(*xi: Any, copy: Any = True, sparse: Any = False, indexing: str = "xy") -> Index:
    if indexing not in ("xy", "ij"):
        raise ValueError("`indexing` must be 'xy' or 'ij'")
    count = len(xi)
    axes = (1, 0, *range(2, count)) if indexing == "xy" and count > 1 else tuple(range(count))
    lines = [_line(_flat(x), axes[n], count) for n, x in enumerate(xi)]
    grids = lines if static(sparse, "`sparse`") else np.broadcast_arrays(*lines)
    return tuple([grid.copy() for grid in grids] if static(copy, "`copy`") else grids)


def _flat(x: Any) -> Array:
    return np.asarray(x) if np.ndim(x) == 1 else np.ravel(x)


def _line(vector: Array, axis: int, ndim: int) -> Array:
    """A view of a vector that lies along one of several axes."""
    return vector[replaced((None,) * ndim, axis, slice(None))]


@implements("numpy.ix_")
def ix_(*args: Any) -> Index:
    vectors = [np.asarray(each) for each in args]
    if any(vector.ndim != 1 for vector in vectors):
        raise ValueError("each argument of `ix_` must have one axis")
    picks = [np.flatnonzero(each) if each.dtype.kind == "b" else each for each in vectors]
    return tuple([_line(pick, axis, len(args)) for axis, pick in enumerate(picks)])


def _coordinates(shape: Index, axis: int, dtype: Any) -> Array:
    return tabulate(shape, lambda index: index[axis], dtype)


@implements("numpy.indices")
def indices(dimensions: Any, dtype: Any = int, sparse: Any = False) -> Any:
    shape = checked_shape(dimensions)
    if static(sparse, "`sparse`"):
        return ix_(*[arange(length, dtype=dtype) for length in shape])
    return np.stack([_coordinates(shape, axis, dtype) for axis in range(len(shape))])


@implements("numpy.fromfunction")
def fromfunction(function: Any, shape: Any, *, dtype: Any = float, **keywords: Any) -> Any:
    shape = checked_shape(shape)
    return function(*[_coordinates(shape, axis, dtype) for axis in range(len(shape))], **keywords)


def spanned(key: Any) -> Array:
    """What a slice means to `mgrid` and its kin. An imaginary step is a number of points."""
    start = 0 if key.start is None else key.start
    if isinstance(key.step, complex | np.complexfloating):
        return linspace(start, key.stop, int(abs(complex(key.step))))
    return arange(start, key.stop, key.step)


@implements("numpy.ogrid")
def ogrid(key: Any) -> Any:
    if isinstance(key, slice):
        return spanned(key)
    bounds = [(each.start, each.stop, each.step) for each in key]
    dtype = np.result_type(0, *[x.real for three in bounds for x in three if x is not None])
    return ix_(*[converted(spanned(each), dtype) for each in key])


@implements("numpy.mgrid")
def mgrid(key: Any) -> Array:
    return spanned(key) if isinstance(key, slice) else np.stack(np.broadcast_arrays(*ogrid(key)))


def _window(length: Number, shape: Any) -> Array:
    """From a function on -1 to 1. A window of one point holds 1."""
    gaps = int(length) - 1

    def weight(index: Index) -> Number:
        return shape((2 * index[0] - gaps) / gaps) if gaps > 0 else 1.0

    return tabulate((max(gaps + 1, 0),), weight, np.float64)


@implements("numpy.hanning")
def hanning(M: Number) -> Array:
    return _window(M, lambda x: 0.5 + 0.5 * math.cos(math.pi * x))


@implements("numpy.hamming")
def hamming(M: Number) -> Array:
    return _window(M, lambda x: 0.54 + 0.46 * math.cos(math.pi * x))


@implements("numpy.blackman")
def blackman(M: Number) -> Array:
    return _window(M, lambda x: 0.42 + 0.5 * math.cos(math.pi * x) + 0.08 * math.cos(math.tau * x))


@implements("numpy.bartlett")
def bartlett(M: Number) -> Array:
    return _window(M, lambda x: 1 - abs(x))
