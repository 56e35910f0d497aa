"""Loops over several axes at once."""

import itertools

import numpy as np
import pytest

import triga as tg
from tests.conformance.oracle import check

SHAPES = [(9, 11, 3), (2, 2, 2), (7, 0, 3)]


@tg.kernel
def number_in_order(a):
    count = 0
    for index in np.ndindex(a.shape):
        a[index] = count
        count += 1
    for i, j in np.ndindex(len(a), a.shape[2]):
        a[i, :, j] += i * j
    for (i,) in np.ndindex(len(a)):
        a[i] *= 2
    return count


@tg.kernel
def smear(a):
    for (i, j, k), value in np.ndenumerate(a.T):
        a[(k + 1) % len(a), j, i] += value


@pytest.mark.parametrize("kernel", [number_in_order, smear])
def test_numpy_s_iterators(kernel, device):
    for shape in SHAPES:
        check(kernel, np.arange(np.prod(shape)).reshape(shape))


def test_products_of_ranges_and_tuples(device):
    @tg.kernel
    def digest(a, n):
        total = 0
        for i, j in itertools.product(range(1, n), range(n, 0, -2)):
            total = (total * 31 + i * 7 + j) % 1009
        for down, across in itertools.product((-1, 0, 1), repeat=2):
            total += a[5 + down, 5 + across] * (down + 2)
        return total

    for n in (0, 1, 12):
        check(digest, np.arange(100).reshape(10, 10), n)


def test_a_negative_extent_raises():
    @tg.kernel
    def count(n):
        total = 0
        for _ in np.ndindex(n, n):
            total += 1
        return total

    with pytest.raises(ValueError, match="negative dimensions"):
        count(-2)


def test_a_product_of_arrays_is_refused():
    @tg.kernel
    def pairs(a):
        for x, y in itertools.product(a, a):
            a[0] += x * y

    with pytest.raises(tg.CompileError, match="ranges, tuples or lists"):
        pairs(np.ones(100))
