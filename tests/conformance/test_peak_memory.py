"""On a CPU, a kernel sets aside no more memory than NumPy takes."""

import tracemalloc

import numpy as np
import pytest

import triga as tg
from tests.conformance.oracle import assert_same, whole_numbers

X = whole_numbers(100_003)
PLACES = np.random.default_rng(0).integers(0, len(X), len(X))
BOOKKEEPING = 20_000  # bytes


def scattered(x, k):
    x[k] = k


def peak_and_result(function):
    args = X.copy(), PLACES
    tracemalloc.start()
    try:
        result = function(*args)
        return tracemalloc.get_traced_memory()[1], (result, *args)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "function",
    [
        scattered,
        lambda x, k: x[x > -9],
        lambda x, k: np.bincount(k % 1000),
        lambda x, k: np.sort(x),
        lambda x, k: abs(np.fft.fft(x)[:1000]).argmax(),
    ],
)
def test_the_peak_is_at_most_numpys(function):
    kernel = tg.kernel(function)
    with tg.on("cpu"):
        kernel(X.copy(), PLACES)
        ours, actual = peak_and_result(kernel)
    theirs, expected = peak_and_result(function)
    assert_same(actual, expected)
    assert ours <= theirs + BOOKKEEPING
