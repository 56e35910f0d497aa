"""`solve` warns where SciPy does, and most matrices are cleared with no solve of their own."""

import itertools
import warnings

import numpy as np
import pytest
import scipy.linalg
from scipy.linalg import LinAlgWarning

import triga as tg
from tests.linalg.support import DTYPES, assert_solves, general, positive
from triga import linalg
from triga.linalg import condition, tiling

N, TILE = 50, 20


def complaints(solve, a, assume_a="gen", **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        solve(a, np.ones(len(a), a.dtype), assume_a=assume_a, **options)
    assert all(warning.category is LinAlgWarning for warning in caught)
    return [str(warning.message) for warning in caught]


def with_condition(multiple, dtype, assume_a):
    """A dense matrix whose condition number is this multiple of 1 / ε.

    It comes of scaling, so rounding does not change it, and the truth is known to many digits.
    """
    core = positive(N, np.result_type(dtype, float), 10)
    if assume_a == "gen":
        core = core[::-1] + 0.01 * general(N, dtype=core.dtype)
    inverse, scale = np.linalg.inv(core), np.ones(N)
    for _ in range(8):
        both = np.outer(scale, scale)
        norm = max(np.linalg.norm(core * both, order) for order in (1, np.inf))
        found = norm * np.linalg.norm(inverse / both, 1) * np.finfo(dtype).eps
        scale[[7, 42]] *= np.sqrt(found / multiple)
    return (core * both).astype(dtype)


@pytest.mark.parametrize("assume_a", ["gen", "pos"])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", [np.array, tg.array])
def test_the_limit_is_one_over_epsilon(blas_devices, kind, dtype, assume_a):
    below, above = (kind(with_condition(multiple, dtype, assume_a)) for multiple in (0.9, 1.1))
    assert not complaints(linalg.solve, below, assume_a, tile=TILE)
    assert "ill-conditioned" in complaints(linalg.solve, above, assume_a, tile=TILE)[0]


@pytest.mark.slow_on_pocl
@pytest.mark.parametrize("assume_a", ["gen", "pos"])
def test_on_every_device_and_under_a_cap(compiled_device, assume_a):
    with tg.on(None, memory=17_000):
        for multiple in 0.9, 1.1:
            a = tg.array(with_condition(multiple, np.float64, assume_a))
            assert len(complaints(linalg.solve, a, assume_a, tile=TILE)) == (multiple > 1)


def one_heavy_row():
    a = np.eye(N)
    a[0, 1:] = 2e7
    return a


def hidden_from_smooth_vectors():
    """Its inverse is large only for vectors that tell two columns apart."""
    a = np.eye(N)
    a[3, 20], a[3, 22] = 1e9, -1e9
    return a


@pytest.mark.parametrize(
    "a",
    [
        np.eye(80) - np.tri(80, k=-1),  # every pivot is 1
        np.eye(80) - np.tri(80, k=-1).T,
        np.eye(40) - np.tri(40, k=-1).T,
        np.eye(400) - 10 * np.eye(400, k=1),  # its inverse overflows
        scipy.linalg.hilbert(10),
        scipy.linalg.hilbert(13),
        scipy.linalg.hilbert(8).astype(np.float32),
        np.vander(np.linspace(0, 1, 30)),
        np.diag([1, 3e-16]),
        np.diag([1, 2e-16]),
        np.array([[1e-30]]),
        one_heavy_row(),
        one_heavy_row().T,
        hidden_from_smooth_vectors(),
    ],
    ids=range(14),
)
def test_scipy_agrees(a):
    expected = complaints(scipy.linalg.solve, a)
    if np.linalg.norm(a, 1) == np.linalg.norm(a, np.inf) or expected:
        assert len(complaints(linalg.solve, a)) == len(expected)
    else:  # some releases of SciPy take the other norm
        is_singular = np.linalg.cond(a, 1) * np.finfo(a.dtype).eps > 1
        assert complaints(linalg.solve, a) or not is_singular


@pytest.mark.parametrize("assume_a", ["gen", "pos"])
@pytest.mark.parametrize(
    ("dtype", "unit"), [("f", 1e-28), ("f", 1e36), ("d", 1e-290), ("d", 1e305)]
)
def test_units_do_not_matter(dtype, unit, assume_a):
    for multiple in 0.5, 2:
        a = with_condition(multiple, dtype, assume_a) * unit
        assert len(complaints(linalg.solve, a, assume_a)) == (multiple > 1)


def test_the_upper_triangle_of_a_positive_matrix_does_not_count(blas_devices):
    a = with_condition(0.5, np.float64, "pos")
    a[np.triu_indices(N, 1)] = np.nan
    for given in a, tg.array(a):
        assert not complaints(linalg.solve, given, "pos", tile=TILE)


def test_the_right_side_does_not_count():
    with pytest.warns(LinAlgWarning, match=r"rcond = 1\.00e-20"):
        linalg.solve(np.diag([1, 1e-20]), [0, 0])
    with pytest.warns(RuntimeWarning) as caught:
        assert np.isnan(linalg.solve(general(N), np.full(N, np.nan))).all()
    assert [each.category for each in caught] == [RuntimeWarning]


@pytest.mark.parametrize("solve", [linalg.solve, linalg.solve_triangular])
@pytest.mark.parametrize("make", [np.array, tg.array])
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
def test_a_solution_that_is_not_finite_is_reported(solve, make, value):
    b = np.ones((5, 3))
    b[4, 2] = value
    with pytest.warns(RuntimeWarning, match="NaN or an infinity") as caught:
        x = np.asarray(solve(make(1e-20 * np.eye(5)), make(b), tile=2))
    assert caught[0].filename == __file__
    assert np.allclose(x[:, :2], 1e20)


def test_pivots_that_grow_are_reported_though_the_matrix_is_well_conditioned():
    wilkinson = np.eye(60) - np.tri(60, k=-1)
    wilkinson[:, -1] = 1
    assert "unstable" in complaints(linalg.solve, wilkinson)[0]


@pytest.mark.slow_on_pocl
def test_a_finite_matrix_whose_norm_overflows_is_factored(compiled_device):
    a = np.array([[1, 0], [1, 1]]) * 1e308
    lu, _ = linalg.lu_factor(a)
    np.testing.assert_allclose(lu, [[1e308, 0], [1, 1e308]])


@pytest.mark.parametrize("assume_a", ["gen", "pos"])
def test_an_ordinary_matrix_is_substituted_only_once(assume_a):
    a, b = positive(N, condition=1e8), general(N, 1)
    with tg.trace() as t:
        assert_solves(a, linalg.solve(a, b, assume_a, tile=TILE), b)
    assert sum(task.name == "divide" for task in t.tasks) == 2 * 3


@pytest.mark.parametrize("assume_a", ["gen", "pos"])
def test_an_ordinary_matrix_needs_no_task_after_the_first_wait(monkeypatch, assume_a):
    a, b, calls = tg.array(positive(N)), tg.array(general(N, 1)), []

    def note(owner, name):
        method = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: calls.append(name) or method(*args))

    note(tg.Task, "__call__")
    note(tg.Array, "numpy")
    linalg.solve(a, b, assume_a, tile=TILE)
    assert [name for name, _ in itertools.groupby(calls)] == ["__call__", "numpy"]


@pytest.mark.slow_on_pocl
@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_an_ordinary_matrix_is_cleared_by_a_few_numbers(compiled_device, dtype):
    a, b = positive(N, dtype, condition=2), general(N, 1, dtype)
    A, B = tg.array(a).copy(), tg.array(b).copy()
    tg.wait()
    with tg.trace() as t:
        x = linalg.solve(A, B, "pos", tile=N)
    assert_solves(a, x, b)
    assert len(t.transfers) <= 2  # the pivots' verdict, and the norms
    assert t.bytes_to_device + t.bytes_to_host < 100


@pytest.mark.slow_on_pocl
@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_probes_are_uniform_and_no_two_tiles_are_alike(compiled_device, dtype):
    probes = tg.empty((2000, condition.PROBES), dtype)
    condition.draw_probes(tg.Tiled(probes, (1000, 4)))
    drawn = probes.numpy()
    assert not drawn.imag.any()
    counts, _ = np.histogram(drawn.real, 10, (-1, 1))
    assert counts.sum() == drawn.size
    np.testing.assert_allclose(counts, drawn.size / 10, rtol=0.1)
    halves = np.hstack([drawn[:1000], drawn[1000:]]).real
    np.testing.assert_allclose(np.corrcoef(halves.T), np.eye(2 * condition.PROBES), atol=0.15)


@pytest.mark.slow_on_pocl
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64])
def test_the_bound_takes_a_matrix_of_integers(compiled_device, dtype):
    x = linalg.solve(tg.array(np.eye(3, dtype=dtype)), np.ones(3), "pos")
    np.testing.assert_array_equal(x.numpy(), 1)


def test_an_estimate_well_under_the_limit_takes_one_round():
    a = with_condition(0.2, np.float32, "gen")
    with tg.trace() as t:
        assert not complaints(linalg.solve, a, tile=TILE)
    assert sum(task.name == "divide" for task in t.tasks) == 3 * 2 * 3


@pytest.mark.parametrize("assume_a", ["gen", "pos"])
@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_tiles_so_tall_that_their_right_sides_are_reordered(dtype, assume_a):
    a, b = positive(520, dtype), general(520, 2, dtype)
    assert_solves(a, linalg.solve(a, b, assume_a, tile=260), b)
    a[300] *= np.finfo(dtype).eps ** 0.5
    a[:, 300] *= np.finfo(dtype).eps ** 0.5
    assert "ill-conditioned" in complaints(linalg.solve, a, assume_a, tile=260)[0]


@pytest.mark.parametrize("assume_a", ["gen", "pos"])
@pytest.mark.parametrize("kind", [np.array, tg.array])
def test_the_estimate_reads_the_factor_in_tiles_of_its_own(monkeypatch, kind, assume_a):
    monkeypatch.setattr(tiling, "CPU_TILES", [12])
    monkeypatch.setattr(tiling, "CPU_READING_TILE", 32)
    for multiple in 0.9, 1.1:
        a = kind(with_condition(multiple, np.complex64, assume_a))
        assert len(complaints(linalg.solve, a, assume_a)) == (multiple > 1)


def test_the_chance_of_clearing_a_matrix_wrongly_is_as_the_manual_says():
    assert condition.MARGIN**condition.PROBES >= 2**32
