"""Whatever goes wrong, the message says where."""

import warnings

import numpy as np
import pytest
from numpy.linalg import LinAlgError
from scipy import sparse
from scipy.linalg import LinAlgWarning

from tests.tridiagonal.support import error, scipy_solution, system
from triga.linalg import BlockTridiagonal, ConvergenceError

METHODS = ["bicgstab", "direct"]


@pytest.mark.slow_on_pocl
@pytest.mark.parametrize("method", METHODS)
def test_a_singular_block(compiled_device, method):
    lower, diag, upper, b = system(6, 37)
    diag[4, 20], lower[3, 20] = 0, 0
    with pytest.raises(LinAlgError, match="block of zone 4 is singular"):
        BlockTridiagonal(lower, diag, upper).solve(b, method=method)


@pytest.mark.parametrize("part", [0, 0.3])
def test_inverting_a_singular_block(part):
    lower, diag, upper, _ = system(6, 37)
    diag[2, 3] = part * (diag[2, 1] + 0.7 * diag[2, 0])
    with pytest.raises(LinAlgError, match="block of zone 2 is singular"):
        BlockTridiagonal(lower, diag, upper).invert_blocks()


def test_a_block_that_only_rounding_keeps_from_being_singular():
    lower, diag, upper, b = system(6, 37)
    diag[3, 5] = np.random.default_rng(0).random(31) @ diag[3, 6:]
    with pytest.raises(LinAlgError, match="block of zone 3 is .*singular"):
        BlockTridiagonal(lower, diag, upper).solve(b)


def test_elimination_gets_past_a_singular_block_of_a_regular_matrix():
    lower, diag, upper, b = system(6, 37)
    diag[3, 5] = 0
    x = BlockTridiagonal(lower, diag, upper).solve(b, method="direct")
    assert error(x, scipy_solution(lower, diag, upper, b)) < 1e-8


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("which", "zone"), [(0, 3), (1, 2), (2, 2)])
def test_nan_in_the_matrix(method, which, zone):
    *blocks, b = system(6, 37)
    blocks[which][2, 7] = np.nan
    with pytest.raises(LinAlgError, match=f"NaN or infinity in row 7 of zone {zone}"):
        BlockTridiagonal(*blocks).solve(b, method=method)


@pytest.mark.slow_on_pocl
def test_elimination_warns_of_a_matrix_that_only_rounding_keeps_regular(compiled_device):
    """Diffusion between insulated walls: any constant can be added to a solution."""
    faces = np.random.default_rng(0).uniform(1, 2, (99, 1))
    diag = (np.pad(faces, ((1, 0), (0, 0))) + np.pad(faces, ((0, 1), (0, 0))))[..., None]
    diag[0] += 4e-15
    matrix = BlockTridiagonal(-faces, diag, -faces)
    b = matrix @ np.cos(np.arange(100.0))
    with pytest.warns(LinAlgWarning, match="ill-conditioned") as caught:
        matrix.solve(b, method="direct")
    assert caught.pop(LinAlgWarning).filename == __file__
    matrix.update(-faces, diag + 1e-13, -faces)
    with warnings.catch_warnings(action="error"):
        matrix.solve(b, method="direct")


def test_elimination_warns_though_every_pivot_is_one():
    matrix = BlockTridiagonal(np.full((79, 1), -2.0), np.ones((80, 1, 1)), np.zeros((79, 1)))
    with pytest.warns(LinAlgWarning, match="ill-conditioned"):
        matrix.solve(matrix @ np.eye(80)[79], method="direct")


def test_a_solve_that_does_not_converge():
    *blocks, b = system(6, 37)
    b[:5] = 0
    matrix = BlockTridiagonal(*blocks)
    with pytest.raises(ConvergenceError, match=r"not converge.* row \d+ of zone [345]") as raised:
        matrix.solve(b, maxiter=1, sweeps=1)
    misfit = np.linalg.norm(b - matrix @ raised.value.x) / np.linalg.norm(b)
    assert misfit == pytest.approx(matrix.residual)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda l, d, u, b: BlockTridiagonal(l, d[:, :3], u), r"`diag` must be \[zones, n, n\]"),
        (lambda l, d, u, b: BlockTridiagonal(l, d[:0], u), "not empty"),
        (lambda l, d, u, b: BlockTridiagonal(d, d, u), r"`lower` must be \(5, 37, 37\), or"),
        (lambda l, d, u, b: BlockTridiagonal(l, d, u + 0j), "`upper` is complex"),
        (lambda l, d, u, b: BlockTridiagonal(l, sparse.eye(3), u), "from_sparse"),
        (lambda l, d, u, b: BlockTridiagonal(l, d, u).solve(b.T), r"`b` must be \(6, 37\)"),
        (lambda l, d, u, b: BlockTridiagonal(l, d, u).solve(b * np.nan), "right side holds NaN"),
        (lambda l, d, u, b: BlockTridiagonal(l, d, u).solve(b, -1), "tolerance"),
        (lambda l, d, u, b: BlockTridiagonal(l, d, u).solve(b, method="lu"), "not 'lu'"),
        (lambda l, d, u, b: BlockTridiagonal(l, d, u).solve(b, sweeps=0), "one sweep"),
        (lambda l, d, u, b: BlockTridiagonal(l, d, u).solve(b, weight=0), "between 0 and 2"),
        (lambda *_: BlockTridiagonal.from_sparse(np.eye(4), 2), "not a ndarray"),
        (lambda *_: BlockTridiagonal.from_sparse(sparse.eye(5), 2), "no square of 2 × 2 blocks"),
        (
            lambda *_: BlockTridiagonal.from_sparse(sparse.eye(6, k=4), 2),
            "row 0 and column 4 joins zones 0 and 2",
        ),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(*system(6, 37))
