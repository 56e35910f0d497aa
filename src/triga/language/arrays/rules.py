"""Derivatives of the library's functions, where following their code would be slow or wrong.

Inside a stand-in, its own function is followed as it is written. A small matrix of a known size is
left to that, and is so differentiated in registers.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from triga.language.arrays import elementwise, linalg, linalg_spectra, sorting, special
from triga.language.arrays.axes import inexact
from triga.language.arrays.linalg_spectra import adjoint
from triga.language.arrays.primitives import Array, Number, is_known, routine, static
from triga.language.derivatives import (
    jvp_rule,
    linear_solve,
    stands_in_for,
    stop_gradient,
    vjp_rule,
)

# Linear algebra.


def _is_small(a: Array) -> bool:
    n = a.shape[-1]
    return is_known(n, linalg.LARGEST_COMPILED_IN) and n <= linalg.LARGEST_IN_REGISTERS


def _halved(a: Array) -> Array:
    """The lower triangle, with half the diagonal."""
    return (np.tril(a) + np.tril(a, -1)) / 2


def _matrices(a: Any) -> Array:
    a = linalg.square(a)
    return a.astype(inexact(a.dtype))


@stands_in_for(linalg.solve)
def _solve(a: Any, b: Any) -> Array:
    a, b = _matrices(a), np.asarray(b)
    if _is_small(a) or b.ndim == 0:
        return linalg.solve(a, b)
    sides = (b[:, None] if b.ndim == 1 else b).astype(np.result_type(a.dtype, inexact(b.dtype)))
    stack = np.broadcast_shapes(a.shape[:-2], sides.shape[:-2])
    x = linear_solve(
        lambda x: a @ x,
        np.broadcast_to(sides, (*stack, *sides.shape[-2:])),
        lambda c: linalg.solve(a, c),
        lambda c: linalg.solve(np.matrix_transpose(a), c),
    )
    return x[..., 0] if b.ndim == 1 else x


@stands_in_for(linalg.inv)
def _inv(a: Any) -> Array:
    a = _matrices(a)
    return linalg.inv(a) if _is_small(a) else _inverse(a)


def _inverse(a: Array) -> Array:
    return linalg.inv(a)


@jvp_rule(_inverse)
def _inverse_tangent(args: Any, tangents: Any) -> Any:
    inverse = _inverse(args[0])
    return inverse, -(inverse @ tangents[0] @ inverse)


def _logarithmic_change(a: Array, change: Array) -> Array:
    """Of the determinant: the trace of a⁻¹ times the change."""
    return (np.matrix_transpose(np.linalg.inv(a)) * change).sum(axis=(-2, -1))


def _by_cofactors(a: Array, row: int, columns: tuple[int, ...]) -> Array:
    total = 1.0 if not columns else 0.0
    for n, column in enumerate(columns):
        minor = _by_cofactors(a, row + 1, columns[:n] + columns[n + 1 :])
        total = total + (-1) ** n * a[..., row, column] * minor
    return total


@stands_in_for(linalg.det)
def _det(a: Any) -> Any:
    """Elimination would give a singular matrix a wrong derivative. A large one raises instead."""
    a = _matrices(a)
    if is_known(a.shape[-1], 4) and 0 < a.shape[-1] <= 4:
        return _by_cofactors(a, 0, tuple(range(static(a.shape[-1], "The size of a matrix"))))
    return _determinant(a)


def _determinant(a: Array) -> Any:
    return linalg.det(a)


@jvp_rule(_determinant)
def _determinant_tangent(args: Any, tangents: Any) -> Any:
    value = _determinant(args[0])
    return value, value * _logarithmic_change(args[0], tangents[0])


@stands_in_for(linalg.slogdet)
def _slogdet(a: Any) -> Any:
    return _sign_and_logarithm(_matrices(a))


def _sign_and_logarithm(a: Array) -> Any:
    return linalg.slogdet(a)


@jvp_rule(_sign_and_logarithm)
def _slogdet_tangent(args: Any, tangents: Any) -> Any:
    pair, change = _sign_and_logarithm(args[0]), _logarithmic_change(args[0], tangents[0])
    turning = 1j * change.imag * pair.sign if args[0].dtype.kind == "c" else None
    return pair, (turning, change.real)


@stands_in_for(linalg.cholesky)
def _cholesky(a: Any, /, *, upper: Any = False) -> Array:
    a = _matrices(a)
    if _is_small(a):
        return linalg.cholesky(a, upper=upper)
    if static(upper, "`upper`"):
        return np.matrix_transpose(_lower_factor(np.matrix_transpose(a)))
    return _lower_factor(a)


def _lower_factor(a: Array) -> Array:
    return linalg.cholesky(a)


@jvp_rule(_lower_factor)
def _lower_factor_tangent(args: Any, tangents: Any) -> Any:
    """Only the lower triangle is read, so that stands for the whole Hermitian matrix."""

    factor, half = _lower_factor(args[0]), _halved(tangents[0])
    inverse = np.linalg.inv(factor)
    return factor, factor @ _halved(inverse @ (half + adjoint(half)) @ adjoint(inverse))


def _over_gaps(values: Array) -> Array:
    """One over the differences of these, with zeros on the diagonal."""
    gaps = values[..., None, :] - values[..., None]
    return np.where(np.eye(values.shape[-1], dtype=np.bool_), 0, 1 / gaps)


def _diagonal(a: Array) -> Array:
    return np.diagonal(a, 0, -2, -1)


@stands_in_for(linalg_spectra.eigh)
def _eigh(a: Any, UPLO: str = "L") -> Any:
    a = _matrices(a)
    if UPLO.upper() not in ("L", "U"):
        return linalg_spectra.eigh(stop_gradient(a), UPLO)
    half = _halved(a if UPLO.upper() == "L" else adjoint(a))
    return _eigenpairs(half + adjoint(half))


@stands_in_for(linalg_spectra.eigvalsh)
def _eigvalsh(a: Any, UPLO: str = "L") -> Array:
    return linalg_spectra.eigh(a, UPLO)[0]


def _eigenpairs(a: Array) -> Any:
    return linalg_spectra.eigh(a)


@jvp_rule(_eigenpairs)
def _eigenpairs_tangent(args: Any, tangents: Any) -> Any:
    """A complex vector's phase is arbitrary, and is taken not to turn."""
    values, vectors = pair = _eigenpairs(args[0])
    change = adjoint(vectors) @ (tangents[0] @ vectors)
    return pair, (_diagonal(change).real, vectors @ (_over_gaps(values) * change))


@stands_in_for(linalg_spectra.svd)
def _svd(a: Any, full_matrices: Any = True, compute_uv: Any = True, hermitian: Any = False) -> Any:
    a = np.asarray(a)
    if static(hermitian, "`hermitian`") or a.ndim < 2:
        return linalg_spectra.svd(stop_gradient(a), full_matrices, compute_uv, hermitian)
    has_vectors = static(compute_uv, "`compute_uv`")
    triple = _singular_triples(a.astype(inexact(a.dtype)), has_vectors and full_matrices)
    return triple if has_vectors else triple[1]


def _singular_triples(a: Array, is_full: bool) -> Any:
    return linalg_spectra.svd(a, is_full)


@jvp_rule(_singular_triples)
def _singular_triples_tangent(args: Any, tangents: Any) -> Any:
    """The vectors that only complete a basis have no derivative, and get NaN."""
    triple, da = _singular_triples(*args), tangents[0]
    s, k = triple[1][..., None, :], triple[1].shape[-1]
    u, v = triple[0][..., :k], adjoint(triple[2])[..., :k]
    right, left = da @ v, adjoint(da) @ u
    change, gaps = adjoint(u) @ right, _over_gaps(triple[1] ** 2)
    by_columns, by_rows = change * s, change * np.matrix_transpose(s)
    turn = gaps * (by_columns + adjoint(by_columns))
    if da.dtype.kind == "c":
        turn += np.where(np.eye(k, dtype=np.bool_), (change - adjoint(change)) / (2 * s), 0)
    du, dv = u @ turn, v @ (gaps * (by_rows + adjoint(by_rows)))
    if u.shape[-2] > k:
        du += (right - u @ change) / s
    if v.shape[-2] > k:
        dv += (left - v @ adjoint(change)) / s

    def completed(vectors: Array, whole: Array) -> Array:
        result = np.full(whole.shape, np.nan * da.sum(), da.dtype)
        result[..., :k] = vectors
        return result

    dvh = adjoint(completed(dv, adjoint(triple[2])))
    return triple, (completed(du, triple[0]), _diagonal(change).real, dvh)


# Fourier transforms. The matrix of a complex one is symmetric, and a real one is done by it.


@stands_in_for(routine)
def _routine(name: str, portable: Callable[..., None], *arrays: Array) -> None:
    if name in ("fft", "ifft"):
        arrays[0][...] = _transformed(arrays[0], name == "ifft")
    elif name == "rfft":
        spectrum, signal = arrays
        whole = _transformed(signal[..., None].astype(spectrum.dtype), False)
        spectrum[...] = whole[:, : spectrum.shape[1], 0]
    elif name == "irfft":  # Each frequency that has a mirror image counts twice.
        (spectrum, signal), k = arrays, np.arange(arrays[0].shape[1])
        whole = np.zeros(signal.shape, spectrum.dtype)
        whole[:, : len(k)] = np.where((k == 0) | (2 * k == signal.shape[1]), spectrum, 2 * spectrum)
        signal[...] = _transformed(whole[..., None], True)[..., 0].real
    else:
        routine(name, portable, *arrays)


def _transformed(x: Array, is_inverse: bool) -> Array:
    """Along all axes but the first and the last, and not scaled."""
    axes = tuple(range(1, x.ndim - 1))
    return np.fft.ifftn(x, axes=axes, norm="forward") if is_inverse else np.fft.fftn(x, axes=axes)


@jvp_rule(_transformed)
def _transformed_tangent(args: Any, tangents: Any) -> Any:
    return _transformed(*args), _transformed(tangents[0], args[1])


@vjp_rule(_transformed)
def _transformed_cotangents(args: Any, result: Array, cotangent: Array) -> Any:
    return _transformed(cotangent, args[1]), None


# A sort is a gather by its order.


@stands_in_for(sorting.sort)
def _sort(
    a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> Any:
    a = np.asarray(a)
    origins = np.argsort(stop_gradient(a), axis, kind, order, stable=stable)
    return a.ravel()[origins] if axis is None else np.take_along_axis(a, origins, axis)


# Special functions, whose code takes a short cut at some point.


@jvp_rule(special.log_expit)
def _log_expit(args: Any, tangents: Any) -> Any:
    return special.log_expit(args[0]), tangents[0] * special.expit(-args[0])


_EXPREL_SERIES = tuple(1 / math.factorial(k + 1) for k in range(12))


@stands_in_for(special.exprel)
def _exprel(x: Number) -> Number:
    return special.polynomial(x, _EXPREL_SERIES) if abs(x) < 0.1 else special.exprel(x)


_SINE_SERIES = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(8))


@stands_in_for(elementwise.sine_ratio)
def _sine_ratio(x: Number) -> Number:
    return special.polynomial(x * x, _SINE_SERIES) if abs(x) < 0.3 else elementwise.sine_ratio(x)


@stands_in_for(special.xlogy)
def _xlogy(x: Number, y: Number) -> Number:
    return x * math.log(y) if 0 < y < math.inf else special.xlogy(x, y)


@stands_in_for(special.xlog1py)
def _xlog1py(x: Number, y: Number) -> Number:
    return x * math.log1p(y) if -1 < y < math.inf else special.xlog1py(x, y)


@stands_in_for(special.logsumexp)
def _logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: Any = False) -> Any:
    a = np.atleast_1d(a) + 0.0
    counted = a if b is None else np.where(np.asarray(b) == 0, -np.inf, a)
    top = stop_gradient(counted).max(axis=axis, keepdims=True, initial=-np.inf)
    shift = np.where(np.isfinite(top), top, 0)
    powers = np.exp(a - shift)
    terms = powers if b is None else np.where(np.isfinite(powers) | (b != 0), b * powers, 0)
    total = terms.sum(axis=axis, keepdims=keepdims)
    return np.log(total) + shift.sum(axis=axis, keepdims=keepdims)


# At zero these two have an infinite slope, as a square root has.


@stands_in_for(special.entr)
def _entr(x: Number) -> Number:
    return math.sqrt(x) if x == 0 else special.entr(x)


@stands_in_for(special.rel_entr)
def _rel_entr(x: Number, y: Number) -> Number:
    return 0.0 - math.sqrt(x) if x == 0 and y >= 0 else special.rel_entr(x, y)
