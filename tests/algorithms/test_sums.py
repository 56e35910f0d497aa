"""`reduce` and `scan`, beside NumPy."""

import functools
import math

import numpy as np
import pytest

from tests.algorithms.support import ALL_REALS, LENGTHS, assert_identical, dtypes, small_integers
from triga.algorithms import reduce, scan

ALL = [*ALL_REALS, "c8", "c16"]


@dtypes("i1", "f4", others=ALL)
def test_sum(device, dtype):
    for length in LENGTHS:
        a = small_integers(length, dtype)
        assert_identical(reduce(a), a.sum())


@dtypes("f4")
def test_min_and_max(device, dtype):
    for length in LENGTHS[1:]:
        a = np.linspace(100, 1, length).astype(dtype)
        assert_identical(reduce(a, "min"), a.min())
        assert_identical(reduce(a, "max"), a.max())


@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf, -0.0])
def test_values_that_are_not_ordinary(device, odd):
    for place in (0, 2500, 5002):
        a = np.full(5003, -0.0, np.float32)
        a[place] = odd
        for op in ("sum", "min", "max"):
            assert_identical(reduce(a, op), getattr(a, op)())
        assert_identical(scan(a), a.cumsum())
        assert_identical(scan(a, exclusive=True), np.append(np.float32(0), a.cumsum()[:-1]) + 0)


def test_a_float32_sum_does_not_drift(device):
    a = np.full(3_000_017, 0.1, np.float32)
    assert reduce(a) == np.float32(float(a[0]) * len(a))


def then(f, g):
    """Composes maps x -> ax + b, each held in one word. The order matters."""
    a, b, c, d = f >> 16, f & 0xFFFF, g >> 16, g & 0xFFFF
    return (a * c & 0xFFFF) << 16 | (b * c + d) & 0xFFFF


def test_a_function_that_does_not_commute(device):
    for length in LENGTHS[1:]:
        maps = np.random.default_rng(length).integers(0, 2**32, length, np.uint32) | 1 << 16
        assert_identical(reduce(maps, then), np.uint32(functools.reduce(then, maps.tolist())))


@dtypes("i1", "f4", others=ALL)
def test_scan(device, dtype):
    for length in LENGTHS:
        a = small_integers(length, dtype)
        assert_identical(scan(a), a.cumsum())
        assert_identical(scan(a, exclusive=True), a.cumsum() - a.astype(a.cumsum().dtype))


def test_a_scan_of_three_levels(as_a_gpu):
    a = small_integers(6_000_011, "i1")
    assert_identical(scan(a), a.cumsum())


def test_the_type_of_the_result_can_be_chosen():
    a = np.arange(300).astype(np.uint8)
    assert_identical(scan(a, dtype=np.uint8), a.cumsum(dtype=np.uint8))
    assert_identical(reduce(a, np.add), np.add.reduce(a))
    assert_identical(reduce(a, lambda x, y: x + y, dtype=int), a.sum(dtype=int))


def test_a_function_whose_results_would_be_truncated_is_refused():
    ones = np.ones(4, int)
    with pytest.raises(TypeError, match="pass a `dtype`"):
        reduce(ones, math.hypot)
    assert reduce(ones, math.hypot, dtype=float) == pytest.approx(2.0, rel=1e-15)
