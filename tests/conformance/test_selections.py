"""Reductions with a position or other companions give the serial loop's answer."""

import math

import numpy as np
import pytest

import triga as tg
from tests.conformance.oracle import ODD, check, whole_numbers

pytestmark = [
    pytest.mark.usefixtures("device"),
    pytest.mark.slow(but={"device": ["debug", "cpu", "opencl"]}),
]

LOOPS = pytest.mark.parametrize("over", [tg.parallel, range], ids=["parallel", "range"])


def hard_cases(shape, dtype=np.float64):
    """Many ties, and then NaNs, infinities and both zeros where they could mislead."""
    a = whole_numbers(shape, dtype)
    yield from (a, np.ones_like(a), a[:0])
    if a.dtype.kind == "f":
        yield np.where(whole_numbers(shape, seed=1) % 4, a, np.nan)
        yield np.where(a > 0, dtype(0.0), dtype(-0.0))
        yield from (np.full_like(a, value) for value in (np.nan, np.inf, -np.inf))
    else:
        yield from (np.full_like(a, value) for value in (np.iinfo(dtype).min, np.iinfo(dtype).max))


@LOOPS
@pytest.mark.slow_on_pocl(but={"dtype": [np.float32], "over": [range]})
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_ties_and_nans_with_each_comparison(device, over, dtype):
    @tg.kernel
    def extremes(a, low, high):
        p, q, r, s = low, low, high, high
        at_p = at_q = at_r = at_s = -1
        for i in over(len(a)):
            if a[i] > p:
                p, at_p = a[i], 2 * i + 1
            if q <= a[i]:
                at_q = i
                q = a[i]
            r, at_r = (a[i], i) if r > a[i] else (r, at_r)
            at_s = i if a[i] <= s else at_s
            s = a[i] if a[i] <= s else s
        return p, q, r, s, at_p, at_q, at_r, at_s

    ends = (-np.inf, np.inf) if dtype is np.float32 else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    for a in hard_cases(40 if device == "debug" else 1500, dtype):
        for start in ends, (1, 1), (np.nan, 0) if dtype is np.float32 else (9, -9):
            found = check(extremes, a, *map(dtype, start))
            keys = extremes.py_func(a, *map(dtype, start))[:4]
            assert np.signbit(found[:4]).tolist() == np.signbit(keys).tolist()


@LOOPS
@pytest.mark.slow_on_pocl
def test_conditions_and_companions_of_every_type(device, over):
    @tg.kernel
    def search(a, z, allowed):
        best, where, value, partner, found, total = 0.0, -1, 0.0, 0j, False, 0.0
        least, pair = (math.inf, -1), np.zeros(2)
        top, at_top, masked = -5.0, -1, 0.0
        for i in over(len(a)):
            total += z[i].real
            if allowed[i] and abs(a[i]) >= best:
                best, where, value = abs(a[i]), i, a[i]
                partner, found = z[i], True
            if a[i] > top:
                at_top = i
            top = max(top, a[i])
            if allowed[i] and a[i] > masked:
                masked = a[i]
            if not a[i] < least[0]:
                continue
            weight = z[i].imag
            if weight < 0:
                continue
            least = a[i], i
            pair[0], pair[1] = weight, -weight
        return best, where, value, partner, found, total, least, pair, top, at_top, masked

    for a in hard_cases(40 if device == "debug" else 700):
        z, allowed = whole_numbers(len(a), np.complex128, seed=2), whole_numbers(len(a), seed=3) > 0
        check(search, a, z, allowed)


@pytest.mark.slow_on_pocl
@pytest.mark.parametrize("order", "CF")
def test_several_axes_and_inner_loops_keep_the_serial_order(device, order):
    @tg.kernel
    def pivots(a, rows):
        first, last, by_rows, serial, unrolled = [(0.0, -1, -1)] * 5
        for i, j in tg.parallel(range(len(a) - 1, -1, -1), range(1, a.shape[1], 2)):
            if abs(a[i, j]) > first[0]:
                first = abs(a[i, j]), i, j
            if a[i, j] <= last[0]:
                last = a[i, j], i, j
        for i in tg.parallel(len(a)):
            best, rows[i] = -np.inf, -1
            where = -1
            for j in range(a.shape[1]):
                if a[i, j] >= by_rows[0]:
                    by_rows = a[i, j], i, j
                if a[i, j] > best:
                    best, where = a[i, j], j
            rows[i] = where
            for j in range(3):
                if a[i, j] > unrolled[0]:
                    unrolled = a[i, j], i, j
        for i in range(len(a)):
            for j in range(a.shape[1] - 1, i % 3, -1):
                if a[i, j] > serial[0]:
                    serial = a[i, j], i, j
        return first, last, by_rows, serial, unrolled

    for a in hard_cases((5, 7) if device == "debug" else (37, 41)):
        check(pivots, np.array(a, order=order), np.zeros(len(a), int))


@pytest.mark.slow_on_pocl
def test_a_search_that_gets_no_lanes_of_its_own_is_left_as_written(device):
    @tg.kernel
    def label(labels, points, centres):
        for i in tg.parallel(len(points)):
            best, nearest = np.inf, -1
            for k in range(len(centres)):
                if abs(points[i] - centres[k]) < best:
                    best, nearest = abs(points[i] - centres[k]), k
            labels[i] = nearest

    check(label, np.zeros(50, int), whole_numbers(50), whole_numbers(20, seed=1))
    if device == "cpu":
        many = np.zeros(10**6, int), np.zeros(10**6), np.zeros(20)
        assert "may run in parallel" not in label.explain(*many)


@pytest.mark.slow_on_pocl
def test_ragged_parallel_loops_inside_another():
    @tg.kernel
    def search(out, a, starts):
        best, row, at, count = -np.inf, -1, -1, 0
        for i in tg.parallel(len(out)):
            least, where = np.inf, -1
            for j in tg.parallel(range(starts[i], starts[i + 1])):
                if a[j] >= best:
                    best, row, at = a[j], i, j
                if a[j] < least:
                    least, where = a[j], j
                count += int(a[j] > 0) * j
            out[i] = where
        return best, row, at, count

    starts = np.cumsum([0, *whole_numbers(30, np.int64, 0, 200)])
    a = whole_numbers(starts[-1])
    a[::7] = np.nan
    check(search, np.zeros(30, int), a, starts)


@pytest.mark.slow_on_pocl
def test_the_last_value_of_a_range_loop():
    @tg.kernel
    def lasts(a, out):
        where, x, column = -1, 0.5, -1
        for i in range(len(a)):
            x = out[i] = 2 * a[i]
            if a[i] == 9:
                where = i
            for j in range(int(a[i])):
                column = j if j % 3 else column
        return where, x, column

    for n in 0, 3, 900:
        check(lasts, whole_numbers(n), np.zeros(n))


@LOOPS
@pytest.mark.slow_on_pocl
def test_a_companion_is_not_worked_out_for_a_key_that_cannot_win(over):
    @tg.kernel
    def look_up(scores, keys, table):
        best, entry = 0.0, 0.0
        for i in over(len(scores)):
            if scores[i] > best:
                best, entry = scores[i], table[keys[i]]
        return entry

    scores = whole_numbers(ODD)
    keys = np.where(scores > 0, np.arange(ODD), 10**9)
    check(look_up, scores, keys, np.arange(float(ODD)))
    with pytest.raises(IndexError):
        look_up(scores, keys + ODD, np.zeros(ODD))


@pytest.mark.slow_on_pocl
def test_an_integer_key_is_never_rounded_in_silence(device):
    @tg.kernel
    def argmin(a, best):
        where = -1
        for i in tg.parallel(len(a)):
            if a[i] < best:
                best, where = a[i], i
        return where

    a = np.array([3, 2, 1, 1])
    assert argmin(a, math.inf) == argmin(a + 2**60, 2**62) == 2
    if device != "debug":
        with pytest.raises(OverflowError, match="Start that from an int"):
            argmin(a + 2**60, math.inf)


@LOOPS
@pytest.mark.slow_on_pocl
def test_a_test_that_a_nan_passes(device, over):
    @tg.kernel
    def nearest(a, allowed, best):
        where = -1
        for i in over(len(a)):
            if a[i] >= best or not allowed[i]:
                continue
            best, where = a[i], i
        return best, where

    a, allowed = whole_numbers(700), np.arange(700) % 7 > 0
    a[350] = np.nan
    check(nearest, a, allowed, 5.0)
    for args in (a, allowed | True, 5.0), (a, allowed, np.nan):
        if over is range or device == "debug":
            check(nearest, *args)
        else:
            with pytest.raises(ValueError, match="has become NaN"):
                nearest(*args)


def near_misses(over):
    def another_key(a, out):
        best, where = 0.0, -1
        for i in over(len(a)):
            if a[i] > best:
                best, where = a[i] - 1, i
        return where

    def reloaded_key(a, out):
        best, where = 0.0, -1
        for i in over(len(a)):
            x = a[i]
            out[i] = 1
            if x > best:
                best, where = a[i], i
        return where

    def fussy_companion(a, out):
        best, where = 0.0, -1
        for i in over(len(a)):
            if a[i] > best:
                best = a[i]
                if i % 2:
                    where = i
        return where

    def counted_records(a, out):
        best, count = 0.0, 0
        for i in over(len(a)):
            if a[i] > best:
                best, count = a[i], count + 1
        return count

    def runner_up(a, out):
        best, second = 0.0, 0.0
        for i in over(len(a)):
            if a[i] > best:
                best, second = a[i], best
        return second

    def stored_on_the_way(a, out):
        best, where = 0.0, -1
        for i in over(len(a)):
            if a[i] > best:
                best, where, out[i] = a[i], i, 1
        return where

    def either_or(a, out):
        best, where = 0.0, -1
        for i in over(len(a)):
            if a[i] > best:
                best, where = a[i], i
            elif -a[i] > best:
                best, where = -a[i], i
        return where

    def both_ties(a, out):
        best, where = 0.0, -1
        for i in over(len(a)):
            if a[i] > best:
                best, where = a[i], i
            if -a[i] >= best:
                best, where = -a[i], i
        return where

    def forced(a, out):
        best, where = 0.0, -1
        for i in over(len(a)):
            if a[i] > best or i == 50:
                best, where = a[i], i
        return where

    return [value for name, value in locals().items() if name != "over"]


@pytest.mark.slow_on_pocl
def test_what_only_looks_like_a_selection_keeps_its_order(device):
    a = np.random.default_rng(0).normal(size=700).round(1)
    for function in near_misses(range) if device != "debug" else ():
        check(tg.kernel(function), a, np.zeros(700))
    for function in near_misses(tg.parallel) if device != "debug" else ():
        if function.__name__ == "counted_records":  # whose count is a sum, and `best` a scan
            check(tg.kernel(function), a, np.zeros(700))
            continue
        with pytest.raises(tg.CompileError, match="not a reduction"):
            tg.kernel(function)(a, np.zeros(700))
