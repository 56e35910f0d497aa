"""BlockTridiagonal agrees with SciPy."""

import numpy as np
import pytest
from scipy import sparse

import triga as tg
from tests.tridiagonal.support import as_sparse, error, scipy_solution, system
from triga.linalg import BlockTridiagonal
from triga.linalg.tridiagonal import inversion
from triga.linalg.tridiagonal.inversion import Shape
from triga.linalg.tridiagonal.jacobi import Jacobi, best_weight

slow = pytest.mark.slow


def check(zones, n, dense=False, dtype=np.float64, methods=("bicgstab", "direct")):
    *blocks, b = system(zones, n, dense, dtype)
    matrix, tol = BlockTridiagonal(*blocks), 1e-12 if dtype == np.float64 else 1e-5
    product = matrix @ b
    assert product.dtype == dtype
    assert error(product.ravel(), as_sparse(*blocks) @ b.ravel()) < tol
    for method in methods:
        x = matrix.solve(b, tol, method=method)
        assert x.dtype == dtype
        assert error(x, scipy_solution(*blocks, b)) < 10 * tol
        assert matrix.residual <= tol
        assert matrix.iterations <= (1 if method == "direct" else 3)


@pytest.mark.slow_on_pocl
def test_every_device(compiled_device):
    check(6, 37)


@pytest.mark.slow
def test_dense_neighbours_in_float32():
    check(6, 37, dense=True, dtype=np.float32)


@slow
@pytest.mark.parametrize(
    ("zones", "n", "dense", "dtype"),
    [
        (1, 1, False, "d"),
        (9, 1, True, "d"),
        (7, 3, True, "d"),
        (5, 37, True, "f"),
        (3, 530, False, "d"),
    ],
)
def test_every_shape_on_every_device(compiled_device, zones, n, dense, dtype):
    check(zones, n, dense, np.dtype(dtype))


@pytest.mark.parametrize("zones", [1, 2])
def test_few_zones(zones):
    check(zones, 37)


def test_one_zone_takes_empty_lists():
    _, diag, _, b = system(1, 37)
    assert error(BlockTridiagonal([], diag, []).solve(b)[0], np.linalg.solve(diag[0], b[0])) < 1e-9


def test_the_interpreter_finds_no_race_or_bad_index():
    with tg.on("debug"):
        check(2, 3, dense=True, methods=["direct"])


@pytest.mark.parametrize("spec", ["debug", pytest.param("cpu", marks=slow)])
def test_inversion_with_several_rows_to_an_item(spec):
    blocks = np.random.default_rng(0).standard_normal((1, 11, 11))
    inverses, swaps = np.zeros_like(blocks), np.zeros((1, 11), np.int32)
    with tg.on(spec):
        inversion.invert_each[1, 4](inverses, swaps, blocks, Shape(share=3, panel=4, chunk=2))
    assert error(inverses, np.linalg.inv(blocks)) < 1e-12


def test_inversion_pivots(compiled_device):
    diag = np.random.default_rng(1).standard_normal((6, 37, 37))
    diag[:, range(37), range(37)] = 0
    none = np.zeros((5, 37))
    assert error(BlockTridiagonal(none, diag, none).invert_blocks(), np.linalg.inv(diag)) < 1e-11


def test_arrays_stay_arrays():
    *blocks, b = system(6, 37)
    matrix = BlockTridiagonal(*map(tg.array, blocks))
    x = matrix.solve(tg.array(b.ravel()))
    assert isinstance(x, tg.Array)
    assert error(matrix @ x, b.ravel()) < 1e-9


@pytest.mark.parametrize("method", ["bicgstab", "direct"])
def test_new_blocks(method):
    lower, diag, upper, b = system(6, 37)
    matrix = BlockTridiagonal(lower, diag, upper)
    matrix.update(lower, diag * np.nan, upper)
    with pytest.raises(np.linalg.LinAlgError):
        matrix.solve(b, method=method)
    for blocks in [(lower, diag, upper), (upper, -3 * diag[::-1], lower)]:
        matrix.update(*blocks)
        assert error(matrix.solve(b, method=method), scipy_solution(*blocks, b)) < 1e-9
        assert matrix.iterations <= 2
    with pytest.raises(ValueError, match="but this matrix has"):
        matrix.update(lower[1:], diag[1:], upper[1:])


def test_a_good_guess_and_a_zero_right_side_need_no_iteration():
    *blocks, b = system(6, 37)
    matrix = BlockTridiagonal(*blocks)
    matrix.solve(b, x0=scipy_solution(*blocks, b))
    assert matrix.iterations == 0
    assert not matrix.solve(0 * b).any()


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.coo_array, sparse.bsr_array])
@pytest.mark.parametrize(("n", "dense", "dtype"), [(37, False, "d"), (37, True, "f")])
def test_sparse_input(form, n, dense, dtype):
    *blocks, b = system(6, n, dense, dtype)
    matrix = BlockTridiagonal.from_sparse(form(as_sparse(*blocks).astype(dtype)), n)
    assert matrix._system.rows.lower.ndim == 2 + dense
    np.testing.assert_array_equal(matrix @ b, BlockTridiagonal(*blocks) @ b)


def test_repeated_sparse_entries_add_up():
    twice = sparse.coo_array((np.ones(148), (np.arange(148) // 2,) * 2))
    assert (BlockTridiagonal.from_sparse(twice, 37) @ np.ones(74) == 2).all()


@pytest.mark.parametrize(("smallest", "kept_as"), [(1e-1, np.float32), (1e-8, np.float64)])
def test_inverses_are_float32_only_where_that_is_accurate(smallest, kept_as):
    lower, diag, upper, b = system(6, 37)
    left, _, right = np.linalg.svd(diag)
    diag = left * np.geomspace(1, smallest, 37) @ right
    matrix = BlockTridiagonal(smallest * lower, diag, smallest * upper)
    x = matrix.solve(matrix @ b, 1e-14)
    assert matrix._method[1].inverse.dtype == kept_as
    assert error(x, b) < 1e-13 / smallest


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_scales_beyond_float32(scale):
    *blocks, b = system(6, 37)
    x = BlockTridiagonal(*(scale * a for a in blocks)).solve(b)
    assert error(scale * x, scipy_solution(*blocks, b)) < 1e-9


def test_the_weight_suits_the_spectrum():
    assert best_weight(np.array([0.2, 0.9])) == pytest.approx((1, 0.9))
    # For eigenvalues ±iλ the best weight is 1 / (1 + λ²).
    assert best_weight(np.array([2j])) == pytest.approx((0.2, np.sqrt(0.8)))


def test_arnoldi_rescues_sweeps_that_would_diverge():
    """Central differences of a flow give 1 - Q⁻¹ M eigenvalues up to ±1.5i."""
    _, _, _, b = system(60, 37)
    blocks = np.full((59, 37), -0.75), np.tile(np.eye(37), (60, 1, 1)), np.full((59, 37), 0.75)
    matrix = BlockTridiagonal(*blocks)
    assert error(matrix.solve(b), scipy_solution(*blocks, b)) < 1e-9
    assert matrix.weight == pytest.approx(1 / (1 + 1.5**2), abs=0.02)
    assert matrix.iterations <= 5


def test_sweeps_that_no_weight_can_save_are_dropped():
    _, _, _, b = system(6, 37)
    blocks = np.full((5, 37), 2.0), np.tile(np.eye(37), (6, 1, 1)), np.full((5, 37), 2.0)
    matrix = BlockTridiagonal(*blocks)
    assert error(matrix.solve(b), scipy_solution(*blocks, b)) < 1e-9
    assert (matrix._method[1].sweeps, matrix.weight) == (1, 1)


@pytest.mark.parametrize("sweeps", [1, 2, 3, 6])
def test_the_preconditioner_is_the_textbook_sweep(sweeps):
    *blocks, b = system(7, 37)
    local = BlockTridiagonal(*blocks)._system
    jacobi = Jacobi(local, sweeps, weight=0.7)
    jacobi.set_up()
    jacobi.apply(found := local.vector(), local.vector(b))

    x = np.zeros_like(b)
    for _ in range(sweeps):
        residual = b - (as_sparse(*blocks) @ x.ravel()).reshape(b.shape)
        x += 0.7 * np.linalg.solve(blocks[1], residual[..., None])[..., 0]
    assert error(found[1:-1], x) < 1e-6
