"""Bad matrices and bad arguments get errors that say where and why, and nothing is lost."""

import sys

import numpy as np
import pytest
import scipy.sparse
from numpy.linalg import LinAlgError
from scipy.linalg import LinAlgWarning

import triga as tg
from tests.linalg.support import assert_cholesky, general, positive
from triga import linalg
from triga.vendor import cuda

N, TILE = 100, 40
ONES = np.ones(N)


def fails(function, a, *arguments, match, **options):
    """For both kinds of array: the call raises, and leaves its input as it was."""
    for given in (a.copy(), tg.array(a)):
        with pytest.raises(LinAlgError, match=match):
            function(given, *arguments, tile=TILE, **options)
        np.testing.assert_array_equal(np.asarray(given), a)
    tg.wait()  # nothing else has failed


@pytest.mark.slow_on_pocl
@pytest.mark.parametrize("index", [0, 39, 40, 75, 99])
def test_not_positive_definite(compiled_device, index):
    a = positive(N)
    a[index, index] = -1
    fails(linalg.cholesky, a, match=rf"is not positive definite: pivot {index}\b")
    fails(linalg.solve, a, ONES, "pos", match=rf"is not positive definite: pivot {index}\b")


def test_semidefinite(compiled_device):
    fails(linalg.cholesky, np.ones((N, N)), match=r"is not positive definite: pivot 1\b")


@pytest.mark.parametrize("index", [0, 40, 75, 99])
def test_singular(compiled_device, index):
    a = general(N)
    a[:, index] = 0
    message = f"singular: pivot {index} is zero"
    fails(linalg.lu_factor, a, match=message)
    fails(linalg.solve, a, ONES, match=message)
    fails(linalg.solve_triangular, np.triu(a), ONES, match=message)


def test_a_subnormal_pivot_gives_no_wrong_factor():
    a = 1e-307 * np.array([[0.1, 1], [0.05, 2]])
    with tg.on("cpu"):
        fails(linalg.lu_factor, a, match="singular: pivot 0 is zero")
        fails(linalg.solve, a, a[:, 0], match="singular: pivot 0 is zero")


@pytest.mark.slow_on_pocl
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize(("i", "j"), [(50, 50), (70, 45), (99, 3)])
@pytest.mark.parametrize("dense", [True, False])  # BLAS may skip a multiplication by zero
def test_not_finite(compiled_device, value, i, j, dense):
    a = positive(N) if dense else np.eye(N)
    a[i, j] = value
    fails(linalg.cholesky, a, match=rf"not finite.* pivot {i}\b")
    fails(linalg.lu_factor, a, match=rf"not finite.* pivot {j}\b")
    fails(linalg.lu_factor, a.T.copy(), match=rf"not finite.* pivot {i}\b")
    fails(linalg.solve_triangular, a, 0 * ONES, lower=True, match=rf"not finite.* pivot {j}\b")


@pytest.mark.slow_on_pocl
def test_an_imaginary_nan(compiled_device):
    a = positive(N, np.complex128)
    a[70, 45] = complex(0, np.nan)
    fails(linalg.cholesky, a, match=r"not finite.* pivot 70\b")
    fails(linalg.lu_factor, a, match=r"not finite.* pivot 45\b")


def test_overflow_in_a_finite_matrix():
    with pytest.raises(LinAlgError, match=r"overflowed.* pivot 1\b"):
        linalg.lu_factor([[1, 1e308], [1, -1e308]])


def test_rounding_hides_that_a_matrix_is_singular():
    a = general(N, N - 1) @ general(N - 1, N)
    a[-1] = 0.1 * a[0] + 0.3 * a[1]
    a[:, -1] = 0.7 * a[:, 0]
    with pytest.warns(LinAlgWarning, match=r"nearly singular.*rcond") as caught:
        linalg.solve(a, ONES)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("function", "needed"), [(linalg.cholesky, "38,400"), (linalg.lu_factor, "64,160")]
)
def test_a_cap_too_small_is_refused_before_anything_is_overwritten(function, needed):
    a = positive(N)
    with tg.on("sim", memory=25_000), pytest.raises(tg.DeviceError, match=f"{needed}.*25,000"):
        function(a, TILE, overwrite=True)
    np.testing.assert_array_equal(a, positive(N))


def test_a_failed_device_spares_the_input_and_the_next_call():
    from triga.backends import sim

    def fail_now_and_then(device, step, steps=iter(range(10**6))):  # noqa: B008
        if step == "task" and next(steps) == 5:
            raise OSError("the device fell over")

    a = positive(N)
    with tg.on("sim+sim"):
        with sim.disturb(fail_now_and_then), pytest.raises(OSError, match="fell over"):
            linalg.cholesky(a, 16)
        np.testing.assert_array_equal(a, positive(N))
        assert_cholesky(a, linalg.cholesky(a, 16))
        tg.wait()


def test_missing_cuda_libraries_are_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "triga.linalg.on_cuda", raising=False)
    monkeypatch.setitem(sys.modules, "nvmath.bindings", None)
    monkeypatch.setattr(cuda, "bindings", cuda.bindings.__wrapped__)
    monkeypatch.setitem(sys.modules, "nvmath.bindings.cublas", None)
    with pytest.raises(tg.DeviceError, match=r"pip install 'triga\[cuda1[23]\]'"):
        __import__("triga.linalg.on_cuda")


EYE = np.eye(3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: linalg.cholesky(EYE[:2]), ValueError, r"square.*\(2, 3\)"),
        (lambda: linalg.cholesky(np.ones((2, 3, 3))), ValueError, "must have 2 axes"),
        (lambda: linalg.cholesky(EYE, 0), ValueError, "at least 1"),
        (lambda: linalg.cholesky(EYE, 2.5), TypeError, "whole number"),
        (lambda: linalg.cholesky(EYE, True), TypeError, "whole number"),
        (lambda: linalg.cholesky(EYE, variant="up"), ValueError, "left-looking"),
        (lambda: linalg.cholesky(EYE.astype(object)), TypeError, "dtype object"),
        (lambda: linalg.cholesky(np.ma.array(EYE)), TypeError, "masked"),
        (lambda: linalg.cholesky(scipy.sparse.csr_array(EYE)), TypeError, "toarray"),
        (lambda: linalg.cholesky(EYE.astype(int), overwrite=True), TypeError, "int64"),
        (lambda: linalg.cholesky([[1.0]], overwrite=True), TypeError, "list"),
        (lambda: linalg.lu_factor(np.broadcast_to(EYE, (3, 3)), 2, True), ValueError, "read-only"),
        (lambda: linalg.solve(EYE, np.ones(4)), ValueError, "3 columns.*4 rows"),
        (lambda: linalg.solve(EYE, EYE, "sym"), ValueError, "assume_a"),
        (lambda: linalg.solve(EYE, 1.0), ValueError, "1 or 2 axes"),
        (lambda: linalg.gemm(EYE, EYE[:2]), ValueError, "3 columns.*2 rows"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
