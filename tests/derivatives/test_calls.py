"""What `tg.grad` and its kin take, give and refuse."""

import tracemalloc
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose

import triga as tg
from triga import linalg

X = np.linspace(0.5, 1.5, 80)


@dataclass(frozen=True)
class Spring:
    stiffness: float
    rest: np.ndarray
    count: int


@tg.kernel
def energy(x, spring, power: tg.Const = 2, *, scale=1.0):
    x -= spring.rest
    return scale * spring.stiffness * np.sum(x[: spring.count] ** power)


def cubes(x):
    return np.sum(x**3)


def test_a_gradient_has_its_functions_parameters_and_leaves_the_arguments(device):
    x, spring = X.astype(np.float32), Spring(3.0, np.float32(X / 2), 80)
    value, (by_x, by_spring) = tg.value_and_grad(energy, (0, 1))(x, spring=spring, scale=2.0)
    assert_allclose(value, 1.5 * np.sum(X**2), rtol=1e-5)
    assert_allclose([by_x, -by_spring.rest], [6 * X] * 2, rtol=1e-5)
    assert by_spring.stiffness == pytest.approx(value / 3)
    assert (by_x.dtype, type(by_spring.stiffness), by_spring.count) == (np.float32, float, None)
    assert (x == X.astype(np.float32)).all()


def test_arrays_stay_on_their_device_and_other_results_come_along(compiled_device):
    gradient, rest = tg.grad(lambda x: (cubes(x), {"twice": 2 * x}), has_aux=True)(tg.array(X))
    assert isinstance(gradient, tg.Array)
    assert_allclose([gradient.numpy(), rest["twice"].numpy()], [3 * X**2, 2 * X])


def test_a_pull_back_is_of_the_floats_as_they_were():
    def scaled(times, x, factor):
        return times * factor * x * x

    x = X.copy()
    result, pull_back = tg.vjp(scaled, 3, x, 2.0)
    x[:] = 0
    by_x, by_factor = pull_back(np.ones(80))
    assert_allclose([result, by_x], [6 * X**2, 12 * X])
    assert by_factor == pytest.approx(3 * X @ X)
    with pytest.raises(ValueError, match=r"shape \(80,\) cannot have shape \(79,\)"):
        pull_back(np.ones(79))


def test_complex_numbers_follow_jax():
    assert tg.grad(lambda z: z.real**2 + 3 * z.imag)(1 + 1j) == 2 - 3j


def test_derivatives_nest():
    assert_allclose(tg.jvp(tg.grad(cubes), (X,), (X,))[1], 6 * X**2)
    assert tg.grad(tg.grad(tg.grad(np.sin)))(1.0) == pytest.approx(-np.cos(1))
    # The inner derivative must not see the outer one's `x`, and a zero must not hide a slope.
    assert tg.grad(lambda x: x * tg.grad(lambda y: x + y)(x))(3.0) == 1
    assert tg.grad(tg.grad(lambda x: np.sin(x) ** 2))(0.0) == 2


def swing(x, steps):
    for _ in range(steps):
        x[1:] += 0.01 * np.sin(x[:-1] * x[1:])
    return np.sum(x**2)


@pytest.mark.slow
@pytest.mark.parametrize("memory", [None, 30_000])
def test_hessian_vector_products_of_a_time_loop(compiled_device, memory):
    gradient, v = tg.grad(swing, memory=memory), np.cos(9 * X)
    expected = (gradient(X + 1e-6 * v, 100) - gradient(X - 1e-6 * v, 100)) / 2e-6
    assert_allclose(tg.jvp(gradient, (X, 100), (v,))[1], expected, rtol=1e-6, atol=1e-7)
    twice = tg.grad(lambda x: tg.grad(swing)(x, 100) @ v, memory=memory and 15 * memory)
    assert_allclose(twice(X), expected, rtol=1e-6, atol=1e-7)


@pytest.mark.slow
def test_second_derivatives_go_through_a_solve():
    def compliance(k):
        return np.sum(linalg.cg(lambda out, x: np.multiply(k, x, out=out), X, tol=1e-14))

    assert_allclose(tg.jvp(tg.grad(compliance), (X,), (X,))[1], 2 / X)


def test_a_kernel_differentiates_in_its_iterations(compiled_device):
    def potential(x):
        return 1 / np.sqrt(x @ x)

    @tg.kernel
    def forces(out, x):
        for i in tg.parallel(len(x)):
            out[i] = -tg.grad(potential)(x[i])

    x = np.random.default_rng(0).random((90, 3))
    forces(out := np.empty_like(x), x)
    assert_allclose(out, x / np.linalg.norm(x, axis=1, keepdims=True) ** 3)


def test_what_a_mask_leaves_out_gives_no_nan():
    def masked(x, data):
        return np.sum(np.where(x > 1, np.sqrt(x - 1), 0)) + np.nansum((x - data) ** 2)

    data = np.where(X > 1, X, np.nan)
    assert_allclose(tg.grad(masked)(X, data), np.where(X > 1, 0.5 / np.sqrt(abs(X - 1)), 0))


def test_equal_extremes_share():
    assert tg.grad(np.max)(np.repeat([1.0, 2.0], 40)).tolist() == [0] * 40 + [1 / 40] * 40


def test_nan_still_wins_an_extreme():
    def largest(x):
        best = 0.0
        for i in tg.parallel(len(x)):
            best = max(best, x[i])
        return best

    assert np.isnan(tg.value_and_grad(largest)(np.where(X > 1.4, np.nan, X))[0])


def test_a_branch_goes_the_same_way_in_both_sweeps():
    def beyond(x, dx):
        total = 0.0
        for i in tg.parallel(len(x)):
            place = i * dx  # With a second use it is not fused, and 30 * 0.1 - 3 is zero.
            if place - 3 > 0:
                total += np.exp(x[i]) + place
        return total

    assert_allclose(tg.value_and_grad(beyond)(X, 0.1)[1], np.exp(X) * (np.arange(80) * 0.1 > 3))


def test_the_reverse_of_a_stencil_has_no_atomics_and_a_linear_one_no_tape():
    def blur(u, steps):
        n, v = len(u), np.empty_like(u)
        for _ in range(steps):
            for i in range(n):
                for j in range(n):
                    v[i, j] = u[(i + 1) % n, j] + u[i, max(j - 1, 0)] - u[i, j]
            u[1:] = v[:-1] + v[1:]
        return u.sum()

    explained = tg.grad(blur).explain(np.ones((200, 200)), 1000)
    assert "atomic" not in explained
    assert "0:1000, " not in explained


@pytest.mark.slow_on_pocl
def test_a_long_loop_keeps_to_its_memory(compiled_device):
    x, limit = np.linspace(0, 1, 20_000), 2**22
    gradient = tg.grad(swing, memory=limit)
    gradient(x, 300)
    tracemalloc.start()
    with tg.on(
        compiled_device, memory=None if compiled_device == "cpu" else limit + x.nbytes + 2**16
    ):
        found = gradient(x, 300)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < limit + 2**16
    assert found @ x == pytest.approx(tg.jvp(swing, (x, 300), (x,))[1])
    with pytest.raises(MemoryError, match="`memory` allows 1,000"):
        tg.grad(swing, memory="1kB")(x, 300)


def rounded(x):
    return np.round(x)


@tg.jvp_rule(rounded)
def straight_through(args, tangents):
    return rounded(args[0]), args[0] * tangents[0]


@tg.kernel
def square_in_groups(out, x):
    out[tg.global_id(0)] = x[tg.global_id(0)] ** 2


def squared(x):
    out = np.empty_like(x)
    square_in_groups[len(x) // 8, 8](out, x)
    return out


@tg.vjp_rule(squared)
def twice(args, result, cotangent):
    return (2 * args[0] * cotangent,)


def test_helpers_take_rules_of_their_own(compiled_device):
    def both(x, steps):
        for _ in range(steps):
            x[:] = squared(x)
        return np.sum(rounded(x))

    assert_allclose(tg.grad(both)(X, 2), 4 * X**7)
    assert tg.jvp(rounded, (1.25,), (2.0,)) == (1, 2.5)
    assert tg.grad(lambda x: x * tg.stop_gradient(x))(3.0) == 3


def square(x):
    return x * x


@tg.vjp_rule(square)
def tenfold(args, result, cotangent):
    return (10 * args[0] * cotangent,)


def test_a_reverse_rule_serves_a_number(compiled_device):
    def total(x):
        s = 0.0
        for i in range(len(x)):
            s += square(x[i])
        return s

    assert_allclose(tg.grad(total)(X), 10 * X)
    value, back = tg.vjp(square, 3.0)
    assert (value, back(1.0)) == (9, (30,))


def test_stop_gradient_copies_everywhere(compiled_device):
    def f(x):
        y = tg.stop_gradient(x)
        x *= 2
        return np.sum(y * x)

    assert f(np.ones(2)) == tg.kernel(f)(np.ones(2)) == tg.value_and_grad(f)(np.ones(2))[0] == 4


@pytest.mark.parametrize("size", [2, 5000])  # compiled in, and passed with the arguments
def test_a_pullback_refuses_changed_globals(size):
    weights = np.ones(size)
    weights[-1] = np.nan
    _, back = tg.vjp(lambda x: x * weights[0], 2.0)
    assert back(1.0) == (1,)
    weights[0] = 5
    with pytest.raises(RuntimeError, match="has changed since the forward call"):
        back(1.0)


def test_a_pullback_in_a_kernel_keeps_what_it_read(compiled_device):
    @tg.kernel
    def pulled(x, weights, scale):
        def weighted(v):
            return v * weights

        _, back = tg.vjp(lambda v: scale * weighted(v), x)
        weights[:] = 5
        scale = 7.0
        return back(x)[0]

    assert_allclose(pulled(X, X.copy(), 2.0), 2 * X * X)


@pytest.mark.slow
def test_cg_with_dirichlet_rows_is_right_or_says_why():
    def response(b, weights, most):
        def apply(out, u):
            out[:] = u
            out[1:-1] = 3 * u[1:-1] - u[:-2] - u[2:]

        return weights @ linalg.cg(apply, b, tol=1e-12, maxiter=most)

    matrix, b = 3 * np.eye(8) - np.eye(8, k=1) - np.eye(8, k=-1), np.pad(X[:6], 1)
    matrix[[0, -1]] = np.eye(8)[[0, -1]]
    assert_allclose(tg.grad(response)(b, b, 100), np.linalg.solve(matrix.T, b))
    with pytest.raises(linalg.ConvergenceError, match="the derivative of cg"):
        tg.grad(response)(0 * b, b, 1)


def test_stores_that_collide_have_no_derivative(compiled_device):
    def scattered(x, places):
        out = np.zeros_like(x)
        for i in tg.parallel(len(x)):
            out[places[i]] = x[i]
        return out @ out

    assert_allclose(tg.grad(scattered)(X, np.arange(80)[::-1]), 2 * X)
    with pytest.raises(ValueError, match=r"no one derivative.* line"):
        tg.grad(scattered)(X, np.arange(80) // 2)


@tg.task
def a_task(x: tg.InOut):
    x += 1


def launches_groups(x):
    square_in_groups[10, 8](x, x)
    return x.sum()


def calls_a_task(x):
    a_task(x)
    return x.sum()


RAW = tg.raw_kernel("__kernel void nothing(__global double *x) {}", "nothing", "opencl", ["rw"])


def calls_raw_code(x):
    RAW[1, 1](x)
    return x.sum()


def writes_outside(x):
    def inner(y):
        x[0] = y
        return y

    return tg.grad(inner)(1.0)


def clipped(x):
    return x


@tg.jvp_rule(clipped)
def not_linear(args, tangents):
    return args[0], tangents[0] if tangents[0] < 1 else 2.0


def returns_nothing(x):
    x += 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tg.grad(launches_groups)(X), r"group kernel has no.*\n.*\n.*square_in_groups\["),
        (lambda: tg.grad(square_in_groups[10, 8]), "A group kernel has no derivative.\n.*line"),
        (lambda: tg.grad(calls_raw_code)(X), r"raw kernel has no.*\n.*\n +RAW\[1, 1\]"),
        (lambda: tg.grad(calls_a_task)(X), r"A task has no.*\n.*\n +a_task\(x\)"),
        (lambda: tg.grad(lambda x: x[0].view(np.int64) * 1.0)(X), "The bits of a float"),
        (lambda: tg.kernel(writes_outside)(X.copy()), r"would be lost.*\n.*\n +x\[0\] = y"),
        (lambda: tg.grad(returns_nothing)(X), "returns nothing"),
        (lambda: tg.grad(lambda x: 2 * x)(X), "returns one real float"),
        (lambda: tg.grad(cubes)(np.arange(3)), "Argument 0 holds no floats"),
        (lambda: tg.grad(cubes, 1)(X), "no argument 1 among 1"),
        (lambda: tg.grad(clipped)(1.0), "tests its tangents"),
        (lambda: tg.jvp(squared, (X,), (X,)), "a rule for reverse mode only"),
    ],
)
def test_what_has_no_derivative_is_refused(call, message):
    with pytest.raises(tg.CompileError, match=message):
        call()
