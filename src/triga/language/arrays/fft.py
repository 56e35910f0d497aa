"""`np.fft`: each transform pads its input into a packed array, and runs routines on that."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from triga.language.arrays import fft_routines
from triga.language.arrays.axes import (
    as_tuple,
    checked_axis,
    delivered,
    inexact,
    inserted,
    removed,
    replaced,
    working,
)
from triga.language.arrays.primitives import Array, Index, Number, refuse, routine, tabulate
from triga.language.arrays.registry import implements

MOST_AXES = 3  # of one routine


def _lengths(a: Array, s: Any, axes: Any) -> tuple[Index, tuple[int, ...]]:
    """For each of the array's axes, the length that was asked for or None. Also the axes."""
    if axes is None:
        axes = tuple(range(-(a.ndim if s is None else len(s)), 0))
    axes = tuple([checked_axis(axis, a.ndim) for axis in axes])
    if any(axis in axes[:n] for n, axis in enumerate(axes)):
        refuse("In a kernel, an FFT takes each axis only once.", "Transform it twice.")
    if s is not None and len(s) != len(axes):
        raise ValueError("Shape and axes have different lengths.")
    lengths: Index = (None,) * a.ndim
    for n, axis in enumerate(() if s is None else axes):
        if s[n] is not None:
            lengths = replaced(lengths, axis, a.shape[axis] if s[n] == -1 else s[n])
    return lengths, axes


def _points(n: Number) -> Number:
    if n < 1:
        raise ValueError(f"Invalid number of FFT data points ({n}) specified.")
    return n


def _padded(a: Array, lengths: Index, axes: Index, dtype: Any) -> tuple[Array, Array]:
    """A new vector, and a view of it that holds the array, cut or filled up with zeros."""
    wanted = [a.shape[axis] if n is None else n for axis, n in enumerate(lengths)]
    shape = tuple([_points(n) if axis in axes else n for axis, n in enumerate(wanted)])

    def element(index: Index) -> Number:
        inside = [index[axis] < a.shape[axis] for axis, n in enumerate(lengths) if n is not None]
        return dtype.type(a[index]) if all(inside) else dtype.type(0)

    flat = np.empty(math.prod(shape), dtype)
    flat.reshape(shape)[...] = tabulate(shape, element, dtype)
    return flat, flat.reshape(shape)


def _in_place(flat: Array, shape: Index, axes: Index, is_inverse: bool) -> None:
    """One routine takes several axes if they are neighbours."""
    if not axes:
        return
    start = min(axes)
    stop = min([start + MOST_AXES, *[n for n in range(start, len(shape) + 1) if n not in axes]])
    x = flat.reshape((math.prod(shape[:start]), *shape[start:stop], math.prod(shape[stop:])))
    if is_inverse:
        routine("ifft", fft_routines.inverse, x)
    else:
        routine("fft", fft_routines.forward, x)
    _in_place(flat, shape, tuple([axis for axis in axes if axis >= stop]), is_inverse)


def _scaled(x: Array, shape: Index, axes: Index, norm: Any, is_inverse: bool) -> Array:
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f'Invalid norm value {norm}; should be "backward", "ortho" or "forward".')
    count = np.finfo(x.dtype).dtype.type(math.prod([shape[axis] for axis in axes]))
    if norm == "ortho":
        return x * (1 / np.sqrt(count))
    return x * (1 / count) if (norm == "forward") != is_inverse else x


def _complex_type(a: Array) -> Any:
    return np.result_type(inexact(a.dtype), np.complex64)


def _complex(a: Any, s: Any, axes: Any, norm: Any, is_inverse: bool) -> Array:
    lengths, axes = _lengths(a := np.asarray(a), s, axes)
    if not axes:
        return a
    flat, x = _padded(a, lengths, axes, _complex_type(a))
    _in_place(flat, x.shape, axes, is_inverse)
    return _scaled(x, x.shape, axes, norm, is_inverse)


def _real(a: Any, s: Any, axes: Any, norm: Any, is_inverse: bool) -> Array:
    """The last of the axes is the one that is halved. The routines want it last in memory."""
    lengths, axes = _lengths(a := np.asarray(a), s, axes)
    order, last = (*removed(tuple(range(a.ndim)), axes[-1]), axes[-1]), a.ndim - 1
    moved = tuple([axis - (axis > axes[-1]) for axis in axes[:-1]])
    transform = _to_real if is_inverse else _from_real
    x, shape = transform(a.transpose(order), tuple([lengths[n] for n in order]), (*moved, last))
    result = _scaled(x, shape, (*moved, last), norm, is_inverse)
    return result.transpose(inserted(tuple(range(last)), axes[-1], last))


def _from_real(a: Array, lengths: Index, axes: Index) -> tuple[Array, Index]:
    """Also gives the shape of the real side, as `_to_real` does."""
    if a.dtype.kind == "c":
        raise TypeError("a real transform takes no complex numbers")
    signal, x = _padded(a, lengths, axes, working(inexact(a.dtype)))
    rows, n = math.prod(x.shape[:-1]), x.shape[-1]
    flat, shape = np.empty(rows * (n // 2 + 1), _complex_type(a)), (*x.shape[:-1], n // 2 + 1)
    routine("rfft", fft_routines.from_real, flat.reshape(rows, shape[-1]), signal.reshape(rows, n))
    _in_place(flat, shape, axes[:-1], is_inverse=False)
    return flat.reshape(shape), x.shape


def _to_real(a: Array, lengths: Index, axes: Index) -> tuple[Array, Index]:
    n = _points(2 * (a.shape[-1] - 1) if lengths[-1] is None else lengths[-1])
    half = None if lengths[-1] is None else n // 2 + 1
    flat, x = _padded(a, (*lengths[:-1], half), axes, _complex_type(a))
    _in_place(flat, x.shape, axes[:-1], is_inverse=True)
    rows, shape = math.prod(x.shape[:-1]), (*x.shape[:-1], n)
    spectrum, signal = flat.reshape(rows, x.shape[-1]), np.empty(rows * n, np.finfo(x.dtype).dtype)
    for row in range(rows):  # NumPy ignores the imaginary parts that symmetry rules out
        spectrum[row, 0] = spectrum[row, 0].real
        if n % 2 == 0:
            spectrum[row, n // 2] = spectrum[row, n // 2].real
    routine("irfft", fft_routines.to_real, spectrum, signal.reshape(rows, n))
    return signal.reshape(shape), shape


def _one(n: Any) -> Index:
    return (None if n is None else _points(n),)


@implements("numpy.fft.fft", "scipy.fft.fft")
def fft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Array = None) -> Array:
    return delivered(_complex(a, _one(n), (axis,), norm, is_inverse=False), out)


@implements("numpy.fft.ifft", "scipy.fft.ifft")
def ifft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Array = None) -> Array:
    return delivered(_complex(a, _one(n), (axis,), norm, is_inverse=True), out)


@implements("numpy.fft.rfft", "scipy.fft.rfft")
def rfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Array = None) -> Array:
    return delivered(_real(a, _one(n), (axis,), norm, is_inverse=False), out)


@implements("numpy.fft.irfft", "scipy.fft.irfft")
def irfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Array = None) -> Array:
    return delivered(_real(a, _one(n), (axis,), norm, is_inverse=True), out)


@implements("numpy.fft.fftn", "scipy.fft.fftn")
def fftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None, out: Array = None) -> Array:
    return delivered(_complex(a, s, axes, norm, is_inverse=False), out)


@implements("numpy.fft.ifftn", "scipy.fft.ifftn")
def ifftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None, out: Array = None) -> Array:
    return delivered(_complex(a, s, axes, norm, is_inverse=True), out)


@implements("numpy.fft.rfftn", "scipy.fft.rfftn")
def rfftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None, out: Array = None) -> Array:
    return delivered(_real(a, s, axes, norm, is_inverse=False), out)


@implements("numpy.fft.irfftn", "scipy.fft.irfftn")
def irfftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None, out: Array = None) -> Array:
    return delivered(_real(a, s, axes, norm, is_inverse=True), out)


@implements("numpy.fft.fft2", "scipy.fft.fft2")
def fft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None, out: Array = None) -> Array:
    return fftn(a, s, axes, norm, out)


@implements("numpy.fft.ifft2", "scipy.fft.ifft2")
def ifft2(
    a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None, out: Array = None
) -> Array:
    return ifftn(a, s, axes, norm, out)


@implements("numpy.fft.rfft2", "scipy.fft.rfft2")
def rfft2(
    a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None, out: Array = None
) -> Array:
    return rfftn(a, s, axes, norm, out)


@implements("numpy.fft.irfft2", "scipy.fft.irfft2")
def irfft2(
    a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None, out: Array = None
) -> Array:
    return irfftn(a, s, axes, norm, out)


@implements("numpy.fft.fftfreq", "scipy.fft.fftfreq")
def fftfreq(n: Any, d: Any = 1.0) -> Array:
    spacing = _spacing(n, d)
    return tabulate((n,), lambda i: (i[0] if 2 * i[0] < n else i[0] - n) * spacing, np.float64)


@implements("numpy.fft.rfftfreq", "scipy.fft.rfftfreq")
def rfftfreq(n: Any, d: Any = 1.0) -> Array:
    spacing = _spacing(n, d)
    return tabulate((n // 2 + 1,), lambda i: i[0] * spacing, np.float64)


def _spacing(n: Any, d: Any) -> Number:
    if not np.issubdtype(type(n), np.integer):
        raise ValueError("n should be an integer")
    return np.float64(1.0 / (n * d))


@implements("numpy.fft.fftshift", "scipy.fft.fftshift")
def fftshift(x: Any, axes: Any = None) -> Array:
    return _shifted(np.asarray(x), axes, -1)


@implements("numpy.fft.ifftshift", "scipy.fft.ifftshift")
def ifftshift(x: Any, axes: Any = None) -> Array:
    return _shifted(np.asarray(x), axes, 1)


def _shifted(x: Array, axes: Any, way: int) -> Array:
    named = [checked_axis(n, x.ndim) for n in (range(x.ndim) if axes is None else as_tuple(axes))]

    def moved(k: Number, axis: int) -> Number:
        times, length = len([n for n in named if n == axis]), x.shape[axis]
        return (k + way * times * (length // 2)) % length if times else k

    return tabulate(x.shape, lambda i: x[tuple([moved(i[n], n) for n in range(x.ndim)])], x.dtype)
