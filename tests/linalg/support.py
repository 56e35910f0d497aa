"""Test matrices, and the scaled residuals by which LAPACK's own tests judge a result."""

import numpy as np

DTYPES = [np.float32, np.float64, np.complex64, np.complex128]
THRESHOLD = 30  # LAPACK's


def general(rows, columns=None, dtype=np.float64, seed=0):
    shape = rows, rows if columns is None else columns
    real, imaginary = np.random.default_rng([seed, *shape]).standard_normal((2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def positive(n, dtype=np.float64, condition=100.0):
    """Hermitian, with eigenvalues spread evenly in the logarithm from 1 / condition to 1."""
    q, _ = np.linalg.qr(general(n, dtype=np.result_type(dtype, np.float64)))
    a = (q * np.geomspace(1, 1 / condition, n)) @ q.conj().T
    return ((a + a.conj().T) / 2).astype(dtype)


def wide(a):
    return np.asarray(a).astype(np.complex128)


def norm(a):
    return np.linalg.norm(wide(a), 1)


def eps(a):
    return np.finfo(a.dtype).eps / 2


def assert_cholesky(a, factor):
    assert (factor.shape, factor.dtype) == (a.shape, a.dtype)
    lower = wide(factor)
    assert not np.triu(lower, 1).any()
    assert norm(lower @ lower.conj().T - a) / (len(a) * norm(a) * eps(a)) < THRESHOLD


def assert_lu(a, lu, piv):
    assert (lu.shape, lu.dtype, piv.dtype) == (a.shape, a.dtype, np.int32)
    swapped = wide(a)
    for i, other in enumerate(np.asarray(piv)):
        swapped[[i, other]] = swapped[[other, i]]
    lower, upper = np.tril(wide(lu), -1) + np.eye(len(a)), np.triu(wide(lu))
    assert norm(lower @ upper - swapped) / (len(a) * norm(a) * eps(a)) < THRESHOLD
    # Pivots sought only within a tile would leave larger multipliers.
    assert abs(lower).max() <= (2**0.5 if a.dtype.kind == "c" else 1)


def assert_solves(a, x, b):
    assert (x.shape, x.dtype) == (b.shape, np.result_type(a.dtype, b.dtype))
    residuals = abs(wide(a) @ wide(x) - b).sum(axis=0)
    assert (residuals / (norm(a) * abs(wide(x)).sum(axis=0) * eps(x)) < THRESHOLD).all()
