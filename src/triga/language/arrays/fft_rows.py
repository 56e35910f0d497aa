"""The discrete Fourier transform of each row of a matrix, in O(n log n) for any length."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from triga.language.arrays.primitives import Array, Index, Number, fold, is_known, routine, tabulate

LONGEST_SUMMED = 16  # a row that is so short is transformed by the definition, in registers


def transform_rows(x: Array) -> None:
    """In place, in a stack of one matrix."""
    n = x.shape[2]
    if is_known(n) and n <= LONGEST_SUMMED:
        x[...] = tabulate(x.shape, lambda index: _summed(x[index[:2]], index[2]), x.dtype)
        return
    routine("fft", _of_any_length, x)


def _root(k: Number, n: Number, dtype: Any) -> Number:
    """The k-th power of the first n-th root of one, clockwise."""
    real = np.finfo(dtype).dtype.type
    angle = real(-2 * math.pi) * (real(k) / real(n))
    return dtype.type(np.cos(angle) + 1j * np.sin(angle))


def _summed(row: Array, k: Number) -> Number:
    n = len(row)
    return fold(np.add, (n,), lambda j: row[j] * _root(j[0] * k % n, n, row.dtype), row.dtype)


def _of_any_length(stack: Array) -> None:
    """A length that is no power of two takes Bluestein's way.

    Since 2jk = j² + k² - (k - j)², the transform is a convolution with a chirp, and that can be
    padded to a power of two. The chirp is one more row, so the passes are compiled only once.
    """
    x, (_, rows, n) = stack[0], stack.shape
    bits = _bit_length(n - 1)
    is_padded = int(n != 1 << bits)
    size = 1 << bits + is_padded
    chirp = tabulate((n,), lambda k: _root(k[0] * k[0] % (2 * n), 2 * n, x.dtype), x.dtype)

    def start(index: Index) -> Number:
        row, k = index
        if row == rows:
            distance = min(k, size - k)
            return np.conjugate(chirp[distance]) if distance < n else x.dtype.type(0)
        if k >= n:
            return x.dtype.type(0)
        return x[row, k] * chirp[k] if is_padded else x[row, k]

    def finish(index: Index) -> Number:
        return np.conjugate(w[index]) * chirp[index[1]] if is_padded else w[index]

    w = tabulate((rows + is_padded, size), start, x.dtype)
    roots = tabulate((size // 2,), lambda k: _root(k[0], size, x.dtype), x.dtype)
    for turn in range(1 + is_padded):
        if turn:
            w[...] = np.conjugate(w * w[-1]) * (1 / np.finfo(x.dtype).dtype.type(size))
        for done in range(bits + is_padded):
            w[...] = _doubled(w, roots, done)
    x[...] = tabulate(x.shape, finish, x.dtype)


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
