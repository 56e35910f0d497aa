"""Estimates the outer eigenvalues of an operator. Only a 12 × 12 matrix leaves the device."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import triga as tg
from triga.linalg.krylov import Operator
from triga.linalg.tridiagonal.kernels import Array
from triga.linalg.tridiagonal.system import System

STEPS = 12


def ritz_values(system: System, apply: Operator) -> NDArray[Any]:
    basis = tg.zeros((system.count, STEPS, system.n), system.dtype)
    overlaps, squares = (
        tg.zeros((STEPS + 1, STEPS), system.dtype),
        tg.zeros(STEPS + 1, system.dtype),
    )
    v, w = system.vector(), system.probe.copy()
    for k in range(STEPS + 1):
        overlap, square = overlaps[k], squares[k : k + 1]
        project(overlap, basis, w)
        system.add_up(overlap)
        subtract(square, basis, w, overlap)
        system.add_up(square)
        if k < STEPS:
            normalise(basis[:, k], v, w, square)
            apply(w, v)

    lengths = np.sqrt(squares.numpy()[1:])
    hessenberg = overlaps.numpy()[1:].T + np.diag(lengths[:-1], -1)
    if not np.isfinite(hessenberg).all():
        system.check_finite()
        return np.array([np.inf])
    # Once a vector is lost in rounding, those after it are noise.
    is_lost = lengths <= np.sqrt(np.finfo(system.dtype).eps) * np.abs(hessenberg).max(axis=0)
    steps = 1 + int(is_lost.argmax()) if is_lost.any() else STEPS
    return np.linalg.eigvals(hessenberg[:steps, :steps])


@tg.kernel
def project(overlap: Array, basis: Array, w: Array) -> None:
    sums = np.zeros(STEPS, w.dtype)
    for i, r in tg.parallel(len(basis), w.shape[1]):
        sums += basis[i, :, r] * w[i + 1, r]
    overlap[:] = sums


@tg.kernel
def subtract(square: Array, basis: Array, w: Array, overlap: Array) -> None:
    total = w.dtype.type(0)
    for i, r in tg.parallel(len(basis), w.shape[1]):
        w[i + 1, r] -= basis[i, :, r] @ overlap
        total += w[i + 1, r] ** 2
    square[0] = total


@tg.kernel
def normalise(kept: Array, v: Array, w: Array, square: Array) -> None:
    for i, r in tg.parallel(*kept.shape):
        kept[i, r] = v[i + 1, r] = w[i + 1, r] / np.sqrt(square[0]) if square[0] else 0
