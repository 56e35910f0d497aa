"""Sizes beyond 32 bits, and enough work for threads to contend. Too slow for the interpreter."""

import numpy as np
import pytest

import triga as tg
from tests.conformance.oracle import whole_numbers


def test_no_update_is_lost_between_threads(compiled_device):
    @tg.kernel
    def histogram(counts, weights, keys):
        for i in tg.parallel(len(keys)):
            counts[keys[i]] += 1
            weights[keys[i]] += 0.5

    keys = whole_numbers(1_000_003, np.int32, 0, 3)
    counts, weights = np.zeros(3, np.int64), np.zeros(3)
    histogram(counts, weights, keys)
    assert counts.tolist() == np.bincount(keys).tolist() == (2 * weights).tolist()


@pytest.mark.slow_on_pocl
def test_more_iterations_than_32_bits_count(compiled_device):
    @tg.kernel
    def count(n):
        total, last = 0, 0
        for i, j in tg.parallel(n, n):
            total += 1
            last = max(last, i * n + j)
        return total, last

    assert count(70_000) == (4_900_000_000, 4_899_999_999)


@pytest.mark.slow(but={"compiled_device": ["cpu"]})
def test_an_array_longer_than_31_bits_index(compiled_device):
    @tg.kernel
    def fill(a, value):
        for i in tg.parallel(len(a)):
            a[i] = value
        return a[-1], a[len(a) - 70]

    a = np.zeros(2**31 + 77, np.uint8)
    assert fill(a, 7) == (7, 7)
    assert a.min() == 7
