"""Points where a library function takes a short cut, which must not hide its derivative."""

import math

import numpy as np
import pytest
import scipy.special

import triga as tg


def test_interp_has_a_slope_on_its_knots(compiled_device):
    def total(x, xp, fp):
        return np.interp(x, xp, fp).sum()

    knots = np.arange(3.0)
    by_x, by_xp, by_fp = tg.grad(total, (0, 1, 2))(knots, knots, np.array([0.0, 2, 5]))
    np.testing.assert_allclose([by_x, by_xp, by_fp], [[2, 3, 3], [-2, -3, -3], [1, 1, 1]])


@pytest.mark.parametrize(
    ("function", "curvature"),
    [
        (lambda x: np.sinc(x), -(math.pi**2) / 3),
        (lambda x: scipy.special.ellipk(x), 9 * math.pi / 64),
    ],
)
def test_curvature_at_zero(compiled_device, function, curvature):
    assert tg.jvp(tg.grad(function), (0.0,), (1.0,))[1] == pytest.approx(curvature)


def test_the_incomplete_gamma_function_has_a_slope_at_zero(compiled_device):
    assert tg.grad(lambda x: scipy.special.gammainc(1.0, x))(0.0) == pytest.approx(1)


@pytest.mark.parametrize(
    "square", [lambda x: np.sum(np.abs(x * 1j) ** 2), lambda x: np.linalg.norm(x) ** 2]
)
def test_a_squared_length_never_seems_flat_at_zero(compiled_device, square):
    direction = np.array([1.0, -1])
    gradient, curvature = tg.jvp(tg.grad(square), (np.zeros(2),), (direction,))
    assert (gradient == 0).all()
    assert np.isnan(curvature).all()
    elsewhere = tg.jvp(tg.grad(square), (np.array([1.0, 2]),), (direction,))[1]
    np.testing.assert_allclose(elsewhere, 2 * direction)


def test_beta_has_a_slope_where_it_crosses_zero(compiled_device):
    slope = tg.grad(lambda a, b: scipy.special.beta(a, b))
    for b in (-0.5, -1.5):
        rise = scipy.special.beta(0.5 + 1e-6, b) - scipy.special.beta(0.5 - 1e-6, b)
        assert slope(0.5, b) == pytest.approx(rise / 2e-6)


def test_entropies_are_infinitely_steep_at_zero():
    assert tg.grad(lambda x: scipy.special.entr(x))(0.0) == math.inf
    assert tg.grad(lambda x, y: scipy.special.rel_entr(x, y), (0, 1))(0.0, 0.5) == (-math.inf, 0)
    by_model = tg.grad(lambda q, p: scipy.special.rel_entr(p, q).sum())
    np.testing.assert_allclose(by_model(np.array([0.5, 0.5]), np.array([0.0, 1])), [0, -2])


@pytest.mark.slow
def test_the_last_quantile_has_its_slope_from_below():
    value, slope = tg.value_and_grad(lambda q, a: np.quantile(a, q))(1.0, np.array([7.0, 1, 3]))
    assert (value, slope) == (7, 8)
