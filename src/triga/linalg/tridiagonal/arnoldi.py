"""Estimates the outer eigenvalues of an operator. Only a small Hessenberg matrix leaves the device.

The basis and the matrix's columns are kept newest first, and move along at each step. So every step
is the same launches, which are recorded once.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import triga as tg
from triga.linalg.iterations import Operator
from triga.linalg.tridiagonal.kernels import Array
from triga.linalg.tridiagonal.system import System

STEPS = 12


class Arnoldi:
    def __init__(self, system: System, apply: Operator) -> None:
        self._system, self._w, v = system, system.vector(), system.vector()
        self._basis = basis = tg.zeros((system.count, STEPS, system.n), system.dtype)
        self._columns = tg.zeros((STEPS, STEPS + 1), system.dtype)
        overlaps, square = tg.zeros(STEPS, system.dtype), tg.zeros((), system.dtype)
        with tg.record() as self._step:
            project(overlaps, basis, self._w)
            system.add_up(overlaps)
            subtract(square, basis, self._w, overlaps)
            system.add_up(square)
            extend(basis, self._columns, v, self._w, overlaps, square)
            apply(self._w, v)

    def ritz_values(self) -> NDArray[Any]:
        """They are infinite if the operator gives anything that is not finite."""
        self._basis[...], self._w[...] = 0, self._system.probe
        self._step.replay(STEPS + 1)
        columns, hessenberg = self._columns.numpy()[::-1], np.zeros((STEPS + 1, STEPS))
        if not np.isfinite(columns).all():
            return np.array([np.inf])
        for k, column in enumerate(columns):
            hessenberg[: k + 2, k] = column[k + 1 :: -1]
        # Once a vector is lost in rounding, those after it are noise.
        noise = np.sqrt(np.finfo(columns.dtype).eps) * np.abs(hessenberg).max(axis=0)
        steps = min(np.flatnonzero(hessenberg.diagonal(-1) <= noise) + 1, default=STEPS)
        return np.linalg.eigvals(hessenberg[:steps, :steps])


@tg.kernel
def project(overlaps: Array, basis: Array, w: Array) -> None:
    sums = np.zeros(STEPS, w.dtype)
    for i, r in tg.parallel(len(basis), w.shape[1]):
        sums += basis[i, :, r] * w[i + 1, r]
    overlaps[:] = sums


@tg.kernel
def subtract(square: Array, basis: Array, w: Array, overlaps: Array) -> None:
    total = w.dtype.type(0)
    for i, r in tg.parallel(len(basis), w.shape[1]):
        w[i + 1, r] -= basis[i, :, r] @ overlaps
        total += w[i + 1, r] ** 2
    square[()] = total


@tg.kernel
def extend(
    basis: Array, columns: Array, v: Array, w: Array, overlaps: Array, square: Array
) -> None:
    """v ← w, normalised. It joins the basis, and its length and overlaps are the next column."""
    length = np.sqrt(square[()])
    for i, r in tg.parallel(len(basis), w.shape[1]):
        basis[i, 1:, r] = basis[i, :-1, r]
        basis[i, 0, r] = v[i + 1, r] = w[i + 1, r] / length if length else 0
    for k in tg.parallel(STEPS + 1):
        columns[1:, k] = columns[:-1, k]
        columns[0, k] = overlaps[k - 1] if k else length
