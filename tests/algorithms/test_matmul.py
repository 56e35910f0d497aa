"""`matmul`, beside NumPy's."""

import numpy as np
import pytest

from tests.algorithms.support import ALL_REALS, dtypes, small_integers
from triga.algorithms import matmul


def check(a, b):
    np.testing.assert_array_equal(matmul(a, b), a @ b, strict=True)


@dtypes("f4", others=[*ALL_REALS, "c8", "c16"])
def test_shapes_that_hang_over_the_blocks(device, dtype):
    for m, k, n in [(0, 3, 2), (2, 0, 3), (1, 1, 1), (7, 3, 5), (197, 263, 259)]:
        check(small_integers((m, k), dtype), small_integers((k, n), dtype))


@pytest.mark.parametrize("size", [1536, 1543])
def test_enough_blocks_to_fill_a_gpu(device, size):
    check(small_integers((size, 36), "f4"), small_integers((36, size), "f4"))


def test_what_is_not_finite_stays_in_its_row_or_column(device):
    a, b = small_integers((7, 3), "f4"), small_integers((3, 5), "f4")
    a[6, 2], b[2, 4] = np.inf, np.nan
    with np.errstate(invalid="ignore"):
        check(a, b)


def test_vectors_and_stacks():
    for first, second in [(5, 5), (5, (2, 5, 3)), ((4, 5), 5), ((2, 1, 4, 5), (3, 5, 2))]:
        check(small_integers(first, "f4"), small_integers(second, "f4"))


def test_views_and_mixed_types():
    check(small_integers((9, 20), "i2").T, small_integers((18, 11), "f8")[::-2])
