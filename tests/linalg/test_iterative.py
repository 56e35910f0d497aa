import cProfile
import pstats

import numpy as np
import pytest

import triga as tg
from triga.linalg import ConvergenceError, bicgstab, cg

N = 60
BOTH = pytest.mark.parametrize("method", [cg, bicgstab])


@tg.kernel
def stencil(out, x, diagonal, wind):
    n = len(x)
    for i in tg.parallel(n):
        out[i] = diagonal[i] * x[i] - (1 + wind) * x[(i - 1) % n] - (1 - wind) * x[(i + 1) % n]


def by_matrix(a):
    """An operator that compiles nothing, and can be recorded."""

    @tg.task
    def apply(out: tg.Out, x: tg.In):
        out[...] = (a.astype(x.dtype) @ x.ravel()).reshape(x.shape)

    return apply


def problem(method, dtype=np.float64, condition=100.0):
    rng = np.random.default_rng(1)
    draw = lambda *shape: rng.normal(size=(*shape, 2)) @ [1, 1j * (dtype == np.complex128)]  # noqa: E731
    q = np.linalg.qr(draw(N, N))[0]
    a = q * np.geomspace(1, condition, N) @ q.conj().T + (method is bicgstab) * 0.05 * draw(N, N)
    b = draw(N)
    return (a, b) if dtype == np.complex128 else (a.real, b.real.astype(dtype))


def residual(a, x, b):
    return np.linalg.norm(b - a @ x) / np.linalg.norm(b)


@pytest.mark.slow_on_pocl(but={"method": [cg]})
@pytest.mark.parametrize(("method", "wind"), [(cg, 0.0), (bicgstab, 0.3)])
def test_a_users_kernel_is_an_operator(device, method, wind):
    diagonal, b = np.linspace(2.5, 4, 24), np.cos(np.arange(24.0))
    shift = np.roll(np.eye(24), 1, axis=0)
    a = np.diag(diagonal) - (1 + wind) * shift - (1 - wind) * shift.T
    on_device, reports = tg.array(diagonal), []
    x = method(
        lambda out, x: stencil(out, x, on_device, wind),
        tg.array(b),
        tol=1e-9,
        report=reports.append,
    )
    assert isinstance(x, tg.Array)
    assert reports[0].residual == pytest.approx(residual(a, x.numpy(), b), rel=1e-4)
    assert reports[0].residual <= 1e-9
    assert 5 < reports[0].iterations <= 24


@BOTH
@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_vectors_keep_their_shape_and_kind(method, dtype):
    a, b = problem(method, dtype)
    given = b.reshape(3, 4, 5).copy()
    x = method(by_matrix(a), given)
    assert (type(x), x.shape, x.dtype) == (np.ndarray, (3, 4, 5), dtype)
    assert residual(a, x.ravel(), b) <= 1e-10
    assert (given.ravel() == b).all()


@BOTH
def test_a_preconditioner_saves_iterations(method):
    a, b = problem(method, condition=3.0)
    scale = np.geomspace(1, 30, N)
    a, reports = scale[:, None] * a * scale, []
    for precondition in None, by_matrix(np.diag(1 / a.diagonal())), by_matrix(np.linalg.inv(a)):
        x = method(by_matrix(a), b, precondition=precondition, report=reports.append)
        assert residual(a, x, b) <= 1e-10
    plain, jacobi, exact = (report.iterations for report in reports)
    assert exact == 1 < jacobi < plain / 2


@BOTH
def test_single_precision_iterations_reach_double_precision(method):
    a, b = problem(method)
    apply, corrections = by_matrix(a), []

    def double(out, x):
        corrections.append(x.dtype)
        apply(out, x)

    x = method(double, b, tol=1e-13, single=apply)
    assert residual(a, x, b) <= 1e-13
    assert corrections == [np.float64] * 3


def test_double_precision_takes_over_from_a_useless_single():
    a, b = problem(cg)
    assert residual(a, cg(by_matrix(a), b, single=by_matrix(-a)), b) <= 1e-10


def test_the_iteration_is_recorded_once():
    a, b = problem(cg)
    apply, calls, reports = by_matrix(a), [], []
    cg(lambda out, x: calls.append(apply(out, x)), b, report=reports.append)
    assert len(calls) == 2  # once to record, and once for the true residual
    assert reports[0].iterations > 30


@BOTH
def test_the_iterations_run_no_python(method):
    b, diagonal, reports = tg.array(np.cos(np.arange(400.0) ** 2)), tg.full(400, 2.01), []

    def python_calls(tol):
        with cProfile.Profile() as profile:
            method(lambda out, x: stencil(out, x, diagonal, 0.0), b, tol=tol, report=reports.append)
        return pstats.Stats(profile).total_calls

    many, few = (min(python_calls(tol) for _ in range(4)) for tol in (1e-9, 0.5))
    assert many < few + 100
    assert reports[0].iterations > reports[-1].iterations + 100


@pytest.mark.parametrize(("devices", "memory"), [("sim", 70_000), ("cpu+sim", None)])
def test_vectors_that_are_not_all_on_one_device(devices, memory):
    diagonal, b = np.linspace(2.5, 4, 2000), np.cos(np.arange(2000.0))
    with tg.on(devices, memory=memory):
        on_device = tg.array(diagonal)
        x = cg(lambda out, x: stencil(out, x, on_device, 0.0), b)
    np.testing.assert_allclose(diagonal * x - np.roll(x, 1) - np.roll(x, -1), b, atol=1e-9)


@BOTH
def test_an_operator_may_wait(method):
    a, b = problem(method)

    def on_the_host(out, x):
        out[...] = a @ x.numpy()

    assert residual(a, method(on_the_host, b), b) <= 1e-10


@BOTH
def test_starting_points_and_scales(method):
    a, b = problem(method)
    apply, exact, reports = by_matrix(a), np.linalg.solve(a, b), []
    assert (method(apply, b, x0=exact, report=reports.append) == exact).all()
    assert not method(apply, 0 * b, x0=exact, report=reports.append).any()
    assert [report.iterations for report in reports] == [0, 0]
    assert residual(a, method(apply, b, x0=np.ones(N)), b) <= 1e-10
    for scale in 1e-200, 1e200:
        assert residual(a, method(apply, scale * b) / scale, b) <= 1.01e-10


@BOTH
def test_running_out_of_iterations_raises_with_the_true_residual(method):
    a, b = problem(method)
    with pytest.raises(ConvergenceError, match="did not converge: after 7 iterations") as caught:
        method(by_matrix(a), b, maxiter=7)
    assert caught.value.iterations == 7
    assert caught.value.residual == pytest.approx(residual(a, caught.value.x, b))


@BOTH
def test_a_tolerance_below_rounding_is_not_claimed(method):
    a, b = problem(method)
    with pytest.raises(ConvergenceError, match="stopped falling, at the limit of float64"):
        method(by_matrix(a), b, tol=1e-19, maxiter=5000)


@pytest.mark.parametrize(
    ("method", "a", "message"),
    [
        (cg, [[1, 0], [0, -2]], "broke down.*positive definite"),
        (cg, [[0, 0], [0, 0]], "broke down"),
        (cg, [[np.nan, 0], [0, 1]], "NaN"),
        (bicgstab, [[1, 0], [0, 0]], "broke down"),
        (bicgstab, [[np.nan, 0], [0, 1]], "NaN"),
    ],
)
def test_breakdowns_raise(method, a, message):
    with pytest.raises(ConvergenceError, match=message):
        method(by_matrix(np.array(a, float)), [1, 1])


def upwind(n):
    return np.eye(n) - np.eye(n, k=-1)


def skew(n):
    return np.eye(n, k=1) - np.eye(n, k=-1)


BREAKDOWNS = {
    "r̂·r is zero": (np.eye(8) - 0.5 * np.roll(np.eye(8), 1, axis=0), np.eye(8)[0]),
    "r̂·r is zero at every start": (upwind(30), np.eye(30)[0]),
    "r grows without bound": (upwind(300), np.ones(300)),
    "r̂·v is zero": (np.diag([1, -1] * 5), np.ones(10)),
    "r̂·v is rounding": (np.diag([0.1, 0.2, -0.3]), np.ones(3)),
    "r̂·v is so small that r overflows": (np.array([[1e-200, 1], [1, 0]]), np.eye(2)[0]),
    "both are zero": (np.roll(np.eye(8), 1, axis=0), np.eye(8)[0]),
    "ω is zero": (skew(6), np.ones(6)),
    "ω is nearly zero": (skew(6) + 1e-9 * np.eye(6), np.ones(6)),
}


@pytest.mark.slow(but={"dtype": [np.float32, np.complex128]})
@pytest.mark.parametrize("case", BREAKDOWNS.values(), ids=range(len(BREAKDOWNS)))
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex128])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, as the operator meets infinity
def test_bicgstab_restarts_after_a_breakdown(case, dtype):
    a, b = case
    tol = 1e-4 if dtype == np.float32 else 1e-10
    assert residual(a, bicgstab(by_matrix(a), b.astype(dtype), tol=tol), b) <= tol


@pytest.mark.parametrize("option", ["precondition", "single"])
def test_a_restart_with_a_second_operator(option):
    a, b = upwind(30), np.eye(30)[0]
    second = by_matrix(a if option == "single" else 3 * np.eye(30))
    assert residual(a, bicgstab(by_matrix(a), b, **{option: second}), b) <= 1e-10


@pytest.mark.slow_on_pocl
def test_a_restart_on_every_device(device):
    zeros, b = tg.zeros(4), np.array([1.0, 0, 0, 0])
    x = bicgstab(lambda out, x: stencil(out, x, zeros, 1.0), b)  # -2 times a cyclic shift
    np.testing.assert_allclose(x, [0, 0, 0, -0.5], atol=1e-10)


def test_a_preconditioner_that_gives_nan_leaves_a_finite_approximation():
    a, b = problem(bicgstab)
    with pytest.raises(ConvergenceError, match="NaN") as caught:
        bicgstab(by_matrix(a), b, precondition=by_matrix(np.nan * a))
    assert caught.value.residual == pytest.approx(residual(a, caught.value.x, b))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"apply": np.eye(2)}, TypeError, "must be a function"),
        ({"apply": lambda out, x: 2 * np.asarray(x)}, TypeError, "returned an array"),
        ({"b": [1, np.inf]}, ValueError, "NaN or infinity"),
        ({"b": ["a", "b"]}, TypeError, "dtype"),
        ({"x0": np.ones(3)}, ValueError, r"shape \(3,\)"),
        ({"tol": 0}, ValueError, "positive"),
        ({"tol": np.nan}, ValueError, "positive"),
        ({"maxiter": -1}, ValueError, "negative"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        cg(**{"apply": by_matrix(np.eye(2)), "b": np.ones(2), **options})
