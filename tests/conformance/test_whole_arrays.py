"""Whole arrays against NumPy, in the corners where fusion, shapes and memory can go wrong."""

import numpy as np

import triga as tg
from tests.conformance.oracle import check, whole_numbers


def test_masks_and_index_arrays_may_be_small(device):
    @tg.kernel
    def pick(a, k, p):
        one = np.zeros(1)
        one[k[p:] * 0] = a[p:]
        return a[np.arange(5) > p], one

    check(pick, whole_numbers(5), np.arange(5), 2)


def test_a_slice_of_a_new_axis_can_be_written(device):
    @tg.kernel
    def clear(a, p):
        a[None][p:] = 0

    for p in (0, 1):
        check(clear, whole_numbers(70), p)


def test_an_iteration_may_rebind_a_long_array(device):
    @tg.kernel
    def smooth(out, a, turns):
        for i in tg.parallel(len(a)):
            row = a[i]
            for _ in range(turns):
                row = row[1:] + row[:-1]
            out[i] = row.sum()

    check(smooth, np.zeros(9), whole_numbers((9, 70)), 3)


def test_iterations_may_add_to_a_long_array(device):
    @tg.kernel
    def add_rows(a):
        total = np.zeros(a.shape[1])
        for i in tg.parallel(len(a)):
            total += a[i]
        return total

    check(add_rows, whole_numbers((90, 70)))
