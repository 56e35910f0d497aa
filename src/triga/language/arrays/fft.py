"""`np.fft`: its arguments, its real transforms and its helpers, over one transform of rows."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from triga.language.arrays.axes import (
    as_tuple,
    checked_axis,
    delivered,
    inexact,
    inserted,
    ravelled,
    removed,
    replaced,
    unravelled,
)
from triga.language.arrays.fft_rows import transform_rows
from triga.language.arrays.primitives import Array, Index, Number, tabulate
from triga.language.arrays.registry import implements


def _along(a: Any, n: Any, axis: Any, norm: Any, is_inverse: bool, is_real: bool) -> Array:
    """An inverse transform is the conjugate of the transform of the conjugate."""
    a = np.asarray(a)
    if is_real and not is_inverse and a.dtype.kind == "c":
        raise TypeError("a real transform takes no complex numbers")
    axis, dtype = checked_axis(axis, a.ndim), np.result_type(inexact(a.dtype), np.complex64)
    others, given, real = removed(a.shape, axis), a.shape[axis], np.finfo(dtype).dtype
    from_half, to_half = is_real and is_inverse, is_real and not is_inverse
    if n is None:
        n = 2 * (given - 1) if from_half else given
    if n < 1:
        raise ValueError(f"Invalid number of FFT data points ({n}) specified.")
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f'Invalid norm value {norm}; should be "backward", "ortho" or "forward".')

    def source(index: Index) -> Number:
        _, row, place = index
        k = min(place, n - place) if from_half else place
        value = dtype.type(0)
        if k < given:
            value = dtype.type(a[inserted(unravelled(row, others), axis, k)])
        if from_half and (k == 0 or 2 * k == n):
            value = dtype.type(value.real)
        return np.conjugate(value) if is_inverse and k == place else value

    rows = tabulate((1, math.prod(others), n), source, dtype)
    transform_rows(rows)

    def result(index: Index) -> Number:
        value = rows[0, ravelled(removed(index, axis), others), index[axis]]
        value = value.real if from_half else np.conjugate(value) if is_inverse else value
        if norm == "ortho":
            return value * (1 / np.sqrt(real.type(n)))
        return value * (1 / real.type(n)) if (norm == "forward") != is_inverse else value

    shape = replaced(a.shape, axis, n // 2 + 1 if to_half else n)
    return tabulate(shape, result, real if from_half else dtype)


@implements("numpy.fft.fft")
def fft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Array = None) -> Array:
    return delivered(_along(a, n, axis, norm, is_inverse=False, is_real=False), out)


@implements("numpy.fft.ifft")
def ifft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Array = None) -> Array:
    return delivered(_along(a, n, axis, norm, is_inverse=True, is_real=False), out)


@implements("numpy.fft.rfft")
def rfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Array = None) -> Array:
    return delivered(_along(a, n, axis, norm, is_inverse=False, is_real=True), out)


@implements("numpy.fft.irfft")
def irfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Array = None) -> Array:
    return delivered(_along(a, n, axis, norm, is_inverse=True, is_real=True), out)


def _lengths_and_axes(a: Any, s: Any, axes: Any) -> tuple[Index, Index]:
    """A length of None leaves the choice to the transform along that axis."""
    if axes is None:
        axes = tuple(range(-(np.ndim(a) if s is None else len(s)), 0))
    axes = tuple([checked_axis(axis, np.ndim(a)) for axis in axes])
    if s is None:
        return (None,) * len(axes), axes
    if len(s) != len(axes):
        raise ValueError("Shape and axes have different lengths.")
    return tuple([np.shape(a)[axes[n]] if s[n] == -1 else s[n] for n in range(len(axes))]), axes


def _in_turn(transform: Any, a: Any, s: Index, axes: Index, norm: Any) -> Array:
    if not axes:
        return np.asarray(a)
    return _in_turn(transform, transform(a, s[-1], axes[-1], norm), s[:-1], axes[:-1], norm)


@implements("numpy.fft.fftn")
def fftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None, out: Array = None) -> Array:
    s, axes = _lengths_and_axes(a, s, axes)
    return delivered(_in_turn(fft, a, s, axes, norm), out)


@implements("numpy.fft.ifftn")
def ifftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None, out: Array = None) -> Array:
    s, axes = _lengths_and_axes(a, s, axes)
    return delivered(_in_turn(ifft, a, s, axes, norm), out)


@implements("numpy.fft.rfftn")
def rfftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None, out: Array = None) -> Array:
    s, axes = _lengths_and_axes(a, s, axes)
    return delivered(_in_turn(fft, rfft(a, s[-1], axes[-1], norm), s[:-1], axes[:-1], norm), out)


@implements("numpy.fft.irfftn")
def irfftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None, out: Array = None) -> Array:
    s, axes = _lengths_and_axes(a, s, axes)
    return irfft(_in_turn(ifft, a, s[:-1], axes[:-1], norm), s[-1], axes[-1], norm, out)


@implements("numpy.fft.fft2")
def fft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None, out: Array = None) -> Array:
    return fftn(a, s, axes, norm, out)


@implements("numpy.fft.ifft2")
def ifft2(
    a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None, out: Array = None
) -> Array:
    return ifftn(a, s, axes, norm, out)


@implements("numpy.fft.rfft2")
def rfft2(
    a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None, out: Array = None
) -> Array:
    return rfftn(a, s, axes, norm, out)


@implements("numpy.fft.irfft2")
def irfft2(
    a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None, out: Array = None
) -> Array:
    return irfftn(a, s, axes, norm, out)


@implements("numpy.fft.fftfreq")
def fftfreq(n: Any, d: Any = 1.0) -> Array:
    spacing = _spacing(n, d)
    return tabulate((n,), lambda i: (i[0] if 2 * i[0] < n else i[0] - n) * spacing, np.float64)


@implements("numpy.fft.rfftfreq")
def rfftfreq(n: Any, d: Any = 1.0) -> Array:
    spacing = _spacing(n, d)
    return tabulate((n // 2 + 1,), lambda i: i[0] * spacing, np.float64)


def _spacing(n: Any, d: Any) -> Number:
    if not np.issubdtype(type(n), np.integer):
        raise ValueError("n should be an integer")
    return np.float64(1.0 / (n * d))


@implements("numpy.fft.fftshift")
def fftshift(x: Any, axes: Any = None) -> Array:
    return _shifted(np.asarray(x), axes, -1)


@implements("numpy.fft.ifftshift")
def ifftshift(x: Any, axes: Any = None) -> Array:
    return _shifted(np.asarray(x), axes, 1)


def _shifted(x: Array, axes: Any, way: int) -> Array:
    named = [checked_axis(n, x.ndim) for n in (range(x.ndim) if axes is None else as_tuple(axes))]

    def moved(k: Number, axis: int) -> Number:
        times, length = len([n for n in named if n == axis]), x.shape[axis]
        return (k + way * times * (length // 2)) % length if times else k

    return tabulate(x.shape, lambda i: x[tuple([moved(i[n], n) for n in range(x.ndim)])], x.dtype)
