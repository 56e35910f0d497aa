"""The portable kernels are unchecked when compiled, so the interpreter checks them here."""

import numpy as np
import pytest

import triga as tg
from tests.linalg.support import assert_cholesky, assert_lu, assert_solves, general, positive
from triga.linalg import kernels
from triga.linalg.on_host import HOST
from triga.linalg.portable import PORTABLE


@pytest.fixture(autouse=True)
def interpreter():
    with tg.on("debug"):
        yield


def test_product():
    a, b, c = general(66, 3, complex), general(3, 5, complex), general(66, 5, complex)
    expected = c - a.conj() @ b
    PORTABLE.gemm(c, a, b, -1.0, conjugate_a=True)
    np.testing.assert_allclose(c, expected, atol=1e-14)


@pytest.mark.parametrize("lower", [False, True])
def test_substitution(lower):
    t, b = (np.tril if lower else np.triu)(general(6)), general(6, 3)
    x = b.copy()
    PORTABLE.trsm(x, t, lower=lower)
    assert_solves(t, x, b)


def test_cholesky():
    a, info = positive(7, complex), np.zeros(2, np.int32)
    factor = a.copy()
    PORTABLE.potrf(factor, info)
    assert info[0] == 0
    assert_cholesky(a, factor)


def test_lu_and_its_swaps():
    a, swaps = general(7), np.empty(7, np.int32)
    lu, swapped = a.copy(), a.copy()
    PORTABLE.getrf(lu, swaps)
    assert_lu(a, lu, swaps - 1)
    PORTABLE.swap_rows(swapped, swaps)
    np.testing.assert_allclose((np.tril(lu, -1) + np.eye(7)) @ np.triu(lu), swapped, atol=1e-14)


def test_lu_of_a_wide_panel():
    a, swaps = general(4, 6), np.empty(4, np.int32)
    lu, expected = a.copy(), a.copy()
    PORTABLE.getrf(lu, swaps)
    HOST.getrf(expected, swaps)
    np.testing.assert_allclose(lu, expected, atol=1e-14)


def test_looking_for_faults():
    a, diagonal, flags = np.diag([1.0, 2, 3]), np.zeros(3), np.zeros(3, np.int32)
    a[1, 0] = a[2, 0] = a[0, 2] = np.nan
    PORTABLE.read_diagonal(diagonal, a)
    PORTABLE.flag_nonfinite(flags, a, 0, 3)
    assert (diagonal.tolist(), flags.tolist()) == ([1, 2, 3], [1, 0, 0])


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize(("routines", "n"), [(PORTABLE, 5), (HOST, 300)], ids=["portable", "host"])
def test_magnitudes(routines, n, lower):
    a, sums = general(n, dtype=complex), np.zeros((2, n))
    a[1, 3] = np.inf
    routines.add_magnitudes(*sums, a, lower)
    expected = np.where(np.isinf(a), np.nan, abs(a))
    expected = np.tril(expected) if lower else expected
    np.testing.assert_allclose(sums, [expected.sum(axis=1), expected.sum(axis=0)])


@pytest.mark.parametrize("routines", [PORTABLE, HOST], ids=["portable", "host"])
def test_column_norms_and_roots(routines):
    a, norms, roots = general(300, 3, complex), np.ones(3), np.array([1.0, 2.5])
    a[7, 1], a[:2, 2] = np.inf, 1e308
    routines.add_column_norms(norms, a)
    np.testing.assert_allclose(norms, [1 + abs(a[:, 0]).sum(), np.nan, np.inf])
    routines.add_roots(roots, np.diag([4, 9, 1 + 5j]))
    routines.add_roots(roots, np.eye(300))
    assert roots.tolist() == [307, 3]


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_magnitudes_compile_for_cuda(nvrtc, dtype):
    a = general(5, dtype=dtype)
    assert nvrtc(kernels.add_magnitudes.source("cuda", abs(a[0]), abs(a[1]), a, True))
