"""Substitution for a few right sides: in the interpreter, compiled, and as `cuda` uses it."""

import itertools

import numpy as np
import pytest

import triga as tg
from tests.linalg.support import DTYPES, assert_solves, general
from triga import linalg
from triga.linalg import few_sides, tasks
from triga.linalg.few_sides import BLOCK, STRIP

LARGE = 1100  # enough for `cuda` to use the kernel


@tasks.everywhere()
def divide(x: tg.InOut, t: tg.In, lower, unit, conjugate):
    few_sides.substitute(x, t, lower=lower, unit=unit, conjugate=conjugate)


def triangle(n, dtype, lower, unit):
    """A triangle, and a copy with NaN and infinities wherever it must not be read."""
    inside = np.tri(n, k=-1, dtype=bool) if lower else ~np.tri(n, dtype=bool)
    t = np.where(inside, general(n, dtype=dtype) / n**0.5, 0)
    np.fill_diagonal(t, 1 if unit else 4 + general(n, 1, dtype)[:, 0] / 2)
    garbage = np.resize(np.array([np.nan, np.inf, -1e30], dtype), t.shape)
    return t, np.where(inside | (np.eye(n, dtype=bool) & (not unit)), t, garbage)


def extreme_system(n, dtype):
    """Rows scaled from subnormal to nearly the largest number, whose solution is known exactly."""
    limits = np.finfo(dtype)
    powers = [limits.minexp - limits.nmant, limits.minexp - 4, limits.minexp, 0, limits.maxexp - 4]
    scales = np.ldexp(limits.dtype.type(1), np.resize(powers, n))[:, None]
    t = (7 * np.eye(n) + np.eye(n, k=-1)) * (1j if np.dtype(dtype).kind == "c" else 1)
    x = np.resize([1.0, 0, -1], (n, 2)).astype(dtype)
    return t.astype(dtype) * scales, x, (t @ x).astype(dtype) * scales


@pytest.mark.parametrize(
    ("n", "dtype", "lower", "unit", "order"),
    [
        (STRIP + 2, np.complex64, False, False, "F"),
        pytest.param(2 * BLOCK + 5, np.float64, True, True, "C", marks=pytest.mark.slow),
    ],
)
def test_no_index_is_out_of_range_and_no_items_race(n, dtype, lower, unit, order):
    (t, given), b = triangle(n, dtype, lower, unit), general(n, 1, dtype)
    x = b.copy()
    with tg.on("debug"):
        few_sides.substitute(x, given.copy(order), lower=lower, unit=unit, conjugate=True)
    assert_solves(t.conj(), x, b)


@pytest.mark.slow_on_pocl
@pytest.mark.slow(but={"dtype": [np.float32]})
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("lower", "transposed"), [(True, False), (False, True)])
def test_in_a_task(compiled_device, dtype, lower, transposed):
    sizes = 2, STRIP, BLOCK, BLOCK + 1, 3 * BLOCK + STRIP + 7
    for n, unit, conjugate in itertools.product(sizes, [False, True], [False, True]):
        (t, given), b = triangle(n, dtype, lower, unit), general(n, 5, dtype)
        x = tg.array(b)
        stored = tg.array(given.T.copy()).T if transposed else tg.array(given)
        divide(x[:, 1:4], stored, lower, unit, conjugate)
        assert_solves(t.conj() if conjugate else t, x.numpy()[:, 1:4], b[:, 1:4])
        np.testing.assert_array_equal(x.numpy()[:, ::4], b[:, ::4])


@pytest.mark.slow_on_pocl
@pytest.mark.slow(but={"dtype": [np.float32]})
@pytest.mark.parametrize("dtype", DTYPES)
def test_pivots_of_any_size(compiled_device, dtype):
    t, expected, b = extreme_system(BLOCK + 9, dtype)
    x = tg.array(b)
    divide(x, tg.array(t), True, False, False)
    np.testing.assert_allclose(x.numpy(), expected, rtol=0, atol=2 * np.finfo(dtype).eps)


@pytest.mark.slow(but={"dtype": [np.float64]})
@pytest.mark.parametrize("dtype", DTYPES)
def test_it_compiles_for_cuda(nvrtc, dtype):
    t, b = general(5, dtype=dtype), general(5, 3, dtype)
    assert nvrtc(few_sides.substitute_forwards.source("cuda", b, t, False, False, True))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("order", "CF")
def test_solve_triangular_on_cuda(dtype, lower, order):
    for unit, sides in (False, 2), (True, 8), (False, 48):
        (t, given), b = triangle(LARGE, dtype, lower, unit), general(LARGE, sides, dtype)
        with tg.on("cuda"):
            x = linalg.solve_triangular(given.copy(order), b, lower=lower, unit_diagonal=unit)
        assert_solves(t, x, b)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES)
def test_pivots_of_any_size_on_cuda(dtype):
    t, expected, b = extreme_system(LARGE, dtype)
    with tg.on("cuda"):
        x = linalg.solve_triangular(t, b, lower=True)
    np.testing.assert_allclose(x, expected, rtol=0, atol=2 * np.finfo(dtype).eps)


@pytest.mark.gpu
@pytest.mark.parametrize("spec", ["cuda", "cuda:0+cuda:0"])
@pytest.mark.parametrize("assume_a", ["gen", "pos"])
def test_solve_by_several_large_tiles_on_cuda(spec, assume_a):
    n = 2 * LARGE + 30
    a, b = general(n, dtype=np.complex128), general(n, 1, np.complex128)
    a = a + a.conj().T + 8 * n**0.5 * np.eye(n)
    with tg.on(spec):
        assert_solves(a, linalg.solve(tg.array(a), tg.array(b), assume_a, tile=LARGE), b)
