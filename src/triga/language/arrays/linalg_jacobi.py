"""QR, eigenvalues and singular values in the kernel's own code, for stacks `[matrix, row, column]`.

Each public function here stands for a routine of `backends/routines.py`, and does the same in
place. QR is Householder's, with LAPACK's signs. The other two turn pairs of columns until all are
orthogonal, which is Jacobi's method: it takes several times LAPACK's work, but in parallel.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from triga.language.arrays.primitives import Array, Index, Number, tabulate
from triga.language.loops import parallel

EPSILON = float(np.finfo(np.float64).eps)
MOST_SWEEPS = 60  # ten are usually enough
NEGLIGIBLE = 1e-60  # the squared length of a column, where the largest element is 1


def qr(a: Array, q: Array) -> None:
    """Leaves the triangular factor in the upper part of `a`."""
    count, m, n = a.shape
    columns = a.transpose(0, 2, 1).copy()
    normals, weights = np.zeros((count, min(m, n), m), a.dtype), np.empty((count, n), a.dtype)
    for k in range(min(m, n)):
        for s in parallel(count):
            weights[s, k] = _reflector(normals[s, k], columns[s, k], k)
        for s, j in parallel(count, range(k + 1, n)):
            _reflect(columns[s, j], normals[s, k], np.conjugate(weights[s, k]), k)
    basis = tabulate((count, q.shape[2], m), lambda i: i[1] == i[2], a.dtype)
    for s, j in parallel(count, q.shape[2]):
        for k in range(min(m, n) - 1, -1, -1):
            _reflect(basis[s, j], normals[s, k], weights[s, k], k)
    a[...], q[...] = columns.transpose(0, 2, 1), basis.transpose(0, 2, 1)


def _reflector(normal: Array, column: Array, k: Number) -> Number:
    """Of the reflection that clears a column below its diagonal. Gives the weight."""
    head, below, squares = column[k], 0.0, 0.0
    for i in range(k + 1, len(column)):
        below = max(below, abs(column[i]))
    if below == 0 and head.imag == 0:
        return column.dtype.type(0)
    scale = max(below, abs(head))
    for i in range(k, len(column)):
        squares += (abs(column[i]) / scale) ** 2
    length = -np.copysign(scale * np.sqrt(squares), head.real)
    for i in range(k + 1, len(column)):
        normal[i] = column[i] / (head - length)
    normal[k], column[k] = 1, length
    return (length - head) / length


def _reflect(column: Array, normal: Array, weight: Number, first: Number) -> None:
    along = column.dtype.type(0)
    for i in range(first, len(column)):
        along += np.conjugate(normal[i]) * column[i]
    for i in range(first, len(column)):
        column[i] -= weight * along * normal[i]


def eigh(a: Array, vectors: Array) -> None:
    """Of Hermitian matrices. Leaves the values on the diagonal of `a`, from the least.

    A shift makes them all positive, so that they are the singular values.
    """
    count, n, _ = a.shape
    shift = 2 * np.abs(a).sum(axis=2).max(axis=1, initial=0)
    turned = _orthogonal(a.transpose(0, 2, 1) + shift[:, None, None] * np.eye(n))[:, :, n:]
    values = (np.conjugate(turned) * (turned @ a.transpose(0, 2, 1))).sum(axis=2).real
    order = np.argsort(values, stable=True)
    for s, j in parallel(count, n):
        a[s, j, j] = values[s, order[s, j]]
    for s, i, j in parallel(*vectors.shape):
        vectors[s, i, j] = turned[s, order[s, j], i]


def svd(a: Array, u: Array, vh: Array, has_vectors: bool) -> None:
    """Leaves the values on the diagonal of `a`, from the greatest. A wide matrix is transposed."""
    (count, m, n), is_tall = a.shape, a.shape[1] >= a.shape[2]
    short, long = min(m, n), max(m, n)

    def tall(i: Index) -> Number:
        return a[i[0], i[2], i[1]] if is_tall else np.conjugate(a[i])

    scale = np.abs(a).max(axis=(1, 2), initial=0)
    turned = _orthogonal(tabulate((count, short, long), tall, a.dtype))
    values = np.linalg.norm(turned[:, :, :long], axis=2)
    order = np.argsort(-values, stable=True)
    for s, j in parallel(count, short):
        a[s, j, j] = scale[s] * values[s, order[s, j]]
    if not has_vectors:
        return

    # Dividing the columns by their lengths would not do, as some may be zero or be missing.
    r = tabulate((count, long, short), lambda i: turned[i[0], order[i[0], i[2]], i[1]], a.dtype)
    q = np.empty((count, long, max(u.shape[2], vh.shape[1])), a.dtype)
    qr(r, q)

    def vector(s: Number, j: Number, i: Number, is_long: Any) -> Any:
        if not is_long:
            return turned[s, order[s, j], long + i]
        return -q[s, i, j] if j < short and r[s, j, j].real < 0 else q[s, i, j]

    u[...] = tabulate(u.shape, lambda i: vector(i[0], i[2], i[1], is_tall), a.dtype)
    vh[...] = tabulate(
        vh.shape, lambda i: np.conjugate(vector(i[0], i[1], i[2], not is_tall)), a.dtype
    )


def _orthogonal(columns: Array) -> Array:
    """`[matrix, column]` holds a turned column, scaled, and then that of the rotation."""
    count, n, m = columns.shape
    scale = np.abs(columns).max(axis=(1, 2), initial=0)

    def start(i: Index) -> Number:
        if i[2] >= m:
            return columns.dtype.type(i[2] - m == i[1])
        return columns[i] / (scale[i[0]] or 1.0)

    w = tabulate((count, n, m + n), start, columns.dtype)
    for _ in range(MOST_SWEEPS):
        has_turned = False
        # Neighbours are turned and swapped, so that every pair meets once in a sweep.
        for step in range(n):
            first = step & 1
            for s, k in parallel(count, (n - first) // 2):
                has_turned |= _turn(w[s, 2 * k + first], w[s, 2 * k + first + 1], m)
        if not has_turned:
            break
    return w


def _turn(x: Array, y: Array, m: Number) -> Any:
    """Swap two columns, and turn them so that their first `m` elements are orthogonal."""
    xx, yy, xy = 0.0, 0.0, x.dtype.type(0)
    for i in range(m):
        xx += (np.conjugate(x[i]) * x[i]).real
        yy += (np.conjugate(y[i]) * y[i]).real
        xy += np.conjugate(x[i]) * y[i]
    is_due = (abs(xy) > 2 * EPSILON * np.sqrt(m * xx * yy)) & (min(xx, yy) > NEGLIGIBLE)
    cosine, sine = np.float64(1), x.dtype.type(0)
    if is_due:
        cotangent = (yy - xx) / (2 * abs(xy))  # of twice the angle
        tangent = np.copysign(1, cotangent) / (abs(cotangent) + np.hypot(1, cotangent))
        cosine = 1 / np.hypot(1, tangent)
        sine = cosine * tangent * xy / abs(xy)
    for i in range(len(x)):
        x[i], y[i] = sine * x[i] + cosine * y[i], cosine * x[i] - np.conjugate(sine) * y[i]
    return is_due
