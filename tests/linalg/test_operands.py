"""Whatever an array's kind, type and layout, the result is right and comes back in that kind."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import triga as tg
from tests.linalg.support import assert_cholesky, assert_lu, assert_solves, general, positive
from triga import linalg
from triga.vendor import host

VIEWS = {
    "transposed": lambda a: a[:40, :40].T,
    "corner": lambda a: a[5:45, 10:50],
    "stepped": lambda a: a[::2, ::2],
    "reversed": lambda a: a[39::-1, 39::-1],
}


def test_arrays_in_and_arrays_out(blas_devices):
    a, b = positive(50), general(50, 1)[:, 0]
    A, B = tg.array(a), tg.array(b)
    factor, (lu, piv) = linalg.cholesky(A, 16), linalg.lu_factor(A, 16)
    x, mixed = linalg.solve(A, B, tile=16), linalg.solve(a, B, "pos", tile=16)
    y = linalg.solve_triangular(factor.T, B, tile=16)
    product = linalg.gemm(factor, factor.T, tile=16)
    assert {type(result) for result in (factor, lu, piv, x, mixed, y, product)} == {tg.Array}
    assert_cholesky(a, factor)
    assert_lu(a, lu, piv)
    assert_solves(a, x, b)
    assert_solves(a, mixed, b)
    assert_solves(factor.numpy().T, y, b)
    np.testing.assert_allclose(product.numpy(), a, atol=1e-14)
    np.testing.assert_array_equal(A.numpy(), a)
    np.testing.assert_array_equal(B.numpy(), b)


@pytest.mark.parametrize("kind", [np.array, tg.array])
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_overwriting_a_view_touches_nothing_else(blas_devices, kind, view):
    a, expected = positive(40), np.full((80, 80), 7.0)
    view(expected)[...] = a
    whole = kind(expected)
    np.testing.assert_allclose(np.asarray(linalg.gemm(view(whole), a, tile=16)), a @ a, atol=1e-14)
    part = view(whole)
    assert linalg.cholesky(part, 16, overwrite=True) is part
    assert_cholesky(a, part)
    view(expected)[...] = np.asarray(part)
    np.testing.assert_array_equal(np.asarray(whole), expected)


def test_overwriting_a_transposed_array(blas_devices):
    a = positive(40, np.complex128)
    assert_cholesky(a, linalg.cholesky(tg.array(a.T).T, 16, overwrite=True))
    assert_lu(a, *linalg.lu_factor(tg.array(a.T).T, 16, overwrite=True))


def test_a_broadcast_array_is_copied_for_blas(blas_devices):
    row = np.arange(5.0)
    np.testing.assert_array_equal(linalg.gemm(np.broadcast_to(row, (3, 5)), row), [30, 30, 30])


@pytest.mark.parametrize(
    ("a_type", "b_type", "result"),
    [
        (int, int, np.float64),
        (np.int8, np.float32, np.float64),
        (np.float16, np.float16, np.float32),
        (np.float32, np.complex64, np.complex64),
        (np.float64, np.complex64, np.complex128),
        (">f8", ">f4", np.float64),
    ],
)
def test_types_are_promoted(a_type, b_type, result):
    a, b = np.array([[4, 2], [0, 8]], a_type), np.array([8, 16], b_type)
    for x in (linalg.solve(a, b), linalg.solve_triangular(a, b)):
        assert (x.dtype, x.tolist()) == (result, [1, 2])
    assert linalg.gemm(a, b).tolist() == [64, 128]


def test_lists_and_swapped_bytes():
    assert linalg.cholesky([[4, 2], [2, 10]]).tolist() == [[2, 0], [1, 3]]
    a = np.array([[4, 2], [2, 10]], ">f8")
    linalg.cholesky(a, overwrite=True)
    assert a.tolist() == [[2, 0], [1, 3]]


def test_empty_matrices(blas_devices):
    nothing = np.zeros((0, 0))
    assert linalg.cholesky(nothing).shape == (0, 0)
    assert [part.shape for part in linalg.lu_factor(nothing)] == [(0, 0), (0,)]
    assert linalg.solve(nothing, np.zeros((0, 2))).shape == (0, 2)
    assert linalg.solve(np.eye(2), np.zeros((2, 0))).shape == (2, 0)
    assert linalg.solve_triangular(nothing, np.zeros(0)).shape == (0,)
    assert linalg.gemm(np.zeros((2, 0)), np.zeros((0, 3))).tolist() == [[0] * 3] * 2


def test_one_array_as_both_operands(blas_devices):
    a = positive(40)
    np.testing.assert_allclose(linalg.gemm(a, a.T, tile=16), a @ a, atol=1e-14)
    np.testing.assert_allclose(linalg.solve(a, a, tile=16), np.eye(40), atol=1e-12)


def test_threads_may_call_at_once():
    a = positive(100)
    with ThreadPoolExecutor(4) as pool:
        for factor in pool.map(linalg.cholesky, [a] * 8, range(10, 18)):
            assert_cholesky(a, factor)


def test_blas_has_one_thread_in_a_task_and_the_programs_setting_outside(monkeypatch):
    def counts():
        return {blas["num_threads"] for blas in threadpool_info() if blas["user_api"] == "blas"}

    def spy(name, routine=host._routine):
        return lambda *arguments: (inside.update(counts()), routine(name)(*arguments))

    a, inside = positive(40), set()
    linalg.cholesky(a)
    monkeypatch.setattr(host, "_routine", spy)
    for wanted in (2, 1, 2):
        with threadpool_limits(wanted, "blas"):
            assert_cholesky(a, linalg.cholesky(a, 16))
            assert counts() == {wanted}
    assert inside == {1}


def test_scipys_blas_is_limited_though_numpys_is_used_first():
    program = """if True:
        import threadpoolctl
        from triga.vendor import host
        with host.threads.at_most(1):
            import scipy.linalg
            found = threadpoolctl.threadpool_info()
        assert {blas["num_threads"] for blas in found if blas["user_api"] == "blas"} == {1}"""
    env = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", program], env=env, check=True)


@pytest.mark.gpu
def test_another_librarys_array():
    cupy, a = pytest.importorskip("cupy"), positive(50)
    theirs = cupy.asarray(a)
    with pytest.raises(TypeError, match="from_dlpack"):
        linalg.cholesky(theirs)
    with tg.on("cuda"):
        linalg.cholesky(tg.from_dlpack(theirs), 16, overwrite=True)
        tg.wait()
    assert_cholesky(a, theirs.get())
