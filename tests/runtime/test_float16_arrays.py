"""float16 beyond single kernels: arrays, other libraries', splits, gradients and algorithms."""

import numpy as np
import pytest

import triga as tg
from tests.conformance.oracle import whole_numbers
from tests.conformance.test_float16 import EVERY, assert_same_bits
from triga import algorithms

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def halves(shape, seed=0):
    return np.random.default_rng(seed).uniform(0.5, 2, shape).astype(np.float16)


@tg.kernel
def triple(a):
    a *= 3


@pytest.mark.slow(but={"compiled_device": ["cpu"]})
def test_operators_of_arrays(compiled_device):
    def use(a, b):
        a[1::2] = 0.1
        a += b
        return a, a * 0.3 - b[0], a > 2, a.astype(np.float64), a.max(), a[0].mean(), a[[2, 0]]

    hosts = halves((5, 70)), halves((5, 70), 1)
    for actual, expected in zip(use(*map(tg.array, hosts)), use(*hosts), strict=True):
        assert_same_bits(np.asarray(actual), np.asarray(expected))
    assert_same_bits(tg.full(3, 0.1, np.float16).numpy(), np.full(3, 0.1, np.float16))


def test_dlpack_both_ways():
    a = tg.from_dlpack(host := halves(9))
    triple(a)
    assert_same_bits(np.from_dlpack(a), halves(9) * 3)
    assert np.shares_memory(np.from_dlpack(a), host)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["cupy", "torch"])
def test_arrays_of_gpu_libraries(name):
    library = pytest.importorskip(name)
    theirs = library.asarray(halves(1000), **({"device": "cuda"} if name == "torch" else {}))
    with tg.on("cuda"):
        triple(theirs)
        back = library.from_dlpack(tg.from_dlpack(theirs) * 0.5)
    assert back.dtype == library.float16
    assert back.tolist() == (halves(1000) * 3 * 0.5).tolist()


def test_a_split_launch_hands_on_its_sums_unrounded():
    @tg.kernel
    def smooth(out, u):
        total = 0.0
        for i in tg.parallel(range(1, len(u) - 1)):
            out[i] = (u[i - 1] + u[i + 1]) / 2
            total += u[i]
        return total

    u = np.repeat(np.float16([100, -100]), 50_000)
    u[7], out = 103, tg.zeros(len(u), np.float16)
    with tg.on("cpu+sim", shares=[1, 1]):
        assert smooth(out, tg.array(u)) == 3
    assert_same_bits(out.numpy()[1:-1], (u[:-2] + u[2:]) / 2)


@pytest.mark.slow(but={"compiled_device": ["cpu"]})
def test_gradients(compiled_device):
    def loss(x, scale):
        return np.mean(np.tanh(scale * x) / x) + np.sum(x[:9] ** 2)

    x, scale = halves(5000), np.float16(0.7)
    exact = tg.grad(loss, (0, 1))(x.astype(float), float(scale))
    for actual, expected in zip(tg.grad(loss, (0, 1))(x, scale), exact, strict=True):
        assert actual.dtype == np.float16
        np.testing.assert_allclose(actual, expected, rtol=4e-3, atol=3e-7)


def gathered(x, index):
    return (x[index] * np.float16(0.5)).sum()


def read_in_each_turn(x, index):
    total, scale = 0.0, x[0]
    for turn in range(len(index)):
        total = 0.5 * float(x[index[turn]]) + 0 * float(scale * scale) + total * (turn > 0)
    return total


@pytest.mark.slow(but={"compiled_device": ["cpu"]})
@pytest.mark.parametrize("function", [gathered, read_in_each_turn])
def test_a_gradient_of_many_terms_does_not_stall(compiled_device, function):
    slopes = tg.grad(function)(np.ones(3, np.float16), np.arange(30_000) % 3)
    assert slopes.dtype == np.float16
    assert slopes.tolist() == [5000] * 3


def test_a_slope_is_finite_where_its_steps_would_not_be():
    slope = tg.grad(lambda x, y: x / y, 1)(np.float16(2**-24), np.float16(2**-17))
    assert slope == -1024


@pytest.mark.slow(but={"compiled_device": ["cpu"]})
@pytest.mark.parametrize("method", ["radix", pytest.param("bitonic", marks=pytest.mark.slow)])
def test_sorting_every_value(compiled_device, method):
    keys = np.random.default_rng(0).permutation(np.tile(EVERY, 5))
    order = np.argsort(keys.astype(np.float32), stable=True)
    np.testing.assert_array_equal(algorithms.argsort(keys, method=method), order)
    np.testing.assert_array_equal(algorithms.sort(keys, method=method), keys[order], strict=True)


@pytest.mark.slow(but={"compiled_device": ["cpu"]})
def test_algorithms_add_in_float32(compiled_device):
    a = whole_numbers(30_007, np.float16, 0, 3)
    running = np.cumsum(a, dtype=np.float32).astype(np.float16)
    assert_same_bits(algorithms.scan(a), running)
    assert_same_bits(algorithms.reduce(a), running[-1])
    uneven = np.float16([2048, *[1] * 6])
    assert algorithms.reduce(uneven) == algorithms.reduce(uneven, np.add) == 2054
    assert algorithms.reduce(a, lambda x, y: x + y) == running[-1]
    assert algorithms.reduce(a, "max") == 2
    rows = a[:30_000].reshape(6, -1)
    assert_same_bits(algorithms.matmul(rows, rows.T), rows @ rows.T)


@pytest.mark.slow(but={"compiled_device": ["cpu"]})
def test_histograms(compiled_device):
    a = halves(30_007)
    edges = np.histogram_bin_edges(a, 17)
    np.testing.assert_array_equal(algorithms.histogram(a, 17), np.histogram(a, edges)[0])
