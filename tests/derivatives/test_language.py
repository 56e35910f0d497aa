"""Each part of the language: forward mode against differences, and reverse mode against forward."""

import math

import numpy as np
import pytest
import scipy.special

import triga as tg
from tests.fuzz.derivatives import assert_derivatives
from triga import linalg

RNG = np.random.default_rng(0)
CASES = {}


def reals(*shape):
    return RNG.uniform(0.5, 1.5, shape)


def complexes(*shape):
    return reals(*shape) + 1j * reals(*shape)


def definite(a):
    return a @ a.conj().T / len(a) ** 2 + np.eye(len(a))


def case(*args, name="", **options):
    def register(function):
        CASES[function.__name__ + name] = function, args, options
        return function

    return register


@case(reals(70), reals(70), 0.1, 7)
@case(reals(70), reals(70), 0.1, 400, name=" in little memory", memory=20_000)
def swapped_arrays(u, v, rate, steps):
    for _ in range(steps):
        for i in tg.parallel(range(1, len(u) - 1)):
            v[i] = u[i] + rate * u[i] * (u[i - 1] - 2 * u[i] + u[i + 1])
        u, v = v, u
    return u


@case(reals(70))
def iterations_that_the_data_end(a):
    for i in tg.parallel(len(a)):
        x = 5.0
        while abs(x * x - a[i]) > 1e-14:
            x = (x + a[i] / x) / 2
        a[i] = x
    return a


@case(reals(300))
def a_time_loop_that_the_data_end(u):
    while u.max() > 0.2:
        u = 0.9 * u + 0.01 * np.sin(np.roll(u, 1))
    return u


@case(0.3, 5000)
def a_tape_that_outgrows_its_guess(x, turns):
    t = 0.0
    while t < turns:
        x, t = x + 1e-4 * math.sin(x), t + 1
    return x


@case(reals(20, 3), 5, 12, memory=9000)
def bodies_in_two_time_loops(x, shots, steps):
    total = 0.0
    for shot in range(shots):
        y, force = x * (1 + shot), np.empty_like(x)
        for _ in range(steps):
            for i in tg.parallel(len(y)):
                pull = np.zeros(3)
                for j in range(len(y)):
                    d = y[j] - y[i]
                    pull += d / (d @ d + 1) ** 1.5
                force[i] = pull
            y += 0.001 * force
        total += np.mean(y**2) / 9
    return total


@case(reals(70, 80) / 70, reals(80, 90))
def products_and_extremes(a, b):
    return np.tanh(a @ b).max(axis=0), np.prod(b[0]), np.convolve(a[0], b[0, :5])


@case(complexes(70), 0.5 + 0j)
def complex_numbers(z, w):
    z.real *= z.imag
    return np.exp(z) * np.conj(z) / (w + z) + abs(z), np.exp(w) + np.sqrt(w) + w**w


@case(reals(9, 9) + 9 * np.eye(9))
def elimination_by_hand(a):
    for k in range(len(a)):
        for i in range(k + 1, len(a)):
            a[i, k] /= a[k, k]
            for j in range(k + 1, len(a)):
                a[i, j] -= a[i, k] * a[k, j]
    return a


@case(reals(80))
def red_and_black(u):
    for colour in range(4):
        for i in tg.parallel(range(1 + colour % 2, len(u) - 1, 2)):
            u[i] = np.sqrt(u[i - 1] * u[i + 1])
    return u


@case(reals(80))
def a_list_that_grows(x):
    kept = [x[0]]
    for value in x:
        if value > 1:
            kept.append(np.sin(value * kept[-1]))
    return np.array(kept)


@case(reals(100))
def sorting_and_masks(x):
    return np.sort(x) * np.median(x), np.cumsum(x[x > 1] ** 2), np.interp(x, np.arange(3.0), x[:3])


@case(reals(70) - 1)
def functions_of_one_float(x):
    of_numpy = np.exp2(x), np.expm1(x), np.log2(x + 1), np.log10(x + 1), np.log1p(x), np.cbrt(x)
    circular = np.tan(x), np.arcsin(x), np.arccos(x), np.arctan(x), np.arctan2(x, x[::-1])
    hyperbolic = np.sinh(x), np.cosh(x), np.arcsinh(x), np.arccosh(x + 2), np.arctanh(x)
    of_two = (
        np.hypot(x, 1 - x),
        (x + 1) ** x,
        x % (0.3 + x[0] / 9),
        np.fmod(9 * x, x[1]),
        np.fmax(x, -x),
    )
    gammas = scipy.special.gamma(9 * x), scipy.special.gammaln(9 * x)
    return (
        of_numpy,
        circular,
        hyperbolic,
        of_two,
        gammas,
        scipy.special.erf(x),
        scipy.special.erfc(x),
    )


@case(np.zeros(70), np.ones(70))
def functions_at_their_special_points(zero, one):
    special = scipy.special
    return (
        (
            np.logaddexp(one, one[::-1]),
            np.sinc(zero),
            special.log_expit(zero),
            special.exprel(zero),
        ),
        (special.xlogy(zero, 2 * one), special.xlog1py(zero, one), special.erfinv(zero)),
        (special.j1(zero), special.i1e(zero), special.logsumexp(np.arange(70) + zero, b=one)),
    )


@case(reals(12, 10))
@case(reals(4, 7), name=" of an odd length")
def fourier_transforms(x):
    return np.fft.irfft(np.fft.rfft(x) ** 2, x.shape[1]) + np.fft.ifft(x, axis=0, norm="ortho")


def softened(row):
    return np.tanh(row)


@tg.vjp_rule(softened)
def softened_cotangents(args, result, cotangent):
    return (cotangent / np.cosh(args[0]) ** 2,)


@tg.jvp_rule(softened)
def softened_tangent(args, tangents):
    return softened(*args), tangents[0] / np.cosh(args[0]) ** 2


@case(reals(70, 3), 60, memory=50_000)
def rules_between_checkpoints(x, steps):
    for _ in range(steps):
        x += 0.01 * softened(x)
        for i in tg.parallel(len(x)):
            x[i] += 0.01 * softened(x[i])
    return x


@case(definite(complexes(12, 12)), reals(12))
@case(reals(70, 3, 3) + 3 * np.eye(3), reals(70, 3, 1), name=" of a stack")
def solves(a, b):
    return np.linalg.solve(a, b)


@case(definite(reals(12, 12)), reals(12), plain=lambda a, b: linalg.solve(a, b, "pos"))
def the_tiled_solve(a, b):
    return linalg.solve(a, b, "pos")


@case(definite(complexes(9, 9)))
@case(definite(reals(3, 3)), name=" of a small matrix")
def cholesky(a):
    return np.linalg.cholesky(a.real)


@case(definite(complexes(9, 9)))
def inverses(a):
    return np.linalg.inv(a)


@case(definite(complexes(9, 9)))
def logarithms_of_determinants(a):
    return tuple(np.linalg.slogdet(a))


@case(definite(reals(9, 9)))
@case(np.array([[0.0, 1, 2], [0, 3, 4], [0, 5, 7]]), name=" of a singular matrix")
def determinants(a):
    return np.linalg.det(a)


@case(np.diag(np.arange(9.0)))
def eigenvalues_of_a_diagonal_matrix(a):
    values, vectors = np.linalg.eigh(a)
    return vectors * np.sin(values) @ vectors.T


@case(complexes(12, 9))
def singular_values(a):
    u, s, vh = np.linalg.svd(a)
    return u[:, :9] * np.sin(s) @ vh


@case(np.diag([1.0, 2, 3]))
@case(complexes(2, 3, 5), name=" of wide matrices")
@case(complexes(5, 3), name=" of a tall matrix")
def qr_without_its_signs(a):
    q, r = np.linalg.qr(a)
    diagonal = np.diagonal(r, 0, -2, -1)
    return q * diagonal[..., None, :], r * diagonal[..., None]


@case(np.eye(3), 1e-15)
@case(complexes(3, 5), 0.12, name=" that drops values")
def pseudoinverse(a, rcond):
    return np.linalg.pinv(a, rcond + 1e-3)


@case(np.eye(4, 3), reals(4))
def least_squares(a, b):
    return np.linalg.lstsq(a, b)[:2]


@case(np.array([1.0, 2, 3, 1]), np.array([1.5, 4, 3.5, 0.6]))
def incomplete_gamma_of_whole_orders(a, x):
    return scipy.special.gammainc(a, x)


def ring(k):
    one = np.eye(len(k))
    return np.diag(2 + k) - np.roll(one, 1, 0) - np.roll(one, -1, 0)


@case(reals(80), complexes(80), plain=lambda k, b: np.linalg.solve(ring(k), b))
def conjugate_gradients(k, b):
    def apply(out, x):
        for i in tg.parallel(n := len(x)):
            out[i] = (2 + k[i]) * x[i] - x[(i + 1) % n] - x[(i - 1) % n]

    return linalg.cg(apply, b, tol=1e-13, precondition=lambda out, r: np.divide(r, 2 + k, out=out))


@case(reals(20, 20) + 20 * np.eye(20), reals(20), plain=np.linalg.solve)
def biconjugate_gradients(a, b):
    return linalg.bicgstab(lambda out, x: np.copyto(out, a @ x), b, tol=1e-13, x0=b)


QUICK = ["swapped_arrays in little memory", "complex_numbers"]


@pytest.mark.slow(but={"name": QUICK})
@pytest.mark.parametrize("name", CASES)
def test_both_modes_are_right(compiled_device, name):
    function, args, options = CASES[name]
    assert assert_derivatives(function, *args, **options) > 0.95
