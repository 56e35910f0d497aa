"""Every function gives the right answer, in every type, on every device."""

import numpy as np
import pytest
import scipy.io
import scipy.linalg

import triga as tg
from tests.linalg.support import (
    DTYPES,
    assert_cholesky,
    assert_lu,
    assert_solves,
    eps,
    general,
    positive,
)
from triga import linalg

VARIANTS = ["right-looking", "left-looking", "bordered"]
# One element; one tile, and so more devices than tiles; a last tile of 1; a ragged one; tiles of 1.
SIZES = [(1, None), (20, 64), (33, 16), (50, 16), (48, 16), (5, 1)]


def assert_product(c, a, b):
    assert (c.shape, c.dtype) == ((a @ b).shape, (a @ b).dtype)
    exact = a.astype(np.complex128) @ b
    assert (abs(np.asarray(c) - exact) <= 2 * (len(b) + 2) * eps(c) * (abs(a) @ abs(b))).all()


@pytest.mark.slow_on_pocl(but={"dtype": [np.float64]})
@pytest.mark.parametrize("dtype", DTYPES)
class TestEveryDevice:
    """Tiles of 72 are large enough for the portable routines to halve them twice."""

    def test_cholesky(self, compiled_device, dtype):
        a = positive(150, dtype)
        assert_cholesky(a, linalg.cholesky(a, 72))

    def test_lu(self, compiled_device, dtype):
        a = general(150, dtype=dtype)
        assert_lu(a, *linalg.lu_factor(a, 72))

    @pytest.mark.parametrize(("assume_a", "make"), [("gen", general), ("pos", positive)])
    def test_solve(self, compiled_device, dtype, assume_a, make):
        a, b = make(150, dtype=dtype), general(150, 80, dtype)
        assert_solves(a, linalg.solve(a, b, assume_a, tile=72), b)

    def test_gemm(self, compiled_device, dtype):
        a, b = general(150, 75, dtype), general(75, 90, dtype)
        assert_product(linalg.gemm(a, b, tile=72), a, b)


@pytest.mark.slow(but={"dtype": [np.complex64]})
@pytest.mark.parametrize(("n", "tile"), SIZES)
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float64, np.complex64])
class TestEveryShape:
    def test_cholesky(self, blas_devices, n, tile, order, dtype):
        a = positive(n, dtype)
        assert_cholesky(a, linalg.cholesky(a.copy(order), tile, overwrite=True))

    def test_lu(self, blas_devices, n, tile, order, dtype):
        a = general(n, dtype=dtype)
        assert_lu(a, *linalg.lu_factor(a.copy(order), tile, overwrite=True))

    def test_solve(self, blas_devices, n, tile, order, dtype):
        a, sides = positive(n, dtype).copy(order), general(n, 17, dtype).copy(order)
        for b in (sides, sides[:, 0]):
            assert_solves(a, linalg.solve(a, b, "pos", tile=tile), b)
            assert_solves(a[::-1], linalg.solve(a[::-1], b, "gen", tile=tile), b)

    def test_gemm(self, blas_devices, n, tile, order, dtype):
        a, sides = general(7, n, dtype).copy(order), general(n, 17, dtype)
        for b in (sides, sides.copy("F"), sides[:, 0]):
            assert_product(linalg.gemm(a, b, tile=tile), a, b)


@pytest.mark.slow_on_pocl
@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("unit", [False, True])
@pytest.mark.parametrize("order", "CF")
def test_a_triangular_solve_reads_only_its_triangle(compiled_device, lower, unit, order):
    full, b = general(81, dtype=np.complex128) / 9 + 2 * np.eye(81), general(81, 3, np.complex128)
    used = np.tri(81, k=-unit, dtype=bool) if lower else np.tri(81, k=-unit, dtype=bool).T
    given = np.where(used, full, np.nan).copy(order)
    x = linalg.solve_triangular(given, b, lower=lower, unit_diagonal=unit, tile=40)
    assert_solves(np.where(used, full, 0) + unit * np.eye(81), x, b)


@pytest.mark.gpu
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float64, np.complex64])
def test_panels_that_cuda_solves_by_halves(order, dtype, monkeypatch):
    monkeypatch.setattr("triga.linalg.on_cuda.TRSM_BLOCK", 16)
    monkeypatch.setattr("triga.linalg.on_cuda.WIDE_PANEL", 8)
    a, b = positive(230, dtype), general(230, dtype=dtype)
    with tg.on("cuda"):
        assert_cholesky(a, linalg.cholesky(a.copy(order), 110, overwrite=True))
        assert_lu(b, *linalg.lu_factor(b.copy(order), 110, overwrite=True))


def test_cholesky_reads_only_the_lower_triangle(compiled_device):
    a = positive(100)
    assert_cholesky(a, linalg.cholesky(np.where(np.tri(100), a, np.nan), 40))


def test_the_variants_give_the_same_bits(blas_devices):
    a = positive(100, np.complex128)
    first, *others = (linalg.cholesky(a, 16, variant=variant) for variant in VARIANTS)
    assert_cholesky(a, first)
    for other in others:
        np.testing.assert_array_equal(other, first)


def test_cholesky_keeps_its_residual_when_ill_conditioned(compiled_device):
    points = np.linspace(0, 1, 200)
    a = np.exp(-(np.subtract.outer(points, points) ** 2) / 0.1) + 1e-11 * np.eye(200)
    assert_cholesky(a, linalg.cholesky(a, 64))


def test_lu_chooses_lapacks_pivots(compiled_device):
    a = general(150)
    lu, piv = linalg.lu_factor(a, 40)
    np.testing.assert_array_equal(piv, scipy.linalg.lu_factor(a)[1])
    assert_solves(a, scipy.linalg.lu_solve((lu, piv), a[0]), a[0])


@pytest.mark.parametrize("n", [96, 101])
def test_the_antidiagonal_permutation(compiled_device, n):
    """Every diagonal tile but the middle one is zero, so pivoting within tiles would fail."""
    a, b = np.eye(n)[::-1], np.arange(n, dtype=float)
    np.testing.assert_array_equal(linalg.lu_factor(a, 16)[0], np.eye(n))
    np.testing.assert_array_equal(linalg.solve(a, b, tile=16), b[::-1])


def test_the_default_tile(blas_devices):
    a, b = general(2500), general(2500, 2)
    assert_solves(a, linalg.solve(a, b), b)
    a = a + a.T + 200 * np.eye(2500)
    assert_solves(a, linalg.solve(a, b, "pos"), b)


@pytest.mark.slow_on_pocl
@pytest.mark.parametrize(
    ("name", "log_det"),
    [("494_bus", 1628.406032607206), ("olm500", 2019.995916151217), ("west0479", 307.617596)],
)
def test_real_matrices(compiled_device, shared, name, log_det):
    a = scipy.io.mmread(shared / "matrices" / f"{name}.mtx").toarray()
    b = general(len(a), 3)
    lu, piv = linalg.lu_factor(a, 128)
    assert_lu(a, lu, piv)
    assert np.log(abs(lu.diagonal())).sum() == pytest.approx(log_det, abs=1e-6)
    assert_solves(a, linalg.solve(a, b, tile=128), b)
    if name == "494_bus":
        assert_cholesky(a, linalg.cholesky(a, 128))
        assert_solves(a, linalg.solve(a, b, "pos", tile=128), b)


def test_the_debug_device():
    a, b = positive(20), general(20, 2)
    with tg.on("debug"):
        assert_solves(a, linalg.solve(a, b, "pos", tile=8), b)
        assert_solves(a, linalg.solve(a, b, "gen", tile=8), b)
