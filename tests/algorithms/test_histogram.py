"""`histogram`, beside `np.bincount` and `np.histogram`."""

import numpy as np
import pytest

import triga as tg
from tests.algorithms.support import ALL_REALS, LENGTHS, assert_identical, dtypes, extremes
from triga.algorithms import histogram


@dtypes("u1", others=ALL_REALS[:-2])
def test_integers(device, dtype):
    for length in [*LENGTHS, 200_003]:
        random = np.random.default_rng(length)
        for a in (random.integers(0, 256 if dtype == "u1" else 128, length), np.ones(length)):
            a = a.astype(dtype)
            assert_identical(histogram(a, 256), np.bincount(a.astype(int), minlength=256))


@pytest.mark.parametrize("bins", [1, 5000, 200_000])
def test_any_number_of_counters(device, bins):
    a = np.random.default_rng(0).integers(0, bins, 70_001, np.int32)
    assert_identical(histogram(a, bins), np.bincount(a, minlength=bins))


@pytest.mark.parametrize("bins", [5000, 200_000])
def test_a_value_with_no_counter_is_an_error(device, bins):
    for place, stray in ((0, -1), (30_000, bins), (70_000, 2**31 - 1)):
        a = np.zeros(70_001, np.int32)
        a[place] = stray
        with pytest.raises(ValueError, match=f"{stray} is outside .* 0 to {bins - 1}"):
            histogram(a, bins)
        with pytest.raises(ValueError, match=f"{stray} is outside"):
            histogram(tg.array(a), bins).numpy()


@dtypes("f4", others=["f8", "i2", "u8"])
def test_values_on_and_beside_the_edges(device, dtype):
    for bins, limits in ((7, (0.1, 29.3)), (100, (0, 100)), (3, (2, 2))):
        edges = np.linspace(*limits, bins + 1).astype(dtype)
        a = np.concatenate([edges, extremes(dtype)])
        if dtype[0] == "f":
            a = np.concatenate([a, np.nextafter(edges, -np.inf), np.nextafter(edges, np.inf)])
        assert_identical(histogram(a, bins, limits), np.histogram(a, bins, limits)[0])


def test_the_range_of_floats_is_their_own_by_default(device):
    for length in LENGTHS:
        a = np.random.default_rng(length).normal(size=length).astype(np.float32)
        assert_identical(histogram(a, 10), np.histogram(a, 10)[0])
    with pytest.raises(ValueError, match="not finite"):
        histogram(np.array([1, np.nan], np.float32), 10)
