"""The ways of one GPU that holds the matrix, rehearsed on other devices too."""

import numpy as np
import pytest
from numpy.linalg import LinAlgError

import triga as tg
from tests.linalg.support import assert_cholesky, assert_lu, assert_solves, general, positive
from tests.linalg.test_condition import complaints, with_condition
from triga import linalg

N = 70


@pytest.fixture(autouse=True, params=["sim", pytest.param("cuda", marks=pytest.mark.gpu)])
def one_gpu(request, monkeypatch):
    if request.param == "sim":
        monkeypatch.setattr("triga.linalg.tiling._is_one_gpu", lambda devices: True)
    with tg.on(request.param):
        yield


@pytest.mark.parametrize("kind", [np.array, tg.array])
@pytest.mark.parametrize("overwrite", [False, True])
def test_cholesky_by_whole_columns(kind, overwrite):
    a = positive(100, np.complex128)
    with tg.trace() as t:
        factor = linalg.cholesky(kind(a), 16, overwrite)
    assert_cholesky(a, factor)
    assert sum(task.name == "factor_column" for task in t.tasks) == 7
    uploads = [copy.nbytes for copy in t.transfers if copy.target != "cpu"]
    columns = [a[k:, k : k + 16].nbytes for k in range(0, 100, 16)]
    assert sum(uploads) == sum(columns)
    if overwrite or kind is tg.array:  # or else tiles that the host is still copying go singly
        assert sorted(uploads) == sorted(columns)


def test_the_host_clears_the_upper_triangle_only_after_some_columns_are_done():
    with tg.trace() as t:
        linalg.cholesky(positive(96), 16, overwrite=True)
    second = [task for task in t.tasks if task.name == "factor_column"][1]
    clears = [task for task in t.tasks if task.name == "clear"]
    assert len(clears) == 15
    assert min(task.start for task in clears) > second.start


@pytest.mark.parametrize("transposed", [False, True])
def test_cholesky_as_a_single_tile(transposed):
    a = positive(N, np.complex128)
    lower = np.where(np.tri(N), a, np.nan)
    given = tg.array(lower.T.copy()).T if transposed else tg.array(lower)
    with tg.trace() as t:
        factor = linalg.cholesky(given)
    assert [task.name for task in t.tasks] == ["potrf_into", "store_by_rows"]
    assert_cholesky(a, factor)
    assert factor.reshape(-1, copy=False).size == N * N  # so it is stored by rows
    np.testing.assert_array_equal(given.numpy(), lower)
    assert_cholesky(a, linalg.cholesky(given, overwrite=True))


@pytest.mark.parametrize("kind", [np.array, tg.array])
def test_lu_as_a_single_tile(kind):
    a, b = general(N, dtype=np.complex128), general(N, 3, np.complex128)
    assert_lu(a, *linalg.lu_factor(kind(a)))
    assert_lu(a, *linalg.lu_factor(kind(a), overwrite=True))
    with tg.trace() as t:
        assert_solves(a, linalg.solve(kind(a), kind(b)), b)
    assert sum(task.name == "getrf_with_sides" for task in t.tasks) == 1
    for sides in b[:, 0], b[:, :0], general(N, 2 * N + 1, np.float32):
        assert_solves(a, linalg.solve(kind(a), kind(sides)), sides)
    assert_solves(a[::-1].real, linalg.solve(kind(a)[::-1].real, kind(b)), b)


@pytest.mark.parametrize("assume_a", ["gen", "pos"])
def test_a_single_tile_keeps_every_check(assume_a):
    for multiple in 0.9, 1.1:
        a = tg.array(with_condition(multiple, np.complex128, assume_a))
        assert len(complaints(linalg.solve, a, assume_a)) == (multiple > 1)
    for value, cause in (0, "(singular|not positive definite)"), (np.nan, "not finite"):
        a = np.eye(N, dtype=complex)
        a[41, 41] = value
        with pytest.raises(LinAlgError, match=rf"{cause}.* pivot 41\b"):
            linalg.solve(tg.array(a), np.ones(N), assume_a)


@pytest.mark.parametrize("room", [1, 2, 2.5, 4.2])
def test_caps_that_a_single_tile_or_the_gaps_of_a_view_may_exceed(room):
    a, b = positive(N), general(N, N)
    spread = tg.array(np.kron(a, np.ones((3, 3))))[::3, ::3]
    with tg.on(None, memory=int(room * a.nbytes)):
        assert_cholesky(a, linalg.cholesky(spread))
        for sides in b, b[:, 0]:
            assert_solves(a, linalg.solve(spread, sides), sides)
            assert_solves(a, linalg.solve(tg.array(a), sides, "pos"), sides)
