"""Whole arrays against NumPy, in the corners where fusion, shapes and memory can go wrong."""

import re

import numpy as np
import pytest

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


def test_an_iteration_may_clip_what_a_mask_has_left(device):
    @tg.kernel
    def first_three(out, a):
        for i in tg.parallel(len(a)):
            out[i] = a[i][a[i] > 7][:3].sum()

    check(first_three, np.zeros(30), whole_numbers((30, 70)) * (np.arange(70) < 20))


def test_an_empty_array_keeps_its_type_though_any_element_would_raise(device):
    @tg.kernel
    def nothing(k):
        return k[:0] % 0

    assert nothing(np.ones(3, np.int32)).dtype == np.int32


def test_iterations_with_long_arrays_of_their_own_run_in_batches(compiled_device):
    @tg.kernel
    def nearest(x):
        gaps, total, widest, where = np.empty(len(x)), 0.0, -1.0, -1
        for i in tg.parallel(len(x)):
            distances = np.abs(x - x[i])
            distances[i] = np.inf
            gaps[i] = gap = distances.min()
            total += gap
            if gap > widest:
                widest, where = gap, i
        return gaps, total, widest, where

    x = whole_numbers(3001, high=10**5)
    check(nearest, x)
    assert re.search(r"temporary 2: reads \[0:(64|1024), 0:3001\]", nearest.explain(x))


def test_what_a_mask_gathers_broadcasts_with_a_list(device):
    check(tg.kernel(lambda a: (a[a > 0] + [1.0]).sum()), whole_numbers(70))


def test_a_step_may_be_any_integer(device):
    strided = tg.kernel(lambda a, step: a[::step].sum())
    for step in (-(2**63), 2**63 - 1):
        check(strided, whole_numbers(70, low=1), step)


def test_iterations_cannot_hand_on_a_new_long_array():
    @tg.kernel
    def add_rows(a):
        total = np.zeros(a.shape[1])
        for i in tg.parallel(len(a)):
            total = total + a[i]
        return total

    with pytest.raises(tg.CompileError, match="Add to it in place"):
        add_rows(np.ones((3, 70)))


def test_a_slice_that_is_sure_to_be_clipped_may_stand_in_a_branch(device):
    @tg.kernel
    def unused(out, a):
        if out[0] > 0:
            for i in tg.parallel(len(a)):
                out[i] = len(a[i : i + 2])

    check(unused, np.ones(1), np.ones(1))


@pytest.mark.parametrize(
    "repeated",
    [
        lambda a: np.broadcast_to(a, (2, len(a))),
        lambda a: np.broadcast_to(2 * a, (2, len(a))),
        lambda a: np.lib.stride_tricks.sliding_window_view(2 * a, 3),
    ],
)
def test_a_write_never_shows_twice_in_a_flattened_array(repeated):
    @tg.kernel
    def change(a):
        flat = repeated(a).ravel()
        flat[1] = 55
        return flat

    with pytest.raises(tg.CompileError, match="flatten"):
        change(np.ones(70))
