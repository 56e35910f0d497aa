"""Band matrices in SciPy's storage, with junk in the corners that it leaves unused."""

import numpy as np

from tests.linalg.support import general


def to_band(a, below, above, junk=7.0):
    n = len(a)
    ab = np.full((below + above + 1, n), junk, a.dtype)
    for offset in range(-min(below, n - 1), min(above, n - 1) + 1):
        ab[above - offset, max(offset, 0) : n + min(offset, 0)] = a.diagonal(offset)
    return ab


def to_triangle(a, width, lower, junk=7.0):
    return to_band(a, *((width, 0) if lower else (0, width)), junk)


def general_band(n, below, above, dtype=np.float64):
    """It is well conditioned, and needs swaps if it has diagonals on both sides."""
    a = np.triu(np.tril(general(n, dtype=dtype), above), -below)
    size, i = 2 + below + above, np.arange(0, n - 1, 2)
    if not (below and above):
        return a + size * np.eye(n, dtype=dtype)
    a[i, i + 1] += size
    a[i + 1, i] += size
    a[-1, -1] += size * (n % 2)
    return a


def positive_band(n, width, dtype=np.float64):
    """It is far from diagonally dominant."""
    root = np.tril(np.triu(general(n, dtype=dtype), -width))
    a = root @ root.conj().T + np.eye(n, dtype=dtype)
    return (a + a.conj().T) / 2


def assert_close(found, expected):
    found = np.asarray(found)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    tolerance = 1000 * np.finfo(expected.dtype).eps * abs(np.nan_to_num(expected)).max(initial=0)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)
