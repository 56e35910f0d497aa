"""Copying a triangle and swapping rows: in the interpreter, and compiled."""

import numpy as np
import pytest

import triga as tg
from tests.linalg.support import general
from triga.linalg import moves, tasks


@tasks.everywhere()
def there_and_back(a: tg.InOut, between: tg.Out, info: tg.Out):
    moves.copy_lower(a.T, a, info)
    moves.copy(between, a.T)
    moves.copy_lower(a, a.T)


@tasks.everywhere()
def swap_rows(a: tg.InOut, swaps: tg.In):
    moves.swap_rows(a, swaps)


def test_a_lower_triangle_is_transposed_where_it_lies(device):
    n = moves.SQUARE + 3
    a = general(n)
    a[2, 9], a[20, 3], a[33, 33] = np.nan, np.inf, np.nan
    result, between, info = tg.array(a), tg.empty(a.shape), tg.full(2, 7, np.int32)
    there_and_back(result, between, info)
    np.testing.assert_array_equal(np.tril(between.numpy()), np.tril(a))
    np.testing.assert_array_equal(result.numpy(), np.tril(a))
    assert info.tolist() == [0, n - 20]


def swapped(a, swaps):
    a = a.copy()
    for i, other in enumerate(swaps - 1):
        if i < other < len(a):
            a[[i, other]] = a[[other, i]]
    return a


def test_swaps_that_meet_and_swaps_that_are_out_of_range(device):
    a, swaps = general(12, 9), np.array([12, 4, 12, 12, 0, 6, 99, 9, 11], np.int32)
    result = tg.array(a)
    swap_rows(result, tg.array(swaps))
    np.testing.assert_array_equal(result.numpy(), swapped(a, swaps))


@pytest.mark.parametrize(("rows", "count"), [(700, 600), (513, 513), (300, 256)])
def test_several_batches_of_swaps(compiled_device, rows, count):
    a = general(rows, 11)
    swaps = np.random.default_rng(0).integers(np.arange(count), rows).astype(np.int32) + 1
    result = tg.array(a)
    swap_rows(result, tg.array(swaps))
    np.testing.assert_array_equal(result.numpy(), swapped(a, swaps))
