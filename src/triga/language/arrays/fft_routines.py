"""The portable forms of the routines for Fourier transforms, in O(n log n) for any length.

They work on packed arrays, and divide by nothing.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from triga.language.arrays.axes import ravelled, removed, unravelled
from triga.language.arrays.primitives import Array, Index, Number, fold, is_known, static, tabulate

Rows: TypeAlias = Callable[[Number, Number], Number]  # from a row and a place in it to an element

LONGEST_SUMMED = 16  # a row that is so short is transformed by the definition, in registers


def forward(x: Array) -> None:
    """In place, along all axes but the first and the last."""
    for axis in tuple(range(1, x.ndim - 1)):
        _along_last(x.transpose((*removed(tuple(range(x.ndim)), axis), axis)), lambda z: z)


def inverse(x: Array) -> None:
    """That is the conjugate of the transform of the conjugate."""
    for axis in tuple(range(1, x.ndim - 1)):
        _along_last(x.transpose((*removed(tuple(range(x.ndim)), axis), axis)), np.conjugate)


def _along_last(x: Array, turn: Callable[[Number], Number]) -> None:
    others, n = x.shape[:-1], x.shape[-1]

    def given(row: Number, k: Number) -> Number:
        return turn(x[(*unravelled(row, others), k)])

    made = _transformed(given, math.prod(others), n, x.dtype)
    x[...] = tabulate(x.shape, lambda i: turn(made(ravelled(i, others), i[-1])), x.dtype)


def from_real(spectrum: Array, signal: Array) -> None:
    """Each row of the spectrum has the first half of the transform of a row of the signal."""
    dtype = spectrum.dtype
    made = _transformed(
        lambda row, k: dtype.type(signal[row, k]), len(signal), signal.shape[1], dtype
    )
    spectrum[...] = tabulate(spectrum.shape, lambda i: made(*i), dtype)


def to_real(spectrum: Array, signal: Array) -> None:
    """An element that is its own mirror image must be real. A library may spoil the spectrum."""
    rows, n = signal.shape

    def conjugate(row: Number, k: Number) -> Number:
        value = spectrum[row, min(k, n - k)]
        return np.conjugate(value) if 2 * k < n else value

    made = _transformed(conjugate, rows, n, spectrum.dtype)
    signal[...] = tabulate(signal.shape, lambda i: made(*i).real, signal.dtype)


def _transformed(given: Rows, rows: Number, n: Number, dtype: Any) -> Rows:
    if not (is_known(n) and static(n, "A length") <= LONGEST_SUMMED):
        return _of_any_length(given, rows, n, dtype)

    def element(index: Index) -> Number:
        row, k = index
        return fold(np.add, (n,), lambda j: given(row, j[0]) * _root(j[0] * k % n, n, dtype), dtype)

    made = tabulate((rows, n), element, dtype)
    return lambda row, k: made[row, k]


def _root(k: Number, n: Number, dtype: Any) -> Number:
    """The k-th power of the first n-th root of one, clockwise."""
    real = np.finfo(dtype).dtype.type
    angle = real(-2 * math.pi) * (real(k) / real(n))
    return dtype.type(np.cos(angle) + 1j * np.sin(angle))


def _of_any_length(given: Rows, rows: Number, n: Number, dtype: Any) -> Rows:
    """A length that is no power of two takes Bluestein's way.

    Since 2jk = j² + k² - (k - j)², the transform is a convolution with a chirp, and that can be
    padded to a power of two. The chirp is one more row, so the passes are compiled only once.
    """
    bits = _bit_length(n - 1)
    is_padded = int(n != 1 << bits)
    size = 1 << bits + is_padded
    chirp = tabulate((n,), lambda k: _root(k[0] * k[0] % (2 * n), 2 * n, dtype), dtype)

    def start(index: Index) -> Number:
        row, k = index
        if row == rows:
            distance = min(k, size - k)
            return np.conjugate(chirp[distance]) if distance < n else dtype.type(0)
        if k >= n:
            return dtype.type(0)
        return given(row, k) * chirp[k] if is_padded else given(row, k)

    w = tabulate((rows + is_padded, size), start, dtype)
    roots = tabulate((size // 2,), lambda k: _root(k[0], size, dtype), dtype)
    for turn in range(1 + is_padded):
        if turn:
            w[...] = np.conjugate(w * w[-1]) * (1 / np.finfo(dtype).dtype.type(size))
        for done in range(bits + is_padded):
            w[...] = _doubled(w, roots, done)
    return lambda row, k: np.conjugate(w[row, k]) * chirp[k] if is_padded else w[row, k]


def _bit_length(n: Number) -> Number:
    """By comparisons, which let a launch work out the sizes that follow from it."""
    bits = 0
    for more in 32, 16, 8, 4, 2, 1:
        bits += more * int(n >= 1 << bits + more - 1)
    return bits


def _doubled(w: Array, roots: Array, done: Number) -> Array:
    """One of Stockham's passes: it joins transforms of length 2**done in pairs, in order."""
    length, half = 1 << done, len(roots)

    def element(index: Index) -> Number:
        row, k = index
        within = k & (length - 1)
        source = (k >> (done + 1) << done) + within
        odd = w[row, source + half] * roots[within * (half >> done)]
        return w[row, source] + (-odd if k & length else odd)

    return tabulate(w.shape, element, w.dtype)
