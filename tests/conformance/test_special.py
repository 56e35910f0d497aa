"""`scipy.special` in kernels, against SciPy."""

import numpy as np
import pytest
from scipy import special

import triga as tg
from tests.conformance.oracle import combinations
from tests.conformance.test_searching import compare, smooth

pytestmark = pytest.mark.slow_on_pocl

EDGES = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-300, 1e-5, 0.5, 1, 2, -1, -2, 25, 200])
RNG = np.random.default_rng(0)
POINTS = np.concatenate([EDGES, RNG.uniform(-1, 2, 300), RNG.uniform(-35, 35, 300)])

# SciPy rounds x squared in the tails of the error function, and loses digits near roots and poles.
FAMILIES = {
    "error": ("erf erfc erfcx ndtr log_ndtr", 3e-13, 1e-300),
    "inverse error": ("erfinv erfcinv ndtri", 4e-15, 0),
    "logistic": ("expit log_expit logit exprel entr", 4e-15, 0),
    "gamma": ("gamma", 1e-14, 0),
    "log gamma": ("gammaln", 4e-15, 4e-15),
    "digamma": ("digamma", 1e-13, 4e-15),
    "integrals": ("exp1 ellipk ellipe exp10 factorial", 2e-14, 0),
    "bessel": ("j0 j1", 0, 2e-15),
    "modified bessel": ("i0 i1 i0e i1e", 6e-15, 0),
}


@tg.kernel
def apply(functions, operands):
    return tuple([function(*operands) for function in functions])


def check(names, operands, rtol, atol):
    functions = tuple(getattr(special, name) for name in names.split())
    for function, actual in zip(functions, apply(functions, operands), strict=True):
        expected = function(*operands)
        assert np.result_type(actual) == expected.dtype
        np.testing.assert_allclose(actual, expected, rtol, atol, err_msg=function.__name__)


@pytest.mark.slow(but={"compiled_device": ["cpu"]})
@pytest.mark.parametrize("family", FAMILIES)
def test_functions_of_one_argument(compiled_device, family):
    names, rtol, atol = FAMILIES[family]
    check(names, (POINTS,), rtol, atol)


@pytest.mark.slow(but={"compiled_device": ["cpu"]})
def test_functions_of_two_arguments(compiled_device):
    check("xlogy xlog1py", (EDGES[:, None], EDGES), 4e-15, 0)
    values = np.array([np.nan, 1e-5, 0.5, 1, 2, 3.25, 30, 200, -0.75, -4.5])
    a, b = combinations(values, values)
    check("beta betaln", (np.r_[a, -3, -3, 0], np.r_[b, 2, 0.5, 2]), 1e-12, 1e-300)


@pytest.mark.slow(but={"compiled_device": ["cpu"]})
def test_incomplete_gamma_functions_and_polynomials(compiled_device):
    values = np.array([np.nan, np.inf, -1, 0, 0.01, 0.4, 0.5, 0.6, 1, 2.5, 3, 30, 200, 210])
    check("gammainc gammaincc", (values[:, None], values), 1e-12, 1e-300)
    operands = np.arange(9)[:, None], np.linspace(-2, 2, 11)
    check("eval_legendre eval_laguerre eval_hermite eval_chebyt", operands, 1e-13, 1e-14)


def test_only_float32_stays_narrow():
    check("erf expit", (smooth((3, 4), np.float32),), 1e-6, 0)
    check("xlogy", (2, np.arange(1, 5, dtype=np.int32)), 4e-15, 0)
    check("gamma", (4.5,), 4e-15, 0)


def exponential_sums(a, b):
    sums = special.logsumexp(a), special.logsumexp(a, -1, b, keepdims=True)
    return *sums, special.softmax(a, axis=0), special.log_softmax(a)


@pytest.mark.slow(but={"compiled_device": ["cpu"]})
def test_sums_of_exponentials(compiled_device):
    kernel, weights = tg.kernel(exponential_sums), np.array([1, 0, 2.5])
    extremes = np.array([[0, -40, -np.inf], [-np.inf] * 3, [1000, 2000, 1000]])
    for a in (smooth((70, 3)), extremes):
        compare(kernel, exponential_sums, (a, weights), 1e-14)
