"""Block-tridiagonal systems, and what SciPy makes of them."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve


def system(zones, n, dense=False, dtype=np.float64, coupling=0.4):
    """Blocks and a right side. Rows are shuffled, so no diagonal block can do without pivoting."""
    rng = np.random.default_rng([zones, n])
    diag = np.eye(n) + rng.uniform(-0.2, 0.2, (zones, n, n)) / np.sqrt(n)
    diag[:, range(n), np.roll(range(n), -1)] *= n == 1
    diag = np.roll(diag, 1, axis=1)
    shape, scale = ((zones - 1, n, n), np.sqrt(n)) if dense else ((zones - 1, n), 1)
    lower, upper = rng.uniform(-coupling, coupling, (2, *shape)) / scale
    return [a.astype(dtype) for a in (lower, diag, upper, rng.standard_normal((zones, n)))]


def as_sparse(lower, diag, upper):
    rows = [[None] * len(diag) for _ in diag]
    for i, block in enumerate(diag):
        rows[i][i] = sparse.coo_array(block)
    for i, pair in enumerate(zip(lower, upper, strict=True)):
        rows[i + 1][i], rows[i][i + 1] = (
            sparse.coo_array(np.diag(a) if a.ndim == 1 else a) for a in pair
        )
    return sparse.block_array(rows, format="csc", dtype=np.float64)


def scipy_solution(lower, diag, upper, b):
    return spsolve(as_sparse(lower, diag, upper), b.ravel().astype(float)).reshape(b.shape)


def error(found, expected):
    return np.abs(np.asarray(found) - expected).max() / np.abs(expected).max()
