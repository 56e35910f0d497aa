"""Singular, indefinite and ill-conditioned bands are treated as dense matrices are."""

import warnings

import numpy as np
import pytest
from numpy.linalg import LinAlgError
from scipy.linalg import LinAlgWarning

from tests.banded.support import assert_close, general_band, positive_band, to_band, to_triangle
from tests.linalg.support import DTYPES, general
from triga import linalg
from triga.linalg import condition
from triga.linalg.banded import narrow
from triga.linalg.banded.band import Band

N = 90
WAYS = pytest.mark.parametrize(("width", "tile"), [(1, None), (narrow.LAPACK_LU, None), (9, 8)])


def solve(a, width, is_positive, b=None, **options):
    b = np.ones(len(a), a.dtype) if b is None else b
    if is_positive:
        return linalg.solveh_banded(to_triangle(a, width, False, 0), b, **options)
    return linalg.solve_banded((width, width), to_band(a, width, width, 0), b, **options)


def complaints(*arguments, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        solve(*arguments, **options)
    assert all((w.category, w.filename) == (LinAlgWarning, __file__) for w in caught)
    return [str(warning.message) for warning in caught]


def check_bad_pivots(width, tile):
    a = positive_band(N, width)
    a[37, 37] = -1
    for lower in False, True:
        with pytest.raises(LinAlgError, match="not positive definite: pivot 37 "):
            linalg.cholesky_banded(to_triangle(a, width, lower), lower=lower, tile=tile)
    with pytest.raises(LinAlgError, match="not positive definite: pivot 37 "):
        solve(a, width, True, tile=tile)
    a[:, 37] = 0
    with pytest.raises(LinAlgError, match="singular: pivot 37 is zero"):
        solve(a, width, False, tile=tile)
    with pytest.raises(LinAlgError, match="singular: pivot 37 is zero"):
        linalg.cho_solve_banded((to_triangle(a, width, False), False), np.ones(N), tile=tile)
    a[37, 37] = np.nan
    for is_positive in False, True:
        with pytest.raises(LinAlgError, match=r"not finite.*pivot 37"):
            solve(a, width, is_positive, check_finite=False, tile=tile)


@WAYS
def test_bad_pivots(width, tile):
    check_bad_pivots(width, tile)


def with_condition(multiple, width, is_positive, dtype=np.float64):
    """Its condition number is this multiple of 1 / ε, by a scaling that rounding cannot change."""
    wide = np.result_type(dtype, float)
    core = positive_band(N, width, wide) if is_positive else general_band(N, width, width, wide)
    inverse, scale = np.linalg.inv(core), np.ones(N)
    for _ in range(30):
        both = np.outer(scale, scale)
        norm = max(np.linalg.norm(core * both, order) for order in (1, np.inf))
        found = norm * np.linalg.norm(inverse / both, 1) * np.finfo(dtype).eps
        scale[[7, 42]] *= np.sqrt(found / multiple)
    return (core * both).astype(dtype)


def check_limit(width, is_positive, dtype, tile):
    below, above = (with_condition(multiple, width, is_positive, dtype) for multiple in (0.9, 1.1))
    assert not complaints(below, width, is_positive, tile=tile)
    assert "ill-conditioned" in complaints(above, width, is_positive, tile=tile)[0]


@pytest.mark.slow(but={"dtype": [np.float64]})
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("is_positive", [False, True])
@WAYS
def test_the_limit_is_one_over_epsilon(width, tile, is_positive, dtype):
    check_limit(width, is_positive, dtype, tile)


@pytest.mark.slow_on_pocl
def test_on_every_device(compiled_device):
    check_bad_pivots(9, 8)
    check_limit(9, False, np.float64, 8)
    check_limit(9, True, np.float64, 8)


@pytest.mark.slow(but={"dtype": [np.float64]})
@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@WAYS
def test_the_estimate_solves_with_the_true_adjoint(width, tile, dtype, monkeypatch):
    a, b, solved = general_band(N, width, width, dtype), general(N, 3, dtype), []

    def estimate(norm, probes, solve, solve_adjoint):
        solved.extend([solve(b), solve_adjoint(b)])
        return 1.0

    monkeypatch.setattr(condition, "estimate", estimate)
    monkeypatch.setattr(condition, "limit", lambda dtype: 1.0)
    solve(a, width, False, tile=tile)
    assert_close(np.array(solved), np.linalg.solve([a, a.conj().T], b[None]))


@pytest.mark.parametrize("tile", [None, 32])
def test_no_pivot_need_be_small(tile):
    for a in np.eye(N) - 2 * np.eye(N, k=1), np.eye(400) - 10 * np.eye(400, k=1):  # it overflows
        assert "ill-conditioned" in complaints(a, 1, False, tile=tile)[0]


@WAYS
@pytest.mark.parametrize("is_positive", [False, True])
def test_units_do_not_matter(width, tile, is_positive):
    for unit in 1e-280, 1e300:
        for multiple in 0.5, 2:
            a = with_condition(multiple, width, is_positive) * unit
            assert len(complaints(a, width, is_positive, tile=tile)) == (multiple > 1)


def test_the_cheap_bound_is_never_too_low():
    poisson = 2 * np.eye(N) - np.eye(N, k=1) - np.eye(N, k=-1)
    for a in poisson, positive_band(N, 1), general_band(N, 1, 1):
        factors = narrow.LU(Band(to_band(a, 1, 1), 1, 1), a.dtype)
        factors.solve(np.ones((N, 2)))
        ratio = factors.inverse_bound / np.linalg.norm(np.linalg.inv(a), np.inf)
        assert ratio == pytest.approx(1) if a is poisson else ratio > 1 - 1e-9


def test_a_long_band_is_cleared_without_an_estimate(monkeypatch):
    monkeypatch.delattr(condition, "estimate")
    n = 300_000
    poisson, b = np.repeat([[-1.0], [2.0], [-1.0]], n, axis=1), np.ones(n)
    exact = np.arange(1.0, n + 1) * np.arange(n, 0, -1) / 2
    assert np.allclose(linalg.solveh_banded(poisson[:2], b), exact)
    assert np.allclose(linalg.solve_banded((1, 1), poisson, b), exact)
    linalg.solve_banded((1, 1), general(3, n), b)
