"""`np.linalg`: QR, the eigenvalues of Hermitian matrices, singular values, and what they give."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from triga.language.arrays import linalg_jacobi as jacobi
from triga.language.arrays.axes import inexact, ravelled, unravelled
from triga.language.arrays.linalg import matrices, square
from triga.language.arrays.primitives import Array, Index, refuse, routine, static, tabulate
from triga.language.arrays.registry import implements


class EighResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


class QRResult(NamedTuple):
    Q: Any
    R: Any


class SVDResult(NamedTuple):
    U: Any
    S: Any
    Vh: Any


def _work_array(a: Array) -> Array:
    """A copy in double precision, with one axis for the stack."""
    stack, double = a.shape[:-2], np.result_type(inexact(a.dtype), np.float64)
    shape = (math.prod(stack), *a.shape[-2:])
    return tabulate(shape, lambda i: a[(*unravelled(i[0], stack), *i[1:])], double)


def _identities(w: Array, rows: Any, columns: Any) -> Array:
    """Room for vectors, which holds the answer if the matrices are empty."""
    return tabulate((len(w), rows, columns), lambda i: i[1] == i[2], w.dtype)


def _unstacked(w: Array, like: Array) -> Array:
    stack = like.shape[:-2]
    shape, dtype = (*stack, *w.shape[1:]), inexact(like.dtype)
    return tabulate(shape, lambda i: w[ravelled(i, stack), i[-2], i[-1]], dtype)


def _diagonals(w: Array, like: Array) -> Array:
    stack, real = like.shape[:-2], np.finfo(inexact(like.dtype)).dtype
    shape: Index = (*stack, min(like.shape[-2:]))
    return tabulate(shape, lambda i: w[ravelled(i, stack), i[-1], i[-1]].real, real)


def adjoint(a: Array) -> Array:
    return np.conjugate(np.swapaxes(a, -1, -2))


@implements("numpy.linalg.qr")
def qr(a: Any, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        refuse(f"A kernel's `qr` has no mode {mode!r}.", "Use 'reduced', 'complete' or 'r'.")
    a = matrices(a)
    w, (m, n) = _work_array(a), a.shape[-2:]
    rows = m if mode == "complete" else min(m, n)
    q = _identities(w, m, 0 if mode == "r" else rows)
    routine("qr", jacobi.qr, w, q)
    r = np.triu(_unstacked(w[:, :rows], a))
    return r if mode == "r" else QRResult(_unstacked(q, a), r)


@implements("numpy.linalg.eigh")
def eigh(a: Any, UPLO: str = "L") -> EighResult:
    values, vectors = _eigh(square(a), UPLO, has_vectors=True)
    return EighResult(values, _unstacked(vectors, square(a)))


@implements("numpy.linalg.eigvalsh")
def eigvalsh(a: Any, UPLO: str = "L") -> Array:
    return _eigh(square(a), UPLO, has_vectors=False)[0]


def _eigh(a: Array, triangle: str, has_vectors: bool) -> tuple[Array, Array]:
    if triangle.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    lower = np.tril(a if triangle.upper() == "L" else adjoint(a), -1)
    diagonal = np.where(np.eye(a.shape[-1], dtype=np.bool_), a.real, 0)
    w = _work_array(lower + adjoint(lower) + diagonal)
    if not np.isfinite(w).all():
        raise np.linalg.LinAlgError("Eigenvalues did not converge")
    vectors = np.empty(w.shape if has_vectors else (len(w), 0, 0), w.dtype)
    routine("eigh", jacobi.eigh, w, vectors)
    return _diagonals(w, a), vectors


@implements("numpy.linalg.svd")
def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True, hermitian: Any = False) -> Any:
    if static(hermitian, "`hermitian`"):
        refuse("A kernel's `svd` takes no `hermitian`.", "Leave it out.")
    a, has_vectors = matrices(a), static(compute_uv, "`compute_uv`")
    w, (m, n) = _work_array(a), a.shape[-2:]
    if not np.isfinite(w).all():
        raise np.linalg.LinAlgError("SVD did not converge")
    columns, rows = (m, n) if full_matrices else (min(m, n), min(m, n))
    u = _identities(w, m, columns if has_vectors else 0)
    vh = _identities(w, rows if has_vectors else 0, n)
    routine("svd", lambda *arrays: jacobi.svd(*arrays, has_vectors), w, u, vh)  # type: ignore[call-arg]
    values = _diagonals(w, a)
    return SVDResult(_unstacked(u, a), values, _unstacked(vh, a)) if has_vectors else values


@implements("numpy.linalg.svdvals")
def svdvals(x: Any, /) -> Array:
    return svd(x, compute_uv=False)


def inverses_above(values: Array, fraction: Any) -> Array:
    """Zero for the singular values that are at most a fraction of the greatest."""
    least = np.asarray(fraction)[..., None] * values.max(axis=-1, keepdims=True, initial=0)
    return np.where(values > least, 1 / np.where(values > least, values, 1), 0)


@implements("numpy.linalg.pinv")
def pinv(a: Any, rcond: Any = None, hermitian: Any = False, *, rtol: Any = 1e-15) -> Array:
    if static(hermitian, "`hermitian`"):
        refuse("A kernel's `pinv` takes no `hermitian`.", "Leave it out.")
    a = matrices(a)
    if rtol is None:
        rtol = max(a.shape[-2:]) * np.finfo(inexact(a.dtype)).eps
    return pseudoinverse(np.asarray(a, inexact(a.dtype)), rtol if rcond is None else rcond)


def pseudoinverse(a: Array, fraction: Any) -> Array:
    u, values, vh = svd(a, False)
    return adjoint(vh) @ (inverses_above(values, fraction)[..., None] * adjoint(u))


def least_squares(a: Array, sides: Array, fraction: Any) -> tuple[Array, Array]:
    """The solutions, and the singular values."""
    u, values, vh = svd(a, False)
    return adjoint(vh) @ (inverses_above(values, fraction)[:, None] * (adjoint(u) @ sides)), values


@implements("numpy.linalg.lstsq")
def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Array, Array, Any, Array]:
    a, b = np.asarray(a), np.asarray(b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise np.linalg.LinAlgError("Incompatible dimensions")
    (m, n), sides = a.shape, b[:, None] if b.ndim == 1 else b
    dtype = np.result_type(inexact(a.dtype), inexact(b.dtype))
    fraction = jacobi.EPSILON * max(m, n) if rcond is None else rcond
    fraction = fraction if 0 < fraction < 1 else jacobi.EPSILON / 2
    x, values = least_squares(np.asarray(a, np.result_type(dtype, np.float64)), sides, fraction)
    rank, real = np.int32(np.count_nonzero(inverses_above(values, fraction))), np.finfo(dtype).dtype
    misses = (np.abs(sides - a @ x) ** 2).sum(axis=0)[: sides.shape[1] if n == rank < m else 0]
    solution = x[:, 0] if b.ndim == 1 else x
    return solution.astype(dtype), misses.astype(real), rank, values.astype(real)


@implements("numpy.linalg.matrix_rank")
def matrix_rank(A: Any, tol: Any = None, hermitian: Any = False, *, rtol: Any = None) -> Any:
    if np.ndim(A) < 2:
        return int(np.any(np.asarray(A) != 0))
    values = svd(A, False, False, hermitian)
    if tol is not None:
        return np.count_nonzero(values > np.asarray(tol)[..., None], axis=-1)
    if rtol is None:
        rtol = max(np.shape(A)[-2:]) * np.finfo(values.dtype).eps
    return np.count_nonzero(inverses_above(values, rtol), axis=-1)


@implements("numpy.linalg.cond")
def cond(x: Any, p: Any = None) -> Any:
    if p is not None and static(p in (2, -2), "`p`") is False:
        sizes = [np.linalg.norm(each, p, (-2, -1)) for each in (x, np.linalg.inv(x))]
        return sizes[0] * sizes[1]
    values = svdvals(x)
    ratio = values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    return np.where(ratio != ratio, np.inf, ratio)[()]
